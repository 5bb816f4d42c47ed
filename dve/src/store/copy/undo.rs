//! What a root has overwritten and not had confirmed, in case its siblings refuse that.

use std::{collections::BTreeMap, sync::Arc};

use palmier_overlay::Id;
use palmier_proto::store::{Entry, Record, Seal, Session};

use super::{Copy, Layer, Stamp, id_of, merge::refusal};
use crate::store::proof::is_sealed;

/// For the trunk's layer and the branch's: each record and session as it was, and whether a request
/// has changed that record. Otherwise a merge has.
#[derive(Default)]
pub(in crate::store) struct Undo([Before; 2]);

#[derive(Default)]
struct Before {
    records: BTreeMap<String, (Option<Arc<Record>>, bool)>,
    sessions: BTreeMap<Id, Option<Session>>,
}

impl Undo {
    /// Notes an entry that is about to be applied to `copy`.
    pub(in crate::store) fn note(&mut self, copy: &Copy, entry: &Entry) {
        let layers = [(&copy.trunk, &entry.trunk), (&copy.branch, &entry.branch)];
        for (before, (layer, patch)) in self.0.iter_mut().zip(layers) {
            let Some(patch) = patch else { continue };
            let is_request = patch.dot.is_some();
            let names = patch.writes.iter().chain(&patch.records).map(|it| &it.name);
            for name in names.chain(&patch.forgotten) {
                before
                    .records
                    .entry(name.clone())
                    .or_insert_with(|| (layer.records.get(name).cloned(), is_request));
            }
            for id in patch.sessions.iter().filter(|_| is_request).map(id_of) {
                before.sessions.entry(id).or_insert_with(|| layer.sessions.get(&id).cloned());
            }
        }
    }

    /// Whether it would take back a refused write, and not just return to one.
    pub(in crate::store) fn has_any(&self, refused: &[Seal]) -> bool {
        let undoes = |before: &Before, seal: &Seal| {
            let old = before.records.get(&seal.object);
            old.is_some_and(|(old, _)| old.as_ref().is_none_or(|old| !is_sealed(old, seal)))
        };
        self.0.iter().any(|before| refused.iter().any(|seal| undoes(before, seal)))
    }

    /// The entry that takes back all requests, which are then executed again, and what merges have
    /// brought of the refused writes.
    pub(in crate::store) fn revert(self, copy: &Copy, refused: &[Seal], stamp: Stamp) -> Entry {
        let mut new = copy.clone();
        let layers = [(&mut new.trunk, stamp.trunk_dot()), (&mut new.branch, stamp.branch_dot())];
        for (index, (before, (layer, dot))) in self.0.into_iter().zip(layers).enumerate() {
            if !before.records.is_empty() && (index == 0 || stamp.trunk.is_none()) {
                before.restore(layer, refused);
                layer.seal(dot);
            }
        }
        copy.diff(&new)
    }
}

impl Before {
    fn restore(self, layer: &mut Layer, refused: &[Seal]) {
        for (name, (old, is_request)) in self.records {
            if !is_request && refused.iter().all(|seal| seal.object != name) {
                continue;
            }
            let merged =
                layer.record(&name).filter(|_| !is_request).map(|it| refusal(it, old.as_deref()));
            merged.into_iter().for_each(|loss| layer.set_loss(loss));
            layer.remove(&name);
            old.into_iter().for_each(|old| layer.insert(Arc::unwrap_or_clone(old)));
        }
        for (id, old) in self.sessions {
            layer.sessions.remove(&id);
            layer.sessions.extend(old.map(|old| (id, old)));
        }
    }
}
