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
    future::{BoxFuture, join},
    stream::FuturesUnordered,
};
use libp2p::{Multiaddr, PeerId, Stream};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    driver::{LinkEvent, Scope},
    net::{
        address::{Carrier, Route},
        connections::Connection,
        keys::node_id,
        own_addresses::{OwnAddresses, Ports},
    },
};

/// The most peers that are being dialled back at once, and the most requests of one connection.
const MAX_DIAL_BACKS: usize = 128;
const MAX_REQUESTS: usize = 4;
/// A request counts against the limits for at least this long, which makes them limits of rate too.
const SHORTEST: Duration = Duration::from_secs(1);
/// How long either side waits for the other.
const PATIENCE: Duration = Duration::from_secs(10);
/// The least time between two requests that the core has not asked for.
const UNASKED: Duration = Duration::from_secs(60);

/// Finds out from new sockets whether a peer answers at any of the routes, unless it cannot.
pub(in crate::net) type DialBack =
    Arc<dyn Fn(PeerId, Vec<Route>) -> BoxFuture<'static, Option<bool>> + Send + Sync>;

enum Answer {
    /// A peer has said where it sees this one. The result follows on the stream if it is wanted.
    Seen(PeerId, Route, Option<Box<Stream>>),
    Result(PeerId, IpAddr, bool),
}

pub(in crate::net) struct DialBacks {
    running: FuturesUnordered<BoxFuture<'static, Option<Answer>>>,
    /// Each dial back in progress holds a clone.
    dial_back: DialBack,
    last_unasked: Option<Instant>,
    /// Has [`DialBacks::poll`] called.
    waker: Waker,
}

impl DialBacks {
    pub(in crate::net) fn new(dial_back: DialBack, waker: Waker) -> Self {
        Self { running: FuturesUnordered::new(), dial_back, last_unasked: None, waker }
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
        let rested = self.last_unasked.is_none_or(|last| last.elapsed() > UNASKED);
        if !connection.dialled && rested && own.is_hidden_from(remote) {
            self.last_unasked = Some(Instant::now());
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
        let (peer, opening) = (connection.peer, connection.opener.open());
        self.run(async move {
            let mut stream = opening.await.ok()?;
            let seen = timeout(PATIENCE, request(&mut stream, ports.unwrap_or_default())).await;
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
        let free = Arc::strong_count(&self.dial_back) <= MAX_DIAL_BACKS;
        let (peer, held) = (connection.peer, connection.requests.clone());
        let dial_back = free.then(|| self.dial_back.clone());
        self.run(async move {
            let served = timeout(PATIENCE, serve(*stream, peer, seen, dial_back.as_ref()));
            if let (Ok(Err(error)), ()) = join(served, sleep(SHORTEST)).await {
                tracing::debug!(%peer, %error, "cannot dial a peer back");
            }
            drop(held);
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
                    own.observe(seen);
                    let (ip, Some(mut stream)) = (seen.socket.ip(), stream) else { continue };
                    let trusted = own.is_stated_elsewhere(ip);
                    self.run(async move {
                        let result = timeout(PATIENCE, read_byte(&mut stream));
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

/// Answers the peer that is `seen` there. Without a way to dial, it only tells it that.
async fn serve(
    mut stream: Stream,
    asker: PeerId,
    seen: Route,
    dial_back: Option<&DialBack>,
) -> io::Result<()> {
    let mut ports = [[0; 2]; 2];
    stream.read_exact(ports.as_flattened_mut()).await?;
    let address = seen.multiaddr().to_vec();
    stream.write_all(&[&[address.len() as u8], &address[..]].concat()).await?;
    stream.flush().await?;
    if let Some(dial_back) = dial_back {
        let named = Carrier::ALL.into_iter().zip(ports.map(u16::from_be_bytes));
        let route = |(carrier, port): (Carrier, u16)| {
            (port != 0).then(|| carrier.at(SocketAddr::new(seen.socket.ip(), port)))
        };
        if let Some(reached) = dial_back(asker, named.filter_map(route).collect()).await {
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
