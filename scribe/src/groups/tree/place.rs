//! A peer's place in the tree: its subscription, and what the root decides and parents pass down.

use std::time::Duration;

use palmier_overlay::{Contact, Id, Time};
use palmier_proto::scribe::{Adopt, Shape};

use crate::{Event, context::Context};

/// A path of this length is taken for a loop.
const MAX_DEPTH: usize = 64;
/// How long a star must last before peers move to the root. It may be on its way to a tree.
const STAR_PATIENCE: Duration = Duration::from_millis(800);
/// How long a leaf puts up with a place that is too deep.
const DEPTH_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Membership {
    #[default]
    None,
    /// Subscribed, and not yet in the tree.
    Asked,
    /// In the tree, and not yet known to every sender.
    Placed,
    Confirmed,
}

#[derive(Default)]
pub(crate) struct Place {
    pub(super) membership: Membership,
    pub(super) is_root: bool,
    pub(super) root: Option<Contact>,
    /// The parent is a root with no use for ordinary updates.
    pub(super) pruned: bool,
    /// Every sender reaches this peer.
    pub(super) confirmed: bool,
    pub(super) shape: Shape,
    pub(crate) note: u32,
    pub(super) depth_limit: u32,
    /// The root's count of changes to the shape and the roster.
    pub(super) version: u64,
    /// At the root: the version that first named it as a member, and the one that began the shape.
    pub(super) own_version: u64,
    pub(super) shape_version: u64,
    /// At the root: since when the tree has been small enough for a mesh, until it is one.
    pub(super) small_since: Option<Time>,
    /// When the shape last changed or, at the root, the version.
    pub(super) changed: Time,
    /// Rises whenever the children must be told anew.
    pub(super) revision: u64,
    /// From the root down to the parent.
    path: Vec<Id>,
}

pub(super) fn is_loop(cx: &Context, adopt: &Adopt) -> bool {
    adopt.path.len() >= MAX_DEPTH || adopt.path.contains(&cx.me().into())
}

impl Place {
    pub(super) fn is_member(&self) -> bool {
        self.membership != Membership::None
    }

    /// Whether this peer has subscribed, and has had a place in the tree since.
    pub(crate) fn is_placed(&self) -> bool {
        self.membership >= Membership::Placed
    }

    pub(crate) fn set_member(&mut self, member: bool) {
        self.membership = if member { Membership::Asked } else { Membership::None };
    }

    /// Whether adopting `peer` would make a loop.
    pub(super) fn is_below(&self, cx: &Context, peer: Id) -> bool {
        peer == cx.me() || self.path.contains(&peer)
    }

    /// Whether a child of this peer could have no children within the limit.
    pub(super) fn is_deep(&self) -> bool {
        !self.path.is_empty() && self.path.len() as u32 + 2 > self.depth_limit
    }

    /// The hops from the root to a child of this peer.
    pub(super) fn child_depth(&self) -> u32 {
        self.path.len() as u32 + 1
    }

    /// When a peer that got its parent at `adopted` should look for a place nearer to the root.
    pub(super) fn time_to_rise(&self, adopted: Time, is_leaf: bool) -> Time {
        match self.shape {
            _ if self.depth_limit == 0 || self.path.len() as u32 <= self.depth_limit => Time::NEVER,
            Shape::Star | Shape::Mesh => self.changed + STAR_PATIENCE,
            Shape::Tree if is_leaf => adopted + DEPTH_PATIENCE,
            Shape::Tree => Time::NEVER,
        }
    }

    /// Takes the place that a parent has given this peer.
    pub(super) fn take(&mut self, cx: &mut Context, adopt: &Adopt) {
        if self.shape != adopt.shape() {
            self.changed = cx.now();
        }
        let path = Vec::from_iter(adopt.path.iter().copied().map(Id::from));
        let given = (path, adopt.shape(), adopt.confirmed, adopt.depth_limit);
        if given != (self.path.clone(), self.shape, self.confirmed, self.depth_limit) {
            self.revision += 1;
        }
        (self.path, self.shape, self.confirmed, self.depth_limit) = given;
        (self.version, self.pruned) = (adopt.version, adopt.prune);
        self.set_note(cx, adopt.note);
    }

    /// What every child is told.
    pub(super) fn give(&self, me: Id) -> Adopt {
        // A roster is of use to the root's own children alone.
        let shape =
            if self.shape == Shape::Mesh && !self.is_root { Shape::Star } else { self.shape };
        Adopt {
            root: self.root.as_ref().map(Contact::encode).unwrap_or_default(),
            path: self.path.iter().copied().chain([me]).map(Into::into).collect(),
            shape: shape.into(),
            depth_limit: self.depth_limit,
            note: self.note,
            ..Adopt::default()
        }
    }

    pub(super) fn become_root(&mut self, cx: &mut Context) {
        (self.is_root, self.pruned) = (true, false);
        self.path.clear();
        self.revision += 1;
        self.set_note(cx, 0);
    }

    pub(crate) fn set_note(&mut self, cx: &mut Context, note: u32) {
        if std::mem::replace(&mut self.note, note) != note {
            self.announce(cx, Event::Noted { group: cx.key });
        }
    }

    /// Has the children told of a change, and the program too once it is subscribed.
    pub(super) fn announce(&mut self, cx: &mut Context, event: Event) {
        self.revision += 1;
        if self.membership == Membership::Confirmed {
            cx.emit(event);
        }
    }

    /// This peer has left the tree.
    pub(super) fn clear(&mut self) {
        (self.confirmed, self.root, self.shape) = (false, None, Shape::Tree);
        self.path.clear();
    }
}
