//! The overlay as its node runs it: frames, news and deadlines go to the protocol that they concern,
//! and calls to the application come out.

use std::collections::VecDeque;

use bytes::Bytes;
use palmier_proto::overlay::{Frame, Signal, frame::Body};
use rand::SeedableRng;

use crate::{
    Config, ConnectionId, Id, Malformed, Notice, Obstacle, Origin, Overlay, Random, Routed, Time,
    Watch,
    link::{Links, News},
    presence::Presence,
    ring::{Envelope, Ring},
    twins::Twins,
};

/// A call that the application is due.
pub(crate) enum Upcall {
    /// A direct message from this peer to itself.
    Direct(u32, Bytes),
    /// A frame that has waited for its connection to get the link, and its size.
    Held(ConnectionId, Box<Frame>, usize),
    Deliver(Routed),
    Forward(Routed, Box<Envelope>),
    Notice(Notice),
}

impl Overlay {
    pub(crate) fn new(config: Config, origin: Origin, now: Time) -> Self {
        // A node that cannot run is built all the same, so that it can say why.
        let refusal = config.validate().err().map(Obstacle::Config);
        let config = if refusal.is_some() { Config::default() } else { config };
        let mut random = Random::seed_from_u64(origin.seed);
        let links = Links::new(&config, &origin, &mut random, now);
        let ring = Ring::new(&config, links.me.id(), &origin.bootstrap, &mut random);
        let island = config.lan.then(Box::default);
        let (presence, twins, upcalls) = (Presence::default(), Twins::new(now), VecDeque::new());
        let mut overlay =
            Self { config, links, ring, island, presence, twins, leaving: false, random, upcalls };
        match refusal {
            Some(obstacle) => overlay.notify(Notice::Refused(obstacle)),
            None => overlay.start(origin.known),
        }
        overlay
    }

    pub(crate) fn set_addresses(&mut self, addresses: &[Bytes]) {
        let old = self.contact().addresses();
        self.links.describe(self.contact().is_guest(), addresses);
        if old.iter().any(|address| !addresses.contains(address)) {
            self.links.note_move();
            self.doubt_reach();
            self.doubt_presence(true);
        } else if self.contact().is_guest() {
            self.review_soon();
        }
        // They may have fallen silent only because this peer was between two networks.
        let graves = self.ring.graves.lift_doubts(self.links.now);
        self.approach(graves);
    }

    /// How many peers this one keeps time with.
    pub(crate) fn companions(&self) -> usize {
        self.leaf_set().len() + self.hosts().count() + self.guests()
    }

    pub(crate) fn deadline(&self) -> Time {
        let own = self.presence_deadline().min(self.twins.stops);
        own.min(self.links.deadline()).min(self.ring.alarm.time())
    }

    pub(crate) fn on_deadline(&mut self) {
        self.tend_twins();
        self.links.on_deadline();
        if self.ring.alarm.ring(self.now()) {
            self.tend_ring();
            self.tend_island();
        }
        self.tend_presence();
    }

    /// Tells the links which of them the ring and the application depend on.
    pub(crate) fn survey(&mut self, application: impl FnOnce(&mut Vec<(Id, Watch)>)) {
        let (ring, island) = (&self.ring, &self.island);
        let neighbours = |list: &mut Vec<_>| {
            list.extend(ring.leaves.adjacent().map(|leaf| (leaf, Watch::Close)));
            ring.lodging.watches(list);
            ring.guests.watches(list);
            ring.reach.watches(list);
            island.iter().for_each(|island| island.watches(list));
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
            Body::Hosts(hosts) => return self.on_hosts(from, &hosts),
            Body::Seating(seating) => self.on_door(from, &seating),
            Body::Signal(signal) => match Signal::try_from(signal) {
                Ok(Signal::Release) => self.links.on_release(from, self.ring.knows(from)),
                Ok(Signal::Leave) => self.on_leave(from),
                Ok(Signal::Offer) if self.may_be_member(from) => self.consider(from),
                Ok(Signal::Stay) => self.on_stay(from),
                Ok(Signal::Ban) => self.links.on_ban(from, true),
                Ok(Signal::Pardon) => self.links.on_ban(from, false),
                Ok(Signal::Vacate) => self.ring.guests.remove(from),
                _ => {}
            },
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn next_upcall(&mut self) -> Option<Upcall> {
        while let Some(news) = self.links.news.pop_front() {
            match news {
                News::Opened { peer, member, capacity } => self.on_opened(peer, member, capacity),
                News::Bootstrap(index, outcome) => self.on_bootstrap(index, outcome),
                News::Claim(connection, claim) => self.on_claim(connection, claim.map(|it| *it)),
                News::Held(connection, frame, size) => {
                    self.upcalls.push_back(Upcall::Held(connection, frame, size));
                }
                News::Dialled => self.on_dialled(),
                News::Judged(judge, reachable) => self.on_verdict(judge, reachable),
                News::Call(peer) => self.call(peer),
                News::Withdrawn(peer) => self.on_withdrawn(peer),
                News::Suspected(peer) => {
                    self.reroute(peer);
                    self.doubt_presence(false);
                    self.notify(Notice::Suspected(peer));
                }
                News::Time(reading) => self.on_reading(reading),
                News::Revived => self.release_held(),
                News::Lost { peer, contact, silent } => {
                    self.island.iter_mut().for_each(|island| island.remove(peer));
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
