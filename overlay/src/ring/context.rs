//! What every protocol of the ring works with: the links, Pastry's node state, and the way up.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use palmier_proto::overlay::Frame;
use rand::{RngExt, SeedableRng};

use super::{
    Notice, Routed, Standing, bars::Bars, envelope::Envelope, leaf_set::LeafSet, table::Table,
};
use crate::{
    Alarm, Config, Id, Random, Time,
    basics::{ConnectionId, Origin},
    link::Links,
};

/// A callback that the application is due.
pub(crate) enum Upcall {
    /// A direct message from this peer to itself.
    Direct(u32, Bytes),
    /// A frame that has waited for its connection to get the link, and its size.
    Held(ConnectionId, Box<Frame>, usize),
    Deliver(Routed),
    Forward(Routed, Box<Envelope>),
    Notice(Notice),
}

pub(crate) struct Context {
    pub(crate) config: Config,
    pub(crate) links: Links,
    pub(crate) leaves: LeafSet,
    pub(crate) table: Table,
    pub(crate) bars: Bars,
    pub(crate) random: Random,
    pub(crate) upcalls: VecDeque<Upcall>,
    /// Each protocol sets it for its next deadline.
    pub(super) alarm: Alarm,
    /// Its place among the members. Never `Guest`: a guest is `Waiting` here, or `Joining`.
    pub(super) membership: Standing,
    /// Whether this peer has joined as a guest, and not become a member since.
    pub(super) guest: bool,
    /// Whether the layer above has been told that it has joined.
    pub(super) joined_once: bool,
}

impl Context {
    pub(super) fn new(config: Config, origin: &Origin, now: Time) -> Self {
        let mut random = Random::seed_from_u64(origin.seed);
        let links = Links::new(&config, origin, random.random(), now);
        Self {
            leaves: LeafSet::new(links.me.id(), config.leaf_set),
            table: Table::new(links.me.id(), &config),
            config,
            links,
            bars: Bars::default(),
            random,
            upcalls: VecDeque::new(),
            alarm: Alarm::default(),
            membership: Standing::Waiting,
            guest: false,
            joined_once: false,
        }
    }

    pub(super) fn id(&self) -> Id {
        self.links.me.id()
    }

    pub(super) fn now(&self) -> Time {
        self.links.now
    }

    /// Whether a time has come. If it has not, the alarm rings then.
    pub(super) fn is_due(&mut self, time: Time) -> bool {
        let due = time <= self.now();
        self.alarm.set(if due { Time::NEVER } else { time });
        due
    }

    /// Whether the next of a periodic task is due, which moves it on. The alarm rings for the next.
    pub(super) fn every(&mut self, next: &mut Time, interval: Duration) -> bool {
        let due = *next <= self.now();
        if due {
            *next = self.now() + interval;
        }
        self.alarm.set(*next);
        due
    }

    pub(super) fn notify(&mut self, notice: Notice) {
        self.upcalls.push_back(Upcall::Notice(notice));
    }

    pub(crate) fn standing(&self) -> Standing {
        match self.membership {
            Standing::Waiting | Standing::Joining if self.guest => Standing::Guest,
            membership => membership,
        }
    }

    pub(super) fn is_member(&self) -> bool {
        self.membership == Standing::Member
    }

    pub(crate) fn has_joined(&self) -> bool {
        matches!(self.standing(), Standing::Member | Standing::Guest)
    }

    pub(crate) fn owns(&self, key: Id) -> bool {
        self.is_member() && self.nearest(key, 1) == [self.id()]
    }

    pub(crate) fn nearest(&self, key: Id, count: usize) -> Vec<Id> {
        let counts = !matches!(self.standing(), Standing::Leaving | Standing::Guest);
        self.leaves.nearest(key, count, counts.then(|| self.id()))
    }

    /// Whether a linked peer may be taken into the leaf set or the table.
    pub(super) fn may_be_member(&self, peer: Id) -> bool {
        self.links.contact(peer).is_some_and(|contact| !contact.is_guest()) && !self.is_barred(peer)
    }

    pub(crate) fn is_barred(&self, peer: Id) -> bool {
        self.bars.contains(peer, self.now())
    }

    /// Whether it is in either.
    pub(super) fn knows(&self, peer: Id) -> bool {
        self.table.contains(peer) || self.leaves.contains(peer)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::{Contact, basics::Identity};

    pub(in crate::ring) fn contact(name: u8) -> Contact {
        Contact::new(&Identity::from_secret([name; 32]), 1, &[])
    }

    /// The only member of a ring.
    pub(in crate::ring) fn founder(config: Config) -> Context {
        let origin = Origin::new(Identity::from_secret([0; 32]), 1);
        Context { membership: Standing::Member, ..Context::new(config, &origin, at(1)) }
    }

    pub(in crate::ring) fn at(seconds: u64) -> Time {
        Time::ZERO + Duration::from_secs(seconds)
    }
}
