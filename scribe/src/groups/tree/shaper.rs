//! The root's choice of shape, and when it may confirm a newcomer.
//!
//! In a mesh each member sends to its own copy of the roster, so a newcomer is safe only once all
//! have acknowledged a version that names it. The way between mesh and tree leads through the
//! star, so that nobody uses a roster while anybody adopts.

use std::time::Duration;

use palmier_overlay::{Contact, Id};
use palmier_proto::scribe::{Adopt, Shape};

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

#[derive(Default)]
pub(super) struct Shaper {
    /// If the root has subscribed: the version that first named it.
    own_version: u64,
    /// The version at which the present shape began.
    shaped: u64,
}

/// What the root shapes, and what it goes by.
pub(super) struct Shaped<'a> {
    pub(super) place: &'a mut Place,
    pub(super) children: &'a mut Children,
    pub(super) mesh: &'a mut Mesh,
    /// How many copies of the group's traffic its upload budget allows.
    pub(super) copies: usize,
}

impl Shaper {
    pub(super) fn start(&mut self, cx: &mut Context, group: &mut Shaped) {
        self.own_version = 0;
        group.children.forget_versions();
        let alone = group.children.iter().len() == 0;
        self.change_shape(cx, group, if alone { Shape::Mesh } else { Shape::Star });
    }

    pub(super) fn settle(&mut self, cx: &mut Context, group: &mut Shaped) {
        if group.place.membership == Membership::Asked {
            self.own_version = group.place.version + u64::from(group.place.shape == Shape::Mesh);
        }
        let mesh_limit = cx.config().mesh.min(group.copies.max(2));
        while let Some(shape) = group.next_shape(cx, mesh_limit) {
            self.change_shape(cx, group, shape);
        }
        let deep = group.place.shape == Shape::Tree || group.size() > mesh_limit;
        let limit = if deep { group.depth_limit(cx) } else { 1 };
        group.place.revision += u64::from(group.place.depth_limit != limit);
        group.place.depth_limit = limit;
        if group.place.shape == Shape::Mesh {
            self.update_roster(cx, group);
        }
        self.confirm(cx, group);
    }

    /// Adds the roster to an adoption, with the contacts that are new since the version `told`.
    pub(super) fn write_roster(
        &self,
        mesh: &Mesh,
        all: &Children,
        told: Option<u64>,
        to: &mut Adopt,
    ) {
        let is_news = |peer: &&Contact| {
            let child = all.iter().find(|child| child.id == peer.id());
            let named = child.map_or(self.own_version, |child| child.version);
            told.is_none_or(|told| told < named.max(self.shaped))
        };
        to.roster = mesh.listed().map(|peer| peer.id().into()).collect();
        to.contacts = mesh.listed().filter(is_news).map(Contact::encode).collect();
        to.hub = mesh.hub().map(Into::into);
    }

    fn change_shape(&mut self, cx: &Context, group: &mut Shaped, shape: Shape) {
        tracing::debug!(group = %cx.key, ?shape, size = group.size(), "changed shape");
        group.place.shape = shape;
        group.mesh.set_roster(cx, Vec::new(), None, true);
        group.raise_version(cx);
        self.shaped = group.place.version;
    }

    fn update_roster(&self, cx: &mut Context, group: &mut Shaped) {
        let versions = group.children.iter().map(|child| child.version);
        let named = versions.chain([self.own_version]).all(|it| it <= group.place.version);
        if named && group.mesh.listed().map(Contact::id).eq(group.members(cx).map(Contact::id)) {
            return;
        }
        if group.children.iter().len() <= 1 || cx.is_due(group.place.changed + ROSTER_SPACING) {
            group.raise_version(cx);
        }
    }

    fn confirm(&self, cx: &mut Context, Shaped { place, children, .. }: &mut Shaped) {
        let now = cx.now();
        // A child with children may be an old root, whose members still use its roster.
        let knows =
            |it: &Child, version| it.acknowledged >= version && (it.size == 1 || it.gateway);
        let is_known = |peer: Id, version: u64| {
            let others_know = || children.iter().all(|it| it.id == peer || knows(it, version));
            place.shape == Shape::Tree || version <= place.version && others_know()
        };
        let waiting = children.iter().filter(|child| !child.confirmed);
        let ready = waiting.filter(|it| it.since + PATIENCE <= now || is_known(it.id, it.version));
        let ready = Vec::from_iter(ready.map(|child| child.id));
        place.confirmed = place.changed + PATIENCE <= now || is_known(cx.me(), self.own_version);
        children.confirm(&ready);
        let waiting = !place.confirmed || children.iter().any(|child| !child.confirmed);
        if waiting || place.shape == Shape::Star {
            cx.wake_at(now + LATE);
            let late = children.iter().filter(|child| child.acknowledged < place.version);
            for child in late.filter(|_| place.changed + LATE <= now) {
                cx.overlay.probe(child.id, LATE);
            }
        }
    }
}

impl Shaped<'_> {
    fn size(&self) -> usize {
        (self.children.size() as usize).saturating_add(self.place.is_member().into())
    }

    fn members<'a>(&'a self, cx: &'a Context) -> impl Iterator<Item = &'a Contact> {
        let me = self.place.is_member().then(|| cx.overlay.contact());
        self.children.iter().map(|child| &child.contact).chain(me)
    }

    fn next_shape(&self, cx: &Context, limit: usize) -> Option<Shape> {
        let Self { place, children, .. } = self;
        let flat = children.iter().all(|it| it.size == 1 && it.member) && !children.is_gateway();
        let acknowledged = children.iter().all(|child| child.acknowledged >= place.version)
            || place.changed + PATIENCE <= cx.now();
        match place.shape {
            Shape::Mesh if self.size() > limit || !flat => Some(Shape::Star),
            Shape::Star if acknowledged && self.size() > limit => Some(Shape::Tree),
            Shape::Star if acknowledged && flat => Some(Shape::Mesh),
            // Well below the limit, or a group at the limit would change shape all the time.
            Shape::Tree if self.size() <= limit * 3 / 4 => Some(Shape::Star),
            _ => None,
        }
    }

    /// The depth that a tree of this size should keep to. It falls later than it rises.
    fn depth_limit(&self, cx: &Context) -> u32 {
        let fan_out = cx.config().fan_out.min(self.copies).max(4);
        let limit = self.size().max(1).ilog(fan_out / 2) + 2;
        if self.place.depth_limit == limit + 1 { limit + 1 } else { limit }
    }

    /// Starts a version, which in a mesh names the present members.
    fn raise_version(&mut self, cx: &Context) {
        self.place.version += 1;
        self.place.changed = cx.now();
        if self.place.shape == Shape::Mesh {
            let roster = Vec::from_iter(self.members(cx).cloned());
            // The hub stays while it can. Otherwise it is the member that is nearest to other peers.
            let present = self.mesh.hub().filter(|&hub| roster.iter().any(|it| it.id() == hub));
            let best = self.children.iter().min_by_key(|it| it.distance).map(|it| it.id);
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
        let (mut bench, mut shaper) = (Bench::new(), Shaper::default());
        let contacts = Vec::from_iter((1..5).map(|peer| bench.contact(peer)));
        let (place, children, mesh) =
            (&mut <_>::default(), &mut <_>::default(), &mut <_>::default());
        let group = &mut Shaped { place, children, mesh, copies: usize::MAX };
        let report = Report { member: true, size: 1, version: u64::MAX, ..Report::default() };
        let join = Join { report: Some(report), ..Join::default() };
        bench.with(|cx| shaper.start(cx, group));
        let states = contacts.iter().map(|contact| {
            bench.pass(200);
            bench.with(|cx| {
                group.children.adopt(cx, contact.clone(), &join, group.place);
                shaper.settle(cx, group);
            });
            let confirmed = group.children.iter().filter(|child| child.confirmed).count();
            (group.place.shape, group.mesh.listed().count(), confirmed)
        });
        let expected =
            [(Shape::Mesh, 1, 1), (Shape::Mesh, 2, 1), (Shape::Mesh, 3, 1), (Shape::Star, 0, 1)];
        assert_eq!(Vec::from_iter(states), expected);
        bench.with(|cx| {
            for contact in &contacts {
                assert_eq!(group.place.shape, Shape::Star);
                group.children.on_report(cx, contact.id(), report, group.place.version);
                shaper.settle(cx, group);
            }
        });
        assert!(group.place.shape == Shape::Tree && group.children.iter().all(|it| it.confirmed));
    }
}
