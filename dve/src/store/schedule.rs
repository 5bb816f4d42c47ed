//! When each group is next looked at.

use std::collections::{BTreeMap, BTreeSet};

use palmier_overlay::{Alarm, Id, Time};

/// Only a group's earliest time is kept. When that comes, its roles set the later ones again.
#[derive(Default)]
pub(super) struct Schedule {
    times: BTreeMap<Id, Time>,
    queue: BTreeSet<(Time, Id)>,
    /// The first of the queue, kept at hand because it is asked for after every packet.
    next: Alarm,
}

impl Schedule {
    pub(super) fn set(&mut self, group: Id, time: Time) {
        let known = self.times.entry(group).or_insert(Time::NEVER);
        if time < *known {
            self.queue.remove(&(*known, group));
            self.queue.insert((time, group));
            self.next.set(time);
            *known = time;
        }
    }

    pub(super) fn next(&self) -> Time {
        self.next.time()
    }

    /// Takes a group whose time has come.
    pub(super) fn pop(&mut self, now: Time) -> Option<Id> {
        let (_, group) = self.next.ring(now).then(|| self.queue.pop_first())??;
        self.queue.first().inspect(|(time, _)| self.next.set(*time));
        self.times.remove(&group);
        Some(group)
    }
}
