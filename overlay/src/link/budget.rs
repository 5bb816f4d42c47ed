//! The upload budget: a token bucket over all that the peer puts on the wire.

use std::time::Duration;

use super::queue::Rank;
use crate::{
    Time,
    quic_model::{ACK_EVERY, HANDSHAKE_BYTES, SEGMENT},
};

/// What IPv4, UDP and QUIC add to a packet, and to every further segment of it.
const PACKET_OVERHEAD: usize = 64;
/// A packet's share of the acknowledgement that answers it on a busy link.
const ACKNOWLEDGEMENT: usize = PACKET_OVERHEAD / ACK_EVERY;
/// How far ahead of the budget a burst may run: far enough that a few handshakes delay no update.
const BURST: Duration = Duration::from_millis(500);
/// The transport sends some things unasked. Their debt is capped, or it would starve the rest.
const MAX_DEBT: Duration = Duration::from_secs(1);

pub(super) struct Budget {
    bytes_per_second: Option<u64>,
    /// When all that was sent so far is paid for.
    paid: Time,
}

impl Budget {
    pub(super) fn new(bytes_per_second: Option<u64>) -> Self {
        Self { bytes_per_second, paid: Time::ZERO }
    }

    pub(super) fn is_limited(&self) -> bool {
        self.bytes_per_second.is_some()
    }

    /// When the next packet may go, if that is not now. Upkeep does not wait for unasked debt.
    pub(super) fn wait(&self, now: Time, rank: Rank) -> Option<Time> {
        let allowed = match rank {
            Rank::Probe => Time::NEVER,
            Rank::Upkeep => now + MAX_DEBT + BURST,
            Rank::Reliable | Rank::Ordinary => now + BURST,
        };
        (allowed < self.paid).then(|| now + (self.paid - allowed))
    }

    pub(super) fn charge_packet(&mut self, now: Time, size: usize) {
        self.charge(now, size + PACKET_OVERHEAD * size.div_ceil(SEGMENT));
    }

    pub(super) fn charge_acknowledgement(&mut self, now: Time) {
        self.charge_unasked(now, ACKNOWLEDGEMENT);
    }

    pub(super) fn charge_handshake(&mut self, now: Time) {
        self.charge_unasked(now, HANDSHAKE_BYTES);
    }

    fn charge_unasked(&mut self, now: Time, bytes: usize) {
        if self.is_limited() && self.paid < now + MAX_DEBT {
            self.charge(now, bytes);
        }
    }

    fn charge(&mut self, now: Time, bytes: usize) {
        if let Some(rate) = self.bytes_per_second {
            let micros = (bytes as u64 * 1_000_000).div_ceil(rate.max(1));
            self.paid = self.paid.max(now) + Duration::from_micros(micros);
        }
    }
}
