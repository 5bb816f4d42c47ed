//! The keys that Palmier keeps for its own use.

use palmier_overlay::{Id, Overlay};

use crate::{core::Core, space::Cell};

/// What such a key stands for.
#[derive(Clone, Copy)]
pub(crate) enum Reserved<'a> {
    /// The directory's listing of the entities with this name.
    Name(&'a str),
    /// One of the groups of deeds.
    Deeds(u64),
    Zone(&'a str),
    Cell(Cell),
}

impl Reserved<'_> {
    /// It is made like a group's, from a name that begins with a byte which UTF-8 never has.
    pub(crate) fn key(self, overlay: &Overlay) -> Id {
        let key = |first: u8, rest: &[u8]| Core::key(overlay, [&[first], rest].concat());
        match self {
            Self::Name(name) => key(0xfc, name.as_bytes()),
            Self::Deeds(number) => key(0xfd, &number.to_be_bytes()),
            Self::Zone(zone) => key(0xfe, zone.as_bytes()),
            Self::Cell(cell) => key(0xff, &cell.path().to_be_bytes()),
        }
    }
}
