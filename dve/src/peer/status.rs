//! What a peer can say about itself.

use palmier_overlay::Id;

/// How a peer takes part. It changes by itself when the peer's network does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// Others can dial it, so it is in the ring and owns keys.
    Member,
    /// They cannot, or its uplink is too thin, so it plays through members. A game need not care.
    Guest,
}

/// A peer's state at one moment.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Whether it is in the world.
    pub joined: bool,
    /// Whether it has joined, and is not [offline](crate::Event::Offline).
    pub online: bool,
    /// Whether some of the keys that it owns are on a branch, where results are provisional.
    pub provisional: bool,
    /// How it takes part.
    pub role: Role,
    /// Whether others could dial it when one last tried, if one has.
    pub reachable: Option<bool>,
    /// The members through which a guest plays.
    pub hosts: Vec<Id>,
    /// How many guests play through a member.
    pub guests: usize,
    /// How many of its links go through a relay.
    pub relayed_links: usize,
    /// The peers that it has found on its LAN.
    pub lan_peers: Vec<Id>,
    /// Its ring neighbours, clockwise from itself. A guest has none.
    pub leaf_set: Vec<Id>,
    /// The groups whose trees it is in, as a member or to forward.
    pub groups: usize,
    /// Its open connections.
    pub connections: usize,
    /// The bytes a second that it can send, once it has met a limit or was given one.
    pub uplink: Option<u64>,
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
    /// Events, and copies of continuous events, that have come for this peer's listeners.
    pub event_deliveries: u64,
    /// Messages received that carry or manage events, with those passed on and those that replicate
    /// them. Reports of position and acknowledgements are left out.
    pub event_messages: u64,
    /// Their bytes.
    pub event_bytes: u64,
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
    /// Messages and contacts received whose signature was not their author's.
    pub forged: u64,
    /// Peers cut off for a minute, because they sent too much or too much nonsense.
    pub shunned: u64,
    /// [`Event`](crate::Event)s dropped because the game did not read them in time.
    pub dropped_unread: u64,
}
