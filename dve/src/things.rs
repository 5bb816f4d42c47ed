//! The game's calls about other peers' entities, and about things that outlive their owner.

use bytes::Bytes;
use palmier_overlay::Id;
use palmier_proto::interest;
use prost::Message;
use serde::Serialize;

use crate::{
    Delivery, Entity, Error, Position, Protocol, Ticket, World,
    limits::MAX_COORDINATE,
    protocol::encode,
    space::{locate, millimetres},
    store::Request,
};

/// Describes a write of an object with a position. [`World::place`] makes one, and
/// [`Place::at`] ends it.
#[must_use = "nothing is written until `at` is called"]
pub struct Place<'a> {
    world: &'a World,
    object: String,
    value: Result<Bytes, Error>,
    place: interest::Place,
    size: f64,
    expect: Option<u64>,
}

impl Place<'_> {
    /// Writes only if the object is at this version. A new object is at 0.
    pub fn expect(self, version: u64) -> Self {
        Self { expect: Some(version), ..self }
    }

    /// Gives it a [size](crate::Spawn::size).
    pub fn size(self, size: f64) -> Self {
        Self { size, ..self }
    }

    /// Gives it [attributes](crate::Spawn::attributes).
    pub fn attributes(self, attributes: u64) -> Self {
        Self { place: interest::Place { attributes, ..self.place }, ..self }
    }

    /// Writes it here. That ends like [`World::put`].
    pub fn at(self, position: impl Position) -> Result<Ticket, Error> {
        let Self { world, object, value, place, size, expect } = self;
        Error::check_name(&place.protocol)?;
        Error::check_number("a size", size, 0.0, MAX_COORDINATE)?;
        let position = locate(position)?.to_array().map(millimetres).into();
        let place = interest::Place { position, size: millimetres(size).unsigned_abs(), ..place };
        let write =
            Request::write(object, Some(value?), expect).tagged(place.encode_to_vec().into());
        world.handle.with(|core, overlay| core.operate(overlay, &place.group, write))
    }
}

impl World {
    /// Sends a message to the owner of an entity, which gets [`Event::Told`](crate::Event::Told).
    /// The entity must be in view, this peer's own, or lately [found](World::find).
    ///
    /// A reliable one follows the entity through a handover. It arrives once, or comes back in
    /// [`Event::Undelivered`](crate::Event::Undelivered).
    pub fn tell(
        &self,
        entity: Entity,
        data: impl Into<Bytes>,
        delivery: Delivery,
    ) -> Result<(), Error> {
        self.handle.with(|core, overlay| core.tell(overlay, entity, data.into(), delivery))
    }

    /// Looks for an entity with this name, anywhere in the world. It ends in
    /// [`Outcome::Found`](crate::Outcome::Found). Names are unique only on a peer, so it finds this
    /// peer's own or else any one.
    pub fn find(&self, name: &str) -> Result<Ticket, Error> {
        Error::check_name(name)?;
        self.handle.with(|core, overlay| {
            core.request_of_tiers(overlay, |tiers, cx, ticket| tiers.find(cx, ticket, name))
        })
    }

    /// Gives one of this peer's entities to another peer, which gets
    /// [`Event::Adopted`](crate::Event::Adopted). It ends in
    /// [`Outcome::HandedOver`](crate::Outcome::HandedOver).
    ///
    /// Go on moving the entity meanwhile. Once the other peer has agreed, which is a round trip
    /// before the end, calls about it fail with [`Error::NoSuchEntity`]. After
    /// [`Error::Declined`] it is still this peer's. After [`Error::Unavailable`] it is not. A mortal
    /// entity's handover then goes on, and the other peer has it once the two are in touch. Should
    /// that one refuse it, this peer gets `Adopted`.
    pub fn hand_over(&self, entity: Entity, to: Id) -> Result<Ticket, Error> {
        self.handle.with(|core, overlay| {
            core.reach(overlay, to);
            core.request_of_tiers(overlay, |tiers, cx, ticket| {
                tiers.hand_over(cx, ticket, entity, to)
            })
        })
    }

    /// Describes a write of an object that has a position, so that it enters views like an entity
    /// of `protocol`, and stays when this peer goes. [`Seen::object`](crate::Seen::object) names it.
    ///
    /// It is an ordinary object, whose value is the state as MessagePack. Placing it again moves or
    /// changes it, [`World::put`] leaves it where it is, and [`World::delete`] takes it away.
    pub fn place<T: Serialize>(
        &self,
        protocol: &Protocol<T>,
        group: &str,
        object: &str,
        state: &T,
    ) -> Place<'_> {
        let (group, protocol) = (group.into(), protocol.name().into());
        let place = interest::Place { group, protocol, ..Default::default() };
        let (object, value) = (object.into(), encode(state));
        Place { world: self, object, value, place, size: 0.0, expect: None }
    }
}
