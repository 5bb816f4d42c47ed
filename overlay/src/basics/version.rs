//! The version of a game, and which others it plays with.

use std::{
    fmt,
    ops::{Bound, RangeBounds},
};

use palmier_proto::overlay as wire;

/// A range of a game's versions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Versions {
    oldest: u32,
    newest: u32,
}

impl Versions {
    /// Those within a range, such as `3..` or `2..=4`.
    pub fn new(range: impl RangeBounds<u32>) -> Self {
        let oldest = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        match range.end_bound() {
            Bound::Included(&newest) => Self { oldest, newest },
            Bound::Excluded(0) => Self { oldest: 1, newest: 0 },
            Bound::Excluded(after) => Self { oldest, newest: after - 1 },
            Bound::Unbounded => Self { oldest, newest: u32::MAX },
        }
    }

    pub(crate) fn contains(self, version: u32) -> bool {
        (self.oldest..=self.newest).contains(&version)
    }
}

impl Default for Versions {
    fn default() -> Self {
        Self::new(..)
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { oldest: 0, newest: u32::MAX } => f.write_str("any"),
            Self { oldest, newest: u32::MAX } => write!(f, "{oldest}.."),
            Self { oldest, newest } if oldest == newest => write!(f, "{oldest}"),
            Self { oldest, newest } => write!(f, "{oldest}..={newest}"),
        }
    }
}

/// One game or several: which versions they are, and which all of them play with.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Games {
    are: Versions,
    accept: Versions,
}

impl Default for Games {
    fn default() -> Self {
        Self::one(0, Versions::default())
    }
}

impl Games {
    pub(crate) fn one(version: u32, accept: Versions) -> Self {
        Self { are: Versions::new(version..=version), accept }
    }

    pub(crate) fn and(self, other: Self) -> Self {
        let (Self { are: a, accept: b }, Self { are: c, accept: d }) = (self, other);
        Self {
            are: Versions::new(a.oldest.min(c.oldest)..=a.newest.max(c.newest)),
            accept: Versions::new(b.oldest.max(d.oldest)..=b.newest.min(d.newest)),
        }
    }

    /// A version of these and one of the others that do not play together, if there are such.
    pub(crate) fn clash(self, other: Self) -> Option<(u32, u32)> {
        let refuses = |by: Self, it: Self| {
            let too_old = it.are.oldest < by.accept.oldest;
            let too_new = it.are.newest > by.accept.newest;
            let old = too_old.then_some((by.are.newest, it.are.oldest));
            old.or(too_new.then_some((by.are.oldest, it.are.newest)))
        };
        refuses(self, other).or(refuses(other, self).map(|(theirs, ours)| (ours, theirs)))
    }

    pub(crate) fn from_wire(wire: Option<wire::Versions>) -> Self {
        let wire::Versions { lowest, highest, oldest, newest } = wire.unwrap_or_default();
        let accept = Versions::new(oldest..=newest.unwrap_or(u32::MAX));
        Self { are: Versions::new(lowest..=highest), accept }
    }

    pub(crate) fn to_wire(self) -> Option<wire::Versions> {
        let Self { are, accept: Versions { oldest, newest } } = self;
        let newest = Some(newest).filter(|&newest| newest != u32::MAX);
        let wire = wire::Versions { lowest: are.oldest, highest: are.newest, oldest, newest };
        (self != Self::default()).then_some(wire)
    }
}
