//! A peer's line to the Internet: an uplink and a downlink, each with one queue.

use std::{collections::VecDeque, time::Duration};

use super::connection::EndId;
use crate::{Time, TokenBucket};

/// A queue drops the packet that would make it longer than this.
const QUEUE: Duration = Duration::from_millis(100);
/// As in the real driver.
const RELAY_BURST: Duration = Duration::from_millis(250);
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
        let cost = cost(bytes, self.rate);
        let passes = self.busy.admit(now, cost, QUEUE.saturating_sub(cost));
        passes.then(|| self.busy.opens(Duration::ZERO) - now)
    }
}

/// What a peer relays waits for the rate that its node allows, and is not dropped.
#[derive(Default)]
pub(super) struct Relay {
    pub(super) rate: Option<u64>,
    busy: TokenBucket,
}

impl Relay {
    /// How long a packet waits for its turn.
    pub(super) fn wait(&mut self, now: Time, bytes: usize) -> Duration {
        let wait = self.busy.opens(RELAY_BURST) - now;
        self.rate.inspect(|&rate| self.busy.charge(now, cost(bytes, rate.max(1))));
        wait
    }
}

fn cost(bytes: usize, rate: u64) -> Duration {
    Duration::from_micros((bytes as u64 * 1_000_000).div_ceil(rate))
}
