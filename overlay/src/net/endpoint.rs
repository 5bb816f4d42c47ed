//! All of a peer's networking that is the same under either swarm: its connections, its addresses,
//! dial backs, its router and its LAN.
//!
//! The node sees it as its [`Transport`]. The swarm reports to it, and takes its [`Command`]s.

use std::{
    io,
    net::SocketAddr,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use futures::channel::mpsc;
use libp2p::{PeerId, swarm};
use parking_lot::Mutex;

use super::{
    Address, Options,
    command::{Command, Commands},
    connections::Connections,
    handler::Report,
    lan::{discovery::Discovery, multicast::Multicast},
    nat::{
        dial_back::DialBacks,
        router::{Mapped, Router},
    },
    own_addresses::OwnAddresses,
};
use crate::{
    Application, Config, DialError, Map,
    driver::{ConnectionId, Lane, LinkEvent, Meter, Node, Target, Transport},
};

pub(super) struct Endpoint {
    pub(super) connections: Connections,
    pub(super) addresses: OwnAddresses,
    /// The addresses that the user gave, and then those found on the LAN.
    pub(super) bootstrap: Vec<Address>,
    pub(super) commands: mpsc::UnboundedReceiver<Command>,
    swarm: Commands,
    /// The target of each connection that the core has dialled, until its stream is open.
    pub(super) targets: Map<swarm::ConnectionId, Target>,
    dial_backs: DialBacks,
    meter: Arc<Meter>,
    has_relay: bool,
    pub(super) mapped: Arc<Mutex<Mapped>>,
    // Each of these is there only if it is asked for and the system allows it.
    router: Option<Router>,
    discovery: Option<Discovery>,
    multicast: Option<Multicast>,
    /// Where peers have turned up, of which the node has not been told yet.
    found: Vec<SocketAddr>,
    /// Has this and the swarm polled.
    pub(super) waker: Waker,
}

impl Endpoint {
    pub(super) fn new(
        config: &Config,
        options: &Options,
        me: PeerId,
        addresses: OwnAddresses,
        has_relay: bool,
        meter: Arc<Meter>,
        [driver, waker]: [Waker; 2],
    ) -> io::Result<Self> {
        let mapped = Arc::<Mutex<Mapped>>::default();
        let start = || Router::start(addresses.bound().into(), mapped.clone(), waker.clone());
        let router = options.upnp.then(start).transpose()?;
        let discovery = config.lan.then(|| Discovery::new(me));
        let multicast = config
            .lan
            .then(|| Multicast::new(&config.world, options.secret.as_ref(), meter.clone()));
        let (swarm, commands) = Commands::new();
        let mut endpoint = Self {
            connections: Connections::new(driver),
            addresses,
            bootstrap: options.bootstrap.clone(),
            commands,
            targets: Map::default(),
            dial_backs: DialBacks::new(swarm.clone(), waker.clone()),
            swarm,
            meter,
            has_relay,
            mapped,
            router,
            discovery: optional(discovery, "mDNS"),
            multicast: optional(multicast, "multicast"),
            found: Vec::new(),
            waker,
        };
        endpoint.use_interfaces();
        Ok(endpoint)
    }

    /// Advances what needs no lock on the node.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) {
        self.discovery.iter_mut().for_each(|discovery| discovery.poll(cx, &mut self.found));
        self.addresses.set_mapped(&self.mapped.lock().routes);
        while let Poll::Ready(result) = self.dial_backs.poll(cx, &mut self.addresses) {
            self.connections.note(result);
        }
    }

    /// Tells the node all that has happened.
    pub(super) fn report(&mut self, cx: &mut Context<'_>, node: &mut Node<impl Application>) {
        // An address that a dial back has proved must be in the contact before its result comes.
        if std::mem::take(&mut self.addresses.changed) {
            node.set_addresses(&self.addresses.encoded());
        }
        for address in self.found.drain(..).map(Address::from) {
            match node.discover(&address.to_string()) {
                Some(index) if index < self.bootstrap.len() => self.bootstrap[index] = address,
                Some(_) => self.bootstrap.push(address),
                None => {}
            }
        }
        self.multicast.iter().for_each(|lane| lane.poll(cx, |packet| node.on_multicast(packet)));
        for ended in self.connections.report(node) {
            self.swarm.send(Command::Close(ended.id, ended.peer));
        }
    }

    /// Looks whether the machine's addresses have changed.
    pub(super) fn check_interfaces(&mut self) {
        if self.addresses.refresh() {
            tracing::debug!(interfaces = ?self.addresses.interfaces(), "new interfaces");
            self.use_interfaces();
            self.router.iter().for_each(Router::on_new_interfaces);
        }
    }

    /// Takes a report from a connection's handler.
    pub(super) fn on_report(&mut self, id: swarm::ConnectionId, peer: PeerId, report: Report) {
        match report {
            Report::Opened(opened) => {
                let target = self.targets.swap_remove(&id);
                self.connections.add((id, peer), *opened, target.as_ref(), &self.addresses);
            }
            Report::Asked(stream) => {
                if let Some(connection) = self.connections.find(id) {
                    self.dial_backs.serve(connection, stream);
                }
            }
            Report::Failed => {
                self.fail(id, "it is no Palmier peer");
                self.swarm.send(Command::Close(id, peer));
            }
        }
    }

    /// A connection is gone. If its stream was never open, its dial has failed.
    pub(super) fn on_closed(&mut self, id: swarm::ConnectionId) {
        self.fail(id, "it closed the connection");
    }

    pub(super) fn on_dial_failed(&mut self, target: Target, error: DialError) {
        self.connections.note(LinkEvent::DialFailed(target, error));
    }

    fn fail(&mut self, id: swarm::ConnectionId, why: &str) {
        if let Some(target) = self.targets.swap_remove(&id) {
            self.on_dial_failed(target, DialError::Unreachable(why.into()));
        }
    }

    /// Starts over with all that depends on the interfaces.
    fn use_interfaces(&mut self) {
        let local = self.addresses.local();
        self.discovery.iter_mut().for_each(|discovery| discovery.announce(&local));
        self.multicast.iter_mut().for_each(|lane| lane.join(self.addresses.interfaces()));
        self.addresses.changed = true;
    }
}

fn optional<T>(made: Option<io::Result<T>>, what: &str) -> Option<T> {
    made?.inspect_err(|error| tracing::warn!(%error, "going without {what}")).ok()
}

impl Transport for Endpoint {
    fn dial(&mut self, target: Target) {
        self.swarm.send(Command::Dial(target));
    }

    fn send(&mut self, id: ConnectionId, lane: Lane, packet: Bytes) {
        if let Some(connection) = self.connections.get(id) {
            connection.lanes.send(lane, packet);
        }
    }

    fn close(&mut self, id: ConnectionId) {
        if let Some(closed) = self.connections.remove(id) {
            self.swarm.send(Command::Close(closed.id, closed.peer));
        }
    }

    fn is_writable(&mut self, id: ConnectionId, lane: Lane) -> bool {
        self.connections.get(id).is_some_and(|connection| connection.lanes.is_writable(lane))
    }

    fn bytes_sent(&self) -> u64 {
        self.meter.read().bytes_out
    }

    fn space_accepts(&mut self, spacing: Duration) {
        self.swarm.send(Command::SpaceAccepts(spacing));
    }

    fn pace_relay(&mut self, rate: u64) {
        self.swarm.send(Command::PaceRelay(rate));
    }

    fn multicast(&mut self, packet: Bytes) {
        self.multicast.iter().for_each(|lane| lane.send(&packet));
    }

    fn dial_back(&mut self, id: ConnectionId) -> Option<bool> {
        self.dial_backs.ask(self.connections.get(id)?, &self.addresses);
        None
    }

    fn admit(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get(id) else { return };
        let Some(remote) = connection.path.remote() else { return };
        connection.admitted = true;
        self.dial_backs.admit(connection, remote.socket.ip(), &self.addresses);
        self.swarm.send(Command::Admit(connection.id, connection.peer));
    }

    fn reserve(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get(id).filter(|_| self.has_relay) else { return };
        // A hole punch needs the address at which a relay sees this peer.
        self.dial_backs.request(connection, None);
        self.swarm.send(Command::Reserve(connection.peer));
    }

    fn has_relay(&self) -> bool {
        self.has_relay
    }
}
