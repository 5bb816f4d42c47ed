//! A publisher's own reliable messages: sent until they are acknowledged, and kept for repairs.

use std::{collections::VecDeque, time::Duration};

use palmier_overlay::{Class, Contact, Id, Malformed, Standing, Time, TokenBucket, backoff};
use palmier_proto::scribe::{Ack, Head, Heads, Nack, Update, message::Body};

use super::{
    history::{KEEP, MAX_BYTES, shrink},
    repair::{batch, ranges},
    run::{ADVERTISED, OVERHEAD, RunId},
};
use crate::{
    Error, Event,
    context::{Context, Handled, isolation::Isolation, limits::Rate},
};

/// Publishing is refused while this many messages, or bytes of them, are not acknowledged.
const WINDOW: u64 = 2048;
const WINDOW_BYTES: usize = 4 * 1024 * 1024;
/// How long to wait for an acknowledgement before sending again.
const RESEND: Duration = Duration::from_millis(1000);
/// The head is repeated this long after the last message, and then at doubling intervals.
const FIRST_REMINDER: Duration = Duration::from_millis(500);
/// Messages that are paced leave this far apart, so that they still share signatures.
const PACING: Duration = Duration::from_millis(10);
/// A publisher that has been silent this long starts a new run, numbered from 1. Runs have no
/// order among them, so the old one must no longer be named to anybody.
const RUN_IDLE: Duration = ADVERTISED;

#[derive(Default)]
pub(crate) struct Outbox {
    run: RunId,
    sent: VecDeque<(Update, Time)>,
    head: u64,
    /// Up to this number they are signed and have left. The rest waits for the clock or the rate.
    released: u64,
    bucket: TokenBucket,
    acked: u64,
    /// The highest acknowledgement from another peer. The root gives itself its own.
    acked_by_other: u64,
    /// This peer is leaving, and a child has not moved on. It may lack what only this peer holds.
    stranded_child: bool,
    bytes: usize,
    unacked_bytes: usize,
    last_sent: Time,
    /// When the latest message that is no longer kept was sent.
    forgotten: Time,
    resend: Time,
    reminder: Time,
}

impl Outbox {
    /// Whether a run has begun, and is not over.
    pub(crate) fn is_open(&self) -> bool {
        self.head > 0
    }

    pub(crate) fn awaits_ack(&self) -> bool {
        self.acked < self.head
    }

    pub(crate) fn push(&mut self, cx: &mut Context, update: Update) -> Result<(), Error> {
        let now = cx.now();
        if self.head - self.acked >= WINDOW || self.unacked_bytes >= WINDOW_BYTES {
            return Err(Error::Busy);
        }
        if !self.is_open() {
            let (author, incarnation) = (cx.me(), update.incarnation);
            self.run = RunId { author, incarnation, number: cx.next_serial() };
        }
        if !self.awaits_ack() {
            self.resend = now + RESEND;
        }
        self.head += 1;
        self.bytes += update.data.len() + OVERHEAD;
        self.unacked_bytes += update.data.len();
        self.sent.push_back((Update { run: self.run.number, sequence: self.head, ..update }, now));
        (self.last_sent, self.reminder) = (now, now + FIRST_REMINDER);
        self.trim(cx);
        // It leaves with the others of this moment, under one signature.
        cx.wake_at(now);
        Ok(())
    }

    pub(crate) fn on_ack(&mut self, cx: &Context, from: Id, ack: Ack) {
        if ack.run == self.run.number && from != cx.me() {
            self.acked_by_other = self.acked_by_other.max(ack.sequence.min(self.released));
        }
        if ack.run == self.run.number && ack.sequence > self.acked {
            self.acknowledge(ack.sequence);
            self.resend = cx.now() + RESEND;
        }
    }

    /// The way into the tree has changed, so what took the old way may be lost.
    pub(crate) fn resend_soon(&mut self, cx: &mut Context) {
        if self.is_open() {
            (self.resend, self.reminder) = (cx.now(), cx.now());
            cx.wake_at(cx.now());
        }
    }

    /// After a step of the clock, the old stamps would pass for replays.
    pub(crate) fn sign_anew(&mut self, cx: &mut Context) {
        self.sign_from(cx, 1);
        self.resend_soon(cx);
    }

    pub(crate) fn on_child_lost(&mut self, cx: &Context) {
        self.stranded_child |= self.is_open() && cx.overlay.standing() == Standing::Leaving;
    }

    /// This peer has stopped.
    pub(crate) fn abandon(mut self, cx: &mut Context, has_children: bool) {
        self.stranded_child |= has_children;
        self.sent.iter().for_each(|(update, _)| self.give_up(cx, update));
    }

    /// Answers a member that has asked the author itself.
    pub(crate) fn replay(&self, cx: &mut Context, origin: Id, nack: &Nack) -> Handled {
        let (run, asker) = (RunId::decode(nack.run)?, &Contact::decode(&nack.contact)?);
        if asker.id() != origin {
            return Err(Malformed("a request for reliable messages is not its origin's"));
        }
        let ranges = || ranges(nack).filter(|_| run == self.run);
        // Their age tells a new member that it need not wait for those that are gone.
        let gone = self.head - self.sent.len() as u64;
        if gone > 0 && ranges().any(|range| *range.start() <= gone) {
            let head = self.signed_head(cx, gone, cx.now() - self.forgotten);
            cx.send_to(asker, head);
        }
        let wanted = ranges().flat_map(|range| {
            self.from(*range.start()).take_while(move |update| range.contains(&update.sequence))
        });
        for update in batch(wanted.take_while(|update| cx.grants(origin, update)).cloned()) {
            cx.overlay.connect(asker);
            cx.send_update(&[origin], Update { hops: 1, ..update });
        }
        Ok(())
    }

    /// Repeats the head if that is due, and returns what must enter the tree now. Nothing is sent
    /// again while the first copy may be `backed_up`.
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context,
        backed_up: impl Fn(&Context) -> bool,
    ) -> Vec<Update> {
        let (now, mut due) = (cx.now(), Vec::new());
        self.trim(cx);
        if self.is_open() && self.last_sent + RUN_IDLE <= now {
            *self = Self::default();
        }
        if !self.is_open() || !cx.signer().can_stamp() {
            return due;
        }
        if self.awaits_ack() && cx.is_due(self.resend) {
            self.resend = now + RESEND;
            cx.wake_at(self.resend);
            if !backed_up(cx) {
                due = batch(self.from(self.acked + 1).cloned());
            }
        }
        let first = self.released + 1;
        for (update, _) in self.sent.range(self.index_of(first)..) {
            if !Rate::PUBLISHING_RELIABLY.admit(&mut self.bucket, update.data.len(), now) {
                cx.wake_at(self.bucket.opens(Rate::PUBLISHING_RELIABLY.burst).max(now + PACING));
                break;
            }
            self.released = update.sequence;
        }
        self.sign_from(cx, first);
        due.extend(self.from(first).cloned());
        due.iter_mut().for_each(|update| update.unacked = update.sequence - self.acked - 1);
        if cx.is_due(self.reminder) {
            let idle = now - self.last_sent;
            let mut waits = (0..).map(|tries| backoff(FIRST_REMINDER, tries, RUN_IDLE));
            self.reminder = self.last_sent + waits.find(|&wait| wait > idle).unwrap_or(RUN_IDLE);
            cx.wake_at(self.reminder);
            if self.released > 0 {
                let head = self.signed_head(cx, self.released, idle);
                cx.route(head, Class::Reliable);
            }
        }
        due
    }

    /// Drops what is too old or too much. An unacknowledged message is kept twice as long.
    fn trim(&mut self, cx: &mut Context) {
        while let Some((update, sent)) = self.sent.front() {
            let keep = if update.sequence <= self.acked { KEEP } else { 2 * KEEP };
            if self.bytes <= MAX_BYTES && cx.now() < *sent + keep {
                break;
            }
            self.give_up(cx, update);
            self.bytes -= update.data.len() + OVERHEAD;
            self.forgotten = *sent;
            self.released = self.released.max(update.sequence);
            self.acknowledge(update.sequence);
            self.sent.pop_front();
        }
        shrink(&mut self.sent);
    }

    fn index_of(&self, sequence: u64) -> usize {
        self.sent.partition_point(|(update, _)| update.sequence < sequence)
    }

    /// The kept messages that have left, from this number on.
    fn from(&self, first: u64) -> impl Iterator<Item = &Update> {
        let updates = self.sent.range(self.index_of(first)..).map(|(update, _)| update);
        updates.take_while(|update| update.sequence <= self.released)
    }

    fn sign_from(&mut self, cx: &mut Context, first: u64) {
        let updates = self.sent.range_mut(self.index_of(first)..).map(|(update, _)| update);
        cx.signer().sign_updates(updates.take_while(|update| update.sequence <= self.released));
    }

    /// The head for a message that was published so long ago.
    fn signed_head(&self, cx: &mut Context, sequence: u64, age: Duration) -> Body {
        let (run, digest, age_seconds) = (self.run.encode(), Id::from(0), age.as_secs() as u32);
        let proof = Some(cx.signer().sign_summary(self.run.summary(sequence, digest), age));
        let heads = vec![Head { run, sequence, age_seconds, proof, digest: Some(digest.into()) }];
        Body::Heads(Heads { heads })
    }

    fn acknowledge(&mut self, sequence: u64) {
        let covered = self.from(self.acked + 1).take_while(|update| update.sequence <= sequence);
        self.unacked_bytes -= covered.map(|update| update.data.len()).sum::<usize>();
        self.acked = self.acked.max(sequence.min(self.released));
    }

    /// Tells the program of a message that is dropped, unless others have it or need none.
    fn give_up(&self, cx: &mut Context, update: &Update) {
        let doubts_itself = self.stranded_child || cx.shared.isolation == Isolation::CutOff;
        if update.sequence > if doubts_itself { self.acked_by_other } else { self.acked } {
            let (channel, data) = (update.channel as u8, update.data.clone());
            cx.emit(Event::Undelivered { group: cx.key, channel, data });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{Bench, ROOT};

    #[test]
    fn a_message_is_sent_until_it_is_acknowledged_and_its_head_ever_more_seldom() {
        let (mut bench, mut outbox) = (Bench::new(), Outbox::default());
        let root = bench.id(ROOT);
        bench.with(|cx| outbox.push(cx, Update::default())).unwrap();
        let (mut sent, mut reminded) = (Vec::new(), Vec::new());
        for half_seconds in 0..20 {
            sent.extend(bench.with(|cx| outbox.poll(cx, |_| false)).iter().map(|_| half_seconds));
            if half_seconds == 5 {
                let ack = Ack { run: outbox.run.number, sequence: 1, ..Ack::default() };
                bench.with(|cx| outbox.on_ack(cx, root, ack));
            }
            bench.pass(500);
            reminded.extend(bench.received(ROOT).iter().map(|_| half_seconds));
        }
        assert_eq!((sent, reminded), (vec![0, 2, 4], vec![1, 2, 4, 8, 16]));
        bench.with(|cx| outbox.abandon(cx, true));
        assert_eq!(bench.events(), []);
    }
}
