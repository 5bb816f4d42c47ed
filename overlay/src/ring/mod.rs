//! Pastry. Each module here holds one protocol of the [`Overlay`] together with its state.
//!
//! A peer enters the leaf set or the table only by answering for itself, and only while there is
//! a link to it. What others say of it is a reason to ask, never more.

mod bootstrap;
mod delivered;
mod envelope;
mod forwarding;
mod graves;
mod guests;
mod join;
mod leaf_set;
mod lodging;
mod neighbours;
mod reach;
mod sampling;
mod seats;
mod table;

pub use self::bootstrap::Obstacle;
pub(crate) use self::envelope::Envelope;
use self::{
    bootstrap::Bootstrap, forwarding::Forwarding, graves::Graves, guests::Guests,
    leaf_set::LeafSet, lodging::Lodging, neighbours::Exchange, reach::Reach, sampling::Sampling,
    seats::Seats, table::Table,
};
use crate::{Alarm, Config, Contact, Id, Overlay, Random};

/// How far a peer is in the ring.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Standing {
    /// No bootstrap address has led to a world yet.
    Waiting,
    /// It is introducing itself to its ring neighbours.
    Joining,
    /// It owns the keys nearest to it.
    Member,
    /// Others cannot dial it, so it plays through members and owns no keys.
    Guest,
    /// It has given up its keys.
    Leaving,
}

pub(crate) struct Ring {
    /// Never `Guest`: a guest is outside the ring, or on its way in, and `lodging` tells.
    pub(crate) standing: Standing,
    pub(crate) leaves: LeafSet,
    pub(crate) table: Table,
    pub(crate) forwarding: Forwarding,
    pub(crate) graves: Graves,
    pub(crate) guests: Guests,
    pub(crate) lodging: Lodging,
    pub(crate) alarm: Alarm,
    pub(crate) reach: Reach,
    seats: Seats,
    /// Whether the layer above has been told that this peer has joined.
    announced: bool,
    bootstrap: Bootstrap,
    exchange: Exchange,
    sampling: Sampling,
}

impl Ring {
    pub(crate) fn new(config: &Config, me: Id, bootstrap: &[String], random: &mut Random) -> Self {
        Self {
            standing: Standing::Waiting,
            leaves: LeafSet::new(me, config.leaf_set),
            table: Table::new(me, config.digit_bits),
            forwarding: Forwarding::new(random),
            graves: Graves::default(),
            alarm: Alarm::default(),
            bootstrap: Bootstrap::new(bootstrap),
            guests: Guests::default(),
            lodging: Lodging::default(),
            reach: Reach::default(),
            seats: Seats::default(),
            announced: false,
            exchange: Exchange::default(),
            sampling: Sampling::default(),
        }
    }

    pub(crate) fn knows(&self, peer: Id) -> bool {
        self.table.contains(peer) || self.leaves.contains(peer)
    }
}

impl Overlay {
    /// Does what is due in each protocol. Each sets the alarm for its next deadline.
    pub(crate) fn tend_ring(&mut self) {
        self.tend_bootstrap();
        self.tend_forwarding();
        self.tend_leaves();
        self.tend_reach();
        self.tend_lodging();
        self.tend_seats();
        if self.ring.standing == Standing::Member {
            self.tend_table();
            self.tend_graves();
        }
        if self.has_joined() {
            self.tend_clock();
        }
    }

    pub(crate) fn on_opened(&mut self, peer: Id, member: bool, capacity: u32) {
        // What was asked on an earlier link will not be answered.
        self.ring.reach.end(peer);
        let buried = self.ring.graves.remove(peer);
        // Only a world that this peer sets out to enter may cap it, or any stranger could.
        if buried && self.is_alone() || self.ring.lodging.contact(peer).is_some() {
            self.links.adopt_capacity(capacity);
        }
        if buried && !self.contact().is_guest() && self.may_be_member(peer) {
            self.meet(peer);
        } else if buried || !self.contact().is_guest() && self.ring.lodging.contact(peer).is_some()
        {
            self.enter_through(peer);
        }
        // Every link is a measurement for free.
        if member && self.config.proximity && self.links.member {
            self.consider(peer);
        }
    }

    pub(crate) fn on_lost(&mut self, peer: Id, contact: Option<Contact>, silent: bool) {
        self.ring.table.remove(peer);
        self.ring.guests.remove(peer);
        self.ring.reach.end(peer);
        self.ring.lodging.on_lost(peer, self.links.now);
        self.lose_leaf(peer, contact, silent);
        self.tend_lodging();
        self.reroute(peer);
    }

    pub(crate) fn on_ring_changed(&mut self) {
        self.tend_guests();
        self.tend_leases();
        self.tend_presence();
    }

    /// Whether a linked peer may be taken into the leaf set or the table.
    pub(crate) fn may_be_member(&self, peer: Id) -> bool {
        self.contact_of(peer).is_some_and(|contact| !contact.is_guest())
    }
}
