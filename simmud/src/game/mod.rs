//! What players do. The same code plays in the simulator and on real peers.

mod broadcast;
mod events;
mod filter;
mod fish;
mod map;
mod meter;
mod player;
mod simmud;
mod stamp;
mod town;
mod trace;

use std::{ops::Range, time::Duration};

pub(crate) use events::{Action, ActionEvent, Area, STEP, STEPS, Sending, Square, USER_SIGHT};
pub(crate) use filter::{Filter, FilterName, Shown};
pub(crate) use fish::Sea;
pub(crate) use map::Map;
pub(crate) use meter::Meter;
use palmier::{Entity, Error, Object, Seen, Time, World};
pub(crate) use player::{Player, group_name};
pub(crate) use simmud::Rules;
pub(crate) use stamp::Stamp;
pub(crate) use town::{FRAME, Town};
pub(crate) use trace::Trace;

use crate::{
    measure::{Author, Body, Item},
    random::Stream,
};

/// One player's part in a scenario. It acts through its [`Player`], which records what it does.
pub(crate) trait Script {
    /// The time between its ticks.
    fn period(&self) -> Duration;

    /// Sets up its peer, before that has joined.
    fn prepare(&self, _world: &World) -> Result<(), Error> {
        Ok(())
    }

    fn tick(&mut self, player: &mut Player, meter: &mut Meter);

    /// The truth about one of its entities at this moment. Their slots count from 0.
    fn body(&self, _slot: u32, _meter: &Meter) -> Option<Body> {
        None
    }

    /// What its entities see by.
    fn filter(&self) -> Option<&dyn Filter> {
        None
    }

    /// The same, if it hears the player's groups or may have to withdraw.
    fn filter_mut(&mut self) -> Option<&mut dyn Filter> {
        None
    }

    /// Lets a person steer it for a moment, if it can be steered. `heading` has any length.
    fn steer(&mut self, _heading: [f32; 2], _now: Time) -> bool {
        false
    }

    /// An object of the player's group has changed, or is new to it.
    fn saw(&mut self, _item: Item, _object: &Object, _meter: &Meter) {}

    /// One of its writes was confirmed.
    fn wrote(&mut self, _item: Item, _object: (u64, &[u8]), _meter: &Meter) {}

    /// Its peer, whose player is `author`, has adopted an entity.
    fn adopt(&mut self, _seen: &Seen, _author: Author, _meter: &mut Meter) {}

    /// Its peer has yielded one.
    fn give_up(&mut self, _entity: Entity, _author: Author, _meter: &mut Meter) {}
}

/// A workload. It has *parts*, numbered from 0, and a peer that replaces another takes over its part.
pub(crate) enum Scenario {
    SimMud(Rules),
    Broadcast,
    Fish(Sea),
    Trace(Trace),
    Events(Square),
    Town(Town),
}

impl Scenario {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::SimMud(_) => "simmud",
            Self::Broadcast => "broadcast",
            Self::Fish(_) => "fish",
            Self::Trace(_) => "trace",
            Self::Events(_) => "events",
            Self::Town(_) => "town",
        }
    }

    /// Its options, as the report lists them.
    pub(crate) fn entries(&self) -> Vec<(&'static str, String)> {
        match self {
            Self::SimMud(rules) => rules.entries(),
            Self::Broadcast => Vec::new(),
            Self::Fish(sea) => sea.entries(),
            Self::Trace(trace) => trace.entries(),
            Self::Events(square) => square.entries(),
            Self::Town(town) => town.entries(),
        }
    }

    /// How many of the first players it cannot do without. Faults spare them.
    pub(crate) fn essential(&self) -> usize {
        matches!(self, Self::Broadcast).into()
    }

    /// How far its entities see, if what they show is judged.
    pub(crate) fn sight(&self) -> Option<f64> {
        match self {
            Self::SimMud(rules) => rules.tiers.then_some(simmud::SIGHT),
            Self::Broadcast | Self::Events(_) => None,
            Self::Fish(_) => Some(fish::SIGHT),
            Self::Trace(trace) => Some(trace.setting.sight),
            Self::Town(town) => Some(town.sight()),
        }
    }

    /// Whether players publish their updates to groups, where each can be followed.
    pub(crate) fn publishes(&self) -> bool {
        match self {
            Self::SimMud(rules) => !rules.tiers,
            Self::Broadcast => true,
            Self::Events(_) | Self::Town(_) => false,
            Self::Fish(Sea { filter, .. }) | Self::Trace(Trace { filter, .. }) => {
                *filter != FilterName::Tiers
            }
        }
    }

    /// The longest that it can be played.
    pub(crate) fn length(&self) -> Duration {
        if let Self::Trace(trace) = self { trace.length() } else { Duration::MAX }
    }

    /// When in the play a part's peer starts and leaves. No part starts before a lower one.
    pub(crate) fn life(&self, part: usize) -> Range<Duration> {
        if let Self::Trace(trace) = self { trace.life(part) } else { Duration::ZERO..Duration::MAX }
    }

    /// The script of a part, for the player with `index`.
    pub(crate) fn script(&self, part: usize, index: usize, seed: u64) -> Box<dyn Script> {
        let random = Stream::Script.of(seed, index);
        match self {
            Self::SimMud(rules) => Box::new(simmud::Bot::new(*rules, random)),
            Self::Broadcast => Box::new(broadcast::Part { speaks: part == 0 }),
            Self::Fish(sea) => Box::new(fish::Shoal::new(*sea, part, seed, random)),
            Self::Trace(trace) => Box::new(trace.replay(part)),
            Self::Events(_) => Box::new(events::Walker::new(random)),
            // A newcomer that takes over the first part finds the monsters in the world.
            Self::Town(town) => Box::new(town::Citizen::new(*town, index == 0, random)),
        }
    }
}
