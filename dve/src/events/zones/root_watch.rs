//! A peer's contact with the root of a zone's tree, which shows when it may have missed events.
//!
//! It is out of touch while it has no way to the root. In a partition each side has a root, and the
//! side that loses its own learns from the other's age how long the two were apart.

use std::time::Duration;

use palmier_overlay::{Id, SharedTime};

use crate::events::{Context, memory::MEMORY};

/// A silent peer is suspected within a heartbeat and this.
const SUSPICION: Duration = Duration::from_secs(1);
const MAX_ROOTS: usize = 16;

#[derive(Default)]
pub(super) struct RootWatch {
    parent: Option<Id>,
    is_root: bool,
    /// Since when the tree has had its root, or zero.
    pub(super) rooted: SharedTime,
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
            (true, true) => Some(self.rooted),
            (true, false) => Some(self.detached.unwrap_or(now).max(SharedTime::from_micros(1))),
            (false, _) => told.filter(|_| parent.is_some_and(|it| cx.overlay.is_linked(it))),
        };
        let Some(rooted) = rooted.filter(|&rooted| rooted != SharedTime::ZERO) else {
            self.detached.get_or_insert(now);
            return None;
        };
        let mut since = self.detached.take().unwrap_or(now);
        if std::mem::replace(&mut self.rooted, rooted) != rooted {
            since = since.min(self.apart_since(now, rooted).unwrap_or(now));
            if self.roots.len() == MAX_ROOTS {
                self.roots.remove(1);
            }
            self.roots.push((rooted, since));
        }
        (since + MEMORY < now).then_some(since)
    }

    /// Since when the tree under a new root may have had events that this peer's has not.
    fn apart_since(&self, now: SharedTime, rooted: SharedTime) -> Option<SharedTime> {
        if let Some(left) = self.roots.windows(2).rfind(|pair| pair[0].0 == rooted) {
            return Some(left[1].1);
        }
        // The other side of a partition may have had any number of roots before this one.
        let joined = self.roots.first()?.1;
        Some(if rooted + MEMORY < now { joined } else { rooted.max(joined) })
    }
}
