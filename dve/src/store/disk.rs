//! What a peer needs of a place that outlasts it.

use palmier_overlay::{Contact, Overlay, SharedTime, Time};

use crate::store::Batch;

/// Peers that have gone stay on the list while it is shorter than this, for they may return.
const KNOWN: usize = 32;

/// A data folder, real or simulated. No call may block.
pub trait Disk: Send {
    /// Starts to save. It ends at [`Disk::deadline`], or else with a call of
    /// [`Peer::on_saved`](crate::peer::Peer::on_saved).
    fn save(&mut self, overlay: &Overlay, batch: Batch);

    /// Keeps the peers to try after a restart, and the shared time.
    fn remember(&mut self, overlay: &Overlay);

    /// What the shared clock would show at a time of this peer's, had it run on since it was saved.
    fn clock(&self, now: Time) -> Option<SharedTime>;

    /// When [`Disk::finish`] is due, if the disk keeps no time of its own.
    fn deadline(&self) -> Time {
        Time::NEVER
    }

    /// The deadline has come. If that ends a save, it returns whether that has worked.
    fn finish(&mut self, _: Time) -> Option<bool> {
        None
    }
}

/// Brings a list of known peers up to date, the latest first.
pub fn refresh(known: &mut Vec<Contact>, overlay: &Overlay) {
    let mut present = overlay.known_peers();
    known.retain(|former| present.iter().all(|peer| peer.id() != former.id()));
    known.truncate(KNOWN.saturating_sub(present.len()));
    present.append(known);
    *known = present;
}
