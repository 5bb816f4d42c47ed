//! The [dial backs](super::judge) in progress: those that this peer has asked for, and those that
//! it makes for others.

use std::{
    net::IpAddr,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use libp2p::{PeerId, Stream};
use tokio::time::Instant;

use super::judge::{self, DialBack, Ports};
use crate::{
    LinkEvent, Scope,
    net::{
        address::Route,
        connections::{Connection, Connections},
        identity::node_id,
        whereabouts::Whereabouts,
    },
};

/// The most peers that are being dialled back at once, and the most cases of one connection.
const MAX_DIAL_BACKS: usize = 128;
const MAX_CASES: usize = 4;
/// The least time between two questions that the core has not asked for.
const CURIOSITY: Duration = Duration::from_secs(60);

enum Answer {
    /// A judge has said where it sees this peer. A verdict follows on the stream if it is wanted.
    Seen(PeerId, Route, Option<Box<Stream>>),
    Judged(PeerId, IpAddr, bool),
}

/// What the peer on one connection may ask of this one.
#[derive(Default)]
pub(in crate::net) struct Docket {
    pub(in crate::net) admitted: bool,
    /// A question that has overtaken the peer's greeting.
    early: Option<Box<Stream>>,
    /// Each case in progress holds a clone.
    cases: Arc<()>,
}

pub(in crate::net) struct Cases {
    running: FuturesUnordered<BoxFuture<'static, Option<Answer>>>,
    /// Each dial back in progress holds a clone.
    dial_back: DialBack,
    last_curious: Option<Instant>,
    /// Has [`Cases::poll`] called.
    waker: Waker,
}

impl Cases {
    pub(in crate::net) fn new(dial_back: DialBack, waker: Waker) -> Self {
        Self { running: FuturesUnordered::new(), dial_back, last_curious: None, waker }
    }

    /// Lets the peer on a direct connection have itself judged.
    pub(in crate::net) fn admit(&mut self, connection: &mut Connection, here: &Whereabouts) {
        let Some(remote) = connection.path.remote().map(|route| route.socket.ip()) else { return };
        connection.docket.admitted = true;
        if let Some(stream) = connection.docket.early.take() {
            self.serve(connection, stream);
        }
        // A founder behind a forwarded port is never judged, and would not learn its address.
        let rested = self.last_curious.is_none_or(|last| last.elapsed() > CURIOSITY);
        if !connection.dialled && rested && here.is_hidden_from(remote) {
            self.last_curious = Some(Instant::now());
            self.consult(connection, Some(here.ports(remote)));
        }
    }

    /// Has the peer at the other end judge this one.
    pub(in crate::net) fn ask(&mut self, connection: &Connection, here: &Whereabouts) {
        let Some(remote) = connection.path.remote().map(|route| route.socket.ip()) else { return };
        if here.scope_of(remote) == Scope::Machine {
            let answer = Answer::Judged(connection.peer, remote, here.listens());
            self.run(async { Some(answer) });
        } else {
            self.consult(connection, Some(here.ports(remote)));
        }
    }

    /// Asks where the other end sees this peer, and with `ports` to be dialled back there.
    pub(in crate::net) fn consult(&mut self, connection: &Connection, ports: Option<Ports>) {
        let (peer, opening) = (connection.peer, connection.opener.open());
        self.run(async move {
            let mut stream = opening.await.ok()?;
            let seen = judge::ask(&mut stream, ports.unwrap_or_default()).await.ok()?;
            Some(Answer::Seen(peer, seen, ports.map(|_| Box::new(stream))))
        });
    }

    /// Judges the peer at the other end, once it is admitted.
    pub(in crate::net) fn serve(&mut self, connection: &mut Connection, stream: Box<Stream>) {
        let Connection { peer, path, docket, .. } = connection;
        if !docket.admitted {
            docket.early = Some(stream);
            return;
        }
        let room = Arc::strong_count(&docket.cases) <= MAX_CASES;
        let Some(seen) = path.remote().filter(|_| room) else { return };
        let free = Arc::strong_count(&self.dial_back) <= MAX_DIAL_BACKS;
        let (peer, held) = (*peer, docket.cases.clone());
        let dial_back = free.then(|| self.dial_back.clone());
        self.run(async move {
            let _held = held;
            judge::serve(*stream, (peer, seen), dial_back.as_ref()).await;
            None
        });
    }

    /// Takes the judges' answers. Returns whether the whereabouts may have changed.
    pub(in crate::net) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        here: &mut Whereabouts,
        connections: &mut Connections,
    ) -> bool {
        let mut moved = false;
        while let Poll::Ready(Some(answer)) = self.running.poll_next_unpin(cx) {
            moved |= answer.is_some();
            match answer {
                Some(Answer::Seen(judge, seen, stream)) => {
                    here.observe(seen);
                    let (ip, Some(stream)) = (seen.socket.ip(), stream) else { continue };
                    let trusted = here.is_stated_elsewhere(ip);
                    self.run(async move {
                        let reachable = trusted || judge::verdict(*stream).await.ok()?;
                        Some(Answer::Judged(judge, ip, reachable))
                    });
                }
                Some(Answer::Judged(judge, seen, reachable)) => {
                    tracing::debug!(%seen, reachable, "was dialled back");
                    here.judge(seen, reachable);
                    connections.note(LinkEvent::Judged { judge: node_id(judge), reachable });
                }
                None => {}
            }
        }
        moved
    }

    fn run(&mut self, case: impl Future<Output = Option<Answer>> + Send + 'static) {
        self.running.push(case.boxed());
        self.waker.wake_by_ref();
    }
}
