//! What a peer saves: the copies that it holds, and its `votes`. `layout` turns both into keys and
//! values.

pub(super) mod layout;
pub(super) mod votes;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, LazyLock},
};

use palmier_overlay::Id;
use palmier_proto::store::{Entry, Seal, Summary};

use self::layout::Item;
pub use self::layout::{Batch, Saved};
use super::{
    DiskUse,
    copy::Copy,
    proof::digest,
    ranges::{Keys, ids},
};

/// Writes that grow a copy leave one part in so many of the quota free, for deletes.
const RESERVE: u64 = 16;
/// How many of the latest writes a holder remembers having taken, after others have replaced them.
const RECENT: usize = 512;

static EMPTY: LazyLock<Arc<Copy>> = LazyLock::new(Arc::default);

/// The parts of each group that have changed.
pub(super) type Dirty = BTreeMap<Id, BTreeSet<Item>>;

/// The copies that a peer holds, and which parts of them its disk lacks.
#[derive(Default)]
pub(super) struct Storage {
    copies: BTreeMap<Id, (Arc<Copy>, Arc<Summary>)>,
    /// The digests of the latest writes, each with whether it was on the trunk.
    recent: VecDeque<(Id, bool)>,
    bytes: u64,
    disk: Option<DiskUse>,
    /// The size of each group on the disk, and of all.
    saved: BTreeMap<Id, u64>,
    used: u64,
    pub(super) unsaved: Dirty,
    /// Whether the world began with objects that have no signatures. Their authors are believed.
    pub(super) takes_unsigned: bool,
    /// Whether another peer is known to have a folder.
    pub(super) others_keep: bool,
}

impl Storage {
    pub(super) fn on_disk(copies: BTreeMap<Id, Copy>, disk: DiskUse) -> Self {
        let mut storage = Self { disk: Some(disk), ..Self::default() };
        for (group, copy) in copies {
            storage.saved.insert(group, copy.bytes() as u64);
            storage.takes_unsigned |=
                copy.records().any(|it| it.imported && it.signature.is_none());
            storage.put(group, copy.into());
        }
        Self { used: storage.bytes, ..storage }
    }

    pub(super) fn is_durable(&self) -> bool {
        self.disk.is_some()
    }

    /// Whether this peer keeps every group, if it has a folder.
    pub(super) fn keeps_all(&self) -> Option<bool> {
        self.disk.map(|disk| disk.keep_all)
    }

    /// This peer's copy of a group, or one that does not [exist](Copy::exists).
    pub(super) fn get(&self, group: Id) -> &Arc<Copy> {
        self.copies.get(&group).map_or(&*EMPTY, |(copy, _)| copy)
    }

    pub(super) fn summary(&self, group: Id) -> Option<Arc<Summary>> {
        self.copies.get(&group).map(|(_, summary)| summary.clone())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Id, &Copy)> {
        self.copies.iter().map(|(&group, (copy, _))| (group, copy.as_ref()))
    }

    pub(super) fn within(&self, keys: &Keys) -> impl Iterator<Item = Id> {
        self.copies.range(ids(keys)).map(|(&group, _)| group)
    }

    /// How many bytes more may be written.
    pub(super) fn room(&self) -> u64 {
        let Some(DiskUse { quota, .. }) = self.disk else { return u64::MAX };
        (quota - quota / RESERVE).saturating_sub(self.bytes)
    }

    /// Whether this peer has taken a write as a replica or as the root, whatever has replaced it.
    pub(super) fn has_lately_taken(&self, seal: &Seal) -> bool {
        self.recent.iter().any(|&(digest, on_trunk)| {
            seal.digest == Some(digest.into()) && (on_trunk || seal.provisional)
        })
    }

    pub(super) fn apply(&mut self, group: Id, entry: &Entry) {
        for (patch, on_trunk) in [(&entry.trunk, true), (&entry.branch, false)] {
            let writes = patch.iter().flat_map(|patch| &patch.writes);
            self.recent.extend(writes.map(|write| (digest(write), on_trunk)));
        }
        self.recent.drain(..self.recent.len().saturating_sub(RECENT));
        let mut copy = self.copies.remove(&group).map(|(copy, _)| copy).unwrap_or_default();
        self.bytes -= copy.bytes() as u64;
        Arc::make_mut(&mut copy).apply(entry);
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
    pub(super) fn replace(&mut self, group: Id, new: &Copy) {
        // Records without a head would be a copy that nothing can find.
        let entry = self.get(group).diff(if new.exists() { new } else { EMPTY.as_ref() });
        self.apply(group, &entry);
    }

    /// Adds to a batch the changes that the quota has room for, and returns them.
    pub(super) fn save(&mut self, batch: &mut Batch) -> Dirty {
        let mut saving = std::mem::take(&mut self.unsaved);
        let quota = self.disk.map_or(0, |disk| disk.quota);
        saving.retain(|&group, items| {
            let old = self.saved.get(&group).copied().unwrap_or(0);
            let new = self.get(group).bytes() as u64;
            if new > old && self.used - old + new > quota {
                self.unsaved.insert(group, std::mem::take(items));
                return false;
            }
            layout::save(group, self.get(group), items, batch);
            self.used = self.used - old + new;
            self.saved.remove(&group);
            self.saved.extend((new > 0).then_some((group, new)));
            true
        });
        saving
    }

    /// Takes back changes that the disk has refused.
    pub(super) fn unsave(&mut self, changes: Dirty) {
        for (group, items) in changes {
            self.unsaved.entry(group).or_default().extend(items);
        }
    }

    fn put(&mut self, group: Id, copy: Arc<Copy>) {
        if copy.exists() {
            self.bytes += copy.bytes() as u64;
            let summary = copy.summary(group).into();
            self.copies.insert(group, (copy, summary));
        }
    }
}
