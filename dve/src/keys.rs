//! The keys of groups, and those that Palmier keeps for its own use.

use palmier_overlay::{Id, Overlay};

use crate::{
    hash::FileHash,
    space::{Cell, Layer},
};

/// A group's key: the hash of the world's name, behind its length, and the group's.
pub(crate) fn group_key(world: &str, group: &[u8]) -> Id {
    Id::hash(&[&(world.len() as u32).to_be_bytes(), world.as_bytes(), group].concat())
}

pub(crate) fn key_of(overlay: &Overlay, group: &str) -> Id {
    group_key(&overlay.config().world, group.as_bytes())
}

/// What such a key stands for.
#[derive(Clone, Copy)]
pub(crate) enum Reserved<'a> {
    /// The directory's listing of the entities with this name.
    Name(&'a str),
    /// One of the groups of ownership records.
    Records(u64),
    /// The group that holds a trade's decision.
    Trade(Id),
    Zone(&'a str),
    /// One of a file's trackers.
    File(FileHash, u8),
    Cell(Cell),
}

impl Reserved<'_> {
    /// It is made like a group's, from a name that begins with a byte which UTF-8 never has.
    pub(crate) fn key(self, overlay: &Overlay) -> Id {
        self.key_in(&overlay.config().world)
    }

    pub(crate) fn key_in(self, world: &str) -> Id {
        let key = |first: u8, rest: &[u8]| group_key(world, &[&[first], rest].concat());
        match self {
            Self::File(hash, tracker) => key(0xfb, &[&hash.to_bytes()[..], &[tracker]].concat()),
            Self::Trade(id) => key(0xfa, &u128::from(id).to_be_bytes()),
            Self::Name(name) => key(0xfc, name.as_bytes()),
            Self::Records(number) => key(0xfd, &number.to_be_bytes()),
            Self::Zone(zone) => key(0xfe, zone.as_bytes()),
            // An instance has a dozen cells above its own. With one root, they tell each other for free.
            Self::Cell(cell) if cell.layer() != Layer::MAIN && cell.depth() < Cell::DISTRICT => {
                let [high, low] =
                    [cell.ancestor(0), cell].map(|it| u128::from(key(0xff, &it.name())));
                (high >> 64 << 64 | low >> 64).into()
            }
            Self::Cell(cell) => key(0xff, &cell.name()),
        }
    }
}
