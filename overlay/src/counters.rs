//! What a peer counts. Every counter starts at zero and only grows.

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
    /// Routed messages given up after too many hops, too long a wait or at a full queue.
    pub unroutable: u64,
    /// Connections refused at the limit.
    pub refused_connections: u64,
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
