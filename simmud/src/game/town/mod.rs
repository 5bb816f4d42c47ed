//! A crowd in one square, played as a game would play it: with default settings, frame by frame.

mod citizen;
mod walk;

use std::time::Duration;

pub(super) use citizen::Citizen;
use palmier::Protocol;

use crate::measure::State;

/// The time between two frames.
pub(crate) const FRAME: Duration = Duration::from_micros(33_334);

/// The options of the scenario.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Town {
    /// Metres a side.
    pub(crate) size: f64,
    /// The projectiles of each player in a second.
    pub(crate) shots: u32,
    pub(crate) monsters: u32,
}

impl Town {
    /// The protocol of players and monsters.
    pub(crate) fn walkers() -> Protocol<State> {
        Protocol::new("walker")
    }

    /// The square's diagonal.
    pub(crate) fn sight(self) -> f64 {
        self.size * std::f64::consts::SQRT_2
    }

    pub(super) fn entries(self) -> Vec<(&'static str, String)> {
        let Self { size, shots, monsters } = self;
        let numbers = [("size", size), ("shots", shots.into()), ("monsters", monsters.into())];
        numbers.map(|(name, number)| (name, number.to_string())).into()
    }
}
