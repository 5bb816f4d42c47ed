//! The root's choice of shape, and when it may confirm a newcomer.
//!
//! In a mesh each member sends to its own copy of the roster, so a newcomer is safe only once all
//! have acknowledged a version that names it. The way between mesh and tree leads through the
//! star, so that nobody uses a roster while anybody adopts.

use std::time::Duration;

use palmier_overlay::{Contact, Id};
use palmier_proto::scribe::Shape;

use super::Child;
use crate::{
    context::Context,
    group::{Group, Membership},
};

/// The least time between two rosters, so that a rush of joins shares them.
const ROSTER_SPACING: Duration = Duration::from_millis(100);
/// A child whose acknowledgement is this late is probed.
const LATE: Duration = Duration::from_millis(400);
/// After this long, nobody waits for it any more.
const PATIENCE: Duration = Duration::from_secs(4);

impl Group {
    pub(super) fn start_shaping(&mut self, cx: &mut Context) {
        self.place.own_version = 0;
        for child in &mut self.children {
            (child.acknowledged, child.version, child.confirmed) = (0, 0, true);
        }
        self.change_shape(cx, if self.children.is_empty() { Shape::Mesh } else { Shape::Star });
    }

    pub(crate) fn reshape(&mut self, cx: &mut Context) {
        if cx.config().forwarders {
            self.place.confirmed = true;
            return;
        }
        if self.membership == Membership::Asked {
            self.place.own_version =
                self.place.version + u64::from(self.place.shape == Shape::Mesh);
        }
        while let Some(shape) = self.next_shape(cx) {
            self.change_shape(cx, shape);
        }
        match self.place.shape {
            Shape::Mesh => {
                self.set_depth_limit(1);
                self.update_roster(cx);
            }
            Shape::Tree => self.update_depth_limit(cx),
            Shape::Star if self.size() > self.mesh_limit(cx) => self.update_depth_limit(cx),
            Shape::Star => self.set_depth_limit(1),
        }
        self.confirm(cx);
    }

    fn size(&self) -> usize {
        let below: usize = self.children.iter().map(|child| child.size as usize).sum();
        below + usize::from(self.is_member())
    }

    fn mesh_limit(&self, cx: &Context) -> usize {
        cx.config().mesh.min(self.meter.copies(cx).max(2))
    }

    fn next_shape(&self, cx: &Context) -> Option<Shape> {
        let limit = self.mesh_limit(cx);
        let flat =
            self.children.iter().all(|child| child.size == 1 && child.member) && !self.is_hybrid();
        let acknowledged = self.children.iter().all(|c| c.acknowledged >= self.place.version)
            || self.place.changed + PATIENCE <= cx.now();
        match self.place.shape {
            Shape::Mesh if self.size() > limit || !flat => Some(Shape::Star),
            Shape::Star if acknowledged && self.size() > limit => Some(Shape::Tree),
            Shape::Star if acknowledged && flat => Some(Shape::Mesh),
            // Well below the limit, or a group at the limit would change shape all the time.
            Shape::Tree if self.size() <= limit * 3 / 4 => Some(Shape::Star),
            _ => None,
        }
    }

    fn change_shape(&mut self, cx: &mut Context, shape: Shape) {
        tracing::debug!(group = %cx.key, ?shape, size = self.size(), "changed shape");
        self.place.shape = shape;
        self.mesh.set_roster(cx, Vec::new(), None, true);
        if shape == Shape::Mesh {
            self.list_members(cx);
        }
        self.raise_version(cx);
        self.place.shaped = self.place.version;
    }

    fn raise_version(&mut self, cx: &Context) {
        self.place.version += 1;
        self.place.revision += 1;
        self.place.changed = cx.now();
    }

    fn members<'a>(&'a self, cx: &'a Context) -> impl Iterator<Item = &'a Contact> {
        let me = self.is_member().then(|| cx.overlay.contact());
        self.children.iter().map(|child| &child.contact).chain(me)
    }

    fn update_roster(&mut self, cx: &mut Context) {
        let versions = self.children.iter().map(|child| child.version);
        let named = versions.chain([self.place.own_version]).all(|v| v <= self.place.version);
        if named && self.mesh.lists(self.members(cx)) {
            return;
        }
        if cx.now() < self.place.changed + ROSTER_SPACING && self.children.len() > 1 {
            return self.alarm.set(self.place.changed + ROSTER_SPACING);
        }
        self.list_members(cx);
        self.raise_version(cx);
    }

    fn list_members(&mut self, cx: &Context) {
        let roster: Vec<Contact> = self.members(cx).cloned().collect();
        let hub = self.choose_hub(cx, &roster);
        self.mesh.set_roster(cx, roster, hub, false);
    }

    /// The hub stays while it can. Otherwise it is the member that is nearest to other peers.
    fn choose_hub(&self, cx: &Context, roster: &[Contact]) -> Option<Id> {
        let present = self.mesh.hub().filter(|&hub| roster.iter().any(|peer| peer.id() == hub));
        let best = self.children.iter().min_by_key(|child| child.distance).map(|child| child.id);
        present.or(best).filter(|_| !cx.config().gather.is_zero())
    }

    fn update_depth_limit(&mut self, cx: &Context) {
        let fan_out = cx.config().fan_out.min(self.meter.copies(cx)).max(4);
        let limit = self.size().max(1).ilog(fan_out / 2) + 2;
        if !(limit..=limit + 1).contains(&self.place.depth_limit) {
            self.set_depth_limit(limit);
        }
    }

    fn set_depth_limit(&mut self, limit: u32) {
        self.place.revision += u64::from(self.place.depth_limit != limit);
        self.place.depth_limit = limit;
    }

    fn confirm(&mut self, cx: &mut Context) {
        let (now, shape) = (cx.now(), self.place.shape);
        // A child with children may be an old root, whose members still use its roster.
        let knows = |child: &Child, version| {
            child.acknowledged >= version && (child.size == 1 || child.hybrid)
        };
        let latest = self.place.version;
        let known = |children: &[Child], peer: Id, version: u64| {
            let others_know = || children.iter().all(|c| c.id == peer || knows(c, version));
            shape == Shape::Tree || version <= latest && others_know()
        };
        let overdue = self.place.changed + PATIENCE <= now;
        self.place.confirmed = overdue || known(&self.children, cx.me(), self.place.own_version);
        for index in 0..self.children.len() {
            let Child { id, version, since, confirmed, .. } = self.children[index];
            self.children[index].confirmed =
                confirmed || since + PATIENCE <= now || known(&self.children, id, version);
        }
        let waiting = !self.place.confirmed || self.children.iter().any(|child| !child.confirmed);
        if waiting || shape == Shape::Star {
            self.alarm.set(now + LATE);
            let late = self.children.iter().filter(|c| c.acknowledged < self.place.version);
            for child in late.filter(|_| self.place.changed + LATE <= now) {
                cx.overlay.probe(child.id, LATE);
            }
        }
    }
}
