//! The cap on a world's players.
//!
//! The owner of one key keeps a lease for every peer. A newcomer asks for one through the peer that
//! it has reached, before it does anything else. A world without a cap pays nothing for this.

use std::time::Duration;

use palmier_proto::overlay::{Seating, content, frame, seating::Kind};

use super::{Envelope, Standing};
use crate::{Id, Malformed, Map, Overlay, Refusal, Time};

const RENEWAL: Duration = Duration::from_secs(5);
const LEASE: Duration = Duration::from_secs(16);
/// An owner that was handed no leases waits this long for their renewals before it gives new ones.
const CENSUS: Duration = Duration::from_secs(6);

#[derive(Default)]
pub(crate) struct Seats {
    granted: bool,
    next_renewal: Time,
    /// At the owner: when each lease ends, and from when on it knows them all.
    leases: Map<Id, Time>,
    complete: Option<Time>,
}

fn key() -> Id {
    Id::hash(b"seats")
}

fn seating(kind: Kind, peers: impl IntoIterator<Item = Id>) -> Seating {
    Seating { kind: kind.into(), peers: peers.into_iter().map(Into::into).collect() }
}

impl Overlay {
    pub(super) fn has_seat(&self) -> bool {
        self.links.capacity() == 0 || self.ring.seats.granted || self.has_joined()
    }

    /// Whether this peer may enter. If it is not known yet, `door` is asked.
    pub(super) fn is_seated(&mut self, door: Id) -> bool {
        let seated = self.has_seat();
        if !seated {
            self.links.send_frame(door, frame::Body::Seating(seating(Kind::Ask, [])));
        }
        seated
    }

    /// Takes a newcomer's question, or the answer to this peer's own.
    pub(crate) fn on_door(&mut self, from: Id, message: &Seating) {
        let Ok(kind) = Kind::try_from(message.kind) else { return };
        match kind {
            Kind::Ask if self.has_joined() => self.send_seating(key(), seating(Kind::Ask, [from])),
            // Peers that found a world together are its first players.
            Kind::Ask => {
                self.links.send_frame(from, frame::Body::Seating(seating(Kind::Grant, [])));
            }
            Kind::Grant if self.ring.bootstrap.has_reached(from) && !self.has_joined() => {
                self.ring.seats.granted = true;
                self.enter_through(from);
            }
            Kind::Full if !self.ring.seats.granted && self.links.capacity() != 0 => {
                self.on_turned_away(from, &Refusal::Full(self.links.capacity()));
            }
            _ => {}
        }
    }

    pub(super) fn on_seating(&mut self, by: &Envelope, message: &Seating) -> Result<(), Malformed> {
        // A kind from a later release must not pass for the default.
        let Ok(kind) = Kind::try_from(message.kind) else { return Ok(()) };
        let (now, capacity) = (self.now(), self.links.capacity() as usize);
        let mut peers = message.peers.iter().map(|&peer| Id::from(peer));
        if matches!(kind, Kind::Grant | Kind::Full) {
            let newcomer = peers.next().ok_or(Malformed("an answer is for nobody"))?;
            self.links.send_frame(newcomer, frame::Body::Seating(seating(kind, [])));
            return Ok(());
        }
        if by.content.personal {
            return Err(Malformed("a message about a seat is not for the owner of the leases"));
        }
        // An owner that has not heard of the cap keeps no leases, and must not keep everybody out.
        if capacity == 0 && kind == Kind::Ask {
            self.send_seating(by.origin, seating(Kind::Grant, peers.take(1)));
            return Ok(());
        }
        self.tend_leases();
        let seats = &mut self.ring.seats;
        let Some(complete) = seats.complete else { return Ok(()) };
        let mut lease = |peer| {
            // Worlds that merge may have more players than the cap.
            if seats.leases.len() < 2 * capacity || seats.leases.contains_key(&peer) {
                seats.leases.insert(peer, now + LEASE);
            }
        };
        match kind {
            Kind::Renew => lease(by.origin),
            Kind::HandOver => {
                peers.for_each(lease);
                seats.complete = Some(now);
            }
            Kind::Vacate => _ = seats.leases.swap_remove(&by.origin),
            _ if now < complete => {}
            _ => {
                let newcomer = peers.next().ok_or(Malformed("a question is for nobody"))?;
                let room = seats.leases.len() < capacity || seats.leases.contains_key(&newcomer);
                seats.leases.extend(room.then_some((newcomer, now + LEASE)));
                let answer = seating(if room { Kind::Grant } else { Kind::Full }, [newcomer]);
                self.send_seating(by.origin, answer);
            }
        }
        Ok(())
    }

    pub(super) fn tend_seats(&mut self) {
        if self.links.capacity() == 0 || !self.has_joined() {
            return;
        }
        self.tend_leases();
        if self.ring.seats.next_renewal <= self.now() {
            self.ring.seats.next_renewal = self.now() + RENEWAL;
            self.send_seating(key(), seating(Kind::Renew, []));
        }
        self.ring.alarm.set(self.ring.seats.next_renewal);
    }

    /// Frees this peer's seat as it leaves.
    pub(super) fn vacate_seat(&mut self) {
        if self.links.capacity() != 0 {
            self.ring.seats.leases.swap_remove(&self.id());
            self.tend_leases();
            self.send_seating(key(), seating(Kind::Vacate, []));
        }
    }

    /// Takes up or hands over the leases, if their key has moved.
    pub(super) fn tend_leases(&mut self) {
        if self.links.capacity() == 0 {
            return;
        }
        let (now, owns, alone) = (self.now(), self.owns(key()), self.is_alone());
        let founder = alone && self.ring.standing == Standing::Member && !self.ring.seats.granted;
        let seats = &mut self.ring.seats;
        seats.leases.retain(|_, ends| now < *ends);
        if owns {
            seats.complete.get_or_insert(if founder { now } else { now + CENSUS });
        } else if let Some(complete) = seats.complete.take() {
            let leases = std::mem::take(&mut seats.leases);
            if complete <= now {
                self.send_seating(key(), seating(Kind::HandOver, leases.into_keys()));
            }
        }
    }

    fn send_seating(&mut self, to: Id, message: Seating) {
        let mut message = self.envelope(to, content::Body::Seating(message));
        message.content.personal = to != key();
        self.forward(message);
    }
}
