//! The components by which a game takes part.

use std::sync::Arc;

use bevy_ecs::prelude::*;
use bevy_transform::components::Transform;
use palmier::{Id, Interest, Layer, PlacedObject, Seen};

/// The protocol of `Replicated::default()`, which every app has. Its state is [`Fields`](crate::Fields).
pub const DEFAULT_PROTOCOL: &str = "bevy";

/// Marks an entity as this peer's. Those near see it with its `Transform`, its
/// [registered](crate::ReplicationApp) components and its parent.
///
/// Removing it takes the entity out of the world, and inserting another spawns it anew. The plug-in
/// swaps it with [`Remote`] when the entity changes owner, so to get a remote entity,
/// [request](palmier::World::request) it.
#[derive(Component, Debug, Clone)]
#[component(immutable)]
#[require(Transform, Presence)]
#[must_use]
pub struct Replicated {
    pub(crate) protocol: Arc<str>,
    pub(crate) name: Option<Arc<str>>,
    pub(crate) speed: Option<f64>,
    pub(crate) persistent: bool,
    pub(crate) migrating: bool,
    pub(crate) key: Option<Arc<str>>,
    pub(crate) adopted: bool,
}

impl Replicated {
    /// An entity of a [registered](crate::ReplicationApp) protocol.
    pub fn new(protocol: &str) -> Self {
        let (name, speed, persistent, migrating, key, adopted) = Default::default();
        Self { protocol: protocol.into(), name, speed, persistent, migrating, key, adopted }
    }

    /// Gives it the name that others see, in place of a made-up one. It must be unique on this peer.
    pub fn named(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// States its usual [top speed](palmier::Spawn::speed) in metres a second.
    pub fn speed(self, speed: f64) -> Self {
        Self { speed: Some(speed), ..self }
    }

    /// Makes it [outlive its owner](palmier::Spawn::persistent).
    pub fn persistent(self) -> Self {
        Self { persistent: true, ..self }
    }

    /// Makes it persistent, and has it [pass to near players](palmier::Spawn::migrating).
    pub fn migrating(self) -> Self {
        Self { migrating: true, ..self.persistent() }
    }

    /// Makes it persistent, and [the only one](palmier::Spawn::once) that the world ever has under
    /// `key`. If there is or was another, the plug-in despawns this one. If that cannot be decided,
    /// as while the peer is cut off, it sends one [`Failed`](crate::events::Failed) and keeps asking.
    pub fn once(self, key: &str) -> Self {
        Self { key: Some(key.into()), ..self.persistent() }
    }

    /// The name of its protocol.
    pub fn protocol(&self) -> &str {
        &self.protocol
    }
}

impl Default for Replicated {
    fn default() -> Self {
        Self::new(DEFAULT_PROTOCOL)
    }
}

/// Marks an entity that is in view, and is not this game's to move. It has a `Name`, a `Transform`,
/// a [`Presence`] and a [`SharedId`], and is despawned when it leaves the view.
///
/// It is inserted last, so an observer of `On<Add, Remote>` finds the entity whole.
#[derive(Component, Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Remote {
    /// The peer that moves it.
    pub owner: Id,
    /// The name of its protocol.
    pub protocol: Arc<str>,
    /// The object that it stands for, if it was [placed](palmier::World::place).
    pub object: Option<PlacedObject>,
    /// Whether only its rough position is known. It has no replicated components then.
    pub coarse: bool,
}

impl Remote {
    pub(crate) fn of(seen: &Seen) -> Self {
        let (protocol, object) = (seen.protocol.clone(), seen.object.clone());
        Self { owner: seen.owner, protocol, object, coarse: seen.is_coarse() }
    }
}

/// What an entity goes by on every peer, and in calls such as [`tell`](palmier::World::tell).
/// [`Links`](crate::Links) leads back from it.
#[derive(Component, Debug, PartialEq, Eq)]
#[component(immutable)]
pub struct SharedId(pub(crate) palmier::Entity);

impl SharedId {
    /// The entity as Palmier knows it.
    pub fn get(&self) -> palmier::Entity {
        self.0
    }
}

/// Has the entities around this one appear. Without [`Replicated`], as on a camera, nobody sees it
/// in turn.
#[derive(Component, Debug, Clone, Copy, PartialEq)]
#[require(Transform, Presence)]
pub struct Sees(pub Interest);

impl Sees {
    /// Everything within `radius` metres.
    pub fn within(radius: f64) -> Self {
        Self(Interest::sphere(radius))
    }
}

/// What decides who sees an entity, beside its position.
#[derive(Component, Debug, Clone, Copy, Default, PartialEq)]
pub struct Presence {
    /// The space that it is in. A child is always in its parent's.
    pub layer: Layer,
    /// Its [radius](palmier::Spawn::size) in metres.
    pub size: f64,
    /// [Bits](palmier::Spawn::attributes) that an [`Interest`] can ask for.
    pub attributes: u64,
}

impl Presence {
    pub(crate) fn of(seen: &Seen) -> Self {
        Self { layer: seen.layer, size: seen.size, attributes: seen.attributes }
    }
}

/// Has others see this frame's move as a jump, and not as a glide. The plug-in then removes it.
#[derive(Component, Debug, Clone, Copy, Default)]
#[component(storage = "SparseSet")]
pub struct Teleport;
