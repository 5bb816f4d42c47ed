//! A parent's side: whom it adopts, whom it sends on, and what it tells them.

use std::time::Duration;

use palmier_overlay::{Contact, Id, Malformed, Standing, Time, Verdict};
use palmier_proto::scribe::{Adopt, Join, Move, Report, Shape, message::Body};
use prost::Message;

use super::{
    Place,
    search::{JOIN, join_text},
};
use crate::{context::Context, group::Group};

/// How many other parents a peer is offered. It measures them, and takes the nearest.
pub(super) const CANDIDATES: usize = 4;
/// How long a child that was told to move may take before it is told again.
const MOVE_PATIENCE: Duration = Duration::from_secs(4);
/// The most children in one group, whatever its shape.
const MAX_CHILDREN: usize = 4096;

/// What a child was last sent.
#[derive(Clone, Copy, PartialEq)]
struct Told {
    revision: u64,
    version: u64,
    confirmed: bool,
    sated: bool,
}

pub(crate) struct Child {
    pub(crate) id: Id,
    pub(super) contact: Contact,
    pub(super) member: bool,
    pub(super) hybrid: bool,
    pub(super) size: u32,
    pub(super) distance: u32,
    /// The version that it has acknowledged, and the one that first named it.
    pub(super) acknowledged: u64,
    pub(super) version: u64,
    pub(super) confirmed: bool,
    pub(super) since: Time,
    attempt: u64,
    told: Option<Told>,
    /// Peers sent its way since its last report, counted in shares of one among `CANDIDATES`.
    referred: u32,
    moving: Option<Time>,
}

impl Group {
    /// Decides on a join that is passing through on its way to the key.
    pub(crate) fn intercept(
        &mut self,
        cx: &mut Context,
        origin: Id,
        join: &Join,
    ) -> Result<Verdict, Malformed> {
        let joiner = Contact::decode(&join.contact)?;
        if joiner.id() != origin {
            return Err(Malformed("a join is not its origin's"));
        }
        let member = cx.overlay.standing() == Standing::Member;
        if !member || self.descends_from(cx, joiner.id()) {
            return Ok(Verdict::Forward);
        }
        if !cx.config().forwarders {
            // Members on the way spare the root, and the way leads past near peers first.
            let (depth, limit) = (self.place.path.len() as u32, self.place.depth_limit);
            if !self.may_adopt(cx) || self.is_hybrid() || depth > 0 && depth + 2 > limit {
                return Ok(Verdict::Forward);
            }
            self.on_join(cx, origin, join)?;
            self.settle(cx);
            return Ok(Verdict::Stop);
        }
        self.adopt(cx, joiner, join);
        let in_tree = self.place.is_attached() || self.place.is_searching();
        let own = (!in_tree).then(|| self.begin_search(cx));
        self.settle(cx);
        Ok(own
            .map_or(Verdict::Stop, |own| Verdict::Replace(cx.message(own).encode_to_vec().into())))
    }

    pub(crate) fn on_join(
        &mut self,
        cx: &mut Context,
        from: Id,
        join: &Join,
    ) -> Result<(), Malformed> {
        let joiner = Contact::decode(&join.contact)?;
        // Only a parent passes a join down.
        let entitled = joiner.id() == from || self.place.parents().any(|parent| parent == from);
        if joiner.id() == cx.me() || !cx.is_in_order(entitled) {
            return Ok(());
        }
        if joiner.id() == from && self.island.has(from) && !self.descends_from(cx, from) {
            self.adopt(cx, joiner, join);
            return Ok(());
        }
        // A join that may go further down is checked too, or the blame would fall on this peer.
        if joiner.id() != from || !self.has_room_for(cx, from) {
            cx.overlay.verify(&joiner.key(), JOIN, &[&join_text(cx, join)], &join.signature)?;
        }
        let send_on = |candidates| Body::Move(Move { attempt: join.attempt, candidates });
        if !self.place.is_root && (!self.may_adopt(cx) || self.descends_from(cx, joiner.id())) {
            cx.send_to(&joiner, send_on(Vec::new()));
        } else if self.has_room_for(cx, joiner.id()) {
            self.adopt(cx, joiner, join);
        } else if self.place.shape != Shape::Tree {
            // The star is about to become a tree, and the joiner will ask again.
        } else if cx.overlay.is_linked(joiner.id()) || self.staying().all(|child| child.size == 1) {
            let candidates = self.refer(CANDIDATES).map(|child| child.contact.encode()).collect();
            cx.send_to(&joiner, send_on(candidates));
        } else if let Some(child) = self.refer(1).next() {
            // A peer high in the tree cannot afford a connection to every joiner.
            cx.send(child.id, Body::Join(join.clone()));
        }
        Ok(())
    }

    pub(crate) fn on_knock(&mut self, cx: &mut Context, from: Id, attempt: u64) {
        if (self.place.is_root || self.may_adopt(cx)) && !self.descends_from(cx, from) {
            cx.send(from, Body::Answer(attempt));
        }
    }

    pub(crate) fn on_leave(&mut self, from: Id, attempt: u64) {
        self.children.retain(|child| child.id != from || child.attempt > attempt);
    }

    pub(crate) fn on_report(&mut self, cx: &mut Context, from: Id, report: Report) {
        let Some(child) = self.children.iter_mut().find(|child| child.id == from) else {
            return cx.send(from, Body::Move(Move { attempt: u64::MAX, candidates: Vec::new() }));
        };
        (child.member, child.size, child.referred) = (report.member, report.size.max(1), 0);
        child.hybrid = report.hybrid;
        child.acknowledged = child.acknowledged.max(report.version.min(self.place.version));
    }

    pub(crate) fn tend_children(&mut self, cx: &mut Context) {
        if !self.place.is_attached() {
            return;
        }
        if !cx.config().forwarders && self.place.shape == Shape::Tree {
            self.shed(cx);
        }
        let Place { is_root, revision, version, .. } = self.place;
        let sated = is_root && !self.is_member() && self.children.len() == 1;
        for index in 0..self.children.len() {
            let child = &self.children[index];
            let confirmed = if is_root { child.confirmed } else { self.place.confirmed };
            let sated = sated && !cx.config().forwarders;
            let told = Some(Told {
                revision,
                version: if is_root { version } else { 0 },
                confirmed,
                sated,
            });
            if child.told != told {
                let adopt = Adopt { confirmed, sated, ..self.adoption(cx, child) };
                cx.send_to(&child.contact, Body::Adopt(adopt));
                self.children[index].told = told;
            }
        }
    }

    fn adoption(&self, cx: &Context, child: &Child) -> Adopt {
        let place = &self.place;
        let roster = || self.mesh.listed().filter(|_| place.is_root);
        let is_news = |peer: &&Contact| {
            let other = self.children.iter().find(|other| other.id == peer.id());
            let named = other.map_or(place.own_version, |other| other.version);
            child.told.is_none_or(|told| told.version < named.max(place.shaped))
        };
        Adopt {
            attempt: child.attempt,
            root: place.root.as_ref().map(Contact::encode).unwrap_or_default(),
            path: place.path.iter().copied().chain([cx.me()]).map(Into::into).collect(),
            // A roster is of use to the root's own children alone.
            shape: match place.shape {
                Shape::Mesh if !place.is_root => Shape::Star.into(),
                shape => shape.into(),
            },
            version: if place.is_root { place.version } else { 0 },
            roster: roster().map(|peer| peer.id().into()).collect(),
            contacts: roster().filter(is_news).map(Contact::encode).collect(),
            hub: self.mesh.hub().filter(|_| place.is_root).map(Into::into),
            depth_limit: place.depth_limit,
            note: place.note,
            heads: if child.told.is_none() { self.history.heads(cx.now()) } else { Vec::new() },
            ..Default::default()
        }
    }

    fn adopt(&mut self, cx: &mut Context, contact: Contact, join: &Join) {
        let (id, report) = (contact.id(), join.report.unwrap_or_default());
        let same = |child: &Child| child.contact.incarnation() == contact.incarnation();
        let old = self.children.iter().find(|child| child.id == id && same(child));
        if old.is_some_and(|old| old.attempt >= join.attempt) {
            return;
        }
        // Key updates are queued for it from now on, even while the link opens.
        if !cx.within_limit(old.is_some() || self.children.len() < MAX_CHILDREN)
            || !cx.link(&contact)
        {
            return;
        }
        let confirmed = old.is_some_and(|old| old.confirmed) || self.place.shape == Shape::Tree;
        self.children.retain(|child| child.id != id);
        self.children.push(Child {
            id,
            contact,
            member: report.member,
            hybrid: report.hybrid,
            size: report.size.max(1),
            distance: report.distance_micros,
            acknowledged: self.place.version,
            version: self.place.version + u64::from(self.place.shape == Shape::Mesh),
            confirmed,
            since: cx.now(),
            attempt: join.attempt,
            told: None,
            referred: 0,
            moving: None,
        });
    }

    fn may_adopt(&self, cx: &Context) -> bool {
        let open = self.is_member() && !self.is_inland() && !cx.config().forwarders;
        open && self.place.shape == Shape::Tree
    }

    fn descends_from(&self, cx: &Context, peer: Id) -> bool {
        peer == cx.me() || self.place.path.contains(&peer)
    }

    /// The children that count against this peer's capacity. Those on its LAN cost no uplink.
    fn staying(&self) -> impl Iterator<Item = &Child> {
        self.children.iter().filter(|child| child.moving.is_none() && !self.island.has(child.id))
    }

    /// A hybrid should have no children beyond its LAN, so a parent takes more rather than pass
    /// joiners to one.
    fn has_only_hybrids(&self, cx: &Context) -> bool {
        self.staying().all(|child| child.hybrid) && self.staying().count() <= cx.config().fan_out
    }

    /// The most children that this peer keeps in a tree of members.
    fn capacity(&self, cx: &Context) -> usize {
        match (self.is_member(), self.place.is_root) {
            _ if self.is_inland() => 0,
            (true, _) => cx.config().fan_out.min(self.meter.copies(cx)).max(2),
            // With one child, a root that is no member is out of the data's way.
            (false, true) => 1,
            (false, false) => 0,
        }
    }

    fn has_room_for(&self, cx: &Context, joiner: Id) -> bool {
        // A child that is no member adopts nobody, so it must not keep a joiner out.
        let others = || self.staying().filter(|child| child.id != joiner && child.member);
        let round_trip = |peer| cx.overlay.round_trip(peer);
        let farther = |child: &Child| {
            round_trip(joiner).is_some_and(|near| {
                child.size == 1 && round_trip(child.id).is_some_and(|far| far > 2 * near)
            })
        };
        match self.place.shape {
            _ if cx.config().forwarders => true,
            Shape::Tree => {
                others().count() < self.capacity(cx)
                    || others().any(farther)
                    || self.has_only_hybrids(cx)
            }
            Shape::Star | Shape::Mesh => others().count() < 2 * cx.config().mesh,
        }
    }

    /// Tells the children beyond this peer's capacity to move, leaves and far ones first.
    fn shed(&mut self, cx: &mut Context) {
        let now = cx.now();
        for child in &mut self.children {
            child.moving.take_if(|since| *since + MOVE_PATIENCE <= now);
        }
        let excess = self.staying().count().saturating_sub(self.capacity(cx));
        let mut order: Vec<usize> = Vec::new();
        if excess > 0 && !(self.capacity(cx) > 0 && self.has_only_hybrids(cx)) {
            let stays = |child: &Child| child.moving.is_none() && !self.island.has(child.id);
            order.extend((0..self.children.len()).filter(|&index| stays(&self.children[index])));
            order.sort_by_key(|&index| {
                let child = &self.children[index];
                let round_trip = cx.overlay.round_trip(child.id).unwrap_or(Duration::MAX);
                (child.member, !child.hybrid, child.size, std::cmp::Reverse(round_trip))
            });
            order.truncate(excess);
        }
        order.iter().for_each(|&index| self.children[index].moving = Some(now));
        for index in order {
            let candidates = self.refer(CANDIDATES).map(|child| child.contact.encode()).collect();
            let child = &self.children[index];
            cx.send(child.id, Body::Move(Move { attempt: child.attempt, candidates }));
        }
    }

    /// Picks the children with the smallest subtrees, which keeps the tree shallow.
    fn refer(&mut self, count: usize) -> impl Iterator<Item = &Child> {
        let others = self.staying().any(|child| child.member && !child.hybrid);
        let open = |child: &&mut Child| {
            let inland = self.island.has(child.id) || child.hybrid && others;
            child.moving.is_none() && child.member && !inland
        };
        let mut children: Vec<&mut Child> = self.children.iter_mut().filter(open).collect();
        children.sort_by_key(|child| {
            u64::from(child.size) * CANDIDATES as u64 + u64::from(child.referred)
        });
        children.into_iter().take(count).map(move |child| {
            child.referred = child.referred.saturating_add((CANDIDATES / count) as u32);
            &*child
        })
    }
}
