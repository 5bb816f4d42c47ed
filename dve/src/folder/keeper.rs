//! The thread that writes a folder, so that the network never waits for the disk.

use std::{
    io,
    sync::mpsc::{self, Receiver, Sender},
    thread::{self, JoinHandle},
};

use palmier_overlay::{Contact, Handle, Overlay, Time};

use super::Folder;
use crate::{
    core::Core,
    disk::{self, Disk},
    objects::Batch,
};

pub(crate) enum Job {
    Save(Batch),
    Remember(Vec<Contact>),
}

/// The peer's side of the thread. The peer drops it when it stops, which ends the thread.
pub(crate) struct Jobs {
    sender: Sender<Job>,
    known: Vec<Contact>,
}

impl Jobs {
    pub(crate) fn new(known: Vec<Contact>) -> (Self, Receiver<Job>) {
        let (sender, receiver) = mpsc::channel();
        (Self { sender, known }, receiver)
    }
}

impl Disk for Jobs {
    fn save(&mut self, _: Time, batch: Batch) {
        self.sender.send(Job::Save(batch)).ok();
    }

    fn remember(&mut self, overlay: &Overlay) {
        if disk::refresh(&mut self.known, overlay) {
            self.sender.send(Job::Remember(self.known.clone())).ok();
        }
    }
}

/// Dropping it waits until the folder is closed, so that the next peer finds it free.
pub(crate) struct Keeper(Option<JoinHandle<()>>);

impl Keeper {
    pub(crate) fn start(
        folder: Folder,
        jobs: Receiver<Job>,
        peer: Handle<Core>,
    ) -> io::Result<Self> {
        let thread = thread::Builder::new().name("palmier-folder".into());
        Ok(Self(Some(thread.spawn(move || keep(folder, &jobs, &peer))?)))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.0.take().map(JoinHandle::join);
    }
}

fn keep(mut folder: Folder, jobs: &Receiver<Job>, peer: &Handle<Core>) {
    let (mut known, mut failing) = (None, false);
    while let Ok(first) = jobs.recv() {
        let mut batch = None;
        for job in [first].into_iter().chain(jobs.try_iter()) {
            match job {
                Job::Save(next) => batch = Some(next),
                Job::Remember(latest) => known = Some(latest),
            }
        }
        // First, so that a peer with a confirmed write also knows whom to look for.
        known.take_if(|known| folder.set_known(known).is_ok());
        let Some(saved) = batch.map(|batch| folder.save(batch)) else { continue };
        if let (Err(error), false) = (&saved, failing) {
            tracing::warn!(%error, "this peer cannot save objects");
        }
        failing = saved.is_err();
        peer.with(|core, overlay| core.on_saved(overlay, !failing));
    }
}
