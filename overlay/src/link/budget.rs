//! When the next packet may go: within the setting `upload`, and within the capacity that was found.

use std::time::Duration;

use super::{
    capacity::{Capacity, cost},
    queue::Priority,
};
use crate::{Time, TokenBucket};

/// How far ahead of `upload` a burst may run: far enough that a few handshakes delay no update.
const BURST: Duration = Duration::from_millis(500);
/// The transport sends some things unasked. Their debt is capped, or it would starve the rest.
const MAX_DEBT: Duration = Duration::from_secs(1);
/// How long a queue play may build in the router, and how long a one upkeep may.
const QUEUE: Duration = Duration::from_millis(20);
const UPKEEP_QUEUE: Duration = Duration::from_millis(50);
/// The bytes a second that any uplink is taken to have, until a limit is found.
const ASSUMED_RATE: u64 = 125_000;

pub(super) struct Budget {
    upload: Option<u64>,
    spent: TokenBucket,
    pub(super) capacity: Capacity,
}

impl Budget {
    pub(super) fn new(upload: Option<u64>) -> Self {
        Self { upload, spent: TokenBucket::default(), capacity: Capacity::new() }
    }

    /// The lower of the two limits, in bytes a second.
    pub(super) fn rate(&self) -> Option<u64> {
        self.upload.into_iter().chain(self.capacity.limit()).min()
    }

    /// The same, or else the most that the link has been seen to carry.
    pub(super) fn safe_rate(&self) -> u64 {
        self.rate().unwrap_or(self.capacity.rate().max(ASSUMED_RATE))
    }

    /// Whether `upload` is below a rate, or a capacity that queues keep bearing out.
    pub(super) fn is_below(&self, rate: u64) -> bool {
        self.upload.is_some_and(|upload| upload < rate) || self.capacity.is_surely_below(rate)
    }

    /// From when on a packet may go that has `ahead` bytes before it. Upkeep does not wait for the
    /// debt to `upload` that came unasked.
    pub(super) fn opens(&self, now: Time, priority: Priority, ahead: usize) -> Time {
        let (burst, queue) = match priority {
            Priority::Probe => return Time::ZERO,
            Priority::Upkeep => (MAX_DEBT + BURST, UPKEEP_QUEUE),
            Priority::Reliable | Priority::Ordinary => (BURST, QUEUE),
        };
        let mut spent = self.spent;
        self.upload.inspect(|&upload| spent.charge(now, cost(ahead, upload)));
        spent.opens(burst).max(self.capacity.opens(now, ahead, queue))
    }

    /// When all that has been charged and `ahead` more bytes will have left, without any burst.
    pub(super) fn drains(&self, now: Time, ahead: usize) -> Time {
        let mut spent = self.spent;
        self.upload.inspect(|&upload| spent.charge(now, cost(ahead, upload)));
        spent.opens(Duration::ZERO).max(self.capacity.opens(now, ahead, Duration::ZERO))
    }

    /// Charges for bytes that leave now.
    pub(super) fn charge(&mut self, now: Time, bytes: usize) {
        self.upload.inspect(|&upload| self.spent.charge(now, cost(bytes, upload)));
        self.capacity.charge(now, bytes);
    }

    /// Charges `upload` for a handshake or an acknowledgement. What is relayed has its own budget.
    pub(super) fn charge_unasked(&mut self, now: Time, bytes: usize) {
        self.upload.inspect(|&upload| _ = self.spent.admit(now, cost(bytes, upload), MAX_DEBT));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn handshakes_delay_updates_for_a_while_at_most_and_upkeep_not_at_all() {
        let (mut budget, now) = (Budget::new(Some(100_000)), Time::from_micros(5_000_000));
        (0..1000).for_each(|_| budget.charge_unasked(now, 10_000));
        assert!(budget.opens(now, Priority::Upkeep, 0) <= now);
        assert!((now + BURST..now + MAX_DEBT).contains(&budget.opens(now, Priority::Ordinary, 0)));
    }
}
