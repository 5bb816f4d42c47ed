//! Deadlines: the earliest of a few, and a queue of many.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::Time;

/// The earliest of many deadlines. When it rings, its owner looks at them all and sets it again,
/// so a deadline that moves later costs nothing.
#[derive(Debug, Clone, Copy)]
pub struct Alarm(Time);

impl Default for Alarm {
    fn default() -> Self {
        Self(Time::NEVER)
    }
}

impl Alarm {
    /// Rings at `time` or sooner.
    pub fn set(&mut self, time: Time) {
        self.0 = self.0.min(time);
    }

    /// When it rings.
    pub fn time(self) -> Time {
        self.0
    }

    /// Whether it is due, which clears it.
    pub fn ring(&mut self, now: Time) -> bool {
        let due = self.0 <= now;
        if due {
            self.0 = Time::NEVER;
        }
        due
    }
}

/// A timer for each key. Only a key's earliest time is kept, so when that comes, its owner sets the
/// later ones again.
#[derive(Debug)]
pub struct Timers<K> {
    times: BTreeMap<K, Time>,
    queue: BTreeSet<(Time, K)>,
    /// The first of the queue, kept at hand because it is asked for after every packet.
    next: Time,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { times: BTreeMap::new(), queue: BTreeSet::new(), next: Time::NEVER }
    }
}

impl<K: Ord + Copy> Timers<K> {
    /// Has a key come due at `time` or sooner.
    pub fn set(&mut self, key: K, time: Time) {
        if time < self.times.get(&key).copied().unwrap_or(Time::NEVER) {
            self.reset(key, time);
        }
    }

    /// Has a key come due at `time`, even if that is later than it was to.
    pub fn reset(&mut self, key: K, time: Time) {
        self.cancel(key);
        self.times.insert(key, time);
        self.queue.insert((time, key));
        self.next = self.next.min(time);
    }

    /// Stops a key's timer.
    pub fn cancel(&mut self, key: K) {
        let Some(time) = self.times.remove(&key) else { return };
        self.queue.remove(&(time, key));
        if time == self.next {
            self.next = self.queue.first().map_or(Time::NEVER, |&(time, _)| time);
        }
    }

    /// When the first key is due.
    pub fn next(&self) -> Time {
        self.next
    }

    /// Takes a key whose time has come.
    pub fn pop(&mut self, now: Time) -> Option<K> {
        let &(_, key) = (self.next <= now).then(|| self.queue.first())??;
        self.cancel(key);
        Some(key)
    }
}

/// A wait that doubles with each try.
pub fn backoff(first: Duration, tries: u32, longest: Duration) -> Duration {
    first.saturating_mul(1 << tries.min(16)).min(longest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_comes_due_once_and_in_order() {
        let (mut timers, at) = (Timers::default(), Time::from_micros);
        for (key, time) in [('a', 5), ('b', 3), ('a', 9), ('c', 1), ('d', 2)] {
            timers.set(key, at(time));
        }
        timers.reset('c', at(7));
        timers.cancel('d');
        assert_eq!((timers.next(), timers.pop(at(2))), (at(3), None));
        assert_eq!(String::from_iter(std::iter::from_fn(|| timers.pop(at(9)))), "bac");
        assert_eq!(timers.next(), Time::NEVER);
    }
}
