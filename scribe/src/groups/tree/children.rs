//! The children table: whom a parent adopts, whom it sends on, and what it tells them.

use std::{cmp::Reverse, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Contact, Id, Time};
use palmier_proto::scribe::{Adopt, Head, Join, Redirect, Report, Shape, message::Body};

use super::{mesh::Mesh, place::Place};
use crate::context::Context;

/// How many other parents a peer is offered. It measures them, and takes the nearest.
pub(super) const CANDIDATES: usize = 4;
/// How long a child that was redirected may take before it is redirected again.
const REDIRECT_PATIENCE: Duration = Duration::from_secs(4);
/// The most children in one group, whatever its shape.
const MAX_CHILDREN: usize = 4096;

/// What a child was last sent.
#[derive(Clone, Copy, PartialEq)]
struct Told {
    revision: u64,
    version: u64,
    confirmed: bool,
    prune: bool,
}

pub(super) struct Child {
    pub(super) id: Id,
    pub(super) contact: Contact,
    pub(super) member: bool,
    pub(super) gateway: bool,
    pub(super) size: u32,
    pub(super) distance: u32,
    /// The version that it has acknowledged, and the one that first named it.
    pub(super) acknowledged: u64,
    pub(super) version: u64,
    pub(super) confirmed: bool,
    pub(super) since: Time,
    /// It is a member on this peer's LAN, and so costs no uplink.
    local: bool,
    attempt: u64,
    told: Option<Told>,
    /// Peers sent its way since its last report, counted in shares of one among `CANDIDATES`.
    referred: u32,
    redirected: Option<Time>,
}

#[derive(Default)]
pub(super) struct Children(Vec<Child>);

impl Child {
    /// Whether it counts against its parent's capacity.
    fn counts(&self) -> bool {
        self.redirected.is_none() && !self.local
    }
}

impl Children {
    pub(super) fn iter(&self) -> std::slice::Iter<'_, Child> {
        self.0.iter()
    }

    pub(super) fn local(&self) -> impl Iterator<Item = Id> {
        self.iter().filter(|child| child.local).map(|child| child.id)
    }

    /// Whether members on this peer's LAN hang from it.
    pub(super) fn is_gateway(&self) -> bool {
        self.local().next().is_some()
    }

    /// How many peers are below this one.
    pub(super) fn size(&self) -> u32 {
        self.iter().fold(0, |sum, child| sum.saturating_add(child.size))
    }

    pub(super) fn mark_local(&mut self, is_local: impl Fn(Id) -> bool) {
        self.0.iter_mut().for_each(|child| child.local = is_local(child.id));
    }

    pub(super) fn confirm(&mut self, peers: &[Id]) {
        self.0.iter_mut().for_each(|child| child.confirmed |= peers.contains(&child.id));
    }

    /// This peer has become the root, and the versions of the old one mean nothing.
    pub(super) fn forget_versions(&mut self) {
        for child in &mut self.0 {
            (child.acknowledged, child.version, child.confirmed) = (0, 0, true);
        }
    }

    pub(super) fn has_room_for(&self, cx: &Context, id: Id, shape: Shape, capacity: usize) -> bool {
        // A child that is no member adopts nobody, so it must not keep a joiner out.
        let others = || self.counted().filter(|child| child.id != id && child.member);
        let round_trip = |peer| cx.overlay.round_trip(peer);
        let farther = |child: &Child| {
            round_trip(id).is_some_and(|near| {
                child.size == 1 && round_trip(child.id).is_some_and(|far| far > 2 * near)
            })
        };
        match shape {
            _ if cx.config().forwarders => true,
            Shape::Tree => {
                others().count() < capacity || others().any(farther) || self.are_all_gateways(cx)
            }
            Shape::Star | Shape::Mesh => others().count() < 2 * cx.config().mesh,
        }
    }

    pub(super) fn adopt(&mut self, cx: &mut Context, contact: Contact, join: &Join, place: &Place) {
        let (id, report) = (contact.id(), join.report.unwrap_or_default());
        let same = |child: &Child| child.contact.incarnation() == contact.incarnation();
        let old = self.iter().find(|child| child.id == id && same(child));
        // Reliable messages are queued for it from now on, even while the link opens.
        if old.is_some_and(|old| old.attempt >= join.attempt)
            || !cx.within_limit(old.is_some() || self.0.len() < MAX_CHILDREN)
            || !cx.link(&contact)
        {
            return;
        }
        let confirmed = old.is_some_and(|old| old.confirmed) || place.shape == Shape::Tree;
        self.0.retain(|child| child.id != id);
        self.0.push(Child {
            id,
            contact,
            member: report.member,
            gateway: report.gateway,
            size: report.size.max(1),
            distance: report.distance_micros,
            acknowledged: place.version,
            version: place.version + u64::from(place.shape == Shape::Mesh),
            confirmed,
            since: cx.now(),
            local: false,
            attempt: join.attempt,
            told: None,
            referred: 0,
            redirected: None,
        });
    }

    /// A child's adoption may have gone out on a new link, since the news of a loss waits its turn.
    pub(super) fn on_lost(&mut self, cx: &mut Context, peer: Id) {
        for Child { attempt, .. } in self.0.extract_if(.., |child| child.id == peer) {
            cx.send(peer, Body::Redirect(Redirect { attempt, candidates: Vec::new() }));
        }
    }

    /// Ends that very adoption. A higher attempt may be from before the peer's restart.
    pub(super) fn on_leave(&mut self, peer: Id, attempt: u64) {
        self.0.retain(|child| (child.id, child.attempt) != (peer, attempt));
    }

    pub(super) fn on_report(&mut self, cx: &mut Context, from: Id, report: Report, version: u64) {
        let Some(child) = self.0.iter_mut().find(|child| child.id == from) else {
            let redirect = Redirect { attempt: u64::MAX, candidates: Vec::new() };
            return cx.send(from, Body::Redirect(redirect));
        };
        (child.member, child.gateway) = (report.member, report.gateway);
        (child.size, child.referred) = (report.size.max(1), 0);
        child.acknowledged = child.acknowledged.max(report.version.min(version));
    }

    /// Sends a joiner for whom there is no room on to the children.
    pub(super) fn push_down(&mut self, cx: &mut Context, joiner: &Contact, join: &Join) {
        if cx.overlay.is_linked(joiner.id()) || self.counted().all(|child| child.size == 1) {
            let redirect = Redirect { attempt: join.attempt, candidates: self.candidates() };
            cx.send_to(joiner, Body::Redirect(redirect));
        } else if let Some(child) = self.refer(1).next() {
            // A peer high in the tree cannot afford a connection to every joiner.
            cx.send(child.id, Body::Join(join.clone()));
        }
    }

    /// Redirects the children beyond this peer's capacity, leaves and far ones first.
    pub(super) fn offload(&mut self, cx: &mut Context, capacity: usize) {
        for child in &mut self.0 {
            child.redirected.take_if(|since| *since + REDIRECT_PATIENCE <= cx.now());
        }
        let excess = self.counted().count().saturating_sub(capacity);
        if excess == 0 || capacity > 0 && self.are_all_gateways(cx) {
            return;
        }
        let mut order = Vec::from_iter(self.0.iter_mut().filter(|child| child.counts()));
        order.sort_by_key(|child| {
            let round_trip = cx.overlay.round_trip(child.id).unwrap_or(Duration::MAX);
            (child.member, !child.gateway, child.size, Reverse(round_trip))
        });
        order.truncate(excess);
        order.iter_mut().for_each(|child| child.redirected = Some(cx.now()));
        for (id, attempt) in Vec::from_iter(order.iter().map(|child| (child.id, child.attempt))) {
            cx.send(id, Body::Redirect(Redirect { attempt, candidates: self.candidates() }));
        }
    }

    /// Tells each child its place, if that has changed. A new child is also told the `heads`.
    pub(super) fn inform(
        &mut self,
        cx: &mut Context,
        place: &Place,
        mesh: &Mesh,
        heads: impl Fn() -> Vec<Head>,
    ) {
        let version = if place.is_root { place.version } else { 0 };
        let prune =
            place.is_root && !place.is_member() && !cx.config().forwarders && self.0.len() == 1;
        for index in 0..self.0.len() {
            let child @ &Child { attempt, .. } = &self.0[index];
            let confirmed = if place.is_root { child.confirmed } else { place.confirmed };
            let told = Some(Told { revision: place.revision, version, confirmed, prune });
            if child.told == told {
                continue;
            }
            let mut adopt = Adopt { attempt, version, confirmed, prune, ..place.give(cx.me()) };
            if child.told.is_none() {
                adopt.heads = heads();
            }
            if place.is_root {
                let is_new = |peer: &&Contact| self.is_new_to(child, peer.id(), place);
                adopt.roster = mesh.listed().map(|peer| peer.id().into()).collect();
                adopt.contacts = mesh.listed().filter(is_new).map(Contact::encode).collect();
                adopt.hub = mesh.hub.map(Into::into);
            }
            cx.send_to(&child.contact, Body::Adopt(adopt));
            self.0[index].told = told;
        }
    }

    /// Whether a child has yet to be sent the contact of a member of the roster.
    fn is_new_to(&self, child: &Child, member: Id, place: &Place) -> bool {
        let named =
            self.iter().find(|it| it.id == member).map_or(place.own_version, |it| it.version);
        child.told.is_none_or(|told| told.version < named.max(place.shape_version))
    }

    fn counted(&self) -> impl Iterator<Item = &Child> {
        self.iter().filter(|child| child.counts())
    }

    /// A gateway should have no children beyond its LAN, so a parent takes more rather than pass
    /// joiners to one.
    fn are_all_gateways(&self, cx: &Context) -> bool {
        self.counted().all(|child| child.gateway) && self.counted().count() <= cx.config().fan_out
    }

    fn candidates(&mut self) -> Vec<Bytes> {
        self.refer(CANDIDATES).map(|child| child.contact.encode()).collect()
    }

    /// Picks the children with the smallest subtrees, which keeps the tree shallow.
    fn refer(&mut self, count: usize) -> impl Iterator<Item = &Child> {
        let others = self.counted().any(|child| child.member && !child.gateway);
        let open =
            |child: &&mut Child| child.counts() && child.member && !(child.gateway && others);
        let mut children = Vec::from_iter(self.0.iter_mut().filter(open));
        children.sort_by_key(|it| u64::from(it.size) * CANDIDATES as u64 + u64::from(it.referred));
        children.into_iter().take(count).map(move |child| {
            child.referred = child.referred.saturating_add((CANDIDATES / count) as u32);
            &*child
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::Bench;

    fn adopt(bench: &mut Bench, sizes: [u32; 3]) -> Children {
        let mut children = Children::default();
        for (peer, size) in (1..).zip(sizes) {
            let report = Some(Report { member: true, size, ..Report::default() });
            let (contact, join) = (bench.contact(peer), Join { report, ..Join::default() });
            bench.with(|cx| children.adopt(cx, contact, &join, &Place::default()));
        }
        children
    }

    #[test]
    fn a_leaf_is_offloaded_first_and_to_the_smallest_subtree_first() {
        let mut bench = Bench::new();
        let mut children = adopt(&mut bench, [9, 1, 4]);
        (0..2).for_each(|_| bench.with(|cx| children.offload(cx, 2)));
        bench.pass(300);
        let candidates = [3, 1].map(|peer| bench.contact(peer).encode()).into();
        let redirect = Body::Redirect(Redirect { attempt: 0, candidates });
        assert_eq!([1, 2, 3].map(|peer| bench.received(peer)), [vec![], vec![redirect], vec![]]);
    }

    #[test]
    fn a_lost_child_that_is_linked_again_is_sent_away() {
        let mut bench = Bench::new();
        let (mut children, lost) = (adopt(&mut bench, [9, 1, 4]), bench.id(2));
        bench.with(|cx| children.on_lost(cx, lost));
        bench.pass(300);
        let redirect = Body::Redirect(Redirect::default());
        assert_eq!([1, 2, 3].map(|peer| bench.received(peer)), [vec![], vec![redirect], vec![]]);
    }

    #[test]
    fn a_leave_ends_only_the_adoption_that_it_names() {
        let mut bench = Bench::new();
        let mut children = adopt(&mut bench, [1; 3]);
        children.on_leave(bench.id(1), 0);
        children.on_leave(bench.id(2), 9);
        assert!(children.iter().map(|child| child.id).eq([2, 3].map(|peer| bench.id(peer))));
    }

    #[test]
    fn a_child_is_told_its_place_again_only_when_that_changes() {
        let (mut bench, mut place) = (Bench::new(), Place::default());
        let mut children = adopt(&mut bench, [1; 3]);
        let told = [0, 0, 5].map(|note| {
            bench.with(|cx| {
                place.set_note(cx, note);
                children.inform(cx, &place, &Mesh::default(), Vec::new);
            });
            bench.pass(300);
            bench.received(1).len()
        });
        assert_eq!(told, [1, 0, 1]);
    }
}
