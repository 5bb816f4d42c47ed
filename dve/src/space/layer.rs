//! Spaces that share their coordinates and nothing else.

use palmier_overlay::Id;
use serde::{Deserialize, Serialize};

/// A space of its own, such as one instance of a dungeon. Entities, placed objects and areas of
/// effect are each in one layer, and are seen and heard only there.
///
/// A layer exists while it is used. Every call that takes one also takes its name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Layer(pub(crate) u64);

impl Layer {
    /// Where all is that has been given no other layer. Its name is empty.
    pub const MAIN: Self = Self(0);

    /// The layer with this name, which is the same on every peer.
    pub fn named(name: &str) -> Self {
        Self(if name.is_empty() { 0 } else { u128::from(Id::hash(name.as_bytes())) as u64 })
    }

    /// The number that it goes by, which is a hash of its name.
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// Undoes [`Layer::to_bits`].
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}

impl<T: AsRef<str>> From<T> for Layer {
    fn from(name: T) -> Self {
        Self::named(name.as_ref())
    }
}
