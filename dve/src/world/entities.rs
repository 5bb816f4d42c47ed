//! The game's calls about entities.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Id, SharedTime};
use serde::Serialize;

use crate::{
    CellStatus, Crowd, Delivery, Entity, Error, Interest, Layer, Placement, Position, Protocol,
    Seen, Ticket, World,
    codec::{Schema, encode},
    entities::{Change, NewEntity},
    peer::{Peer, Write},
};

/// Describes an entity before it exists. [`World::spawn`] makes one, and [`Spawn::at`] ends it.
#[must_use = "nothing is spawned until `at` is called"]
pub struct Spawn<'a> {
    world: &'a World,
    new: NewEntity,
    /// Why its state could not be encoded.
    encoded: Result<(), Error>,
}

impl Spawn<'_> {
    /// Makes it an observer of everything within `radius` metres.
    pub fn sees(self, radius: f64) -> Self {
        self.interest(Interest::sphere(radius))
    }

    /// Makes it an observer with this interest.
    pub fn interest(mut self, interest: Interest) -> Self {
        self.new.interest = Some(interest);
        self
    }

    /// Gives it a radius in metres, where it would be a point. It is noticed from that much further
    /// away, so a loud or bright entity may be larger than its body.
    pub fn size(mut self, size: f64) -> Self {
        self.new.size = size;
        self
    }

    /// Gives it bits that an [`Interest`] can ask for, such as one for each team.
    pub fn attributes(mut self, attributes: u64) -> Self {
        self.new.attributes = attributes;
        self
    }

    /// States its usual top speed in metres a second, in place of 2. A faster entity is measured,
    /// but costs more for its first second.
    pub fn speed(mut self, speed: f64) -> Self {
        self.new.speed = speed;
        self
    }

    /// Makes it outlive its owner: when this peer dies or leaves, one that sees it gets
    /// [`Event::Adopted`](crate::Event::Adopted). If none does, it lies still until one comes.
    /// Give it a name that no other entity has, since a peer cannot own two of one name.
    pub fn persistent(mut self) -> Self {
        self.new.persistent = true;
        self
    }

    /// Makes it [persistent](Spawn::persistent), and has it move by itself to a near player who has
    /// few, or fall dormant when no player is near. Its owner then gets
    /// [`Event::Yielded`](crate::Event::Yielded). Moves that the game makes before it has read that
    /// are ignored.
    pub fn migrating(mut self) -> Self {
        self.new.migrates = true;
        self
    }

    /// Puts it in a [`Layer`], in place of the main one.
    pub fn layer(mut self, layer: impl Into<Layer>) -> Self {
        self.new.layer = layer.into();
        self
    }

    /// Spawns it here.
    pub fn at(self, position: impl Position) -> Result<Entity, Error> {
        self.encoded?;
        self.world.call(|peer, overlay| peer.spawn(overlay, self.new, position))
    }

    /// Spawns it here as a [persistent](Spawn::persistent) entity, unless the world has one under
    /// `key` or has ever had one. So every player, and every start of a game, can ask for the same
    /// boss. It is a [claim](World::put), and ends in
    /// [`Outcome::Spawned`](crate::Outcome::Spawned).
    pub fn once(self, key: &str, position: impl Position) -> Result<Ticket, Error> {
        self.encoded?;
        self.world.call(|peer, overlay| peer.spawn_once(overlay, key, self.new, position))
    }
}

/// Describes a write of an object with a position. [`World::place`] makes one, and
/// [`Place::at`] ends it.
#[must_use = "nothing is written until `at` is called"]
pub struct Place<'a> {
    world: &'a World,
    names: (String, String),
    state: Result<Bytes, Error>,
    placement: Placement,
    expect: Option<u64>,
    lifetime: Option<Duration>,
    owned: bool,
    schema: Schema,
}

impl Place<'_> {
    /// Writes only if the object is at this version. A new object is at 0.
    pub fn expect(self, version: u64) -> Self {
        Self { expect: Some(version), ..self }
    }

    /// Has it deleted after this long, unless it is written again before.
    pub fn expires_in(self, lifetime: Duration) -> Self {
        Self { lifetime: Some(lifetime), ..self }
    }

    /// Has it [take no other peer's writes](crate::Transaction::owned).
    pub fn owned(self) -> Self {
        Self { owned: true, ..self }
    }

    /// Gives it a [size](crate::Spawn::size).
    pub fn size(self, size: f64) -> Self {
        Self { placement: Placement { size, ..self.placement }, ..self }
    }

    /// Gives it [attributes](crate::Spawn::attributes).
    pub fn attributes(self, attributes: u64) -> Self {
        Self { placement: Placement { attributes, ..self.placement }, ..self }
    }

    /// Puts it in a [`Layer`], in place of the main one.
    pub fn layer(self, layer: impl Into<Layer>) -> Self {
        Self { placement: Placement { layer: layer.into(), ..self.placement }, ..self }
    }

    /// Writes it here. That ends like [`World::put`].
    pub fn at(self, position: impl Position) -> Result<Ticket, Error> {
        let (world, group) = (self.world, self.names.0.clone());
        let write = self.into_write(position)?;
        world.call(|peer, overlay| peer.write(overlay, &group, write))
    }

    pub(super) fn into_write(self, position: impl Position) -> Result<Write, Error> {
        let Self { names: (_, object), state, placement, expect, lifetime, owned, schema, .. } =
            self;
        let placement = Some(Placement { position: position.to_3d(), ..placement });
        Ok(Write {
            lifetime,
            placement,
            owned,
            schema: Some(schema),
            ..Write::new(&object, Some(state?), expect)
        })
    }
}

impl World {
    /// Describes a new entity of this peer's, and adds its protocol unless one has that name.
    /// `name` must be unique on this peer.
    pub fn spawn<T: Serialize>(&self, protocol: &Protocol<T>, name: &str, state: &T) -> Spawn<'_> {
        let mut new = NewEntity::new(protocol, name, Bytes::new());
        let encoded = encode(state).map(|state| new.state = state);
        Spawn { world: self, new, encoded }
    }

    /// Makes an observer that nobody sees, such as a camera or a map. It is moved and despawned
    /// like an entity.
    pub fn watch(&self, interest: Interest, position: impl Position) -> Result<Entity, Error> {
        self.call(|peer, overlay| peer.watch(overlay, interest, position))
    }

    /// Removes one of this peer's entities.
    pub fn despawn(&self, entity: Entity) -> Result<(), Error> {
        self.call(|peer, overlay| peer.despawn(overlay, entity))
    }

    /// Says where an entity is now. Call it every frame: it sends only what observers cannot
    /// predict. A step of over 100 m that the entity's speed does not explain is a teleport.
    pub fn move_to(&self, entity: Entity, position: impl Position) -> Result<(), Error> {
        self.change(entity, Change::MoveTo(position.to_3d()))
    }

    /// Moves an entity at once. Observers do not see it glide, and neither does a change of its
    /// orientation or values in the same frame.
    pub fn teleport(&self, entity: Entity, position: impl Position) -> Result<(), Error> {
        self.change(entity, Change::Teleport(position.to_3d()))
    }

    /// Teleports an entity or observer into a [`Layer`], with all that is attached to it.
    pub fn enter_layer(
        &self,
        entity: Entity,
        layer: impl Into<Layer>,
        position: impl Position,
    ) -> Result<(), Error> {
        self.change(entity, Change::EnterLayer(layer.into(), position.to_3d()))
    }

    /// Fixes one of this peer's entities to a parent that is in view or its own, whoever owns that.
    /// Every peer then draws it exactly at `offset` from the parent, turned as the parent is.
    ///
    /// It cannot be moved until it is detached, and [`World::turn_to`] turns it on its parent. If the
    /// parent goes, this peer gets [`Event::Detached`](crate::Event::Detached).
    pub fn attach(
        &self,
        entity: Entity,
        parent: Entity,
        offset: impl Position,
    ) -> Result<(), Error> {
        self.change(entity, Change::Attach(parent, offset.to_3d()))
    }

    /// Undoes [`World::attach`], and leaves the entity where it is.
    pub fn detach(&self, entity: Entity) -> Result<(), Error> {
        self.change(entity, Change::Detach)
    }

    /// Says how an entity is turned now, as a quaternion `[x, y, z, w]`.
    pub fn turn_to(&self, entity: Entity, orientation: [impl Into<f64>; 4]) -> Result<(), Error> {
        self.change(entity, Change::TurnTo(orientation.map(Into::into)))
    }

    /// Sets up to [`MAX_VALUES`](crate::limits::MAX_VALUES) numbers that change with time, such as
    /// the angles of joints. They are predicted and smoothed like the position.
    pub fn set_values(&self, entity: Entity, values: &[f64]) -> Result<(), Error> {
        self.change(entity, Change::SetValues(values))
    }

    /// Changes an entity's state. One that is not of its protocol's type fails with
    /// [`Error::WrongType`].
    pub fn set_state(&self, entity: Entity, state: &impl Serialize) -> Result<(), Error> {
        self.change(entity, Change::SetState(encode(state)?))
    }

    /// Changes an entity's [size](Spawn::size).
    pub fn set_size(&self, entity: Entity, size: f64) -> Result<(), Error> {
        self.change(entity, Change::SetSize(size))
    }

    /// Changes an entity's [attributes](Spawn::attributes).
    pub fn set_attributes(&self, entity: Entity, attributes: u64) -> Result<(), Error> {
        self.change(entity, Change::SetAttributes(attributes))
    }

    /// Changes what an entity sees, or makes it see nothing.
    pub fn set_interest(&self, entity: Entity, interest: Option<Interest>) -> Result<(), Error> {
        self.change(entity, Change::SetInterest(interest))
    }

    /// Takes entities of this protocol in detail from now on, by its rules. Those of a protocol
    /// that this peer lacks show coarsely.
    pub fn add_protocol<T>(&self, protocol: &Protocol<T>) -> Result<(), Error> {
        self.call(|peer, overlay| peer.add_protocol(overlay, protocol))
    }

    /// Undoes [`World::add_protocol`]. This peer's own entities go on as they were spawned.
    pub fn remove_protocol(&self, name: &str) {
        self.handle.with(|peer, overlay| peer.remove_protocol(overlay, name));
    }

    /// What one of this peer's observers sees, each entity where it should be drawn at this moment.
    /// For another peer's entity that is where it really was a moment ago.
    pub fn visible(&self, observer: Entity) -> Vec<Seen> {
        self.handle.with(|peer, overlay| peer.visible(overlay, observer))
    }

    /// One of this peer's own entities, as the game has left it. If it is attached, it is where it
    /// should be drawn. An [observer](World::watch) that nobody sees is none.
    pub fn own(&self, entity: Entity) -> Option<Seen> {
        self.handle.with(|peer, overlay| peer.own(overlay, entity))
    }

    /// All of them, so that a game need not keep a list of those that it has adopted.
    pub fn owned(&self) -> Vec<Seen> {
        self.handle.with(Peer::owned)
    }

    /// Where [`World::visible`] had an entity at a [shared time](World::clock) within the last
    /// [`MAX_REWIND`](crate::limits::MAX_REWIND), to judge a hit by what the player saw. Only its
    /// motion is of that time. `None` if this peer knew nothing of it then.
    pub fn drawn_at(&self, entity: Entity, time: SharedTime) -> Option<Seen> {
        self.handle.with(|peer, overlay| peer.drawn_at(overlay, entity, time))
    }

    /// Has an entity in view followed as closely as one that is `priority` times nearer, such as the
    /// player's target. It holds until the entity has long been out of sight, and starts at 1.
    pub fn set_priority(&self, entity: Entity, priority: f64) -> Result<(), Error> {
        self.call(|peer, overlay| peer.set_priority(overlay, entity, priority))
    }

    /// The crowds that an observer sees as a whole.
    pub fn crowds(&self, observer: Entity) -> Vec<Crowd> {
        self.handle.read(|peer, _| peer.crowds(observer))
    }

    /// The cells of the octree whose root this peer is.
    pub fn cells(&self) -> Vec<CellStatus> {
        self.handle.read(Peer::cells)
    }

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
        self.call(|peer, overlay| peer.tell(overlay, entity, data.into(), delivery))
    }

    /// Looks for an entity with this name, anywhere in the world. It ends in
    /// [`Outcome::Found`](crate::Outcome::Found). Names are unique only on a peer, so it finds this
    /// peer's own or else any one.
    pub fn find(&self, name: &str) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.find(overlay, name))
    }

    /// Gives one of this peer's entities to another peer, which gets
    /// [`Event::Adopted`](crate::Event::Adopted). It ends in
    /// [`Outcome::HandedOver`](crate::Outcome::HandedOver).
    ///
    /// Go on moving the entity meanwhile. Once the other peer has agreed, which is a round trip
    /// before the end, calls about it fail with [`Error::NoSuchEntity`]. After
    /// [`Error::Declined`] it is still this peer's. After [`Error::Unavailable`] it is not. A
    /// mortal entity's handover then goes on, and the other peer has it once the two are in touch.
    /// Should that one refuse it, this peer gets `Adopted`.
    pub fn hand_over(&self, entity: Entity, to: Id) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.hand_over(overlay, entity, to))
    }

    /// Describes a write of an object that has a position, so that it enters views like an entity
    /// of `protocol`, and outlives this peer. [`Seen::object`](crate::Seen::object) names it.
    ///
    /// It is an ordinary object, whose value is the state as MessagePack. Placing it again moves or
    /// changes it, [`World::put`] leaves it where it is, and [`World::delete`] takes it away.
    /// Fields that a later version of the game has added to its state stay as they are.
    pub fn place<T: Serialize>(
        &self,
        protocol: &Protocol<T>,
        group: &str,
        object: &str,
        state: &T,
    ) -> Place<'_> {
        let placement = Placement { protocol: protocol.name().into(), ..Placement::default() };
        let (names, rules) = ((group.into(), object.into()), &protocol.rules);
        let state = encode(state).and_then(|state| rules.check_state(&state).map(|()| state));
        Place {
            world: self,
            names,
            state,
            placement,
            expect: None,
            lifetime: None,
            owned: false,
            schema: rules.schema,
        }
    }

    fn change(&self, entity: Entity, change: Change) -> Result<(), Error> {
        self.call(|peer, overlay| peer.change(overlay, entity, change))
    }
}
