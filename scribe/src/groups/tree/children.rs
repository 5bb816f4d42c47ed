//! A group's children: when there is room for one more, and what they are told.

use palmier_overlay::{Contact, Id, Time};
use palmier_proto::scribe::{Adopt, Head, Join, Redirect, Report, Shape, message::Body};

use super::{mesh::Mesh, place::Place};
use crate::{
    Config,
    admission::{self, Fitness, Kind, PushDown},
    context::Context,
};

pub(super) type Child = admission::Child<Member>;

/// What a child was last sent.
#[derive(Clone, Copy, PartialEq)]
struct Told {
    revision: u64,
    version: u64,
    confirmed: bool,
    prune: bool,
}

/// What a parent knows of a child in a group.
pub(super) struct Member {
    pub(super) report: Report,
    /// The version that it has acknowledged, and the one that first named it.
    pub(super) acknowledged: u64,
    pub(super) version: u64,
    pub(super) confirmed: bool,
    pub(super) since: Time,
    told: Option<Told>,
}

impl Kind for Member {
    const CANDIDATES: usize = 4;

    fn batch(_: &Config) -> usize {
        1
    }

    fn fitness(&self) -> Fitness {
        match self.report {
            Report { member: false, .. } => Fitness::Unable,
            Report { gateway: true, .. } | Report { thin: true, .. } => Fitness::Reluctant,
            _ => Fitness::Able,
        }
    }
}

#[derive(Default)]
pub(super) struct Children {
    pub(super) table: admission::Children<Member>,
}

impl Children {
    pub(super) fn iter(&self) -> std::slice::Iter<'_, Child> {
        self.table.iter()
    }

    pub(super) fn confirm(&mut self, peers: &[Id]) {
        self.table
            .iter_mut()
            .for_each(|child| child.state.confirmed |= peers.contains(&child.id()));
    }

    /// This peer has become the root, and the versions of the old one mean nothing.
    pub(super) fn forget_versions(&mut self) {
        for Child { state, .. } in self.table.iter_mut() {
            (state.acknowledged, state.version, state.confirmed) = (0, 0, true);
        }
    }

    /// Whether a peer could be adopted without sending another away.
    pub(super) fn has_free_place(&self, id: Id, capacity: usize) -> bool {
        self.others(id).count() < capacity
    }

    pub(super) fn has_room_for(
        &self,
        cx: &Context,
        (id, report): (Id, Report),
        shape: Shape,
        capacity: usize,
    ) -> bool {
        let round_trip = |peer| cx.overlay.round_trip(peer);
        let farther = |child: &Child| {
            round_trip(id).is_some_and(|near| {
                child.size == 1 && round_trip(child.id()).is_some_and(|far| far > 2 * near)
            })
        };
        let yields = |child: &Child| !report.thin && (child.state.report.thin || farther(child));
        match shape {
            _ if cx.config().forwarders => true,
            Shape::Tree => {
                self.has_free_place(id, capacity)
                    || self.others(id).any(yields)
                    || self.are_all_gateways(cx)
            }
            Shape::Star | Shape::Mesh => self.has_free_place(id, 2 * cx.config().mesh),
        }
    }

    pub(super) fn adopt(&mut self, cx: &mut Context, contact: Contact, join: &Join, place: &Place) {
        let (report, old) = (join.report.unwrap_or_default(), self.table.find(&contact));
        let member = Member {
            report,
            acknowledged: place.version,
            version: place.version + u64::from(place.shape == Shape::Mesh),
            confirmed: old.is_some_and(|old| old.state.confirmed) || place.shape == Shape::Tree,
            since: cx.now(),
            told: None,
        };
        if let Some(child) = self.table.adopt(cx, contact, join.attempt, member) {
            child.set_size(report.size);
        }
    }

    /// A child's adoption may have gone out on a new link, since the news of a loss waits its turn.
    pub(super) fn on_lost(&mut self, cx: &mut Context, peer: Id) {
        self.table.remove(peer).iter().for_each(|child| dismiss(cx, child));
    }

    pub(super) fn dismiss_all(&mut self, cx: &mut Context) {
        self.table.remove_all().iter().for_each(|child| dismiss(cx, child));
    }

    pub(super) fn on_report(&mut self, cx: &mut Context, from: Id, report: Report, version: u64) {
        let Some(child) = self.table.get_mut(from) else {
            let redirect = Redirect { attempt: u64::MAX, ..Redirect::default() };
            return cx.send(from, Body::Redirect(redirect));
        };
        child.set_size(report.size);
        let state = &mut child.state;
        state.report = Report { distance_micros: state.report.distance_micros, ..report };
        state.acknowledged = state.acknowledged.max(report.version.min(version));
    }

    /// Sends a joiner for whom there is no room on to the children.
    pub(super) fn push_down(&mut self, cx: &mut Context, joiner: &Contact, join: &Join) {
        let again = PushDown::Redirect(Redirect { attempt: join.attempt, ..Redirect::default() });
        // A peer high in the tree cannot afford a connection to every joiner.
        let search =
            cx.overlay.is_linked(joiner.id()) || self.table.counted().all(|it| it.size == 1);
        match self
            .table
            .push_down(cx, (joiner.id(), join.attempt), search, |_| true)
            .unwrap_or(again)
        {
            PushDown::Redirect(redirect) => cx.send_to(joiner, Body::Redirect(redirect)),
            PushDown::Pass(child) => cx.send(child, Body::Join(join.clone())),
        }
    }

    /// Redirects the children beyond this peer's capacity.
    pub(super) fn offload(&mut self, cx: &mut Context, capacity: usize) {
        self.table.expire_redirects(cx.now());
        if capacity == 0 || !self.are_all_gateways(cx) {
            for (child, redirect) in self.table.offload(cx, capacity) {
                cx.send(child, Body::Redirect(redirect));
            }
        }
    }

    /// Tells each child its place, if that has changed. A new child is also told the `heads`.
    pub(super) fn inform(
        &mut self,
        cx: &mut Context,
        place: &Place,
        mesh: &Mesh,
        rate: u64,
        heads: impl Fn() -> Vec<Head>,
    ) {
        let version = if place.is_root { place.version } else { 0 };
        let only = self.iter().len() == 1;
        let prune = place.is_root && !place.is_member() && !cx.config().forwarders && only;
        let due = |child: &Child| {
            let confirmed = if place.is_root { child.state.confirmed } else { place.confirmed };
            Told { revision: place.revision, version, confirmed, prune }
        };
        for child in self.iter().filter(|child| child.state.told != Some(due(child))) {
            let (attempt, confirmed) = (child.attempt, due(child).confirmed);
            let mut adopt = Adopt { attempt, version, confirmed, prune, ..place.give(cx.me()) };
            adopt.rate = if place.shape == Shape::Tree { rate } else { 0 };
            if child.state.told.is_none() {
                adopt.heads = heads();
            }
            if place.is_root {
                let is_new = |peer: &&Contact| self.is_new_to(child, peer.id(), place);
                adopt.roster = mesh.listed().map(|peer| peer.id().into()).collect();
                adopt.contacts = mesh.listed().filter(is_new).map(Contact::encode).collect();
                adopt.hub = mesh.hub.map(Into::into);
            }
            cx.send_to(&child.contact, Body::Adopt(adopt));
        }
        self.table.iter_mut().for_each(|child| child.state.told = Some(due(child)));
    }

    /// Whether a child has yet to be sent the contact of a member of the roster.
    fn is_new_to(&self, child: &Child, member: Id, place: &Place) -> bool {
        let named = self.iter().find(|it| it.id() == member);
        let named = named.map_or(place.own_version, |it| it.state.version);
        child.state.told.is_none_or(|told| told.version < named.max(place.shape_version))
    }

    /// A child that is no member adopts nobody, so it must not keep a joiner out.
    fn others(&self, id: Id) -> impl Iterator<Item = &Child> {
        self.table.counted().filter(move |child| child.id() != id && child.state.report.member)
    }

    /// A gateway should have no children beyond its LAN, so a parent takes more rather than pass
    /// joiners to one.
    fn are_all_gateways(&self, cx: &Context) -> bool {
        self.table.counted().all(|child| child.state.report.gateway)
            && self.table.counted().count() <= cx.config().fan_out
    }
}

/// Has a former child join through the key again.
fn dismiss(cx: &mut Context, child: &Child) {
    cx.send(child.id(), Body::Redirect(Redirect { attempt: child.attempt, ..Redirect::default() }));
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
        let redirect = Body::Redirect(Redirect { attempt: 0, candidates, full: true });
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
        children.table.on_leave(bench.id(1), 0);
        children.table.on_leave(bench.id(2), 9);
        assert!(children.iter().map(Child::id).eq([2, 3].map(|peer| bench.id(peer))));
    }

    #[test]
    fn a_child_is_told_its_place_again_only_when_that_changes() {
        let (mut bench, mut place) = (Bench::new(), Place::default());
        let mut children = adopt(&mut bench, [1; 3]);
        let told = [0, 0, 5].map(|note| {
            bench.with(|cx| {
                place.set_note(cx, note);
                children.inform(cx, &place, &Mesh::default(), 0, Vec::new);
            });
            bench.pass(300);
            bench.received(1).len()
        });
        assert_eq!(told, [1, 0, 1]);
    }
}
