//! Tier one at the roots: the cells whose keys this peer owns.
//!
//! A cell's feed shows all that is in its space: the entities listed in it, those that it inherits
//! from the cells above, and a crowd for each child. So observers need only the cells that they
//! stand in, and a cell above works for its eight children at most. It also means that nothing is
//! ever invisible while peers disagree about the shape, which only decides what is cheapest.

mod above;
mod registry;
mod root;
pub(crate) mod split_state;

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Alarm, Id, Malformed, Map, Overlay, Shares};
use palmier_proto::interest::{Listing, Post};
use palmier_scribe::{FeedEvent, Scribe};
use smallvec::SmallVec;

use self::root::Root;
use super::coarse::CoarseUpdate;
use crate::{CellStatus, cells::Roots, context::Context, space::Cell, store::Done};

/// The most bytes that one other peer lists in all cells here.
const MAX_LISTED: usize = 128 * 1024 * 1024;
/// The least time between two passes over all roots.
const GRAIN: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(crate) struct Index {
    roots: Roots<Root>,
    /// The roots that follow each parent's feed.
    below: Map<Id, SmallVec<[Id; 1]>>,
    listed: Shares<MAX_LISTED>,
    pub(super) alarm: Alarm,
}

impl Index {
    pub(crate) fn status(&self, scribe: &Scribe, overlay: &Overlay) -> Vec<CellStatus> {
        let followers = |key| scribe.feed_tree(overlay, key).map_or(0, |tree| tree.children.len());
        self.roots.values().map(|root| root.status(followers(root.key))).collect()
    }

    /// Takes the answer to a read or a write of some cell's split.
    pub(crate) fn on_object(&mut self, cx: &mut Context, done: Done) {
        if let Some(root) = self.roots.get_mut(done.group) {
            root.on_split_state(cx, done);
            self.alarm.set(root.due());
        }
    }

    /// Takes the answer to the read of a disputed entity's record.
    pub(super) fn on_record(&mut self, cx: &mut Context, done: &Done) {
        for root in self.roots.values_mut() {
            root.on_record(cx, done);
            self.alarm.set(root.due());
        }
    }

    pub(super) fn on_wanted(&mut self, cx: &mut Context, key: Id, name: &Bytes) {
        let opener = cx.scribe.feed_opener(key).unwrap_or(cx.me());
        if Cell::from_name(name).and_then(|cell| self.open(cx, (opener, key), cell)).is_none() {
            cx.scribe.close_feed(cx.overlay, key);
        }
    }

    pub(super) fn on_moved(&mut self, cx: &mut Context, key: Id) {
        if let Some(root) = self.close(cx, key) {
            root.hand_over(cx);
        }
    }

    pub(super) fn on_post(
        &mut self,
        cx: &mut Context,
        from: Id,
        key: Id,
        cell: Cell,
        post: Post,
    ) -> Result<(), Malformed> {
        if self.open(cx, (from, key), cell).is_none() {
            return Ok(());
        }
        let mut listings = Vec::with_capacity(post.listings.len());
        for Listing { coarse, withdrawn } in post.listings {
            let coarse = CoarseUpdate::from_wire(cx, from, coarse)?;
            let root = self.roots.get(key).filter(|_| from != cx.me());
            let growth = root.map_or(0, |root| root.registry.growth(&coarse));
            let all = || self.roots.values().flat_map(|root| root.registry.charges());
            let fits = growth == 0 || self.listed.take(cx.now(), from, growth, all);
            listings.extend(cx.admits(fits).then_some((coarse, withdrawn)));
        }
        let Some(root) = self.roots.get_mut(key) else { return Ok(()) };
        let taken = root.on_post(cx, from, listings, post.reports);
        self.alarm.set(root.due());
        taken
    }

    pub(super) fn on_parent_event(
        &mut self,
        cx: &mut Context,
        parent: Id,
        event: &FeedEvent,
    ) -> Result<(), Malformed> {
        let mut result = Ok(());
        for &key in self.below.get(&parent).into_iter().flatten() {
            let Some(root) = self.roots.get_mut(key) else { continue };
            result = result.and(root.on_parent_event(cx, event));
            self.alarm.set(root.due());
        }
        result
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context) {
        if !self.alarm.ring(cx.now()) {
            return;
        }
        let mut idle = Vec::new();
        for root in self.roots.values_mut() {
            if root.due() <= cx.now() && !root.on_deadline(cx) {
                idle.push(root.key);
            }
            self.alarm.set(root.due().max(cx.now() + GRAIN));
        }
        for key in idle {
            self.close(cx, key);
            cx.scribe.close_feed(cx.overlay, key);
        }
    }

    /// The root of a cell, which is made if `key` is the cell's and the limit allows.
    fn open(&mut self, cx: &mut Context, (from, key): (Id, Id), cell: Cell) -> Option<&mut Root> {
        self.roots.open(cx, (from, key), |cx| {
            (cx.cell_key(cell) == key).then(|| cx.scribe.open_feed(cx.overlay, key).ok())??;
            let root = Root::new(cx, key, cell);
            root.parent.inspect(|&parent| self.below.entry(parent).or_default().push(key));
            self.alarm.set(root.due());
            Some(root)
        })
    }

    fn close(&mut self, cx: &mut Context, key: Id) -> Option<Box<Root>> {
        let root = self.roots.remove(key)?;
        if let Some(parent) = root.parent {
            cx.scribe.unfollow(cx.overlay, parent);
            let others = self.below.entry(parent).or_default();
            others.retain(|other| *other != key);
            if others.is_empty() {
                self.below.swap_remove(&parent);
            }
        }
        Some(root)
    }
}
