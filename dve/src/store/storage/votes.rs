//! What a peer has promised and accepted for each key. None of it is forgotten, so that an old
//! configuration always leads on to the next.

use std::{sync::Arc, time::Duration};

use palmier_overlay::{Id, Malformed, Time};
use palmier_proto::{
    folder::SavedVotes,
    store as wire,
    store::{Configuration, Original},
};
use rangemap::RangeInclusiveMap;

use crate::store::ranges::{ALL_KEYS, Keys, Outage, Range, ballot, overlap, peers_of};

/// The most ranges that are told apart. Past it, other peers' orders are refused.
const MAX_RANGES: usize = 65_536;
/// An outage that no root has spoken of for this long has ended without this peer being told.
const LAPSE: Duration = Duration::from_secs(10);

#[derive(Clone, Default, PartialEq)]
pub(in crate::store) struct Vote {
    pub(in crate::store) promised: u64,
    pub(in crate::store) configuration: Option<Arc<Configuration>>,
    /// The root that it obeys, until that resigns or is lost. This and the rest are not saved.
    pub(in crate::store) root: Option<Id>,
    pub(in crate::store) outage: Option<Outage>,
    /// Whether the root has let this peer go.
    pub(in crate::store) released: bool,
    /// Whether this peer has been a replica, and can have missed nothing that was confirmed since.
    pub(in crate::store) vouches: bool,
}

pub(in crate::store) struct Votes {
    ranges: RangeInclusiveMap<u128, Vote>,
    /// 0 until this peer has first joined a world.
    pub(in crate::store) incarnation: u64,
    /// The folder of which this peer's is a copy.
    pub(in crate::store) original: Option<Original>,
    /// The peers with folders that it has heard of.
    pub(in crate::store) keepers: Vec<Id>,
    /// Whether its storage takes unsigned records.
    pub(in crate::store) unsigned: bool,
    /// Whether they must be saved.
    pub(in crate::store) dirty: bool,
}

impl Default for Votes {
    fn default() -> Self {
        let ranges = [(ALL_KEYS, Vote::default())].into_iter().collect();
        Self {
            ranges,
            incarnation: 0,
            original: None,
            keepers: Vec::new(),
            unsigned: false,
            dirty: false,
        }
    }
}

impl Votes {
    pub(in crate::store) fn load(saved: SavedVotes) -> Result<Self, Malformed> {
        let SavedVotes { incarnation, original, ranges, keepers, unsigned } = saved;
        let keepers = keepers.into_iter().map(Id::from).collect();
        let mut votes = Self { incarnation, original, keepers, unsigned, ..Self::default() };
        for range in ranges {
            let promised = range.promised;
            let Range { keys, configuration, .. } = Range::decode(range, Time::ZERO)?;
            votes.ranges.insert(keys, Vote { promised, configuration, ..Vote::default() });
        }
        Ok(votes)
    }

    pub(in crate::store) fn encode(&self) -> SavedVotes {
        let ranges = self.iter().map(|(keys, vote)| {
            let range = Range { outage: None, ..vote.range(keys.clone()) };
            wire::Range { promised: vote.promised, ..range.encode(Time::ZERO) }
        });
        let Self { incarnation, original, unsigned, .. } = *self;
        let keepers = self.keepers.iter().map(|&id| id.into()).collect();
        SavedVotes { incarnation, original, ranges: ranges.collect(), keepers, unsigned }
    }

    /// The folder is a copy. Its original may go on voting, so this peer must not count as that.
    pub(in crate::store) fn disown(&mut self) {
        let incarnation = std::mem::take(&mut self.incarnation);
        if incarnation != 0 {
            self.original = Some(Original { incarnation, epoch: self.promised(&[ALL_KEYS]) });
        }
    }

    /// Whether this peer has ever been in a world.
    pub(in crate::store) fn has_past(&self) -> bool {
        self.incarnation != 0 || self.original.is_some()
    }

    /// The latest epoch that it has promised for any of these keys.
    pub(in crate::store) fn promised(&self, keys: &[Keys]) -> u64 {
        self.all_of(keys).map(|vote| vote.promised).max().unwrap_or(0)
    }

    /// Whether a key is without its trunk, as far as this peer has been told.
    pub(in crate::store) fn has_outage(&self, key: Id) -> bool {
        self.at(key).is_none_or(|vote| vote.outage.is_some() || vote.root.is_none())
    }

    pub(in crate::store) fn vouches_for(&self, key: Id) -> bool {
        self.at(key).is_some_and(|vote| vote.vouches)
    }

    /// Whether any key was without its trunk when this peer last heard of it.
    pub(in crate::store) fn misses_a_trunk(&self) -> bool {
        self.iter().any(|(_, vote)| vote.outage.is_some())
    }

    /// Whether a vote's configuration names this peer or its original.
    pub(in crate::store) fn is_named(&self, vote: &Vote) -> bool {
        let own = [Some(self.incarnation), self.original.map(|original| original.incarnation)];
        let mut peers = vote.configuration.iter().flat_map(|it| peers_of(it));
        peers.any(|voter| own.contains(&Some(voter.incarnation)))
    }

    /// Whether so many ranges can be added, each of which may split the two at its ends.
    pub(in crate::store) fn has_room_for(&self, ranges: usize) -> bool {
        self.ranges.len() + 2 * ranges <= MAX_RANGES
    }

    pub(in crate::store) fn iter(&self) -> impl Iterator<Item = (&Keys, &Vote)> {
        self.ranges.iter()
    }

    pub(in crate::store) fn at(&self, key: Id) -> Option<&Vote> {
        self.ranges.get(&key.into())
    }

    pub(in crate::store) fn within<'a>(
        &'a self,
        keys: &'a Keys,
    ) -> impl Iterator<Item = (Keys, &'a Vote)> {
        self.ranges.overlapping(keys).map(|(part, vote)| (overlap(part, keys), vote))
    }

    pub(in crate::store) fn all_of<'a>(
        &'a self,
        keys: &'a [Keys],
    ) -> impl Iterator<Item = &'a Vote> {
        keys.iter().flat_map(|keys| self.ranges.overlapping(keys)).map(|(_, vote)| vote)
    }

    /// Returns whether that has changed anything.
    pub(in crate::store) fn change(&mut self, keys: &Keys, change: impl Fn(&mut Vote)) -> bool {
        let changed = self.within(keys).filter_map(|(part, old)| {
            let mut new = old.clone();
            change(&mut new);
            (new != *old).then_some((part, new))
        });
        let changed: Vec<_> = changed.collect();
        let any = !changed.is_empty();
        self.ranges.extend(changed);
        any
    }
}

impl Vote {
    pub(in crate::store) fn range(&self, keys: Keys) -> Range {
        Range { keys, configuration: self.configuration.clone(), outage: self.outage }
    }

    pub(in crate::store) fn lose_root(&mut self, now: Time) {
        if self.root.take().is_some() {
            self.outage = self.outage.map(|outage| outage.as_of(now));
        }
    }

    /// Otherwise the next outage would count from the start of this one, and skip the wait.
    pub(in crate::store) fn forget_lapsed_outage(&mut self, now: Time) {
        self.outage.take_if(|outage| self.root.is_none() && outage.at + LAPSE <= now);
    }

    /// A proposal replaces anything. What a root without the trunk passes on may only bring the
    /// same line up to date.
    pub(in crate::store) fn accept(&mut self, range: &Range) {
        let is_news = match (&self.configuration, &range.configuration) {
            (_, None) => false,
            (Some(old), Some(new)) if range.outage.is_some() => {
                old.line == new.line && ballot(old) < ballot(new)
            }
            _ => true,
        };
        if is_news {
            self.configuration.clone_from(&range.configuration);
        }
        self.outage = range.outage;
    }
}
