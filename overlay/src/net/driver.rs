//! The loop that joins a node to the network and the clock.

use std::{
    io,
    net::IpAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    time::{Duration, Instant},
};

use futures::FutureExt;
use libp2p::PeerId;
use tokio::time::{Sleep, sleep};

use super::{
    Identity, Options,
    address::Route,
    dial::Dialler,
    listen::{self, Sockets},
    meter::Meter,
    network::Network,
    quic::Quic,
    tasks::{Signal, Tasks},
    tcp,
    transport::Transports,
};
use crate::{Application, Config, Contact, Handle, Node, Origin, Time, Traffic, handle::Host};

/// The most turns before the runtime's other tasks get theirs.
const TURNS: usize = 8;
/// How often the machine's addresses are listed again, for a player who changes networks.
const INTERFACE_CHECK: Duration = Duration::from_secs(15);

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

    fn wake(&self) {
        self.signal.wake_by_ref();
    }
}

/// What a peer's contact is made of, apart from the machine's addresses.
struct Listener {
    peer: PeerId,
    incarnation: u32,
    bound: Vec<Route>,
}

impl Listener {
    fn contact(&self, interfaces: &[IpAddr]) -> Contact {
        let routes = listen::advertised(&self.bound, interfaces);
        let addresses = routes.iter().map(|route| route.multiaddr().to_vec().into());
        Contact::new(&self.peer.to_bytes(), self.incarnation, addresses)
    }
}

pub(super) struct Driver<A: Application> {
    pub(super) handle: Handle<A>,
    machine: Arc<Machine>,
    /// Raises the machine's signal.
    waker: Waker,
    network: Network,
    tasks: Tasks,
    listener: Listener,
    next_interface_check: Time,
    timer: Pin<Box<Sleep>>,
    /// When the timer rings.
    armed: Time,
}

impl<A: Application> Driver<A> {
    /// Must be called within the runtime that will poll it.
    #[allow(clippy::disallowed_methods, reason = "here the clock and the seed come in")]
    pub(super) fn new(
        config: Config,
        identity: &Identity,
        options: Options,
        sockets: Sockets,
        application: A,
    ) -> io::Result<Self> {
        let (meter, signal) = (Arc::<Meter>::default(), Signal::raised());
        let waker = Waker::from(signal.clone());
        let (tasks, spawner) = Tasks::new(meter.clone());
        let machine = Arc::new(Machine { started: Instant::now(), meter: meter.clone(), signal });
        let transports = Transports::new(
            Quic::new(identity, sockets.udp, spawner.clone())?,
            tcp::transport(identity, sockets.tcp, meter)?,
        );
        let (peer, interfaces) = (identity.peer_id(), listen::interfaces());
        let listener = Listener { peer, incarnation: rand::random(), bound: sockets.routes };
        let origin = Origin {
            contact: listener.contact(&interfaces),
            bootstrap: options.bootstrap.iter().map(ToString::to_string).collect(),
            known: options.known,
            seed: rand::random(),
        };
        let node = Node::new(config, origin, application, machine.now());
        let dialler = Dialler { transports, me: peer };
        Ok(Self {
            handle: Handle::new(node, machine.clone()),
            network: Network::new(dialler, spawner, options.bootstrap, interfaces, waker.clone()),
            machine,
            waker,
            tasks,
            listener,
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

    /// Wakes the task that polls this driver.
    pub(super) fn wake(&self) {
        self.machine.wake();
    }

    fn turn(&mut self) {
        self.tasks.poll(&mut Context::from_waker(&self.waker));
        self.network.poll_swarm();
        let (now, deadline) = self.handle.drive(|node| {
            self.network.report(node);
            let now = node.overlay.now();
            if node.deadline() <= now {
                node.on_deadline();
            }
            node.flush(&mut self.network);
            (now, if node.is_stopped() { now } else { node.deadline() })
        });
        if self.next_interface_check <= now {
            self.next_interface_check = now + INTERFACE_CHECK;
            self.check_interfaces();
        }
        self.arm(now, deadline.min(self.next_interface_check));
    }

    fn check_interfaces(&mut self) {
        let interfaces = listen::interfaces();
        if interfaces != self.network.interfaces {
            self.handle.drive(|node| node.set_contact(self.listener.contact(&interfaces)));
            self.network.interfaces = interfaces;
        }
    }

    /// A timer that rings early does no harm, so it is not moved for a later deadline.
    fn arm(&mut self, now: Time, deadline: Time) {
        if deadline <= now {
            return self.wake();
        }
        if deadline < self.armed || self.timer.is_elapsed() {
            self.armed = deadline;
            self.timer.as_mut().reset((self.machine.started + (deadline - Time::ZERO)).into());
        }
        if self.timer.poll_unpin(&mut Context::from_waker(&self.waker)).is_ready() {
            self.wake();
        }
    }
}

impl<A: Application> Drop for Driver<A> {
    /// The program hears of the end even if the runtime is what went away.
    fn drop(&mut self) {
        self.handle.halt();
        self.wake();
    }
}
