//! When each group is next looked at.

use std::collections::{BTreeMap, BTreeSet};

use palmier_overlay::{Id, Time};

/// Only a group's earliest time is kept. When that comes, its roles set the later ones again.
#[derive(Default)]
pub(super) struct Schedule {
    times: BTreeMap<Id, Time>,
    queue: BTreeSet<(Time, Id)>,
}

impl Schedule {
    pub(super) fn set(&mut self, group: Id, time: Time) {
        let known = self.times.entry(group).or_insert(Time::NEVER);
        if time < *known {
            self.queue.remove(&(*known, group));
            self.queue.insert((time, group));
            *known = time;
        }
    }

    pub(super) fn next(&self) -> Time {
        self.queue.first().map_or(Time::NEVER, |&(time, _)| time)
    }

    /// Takes a group whose time has come.
    pub(super) fn pop(&mut self, now: Time) -> Option<Id> {
        self.queue.first().filter(|(time, _)| *time <= now)?;
        let (_, group) = self.queue.pop_first()?;
        self.times.remove(&group);
        Some(group)
    }
}
