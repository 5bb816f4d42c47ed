//! All of a peer runs in one tokio task, quinn's and libp2p's futures included.
//!
//! A packet then passes from the socket to the node, and the answer back, without waking another
//! task or thread. And to drop that task is to close every socket at once, without a word.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
    time::Instant,
};

use futures::{
    StreamExt, channel::mpsc, future::BoxFuture, stream::FuturesUnordered, task::AtomicWaker,
};
use quinn::{AsyncTimer, AsyncUdpSocket, TokioRuntime};

use super::udp::Udp;
use crate::driver::Meter;

/// The futures that quinn and libp2p have spawned.
pub(super) struct Tasks {
    running: FuturesUnordered<BoxFuture<'static, ()>>,
    spawned: mpsc::UnboundedReceiver<BoxFuture<'static, ()>>,
}

/// Adds to [`Tasks`].
#[derive(Debug, Clone)]
pub(super) struct Spawner {
    tasks: mpsc::UnboundedSender<BoxFuture<'static, ()>>,
    pub(super) meter: Arc<Meter>,
}

impl Tasks {
    pub(super) fn new(meter: Arc<Meter>) -> (Self, Spawner) {
        let (tasks, spawned) = mpsc::unbounded();
        (Self { running: FuturesUnordered::new(), spawned }, Spawner { tasks, meter })
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) {
        while let Poll::Ready(Some(task)) = self.spawned.poll_next_unpin(cx) {
            self.running.push(task);
        }
        while let Poll::Ready(Some(())) = self.running.poll_next_unpin(cx) {}
    }
}

impl libp2p::swarm::Executor for Spawner {
    fn exec(&self, task: BoxFuture<'static, ()>) {
        // This fails only while the peer is being dropped.
        let _ = self.tasks.unbounded_send(task);
    }
}

impl quinn::Runtime for Spawner {
    fn new_timer(&self, at: Instant) -> Pin<Box<dyn AsyncTimer>> {
        TokioRuntime.new_timer(at)
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        libp2p::swarm::Executor::exec(self, task);
    }

    fn wrap_udp_socket(&self, socket: std::net::UdpSocket) -> io::Result<Arc<dyn AsyncUdpSocket>> {
        Ok(Arc::new(Udp::new(socket, self.meter.clone())?))
    }
}

/// A waker that remembers its call, and passes it on only while its owner sleeps.
pub(super) struct Signal {
    raised: AtomicBool,
    sleeper: AtomicWaker,
}

impl Signal {
    pub(super) fn raised() -> Arc<Self> {
        Arc::new(Self { raised: AtomicBool::new(true), sleeper: AtomicWaker::new() })
    }

    /// Lowers the signal if it is raised. If not, `waker` is woken once it is.
    pub(super) fn take(&self, waker: &Waker) -> bool {
        if self.raised.swap(false, SeqCst) {
            return true;
        }
        self.sleeper.register(waker);
        self.raised.swap(false, SeqCst)
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.raised.store(true, SeqCst);
        self.sleeper.wake();
    }
}
