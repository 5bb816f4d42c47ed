//! Pastry. [`Ring`] holds one part for each protocol, and hands it the frames, events and deadlines
//! that concern it. [`join`] has the steps of a join, and [`routing`] picks the hops of a message.
//!
//! A peer enters the leaf set or the table only by answering for itself, and only while there is
//! a link to it. What others say of it is a reason to ask, never more.

mod admission;
mod bars;
mod bootstrap;
mod checks;
mod conduct;
mod connectivity;
mod context;
mod defence;
mod envelope;
mod guests;
mod hosts;
mod island;
mod join;
mod leaf_set;
mod lost;
mod neighbours;
mod notice;
mod reachability;
mod relief;
mod router;
mod routing;
mod sampling;
mod siblings;
mod table;

use std::time::Duration;

use bytes::Bytes;
use palmier_proto::overlay::{Signal, SignedBeacon, frame::Body};
use rand::RngExt;

pub(crate) use self::context::Upcall;
use self::{
    admission::Admission, bootstrap::Bootstrap, checks::Checks, connectivity::Connectivity,
    context::Context, guests::Guests, hosts::Hosts, island::Island, neighbours::LeafExchange,
    reachability::Reachability, relief::Relief, router::Router, sampling::Sampling,
    siblings::Searches,
};
pub use self::{
    conduct::{Conduct, Passage},
    envelope::{Forwarding, RouteError, Routed},
    notice::{Notice, Obstacle, Standing},
    siblings::Siblings,
};
use crate::{
    Alarm, Config, Contact, Id, Malformed, SharedTime, Time, Watch,
    basics::Origin,
    clock::{Reaction, Reading},
    link::Event,
};

/// How often a peer far away in the ring is asked for the time. Ring neighbours alone would mix too
/// slowly.
const CLOCK_SAMPLE: Duration = Duration::from_secs(14);

pub(crate) struct Ring {
    pub(crate) cx: Context,
    pub(crate) router: Router,
    pub(crate) hosts: Hosts,
    pub(crate) guests: Guests,
    relief: Relief,
    pub(crate) reachability: Reachability,
    pub(crate) connectivity: Connectivity,
    pub(crate) island: Island,
    pub(crate) bootstrap: Bootstrap,
    admission: Admission,
    neighbours: LeafExchange,
    sampling: Sampling,
    checks: Checks,
    searches: Searches,
    /// Whether the leaves have been told that this peer is wary.
    told_wary: bool,
    has_asked_to_join: bool,
    pub(crate) conduct: Option<Box<dyn Conduct>>,
    next_clock_sample: Time,
    clock_samples: usize,
}

impl Ring {
    pub(crate) fn new(config: Config, origin: Origin, now: Time) -> Self {
        // A node that cannot run is built all the same, so that it can say why.
        let refusal = config.validate().err().map(Obstacle::Config);
        let config = if refusal.is_some() { Config::default() } else { config };
        let mut cx = Context::new(config, &origin, now);
        let mut ring = Self {
            router: Router::new(cx.random.random()),
            cx,
            hosts: Hosts::default(),
            guests: Guests::default(),
            relief: Relief::default(),
            reachability: Reachability::default(),
            connectivity: Connectivity::default(),
            island: Island::default(),
            bootstrap: Bootstrap::new(&origin.bootstrap),
            admission: Admission::default(),
            neighbours: LeafExchange::default(),
            sampling: Sampling::default(),
            checks: Checks::default(),
            searches: Searches::default(),
            told_wary: false,
            has_asked_to_join: false,
            conduct: None,
            next_clock_sample: Time::NEVER,
            clock_samples: 0,
        };
        match refusal {
            Some(obstacle) => ring.cx.notify(Notice::Refused(obstacle)),
            None => ring.start(origin.known),
        }
        ring
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.cx.leaves.is_empty() && self.hosts.ids().next().is_none()
    }

    pub(crate) fn known_peers(&self) -> Vec<Contact> {
        let links = &self.cx.links;
        let leaves = self.cx.leaves.ids().iter().filter_map(|&leaf| links.contact(leaf));
        let known = leaves.chain(self.hosts.contacts()).chain(self.neighbours.lost.contacts());
        known.filter(|contact| links.locality.is_dialable(contact)).cloned().collect()
    }

    pub(crate) fn set_addresses(&mut self, addresses: &[Bytes]) {
        let cx = &mut self.cx;
        let gone = cx.links.me.addresses().iter().any(|old| !addresses.contains(old));
        cx.links.update_contact(cx.links.me.is_guest(), addresses);
        if gone {
            cx.links.on_address_lost();
            self.connectivity.doubt(cx.now(), true);
        }
        self.reachability.on_addresses(cx, gone);
        // They may have fallen silent only because this peer was between two networks.
        let lost = self.neighbours.lost.lift_doubts(cx.now());
        self.neighbours.approach(cx, lost);
    }

    pub(crate) fn resume_clock(&mut self, saved: SharedTime) {
        let (others, links) = (self.close_peers(), &mut self.cx.links);
        if links.clock.resume(links.now, saved, others) {
            links.tell_time();
        }
    }

    /// Tells the links which of them the ring and the application depend on.
    pub(crate) fn survey(&mut self, application: impl FnOnce(&mut Vec<(Id, Watch)>)) {
        let Context { links, leaves, table, .. } = &mut self.cx;
        let neighbours = |list: &mut Vec<_>| {
            list.extend(leaves.adjacent().map(|leaf| (leaf, Watch::Close)));
            list.extend(self.hosts.ids().zip([Watch::Steady, Watch::Loose]));
            list.extend(self.guests.ids().chain(self.island.ids()).map(|it| (it, Watch::Loose)));
            // A dial back is no use of the link, which would be closed as idle before the result.
            list.extend(self.reachability.diallers().map(|peer| (peer, Watch::Hold)));
            application(list);
        };
        links.survey(neighbours, |peer| table.contains(peer) || leaves.contains(peer));
        self.guests.tend(&mut self.cx, &self.hosts);
        self.relief.tend(&mut self.cx);
        self.reachability.tend_relieved(&mut self.cx, &self.hosts);
    }

    pub(crate) fn deadline(&self) -> Time {
        self.connectivity.deadline(&self.cx).min(self.cx.links.deadline()).min(self.cx.alarm.time())
    }

    pub(crate) fn on_deadline(&mut self) {
        self.cx.links.on_deadline();
        if self.cx.alarm.ring(self.cx.links.now) {
            self.tend_bootstrap();
            self.tend_defence();
            if self.is_wary() {
                self.release_held();
            }
            self.tend_routes();
            self.neighbours.tend(&mut self.cx);
            self.tend_reachability();
            self.tend_hosts();
            let leases = [self.admission.follow_key(&self.cx), self.admission.renew(&mut self.cx)];
            self.originate(leases.into_iter().flatten());
            self.tend_membership();
            self.tend_clock();
            self.island.tend(&mut self.cx);
        }
        self.tend_connectivity();
    }

    pub(crate) fn on_frame(&mut self, from: Id, body: Body) -> Result<(), Malformed> {
        let cx = &mut self.cx;
        match body {
            Body::Routed(message) => self.on_routed(from, message)?,
            Body::RoutedAck(ticket) => self.router.on_ack(from, ticket),
            // A relay would give one address the places of a second block.
            Body::Neighbours(_) if !cx.links.is_direct(from) => {}
            Body::Neighbours(message) => {
                self.screen(from);
                self.neighbours.on_message(&mut self.cx, from, &message)?;
                self.release_held();
            }
            Body::Waiting(message) => self.bootstrap.on_waiting(cx, from, message)?,
            Body::Referral(it) => sampling::offer(cx, &Contact::decode(&it.contact)?, it.newcomer),
            Body::Summons(search) if cx.may_be_member(from) => siblings::answer(cx, &search)?,
            Body::Present(present) => self.searches.on_present(cx, from, present)?,
            Body::Doubts(doubts) => self.on_doubts(from, doubts)?,
            Body::RowRequest(row) => sampling::on_row_request(cx, from, row),
            Body::Row(row) => sampling::on_row(cx, from, &row)?,
            Body::Hosts(hosts) => self.on_hosts(from, &hosts)?,
            Body::Admission(message) => self.on_admission(from, message.kind),
            Body::Signal(signal) => match Signal::try_from(signal) {
                Ok(Signal::Release) => cx.links.on_release(from, cx.knows(from)),
                Ok(Signal::Offer) if cx.may_be_member(from) => cx.table.consider(from, &cx.links),
                Ok(Signal::Leave) => {
                    self.drop_member(from);
                    self.cx.notify(Notice::Leaving(from));
                }
                Ok(Signal::Attach) => {
                    self.guests.on_attach(cx, &self.hosts, from);
                    self.tend_connectivity();
                }
                Ok(Signal::Thin) => relief::on_request(cx, from),
                Ok(Signal::Relieve) if self.relief.on_offer(cx, from) => {
                    self.reachability.relieved = true;
                    self.become_guest(from);
                }
                Ok(Signal::Barred) => self.on_barred(from),
                Ok(Signal::Detach) => self.guests.remove(from),
                _ => {}
            },
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn on_beacon(&mut self, from: Id, beacon: &SignedBeacon) -> Result<(), Malformed> {
        if self.island.on_beacon(&mut self.cx, from, beacon)? {
            self.on_found(from);
        }
        Ok(())
    }

    /// Acts on all events of the links, and then takes the next callback of the application.
    pub(crate) fn next_upcall(&mut self) -> Option<Upcall> {
        while let Some(event) = self.cx.links.events.pop_front() {
            self.on_event(event);
        }
        let upcall = self.cx.upcalls.pop_front()?;
        if matches!(upcall, Upcall::Notice(Notice::RingChanged)) {
            self.apply_bars();
            self.guests.on_ring_changed(&mut self.cx, &self.hosts);
            let handover = self.admission.follow_key(&self.cx);
            self.originate(handover);
            self.tend_connectivity();
        }
        Some(upcall)
    }

    fn on_event(&mut self, event: Event) {
        let cx = &mut self.cx;
        match event {
            Event::Opened { peer, member, capacity } => self.on_opened(peer, member, capacity),
            Event::Bootstrap(index, outcome) => self.on_bootstrap(index, outcome),
            Event::Held(id, frame, size) => cx.upcalls.push_back(Upcall::Held(id, frame, size)),
            Event::IdentityInUse => cx.notify(Notice::Refused(Obstacle::IdentityInUse)),
            Event::Dialled => self.reachability.on_dialled(cx),
            Event::DialledBack(by, reachable) => self.on_dialled_back(by, reachable),
            Event::RequestConnect(peer) => self.request_connect(peer),
            Event::BecameGuest(peer) => self.on_became_guest(peer),
            Event::Time(reading) => self.on_reading(reading),
            Event::Recovered => self.release_held(),
            Event::Suspected(peer) => {
                self.connectivity.doubt(cx.now(), false);
                self.reroute(peer);
                self.cx.notify(Notice::Suspected(peer));
            }
            Event::Lost { peer, contact, silent } => {
                cx.table.remove(peer);
                cx.bars.on_lost(peer);
                self.island.remove(peer);
                self.guests.remove(peer);
                self.reachability.end(peer);
                self.hosts.on_lost(peer, cx.now());
                if self.neighbours.on_lost(cx, peer, contact, silent) {
                    self.bootstrap.forget_meetings();
                }
                self.tend_hosts();
                self.reroute(peer);
                self.cx.notify(Notice::Lost(peer));
            }
        }
    }

    /// Keeps a member's table full, and looks for the rest of a ring that may have split.
    fn tend_membership(&mut self) {
        if !self.cx.is_member() {
            return;
        }
        if self.cx.is_due(self.sampling.next_fill()) {
            self.fill_table(false);
        }
        if let Some(entry) = self.sampling.check_ring(&mut self.cx) {
            self.route_join(entry);
        }
        let (online, cx) = (self.connectivity.is_online(&self.cx), &mut self.cx);
        self.sampling.search_nearby(cx);
        if let Some(lost) = self.neighbours.lost.pick(cx.now(), online) {
            cx.links.try_address(lost);
        }
        cx.alarm.set(self.neighbours.lost.next_dial(online));
    }

    fn fill_table(&mut self, newcomer: bool) {
        let seeks = self.sampling.seeks(&mut self.cx, newcomer);
        self.originate(seeks);
        // The empty slots that the seeks themselves have met are no reason for more.
        self.sampling.refill = Alarm::default();
    }

    fn tend_connectivity(&mut self) {
        self.connectivity.tend(&mut self.cx, self.hosts.ids().chain(self.guests.ids()));
    }

    /// How many peers this one keeps time with.
    fn close_peers(&self) -> usize {
        self.cx.leaves.ids().len() + self.hosts.ids().count() + self.guests.ids().len()
    }

    fn on_reading(&mut self, reading: Reading) {
        let (others, links) = (self.close_peers(), &mut self.cx.links);
        match links.clock.read(links.now, reading, others) {
            Some(Reaction::Stepped) => {
                tracing::debug!(clock = ?links.clock.at(links.now), "stepped the shared clock");
                links.tell_time();
                self.cx.notify(Notice::ClockStepped);
            }
            Some(Reaction::Behind) => links.send_with_clock(reading.peer, None),
            None => {}
        }
    }

    /// Asks a member's table or a guest's hosts for the time, in turn, since nothing else pings a
    /// busy link. It takes two to move a clock, so with fewer it asks anyone.
    fn tend_clock(&mut self) {
        let cx = &mut self.cx;
        if cx.has_joined() && cx.every(&mut self.next_clock_sample, CLOCK_SAMPLE) {
            let usual: Vec<_> = cx.table.ids().chain(self.hosts.ids()).collect();
            let peers = if usual.len() >= 2 { usual } else { cx.links.open_peers() };
            self.clock_samples += 1;
            if let Some(&peer) = peers.get(self.clock_samples % peers.len().max(1)) {
                cx.links.ask_time(peer);
            }
        }
    }
}
