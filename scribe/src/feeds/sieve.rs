//! Which items of a feed a follower wants.

use palmier_proto::feeds as wire;

/// Passes the items whose [marks](crate::Item::marked) have some bits and lack others, and all items
/// without marks. A follower may get more than its sieve passes, and never gets less.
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

    pub(super) fn decode(sieve: Option<wire::Sieve>) -> Self {
        sieve.map(|wire::Sieve { with, without }| Self { with, without }).unwrap_or_default()
    }

    pub(super) fn encode(self) -> Option<wire::Sieve> {
        (self != Self::default()).then_some(wire::Sieve { with: self.with, without: self.without })
    }
}
