//! A peer's contact with the root of a zone's tree, which shows when it may have missed events.
//!
//! It is out of touch while it has no way to the root. In a partition each side has a root, and the
//! side that loses its own learns from the other's age how long the two were apart. If a third
//! peer takes over from both, it names the older to all.

use std::time::Duration;

use palmier_overlay::{Id, SharedTime};

use crate::events::{Context, memory::MEMORY};

/// A silent peer is suspected within a heartbeat and this.
const SUSPICION: Duration = Duration::from_secs(1);
const MAX_ROOTS: usize = 16;

/// A root and the oldest that it has taken over from, each by the time when it began, or zero.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Succession {
    pub(super) rooted: SharedTime,
    pub(super) former: SharedTime,
}

impl Succession {
    /// Whether it is of the same root as another, and reaches further back.
    pub(super) fn extends(self, other: Self) -> bool {
        self.rooted == other.rooted
            && self.former != SharedTime::ZERO
            && (other.former == SharedTime::ZERO || self.former < other.former)
    }
}

#[derive(Default)]
pub(super) struct RootWatch {
    parent: Option<Id>,
    is_root: bool,
    pub(super) root: Succession,
    /// When this peer came to that root, if the root was new then.
    came: Option<SharedTime>,
    /// This peer's first root and its latest, the oldest first: each one's `rooted`, and since when
    /// it was this peer's.
    roots: Vec<(SharedTime, SharedTime)>,
    /// Since when it has been out of touch, if it is.
    pub(super) detached: Option<SharedTime>,
}

impl RootWatch {
    /// Takes this peer's place, and what its parent has said of the root. Returns since when it was
    /// out of touch, if that has just ended and was too long.
    pub(super) fn follow(
        &mut self,
        cx: &Context,
        (is_root, parent): (bool, Option<Id>),
        told: Option<SharedTime>,
    ) -> Option<SharedTime> {
        let now = cx.clock();
        if std::mem::replace(&mut self.parent, parent).is_some_and(|it| !cx.overlay.is_linked(it)) {
            self.detached.get_or_insert(now - cx.overlay.config().heartbeat - SUSPICION);
        }
        let rooted = match (is_root, std::mem::replace(&mut self.is_root, is_root)) {
            (true, true) => Some(self.root.rooted),
            (true, false) => Some(self.detached.unwrap_or(now).max(SharedTime::from_micros(1))),
            (false, _) => told.filter(|_| parent.is_some_and(|it| cx.overlay.is_linked(it))),
        };
        let Some(rooted) = rooted.filter(|&rooted| rooted != SharedTime::ZERO) else {
            self.detached.get_or_insert(now);
            return None;
        };
        let mut since = self.detached.take().unwrap_or(now);
        if self.root.rooted != rooted {
            since = since.min(self.apart_since(now, rooted).unwrap_or(now));
            let is_new = now <= rooted + MEMORY && self.roots.iter().all(|it| it.0 != rooted);
            self.came = is_new.then_some(now);
            // One that was long away may have missed other roots in between.
            let is_next = is_new && now <= since + MEMORY;
            let former = if is_next { self.root.rooted } else { SharedTime::ZERO };
            self.root = Succession { rooted, former };
            if self.roots.len() == MAX_ROOTS {
                self.roots.remove(1);
            }
            self.roots.push((rooted, since));
        }
        (since + MEMORY < now).then_some(since)
    }

    /// Takes what a neighbour knows of the root. Returns since when this peer was apart from the
    /// one before it, if that was too long.
    pub(super) fn hear(&mut self, now: SharedTime, told: Succession) -> Option<SharedTime> {
        let came = self.came.filter(|&came| now <= came + MEMORY && told.extends(self.root))?;
        self.root = told;
        self.apart_since(came, told.former).filter(|&since| since + MEMORY < came)
    }

    /// Since when the tree under another root may have had events that this peer's has not.
    fn apart_since(&self, now: SharedTime, rooted: SharedTime) -> Option<SharedTime> {
        if let Some(left) = self.roots.windows(2).rfind(|pair| pair[0].0 == rooted) {
            return Some(left[1].1);
        }
        // The other side of a partition may have had any number of roots before this one.
        let joined = self.roots.first()?.1;
        Some(if rooted + MEMORY < now { joined } else { rooted.max(joined) })
    }
}
