//! Where the core meets a driver.

use std::time::Duration;

use bytes::Bytes;

use crate::{Contact, Id, Scope};

/// Names one connection. The driver picks small numbers, since they index a table. It may use one
/// again after [`LinkEvent::Down`] or [`Transport::close`], and says nothing more of it until then.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u32);

/// The two ways across a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// Packets arrive once and in order, or the connection goes down.
    Stream,
    /// Packets may be lost, repeated or reordered, and never wait for each other.
    Datagram,
}

/// Whom to dial.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    /// A known peer, at any of its addresses.
    Peer {
        /// The peer.
        peer: Contact,
        /// Names the link that the dial is for, which it may outlive.
        session: u32,
        /// How near the peer is known to be. No address of a narrower scope may be dialled.
        scope: Scope,
    },
    /// A guest, through a host of its that this peer has a link to. Once that connection is up,
    /// the driver tries for a direct one, and reports it like any other.
    Relayed {
        /// The guest.
        peer: Contact,
        /// The host.
        relay: Id,
        /// As above.
        session: u32,
    },
    /// Whoever is at the driver's bootstrap address with this index.
    Bootstrap(usize),
}

/// What the core wants of the peer at the other end of a connection, or grants to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Request {
    /// It belongs to this world. While the connection lasts, it may use this peer's relay and
    /// have itself judged. Nobody else may.
    Admit(ConnectionId),
    /// It is to dial this peer back, which ends in [`LinkEvent::Judged`] or in nothing.
    Judge(ConnectionId),
    /// It is to relay connections to this peer, while this one lasts.
    Reserve(ConnectionId),
}

/// Why a dial failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DialError {
    /// The address is this peer's own, so it is skipped.
    #[error("it is this peer's own address")]
    OwnAddress,
    /// Another peer answered than the one that the address names. Correct its `/p2p/` part, or
    /// leave that out.
    #[error("{0}")]
    WrongPeer(String),
    /// Nobody answered. The peer tries again; check the address and the firewall there.
    #[error("{0}")]
    Unreachable(String),
}

/// What a driver reports of its connections. There may be several to one peer.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkEvent {
    /// A connection is ready, whichever side dialled.
    Up {
        /// Its name from now on.
        connection: ConnectionId,
        /// The peer that the transport authenticated.
        peer: Id,
        /// The index of the bootstrap address that was dialled for it, if one was.
        bootstrap: Option<usize>,
        /// Whether this side dialled. Of the two ends of a connection, exactly one did.
        dialled: bool,
        /// The peer that relays it, unless it is direct.
        relay: Option<Id>,
        /// How near its other end is.
        scope: Scope,
        /// The round trip, if the transport has measured it.
        round_trip: Option<Duration>,
        /// The largest packet on [`Lane::Datagram`], or 0 if there is no such lane.
        datagram_size: usize,
    },
    /// A connection has ended, and what was in flight on it may be lost.
    Down(ConnectionId),
    /// A dial has ended without a connection.
    DialFailed(Target, DialError),
    /// A peer has tried to dial this one back.
    Judged {
        /// The peer that tried.
        judge: Id,
        /// Whether it got through.
        reachable: bool,
    },
}

/// What the core asks of a driver during [`Node::flush`](crate::Node::flush).
pub trait Transport {
    /// Starts a dial, which ends in [`LinkEvent::Up`] or [`LinkEvent::DialFailed`].
    fn dial(&mut self, target: Target);

    /// Does something for the way through NATs.
    fn request(&mut self, request: Request);

    /// Sends a packet of at most [`MAX_MULTICAST`](crate::MAX_MULTICAST) bytes to the LAN, if there
    /// is one. It may be lost, and may come back to its sender.
    fn multicast(&mut self, _packet: Bytes) {}

    /// Closes a connection at once. No [`LinkEvent::Down`] follows on this side.
    fn close(&mut self, connection: ConnectionId);

    /// Whether the lane takes another packet. After a no for the stream, the driver flushes again
    /// once it is writable. After a no for datagrams, the core tries again shortly.
    fn is_writable(&mut self, connection: ConnectionId, lane: Lane) -> bool;

    /// Sends one packet of at most [`MAX_PACKET`](crate::MAX_PACKET) bytes.
    fn send(&mut self, connection: ConnectionId, lane: Lane, packet: Bytes);
}
