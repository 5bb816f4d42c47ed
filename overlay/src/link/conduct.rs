//! How much a peer may send, and the peers that this one will not hear.

use std::time::Duration;

use super::Links;
use crate::{Id, Time};

/// A peer sends up to 50,000 frames a second on one link, and twice that many at once.
const SENDING: Duration = Duration::from_micros(20);
const BURST: Duration = Duration::from_secs(2);
/// It puts up with twice that rate and four times that burst, so no honest peer comes near.
const RECEIVING: Duration = Duration::from_micros(10);
const MAX_DEBT: Duration = Duration::from_secs(4);
/// A frame that is malformed or forged counts as 2,000.
const OFFENCE: Duration = Duration::from_millis(20);
/// How long a peer that goes beyond that is refused.
const SHUNNING: Duration = Duration::from_secs(60);
/// The most peers that are refused at one time.
const MAX_SHUNNED: usize = 65_536;

/// A token bucket, as the time by which all that has passed is paid for.
#[derive(Default)]
pub(super) struct Pace(Time);

impl Pace {
    /// When the next packet may go, if that is not now.
    pub(super) fn wait(&self, now: Time) -> Option<Time> {
        (now + BURST < self.0).then(|| now + (self.0 - (now + BURST)))
    }

    pub(super) fn charge_sent(&mut self, now: Time, frames: usize) {
        self.charge(now, SENDING * frames as u32);
    }

    /// Returns whether the sender is within its limit.
    pub(super) fn charge_received(&mut self, now: Time) -> bool {
        self.charge(now, RECEIVING)
    }

    fn charge(&mut self, now: Time, cost: Duration) -> bool {
        self.0 = self.0.max(now) + cost;
        self.0 <= now + MAX_DEBT
    }
}

impl Links {
    /// Holds a malformed or forged frame against the peer that sent it.
    pub(crate) fn blame(&mut self, peer: Id) {
        let link = self.links.get_mut(&peer);
        if link.is_some_and(|link| !link.received.charge(self.now, OFFENCE)) {
            self.shun(peer);
        }
    }

    pub(super) fn shun(&mut self, peer: Id) {
        tracing::warn!(%peer, "a peer sends too much, or too much nonsense");
        self.counters.shunned += 1;
        self.exclude(peer);
    }

    pub(super) fn sweep_shunned(&mut self) {
        self.shunned.retain(|_, until| self.now < *until);
    }

    /// Drops a peer's link, and refuses it a new one for a while.
    pub(super) fn exclude(&mut self, peer: Id) {
        if self.shunned.len() < MAX_SHUNNED {
            self.shunned.insert(peer, self.now + SHUNNING);
        }
        self.lose(peer, true);
        self.close_where(|connection| connection.peer == peer);
    }
}
