//! Kinds of event, and one event as the game gets it.

use std::{fmt, marker::PhantomData, sync::Arc};

use bytes::Bytes;
use palmier_overlay::{Id, Time};
use serde::de::DeserializeOwned;

use crate::{Course, Shape, protocol::decode};

/// A kind of event, whose data has the type `T`. Peers know it by its name.
///
/// The data travels as MessagePack with the names of its fields, which is how a
/// [`Condition`](crate::Condition) finds them.
pub struct Topic<T> {
    pub(super) name: Arc<str>,
    data: PhantomData<fn(T) -> T>,
}

impl<T> Topic<T> {
    /// The topic with this name.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), data: PhantomData }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl<T: DeserializeOwned> Topic<T> {
    /// The data of an event of this topic. `None` for an event of another, and for data that is not
    /// a `T`.
    pub fn read(&self, event: &Occurrence) -> Option<T> {
        (event.topic == self.name).then(|| decode(&event.data))?
    }
}

impl<T> Clone for Topic<T> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), data: PhantomData }
    }
}

impl<T> fmt::Debug for Topic<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Topic").field(&self.name).finish()
    }
}

/// An event that was raised, or one step of a continuous event.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Occurrence {
    /// The name of its topic, whose [`read`](Topic::read) gives its data.
    pub topic: Arc<str>,
    /// The peer that raised or launched it.
    pub from: Id,
    /// When it happened, on the [shared clock](crate::World::clock).
    pub time: Time,
    /// When it is no longer handed to a game.
    pub deadline: Option<Time>,
    /// The zones that it is for. None stands for the whole world.
    pub zones: Vec<String>,
    /// Its area of effect, if it has one.
    pub area: Vec<Shape>,
    /// The continuous event that it is a step of, and the step's number, from 0.
    pub step: Option<(Course, u64)>,
    pub(crate) data: Bytes,
}

impl Occurrence {
    pub(crate) fn is_overdue(&self, now: Time) -> bool {
        self.deadline.is_some_and(|deadline| deadline < now)
    }

    /// About the memory that it takes.
    pub(crate) fn size(&self) -> usize {
        let names = self.zones.iter().map(String::len).sum::<usize>() + self.topic.len();
        size_of::<Self>() + names + size_of_val(&self.area[..]) + self.data.len()
    }
}
