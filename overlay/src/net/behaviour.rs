//! The libp2p protocol: the side that dialled opens one stream, which lasts as long as the
//! connection. Once it is negotiated the driver reads and writes it directly.

use std::{
    collections::VecDeque,
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll},
};

use futures::FutureExt;
use libp2p::{
    Multiaddr, PeerId, Stream, StreamProtocol,
    core::{Endpoint, transport::PortUse, upgrade::ReadyUpgrade},
    swarm::{
        CloseConnection, ConnectionDenied, ConnectionHandler, ConnectionHandlerEvent, ConnectionId,
        FromSwarm, NetworkBehaviour, SubstreamProtocol, ToSwarm, handler::ConnectionEvent,
    },
};
use tokio::time::{Sleep, sleep};

use super::{
    HANDSHAKE_TIMEOUT,
    transport::{QuicSlot, Transports},
};
use crate::{Map, Target};

/// It has no version, so that peers of different releases can greet and name their difference.
const PROTOCOL: StreamProtocol = StreamProtocol::new("/palmier");
/// The most connections that have not opened their stream. Further callers are refused.
const MAX_OPENING: usize = 1024;

pub(super) enum Event {
    Opened(Box<Opened>),
    /// A dial gave a connection, which ended before its stream was open.
    Failed(Target),
}

pub(super) struct Opened {
    pub(super) id: ConnectionId,
    pub(super) peer: PeerId,
    pub(super) stream: Stream,
    pub(super) quic: Option<quinn::Connection>,
    pub(super) target: Option<Target>,
}

pub(super) struct Behaviour {
    transports: Transports,
    opening: Map<ConnectionId, (QuicSlot, Option<Target>)>,
    actions: VecDeque<ToSwarm<Event, Infallible>>,
}

impl Behaviour {
    pub(super) fn new(transports: Transports) -> Self {
        Self { transports, opening: Map::default(), actions: VecDeque::new() }
    }

    /// Notes what an outbound connection was dialled for.
    pub(super) fn expect(&mut self, id: ConnectionId, quic: QuicSlot, target: Target) {
        self.opening.insert(id, (quic, Some(target)));
    }
}

impl NetworkBehaviour for Behaviour {
    type ConnectionHandler = Handler;
    type ToSwarm = Event;

    fn handle_pending_inbound_connection(
        &mut self,
        id: ConnectionId,
        _: &Multiaddr,
        _: &Multiaddr,
    ) -> Result<(), ConnectionDenied> {
        if self.opening.len() >= MAX_OPENING {
            return Err(ConnectionDenied::new("too many connections are being opened"));
        }
        self.opening.insert(id, (self.transports.hand_out(), None));
        Ok(())
    }

    fn handle_established_inbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: &Multiaddr,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(Handler::new(Endpoint::Listener))
    }

    fn handle_established_outbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        role: Endpoint,
        _: PortUse,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(Handler::new(role))
    }

    fn on_swarm_event(&mut self, event: FromSwarm<'_>) {
        let id = match event {
            FromSwarm::ConnectionClosed(closed) => closed.connection_id,
            FromSwarm::DialFailure(failure) => failure.connection_id,
            FromSwarm::ListenFailure(failure) => failure.connection_id,
            _ => return,
        };
        if let Some((_, Some(target))) = self.opening.swap_remove(&id) {
            self.actions.push_back(ToSwarm::GenerateEvent(Event::Failed(target)));
        }
    }

    fn on_connection_handler_event(
        &mut self,
        peer: PeerId,
        id: ConnectionId,
        stream: Option<Stream>,
    ) {
        let action = if let Some(stream) = stream
            && let Some((quic, target)) = self.opening.swap_remove(&id)
        {
            let quic = quic.get().cloned();
            ToSwarm::GenerateEvent(Event::Opened(Box::new(Opened {
                id,
                peer,
                stream,
                quic,
                target,
            })))
        } else {
            ToSwarm::CloseConnection { peer_id: peer, connection: CloseConnection::One(id) }
        };
        self.actions.push_back(action);
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ToSwarm<Event, Infallible>> {
        self.actions.pop_front().map_or(Poll::Pending, Poll::Ready)
    }
}

/// Reports once: the stream, or `None` if it was not opened in time.
pub(super) struct Handler {
    must_open: bool,
    stream: Option<Stream>,
    /// Runs until the report is made.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl Handler {
    fn new(role: Endpoint) -> Self {
        let deadline = Some(Box::pin(sleep(HANDSHAKE_TIMEOUT)));
        Self { must_open: role.is_dialer(), stream: None, deadline }
    }
}

type Upgrade = ReadyUpgrade<StreamProtocol>;

impl ConnectionHandler for Handler {
    type FromBehaviour = Infallible;
    type ToBehaviour = Option<Stream>;
    type InboundProtocol = Upgrade;
    type OutboundProtocol = Upgrade;
    type InboundOpenInfo = ();
    type OutboundOpenInfo = ();

    fn listen_protocol(&self) -> SubstreamProtocol<Upgrade> {
        SubstreamProtocol::new(ReadyUpgrade::new(PROTOCOL), ())
    }

    /// The core decides when a connection is no longer needed.
    fn connection_keep_alive(&self) -> bool {
        true
    }

    fn poll(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<ConnectionHandlerEvent<Upgrade, (), Option<Stream>>> {
        if std::mem::take(&mut self.must_open) {
            let protocol = self.listen_protocol();
            return Poll::Ready(ConnectionHandlerEvent::OutboundSubstreamRequest { protocol });
        }
        let Some(deadline) = &mut self.deadline else { return Poll::Pending };
        if self.stream.is_none() && deadline.poll_unpin(cx).is_pending() {
            return Poll::Pending;
        }
        self.deadline = None;
        Poll::Ready(ConnectionHandlerEvent::NotifyBehaviour(self.stream.take()))
    }

    fn on_behaviour_event(&mut self, event: Infallible) {
        match event {}
    }

    fn on_connection_event(&mut self, event: ConnectionEvent<'_, Upgrade, Upgrade>) {
        let stream = match event {
            ConnectionEvent::FullyNegotiatedInbound(inbound) => inbound.protocol,
            ConnectionEvent::FullyNegotiatedOutbound(outbound) => outbound.protocol,
            _ => return,
        };
        if self.deadline.is_some() {
            self.stream.get_or_insert(stream);
        }
    }
}
