//! Copies that come from outside the protocol: from a folder of format 1, or from a backup.

use std::collections::BTreeMap;

use bytes::Bytes;
use palmier_overlay::{Id, Malformed};
use palmier_proto::{
    folder::{OldGroup, OldHead, OldMark, OldRecord},
    store::{Dot, Entry, Head, Loss, Mark, Patch, Record},
};

use super::{Batch, Saved, copy::Copy, storage::layout};
use crate::{
    Error, limits,
    store::{Client, Owner},
};

/// Format 1 gave the highest version of all to the ownership record of an entity that had ended.
/// That would leave no version above the floor.
const MAX_VERSION: u64 = 1 << 63;
/// The low half of a ledger's key in format 1.
const LEDGER: u64 = u64::from_be_bytes(*b"\xffledger\xff");

impl Saved {
    /// Every record, with its group's name if that is the game's, and whether it is provisional.
    pub(crate) fn records(&self) -> impl Iterator<Item = (Option<&str>, &Record, bool)> {
        self.copies.values().flat_map(|copy| {
            let group = copy.is_of_game().then_some(copy.name.as_str());
            copy.records().map(move |it| (group, it, copy.branch.records.contains_key(&it.name)))
        })
    }
}

/// Adds to a batch a group of these objects. Equal groups get equal dots, so they merge as one.
pub(crate) fn import(
    (group, owner): (Id, &Owner),
    mut records: Vec<Record>,
    batch: &mut Batch,
) -> Result<(), Error> {
    let mut patch = Patch { records: records.clone(), ..Patch::default() };
    let line = u128::from(Id::hash(&prost::Message::encode_to_vec(&patch))) as u64 | 1;
    let dot = Dot { line, epoch: 1, serial: 1 };
    for record in &mut records {
        (record.dot, record.imported) = (Some(dot), true);
        record.version = record.version.clamp(1, MAX_VERSION);
    }
    patch.records = records;
    let copy = save(group, owner, dot, patch, batch);
    Error::check_size("the number of objects", copy.living, limits::MAX_OBJECTS)?;
    // A merge may have taken a group past its limit.
    Error::check_size("the group", copy.size, 2 * limits::MAX_GROUP_BYTES)
}

/// The batch that turns the entries of format 1 into those of today. Sessions go, since no client
/// of that release can retry.
pub(crate) fn migrate(old: &BTreeMap<Bytes, Bytes>) -> Result<Batch, Malformed> {
    let mut groups = BTreeMap::<Id, (Option<OldHead>, Vec<OldRecord>)>::new();
    for (key, value) in old {
        let unknown = Malformed("a saved key is of no known kind");
        let (group, rest) = key.split_first_chunk().ok_or(unknown)?;
        let (head, records) = groups.entry(u128::from_be_bytes(*group).into()).or_default();
        match rest.first() {
            Some(b'h') => *head = OldGroup::decode(value.clone())?.head,
            Some(b'o') => records.push(OldRecord::decode(value.clone())?),
            Some(b's') => {}
            _ => return Err(unknown),
        }
    }
    let mut batch: Batch = old.keys().map(|key| (key.clone(), None)).collect();
    for (group, (head, records)) in groups {
        let head =
            head.filter(|head| head.branch != 0).ok_or(Malformed("a saved group has no head"))?;
        let line = head.branch;
        let dot = |mark: &OldMark| Dot { line, epoch: mark.epoch.min(head.epoch), serial: 0 };
        let mut patch = Patch::default();
        for OldRecord { name, value, version, mut writers, overruled, place } in records {
            let last = writers.pop().unwrap_or_default();
            // That release did not keep the values that had lost.
            patch.losses.extend(overruled.iter().filter(|mark| !mark.told).map(|mark| Loss {
                object: name.clone(),
                dot: Some(Dot { line: mark.epoch, epoch: mark.epoch, serial: mark.version }),
                cut: true,
                authors: Vec::from_iter(mark.author),
                ..Loss::default()
            }));
            let earlier =
                writers.iter().map(|it| Mark { author: it.author, dot: Some(dot(it)), serial: 0 });
            patch.records.push(Record {
                name,
                value,
                version: version.min(MAX_VERSION),
                tag: place,
                author: last.author,
                dot: Some(dot(&last)),
                earlier: earlier.collect(),
                imported: true,
                ..Record::default()
            });
        }
        let last = Dot { line, epoch: head.epoch, serial: head.index };
        // That format told the groups of Palmier's own apart by their keys and their objects.
        let owner = match head.name.as_str() {
            "" if u128::from(group) as u64 == LEDGER => Owner::Part(Client::Ledgers),
            // Whether a cell is split is only a hint, which its root finds again.
            "" if patch.records.iter().any(|it| it.name == "split") => continue,
            "" => Owner::Part(Client::Saves),
            name => Owner::Game(name.into()),
        };
        save(group, &owner, last, patch, &mut batch);
    }
    Ok(batch)
}

/// Adds to a batch a group that the disk has nothing of, and returns its copy.
fn save(group: Id, owner: &Owner, last: Dot, patch: Patch, batch: &mut Batch) -> Copy {
    let head = Some(Head { seen: vec![last], changed: Some(last), ..Head::default() });
    let (client, name) = (owner.client().into(), owner.name().into());
    let whole = Entry { client, name, trunk: Some(Patch { head, ..patch }), ..Entry::default() };
    let copy = Copy::from(&whole);
    layout::save(group, &copy, &layout::items(&whole).collect(), batch);
    copy
}
