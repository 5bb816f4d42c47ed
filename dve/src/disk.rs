//! What a peer needs of a place that outlasts it.

use palmier_overlay::{Contact, Overlay, Time};

use crate::objects::Batch;

/// Peers that have gone stay on the list while it is shorter than this, for they may return.
const KNOWN: usize = 32;

/// A data folder, real or simulated. No call may block.
pub(crate) trait Disk: Send {
    /// Starts to save. It ends at [`Disk::deadline`], or else with a call of `Core::on_saved`.
    fn save(&mut self, now: Time, batch: Batch);

    /// Keeps the peers to try after a restart.
    fn remember(&mut self, overlay: &Overlay);

    /// When the save that is under way is to be finished, if the disk keeps no time of its own.
    fn deadline(&self) -> Time {
        Time::NEVER
    }

    /// The deadline has come.
    fn finish(&mut self) {}
}

/// Brings a list of known peers up to date, the latest first. Returns whether any is new to it.
pub(crate) fn refresh(known: &mut Vec<Contact>, overlay: &Overlay) -> bool {
    let mut present = overlay.known_peers();
    let news = present.iter().any(|peer| !known.contains(peer));
    known.retain(|former| present.iter().all(|peer| peer.id() != former.id()));
    known.truncate(KNOWN.saturating_sub(present.len()));
    present.append(known);
    *known = present;
    news
}
