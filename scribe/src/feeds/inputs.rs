//! What the program asks of a feed, and what it puts into one.

use bytes::Bytes;
use palmier_proto::feeds::Filter;

use crate::Keep;

/// What a feed stands for, and what is wanted of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Source {
    pub(crate) name: Bytes,
    pub(super) filter: Sieve,
}

impl Source {
    /// The ring member that owns the feed's key. `name`, of up to 256 bytes, tells it what the key
    /// stands for.
    pub fn key(name: Bytes) -> Self {
        Self { name, filter: Sieve::default() }
    }

    /// Asks only for the items that a sieve passes. The others then need not travel this way.
    #[must_use]
    pub fn through(self, sieve: Sieve) -> Self {
        Self { filter: sieve, ..self }
    }
}

/// A value for one of the numbered places in a feed's table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Item {
    pub(super) number: u64,
    pub(crate) value: Bytes,
    pub(super) keep: Keep,
    pub(super) marks: Option<u64>,
}

impl Item {
    /// An item that all followers get.
    pub fn new(number: u64, value: Bytes, keep: Keep) -> Self {
        Self { number, value, keep, marks: None }
    }

    /// Sends it only to the followers whose [`Sieve`] passes these bits. One that held the item and
    /// no longer wants it gets this value, and drops it.
    #[must_use]
    pub fn marked(self, marks: u64) -> Self {
        Self { marks: Some(marks), ..self }
    }
}

/// Passes the items whose [marks](crate::Item::marked) have some bits and lack others, and all
/// items without marks. A follower may get more than its sieve passes, and never gets less.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sieve {
    with: u64,
    without: u64,
}

impl Sieve {
    /// Passes marks that have all bits of `with` and none of `without`. The default passes all.
    pub fn new(with: u64, without: u64) -> Self {
        Self { with, without }
    }

    /// Whether it passes these marks.
    pub fn passes(self, marks: u64) -> bool {
        marks & self.with == self.with && marks & self.without == 0
    }

    /// The finest sieve that passes all that either does.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self { with: self.with & other.with, without: self.without & other.without }
    }

    /// Whether it passes all that `other` does.
    pub fn covers(self, other: Self) -> bool {
        self.or(other) == self
    }

    pub(super) fn admits(self, marks: Option<u64>) -> bool {
        marks.is_none_or(|marks| self.passes(marks))
    }

    pub(super) fn decode(filter: Option<Filter>) -> Self {
        filter.map(|Filter { with, without }| Self { with, without }).unwrap_or_default()
    }

    pub(super) fn encode(self) -> Option<Filter> {
        (self != Self::default()).then_some(Filter { with: self.with, without: self.without })
    }
}
