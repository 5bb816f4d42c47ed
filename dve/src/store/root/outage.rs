//! Keys without their trunk: how long requests wait for it, and when a branch is promoted.

use std::{collections::VecDeque, time::Duration};

use palmier_overlay::{Alarm, Id, Map, Time};
use palmier_proto::store::{Original, Patience};

use super::{
    holders::Holders,
    inbox::{Incoming, is_claim},
    reconfiguration::{is_quorum, is_viable},
};
use crate::store::{
    context::Context,
    keepers::{KEEPERS, Keepers},
    ranges::{Outage, Range, id_of, peers_of},
};

/// How long a lost trunk is waited for, which covers a drop of the Wi-Fi.
const WAIT: Duration = Duration::from_secs(30);
/// How long a branch lasts before it may be promoted unasked, without a host that keeps all.
const LONG_WAIT: Duration = Duration::from_secs(600);
/// How long a peer that resumes from its folder waits for the trunk, and for how much of that it
/// must have been in the world.
const RESUMING: Duration = Duration::from_secs(5);
const LOOKING: Duration = Duration::from_secs(2);
/// An order to promote also covers the trunks that turn out to be missing within this time.
const PROMOTING: Duration = Duration::from_secs(10);
/// How many such orders are remembered, so that each is passed on once.
const PROMOTIONS: usize = 64;
/// How long requests wait when a new peer turns up, which may be the first sign of the trunk.
const FIRST_CONTACT: Duration = Duration::from_millis(2500);
/// The most clients that a branch remembers.
const MAX_CLIENTS: usize = 65_536;

#[derive(Default)]
pub(in crate::store) struct Waits {
    /// When this peer started, and whether it had been in a world before.
    pub(in crate::store) started: Option<Time>,
    pub(in crate::store) resumes: bool,
    /// When the root stops waiting, if it has resumed from its folder and not met a trunk since.
    pub(super) resumed: Option<Time>,
    /// The latest orders to promote, and until when every trunk that is found missing is given up.
    promotions: VecDeque<u64>,
    pub(super) promoting: Time,
    /// When each client first asked a branch in this term.
    pub(super) clients: Map<Id, Time>,
    /// Until when a trunk that the root began alone may be about to meet the old one. It is `NEVER`
    /// for as long as the root stays alone.
    old_trunk: Time,
}

impl Waits {
    pub(in crate::store) fn on_joined(&mut self, now: Time) {
        let earliest = self.started.unwrap_or(now) + RESUMING;
        self.resumed = self.resumes.then(|| earliest.max(now + LOOKING));
    }

    /// Takes an order to promote. Returns whether it is new.
    pub(super) fn promote(&mut self, now: Time, number: u64) -> bool {
        if self.promotions.contains(&number) {
            return false;
        }
        if self.promotions.len() == PROMOTIONS {
            self.promotions.pop_front();
        }
        self.promotions.push_back(number);
        self.promoting = now + PROMOTING;
        true
    }

    /// Whether a request waits for the trunk. A claim also waits for a promotion that must come.
    pub(super) fn delays(
        &mut self,
        cx: &Context,
        holders: &Holders,
        outage: Option<Outage>,
        incoming: &Incoming,
    ) -> bool {
        let (client, now) = (incoming.client.id(), cx.now());
        let patient = incoming.request.patience() == Patience::Trunk;
        let Some(outage) = outage else {
            let alone = client == cx.me() && self.old_trunk == Time::NEVER;
            return patient && now < self.old_trunk && !alone;
        };
        if self.clients.len() >= MAX_CLIENTS {
            self.clients.clear();
        }
        let since = *self.clients.entry(client).or_insert(now);
        let is_new = client != cx.me() && now < since + FIRST_CONTACT;
        let claims = has_host(holders) && incoming.writes().any(|(write, _)| is_claim(write));
        patient && (!outage.branched || is_new || claims)
    }

    /// A root that has `forked`, by promoting a branch unasked, may have left the old trunk alive.
    /// If it was alone, requests wait for the first moments of company.
    pub(super) fn watch_for_old_trunk(&mut self, cx: &Context, forked: bool, alarm: &mut Alarm) {
        if !cx.overlay.is_alone() || cx.overlay.guests() > 0 {
            self.old_trunk = self.old_trunk.min(cx.now() + FIRST_CONTACT);
        } else if forked {
            self.old_trunk = Time::NEVER;
        }
        if cx.now() < self.old_trunk {
            alarm.set(self.old_trunk);
        }
    }

    /// Opens a branch once the wait for the trunk is over.
    pub(super) fn wait(&self, now: Time, outage: &mut Outage, alarm: &mut Alarm) {
        let (end, resumed) = (outage.reaches(WAIT), self.resumed.unwrap_or(Time::NEVER));
        let times = [end, outage.reaches(LONG_WAIT), resumed];
        times.into_iter().filter(|&time| now < time).for_each(|time| alarm.set(time));
        outage.branched |= end.min(resumed) <= now;
    }
}

/// Whether a branch is promoted unasked, because the peers that it misses will hardly return.
pub(super) fn is_given_up(
    cx: &Context,
    lost: &Range,
    holders: &Holders,
    keepers: &Keepers,
) -> bool {
    let (key, last) = (*lost.keys.start(), lost.configuration.as_deref());
    let age = lost.outage.map_or(Duration::ZERO, |outage| outage.age(cx.now()));
    let named = last.into_iter().flat_map(peers_of).filter(|it| it.durable).map(id_of);
    let mut keepers: Vec<_> = keepers.known().chain(named).collect();
    keepers.sort_unstable_by_key(|keeper| keeper.rank(key.into()));
    keepers.dedup();
    keepers.truncate(KEEPERS);
    let present = holders.promised().filter(|(id, it)| it.voter.durable && keepers.contains(id));
    let has_most_keepers = keepers.is_empty() || 2 * present.count() > keepers.len();
    // The original may be running too, so a copy of a folder goes on in a line of its own.
    let has_copies = last.is_some_and(|last| {
        is_viable(key, last, |voter| {
            let is_its =
                |it: Original| it.incarnation == voter.incarnation && it.epoch >= last.epoch;
            let mut all = holders.promised().map(|(_, holder)| holder);
            holders.present(voter).or_else(|| all.find(|it| it.original.is_some_and(is_its)))
        })
    });
    // A root that lies ends up as the only replica. What readers have believed, its siblings hold too.
    let is_shunned = |peer| cx.overlay.accuses(peer) || cx.overlay.is_barred(peer);
    let lacks_only_liars = last.is_some_and(|last| {
        last.replicas.iter().map(id_of).all(is_shunned)
            && is_quorum(last, |it| holders.present(it).is_some())
    });
    has_copies
        || lacks_only_liars
        || age >= WAIT && has_host(holders)
        || age >= LONG_WAIT && has_most_keepers
}

/// Whether a host that keeps all is here to stay.
fn has_host(holders: &Holders) -> bool {
    holders.promised().any(|(_, holder)| holder.keeps_all && !holder.leaving)
}
