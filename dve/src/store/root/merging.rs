//! Merging another peer's copy under the rules. All that it has done to an object counts as one
//! write, over the value that this root has.

use std::collections::BTreeSet;

use palmier_overlay::Id;
use palmier_proto::store::Entry;

use crate::store::{
    context::Context,
    copy::{Copy, Source, Stamp, bonds},
    docket::Docket,
    judge::Ruling,
    proof,
};

/// The entry that brings in what is lawful. The signatures of the records must have been checked.
pub(super) fn merge(
    cx: &mut Context,
    group: Id,
    mut other: Copy,
    source: Source,
    stamp: Stamp,
) -> Entry {
    let own = &cx.storage.get(group).clone();
    let (name, losses) = (
        if own.name.is_empty() { other.name.clone() } else { own.name.clone() },
        other.losses().count(),
    );
    other.retain_losses(|loss| {
        cx.storage.takes_unsigned || proof::is_proven(cx.overlay, (group, &name), loss)
    });
    let inherits = source == Source::Holder && stamp.trunk.is_none();
    let is_mended = other.recall_marks(own) || other.losses().count() < losses;
    // It cannot be adopted as it stands, or two copies at one position would differ.
    let source = if source == Source::Holder && is_mended { Source::Altered } else { source };
    let entry = own.merge(&other, source, stamp);
    let mut names = refused(cx, (group, inherits), own, &entry);
    if names.is_empty() {
        return entry;
    }
    tracing::debug!(%group, ?names, "the rules refuse a part of a copy");
    let layers = [&own.trunk, &own.branch, &other.trunk, &other.branch];
    for bound in
        bonds::components(layers.into_iter().flat_map(|it| it.records.values()).map(AsRef::as_ref))
    {
        if !bound.is_disjoint(&names) {
            names.extend(bound);
        }
    }
    // Its own branch may have writes that were lawful only beside those that are undone now.
    let mut merge_without = |ours: &BTreeSet<_>, theirs| {
        let mut rest = own.without_provisional(ours);
        rest.apply(&rest.merge(&other.without(theirs, own), Source::Filtered, stamp));
        let entry = own.diff(&rest);
        (refused(cx, (group, inherits), own, &entry).is_empty(), entry)
    };
    let (none, all) =
        (BTreeSet::new(), other.records().map(|record| record.name.clone()).collect());
    for (ours, theirs) in [(&none, &names), (&names, &names)] {
        if let (true, entry) = merge_without(ours, theirs) {
            return entry;
        }
    }
    merge_without(&none, &all).1
}

fn refused(
    cx: &mut Context,
    (group, inherits): (Id, bool),
    own: &Copy,
    entry: &Entry,
) -> BTreeSet<String> {
    let mut docket = Docket::new(cx, group, own, std::slice::from_ref(entry));
    docket.inherits = inherits;
    let refused = docket.cases.iter().filter(|unit| docket.rule(cx, own, unit) != Ruling::Allowed);
    refused.flat_map(|unit| &unit.changes).map(|change| change.new.name.clone()).collect()
}
