//! Ranges of keys, and the configurations that say who holds their trunk.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use palmier_overlay::{Id, Malformed, Overlay, Time};
use palmier_proto::{
    store as wire,
    store::{Configuration, Voter},
};

/// The most peers in any list of a configuration.
const MAX_LISTED: usize = 32;

/// It does not wrap around the ring.
pub(super) type Keys = RangeInclusive<u128>;

pub(super) const ALL_KEYS: Keys = 0..=u128::MAX;

/// The keys that this peer owns as a member: one range, or two where they wrap.
pub(super) fn owned(overlay: &Overlay) -> Vec<Keys> {
    let (me, leaves) = (overlay.id(), overlay.leaf_set());
    let (Some(&after), Some(&before)) = (leaves.first(), leaves.last()) else {
        return vec![ALL_KEYS];
    };
    // The last key on the way from one peer to the next that belongs to the first.
    let border = |from: Id, to: Id| {
        let gap = u128::from(to).wrapping_sub(from.into());
        u128::from(from).wrapping_add((gap - u128::from(to < from)) / 2)
    };
    let (first, last) = (border(before, me).wrapping_add(1), border(me, after));
    if first <= last { vec![first..=last] } else { vec![0..=last, first..=u128::MAX] }
}

pub(super) fn contains(ranges: &[Keys], key: Id) -> bool {
    ranges.iter().any(|keys| keys.contains(&key.into()))
}

pub(super) fn overlap(one: &Keys, other: &Keys) -> Keys {
    *one.start().max(other.start())..=*one.end().min(other.end())
}

pub(super) fn ids(keys: &Keys) -> RangeInclusive<Id> {
    Id::from(*keys.start())..=Id::from(*keys.end())
}

pub(super) fn id_of(voter: &Voter) -> Id {
    voter.id.unwrap_or_default().into()
}

/// Of two configurations in one line, the one with the later ballot counts.
pub(super) fn ballot(configuration: &Configuration) -> (u64, u64) {
    (configuration.epoch, configuration.step)
}

/// All the peers that a configuration names.
pub(super) fn peers_of(configuration: &Configuration) -> impl Iterator<Item = &Voter> {
    configuration.voters.iter().chain(&configuration.former).chain(&configuration.replicas)
}

/// The time for which some keys have been without their trunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Outage {
    /// Its age `at` the last news of it. It may have begun before this peer's clock did.
    age: Duration,
    pub(super) at: Time,
    /// Whether the wait for the trunk is over.
    pub(super) branched: bool,
}

impl Outage {
    pub(super) fn new(now: Time) -> Self {
        Self { age: Duration::ZERO, at: now, branched: false }
    }

    /// When it will be so old.
    pub(super) fn reaches(self, age: Duration) -> Time {
        self.at + age.saturating_sub(self.age)
    }

    pub(super) fn age(self, now: Time) -> Duration {
        self.age.saturating_add(now - self.at)
    }

    /// The same, known to have lasted until now.
    pub(super) fn as_of(self, now: Time) -> Self {
        Self { age: self.age(now), at: now, ..self }
    }
}

/// What one peer tells another of some keys.
#[derive(Clone)]
pub(super) struct Range {
    pub(super) keys: Keys,
    pub(super) configuration: Option<Arc<Configuration>>,
    pub(super) outage: Option<Outage>,
}

impl Range {
    pub(super) fn decode(range: wire::Range, now: Time) -> Result<Self, Malformed> {
        let keys = Id::required(range.first)?.into()..=Id::required(range.last)?.into();
        let is_sound = |it: &Configuration| {
            let lists = [&it.voters, &it.former, &it.replicas];
            it.line != 0 && !it.voters.is_empty() && lists.iter().all(|it| it.len() <= MAX_LISTED)
        };
        if keys.is_empty() || !range.configuration.iter().all(is_sound) {
            return Err(Malformed("a range is empty, or names too few or too many peers"));
        }
        let outage = range.outage.map(|wire::Outage { age_ms, branched }| Outage {
            age: Duration::from_millis(age_ms),
            at: now,
            branched,
        });
        Ok(Self { keys, configuration: range.configuration.map(Into::into), outage })
    }

    pub(super) fn encode(&self, now: Time) -> wire::Range {
        let outage = |it: Outage| wire::Outage {
            age_ms: it.age(now).as_millis().try_into().unwrap_or(u64::MAX),
            branched: it.branched,
        };
        wire::Range {
            first: Some(Id::from(*self.keys.start()).into()),
            last: Some(Id::from(*self.keys.end()).into()),
            configuration: self.configuration.as_deref().cloned(),
            outage: self.outage.map(outage),
            promised: 0,
        }
    }
}

pub(super) fn decode_all(ranges: Vec<wire::Range>, now: Time) -> Result<Vec<Range>, Malformed> {
    ranges.into_iter().map(|range| Range::decode(range, now)).collect()
}
