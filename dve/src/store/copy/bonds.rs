//! Keeping transactions whole in a merge.
//!
//! The writes of a transaction share a *bond*, and later writes of those objects inherit it. So the
//! records that are joined by bonds hold all that has come of some transactions, and a merge keeps or
//! undoes them together.

use std::collections::{BTreeMap, BTreeSet};

use palmier_overlay::Id;
use palmier_proto::store::{Dot, Record};
use prost::Message;

/// The most bonds of a record. It gains one only where a transaction joins what was apart.
pub(super) const MAX_BONDS: usize = 256;

pub(super) fn bind(writes: &mut [Record], dot: Dot) {
    if writes.len() < 2 {
        return;
    }
    let oldest = writes.iter().flat_map(|write| write.bonds.iter().copied()).min();
    let bond = oldest.unwrap_or_else(|| u128::from(Id::hash(&dot.encode_to_vec())) as u64);
    for write in writes.iter_mut().filter(|write| !write.bonds.contains(&bond)) {
        write.bonds.insert(0, bond);
    }
}

/// The names of some records, in the sets that their bonds join. Two records of one name join theirs.
pub(in crate::store) fn components<'a>(
    records: impl Iterator<Item = &'a Record>,
) -> Vec<BTreeSet<String>> {
    let (mut bonds, mut names) =
        (BTreeMap::<&str, Vec<u64>>::new(), BTreeMap::<u64, Vec<&str>>::new());
    for record in records.filter(|record| !record.bonds.is_empty()) {
        bonds.entry(&record.name).or_default().extend(&record.bonds);
        record.bonds.iter().for_each(|&bond| names.entry(bond).or_default().push(&record.name));
    }
    let mut components = Vec::new();
    while let Some(&first) = bonds.keys().next() {
        let (mut open, mut component) = (vec![first], BTreeSet::new());
        while let Some(name) = open.pop() {
            component.insert(name.to_owned());
            open.extend(
                bonds
                    .remove(name)
                    .into_iter()
                    .flatten()
                    .filter_map(|it| names.remove(&it))
                    .flatten(),
            );
        }
        components.push(component);
    }
    components
}
