//! The loop that joins a node to the network and the clock.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::FutureExt;
use tokio::time::{Sleep, sleep};

use super::{Identity, Options, keys::Keyring, meter::Meter, tasks::Signal};
use crate::{
    Application, Config, ConnectionId, Handle, Loss, Node, Origin, Time, Traffic, Transport,
    handle::Host,
};

/// The most turns before the runtime's other tasks get theirs.
const TURNS: usize = 8;
/// How often the machine's addresses are listed again, for a player who changes networks.
const INTERFACE_CHECK: Duration = Duration::from_secs(1);

/// The swarm under a driver: [our own](super::network), or [the user's](super::swarm).
pub(super) trait Backend: Transport {
    /// Whether guests can meet through this peer.
    const RELAYS: bool;

    /// The binary multiaddrs of the first contact.
    fn addresses(&self) -> Vec<Bytes>;

    /// Advances sockets, dials and handshakes, which needs no lock on the node.
    fn poll(&mut self);

    /// Tells the node all that has happened.
    fn report(&mut self, node: &mut Node<impl Application>);

    /// Looks whether the machine's addresses have changed.
    fn check_interfaces(&mut self);
}

/// What a driver lends to its backend.
pub(super) struct Lent {
    pub(super) meter: Arc<Meter>,
    /// Asks for a turn.
    pub(super) driver: Waker,
}

/// What the driver shares with the program's side.
struct Machine {
    started: Instant,
    meter: Arc<Meter>,
    signal: Arc<Signal>,
}

impl Host for Machine {
    fn now(&self) -> Time {
        Time::ZERO + self.started.elapsed()
    }

    fn traffic(&self) -> Traffic {
        self.meter.read()
    }

    fn loss(&self, connection: ConnectionId) -> Option<Loss> {
        self.meter.loss(connection)
    }

    fn wake(&self) {
        self.signal.wake_by_ref();
    }
}

pub(super) struct Driver<A: Application, B> {
    pub(super) handle: Handle<A>,
    pub(super) backend: B,
    /// Whether the application had events after the last turn.
    pub(super) readable: bool,
    machine: Arc<Machine>,
    /// Raises the machine's signal.
    waker: Waker,
    next_interface_check: Time,
    timer: Pin<Box<Sleep>>,
    /// When the timer rings.
    armed: Time,
}

impl<A: Application, B: Backend> Driver<A, B> {
    /// Must be called within the runtime that will poll it.
    #[allow(clippy::disallowed_methods, reason = "here the clock and the seed come in")]
    pub(super) fn new(
        config: Config,
        options: Options,
        identity: &Identity,
        application: A,
        backend: impl FnOnce(&Config, &Options, Lent) -> io::Result<B>,
    ) -> io::Result<Self> {
        let (meter, signal) = (Arc::<Meter>::default(), Signal::raised());
        let waker = Waker::from(signal.clone());
        let machine = Arc::new(Machine { started: Instant::now(), meter: meter.clone(), signal });
        let backend = backend(&config, &options, Lent { meter, driver: waker.clone() })?;
        let origin = Origin {
            keys: Arc::new(Keyring::new(identity, options.secret.as_ref())?),
            incarnation: rand::random(),
            addresses: backend.addresses(),
            bootstrap: options.bootstrap.iter().map(ToString::to_string).collect(),
            known: options.known,
            seed: rand::random(),
        };
        let mut node = Node::new(config, origin, application, machine.now());
        node.overlay.ring.guests.no_relay = !B::RELAYS;
        Ok(Self {
            handle: Handle::new(node, machine.clone()),
            backend,
            readable: false,
            machine,
            waker,
            next_interface_check: Time::ZERO + INTERFACE_CHECK,
            timer: Box::pin(sleep(Duration::ZERO)),
            armed: Time::NEVER,
        })
    }

    /// Is ready once the node has stopped.
    pub(super) fn poll(&mut self, cx: &Context<'_>) -> Poll<()> {
        for _ in 0..TURNS {
            if !self.machine.signal.take(cx.waker()) {
                return Poll::Pending;
            }
            // Asked before the sockets get a turn, so that a halt is silent.
            if self.handle.drive(|node| node.is_stopped()) {
                return Poll::Ready(());
            }
            self.turn();
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn turn(&mut self) {
        self.backend.poll();
        let (now, deadline) = self.handle.drive(|node| {
            self.backend.report(node);
            let now = node.overlay.now();
            if node.deadline() <= now {
                node.on_deadline();
            }
            node.flush(&mut self.backend);
            self.readable = node.application.has_events();
            (now, if node.is_stopped() { now } else { node.deadline() })
        });
        if self.next_interface_check <= now {
            self.next_interface_check = now + INTERFACE_CHECK;
            self.backend.check_interfaces();
        }
        self.arm(now, deadline.min(self.next_interface_check));
    }

    /// A timer that rings early does no harm, so it is not moved for a later deadline.
    fn arm(&mut self, now: Time, deadline: Time) {
        if deadline <= now {
            return self.machine.wake();
        }
        if deadline < self.armed || self.timer.is_elapsed() {
            self.armed = deadline;
            self.timer.as_mut().reset((self.machine.started + (deadline - Time::ZERO)).into());
        }
        if self.timer.poll_unpin(&mut Context::from_waker(&self.waker)).is_ready() {
            self.machine.wake();
        }
    }
}

impl<A: Application, B> Drop for Driver<A, B> {
    /// The program hears of the end even if the runtime is what went away.
    fn drop(&mut self) {
        self.handle.halt();
        self.machine.wake();
    }
}
