//! How much one peer may ask of another.

use std::time::Duration;

use palmier_overlay::{Id, Map, Time, TokenBucket};

/// So many messages or bytes a second, where each uses up its share of both.
#[derive(Clone, Copy)]
pub(crate) struct Rate {
    messages: u64,
    mebibytes: u64,
    /// How far ahead of that a burst may get.
    pub(crate) burst: Duration,
}

impl Rate {
    /// One author's ordinary updates in one group. A receiver's longer burst allows for jitter.
    pub(crate) const PUBLISHING: Self = Self::new(1000, 4, 2);
    pub(crate) const RECEIVING: Self = Self::new(1000, 4, 4);
    /// Its reliable messages. A receiver leaves room for repairs.
    pub(crate) const PUBLISHING_RELIABLY: Self = Self::new(2000, 8, 2);
    pub(crate) const RECEIVING_RELIABLY: Self = Self::new(4000, 16, 4);
    /// What one peer has this one send for it, in all groups: repairs, and updates to carry on.
    pub(crate) const RELAYING: Self = Self::new(10_000, 16, 2);

    const fn new(messages: u64, mebibytes: u64, burst: u64) -> Self {
        Self { messages, mebibytes, burst: Duration::from_secs(burst) }
    }

    /// Pays for a message if the bucket allows it.
    pub(crate) fn admit(self, bucket: &mut TokenBucket, bytes: usize, now: Time) -> bool {
        let for_bytes = bytes as u64 * 1_000_000 / (self.mebibytes << 20);
        bucket.admit(now, Duration::from_micros(1_000_000 / self.messages + for_bytes), self.burst)
    }
}

/// How much of something all groups together hold for each peer. `Shares` would have to count every
/// group's table, which the one group that adds to this cannot see.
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

/// What other peers cost this one, over all groups. Keys are free, so authors and runs count
/// against their *introducer*, the peer that brought them here.
#[derive(Default)]
pub(crate) struct Accounts {
    pub(crate) authors: Tally,
    pub(crate) runs: Tally,
    /// The bytes of each author in histories.
    pub(crate) history: Tally,
    /// An author that has just gone beyond its share of them.
    pub(crate) overdrawn: Option<Id>,
    pub(crate) relayed: Map<Id, TokenBucket>,
}
