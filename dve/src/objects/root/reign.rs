//! A root that serves: it runs one round at a time, and moves the copies as the ring changes.

use std::{collections::BTreeMap, time::Duration};

use palmier_overlay::{Class, Id, Parcel, Time};
use palmier_proto::objects::{self as wire, Append, Conflict, Entry, order, outcome::Status};

use super::{
    audience::{Audience, reject},
    conflicts::Conflicts,
    holders::{Configuration, Fault, Holder, Holders, Stage},
    inbox::{Inbox, Salvage},
    places,
    round::Round,
};
use crate::objects::{
    context::Context,
    state::{Position, State},
};

/// A round takes further requests until it has this many bytes.
const ROUND_BYTES: usize = 1024 * 1024;
/// The most that the clock moves between two rounds, so that a pause expires no session.
const CLOCK_STEP: Duration = Duration::from_secs(10);

/// The holders that can be reached are no quorum, so the epoch is over.
pub(super) struct NoQuorum;

pub(super) struct Reign {
    state: State,
    /// The one in the last entry, confirmed or not.
    configuration: Configuration,
    round: Option<Round>,
    /// The number of the last round begun, and of the last one confirmed.
    begun: u64,
    confirmed: u64,
    /// The round that brought `configuration`.
    configured: u64,
    clocked: Time,
    /// How far each other branch has been merged, and by which round.
    absorbed: BTreeMap<u64, (Position, u64)>,
    audience: Audience,
    conflicts: Conflicts,
}

impl Reign {
    /// Goes on with the branch of `base` among the holders `kept`. With none, it opens a new one.
    pub(super) fn new(
        cx: &Context,
        holders: &Holders,
        base: wire::State,
        kept: Option<Configuration>,
    ) -> Box<Self> {
        let mut state = State::from(base);
        let mut absorbed = BTreeMap::new();
        let configuration = kept.unwrap_or_else(|| {
            tracing::debug!(group = %cx.group, from = state.head.branch, "opening a branch");
            absorbed.insert(state.head.branch, (state.position(), 0));
            state.head.branch = holders.epoch;
            Configuration(vec![holders.target.clone()])
        });
        Box::new(Self {
            state,
            configuration,
            round: None,
            begun: 0,
            confirmed: 0,
            configured: 1,
            clocked: cx.now(),
            absorbed,
            audience: Audience::default(),
            conflicts: Conflicts::default(),
        })
    }

    /// Has the next round merge a copy of another branch.
    pub(super) fn absorb(&mut self, inbox: &mut Inbox, copy: wire::State) {
        let position = copy.head.as_ref().map(Position::from).unwrap_or_default();
        if self.safe_after(position).is_none() {
            // The first install of a new branch holds the merge, and nothing can displace that.
            let opening = self.state.head.branch > self.state.head.epoch;
            let round = if opening { 0 } else { self.begun + 1 };
            self.absorbed.insert(position.branch, (position, round));
            inbox.salvage.push(Salvage { member: None, copy });
        }
    }

    pub(super) fn on_told(&mut self, told: Conflict) {
        self.conflicts.on_told(told);
    }

    pub(super) fn on_lost(&mut self, peer: Id) {
        self.audience.on_lost(peer);
    }

    pub(super) fn on_disk_failed(&mut self, number: u64) {
        if let Some(round) = self.round.as_mut().filter(|round| round.number == number) {
            round.spread = round.spread.saturating_sub(1);
        }
    }

    /// Ends the reign. The requests of an unconfirmed round wait for the next one.
    pub(super) fn end(&mut self, inbox: &mut Inbox) {
        let answers = self.round.take().into_iter().flat_map(|round| round.answers);
        answers.for_each(|(asked, _)| inbox.add_request(asked));
    }

    pub(super) fn advance(
        &mut self,
        cx: &mut Context,
        holders: &mut Holders,
        inbox: &mut Inbox,
    ) -> Result<(), NoQuorum> {
        self.configuration.members().for_each(|member| holders.invite(cx, member));
        let accepted = |holder: &Holder| holder.has_accepted(self.begun);
        if let Some(round) =
            self.round.take_if(|_| holders.is_quorum(&self.configuration, accepted))
        {
            self.confirm(cx, round);
        }
        if self.round.is_none() {
            if self.confirmed > 0 {
                self.audience.tend(cx, &self.state, inbox);
                self.conflicts.tend(cx, &self.state);
            }
            self.begin_round(cx, holders, inbox);
        }
        self.place(cx, holders);

        let counts = |it: &Holder| it.is_expected() || matches!(it.stage, Stage::Following { .. });
        if holders.is_quorum(&self.configuration, counts) {
            Ok(())
        } else if holders.has_disk_fault() {
            self.fail_round(cx, holders, inbox)
        } else {
            Err(NoQuorum)
        }
    }

    fn begin_round(&mut self, cx: &mut Context, holders: &mut Holders, inbox: &mut Inbox) {
        let elapsed = (cx.now() - self.clocked).min(CLOCK_STEP).as_millis() as u64;
        let clock = self.state.head.clock.saturating_add(elapsed);
        let mut round = Round::new(self.begun + 1, &self.state, holders.epoch, clock);
        if self.begun == 0 || self.reconfigure(holders) {
            self.configured = round.number;
            let sets = self.configuration.encode();
            round.add(&mut self.state, Entry { sets, ..Entry::default() });
        }
        for Salvage { member, copy } in inbox.salvage.drain(..) {
            let (mut entry, left_out) = self.state.merger(&copy);
            if let Some(member) = member {
                reject(cx, member, left_out);
            }
            if entry.name.is_empty() && self.state.head.name.is_empty() {
                entry.name.clone_from(&inbox.name);
            }
            // Holders of the other branch wait for this round, even if it changes nothing.
            if member.is_none() || !entry.records.is_empty() {
                round.add(&mut self.state, entry);
                self.conflicts.hurry();
                round.merges = true;
            }
        }
        if let Some(entry) = self.conflicts.acknowledgements(&self.state) {
            round.add(&mut self.state, entry);
        }
        inbox.drop_abandoned(cx.now());
        for (_, asked) in std::mem::take(&mut inbox.requests) {
            if round.bytes < ROUND_BYTES {
                round.execute(&mut self.state, asked);
            } else {
                inbox.add_request(asked);
            }
        }
        if round.is_empty() {
            return;
        }
        if !round.entries.is_empty() {
            self.clocked = cx.now();
        }
        self.begun = round.number;
        let order = append(cx, holders, round.number, round.after, round.entries.clone());
        for holder in holders.all.values_mut() {
            if let Stage::Following { accepted, .. } = holder.stage {
                holder.order(cx, &order, Stage::Following { sent: round.number, accepted });
                round.spread += 1;
            }
        }
        self.round = Some(round);
    }

    /// Takes the next step towards the nearest peers, if one is due. They get their copies first,
    /// then both sets must agree, and only then does the new one stand alone.
    fn reconfigure(&mut self, holders: &Holders) -> bool {
        let target = &holders.target;
        let sets = match &self.configuration.0[..] {
            [_, last] if last == target => vec![target.clone()],
            [.., last]
                if last != target && holders.is_majority(target, |it| it.has_accepted(0)) =>
            {
                vec![last.clone(), target.clone()]
            }
            _ => return false,
        };
        self.configuration = Configuration(sets);
        true
    }

    fn confirm(&mut self, cx: &mut Context, round: Round) {
        self.confirmed = round.number;
        places::report(cx, &self.state, &round);
        for (asked, outcomes) in round.answers {
            asked.reply(cx, outcomes);
        }
        self.audience.announce(cx, &self.state, round.revision, round.entries);
    }

    /// Brings in the holders that have promised, and lets go of those that are not needed.
    fn place(&mut self, cx: &mut Context, holders: &mut Holders) {
        for position in holders.branches() {
            if self.safe_after(position).is_none() {
                holders.fetch(cx, position);
            }
        }
        let settled = self.configured <= self.confirmed
            && matches!(&self.configuration.0[..], [only] if *only == holders.target);
        let mut install = None;
        for id in holders.all.keys().copied().collect::<Vec<_>>() {
            let needed =
                self.configuration.members().chain(&holders.target).any(|it| it.id() == id);
            let safe = |position| self.safe_after(position).is_some_and(|at| at <= self.confirmed);
            match holders.all[&id].stage {
                Stage::Promised(position) if !safe(position) => {}
                Stage::Promised(position) if needed => {
                    let order = self.catch_up(cx, holders, position, &mut install);
                    let stage = Stage::Following { sent: self.begun, accepted: None };
                    holders.all.entry(id).and_modify(|holder| holder.order(cx, &order, stage));
                    self.round.iter_mut().for_each(|round| round.spread += 1);
                }
                Stage::Promised(_) | Stage::Following { .. } if !needed && settled => {
                    let retire = holders.parcel(cx, self.begun, order::Kind::Retire(true));
                    cx.overlay.send(id, &retire, Class::Reliable);
                    holders.all.remove(&id);
                }
                Stage::Absent(_) if !needed => drop(holders.all.remove(&id)),
                _ => {}
            }
        }
    }

    /// The order that brings a copy from `position` to where the state stands.
    fn catch_up(
        &self,
        cx: &Context,
        holders: &Holders,
        position: Position,
        install: &mut Option<Parcel>,
    ) -> Parcel {
        match &self.round {
            _ if position == self.state.position() => {
                append(cx, holders, self.begun, position, vec![])
            }
            Some(round) if round.after == position => {
                append(cx, holders, self.begun, position, round.entries.clone())
            }
            _ => {
                let whole =
                    || holders.parcel(cx, self.begun, order::Kind::Install(self.state.to_wire()));
                install.get_or_insert_with(whole).clone()
            }
        }
    }

    /// The round that must be confirmed before a copy is overwritten. `None` if it is unmerged.
    fn safe_after(&self, position: Position) -> Option<u64> {
        if [0, self.state.head.branch].contains(&position.branch) {
            return Some(0);
        }
        let &(merged, round) = self.absorbed.get(&position.branch)?;
        (position <= merged).then_some(round)
    }

    /// Fails a round that too many disks have refused. If nobody holds it, it is taken back, and
    /// the epoch goes on: reads need no disk.
    fn fail_round(
        &mut self,
        cx: &mut Context,
        holders: &mut Holders,
        inbox: &mut Inbox,
    ) -> Result<(), NoQuorum> {
        let following = |holder: &&Holder| matches!(holder.stage, Stage::Following { .. });
        if holders.all.values().filter(following).any(Holder::owes_answer) {
            return Ok(());
        }
        let round = self.round.take().ok_or(NoQuorum)?;
        let revocable = round.plain && round.spread == 0 && !round.entries.is_empty();
        for (asked, _) in round.answers {
            if revocable && !asked.request.write {
                inbox.add_request(asked);
            } else {
                asked.reply_all(cx, Status::DiskFailed);
            }
        }
        if !revocable {
            return Err(NoQuorum);
        }
        self.state.undo(round.journal);
        for holder in holders.all.values_mut().filter(|it| it.fault == Some(Fault::Disk)) {
            (holder.stage, holder.fault) = (Stage::Absent(Time::ZERO), None);
        }
        self.advance(cx, holders, inbox)
    }
}

fn append(
    cx: &Context,
    holders: &Holders,
    round: u64,
    after: Position,
    entries: Vec<Entry>,
) -> Parcel {
    let Position { branch, epoch, index } = after;
    holders.parcel(cx, round, order::Kind::Append(Append { branch, epoch, index, entries }))
}
