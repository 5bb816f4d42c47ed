//! What a listener hears.

use std::sync::Arc;

use bytes::Bytes;
use palmier_overlay::{Id, SharedTime};
use serde::{Deserialize, Serialize};

use super::Cause;
use crate::{Entity, Layer, Shape};

/// Names what [`World::listen`](crate::World::listen) has started.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Listener(pub(crate) u64);

impl Listener {
    /// The number that it goes by, for a program in another language.
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// Undoes [`Listener::to_bits`].
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}

/// An event that was raised, or one step of a continuous event.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Occurrence {
    /// The name of its topic, whose [`read`](crate::Topic::read) gives its data.
    pub topic: Arc<str>,
    /// The peer that raised or launched it.
    pub from: Id,
    /// When it happened, on the [shared clock](crate::World::clock).
    pub time: SharedTime,
    /// When it is no longer handed to a game.
    pub deadline: Option<SharedTime>,
    /// The zones that it is for. None stands for the whole world.
    pub zones: Vec<String>,
    /// Its area of effect, if it has one.
    pub area: Vec<Shape>,
    /// The layer that its area is in.
    pub layer: Layer,
    /// The continuous event that it is a step of, and the step's number, from 0.
    pub step: Option<(Course, u64)>,
    /// Its data, as MessagePack.
    pub data: Bytes,
    pub(crate) cause: Option<Box<Cause>>,
}

impl Occurrence {
    pub(crate) fn is_overdue(&self, now: SharedTime) -> bool {
        self.deadline.is_some_and(|deadline| deadline < now)
    }

    /// About the memory that it takes.
    pub(crate) fn size(&self) -> usize {
        let names = self.zones.iter().map(String::len).sum::<usize>() + self.topic.len();
        size_of::<Self>() + names + size_of_val(&self.area[..]) + self.data.len()
    }
}

/// Names a continuous event, on every peer. It can be stored and sent like any serde type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Course {
    pub(crate) id: u64,
    /// The path of the cell whose ledger holds it.
    pub(crate) home: u64,
    pub(crate) start: u64,
    pub(crate) interval: u64,
}

impl Course {
    /// When a step is due, on the [shared clock](crate::World::clock).
    pub fn time_of(self, step: u64) -> SharedTime {
        SharedTime::from_micros(self.start.saturating_add(step.saturating_mul(self.interval)))
    }

    /// The first step that is due at `time` or later.
    pub fn step_at(self, time: SharedTime) -> u64 {
        time.as_micros().saturating_sub(self.start).div_ceil(self.interval.max(1))
    }
}

/// An entity in a zone.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct ZoneMember {
    /// The zone that it has joined: the one that was listed, or one within it.
    pub zone: Arc<str>,
    /// Its name, unless it is only an [observer](crate::World::watch).
    pub name: Option<Arc<str>>,
    /// The peer that owns it.
    pub owner: Id,
    /// Which entity it is.
    pub entity: Entity,
}
