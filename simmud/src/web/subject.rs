//! Where the live view meets what it shows.

use std::collections::BTreeSet;

use palmier::{Id, World};
use serde::Serialize;

use crate::game::{Map, group_name};

/// A peer knows groups only by their keys, so the names of this many regions are tried.
const GUESSED_REGIONS: u32 = 64;

/// The peers of this process, and what a person can do to them. An error is for that person.
pub(crate) trait Subject {
    fn worlds(&self) -> Vec<&World>;

    /// What there is to see beyond the peers' own state, with one of them and one group in focus.
    fn scene(&self, focus: &World, group: Option<&str>) -> Scene;

    /// Has a peer's player walk along `heading` for a moment.
    fn steer(&mut self, _peer: Id, _heading: [f32; 2]) -> Result<(), &'static str> {
        Err("This peer has no player.")
    }

    /// Has a peer crash before the next request is answered.
    fn kill(&mut self, _peer: Id) -> Result<(), &'static str> {
        Err("Only the peers of a swarm can be killed.")
    }
}

#[derive(Default)]
pub(crate) struct Scene {
    /// What the process is doing, in words.
    pub(crate) phase: String,
    pub(crate) can_steer: bool,
    pub(crate) can_kill: bool,
    pub(crate) map: Option<Map>,
    pub(crate) figures: Vec<Figure>,
    /// Where the focused player would draw those that it sees.
    pub(crate) seen: Vec<[f64; 2]>,
    pub(crate) groups: BTreeSet<String>,
    /// The group that was asked for, or else one of the focused peer's.
    pub(crate) group: Option<String>,
    /// Whether all its members hang on the owner of its key, where that can be judged.
    pub(crate) whole: Option<bool>,
    pub(crate) repair: Option<Repair>,
}

/// A player or another entity, on the ground.
pub(crate) struct Figure {
    pub(crate) peer: Id,
    pub(crate) slot: u32,
    pub(crate) position: [f64; 2],
}

/// What has come of the last kill.
#[derive(Clone, Serialize)]
pub(crate) struct Repair {
    pub(crate) victim: String,
    /// Until every leaf set and every tree was right again, or until now.
    pub(crate) seconds: f64,
    pub(crate) done: bool,
}

/// One peer without a player.
pub(crate) struct Alone<'a>(pub(crate) &'a World);

impl Subject for Alone<'_> {
    fn worlds(&self) -> Vec<&World> {
        vec![self.0]
    }

    fn scene(&self, world: &World, group: Option<&str>) -> Scene {
        let regions = (0..GUESSED_REGIONS).map(group_name);
        let groups: BTreeSet<_> = regions.filter(|name| world.tree(name).is_some()).collect();
        Scene {
            phase: if world.status().joined { "in the world" } else { "waiting to join" }.into(),
            group: group.map(String::from).or_else(|| groups.first().cloned()),
            groups,
            ..Scene::default()
        }
    }
}
