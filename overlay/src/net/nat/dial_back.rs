//! Dial backs, each on a stream of its own: those that this peer asks for, and those that it makes.
//!
//! The asker sends its UDP and its TCP port, two big-endian bytes each and 0 for none. The other
//! answers with one byte of length and the multiaddr that it sees the asker at. It then dials those
//! ports at that IP address, and sends 1 if it got through or else 0. A busy peer sends neither.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use futures::{
    AsyncReadExt, AsyncWriteExt, FutureExt, StreamExt,
    channel::oneshot,
    future::{BoxFuture, join},
    stream::FuturesUnordered,
};
use libp2p::{Multiaddr, PeerId, Stream};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};

use crate::{
    driver::{LinkEvent, Scope},
    net::{
        address::{Route, TransportKind},
        command::{Command, Commands},
        connections::Connection,
        dial::{ATTEMPT_TIMEOUT, HEAD_START},
        keys::node_id,
        own_addresses::{OwnAddresses, Ports},
    },
};

/// The most peers that are being dialled back at once, and the most requests of one connection.
const MAX_DIAL_BACKS: usize = 128;
const MAX_REQUESTS: usize = 4;
/// A request counts against the limits for at least this long, which makes them limits of rate too.
const MIN_HOLD: Duration = Duration::from_secs(1);
/// How long either side waits for the other.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The least time between two requests that the core has not asked for.
const UNSOLICITED_INTERVAL: Duration = Duration::from_secs(60);

enum Answer {
    /// A peer has said where it sees this one. The result follows on the stream if it is wanted.
    Seen(PeerId, Route, Option<Box<Stream>>),
    Result(PeerId, IpAddr, bool),
}

pub(in crate::net) struct DialBacks {
    running: FuturesUnordered<BoxFuture<'static, Option<Answer>>>,
    commands: Commands,
    permits: Arc<Semaphore>,
    last_unsolicited: Option<Instant>,
    /// Has [`DialBacks::poll`] called.
    waker: Waker,
}

impl DialBacks {
    pub(in crate::net) fn new(commands: Commands, waker: Waker) -> Self {
        let permits = Arc::new(Semaphore::new(MAX_DIAL_BACKS));
        Self { running: FuturesUnordered::new(), commands, permits, last_unsolicited: None, waker }
    }

    /// Starts to serve a connection, whose other end is at `remote`, now that it is admitted.
    pub(in crate::net) fn admit(
        &mut self,
        connection: &mut Connection,
        remote: IpAddr,
        own: &OwnAddresses,
    ) {
        if let Some(stream) = connection.early.take() {
            self.serve(connection, stream);
        }
        // The core never has a founder dialled back, so one behind a forwarded port would not learn
        // its address.
        let due = self.last_unsolicited.is_none_or(|last| last.elapsed() > UNSOLICITED_INTERVAL);
        if !connection.dialled && due && own.is_hidden_from(remote) {
            self.last_unsolicited = Some(Instant::now());
            self.request(connection, Some(own.ports(remote)));
        }
    }

    /// Has the peer at the other end dial this one back.
    pub(in crate::net) fn ask(&mut self, connection: &Connection, own: &OwnAddresses) {
        let Some(remote) = connection.path.remote().map(|route| route.socket.ip()) else { return };
        if own.scope_of(remote) == Scope::Machine {
            let answer = Answer::Result(connection.peer, remote, own.listens());
            self.run(async { Some(answer) });
        } else {
            self.request(connection, Some(own.ports(remote)));
        }
    }

    /// Asks where the other end sees this peer, and with `ports` to be dialled back there.
    pub(in crate::net) fn request(&mut self, connection: &Connection, ports: Option<Ports>) {
        let peer = connection.peer;
        let (asker, opening) = oneshot::channel();
        self.commands.send(Command::OpenStream(connection.id, peer, asker));
        self.run(async move {
            let mut stream = opening.await.ok()?;
            let seen = timeout(TIMEOUT, request(&mut stream, ports.unwrap_or_default())).await;
            Some(Answer::Seen(peer, seen.ok()??, ports.map(|_| Box::new(stream))))
        });
    }

    /// Dials back the peer at the other end, once it is admitted.
    pub(in crate::net) fn serve(&mut self, connection: &mut Connection, stream: Box<Stream>) {
        if !connection.admitted {
            connection.early = Some(stream);
            return;
        }
        let room = Arc::strong_count(&connection.requests) <= MAX_REQUESTS;
        let Some(seen) = connection.path.remote().filter(|_| room) else { return };
        let (peer, held) = (connection.peer, connection.requests.clone());
        let permit = self.permits.clone().try_acquire_owned().ok();
        let swarm = permit.is_some().then(|| self.commands.clone());
        self.run(async move {
            let served = timeout(TIMEOUT, serve(*stream, peer, seen, swarm));
            if let (Ok(Err(error)), ()) = join(served, sleep(MIN_HOLD)).await {
                tracing::debug!(%peer, %error, "cannot dial a peer back");
            }
            drop((held, permit));
            None
        });
    }

    /// Takes the answers into this peer's addresses, and yields each result.
    pub(in crate::net) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        own: &mut OwnAddresses,
    ) -> Poll<LinkEvent> {
        while let Some(answer) = ready!(self.running.poll_next_unpin(cx)) {
            match answer {
                Some(Answer::Seen(by, seen, stream)) => {
                    tracing::debug!(%by, address = %seen.multiaddr(), "is seen at an address");
                    own.observe(seen);
                    let (ip, Some(mut stream)) = (seen.socket.ip(), stream) else { continue };
                    let trusted = own.is_stated_elsewhere(ip);
                    self.run(async move {
                        let result = timeout(TIMEOUT, read_byte(&mut stream));
                        Some(Answer::Result(by, ip, trusted || result.await.ok()?.ok()? == 1))
                    });
                }
                Some(Answer::Result(by, seen, reachable)) => {
                    tracing::debug!(%seen, reachable, "was dialled back");
                    own.on_dialled_back(seen, reachable);
                    return Poll::Ready(LinkEvent::DialledBack(node_id(by), reachable));
                }
                None => {}
            }
        }
        Poll::Pending
    }

    fn run(&mut self, work: impl Future<Output = Option<Answer>> + Send + 'static) {
        self.running.push(work.boxed());
        self.waker.wake_by_ref();
    }
}

/// Returns where the other side sees this peer.
async fn request(stream: &mut Stream, ports: Ports) -> Option<Route> {
    stream.write_all(ports.map(u16::to_be_bytes).as_flattened()).await.ok()?;
    stream.flush().await.ok()?;
    let mut address = vec![0; read_byte(stream).await.ok()?.into()];
    stream.read_exact(&mut address).await.ok()?;
    Route::from_multiaddr(&Multiaddr::try_from(address).ok()?)
}

/// Answers the peer that is `seen` there. Without a swarm to dial with, it only tells it that.
async fn serve(
    mut stream: Stream,
    asker: PeerId,
    seen: Route,
    swarm: Option<Commands>,
) -> io::Result<()> {
    let mut ports = [[0; 2]; 2];
    stream.read_exact(ports.as_flattened_mut()).await?;
    let address = seen.multiaddr().to_vec();
    stream.write_all(&[&[address.len() as u8], &address[..]].concat()).await?;
    stream.flush().await?;
    if let Some(swarm) = swarm {
        let named = TransportKind::ALL.into_iter().zip(ports.map(u16::from_be_bytes));
        let route = |(kind, port): (TransportKind, u16)| {
            (port != 0).then(|| kind.at(SocketAddr::new(seen.socket.ip(), port)))
        };
        let (sender, result) = oneshot::channel();
        swarm.send(Command::DialBack(asker, named.filter_map(route).collect(), sender));
        let result = timeout(HEAD_START + ATTEMPT_TIMEOUT, result).await;
        if let Ok(reached) = result.unwrap_or(Ok(false)) {
            stream.write_all(&[reached.into()]).await?;
        }
    }
    stream.close().await
}

async fn read_byte(stream: &mut Stream) -> io::Result<u8> {
    let mut byte = [0];
    stream.read_exact(&mut byte).await?;
    Ok(byte[0])
}
