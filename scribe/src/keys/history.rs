//! The key updates that a peer holds, and their delivery in order.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, Map, Time};
use palmier_proto::scribe::{Head, Receipt, Update, Way, message::Body};
use prost::Message;

use super::{
    ENTRY, HISTORY, HISTORY_BYTES, PASSING, RunId, repair::Hole, share::BYTES_EACH, shrink,
};
use crate::{
    Event,
    context::Context,
    group::{Group, Membership},
    limits::{Pace, Rate},
    seal::Claim,
    updates::author,
};

/// A run is named to new neighbours for this long after its last update, and remembered for twice
/// as long, so that it is never taken for a new one.
pub(super) const ADVERTISED: Duration = Duration::from_secs(600);
/// The most runs in one group. Another peer may bring half as many, to all groups together.
const MAX_RUNS: usize = 16_384;
/// The most runs of one author in one group.
const MAX_RUNS_EACH: usize = 64;
/// A receipt waits this long, to cover what follows.
const RECEIPT_DELAY: Duration = Duration::from_millis(20);

/// An update in its encoding, which holds on to no packet. It is empty if the vet refused it.
pub(super) struct Kept(Box<[u8]>);

pub(super) struct Run {
    pub(super) kept: BTreeMap<u64, Kept>,
    /// The highest number heard of, and when.
    pub(super) head: u64,
    pub(super) heard: Time,
    /// The encoded `Head` that others are told, and its rank. Its number is above `head` while
    /// this peer cannot tell whether it is due the update itself.
    proof: Bytes,
    pub(super) named: (u64, u32),
    /// At a member: all up to this number are delivered or given up.
    pub(super) done: u64,
    pub(super) relayed: Time,
    /// The peer that first told of it.
    sponsor: Id,
}

#[derive(Default)]
struct Writer {
    runs: usize,
    pace: Pace,
}

#[derive(Default)]
pub(crate) struct History {
    pub(super) runs: Map<RunId, Run>,
    pub(super) holes: Map<RunId, Hole>,
    writers: Map<Id, Writer>,
    /// What is kept, oldest first.
    pub(super) order: VecDeque<(RunId, u64, Time)>,
    bytes: usize,
    /// Authors that are due a receipt, with the number that they know to be safe and their ticket.
    receipts: Map<RunId, (u64, u64)>,
    receipts_due: Time,
    /// When this peer last became a member, on its own clock and on the shared one.
    pub(super) since: Time,
    pub(super) since_shared: Time,
}

impl Kept {
    pub(super) fn update(&self, run: RunId) -> Option<Update> {
        let update = Update::decode(&*self.0).ok().filter(|_| !self.0.is_empty())?;
        Some(Update { author: Some(run.author.into()), ..update })
    }

    fn size(&self) -> usize {
        self.0.len() + ENTRY
    }
}

/// Orders the heads of a run. A later stamp on one number corrects that of a clock that was behind.
pub(super) fn rank(head: &Head) -> (u64, u32) {
    (head.sequence, head.seal.as_ref().map_or(0, |seal| seal.stamp))
}

impl Run {
    /// Takes a head to tell others, if it outranks the last.
    pub(super) fn name(&mut self, head: &Head, heard: Time) {
        if rank(head) > self.named {
            (self.named, self.heard) = (rank(head), heard);
            self.proof = head.encode_to_vec().into();
        }
    }
}

impl History {
    /// Whether a member that has been away may still need to hear of a run.
    pub(crate) fn is_recent(&self, now: Time) -> bool {
        self.runs.values().any(|run| now < run.heard + ADVERTISED)
    }

    /// Whether it keeps updates. A member that forgot them and came back could be sent them again.
    pub(crate) fn keeps_updates(&self) -> bool {
        !self.order.is_empty()
    }

    /// A new member is due nothing that is known already.
    pub(crate) fn start_from_now(&mut self, cx: &Context) {
        (self.since, self.since_shared) = (cx.now(), cx.overlay.clock());
        self.runs.values_mut().for_each(|run| run.done = run.head);
        self.holes.clear();
    }

    pub(crate) fn heads(&self, now: Time) -> Vec<Head> {
        let live = self.runs.values().filter(|run| now < run.heard + ADVERTISED);
        live.filter_map(|run| {
            let age_seconds = (now - run.heard).as_secs() as u32;
            Some(Head { age_seconds, ..Head::decode(run.proof.clone()).ok()? })
        })
        .collect()
    }

    /// Forgets the runs that will have been silent for long at `time`.
    pub(crate) fn forget_runs(&mut self, cx: &mut Context, time: Time) {
        self.runs.retain(|id, run| {
            let keep = time < run.heard + 2 * ADVERTISED || !run.kept.is_empty();
            if !keep {
                cx.shared.accounts.runs.subtract(run.sponsor, 1);
                self.writers.entry(id.author).and_modify(|writer| writer.runs -= 1);
            }
            keep
        });
        self.writers.retain(|_, writer| writer.runs > 0);
    }

    pub(super) fn has_room_for(&self, cx: &mut Context, from: Id, id: RunId) -> bool {
        let room = self.runs.contains_key(&id)
            || self.runs.len() < MAX_RUNS
                && (from == cx.me() || cx.shared.accounts.runs.of(from) < MAX_RUNS / 2)
                && self.writers.get(&id.author).is_none_or(|writer| writer.runs < MAX_RUNS_EACH);
        cx.within_limit(room)
    }

    /// A run that there is room for, and that its author has vouched for.
    pub(super) fn run(&mut self, cx: &mut Context, from: Id, id: RunId) -> &mut Run {
        self.runs.entry(id).or_insert_with(|| {
            cx.shared.accounts.runs.add(from, 1);
            self.writers.entry(id.author).or_default().runs += 1;
            let (kept, proof, named, heard, relayed) = Default::default();
            Run { kept, head: 0, heard, proof, named, done: 0, relayed, sponsor: from }
        })
    }

    pub(super) fn holds(&self, id: RunId, sequence: u64) -> bool {
        self.runs.get(&id).is_some_and(|run| run.kept.contains_key(&sequence))
    }
}

fn run_of(cx: &Context, update: &Update) -> RunId {
    RunId { author: author(cx, update), incarnation: update.incarnation, number: update.run }
}

impl Group {
    /// Keeps a key update that is new and genuine, passes it on, and delivers what it makes ready.
    /// Returns whether it was.
    pub(crate) fn on_key(
        &mut self,
        cx: &mut Context,
        from: Id,
        update: Update,
    ) -> Result<bool, Malformed> {
        let (id, sequence, now) = (run_of(cx, &update), update.sequence, cx.now());
        let history = &mut self.history;
        let pace = history.writers.get(&id.author).map(|writer| writer.pace).unwrap_or_default();
        if history.holds(id, sequence)
            || !history.has_room_for(cx, from, id)
            || !cx.within_limit(pace.allows(Rate::RECEIVING_KEYS, now))
        {
            return Ok(false);
        }
        // An author's replay has not passed the author's own place in the tree.
        let source = (update.way() == Way::Tree).then_some(from);
        let Update { author, incarnation, run, channel, slot, data, seal, hops, .. } = update;
        let seal = seal.ok_or(Malformed("a key update is not signed"))?;
        let rest = Update { incarnation, run, sequence, channel, slot, data, ..Update::default() };
        let claim = Claim::of(&rest, seal.stamp);
        if from != cx.me() {
            cx.verify(claim, &seal)?;
        }
        let update = Update { seal: Some(seal), hops, ..rest };
        let approved = cx.approves(id.author, &update);
        // One that is refused keeps its place, so that it is neither waited for nor asked for.
        let kept = Kept(if approved { update.encode_to_vec().into() } else { Box::default() });
        history.bytes += kept.size();
        cx.shared.accounts.history.add(id.author, kept.size());
        let run = history.run(cx, from, id);
        run.kept.insert(sequence, kept);
        if sequence > run.head {
            let (seal, digest) = (update.seal.clone(), Some(claim.digest.into()));
            run.head = sequence;
            run.name(&Head { run: id.encode(), sequence, age_seconds: 0, seal, digest }, now);
        }
        let pace = &mut history.writers.entry(id.author).or_default().pace;
        pace.admit(Rate::RECEIVING_KEYS, update.data.len(), now);
        history.order.push_back((id, sequence, now));
        if approved {
            self.flood(cx, source, Update { author, ..update });
        }
        self.deliver_keys(cx, id, 0);
        if cx.shared.accounts.history.of(id.author) > BYTES_EACH {
            cx.shared.accounts.overdrawn = Some(id.author);
        }
        if self.history.bytes > HISTORY_BYTES {
            self.trim_history(cx);
        }
        Ok(true)
    }

    pub(crate) fn on_key_entering(
        &mut self,
        cx: &mut Context,
        from: Id,
        update: Update,
        ticket: u64,
    ) -> Result<(), Malformed> {
        let id = run_of(cx, &update);
        let safe = update.sequence.saturating_sub(update.unreceipted).saturating_sub(1);
        let new = self.on_key(cx, from, update)?;
        if self.history.receipts.is_empty() {
            self.history.receipts_due = cx.now() + RECEIPT_DELAY;
            self.alarm.set(self.history.receipts_due);
        }
        // Only the author can say what is safe.
        if from == id.author && self.history.runs.contains_key(&id) {
            let due = self.history.receipts.entry(id).or_default();
            *due = (safe, due.1.max(ticket));
        } else if new {
            self.history.receipts.entry(id).or_default();
        }
        Ok(())
    }

    /// Delivers what is next in a run. What is missing up to `give_up` is reported as a gap.
    pub(super) fn deliver_keys(&mut self, cx: &mut Context, id: RunId, give_up: u64) {
        let placed = matches!(self.membership, Membership::Placed | Membership::Confirmed);
        let Some(run) = self.history.runs.get_mut(&id) else { return };
        if !placed || id.author == cx.me() {
            return;
        }
        let (group, from) = (cx.key, id.author);
        // What a banned root has said may be missed, but not what any other banned peer has.
        let is_root = self.place.root.as_ref().is_some_and(|root| root.id() == from);
        let missed = is_root || !cx.overlay.is_banned(from);
        while run.done < run.head {
            if let Some(kept) = run.kept.get(&(run.done + 1)) {
                let update = kept.update(id).filter(|update| !cx.silences(from, update.channel));
                if let Some(Update { data, channel, hops, .. }) = update {
                    let channel = channel as u8;
                    cx.emit(Event::Message { group, from, channel, data, hops, reliable: true });
                }
                run.done += 1;
            } else if run.done < give_up {
                let next = run.kept.range(run.done + 1..=give_up).next();
                run.done = next.map_or(give_up, |(sequence, _)| sequence - 1);
                if missed {
                    cx.emit(Event::Gap { group, from });
                }
            } else {
                let hole = self.history.holes.entry(id).or_insert_with(|| Hole::new(run, cx.now()));
                return self.alarm.set(hole.next_try);
            }
        }
        if !self.history.holes.is_empty() {
            self.history.holes.swap_remove(&id);
        }
    }

    pub(crate) fn tend_history(&mut self, cx: &mut Context) {
        self.tend_holes(cx);
        if self.history.receipts.is_empty() {
            return;
        }
        if cx.now() < self.history.receipts_due {
            return self.alarm.set(self.history.receipts_due);
        }
        for (id, (safe, ticket)) in std::mem::take(&mut self.history.receipts) {
            let Some(run) = self.history.runs.get(&id) else { continue };
            let numbers = run.kept.range(safe + 1..).map(|(sequence, _)| *sequence);
            let held = numbers
                .enumerate()
                .take_while(|&(count, number)| number - safe - 1 == count as u64);
            let sequence = safe + held.count() as u64;
            let receipt = Receipt { root: self.place.is_root, run: id.number, sequence, ticket };
            cx.send(id.author, Body::Receipt(receipt));
        }
    }

    pub(crate) fn forget_old_keys(&mut self, cx: &mut Context) {
        self.trim_history(cx);
        self.history.forget_runs(cx, cx.now());
        shrink(&mut self.history.order);
    }

    fn trim_history(&mut self, cx: &mut Context) {
        let kept = if self.is_member() || self.place.is_root { HISTORY } else { PASSING };
        while let Some(&(id, sequence, since)) = self.history.order.front()
            && (self.history.bytes > HISTORY_BYTES || since + kept <= cx.now())
        {
            self.history.order.pop_front();
            self.drop_key(cx, id, sequence);
        }
    }

    pub(super) fn drop_key(&mut self, cx: &mut Context, id: RunId, sequence: u64) {
        // An update that waits behind a hole is delivered rather than dropped.
        self.deliver_keys(cx, id, sequence);
        let Some(run) = self.history.runs.get_mut(&id) else { return };
        let size = run.kept.remove(&sequence).map_or(0, |kept| kept.size());
        if run.kept.is_empty() {
            // An emptied map holds on to its last node.
            run.kept = BTreeMap::new();
        }
        self.history.bytes -= size;
        cx.shared.accounts.history.subtract(id.author, size);
    }
}
