//! QUIC, TCP and circuits, as one libp2p transport.
//!
//! A swarm knows nothing of datagrams, and cannot race the addresses of a peer whose id it has not
//! been told. So a dial is raced outside the swarm and [passed in](Transports::set_next_dial), and
//! the path behind each of the swarm's connections is [passed out](Transports::take_path_slot).

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll, ready},
    time::Duration,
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
use socket2::Socket;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};

use super::{
    HANDSHAKE_TIMEOUT,
    address::{Route, TransportKind},
    muxer::Muxer,
    nat::{
        pacing::{Budget, MAX_NEGOTIATING, MAX_STREAMS, Paced},
        relay,
    },
    quic::{self, Quic},
    tasks::Spawner,
    tcp,
};
use crate::{
    Map, Time,
    driver::{Accepts, Meter},
};

const NOISE: &str = "/noise";
const YAMUX: &str = "/yamux/1.0.0";
/// The most streams on a relayed connection, which carries no circuits itself.
const RELAYED_STREAMS: usize = 16;

type Handshake<T = Secured> = BoxFuture<'static, io::Result<T>>;
/// What connects to a socket: the local and the remote address, and a handshake that has not begun.
type Incoming = BoxStream<'static, (Route, SocketAddr, Handshake)>;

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
            Self::Quic(connection) => Some(TransportKind::Quic.at(connection.remote_address())),
            Self::Plain(address) => Route::from_multiaddr(address),
            Self::Relayed(_) => None,
        }
    }

    pub(super) fn multiaddr(&self) -> Multiaddr {
        match self {
            Self::Relayed(relay) => relay::through(*relay),
            Self::Plain(address) => address.clone(),
            Self::Quic(quic) => TransportKind::Quic.at(quic.remote_address()).multiaddr(),
        }
    }
}

async fn secure_quic(connecting: io::Result<quinn::Connecting>) -> io::Result<Secured> {
    let connection = connecting?.await?;
    let muxer = StreamMuxerBox::new(Muxer::new(connection.clone()));
    Ok(Secured { peer: quic::peer_of(&connection)?, muxer, path: Path::Quic(connection) })
}

fn accept_quic(local: Route, endpoint: quinn::Endpoint) -> Incoming {
    let accept = move |endpoint: quinn::Endpoint| async move {
        let incoming = endpoint.accept().await?;
        let remote = incoming.remote_address();
        let handshake = async { secure_quic(Ok(incoming.accept()?)).await };
        Some(((local, remote, handshake.boxed()), endpoint))
    };
    unfold(endpoint, accept).boxed()
}

/// Puts Noise and Yamux on plain streams.
#[derive(Clone)]
struct Upgrader {
    noise: noise::Config,
    meter: Arc<Meter>,
}

impl Upgrader {
    fn accept_tcp(self, local: Route, listener: TcpListener) -> Incoming {
        let accept = move |(upgrader, listener): (Self, _)| async move {
            let (stream, remote) = tcp::accept(&listener).await;
            let handshake = upgrader.clone().secure_tcp(stream, Endpoint::Listener);
            Some(((local, remote, handshake.boxed()), (upgrader, listener)))
        };
        unfold((self, listener), accept).boxed()
    }

    async fn secure_tcp(self, stream: TcpStream, role: Endpoint) -> io::Result<Secured> {
        let path = Path::Plain(TransportKind::Tcp.at(stream.peer_addr()?).multiaddr());
        let stream = tcp::metered(stream, self.meter.clone())?;
        self.secure(stream, role, path).await
    }

    async fn secure<S>(self, stream: S, role: Endpoint, path: Path) -> io::Result<Secured>
    where
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let (mut yamux, relayed) = (yamux::Config::default(), matches!(path, Path::Relayed(_)));
        // Yamux counts the streams of both sides together.
        yamux.set_max_num_streams(if relayed { RELAYED_STREAMS } else { 2 * MAX_STREAMS });
        let (peer, muxer) = if role.is_dialer() {
            let (_, stream) = dialer_select_proto(stream, [NOISE], V1Lazy).await?;
            let (peer, stream) =
                self.noise.upgrade_outbound(stream, NOISE).await.map_err(io::Error::other)?;
            let (_, stream) = dialer_select_proto(stream, [YAMUX], V1Lazy).await?;
            (peer, yamux.upgrade_outbound(stream, YAMUX).await?)
        } else {
            let (_, stream) = listener_select_proto(stream, [NOISE]).await?;
            let (peer, stream) =
                self.noise.upgrade_inbound(stream, NOISE).await.map_err(io::Error::other)?;
            let (_, stream) = listener_select_proto(stream, [YAMUX]).await?;
            (peer, yamux.upgrade_inbound(stream, YAMUX).await?)
        };
        Ok(Secured { peer, muxer: StreamMuxerBox::new(muxer), path })
    }
}

#[derive(Clone)]
pub(super) struct Transports(Arc<Mutex<Inner>>);

struct Inner {
    quic: Quic,
    upgrader: Upgrader,
    incoming: SelectAll<Incoming>,
    listener: ListenerId,
    circuits: client::Transport,
    /// Limits the circuits that are being opened through each relay.
    opening: Map<PeerId, Arc<Semaphore>>,
    budget: Arc<Budget>,
    /// What the swarm's next dial yields.
    dial: Option<Handshake<(PeerId, StreamMuxerBox)>>,
    /// The slot of the connection that the swarm is about to hear of.
    slot: PathSlot,
    accepts: Accepts,
    started: Instant,
}

impl Inner {
    fn accept(&mut self, handshake: Handshake) -> Handshake<(PeerId, StreamMuxerBox)> {
        self.for_swarm(async { timeout(HANDSHAKE_TIMEOUT, handshake).await? }.boxed())
    }

    fn for_swarm(&mut self, handshake: Handshake) -> Handshake<(PeerId, StreamMuxerBox)> {
        self.slot = PathSlot::default();
        let (slot, budget) = (self.slot.clone(), self.budget.clone());
        let unpack = move |Secured { peer, muxer, path }| {
            slot.get_or_init(|| path);
            (peer, StreamMuxerBox::new(Paced::new(muxer, budget)))
        };
        handshake.map_ok(unpack).boxed()
    }
}

impl Transports {
    pub(super) fn new(
        key: &Keypair,
        sockets: Vec<(Route, Socket)>,
        circuits: client::Transport,
        budget: Arc<Budget>,
        spawner: Spawner,
    ) -> io::Result<Self> {
        let noise = noise::Config::new(key).map_err(io::Error::other)?;
        let upgrader = Upgrader { noise, meter: spawner.meter.clone() };
        let (mut quic, mut incoming) = (Quic::new(key, spawner)?, SelectAll::new());
        for (local, socket) in sockets {
            incoming.push(match local.kind {
                TransportKind::Quic => accept_quic(local, quic.listen(socket.into())?),
                TransportKind::Tcp => {
                    upgrader.clone().accept_tcp(local, TcpListener::from_std(socket.into())?)
                }
            });
        }
        let (listener, (opening, dial, slot)) = (ListenerId::next(), Default::default());
        let (accepts, started) = (Accepts::default(), Instant::now());
        let inner = Inner {
            quic,
            upgrader,
            incoming,
            listener,
            circuits,
            opening,
            budget,
            dial,
            slot,
            accepts,
            started,
        };
        Ok(Self(Arc::new(Mutex::new(inner))))
    }

    /// Dials a route. TCP takes a new port whatever `port_use` says.
    pub(super) fn connect(&self, to: Route, port_use: PortUse) -> Handshake {
        let mut inner = self.0.lock();
        match to.kind {
            TransportKind::Quic => secure_quic(inner.quic.connect(to.socket, port_use)).boxed(),
            TransportKind::Tcp => {
                let upgrader = inner.upgrader.clone();
                let secure = |stream| upgrader.secure_tcp(stream, Endpoint::Dialer);
                TcpStream::connect(to.socket).and_then(secure).boxed()
            }
        }
    }

    /// Dials a peer through a relay. Many such dials wait for their turn, rather than fail.
    pub(super) fn circuit(&self, relay: PeerId, peer: PeerId) -> Handshake {
        let (inner, role) = (&mut *self.0.lock(), Endpoint::Dialer);
        let address = relay::through(relay).with(Protocol::P2p(peer));
        let dial = inner.circuits.dial(address, DialOpts { role, port_use: PortUse::Reuse });
        inner.opening.retain(|_, limit| Arc::strong_count(limit) > 1);
        let limit = inner.opening.entry(relay).or_insert(Semaphore::new(MAX_NEGOTIATING).into());
        let (limit, upgrader) = (limit.clone(), inner.upgrader.clone());
        Box::pin(async move {
            let permit = limit.acquire().await;
            let stream = dial.map_err(io::Error::other)?.await.map_err(io::Error::other)?;
            drop(permit);
            upgrader.secure(stream, role, Path::Relayed(relay)).await
        })
    }

    /// Makes this peer's NAT expect QUIC from `remote`.
    pub(super) fn open_nat(&self, remote: SocketAddr) {
        if let Err(error) = self.0.lock().quic.open_nat(remote) {
            tracing::debug!(%remote, %error, "cannot send through the NAT");
        }
    }

    pub(super) fn space_accepts(&self, spacing: Duration) {
        self.0.lock().accepts.spacing = spacing;
    }

    pub(super) fn pace_relay(&self, rate: u64) {
        self.0.lock().budget.set_share(rate);
    }

    /// Makes this the outcome of the swarm's next dial.
    pub(super) fn set_next_dial(&self, dial: Handshake) {
        let mut inner = self.0.lock();
        inner.dial = Some(inner.for_swarm(dial));
    }

    /// The slot of the connection that the swarm is announcing.
    pub(super) fn take_path_slot(&self) -> PathSlot {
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
        if let Poll::Ready(Some((local, remote, handshake))) = inner.incoming.poll_next_unpin(cx) {
            let (now, is_local) = (Time::ZERO + inner.started.elapsed(), remote.ip().is_loopback());
            let handshake = match if is_local { Duration::ZERO } else { inner.accepts.wait(now) } {
                Duration::ZERO => handshake,
                wait => sleep(wait).then(|()| handshake).boxed(),
            };
            return Poll::Ready(TransportEvent::Incoming {
                listener_id: inner.listener,
                local_addr: local.multiaddr(),
                send_back_addr: local.kind.at(remote).multiaddr(),
                upgrade: inner.accept(handshake),
            });
        }
        let event = ready!(Pin::new(&mut inner.circuits).poll(cx)).map_err(io::Error::other);
        let relay = match &event {
            TransportEvent::Incoming { local_addr, .. } => relay::named_in(local_addr),
            _ => None,
        };
        Poll::Ready(event.map_upgrade(|stream| {
            let upgrader = inner.upgrader.clone();
            inner.accept(Box::pin(async move {
                let path = Path::Relayed(relay.ok_or(io::ErrorKind::NotConnected)?);
                let stream = stream.await.map_err(io::Error::other)?;
                upgrader.secure(stream, Endpoint::Listener, path).await
            }))
        }))
    }
}
