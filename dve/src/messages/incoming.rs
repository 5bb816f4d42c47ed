//! Which direct messages have come, so that the game gets each once, and the answers to them.

use std::{collections::VecDeque, time::Duration};

use palmier_overlay::{Duplicates, Id, Map, Shares, Time, Timers};
use palmier_proto::messages::{Acknowledgement, Challenge, DirectMessage, message::Body};

use super::{Home, MAX_RUNS, WINDOW, slot};
use crate::context::Context;

/// A sender is remembered for much longer than it repeats a message, or the network holds one.
const MEMORY: Duration = Duration::from_secs(180);
/// The most senders of ordinary messages that are remembered.
const MAX_SENDERS: usize = 65_536;
/// The most runs of one sender that are remembered, and the most incarnations.
const MAX_EACH: usize = 64;
/// A sender's messages to other peers leave holes too.
const MAX_HOLES: usize = 256;

#[derive(Default)]
struct Run {
    /// All up to this number have been answered.
    last: u64,
    /// Those of them that were refused, and whose sender may not know it yet.
    refused: VecDeque<u64>,
}

#[derive(Default)]
pub(super) struct Incoming {
    runs: Map<(Id, u64), Run>,
    run_expiry: Timers<(Id, u64)>,
    run_shares: Shares<MAX_EACH>,
    /// The ordinary messages of each sender's incarnation.
    windows: Duplicates<(Id, u32), { MEMORY.as_secs() }, MAX_HOLES>,
    window_shares: Shares<MAX_EACH>,
    /// When this peer started. The first deadline is due at once, and tells.
    started: Option<Time>,
}

impl Incoming {
    /// Whether an ordinary message is new, and no later one with its slot has come. Its `author` is
    /// set if `from` only passes it on.
    pub(super) fn admits(&mut self, cx: &mut Context, from: Id, message: &DirectMessage) -> bool {
        let (now, author) = (cx.now(), message.author.map(Id::from));
        // Only read, or a former owner could silence the author.
        let direct = author.and_then(|it| self.windows.window(&(it, message.author_incarnation)));
        if direct.is_some_and(|it| it.is_superseded(message.author_sequence, slot(message, None))) {
            return false;
        }
        self.windows.sweep(now);
        let (key, senders) = ((from, message.incarnation), || self.windows.senders());
        let room = self.windows.window(&key).is_some()
            || senders().len() < MAX_SENDERS
                && self.window_shares.take(now, from, 1, || senders().map(|it| (it.0, 1)));
        cx.admits(room) && self.windows.admit(now, key, message.sequence, slot(message, author))
    }

    /// Answers a reliable message, and returns whether the game must now get it. `home` is where
    /// its entity is. A sender that gets no answer tries again.
    pub(super) fn accepts(
        &mut self,
        cx: &mut Context,
        from: Id,
        message: &DirectMessage,
        home: Option<Home>,
    ) -> bool {
        let DirectMessage { run: number, sequence, acknowledged, addressee, repeated, .. } =
            *message;
        let (now, incarnation) = (cx.now(), cx.overlay.contact().incarnation());
        // A former incarnation may have had it.
        if addressee.map_or(repeated, |addressee| addressee != incarnation) {
            let uptime = (now - self.started.unwrap_or(now)).as_micros() as u64;
            cx.send(from, Body::Challenge(Challenge { run: number, incarnation, uptime }));
            return false;
        }
        let all = || self.runs.keys().map(|&(sender, _)| (sender, 1));
        let crowded = !self.runs.contains_key(&(from, number))
            && (self.runs.len() >= MAX_RUNS || !self.run_shares.take(now, from, 1, all));
        if crowded || sequence.saturating_sub(acknowledged) > WINDOW {
            return false;
        }
        let run = self.runs.entry((from, number)).or_default();
        run.last = run.last.max(acknowledged);
        self.run_expiry.reset((from, number), now + MEMORY);
        while run.refused.pop_front_if(|refused| *refused <= acknowledged).is_some() {}
        let next = run.last.checked_add(1) == Some(sequence);
        if next {
            run.last = sequence;
            run.refused.extend((home != Some(Home::Here)).then_some(sequence));
        }
        if sequence <= run.last {
            let refused = run.refused.binary_search(&sequence).is_ok();
            let redirect = home.filter(|_| refused).map(|home| match home {
                Home::HandedTo(owner) => owner.into(),
                // The entity has come since.
                Home::Here => cx.me().into(),
            });
            let answer = Acknowledgement { run: number, sequence, incarnation, refused, redirect };
            cx.send(from, Body::Acknowledgement(answer));
        }
        next && home == Some(Home::Here)
    }

    pub(super) fn deadline(&self) -> Time {
        self.started.map_or(Time::ZERO, |_| self.run_expiry.next())
    }

    pub(super) fn on_deadline(&mut self, now: Time) {
        self.started.get_or_insert(now);
        while let Some(run) = self.run_expiry.pop(now) {
            self.runs.swap_remove(&run);
        }
    }
}
