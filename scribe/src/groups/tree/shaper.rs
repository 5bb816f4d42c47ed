//! The root's choice of shape, and when it may confirm a newcomer.
//!
//! In a mesh each member sends to its own copy of the roster, so a newcomer is safe only once all
//! have acknowledged a version that names it. The way between mesh and tree leads through the
//! star, so that nobody uses a roster while anybody adopts.

use std::time::Duration;

use palmier_overlay::{Contact, Id};
use palmier_proto::scribe::Shape;

use super::{
    children::{Child, Children},
    mesh::Mesh,
    place::{Membership, Place},
};
use crate::context::Context;

/// The least time between two rosters, so that a rush of joins shares them.
const ROSTER_SPACING: Duration = Duration::from_millis(100);
/// A child whose acknowledgement is this late is probed.
const LATE: Duration = Duration::from_millis(400);
/// After this long, nobody waits for it any more.
const PATIENCE: Duration = Duration::from_secs(4);
/// Until the sizes of the subtrees have reached the root, a peer that moves is counted twice or not
/// at all. A change of shape moves many, and must not undo itself by that.
const COUNTING: Duration = Duration::from_secs(4);

/// What the root shapes, and what it goes by.
pub(super) struct Shaper<'a> {
    pub(super) place: &'a mut Place,
    pub(super) children: &'a mut Children,
    pub(super) mesh: &'a mut Mesh,
    /// How many copies of the group's traffic its uplink allows, and how many children in a tree.
    pub(super) copies: usize,
    pub(super) fan_out: usize,
}

impl Shaper<'_> {
    pub(super) fn start(&mut self, cx: &Context) {
        (self.place.own_version, self.place.small_since) = (0, None);
        self.children.forget_versions();
        let alone = self.children.iter().len() == 0;
        self.change_shape(cx, if alone { Shape::Mesh } else { Shape::Star });
    }

    pub(super) fn settle(&mut self, cx: &mut Context) {
        if self.place.membership == Membership::Asked {
            self.place.own_version =
                self.place.version + u64::from(self.place.shape == Shape::Mesh);
        }
        let mesh_limit = cx.config().mesh.min(self.copies.max(2));
        if self.place.shape == Shape::Tree {
            // Well below the limit, or a group at the limit would change shape all the time.
            let small = self.size() <= mesh_limit * 3 / 4;
            self.place.small_since = small.then(|| self.place.small_since.unwrap_or(cx.now()));
        }
        while let Some(shape) = self.next_shape(cx, mesh_limit) {
            self.change_shape(cx, shape);
        }
        let deep = self.place.shape == Shape::Tree || self.exceeds(cx, mesh_limit);
        let limit = if deep { self.depth_limit() } else { 1 };
        self.place.revision += u64::from(self.place.depth_limit != limit);
        self.place.depth_limit = limit;
        if self.place.shape == Shape::Mesh {
            self.update_roster(cx);
        }
        self.confirm(cx);
    }

    fn change_shape(&mut self, cx: &Context, shape: Shape) {
        tracing::debug!(group = %cx.key, ?shape, size = self.size(), "changed shape");
        self.place.shape = shape;
        self.place.small_since.take_if(|_| shape != Shape::Star);
        self.mesh.set_roster(cx, Vec::new(), None, true);
        self.raise_version(cx);
        self.place.shape_version = self.place.version;
    }

    fn update_roster(&mut self, cx: &mut Context) {
        let versions = self.children.iter().map(|child| child.state.version);
        let named = versions.chain([self.place.own_version]).all(|it| it <= self.place.version);
        if named && self.mesh.listed().map(Contact::id).eq(self.members(cx).map(Contact::id)) {
            return;
        }
        if self.children.iter().len() <= 1 || cx.is_due(self.place.changed + ROSTER_SPACING) {
            self.raise_version(cx);
        }
    }

    fn confirm(&mut self, cx: &mut Context) {
        let Self { place, children, .. } = self;
        let now = cx.now();
        // A child with children may be an old root, whose members still use its roster.
        let knows = |it: &Child, version| {
            it.state.acknowledged >= version && (it.size == 1 || it.state.report.gateway)
        };
        let is_known = |peer: Id, version: u64| {
            let others_know = || children.iter().all(|it| it.id() == peer || knows(it, version));
            place.shape == Shape::Tree || version <= place.version && others_know()
        };
        let waiting = children.iter().filter(|child| !child.state.confirmed);
        let ready = waiting
            .filter(|it| it.state.since + PATIENCE <= now || is_known(it.id(), it.state.version));
        let ready = Vec::from_iter(ready.map(Child::id));
        place.confirmed = place.changed + PATIENCE <= now || is_known(cx.me(), place.own_version);
        children.confirm(&ready);
        let waiting = !place.confirmed || children.iter().any(|child| !child.state.confirmed);
        if waiting || place.shape == Shape::Star {
            cx.wake_at(now + LATE);
            let late = children.iter().filter(|child| child.state.acknowledged < place.version);
            for child in late.filter(|_| place.changed + LATE <= now) {
                cx.overlay.probe(child.id(), LATE);
            }
        }
    }

    fn size(&self) -> usize {
        (self.children.table.size() as usize).saturating_add(self.place.is_member().into())
    }

    /// While a former tree's members rise to the root, only those who have come are counted.
    fn exceeds(&self, cx: &Context, limit: usize) -> bool {
        let rising = self.place.small_since.is_some_and(|since| cx.now() < since + 3 * COUNTING);
        limit < if rising { self.members(cx).count() } else { self.size() }
    }

    fn members<'a>(&'a self, cx: &'a Context) -> impl Iterator<Item = &'a Contact> {
        let me = self.place.is_member().then(|| cx.overlay.contact());
        self.children.iter().map(|child| &child.contact).chain(me)
    }

    fn next_shape(&self, cx: &mut Context, limit: usize) -> Option<Shape> {
        let Self { place, children, .. } = self;
        let flat = children.iter().all(|it| it.size == 1 && it.state.report.member)
            && !children.table.is_gateway();
        let acknowledged = children.iter().all(|child| child.state.acknowledged >= place.version)
            || place.changed + PATIENCE <= cx.now();
        match place.shape {
            Shape::Mesh if self.size() > limit || !flat => Some(Shape::Star),
            Shape::Star if acknowledged && self.exceeds(cx, limit) => Some(Shape::Tree),
            Shape::Star if acknowledged && flat => Some(Shape::Mesh),
            Shape::Tree if cx.is_due(place.small_since? + COUNTING) => Some(Shape::Star),
            _ => None,
        }
    }

    /// The depth that a tree of this size should keep to. It falls later than it rises.
    fn depth_limit(&self) -> u32 {
        // A root with one child adds a level that holds nobody else.
        let levels = self.size().max(1).ilog(self.fan_out.max(4) / 2);
        let limit = levels + if self.fan_out < 2 { 3 } else { 2 };
        if self.place.depth_limit == limit + 1 { limit + 1 } else { limit }
    }

    /// Starts a version, which in a mesh names the present members.
    fn raise_version(&mut self, cx: &Context) {
        self.place.version += 1;
        self.place.changed = cx.now();
        if self.place.shape == Shape::Mesh {
            let roster = Vec::from_iter(self.members(cx).cloned());
            // The hub stays while it can. Otherwise it is the member nearest to other peers.
            let present = self.mesh.hub.filter(|&hub| roster.iter().any(|it| it.id() == hub));
            let best = self
                .children
                .iter()
                .min_by_key(|it| it.state.report.distance_micros)
                .map(Child::id);
            let hub = present.or(best).filter(|_| !cx.config().gather.is_zero());
            self.mesh.set_roster(cx, roster, hub, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use palmier_proto::scribe::{Join, Report};

    use super::*;
    use crate::tests::Bench;

    #[test]
    fn a_mesh_that_outgrows_its_limit_is_a_star_until_all_have_acknowledged_that() {
        let mut bench = Bench::new();
        let contacts = Vec::from_iter((1..5).map(|peer| bench.contact(peer)));
        let (place, children, mesh) =
            (&mut <_>::default(), &mut <_>::default(), &mut <_>::default());
        let group = &mut Shaper { place, children, mesh, copies: usize::MAX, fan_out: 2 };
        let report = Report { member: true, size: 1, version: u64::MAX, ..Report::default() };
        let join = Join { report: Some(report), ..Join::default() };
        bench.with(|cx| group.start(cx));
        let states = contacts.iter().map(|contact| {
            bench.pass(200);
            bench.with(|cx| {
                group.children.adopt(cx, contact.clone(), &join, group.place);
                group.settle(cx);
            });
            let confirmed = group.children.iter().filter(|child| child.state.confirmed).count();
            (group.place.shape, group.mesh.listed().count(), confirmed)
        });
        let expected =
            [(Shape::Mesh, 1, 1), (Shape::Mesh, 2, 1), (Shape::Mesh, 3, 1), (Shape::Star, 0, 1)];
        assert_eq!(Vec::from_iter(states), expected);
        bench.with(|cx| {
            for contact in &contacts {
                assert_eq!(group.place.shape, Shape::Star);
                group.children.on_report(cx, contact.id(), report, group.place.version);
                group.settle(cx);
            }
        });
        assert!(
            group.place.shape == Shape::Tree && group.children.iter().all(|it| it.state.confirmed)
        );
    }
}
