//! How values that change with time are predicted, sent and shown.

mod bits;
mod delta;
mod history;
pub(crate) mod patch;
mod playback;
mod pose;
mod track;
mod transit;

use std::time::Duration;

pub(crate) use self::{
    bits::{Reader, Writer},
    delta::{Delta, Precision},
    history::Mover,
    playback::{Drawn, Playback, Sample},
    pose::Pose,
    track::{ReplicatedState, Track, seconds},
    transit::Transit,
};

/// How observers guess where an entity is between two updates. The better the guess, the fewer
/// updates are sent. The same goes for its other values, and for a steady turn.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Prediction {
    /// It is where it was last reported. For things that move in steps.
    Hold,
    /// It goes straight on at its last velocity: first-order dead reckoning.
    #[default]
    Linear,
    /// It follows a parabola fitted to its recent positions. For things that turn or fall.
    Fitted,
}

/// How closely an observer follows an entity. An update is sent when the observers'
/// prediction is off by more than a tolerance, when the state changes, and when motion ends.
#[derive(Debug, Clone, Copy, PartialEq)]
#[must_use]
pub struct Rate {
    pub(crate) distance: f64,
    pub(crate) interval: Duration,
    pub(crate) angle: f64,
    pub(crate) value: f64,
    /// Whether it loosens for those in a crowd that are further away.
    pub(crate) perspective: bool,
}

impl Rate {
    /// Tolerates an error of `distance` metres, and sends at most once in an `interval`.
    pub const fn new(distance: f64, interval: Duration) -> Self {
        Self { distance, interval, angle: 0.05, value: 0.01, perspective: false }
    }

    /// Tolerates this error of orientation, in radians. The default is 0.05.
    pub const fn angle(self, radians: f64) -> Self {
        Self { angle: radians, ..self }
    }

    /// Tolerates this error in each of the entity's other values. The default is 0.01.
    pub const fn value(self, error: f64) -> Self {
        Self { value: error, ..self }
    }

    /// Those of distance, angle and value.
    pub(crate) fn tolerances(self) -> [f64; 3] {
        [self.distance, self.angle, self.value]
    }
}
