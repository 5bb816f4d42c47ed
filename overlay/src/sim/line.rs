//! A peer's line to the Internet: an uplink and a downlink, each with one queue.

use std::{collections::VecDeque, time::Duration};

use super::connection::EndId;
use crate::{Time, TokenBucket};

/// A queue drops the packet that would make it longer than this.
const QUEUE: Duration = Duration::from_millis(100);
/// How many times faster the downlink is.
const ASYMMETRY: u64 = 10;

#[derive(Default)]
pub(super) struct Line {
    pub(super) up: Queue,
    pub(super) down: Queue,
    /// When acknowledgements may go out alone, in order. They join the queue when it is next used,
    /// which saves an event for each.
    pub(super) acknowledgements: VecDeque<(Time, EndId)>,
}

impl Line {
    pub(super) fn set_rate(&mut self, bytes_per_second: u64) {
        self.up.rate = bytes_per_second.max(1);
        self.down.rate = self.up.rate.saturating_mul(ASYMMETRY);
    }
}

/// First in, first out, so a packet's fate is known as soon as it comes.
#[derive(Default)]
pub(super) struct Queue {
    rate: u64,
    busy: TokenBucket,
}

impl Queue {
    /// How long a packet takes to get through, unless it is dropped.
    pub(super) fn pass(&mut self, now: Time, bytes: usize) -> Option<Duration> {
        let cost = Duration::from_micros((bytes as u64 * 1_000_000).div_ceil(self.rate));
        let passes = self.busy.admit(now, cost, QUEUE.saturating_sub(cost));
        passes.then(|| self.busy.opens(Duration::ZERO) - now)
    }
}
