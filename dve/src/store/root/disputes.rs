//! A root whose siblings refuse what it has sent them, as when they have the game's new rules first.
//!
//! A few of them are asked again later. If they are too many for a majority without them, the root
//! takes back what it has not had confirmed, or else takes their copy.

use std::collections::{BTreeMap, BTreeSet};

use palmier_overlay::{Id, Map};
use palmier_proto::store::{Entry, Seal};

use crate::store::{
    context::Context,
    copy::{Stamp, Undo},
};

/// The most writes that are remembered as refused.
const MAX_OVERRULED: usize = 65_536;

#[derive(Default)]
pub(super) struct Disputes {
    undos: BTreeMap<Id, Undo>,
    /// For each group, the writes that each sibling refuses.
    objections: BTreeMap<Id, Map<Id, Vec<Seal>>>,
    /// The digests of the writes that have been taken back.
    pub(super) overruled: BTreeSet<Id>,
}

/// How a root gives way.
pub(super) enum Concession {
    Reverted,
    /// Its copy is to be replaced by this sibling's.
    Outdated(Id),
}

impl Disputes {
    /// Applies an entry that this root has made.
    pub(super) fn apply(&mut self, cx: &mut Context, group: Id, entry: &Entry) {
        self.undos.entry(group).or_default().note(cx.storage.get(group), entry);
        cx.storage.apply(group, entry);
    }

    pub(super) fn on_confirmed(&mut self, group: Id) {
        self.undos.remove(&group);
        self.objections.remove(&group);
    }

    /// Takes an objection by one of so many `siblings`.
    pub(super) fn on_objection(
        &mut self,
        cx: &mut Context,
        (group, stamp): (Id, Stamp),
        (from, refused): (Id, Vec<Seal>),
        siblings: &[Id],
    ) -> Option<Concession> {
        let objections = self.objections.entry(group).or_default();
        objections.insert(from, refused);
        objections.retain(|peer, _| siblings.contains(peer));
        if 2 * objections.len() < siblings.len() {
            return None;
        }
        let refused = Vec::from_iter(self.objections.remove(&group)?.into_values().flatten());
        tracing::debug!(%group, "the siblings refuse what their root has sent");
        let Some(undo) = self.undos.remove(&group).filter(|undo| undo.has_any(&refused)) else {
            return Some(Concession::Outdated(from));
        };
        cx.storage.apply(group, &undo.revert(cx.storage.get(group), &refused, stamp));
        if self.overruled.len() > MAX_OVERRULED {
            self.overruled.clear();
        }
        self.overruled.extend(refused.iter().filter_map(|seal| seal.digest).map(Id::from));
        Some(Concession::Reverted)
    }
}
