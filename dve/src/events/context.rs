//! The surroundings of events, and what their parts share.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Class, Id, Malformed, Map, Overlay, Parcel, PublicKey, Standing, Time};
use palmier_proto::{
    bounded,
    events::{Message, Signed, message::Body},
};
use palmier_scribe::Scribe;
use rand::RngExt;

use super::{PROTOCOL, courses::Rule, memory::Memory};
use crate::{
    Error, Ticket, inbox::Inbox, reserved::Reserved, space::Cell, store::Store, tiers::Tiers,
    vetting::Vet,
};

pub(crate) struct Context<'a> {
    pub(crate) overlay: &'a mut Overlay,
    pub(crate) scribe: &'a mut Scribe,
    pub(crate) store: &'a mut Store,
    pub(crate) vet: &'a Vet,
    pub(crate) inbox: &'a mut Inbox,
    pub(crate) tiers: &'a Tiers,
    pub(crate) shared: &'a mut Shared,
    pub(crate) serial: &'a mut u64,
    /// Counts the events and copies that have come for this peer's listeners.
    pub(crate) deliveries: &'a mut u64,
    /// A cell splits when more peers than this listen in it.
    pub(crate) crowd: usize,
}

#[derive(Default)]
pub(crate) struct Shared {
    pub(super) memory: Memory,
    pub(super) formulas: Map<Arc<str>, Rule>,
}

impl Context<'_> {
    /// The peer's own time, which alarms and the game's requests go by.
    pub(super) fn now(&self) -> Time {
        self.overlay.now()
    }

    /// The shared time, which events go by, and all that keeps them up.
    pub(super) fn clock(&self) -> Time {
        self.overlay.clock()
    }

    /// A shared time on the peer's own clock, and never the present one.
    pub(super) fn local(&self, time: Time) -> Time {
        self.now() + (time - self.clock()).max(Duration::from_millis(1))
    }

    /// Whether the peer has been let into the world, so that its shared time is right.
    pub(super) fn has_joined(&self) -> bool {
        !matches!(self.overlay.standing(), Standing::Waiting | Standing::Joining)
    }

    pub(super) fn me(&self) -> Id {
        self.overlay.id()
    }

    pub(super) fn cell_key(&self, cell: Cell) -> Id {
        Reserved::Cell(cell).key(self.overlay)
    }

    pub(super) fn ticket(&mut self) -> Ticket {
        *self.serial += 1;
        Ticket(*self.serial)
    }

    /// A ticket for the game, unless its answers have piled up.
    pub(super) fn request(&mut self) -> Result<Ticket, Error> {
        if self.inbox.is_flooded() { Err(Error::Busy) } else { Ok(self.ticket()) }
    }

    pub(super) fn random(&mut self) -> u64 {
        self.overlay.random().random()
    }

    /// A number that is not 0, and that nothing else near it has.
    pub(super) fn mark(&mut self) -> u32 {
        self.overlay.random().random_range(1..=u32::MAX)
    }

    /// Sends on the link to a peer or, without one, routes to its id.
    pub(super) fn send(&mut self, to: Id, body: Body) {
        let message = Message { body: Some(body) };
        if !self.overlay.send(to, &Parcel::new(PROTOCOL, &message), Class::Reliable) {
            _ = self.overlay.route_to(to, PROTOCOL, &message, Class::Reliable);
        }
    }

    /// Returns false if too many routed messages are under way.
    pub(super) fn route(&mut self, key: Id, body: Body) -> bool {
        self.overlay.route(key, PROTOCOL, &Message { body: Some(body) }, Class::Reliable).is_ok()
    }

    /// Counts a refusal unless there is `room`.
    pub(super) fn admits(&mut self, room: bool) -> bool {
        if !room {
            self.scribe.count_refusal();
        }
        room
    }

    /// Whether an author's number has not come before. It is remembered, unless too many are.
    pub(super) fn is_new(&mut self, author: Id, number: u64) -> bool {
        !self.shared.memory.has(author, number) && {
            let room = self.shared.memory.add(self.clock(), author, number);
            self.admits(room)
        }
    }

    pub(super) fn sign(&self, purpose: &str, text: &impl prost::Message) -> Signed {
        let text = Bytes::from(text.encode_to_vec());
        let signature = self.overlay.sign(purpose, &[&text]).to_vec().into();
        Signed { text, author: self.overlay.key().encode(), signature }
    }

    pub(super) fn verify(&mut self, purpose: &str, signed: &Signed) -> Result<(), Malformed> {
        let key = PublicKey::decode(&signed.author)?;
        self.overlay.verify(&key, purpose, &[&signed.text], &signed.signature)
    }
}

pub(super) fn parcel(body: Body) -> Parcel {
    Parcel::new(PROTOCOL, &Message { body: Some(body) })
}

/// Reads a text and its author, and leaves the signature for later.
pub(super) fn peek<T: bounded::Layout>(signed: &Signed) -> Result<(Id, T), Malformed> {
    Ok((PublicKey::decode(&signed.author)?.id(), bounded::decode(signed.text.clone())?))
}

/// A copy that does not keep the packet around it alive.
pub(super) fn detached(signed: &Signed) -> Signed {
    let [text, author, signature] =
        [&signed.text, &signed.author, &signed.signature].map(|it| Bytes::copy_from_slice(it));
    Signed { text, author, signature }
}
