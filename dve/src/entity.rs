//! The game's calls about entities.

use glam::DVec4;
use serde::Serialize;

use crate::{
    CellStatus, Crowd, Entity, Error, Interest, Position, Protocol, Seen, Ticket, World,
    limits::{MAX_COORDINATE, MAX_VALUES},
    protocol::encode,
    space::locate,
    tiers::{Context, Kind, Nature, Own, Tiers},
};

/// The greatest speed that an entity can state, in metres a second.
pub(crate) const MAX_SPEED: f64 = 100_000.0;
/// The largest of an entity's other values, either way.
const MAX_VALUE: f64 = 1e9;
/// The speed of an entity that states none: a brisk walk.
const USUAL_SPEED: f64 = 2.0;

/// Describes an entity before it exists. [`World::spawn`] makes one, and [`Spawn::at`] ends it.
#[must_use = "nothing is spawned until `at` is called"]
pub struct Spawn<'a> {
    world: &'a World,
    nature: Result<Nature, Error>,
    speed: f64,
    interest: Option<Interest>,
}

impl Spawn<'_> {
    /// Makes it an observer of everything within `radius` metres.
    pub fn sees(self, radius: f64) -> Self {
        self.interest(Interest::sphere(radius))
    }

    /// Makes it an observer with this interest.
    pub fn interest(self, interest: Interest) -> Self {
        Self { interest: Some(interest), ..self }
    }

    /// Gives it a radius in metres, where it would be a point. It is noticed from that much further
    /// away, so a loud or bright entity may be larger than its body.
    pub fn size(self, size: f64) -> Self {
        Self { nature: self.nature.map(|nature| Nature { size, ..nature }), ..self }
    }

    /// Gives it bits that an [`Interest`] can ask for, such as one for each team.
    pub fn attributes(self, attributes: u64) -> Self {
        Self { nature: self.nature.map(|nature| Nature { attributes, ..nature }), ..self }
    }

    /// States its usual top speed in metres a second, in place of 2. A faster entity is measured,
    /// but costs more for its first second.
    pub fn speed(self, speed: f64) -> Self {
        Self { speed, ..self }
    }

    /// Makes it outlive its owner: when this peer dies or leaves, one that sees it gets
    /// [`Event::Adopted`](crate::Event::Adopted). If none does, it lies still until one comes.
    /// Give it a name that no other entity has, since a peer cannot own two of one name.
    pub fn persistent(self) -> Self {
        let kind = Kind::Persistent;
        Self { nature: self.nature.map(|nature| Nature { kind, ..nature }), ..self }
    }

    /// Spawns it here.
    pub fn at(self, position: impl Position) -> Result<Entity, Error> {
        let (world, own) = (self.world, self.own(position)?);
        world.tiers(|tiers, cx| tiers.spawn(cx, own(cx)))
    }

    /// Spawns it here as a [persistent](Spawn::persistent) entity, unless the world has one under
    /// `key` or has ever had one. So every player, and every start of a game, can ask for the same
    /// boss. It is a [claim](World::put), and ends in [`Outcome::Spawned`](crate::Outcome::Spawned).
    pub fn once(self, key: &str, position: impl Position) -> Result<Ticket, Error> {
        Error::check_name(key)?;
        let (world, own) = (self.world, self.persistent().own(position)?);
        world.handle.with(|core, overlay| {
            let provisional = core.provisional_claims;
            core.request_of_tiers(overlay, |tiers, cx, ticket| {
                let own = own(cx);
                tiers.spawn_once(cx, (ticket, key), own, provisional)
            })
        })
    }

    fn own<P: Position>(self, position: P) -> Result<impl FnOnce(&Context) -> Own + use<P>, Error> {
        let Self { nature, speed, interest, .. } = self;
        let (nature, position) = (nature?, locate(position)?);
        Error::check_name(&nature.name).and(nature.rules.check())?;
        check_size(nature.size).and(Error::check_number("a speed", speed, 0.0, MAX_SPEED))?;
        interest.iter().try_for_each(Interest::check)?;
        Ok(move |cx: &Context| Own::new(cx, position, speed, Some(nature), interest))
    }
}

fn check_size(size: f64) -> Result<(), Error> {
    Error::check_number("a size", size, 0.0, MAX_COORDINATE)
}

impl World {
    /// Describes a new entity of this peer's, and adds its protocol unless one has that name.
    /// `name` must be unique on this peer.
    pub fn spawn<T: Serialize>(&self, protocol: &Protocol<T>, name: &str, state: &T) -> Spawn<'_> {
        let (name, rules) = (name.into(), protocol.rules.clone());
        let nature = encode(state).map(|state| Nature {
            name,
            rules,
            kind: Kind::Mortal,
            state,
            size: 0.0,
            attributes: 0,
        });
        Spawn { world: self, nature, speed: USUAL_SPEED, interest: None }
    }

    /// Makes an observer that nobody sees, such as a camera or a map. It is moved and despawned
    /// like an entity.
    pub fn watch(&self, interest: Interest, position: impl Position) -> Result<Entity, Error> {
        let position = interest.check().and(locate(position))?;
        self.tiers(|tiers, cx| {
            tiers.spawn(cx, Own::new(cx, position, USUAL_SPEED, None, Some(interest)))
        })
    }

    /// Removes one of this peer's entities.
    pub fn despawn(&self, entity: Entity) -> Result<(), Error> {
        self.tiers(|tiers, cx| tiers.despawn(cx, entity))
    }

    /// Says where an entity is now. Call it every frame: it sends only what observers cannot
    /// predict. A step of over 100 m that the entity's speed does not explain is a teleport.
    pub fn move_to(&self, entity: Entity, position: impl Position) -> Result<(), Error> {
        let position = locate(position)?;
        self.change(entity, |own, cx| own.move_to(cx, position))
    }

    /// Moves an entity at once. Observers do not see it glide.
    pub fn teleport(&self, entity: Entity, position: impl Position) -> Result<(), Error> {
        let position = locate(position)?;
        self.change_saved(entity, |own, cx| own.teleport(cx, position))
    }

    /// Says how an entity is turned now, as a quaternion `[x, y, z, w]`.
    pub fn turn_to(&self, entity: Entity, orientation: [impl Into<f64>; 4]) -> Result<(), Error> {
        let turn = DVec4::from_array(orientation.map(Into::into));
        Error::check_number("the length of a quaternion", turn.length(), 0.5, 2.0)?;
        self.change(entity, |own, cx| own.mover.turn_to(cx.clock(), turn.normalize()))
    }

    /// Sets up to [`MAX_VALUES`] numbers that change with time, such as the angles of joints. They
    /// are predicted and smoothed like the position.
    pub fn set_values(&self, entity: Entity, values: &[f64]) -> Result<(), Error> {
        Error::check_number("the number of values", values.len() as f64, 0.0, MAX_VALUES as f64)?;
        let within = |&value| Error::check_number("a value", value, -MAX_VALUE, MAX_VALUE);
        values.iter().try_for_each(within)?;
        self.change(entity, |own, cx| own.mover.set_values(cx.clock(), values))
    }

    /// Changes an entity's state, which should have the type of its protocol.
    pub fn set_state(&self, entity: Entity, state: &impl Serialize) -> Result<(), Error> {
        let state = encode(state)?;
        self.change_saved(entity, |own, _| own.revise(|nature| nature.state = state))
    }

    /// Changes an entity's [size](Spawn::size).
    pub fn set_size(&self, entity: Entity, size: f64) -> Result<(), Error> {
        check_size(size)?;
        self.change_saved(entity, |own, _| own.revise(|nature| nature.size = size))
    }

    /// Changes an entity's [attributes](Spawn::attributes).
    pub fn set_attributes(&self, entity: Entity, attributes: u64) -> Result<(), Error> {
        self.change_saved(entity, |own, _| own.revise(|nature| nature.attributes = attributes))
    }

    /// Changes what an entity sees, or makes it see nothing.
    pub fn set_interest(&self, entity: Entity, interest: Option<Interest>) -> Result<(), Error> {
        interest.iter().try_for_each(Interest::check)?;
        self.change_saved(entity, |own, _| own.interest = interest)
    }

    /// Takes entities of this protocol in detail from now on, by its rules. Those of a protocol
    /// that this peer lacks show coarsely.
    pub fn add_protocol<T>(&self, protocol: &Protocol<T>) -> Result<(), Error> {
        protocol.rules.check()?;
        self.tiers(|tiers, cx| tiers.view.add_protocol(cx, protocol.rules.clone()))
    }

    /// Undoes [`World::add_protocol`]. This peer's own entities go on as they were spawned.
    pub fn remove_protocol(&self, name: &str) {
        _ = self.tiers(|tiers, cx| {
            tiers.view.remove_protocol(cx, name);
            Ok(())
        });
    }

    /// What one of this peer's observers sees, each entity where it should be drawn at this moment.
    pub fn visible(&self, observer: Entity) -> Vec<Seen> {
        self.tiers(|tiers, cx| Ok(tiers.view.visible(cx, observer))).unwrap_or_default()
    }

    /// The crowds that an observer sees as a whole.
    pub fn crowds(&self, observer: Entity) -> Vec<Crowd> {
        self.handle.read(|core, _| core.tiers.view.crowds(observer))
    }

    /// The cells of the octree whose root this peer is.
    pub fn cells(&self) -> Vec<CellStatus> {
        self.handle.read(|core, overlay| core.tiers.octree.status(&core.scribe, overlay))
    }

    fn change(&self, entity: Entity, change: impl FnOnce(&mut Own, &Context)) -> Result<(), Error> {
        self.tiers(|tiers, cx| tiers.change(cx, entity, change))
    }

    fn change_saved(
        &self,
        entity: Entity,
        change: impl FnOnce(&mut Own, &Context),
    ) -> Result<(), Error> {
        self.tiers(|tiers, cx| tiers.revise(cx, entity, change))
    }

    fn tiers<R>(
        &self,
        action: impl FnOnce(&mut Tiers, &mut Context) -> Result<R, Error>,
    ) -> Result<R, Error> {
        self.handle.with(|core, overlay| core.ask_tiers(overlay, action))
    }
}
