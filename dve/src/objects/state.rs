//! The replicated state of one group, and the entries that change it.

use std::collections::{BTreeMap, BTreeSet};

use palmier_overlay::Id;
use palmier_proto::objects::{self as wire, Entry, Head, Operation, Peers, Record, Session};
use prost::Message;

use super::record::{History, detached};
use crate::limits::{MAX_GROUP_BYTES, MAX_OBJECTS};

/// Beyond this size, objects remember no more of their past than they already do.
const ROOMY: usize = MAX_GROUP_BYTES + 4 * 1024 * 1024;
/// The size up to which branches are merged. With the sessions, it still fits one message.
const MAX_MERGED: usize = 35 * 1024 * 1024;
/// The most clients that have written within the lifetime of a session.
const MAX_SESSIONS: usize = 8192;
/// The most of them that one peer has. It gets a new one at each start.
const MAX_OWN_SESSIONS: usize = 64;
/// How long a session lasts at least, in milliseconds: several times as long as a client retries.
const SESSION_LIFETIME: u64 = 120_000;

/// Where a copy stands. Within a branch, the later position holds all that was confirmed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub(super) epoch: u64,
    pub(super) index: u64,
    /// 0 where there is no copy.
    pub(super) branch: u64,
}

impl From<&Head> for Position {
    fn from(head: &Head) -> Self {
        Self { epoch: head.epoch, index: head.index, branch: head.branch }
    }
}

#[derive(Default)]
pub(super) struct State {
    pub(super) head: Head,
    records: BTreeMap<String, Box<Record>>,
    sessions: BTreeMap<Id, Session>,
    /// The objects with lost writes whose authors have not been told.
    disputed: BTreeSet<String>,
    /// The encoded size of the records.
    bytes: usize,
}

/// What some changes have replaced: enough to list them, and to take them back.
#[derive(Default)]
pub(super) struct Journal {
    head: Option<Head>,
    pub(super) records: BTreeMap<String, Option<Record>>,
    pub(super) sessions: BTreeMap<Id, Option<Session>>,
}

impl State {
    pub(super) fn position(&self) -> Position {
        (&self.head).into()
    }

    pub(super) fn exists(&self) -> bool {
        self.head.branch != 0
    }

    pub(super) fn record(&self, name: &str) -> Option<&Record> {
        self.records.get(name).map(Box::as_ref)
    }

    pub(super) fn records(&self) -> impl ExactSizeIterator<Item = &Record> {
        self.records.values().map(Box::as_ref)
    }

    pub(super) fn disputed(&self) -> impl Iterator<Item = &Record> {
        self.disputed.iter().filter_map(|name| self.record(name))
    }

    pub(super) fn session(&self, id: Id) -> Option<&Session> {
        self.sessions.get(&id)
    }

    pub(super) fn admits_session(&self, id: Id) -> bool {
        let low = u128::from(u64::MAX);
        let own = Id::from(u128::from(id) & !low)..=Id::from(u128::from(id) | low);
        self.sessions.contains_key(&id)
            || self.sessions.len() < MAX_SESSIONS
                && self.sessions.range(own).count() < MAX_OWN_SESSIONS
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether a write keeps the group within its limits, or at least does not make it larger.
    pub(super) fn has_room(&self, write: &Operation) -> bool {
        let size = write.value.as_ref().map_or(0, |value| value.len());
        let Some(old) = self.record(&write.object) else {
            let fits =
                self.bytes + write.object.len() + size + write.place.len() <= MAX_GROUP_BYTES;
            return fits && self.records.len() < MAX_OBJECTS;
        };
        let place = if write.place.is_empty() { 0 } else { old.place.len() };
        let replaced = place + old.value.as_ref().map_or(0, |value| value.len());
        let growth = (size + write.place.len()).saturating_sub(replaced);
        old.version < u64::MAX && (growth == 0 || self.bytes + growth <= MAX_GROUP_BYTES)
    }

    pub(super) fn apply(&mut self, entry: &Entry, journal: &mut Journal) {
        let author = entry.author.unwrap_or_default().into();
        for write in &entry.writes {
            self.write(write, author, entry.epoch, journal);
        }
        self.conclude(entry, journal);
    }

    /// Applies one of an entry's writes, and returns the new version.
    pub(super) fn write(
        &mut self,
        write: &Operation,
        author: Id,
        epoch: u64,
        journal: &mut Journal,
    ) -> u64 {
        let unwritten = || Record { name: write.object.clone(), ..Record::default() };
        let mut record = self.record(&write.object).cloned().unwrap_or_else(unwritten);
        record.version = write.version.map_or(record.version, |version| version.saturating_sub(1));
        if write.value.is_none() || !write.place.is_empty() {
            record.place = write.value.as_ref().map(|_| detached(&write.place)).unwrap_or_default();
        }
        record.write(write.value.as_ref(), author, epoch, self.bytes < ROOMY);
        let version = record.version;
        self.set_record(&write.object, Some(record), journal);
        version
    }

    /// Applies all of an entry but its writes.
    pub(super) fn conclude(&mut self, entry: &Entry, journal: &mut Journal) {
        for record in &entry.records {
            self.insert(record.clone(), journal);
        }
        for session in &entry.sessions {
            self.set_session(id_of(session), Some(session.clone()), journal);
        }
        if entry.clock / SESSION_LIFETIME != self.head.clock / SESSION_LIFETIME {
            let since = entry.clock.saturating_sub(SESSION_LIFETIME);
            let expired = self.sessions.values().filter(|session| session.clock < since);
            for id in expired.map(id_of).collect::<Vec<_>>() {
                self.set_session(id, None, journal);
            }
        }
        journal.head.get_or_insert_with(|| self.head.clone());
        let head = &mut self.head;
        (head.epoch, head.clock) = (entry.epoch, entry.clock);
        head.index = head.index.saturating_add(1);
        head.revision = head.revision.saturating_add(changes_objects(entry).into());
        if !entry.sets.is_empty() {
            head.sets = detached_sets(&entry.sets);
        }
        if !entry.name.is_empty() {
            head.name.clone_from(&entry.name);
        }
    }

    /// The entry that merges another branch into this one, and the objects that it has no room for.
    pub(super) fn merger<'a>(&self, other: &'a wire::State) -> (Entry, Vec<&'a Record>) {
        let (mut entry, mut left_out, mut bytes) = (Entry::default(), Vec::new(), self.bytes);
        for theirs in &other.records {
            let ours = self.record(&theirs.name);
            let merged = ours.map_or_else(|| theirs.clone(), |ours| ours.merged(theirs));
            let growth = merged.encoded_len().saturating_sub(ours.map_or(0, Record::encoded_len));
            if growth > 0 && bytes + growth > MAX_MERGED {
                tracing::warn!(object = ?theirs.name, "the merged group has no room for an object");
                left_out.push(theirs);
            } else if ours != Some(&merged) {
                bytes += growth;
                entry.records.push(merged);
            }
        }
        let later = other.sessions.iter().filter(|theirs| {
            self.session(id_of(theirs)).is_none_or(|ours| ours.sequence < theirs.sequence)
        });
        let later = later.take(MAX_SESSIONS.saturating_sub(self.sessions.len()));
        entry.sessions = later.map(|s| Session { clock: self.head.clock, ..s.clone() }).collect();
        if let Some(head) = other.head.as_ref().filter(|_| self.head.name.is_empty()) {
            entry.name.clone_from(&head.name);
        }
        (entry, left_out)
    }

    /// Becomes `other`. Only what differs goes into the journal.
    pub(super) fn replace(&mut self, other: wire::State, journal: &mut Journal) {
        let mut names: BTreeSet<_> = self.records.keys().cloned().collect();
        for record in other.records {
            names.remove(&record.name);
            if self.record(&record.name) != Some(&record) {
                self.insert(record, journal);
            }
        }
        names.iter().for_each(|name| self.set_record(name, None, journal));

        let mut ids: BTreeSet<_> = self.sessions.keys().copied().collect();
        for session in other.sessions {
            ids.remove(&id_of(&session));
            if self.session(id_of(&session)) != Some(&session) {
                self.set_session(id_of(&session), Some(session), journal);
            }
        }
        ids.into_iter().for_each(|id| self.set_session(id, None, journal));

        let mut head = other.head.unwrap_or_default();
        head.sets = detached_sets(&head.sets);
        journal.head.get_or_insert(std::mem::replace(&mut self.head, head));
    }

    pub(super) fn insert(&mut self, mut record: Record, journal: &mut Journal) {
        record.value = record.value.as_ref().map(detached);
        record.place = detached(&record.place);
        self.set_record(&record.name.clone(), Some(record), journal);
    }

    pub(super) fn remove(&mut self, name: &str, journal: &mut Journal) {
        self.set_record(name, None, journal);
    }

    pub(super) fn undo(&mut self, journal: Journal) {
        let scrap = &mut Journal::default();
        journal.records.into_iter().for_each(|(name, old)| self.set_record(&name, old, scrap));
        journal.sessions.into_iter().for_each(|(id, old)| self.set_session(id, old, scrap));
        if let Some(head) = journal.head {
            self.head = head;
        }
    }

    pub(super) fn to_wire(&self) -> wire::State {
        wire::State {
            head: Some(self.head.clone()),
            records: self.records().cloned().collect(),
            sessions: self.sessions.values().cloned().collect(),
        }
    }

    fn set_record(&mut self, name: &str, record: Option<Record>, journal: &mut Journal) {
        if record.as_ref().is_some_and(|record| record.untold().next().is_some()) {
            self.disputed.insert(name.into());
        } else {
            self.disputed.remove(name);
        }
        self.bytes += record.as_ref().map_or(0, Record::encoded_len);
        let old = set(&mut self.records, name.into(), record.map(Box::new)).map(|old| *old);
        self.bytes -= old.as_ref().map_or(0, Record::encoded_len);
        journal.records.entry(name.into()).or_insert(old);
    }

    fn set_session(&mut self, id: Id, session: Option<Session>, journal: &mut Journal) {
        let old = set(&mut self.sessions, id, session);
        journal.sessions.entry(id).or_insert(old);
    }
}

impl From<wire::State> for State {
    fn from(whole: wire::State) -> Self {
        let mut state = Self::default();
        state.replace(whole, &mut Journal::default());
        state
    }
}

impl Journal {
    pub(super) fn is_empty(&self) -> bool {
        self.head.is_none()
    }
}

/// Whether members need to hear of an entry.
pub(super) fn changes_objects(entry: &Entry) -> bool {
    !entry.writes.is_empty() || !entry.records.is_empty()
}

fn detached_sets(sets: &[Peers]) -> Vec<Peers> {
    sets.iter().map(|set| Peers { contacts: set.contacts.iter().map(detached).collect() }).collect()
}

fn id_of(session: &Session) -> Id {
    session.id.unwrap_or_default().into()
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}
