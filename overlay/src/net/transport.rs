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
    AsyncRead, AsyncWrite, FutureExt, StreamExt, TryFutureExt,
    future::BoxFuture,
    stream::{BoxStream, SelectAll, unfold},
};
use libp2p::{
    Multiaddr, PeerId, Transport, TransportError,
    core::{
        Endpoint,
        muxing::StreamMuxerBox,
        transport::{DialOpts, ListenerId, PortUse, TransportEvent},
        upgrade::{InboundConnectionUpgrade, OutboundConnectionUpgrade},
    },
    identity::Keypair,
    multiaddr::Protocol,
    noise,
    relay::client,
    yamux,
};
use multistream_select::{Version::V1Lazy, dialer_select_proto, listener_select_proto};
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    time::timeout,
};

use super::{
    HANDSHAKE_TIMEOUT,
    address::{Carrier, Route},
    listen::Sockets,
    muxer::Muxer,
    nat::{
        pacing::{Budget, MAX_STREAMS, Paced},
        relay,
    },
    quic::{self, Quic},
    tasks::Spawner,
    tcp::{self, MeteredTcp},
};
use crate::driver::Meter;

const NOISE: &str = "/noise";
const YAMUX: &str = "/yamux/1.0.0";
/// The most streams on a relayed connection, which carries no circuits itself.
const RELAYED_STREAMS: usize = 16;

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

async fn secure_quic(connecting: io::Result<quinn::Connecting>) -> io::Result<Secured> {
    let connection = connecting?.await?;
    let muxer = StreamMuxerBox::new(Muxer::new(connection.clone()));
    Ok(Secured { peer: quic::peer_of(&connection)?, muxer, path: Path::Quic(connection) })
}

/// Puts Noise and Yamux on a plain stream.
async fn secure<S>(
    stream: S,
    noise: noise::Config,
    role: Endpoint,
    path: Path,
) -> io::Result<Secured>
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let (mut yamux, relayed) = (yamux::Config::default(), matches!(path, Path::Relayed(_)));
    // Yamux counts the streams of both sides together.
    yamux.set_max_num_streams(if relayed { RELAYED_STREAMS } else { 2 * MAX_STREAMS });
    let (peer, muxer) = if role.is_dialer() {
        let (_, stream) = dialer_select_proto(stream, [NOISE], V1Lazy).await?;
        let (peer, stream) =
            noise.upgrade_outbound(stream, NOISE).await.map_err(io::Error::other)?;
        let (_, stream) = dialer_select_proto(stream, [YAMUX], V1Lazy).await?;
        (peer, yamux.upgrade_outbound(stream, YAMUX).await?)
    } else {
        let (_, stream) = listener_select_proto(stream, [NOISE]).await?;
        let (peer, stream) =
            noise.upgrade_inbound(stream, NOISE).await.map_err(io::Error::other)?;
        let (_, stream) = listener_select_proto(stream, [YAMUX]).await?;
        (peer, yamux.upgrade_inbound(stream, YAMUX).await?)
    };
    Ok(Secured { peer, muxer: StreamMuxerBox::new(muxer), path })
}

enum Caller {
    Quic(Box<quinn::Incoming>),
    Tcp(TcpStream),
}

#[derive(Clone)]
pub(super) struct Transports(Arc<Mutex<Inner>>);

struct Inner {
    me: PeerId,
    /// A swarm refuses connections with its own key, so it is given this name for them.
    alias: PeerId,
    quic: Quic,
    noise: noise::Config,
    meter: Arc<Meter>,
    /// What comes in at each socket, with the local and the remote address.
    callers: SelectAll<BoxStream<'static, (Route, SocketAddr, Caller)>>,
    listener: ListenerId,
    circuits: client::Transport,
    turns: relay::Turns,
    budget: Arc<Budget>,
    /// What the swarm's next dial yields.
    dial: Option<Handshake<(PeerId, StreamMuxerBox)>>,
    /// The slot of the connection that the swarm is about to hear of.
    slot: PathSlot,
}

impl Inner {
    fn over_tcp(
        &self,
        stream: impl Future<Output = io::Result<TcpStream>> + Send + 'static,
        remote: Route,
        role: Endpoint,
    ) -> Handshake<Secured> {
        let (noise, meter, path) =
            (self.noise.clone(), self.meter.clone(), Path::Plain(remote.multiaddr()));
        async move { secure(MeteredTcp::new(stream.await?, meter)?, noise, role, path).await }
            .boxed()
    }

    fn accept(&mut self, handshake: Handshake<Secured>) -> Handshake<(PeerId, StreamMuxerBox)> {
        self.for_swarm(async { timeout(HANDSHAKE_TIMEOUT, handshake).await? }.boxed())
    }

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
        key: &Keypair,
        sockets: Sockets,
        circuits: client::Transport,
        budget: Arc<Budget>,
        spawner: Spawner,
    ) -> io::Result<Self> {
        let (meter, mut callers) = (spawner.meter.clone(), SelectAll::new());
        let quic = Quic::new(key, sockets.udp, spawner)?;
        for (local, endpoint) in quic.endpoints() {
            let accept = move |endpoint: quinn::Endpoint| async move {
                let new = Box::new(endpoint.accept().await?);
                Some(((Carrier::Quic.at(local), new.remote_address(), Caller::Quic(new)), endpoint))
            };
            callers.push(unfold(endpoint, accept).boxed());
        }
        for listener in sockets.tcp {
            let local = Carrier::Tcp.at(listener.local_addr()?);
            let accept = move |listener| async move {
                let (stream, remote) = tcp::accept(&listener).await;
                Some(((local, remote, Caller::Tcp(stream)), listener))
            };
            callers.push(unfold(TcpListener::from_std(listener)?, accept).boxed());
        }
        let (me, alias, listener) =
            (key.public().to_peer_id(), PeerId::random(), ListenerId::next());
        let (noise, (turns, dial, slot)) =
            (noise::Config::new(key).map_err(io::Error::other)?, Default::default());
        let inner = Inner {
            me,
            alias,
            quic,
            noise,
            meter,
            callers,
            listener,
            circuits,
            turns,
            budget,
            dial,
            slot,
        };
        Ok(Self(Arc::new(Mutex::new(inner))))
    }

    /// The peer that the swarm knows under a name.
    pub(super) fn true_name(&self, peer: PeerId) -> PeerId {
        let inner = self.0.lock();
        if peer == inner.alias { inner.me } else { peer }
    }

    /// Dials a route. TCP takes a new port whatever `port_use` says.
    pub(super) fn connect(&self, to: Route, port_use: PortUse) -> Handshake<Secured> {
        let mut inner = self.0.lock();
        match to.carrier {
            Carrier::Quic => secure_quic(inner.quic.connect(to.socket, port_use)).boxed(),
            Carrier::Tcp => inner.over_tcp(TcpStream::connect(to.socket), to, Endpoint::Dialer),
        }
    }

    /// Dials a peer through a relay. Many such dials wait for their turn, rather than fail.
    pub(super) fn circuit(&self, relay: PeerId, peer: PeerId) -> Handshake<Secured> {
        let (inner, role) = (&mut *self.0.lock(), Endpoint::Dialer);
        let address = relay::through(relay).with(Protocol::P2p(peer));
        let dial = inner.circuits.dial(address, DialOpts { role, port_use: PortUse::Reuse });
        let (turns, noise) = (inner.turns.at(relay), inner.noise.clone());
        Box::pin(async move {
            let turn = turns.acquire().await;
            let stream = dial.map_err(io::Error::other)?.await.map_err(io::Error::other)?;
            drop(turn);
            secure(stream, noise, role, Path::Relayed(relay)).await
        })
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
        self.0.lock().circuits.listen_on(id, on).map_err(|error| error.map(io::Error::other))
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
        if let Poll::Ready(Some((local, remote, caller))) = inner.callers.poll_next_unpin(cx) {
            let remote = local.carrier.at(remote);
            let handshake = match caller {
                Caller::Quic(new) => async { secure_quic(Ok(new.accept()?)).await }.boxed(),
                Caller::Tcp(stream) => {
                    inner.over_tcp(async { Ok(stream) }, remote, Endpoint::Listener)
                }
            };
            return Poll::Ready(TransportEvent::Incoming {
                listener_id: inner.listener,
                local_addr: local.multiaddr(),
                send_back_addr: remote.multiaddr(),
                upgrade: inner.accept(handshake),
            });
        }
        let event = ready!(Pin::new(&mut inner.circuits).poll(cx)).map_err(io::Error::other);
        let relay = match &event {
            TransportEvent::Incoming { local_addr, .. } => relay::named_in(local_addr),
            _ => None,
        };
        Poll::Ready(event.map_upgrade(|stream| {
            let noise = inner.noise.clone();
            inner.accept(Box::pin(async move {
                let path = Path::Relayed(relay.ok_or(io::ErrorKind::NotConnected)?);
                secure(stream.await.map_err(io::Error::other)?, noise, Endpoint::Listener, path)
                    .await
            }))
        }))
    }
}
