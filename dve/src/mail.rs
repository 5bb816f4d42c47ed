//! Messages from one peer to another. Reliable ones outlast the link that they began on.

use std::{collections::VecDeque, time::Duration};

use palmier_overlay::{Alarm, Class, Id, Map, Overlay, Time};
use palmier_proto::world::{Acknowledgement, Letter, message::Body};
use palmier_scribe::Shares;
use rand::RngExt;

use crate::{Delivery, Error, Event, inbox::Inbox, wire};

/// Sending to a peer is refused while this many letters, or bytes, await its acknowledgement.
const WINDOW: usize = 1024;
const WINDOW_BYTES: usize = 1024 * 1024;
/// The most peers with reliable letters under way, in either direction.
const MAX_RUNS: usize = 4096;
/// The most runs of one sender that are remembered. It begins one after each pause and restart.
const MAX_SENDER_RUNS: usize = 64;
const RESEND: Duration = Duration::from_millis(1500);
/// A run ends after this long without an acknowledgement.
const GIVE_UP: Duration = Duration::from_secs(30);
/// The receiver remembers it for much longer.
const MEMORY: Duration = Duration::from_secs(180);

struct Outgoing {
    run: u64,
    acknowledged: u64,
    letters: VecDeque<Letter>,
    bytes: usize,
    progress: Time,
    resend: Time,
}

#[derive(Default)]
pub(crate) struct Mail {
    outgoing: Map<Id, Outgoing>,
    /// The last number delivered in each sender's run, and when.
    incoming: Map<(Id, u64), (u64, Time)>,
    shares: Shares<MAX_SENDER_RUNS>,
    pub(crate) alarm: Alarm,
}

impl Outgoing {
    fn post(&self, overlay: &mut Overlay, to: Id, index: usize) {
        let (run, acknowledged) = (self.run, self.acknowledged);
        let sequence = acknowledged + 1 + index as u64;
        let letter = Letter { run, sequence, acknowledged, ..self.letters[index].clone() };
        wire::send(overlay, to, Body::Letter(letter), Class::Reliable);
    }
}

impl Mail {
    pub(crate) fn send(
        &mut self,
        overlay: &mut Overlay,
        to: Id,
        letter: Letter,
        delivery: Delivery,
    ) -> Result<(), Error> {
        if delivery != Delivery::Reliable {
            // A slot is each entity's own, so that news for one does not replace news for another.
            let class = delivery.class(Id::from(u128::from(to) ^ u128::from(letter.entity)));
            return wire::send(overlay, to, Body::Letter(letter), class)
                .then_some(())
                .ok_or(Error::Busy);
        }
        if self.outgoing.len() >= MAX_RUNS && !self.outgoing.contains_key(&to) {
            return Err(Error::Busy);
        }
        let now = overlay.now();
        let outgoing = self.outgoing.entry(to).or_insert_with(|| Outgoing {
            run: overlay.random().random_range(1..=u64::MAX),
            acknowledged: 0,
            letters: VecDeque::new(),
            bytes: 0,
            progress: now,
            resend: now,
        });
        if outgoing.letters.len() >= WINDOW || outgoing.bytes >= WINDOW_BYTES {
            return Err(Error::Busy);
        }
        if outgoing.letters.is_empty() {
            (outgoing.progress, outgoing.resend) = (now, now + RESEND);
        }
        outgoing.bytes += letter.data.len();
        outgoing.letters.push_back(letter);
        outgoing.post(overlay, to, outgoing.letters.len() - 1);
        self.alarm.set(outgoing.resend);
        Ok(())
    }

    /// Acknowledges a letter, and returns whether it is the next to be delivered.
    pub(crate) fn admits(
        &mut self,
        overlay: &mut Overlay,
        inbox: &Inbox,
        from: Id,
        letter: &Letter,
    ) -> bool {
        let Letter { run, sequence, acknowledged, .. } = *letter;
        if run == 0 {
            return true;
        }
        // Without an acknowledgement the sender tries again.
        let all = || self.incoming.keys().map(|&(sender, _)| (sender, 1));
        let crowded = !self.incoming.contains_key(&(from, run))
            && (self.incoming.len() >= MAX_RUNS || !self.shares.take(overlay.now(), from, 1, all));
        if crowded || inbox.is_full() {
            return false;
        }
        let (last, heard) = self.incoming.entry((from, run)).or_insert((acknowledged, Time::ZERO));
        *heard = overlay.now();
        let next = last.checked_add(1) == Some(sequence);
        *last += u64::from(next);
        let acknowledgement = Body::Acknowledgement(Acknowledgement { run, sequence: *last });
        wire::send(overlay, from, acknowledgement, Class::Reliable);
        self.alarm.set(overlay.now() + MEMORY);
        next
    }

    pub(crate) fn on_acknowledgement(&mut self, now: Time, from: Id, ack: Acknowledgement) {
        let Some(outgoing) = self.outgoing.get_mut(&from).filter(|run| run.run == ack.run) else {
            return;
        };
        while outgoing.acknowledged < ack.sequence
            && let Some(letter) = outgoing.letters.pop_front()
        {
            outgoing.acknowledged += 1;
            outgoing.bytes -= letter.data.len();
            (outgoing.progress, outgoing.resend) = (now, now + RESEND);
        }
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.outgoing.values().any(|outgoing| !outgoing.letters.is_empty())
    }

    pub(crate) fn on_deadline(&mut self, overlay: &mut Overlay, inbox: &mut Inbox) {
        let now = overlay.now();
        if !self.alarm.ring(now) {
            return;
        }
        self.incoming.retain(|_, (_, heard)| now < *heard + MEMORY);
        self.incoming.values().for_each(|(_, heard)| self.alarm.set(*heard + MEMORY));
        self.outgoing.retain(|&to, outgoing| {
            let waiting = !outgoing.letters.is_empty();
            if outgoing.progress + GIVE_UP <= now {
                waiting.then(|| inbox.push(Event::Undelivered { to }));
                return false;
            }
            if waiting && outgoing.resend <= now {
                outgoing.resend = now + RESEND;
                overlay.probe(to, RESEND);
                if !overlay.is_backed_up(to) {
                    (0..outgoing.letters.len()).for_each(|index| outgoing.post(overlay, to, index));
                }
            }
            self.alarm.set(if waiting { outgoing.resend } else { outgoing.progress + GIVE_UP });
            true
        });
    }
}
