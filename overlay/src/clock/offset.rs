//! The shared time less the peer's own, in microseconds, which changes at a bounded rate.

use super::{STEP, micros};
use crate::Time;

/// The clock gains or loses one part in 2 to the power of this.
const GENTLE: u32 = 5;
/// The same for a clock that is far ahead, and may not step back.
const STEEP: u32 = 1;

pub(super) struct Offset {
    since: Time,
    from: i64,
    change: i64,
}

impl Offset {
    pub(super) fn new(now: Time, offset: i64) -> Self {
        Self { since: now, from: offset, change: 0 }
    }

    pub(super) fn at(&self, now: Time) -> i64 {
        let pace = if self.change < -STEP { STEEP } else { GENTLE };
        let most = (micros(now) - micros(self.since)).max(0) >> pace;
        self.from + self.change.clamp(-most, most)
    }

    pub(super) fn aim(&mut self, now: Time, target: i64) {
        let from = self.at(now);
        *self = Self { since: now, from, change: target - from };
    }
}
