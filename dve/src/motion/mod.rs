//! How values that change with time are predicted, sent and shown.

mod blend;
mod history;
mod patch;
mod stream;
mod track;

use std::time::Duration;

pub(crate) use self::{
    blend::Blend,
    history::Mover,
    stream::{ReplicatedState, Stream},
    track::{Pose, Track, seconds},
};

/// How observers guess where an entity is between two updates. The better the guess, the fewer
/// updates are sent. The same goes for its orientation and its other values.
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

/// How closely one of an entity's feeds follows it. An update is sent when the observers'
/// prediction is off by more than a tolerance, when the state changes, and when motion ends.
#[derive(Debug, Clone, Copy, PartialEq)]
#[must_use]
pub struct Rate {
    pub(crate) distance: f64,
    pub(crate) interval: Duration,
    pub(crate) angle: f64,
    pub(crate) value: f64,
}

impl Rate {
    /// Tolerates an error of `distance` metres, and sends at most once in an `interval`.
    pub const fn new(distance: f64, interval: Duration) -> Self {
        Self { distance, interval, angle: 0.05, value: 0.01 }
    }

    /// Tolerates this error of orientation, in radians. The default is 0.05.
    pub const fn angle(self, radians: f64) -> Self {
        Self { angle: radians, ..self }
    }

    /// Tolerates this error in each of the entity's other values. The default is 0.01.
    pub const fn value(self, error: f64) -> Self {
        Self { value: error, ..self }
    }
}
