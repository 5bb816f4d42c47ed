//! Routing: the choice of the next hop, its acknowledgement, and the way around a silent peer.

use std::time::Duration;

use palmier_proto::overlay::{self as wire, content::Body, frame};
use rand::RngExt;

use super::{Envelope, Standing, delivered::Delivered};
use crate::{
    Class, Id, MAX_ROUTED, Malformed, Overlay, Parcel, Random, Time, Verdict, dispatch::Upcall,
};

/// Every hop comes nearer to the key, so only a ring without tables comes close to this.
pub(super) const MAX_HOPS: u32 = 128;
/// The most messages that wait for an acknowledgement or a way on, and their bytes. This peer's new
/// messages are refused at a quarter of either. From half on, so are those of any peer that has a
/// quarter.
const MAX_PENDING: usize = 8192;
const MAX_PENDING_BYTES: usize = 32 * 1024 * 1024;
/// How long a message waits at one peer.
const MAX_WAIT: Duration = Duration::from_secs(20);
/// How often held messages are tried again, beside every change of the ring.
const RETRY: Duration = Duration::from_millis(250);

enum Hop {
    Here,
    To(Id),
    /// The key may belong to a peer that is neither confirmed nor given up.
    Hold,
}

struct Pending {
    message: Box<Envelope>,
    /// The peer that owes the acknowledgement, or `None` while the message is held.
    to: Option<Id>,
    ticket: u32,
    since: Time,
    late: Time,
}

pub(crate) struct Forwarding {
    pending: Vec<Pending>,
    bytes: usize,
    serial: u32,
    delivered: Delivered,
}

impl Forwarding {
    pub(super) fn new(random: &mut Random) -> Self {
        let (pending, delivered) = Default::default();
        Self { pending, bytes: 0, serial: random.random(), delivered }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub(crate) fn is_crowded(&self) -> bool {
        fills(self.pending.len(), self.bytes, 4)
    }

    pub(crate) fn on_ack(&mut self, from: Id, ticket: u32) {
        self.take(|pending| pending.ticket == ticket && pending.to == Some(from));
    }

    pub(super) fn next_serial(&mut self) -> u32 {
        self.serial = self.serial.wrapping_add(1);
        self.serial
    }

    fn has_room_for(&self, origin: Id) -> bool {
        let theirs = || self.pending.iter().filter(|pending| pending.message.origin == origin);
        let hogs = || fills(theirs().count(), theirs().map(|it| it.message.size()).sum(), 4);
        let filled = |part| fills(self.pending.len(), self.bytes, part);
        !(filled(1) || filled(2) && hogs())
    }

    fn take(&mut self, wanted: impl Fn(&Pending) -> bool) -> Vec<Pending> {
        let taken: Vec<_> = self.pending.extract_if(.., |pending| wanted(pending)).collect();
        self.bytes -= taken.iter().map(|pending| pending.message.size()).sum::<usize>();
        if self.pending.is_empty() {
            self.pending.shrink_to(2);
        }
        taken
    }
}

/// Whether so many messages, or their bytes, take one in `parts` of the room.
fn fills(count: usize, bytes: usize, parts: usize) -> bool {
    count >= MAX_PENDING / parts || bytes >= MAX_PENDING_BYTES / parts
}

impl Overlay {
    pub(crate) fn forward(&mut self, message: Box<Envelope>) {
        self.forward_since(message, self.now());
    }

    pub(crate) fn on_routed(&mut self, from: Id, sealed: wire::Routed) -> Result<(), Malformed> {
        self.links.send_frame(from, frame::Body::RoutedAck(sealed.ticket));
        let message = self.unseal(from, sealed)?;
        let joins = matches!(message.content.body, Some(Body::Join(_)));
        if self.ring.standing == Standing::Waiting && joins {
            self.say_waiting(from);
            return Ok(());
        }
        match message.for_application() {
            _ if self.may_be_replayed(&message) => self.links.counters.unroutable += 1,
            Some(passing) if matches!(self.next_hop(&message), Hop::To(_)) => {
                self.upcalls.push_back(Upcall::Forward(passing, message));
            }
            _ => self.forward(message),
        }
        Ok(())
    }

    pub(crate) fn pass_on(&mut self, message: Box<Envelope>, verdict: Verdict) {
        match verdict {
            Verdict::Forward => self.forward(message),
            Verdict::Replace(payload) if payload.len() > MAX_ROUTED => {
                self.links.counters.unroutable += 1;
            }
            Verdict::Replace(payload) => {
                let mut own = self.envelope(message.key, Body::Payload(payload));
                let wire::Content { protocol, upkeep, personal, .. } = message.content;
                own.content = wire::Content { protocol, upkeep, personal, ..own.content };
                own.sealed.hops = message.sealed.hops;
                self.forward(own);
            }
            Verdict::Stop => {}
        }
    }

    /// Finds another way for what `peer` has not acknowledged.
    pub(crate) fn reroute(&mut self, peer: Id) {
        self.retry(|pending| pending.to.is_none_or(|to| to == peer));
    }

    pub(crate) fn release_held(&mut self) {
        self.retry(|pending| pending.to.is_none());
    }

    /// Sends a message to a given next hop, with no second try.
    pub(super) fn route_through(&mut self, peer: Id, message: &mut Envelope) {
        self.send_hop(peer, message, 0);
    }

    pub(super) fn tend_forwarding(&mut self) {
        let now = self.now();
        let expired = self.ring.forwarding.take(|pending| pending.since + MAX_WAIT <= now);
        self.links.counters.unroutable += expired.len() as u64;
        self.retry(|pending| pending.to.is_none() && pending.late <= now);
        for pending in &mut self.ring.forwarding.pending {
            if let Some(peer) = pending.to.filter(|_| pending.late <= now) {
                // The stream will deliver it if the peer lives, so that is the only question.
                let timeout = self.links.timeout(peer);
                self.links.probe(peer, timeout / 2);
                pending.late = now + timeout.max(RETRY);
            }
            self.ring.alarm.set(pending.late);
        }
    }

    fn may_be_replayed(&self, message: &Envelope) -> bool {
        let (age, delivered) = (self.clock() - message.sent(), &self.ring.forwarding.delivered);
        // To a peer that is ahead of all others, everything seems old.
        message.from != message.origin
            && message.is_dated()
            && !self.links.clock.is_ahead()
            && !delivered.covers(age, self.now())
    }

    fn retry(&mut self, wanted: impl Fn(&Pending) -> bool) {
        for mut pending in self.ring.forwarding.take(wanted) {
            pending.message.sealed.rerouted |= pending.to.is_some();
            self.forward_since(pending.message, pending.since);
        }
    }

    fn forward_since(&mut self, mut message: Box<Envelope>, since: Time) {
        let to = match self.next_hop(&message) {
            Hop::Here => return self.deliver(message),
            Hop::To(peer) => Some(peer),
            Hop::Hold => None,
        };
        if !self.ring.forwarding.has_room_for(message.origin) || message.sealed.hops >= MAX_HOPS {
            self.links.counters.unroutable += 1;
            return;
        }
        let ticket = self.ring.forwarding.next_serial() & 0x1f_ffff | 0x20_0000;
        to.inspect(|&peer| self.send_hop(peer, &mut message, ticket));
        let late = self.links.now + to.map_or(RETRY, |peer| self.links.timeout(peer));
        self.ring.forwarding.bytes += message.size();
        self.ring.forwarding.pending.push(Pending { message, to, ticket, since, late });
        self.ring.alarm.set(late);
    }

    fn send_hop(&mut self, peer: Id, message: &mut Envelope, ticket: u32) {
        let class = if message.content.upkeep { Class::Upkeep } else { Class::Reliable };
        let hop = wire::Routed { ticket, ..self.seal(message) };
        self.links.send(peer, &Parcel::frame(frame::Body::Routed(hop)), class);
    }

    fn deliver(&mut self, mut message: Box<Envelope>) {
        let (key, me) = (message.key, self.id());
        if message.content.personal && key != me && !message.sealed.astray {
            // A guest may not have come to a new member yet, and is still with the one before.
            let former = self.nearest(key, 2).into_iter().find(|&peer| peer != me);
            if let Some(former) = former.filter(|&peer| self.is_linked(peer)) {
                message.sealed.astray = true;
                return self.route_through(former, &mut message);
            }
        }
        let (now, delivered) = (self.links.now, &mut self.ring.forwarding.delivered);
        if !delivered.admit(message.origin, message.content.serial, now) {
            return;
        }
        let handled = match &message.content.body {
            Some(Body::Join(_) | Body::Seek(_)) if message.content.personal => {
                Err(Malformed("a message for a key's owner is routed to a peer"))
            }
            Some(Body::Join(join)) => {
                message.author(&join.contact).map(|joiner| self.welcome(&joiner, join.member))
            }
            Some(Body::Seek(seek)) => {
                message.author(&seek.contact).map(|it| self.on_seek(key, &it, seek))
            }
            Some(Body::Call(call)) if key == me => self.on_call(&message, call),
            Some(Body::Seating(seating)) => self.on_seating(&message, seating),
            _ => {
                self.upcalls.extend(message.for_application().map(Upcall::Deliver));
                Ok(())
            }
        };
        if handled.is_err() {
            // Its origin has signed it, and those who passed it on could not tell.
            self.links.counters.malformed += 1;
            self.links.blame(message.origin);
        }
    }

    fn next_hop(&mut self, message: &Envelope) -> Hop {
        let (key, me) = (message.key, self.id());
        if message.content.personal {
            if key == me && self.standing() != Standing::Waiting {
                return Hop::Here;
            } else if self.ring.guests.contains(key) && self.is_linked(key) {
                return Hop::To(key);
            } else if message.sealed.astray {
                return Hop::Here;
            }
        }
        // What comes to a guest that is becoming a member is meant for the member.
        let joining = self.ring.standing == Standing::Joining && !message.is_own();
        if self.ring.lodging.is_guest() && !joining {
            return self.host_for(key).map_or(Hop::Hold, Hop::To);
        }
        // A peer that has restarted may still be in its neighbours' leaf sets.
        let around = matches!(message.content.body, Some(Body::Join(_))).then_some(key);
        self.next_member(key, around)
    }

    /// Pastry's three cases. Unlike the paper's, every hop must come nearer to the key, which
    /// rules out loops while peers disagree about the ring.
    fn next_member(&mut self, key: Id, around: Option<Id>) -> Hop {
        let bar = match self.ring.standing {
            Standing::Waiting | Standing::Joining | Standing::Guest => return Hop::Hold,
            Standing::Member => self.id().rank(key),
            Standing::Leaving => (u128::MAX, key),
        };
        let nearer = |peer: &Id| peer.rank(key) < bar && Some(*peer) != around;
        let usable = |peer: &Id| nearer(peer) && self.links.is_healthy(*peer);
        let (leaves, table) = (&self.ring.leaves, &self.ring.table);
        let covered = leaves.covers(key);
        let entry = table.slot_of(key).and_then(|slot| table.get(slot));
        if let Some(peer) = entry.filter(|peer| !covered && usable(peer)) {
            return Hop::To(peer);
        }
        let shared = table.shared_digits(self.id(), key);
        let loses_digits = |peer: Id| !covered && table.shared_digits(peer, key) < shared;
        let known = || leaves.ids().iter().copied().chain(table.ids());
        let order = |peer: &Id| (loses_digits(*peer), peer.rank(key));
        let best = match known().filter(nearer).min_by_key(order) {
            Some(peer) if !usable(&peer) => known().filter(usable).min_by_key(order),
            best => best,
        };
        let doubtful = || known().chain(self.ring.exchange.awaited(self.now())).any(|p| nearer(&p));
        let hop = match best {
            Some(peer) => Hop::To(peer),
            None if doubtful() => Hop::Hold,
            None => Hop::Here,
        };
        if !covered && entry.is_none() {
            self.note_gap_in_table();
        }
        hop
    }
}
