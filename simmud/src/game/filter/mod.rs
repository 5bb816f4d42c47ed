//! The ways in which entities learn of each other, as Abrams compared them.

mod grid;
mod groups;
mod heard;
mod tiers;
mod update;

use glam::DVec3;
use palmier::{Time, World};

use self::{groups::Groups, tiers::Tiers};
use super::{Meter, Player};
use crate::measure::{Body, Tag};

/// An update is due when the others' prediction is off by more than this many metres.
const THRESHOLD: f64 = 1.0;
/// The side of a region in metres.
pub(super) const REGION: f64 = 500.0;

/// An entity as an observer would draw it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Shown {
    pub(crate) tag: Tag,
    pub(crate) position: DVec3,
    pub(crate) velocity: DVec3,
}

/// Makes one peer's entities known, and finds what they see. They are numbered by *slots* from 0.
pub(crate) trait Filter {
    /// Says where an entity is now, and whether it has jumped there. The first call spawns it.
    fn place(
        &mut self,
        slot: u32,
        body: Body,
        jumped: bool,
        player: &mut Player,
        meter: &mut Meter,
    );

    /// Ends a tick in which every entity was placed.
    fn settle(&mut self, _player: &mut Player, _meter: &mut Meter) {}

    /// The others of its species that an entity sees.
    fn visible(&self, slot: u32, world: &World, now: Time) -> Vec<Shown>;

    /// Takes a message of one of the player's groups.
    fn hear(&mut self, _data: &[u8], _now: Time) {}

    /// Despawns every entity, before the peer leaves.
    fn withdraw(&mut self, player: &mut Player, meter: &mut Meter);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum FilterName {
    /// Everybody gets every update
    Broadcast,
    /// One group for each region
    Regions,
    /// Three-tier interest
    Tiers,
}

impl FilterName {
    pub(super) fn entry(self) -> (&'static str, String) {
        let name = match self {
            Self::Broadcast => "broadcast",
            Self::Regions => "regions",
            Self::Tiers => "tiers",
        };
        ("filter", name.into())
    }

    pub(super) fn start(self, setting: Setting) -> Box<dyn Filter> {
        match self {
            Self::Broadcast => Box::new(Groups::new(setting, f64::INFINITY)),
            Self::Regions => Box::new(Groups::new(setting, REGION)),
            Self::Tiers => Box::new(Tiers::new(setting)),
        }
    }
}

/// What a game knows of its world in advance, and may tell a filter.
#[derive(Debug, Clone, Copy)]
pub(super) struct Setting {
    pub(super) sight: f64,
    /// The usual top speed of an entity.
    pub(super) speed: f64,
    /// The lowest and the highest corner.
    pub(super) bounds: [DVec3; 2],
}
