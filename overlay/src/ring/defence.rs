//! What a peer does about members that lie: it applies the [`bars`], and acts on the [`checks`] of
//! its routes.

use palmier_proto::overlay::{Doubts, Neighbours, Signal, frame::Body};

use super::{
    Ring, Siblings,
    bars::{self, BRIEF, LONG},
    context::Context,
    routing::ROUTES,
    siblings,
};
use crate::{Contact, Id, Malformed, Time};

impl Ring {
    /// Whether routes have lately lost messages, this peer's own or its leaves'.
    pub(crate) fn is_wary(&self) -> bool {
        let cx = &self.cx;
        cx.config.route_checks
            && (self.checks.is_wary(cx.now()) || cx.bars.are_leaves_wary(&cx.leaves))
    }

    pub(crate) fn siblings(&self, key: Id) -> Option<Siblings> {
        siblings::in_sight(&self.cx, key).or_else(|| self.searches.siblings(&self.cx, key).cloned())
    }

    /// Searches for a key's siblings, or for its owner alone. A repeat takes several routes.
    pub(crate) fn locate(&mut self, key: Id, owner: bool, again: bool) {
        let spread = again || self.is_wary();
        let routes = if spread { ROUTES.min(self.first_hops().count()) } else { 1 };
        let routes = if spread && self.cx.guest { ROUTES } else { routes };
        if let Some((search, is_repeat)) = self.searches.begin(&mut self.cx, (key, owner), routes) {
            let mut search = self.router.envelope(self.cx.id(), search);
            search.wire.spread = spread || is_repeat;
            self.forward(search, self.cx.now());
        }
    }

    /// The owner of a key, by the leaf set or by a search. `None` until that has ended.
    pub(crate) fn find_owner(&mut self, key: Id) -> Option<Option<Id>> {
        let near = siblings::in_sight(&self.cx, key).map(|it| Some(it.ids[0]));
        let found = near.or_else(|| self.searches.owner(key, self.cx.now()));
        if found.is_none() {
            self.locate(key, true, true);
        }
        found
    }

    pub(crate) fn accuse(&mut self, peer: Id, proven: bool) {
        let now = self.cx.now();
        // A forger is shunned as a holder even where it is no leaf.
        let counts = self.cx.leaves.contains(peer) || proven && self.cx.bars.has_room_to_spare();
        if counts && self.cx.bars.accuse(peer, now, proven) {
            tracing::debug!(me = %self.cx.id(), %peer, "accused a member");
            self.tell_doubts(self.cx.leaves.ids().to_vec());
            self.apply_bars();
        }
    }

    pub(crate) fn expel(&mut self, peer: Id) {
        self.cx.bars.expelled.insert(peer);
        self.guests.remove(peer);
        self.drop_member(peer);
    }

    pub(super) fn on_doubts(&mut self, from: Id, doubts: Doubts) -> Result<(), Malformed> {
        if self.cx.leaves.admits(from) || self.cx.leaves.contains(from) {
            self.cx.bars.on_doubts(from, doubts)?;
            self.apply_bars();
        }
        Ok(())
    }

    /// Keeps a peer that asks for a place out of the leaf set, if its block has too many there.
    pub(super) fn screen(&mut self, peer: Id) {
        let cx = &self.cx;
        if cx.leaves.admits(peer) && cx.may_be_member(peer) && self.conduct.is_none() {
            // Otherwise it could push an honest leaf out on its way through.
            if let Some(rivals) = bars::rivals(&cx.leaves, &cx.links, Some(peer)) {
                self.bar_surplus(rivals);
            }
        }
    }

    /// Drops a leaf that may not be one. That changes the ring, and so leads to the next.
    pub(super) fn apply_bars(&mut self) {
        let added = std::mem::take(&mut self.neighbours.added);
        if self.cx.bars.own_doubts(self.told_wary) != Doubts::default() {
            self.tell_doubts(added);
        }
        let cx = &self.cx;
        if !cx.is_member() || self.conduct.is_some() {
            return;
        }
        if let Some(peer) = cx.bars.outvoted(&cx.leaves, &cx.links) {
            let now = cx.now();
            let until = self.cx.bars.convict(peer, now);
            self.bar(peer, until);
        } else if let Some(rivals) = bars::rivals(&cx.leaves, &cx.links, None) {
            self.bar_surplus(rivals);
        } else if let Some(by) = cx.bars.lone_refuser(&cx.leaves, &cx.links) {
            self.step_down(by);
        }
    }

    /// Plays on as a guest, once most members around this peer refuse it.
    pub(super) fn on_barred(&mut self, by: Id) {
        let cx = &mut self.cx;
        if !cx.leaves.contains(by) && !self.neighbours.is_candidate(by) || self.conduct.is_some() {
            return;
        }
        let others = self.neighbours.on_refused(by).chain(cx.leaves.ids().iter().copied());
        if cx.bars.on_refused(&cx.links, by, others)
            || cx.bars.lone_refuser(&cx.leaves, &cx.links).is_some()
        {
            self.step_down(by);
        }
    }

    fn step_down(&mut self, host: Id) {
        tracing::info!("the members around this peer do not take it as one, so it becomes a guest");
        let (now, last) = (self.cx.now(), self.reachability.barred);
        let is_repeat = last != Time::ZERO && now < last + LONG;
        self.reachability.barred = now + if is_repeat { LONG } else { BRIEF };
        self.cx.bars.forget_refusers();
        self.become_guest(host);
    }

    pub(super) fn tend_defence(&mut self) {
        let (is_small, online) =
            (self.hosts.is_ring_small(&self.cx), self.connectivity.is_online(&self.cx));
        for sound in self.searches.tend(&mut self.cx, is_small) {
            self.checks.record(&mut self.cx, sound || is_small || !online);
        }
        for (check, avoided) in self.checks.tend(&mut self.cx, online) {
            self.originate_around(check, avoided);
        }
        let (now, wary) = (self.cx.now(), self.checks.is_wary(self.cx.now()));
        if self.cx.bars.expire(now) | (std::mem::replace(&mut self.told_wary, wary) != wary) {
            self.tell_doubts(self.cx.leaves.ids().to_vec());
        }
    }

    fn bar_surplus(&mut self, [rival, surplus]: [Id; 2]) {
        let Context { links, leaves, .. } = &mut self.cx;
        // With no second block to vote, it steps down only once it knows its rival.
        if bars::has_only_other_block(leaves, links, surplus) {
            let contacts = Vec::from_iter(links.contact(rival).map(Contact::encode));
            links.send_frame(surplus, Body::Neighbours(Neighbours { contacts, ..<_>::default() }));
        }
        self.bar(surplus, self.cx.now() + BRIEF);
    }

    fn bar(&mut self, peer: Id, until: Time) {
        tracing::debug!(me = %self.cx.id(), %peer, "barred a member");
        self.cx.bars.bar(peer, until);
        self.cx.links.signal(peer, Signal::Barred);
        self.drop_member(peer);
    }

    fn tell_doubts(&mut self, leaves: Vec<Id>) {
        let doubts = Body::Doubts(self.cx.bars.own_doubts(self.told_wary));
        leaves.into_iter().for_each(|leaf| self.cx.links.send_frame(leaf, doubts.clone()));
    }
}
