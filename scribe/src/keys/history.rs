//! The key updates that a peer holds, and their delivery in order.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use palmier_overlay::{Id, Map, Time};
use palmier_proto::scribe::{Head, Receipt, Update, message::Body};

use super::{ENTRY, HISTORY, HISTORY_BYTES, RunId, repair::Hole};
use crate::{
    Event,
    context::Context,
    group::{Group, Membership},
    updates::author,
};

/// A run is named to new neighbours for this long after its last update, and remembered for twice
/// as long, so that it is never taken for a new one.
pub(super) const ADVERTISED: Duration = Duration::from_secs(600);
/// The most runs in one group.
const MAX_RUNS: usize = 16_384;
/// A receipt waits this long, to cover what follows.
const RECEIPT_DELAY: Duration = Duration::from_millis(20);

pub(super) struct Kept {
    data: Bytes,
    channel: u8,
    hops: u8,
}

#[derive(Default)]
pub(super) struct Run {
    pub(super) kept: BTreeMap<u64, Kept>,
    /// The highest number heard of, and when.
    pub(super) head: u64,
    pub(super) heard: Time,
    /// At a member: all up to this number are delivered or given up.
    pub(super) done: u64,
    pub(super) relayed: Time,
}

#[derive(Default)]
pub(crate) struct History {
    pub(super) runs: Map<RunId, Run>,
    pub(super) holes: Map<RunId, Hole>,
    /// What is kept, oldest first.
    order: VecDeque<(RunId, u64, Time)>,
    bytes: usize,
    /// Authors that are due a receipt, with the number that they know to be safe.
    receipts: Map<RunId, u64>,
    receipts_due: Time,
    /// When this peer last became a member.
    pub(super) since: Time,
}

impl Kept {
    pub(super) fn update(&self, run: RunId, sequence: u64) -> Update {
        Update {
            author: Some(run.author.into()),
            incarnation: run.incarnation,
            run: run.number,
            sequence,
            channel: self.channel.into(),
            data: self.data.clone(),
            hops: u32::from(self.hops) + 1,
            ..Default::default()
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
    pub(crate) fn start_from_now(&mut self, now: Time) {
        self.since = now;
        self.runs.values_mut().for_each(|run| run.done = run.head);
        self.holes.clear();
    }

    pub(crate) fn heads(&self, now: Time) -> Vec<Head> {
        let live = self.runs.iter().filter(|(_, run)| now < run.heard + ADVERTISED);
        live.map(|(id, run)| Head {
            run: id.encode(),
            sequence: run.head,
            age_seconds: (now - run.heard).as_secs() as u32,
        })
        .collect()
    }

    pub(super) fn run(&mut self, id: RunId) -> Option<&mut Run> {
        (self.runs.len() < MAX_RUNS || self.runs.contains_key(&id))
            .then(|| self.runs.entry(id).or_default())
    }
}

fn run_of(cx: &Context, update: &Update) -> RunId {
    RunId { author: author(cx, update), incarnation: update.incarnation, number: update.run }
}

impl Group {
    /// Keeps a key update that is new here, passes it on, and delivers what it makes ready.
    pub(crate) fn on_key(&mut self, cx: &mut Context, from: Option<Id>, update: Update) {
        let (id, sequence, now) = (run_of(cx, &update), update.sequence, cx.now());
        let Some(run) = self.history.run(id) else {
            cx.shared.counters.refused += 1;
            return;
        };
        if run.kept.contains_key(&sequence) {
            return;
        }
        let (channel, hops) = (update.channel as u8, update.hops.min(u8::MAX.into()) as u8);
        run.kept.insert(sequence, Kept { data: update.data.clone(), channel, hops });
        if sequence > run.head {
            (run.head, run.heard) = (sequence, now);
        }
        self.history.order.push_back((id, sequence, now));
        self.history.bytes += update.data.len() + ENTRY;
        self.flood(cx, from, update);
        self.deliver_keys(cx, id, 0);
        if self.history.bytes > HISTORY_BYTES {
            self.trim_history(cx);
        }
    }

    pub(crate) fn on_key_entering(&mut self, cx: &mut Context, mut update: Update) {
        let id = run_of(cx, &update);
        let unreceipted = std::mem::take(&mut update.unreceipted);
        let safe = update.sequence.saturating_sub(unreceipted).saturating_sub(1);
        self.on_key(cx, None, update);
        if self.history.receipts.is_empty() {
            self.history.receipts_due = cx.now() + RECEIPT_DELAY;
            self.alarm.set(self.history.receipts_due);
        }
        if self.history.runs.contains_key(&id) {
            self.history.receipts.insert(id, safe);
        }
    }

    /// Delivers what is next in a run. What is missing up to `give_up` is reported as a gap.
    pub(super) fn deliver_keys(&mut self, cx: &mut Context, id: RunId, give_up: u64) {
        let placed = matches!(self.membership, Membership::Placed | Membership::Confirmed);
        let Some(run) = self.history.runs.get_mut(&id) else { return };
        if !placed || id.author == cx.me() {
            return;
        }
        let (group, from) = (cx.key, id.author);
        while run.done < run.head {
            if let Some(Kept { data, channel, hops }) = run.kept.get(&(run.done + 1)) {
                let (data, channel, hops) = (data.clone(), *channel, (*hops).into());
                cx.emit(Event::Message { group, from, channel, data, hops, reliable: true });
                run.done += 1;
            } else if run.done < give_up {
                let next = run.kept.range(run.done + 1..=give_up).next();
                run.done = next.map_or(give_up, |(sequence, _)| sequence - 1);
                cx.emit(Event::Gap { group, from });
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
        for (id, safe) in std::mem::take(&mut self.history.receipts) {
            let Some(run) = self.history.runs.get(&id) else { continue };
            let numbers = run.kept.range(safe + 1..).map(|(sequence, _)| *sequence);
            let held = numbers
                .enumerate()
                .take_while(|&(count, number)| number - safe - 1 == count as u64);
            let sequence = safe + held.count() as u64;
            let receipt = Receipt { root: self.place.is_root, run: id.number, sequence };
            cx.send(id.author, Body::Receipt(receipt));
        }
    }

    pub(crate) fn forget_old_keys(&mut self, cx: &mut Context) {
        self.trim_history(cx);
        let now = cx.now();
        self.history.runs.retain(|_, run| now < run.heard + 2 * ADVERTISED || !run.kept.is_empty());
    }

    fn trim_history(&mut self, cx: &mut Context) {
        while let Some(&(id, sequence, since)) = self.history.order.front()
            && (self.history.bytes > HISTORY_BYTES || since + HISTORY <= cx.now())
        {
            // An update that waits behind a hole is delivered rather than dropped.
            self.deliver_keys(cx, id, sequence);
            self.history.order.pop_front();
            let run = self.history.runs.get_mut(&id);
            let kept = run.and_then(|run| run.kept.remove(&sequence));
            self.history.bytes -= kept.map_or(0, |kept| kept.data.len() + ENTRY);
        }
    }
}
