//! Heger's zone, after sections 5.2.5 to 5.6 of his thesis: users walk, and objects fly past them.

mod action;
mod walker;

use std::time::Duration;

pub(crate) use action::{Action, ActionEvent, STEPS};
use clap::ValueEnum;
pub(super) use walker::Walker;

/// The side of the square in metres.
pub(super) const SIDE: f64 = 256.0;
/// How far a user sees.
pub(crate) const USER_SIGHT: f64 = 64.0;
/// The time between two moves of a user or an object.
pub(crate) const STEP: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Sending {
    /// Each move and each effect is an event of its own
    Single,
    /// A whole action is one continuous event
    Continuous,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Area {
    /// A peer gets its copy just before a step touches it
    Minimum,
    /// All whom any step would touch get theirs at once
    Maximum,
}

/// The options of the scenario.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Square {
    /// Heger's action type, from 1 to 4.
    pub(crate) action: u8,
    pub(crate) send: Sending,
    pub(crate) area: Area,
}

impl Square {
    pub(super) fn entries(self) -> Vec<(&'static str, String)> {
        let mut entries = vec![("action", self.action.to_string()), ("send", name(&self.send))];
        entries.extend((self.send == Sending::Continuous).then(|| ("area", name(&self.area))));
        entries
    }
}

fn name(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}
