//! What must be true, worked out from nothing but the requests made and the faults injected.

mod objects;
pub(crate) mod octree;
pub(crate) mod structure;
mod updates;
mod views;

use std::fmt;

use anyhow::{Context, Result};

use self::{objects::Objects, updates::Updates};
pub(crate) use self::{
    objects::{Item, Reading},
    views::{Sight, Thing, Views},
};

/// Few groups and objects, so that peers contend for them.
pub(crate) const GROUPS: [&str; 3] = ["north", "east", "south"];
pub(crate) const OBJECTS: [&str; 3] = ["door", "chest", "well"];

/// One run of a peer, from its start to its exit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Life {
    pub(crate) peer: usize,
    /// Counted over all peers.
    pub(crate) serial: usize,
}

impl fmt::Display for Life {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "peer {} (run {})", self.peer, self.serial)
    }
}

pub(crate) struct Model {
    pub(super) updates: Updates,
    pub(super) objects: Objects,
    pub(super) views: Views,
}

impl Model {
    /// Under `gentle` faults there is no excuse for a branch, or for a gap in a living peer's
    /// key updates.
    pub(super) fn new(gentle: bool) -> Self {
        Self {
            updates: Updates::new(gentle),
            objects: Objects::new(gentle),
            views: Views::default(),
        }
    }
}

pub(crate) fn group_index(name: &str) -> Result<usize> {
    let index = GROUPS.iter().position(|&group| group == name);
    index.with_context(|| format!("it heard of a group {name:?} that nobody named"))
}
