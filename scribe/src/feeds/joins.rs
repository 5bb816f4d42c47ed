//! What a peer of a feed does with the joins and probes of others.
//!
//! Where most peers follow a feed, the first hop of a join is a follower, and adopts the joiner. So
//! the tree lies on the routing tables' links, and its interior is the peers whose ids begin like
//! the key. A follower takes only its fair share over all feeds, and those that it turns away find
//! room at their other neighbours. That is SplitStream's forest, without its spare capacity group.

use std::time::Duration;

use palmier_overlay::{Class, Contact, Id, Time, TokenBucket};
use palmier_proto::{
    feeds::{Join, Probe, message::Body},
    scribe::{Offer, Redirect},
};

use super::{
    Sieve,
    children::{Children, Supply},
    parcel, send,
    table::Table,
    upstream::{Upstream, WAIT},
};
use crate::{
    admission::{Meter, PushDown, fair_budget},
    context::Context,
};

/// A peer this deep adopts nobody who merely passes by, which keeps the tree shallow. It goes one
/// level further for a joiner that it has a link to.
const INTERCEPT_DEPTH: u32 = 3;
/// A peer this deep adopts nobody at all.
const MAX_DEPTH: u32 = 32;
/// Joins of peers that it has no link to are a rush if they come faster than this, after a burst.
/// That ends when they have paused for the difference of the other two.
const STRANGER_EVERY: Duration = Duration::from_millis(100);
const STRANGER_BURST: Duration = Duration::from_millis(800);
const RUSH: Duration = Duration::from_millis(1500);
/// With this much waiting for the uplink, even joins that insist would only delay the tables.
const BUSY: Duration = Duration::from_millis(50);
/// A peer is full while so many children wait for its uplink. Tables that share it all come late,
/// and a child that has its own can serve others.
const BEHIND: usize = 3;
/// The most joins that wait at a follower, and the most probes.
const MAX_WAITING: usize = 128;

/// A join at a peer that cannot forward yet.
pub(super) struct Waiting {
    pub(super) joiner: Contact,
    pub(super) join: Join,
    /// It was on its way to the root.
    passing: bool,
    since: Time,
}

/// The parts of a feed that admit children.
pub(super) struct Joins<'a> {
    pub(super) children: &'a mut Children,
    pub(super) waiting: &'a mut Vec<Waiting>,
    pub(super) probes: &'a mut Vec<(Id, Probe)>,
    pub(super) strangers: &'a mut TokenBucket,
    pub(super) table: &'a mut Table,
    pub(super) upstream: &'a Upstream,
    pub(super) meter: &'a mut Meter,
    /// What it can give, unless it lacks a parent or signatures, or is a root that has just opened.
    pub(super) supply: Option<Supply>,
    pub(super) is_root: bool,
    pub(super) follows: bool,
}

impl Joins<'_> {
    /// Takes a join that has reached the root, is passed down, or is invited.
    pub(super) fn on_join(&mut self, cx: &mut Context, joiner: Contact, join: Join) {
        let (id, filter) = (joiner.id(), Sieve::decode(join.filter));
        if id == cx.me() || self.children.table.has_adopted(&joiner, join.attempt) {
            return;
        }
        if self.supply.is_some() && !join.passed && self.is_rushed_by(cx, id, &join) {
            return;
        }
        let local = cx.overlay.is_islander(id);
        match self.supply.filter(|supply| supply.depth < MAX_DEPTH && supply.filter.covers(filter))
        {
            Some(supply) if local || self.has_room_for(cx, id, self.capacity(cx).max(2)) => {
                self.adopt(cx, (joiner, join), filter, supply);
            }
            Some(supply) => self.push_down(cx, joiner, join, supply),
            None if self.supply.is_none() && self.will_supply(cx, id, filter, local) => {
                self.hold(cx, joiner, join, false);
            }
            None => {
                redirect(cx, id, Redirect { attempt: join.attempt, full: true, ..<_>::default() })
            }
        }
    }

    /// Returns whether it has taken care of a join that was on its way to the root.
    pub(super) fn intercept(&mut self, cx: &mut Context, joiner: &Contact, join: &Join) -> bool {
        let (id, filter) = (joiner.id(), Sieve::decode(join.filter));
        if self.children.table.has_adopted(joiner, join.attempt) {
            return true;
        }
        // Waiting only at peers nearer to the key, joiners never wait for each other in a circle.
        let nearer = joiner.is_guest() || cx.me().rank(cx.key) < id.rank(cx.key);
        if !self.follows
            || !self.will_supply(cx, id, filter, nearer)
            || self.upstream.is_behind_gateway(cx)
        {
            return false;
        }
        let linked = cx.overlay.is_linked(id);
        let depth = self.upstream.parent.as_ref().map(|parent| parent.depth);
        let room = depth.is_none_or(|depth| {
            depth < INTERCEPT_DEPTH + u32::from(linked)
                && self.has_room_for(cx, id, self.capacity(cx))
        });
        if room && self.supply.is_some() && self.is_rushed_by(cx, id, join) {
            return true;
        }
        match self.supply {
            Some(supply) if room => self.adopt(cx, (joiner.clone(), join.clone()), filter, supply),
            _ if !linked => return false,
            None if room => self.hold(cx, joiner.clone(), join.clone(), true),
            _ if join.insists => return false,
            _ => self.turn_away(cx, id, join),
        }
        true
    }

    pub(super) fn on_probe(&mut self, cx: &mut Context, from: Id, probe: Probe) {
        let local = cx.overlay.is_islander(from);
        let serves = self.will_supply(cx, from, Sieve::decode(probe.filter), true);
        if !serves || !self.is_root && (!self.follows || self.upstream.is_behind_gateway(cx)) {
            return;
        }
        let parent = self.upstream.parent.as_ref();
        let depth = parent.map_or(self.is_root.into(), |parent| parent.depth.saturating_add(1));
        let room = match depth {
            _ if local => self.upstream.is_gateway_for(cx, from),
            1..=MAX_DEPTH => self.has_room_for(cx, from, self.capacity(cx)),
            _ => false,
        };
        send(cx, from, Body::Offer(Offer { attempt: probe.attempt, depth, room }));
        self.probes.retain(|&(peer, _)| peer != from);
        if depth == 0 && !local && self.probes.len() < MAX_WAITING {
            self.probes.push((from, probe));
        }
    }

    /// Answers again the probes that came before this peer had a parent.
    pub(super) fn renew_offers(&mut self, cx: &mut Context) {
        std::mem::take(self.probes).into_iter().for_each(|(from, it)| self.on_probe(cx, from, it));
    }

    /// Answers the joins that wait, if this peer can forward now or no longer expects to.
    pub(super) fn answer_waiting(&mut self, cx: &mut Context) {
        self.waiting.retain(|waiting| cx.now() < waiting.since + WAIT);
        if self.supply.is_some() {
            for Waiting { joiner, join, passing, .. } in std::mem::take(self.waiting) {
                if !passing {
                    self.on_join(cx, joiner, join);
                } else if !self.intercept(cx, &joiner, &join) {
                    self.turn_away(cx, joiner.id(), &join);
                }
            }
        } else if !self.is_root && (!self.follows || self.upstream.is_behind_gateway(cx)) {
            for Waiting { joiner, join, .. } in self.waiting.drain(..) {
                redirect(cx, joiner.id(), Redirect { attempt: join.attempt, ..<_>::default() });
            }
        }
    }

    /// Redirects the children that it cannot afford, once they are more than a few.
    pub(super) fn shed(&mut self, cx: &mut Context) {
        self.children.table.expire_redirects(cx.now());
        let capacity = self.capacity(cx).max(2);
        if self.children.table.counted().count() > capacity + capacity / 4 + 1 {
            for (child, order) in self.children.table.offload(cx, capacity) {
                redirect(cx, child, order);
            }
        }
    }

    /// In a rush, a joiner that would cost a handshake is left to ask again. By then the first hop of
    /// its route is likely to follow too.
    fn is_rushed_by(&mut self, cx: &Context, joiner: Id, join: &Join) -> bool {
        let is_heeded = join.insists && cx.overlay.backlog() < BUSY;
        if cx.overlay.contact_of(joiner).is_some() || is_heeded {
            return false;
        }
        self.strangers.admit(cx.now(), STRANGER_EVERY, RUSH);
        !self.strangers.allows(cx.now(), STRANGER_BURST)
    }

    /// Whether it has a joiner's items, or soon will. Without a parent, only if it `may_wait`.
    fn will_supply(&self, cx: &Context, joiner: Id, filter: Sieve, may_wait: bool) -> bool {
        let Self { upstream, .. } = self;
        let placed = upstream.parent.is_some() || may_wait && upstream.is_hopeful(cx.now());
        let covers = upstream.filter().is_some_and(|own| own.covers(filter));
        self.is_root || placed && covers && upstream.parent_id() != Some(joiner)
    }

    /// The children that it can afford. It takes two all the same from a parent that is full.
    fn capacity(&self, cx: &Context) -> usize {
        let config = cx.config();
        let most = if self.is_root { config.mesh.max(config.fan_out) } else { config.fan_out };
        most.min(self.meter.copies(cx, fair_budget(cx)))
    }

    fn has_room_for(&self, cx: &Context, joiner: Id, capacity: usize) -> bool {
        let others = || self.children.table.counted().filter(|child| child.id() != joiner);
        // When even the root's ring neighbours follow, a crowd does, and some must forward anyway.
        let is_leaf = |peer| !cx.overlay.is_small() && cx.overlay.leaf_set().contains(&peer);
        let leaves = || others().filter(|child| is_leaf(child.id())).count();
        let crowded = self.is_root && is_leaf(joiner) && leaves() >= cx.config().fan_out * 3 / 4;
        let is_behind = |peer| cx.overlay.is_linked(peer) && cx.overlay.is_backed_up(peer);
        let behind = others().filter(|child| is_behind(child.id())).count();
        others().count() < capacity && !crowded && behind < BEHIND
    }

    fn adopt(&mut self, cx: &mut Context, joining: (Contact, Join), filter: Sieve, supply: Supply) {
        self.children.adopt(cx, joining, filter, (supply, self.table));
        self.children.table.mark_local(|child| cx.overlay.is_islander(child));
        self.meter.book(cx, self.children.table.counted().count());
    }

    fn hold(&mut self, cx: &mut Context, joiner: Contact, join: Join, passing: bool) {
        self.waiting.retain(|waiting| waiting.joiner.id() != joiner.id());
        if self.is_root || cx.within_limit(self.waiting.len() < MAX_WAITING) {
            self.waiting.push(Waiting { joiner, join, passing, since: cx.now() });
        }
    }

    fn turn_away(&mut self, cx: &mut Context, joiner: Id, join: &Join) {
        let filter = Sieve::decode(join.filter);
        let joining = (joiner, join.attempt);
        let order = self.children.table.redirect(cx, joining, |it| it.filter.covers(filter));
        redirect(cx, joiner, order);
    }

    fn push_down(&mut self, cx: &mut Context, joiner: Contact, join: Join, supply: Supply) {
        let (joining, filter) = ((joiner.id(), join.attempt), Sieve::decode(join.filter));
        // Probes are worth their messages only where ring neighbours are seen to follow.
        let search = join.invited || cx.overlay.leaf_set().contains(&joiner.id());
        match self.children.table.push_down(cx, joining, search, |it| it.filter.covers(filter)) {
            Some(PushDown::Redirect(order)) => redirect(cx, joiner.id(), order),
            Some(PushDown::Pass(child)) => {
                self.children.sign_for(cx, child, (supply, self.table));
                let join = Join { contact: joiner.encode(), passed: true, invited: false, ..join };
                // Behind the child's own adoption, if that is still on its way.
                cx.overlay.send(child, &parcel(cx.key, Body::Join(join)), Class::Reliable);
            }
            // One child too many, which gets everything and so can take whoever comes next.
            None => self.adopt(cx, (joiner, join), supply.filter, supply),
        }
    }
}

fn redirect(cx: &mut Context, to: Id, order: Redirect) {
    send(cx, to, Body::Redirect(order));
}
