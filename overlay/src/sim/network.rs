//! Everything outside the nodes: machines, paths, connections and the events between them.

use std::{collections::VecDeque, hint::black_box, time::Duration};

use bytes::Bytes;

use super::{
    Peer,
    calendar::Calendar,
    connection::{Connections, EndId},
    flow::{Load, Segment},
    lifetime::Dial,
    machine::{self, Machine},
    paths::Paths,
    transit::Stage,
};
use crate::{
    Application, Id, Map, Time,
    driver::{ConnectionId, Lane, Node, Runtime, Target, Transport},
};

/// How many events are read ahead at once.
const READ_AHEAD: usize = 32;
/// How long mDNS takes to find a peer.
const DISCOVERY: Duration = Duration::from_millis(100);
/// IPv4, UDP, and the nonce and tag of the encryption.
const MULTICAST_HEADERS: usize = 28 + 12 + 16;

/// Something that is due at one peer. A number is the [`Machine::run`] that it is meant for.
pub(super) enum Event {
    Packet(EndId, Lane, Bytes),
    /// A packet from this end is on its way, over links that have a capacity.
    Transit(EndId, Stage, Load),
    /// The end notices the loss of what it sent at this time.
    Lost(EndId, Time, Option<Box<Segment>>),
    /// It notices that a packet has waited this long beyond its own uplink.
    Queued(EndId, Duration),
    /// Its congestion window may have room.
    Window(EndId),
    Multicast(Bytes),
    /// mDNS has found this peer.
    Discover(Peer),
    /// A stalled stream tries again, after this many failures.
    Retransmit(EndId, u32),
    Dial(Box<Dial>),
    /// It is this listener's turn to answer, a dial of the bootstrap address with this index if any.
    Accept(EndId, Option<usize>),
    /// The time for the handshake of this dialler's end is up.
    Expire(EndId),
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

pub(super) struct Network {
    pub(super) now: Time,
    pub(super) calendar: Calendar<(Peer, Event)>,
    /// What is due at once, ahead of the calendar.
    pub(super) due: VecDeque<(Peer, Event)>,
    /// Whether any link has had a capacity. From then on, packets take the way of [`super::transit`].
    pub(super) limited: bool,
    /// The dials whose handshakes are on that way.
    pub(super) handshakes: Map<EndId, Dial>,
    pub(super) paths: Paths,
    pub(super) machines: Vec<Machine>,
    /// The peers that have each id: one, unless it has twins.
    pub(super) by_id: Map<Id, Vec<Peer>>,
    pub(super) connections: Connections,
    /// Stream packets that wait for a path to the other end.
    pub(super) stalled: Map<EndId, Vec<Bytes>>,
}

impl Network {
    pub(super) fn new(paths: Paths) -> Self {
        Self {
            now: Time::ZERO,
            calendar: Calendar::new(),
            due: VecDeque::new(),
            limited: false,
            handshakes: Map::default(),
            paths,
            machines: Vec::new(),
            by_id: Map::default(),
            connections: Connections::default(),
            stalled: Map::default(),
        }
    }

    /// The peer with an id. Of twins, it is one that `fits` if there is any.
    pub(super) fn find(&self, id: Id, fits: impl Fn(Peer) -> bool) -> Option<Peer> {
        let twins = self.by_id.get(&id)?;
        twins.iter().find(|&&twin| fits(twin)).or(twins.first()).copied()
    }

    pub(super) fn after(&mut self, wait: Duration, peer: Peer, event: Event) {
        self.calendar.push(self.now + wait, (peer, event));
    }

    /// Takes the next event, unless it is later than `until`.
    pub(super) fn next_event(&mut self, until: Time) -> Option<(Time, (Peer, Event))> {
        let next = self.calendar.pop(until);
        // A large run mostly waits for memory. Reading ahead lets many of those waits overlap.
        for (peer, event) in self.calendar.preview(READ_AHEAD) {
            if let Event::Packet(end, _, packet) | Event::Transit(end, _, Load::Datagram(packet)) =
                event
            {
                let machine = &self.machines[peer.index()];
                black_box(
                    [*end, end.other()].map(|end| self.connections.get(end).map(|it| it.heard)),
                );
                black_box(machine.process.as_ref().map(|process| process.traffic()));
                black_box(packet.first().copied());
            }
        }
        next
    }

    /// Makes sure that the node is run at `deadline` on its own clock, or sooner.
    pub(super) fn set_timer(&mut self, peer: Peer, deadline: Time) {
        let Machine { process, timer, .. } = &mut self.machines[peer.index()];
        let skew = process.as_ref().and_then(|process| process.skew.as_ref());
        let deadline = skew.map_or(deadline, |skew| skew.when(deadline));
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
            let deaf = self.machines[other.index()].deaf;
            if !deaf && self.paths.is_open(peer, other) && !self.paths.loses(peer) {
                self.machines[other.index()].count_in(1);
                self.after(self.paths.delay(peer, other), other, Event::Multicast(packet.clone()));
            }
        }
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

    fn bytes_sent(&self) -> u64 {
        let process = self.network.machines[self.peer.index()].process.as_ref();
        process.map_or(0, |process| process.traffic().bytes_out)
    }

    fn space_accepts(&mut self, spacing: Duration) {
        self.network.machines[self.peer.index()].accepts.spacing = spacing;
    }

    fn pace_relay(&mut self, rate: u64) {
        self.network.machines[self.peer.index()].relay.rate =
            Some(rate).filter(|&it| it < u64::MAX);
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
        let unlimited = lane == Lane::Datagram && !self.network.limited;
        unlimited || self.end(connection).is_some_and(|end| self.network.has_room(end, lane))
    }

    fn send(&mut self, connection: ConnectionId, lane: Lane, packet: Bytes) {
        match (self.end(connection), lane) {
            (Some(end), Lane::Stream) => self.network.send_stream(end, packet),
            (Some(end), Lane::Datagram) => self.network.send_datagram(end, packet),
            (None, _) => {}
        }
    }
}
