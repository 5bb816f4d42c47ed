//! Entering and leaving the ring.
//!
//! A join is routed to the joiner's own id. The owner answers with its leaf set, and the joiner
//! introduces itself to each peer in it. Their answers name whom it has missed, so of two peers
//! that join side by side the later one hears of the earlier. It takes keys once all have answered.

use palmier_proto::overlay::{Join, Signal, routed::Body};

use super::Standing;
use crate::{Contact, Id, Notice, Overlay};

impl Overlay {
    pub(crate) fn start(&mut self, known: Vec<Contact>) {
        if self.ring.bootstrap.may_found() {
            self.ring.standing = Standing::Joining;
        }
        let now = self.now();
        known.iter().for_each(|peer| self.ring.graves.remember(peer.clone(), now));
        self.approach(known);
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
        self.fill_table(true);
        self.notify(Notice::Joined);
        self.notify(Notice::RingChanged);
        self.release_held();
        self.ring.alarm.set(self.now());
    }

    /// Asks `peer` to find this one's place in whatever ring it belongs to.
    pub(super) fn meet(&mut self, peer: Id) {
        let member = match self.ring.standing {
            Standing::Leaving => return,
            standing => standing == Standing::Member,
        };
        let join = Join { contact: self.contact().encode(), member };
        let message = self.envelope(self.id(), Body::Join(join));
        self.route_through(peer, message);
    }

    /// Answers a join that has ended here.
    pub(super) fn welcome(&mut self, joiner: &Contact, member: bool) {
        let same_ring = member && self.ring.leaves.contains(joiner.id());
        if !same_ring && joiner.id() != self.id() && self.ring.standing == Standing::Member {
            self.links.connect(joiner);
            self.tell_leaves(joiner.id(), &[]);
        }
    }

    /// Gives up all keys.
    pub(crate) fn resign(&mut self) {
        self.ring.standing = Standing::Leaving;
        self.links.member = false;
        for peer in self.links.open_peers() {
            self.links.signal(peer, Signal::Leave);
        }
        self.notify(Notice::Resigned);
        self.notify(Notice::RingChanged);
        self.release_held();
    }

    pub(crate) fn on_leave(&mut self, peer: Id) {
        self.ring.table.remove(peer);
        self.drop_leaf(peer);
        self.notify(Notice::Leaving(peer));
    }
}
