//! How a machine's own clock differs from the true time.

use rand::RngExt;

use crate::{Random, Time};

/// The most that a clock is ahead at the start, in microseconds: an hour.
const MAX_OFFSET: u64 = 3_600_000_000;
/// The most that it gains or loses.
const MAX_DRIFT: f64 = 100e-6;

#[derive(Clone, Copy)]
pub(super) struct Skew {
    offset: u64,
    /// What it gains in a unit of true time.
    drift: f64,
}

impl Skew {
    pub(super) fn draw(random: &mut Random) -> Self {
        let drift = random.random_range(-MAX_DRIFT..=MAX_DRIFT);
        Self { offset: random.random_range(0..=MAX_OFFSET), drift }
    }

    /// What the clock shows at a true time.
    pub(super) fn own(&self, time: Time) -> Time {
        Time::from_micros(stretch(time.as_micros(), self.drift).saturating_add(self.offset))
    }

    /// A true time at which the clock has just reached `own`.
    pub(super) fn when(&self, own: Time) -> Time {
        if own == Time::NEVER {
            return own;
        }
        let run = own.as_micros().saturating_sub(self.offset);
        // One more makes up for the rounding.
        Time::from_micros(stretch(run, -self.drift / (1.0 + self.drift)).saturating_add(1))
    }
}

fn stretch(micros: u64, by: f64) -> u64 {
    micros.saturating_add_signed((micros as f64 * by) as i64)
}
