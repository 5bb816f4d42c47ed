//! What a peer can say about itself.

use palmier_overlay::Id;

/// A peer's state at one moment.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Whether it is in the world.
    pub joined: bool,
    /// Its ring neighbours, clockwise from itself.
    pub leaf_set: Vec<Id>,
    /// The groups whose trees it is in, as a member or to forward.
    pub groups: usize,
    /// Its open connections.
    pub connections: usize,
}

/// What a peer has counted since it started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Packets received that carry at least one message.
    pub packets: u64,
    /// Messages received, of all kinds.
    pub messages: u64,
    /// Those of them that keep up links, the ring and trees.
    pub upkeep_messages: u64,
    /// The game's messages to groups, received to deliver or to pass on.
    pub updates: u64,
    /// Those of them for a group that this peer is in, echoes of its own included.
    pub member_updates: u64,
    /// IP packets received, with the transport's acknowledgements, pings and handshakes.
    pub wire_packets: u64,
    /// Bytes of the IP packets sent.
    pub bytes_out: u64,
    /// Messages given up at a limit, and links closed because their peer fell too far behind.
    pub dropped: u64,
    /// Messages not sent because a newer one took their slot.
    pub replaced: u64,
    /// Messages received that were not the protocol.
    pub malformed: u64,
    /// Events dropped because the game did not read them in time.
    pub events_dropped: u64,
}
