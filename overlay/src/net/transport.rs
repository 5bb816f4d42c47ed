//! The transports as the swarm sees them, with a side door for what it cannot express.
//!
//! A swarm knows nothing of datagrams, and cannot race the addresses of a peer whose id it has not
//! been told. So a dial is raced outside and handed in, and the path behind each of the swarm's
//! connections is handed out.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll, ready},
};

use futures::{
    AsyncRead, AsyncWrite, FutureExt, TryFutureExt,
    future::{self, BoxFuture},
};
use libp2p::{
    Multiaddr, PeerId, Transport, TransportError,
    core::{
        ConnectedPoint, Endpoint,
        muxing::StreamMuxerBox,
        transport::{Boxed, DialOpts, ListenerId, PortUse, TransportEvent},
        upgrade::Version,
    },
    noise, yamux,
};
use parking_lot::Mutex;

use super::{
    HANDSHAKE_TIMEOUT, Identity,
    address::{Carrier, Route},
    nat::{
        pacing::{Budget, Paced},
        relay,
    },
    quic::Quic,
};

type Handshake<T> = BoxFuture<'static, io::Result<T>>;

/// A connection whose handshake is done.
pub(super) struct Secured {
    pub(super) peer: PeerId,
    pub(super) muxer: StreamMuxerBox,
    pub(super) path: Path,
}

/// What carries a connection.
#[derive(Debug, Clone)]
pub(super) enum Path {
    Quic(quinn::Connection),
    /// Streams alone, to this address.
    Plain(Multiaddr),
    Relayed(PeerId),
}

/// Holds a connection's path once its handshake is done.
pub(super) type PathSlot = Arc<OnceLock<Path>>;

impl Path {
    fn of(point: &ConnectedPoint) -> Self {
        let relay = match point {
            ConnectedPoint::Dialer { address, .. } => relay::named_in(address),
            ConnectedPoint::Listener { local_addr, .. } => relay::named_in(local_addr),
        };
        relay.map_or_else(|| Self::Plain(point.get_remote_address().clone()), Self::Relayed)
    }

    /// Where the other end is now, if it is reached straight by QUIC or TCP.
    pub(super) fn remote(&self) -> Option<Route> {
        match self {
            Self::Quic(connection) => Some(Carrier::Quic.at(connection.remote_address())),
            Self::Plain(address) => Route::from_multiaddr(address),
            Self::Relayed(_) => None,
        }
    }

    pub(super) fn multiaddr(&self) -> Multiaddr {
        match self {
            Self::Relayed(relay) => relay::through(*relay),
            Self::Plain(address) => address.clone(),
            Self::Quic(connection) => Carrier::Quic.at(connection.remote_address()).multiaddr(),
        }
    }
}

/// Puts Noise and Yamux on a transport of plain streams.
pub(super) fn secure<T>(plain: T, identity: &Identity, streams: usize) -> io::Result<Boxed<Secured>>
where
    T: Transport + Send + Unpin + 'static,
    T::Output: AsyncRead + AsyncWrite + Send + Unpin,
    T::Error: Send + Sync,
    T::Dial: Send,
    T::ListenerUpgrade: Send,
{
    let mut yamux = yamux::Config::default();
    yamux.set_max_num_streams(streams);
    let secured = |(peer, muxer), point: ConnectedPoint| Secured {
        peer,
        muxer: StreamMuxerBox::new(muxer),
        path: Path::of(&point),
    };
    let noise = noise::Config::new(&identity.keypair()).map_err(io::Error::other)?;
    Ok(plain.upgrade(Version::V1Lazy).authenticate(noise).multiplex(yamux).map(secured).boxed())
}

#[derive(Clone)]
pub(super) struct Transports(Arc<Mutex<Inner>>);

struct Inner {
    me: PeerId,
    /// A swarm refuses connections with its own key, so it is given this name for them.
    alias: PeerId,
    quic: Quic,
    tcp: Boxed<Secured>,
    circuits: Boxed<Secured>,
    budget: Arc<Budget>,
    /// What the swarm's next dial yields.
    dial: Option<Handshake<(PeerId, StreamMuxerBox)>>,
    /// The slot of the connection that the swarm is about to hear of.
    slot: PathSlot,
}

impl Inner {
    fn for_swarm(&mut self, handshake: Handshake<Secured>) -> Handshake<(PeerId, StreamMuxerBox)> {
        self.slot = PathSlot::default();
        let (slot, budget) = (self.slot.clone(), self.budget.clone());
        let (me, alias) = (self.me, self.alias);
        let unpack = move |Secured { peer, muxer, path }| {
            slot.get_or_init(|| path);
            let peer = if peer == me { alias } else { peer };
            (peer, StreamMuxerBox::new(Paced::new(muxer, budget)))
        };
        handshake.map_ok(unpack).boxed()
    }
}

impl Transports {
    pub(super) fn new(
        me: PeerId,
        quic: Quic,
        tcp: Boxed<Secured>,
        circuits: Boxed<Secured>,
        budget: Arc<Budget>,
    ) -> Self {
        let (dial, slot) = Default::default();
        let alias = PeerId::random();
        Self(Arc::new(Mutex::new(Inner { me, alias, quic, tcp, circuits, budget, dial, slot })))
    }

    /// The peer that the swarm knows under a name.
    pub(super) fn true_name(&self, peer: PeerId) -> PeerId {
        let inner = self.0.lock();
        if peer == inner.alias { inner.me } else { peer }
    }

    /// Dials a route, or a peer through a relay. TCP takes a new port whatever `port_use` says.
    pub(super) fn connect(&self, to: Multiaddr, port_use: PortUse) -> Handshake<Secured> {
        let options = DialOpts { role: Endpoint::Dialer, port_use };
        let mut inner = self.0.lock();
        let dial = match Route::from_multiaddr(&to).map(|route| route.carrier) {
            Some(Carrier::Quic) => inner.quic.dial(to, options),
            Some(Carrier::Tcp) => inner.tcp.dial(to, options),
            None => inner.circuits.dial(to, options),
        };
        dial.unwrap_or_else(|error| future::err(io::Error::other(error)).boxed())
    }

    /// Makes this peer's NAT expect QUIC from `remote`.
    pub(super) fn knock(&self, remote: SocketAddr) {
        if let Err(error) = self.0.lock().quic.knock(remote) {
            tracing::debug!(%remote, %error, "cannot knock");
        }
    }

    /// Makes this the outcome of the swarm's next dial.
    pub(super) fn hand_in(&self, dial: Handshake<Secured>) {
        let mut inner = self.0.lock();
        inner.dial = Some(inner.for_swarm(dial));
    }

    /// The slot of the connection that the swarm is announcing.
    pub(super) fn hand_out(&self) -> PathSlot {
        std::mem::take(&mut self.0.lock().slot)
    }
}

impl Transport for Transports {
    type Output = (PeerId, StreamMuxerBox);
    type Error = io::Error;
    type ListenerUpgrade = Handshake<Self::Output>;
    type Dial = Handshake<Self::Output>;

    /// The sockets listen from the start, so this is for reservations at relays.
    fn listen_on(
        &mut self,
        id: ListenerId,
        on: Multiaddr,
    ) -> Result<(), TransportError<io::Error>> {
        self.0.lock().circuits.listen_on(id, on)
    }

    fn remove_listener(&mut self, id: ListenerId) -> bool {
        self.0.lock().circuits.remove_listener(id)
    }

    fn dial(
        &mut self,
        to: Multiaddr,
        _: DialOpts,
    ) -> Result<Self::Dial, TransportError<io::Error>> {
        self.0.lock().dial.take().ok_or(TransportError::MultiaddrNotSupported(to))
    }

    fn poll(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<TransportEvent<Self::ListenerUpgrade, io::Error>> {
        let inner = &mut *self.0.lock();
        let mut event = Pin::new(&mut inner.quic).poll(cx);
        for other in [&mut inner.tcp, &mut inner.circuits] {
            if event.is_pending() {
                event = Transport::poll(Pin::new(other), cx);
            }
        }
        Poll::Ready(ready!(event).map_upgrade(|handshake| {
            inner.for_swarm(
                async { tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await? }.boxed(),
            )
        }))
    }
}
