//! How much one peer may ask of another.

use std::time::Duration;

use palmier_overlay::{Id, Map, Time};

/// So many messages or bytes a second, where each uses up its share of both.
#[derive(Clone, Copy)]
pub(crate) struct Rate {
    messages: u64,
    mebibytes: u64,
    /// How far ahead of that a burst may get.
    burst: Duration,
}

impl Rate {
    /// One author's ordinary updates in one group. The longer burst at a receiver allows for jitter.
    pub(crate) const PUBLISHING: Self = Self::new(1000, 4, 2);
    pub(crate) const RECEIVING: Self = Self::new(1000, 4, 4);
    /// Its key updates. A receiver leaves room for repairs.
    pub(crate) const PUBLISHING_KEYS: Self = Self::new(2000, 8, 2);
    pub(crate) const RECEIVING_KEYS: Self = Self::new(4000, 16, 4);
    /// What one peer has this one send for it, in all groups: repairs, and updates to carry on.
    pub(crate) const FAVOURS: Self = Self::new(10_000, 16, 2);

    const fn new(messages: u64, mebibytes: u64, burst: u64) -> Self {
        Self { messages, mebibytes, burst: Duration::from_secs(burst) }
    }
}

/// A token bucket, as the time by which all that has passed is paid for.
#[derive(Default, Clone, Copy)]
pub(crate) struct Pace(Time);

impl Pace {
    /// How long the next message has to wait.
    pub(crate) fn wait(self, rate: Rate, now: Time) -> Duration {
        self.0 - (now + rate.burst)
    }

    pub(crate) fn allows(self, rate: Rate, now: Time) -> bool {
        self.0 <= now + rate.burst
    }

    /// Pays for a message if it is allowed.
    pub(crate) fn admit(&mut self, rate: Rate, bytes: usize, now: Time) -> bool {
        let allowed = self.allows(rate, now);
        if allowed {
            let for_bytes = bytes as u64 * 1_000_000 / (rate.mebibytes << 20);
            self.0 = self.0.max(now) + Duration::from_micros(1_000_000 / rate.messages + for_bytes);
        }
        allowed
    }

    pub(crate) fn is_paid(self, now: Time) -> bool {
        self.0 <= now
    }
}

/// How much of something this peer holds for each other one.
#[derive(Default)]
pub(crate) struct Tally(Map<Id, usize>);

impl Tally {
    pub(crate) fn of(&self, peer: Id) -> usize {
        self.0.get(&peer).copied().unwrap_or(0)
    }

    pub(crate) fn add(&mut self, peer: Id, amount: usize) {
        *self.0.entry(peer).or_default() += amount;
    }

    pub(crate) fn subtract(&mut self, peer: Id, amount: usize) {
        let Some(held) = self.0.get_mut(&peer) else { return };
        *held = held.saturating_sub(amount);
        if *held == 0 {
            self.0.swap_remove(&peer);
        }
    }
}

/// What other peers cost this one, over all groups. Keys are free, so groups, authors and runs
/// count against the peer that brought them here.
#[derive(Default)]
pub(crate) struct Accounts {
    pub(crate) groups: Tally,
    pub(crate) authors: Tally,
    pub(crate) runs: Tally,
    /// The bytes of each author in histories.
    pub(crate) history: Tally,
    /// An author that has just gone beyond its share of them.
    pub(crate) overdrawn: Option<Id>,
    favours: Map<Id, Pace>,
}

impl Accounts {
    /// Whether `peer` may have so many more bytes sent for it.
    pub(crate) fn grant(&mut self, peer: Id, bytes: usize, now: Time) -> bool {
        self.favours.entry(peer).or_default().admit(Rate::FAVOURS, bytes, now)
    }

    pub(crate) fn sweep(&mut self, now: Time) {
        self.favours.retain(|_, pace| !pace.is_paid(now));
    }
}
