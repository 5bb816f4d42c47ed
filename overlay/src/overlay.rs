//! The overlay as the layer above uses it. The `ring` modules hold its protocols.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use palmier_proto::overlay::{self as wire, Frame, Signal, frame::Body};
use prost::Message;
use rand::SeedableRng;

use crate::{
    Class, Config, Contact, Counters, Id, MAX_ROUTED, Malformed, Notice, Origin, Parcel, Random,
    Routed, Standing, Time, Watch,
    link::{Links, News},
    ring::Ring,
};

/// A call that the application is due.
pub(crate) enum Upcall {
    /// A direct message from this peer to itself.
    Direct(u32, Bytes),
    Deliver(Routed),
    Forward(Routed, wire::Routed),
    Notice(Notice),
}

/// Why a message was not routed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RouteError {
    /// The payload exceeds [`MAX_ROUTED`].
    #[error("the message has {0} bytes, and the limit is {MAX_ROUTED}")]
    TooLarge(usize),
    /// Too many routed messages await their acknowledgement. Try again shortly.
    #[error("too many routed messages are under way")]
    Busy,
}

/// One peer's view of the ring, and its links.
pub struct Overlay {
    pub(crate) config: Config,
    pub(crate) links: Links,
    pub(crate) ring: Ring,
    pub(crate) random: Random,
    pub(crate) upcalls: VecDeque<Upcall>,
}

impl Overlay {
    /// This peer's node id.
    pub fn id(&self) -> Id {
        self.links.me.id()
    }

    /// This peer's contact.
    pub fn contact(&self) -> &Contact {
        &self.links.me
    }

    /// The time of whatever is being handled.
    pub fn now(&self) -> Time {
        self.links.now
    }

    /// The peer's seeded generator.
    pub fn random(&mut self) -> &mut Random {
        &mut self.random
    }

    /// The settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// What has been counted so far.
    pub fn counters(&self) -> Counters {
        self.links.counters
    }

    /// Whether this peer is in the ring.
    pub fn standing(&self) -> Standing {
        self.ring.standing
    }

    /// The peers in the leaf set, clockwise from this one.
    pub fn leaf_set(&self) -> &[Id] {
        self.ring.leaves.ids()
    }

    /// The peers in the routing table.
    pub fn table(&self) -> impl Iterator<Item = Id> {
        self.ring.table.ids()
    }

    /// The peers worth trying after a restart.
    pub fn known_peers(&self) -> Vec<Contact> {
        let leaves = self.leaf_set().iter().filter_map(|&leaf| self.contact_of(leaf));
        leaves.chain(self.ring.graves.contacts()).cloned().collect()
    }

    /// Whether this peer owns `key`, as far as it knows.
    pub fn owns(&self, key: Id) -> bool {
        self.standing() == Standing::Member && self.nearest(key, 1) == [self.id()]
    }

    /// The `count` ring members nearest to `key` among this peer and its leaf set, the owner first.
    pub fn nearest(&self, key: Id, count: usize) -> Vec<Id> {
        let me = (self.standing() != Standing::Leaving).then(|| self.id());
        self.ring.leaves.nearest(key, count, me)
    }

    /// How many connections are open.
    pub fn connections(&self) -> usize {
        self.links.connections()
    }

    /// The contact of this peer or of one that it has a link to.
    pub fn contact_of(&self, peer: Id) -> Option<&Contact> {
        if peer == self.id() { Some(self.contact()) } else { self.links.contact(peer) }
    }

    /// Whether a message to `peer` would leave at once, on a link that seems to work.
    pub fn is_linked(&self, peer: Id) -> bool {
        self.links.is_healthy(peer)
    }

    /// Whether reliable messages to `peer` still wait here, so that repeating them cannot help.
    pub fn is_backed_up(&self, peer: Id) -> bool {
        self.links.is_backed_up(peer)
    }

    /// The measured round trip to a peer.
    pub fn round_trip(&self, peer: Id) -> Option<Duration> {
        self.links.round_trip(peer)
    }

    /// The mean round trip over all links: low for a peer that is well placed.
    pub fn mean_round_trip(&self) -> Duration {
        self.links.mean_round_trip()
    }

    /// Opens a link unless there is one.
    pub fn connect(&mut self, peer: &Contact) {
        self.links.connect(peer);
    }

    /// Checks that a peer is alive, unless it was heard within `patience`. If it is not,
    /// [`Notice::Suspected`] and [`Notice::Lost`] follow.
    pub fn probe(&mut self, peer: Id, patience: Duration) {
        self.links.probe(peer, patience);
    }

    /// Sends a direct message to this peer itself, or on a link that is open or being opened.
    /// Returns false if there is no such link, or the parcel exceeds
    /// [`MAX_DIRECT`](crate::MAX_DIRECT).
    pub fn send(&mut self, to: Id, parcel: &Parcel, class: Class) -> bool {
        if to != self.id() {
            return self.links.send(to, parcel, class);
        }
        let frame = Frame::decode_length_delimited(parcel.0.clone());
        if let Ok(Frame { protocol, body: Some(Body::Direct(payload)) }) = frame {
            self.upcalls.push_back(Upcall::Direct(protocol, payload));
        }
        true
    }

    /// Sends a direct message, and dials first if need be.
    pub fn send_to(&mut self, to: &Contact, parcel: &Parcel, class: Class) {
        self.connect(to);
        self.send(to.id(), parcel, class);
    }

    /// Routes a message to the owner of `key`, acknowledged hop by hop. Upkeep goes ahead of
    /// other traffic; the other two classes travel alike.
    pub fn route(
        &mut self,
        key: Id,
        protocol: u32,
        message: &impl Message,
        class: Class,
    ) -> Result<(), RouteError> {
        let size = message.encoded_len();
        if size > MAX_ROUTED {
            return Err(RouteError::TooLarge(size));
        }
        if class != Class::Upkeep && self.ring.forwarding.is_crowded() {
            return Err(RouteError::Busy);
        }
        let body = wire::routed::Body::Payload(message.encode_to_vec().into());
        let envelope = self.envelope(key, body);
        self.forward(wire::Routed { protocol, upkeep: class == Class::Upkeep, ..envelope });
        Ok(())
    }

    pub(crate) fn new(config: Config, origin: Origin, now: Time) -> Self {
        let mut random = Random::seed_from_u64(origin.seed);
        let links = Links::new(&config, origin.contact.clone(), &mut random, now);
        let ring = Ring::new(&config, &origin, &mut random);
        let mut overlay = Self { config, links, ring, random, upcalls: VecDeque::new() };
        overlay.start(origin.known);
        overlay
    }

    pub(crate) fn deadline(&self) -> Time {
        self.links.deadline().min(self.ring.alarm.time())
    }

    pub(crate) fn on_deadline(&mut self) {
        self.links.on_deadline();
        if self.ring.alarm.ring(self.now()) {
            self.tend_ring();
        }
    }

    /// Tells the links which of them the ring and the application depend on.
    pub(crate) fn survey(&mut self, application: impl FnOnce(&mut Vec<(Id, Watch)>)) {
        let ring = &self.ring;
        let neighbours = |list: &mut Vec<_>| {
            list.extend(ring.leaves.adjacent().map(|leaf| (leaf, Watch::Close)));
            application(list);
        };
        self.links.survey(neighbours, |peer| ring.knows(peer));
    }

    pub(crate) fn on_frame(&mut self, from: Id, body: Body) -> Result<(), Malformed> {
        match body {
            Body::Routed(message) => return self.on_routed(from, message),
            Body::RoutedAck(ticket) => self.ring.forwarding.on_ack(from, ticket),
            Body::Neighbours(message) => return self.on_neighbours(from, message),
            Body::Waiting(message) => return self.on_waiting(from, message),
            Body::Referral(seek) => return self.on_referral(&seek),
            Body::RowRequest(row) => self.on_row_request(from, row),
            Body::Row(row) => return self.on_row(from, row),
            Body::Signal(signal) => match Signal::try_from(signal) {
                Ok(Signal::Release) => self.links.on_release(from, self.ring.knows(from)),
                Ok(Signal::Leave) => self.on_leave(from),
                Ok(Signal::Offer) => self.consider(from),
                _ => {}
            },
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn next_upcall(&mut self) -> Option<Upcall> {
        while let Some(news) = self.links.news.pop_front() {
            match news {
                News::Opened { peer, member } => self.on_opened(peer, member),
                News::Bootstrap(index, outcome) => self.on_bootstrap(index, outcome),
                News::Suspected(peer) => {
                    self.reroute(peer);
                    self.notify(Notice::Suspected(peer));
                }
                News::Revived => self.release_held(),
                News::Lost { peer, contact, silent } => {
                    self.on_lost(peer, contact, silent);
                    self.notify(Notice::Lost(peer));
                }
            }
        }
        self.upcalls.pop_front()
    }

    pub(crate) fn notify(&mut self, notice: Notice) {
        self.upcalls.push_back(Upcall::Notice(notice));
    }

    pub(crate) fn is_busy(&self) -> bool {
        !self.ring.forwarding.is_empty()
    }
}
