//! What one player wrote down. Times are microseconds on its machine's clock.

use std::{collections::BTreeMap, num::NonZeroU64};

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use super::{Clock, GRACE, micros, ranges::Ranges};

/// How many microseconds after its place in a series an update may go out and still belong to it.
const JITTER: u64 = 5000;

/// Names one life of one player. A node id would not do, since a restarted peer keeps its id.
pub(crate) type Author = u64;
/// The number of a region, or of another group of a scenario.
pub(crate) type Group = u32;

/// Updates with the numbers `first` to `last`, published one `period` apart from `start` on.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Series {
    pub(super) group: Group,
    pub(super) first: u32,
    pub(super) last: u32,
    pub(super) start: u64,
    pub(super) period: NonZeroU64,
}

/// A stretch in which the player counted as a member of a group.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub(crate) group: Group,
    pub(crate) from: u64,
    pub(crate) until: u64,
}

/// A player's own account of what it published, where it was, and what reached it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub(crate) author: Author,
    pub(crate) clock: Clock,
    pub(crate) memberships: Vec<Membership>,
    pub(super) published: Vec<Series>,
    #[serde(with = "pairs")]
    pub(super) received: IndexMap<Author, Ranges, FxBuildHasher>,
    /// The number of its last update that is no longer in `published`.
    #[serde(skip)]
    dropped: u32,
}

impl Ledger {
    pub(crate) fn new(author: Author, clock: Clock) -> Self {
        Self { author, clock, ..Self::default() }
    }

    /// The number of the next update. They count from 1.
    pub(crate) fn next_number(&self) -> u32 {
        self.published.last().map_or(self.dropped, |series| series.last).saturating_add(1)
    }

    /// Notes that the next update went out `now`, and that one is planned every `period`.
    pub(crate) fn publish(&mut self, group: Group, now: u64, period: u64) {
        let number = self.next_number();
        let continues = |series: &&mut Series| {
            let due = series.start + u64::from(number - series.first) * series.period.get();
            series.group == group && (due..=due + JITTER).contains(&now)
        };
        if let Some(series) = self.published.last_mut().filter(continues) {
            series.last = number;
        } else {
            let period = NonZeroU64::new(period).unwrap_or(NonZeroU64::MIN);
            self.published.push(Series { group, first: number, last: number, start: now, period });
        }
    }

    /// Notes an arrival, and says whether it is the update's first.
    pub(crate) fn receive(&mut self, author: Author, number: u32) -> bool {
        self.received.entry(author).or_default().insert(number)
    }

    /// Drops its updates from before `time`, and the memberships that are owed no later ones.
    /// Returns the number of the last update that is gone.
    pub(super) fn drop_before(&mut self, time: u64) -> u32 {
        self.memberships.retain(|membership| membership.until >= time + micros(GRACE));
        self.published.retain_mut(|series| {
            let old = time.saturating_sub(series.start).div_ceil(series.period.get());
            if old > u64::from(series.last - series.first) {
                self.dropped = series.last;
                return false;
            }
            if old > 0 {
                series.first += old as u32;
                series.start += old * series.period.get();
                self.dropped = series.first - 1;
            }
            true
        });
        self.dropped
    }

    /// Drops the arrivals up to each author's number, and all from authors that are not named.
    pub(super) fn drop_arrivals(&mut self, up_to: &BTreeMap<Author, u32>) {
        self.received.retain(|author, ranges| {
            ranges.drop_up_to(up_to.get(author).copied().unwrap_or(u32::MAX));
            !ranges.is_empty()
        });
    }
}

/// Saves a map as a list of pairs, which keeps its keys numbers.
mod pairs {
    use serde::{Deserializer, Serializer};

    use super::*;

    type Received = IndexMap<Author, Ranges, FxBuildHasher>;

    pub(super) fn serialize<S: Serializer>(map: &Received, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Received, D::Error> {
        Vec::<(Author, Ranges)>::deserialize(from).map(Received::from_iter)
    }
}
