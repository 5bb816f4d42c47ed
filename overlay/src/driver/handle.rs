//! A node shared between its driver and the program.

use std::{
    cell::{Cell, RefCell},
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use parking_lot::ReentrantMutex;

use super::{ConnectionId, Node};
use crate::{Application, Id, LinkStatus, Loss, Overlay, SharedTime, Time, Traffic};

/// What a [`Handle`] needs of its node's driver.
pub trait Runtime: Send + Sync + 'static {
    /// The node's monotonic clock.
    fn now(&self) -> Time;

    /// Asks the driver to flush the node, and to look at its deadline and whether it has stopped.
    fn wake(&self);

    /// What the driver has [counted](super::Meter) on the wire.
    fn traffic(&self) -> Traffic {
        Traffic::default()
    }

    /// What a connection has lost, if its transport tells.
    fn loss(&self, _: ConnectionId) -> Option<Loss> {
        None
    }
}

struct Locked<A> {
    /// The lock lets its holder in again, so that this cell can refuse what would be a deadlock.
    shared: RefCell<Shared<A>>,
    /// The shared time of the present turn, for callbacks.
    clock: Cell<SharedTime>,
}

struct Shared<A> {
    node: Node<A>,
    reader: Option<Waker>,
}

/// The program's side of a running node, the same under any driver. Calls take effect at once and
/// never wait for the network.
///
/// # Panics
///
/// The node is locked while a closure or a method of the [`Application`] runs. A call from within
/// one panics, unless it is [`now`](Self::now), [`clock`](Self::clock), [`traffic`](Self::traffic)
/// or [`is_in_callback`](Self::is_in_callback). A panic that unwinds through a change of the node may
/// have left that half made, so it stops the node as a crash would.
pub struct Handle<A> {
    locked: Arc<ReentrantMutex<Locked<A>>>,
    runtime: Arc<dyn Runtime>,
}

impl<A> Clone for Handle<A> {
    fn clone(&self) -> Self {
        Self { locked: self.locked.clone(), runtime: self.runtime.clone() }
    }
}

impl<A: Application> Handle<A> {
    /// Acts on the application, and sends what comes of that.
    pub fn with<R>(&self, action: impl FnOnce(&mut A, &mut Overlay) -> R) -> R {
        self.command(|node| node.with(action))
    }

    /// Looks at the application.
    pub fn read<R>(&self, view: impl FnOnce(&A, &Overlay) -> R) -> R {
        self.lock(|Shared { node, .. }| view(node.application(), node.overlay()))
    }

    /// Takes events out of the application.
    pub fn take<R>(&self, take: impl FnOnce(&mut A) -> R) -> R {
        self.lock(|shared| take(shared.node.application_mut()))
    }

    /// Takes an event, or wakes the task when the application has one. Only the task that asked
    /// last is woken.
    pub fn poll<R>(&self, cx: &Context<'_>, take: impl FnOnce(&mut A) -> Poll<R>) -> Poll<R> {
        self.lock(|shared| {
            let event = take(shared.node.application_mut());
            if event.is_pending() {
                shared.reader = Some(cx.waker().clone());
            }
            event
        })
    }

    /// Whether this thread is in a closure or a callback of this node, and so must not call it.
    pub fn is_in_callback(&self) -> bool {
        self.locked.is_owned_by_current_thread()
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
        self.runtime.now()
    }

    /// The time that all peers share, as [`Overlay::clock`] would give it now.
    pub fn clock(&self) -> SharedTime {
        if self.is_in_callback() {
            return self.locked.lock().clock.get();
        }
        self.read(|_, overlay| overlay.ring.cx.links.clock.at(self.runtime.now()))
    }

    /// What the driver has counted on the wire.
    pub fn traffic(&self) -> Traffic {
        self.runtime.traffic()
    }

    /// The open links, in the order of their peers' ids.
    pub fn links(&self) -> Vec<LinkStatus> {
        self.command(|node| node.links(|connection| self.runtime.loss(connection)))
    }

    /// The round trip to a linked peer, as [`Handle::links`] gives it.
    pub fn round_trip(&self, peer: Id) -> Option<Duration> {
        self.command(|node| node.round_trip(peer))
    }

    /// For a driver: shares a node with the program.
    pub fn new(node: Node<A>, runtime: Arc<dyn Runtime>) -> Self {
        let (shared, clock) = (RefCell::new(Shared { node, reader: None }), Cell::default());
        Self { locked: Arc::new(ReentrantMutex::new(Locked { shared, clock })), runtime }
    }

    /// For a driver: sets the node's clock, acts on it, and wakes the program if events result.
    pub fn drive<R>(&self, action: impl FnOnce(&mut Node<A>) -> R) -> R {
        let (result, reader) = self.lock(|Shared { node, reader }| {
            node.set_time(self.runtime.now());
            self.locked.lock().clock.set(node.overlay().clock());
            let result = catch_unwind(AssertUnwindSafe(|| action(node)));
            if result.is_err() {
                // The first panic is the one to pass on.
                _ = catch_unwind(AssertUnwindSafe(|| node.halt()));
            }
            let wakes = result.is_err() || reader.is_some() && node.application().has_events();
            (result, reader.take_if(|_| wakes))
        });
        reader.into_iter().for_each(Waker::wake);
        result.unwrap_or_else(|panic| {
            self.runtime.wake();
            resume_unwind(panic)
        })
    }

    fn command<R>(&self, action: impl FnOnce(&mut Node<A>) -> R) -> R {
        let (result, changed) = self.drive(|node| {
            let (deadline, had_events) = (node.deadline(), node.application().has_events());
            let result = action(node);
            let news = node.application().has_events() && !had_events;
            (result, news || node.has_output() || node.deadline() < deadline || node.is_stopped())
        });
        if changed {
            self.runtime.wake();
        }
        result
    }

    #[allow(clippy::expect_used, reason = "the alternative is a deadlock")]
    fn lock<R>(&self, action: impl FnOnce(&mut Shared<A>) -> R) -> R {
        let locked = self.locked.lock();
        let shared = locked.shared.try_borrow_mut().ok();
        action(&mut shared.expect("a Palmier peer was called from within one of its own callbacks"))
    }
}
