//! A parent's side of a feed: whom it adopts, and whom it passes down.

use std::{cmp::Reverse, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Class, Contact, Id};
use palmier_proto::feeds::{Adopt, Change, Dismiss, Join, Reason, message::Body};

use super::{
    Sieve,
    feed::{Feed, Place, is_genuine},
    parcel,
    table::{Table, keep, sign_change, unsigned},
};
use crate::{
    Keep,
    context::{Context, ordinary},
};

/// A peer this deep adopts nobody who merely passes by, which keeps the tree shallow.
const INTERCEPT_DEPTH: u32 = 3;
/// A peer this deep adopts nobody at all.
const MAX_DEPTH: u32 = 32;
/// A child that is given a joiner is probed unless it was heard within this long.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Child {
    contact: Contact,
    attempt: u64,
    filter: Sieve,
    /// Whether it has been sent the table.
    told: bool,
    retired: bool,
    /// Whether it is sent the root's signatures, which it needs to check items or to pass them on.
    signed: bool,
    /// How many joiners it has been given.
    passed: usize,
}

impl Child {
    pub(super) fn id(&self) -> Id {
        self.contact.id()
    }

    /// The items that it should hold.
    fn items(&self, table: &Table, cx: &Context) -> Vec<Change> {
        let items = table.snapshot(cx.now()).filter(|item| self.filter.admits(item.marks));
        if self.signed {
            items.filter(|item| item.stamp != 0).collect()
        } else {
            items.map(|item| unsigned(&item)).collect()
        }
    }

    fn dismiss(&self, cx: &mut Context, reason: Reason, signature: Bytes) {
        let (attempt, reason) = (self.attempt, reason.into());
        let dismiss = Body::Dismiss(Dismiss { attempt, reason, signature });
        // In the order of the changes, so that the child gets them all.
        cx.overlay.send(self.id(), &parcel(cx.key, dismiss), Class::Reliable);
    }
}

impl Feed {
    /// `fresh` says that the feed was opened for this join, so that its table is yet to be filled.
    pub(super) fn on_join(&mut self, cx: &mut Context, joiner: Contact, join: Join, fresh: bool) {
        let (mut filter, Some((depth, own))) = (Sieve::decode(join.filter), self.reach()) else {
            return;
        };
        if joiner.id() == cx.me() || depth >= MAX_DEPTH || !own.covers(filter) {
            return;
        }
        let known = self.children.iter().any(|child| child.id() == joiner.id());
        if !known && self.children.len() >= self.capacity(cx) {
            if self.pass_down(cx, &joiner, &join) {
                return;
            }
            // One child too many, which gets everything and so can take whoever comes next.
            filter = own;
        }
        self.adopt(cx, joiner, join.attempt, filter);
        if !fresh {
            self.send_tables(cx);
        }
    }

    /// Takes a join from the parent. The root's first one brings the signatures of the items.
    pub(super) fn on_passed(
        &mut self,
        cx: &mut Context,
        from: Id,
        joiner: Contact,
        mut join: Join,
    ) {
        if self.parent() != Some(from) {
            return;
        }
        let items = std::mem::take(&mut join.items);
        if let (None, Some(root)) = (&self.signer, cx.overlay.contact_of(from)) {
            self.signer = Some(Box::new(root.key()));
            for change in items {
                // Only a change that may be lost can be news.
                let news = change.serial != 0 && self.table.get(change.item) != Some(&change.value);
                if self.table.apply(&change, cx.now()) && news {
                    self.report(cx, &change);
                }
            }
        }
        if is_genuine(cx, &joiner, &join) {
            self.on_join(cx, joiner, join, false);
        }
    }

    /// Returns whether it has adopted a joiner that was on its way to the root.
    pub(super) fn intercept(&mut self, cx: &mut Context, joiner: Contact, join: &Join) -> bool {
        let Place::Child { parent, depth, filter } = self.place else { return false };
        let adopts = self.follows > 0
            && self.signer.is_some()
            && depth < INTERCEPT_DEPTH
            && parent != joiner.id()
            && filter.covers(Sieve::decode(join.filter))
            && self.children.len() < self.capacity(cx);
        if adopts {
            self.on_join(cx, joiner, join.clone(), false);
        }
        adopts
    }

    /// Only the very attempt counts. A restarted peer declines its former self's, which are higher.
    pub(super) fn on_leave(&mut self, from: Id, attempt: u64) {
        self.children.retain(|child| child.id() != from || child.attempt != attempt);
    }

    pub(super) fn remove_child(&mut self, peer: Id) {
        self.children.retain(|child| child.id() != peer);
    }

    pub(super) fn on_retire(&mut self, from: Id, attempt: u64) {
        for child in self.children.iter_mut().filter(|child| child.id() == from) {
            child.retired |= child.attempt == attempt;
        }
    }

    /// Sends a change to the children that it concerns. `old` has the marks that the item had.
    pub(super) fn pass_on(&self, cx: &mut Context, change: Change, old: Option<Option<u64>>) {
        let slot = (change.item as u32).wrapping_add(1);
        let class = if change.serial == 0 { Class::Reliable } else { ordinary(cx.key, slot) };
        let (mut encoded, last) = ([None, None], keep(&change) == Keep::Not);
        for child in self.children.iter().filter(|child| child.told) {
            let held = old.is_some_and(|marks| child.filter.admits(marks));
            let wanted = child.filter.admits(change.marks);
            let copy = || if child.signed { change.clone() } else { unsigned(&change) };
            if wanted && (held || !last || old.is_none()) {
                let new = || parcel(cx.key, Body::Change(copy()));
                let encoded = encoded[usize::from(child.signed)].get_or_insert_with(new);
                cx.overlay.send(child.id(), encoded, class);
            } else if held {
                let last = Body::Change(Change { filtered: true, ..copy() });
                cx.overlay.send(child.id(), &parcel(cx.key, last), Class::Reliable);
            }
        }
    }

    /// Sends the table to the children that lack it.
    pub(super) fn send_tables(&mut self, cx: &mut Context) {
        let depth = self.reach().map_or(1, |(depth, _)| depth.saturating_add(1));
        for child in self.children.iter_mut().filter(|child| !child.told) {
            child.told = true;
            let (attempt, filter) = (child.attempt, child.filter.encode());
            let root = self.signer.as_ref().map(|root| root.encode()).unwrap_or_default();
            let items = child.items(&self.table, cx);
            let adopt = Body::Adopt(Adopt { attempt, depth, items, filter, root });
            cx.overlay.send_to(&child.contact, &parcel(cx.key, adopt), Class::Reliable);
        }
    }

    pub(super) fn dismiss_all(&mut self, cx: &mut Context, reason: Reason) {
        self.children.drain(..).for_each(|child| child.dismiss(cx, reason, Bytes::new()));
    }

    /// Passes on the owner's word that the feed is closed.
    pub(super) fn close_all(&mut self, cx: &mut Context, signature: &Bytes) {
        for child in self.children.drain(..) {
            let signature = if child.signed { signature.clone() } else { Bytes::new() };
            child.dismiss(cx, Reason::Closed, signature);
        }
    }

    /// Whether some child needs the root's signatures.
    pub(super) fn needs_signatures(&self) -> bool {
        self.children.iter().any(|child| child.signed)
    }

    /// Sends away the children that the upload budget has no room for, those without any first.
    pub(super) fn shed(&mut self, cx: &mut Context) {
        let capacity = self.capacity(cx);
        if self.children.len() > capacity + 1 {
            self.children.sort_by_key(|child| (child.retired, Reverse(child.passed)));
            for child in self.children.drain(capacity..) {
                child.dismiss(cx, Reason::Move, Bytes::new());
            }
        }
    }

    /// This peer's depth in the tree and the items that come to it, if it can have children.
    fn reach(&self) -> Option<(u32, Sieve)> {
        match self.place {
            Place::Root { .. } => Some((0, Sieve::default())),
            Place::Child { depth, filter, .. } if self.signer.is_some() => Some((depth, filter)),
            _ => None,
        }
    }

    fn capacity(&self, cx: &Context) -> usize {
        let config = cx.config();
        let most = if self.is_root() { config.mesh.max(config.fan_out) } else { config.fan_out };
        most.min(self.meter.copies(cx)).max(2)
    }

    fn adopt(&mut self, cx: &mut Context, contact: Contact, attempt: u64, filter: Sieve) {
        let same = |child: &Child| child.contact == contact && child.attempt >= attempt;
        if !self.children.iter().any(same) && cx.link(&contact) {
            self.remove_child(contact.id());
            let signed = !self.is_root();
            self.children.push(Child {
                contact,
                attempt,
                filter,
                told: false,
                retired: false,
                signed,
                passed: 0,
            });
        }
    }

    /// Gives a joiner to a child, unless none can take it. One child is filled before the next, the
    /// youngest first, so that few must stay on to forward after their own interest has ended.
    fn pass_down(&mut self, cx: &mut Context, joiner: &Contact, join: &Join) -> bool {
        let batch = cx.config().fan_out.min(self.capacity(cx));
        let filter = Sieve::decode(join.filter);
        let able = |child: &&mut Child| child.told && !child.retired && child.filter.covers(filter);
        let children = self.children.iter_mut().rev().filter(able);
        let rank = |child: &&mut Child| {
            let unready = !cx.overlay.is_linked(child.id());
            (unready, child.passed / batch, Reverse(child.passed % batch))
        };
        let Some(child) = children.min_by_key(rank) else { return false };
        child.passed += 1;
        let mut items = Vec::new();
        if !std::mem::replace(&mut child.signed, true) {
            self.table.sign(cx.now(), |item| sign_change(cx, item, &mut self.stamp));
            items = child.items(&self.table, cx);
        }
        let join = Join { contact: joiner.encode(), passed: true, items, ..join.clone() };
        // Behind the child's own adoption, if that is still on its way.
        cx.overlay.send(child.id(), &parcel(cx.key, Body::Join(join)), Class::Reliable);
        cx.overlay.probe(child.id(), PATIENCE);
        true
    }
}
