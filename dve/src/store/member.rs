//! A member's own copy of a group: confirmed changes only, and a snapshot whenever one is missed.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use palmier_overlay::{Id, Standing, Time, backoff};
use palmier_proto::store::{Changes, Entry, Snapshot, Sync, message::Body, snapshot::Kind};
use prost::Message;
use rand::RngExt;

use super::{
    NO_OBJECTS, Output,
    context::Context,
    copy::{Copy, object_of, patches},
    docket::Docket,
    judge::Ruling,
    proof,
};

/// The first and the longest wait for a snapshot.
const SYNC_SOON: Duration = Duration::from_secs(1);
const SYNC_LATE: Duration = Duration::from_secs(8);
/// A member sends its copy after asking so often, which takes 8 s. A holder's should come first,
/// since it names all the authors who must be told of a loss.
const LAST_RESORT: u32 = 6;
/// The most bytes of changes that are kept while a snapshot is on its way.
const MAX_EARLY: usize = 4 * 1024 * 1024;

#[derive(Default)]
pub(super) struct Member {
    group: Id,
    pub(super) copy: Copy,
    /// Whether its root lacks the trunk.
    pub(super) provisional: bool,
    /// Whether the program has left the group, so that the copy stays only until a root has it.
    left: bool,
    /// Whether the program has been shown the copy.
    shown: bool,
    syncing: Option<Syncing>,
}

#[derive(Default)]
struct Syncing {
    sequence: u64,
    tries: u32,
    retry: Time,
    /// The root that it has sent its copy to.
    restored: Option<Id>,
    /// The changes that have come meanwhile, and their size.
    early: VecDeque<Changes>,
    bytes: usize,
}

impl Member {
    pub(super) fn new(group: Id) -> Self {
        Self { group, ..Self::default() }
    }

    /// Whether it holds something that the root is known to lack.
    pub(super) fn is_restoring(&self) -> bool {
        self.syncing.as_ref().is_some_and(|syncing| syncing.restored.is_some())
    }

    pub(super) fn is_finished(&self) -> bool {
        self.left && (self.syncing.is_none() || !self.copy.exists())
    }

    /// Asks for a snapshot, unless neither this peer nor the root has anything.
    pub(super) fn follow(&mut self, cx: &mut Context, name: &Arc<str>, note: u32) {
        (self.copy.name, self.left) = (name.to_string(), false);
        if note == NO_OBJECTS && !self.copy.exists() {
            self.shown = true;
        } else {
            self.sync(cx, Duration::ZERO);
        }
    }

    /// Once the root has objects, asks for a snapshot unless their changes arrive by themselves.
    pub(super) fn on_note(&mut self, cx: &mut Context, note: u32) {
        if note != NO_OBJECTS && !self.left && !self.copy.exists() && self.syncing.is_none() {
            self.sync(cx, SYNC_SOON);
        }
    }

    pub(super) fn doubt(&mut self, cx: &mut Context) {
        if self.syncing.is_none() {
            self.sync(cx, Duration::ZERO);
        }
    }

    pub(super) fn unfollow(&mut self, cx: &mut Context) {
        (self.left, self.shown) = (true, false);
        if self.copy.exists() {
            self.sync(cx, Duration::ZERO);
        }
    }

    pub(super) fn on_changes(&mut self, cx: &mut Context, changes: Changes) {
        if self.left {
            return;
        }
        let was_empty = !self.copy.exists();
        if self.shown && self.apply(cx, &changes) {
            let complete = was_empty && self.copy.exists();
            self.syncing.take_if(|s| complete && s.tries == 0 && s.early.is_empty());
            return;
        }
        self.doubt(cx);
        let Some(Syncing { early, bytes, .. }) = &mut self.syncing else { return };
        *bytes += weight(&changes);
        early.push_back(changes);
        while let Some(oldest) = early.pop_front_if(|_| *bytes > MAX_EARLY) {
            *bytes -= weight(&oldest);
        }
    }

    /// The entry by which a snapshot would change its copy, if it would.
    pub(super) fn change_by(&self, root: Id, snapshot: &Snapshot) -> Option<Entry> {
        self.syncing
            .as_ref()
            .filter(|syncing| syncing.sequence == snapshot.sequence && !self.left)?;
        let new = match &snapshot.kind {
            Some(Kind::Copy(whole)) => whole.into(),
            None => Copy::default(),
            Some(Kind::Wanted(_) | Kind::Unchanged(_)) => return None,
        };
        self.would_take(root, &new).then(|| self.copy.diff(&new))
    }

    fn would_take(&self, root: Id, new: &Copy) -> bool {
        let restored = self.syncing.as_ref().and_then(|syncing| syncing.restored);
        restored == Some(root) || new.subsumes(&self.copy.summary(self.group), None)
    }

    pub(super) fn on_snapshot(&mut self, cx: &mut Context, root: Id, snapshot: Snapshot) {
        let Some(syncing) = self.syncing.as_mut().filter(|s| s.sequence == snapshot.sequence)
        else {
            return;
        };
        let new = match &snapshot.kind {
            Some(Kind::Wanted(_)) => {
                let ready =
                    syncing.tries > LAST_RESORT || cx.overlay.standing() == Standing::Leaving;
                if ready && syncing.restored.replace(root) != Some(root) {
                    // On one link, so that the root has the copy before the question.
                    cx.send(root, Some(self.group), Body::Restore(self.copy.whole()));
                    self.ask(cx, Some(root));
                }
                return;
            }
            Some(Kind::Unchanged(_)) => self.copy.clone(),
            Some(Kind::Copy(whole)) => whole.into(),
            None => Copy::default(),
        };
        // Changes may have overtaken it, or its root may not know that another has taken over.
        let is_later = self.would_take(root, &new);
        if !(is_later || self.shown || self.left) {
            return;
        }
        let early = self.syncing.take().map(|syncing| syncing.early).unwrap_or_default();
        if is_later && !self.left {
            self.adopt(cx, new, snapshot.provisional);
        }
        if !self.left && early.iter().filter(|changes| !self.apply(cx, changes)).count() > 0 {
            self.sync(cx, SYNC_SOON / 4);
        }
    }

    pub(super) fn ask_if_due(&mut self, cx: &mut Context) {
        if self.syncing.as_ref().is_some_and(|syncing| cx.is_due(self.group, syncing.retry)) {
            self.ask(cx, None);
        }
    }

    fn ask(&mut self, cx: &mut Context, root: Option<Id>) {
        let Some(syncing) = &mut self.syncing else { return };
        syncing.retry = cx.after(self.group, backoff(SYNC_SOON, syncing.tries / 4, SYNC_LATE));
        syncing.tries = syncing.tries.saturating_add(1);
        // If the link to that root has gone, so may the copy that was sent on it.
        syncing.restored.take_if(|root| !cx.has_link(*root));
        let sync = Body::Sync(Sync {
            member: cx.overlay.contact().encode(),
            sequence: syncing.sequence,
            summary: Some(self.copy.summary(self.group)),
            changed: Some(self.copy.changed()),
            restored: syncing.restored.map(Into::into),
        });
        match root.or(syncing.restored).filter(|_| root.is_some() || syncing.tries % 4 != 0) {
            Some(root) => cx.send(root, Some(self.group), sync),
            None => cx.tell_root(self.group, sync),
        }
    }

    /// Asks for a snapshot that is later than all that has been heard so far.
    fn sync(&mut self, cx: &mut Context, wait: Duration) {
        let sequence = cx.overlay.random().random::<u32>().into();
        self.syncing = Some(Syncing { sequence, retry: cx.now() + wait, ..Syncing::default() });
        self.ask_if_due(cx);
    }

    /// Applies what is new in `changes`. Returns false if something before it is missing.
    fn apply(&mut self, cx: &mut Context, changes: &Changes) -> bool {
        for entry in &changes.entries {
            if entry.after == Some(self.copy.changed()) {
                // The siblings have a say in a snapshot.
                if !self.is_lawful(cx, entry) {
                    return false;
                }
                self.set_provisional(cx, changes.provisional);
                self.copy.apply(entry);
                // One at a time, so that the program sees every version.
                for write in patches(entry).flat_map(|patch| &patch.writes) {
                    cx.emit(Output::Changed(self.group, object_of(write, self.provisional)));
                }
            }
        }
        let changed = changes.changed.unwrap_or_default();
        if self.copy.changed() == changed {
            self.set_provisional(cx, changes.provisional);
            return true;
        }
        // They may be old news, but hardly if a root has nothing else to say.
        !changes.entries.is_empty() && self.copy.has_reached(changed)
    }

    fn is_lawful(&self, cx: &mut Context, entry: &Entry) -> bool {
        let docket = Docket::of_member(cx, self.group, &self.copy, entry);
        docket.cases.iter().all(|unit| {
            unit.changes
                .iter()
                .all(|it| proof::check(cx.overlay, self.group, &it.new).is_ok() && !it.goes_back())
                && docket.rule(cx, &self.copy, unit) == Ruling::Allowed
        })
    }

    fn set_provisional(&mut self, cx: &mut Context, provisional: bool) {
        if self.provisional != provisional {
            self.adopt(cx, self.copy.clone(), provisional);
        }
    }

    /// Takes another copy, and shows what differs or has become final.
    fn adopt(&mut self, cx: &mut Context, mut new: Copy, provisional: bool) {
        new.name = std::mem::take(&mut self.copy.name);
        let old = std::mem::replace(&mut self.copy, new);
        let was_provisional = std::mem::replace(&mut self.provisional, provisional);
        let old = if std::mem::replace(&mut self.shown, true) { old } else { Copy::default() };
        let names = old.records().chain(self.copy.records()).map(|record| &record.name);
        for name in names.collect::<BTreeSet<_>>() {
            let (old, new) =
                (old.object(name, was_provisional), self.copy.object(name, provisional));
            let forgotten = old.value.is_none() && new.version == 0;
            let differs = (old.version, &old.value) != (new.version, &new.value);
            if !forgotten && (differs || old.provisional && !new.provisional) {
                cx.emit(Output::Changed(self.group, new));
            }
        }
    }
}

fn weight(changes: &Changes) -> usize {
    size_of::<Changes>() + changes.entries.len() * size_of::<Entry>() + changes.encoded_len()
}
