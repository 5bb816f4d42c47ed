//! The loop that joins a node to the network and the clock.

use std::{
    io,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, Wake, Waker},
    time::{Duration, Instant},
};

use futures::FutureExt;
use tokio::time::{Sleep, sleep};

use super::{
    Identity, Options,
    connections::QuicConnections,
    endpoint::{Abilities, Endpoint},
    keys::Keyring,
    tasks::{Signal, Spawner, Tasks},
};
use crate::{
    Application, Config, Handle, Loss, Time, Traffic,
    driver::{ConnectionId, Meter, Node, Origin, Runtime},
};

/// The most turns before the runtime's other tasks get theirs.
const TURNS: usize = 8;
/// How often the machine's addresses are listed again, for a player who changes networks.
const INTERFACE_CHECK: Duration = Duration::from_secs(1);

/// The swarm under a driver: [our own](super::own_swarm), or [the user's](super::swarm).
pub(super) trait Backend {
    /// Carries out the endpoint's commands, and reports to it.
    fn poll(&mut self, cx: &mut Context<'_>, endpoint: &mut Endpoint);
}

/// What the driver shares with the program's side.
struct Machine {
    started: Instant,
    meter: Arc<Meter>,
    /// Weak, so that no socket outlives the driver.
    quic: Weak<QuicConnections>,
    signal: Arc<Signal>,
}

impl Runtime for Machine {
    fn now(&self) -> Time {
        Time::ZERO + self.started.elapsed()
    }

    fn traffic(&self) -> Traffic {
        self.meter.read()
    }

    fn loss(&self, connection: ConnectionId) -> Option<Loss> {
        let (mut loss, path) =
            (Loss::default(), self.quic.upgrade()?.lock().get(&connection)?.stats().path);
        (loss.sent, loss.lost) = (path.sent_packets, path.lost_packets);
        Some(loss)
    }

    fn wake(&self) {
        self.signal.wake_by_ref();
    }
}

pub(super) struct Driver<A: Application, B> {
    pub(super) handle: Handle<A>,
    pub(super) backend: B,
    pub(super) endpoint: Endpoint,
    tasks: Tasks,
    /// Raised when the swarm or the endpoint has something to poll. In steady play neither has.
    swarm_signal: Arc<Signal>,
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
        backend: impl FnOnce(Spawner) -> io::Result<(B, Abilities)>,
    ) -> io::Result<Self> {
        let (meter, signal, swarm_signal) =
            (Arc::<Meter>::default(), Signal::raised(), Signal::raised());
        let (waker, (tasks, spawner)) = (Waker::from(signal.clone()), Tasks::new(meter.clone()));
        let (backend, abilities) = backend(spawner)?;
        let wakers = [waker.clone(), swarm_signal.clone().into()];
        let endpoint = Endpoint::new(&config, &options, abilities, meter.clone(), wakers);
        let quic = Arc::downgrade(&endpoint.connections.quic);
        let machine = Arc::new(Machine { started: Instant::now(), meter, quic, signal });
        let origin = Origin {
            keys: Arc::new(Keyring::new(identity, options.secret.as_ref())?),
            incarnation: rand::random(),
            addresses: endpoint.addresses.encoded(),
            bootstrap: options.bootstrap.iter().map(ToString::to_string).collect(),
            known: options.known,
            seed: rand::random(),
        };
        Ok(Self {
            handle: Handle::new(
                Node::new(config, origin, application, machine.now()),
                machine.clone(),
            ),
            backend,
            endpoint,
            tasks,
            swarm_signal,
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
        let cx = &mut Context::from_waker(&self.waker);
        self.tasks.poll(cx);
        if self.swarm_signal.take(&self.waker) {
            // The next turn must come, to ask the signal again.
            self.waker.wake_by_ref();
            let waker = Waker::from(self.swarm_signal.clone());
            self.endpoint.poll(&mut Context::from_waker(&waker));
            self.backend.poll(&mut Context::from_waker(&waker), &mut self.endpoint);
        }
        let (now, deadline) = self.handle.drive(|node| {
            self.endpoint.report(cx, node);
            let now = node.overlay().now();
            if node.deadline() <= now {
                node.on_deadline();
            }
            node.flush(&mut self.endpoint);
            self.readable = node.application().has_events();
            (now, if node.is_stopped() { now } else { node.deadline() })
        });
        if self.next_interface_check <= now {
            self.next_interface_check = now + INTERFACE_CHECK;
            self.endpoint.check_interfaces();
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
