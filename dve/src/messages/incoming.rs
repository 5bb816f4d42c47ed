//! Which direct messages have come, so that the game gets each once, and what their senders are told.

use std::{collections::VecDeque, time::Duration};

use palmier_overlay::{Alarm, Duplicates, Id, Map, Shares, Time};
use palmier_proto::messages::{Acknowledgement, Challenge, DirectMessage, message::Body};

use super::{MAX_RUNS, WINDOW, slot};
use crate::context::Context;

/// A sender is remembered for much longer than it repeats a message, or the network holds one.
const MEMORY: Duration = Duration::from_secs(180);
/// The most senders of ordinary messages that are remembered.
const MAX_SENDERS: usize = 65_536;
/// The most runs of one sender that are remembered, and the most incarnations.
const MAX_EACH: usize = 64;
/// A sender's messages to other peers leave holes too.
const MAX_HOLES: usize = 256;

struct Run {
    /// All up to this number have had their verdict.
    last: u64,
    /// Those of them that were refused, and whose sender may not know it yet.
    refused: VecDeque<u64>,
    heard: Time,
}

#[derive(Default)]
pub(super) struct Incoming {
    runs: Map<(Id, u64), Run>,
    run_shares: Shares<MAX_EACH>,
    /// The ordinary messages of each sender's incarnation.
    windows: Duplicates<(Id, u32), { MEMORY.as_secs() }, MAX_HOLES>,
    window_shares: Shares<MAX_EACH>,
    /// When this peer started. The first deadline is due at once, and tells.
    started: Option<Time>,
    alarm: Alarm,
}

impl Incoming {
    /// Whether an ordinary message is new, and no later one with its slot has come. `author` is who
    /// has written one that `from` passes on. Returns `None` if there are too many senders to tell.
    pub(super) fn admits(
        &mut self,
        now: Time,
        (from, author): (Id, Option<Id>),
        message: &DirectMessage,
    ) -> Option<bool> {
        // Only read, or a former owner could silence the author.
        let direct = author.and_then(|it| self.windows.window(&(it, message.author_incarnation)));
        if direct.is_some_and(|it| it.is_superseded(message.author_sequence, slot(message, None))) {
            return Some(false);
        }
        self.windows.sweep(now);
        let (key, senders) = ((from, message.incarnation), || self.windows.senders());
        let room = self.windows.window(&key).is_some()
            || senders().len() < MAX_SENDERS
                && self.window_shares.take(now, from, 1, || senders().map(|it| (it.0, 1)));
        room.then(|| self.windows.admit(now, key, message.sequence, slot(message, author)))
    }

    /// Answers a reliable message, and returns whether the game must now get it. `verdict` is an error
    /// if there is nobody here to get it, with the peer to try instead. Without an answer the sender
    /// tries again.
    pub(super) fn accepts(
        &mut self,
        cx: &mut Context,
        from: Id,
        message: &DirectMessage,
        verdict: Result<(), Option<Id>>,
    ) -> bool {
        let DirectMessage { run: number, sequence, acknowledged, addressee, repeated, .. } =
            *message;
        let (now, incarnation) = (cx.now(), cx.overlay.contact().incarnation());
        // A former incarnation may have had it.
        if addressee.map_or(repeated, |addressee| addressee != incarnation) {
            let uptime = (now - self.started.unwrap_or(now)).as_micros() as u64;
            let challenge = Challenge { run: number, incarnation, uptime };
            cx.send(from, Body::Challenge(challenge));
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
            let heir = verdict.err().unwrap_or(Some(cx.me())).filter(|_| refused);
            let heir = heir.map(Into::into);
            let answer = Acknowledgement { run: number, sequence, incarnation, refused, heir };
            cx.send(from, Body::Acknowledgement(answer));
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
        if !self.runs.is_empty() {
            self.alarm.set(now + MEMORY / 4);
        }
    }
}
