//! The simulator: many nodes in one thread, on a model of QUIC, with time that jumps from event
//! to event.
//!
//! Nodes run the same code on the same bytes as on the real network. Links cost what real ones do:
//! a handshake, headers, acknowledgements, keep-alives, and a stream's wait for what was lost.
//! Links have no limit unless they are [given one](Simulator::set_link), and computing takes no time.
//! Equal seeds and calls give equal runs.

mod calendar;
mod connection;
mod delays;
mod flow;
mod keys;
mod lifetime;
mod line;
mod machine;
mod nat;
mod network;
mod paths;
mod skew;
mod transfer;
mod transit;
mod window;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{self, Receiver, Sender},
    },
    time::Duration,
};

use rand::{RngExt, SeedableRng};

#[doc(hidden)]
pub use self::keys::StandIn;
pub use self::{
    delays::{Delays, MatrixError},
    machine::Nat,
    paths::Faults,
};
use self::{
    machine::{Machine, Process},
    network::{Event, Network, Socket},
    paths::Paths,
    skew::Skew,
};
use crate::{
    Application, Config, Contact, Handle, Id, PublicKey, Random, Time,
    driver::{Meter, Node, Origin, Runtime},
};

/// One simulated peer, through all of its restarts. It has meaning only to the simulator that
/// made it, and another may panic at it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(u32);

impl Peer {
    /// Its number: peers count from 0, in the order of spawning.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A simulated network of nodes that run the application `A`.
pub struct Simulator<A> {
    network: Network,
    /// The living nodes, by [`Peer::index`].
    nodes: Vec<Option<Handle<A>>>,
    clock: Arc<AtomicU64>,
    /// Peers that the program has given something to do.
    woken: Receiver<Peer>,
    waker: Sender<Peer>,
    /// The uplink that new peers get.
    link: Option<u64>,
    keys: Random,
    seeds: Random,
    skews: Random,
    skewed: bool,
}

impl<A: Application> Simulator<A> {
    /// An empty network. Delays, faults, identities, clocks and the nodes' own choices each draw
    /// from a separate stream, so that a change in one leaves the others as they were.
    pub fn new(seed: u64, delays: Delays) -> Self {
        let mut root = Random::seed_from_u64(seed);
        let mut stream = || Random::seed_from_u64(root.random());
        let (waker, woken) = mpsc::channel();
        Self {
            network: Network::new(Paths::new(delays, stream().random(), stream())),
            nodes: Vec::new(),
            clock: Arc::default(),
            woken,
            waker,
            link: None,
            keys: stream(),
            seeds: stream(),
            skews: stream(),
            skewed: false,
        }
    }

    /// Gives each node that starts from now on a clock of its own, up to an hour off and drifting
    /// by up to 100 ppm. The simulator's own methods keep to the true time.
    #[must_use]
    pub fn with_skew(self) -> Self {
        Self { skewed: true, ..self }
    }

    /// Gives each new peer [such a link](Simulator::set_link).
    #[must_use]
    pub fn with_links(self, bytes_per_second: Option<u64>) -> Self {
        Self { link: bytes_per_second, ..self }
    }

    /// The true simulated time.
    pub fn now(&self) -> Time {
        self.network.now
    }

    /// A peer's node id.
    pub fn id(&self, peer: Peer) -> Id {
        self.network.machines[peer.index()].id
    }

    /// Starts a new peer, which founds a world if `bootstrap` is empty.
    ///
    /// If the settings fail [`Config::validate`], it stops at once with a
    /// [`Notice::Refused`](crate::Notice::Refused) that names the setting.
    pub fn spawn(
        &mut self,
        config: Config,
        bootstrap: &[Peer],
        application: A,
    ) -> (Peer, Handle<A>) {
        let key = PublicKey(self.keys.random());
        self.spawn_as(key, config, bootstrap, application)
    }

    /// Starts a new peer with the key of the peer `of`, as when a data folder is copied to another
    /// machine. If both run and meet, the later one stops. `known` is as in [`Simulator::restart`].
    pub fn spawn_twin(
        &mut self,
        of: Peer,
        config: Config,
        bootstrap: &[Peer],
        known: Vec<Contact>,
        application: A,
    ) -> (Peer, Handle<A>) {
        let peer = self.add_machine(self.network.machines[of.index()].key);
        (peer, self.restart(peer, config, bootstrap, known, application))
    }

    /// Starts a peer again with the same id and address, and crashes it first if it lives. `known`
    /// is what it has saved of [`Overlay::known_peers`](crate::Overlay::known_peers).
    ///
    /// If the settings fail [`Config::validate`], it stops at once with a
    /// [`Notice::Refused`](crate::Notice::Refused) that names the setting.
    pub fn restart(
        &mut self,
        peer: Peer,
        config: Config,
        bootstrap: &[Peer],
        known: Vec<Contact>,
        application: A,
    ) -> Handle<A> {
        self.crash(peer);
        let machine = &mut self.network.machines[peer.index()];
        let origin = Origin {
            keys: Arc::new(StandIn(machine.key)),
            incarnation: self.seeds.random(),
            addresses: machine.addresses().into(),
            bootstrap: bootstrap.iter().copied().map(machine::address).collect(),
            known,
            seed: self.seeds.random(),
        };
        let skew = self.skewed.then(|| Skew::draw(&mut self.skews));
        let (clock, woken) = (self.clock.clone(), self.waker.clone());
        let process = Arc::new(Process { peer, clock, skew, woken, meter: Meter::default() });
        process.wake();
        let handle =
            Handle::new(Node::new(config, origin, application, process.now()), process.clone());
        self.nodes[peer.index()] = Some(handle.clone());
        (machine.process, machine.bootstrap) = (Some(process), bootstrap.into());
        let sweep = Event::Sweep(machine.run);
        self.network.after(lifetime::SWEEP, peer, sweep);
        self.network.announce(peer);
        handle
    }

    /// Runs until a peer's application has events or its alarm rings, and returns that peer at
    /// exactly that time. Returns `None` once all that is due by `until` is done.
    pub fn step(&mut self, until: Time) -> Option<Peer> {
        while let Some((peer, event)) = self.next_event(until) {
            if self.handle(peer, event).is_some() {
                return Some(peer);
            }
        }
        self.set_time(until.max(self.now()));
        None
    }

    /// Makes [`Simulator::step`] return this peer at a time, or after its pause if it is paused
    /// then. A peer may have many alarms, and they die with it.
    pub fn alarm(&mut self, peer: Peer, at: Time) {
        let alarm = Event::Alarm(self.network.machines[peer.index()].run);
        if self.nodes[peer.index()].is_some() {
            self.network.after(at - self.now(), peer, alarm);
        }
    }

    /// Stops a peer without a word to anyone.
    pub fn crash(&mut self, peer: Peer) {
        if let Some(node) = self.nodes[peer.index()].take() {
            node.drive(Node::halt);
            self.network.switch_off(peer);
        }
    }

    /// Freezes a peer's process, its transport too. It meets what it has missed when it wakes.
    pub fn pause(&mut self, peer: Peer, span: Duration) {
        let (until, machine) = (self.now() + span, &mut self.network.machines[peer.index()]);
        if machine.process.is_some() {
            let pause = machine.pause.get_or_insert_default();
            pause.until = pause.until.max(until);
            self.network.after(span, peer, Event::Resume);
        }
    }

    /// Puts a peer behind a router, or takes that away. Its open connections go on.
    pub fn set_nat(&mut self, peer: Peer, nat: Nat) {
        self.network.machines[peer.index()].nat = nat;
    }

    /// Has others see a peer's new connections come from the public address of the peer `of`. Until
    /// then each peer has an address block of its own.
    pub fn share_address(&mut self, peer: Peer, of: Peer) {
        self.network.machines[peer.index()].block = self.network.machines[of.index()].block;
    }

    /// Starts a new peer like [`Simulator::spawn`], with a key that was picked for its id.
    pub fn spawn_as(
        &mut self,
        key: PublicKey,
        config: Config,
        bootstrap: &[Peer],
        application: A,
    ) -> (Peer, Handle<A>) {
        let peer = self.add_machine(key);
        (peer, self.restart(peer, config, bootstrap, Vec::new(), application))
    }

    /// Gives a peer an uplink of this capacity and a downlink of ten times that, or lifts the
    /// limit. Each has a queue of 100 ms for all its connections, which drops at its tail. The peer
    /// is not told. Once any link has had a limit, all connections have congestion control.
    pub fn set_link(&mut self, peer: Peer, bytes_per_second: Option<u64>) {
        let line = &mut self.network.machines[peer.index()].line;
        match bytes_per_second {
            Some(rate) => line.get_or_insert_default().set_rate(rate),
            None => *line = None,
        }
        self.network.limited |= line.is_some();
    }

    /// Puts a peer on the LAN with this number, whose peers can dial each other behind any router.
    /// Those with [`Config::lan`] also find each other.
    pub fn set_lan(&mut self, peer: Peer, lan: u32) {
        self.network.paths.set_lan(peer, lan);
        self.network.announce(peer);
    }

    /// Keeps its LAN's multicast from a peer, as some access points do, or lets it through again.
    pub fn set_deaf(&mut self, peer: Peer, deaf: bool) {
        self.network.machines[peer.index()].deaf = deaf;
    }

    /// Gives a peer a new address, which breaks all its connections without a word.
    pub fn relocate(&mut self, peer: Peer) {
        self.network.relocate(peer);
        if let Some(node) = &self.nodes[peer.index()] {
            let addresses = self.network.machines[peer.index()].addresses();
            node.drive(|node| node.set_addresses(&addresses));
            self.network.after(Duration::ZERO, peer, Event::Flush);
        }
    }

    /// The one-way delay between two peers.
    pub fn delay(&self, from: Peer, to: Peer) -> Duration {
        self.network.paths.delay(from, to)
    }

    /// Sets what goes wrong with the packets that are sent from now on.
    pub fn set_faults(&mut self, faults: Faults) {
        self.network.paths.faults = faults;
    }

    /// Cuts these peers off from all others, present and future, until [`Simulator::heal`].
    pub fn partition(&mut self, side: &[Peer]) {
        self.network.paths.partition(side);
    }

    /// Drops every packet in one direction between two peers, until [`Simulator::heal`].
    pub fn cut(&mut self, from: Peer, to: Peer) {
        self.network.paths.cut(from, to);
    }

    /// Ends all partitions and cuts.
    pub fn heal(&mut self) {
        self.network.paths.heal();
    }

    fn add_machine(&mut self, key: PublicKey) -> Peer {
        let peer = Peer(self.nodes.len() as u32);
        self.network.by_id.entry(key.id()).or_default().push(peer);
        self.network.machines.push(Machine::new(peer, key));
        self.network.paths.add_peer();
        self.nodes.push(None);
        self.set_link(peer, self.link);
        peer
    }

    fn set_time(&mut self, now: Time) {
        self.network.now = now;
        self.clock.store(now.as_micros(), Relaxed);
    }

    fn next_event(&mut self, until: Time) -> Option<(Peer, Event)> {
        if let Ok(peer) = self.woken.try_recv() {
            return Some((peer, Event::Flush));
        }
        self.network.due.pop_front().or_else(|| {
            let (time, event) = self.network.next_event(until)?;
            self.set_time(time);
            Some(event)
        })
    }

    /// Plays the transport's part in an event, and passes on what comes of it to the node. Returns
    /// the peer if the program should look at it.
    fn handle(&mut self, peer: Peer, event: Event) -> Option<Peer> {
        let network = &mut self.network;
        // The way to a peer is there even while the peer is paused or stopped.
        if let Event::Transit(from, stage, load) = event {
            network.on_transit(peer, from, stage, load);
            return None;
        }
        let machine = &mut network.machines[peer.index()];
        if let Some(pause) = &mut machine.pause {
            if !matches!(event, Event::Resume) {
                pause.defer(event);
            } else if pause.until <= network.now {
                network.due.extend(pause.backlog.drain(..).map(|event| (peer, event)));
                machine.pause = None;
            }
            return None;
        }
        let news = match event {
            _ if machine.process.is_none() => return None,
            Event::Alarm(run) => return (run == machine.run).then_some(peer),
            Event::Packet(end, lane, packet) => {
                let connection = network.receive(end, lane, packet.len())?;
                return self.turn(peer, |node, _| node.on_packet(connection, packet));
            }
            Event::Multicast(packet) => {
                return self.turn(peer, |node, _| node.on_multicast(packet));
            }
            Event::Discover(other) => {
                return self.turn(peer, |node, network| network.discover(peer, node, other));
            }
            Event::Timer(time) if time == machine.timer => {
                machine.timer = Time::NEVER;
                return self.turn(peer, |node, _| node.on_deadline());
            }
            Event::Flush => return self.turn(peer, |_, _| {}),
            Event::Dial(dial) => network.on_dial(peer, dial)?,
            Event::Accept(end, bootstrap) => {
                network.send_handshake(end, bootstrap);
                return None;
            }
            Event::Expire(end) => network.on_expire(peer, end)?,
            Event::Lost(end, sent, segment) => {
                network.on_lost(end, sent, segment);
                return None;
            }
            Event::Queued(end, wait) => {
                let now = network.now;
                network.transmit(end, |flow| flow.window.note_queue(now, wait));
                return None;
            }
            Event::Window(end) => {
                let now = network.now;
                network.transmit(end, |flow| _ = flow.retry.ring(now));
                return None;
            }
            Event::Up(end, bootstrap) => network.on_up(end, bootstrap)?,
            Event::Down(end) => network.on_down(end)?,
            Event::DialledBack(end, reachable) => network.on_dialled_back(end, reachable)?,
            Event::Retransmit(end, failures) => {
                network.retransmit(end, failures);
                return None;
            }
            Event::Sweep(run) if run == machine.run => {
                network.sweep(peer);
                return None;
            }
            Event::Timer(_) | Event::Sweep(_) | Event::Resume | Event::Transit(..) => return None,
        };
        self.turn(peer, |node, _| node.on_link(news))
    }

    /// Gives a node one input, and sends what comes of it. Returns the peer if it has events.
    fn turn(&mut self, peer: Peer, input: impl FnOnce(&mut Node<A>, &mut Network)) -> Option<Peer> {
        let network = &mut self.network;
        let (stopped, has_events) = self.nodes[peer.index()].as_ref()?.drive(|node| {
            input(node, network);
            node.flush(&mut Socket { network, peer });
            network.set_timer(peer, node.deadline());
            (node.is_stopped(), node.application().has_events())
        });
        if stopped {
            self.crash(peer);
        }
        has_events.then_some(peer)
    }
}
