//! Entering and leaving the ring.
//!
//! A join is routed to the joiner's own id. The owner answers with its leaf set, and the joiner
//! introduces itself to each peer in it. Their answers name whom it has missed, so of two peers
//! that join side by side the later one hears of the earlier. It takes keys once all have answered.

use palmier_proto::overlay::{Join, Neighbours, Signal, content::Body, frame};

use super::{Standing, leaf_set::LeafSet, table::Table};
use crate::{Contact, Id, Notice, Overlay};

impl Overlay {
    pub(crate) fn start(&mut self, known: Vec<Contact>) {
        if self.ring.bootstrap.may_found() {
            self.ring.standing = Standing::Joining;
        } else {
            self.links.set_guest(self.config.guest);
        }
        let (me, now) = (self.id(), self.now());
        if self.contact().is_guest() {
            known.into_iter().for_each(|peer| self.ring.lodging.learn(me, peer));
        } else {
            known.iter().for_each(|peer| self.ring.graves.remember(peer.clone(), now));
            self.approach(known);
        }
        self.ring.alarm.set(now);
    }

    /// Becomes a member if nobody's answer is still awaited.
    pub(crate) fn finish_joining(&mut self) {
        if self.ring.standing != Standing::Joining || self.awaits_neighbours() {
            return;
        }
        if self.leaf_set().is_empty() && !self.ring.bootstrap.may_found() {
            self.ring.standing = Standing::Waiting;
            return self.ring.alarm.set(self.now());
        }
        tracing::debug!(leaves = self.leaf_set().len(), "joined");
        self.ring.standing = Standing::Member;
        self.links.member = true;
        self.end_lodging();
        self.announce_joined();
        self.fill_table(true);
    }

    /// Tells the layer above that this peer has become a member or a guest.
    pub(super) fn announce_joined(&mut self) {
        if !std::mem::replace(&mut self.ring.announced, true) {
            self.start_clock();
            self.notify(Notice::Joined);
        }
        self.note_standing();
        self.notify(Notice::RingChanged);
        self.release_held();
        self.ring.alarm.set(self.now());
    }

    /// Leaves the ring to play on as a guest. Its new contact has told the others.
    pub(super) fn step_down(&mut self) {
        let (me, config, ring) = (self.id(), &self.config, &mut self.ring);
        // If it was judged by its own ring, its leaves are the members nearest to it.
        if ring.lodging.members().any(|judge| ring.leaves.contains(judge)) {
            let leaves = ring.leaves.ids().iter().filter_map(|&leaf| self.links.contact(leaf));
            leaves.for_each(|leaf| ring.lodging.learn(me, leaf.clone()));
        }
        (ring.leaves, ring.table) =
            (LeafSet::new(me, config.leaf_set), Table::new(me, config.digit_bits));
        (ring.exchange, ring.graves) = Default::default();
        (ring.standing, self.links.member) = (Standing::Waiting, false);
    }

    /// Asks `peer` to find this one's place in whatever ring it belongs to.
    pub(super) fn meet(&mut self, peer: Id) {
        let member = match self.ring.standing {
            Standing::Leaving => return,
            standing => standing == Standing::Member,
        };
        let join = Join { contact: self.contact().encode(), member };
        let mut message = self.envelope(self.id(), Body::Join(join));
        self.route_through(peer, &mut message);
    }

    /// Answers a join that has ended here.
    pub(super) fn welcome(&mut self, joiner: &Contact, member: bool) {
        self.links.look_into(joiner);
        let same_ring = member && self.ring.leaves.contains(joiner.id());
        if !same_ring
            && !joiner.is_guest()
            && joiner.id() != self.id()
            && self.ring.standing == Standing::Member
        {
            self.links.try_address(joiner);
            let welcome =
                Neighbours { graves: self.bequest(), ..self.leaves_for(joiner.id(), &[]) };
            self.links.send_dated(joiner.id(), Some(frame::Body::Neighbours(welcome)));
        }
    }

    /// Gives up all keys.
    pub(crate) fn resign(&mut self) {
        self.ring.standing = Standing::Leaving;
        self.links.member = false;
        for peer in self.links.open_peers() {
            self.links.signal(peer, Signal::Leave);
        }
        self.vacate_seat();
        self.notify(Notice::Resigned);
        self.notify(Notice::RingChanged);
        self.release_held();
    }

    pub(crate) fn on_leave(&mut self, peer: Id) {
        self.drop_member(peer);
        self.notify(Notice::Leaving(peer));
    }

    /// A linked peer has become a guest.
    pub(crate) fn on_withdrawn(&mut self, peer: Id) {
        let was_leaf = self.ring.leaves.contains(peer);
        self.drop_member(peer);
        // It may have met a ring that this peer should know of too.
        if was_leaf && self.config.lan {
            self.enter_through(peer);
        }
    }

    fn drop_member(&mut self, peer: Id) {
        self.ring.table.remove(peer);
        self.drop_leaf(peer);
        self.ring.lodging.forget(peer);
        self.tend_lodging();
    }
}
