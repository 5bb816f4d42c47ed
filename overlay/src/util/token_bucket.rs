//! A limit on a rate.

use std::time::Duration;

use crate::Time;

/// A token bucket, as the time by which all that has passed is paid for. A cost is the time that
/// the rate needs for it, and a burst is how far ahead of the rate the bucket may get.
#[derive(Debug, Default, Clone, Copy)]
pub struct TokenBucket(Time);

impl TokenBucket {
    /// From when on it lets the next one pass.
    pub fn opens(self, burst: Duration) -> Time {
        self.0 - burst
    }

    /// Whether it lets the next one pass now. With no burst, that is when all is paid for.
    pub fn allows(self, now: Time, burst: Duration) -> bool {
        self.opens(burst) <= now
    }

    /// Pays for one that passes, allowed or not.
    pub fn charge(&mut self, now: Time, cost: Duration) {
        self.0 = self.0.max(now) + cost;
    }

    /// Pays for one if it is allowed, and returns whether it is.
    pub fn admit(&mut self, now: Time, cost: Duration, burst: Duration) -> bool {
        let allowed = self.allows(now, burst);
        if allowed {
            self.charge(now, cost);
        }
        allowed
    }
}
