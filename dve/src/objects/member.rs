//! A member's own copy of a group: confirmed changes only, and a snapshot whenever one is missed.

use std::{
    borrow::Cow,
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use palmier_overlay::{Id, Time};
use palmier_proto::objects::{
    Changes, Entry, Record, Rejection, Restore, Snapshot, Sync, message::Body,
};
use prost::Message;
use rand::RngExt;

use super::{
    NO_OBJECTS, Output,
    context::{Context, backoff},
    record::History,
    state::{Journal, State},
};

/// The first and the longest wait for a snapshot.
const SYNC_SOON: Duration = Duration::from_secs(1);
const SYNC_LATE: Duration = Duration::from_secs(8);
/// The most bytes of changes that are kept while a snapshot is on its way.
const MAX_EARLY: usize = 4 * 1024 * 1024;

#[derive(Default)]
pub(super) struct Member {
    /// The group's, under which the root vets what it restores.
    name: Arc<str>,
    /// Its branch is 0 until a root has vouched for all of it.
    state: State,
    /// Whether the program has left the group, so that the copy only waits to be vouched for.
    parting: bool,
    /// Whether the program has been shown the copy.
    shown: bool,
    syncing: Option<Syncing>,
    /// The root that it has last offered objects to, and those that the next snapshot overrules.
    offered_to: Option<Id>,
    rejected: BTreeSet<String>,
}

#[derive(Default)]
struct Syncing {
    sequence: u64,
    tries: u32,
    retry: Time,
    /// The changes that have come meanwhile, and their size.
    early: VecDeque<Changes>,
    bytes: usize,
}

impl Member {
    pub(super) fn state(&self) -> &State {
        &self.state
    }

    pub(super) fn is_holding(&self) -> bool {
        self.state.records().len() > 0
    }

    /// Whether it holds something that the root is known to lack.
    pub(super) fn is_owing(&self) -> bool {
        self.is_holding() && !self.state.exists()
    }

    pub(super) fn is_finished(&self) -> bool {
        self.parting && (self.syncing.is_none() || !self.is_holding())
    }

    /// Asks for a snapshot, unless neither this peer nor the root has anything.
    pub(super) fn follow(&mut self, cx: &mut Context, name: &Arc<str>, note: u32) {
        (self.name, self.parting) = (name.clone(), false);
        if note == NO_OBJECTS && !self.is_holding() {
            self.shown = true;
        } else {
            self.sync(cx, Duration::ZERO);
        }
    }

    /// Once the root has objects, asks for a snapshot unless their changes arrive by themselves.
    pub(super) fn on_note(&mut self, cx: &mut Context, note: u32) {
        if note != NO_OBJECTS && !self.parting && !self.state.exists() && self.syncing.is_none() {
            self.sync(cx, SYNC_SOON);
        }
    }

    pub(super) fn doubt(&mut self, cx: &mut Context) {
        if self.syncing.is_none() {
            self.sync(cx, Duration::ZERO);
        }
    }

    pub(super) fn unfollow(&mut self, cx: &mut Context) {
        (self.parting, self.shown) = (true, false);
        if self.is_holding() {
            self.sync(cx, Duration::ZERO);
        }
    }

    pub(super) fn on_changes(&mut self, cx: &mut Context, changes: Changes) {
        if self.parting {
            return;
        }
        let was_empty = !self.is_holding();
        if self.shown && self.apply(cx, &changes) {
            let complete = was_empty && self.is_holding();
            self.syncing.take_if(|s| complete && s.tries == 0 && s.early.is_empty());
            return;
        }
        if self.syncing.is_none() {
            self.sync(cx, Duration::ZERO);
        }
        let Some(Syncing { early, bytes, .. }) = &mut self.syncing else { return };
        *bytes += weight(&changes);
        early.push_back(changes);
        while let Some(oldest) = early.pop_front_if(|_| *bytes > MAX_EARLY) {
            *bytes -= weight(&oldest);
        }
    }

    pub(super) fn on_snapshot(&mut self, cx: &mut Context, root: Id, new: Snapshot) {
        let Some(syncing) = self.syncing.take_if(|s| s.sequence == new.sequence) else { return };
        let head = &self.state.head;
        let known = new.unchanged
            || self.state.exists() && head.branch == new.branch && head.revision >= new.revision;
        let mut journal = Journal::default();
        if !known {
            let missing = self.adopt(new, &mut journal);
            self.offered_to = self.is_owing().then_some(root);
            if !missing.is_empty() {
                let restore = Restore { name: self.name.to_string(), records: missing };
                cx.send(root, Body::Restore(restore));
            }
        }
        if !self.parting && !std::mem::replace(&mut self.shown, true) {
            self.state.records().for_each(|new| cx.emit(Output::Changed(cx.group, new.object())));
        } else {
            self.show(cx, &journal);
        }
        let missed = syncing.early.iter().filter(|changes| !self.apply(cx, changes)).count();
        if self.is_owing() {
            self.sync(cx, backoff(SYNC_SOON, syncing.tries / 2, SYNC_LATE));
            self.syncing.iter_mut().for_each(|next| next.tries = syncing.tries);
        } else if missed > 0 {
            self.sync(cx, SYNC_SOON / 4);
        }
    }

    pub(super) fn on_rejection(&mut self, root: Id, rejection: Rejection) {
        if self.offered_to == Some(root) {
            let held = rejection.records.into_iter().filter(|refused| {
                self.state.record(&refused.name).is_some_and(|own| own.version == refused.version)
            });
            self.rejected.extend(held.map(|record| record.name));
        }
    }

    pub(super) fn tend(&mut self, cx: &mut Context) {
        let holding = self.is_holding();
        let Some(syncing) = self.syncing.as_mut().filter(|s| cx.is_due(s.retry)) else { return };
        syncing.retry = cx.after(backoff(SYNC_SOON, syncing.tries / 4, SYNC_LATE));
        syncing.tries = syncing.tries.saturating_add(1);
        let sync = Sync {
            member: cx.overlay.contact().encode(),
            sequence: syncing.sequence,
            branch: self.state.head.branch,
            revision: self.state.head.revision,
            holding,
        };
        cx.tell_root(Body::Sync(sync));
    }

    /// Asks for a snapshot that is later than all that has been heard so far.
    fn sync(&mut self, cx: &mut Context, wait: Duration) {
        let sequence = cx.overlay.random().random::<u32>().into();
        self.syncing = Some(Syncing { sequence, retry: cx.now() + wait, ..Syncing::default() });
        self.tend(cx);
    }

    /// Applies what is new in `changes`. Returns false if something before it is missing.
    fn apply(&mut self, cx: &mut Context, changes: &Changes) -> bool {
        if changes.revision == 0 && !self.is_holding() {
            self.state.head.branch = changes.branch;
        }
        let head = &self.state.head;
        let seen = head.revision.checked_sub(changes.revision);
        let Some(seen) = seen.filter(|_| head.branch == changes.branch) else { return false };
        let author = |entry: &Entry| entry.author.unwrap_or_default().into();
        for entry in changes.entries.iter().skip(seen.try_into().unwrap_or(usize::MAX)) {
            // One at a time, so that the program sees every version.
            for write in &entry.writes {
                let mut journal = Journal::default();
                self.state.write(write, author(entry), entry.epoch, &mut journal);
                self.show(cx, &journal);
            }
            let mut journal = Journal::default();
            self.state.conclude(entry, &mut journal);
            self.show(cx, &journal);
        }
        true
    }

    /// Takes all from a snapshot that wins over its own, and returns what the root must hear of.
    fn adopt(&mut self, snapshot: Snapshot, journal: &mut Journal) -> Vec<Record> {
        std::mem::take(&mut self.rejected).iter().for_each(|it| self.state.remove(it, journal));
        let mut overruled = Vec::new();
        let mut newer: BTreeSet<_> =
            self.state.records().map(|record| record.name.clone()).collect();
        for theirs in snapshot.records {
            let ours = self.state.record(&theirs.name);
            if ours.is_none_or(|ours| !ours.beats(&theirs)) {
                overruled.extend(ours.filter(|ours| !theirs.follows(ours)).cloned());
                newer.remove(&theirs.name);
                self.state.insert(theirs, journal);
            }
        }
        let head = &mut self.state.head;
        (head.branch, head.revision) =
            if newer.is_empty() { (snapshot.branch, snapshot.revision) } else { (0, 0) };
        let newer = newer.iter().filter_map(|name| self.state.record(name));
        newer.cloned().chain(overruled).collect()
    }

    fn show(&self, cx: &mut Context, journal: &Journal) {
        for (name, old) in journal.records.iter().filter(|_| self.shown) {
            // An object that the root has refused to restore is as if it was never written.
            let unwritten = || Record { name: name.clone(), ..Record::default() };
            let new =
                self.state.record(name).map_or_else(|| Cow::Owned(unwritten()), Cow::Borrowed);
            if old.as_ref().is_none_or(|old| (old.version, &old.value) != (new.version, &new.value))
            {
                cx.emit(Output::Changed(cx.group, new.object()));
            }
        }
    }
}

fn weight(changes: &Changes) -> usize {
    size_of::<Changes>() + changes.entries.len() * size_of::<Entry>() + changes.encoded_len()
}
