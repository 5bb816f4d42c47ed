//! What a peer asks a module, and what that answers. Both travel as MessagePack.

use serde::{Deserialize, Serialize};

/// A peer's id as 32 hex digits. Its own group is `@` and that.
pub type Id = String;

/// Writes that take effect together: one, a transaction, or both sides of a trade.
pub type Writes = Vec<Edit>;

/// One write.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Edit {
    /// The author.
    pub from: Id,
    /// The group. That of a private one is `#` and an id, and its names and values cannot be read.
    pub group: String,
    /// The object.
    pub object: String,
    /// The new value, or `None` for a delete.
    #[serde(with = "serde_bytes")]
    pub value: Option<Vec<u8>>,
    /// The value that it replaces, if there is one.
    #[serde(with = "serde_bytes")]
    pub old: Option<Vec<u8>>,
    /// Who has written that.
    pub old_author: Option<Id>,
}

/// A message in a group, or a single event of a topic.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Message {
    /// The author.
    pub from: Id,
    /// What it says. That of an event is MessagePack.
    #[serde(with = "serde_bytes")]
    pub data: Vec<u8>,
}

/// The launch, an amendment or the end of a continuous event.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Course {
    /// Its creator.
    pub from: Id,
    /// The name of its formula.
    pub formula: String,
    /// The parameters as MessagePack, or `None` for an end.
    #[serde(with = "serde_bytes")]
    pub parameters: Option<Vec<u8>>,
}

/// An entity that is being handed to the peer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Handover {
    /// Its owner.
    pub from: Id,
    /// Its name.
    pub name: String,
    /// The name of its protocol.
    pub protocol: String,
}

/// A part of an area of effect, in metres.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Shape {
    /// One place.
    Point([f64; 3]),
    /// The straight line between two ends.
    Segment([f64; 3], [f64; 3]),
    /// All within a radius of a centre.
    Sphere([f64; 3], f64),
    /// The box along the axes between two opposite corners.
    Cuboid([f64; 3], [f64; 3]),
}

/// What a filter knows of an entity.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Glimpse {
    /// How far it is from the observer.
    pub distance: f64,
    /// Its size.
    pub size: f64,
    /// Its attributes.
    pub attributes: u64,
    /// The observer's own, such as its team.
    pub observer_attributes: u64,
    /// Its state as MessagePack, for a kind that is [filtered by that](crate::Kind::by_state).
    #[serde(with = "serde_bytes")]
    pub state: Option<Vec<u8>>,
}

/// How much an observer takes of an entity.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Detail {
    /// Its state and motion, at the [rate](crate::Kind::rates) with this index, or the last.
    Rate(u8),
    /// Only its rough position.
    Coarse,
    /// Nothing: it is not shown.
    Hidden,
}

/// A kind of entity.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Kind {
    /// The name of its protocol.
    pub name: String,
    /// Its rates, the finest first: the error in metres, and the least seconds between two updates.
    /// Without any it has the usual two.
    pub rates: Vec<(f64, f64)>,
    /// Whether its filter is given the state.
    pub by_state: bool,
}

impl From<&str> for Kind {
    fn from(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

/// One of the things that a module brings.
#[doc(hidden)]
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Part {
    Writes,
    Messages { group: String },
    Events { topic: String },
    Courses,
    Handovers,
    Formula { name: String, topic: String },
    Protocol(Kind),
}

/// A formula's input.
#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Step(#[serde(with = "serde_bytes")] pub Vec<u8>, pub u64);

/// Its output: the area and the effect.
#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Effect(pub Vec<Shape>, #[serde(with = "serde_bytes")] pub Vec<u8>);
