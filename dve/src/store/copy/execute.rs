//! The entries that a root makes of what clients ask. Nothing here changes the copy.

use palmier_overlay::{Id, SharedTime};
use palmier_proto::store::{
    Ack, Dot, Entry, Head, Loss, Operation, Outcome, Patch, Record, Session, outcome::Status,
};
use prost::Message;

use super::{
    Copy, Layer, MAX_BYTES, bonds,
    history::{birth_of, dot_of, order},
    size_of,
};
use crate::{
    limits::{MAX_GROUP_BYTES, MAX_OBJECTS},
    store::{Client, proof},
};

/// How many of the latest deletes a group remembers.
const REMEMBERED: usize = 256;
/// The most objects of a layer that expire in one entry.
const MAX_EXPIRED: usize = 1024;
/// The most clients that have written within the lifetime of a session.
const MAX_SESSIONS: usize = 8192;
/// The most of them that one peer has. It gets a new one at each start.
const MAX_OWN_SESSIONS: usize = 64;
/// How long a session lasts at least, in microseconds: twice as long as a client retries.
const SESSION_LIFETIME: u64 = 120_000_000;
/// The most that sessions age between two entries, so that a step of the clock expires none.
const CLOCK_STEP: u64 = 10_000_000;

/// What a root puts on an entry.
#[derive(Clone, Copy)]
pub(in crate::store) struct Stamp {
    /// The line of the trunk, if the root is on it.
    pub(in crate::store) trunk: Option<u64>,
    /// The line on which this root writes without the trunk.
    pub(in crate::store) branch: u64,
    pub(in crate::store) epoch: u64,
    pub(in crate::store) serial: u64,
    /// The shared time, and how many peers the root is in touch with.
    pub(in crate::store) time: SharedTime,
    pub(in crate::store) peers: u32,
    /// Whether the root has never heard of a peer with a folder.
    pub(in crate::store) volatile: bool,
}

impl Stamp {
    /// A branch changes the lower layer only in a merge, and then on a line of its own.
    pub(super) fn trunk_dot(self) -> Dot {
        Dot { line: self.trunk.unwrap_or(!self.branch), ..self.branch_dot() }
    }

    pub(super) fn branch_dot(self) -> Dot {
        Dot { line: self.branch, epoch: self.epoch, serial: self.serial }
    }

    fn dot(self) -> Dot {
        if self.trunk.is_some() { self.trunk_dot() } else { self.branch_dot() }
    }
}

/// One client's writes, as they are executed.
pub(in crate::store) struct Batch<'a> {
    copy: &'a Copy,
    stamp: Stamp,
    author: Id,
    writes: Vec<Record>,
    living: usize,
    size: usize,
    /// How much the copy grows.
    pub(in crate::store) growth: usize,
}

impl<'a> Batch<'a> {
    pub(in crate::store) fn new(copy: &'a Copy, stamp: Stamp, author: Id) -> Self {
        let (living, size) = (copy.living, copy.size);
        Self { copy, stamp, author, writes: Vec::new(), living, size, growth: 0 }
    }

    pub(in crate::store) fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    /// Its writes, each with the record that it replaces.
    pub(in crate::store) fn changes(&self) -> impl Iterator<Item = (Option<&Record>, &Record)> {
        self.writes.iter().map(|write| (self.copy.record(&write.name), write))
    }

    /// The outcome of an operation that leaves its object as it is.
    pub(in crate::store) fn outcome(&self, object: &str, status: Status) -> Outcome {
        let record = self.record(object);
        Outcome {
            status: status.into(),
            version: record.map_or(0, |record| record.version),
            dot: record.and_then(|record| record.dot),
            ..Outcome::default()
        }
    }

    /// Executes a write. If it grows the copy by more than the disks have `room` for, it ends in
    /// the status beside that. `judge` gives the reason to refuse it, if there is one.
    pub(in crate::store) fn write(
        &mut self,
        write: &Operation,
        room: (usize, Status),
        judge: impl FnOnce(&Self, Option<&Record>, &Record) -> Option<Status>,
    ) -> Outcome {
        let (old, new) = (self.record(&write.object), self.successor(write));
        let (version, dot) = old.map_or((0, None), |old| (old.version, old.dot));
        let (before, after) = (size_of(old), size_of(Some(&new)));
        let living = self.living + usize::from(after > 0) - usize::from(before > 0);
        // On a branch the trunk's value stays beneath the new one.
        let replaced = old.filter(|old| self.stamp.trunk.is_some() || old.provisional);
        let growth = if after > size_of(replaced) {
            new.encoded_len().saturating_sub(replaced.map_or(0, Record::encoded_len))
        } else {
            0
        };
        let status = if !proof::may_replace(&new, version)
            || write.expect_dot.is_some_and(|it| Some(it) != dot && !proof::settles_trade(&new))
            || (1..new.version).contains(&write.restores)
        {
            Status::Stale
        } else if old.is_some_and(|old| proof::is_same(old, &new)) {
            // It has come by way of a merge, without its session.
            Status::Done
        } else if let Some(refusal) = judge(self, old, &new) {
            refusal
        } else if living > MAX_OBJECTS.max(self.living)
            || after > before && self.size + after - before > MAX_GROUP_BYTES
            || growth > 0 && self.copy.bytes() + self.growth + growth > MAX_BYTES
            || new.version <= version
        {
            Status::GroupFull
        } else if growth > 0 && self.growth + growth > room.0 {
            room.1
        } else {
            (self.living, self.size) = (living, self.size + after - before);
            self.growth += growth;
            self.writes.push(new);
            Status::Done
        };
        self.outcome(&write.object, status)
    }

    /// Gives a write that an earlier line may never have confirmed a place on this one, if it
    /// still stands.
    pub(in crate::store) fn repeat(&mut self, write: &Operation, first: &Outcome) -> Outcome {
        let own = (Some(self.author.into()), first.version);
        let new = Record { version: first.version, ..self.successor(write) };
        // It is not judged again, so it must be that very write.
        let stands = |old: &Record| (old.author, old.version) == own && proof::is_same(old, &new);
        if !self.record(&write.object).is_some_and(stands) {
            return self.outcome(&write.object, Status::InDoubt);
        }
        self.writes.push(new);
        self.outcome(&write.object, Status::Done)
    }

    /// Marks its writes as those of one transaction.
    pub(in crate::store) fn bind(&mut self) {
        bonds::bind(&mut self.writes, self.stamp.dot());
    }

    pub(in crate::store) fn finish(self, owner: (Client, &str), session: Option<Session>) -> Entry {
        let Self { copy, stamp, writes, .. } = self;
        let layer = copy.layer(stamp);
        let (mut head, mut patch) = layer.next(stamp.dot(), stamp.time);
        if !writes.is_empty() {
            head.changed = Some(stamp.dot());
            let surplus = layer.deleted.iter().take(layer.deleted.len().saturating_sub(REMEMBERED));
            for old in surplus.filter_map(|(_, name)| layer.record(name)) {
                if writes.iter().all(|write| write.name != old.name) {
                    (head.floor, head.floor_peers) = (head.floor.max(old.version), old.peers);
                    patch.forgotten.push(old.name.clone());
                }
            }
        }
        let trunk = stamp.trunk.unwrap_or(0);
        patch.sessions.extend(session.map(|it| Session { clock: head.clock, trunk, ..it }));
        // Only a write that is let in shows that the name is the group's.
        let (client, name) =
            if copy.is_unclaimed() && !writes.is_empty() { owner } else { <_>::default() };
        Entry {
            client: client.into(),
            name: name.into(),
            ..copy.entry(stamp, Patch { head: Some(head), writes, ..patch })
        }
    }

    pub(in crate::store) fn record(&self, name: &str) -> Option<&Record> {
        self.writes.iter().rfind(|write| write.name == name).or_else(|| self.copy.record(name))
    }

    fn successor(&self, write: &Operation) -> Record {
        let (Copy { trunk, branch, .. }, stamp) = (self.copy, self.stamp);
        let old = self.record(&write.object);
        let living = old.filter(|old| old.value.is_some());
        let mut signed = proof::written(write);
        (signed.owner, signed.tag) = proof::inherited(&signed, living);
        if let Some(signature) = signed.signature.as_mut().filter(|it| it.grant.is_none()) {
            signature.grant = self.record(&proof::own_name(self.author)).and_then(proof::as_grant);
        }
        let floor = trunk.head.floor.max(branch.head.floor);
        // What was final before a trunk forked is in no contest between its heirs.
        let is_recent = |it: &&Record| it.provisional || dot_of(it).line == stamp.dot().line;
        let bound = self.copy.layer(stamp).record(&write.object).filter(is_recent);
        Record {
            version: old.map_or(floor, |old| old.version).saturating_add(1),
            dot: Some(stamp.dot()),
            born: living.map(birth_of),
            base: trunk.record(&write.object).filter(|_| stamp.trunk.is_none()).map(dot_of),
            restates: old.filter(|_| write.restates).map(dot_of),
            provisional: stamp.trunk.is_none(),
            volatile: stamp.volatile,
            peers: stamp.peers,
            yields: write.yields,
            time: stamp.time.as_micros(),
            bonds: bound.map(|it| it.bonds.clone()).unwrap_or_default(),
            ..signed
        }
    }
}

impl Copy {
    pub(in crate::store) fn admits_session(&self, stamp: Stamp, id: Id) -> bool {
        let (sessions, low) = (&self.layer(stamp).sessions, u128::from(u64::MAX));
        let own = Id::from(u128::from(id) & !low)..=Id::from(u128::from(id) | low);
        sessions.contains_key(&id)
            || sessions.len() < MAX_SESSIONS && sessions.range(own).count() < MAX_OWN_SESSIONS
    }

    /// The entry that deletes the objects whose time is up. Those deletes have no author to tell of a
    /// conflict, and overrule nobody.
    pub(in crate::store) fn expire(&self, stamp: Stamp) -> Entry {
        let mut batch = Batch::new(self, stamp, Id::default());
        for layer in self.layers() {
            let due = layer.expiring.iter().take_while(|(time, _)| *time <= stamp.time.as_micros());
            for (_, name) in due.filter(|(_, name)| self.is_on_top(layer, name)).take(MAX_EXPIRED) {
                let delete = Operation {
                    object: name.clone(),
                    restates: true,
                    yields: u64::MAX,
                    ..Operation::default()
                };
                batch.writes.push(Batch::new(self, stamp, Id::default()).successor(&delete));
            }
        }
        batch.finish((self.client, &self.name), None)
    }

    /// An entry that changes no object.
    pub(in crate::store) fn tick(&self, stamp: Stamp) -> Entry {
        let (head, patch) = self.layer(stamp).next(stamp.dot(), stamp.time);
        self.entry(stamp, Patch { head: Some(head), ..patch })
    }

    /// The entry that notes that authors have heard of their lost writes, if that is news.
    pub(in crate::store) fn acknowledge(&self, stamp: Stamp, acks: &[(Id, Ack)]) -> Option<Entry> {
        let patch = |layer: &Layer, dot: Dot| {
            let mut losses = std::collections::BTreeMap::<_, Loss>::new();
            for (author, Ack { object, dot }) in acks {
                let (key, author) = ((object.clone(), order(dot.unwrap_or_default())), *author);
                let Some(loss) = layer.losses.get(&key) else { continue };
                if loss.authors.contains(&author.into()) {
                    let loss = losses.entry(key).or_insert_with(|| Loss::clone(loss));
                    loss.authors.retain(|&other| other != author.into());
                    loss.value.take_if(|_| loss.authors.is_empty());
                }
            }
            let (head, patch) = layer.next(dot, stamp.time);
            let head = Some(Head { changed: Some(dot), ..head });
            (!losses.is_empty()).then(|| Patch {
                head,
                losses: losses.into_values().collect(),
                ..patch
            })
        };
        let (trunk, branch) =
            (patch(&self.trunk, stamp.trunk_dot()), patch(&self.branch, stamp.branch_dot()));
        (trunk.is_some() || branch.is_some()).then(|| Entry {
            after: Some(self.position()),
            trunk,
            branch,
            ..Entry::default()
        })
    }

    fn layer(&self, stamp: Stamp) -> &Layer {
        if stamp.trunk.is_some() { &self.trunk } else { &self.branch }
    }

    fn entry(&self, stamp: Stamp, patch: Patch) -> Entry {
        let (trunk, branch) =
            if stamp.trunk.is_some() { (Some(patch), None) } else { (None, Some(patch)) };
        Entry { after: Some(self.position()), trunk, branch, ..Entry::default() }
    }
}

impl Layer {
    /// What every entry does: it moves the head on, and ends the sessions whose time is up.
    fn next(&self, dot: Dot, time: SharedTime) -> (Head, Patch) {
        let time = time.as_micros();
        let elapsed = time.saturating_sub(self.head.time).min(CLOCK_STEP);
        let clock = self.head.clock.saturating_add(elapsed);
        let mut patch = Patch { dot: Some(dot), ..Patch::default() };
        if clock / SESSION_LIFETIME != self.head.clock / SESSION_LIFETIME {
            let since = clock.saturating_sub(SESSION_LIFETIME);
            let expired = self.sessions.values().filter(|session| session.clock < since);
            patch.expired = expired.filter_map(|session| session.id).collect();
        }
        (Head { seen: Vec::new(), time, clock, ..self.head }, patch)
    }
}
