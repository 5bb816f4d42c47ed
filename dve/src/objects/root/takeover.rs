//! The start of an epoch: fencing the holders, and finding the state to go on from.

use std::{collections::BTreeMap, time::Duration};

use palmier_overlay::Time;
use palmier_proto::objects::{self as wire, outcome::Status};

use super::{
    audience::answer_empty,
    holders::{Configuration, Holder, Holders},
    inbox::{Asked, Inbox},
    reign::Reign,
};
use crate::objects::{context::Context, state::Position};

/// Waits are counted in ticks, so that a root that was itself paused does not branch on waking.
const TICK: Duration = Duration::from_millis(500);
/// How many ticks of silence from a majority open a branch: 10 s.
const SILENCE: u32 = 20;
/// How many ticks are left for further copies to turn up, once all who were asked have answered.
const GRACE: u32 = 4;
/// How long members' copies are awaited, once it is clear that no replica has one.
const RESTORE: Duration = Duration::from_secs(2);

pub(super) enum Progress {
    Waiting,
    /// The group has no objects, and nobody is left to answer.
    Vacant,
    /// The group had no objects, but some of the requests are newer than that finding.
    Outdated,
    Open(Box<Reign>),
}

pub(super) struct Takeover {
    started: Time,
    ticks: u32,
    next_tick: Time,
    restored: Option<Time>,
    /// The holders that each promised position names.
    configurations: BTreeMap<Position, Configuration>,
    copies: BTreeMap<Position, wire::State>,
}

impl Takeover {
    pub(super) fn new(cx: &mut Context) -> Self {
        Self {
            started: cx.now(),
            ticks: 0,
            next_tick: cx.after(TICK),
            restored: None,
            configurations: BTreeMap::new(),
            copies: BTreeMap::new(),
        }
    }

    pub(super) fn on_promise(&mut self, position: Position, configuration: Configuration) {
        self.configurations.insert(position, configuration);
    }

    pub(super) fn on_copy(&mut self, position: Position, copy: wire::State) {
        self.copies.insert(position, copy);
    }

    /// `doubted` says that there may be objects although no holder is known.
    pub(super) fn advance(
        &mut self,
        cx: &mut Context,
        holders: &mut Holders,
        inbox: &mut Inbox,
        doubted: bool,
    ) -> Progress {
        if cx.is_due(self.next_tick) {
            (self.ticks, self.next_tick) = (self.ticks.saturating_add(1), cx.after(TICK));
        }
        let branches = holders.branches();
        let configuration = |position| self.configurations.get(position);
        let named = || branches.iter().filter_map(configuration).flat_map(Configuration::members);
        named().for_each(|member| holders.invite(cx, member));

        // Only a peer with a copy counts: one that has lost or dropped its own has forgotten.
        let quorate = branches.iter().filter(|&latest| {
            let holds =
                |holder: &Holder| holder.position().is_some_and(|p| p.branch == latest.branch);
            configuration(latest).is_some_and(|members| holders.is_quorum(members, holds))
        });
        let quorate = quorate.max();
        if quorate.is_some() {
            // A near peer may hold another branch, with later writes.
            let mut near = holders.target.iter().filter(|peer| cx.overlay.is_linked(peer.id()));
            if near.any(|peer| holders.all.get(&peer.id()).is_some_and(Holder::is_expected)) {
                return Progress::Waiting;
            }
        } else if holders.has_disk_fault() && !holders.all.values().any(Holder::is_expected) {
            self.ticks = 0;
            for (_, asked) in inbox.requests.drain(..) {
                asked.reply_all(cx, Status::DiskFailed);
            }
            return Progress::Waiting;
        } else if branches.is_empty() {
            if holders.all.values().any(Holder::is_expected) {
                return Progress::Waiting;
            }
            return self.without_copies(cx, holders, inbox, doubted);
        } else {
            let promised = |holder: &Holder| holder.position().is_some();
            let answered = named().all(|peer| holders.all.get(&peer.id()).is_some_and(promised));
            if self.ticks < if answered { GRACE } else { SILENCE } {
                return Progress::Waiting;
            }
        }

        let missing: Vec<_> = branches.iter().filter(|p| !self.copies.contains_key(p)).collect();
        missing.iter().for_each(|&&position| holders.fetch(cx, position));
        let Some(base) = quorate.or(branches.iter().max()).filter(|_| missing.is_empty()) else {
            return Progress::Waiting;
        };
        let kept = quorate.and_then(configuration).cloned();
        let mut reign = Reign::new(cx, holders, self.copies.remove(base).unwrap_or_default(), kept);
        for other in branches.iter().filter_map(|position| self.copies.remove(position)) {
            reign.absorb(inbox, other);
        }
        Progress::Open(reign)
    }

    fn without_copies(
        &mut self,
        cx: &mut Context,
        holders: &Holders,
        inbox: &mut Inbox,
        doubted: bool,
    ) -> Progress {
        // Members answer an empty snapshot with what they hold.
        for (_, (member, sync)) in inbox.syncs.drain(..) {
            answer_empty(cx, &member, &sync);
        }
        if doubted || inbox.held && !cx.is_due(*self.restored.get_or_insert(cx.now() + RESTORE)) {
            return Progress::Waiting;
        }
        if !inbox.salvage.is_empty() || inbox.requests.values().any(creates) {
            return Progress::Open(Reign::new(cx, holders, wire::State::default(), None));
        }
        for (_, asked) in inbox.requests.extract_if(.., |_, asked| asked.arrived <= self.started) {
            let status = if asked.request.write { Status::Stale } else { Status::Done };
            asked.reply_all(cx, status);
        }
        if inbox.requests.is_empty() { Progress::Vacant } else { Progress::Outdated }
    }
}

/// Whether a request would write to a group that has no objects.
fn creates(asked: &Asked) -> bool {
    asked.writes().any(|(write, refusal)| refusal.is_none() && write.expect.unwrap_or(0) == 0)
}
