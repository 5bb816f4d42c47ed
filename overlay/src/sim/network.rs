//! Everything outside the nodes: machines, paths, connections and the events between them.

use std::{hint::black_box, time::Duration};

use bytes::Bytes;

use super::{
    Peer,
    calendar::Calendar,
    connection::{Connections, EndId},
    lifetime::Dial,
    machine::{self, Machine},
    nat::Site,
    paths::Paths,
};
use crate::{
    Application, Id, Map, PublicKey, Time,
    driver::{ConnectionId, Lane, LinkEvent, Node, Runtime, Target, Transport},
};

/// How many events are read ahead at once.
const READ_AHEAD: usize = 32;
/// How long mDNS takes to find a peer.
const DISCOVERY: Duration = Duration::from_millis(100);
/// IPv4, UDP, and the nonce and tag of the encryption.
const MULTICAST_HEADERS: usize = 28 + 12 + 16;

/// Something that is due at one peer. A number is the [`Machine::life`] that it is meant for.
pub(super) enum Event {
    Stream(EndId, Bytes),
    Datagram(EndId, Bytes),
    Multicast(Bytes),
    /// mDNS has found this peer.
    Discover(Peer),
    /// A stalled stream tries again, after this many failures.
    Retransmit(EndId, u32),
    Dial(Box<Dial>),
    /// The handshake is complete, for the bootstrap address with this index if any.
    Up(EndId, Option<usize>),
    /// The other end has closed or reset the connection, or it has timed out.
    Down(EndId),
    /// The other end has tried to dial back, with this outcome.
    DialledBack(EndId, bool),
    /// The transport looks after its idle connections.
    Sweep(u32),
    Flush,
    Timer(Time),
    Alarm(u32),
    Resume,
}

/// What an event means for a node.
pub(super) enum Input {
    Packet(ConnectionId, Bytes),
    Multicast(Bytes),
    Discover(Peer),
    Link(LinkEvent),
    Deadline,
    Flush,
}

pub(super) struct Network {
    pub(super) now: Time,
    pub(super) calendar: Calendar<(Peer, Event)>,
    pub(super) paths: Paths,
    pub(super) machines: Vec<Machine>,
    /// Each peer's node id and key, in the order of `machines`.
    pub(super) identities: Vec<(Id, PublicKey)>,
    /// The peers that have each id: one, unless it has twins.
    pub(super) holders: Map<Id, Vec<Peer>>,
    pub(super) sites: Vec<Site>,
    pub(super) connections: Connections,
    /// Stream packets that wait for a path to the other end.
    pub(super) stalled: Map<EndId, Vec<Bytes>>,
}

impl Network {
    pub(super) fn new(paths: Paths) -> Self {
        Self {
            now: Time::ZERO,
            calendar: Calendar::new(),
            paths,
            machines: Vec::new(),
            identities: Vec::new(),
            holders: Map::default(),
            sites: Vec::new(),
            connections: Connections::default(),
            stalled: Map::default(),
        }
    }

    pub(super) fn identity(&self, peer: Peer) -> (Id, PublicKey) {
        self.identities.get(peer.index()).copied().unwrap_or((Id::default(), PublicKey([0; 32])))
    }

    /// The peer with an id. Of twins, it is one that `fits` if there is any.
    pub(super) fn holder(&self, id: Id, fits: impl Fn(Peer) -> bool) -> Option<Peer> {
        match self.holders.get(&id)?[..] {
            [only] => Some(only),
            ref twins => twins.iter().find(|&&twin| fits(twin)).or(twins.first()).copied(),
        }
    }

    pub(super) fn after(&mut self, wait: Duration, peer: Peer, event: Event) {
        self.calendar.push(self.now + wait, (peer, event));
    }

    /// Takes the next event, unless it is later than `until`.
    pub(super) fn next_event(&mut self, until: Time) -> Option<(Time, (Peer, Event))> {
        let next = self.calendar.pop(until);
        // A large run mostly waits for memory. Reading ahead lets many of those waits overlap.
        for (peer, event) in self.calendar.preview(READ_AHEAD) {
            if let Event::Stream(end, packet) | Event::Datagram(end, packet) = event {
                let (machine, ends) = (&self.machines[peer.index()], &self.connections);
                black_box((ends[*end].heard, ends[end.other()].heard, ends.delay(*end)));
                black_box(machine.process.as_ref().map(|process| process.traffic()));
                black_box(packet.first().copied());
            }
        }
        next
    }

    /// Makes sure that the node is run at `deadline` on its own clock, or sooner.
    pub(super) fn set_timer(&mut self, peer: Peer, deadline: Time) {
        let Machine { process, timer, .. } = &mut self.machines[peer.index()];
        let deadline = process.as_ref().map_or(deadline, |process| process.when(deadline));
        // Time must pass even if a node keeps asking for the present.
        let deadline = deadline.max(self.now + Duration::from_micros(1));
        if deadline < *timer {
            *timer = deadline;
            self.calendar.push(deadline, (peer, Event::Timer(deadline)));
        }
    }

    /// Lets a peer and the others on its LAN find each other.
    pub(super) fn announce(&mut self, peer: Peer) {
        for other in self.paths.on_lan_of(peer).collect::<Vec<_>>() {
            self.after(DISCOVERY, peer, Event::Discover(other));
            self.after(DISCOVERY, other, Event::Discover(peer));
        }
    }

    pub(super) fn discover(&mut self, peer: Peer, node: &mut Node<impl Application>, other: Peer) {
        let Some(index) = node.discover(&machine::address(other)) else { return };
        let known = &mut self.machines[peer.index()].bootstrap;
        known.resize(known.len().max(index + 1), other);
        known[index] = other;
    }

    fn multicast(&mut self, peer: Peer, packet: &Bytes) {
        self.machines[peer.index()].count_out(1, MULTICAST_HEADERS + packet.len());
        for other in self.paths.on_lan_of(peer).collect::<Vec<_>>() {
            let deaf = self.sites[other.index()].deaf;
            if !deaf && self.paths.is_open(peer, other) && !self.paths.loses() {
                self.machines[other.index()].count_in(1);
                self.after(self.paths.delay(peer, other), other, Event::Multicast(packet.clone()));
            }
        }
    }

    /// Plays the transport's part in an event at a running peer.
    pub(super) fn handle(&mut self, peer: Peer, event: Event) -> Option<Input> {
        let machine = &mut self.machines[peer.index()];
        match event {
            Event::Stream(end, packet) => return self.receive(end, Lane::Stream, packet),
            Event::Datagram(end, packet) => return self.receive(end, Lane::Datagram, packet),
            Event::Dial(dial) => return self.on_dial(peer, dial).map(Input::Link),
            Event::Up(end, bootstrap) => return self.on_up(end, bootstrap).map(Input::Link),
            Event::Down(end) => return self.on_down(end).map(Input::Link),
            Event::DialledBack(end, yes) => return self.on_dialled_back(end, yes).map(Input::Link),
            Event::Multicast(packet) => return Some(Input::Multicast(packet)),
            Event::Discover(other) => return Some(Input::Discover(other)),
            Event::Flush => return Some(Input::Flush),
            Event::Timer(time) if time == machine.timer => {
                machine.timer = Time::NEVER;
                return Some(Input::Deadline);
            }
            Event::Retransmit(end, failures) => self.retransmit(end, failures),
            Event::Sweep(life) if life == machine.life => self.sweep(peer),
            Event::Timer(_) | Event::Sweep(_) | Event::Alarm(_) | Event::Resume => {}
        }
        None
    }
}

/// The network as one node sees it.
pub(super) struct Socket<'a> {
    pub(super) network: &'a mut Network,
    pub(super) peer: Peer,
}

impl Socket<'_> {
    fn end(&self, connection: ConnectionId) -> Option<EndId> {
        *self.network.machines[self.peer.index()].ends.get(connection.0 as usize)?
    }
}

impl Transport for Socket<'_> {
    fn dial(&mut self, target: Target) {
        self.network.dial(self.peer, target);
    }

    // The core asks nothing of a peer that it has not admitted, so admission needs no model.
    fn dial_back(&mut self, connection: ConnectionId) -> Option<bool> {
        self.network.dial_back(self.end(connection)?);
        None
    }

    fn has_relay(&self) -> bool {
        true
    }

    fn multicast(&mut self, packet: Bytes) {
        self.network.multicast(self.peer, &packet);
    }

    fn close(&mut self, connection: ConnectionId) {
        if let Some(end) = self.end(connection) {
            self.network.close(end);
        }
    }

    fn is_writable(&mut self, connection: ConnectionId, lane: Lane) -> bool {
        lane == Lane::Datagram || self.end(connection).is_some_and(|end| self.network.has_room(end))
    }

    fn send(&mut self, connection: ConnectionId, lane: Lane, packet: Bytes) {
        match (self.end(connection), lane) {
            (Some(end), Lane::Stream) => self.network.send_stream(end, packet),
            (Some(end), Lane::Datagram) => self.network.send_datagram(end, packet),
            (None, _) => {}
        }
    }
}
