//! The behaviour of our own swarm that sees each connection through to an open stream.

use std::{
    collections::VecDeque,
    convert::Infallible,
    net::{IpAddr, Ipv6Addr},
    task::{Context, Poll},
};

use libp2p::{
    Multiaddr, PeerId, Stream,
    core::{Endpoint, transport::PortUse},
    swarm::{
        CloseConnection, ConnectionDenied, ConnectionId, FromSwarm, NetworkBehaviour, ToSwarm,
    },
};

use crate::{
    Map, Target,
    net::{
        address::Route,
        connections::Opened,
        handler::{Handler, Report},
        transport::{PathSlot, Transports},
    },
};

/// The most connections that have not opened their stream. Further callers are refused.
const MAX_OPENING: usize = 1024;
/// The same for one IPv4 address or one IPv6 network, other than loopback.
const MAX_OPENING_PER_SOURCE: usize = 64;

#[derive(Debug)]
pub(super) enum Event {
    Opened(Box<Opened>),
    /// A dial gave a connection, which ended before its stream was open.
    Failed(Target),
    /// The other side wants to be judged.
    Asked(ConnectionId, Box<Stream>),
}

#[derive(Default)]
struct Opening {
    path: PathSlot,
    dialled: bool,
    target: Option<Target>,
    source: Option<IpAddr>,
}

pub(super) struct Openings {
    transports: Transports,
    opening: Map<ConnectionId, Opening>,
    actions: VecDeque<ToSwarm<Event, Infallible>>,
}

impl Openings {
    pub(super) fn new(transports: Transports) -> Self {
        Self { transports, opening: Map::default(), actions: VecDeque::new() }
    }

    /// Notes what an outbound connection is dialled for.
    pub(super) fn expect(&mut self, id: ConnectionId, target: Target) {
        self.opening.entry(id).or_default().target = Some(target);
    }
}

/// Who is held to account for a caller. Whoever has one IPv6 address has its whole network.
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
        let (path, source) = (self.transports.hand_out(), source(remote));
        let alike = self.opening.values().filter(|other| other.source == source);
        if self.opening.len() >= MAX_OPENING
            || source.is_some() && alike.count() >= MAX_OPENING_PER_SOURCE
        {
            tracing::debug!(%remote, "too many connections are being opened");
            return Err(ConnectionDenied::new("too many connections are being opened"));
        }
        self.opening.insert(id, Opening { path, source, ..Opening::default() });
        Ok(())
    }

    fn handle_established_inbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: &Multiaddr,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(Handler::called())
    }

    fn handle_pending_outbound_connection(
        &mut self,
        id: ConnectionId,
        _: Option<PeerId>,
        _: &[Multiaddr],
        _: Endpoint,
    ) -> Result<Vec<Multiaddr>, ConnectionDenied> {
        let opening = self.opening.entry(id).or_default();
        (opening.path, opening.dialled) = (self.transports.hand_out(), true);
        Ok(Vec::new())
    }

    fn handle_established_outbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: Endpoint,
        _: PortUse,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(Handler::dialled())
    }

    fn on_swarm_event(&mut self, event: FromSwarm<'_>) {
        let id = match event {
            FromSwarm::ConnectionClosed(closed) => closed.connection_id,
            FromSwarm::DialFailure(failure) => failure.connection_id,
            FromSwarm::ListenFailure(failure) => failure.connection_id,
            _ => return,
        };
        if let Some(target) = self.opening.swap_remove(&id).and_then(|opening| opening.target) {
            self.actions.push_back(ToSwarm::GenerateEvent(Event::Failed(target)));
        }
    }

    fn on_connection_handler_event(&mut self, peer: PeerId, id: ConnectionId, report: Report) {
        let event = match report {
            Report::Opened(stream, opener) => self.opening.swap_remove(&id).and_then(|opening| {
                let Opening { dialled, target, .. } = opening;
                let path = opening.path.get()?.clone();
                let peer = self.transports.true_name(peer);
                let opened = Opened { id, peer, stream, opener, path, dialled, target };
                Some(Event::Opened(Box::new(opened)))
            }),
            Report::Asked(stream) => Some(Event::Asked(id, Box::new(stream))),
            Report::Failed => None,
        };
        let close =
            ToSwarm::CloseConnection { peer_id: peer, connection: CloseConnection::One(id) };
        self.actions.push_back(event.map_or(close, ToSwarm::GenerateEvent));
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ToSwarm<Event, Infallible>> {
        self.actions.pop_front().map_or(Poll::Pending, Poll::Ready)
    }
}
