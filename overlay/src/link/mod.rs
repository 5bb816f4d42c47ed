//! Links: one for each peer, over however many connections the driver has to it.
//!
//! A link is a promise. While it lasts, what is sent reliably arrives in order. When that can no
//! longer be kept, both sides drop the link and tell the layers above.

mod bans;
mod budget;
mod calls;
mod circuits;
mod conduct;
mod connection;
mod flush;
mod greeting;
mod holds;
mod liveness;
mod queue;
mod status;
mod vicinity;
mod watch;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use palmier_proto::overlay::{self as wire, Signal, frame::Body};
use rand::RngExt;

pub use self::{bans::MAX_BANNED, greeting::Refusal};
use self::{
    budget::Budget,
    calls::Effort,
    circuits::Circuits,
    conduct::Pace,
    connection::{Connection, Stage},
    holds::Hold,
    liveness::Liveness,
    queue::Queue,
    vicinity::Vicinity,
};
use crate::{
    Alarm, Class, Config, ConnectionId, Contact, Counters, DialError, Id, IdMap, Keys, MAX_DIRECT,
    MAX_PACKET, Map, Origin, Parcel, Random, Request, Scope, Target, Time, Watch,
    clock::{Clock, Reading},
    config::MAX_CAP,
};

/// The most links, and the most connections, that a peer holds.
const MAX_LINKS: usize = 4096;
/// The table of connections grows by this many at a time.
const GROWTH: usize = 16;
/// Parts are small, so that more urgent frames can pass between them.
const PART: usize = 16 * 1024;
const PACED_PART: usize = 2 * 1024;

/// What the links report to the ring.
pub(crate) enum News {
    Opened {
        peer: Id,
        member: bool,
        capacity: u32,
    },
    Bootstrap(usize, Outcome),
    /// Another run lays claim to this peer's key, or is said to.
    Claim(ConnectionId, Option<Box<wire::Claim>>),
    /// A frame that came while its connection was held, and its size.
    Held(ConnectionId, Box<wire::Frame>, usize),
    /// A peer has dialled this one, without a relay.
    Dialled,
    Judged(Id, bool),
    /// A peer must be asked to dial this one.
    Call(Id),
    /// A linked peer has become a guest.
    Withdrawn(Id),
    Suspected(Id),
    Revived,
    Time(Reading),
    /// `silent` tells a peer that stopped answering from one that closed the link.
    Lost {
        peer: Id,
        contact: Option<Contact>,
        silent: bool,
    },
}

/// What came of dialling a bootstrap address.
pub(crate) enum Outcome {
    Reached { peer: Id, capacity: u32 },
    Failed(DialError),
    Refused(Refusal),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Use {
    Wanted,
    /// We asked to close it, and send nothing until the answer comes.
    Releasing,
    /// The other side needs it, and will say when that ends.
    Kept,
}

struct Link {
    /// The connection that we send on, once one has been greeted.
    connection: Option<ConnectionId>,
    /// The largest datagram, or 0 until the peer is known to have our greeting.
    datagram_size: u16,
    usage: Use,
    /// Whether it is in `Links::ready`.
    ready: bool,
    /// Whether its stream waits for a relayed connection to drain.
    switching: bool,
    /// Whether the peer has banned this one.
    bans_us: bool,
    effort: Effort,
    /// How near the peer is, by the connection that opened the link.
    scope: Scope,
    last_sent: Time,
    sent: Pace,
    received: Pace,
    bytes_in: u64,
    bytes_out: u64,
    queue: Queue,
    liveness: Liveness,
    contact: Option<Contact>,
    session: u32,
    their_session: u32,
}

pub(crate) struct Links {
    pub(crate) me: Contact,
    pub(crate) keys: Arc<dyn Keys>,
    pub(crate) now: Time,
    /// When any peer was last heard on its link.
    pub(crate) heard: Time,
    pub(crate) clock: Clock,
    /// Whether greetings say that this peer owns keys.
    pub(crate) member: bool,
    pub(crate) counters: Counters,
    pub(crate) news: VecDeque<News>,
    links: IdMap<Link>,
    connections: Vec<Option<Connection>>,
    connected: usize,
    /// Links with something to send, oldest first.
    ready: Vec<Id>,
    dials: Vec<Target>,
    requests: Vec<Request>,
    circuits: Circuits,
    holds: Vec<Hold>,
    vicinity: Vicinity,
    /// Whether this peer has said its last word.
    silent: bool,
    /// Peers that are refused, and until when.
    shunned: Map<Id, Time>,
    banned: Map<Id, ()>,
    /// Greetings and releases, which do not wait in any queue.
    unqueued: Vec<(ConnectionId, Parcel)>,
    closes: Vec<ConnectionId>,
    /// The parts so far of each peer's split frame.
    partial: Map<Id, Vec<u8>>,
    /// The peers that someone depends on, in order.
    watched: Vec<(Id, Watch)>,
    /// Links that are being opened or probed.
    doubted: Vec<Id>,
    alarm: Alarm,
    /// When a flush that was held back should be tried again.
    retry: Alarm,
    next_sweep: Time,
    /// When this peer last lost an address.
    moved: Option<Time>,
    budget: Budget,
    heartbeat: Duration,
    hello: wire::Hello,
    sessions: u32,
}

impl Links {
    pub(crate) fn new(config: &Config, origin: &Origin, random: &mut Random, now: Time) -> Self {
        Self {
            me: Contact::new(&*origin.keys, origin.incarnation, &origin.addresses),
            keys: origin.keys.clone(),
            now,
            heard: now,
            clock: Clock::default(),
            member: false,
            counters: Counters::default(),
            news: VecDeque::new(),
            links: IdMap::default(),
            connections: Vec::new(),
            connected: 0,
            ready: Vec::new(),
            dials: Vec::new(),
            requests: Vec::new(),
            circuits: Circuits::default(),
            holds: Vec::new(),
            vicinity: Vicinity::new(config.lan, &origin.known),
            silent: false,
            shunned: Map::default(),
            banned: Map::default(),
            unqueued: Vec::new(),
            closes: Vec::new(),
            partial: Map::default(),
            watched: Vec::new(),
            doubted: Vec::new(),
            alarm: Alarm::default(),
            retry: Alarm::default(),
            next_sweep: now,
            moved: None,
            budget: Budget::new(config.upload),
            heartbeat: config.heartbeat,
            hello: config.hello(),
            sessions: random.random(),
        }
    }

    pub(crate) fn connections(&self) -> usize {
        self.connected
    }

    pub(crate) fn contact(&self, peer: Id) -> Option<&Contact> {
        self.links.get(&peer)?.contact.as_ref()
    }

    pub(crate) fn is_healthy(&self, peer: Id) -> bool {
        self.open(peer).is_some_and(|it| !it.liveness.is_suspect() && it.usage != Use::Releasing)
    }

    pub(crate) fn is_backed_up(&self, peer: Id) -> bool {
        self.links.get(&peer).is_some_and(|link| link.queue.is_backed_up())
    }

    pub(crate) fn round_trip(&self, peer: Id) -> Option<Duration> {
        self.open(peer)?.liveness.round_trip()
    }

    pub(crate) fn mean_round_trip(&self) -> Duration {
        let measured = || self.links.values().filter_map(|link| link.liveness.round_trip());
        measured().sum::<Duration>() / measured().count().max(1) as u32
    }

    /// How long an answer from `peer` may take before it is late.
    pub(crate) fn timeout(&self, peer: Id) -> Duration {
        self.links.get(&peer).map_or(Duration::ZERO, |link| link.liveness.timeout())
    }

    pub(crate) fn open_peers(&self) -> Vec<Id> {
        self.links.iter().filter_map(|(peer, link)| link.connection.and(Some(*peer))).collect()
    }

    fn is_alone(&self) -> bool {
        self.links.values().all(|link| link.connection.is_none())
    }

    pub(crate) fn dial_bootstrap(&mut self, index: usize) {
        self.dials.push(Target::Bootstrap(index));
    }

    pub(crate) fn request(&mut self, peer: Id, request: fn(ConnectionId) -> Request) {
        self.requests.extend(self.links.get(&peer).and_then(|link| link.connection).map(request));
    }

    /// The most players in this peer's world, or 0.
    pub(crate) fn capacity(&self) -> u32 {
        self.hello.capacity
    }

    pub(crate) fn adopt_capacity(&mut self, capacity: u32) {
        if self.hello.capacity == 0 {
            self.hello.capacity = capacity.min(MAX_CAP);
        }
    }

    pub(crate) fn set_guest(&mut self, guest: bool) {
        if guest != self.me.is_guest() {
            self.describe(guest, &self.me.addresses());
        }
    }

    /// Takes a new contact, and tells it to all who have had a greeting.
    pub(crate) fn describe(&mut self, guest: bool, addresses: &[Bytes]) {
        self.me = Contact::sign(&*self.keys, self.me.incarnation(), guest, addresses);
        let greeted = self.connections.iter().flatten().filter(|it| it.stage != Stage::Called);
        let mut peers: Vec<Id> = greeted.map(|connection| connection.peer).collect();
        peers.sort_unstable();
        peers.dedup();
        peers.into_iter().for_each(|peer| self.send_frame(peer, Body::Contact(self.me.encode())));
    }

    pub(crate) fn send(&mut self, to: Id, parcel: &Parcel, class: Class) -> bool {
        // Under a budget, upkeep would wait too long for a large frame to be paid for.
        let paced = self.budget.is_limited() && class == Class::Reliable;
        let (largest, part) = if paced { (PACED_PART, PACED_PART) } else { (MAX_PACKET, PART) };
        if parcel.size() <= largest {
            return self.enqueue(to, parcel, class);
        }
        parcel.size() <= MAX_DIRECT
            && parcel.parts(part).all(|part| self.enqueue(to, &part, Class::Reliable))
    }

    fn enqueue(&mut self, to: Id, parcel: &Parcel, class: Class) -> bool {
        let Some(link) = self.links.get_mut(&to) else { return false };
        link.last_sent = self.now;
        if !link.queue.push(parcel, class, self.now, &mut self.counters) {
            self.counters.overflows += 1;
            self.lose(to, false);
            return false;
        }
        if !std::mem::replace(&mut link.ready, true) {
            self.ready.push(to);
        }
        true
    }

    pub(crate) fn send_frame(&mut self, to: Id, body: Body) {
        self.send(to, &Parcel::frame(body), Class::Upkeep);
    }

    /// Sends a frame that also tells the shared time, or only that.
    pub(crate) fn send_dated(&mut self, to: Id, body: Option<Body>) {
        self.send(to, &Parcel::dated(body, self.clock.stamp(self.now)), Class::Upkeep);
    }

    /// Pings a peer for the time in its pong. Nothing follows if none comes.
    pub(crate) fn ask_time(&mut self, peer: Id) {
        self.send_probe(peer, Parcel::frame(Body::Ping(self.now.as_micros())));
    }

    pub(crate) fn signal(&mut self, to: Id, signal: Signal) {
        self.send_frame(to, Body::Signal(signal.into()));
    }

    /// Asks every peer to close its link once it has read all that went before.
    pub(crate) fn say_goodbye(&mut self) {
        let goodbye = Parcel::frame(Body::Signal(Signal::Goodbye.into()));
        for peer in self.links.keys().copied().collect::<Vec<_>>() {
            self.send(peer, &goodbye, Class::Reliable);
        }
    }

    fn pong(&mut self, to: Id, ping: u64) {
        self.send_probe(to, Parcel::dated(Some(Body::Pong(ping)), self.clock.stamp(self.now)));
    }

    /// Queues a frame that goes ahead of all others and does not count as use of the link.
    fn send_probe(&mut self, to: Id, probe: Parcel) {
        let Some(link) = self.links.get_mut(&to) else { return };
        link.queue.push_probe(probe);
        if !std::mem::replace(&mut link.ready, true) {
            self.ready.push(to);
        }
    }

    fn open(&self, peer: Id) -> Option<&Link> {
        self.links.get(&peer).filter(|link| link.connection.is_some())
    }

    /// The link to `peer`, made now if there is none and the limit allows.
    fn entry(&mut self, peer: Id) -> Option<&mut Link> {
        if self.links.get(&peer).is_none() {
            if self.links.len() >= MAX_LINKS {
                self.counters.refused_connections += 1;
                return None;
            }
            self.sessions = self.sessions.wrapping_add(1);
            let link = Link {
                connection: None,
                datagram_size: 0,
                usage: Use::Wanted,
                ready: false,
                switching: false,
                bans_us: false,
                effort: Effort::None,
                scope: Scope::Global,
                last_sent: self.now,
                sent: Pace::default(),
                received: Pace::default(),
                bytes_in: 0,
                bytes_out: 0,
                queue: Queue::default(),
                liveness: Liveness::new(self.now),
                contact: None,
                session: self.sessions,
                their_session: 0,
            };
            self.links.get_or_insert_with(peer, || link);
            self.tend_opening(peer);
        }
        self.links.get_mut(&peer)
    }

    /// Forgets a link and closes its greeted connections.
    fn remove(&mut self, peer: Id) -> Option<Link> {
        let link = self.links.remove(&peer)?;
        self.partial.swap_remove(&peer);
        if link.connection.is_some() {
            self.close_where(|connection| {
                connection.peer == peer && connection.stage == Stage::Open
            });
        }
        self.lose_relay(peer);
        self.hasten_holds(peer);
        Some(link)
    }

    fn lose(&mut self, peer: Id, silent: bool) {
        if let Some(link) = self.remove(peer) {
            tracing::debug!(%peer, silent, "lost a link");
            self.news.push_back(News::Lost { peer, contact: link.contact, silent });
        }
    }
}
