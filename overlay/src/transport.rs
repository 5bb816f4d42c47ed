//! Where the core meets a driver.

use std::time::Duration;

use bytes::Bytes;

use crate::{Contact, Id};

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
    Peer(Contact),
    /// Whoever is at the driver's bootstrap address with this index.
    Bootstrap(usize),
}

/// Why a dial failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DialError {
    /// The address is this peer's own.
    #[error("it is this peer's own address")]
    OwnAddress,
    /// Another peer answered than the one that the address names. Trying again will not help.
    #[error("{0}")]
    WrongPeer(String),
    /// Nobody answered.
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
        /// The round trip, if the transport has measured it.
        round_trip: Option<Duration>,
        /// The largest packet on [`Lane::Datagram`], or 0 if there is no such lane.
        datagram_size: usize,
    },
    /// A connection has ended, and what was in flight on it may be lost.
    Down(ConnectionId),
    /// A dial has ended without a connection.
    DialFailed(Target, DialError),
}

/// What the core asks of a driver during [`Node::flush`](crate::Node::flush).
pub trait Transport {
    /// Starts a dial, which ends in [`LinkEvent::Up`] or [`LinkEvent::DialFailed`].
    fn dial(&mut self, target: Target);

    /// Closes a connection at once. No [`LinkEvent::Down`] follows on this side.
    fn close(&mut self, connection: ConnectionId);

    /// Whether the lane takes another packet. After a no for the stream, the driver flushes again
    /// once it is writable. After a no for datagrams, the core tries again shortly.
    fn is_writable(&mut self, connection: ConnectionId, lane: Lane) -> bool;

    /// Sends one packet of at most [`MAX_PACKET`](crate::MAX_PACKET) bytes.
    fn send(&mut self, connection: ConnectionId, lane: Lane, packet: Bytes);
}
