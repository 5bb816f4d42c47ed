//! The loop that joins a node to the network and the clock.

use std::{
    io,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, Wake, Waker},
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt};
use tokio::time::{Interval, MissedTickBehavior, Sleep, interval, sleep};

use super::{
    Identity, Options,
    command::Command,
    connections::QuicConnections,
    endpoint::Endpoint,
    keys::{self, Keyring},
    own_addresses::OwnAddresses,
    tasks::{Signal, Spawner, Tasks},
};
use crate::{
    Application, Config, Handle, Loss, Time, Traffic,
    driver::{ConnectionId, Meter, Node, Origin, Runtime},
};

/// The most turns before the runtime's other tasks get theirs.
const TURNS: usize = 8;
/// How often the machine's addresses are listed again, for a player who changes networks.
const TICK: Duration = Duration::from_secs(1);

/// The swarm under a driver: [our own](super::own_swarm), or [the user's](super::swarm).
pub(super) trait Backend {
    const HAS_RELAY: bool;

    fn execute(&mut self, command: Command, endpoint: &mut Endpoint);

    /// Advances the swarm, unless the user does, and reports to the endpoint.
    fn poll(&mut self, _: &mut Context<'_>, _: &mut Endpoint) {}

    /// Called every [`TICK`].
    fn on_tick(&mut self) {}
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
        let path = self.quic.upgrade()?.lock().get(&connection)?.stats().path;
        let mut loss = Loss::default();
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
    ticks: Interval,
    timer: Pin<Box<Sleep>>,
}

impl<A: Application, B: Backend> Driver<A, B> {
    /// Must be called within the runtime that will poll it.
    #[allow(clippy::disallowed_methods, reason = "here the clock and the seed come in")]
    pub(super) fn new(
        config: Config,
        options: Options,
        identity: &Identity,
        application: A,
        addresses: OwnAddresses,
        backend: impl FnOnce(Spawner) -> io::Result<B>,
    ) -> io::Result<Self> {
        let (signal, swarm_signal) = (Signal::raised(), Signal::raised());
        let (waker, meter) = (Waker::from(signal.clone()), Arc::<Meter>::default());
        let (spawner, tasks) = Spawner::new(meter.clone());
        let backend = backend(spawner)?;
        let me = keys::keypair(identity)?.public().to_peer_id();
        let wakers = [waker.clone(), swarm_signal.clone().into()];
        let endpoint =
            Endpoint::new(&config, &options, me, addresses, B::HAS_RELAY, meter.clone(), wakers)?;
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
        let node = Node::new(config, origin, application, machine.now());
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            handle: Handle::new(node, machine.clone()),
            backend,
            endpoint,
            tasks,
            swarm_signal,
            readable: false,
            machine,
            waker,
            ticks,
            timer: Box::pin(sleep(Duration::ZERO)),
        })
    }

    /// Ready once the node has stopped.
    pub(super) fn poll(&mut self, cx: &Context<'_>) -> Poll<()> {
        for _ in 0..TURNS {
            if !self.machine.signal.take(cx.waker()) {
                return Poll::Pending;
            }
            // Checked before the sockets get a turn, so that a halt sends nothing.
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
        while let Poll::Ready(Some(())) = self.tasks.poll_next_unpin(cx) {}
        if self.swarm_signal.take(&self.waker) {
            // The next turn must come, to ask the signal again.
            self.waker.wake_by_ref();
            let waker = Waker::from(self.swarm_signal.clone());
            let cx = &mut Context::from_waker(&waker);
            while self.ticks.poll_tick(cx).is_ready() {
                self.endpoint.check_interfaces();
                self.backend.on_tick();
            }
            self.endpoint.poll(cx);
            while let Poll::Ready(Some(command)) = self.endpoint.commands.poll_next_unpin(cx) {
                self.backend.execute(command, &mut self.endpoint);
            }
            self.backend.poll(cx, &mut self.endpoint);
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
        if deadline <= now {
            self.machine.wake();
        } else if let Some(deadline) = self.machine.started.checked_add(deadline - Time::ZERO) {
            self.arm(deadline.into());
        }
    }

    /// A timer that rings early does no harm, so it is not moved for a later deadline.
    fn arm(&mut self, deadline: tokio::time::Instant) {
        if deadline < self.timer.deadline() || self.timer.is_elapsed() {
            self.timer.as_mut().reset(deadline);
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
