//! All of a peer runs in one tokio task, quinn's and libp2p's futures included.
//!
//! A packet then passes from the socket to the node, and the answer back, without waking another
//! task or thread. And to drop that task is to close every socket at once, as a crash would.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Wake, Waker},
    time::Instant,
};

use futures::{
    StreamExt, channel::mpsc, future::BoxFuture, stream::BufferUnordered, task::AtomicWaker,
};
use libp2p::swarm::Executor;
use quinn::{AsyncTimer, AsyncUdpSocket, TokioRuntime};

use super::udp::Udp;
use crate::driver::Meter;

/// The futures that have been spawned. Polling it runs them all.
pub(super) type Tasks = BufferUnordered<mpsc::UnboundedReceiver<BoxFuture<'static, ()>>>;

/// Adds to [`Tasks`].
#[derive(Debug, Clone)]
pub(super) struct Spawner {
    tasks: mpsc::UnboundedSender<BoxFuture<'static, ()>>,
    pub(super) meter: Arc<Meter>,
}

impl Spawner {
    pub(super) fn new(meter: Arc<Meter>) -> (Self, Tasks) {
        let (tasks, spawned) = mpsc::unbounded();
        (Self { tasks, meter }, spawned.buffer_unordered(usize::MAX))
    }
}

impl Executor for Spawner {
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
        self.exec(task);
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
