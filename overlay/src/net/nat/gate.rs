//! Keeps a libp2p behaviour from strangers: it hears of a connection, and gets a handler on it,
//! only once the core has admitted the peer there.

use std::{
    collections::VecDeque,
    fmt,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::future;
use libp2p::{
    Multiaddr, PeerId,
    core::{ConnectedPoint, Endpoint, transport::PortUse, upgrade::DeniedUpgrade},
    swarm::{
        ConnectionClosed, ConnectionDenied, ConnectionHandler, ConnectionHandlerEvent,
        ConnectionId, FromSwarm, NetworkBehaviour, NotifyHandler, SubstreamProtocol, THandler,
        THandlerInEvent, THandlerOutEvent, ToSwarm,
        behaviour::ConnectionEstablished,
        derive_prelude::Either,
        handler::{ConnectionEvent, FullyNegotiatedInbound, SendWrapper},
    },
};

use super::pacing::Budget;
use crate::Map;

pub(in crate::net) struct Gate<B: NetworkBehaviour> {
    inner: B,
    budget: Arc<Budget>,
    /// Every connection, and for an admitted one what `inner` was told of it.
    connections: Map<ConnectionId, (PeerId, Option<ConnectedPoint>)>,
    admissions: VecDeque<(PeerId, ConnectionId, THandler<B>)>,
}

impl<B: NetworkBehaviour> Gate<B> {
    /// What the handlers of `inner` read is charged to `budget`.
    pub(in crate::net) fn new(inner: B, budget: Arc<Budget>) -> Self {
        Self { inner, budget, connections: Map::default(), admissions: VecDeque::new() }
    }

    /// Opens the gate to a direct connection, whose other end is at `address`.
    pub(in crate::net) fn admit(&mut self, id: ConnectionId, address: Multiaddr) {
        let Some((peer, told @ None)) = self.connections.get_mut(&id) else { return };
        let (role, port_use) = (Endpoint::Dialer, PortUse::Reuse);
        let inner = &mut self.inner;
        let handler =
            inner.handle_established_outbound_connection(id, *peer, &address, role, port_use);
        let Ok(handler) = handler else { return };
        inner.on_swarm_event(FromSwarm::ConnectionEstablished(ConnectionEstablished {
            peer_id: *peer,
            connection_id: id,
            endpoint: told.insert(ConnectedPoint::Dialer {
                address,
                role_override: role,
                port_use,
            }),
            failed_addresses: &[],
            other_established: 0,
        }));
        self.admissions.push_back((*peer, id, handler));
    }

    /// Forgets a connection, which may well take a while yet to close.
    pub(in crate::net) fn dismiss(&mut self, id: ConnectionId) {
        if let Some((peer_id, Some(endpoint))) = self.connections.swap_remove(&id) {
            self.inner.on_swarm_event(FromSwarm::ConnectionClosed(ConnectionClosed {
                peer_id,
                connection_id: id,
                endpoint: &endpoint,
                cause: None,
                remaining_established: 0,
            }));
        }
    }

    fn closed(&self) -> Handler<THandler<B>> {
        Handler { inner: None, budget: self.budget.clone() }
    }
}

impl<B: NetworkBehaviour> NetworkBehaviour for Gate<B> {
    type ConnectionHandler = Handler<THandler<B>>;
    type ToSwarm = B::ToSwarm;

    fn handle_established_inbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: &Multiaddr,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        Ok(self.closed())
    }

    fn handle_established_outbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: Endpoint,
        _: PortUse,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        Ok(self.closed())
    }

    fn on_swarm_event(&mut self, event: FromSwarm<'_>) {
        match event {
            FromSwarm::ConnectionEstablished(new) => {
                self.connections.insert(new.connection_id, (new.peer_id, None));
            }
            FromSwarm::ConnectionClosed(closed) => self.dismiss(closed.connection_id),
            _ => self.inner.on_swarm_event(event),
        }
    }

    fn on_connection_handler_event(
        &mut self,
        peer: PeerId,
        id: ConnectionId,
        event: THandlerOutEvent<Self>,
    ) {
        if self.connections.contains_key(&id) {
            self.inner.on_connection_handler_event(peer, id, event);
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ToSwarm<B::ToSwarm, THandlerInEvent<Self>>> {
        if let Some((peer_id, id, handler)) = self.admissions.pop_front() {
            let (handler, event) = (NotifyHandler::One(id), Message::Admit(Box::new(handler)));
            return Poll::Ready(ToSwarm::NotifyHandler { peer_id, handler, event });
        }
        loop {
            match ready!(self.inner.poll(cx)) {
                // The core says where a peer is.
                ToSwarm::ExternalAddrConfirmed(_) | ToSwarm::ExternalAddrExpired(_) => {}
                action => return Poll::Ready(action.map_in(Message::Pass)),
            }
        }
    }
}

/// From the gate to its handler.
pub(in crate::net) enum Message<H: ConnectionHandler> {
    Admit(Box<H>),
    Pass(H::FromBehaviour),
}

impl<H: ConnectionHandler> fmt::Debug for Message<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Admit(_) => f.write_str("Admit"),
            Self::Pass(message) => message.fmt(f),
        }
    }
}

/// Speaks no protocol until it is given a handler.
pub(in crate::net) struct Handler<H> {
    inner: Option<Box<H>>,
    budget: Arc<Budget>,
}

impl<H: ConnectionHandler> ConnectionHandler for Handler<H> {
    type FromBehaviour = Message<H>;
    type ToBehaviour = H::ToBehaviour;
    type InboundProtocol = Either<SendWrapper<H::InboundProtocol>, SendWrapper<DeniedUpgrade>>;
    type OutboundProtocol = H::OutboundProtocol;
    type InboundOpenInfo = Option<H::InboundOpenInfo>;
    type OutboundOpenInfo = H::OutboundOpenInfo;

    fn listen_protocol(&self) -> SubstreamProtocol<Self::InboundProtocol, Self::InboundOpenInfo> {
        match self.inner.as_deref().map(H::listen_protocol) {
            Some(open) => open.map_upgrade(|it| Either::Left(SendWrapper(it))).map_info(Some),
            None => SubstreamProtocol::new(Either::Right(SendWrapper(DeniedUpgrade)), None),
        }
    }

    fn poll(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<ConnectionHandlerEvent<H::OutboundProtocol, H::OutboundOpenInfo, H::ToBehaviour>>
    {
        let Some(inner) = &mut self.inner else { return Poll::Pending };
        self.budget.charging(|| match inner.poll(cx) {
            // The relay's client passes on one waiting circuit a poll, and only the poll after
            // that asks to be woken for the next.
            Poll::Pending => inner.poll(cx),
            event => event,
        })
    }

    fn on_behaviour_event(&mut self, message: Message<H>) {
        match (message, &mut self.inner) {
            (Message::Admit(handler), inner) => *inner = Some(handler),
            (Message::Pass(message), Some(inner)) => inner.on_behaviour_event(message),
            (Message::Pass(_), None) => {}
        }
    }

    fn on_connection_event(
        &mut self,
        event: ConnectionEvent<
            '_,
            Self::InboundProtocol,
            Self::OutboundProtocol,
            Self::InboundOpenInfo,
            Self::OutboundOpenInfo,
        >,
    ) {
        let Some(inner) = &mut self.inner else { return };
        inner.on_connection_event(match event {
            ConnectionEvent::FullyNegotiatedInbound(FullyNegotiatedInbound {
                protocol: future::Either::Left(protocol),
                info: Some(info),
            }) => {
                ConnectionEvent::FullyNegotiatedInbound(FullyNegotiatedInbound { protocol, info })
            }
            ConnectionEvent::FullyNegotiatedOutbound(outbound) => {
                ConnectionEvent::FullyNegotiatedOutbound(outbound)
            }
            ConnectionEvent::DialUpgradeError(error) => ConnectionEvent::DialUpgradeError(error),
            _ => return,
        });
    }
}
