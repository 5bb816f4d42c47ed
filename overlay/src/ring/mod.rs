//! Pastry. Each module here holds one protocol of the [`Overlay`] together with its state.
//!
//! A peer enters the leaf set or the table only by answering for itself, and only while there is
//! a link to it. What others say of it is a reason to ask, never more.

mod bootstrap;
mod forwarding;
mod graves;
mod join;
mod leaf_set;
mod neighbours;
mod sampling;
mod table;

pub use self::bootstrap::Obstacle;
use self::{
    bootstrap::Bootstrap, forwarding::Forwarding, graves::Graves, leaf_set::LeafSet,
    neighbours::Exchange, sampling::Sampling, table::Table,
};
use crate::{Alarm, Config, Contact, Id, Origin, Overlay, Random};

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
    /// It has given up its keys.
    Leaving,
}

pub(crate) struct Ring {
    pub(crate) standing: Standing,
    pub(crate) leaves: LeafSet,
    pub(crate) table: Table,
    pub(crate) forwarding: Forwarding,
    pub(crate) graves: Graves,
    pub(crate) alarm: Alarm,
    bootstrap: Bootstrap,
    exchange: Exchange,
    sampling: Sampling,
}

impl Ring {
    pub(crate) fn new(config: &Config, origin: &Origin, random: &mut Random) -> Self {
        let me = origin.contact.id();
        Self {
            standing: Standing::Waiting,
            leaves: LeafSet::new(me, config.leaf_set),
            table: Table::new(me, config.digit_bits),
            forwarding: Forwarding::new(random),
            graves: Graves::default(),
            alarm: Alarm::default(),
            bootstrap: Bootstrap::new(&origin.bootstrap),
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
        if self.ring.standing == Standing::Member {
            self.tend_table();
            self.tend_graves();
        }
    }

    pub(crate) fn on_opened(&mut self, peer: Id, member: bool) {
        if self.ring.graves.remove(peer) {
            self.meet(peer);
        }
        // Every link is a measurement for free.
        if member && self.config.proximity && self.ring.standing == Standing::Member {
            self.consider(peer);
        }
    }

    pub(crate) fn on_lost(&mut self, peer: Id, contact: Option<Contact>, silent: bool) {
        self.ring.table.remove(peer);
        self.lose_leaf(peer, contact, silent);
        self.reroute(peer);
    }
}
