//! Joining the ring as a member or a guest, and leaving it.
//!
//! 1. [`Ring::join_through`] asks a linked peer for admission, and then to dial this one back.
//! 2. [`Ring::route_join`] sends that peer a `Join`, whose key is the joiner's own id. It travels
//!    like any routed message: [`Ring::next_hop`] picks each hop, and avoids the joiner itself.
//! 3. The id's owner answers with its leaf set, in [`Ring::on_join`].
//! 4. The joiner asks each of those [`neighbours`](super::neighbours). Their answers name whom it
//!    has missed, so of two peers that join side by side the later one hears of the earlier.
//! 5. [`Ring::finish_joining`] takes keys once all have answered.

use palmier_proto::overlay::{self as wire, Join, Signal, admission::Kind, content::Body};

use super::{
    CLOCK_SAMPLE, Notice, Ring, Standing,
    admission::Admission,
    bootstrap::RETRY,
    envelope::upkeep,
    hosts::{Hosts, NAMED},
    leaf_set::LeafSet,
    reachability::Step,
    table::Table,
};
use crate::{Contact, Id, Malformed, Refusal, link::Outcome};

impl Ring {
    /// `known` are the peers from before a restart.
    pub(super) fn start(&mut self, known: Vec<Contact>) {
        let cx = &mut self.cx;
        if self.bootstrap.may_found() {
            cx.membership = Standing::Joining;
        } else {
            cx.links.set_guest(cx.config.guest);
        }
        if cx.links.me.is_guest() {
            known.into_iter().for_each(|peer| self.hosts.learn(cx.id(), peer));
        } else {
            known.iter().for_each(|peer| self.neighbours.lost.add(peer.clone(), false, cx.now()));
            self.neighbours.approach(cx, known);
        }
        cx.alarm.set(cx.now());
    }

    /// Takes the next step into the world of a linked peer, as a member or as a guest.
    pub(super) fn join_through(&mut self, peer: Id) {
        let cx = &mut self.cx;
        let Some(contact) = cx.links.contact(peer).cloned() else { return };
        if cx.leaves.contains(peer) {
            return self.bootstrap.note_met(peer);
        } else if !self.admission.ask(cx, peer) {
            return;
        }
        if contact.is_guest() {
            self.reachability.set(peer, Step::Referring, cx.now());
            cx.links.signal(peer, Signal::Attach);
        } else if cx.links.me.is_guest() {
            self.hosts.learn(cx.id(), contact);
            self.tend_hosts();
        } else if self.reachability.step(peer) == Some(Step::Approved) {
            self.route_join(peer);
        } else {
            self.reachability.ask(cx, peer);
        }
    }

    pub(super) fn on_admission(&mut self, from: Id, kind: i32) {
        let cx = &mut self.cx;
        let asked = self.bootstrap.index_of(from).is_some();
        match Kind::try_from(kind) {
            Ok(Kind::Ask) => {
                let question = Admission::on_question(cx, from);
                self.originate(question);
            }
            Ok(Kind::Grant) if asked && self.admission.on_grant(cx) => self.join_through(from),
            Ok(Kind::Full) if asked && self.admission.can_be_refused(cx) => {
                self.bootstrap.on_refused(cx, from, &Refusal::Full(cx.links.capacity()));
            }
            _ => {}
        }
    }

    pub(super) fn on_dialled_back(&mut self, by: Id, reachable: bool) {
        match self.reachability.on_result(&mut self.cx, &self.island, by, reachable) {
            Some(Standing::Guest) => self.become_guest(by),
            Some(_) => {
                if self.cx.is_member() {
                    self.hosts = Hosts::default();
                }
                self.cx.links.set_guest(false);
                self.bootstrap.note_met(by);
                self.route_join(by);
            }
            None => {}
        }
    }

    /// Has `peer` route a join to this one's id, in whatever ring it belongs to. It is sent once.
    pub(super) fn route_join(&mut self, peer: Id) {
        let cx = &mut self.cx;
        if cx.membership != Standing::Leaving {
            let join = Body::Join(Join { contact: cx.links.me.encode(), member: cx.is_member() });
            let mut join = self.router.envelope(cx.id(), upkeep(cx.id(), join));
            // The last one may have been dropped on its way.
            join.wire.spread = !cx.is_member()
                && cx.config.route_checks
                && std::mem::replace(&mut self.has_asked_to_join, true);
            join.send(&mut cx.links, peer, 0);
        }
    }

    /// Answers a join that has been routed here, since this peer owns the joiner's id.
    pub(super) fn on_join(&mut self, joiner: &Contact, member: bool) {
        let cx = &mut self.cx;
        cx.links.check_incarnation(joiner);
        let same_ring = member && cx.leaves.contains(joiner.id());
        if !same_ring
            && !cx.bars.expelled.contains(&joiner.id())
            && !joiner.is_guest()
            && joiner.id() != cx.id()
            && cx.is_member()
        {
            cx.links.try_address(joiner);
            self.neighbours.welcome(cx, joiner.id());
        }
    }

    /// Becomes a member if nobody's answer is still awaited.
    pub(crate) fn finish_joining(&mut self) {
        let cx = &mut self.cx;
        if cx.membership != Standing::Joining || self.neighbours.is_incomplete(cx) {
            return;
        }
        if cx.leaves.is_empty() && !self.bootstrap.may_found() {
            cx.membership = Standing::Waiting;
            return cx.alarm.set(cx.now());
        }
        tracing::debug!(leaves = cx.leaves.ids().len(), "joined");
        (cx.membership, cx.guest, cx.links.member) = (Standing::Member, false, true);
        self.hosts.detach(cx);
        self.sampling.start(cx.now());
        self.announce_joined();
        self.fill_table(true);
    }

    pub(super) fn tend_bootstrap(&mut self) {
        let (alone, admitted) = (self.is_alone(), self.admission.is_granted(&self.cx));
        self.bootstrap.explain(&mut self.cx, admitted);
        for peer in self.bootstrap.retry(&mut self.cx, alone) {
            self.join_through(peer);
            self.cx.links.probe(peer, 2 * RETRY);
        }
    }

    pub(super) fn on_bootstrap(&mut self, index: usize, outcome: Outcome) {
        let leaves = self.cx.leaves.ids().iter().copied();
        let only_lan = leaves.chain(self.hosts.ids()).all(|member| self.island.contains(member));
        let reached = self.bootstrap.on_outcome(&mut self.cx, index, outcome, only_lan);
        if let Some((peer, discovered)) = reached {
            self.on_found(peer);
            if discovered {
                self.island.add(&mut self.cx, peer);
            }
        }
        self.bootstrap.decide(&mut self.cx);
    }

    /// Acts on a peer that was found at an address or on the LAN, and may belong to another ring.
    pub(super) fn on_found(&mut self, peer: Id) {
        // A guest has its ring, whose dial backs count. The other side will come to it.
        if !self.cx.links.me.is_guest() || self.is_alone() {
            self.join_through(peer);
        }
    }

    pub(super) fn on_opened(&mut self, peer: Id, member: bool, capacity: u32) {
        // What was asked on an earlier link will not be answered.
        self.reachability.end(peer);
        let was_lost = self.neighbours.lost.remove(peer);
        let named = self.hosts.contact(peer).is_some();
        // Only a world that this peer sets out to enter may cap it, or any stranger could.
        if was_lost && self.is_alone() || named {
            self.cx.links.adopt_capacity(capacity);
        }
        // The way is open again, and a peer that cannot be dialled must find its neighbours itself.
        if was_lost && self.is_alone() {
            self.neighbours.lost.hasten(self.cx.now());
            self.cx.alarm.set(self.cx.now());
        }
        let guest = self.cx.links.me.is_guest();
        if was_lost && !guest && self.cx.may_be_member(peer) {
            self.route_join(peer);
        } else if was_lost || named && !guest {
            self.join_through(peer);
        }
        // Every link is a measurement for free.
        if member && self.cx.config.proximity && self.cx.links.member {
            self.cx.table.consider(peer, &self.cx.links);
        }
    }

    pub(super) fn tend_reachability(&mut self) {
        let waiting = self.cx.membership == Standing::Waiting;
        if let Some(peer) = self.reachability.expire(&mut self.cx, &self.bootstrap) {
            self.become_guest(peer);
        }
        let cx = &mut self.cx;
        if cx.is_member() || waiting && !cx.links.me.is_guest() && !cx.guest {
            if self.hosts.contacts().any(|member| cx.leaves.contains(member.id())) {
                self.hosts = Hosts::default();
            }
            // While it knows of another ring, that ring's members must not route through it.
            cx.links.member = cx.is_member() && self.hosts.contacts().next().is_none();
            if let Some(member) = self.reachability.try_other_ring(cx, &self.hosts) {
                self.join_through(member);
            }
        }
        if self.cx.is_member() || waiting && self.cx.guest {
            self.reachability.check(&mut self.cx, &self.island, &self.hosts);
        }
    }

    pub(super) fn on_hosts(&mut self, from: Id, answer: &wire::Hosts) -> Result<(), Malformed> {
        let named = Contact::decode_all(&answer.contacts, NAMED)?;
        if !self.hosts.on_answer(&mut self.cx, from, answer, &named) {
            if named.is_empty() || self.reachability.step(from) != Some(Step::Referring) {
                return Ok(());
            }
            self.bootstrap.note_met(from);
        }
        named.into_iter().for_each(|contact| self.hosts.learn(self.cx.id(), contact));
        self.tend_hosts();
        self.tend_reachability();
        self.release_held();
        Ok(())
    }

    pub(super) fn tend_hosts(&mut self) {
        let cx = &mut self.cx;
        if !cx.links.me.is_guest() && !cx.guest || cx.membership == Standing::Leaving {
            return;
        }
        if self.hosts.tend(cx) && !std::mem::replace(&mut cx.guest, true) {
            self.announce_joined();
        }
        // Guests on a LAN have each other.
        let may_found = self.bootstrap.may_found() || self.cx.config.lan;
        if self.hosts.is_orphaned(&mut self.cx) && may_found {
            self.bootstrap.found(&mut self.cx);
        }
    }

    /// Gives up all keys.
    pub(crate) fn resign(&mut self) {
        let cx = &mut self.cx;
        (cx.membership, cx.links.member) = (Standing::Leaving, false);
        cx.links.open_peers().into_iter().for_each(|peer| cx.links.signal(peer, Signal::Leave));
        let release = self.admission.release(cx);
        self.originate(release);
        self.cx.notify(Notice::Resigned);
        self.cx.notify(Notice::RingChanged);
        self.release_held();
    }

    /// A linked peer has become a guest.
    pub(super) fn on_became_guest(&mut self, peer: Id) {
        let was_leaf = self.cx.leaves.contains(peer);
        self.drop_member(peer);
        // It may have met a ring that this peer should know of too.
        if was_leaf && self.cx.config.lan {
            self.join_through(peer);
        }
    }

    /// A linked peer has given up its keys.
    pub(super) fn drop_member(&mut self, peer: Id) {
        self.cx.table.remove(peer);
        self.neighbours.forget(&mut self.cx, peer);
        self.hosts.forget(peer);
        self.tend_hosts();
    }

    /// Tells the layer above that this peer has become a member or a guest.
    fn announce_joined(&mut self) {
        let cx = &mut self.cx;
        if !std::mem::replace(&mut cx.joined_once, true) {
            cx.links.clock.start(cx.links.now);
            self.next_clock_sample = cx.now() + CLOCK_SAMPLE;
            cx.notify(Notice::Joined);
        }
        self.reachability.on_joined(cx);
        cx.notify(Notice::RingChanged);
        cx.alarm.set(cx.now());
        self.release_held();
    }

    /// Plays on as a guest of the ring that `member` belongs to. Its new contact tells the others.
    pub(super) fn become_guest(&mut self, member: Id) {
        let (me, cx) = (self.cx.id(), &mut self.cx);
        if let Some(contact) = cx.links.contact(member) {
            self.hosts.learn(me, contact.clone());
        }
        cx.links.set_guest(true);
        self.reachability.on_guest(cx);
        if cx.membership != Standing::Waiting {
            // If that ring was its own, its leaves are the members nearest to it.
            if self.hosts.contacts().any(|member| cx.leaves.contains(member.id())) {
                let leaves = cx.leaves.ids().iter().filter_map(|&leaf| cx.links.contact(leaf));
                leaves.for_each(|leaf| self.hosts.learn(me, leaf.clone()));
            }
            cx.guest |= cx.is_member();
            (cx.membership, cx.links.member) = (Standing::Waiting, false);
            cx.leaves = LeafSet::new(me, cx.config.leaf_set);
            cx.table = Table::new(me, &cx.config);
            self.neighbours = Default::default();
            cx.notify(Notice::RingChanged);
        }
        self.tend_hosts();
    }
}
