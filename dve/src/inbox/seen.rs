//! What an observer sees.

use std::sync::Arc;

use bytes::Bytes;
use palmier_overlay::Id;
use serde::{Deserialize, Serialize};

use crate::Layer;

/// Names an entity, on every peer and through changes of owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Entity(pub(crate) u64);

impl Entity {
    /// The number that it goes by, for a program in another language.
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// Undoes [`Entity::to_bits`].
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}

/// An entity as an observer sees it at one moment.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Seen {
    /// Which entity it is.
    pub entity: Entity,
    /// The peer that moves it.
    pub owner: Id,
    /// Its name, which is unique on that peer.
    pub name: Arc<str>,
    /// The name of its protocol, whose [`state`](crate::Protocol::state) reads its state.
    pub protocol: Arc<str>,
    /// Where it is.
    pub position: [f64; 3],
    /// The layer that it is in.
    pub layer: Layer,
    /// The entity that it is [attached](crate::World::attach) to.
    pub parent: Option<Entity>,
    /// Its velocity in metres a second.
    pub velocity: [f64; 3],
    /// Its orientation as a quaternion `[x, y, z, w]`, if it has one.
    pub orientation: Option<[f64; 4]>,
    /// Its other [values](crate::World::set_values).
    pub values: Vec<f64>,
    /// Its [size](crate::Spawn::size).
    pub size: f64,
    /// Its [attributes](crate::Spawn::attributes).
    pub attributes: u64,
    /// The object that it stands for, if it was [placed](crate::World::place) and is not seen
    /// coarsely. Its owner is then the root of the object's group.
    pub object: Option<PlacedObject>,
    /// Its state as MessagePack, unless it is seen coarsely.
    pub state: Option<Bytes>,
}

/// The object behind something that is seen.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlacedObject {
    /// Its group.
    pub group: Arc<str>,
    /// Its name within the group.
    pub name: Arc<str>,
    /// The version of the state that is seen with it.
    pub version: u64,
}

impl Seen {
    /// Whether only its rough position is known, and not its state, orientation or values.
    pub fn is_coarse(&self) -> bool {
        self.state.is_none()
    }
}

/// Many entities that are too far away or too small to be seen one by one.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Crowd {
    /// About how many there are, whatever their attributes.
    pub count: usize,
    /// Their mean position.
    pub centre: [f64; 3],
}

/// A cell of the octree whose root a peer is.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct CellStatus {
    /// Its key.
    pub key: Id,
    /// Its lowest corner.
    pub corner: [f64; 3],
    /// Its layer.
    pub layer: Layer,
    /// Its side in metres.
    pub side: f64,
    /// Whether its parent is split. If not, it only repeats what the cell above it holds.
    pub live: bool,
    /// Whether it sends entities on to its children.
    pub split: bool,
    /// How many peers the root itself sends the cell's news to.
    pub followers: usize,
    /// The entities that are listed in this very cell.
    pub entities: Vec<Entity>,
}
