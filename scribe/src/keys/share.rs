//! One author's share of the histories of all groups.

use palmier_overlay::{Id, Overlay};

use super::HISTORY_BYTES;
use crate::Scribe;

/// The most bytes of one author, in all groups together.
pub(super) const BYTES_EACH: usize = HISTORY_BYTES / 2;
/// Finding the oldest takes a pass over all groups, so each pass makes room for many updates.
const TRIMMED: usize = BYTES_EACH / 16 * 15;

impl Scribe {
    /// Drops an author's oldest key updates, whichever groups they are in.
    pub(crate) fn trim_share(&mut self, overlay: &mut Overlay, author: Id) {
        let mut kept = Vec::new();
        for (&key, group) in self.groups.iter() {
            let theirs = group.history.order.iter().filter(|(id, ..)| id.author == author);
            let held = theirs.filter(|&&(id, sequence, _)| group.history.holds(id, sequence));
            kept.extend(held.map(|&(id, sequence, since)| (since, key, id, sequence)));
        }
        kept.sort_by_key(|&(since, ..)| since);
        for (_, key, id, sequence) in kept {
            if self.shared.accounts.history.of(author) <= TRIMMED {
                break;
            }
            self.with(overlay, key, |group, cx| group.drop_key(cx, id, sequence));
        }
    }
}
