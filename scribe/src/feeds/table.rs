//! The items of one feed.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Map, PublicKey, Signature, Time};
use palmier_proto::feeds::Change;
use prost::Message;

use crate::{
    Keep,
    context::{Context, Handled},
};

/// The purpose of a change's signature.
const CHANGE: &str = "feed change";
/// The most bytes in a table, which must fit one message.
const MAX_BYTES: usize = 32 * 1024 * 1024;
/// What an item costs beside its value.
const ENTRY: usize = 160;

struct Entry {
    /// The change that set it. Most feeds never need its stamp and signature.
    change: Change,
    until: Time,
}

#[derive(Default)]
pub(crate) struct Table {
    items: Map<u64, Entry>,
    bytes: usize,
    /// No item lapses before this.
    next_lapse: Time,
    serial: u64,
    /// The latest stamp of a change that cannot be lost. Those come in order.
    stamp: u64,
}

pub(super) fn keep(change: &Change) -> Keep {
    match change {
        Change { last: true, .. } | Change { filtered: true, .. } => Keep::Not,
        Change { serial: 1.., .. } => Keep::Latest,
        Change { lifetime_ms: 0, .. } => Keep::Always,
        Change { lifetime_ms, age_ms, .. } => {
            Keep::For(Duration::from_millis(lifetime_ms.saturating_sub(*age_ms).max(1).into()))
        }
    }
}

/// A change as it goes to a child that passes nothing on.
pub(super) fn unsigned(change: &Change) -> Change {
    Change { stamp: 0, signature: Bytes::new(), ..change.clone() }
}

fn text(change: &Change) -> Vec<u8> {
    Change { signature: Bytes::new(), age_ms: 0, filtered: false, ..change.clone() }.encode_to_vec()
}

/// Signs a change as the root.
pub(super) fn sign_change(cx: &mut Context, change: &mut Change) {
    change.stamp = cx.overlay.clock().as_micros().max(cx.shared.feed_stamp.saturating_add(1));
    cx.shared.feed_stamp = change.stamp;
    change.signature = cx.signer().sign(CHANGE, &text(change));
}

pub(super) fn verify_change(cx: &mut Context, root: &PublicKey, it: &Change) -> Handled {
    cx.signer().verify(root, CHANGE, &text(it), &it.signature)
}

impl Entry {
    fn overtakes(&self, new: &Change) -> bool {
        let old = &self.change;
        match (old.stamp, new.stamp) {
            (_, 0) => new.serial != 0 && old.serial >= new.serial,
            // The same change may come again with its signature.
            (0, _) => new.serial != 0 && old.serial > new.serial,
            _ => old.stamp >= new.stamp,
        }
    }
}

impl Table {
    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub(crate) fn get(&self, item: u64) -> Option<&Bytes> {
        self.items.get(&item).map(|entry| &entry.change.value)
    }

    /// The marks of an item, if the table has it.
    pub(super) fn marks(&self, item: u64) -> Option<Option<u64>> {
        self.items.get(&item).map(|entry| entry.change.marks)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = u64> {
        self.items.keys().copied()
    }

    pub(crate) fn items(&self, now: Time) -> impl Iterator<Item = (u64, Bytes, Keep)> {
        self.snapshot(now).map(|change| (change.item, change.value.clone(), keep(&change)))
    }

    /// The changes that make this table out of an empty one.
    pub(super) fn snapshot(&self, now: Time) -> impl Iterator<Item = Change> {
        self.items.values().map(move |Entry { change, until }| {
            let left = (*until - now).as_millis().min(change.lifetime_ms.into()) as u32;
            Change { age_ms: change.lifetime_ms - left, ..change.clone() }
        })
    }

    /// Signs the items that are not signed yet.
    pub(super) fn sign(&mut self, cx: &mut Context) {
        let changes = self.items.values_mut().map(|entry| &mut entry.change);
        changes.filter(|change| change.stamp == 0).for_each(|change| sign_change(cx, change));
    }

    /// Whether a signed change has come before, or is older than one that has.
    pub(super) fn has_had(&self, change: &Change) -> bool {
        change.serial == 0 && change.stamp <= self.stamp
            || self.items.get(&change.item).is_some_and(|old| old.overtakes(change))
    }

    /// Returns false, and changes nothing, if the change is overtaken or the table is full.
    pub(super) fn apply(&mut self, change: &Change, now: Time) -> bool {
        let old = self.items.get(&change.item);
        let others = self.bytes - old.map_or(0, |old| old.change.value.len() + ENTRY);
        if old.is_some_and(|old| old.overtakes(change)) {
            return false;
        }
        if change.serial == 0 {
            self.stamp = self.stamp.max(change.stamp);
        }
        let until = match keep(change) {
            Keep::Not => {
                self.items.swap_remove(&change.item);
                self.bytes = others;
                return true;
            }
            _ if others + change.value.len() + ENTRY > MAX_BYTES => return false,
            Keep::For(span) => now + span,
            Keep::Always | Keep::Latest => Time::NEVER,
        };
        self.bytes = others + change.value.len() + ENTRY;
        self.next_lapse = self.next_lapse.min(until);
        // Copies, or they would keep their whole packet alive.
        let value = Bytes::copy_from_slice(&change.value);
        let signature = change.signature.get(..size_of::<Signature>()).unwrap_or_default();
        let change = Change { value, signature: Bytes::copy_from_slice(signature), ..*change };
        self.items.insert(change.item, Entry { change, until });
        true
    }

    /// Drops the items whose time is up, and names them.
    pub(super) fn lapse(&mut self, now: Time, mut lapsed: impl FnMut(u64)) {
        if now < self.next_lapse {
            return;
        }
        self.next_lapse = Time::NEVER;
        self.items.retain(|&key, item| {
            if item.until <= now {
                self.bytes -= item.change.value.len() + ENTRY;
                lapsed(key);
                return false;
            }
            self.next_lapse = self.next_lapse.min(item.until);
            true
        });
    }
}
