//! What players do. The same code plays in the simulator and on real peers.

mod broadcast;
mod meter;
mod player;
mod simmud;
mod stamp;

use std::time::Duration;

pub(crate) use meter::Meter;
use palmier::Object;
pub(crate) use player::{Player, group_name};
pub(crate) use simmud::Rules;
pub(crate) use stamp::Stamp;

use crate::{measure::Item, random::Random};

/// One player's part in a scenario. It acts through its [`Player`], which keeps the books.
pub(crate) trait Script {
    /// The time between its ticks.
    fn period(&self) -> Duration;

    fn tick(&mut self, player: &mut Player, meter: &mut Meter);

    /// An object of the player's group has changed, or is new to it.
    fn saw(&mut self, _item: Item, _object: &Object, _meter: &Meter) {}

    /// One of its writes was confirmed.
    fn wrote(&mut self, _item: Item, _object: (u64, &[u8]), _meter: &Meter) {}
}

/// A workload.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Scenario {
    SimMud(Rules),
    Broadcast,
}

impl Scenario {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::SimMud(_) => "simmud",
            Self::Broadcast => "broadcast",
        }
    }

    /// Its options, as the report lists them.
    pub(crate) fn entries(self) -> Vec<(&'static str, String)> {
        match self {
            Self::SimMud(rules) => rules.entries(),
            Self::Broadcast => Vec::new(),
        }
    }

    /// How many of the first players it cannot do without. Faults spare them.
    pub(crate) fn essential(self) -> usize {
        match self {
            Self::SimMud(_) => 0,
            Self::Broadcast => 1,
        }
    }

    /// The part of the player with `index`.
    pub(crate) fn script(self, index: usize, random: Random) -> Box<dyn Script> {
        match self {
            Self::SimMud(rules) => Box::new(simmud::Bot::new(rules, random)),
            Self::Broadcast => Box::new(broadcast::Part { speaks: index == 0 }),
        }
    }
}
