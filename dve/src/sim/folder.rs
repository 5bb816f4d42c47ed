//! A data folder in memory.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Contact, Overlay, SharedTime, Time};
use parking_lot::Mutex;

use crate::{
    Settings,
    limits::DEFAULT_QUOTA,
    peer,
    peer::{Batch, Disk, Saved, refresh},
    store::DiskUse,
};

/// How long a save takes. A crash before its end loses it.
const SAVE: Duration = Duration::from_millis(4);

/// What a simulated peer's data folder is like.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Folder {
    quota: u64,
    keep_all: bool,
}

impl Default for Folder {
    fn default() -> Self {
        Self { quota: DEFAULT_QUOTA, keep_all: false }
    }
}

impl Folder {
    /// Makes its peer a host that keeps every group, as `Builder::keep_all` does.
    pub fn keep_all(self) -> Self {
        Self { keep_all: true, ..self }
    }

    /// Has it take this many bytes of objects at most.
    pub fn quota(self, bytes: u64) -> Self {
        Self { quota: bytes, ..self }
    }
}

#[derive(Clone, Default)]
struct Contents {
    entries: BTreeMap<Bytes, Bytes>,
    known: Vec<Contact>,
    /// The shared time, and the true time at that moment.
    clock: Option<(SharedTime, Time)>,
    /// Whether nothing has been saved since it was copied.
    copied: bool,
    failing: bool,
}

/// A folder through all starts of its peer.
pub(super) struct Drive {
    folder: Folder,
    contents: Arc<Mutex<Contents>>,
}

impl Drive {
    pub(super) fn new(folder: Folder) -> Self {
        Self { folder, contents: Arc::default() }
    }

    pub(super) fn copy(&self) -> Self {
        let contents = Contents { copied: true, ..self.contents.lock().clone() };
        Self { folder: self.folder, contents: Arc::new(contents.into()) }
    }

    pub(super) fn bytes(&self) -> usize {
        self.contents.lock().entries.iter().map(|(key, value)| key.len() + value.len()).sum()
    }

    pub(super) fn set_failing(&self, failing: bool) {
        self.contents.lock().failing = failing;
    }

    /// A peer that runs from this folder at the true time `now`, and the peers that it knew.
    #[allow(clippy::expect_used, reason = "nothing but peers writes to it")]
    pub(super) fn open(&self, settings: &Settings, now: Time) -> (peer::Peer, Vec<Contact>) {
        let contents = self.contents.lock();
        let saved = Saved::load(contents.entries.clone()).expect("a peer saved it");
        let (Folder { quota, keep_all }, copied) = (self.folder, contents.copied);
        let uses = DiskUse { quota, keep_all, copied };
        let disk =
            Mounted { contents: self.contents.clone(), opened: now, started: None, saving: None };
        (peer::Peer::on_disk(settings, saved, uses, disk), contents.known.clone())
    }
}

struct Mounted {
    contents: Arc<Mutex<Contents>>,
    /// The start of its peer, in true time and on the peer's own clock.
    opened: Time,
    started: Option<Time>,
    saving: Option<(Time, Batch)>,
}

impl Mounted {
    fn true_time(&self, now: Time) -> Time {
        self.opened + (now - self.started.unwrap_or(now))
    }

    fn note_clock(&self, overlay: &Overlay) {
        if overlay.clock() > SharedTime::ZERO {
            self.contents.lock().clock = Some((overlay.clock(), self.true_time(overlay.now())));
        }
    }
}

impl Disk for Mounted {
    fn save(&mut self, overlay: &Overlay, batch: Batch) {
        self.note_clock(overlay);
        self.saving = Some((overlay.now() + SAVE, batch));
    }

    fn remember(&mut self, overlay: &Overlay) {
        self.note_clock(overlay);
        refresh(&mut self.contents.lock().known, overlay);
    }

    fn clock(&self, now: Time) -> Option<SharedTime> {
        self.contents.lock().clock.map(|(clock, saved)| clock + (self.true_time(now) - saved))
    }

    fn deadline(&self) -> Time {
        let saved = self.saving.as_ref().map_or(Time::NEVER, |(ends, _)| *ends);
        if self.started.is_some() { saved } else { Time::ZERO }
    }

    fn finish(&mut self, now: Time) -> Option<bool> {
        self.started.get_or_insert(now);
        let (_, batch) = self.saving.take_if(|(ends, _)| *ends <= now)?;
        let contents = &mut *self.contents.lock();
        if contents.failing {
            return Some(false);
        }
        for (key, value) in batch {
            match value {
                Some(value) => contents.entries.insert(key, value),
                None => contents.entries.remove(&key),
            };
        }
        contents.copied = false;
        Some(true)
    }
}
