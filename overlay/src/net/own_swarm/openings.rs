//! The behaviour of our own swarm that sees each connection through to an open stream.

use std::{
    collections::VecDeque,
    net::{IpAddr, Ipv6Addr},
    task::{Context, Poll},
};

use libp2p::{
    Multiaddr, PeerId,
    core::{Endpoint, transport::PortUse},
    swarm::{ConnectionDenied, ConnectionId, FromSwarm, NetworkBehaviour, ToSwarm},
};

use crate::{
    Map,
    net::{
        address::Route,
        handler::{Asker, Handler, Report},
        transport::{PathSlot, Transports},
    },
};

/// The most connections that have not opened their stream. Further callers are refused.
const MAX_OPENING: usize = 1024;
/// The same for one IPv4 address or one IPv6 network, other than loopback.
const MAX_OPENING_PER_SOURCE: usize = 64;

/// A handler's report, with its connection and its peer.
type Event = (ConnectionId, PeerId, Report);

pub(super) struct Openings {
    transports: Transports,
    /// The path of each connection whose stream is not open, and a caller's source.
    opening: Map<ConnectionId, (PathSlot, Option<IpAddr>)>,
    pub(super) actions: VecDeque<ToSwarm<Event, Asker>>,
}

impl Openings {
    pub(super) fn new(transports: Transports) -> Self {
        Self { transports, opening: Map::default(), actions: VecDeque::new() }
    }

    fn handler(&self, id: ConnectionId, role: Endpoint) -> Result<Handler, ConnectionDenied> {
        let path = self.opening.get(&id).and_then(|(path, _)| path.get().cloned());
        Ok(Handler::new(path.ok_or_else(|| ConnectionDenied::new("it has no path"))?, Some(role)))
    }
}

/// The source that a caller counts against. Whoever has one IPv6 address has its whole network.
fn source(remote: &Multiaddr) -> Option<IpAddr> {
    match Route::from_multiaddr(remote)?.socket.ip() {
        ip if ip.is_loopback() => None,
        IpAddr::V6(ip) => Some(Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into()),
        ip => Some(ip),
    }
}

impl NetworkBehaviour for Openings {
    type ConnectionHandler = Handler;
    type ToSwarm = Event;

    fn handle_pending_inbound_connection(
        &mut self,
        id: ConnectionId,
        _: &Multiaddr,
        remote: &Multiaddr,
    ) -> Result<(), ConnectionDenied> {
        let (path, source) = (self.transports.take_path_slot(), source(remote));
        let alike = self.opening.values().filter(|(_, other)| *other == source);
        if self.opening.len() >= MAX_OPENING
            || source.is_some() && alike.count() >= MAX_OPENING_PER_SOURCE
        {
            tracing::debug!(%remote, "too many connections are being opened");
            return Err(ConnectionDenied::new("too many connections are being opened"));
        }
        self.opening.insert(id, (path, source));
        Ok(())
    }

    fn handle_established_inbound_connection(
        &mut self,
        id: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: &Multiaddr,
    ) -> Result<Handler, ConnectionDenied> {
        self.handler(id, Endpoint::Listener)
    }

    fn handle_pending_outbound_connection(
        &mut self,
        id: ConnectionId,
        _: Option<PeerId>,
        _: &[Multiaddr],
        _: Endpoint,
    ) -> Result<Vec<Multiaddr>, ConnectionDenied> {
        self.opening.insert(id, (self.transports.take_path_slot(), None));
        Ok(Vec::new())
    }

    fn handle_established_outbound_connection(
        &mut self,
        id: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: Endpoint,
        _: PortUse,
    ) -> Result<Handler, ConnectionDenied> {
        self.handler(id, Endpoint::Dialer)
    }

    fn on_swarm_event(&mut self, event: FromSwarm<'_>) {
        let id = match event {
            FromSwarm::ConnectionClosed(closed) => closed.connection_id,
            FromSwarm::DialFailure(failure) => failure.connection_id,
            FromSwarm::ListenFailure(failure) => failure.connection_id,
            _ => return,
        };
        self.opening.swap_remove(&id);
    }

    fn on_connection_handler_event(&mut self, peer: PeerId, id: ConnectionId, report: Report) {
        if matches!(report, Report::Opened(_)) {
            self.opening.swap_remove(&id);
        }
        self.actions.push_back(ToSwarm::GenerateEvent((id, peer, report)));
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ToSwarm<Event, Asker>> {
        self.actions.pop_front().map_or(Poll::Pending, Poll::Ready)
    }
}
