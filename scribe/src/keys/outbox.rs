//! A publisher's own key updates: sent until there is a receipt, and kept a while for repairs.

use std::{collections::VecDeque, time::Duration};

use palmier_overlay::{Class, Contact, Malformed, Time};
use palmier_proto::scribe::{Head, Heads, Receipt, Update, Want, message::Body};

use super::{ENTRY, HISTORY, HISTORY_BYTES, RUN_IDLE, RunId, batch, repair::ranges};
use crate::{PublishError, context::Context, group::Group};

/// Publishing is refused while this many key updates, or bytes of them, have no receipt.
const WINDOW: u64 = 2048;
const WINDOW_BYTES: usize = 4 * 1024 * 1024;
/// How long to wait for a receipt before sending again.
const RESEND: Duration = Duration::from_millis(1000);
/// The head is repeated this long after the last update, and then at doubling intervals.
const FIRST_REMINDER: Duration = Duration::from_millis(500);

pub(crate) struct Outbox {
    run: RunId,
    sent: VecDeque<(Update, Time)>,
    head: u64,
    receipted: u64,
    bytes: usize,
    unreceipted_bytes: usize,
    last_sent: Time,
    /// When the latest update that is no longer kept was sent.
    forgotten: Time,
    resend: Time,
    reminder: Time,
}

impl Outbox {
    /// The kept updates from this number on.
    fn from(&self, first: u64) -> impl Iterator<Item = &Update> {
        let skip = self.sent.partition_point(|(update, _)| update.sequence < first);
        self.sent.range(skip..).map(|(update, _)| update)
    }

    fn note_receipt(&mut self, sequence: u64) {
        let covered = self.from(self.receipted + 1).take_while(|u| u.sequence <= sequence);
        self.unreceipted_bytes -= covered.map(|update| update.data.len()).sum::<usize>();
        self.receipted = self.receipted.max(sequence.min(self.head));
    }

    /// Drops what is too old or too much. Without a receipt an update is kept twice as long.
    fn trim(&mut self, now: Time) {
        while let Some((update, sent)) = self.sent.front() {
            let kept = if update.sequence <= self.receipted { HISTORY } else { 2 * HISTORY };
            if self.bytes <= HISTORY_BYTES && now < *sent + kept {
                break;
            }
            self.bytes -= update.data.len() + ENTRY;
            self.forgotten = *sent;
            self.note_receipt(update.sequence);
            self.sent.pop_front();
        }
    }
}

impl Group {
    pub(crate) fn awaits_receipt(&self) -> bool {
        self.outbox.as_ref().is_some_and(|outbox| outbox.receipted < outbox.head)
    }

    pub(crate) fn publish_key(
        &mut self,
        cx: &mut Context,
        update: Update,
    ) -> Result<(), PublishError> {
        let now = cx.now();
        let outbox = self.outbox.get_or_insert_with(|| {
            let (author, incarnation) = (cx.me(), update.incarnation);
            Box::new(Outbox {
                run: RunId { author, incarnation, number: cx.next_serial() },
                sent: VecDeque::new(),
                head: 0,
                receipted: 0,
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
            return Err(PublishError::Busy);
        }
        if unreceipted == 0 {
            outbox.resend = now + RESEND;
        }
        outbox.head += 1;
        let update = Update { run: outbox.run.number, sequence: outbox.head, ..update };
        outbox.bytes += update.data.len() + ENTRY;
        outbox.unreceipted_bytes += update.data.len();
        outbox.sent.push_back((update.clone(), now));
        outbox.trim(now);
        (outbox.last_sent, outbox.reminder) = (now, now + FIRST_REMINDER);
        self.alarm.set(outbox.reminder);
        self.enter(cx, Update { unreceipted, ..update });
        Ok(())
    }

    pub(crate) fn on_key_receipt(&mut self, cx: &Context, receipt: Receipt) {
        let Some(outbox) = &mut self.outbox else { return };
        if receipt.run == outbox.run.number && receipt.sequence > outbox.receipted {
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
    pub(crate) fn replay(&mut self, cx: &mut Context, want: &Want) -> Result<(), Malformed> {
        let (id, asker) = (RunId::decode(want.run)?, Contact::decode(&want.contact)?);
        let Some(outbox) = self.outbox.as_ref().filter(|outbox| outbox.run == id) else {
            return Ok(());
        };
        // Their age tells a new member that it need not wait for those that are gone.
        let sequence = outbox.head - outbox.sent.len() as u64;
        if ranges(want).any(|range| *range.start() <= sequence) {
            let age_seconds = (cx.now() - outbox.forgotten).as_secs() as u32;
            let heads = vec![Head { run: id.encode(), sequence, age_seconds }];
            cx.send_to(&asker, Body::Heads(Heads { heads }));
        }
        let wanted = ranges(want).flat_map(|range| {
            outbox.from(*range.start()).take_while(move |update| range.contains(&update.sequence))
        });
        for update in batch(wanted.cloned()) {
            let parcel = cx.parcel(Body::Update(Update { hops: 1, ..update }));
            cx.overlay.send_to(&asker, &parcel, Class::Reliable);
        }
        Ok(())
    }

    pub(crate) fn tend_outbox(&mut self, cx: &mut Context) {
        let now = cx.now();
        self.outbox.take_if(|outbox| outbox.last_sent + RUN_IDLE <= now);
        let Some(outbox) = &mut self.outbox else { return };
        outbox.trim(now);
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
        let remind = outbox.reminder <= now;
        if remind {
            outbox.reminder = now + idle.max(FIRST_REMINDER);
        }
        self.alarm.set(outbox.reminder);
        let age_seconds = idle.as_secs() as u32;
        let head = Head { run: outbox.run.encode(), sequence: outbox.head, age_seconds };
        if remind {
            cx.route(cx.key, Body::Heads(Heads { heads: vec![head] }), Class::Reliable);
        }
        for update in again {
            self.enter(cx, Update { unreceipted: update.sequence - receipted - 1, ..update });
        }
    }
}
