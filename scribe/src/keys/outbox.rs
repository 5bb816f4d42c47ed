//! A publisher's own key updates: sent until there is a receipt, and kept a while for repairs.

use std::{collections::VecDeque, time::Duration};

use palmier_overlay::{Class, Contact, Id, Malformed, Standing, Time};
use palmier_proto::scribe::{Receipt, Update, Want};

use super::{
    ENTRY, HISTORY, HISTORY_BYTES, RUN_IDLE, RunId, batch, heads::own_head, repair::ranges, shrink,
};
use crate::{
    Error, Event,
    company::Company,
    context::Context,
    group::Group,
    limits::{Pace, Rate},
};

/// Publishing is refused while this many key updates, or bytes of them, have no receipt.
const WINDOW: u64 = 2048;
const WINDOW_BYTES: usize = 4 * 1024 * 1024;
/// How long to wait for a receipt before sending again.
const RESEND: Duration = Duration::from_millis(1000);
/// The head is repeated this long after the last update, and then at doubling intervals.
const FIRST_REMINDER: Duration = Duration::from_millis(500);
/// Updates that are paced leave this far apart, so that they still share signatures.
const PACING: Duration = Duration::from_millis(10);

pub(crate) struct Outbox {
    run: RunId,
    sent: VecDeque<(Update, Time)>,
    head: u64,
    /// Up to this number they are signed and have left. The rest waits for the clock or the pace.
    released: u64,
    pace: Pace,
    receipted: u64,
    /// The highest receipt from another peer. The root gives itself its own.
    witnessed: u64,
    /// This peer goes, and a child has not moved on. It may lack what the root alone has receipted.
    deserted: bool,
    bytes: usize,
    unreceipted_bytes: usize,
    last_sent: Time,
    /// When the latest update that is no longer kept was sent.
    forgotten: Time,
    resend: Time,
    reminder: Time,
}

impl Outbox {
    /// The kept updates that have left, from this number on.
    fn from(&self, first: u64) -> impl Iterator<Item = &Update> {
        let skip = self.sent.partition_point(|(update, _)| update.sequence < first);
        self.sent
            .range(skip..)
            .map(|(update, _)| update)
            .take_while(|it| it.sequence <= self.released)
    }

    /// Signs the updates with these numbers.
    fn seal(&mut self, cx: &Context, first: u64, last: u64) {
        let skip = self.sent.partition_point(|(update, _)| update.sequence < first);
        let updates = self.sent.range_mut(skip..).map(|(update, _)| update);
        cx.seal(&mut Vec::from_iter(updates.take_while(|update| update.sequence <= last)));
    }

    /// Signs and returns the new updates that may leave now.
    fn release(&mut self, cx: &Context) -> Vec<Update> {
        let first = self.released + 1;
        let skip = self.sent.partition_point(|(update, _)| update.sequence < first);
        for (update, _) in self.sent.range(skip..) {
            if !self.pace.admit(Rate::PUBLISHING_KEYS, update.data.len(), cx.now()) {
                break;
            }
            self.released = update.sequence;
        }
        self.seal(cx, first, self.released);
        self.from(first).cloned().collect()
    }

    fn note_receipt(&mut self, sequence: u64) {
        let covered = self.from(self.receipted + 1).take_while(|u| u.sequence <= sequence);
        self.unreceipted_bytes -= covered.map(|update| update.data.len()).sum::<usize>();
        self.receipted = self.receipted.max(sequence.min(self.released));
    }

    /// Drops what is too old or too much. Without a receipt an update is kept twice as long.
    fn trim(&mut self, cx: &mut Context) {
        let now = cx.now();
        while let Some((update, sent)) = self.sent.front() {
            let kept = if update.sequence <= self.receipted { HISTORY } else { 2 * HISTORY };
            if self.bytes <= HISTORY_BYTES && now < *sent + kept {
                break;
            }
            self.report(cx, update);
            self.bytes -= update.data.len() + ENTRY;
            self.forgotten = *sent;
            self.released = self.released.max(update.sequence);
            self.note_receipt(update.sequence);
            self.sent.pop_front();
        }
        shrink(&mut self.sent);
    }

    /// Tells the program of an update that is dropped, unless others have it or need none.
    fn report(&self, cx: &mut Context, update: &Update) {
        let doubts_itself = self.deserted || cx.shared.company == Company::Lost;
        if update.sequence > if doubts_itself { self.witnessed } else { self.receipted } {
            let (channel, data) = (update.channel as u8, update.data.clone());
            cx.emit(Event::Undelivered { group: cx.key, channel, data });
        }
    }
}

impl Group {
    pub(crate) fn awaits_receipt(&self) -> bool {
        self.outbox.as_ref().is_some_and(|outbox| outbox.receipted < outbox.head)
    }

    pub(crate) fn publish_key(&mut self, cx: &mut Context, update: Update) -> Result<(), Error> {
        let now = cx.now();
        let outbox = self.outbox.get_or_insert_with(|| {
            let (author, incarnation) = (cx.me(), update.incarnation);
            Box::new(Outbox {
                run: RunId { author, incarnation, number: cx.next_serial() },
                sent: VecDeque::new(),
                head: 0,
                released: 0,
                pace: Pace::default(),
                receipted: 0,
                witnessed: 0,
                deserted: false,
                bytes: 0,
                unreceipted_bytes: 0,
                last_sent: now,
                forgotten: now,
                resend: now,
                reminder: now,
            })
        });
        let unreceipted = outbox.head - outbox.receipted;
        if unreceipted >= WINDOW || outbox.unreceipted_bytes >= WINDOW_BYTES {
            return Err(Error::Busy);
        }
        if unreceipted == 0 {
            outbox.resend = now + RESEND;
        }
        outbox.head += 1;
        let update = Update { run: outbox.run.number, sequence: outbox.head, ..update };
        outbox.bytes += update.data.len() + ENTRY;
        outbox.unreceipted_bytes += update.data.len();
        outbox.sent.push_back((update, now));
        outbox.trim(cx);
        (outbox.last_sent, outbox.reminder) = (now, now + FIRST_REMINDER);
        // It leaves with the others of this moment, under one signature.
        self.alarm.set(now);
        Ok(())
    }

    /// After a step of the clock, the old stamps would pass for replays.
    pub(crate) fn seal_anew(&mut self, cx: &Context) {
        self.outbox.iter_mut().for_each(|outbox| outbox.seal(cx, 1, outbox.released));
        self.resend_soon(cx);
    }

    /// The link to a peer is gone.
    pub(crate) fn desert(&mut self, cx: &Context, peer: Id) {
        if let Some(outbox) = &mut self.outbox
            && cx.overlay.standing() == Standing::Leaving
        {
            outbox.deserted |= self.children.iter().any(|child| child.id == peer);
        }
    }

    /// This peer has stopped.
    pub(crate) fn abandon_keys(&mut self, cx: &mut Context) {
        let Some(mut outbox) = self.outbox.take() else { return };
        outbox.deserted |= !self.children.is_empty();
        outbox.sent.iter().for_each(|(update, _)| outbox.report(cx, update));
    }

    pub(crate) fn on_key_receipt(&mut self, cx: &Context, from: Id, receipt: Receipt) {
        let outbox = self.outbox.as_mut().filter(|outbox| outbox.run.number == receipt.run);
        let Some(outbox) = outbox else { return };
        if from != cx.me() {
            outbox.witnessed = outbox.witnessed.max(receipt.sequence.min(outbox.released));
        }
        if receipt.sequence > outbox.receipted {
            outbox.note_receipt(receipt.sequence);
            outbox.resend = cx.now() + RESEND;
        }
    }

    /// The way into the tree has changed, so what took the old way may be lost.
    pub(crate) fn resend_soon(&mut self, cx: &Context) {
        if let Some(outbox) = &mut self.outbox {
            (outbox.resend, outbox.reminder) = (cx.now(), cx.now());
            self.alarm.set(cx.now());
        }
    }

    /// Answers a member that has asked the author itself.
    pub(crate) fn replay(
        &mut self,
        cx: &mut Context,
        origin: Id,
        want: &Want,
    ) -> Result<(), Malformed> {
        let (id, asker) = (RunId::decode(want.run)?, Contact::decode(&want.contact)?);
        if asker.id() != origin {
            return Err(Malformed("a request for key updates is not its origin's"));
        }
        let Some(outbox) = self.outbox.as_ref().filter(|outbox| outbox.run == id) else {
            return Ok(());
        };
        // Their age tells a new member that it need not wait for those that are gone.
        let sequence = outbox.head - outbox.sent.len() as u64;
        if sequence > 0 && ranges(want).any(|range| *range.start() <= sequence) {
            cx.send_to(&asker, own_head(cx, id, sequence, cx.now() - outbox.forgotten));
        }
        let wanted = ranges(want).flat_map(|range| {
            outbox.from(*range.start()).take_while(move |update| range.contains(&update.sequence))
        });
        for update in batch(wanted.take_while(|update| cx.grants(origin, update)).cloned()) {
            cx.overlay.connect(&asker);
            cx.send_update([origin], Update { hops: 1, ..update });
        }
        Ok(())
    }

    pub(crate) fn tend_outbox(&mut self, cx: &mut Context) {
        let now = cx.now();
        self.outbox.iter_mut().for_each(|outbox| outbox.trim(cx));
        self.outbox.take_if(|outbox| outbox.last_sent + RUN_IDLE <= now);
        let Some(outbox) = &mut self.outbox else { return };
        if !cx.can_seal() {
            return;
        }
        let (receipted, idle) = (outbox.receipted, now - outbox.last_sent);
        let mut again = Vec::new();
        if receipted < outbox.head {
            if outbox.resend <= now {
                outbox.resend = now + RESEND;
                let root = self.outlet.root.as_ref().map(Contact::id);
                let mut entries = self.place.parent().into_iter().chain(root);
                if !entries.any(|peer| cx.overlay.is_backed_up(peer)) {
                    again = batch(outbox.from(receipted + 1).cloned());
                }
            }
            self.alarm.set(outbox.resend);
        }
        again.extend(outbox.release(cx));
        if outbox.released < outbox.head {
            let wait = outbox.pace.wait(Rate::PUBLISHING_KEYS, now);
            self.alarm.set(now + wait.max(PACING));
        }
        let remind = outbox.reminder <= now;
        if remind {
            outbox.reminder = now + idle.max(FIRST_REMINDER);
        }
        self.alarm.set(outbox.reminder);
        if remind && outbox.released > 0 {
            cx.route(cx.key, own_head(cx, outbox.run, outbox.released, idle), Class::Reliable);
        }
        for update in again {
            self.enter(cx, Update { unreceipted: update.sequence - receipted - 1, ..update });
        }
    }
}
