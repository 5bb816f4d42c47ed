//! One layer of a copy: what is final, or what a branch has written over that.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Bytes;
use palmier_overlay::Id;
use palmier_proto::store::{Dot, Head, Loss, Mark, Patch, Record, Session, Signature};
use prost::Message;

use super::{
    bonds::MAX_BONDS,
    history,
    history::{MAX_LINES, order},
};
use crate::limits::MAX_GROUP_BYTES;

/// The most earlier authors that an object remembers.
pub(super) const MAX_MARKS: usize = 255;
/// Beyond this size, objects remember no more authors than they already do.
const ROOMY: usize = MAX_GROUP_BYTES + 4 * 1024 * 1024;

/// A lost write's object and dot.
pub(in crate::store) type LossKey = (String, (u64, u64, u64));

#[derive(Clone, Default)]
pub(in crate::store) struct Layer {
    pub(in crate::store) head: Head,
    /// Shared, so that a merge can work on a clone.
    pub(in crate::store) records: BTreeMap<String, Arc<Record>>,
    pub(in crate::store) losses: BTreeMap<LossKey, Arc<Loss>>,
    pub(in crate::store) sessions: BTreeMap<Id, Session>,
    /// The deleted objects that may be forgotten, by the time of their deletion.
    pub(super) deleted: BTreeSet<(u64, String)>,
    /// The objects with a lifetime, by its end.
    pub(super) expiring: BTreeSet<(u64, String)>,
    /// The encoded size of the records and losses.
    pub(super) bytes: usize,
}

pub(in crate::store) fn key_of(loss: &Loss) -> LossKey {
    (loss.object.clone(), order(loss.dot.unwrap_or_default()))
}

pub(in crate::store) fn id_of(session: &Session) -> Id {
    session.id.unwrap_or_default().into()
}

/// The last write of each recent author of an object, the latest last.
pub(in crate::store) fn marks_of(record: &Record) -> impl Iterator<Item = Mark> {
    let serial = record.signature.as_ref().map_or(0, |it| it.serial);
    record.earlier.iter().copied().chain([Mark { author: record.author, dot: record.dot, serial }])
}

/// Whether a record would let a write come back that an `old` one remembers.
pub(in crate::store) fn forgets(old: &Record, new: &Record) -> bool {
    let is_kept =
        |old: Mark| marks_of(new).any(|it| it.author == old.author && it.serial >= old.serial);
    let is_alike =
        (old.author, &old.signature, &old.earlier) == (new.author, &new.signature, &new.earlier);
    !is_alike && !marks_of(old).filter(|it| it.serial > 0).all(is_kept)
}

/// Whether a record remembers as many authors as it can.
pub(in crate::store) fn is_full(record: &Record) -> bool {
    record.earlier.len() >= MAX_MARKS
}

impl Layer {
    pub(in crate::store) fn record(&self, name: &str) -> Option<&Record> {
        self.records.get(name).map(Arc::as_ref)
    }

    pub(super) fn covers(&self, dot: Dot) -> bool {
        history::covers(&self.head.seen, dot)
    }

    pub(super) fn last(&self) -> Option<Dot> {
        self.head.seen.last().copied()
    }

    pub(super) fn apply(&mut self, patch: &Patch) {
        let seen = std::mem::take(&mut self.head.seen);
        self.head = patch.head.clone().unwrap_or_default();
        cap(&mut self.head.seen, MAX_LINES);
        if let Some(dot) = patch.dot {
            self.head.seen = seen;
            history::note(&mut self.head.seen, dot);
        }
        patch.forgotten.iter().for_each(|name| self.remove(name));
        for write in &patch.writes {
            let earlier = self.record(&write.name).map(|old| self.marks_after(old, write));
            self.insert(Record { earlier: earlier.unwrap_or_default(), ..detached(write) });
        }
        patch.records.iter().for_each(|record| self.insert(detached(record)));
        for loss in &patch.losses {
            let (value, signed) =
                (loss.value.as_deref().map(copied), loss.signed.as_ref().map(detached));
            self.set_loss(Loss { value, signed, ..loss.clone() });
        }
        patch.expired.iter().for_each(|&id| _ = self.sessions.remove(&id.into()));
        self.sessions.extend(patch.sessions.iter().map(|it| (id_of(it), it.clone())));
    }

    /// The patch that turns this layer into `new`, unless they are equal.
    pub(super) fn diff(&self, new: &Self) -> Option<Patch> {
        let changed = new.records.iter().filter(|&(name, it)| self.records.get(name) != Some(it));
        let losses = new.losses.iter().filter(|&(key, loss)| self.losses.get(key) != Some(loss));
        let told = self.losses.iter().filter(|(key, _)| !new.losses.contains_key(key));
        let told = told.map(|(_, loss)| Loss {
            object: loss.object.clone(),
            dot: loss.dot,
            ..Loss::default()
        });
        let sessions = new.sessions.iter().filter(|&(id, it)| self.sessions.get(id) != Some(it));
        let forgotten = self.records.keys().filter(|name| !new.records.contains_key(*name));
        let expired = self.sessions.keys().filter(|id| !new.sessions.contains_key(id));
        let patch = Patch {
            records: changed.map(|(_, record)| Record::clone(record)).collect(),
            losses: losses.map(|(_, loss)| Loss::clone(loss)).chain(told).collect(),
            sessions: sessions.map(|(_, session)| session.clone()).collect(),
            forgotten: forgotten.cloned().collect(),
            expired: expired.map(|&id| id.into()).collect(),
            ..Patch::default()
        };
        (patch != Patch::default() || self.head != new.head)
            .then(|| Patch { head: Some(new.head.clone()), ..patch })
    }

    pub(super) fn insert(&mut self, record: Record) {
        self.remove(&record.name);
        self.bytes += record.encoded_len();
        // A branch must remember that it has deleted what the trunk holds.
        if record.value.is_none() && record.base.is_none() {
            self.deleted.insert((record.time, record.name.clone()));
        }
        if record.expires > 0 && record.value.is_some() {
            self.expiring.insert((record.expires, record.name.clone()));
        }
        self.records.insert(record.name.clone(), record.into());
    }

    pub(super) fn remove(&mut self, name: &str) {
        let Some((name, old)) = self.records.remove_entry(name) else { return };
        self.bytes -= old.encoded_len();
        if old.expires > 0 {
            self.expiring.remove(&(old.expires, name.clone()));
        }
        self.deleted.remove(&(old.time, name));
    }

    /// Adds or replaces a loss. One without authors goes.
    pub(super) fn set_loss(&mut self, loss: Loss) {
        let key = key_of(&loss);
        self.bytes -= self.losses.remove(&key).map_or(0, |old| old.encoded_len());
        if !loss.authors.is_empty() {
            self.bytes += loss.encoded_len();
            self.losses.insert(key, loss.into());
        }
    }

    fn marks_after(&self, old: &Record, write: &Record) -> Vec<Mark> {
        let most = if self.bytes < ROOMY { MAX_MARKS } else { old.earlier.len().min(MAX_MARKS) };
        let mut marks: Vec<_> = marks_of(old).filter(|it| it.author != write.author).collect();
        marks.drain(..marks.len().saturating_sub(most));
        marks
    }
}

/// A record that does not keep the packet it came in alive.
fn detached(record: &Record) -> Record {
    let mut record = record.clone();
    (record.value, record.tag) = (record.value.as_deref().map(copied), copied(&record.tag));
    if let Some(Signature { key, signature, grant, .. }) = &mut record.signature {
        let granted = grant.iter_mut().flat_map(|it| [&mut it.key, &mut it.signature]);
        granted.chain([key, signature]).for_each(|bytes| *bytes = copied(bytes));
    }
    cap(&mut record.earlier, MAX_MARKS);
    cap(&mut record.bonds, MAX_BONDS);
    record
}

/// Cuts a list short, and frees what a peer has padded it with.
fn cap<T>(list: &mut Vec<T>, most: usize) {
    list.truncate(most);
    list.shrink_to_fit();
}

fn copied(bytes: &[u8]) -> Bytes {
    Bytes::copy_from_slice(bytes)
}
