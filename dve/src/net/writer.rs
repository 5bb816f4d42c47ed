//! The thread that writes a folder, so that the network never waits for the disk.

use std::{
    io,
    sync::mpsc::{self, Receiver, Sender},
    thread::{self, JoinHandle},
};

use palmier_overlay::{Contact, Handle, Overlay, SharedTime, Time};

use crate::{
    peer::{Batch, Disk, Peer, refresh},
    store::folder::Folder,
};

pub(super) enum Job {
    Save(Batch),
    Remember(Vec<Contact>),
}

/// The peer's side of the thread. The peer drops it when it stops, which ends the thread.
pub(super) struct Jobs {
    sender: Sender<Job>,
    known: Vec<Contact>,
    /// The shared time when the folder was opened, which is when the peer's own clock began.
    clock: Option<SharedTime>,
}

impl Jobs {
    pub(super) fn new(known: Vec<Contact>, clock: Option<SharedTime>) -> (Self, Receiver<Job>) {
        let (sender, receiver) = mpsc::channel();
        (Self { sender, known, clock }, receiver)
    }
}

impl Disk for Jobs {
    fn save(&mut self, _: &Overlay, batch: Batch) {
        self.sender.send(Job::Save(batch)).ok();
    }

    fn remember(&mut self, overlay: &Overlay) {
        refresh(&mut self.known, overlay);
        self.sender.send(Job::Remember(self.known.clone())).ok();
    }

    fn clock(&self, now: Time) -> Option<SharedTime> {
        self.clock.map(|clock| clock + (now - Time::ZERO))
    }
}

/// Dropping it waits until the folder is closed, so that the next peer finds it free.
pub(super) struct Writer(Option<JoinHandle<()>>);

impl Writer {
    pub(super) fn start(
        folder: Folder,
        jobs: Receiver<Job>,
        peer: Handle<Peer>,
    ) -> io::Result<Self> {
        let thread = thread::Builder::new().name("palmier-folder".into());
        Ok(Self(Some(thread.spawn(move || write(folder, &jobs, &peer))?)))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.0.take().map(JoinHandle::join);
    }
}

fn write(mut folder: Folder, jobs: &Receiver<Job>, peer: &Handle<Peer>) {
    let mut failing = false;
    while let Ok(first) = jobs.recv() {
        let (mut batch, mut known) = (None, None);
        for job in [first].into_iter().chain(jobs.try_iter()) {
            match job {
                Job::Save(next) => batch = Some(next),
                Job::Remember(latest) => known = Some(latest),
            }
        }
        folder.remember(known.as_deref(), peer.clock());
        let Some(saved) = batch.map(|batch| folder.save(batch)) else {
            // If this fails, it goes with the next save.
            _ = folder.write(Vec::new());
            continue;
        };
        if let (Err(error), false) = (&saved, failing) {
            tracing::warn!(%error, "this peer cannot save objects");
        }
        failing = saved.is_err();
        peer.with(|peer, overlay| peer.on_saved(overlay, !failing));
    }
}
