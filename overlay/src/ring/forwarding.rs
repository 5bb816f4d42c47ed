//! Routing: the choice of the next hop, its acknowledgement, and the way around a silent peer.

use std::time::Duration;

use indexmap::IndexSet;
use palmier_proto::overlay::{self as wire, frame, routed::Body};
use rand::RngExt;
use rustc_hash::FxBuildHasher;

use super::Standing;
use crate::{
    Class, Contact, Id, MAX_ROUTED, Malformed, Overlay, Parcel, Random, Routed, Time, Verdict,
    overlay::Upcall,
};

/// Every hop comes nearer to the key, so only a ring without tables comes close to this.
const MAX_HOPS: u32 = 128;
/// The most messages that wait for an acknowledgement or a way on, and their bytes. New messages
/// are refused at a quarter of either.
const MAX_PENDING: usize = 8192;
const MAX_PENDING_BYTES: usize = 32 * 1024 * 1024;
/// How long a message waits at one peer.
const MAX_WAIT: Duration = Duration::from_secs(20);
/// How often held messages are tried again, beside every change of the ring.
const RETRY: Duration = Duration::from_millis(250);
/// Deliveries are remembered for one to two of these spans, to drop rerouted copies.
const MEMORY: Duration = Duration::from_secs(60);
const MAX_REMEMBERED: usize = 16_384;

enum Hop {
    Here,
    To(Id),
    /// The key may belong to a peer that is neither confirmed nor given up.
    Hold,
}

struct Pending {
    message: wire::Routed,
    /// The peer that owes the acknowledgement, or `None` while the message is held.
    to: Option<Id>,
    since: Time,
    late: Time,
}

pub(crate) struct Forwarding {
    pending: Vec<Pending>,
    bytes: usize,
    serial: u32,
    delivered: [IndexSet<(Id, u32), FxBuildHasher>; 2],
    next_forgetting: Time,
}

impl Forwarding {
    pub(super) fn new(random: &mut Random) -> Self {
        let (pending, delivered) = Default::default();
        Self { pending, bytes: 0, serial: random.random(), delivered, next_forgetting: Time::ZERO }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub(crate) fn is_crowded(&self) -> bool {
        self.pending.len() >= MAX_PENDING / 4 || self.bytes >= MAX_PENDING_BYTES / 4
    }

    pub(crate) fn on_ack(&mut self, from: Id, ticket: u32) {
        self.take(|pending| pending.to == Some(from) && pending.message.ticket == ticket);
    }

    fn take(&mut self, wanted: impl Fn(&Pending) -> bool) -> Vec<Pending> {
        let taken: Vec<_> = self.pending.extract_if(.., |pending| wanted(pending)).collect();
        self.bytes -= taken.iter().map(|pending| size(&pending.message)).sum::<usize>();
        if self.pending.is_empty() {
            self.pending.shrink_to(2);
        }
        taken
    }

    fn next_serial(&mut self) -> u32 {
        self.serial = self.serial.wrapping_add(1);
        self.serial
    }

    fn is_first_delivery(&mut self, origin: Id, serial: u32, now: Time) -> bool {
        let [recent, older] = &mut self.delivered;
        if self.next_forgetting <= now || recent.len() >= MAX_REMEMBERED {
            self.next_forgetting = now + MEMORY;
            *older = std::mem::take(recent);
        }
        !older.contains(&(origin, serial)) && recent.insert((origin, serial))
    }
}

fn size(message: &wire::Routed) -> usize {
    match &message.body {
        Some(Body::Payload(payload)) => payload.len(),
        Some(Body::Join(join)) => join.contact.len(),
        Some(Body::Seek(seek)) => seek.contact.len(),
        None => 0,
    }
}

fn key(message: &wire::Routed) -> Id {
    message.key.unwrap_or_default().into()
}

fn for_application(message: &wire::Routed) -> Option<Routed> {
    let Some(Body::Payload(payload)) = &message.body else { return None };
    Some(Routed {
        key: key(message),
        origin: message.origin?.into(),
        hops: message.hops,
        protocol: message.protocol,
        payload: payload.clone(),
    })
}

impl Overlay {
    /// A new upkeep message from this peer.
    pub(crate) fn envelope(&mut self, key: Id, body: Body) -> wire::Routed {
        wire::Routed {
            key: Some(key.into()),
            origin: Some(self.id().into()),
            serial: self.ring.forwarding.next_serial(),
            upkeep: true,
            body: Some(body),
            ..Default::default()
        }
    }

    pub(crate) fn forward(&mut self, message: wire::Routed) {
        self.forward_since(message, self.now());
    }

    pub(crate) fn on_routed(&mut self, from: Id, message: wire::Routed) -> Result<(), Malformed> {
        self.links.send_frame(from, frame::Body::RoutedAck(message.ticket));
        Id::required(message.key.and(message.origin))?;
        if size(&message) > MAX_ROUTED {
            return Err(Malformed("a routed message is too large"));
        }
        if self.ring.standing == Standing::Waiting && matches!(message.body, Some(Body::Join(_))) {
            self.say_waiting(from);
            return Ok(());
        }
        match for_application(&message) {
            Some(passing) if matches!(self.next_hop(passing.key, None), Hop::To(_)) => {
                self.upcalls.push_back(Upcall::Forward(passing, message));
            }
            _ => self.forward(message),
        }
        Ok(())
    }

    pub(crate) fn pass_on(&mut self, message: wire::Routed, verdict: Verdict) {
        match verdict {
            Verdict::Forward => self.forward(message),
            Verdict::Replace(payload) => {
                let wire::Routed { hops, protocol, upkeep, .. } = message;
                let own = self.envelope(key(&message), Body::Payload(payload));
                self.forward(wire::Routed { hops, protocol, upkeep, ..own });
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

    /// Sends a message to a given first hop, with no second try.
    pub(super) fn route_through(&mut self, peer: Id, message: wire::Routed) {
        self.links.send_frame(peer, frame::Body::Routed(wire::Routed { hops: 1, ..message }));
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

    fn retry(&mut self, wanted: impl Fn(&Pending) -> bool) {
        for pending in self.ring.forwarding.take(wanted) {
            self.forward_since(pending.message, pending.since);
        }
    }

    fn forward_since(&mut self, mut message: wire::Routed, since: Time) {
        // A peer that has restarted may still be in its neighbours' leaf sets.
        let around = matches!(message.body, Some(Body::Join(_))).then(|| key(&message));
        let to = match self.next_hop(key(&message), around) {
            Hop::Here => return self.deliver(&message),
            Hop::To(peer) => Some(peer),
            Hop::Hold => None,
        };
        let forwarding = &mut self.ring.forwarding;
        let full = forwarding.pending.len() >= MAX_PENDING || forwarding.bytes >= MAX_PENDING_BYTES;
        if full || message.hops >= MAX_HOPS {
            self.links.counters.unroutable += 1;
            return;
        }
        if let Some(peer) = to {
            message.ticket = forwarding.next_serial() & 0x1f_ffff;
            let class = if message.upkeep { Class::Upkeep } else { Class::Reliable };
            let hop = wire::Routed { hops: message.hops + 1, ..message.clone() };
            self.links.send(peer, &Parcel::frame(frame::Body::Routed(hop)), class);
        }
        let late = self.links.now + to.map_or(RETRY, |peer| self.links.timeout(peer));
        forwarding.bytes += size(&message);
        forwarding.pending.push(Pending { message, to, since, late });
        self.ring.alarm.set(late);
    }

    fn deliver(&mut self, message: &wire::Routed) {
        let handled = match &message.body {
            Some(Body::Join(join)) => {
                Contact::decode(&join.contact).map(|joiner| self.welcome(&joiner, join.member))
            }
            Some(Body::Seek(seek)) => self.on_seek(key(message), seek),
            _ => {
                let (now, forwarding) = (self.links.now, &mut self.ring.forwarding);
                let first = for_application(message)
                    .filter(|new| forwarding.is_first_delivery(new.origin, message.serial, now));
                self.upcalls.extend(first.map(Upcall::Deliver));
                Ok(())
            }
        };
        self.links.counters.malformed += u64::from(handled.is_err());
    }

    /// Pastry's three cases. Unlike the paper's, every hop must come nearer to the key, which
    /// rules out loops while peers disagree about the ring.
    fn next_hop(&mut self, key: Id, around: Option<Id>) -> Hop {
        let bar = match self.ring.standing {
            Standing::Waiting | Standing::Joining => return Hop::Hold,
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
