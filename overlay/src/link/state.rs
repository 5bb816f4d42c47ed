//! The state of one link.

use std::time::Duration;

use super::{
    liveness::Liveness,
    queue::Queue,
    window::{Receipts, Window},
};
use crate::{
    Contact, Time, TokenBucket,
    basics::{ConnectionId, Games, Scope},
};

/// A peer puts up with twice the rate that it [sends](super::uplink) itself and four times the
/// burst, so no honest peer comes near the limit.
pub(super) const FRAME_COST: Duration = Duration::from_micros(10);
const MAX_DEBT: Duration = Duration::from_secs(4);
/// A frame that is malformed or forged counts as 2,000.
pub(super) const MALFORMED_COST: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Usage {
    #[default]
    Wanted,
    /// We asked to close it, and send nothing until the answer comes.
    Releasing,
    /// The other side needs it, and will say when that ends.
    Kept,
}

/// What this side has done to open a link.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Attempt {
    /// Nothing, because the other side has dialled.
    #[default]
    None,
    /// It has dialled, and will send a connect request if that takes long.
    Dial,
    /// It has dialled, and does no more.
    DialOnly,
    /// It has sent this many connect requests.
    Requested(u8),
}

#[derive(Default)]
pub(super) struct Link {
    /// The connection that we send on, once one has been greeted.
    pub(super) connection: Option<ConnectionId>,
    pub(super) game: Games,
    /// The largest datagram, or 0 until the peer is known to have our greeting.
    pub(super) datagram_size: u16,
    pub(super) usage: Usage,
    /// Whether it waits for its turn on the uplink.
    pub(super) ready: bool,
    /// Whether the dial that is to open it waits for its turn.
    pub(super) awaits_dial: bool,
    /// Whether its stream waits for a relayed connection to drain.
    pub(super) switching: bool,
    /// Whether the peer has banned this one.
    pub(super) bans_us: bool,
    pub(super) attempt: Attempt,
    /// How near the peer is, by the connection that opened the link.
    pub(super) scope: Scope,
    pub(super) last_sent: Time,
    pub(super) sent: TokenBucket,
    received: TokenBucket,
    pub(super) bytes_in: u64,
    pub(super) bytes_out: u64,
    pub(super) queue: Queue,
    pub(super) window: Window,
    pub(super) receipts: Receipts,
    pub(super) liveness: Liveness,
    pub(super) contact: Option<Contact>,
    pub(super) session: u32,
    pub(super) their_session: u32,
}

impl Link {
    pub(super) fn new(session: u32, now: Time) -> Self {
        Self { session, last_sent: now, liveness: Liveness::new(now), ..Self::default() }
    }

    pub(super) fn is_open(&self) -> bool {
        self.connection.is_some()
    }

    /// Whether nothing but the uplink holds its messages back.
    pub(super) fn can_send(&self) -> bool {
        self.is_open() && self.usage != Usage::Releasing && self.window.is_open()
    }

    /// Charges for what the peer has sent. Returns whether it is still within its limit.
    pub(super) fn charge(&mut self, now: Time, cost: Duration) -> bool {
        self.received.charge(now, cost);
        self.received.allows(now, MAX_DEBT)
    }
}
