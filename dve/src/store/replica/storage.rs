//! The copies that a peer holds, and which parts of them its disk lacks.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use palmier_overlay::Id;
use palmier_proto::store::{Entry, Summary};

use super::{
    layout,
    layout::{Batch, Item},
};
use crate::store::{
    copy::Copy,
    ranges::{Keys, ids},
};

/// Writes that grow a copy stop this far short of the quota, which leaves room for deletes.
const RESERVE: u64 = 16;

/// The parts of each group that have changed.
pub(super) type Changes = BTreeMap<Id, BTreeSet<Item>>;

#[derive(Default)]
pub(in crate::store) struct Storage {
    copies: BTreeMap<Id, Box<(Copy, Arc<Summary>)>>,
    bytes: u64,
    /// The most bytes that are saved. `None` without a disk.
    quota: Option<u64>,
    /// The size of each group on the disk, and of all.
    saved: BTreeMap<Id, u64>,
    used: u64,
    unsaved: Changes,
}

impl Storage {
    pub(super) fn on_disk(copies: BTreeMap<Id, Copy>, quota: u64) -> Self {
        let mut storage = Self { quota: Some(quota), ..Self::default() };
        for (group, copy) in copies {
            storage.saved.insert(group, copy.bytes() as u64);
            storage.put(group, copy);
        }
        Self { used: storage.bytes, ..storage }
    }

    pub(in crate::store) fn is_durable(&self) -> bool {
        self.quota.is_some()
    }

    pub(in crate::store) fn get(&self, group: Id) -> Option<&Copy> {
        self.copies.get(&group).map(|held| &held.0)
    }

    pub(in crate::store) fn summary(&self, group: Id) -> Option<&Arc<Summary>> {
        self.copies.get(&group).map(|held| &held.1)
    }

    pub(in crate::store) fn iter(&self) -> impl Iterator<Item = (Id, &Copy)> {
        self.copies.iter().map(|(&group, held)| (group, &held.0))
    }

    pub(in crate::store) fn within(&self, keys: &Keys) -> impl Iterator<Item = Id> {
        self.copies.range(ids(keys)).map(|(&group, _)| group)
    }

    /// How many bytes more may be written.
    pub(super) fn room(&self) -> u64 {
        self.quota.map_or(u64::MAX, |quota| (quota - quota / RESERVE).saturating_sub(self.bytes))
    }

    pub(super) fn unsaved(&self) -> &Changes {
        &self.unsaved
    }

    pub(in crate::store) fn apply(&mut self, group: Id, entry: &Entry) {
        let mut copy = self.copies.remove(&group).map(|held| held.0).unwrap_or_default();
        self.bytes -= copy.bytes() as u64;
        copy.apply(entry);
        if self.is_durable() {
            let unsaved = self.unsaved.entry(group).or_default();
            unsaved.extend(layout::items(entry));
            // A folder with records that have no head would not open.
            if !copy.exists() {
                unsaved.extend(layout::items(&copy.whole()));
            }
        }
        self.put(group, copy);
    }

    /// Takes another copy in place of its own. Only what differs is saved.
    pub(in crate::store) fn replace(&mut self, group: Id, new: &Copy) {
        // Records without a head would be a copy that nothing can find.
        let (none, exists) = (Copy::default(), new.exists());
        let entry = self.get(group).unwrap_or(&none).diff(if exists { new } else { &none });
        self.apply(group, &entry);
    }

    /// Adds to a batch the changes that the quota has room for, and returns them.
    pub(super) fn save(&mut self, batch: &mut Batch) -> Changes {
        let (mut used, quota) = (self.used, self.quota.unwrap_or(0));
        let Self { copies, saved, unsaved, .. } = self;
        let fitting = unsaved.extract_if(.., |group, items| {
            let copy = copies.get(group).map(|held| &held.0);
            let (old, new) = (saved.get(group).map_or(0, |it| *it), size(copy));
            let fits = new <= old || used - old + new <= quota;
            if fits {
                used = used - old + new;
                layout::save(*group, copy, items, batch);
                saved.remove(group);
                saved.extend((new > 0).then_some((*group, new)));
            }
            fits
        });
        let changes = fitting.collect();
        self.used = used;
        changes
    }

    /// Takes back changes that the disk has refused.
    pub(super) fn unsave(&mut self, changes: Changes) {
        changes.into_iter().for_each(|(group, items)| {
            self.unsaved.entry(group).or_default().extend(items);
        });
    }

    fn put(&mut self, group: Id, copy: Copy) {
        if copy.exists() {
            self.bytes += copy.bytes() as u64;
            let summary = copy.summary(group).into();
            self.copies.insert(group, Box::new((copy, summary)));
        }
    }
}

fn size(copy: Option<&Copy>) -> u64 {
    copy.map_or(0, |copy| copy.bytes() as u64)
}
