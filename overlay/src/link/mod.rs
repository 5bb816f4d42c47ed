//! Links: one for each peer, over however many connections the driver has to it.
//!
//! A link is a promise. While it lasts, what is sent reliably arrives in order. When that can no
//! longer be kept, both sides drop the link and tell the layers above.
//!
//! [`Links`] holds the parts and takes a link through its life: [`opening`] it, sending on it
//! (here), reading what is [`incoming`], and keeping [`watch`] until it closes.

mod bans;
mod budget;
mod capacity;
mod circuits;
mod connections;
mod dials;
mod greeting;
mod incoming;
mod liveness;
mod locality;
mod opening;
mod queue;
mod reassembly;
mod state;
mod twins;
mod unasked;
mod uplink;
mod watch;
mod window;
mod witnesses;

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use palmier_proto::overlay::{Frame, Hello, Signal, frame::Body};

pub(crate) use self::connections::Request;
use self::{
    bans::Bans,
    circuits::Circuits,
    connections::{Connections, Stage},
    locality::Locality,
    queue::Priority,
    reassembly::Reassembly,
    state::{Link, Usage},
    twins::{Holds, Twins},
    uplink::Uplink,
    watch::Watchlist,
};
pub use self::{
    bans::MAX_BANNED,
    greeting::{Mismatch, Refusal},
    watch::Watch,
};
use crate::{
    Block, Class, Config, Contact, Counters, DialError, Id, IdMap, LinkStatus, Loss, MAX_DIRECT,
    Malformed, Parcel, PublicKey, Signature, Time,
    basics::{ConnectionId, Keys, MAX_CAP, MAX_PACKET, Origin, Transport},
    clock::{Clock, Reading},
};

/// What the links report to the ring.
pub(crate) enum Event {
    Opened {
        peer: Id,
        member: bool,
        capacity: u32,
    },
    Bootstrap(usize, Outcome),
    /// A frame that came while its connection was held, and its size.
    Held(ConnectionId, Box<Frame>, usize),
    /// A twin has run for longer, so this peer must stop.
    IdentityInUse,
    /// A peer has dialled this one, without a relay.
    Dialled,
    DialledBack(Id, bool),
    /// A peer must be asked to dial this one.
    RequestConnect(Id),
    BecameGuest(Id),
    Suspected(Id),
    /// A suspected peer has been heard again.
    Recovered,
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

pub(crate) struct Links {
    pub(crate) me: Contact,
    pub(crate) keys: Arc<dyn Keys>,
    pub(crate) now: Time,
    /// When any peer was last heard on its link.
    pub(crate) heard: Time,
    /// Whether greetings say that this peer owns keys.
    pub(crate) member: bool,
    /// Whether a graceful leave has begun.
    pub(crate) leaving: bool,
    /// Whether the driver relays for other peers.
    pub(crate) has_relay: bool,
    pub(crate) events: VecDeque<Event>,
    pub(crate) counters: Counters,
    pub(crate) clock: Clock,
    pub(crate) bans: Bans,
    pub(crate) locality: Locality,
    /// What every greeting says.
    hello: Hello,
    links: IdMap<Link>,
    /// The session of the latest link.
    session: u32,
    connections: Connections,
    uplink: Uplink,
    watchlist: Watchlist,
    circuits: Circuits,
    holds: Holds,
    twins: Twins,
    reassembly: Reassembly,
}

impl Links {
    /// `session` is a random number.
    pub(crate) fn new(config: &Config, origin: &Origin, session: u32, now: Time) -> Self {
        Self {
            me: Contact::new(&*origin.keys, origin.incarnation, &origin.addresses),
            keys: origin.keys.clone(),
            now,
            heard: now,
            member: false,
            leaving: false,
            has_relay: false,
            events: VecDeque::new(),
            counters: Counters::default(),
            clock: Clock::default(),
            bans: Bans::default(),
            locality: Locality::new(config.lan, &origin.known),
            hello: greeting::template(config),
            links: IdMap::default(),
            session,
            connections: Connections::default(),
            uplink: Uplink::new(config.upload),
            watchlist: Watchlist::new(config.heartbeat),
            circuits: Circuits::default(),
            holds: Holds::default(),
            twins: Twins::new(origin.incarnation, now),
            reassembly: Reassembly::default(),
        }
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

    pub(crate) fn connections(&self) -> usize {
        self.connections.len()
    }

    /// How many links go through a relay.
    pub(crate) fn relayed(&self) -> usize {
        self.circuits.relayed(&self.links).count()
    }

    pub(crate) fn open_peers(&self) -> Vec<Id> {
        self.links.iter().filter_map(|(peer, link)| link.connection.and(Some(*peer))).collect()
    }

    /// The contact of this peer, or of one whose link is open or being opened.
    pub(crate) fn contact(&self, peer: Id) -> Option<&Contact> {
        if peer == self.me.id() { Some(&self.me) } else { self.links.get(&peer)?.contact.as_ref() }
    }

    pub(crate) fn is_healthy(&self, peer: Id) -> bool {
        self.open(peer).is_some_and(|it| !it.liveness.is_suspect() && it.usage != Usage::Releasing)
    }

    /// Whether the link to a peer is open and goes through no relay.
    pub(crate) fn is_direct(&self, peer: Id) -> bool {
        self.connection(peer).is_some_and(|connection| !self.circuits.contains(connection))
    }

    /// The address block of a linked peer, unless it is on a private network or in this one's block.
    pub(crate) fn block(&self, peer: Id) -> Option<Block> {
        self.connections.get(self.connection(peer)?)?.block
    }

    /// Whether the links reach two public blocks beside this peer's own.
    pub(crate) fn is_diverse(&self) -> bool {
        let open = self.connections.values().filter(|it| it.stage == Stage::Open);
        let mut blocks = open.filter_map(|it| it.block).filter(|&it| it != Block::HIDDEN);
        blocks.next().is_some_and(|first| blocks.any(|other| other != first))
    }

    pub(crate) fn uplink(&self) -> Option<u64> {
        self.uplink.budget.rate()
    }

    /// Whether the uplink surely carries fewer bytes a second than this.
    pub(crate) fn is_thinner_than(&self, rate: u64) -> bool {
        self.uplink.budget.is_below(rate)
    }

    pub(crate) fn backlog(&self) -> Duration {
        self.uplink.backlog(self.now)
    }

    pub(crate) fn busy_for(&self) -> Duration {
        self.uplink.busy_for(self.now)
    }

    pub(crate) fn is_backed_up(&self, peer: Id) -> bool {
        self.links.get(&peer).is_some_and(|link| link.queue.is_backed_up())
    }

    pub(crate) fn safe_uplink(&self) -> u64 {
        self.uplink.budget.safe_rate()
    }

    pub(crate) fn queued(&self, peer: Id) -> usize {
        self.links.get(&peer).map_or(0, |link| link.queue.sizes()[0])
    }

    /// This is our own measurement. QUIC's takes the whole wait of a delayed acknowledgement for
    /// travel whenever the path is quicker than in its best sample.
    pub(crate) fn round_trip(&self, peer: Id) -> Option<Duration> {
        self.open(peer)?.liveness.round_trip()
    }

    pub(crate) fn mean_round_trip(&self) -> Duration {
        let measured = || self.links.values().filter_map(|link| link.liveness.round_trip());
        measured().sum::<Duration>() / measured().count().max(1) as u32
    }

    /// Nothing else pings a busy link, so it is measured only while the program asks.
    pub(crate) fn keep_measuring(&mut self, peer: Id) -> Option<Duration> {
        if self.links.get_mut(&peer)?.liveness.renew_measurement(self.now) {
            self.ask_time(peer);
        }
        self.round_trip(peer)
    }

    /// How long an answer from `peer` may take before it is late.
    pub(crate) fn timeout(&self, peer: Id) -> Duration {
        self.links.get(&peer).map_or(Duration::ZERO, |link| link.liveness.timeout())
    }

    /// The open links, in order. `loss` gives what the transport has counted on a connection.
    pub(crate) fn statuses(
        &mut self,
        loss: impl Fn(ConnectionId) -> Option<Loss>,
    ) -> Vec<LinkStatus> {
        let peers = BTreeSet::from_iter(self.open_peers());
        let status = |peer| {
            let (round_trip, relayed) = (self.keep_measuring(peer), !self.is_direct(peer));
            let &Link { connection, bytes_in, bytes_out, .. } = self.links.get(&peer)?;
            let loss = loss(connection?);
            Some(LinkStatus { peer, relayed, round_trip, bytes_in, bytes_out, loss })
        };
        peers.into_iter().filter_map(status).collect()
    }

    pub(crate) fn sign(&self, purpose: &str, text: &[&[u8]]) -> Signature {
        self.keys.sign(&crate::in_context(&self.hello.world, purpose, text))
    }

    pub(crate) fn is_signed_by(
        &self,
        key: &PublicKey,
        purpose: &str,
        text: &[&[u8]],
        signature: &[u8],
    ) -> bool {
        self.keys.verify(key, &crate::in_context(&self.hello.world, purpose, text), signature)
    }

    pub(crate) fn verify(
        &mut self,
        key: &PublicKey,
        purpose: &str,
        text: &[&[u8]],
        signature: &[u8],
    ) -> Result<(), Malformed> {
        let genuine = self.is_signed_by(key, purpose, text, signature);
        self.counters.forged += u64::from(!genuine);
        genuine.then_some(()).ok_or(Malformed("its signature is not its author's"))
    }

    /// Whether a contact is signed by its peer. A failure is counted.
    pub(crate) fn is_genuine(&mut self, contact: &Contact) -> bool {
        let genuine = contact.is_signed(&*self.keys);
        self.counters.forged += u64::from(!genuine);
        genuine
    }

    pub(crate) fn set_guest(&mut self, guest: bool) {
        if guest != self.me.is_guest() {
            self.update_contact(guest, &self.me.addresses());
        }
    }

    /// Takes a new contact, and tells it to all who have had a greeting.
    pub(crate) fn update_contact(&mut self, guest: bool, addresses: &[Bytes]) {
        self.me = Contact::sign(&*self.keys, self.me.incarnation(), guest, addresses);
        let greeted = self.connections.values().filter(|it| it.stage != Stage::Accepted);
        for peer in BTreeSet::from_iter(greeted.map(|connection| connection.peer)) {
            self.send_frame(peer, Body::Contact(self.me.encode()));
        }
    }

    /// Returns false at the limit.
    pub(crate) fn ban(&mut self, peer: Id) -> bool {
        if self.bans.ban(peer) && self.open(peer).is_some() {
            self.signal(peer, Signal::Ban);
        }
        self.bans.contains(peer)
    }

    pub(crate) fn pardon(&mut self, peer: Id) {
        if self.bans.pardon(peer) {
            self.signal(peer, Signal::Pardon);
        }
    }

    /// Asks the driver for something on the connection of a peer's link.
    pub(crate) fn request(&mut self, peer: Id, request: Request) {
        if let Some(connection) = self.connection(peer) {
            self.connections.request(connection, request);
        }
    }

    pub(crate) fn send(&mut self, to: Id, parcel: &Parcel, class: Class) -> bool {
        // Only reliable frames are split, so that the parts of two never mix.
        let class = if parcel.size() <= MAX_PACKET { class } else { Class::Reliable };
        parcel.size() <= MAX_DIRECT && self.enqueue(to, parcel, class)
    }

    pub(crate) fn send_frame(&mut self, to: Id, body: Body) {
        self.send(to, &Parcel::frame(body), Class::Upkeep);
    }

    pub(crate) fn signal(&mut self, to: Id, signal: Signal) {
        self.send_frame(to, Body::Signal(signal.into()));
    }

    /// Sends a frame that also tells the shared time, or only that.
    pub(crate) fn send_with_clock(&mut self, to: Id, body: Option<Body>) {
        self.send(to, &Parcel::with_clock(body, self.clock.stamp(self.now)), Class::Upkeep);
    }

    /// Tells every linked peer the shared time.
    pub(crate) fn tell_time(&mut self) {
        self.open_peers().into_iter().for_each(|peer| self.send_with_clock(peer, None));
    }

    /// Pings a peer for the time in its pong. Nothing follows if none comes.
    pub(crate) fn ask_time(&mut self, peer: Id) {
        self.send_probe(peer, Parcel::frame(Body::Ping(self.now.as_micros())));
    }

    /// Asks every peer to close its link once it has read all that went before.
    pub(crate) fn say_goodbye(&mut self) {
        let goodbye = Parcel::frame(Body::Signal(Signal::Goodbye.into()));
        for peer in self.links.keys().copied().collect::<Vec<_>>() {
            self.send(peer, &goodbye, Class::Reliable);
        }
    }

    pub(crate) fn has_output(&self) -> bool {
        self.uplink.has_output() || self.connections.has_output()
    }

    pub(crate) fn flush(&mut self, transport: &mut impl Transport) {
        self.has_relay = transport.has_relay();
        self.connections.flush(transport, |by, reachable| {
            self.events.push_back(Event::DialledBack(by, reachable));
        });
        if !self.connections.is_shut_down() {
            self.uplink.flush(&mut self.links, self.now, &mut self.counters, transport);
        }
    }

    fn enqueue(&mut self, to: Id, parcel: &Parcel, class: Class) -> bool {
        let Some(link) = self.links.get_mut(&to) else { return false };
        link.last_sent = self.now;
        if !link.queue.push(parcel, class, self.now, &mut self.counters) {
            self.counters.overflows += 1;
            self.lose(to, false);
            return false;
        }
        self.uplink.schedule(to, link, class.into(), parcel.size());
        true
    }

    fn pong(&mut self, to: Id, ping: u64) {
        self.send_probe(to, Parcel::with_clock(Some(Body::Pong(ping)), self.clock.stamp(self.now)));
    }

    /// Queues a frame that goes ahead of all others and does not count as use of the link.
    fn send_probe(&mut self, to: Id, probe: Parcel) {
        if let Some(link) = self.links.get_mut(&to) {
            self.uplink.schedule(to, link, Priority::Probe, probe.size());
            link.queue.push_probe(probe);
        }
    }

    fn open(&self, peer: Id) -> Option<&Link> {
        self.links.get(&peer).filter(|link| link.is_open())
    }

    fn connection(&self, peer: Id) -> Option<ConnectionId> {
        self.links.get(&peer)?.connection
    }
}
