//! Where the core meets a driver.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::{block::Block, keys::Keys, scope::Scope};
use crate::{Contact, Id};

/// What a node starts with.
#[derive(Clone)]
pub struct Origin {
    /// Its identity, and the secret of its world.
    pub keys: Arc<dyn Keys>,
    /// A number that is drawn anew at every start.
    pub incarnation: u32,
    /// Where it listens, the best first. Its contact takes 12 of them, and must fit 4,096 bytes.
    /// Only drivers read them: `net` wants binary multiaddrs, and yours may use any bytes.
    pub addresses: Vec<Bytes>,
    /// The bootstrap addresses as the user wrote them. The driver dials them by index. With none,
    /// the node founds a world, or resumes the one that `known` belongs to.
    pub bootstrap: Vec<String>,
    /// Peers that it knew before a restart.
    pub known: Vec<Contact>,
    /// The seed of all its random choices.
    pub seed: u64,
}

impl Origin {
    /// A founder without addresses. The seed gives the incarnation, so draw it anew at every start.
    pub fn new(keys: impl Keys, seed: u64) -> Self {
        let (keys, incarnation) = (Arc::new(keys), (seed ^ seed >> 32) as u32);
        let (addresses, bootstrap, known) = Default::default();
        Self { keys, incarnation, addresses, bootstrap, known, seed }
    }
}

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
        /// For a guest: a linked host of it to go through. Once that connection is up, the driver
        /// tries for a direct one, and reports it like any other.
        relay: Option<Id>,
    },
    /// Whoever is at the driver's bootstrap address with this index.
    Bootstrap(usize),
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

/// A connection that has become ready.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NewConnection {
    /// Its name from now on.
    pub id: ConnectionId,
    /// The peer at its other end. The node takes this on trust, so the transport must prove it.
    pub peer: Id,
    /// Whether this side dialled. Of the two ends of a connection, exactly one did.
    pub dialled: bool,
    /// The index of the bootstrap address that was dialled for it, if one was.
    pub bootstrap: Option<usize>,
    /// The peer that relays it, unless it is direct.
    pub relay: Option<Id>,
    /// How near its other end is.
    pub scope: Scope,
    /// The block of the address at its other end, unless that is this peer's own.
    pub block: Option<Block>,
    /// The round trip, if the transport has measured it.
    pub round_trip: Option<Duration>,
    /// The largest packet on [`Lane::Datagram`], or 0 if there is no such lane.
    pub datagram_size: usize,
}

impl NewConnection {
    /// A direct connection with only a stream. `target` is what this side has dialled, if it has.
    pub fn new(id: ConnectionId, peer: Id, target: Option<&Target>) -> Self {
        let bootstrap = if let Some(&Target::Bootstrap(it)) = target { Some(it) } else { None };
        let (dialled, (relay, scope, block, round_trip)) = (target.is_some(), Default::default());
        Self { id, peer, dialled, bootstrap, relay, scope, block, round_trip, datagram_size: 0 }
    }
}

/// What a driver reports of its connections. There may be several to one peer.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkEvent {
    /// A connection is ready, whichever side dialled.
    Up(NewConnection),
    /// A connection has ended, and what was in flight on it may be lost.
    Down(ConnectionId),
    /// A dial has ended without a connection.
    DialFailed(Target, DialError),
    /// This peer has tried to [dial back](Transport::dial_back), and has got through or not.
    DialledBack(Id, bool),
}

/// What a node asks of its driver during [`Node::flush`](crate::driver::Node::flush). No method may
/// wait. The defaults suit a network on which every peer can dial every other.
pub trait Transport {
    /// Starts a dial, which ends in [`LinkEvent::Up`] or [`LinkEvent::DialFailed`].
    fn dial(&mut self, target: Target);

    /// Sends one packet of at most [`MAX_PACKET`](crate::driver::MAX_PACKET) bytes.
    fn send(&mut self, connection: ConnectionId, lane: Lane, packet: Bytes);

    /// Closes a connection at once. No [`LinkEvent::Down`] follows on this side.
    fn close(&mut self, connection: ConnectionId);

    /// Whether the lane takes another packet. After a no for the stream, the driver flushes again
    /// once it is writable. After a no for datagrams, the node tries again shortly.
    fn is_writable(&mut self, _: ConnectionId, _: Lane) -> bool {
        true
    }

    /// All bytes that have left so far, with headers, handshakes and what was relayed. It makes the
    /// node's estimate of its uplink more exact.
    fn bytes_sent(&self) -> u64 {
        0
    }

    /// Asks for this much time between the handshakes that other peers begin, so that the answers
    /// do not overflow the uplink.
    fn space_accepts(&mut self, _spacing: Duration) {}

    /// Asks that the relay send at most this many bytes a second, with headers, so that it leaves
    /// the node a part of the uplink. `u64::MAX` lifts that limit.
    fn pace_relay(&mut self, _rate: u64) {}

    /// Sends a packet of at most [`MAX_MULTICAST`](crate::MAX_MULTICAST) bytes to the LAN, if there
    /// is one. It may be lost, and may come back to its sender.
    fn multicast(&mut self, _packet: Bytes) {}

    /// Has the other end dial this peer back, to learn whether it is reachable. Returns the answer
    /// if that is known at once. Otherwise [`LinkEvent::DialledBack`] may bring it.
    fn dial_back(&mut self, _: ConnectionId) -> Option<bool> {
        Some(true)
    }

    /// The other end belongs to this world. While the connection lasts, it may use this peer's
    /// relay and ask to be dialled back. Nobody else may.
    fn admit(&mut self, _: ConnectionId) {}

    /// Has the other end relay connections to this peer, while this connection lasts.
    fn reserve(&mut self, _: ConnectionId) {}

    /// Whether this driver relays for other peers.
    fn has_relay(&self) -> bool {
        false
    }
}
