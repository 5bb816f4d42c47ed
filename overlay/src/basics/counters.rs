//! What a peer counts. Every counter starts at zero and only grows.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use crate::Id;

/// Counted by the overlay.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Packets received that carry at least one message.
    pub packets: u64,
    /// Messages received, of all kinds.
    pub messages: u64,
    /// Those of them that keep up links and the ring.
    pub upkeep_messages: u64,
    /// Messages received that were not the protocol.
    pub malformed: u64,
    /// Ordinary messages not sent because their queue was full or they had waited too long.
    pub dropped: u64,
    /// Ordinary messages not sent because a newer one took their slot.
    pub replaced: u64,
    /// Links closed because the other side fell too far behind.
    pub overflows: u64,
    /// Routed messages given up after too many hops, at too great an age or at a full queue.
    pub unroutable: u64,
    /// Connections refused at the limit.
    pub refused_connections: u64,
    /// Messages and contacts whose signature was not their author's.
    pub forged: u64,
    /// Peers cut off for a while, because they sent too much or too much nonsense.
    pub shunned: u64,
}

/// Counted by the driver: everything on the wire, with handshakes, acknowledgements and pings.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// IP packets received.
    pub packets_in: u64,
    /// IP packets sent.
    pub packets_out: u64,
    /// Bytes of the IP packets sent, with their headers.
    pub bytes_out: u64,
}

/// Where a driver counts its [`Traffic`], from any thread.
#[derive(Debug, Default)]
pub struct Meter([AtomicU64; 3]);

impl Meter {
    /// What has been counted so far.
    pub fn read(&self) -> Traffic {
        let [packets_in, packets_out, bytes_out] = self.0.each_ref().map(|it| it.load(Relaxed));
        Traffic { packets_in, packets_out, bytes_out }
    }

    /// Counts IP packets that have arrived.
    pub fn count_in(&self, packets: usize) {
        self.0[0].fetch_add(packets as u64, Relaxed);
    }

    /// Counts IP packets that have left, and their bytes with the headers.
    pub fn count_out(&self, packets: usize, bytes: usize) {
        self.0[1].fetch_add(packets as u64, Relaxed);
        self.0[2].fetch_add(bytes as u64, Relaxed);
    }
}

/// A link to another peer. Its counts start again when it is closed and opened anew.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkStatus {
    /// The peer at its other end.
    pub peer: Id,
    /// Whether it goes through a relay.
    pub relayed: bool,
    /// The smoothed round trip, once it is measured. Greetings and pings measure it. A busy link
    /// needs no pings, and gets one every 10 s only while the program asks for this.
    pub round_trip: Option<Duration>,
    /// Bytes of the messages received, without the transport's headers.
    pub bytes_in: u64,
    /// Bytes of the messages sent, likewise.
    pub bytes_out: u64,
    /// What became of the packets sent on its present connection. Only QUIC tells: there is none
    /// over TCP, through a relay or in the simulator.
    pub loss: Option<Loss>,
}

/// The packets that a connection has sent, and those of them that were lost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loss {
    /// Packets sent.
    pub sent: u64,
    /// Those that the transport has given up for lost.
    pub lost: u64,
}

impl Loss {
    /// The share that was lost, from 0 to 1.
    pub fn share(self) -> f64 {
        self.lost as f64 / self.sent.max(1) as f64
    }
}
