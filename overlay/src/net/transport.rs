//! The transports as the swarm sees them, with a side door for what it cannot express.
//!
//! A swarm knows nothing of datagrams, and cannot race the addresses of a peer whose id it has not
//! been told. So a dial is raced outside and its winner handed in, and the QUIC connection behind
//! each of the swarm's connections is handed out.

use std::{
    io,
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll, ready},
};

use futures::{
    FutureExt,
    future::{self, BoxFuture},
};
use libp2p::{
    Multiaddr, PeerId, Transport, TransportError,
    core::{
        Endpoint,
        muxing::StreamMuxerBox,
        transport::{Boxed, DialOpts, ListenerId, PortUse, TransportEvent},
    },
};
use parking_lot::Mutex;

use super::{
    HANDSHAKE_TIMEOUT,
    address::{Carrier, Route},
    quic::Quic,
};

type Handshake<T> = BoxFuture<'static, io::Result<T>>;

/// A connection whose handshake is done.
pub(super) struct Secured {
    pub(super) peer: PeerId,
    pub(super) muxer: StreamMuxerBox,
    pub(super) quic: Option<quinn::Connection>,
}

/// Holds the QUIC connection once its handshake is done. For TCP it stays empty.
pub(super) type QuicSlot = Arc<OnceLock<quinn::Connection>>;

#[derive(Clone)]
pub(super) struct Transports(Arc<Mutex<Inner>>);

struct Inner {
    quic: Quic,
    tcp: Boxed<Secured>,
    /// What the swarm's next dial yields.
    winner: Option<(PeerId, StreamMuxerBox)>,
    /// The slot of the connection that the swarm was last told of.
    incoming: QuicSlot,
}

impl Transports {
    pub(super) fn new(quic: Quic, tcp: Boxed<Secured>) -> Self {
        Self(Arc::new(Mutex::new(Inner { quic, tcp, winner: None, incoming: QuicSlot::default() })))
    }

    pub(super) fn connect(&self, route: Route) -> Handshake<Secured> {
        let options = DialOpts { role: Endpoint::Dialer, port_use: PortUse::Reuse };
        let mut inner = self.0.lock();
        let dial = match route.carrier {
            Carrier::Quic => inner.quic.dial(route.multiaddr(), options),
            Carrier::Tcp => inner.tcp.dial(route.multiaddr(), options),
        };
        dial.unwrap_or_else(|error| future::err(io::Error::other(error)).boxed())
    }

    /// Makes this connection the outcome of the swarm's next dial.
    pub(super) fn hand_in(&self, secured: Secured) -> QuicSlot {
        self.0.lock().winner = Some((secured.peer, secured.muxer));
        Arc::new(secured.quic.map(OnceLock::from).unwrap_or_default())
    }

    /// The slot of the inbound connection that the swarm is announcing.
    pub(super) fn hand_out(&self) -> QuicSlot {
        std::mem::take(&mut self.0.lock().incoming)
    }
}

impl Transport for Transports {
    type Output = (PeerId, StreamMuxerBox);
    type Error = io::Error;
    type ListenerUpgrade = Handshake<Self::Output>;
    type Dial = Handshake<Self::Output>;

    fn listen_on(&mut self, _: ListenerId, on: Multiaddr) -> Result<(), TransportError<io::Error>> {
        Err(TransportError::MultiaddrNotSupported(on))
    }

    fn remove_listener(&mut self, _: ListenerId) -> bool {
        false
    }

    fn dial(
        &mut self,
        to: Multiaddr,
        _: DialOpts,
    ) -> Result<Self::Dial, TransportError<io::Error>> {
        let winner = self.0.lock().winner.take();
        Ok(future::ok(winner.ok_or(TransportError::MultiaddrNotSupported(to))?).boxed())
    }

    fn poll(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<TransportEvent<Self::ListenerUpgrade, io::Error>> {
        let mut inner = self.0.lock();
        let event = match Pin::new(&mut inner.quic).poll(cx) {
            Poll::Ready(event) => event,
            Poll::Pending => ready!(Transport::poll(Pin::new(&mut inner.tcp), cx)),
        };
        Poll::Ready(event.map_upgrade(|handshake| {
            inner.incoming = QuicSlot::default();
            accept(handshake, inner.incoming.clone()).boxed()
        }))
    }
}

async fn accept(
    handshake: Handshake<Secured>,
    slot: QuicSlot,
) -> io::Result<(PeerId, StreamMuxerBox)> {
    let Secured { peer, muxer, quic } =
        tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await??;
    if let Some(quic) = quic {
        slot.get_or_init(|| quic);
    }
    Ok((peer, muxer))
}
