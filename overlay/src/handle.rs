//! A node shared between its driver and the program.

use std::{
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use parking_lot::Mutex;

use crate::{Application, ConnectionId, Id, LinkStatus, Loss, Node, Overlay, Time, Traffic};

/// What a driver lends to the program's side of a node.
pub(crate) trait Host: Send + Sync + 'static {
    /// The node's monotonic clock.
    fn now(&self) -> Time;
    /// What the driver has counted on the wire.
    fn traffic(&self) -> Traffic;
    /// What a connection has lost, if its transport tells.
    fn loss(&self, _: ConnectionId) -> Option<Loss> {
        None
    }
    /// Asks the driver to flush the node and to look at its deadline.
    fn wake(&self);
}

struct Shared<A> {
    node: Node<A>,
    reader: Option<Waker>,
}

/// The program's side of a running node, the same under either driver. Calls take effect at once
/// and never wait for the network. The node is locked while a closure runs, so the closure must not
/// use the handle again.
pub struct Handle<A> {
    shared: Arc<Mutex<Shared<A>>>,
    host: Arc<dyn Host>,
}

impl<A> Clone for Handle<A> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), host: self.host.clone() }
    }
}

impl<A: Application> Handle<A> {
    /// Acts on the application, and sends what comes of that.
    pub fn with<R>(&self, action: impl FnOnce(&mut A, &mut Overlay) -> R) -> R {
        self.command(|node| node.with(action))
    }

    /// Looks at the application.
    pub fn read<R>(&self, view: impl FnOnce(&A, &Overlay) -> R) -> R {
        let shared = self.shared.lock();
        view(&shared.node.application, &shared.node.overlay)
    }

    /// Takes events out of the application.
    pub fn take<R>(&self, take: impl FnOnce(&mut A) -> R) -> R {
        take(&mut self.shared.lock().node.application)
    }

    /// Takes an event, or wakes the task when the application has one. Only the task that asked
    /// last is woken.
    pub fn poll<R>(&self, cx: &Context<'_>, take: impl FnOnce(&mut A) -> Poll<R>) -> Poll<R> {
        let mut shared = self.shared.lock();
        let event = take(&mut shared.node.application);
        if event.is_pending() {
            shared.reader = Some(cx.waker().clone());
        }
        event
    }

    /// Starts to leave gracefully, which ends in [`Notice::Stopped`](crate::Notice::Stopped).
    pub fn leave(&self) {
        self.command(Node::leave);
    }

    /// Stops without a word to anyone, as a crash would.
    pub fn halt(&self) {
        self.command(Node::halt);
    }

    /// The time on the node's clock.
    pub fn now(&self) -> Time {
        self.host.now()
    }

    /// The time that all peers share, as [`Overlay::clock`] would give it now.
    pub fn clock(&self) -> Time {
        self.read(|_, overlay| overlay.links.clock.at(self.host.now()))
    }

    /// What the driver has counted on the wire.
    pub fn traffic(&self) -> Traffic {
        self.host.traffic()
    }

    /// The open links, in the order of their peers' ids.
    pub fn links(&self) -> Vec<LinkStatus> {
        self.with(|_, overlay| overlay.links.statuses(|connection| self.host.loss(connection)))
    }

    /// The round trip to a linked peer, as [`Handle::links`] gives it.
    pub fn round_trip(&self, peer: Id) -> Option<Duration> {
        self.with(|_, overlay| overlay.links.keep_measuring(peer))
    }

    fn command<R>(&self, action: impl FnOnce(&mut Node<A>) -> R) -> R {
        let (result, changed) = self.drive(|node| {
            let (deadline, had_events) = (node.deadline(), node.application.has_events());
            let result = action(node);
            let news = node.application.has_events() && !had_events;
            (result, news || node.has_output() || node.deadline() < deadline || node.is_stopped())
        });
        if changed {
            self.host.wake();
        }
        result
    }

    #[cfg(any(feature = "net", feature = "sim"))]
    pub(crate) fn new(node: Node<A>, host: Arc<dyn Host>) -> Self {
        Self { shared: Arc::new(Mutex::new(Shared { node, reader: None })), host }
    }

    /// The driver's way in: sets the node's clock, and wakes the program if events result.
    pub(crate) fn drive<R>(&self, action: impl FnOnce(&mut Node<A>) -> R) -> R {
        let mut shared = self.shared.lock();
        let Shared { node, reader } = &mut *shared;
        node.set_time(self.host.now());
        let result = action(node);
        let reader = reader.take_if(|_| node.application.has_events());
        drop(shared);
        reader.into_iter().for_each(Waker::wake);
        result
    }
}
