//! What a peer has promised and accepted for each key. None of it is forgotten, so that an old
//! configuration always leads on to the next.

use std::time::Duration;

use palmier_overlay::{Id, Malformed, Time};
use palmier_proto::store as wire;
use rangemap::RangeInclusiveMap;

use crate::store::ranges::{ALL_KEYS, Configuration, Keys, Outage, Range, overlap};

/// The most ranges that are told apart. Past it, other peers' orders are refused.
const MAX_RANGES: usize = 65_536;
/// An outage that no root has spoken of for this long has ended out of this peer's hearing.
const LAPSE: Duration = Duration::from_secs(10);

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Vote {
    pub(super) promised: u64,
    pub(super) configuration: Option<Configuration>,
    /// The root that it obeys, until that resigns or is lost. This and the rest are not saved.
    pub(super) root: Option<Id>,
    pub(super) outage: Option<Outage>,
    /// Whether the root has let this peer go.
    pub(super) released: bool,
}

pub(super) struct Votes(RangeInclusiveMap<u128, Vote>);

impl Default for Votes {
    fn default() -> Self {
        Self([(ALL_KEYS, Vote::default())].into_iter().collect())
    }
}

impl Votes {
    pub(super) fn load(saved: Vec<wire::Range>) -> Result<Self, Malformed> {
        let mut votes = Self::default();
        for range in saved {
            let promised = range.promised;
            let Range { keys, configuration, .. } = Range::decode(range, Time::ZERO)?;
            votes.0.insert(keys, Vote { promised, configuration, ..Vote::default() });
        }
        Ok(votes)
    }

    pub(super) fn save(&self) -> Vec<wire::Range> {
        let saved = self.iter().map(|(keys, vote)| {
            let range = Range { outage: None, ..vote.range(keys.clone()) };
            wire::Range { promised: vote.promised, ..range.encode(Time::ZERO) }
        });
        saved.collect()
    }

    /// Each may split the two at its ends.
    pub(super) fn has_room_for(&self, ranges: usize) -> bool {
        self.0.len() + 2 * ranges <= MAX_RANGES
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Keys, &Vote)> {
        self.0.iter()
    }

    pub(super) fn at(&self, key: Id) -> Option<&Vote> {
        self.0.get(&key.into())
    }

    pub(super) fn within<'a>(&'a self, keys: &'a Keys) -> impl Iterator<Item = (Keys, &'a Vote)> {
        self.0.overlapping(keys).map(|(part, vote)| (overlap(part, keys), vote))
    }

    /// Returns whether that has changed anything.
    pub(super) fn change(&mut self, keys: &Keys, change: impl Fn(&mut Vote)) -> bool {
        let changed = self.within(keys).filter_map(|(part, old)| {
            let mut new = old.clone();
            change(&mut new);
            (new != *old).then_some((part, new))
        });
        let changed: Vec<_> = changed.collect();
        let any = !changed.is_empty();
        self.0.extend(changed);
        any
    }
}

impl Vote {
    pub(super) fn range(&self, keys: Keys) -> Range {
        Range { keys, configuration: self.configuration.clone(), outage: self.outage }
    }

    pub(super) fn lose_root(&mut self, now: Time) {
        if self.root.take().is_some() {
            self.outage = self.outage.map(|outage| outage.as_of(now));
        }
    }

    /// Or the next outage would count from the start of this one, and skip the wait for the trunk.
    pub(super) fn forget_lapsed_outage(&mut self, now: Time) {
        self.outage.take_if(|outage| self.root.is_none() && outage.last_known() + LAPSE <= now);
    }

    /// A proposal replaces anything. What a root without the trunk passes on may only bring the
    /// same line up to date.
    pub(super) fn accept(&mut self, range: &Range) {
        let is_news = match (&self.configuration, &range.configuration) {
            (_, None) => false,
            (Some(old), Some(new)) if range.outage.is_some() => {
                old.line == new.line && old.ballot() < new.ballot()
            }
            _ => true,
        };
        if is_news {
            self.configuration.clone_from(&range.configuration);
        }
        self.outage = range.outage;
    }
}
