//! A data folder in memory.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Contact, Overlay, Time};
use parking_lot::Mutex;

use crate::{
    Settings,
    core::Core,
    disk::{self, Disk},
    objects::{Batch, Objects},
};

/// How long a save takes. A crash before its end loses it.
const SAVE: Duration = Duration::from_millis(4);

#[derive(Default)]
struct Contents {
    entries: BTreeMap<Bytes, Bytes>,
    known: Vec<Contact>,
}

#[derive(Default)]
pub(super) struct Folder {
    contents: Arc<Mutex<Contents>>,
    saving: Option<(Time, Batch)>,
}

impl Folder {
    /// A peer that runs from this folder, and the peers that it knew.
    #[allow(clippy::expect_used, reason = "nothing but peers writes to it")]
    pub(super) fn open(&self, settings: &Settings) -> (Core, Vec<Contact>) {
        let contents = self.contents.lock();
        let objects = Objects::new(contents.entries.clone().into_iter().collect(), true);
        let disk = Self { contents: self.contents.clone(), saving: None };
        let core = Core::new(settings).with_disk(objects.expect("a peer saved it"), disk);
        (core, contents.known.clone())
    }
}

impl Disk for Folder {
    fn save(&mut self, now: Time, batch: Batch) {
        self.saving = Some((now + SAVE, batch));
    }

    fn remember(&mut self, overlay: &Overlay) {
        disk::refresh(&mut self.contents.lock().known, overlay);
    }

    fn deadline(&self) -> Time {
        self.saving.as_ref().map_or(Time::NEVER, |(ends, _)| *ends)
    }

    fn finish(&mut self) {
        let entries = &mut self.contents.lock().entries;
        for (key, value) in self.saving.take().into_iter().flat_map(|(_, batch)| batch) {
            match value {
                Some(value) => entries.insert(key, value),
                None => entries.remove(&key),
            };
        }
    }
}
