//! Which letters have come, so that the game gets each once, and what their senders are told.

use std::{collections::VecDeque, time::Duration};

use palmier_overlay::{Alarm, Class, Duplicates, Id, Map, Overlay, Shares, Time};
use palmier_proto::world::{Acknowledgement, Challenge, Letter, message::Body};

use super::{MAX_RUNS, WINDOW, slot};
use crate::wire;

/// A sender is remembered for much longer than it repeats a letter, or the network holds one.
const MEMORY: Duration = Duration::from_secs(180);
/// The least time between two passes over all senders.
const GRAIN: Duration = Duration::from_secs(1);
/// The most senders of ordinary letters that are remembered.
const MAX_SENDERS: usize = 65_536;
/// The most runs of one sender that are remembered, and the most incarnations.
const MAX_EACH: usize = 64;
/// A sender's letters to other peers leave holes too.
const MAX_HOLES: usize = 256;

struct Run {
    /// All up to this number have had their verdict.
    last: u64,
    /// Those of them that were refused, and whose sender may not know it yet.
    refused: VecDeque<u64>,
    heard: Time,
}

#[derive(Default)]
pub(crate) struct Incoming {
    runs: Map<(Id, u64), Run>,
    run_shares: Shares<MAX_EACH>,
    /// The ordinary letters of each sender's incarnation.
    seen: Duplicates<(Id, u32), { MEMORY.as_secs() }, MAX_HOLES>,
    seen_shares: Shares<MAX_EACH>,
    /// When this peer started. The first deadline is due at once, and tells.
    started: Option<Time>,
    alarm: Alarm,
}

impl Incoming {
    /// Whether an ordinary letter is new, and no later one with its slot has come. `author` is who
    /// has written one that `from` passes on. Returns `None` if there are too many senders to tell.
    pub(crate) fn admits(
        &mut self,
        now: Time,
        (from, author): (Id, Option<Id>),
        letter: &Letter,
    ) -> Option<bool> {
        // Only read, or a former owner could silence the author.
        let direct = author.and_then(|it| self.seen.window(&(it, letter.author_incarnation)));
        if direct.is_some_and(|it| it.is_superseded(letter.author_sequence, slot(letter, None))) {
            return Some(false);
        }
        let key = (from, letter.incarnation);
        let all = || self.seen.senders().map(|&(sender, _)| (sender, 1));
        let full = self.seen.senders().len() >= MAX_SENDERS;
        if self.seen.window(&key).is_none() && (full || !self.seen_shares.take(now, from, 1, all)) {
            return None;
        }
        self.alarm.set(now + MEMORY);
        Some(self.seen.admit(now, key, letter.sequence, slot(letter, author)))
    }

    /// Answers a reliable letter, and returns whether the game must now get it. `verdict` is an error
    /// if there is nobody here to get it, with the peer to try instead. Without an answer the sender
    /// tries again.
    pub(crate) fn accepts(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        letter: &Letter,
        verdict: Result<(), Option<Id>>,
    ) -> bool {
        let Letter { run: number, sequence, acknowledged, addressee, repeated, .. } = *letter;
        let (now, incarnation) = (overlay.now(), overlay.contact().incarnation());
        // A former incarnation may have had it.
        if addressee.map_or(repeated, |addressee| addressee != incarnation) {
            let uptime = (now - self.started.unwrap_or(now)).as_micros() as u64;
            let challenge = Challenge { run: number, incarnation, uptime };
            wire::send(overlay, from, Body::Challenge(challenge), Class::Reliable);
            return false;
        }
        let all = || self.runs.keys().map(|&(sender, _)| (sender, 1));
        let crowded = !self.runs.contains_key(&(from, number))
            && (self.runs.len() >= MAX_RUNS || !self.run_shares.take(now, from, 1, all));
        if crowded || sequence.saturating_sub(acknowledged) > WINDOW {
            return false;
        }
        let new = || Run { last: 0, refused: VecDeque::new(), heard: now };
        let run = self.runs.entry((from, number)).or_insert_with(new);
        (run.last, run.heard) = (run.last.max(acknowledged), now);
        self.alarm.set(now + MEMORY);
        while run.refused.pop_front_if(|refused| *refused <= acknowledged).is_some() {}
        let next = run.last.checked_add(1) == Some(sequence);
        if next {
            run.last = sequence;
            run.refused.extend(verdict.is_err().then_some(sequence));
        }
        if sequence <= run.last {
            let refused = run.refused.binary_search(&sequence).is_ok();
            // The entity may have come since.
            let heir = verdict.err().unwrap_or(Some(overlay.id())).filter(|_| refused);
            let heir = heir.map(Into::into);
            let answer = Acknowledgement { run: number, sequence, incarnation, refused, heir };
            wire::send(overlay, from, Body::Acknowledgement(answer), Class::Reliable);
        }
        next && verdict.is_ok()
    }

    pub(super) fn deadline(&self) -> Time {
        self.started.map_or(Time::ZERO, |_| self.alarm.time())
    }

    pub(super) fn on_deadline(&mut self, now: Time) {
        self.started.get_or_insert(now);
        if !self.alarm.ring(now) {
            return;
        }
        self.runs.retain(|_, run| now < run.heard + MEMORY);
        self.seen.sweep(now);
        let oldest = self.runs.values().map(|run| run.heard).min();
        oldest.inspect(|&heard| self.alarm.set((heard + MEMORY).max(now + GRAIN)));
        if self.seen.senders().len() > 0 {
            self.alarm.set(now + MEMORY / 4);
        }
    }
}
