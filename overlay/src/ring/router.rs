//! The routed messages that wait at this peer, and the memory of those that it has delivered.

use std::time::Duration;

use palmier_proto::overlay::Content;

use super::{
    context::Context,
    envelope::{Envelope, MAX_HOPS},
};
use crate::{Duplicates, Id, Time};

/// The most messages that wait for an acknowledgement or a way on, and their bytes. This peer's new
/// messages are refused at a quarter of either. From half on, so are those of any peer that has a
/// quarter.
const MAX_PENDING: usize = 8192;
const MAX_PENDING_BYTES: usize = 32 * 1024 * 1024;
/// How long a message waits at one peer.
const MAX_WAIT: Duration = Duration::from_secs(20);
/// How often held messages are tried again, beside every change of the ring.
const RETRY: Duration = Duration::from_millis(250);

/// A message that others have passed on is taken up to this age, within the memory of deliveries.
const MAX_AGE: Duration = Duration::from_secs(45);
const MEMORY_SECONDS: u64 = 60;
/// At least so many deliveries are remembered, and at most twice as many.
const MAX_REMEMBERED: usize = 16_384;

pub(super) struct Pending {
    pub(super) message: Box<Envelope>,
    /// When it came to this peer.
    pub(super) since: Time,
    /// The peer that owes the acknowledgement, or `None` while the message is held.
    pub(super) to: Option<Id>,
    pub(super) late: Time,
    overdue: bool,
    ticket: u32,
}

#[derive(Default)]
pub(crate) struct Router {
    pending: Vec<Pending>,
    bytes: usize,
    /// This peer's run in the upper half, and its latest serial in the lower.
    counter: u64,
    /// By origin and run, in two generations so that a flood cannot fill the memory. Each has the
    /// time at which it began.
    recent: (Duplicates<(Id, u32), MEMORY_SECONDS, MAX_REMEMBERED>, Time),
    older: (Duplicates<(Id, u32), MEMORY_SECONDS, MAX_REMEMBERED>, Time),
    deliveries: usize,
}

impl Router {
    /// `run` is a random number.
    pub(super) fn new(run: u32) -> Self {
        Self { counter: u64::from(run) << 32, ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub(super) fn is_crowded(&self) -> bool {
        fills(self.pending.len(), self.bytes, 4)
    }

    /// The peer that is late to acknowledge a message of `origin` for a key.
    pub(crate) fn late_hop(&self, origin: Id, key: Id) -> Option<Id> {
        let is_it = |it: &&Pending| (it.message.origin, it.message.key) == (origin, key);
        self.pending.iter().filter(is_it).find_map(|pending| pending.to.filter(|_| pending.overdue))
    }

    /// Numbers a new message from `me`.
    pub(super) fn envelope(&mut self, me: Id, content: Content) -> Box<Envelope> {
        self.counter = self.counter.wrapping_add(1);
        let content =
            Content { run: (self.counter >> 32) as u32, serial: self.counter as u32, ..content };
        let key = content.key.unwrap_or_default().into();
        Box::new(Envelope { key, origin: me, content, wire: Default::default(), from: me })
    }

    /// Sends a message and keeps it until it is acknowledged. Without a next hop it is only held.
    pub(super) fn send(
        &mut self,
        cx: &mut Context,
        mut message: Box<Envelope>,
        to: Option<Id>,
        since: Time,
    ) {
        if !self.has_room_for(message.origin) || message.wire.hops >= MAX_HOPS {
            cx.links.counters.unroutable += 1;
            return;
        }
        self.counter = self.counter.wrapping_add(1);
        // Three bytes on the wire, and never the 0 of a hop that is not tried again.
        let ticket = (self.counter % 0x1f_ffff) as u32 + 1;
        if let Some(peer) = to {
            message.send(&mut cx.links, peer, ticket);
        }
        let late = cx.now() + to.map_or(RETRY, |peer| cx.links.timeout(peer));
        self.bytes += message.size();
        self.pending.push(Pending { message, to, ticket, since, late, overdue: false });
        cx.alarm.set(late);
    }

    pub(super) fn on_ack(&mut self, from: Id, ticket: u32) {
        self.take(|pending| pending.ticket == ticket && pending.to == Some(from));
    }

    pub(super) fn take(&mut self, wanted: impl Fn(&Pending) -> bool) -> Vec<Pending> {
        let taken: Vec<_> = self.pending.extract_if(.., |pending| wanted(pending)).collect();
        self.bytes -= taken.iter().map(|pending| pending.message.size()).sum::<usize>();
        if self.pending.is_empty() {
            self.pending.shrink_to(2);
        }
        taken
    }

    /// Gives up what has waited too long, and forgets old deliveries.
    pub(super) fn expire(&mut self, cx: &mut Context) {
        let now = cx.now();
        cx.links.counters.unroutable += self.take(|it| it.since + MAX_WAIT <= now).len() as u64;
        self.recent.0.sweep(now);
        self.older.0.sweep(now);
    }

    /// Checks on the peers whose acknowledgement is late.
    pub(super) fn probe(&mut self, cx: &mut Context) {
        for pending in &mut self.pending {
            if let Some(peer) = pending.to.filter(|_| pending.late <= cx.now()) {
                // The stream will deliver it if the peer lives, so that is the only question.
                let timeout = cx.links.timeout(peer);
                cx.links.probe(peer, timeout / 2);
                (pending.late, pending.overdue) = (cx.now() + timeout.max(RETRY), true);
            }
            cx.alarm.set(pending.late);
        }
    }

    /// Notes a delivery, and returns whether it is the first.
    pub(super) fn admit(&mut self, message: &Envelope, now: Time) -> bool {
        if self.deliveries == MAX_REMEMBERED {
            self.older = std::mem::replace(&mut self.recent, (Duplicates::default(), now));
            self.deliveries = 0;
        }
        let sender = (message.origin, message.content.run);
        let serial = message.content.serial.into();
        let new =
            !self.older.0.contains(&sender, serial) && self.recent.0.admit(now, sender, serial, 0);
        self.deliveries += usize::from(new);
        new
    }

    /// Whether a message has been delivered here.
    pub(super) fn has_delivered(&self, sender: (Id, u32), serial: u32) -> bool {
        [&self.recent.0, &self.older.0].iter().any(|it| it.contains(&sender, serial.into()))
    }

    /// Whether a message of this age would still be known if it had been delivered.
    pub(super) fn remembers(&self, age: Duration, now: Time) -> bool {
        age <= MAX_AGE && (self.older.1 == Time::ZERO || age <= now - self.older.1)
    }

    fn has_room_for(&self, origin: Id) -> bool {
        let theirs = || self.pending.iter().filter(|pending| pending.message.origin == origin);
        let hogs = || fills(theirs().count(), theirs().map(|it| it.message.size()).sum(), 4);
        let filled = |part| fills(self.pending.len(), self.bytes, part);
        !(filled(1) || filled(2) && hogs())
    }
}

/// Whether so many messages, or their bytes, take one in `parts` of the room.
fn fills(count: usize, bytes: usize, parts: usize) -> bool {
    count >= MAX_PENDING / parts || bytes >= MAX_PENDING_BYTES / parts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ring::context::tests::at;

    #[test]
    fn a_restarted_origin_is_no_replay_and_a_late_message_passes_once() {
        let (origin, mut owner) = (Id::from(1), Router::new(0));
        for run in [7, 3] {
            let mut sender = Router::new(run);
            let sent =
                Vec::from_iter((0..5000).map(|_| sender.envelope(origin, Content::default())));
            assert!(sent.iter().step_by(2).all(|message| owner.admit(message, at(1))));
            assert_eq!(
                [1, 1, 0].map(|index| owner.admit(&sent[index], at(40))),
                [true, false, false]
            );
        }
    }

    #[test]
    fn after_a_flood_it_claims_no_memory_of_what_it_has_forgotten() {
        let (mut sender, mut owner) = (Router::new(1), Router::new(0));
        for count in 0..3 * MAX_REMEMBERED {
            let message = sender.envelope(Id::from(count as u128), Content::default());
            assert!(owner.admit(&message, at(1 + (count / MAX_REMEMBERED) as u64)));
        }
        assert_eq!(
            owner.recent.0.senders().len() + owner.older.0.senders().len(),
            2 * MAX_REMEMBERED
        );
        let ages = [1, 2].map(Duration::from_secs);
        assert_eq!(ages.map(|age| owner.remembers(age, at(3))), [true, false]);
    }
}
