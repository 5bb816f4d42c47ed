//! Which of this peer's entities have changed or are new, for its streams.

use std::{collections::VecDeque, time::Duration};

use palmier_overlay::{Alarm, Map, Time};

use super::brief::BRIEF;
use crate::Entity;

/// The calls of one frame come within this long, and are sent together.
const FRAME: Duration = Duration::from_millis(2);
/// An entity that is this old has reached those who see it.
pub(super) const ARRIVED: Duration = Duration::from_secs(2);
/// The most new entities that are sent unasked at once. Observers ask for the rest.
const MAX_YOUNG: usize = 256;

#[derive(Default)]
pub(in crate::entities) struct News {
    changed: Map<Entity, ()>,
    /// The entities that cells may not have told of yet, with when each came.
    young: VecDeque<(Time, Entity)>,
    /// How many of those have come since the news was last taken.
    born: usize,
    /// The last of the game's that has come, and when.
    pub(super) newest: Option<(Time, Entity)>,
    pub(in crate::entities) alarm: Alarm,
}

impl News {
    pub(super) fn note_change(&mut self, now: Time, entity: Entity) {
        self.changed.insert(entity, ());
        self.alarm.set(now + FRAME);
    }

    pub(super) fn note_birth(&mut self, now: Time, entity: Entity) {
        let full = self.young.len() == MAX_YOUNG;
        self.young.pop_front_if(|_| full);
        while self.young.pop_front_if(|(born, _)| *born + BRIEF <= now).is_some() {}
        self.young.push_back((now, entity));
        self.born += 1;
    }

    pub(in crate::entities) fn young(&self, now: Time) -> impl Iterator<Item = Entity> {
        self.young.iter().filter(move |(born, _)| now < *born + BRIEF).map(|(_, entity)| *entity)
    }

    pub(in crate::entities) fn newest(&self, now: Time) -> Option<Entity> {
        self.newest.filter(|&(born, _)| now < born + ARRIVED).map(|(_, entity)| entity)
    }

    /// The entities that have changed since the last call, and those of them that are new.
    pub(in crate::entities) fn take(&mut self) -> (Map<Entity, ()>, Vec<Entity>) {
        let old = self.young.len().saturating_sub(std::mem::take(&mut self.born));
        (std::mem::take(&mut self.changed), self.young.range(old..).map(|it| it.1).collect())
    }
}
