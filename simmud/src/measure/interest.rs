//! Compares what observers show with the true world. It shares no code with any filter.

use std::{hash::Hash, time::Duration};

use glam::DVec3;
use indexmap::IndexMap;
use rstar::{RTree, primitives::GeomWithData};
use rustc_hash::FxBuildHasher;

use super::{Author, Count};

/// The time between samples. The spans below are whole numbers of them.
pub(crate) const SAMPLE_EVERY: Duration = Duration::from_millis(250);
/// An entity that has matched for this many samples, 1 s, should be shown.
const DUE_AFTER: u64 = 4;
/// One that has not matched for this many, 5 s, should not.
const GHOST_AFTER: u64 = 20;

type Map<K, V> = IndexMap<K, V, FxBuildHasher>;

/// Names an entity by the life of its player and its number there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Tag {
    pub(crate) author: Author,
    pub(crate) slot: u32,
}

/// The truth about an entity. It matches the interest of the others of its species within sight.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Body {
    pub(crate) species: u8,
    pub(crate) position: DVec3,
}

/// The first and the last of an unbroken run of samples.
#[derive(Clone, Copy)]
struct Streak {
    first: u64,
    last: u64,
}

/// The latest streaks in which an entity matched an observer's interest, and was shown by it.
#[derive(Default)]
struct Pair {
    matched: Option<Streak>,
    shown: Option<Streak>,
}

fn extend(streak: &mut Option<Streak>, sample: u64) {
    let first =
        streak.filter(|streak| streak.last + 1 >= sample).map_or(sample, |streak| streak.first);
    *streak = Some(Streak { first, last: sample });
}

/// The age of a streak that goes on.
fn age(streak: Option<Streak>, sample: u64) -> Option<u64> {
    streak.filter(|streak| streak.last == sample).map(|streak| sample - streak.first)
}

/// Remembers, from sample to sample, who matched whom. A `T` names an entity.
pub(crate) struct InterestOracle<T> {
    sample: u64,
    observers: Map<T, Map<T, Pair>>,
}

impl<T> Default for InterestOracle<T> {
    fn default() -> Self {
        Self { sample: 0, observers: Map::default() }
    }
}

impl<T: Copy + Eq + Hash> InterestOracle<T> {
    /// Takes the next sample of all living entities, given what each observer among them `shows`.
    pub(crate) fn sample(
        &mut self,
        world: &[(T, Body)],
        sight: f64,
        mut shows: impl FnMut(T) -> Option<Vec<T>>,
    ) -> [(Count, u64); 6] {
        self.sample += 1;
        let now = self.sample;
        let point = |&(tag, body): &(T, Body)| {
            GeomWithData::new(body.position.to_array(), (tag, body.species))
        };
        let index = RTree::bulk_load(world.iter().map(point).collect());
        let mut before = std::mem::take(&mut self.observers);
        let [mut matching, mut due, mut seen, mut ghosts, mut lasting] = [0; 5];
        for &(observer, body) in world {
            let Some(shown) = shows(observer) else { continue };
            let mut pairs = before.swap_remove(&observer).unwrap_or_default();
            for near in index.locate_within_distance(body.position.to_array(), sight * sight) {
                let (tag, species) = near.data;
                if tag != observer && species == body.species {
                    extend(&mut pairs.entry(tag).or_default().matched, now);
                }
            }
            for tag in shown {
                extend(&mut pairs.entry(tag).or_default().shown, now);
            }
            pairs.retain(|_, pair| {
                let (matched, shown) = (age(pair.matched, now), age(pair.shown, now));
                let is_due = matched.is_some_and(|age| age >= DUE_AFTER);
                let recent = pair.matched.is_some_and(|streak| now - streak.last <= GHOST_AFTER);
                matching += u64::from(matched.is_some());
                due += u64::from(is_due);
                seen += u64::from(is_due && shown.is_some());
                ghosts += u64::from(!recent && shown.is_some());
                lasting += u64::from(!recent && shown.is_some_and(|age| age >= GHOST_AFTER));
                recent || shown.is_some()
            });
            self.observers.insert(observer, pairs);
        }
        [
            (Count::Observations, self.observers.len() as u64),
            (Count::Matching, matching),
            (Count::Due, due),
            (Count::Seen, seen),
            (Count::Ghosts, ghosts),
            (Count::LastingGhosts, lasting),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OBSERVER: Tag = Tag { author: 0, slot: 0 };
    const OTHER: Tag = Tag { author: 1, slot: 0 };

    /// The samples, of 40, in which `count` goes up, while the other is `at` a distance or dead.
    fn samples(
        count: Count,
        species: u8,
        at: fn(u64) -> Option<f64>,
        shown: fn(u64) -> bool,
    ) -> Vec<u64> {
        let mut oracle = InterestOracle::default();
        let counted = |&sample: &u64| {
            let mut world = vec![(OBSERVER, Body { species: 0, position: DVec3::ZERO })];
            world.extend(at(sample).map(|y| (OTHER, Body { species, position: DVec3::Y * y })));
            let shows =
                |tag| Some(Vec::from_iter((tag == OBSERVER && shown(sample)).then_some(OTHER)));
            oracle.sample(&world, 10.0, shows).iter().any(|&(of, total)| of == count && total > 0)
        };
        (0..40).filter(counted).collect()
    }

    #[test]
    fn an_entity_is_due_after_one_unbroken_second() {
        let at = |sample| Some(if matches!(sample, 2..=4 | 6..=12) { 10.0 } else { 10.1 });
        assert_eq!(samples(Count::Matching, 0, at, |_| false), [2, 3, 4, 6, 7, 8, 9, 10, 11, 12]);
        assert_eq!(samples(Count::Due, 0, at, |_| false), [10, 11, 12]);
        assert_eq!(samples(Count::Seen, 0, at, |sample| sample != 11), [10, 12]);
        assert_eq!(samples(Count::Matching, 1, at, |_| true), [0; 0]);
    }

    #[test]
    fn a_ghost_has_not_matched_for_five_seconds_or_ever() {
        let dies = |sample| (sample <= 16).then_some(1.0);
        assert_eq!(samples(Count::Ghosts, 0, dies, |_| true), [37, 38, 39]);
        let (far, shown) = (|_| Some(11.0), |sample| (5..=26).contains(&sample));
        assert_eq!(samples(Count::Ghosts, 0, far, shown), Vec::from_iter(5..=26));
        assert_eq!(samples(Count::LastingGhosts, 0, far, shown), [25, 26]);
    }
}
