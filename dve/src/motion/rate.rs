//! How closely an observer follows an entity.

use std::time::Duration;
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
