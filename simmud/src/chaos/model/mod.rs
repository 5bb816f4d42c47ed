//! What must be true, worked out from nothing but the requests made and the faults injected.

mod courses;
pub(crate) mod event_cells;
mod events;
mod listeners;
mod monsters;
mod names;
mod objects;
pub(crate) mod octree;
mod scope;
pub(crate) mod structure;
mod timeline;
mod updates;
mod views;

use std::{collections::BTreeSet, fmt};

use anyhow::{Context, Result};

use self::{
    courses::Courses,
    events::Events,
    listeners::{ListenerId, Listeners},
    monsters::Monsters,
    objects::Objects,
    timeline::Timeline,
    updates::Updates,
};
pub(crate) use self::{
    courses::Sweep,
    names::Search,
    objects::{Intent, Item, Reading, Value},
    scope::{Filter, Payload, Scope, TOPICS},
    timeline::Moment,
    views::{EntitySpec, InterestSpec, Views},
};

/// Few groups and objects, so that peers contend for them.
pub(crate) const GROUPS: [&str; 3] = ["north", "east", "south"];
pub(crate) const OBJECTS: [&str; 3] = ["door", "chest", LIST];
/// Writes to this one append by compare-and-set, so that its value shows which took effect.
pub(crate) const LIST: &str = "list";

/// One run of a peer, from its start to its exit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Incarnation {
    pub(crate) peer: usize,
    /// Counted over all peers.
    pub(crate) serial: usize,
}

impl fmt::Display for Incarnation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "peer {} (run {})", self.peer, self.serial)
    }
}

/// What the faults so far can excuse.
#[derive(Default)]
pub(crate) struct Assumptions {
    /// Whether they always leave a majority in touch.
    pub(super) gentle: bool,
    /// Whether there has been cause for a second trunk: a promotion, a copied folder or a new founding.
    pub(super) may_fork: bool,
    /// Whether enough is deleted for deletes to be forgotten.
    pub(super) forgets: bool,
    /// Whether a peer with a folder is surely in reach of every root.
    pub(super) has_disk: bool,
    /// If nothing happens but that single peers are cut off: those that have been.
    pub(super) cut_off: Option<BTreeSet<usize>>,
    /// Whether each of those cuts so far ends within the wait for the trunk.
    pub(super) brief: bool,
}

impl Assumptions {
    /// Whether a peer has always been on the side that holds the trunks.
    pub(super) fn kept_majority(&self, peer: usize) -> bool {
        self.gentle || self.cut_off.as_ref().is_some_and(|cut_off| !cut_off.contains(&peer))
    }
}

pub(crate) struct Model {
    pub(super) assumed: Assumptions,
    pub(super) updates: Updates,
    pub(super) objects: Objects,
    pub(super) monsters: Monsters,
    pub(super) views: Views,
    pub(super) timeline: Timeline,
    pub(super) listeners: Listeners,
    pub(super) events: Events,
    pub(super) courses: Courses,
    /// The answers of the directory that were checked.
    pub(super) searches: u64,
}

impl Model {
    pub(super) fn new(assumed: Assumptions) -> Self {
        let (updates, (objects, monsters, views)) =
            (Updates::new(assumed.gentle), Default::default());
        let (timeline, (listeners, events, courses, searches)) =
            (Timeline::new(&assumed), Default::default());
        Self {
            assumed,
            updates,
            objects,
            monsters,
            views,
            timeline,
            listeners,
            events,
            courses,
            searches,
        }
    }
}

pub(crate) fn group_index(name: &str) -> Result<usize> {
    let index = GROUPS.iter().position(|&group| group == name);
    index.with_context(|| format!("it heard of a group {name:?} that nobody named"))
}
