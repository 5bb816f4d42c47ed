//! The store as keys and values on a disk. `docs/internals/store.md` lists them.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use palmier_overlay::{Id, Malformed};
use palmier_proto::{
    folder::{SavedGroup, SavedVotes},
    store::{Entry, Patch},
};
use prost::Message;

use super::votes::Votes;
use crate::store::copy::{Copy, LossKey, id_of, key_of};

/// Keys to set or remove, all or none.
pub type Batch = Vec<(Bytes, Option<Bytes>)>;

const VOTES_KEY: &[u8] = b"votes";
/// What precedes the key of something that is kept for the layer above.
const ANNEX: &[u8] = b"annex of the store ";
/// What follows a group's key. A branch's records, losses and sessions have capital letters.
const HEAD: u8 = b'h';
const RECORD: u8 = b'o';
const LOSS: u8 = b'l';
const SESSION: u8 = b's';

/// A part of a copy that has a key of its own, and whether it is the branch's.
pub(in crate::store) type Item = (bool, Part);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::store) enum Part {
    Record(String),
    Loss(LossKey),
    Session(Id),
}

/// What a disk holds.
#[derive(Default)]
pub struct Saved {
    pub(in crate::store) votes: Votes,
    pub(in crate::store) copies: BTreeMap<Id, Copy>,
    pub(crate) annex: Vec<Bytes>,
}

impl Saved {
    /// Reads all the keys and values that batches have left on a disk.
    pub fn load(entries: BTreeMap<Bytes, Bytes>) -> Result<Self, Malformed> {
        let (mut votes, mut groups) = (Votes::default(), BTreeMap::<Id, Entry>::new());
        let mut annex = Vec::new();
        for (key, value) in entries {
            if key.starts_with(ANNEX) {
                annex.push(value);
                continue;
            } else if key == VOTES_KEY {
                votes = Votes::load(SavedVotes::decode(value)?)?;
                continue;
            }
            let unknown = Malformed("a saved key is of no known kind");
            let (group, &[tag, ..]) = key.split_first_chunk().ok_or(unknown)? else {
                return Err(unknown);
            };
            let Entry { client, name, trunk, branch, .. } =
                groups.entry(u128::from_be_bytes(*group).into()).or_default();
            let [trunk, branch] = [trunk, branch].map(Option::get_or_insert_default);
            if tag == HEAD {
                SavedGroup {
                    client: *client,
                    name: *name,
                    trunk: trunk.head,
                    branch: branch.head,
                } = SavedGroup::decode(value)?;
                continue;
            }
            let patch = if tag.is_ascii_uppercase() { branch } else { trunk };
            match tag.to_ascii_lowercase() {
                RECORD => patch.records.push(Message::decode(value)?),
                LOSS => patch.losses.push(Message::decode(value)?),
                SESSION => patch.sessions.push(Message::decode(value)?),
                _ => return Err(unknown),
            }
        }
        let copies = groups.into_iter().map(|(group, whole)| (group, Copy::from(&whole)));
        let copies: BTreeMap<_, _> = copies.collect();
        if !copies.values().all(Copy::exists) {
            return Err(Malformed("a saved group has no head"));
        }
        Ok(Self { votes, copies, annex })
    }
}

pub(in crate::store) fn save_votes(votes: &Votes, batch: &mut Batch) {
    batch.push((VOTES_KEY.into(), Some(votes.encode().encode_to_vec().into())));
}

pub(in crate::store) fn save_annex(annex: &BTreeMap<Id, Bytes>, batch: &mut Batch) {
    batch.extend(
        annex
            .iter()
            .map(|(&key, value)| ([ANNEX, &bytes_of(key)].concat().into(), Some(value.clone()))),
    );
}

/// Adds to a batch what makes the disk agree with a copy, given the items that have changed.
pub(in crate::store) fn save(group: Id, copy: &Copy, items: &BTreeSet<Item>, batch: &mut Batch) {
    let mut add = |tag: u8, rest: &[u8], value: Option<Vec<u8>>| {
        batch.push(([&bytes_of(group)[..], &[tag], rest].concat().into(), value.map(Bytes::from)));
    };
    let head = copy.exists().then(|| SavedGroup {
        client: copy.client.into(),
        name: copy.name.clone(),
        trunk: Some(copy.trunk.head.clone()),
        branch: Some(copy.branch.head.clone()),
    });
    add(HEAD, &[], head.as_ref().map(Message::encode_to_vec));
    for (upper, part) in items {
        let layer = if *upper { &copy.branch } else { &copy.trunk };
        let tag = |tag: u8| if *upper { tag.to_ascii_uppercase() } else { tag };
        match part {
            Part::Record(name) => {
                add(tag(RECORD), name.as_bytes(), layer.record(name).map(Message::encode_to_vec));
            }
            Part::Loss(key @ (name, (line, epoch, serial))) => {
                let dot = [line, epoch, serial].map(|number| number.to_be_bytes());
                let rest = [dot.as_flattened(), name.as_bytes()].concat();
                add(tag(LOSS), &rest, layer.losses.get(key).map(|loss| loss.encode_to_vec()));
            }
            Part::Session(id) => {
                let session = layer.sessions.get(id);
                add(tag(SESSION), &bytes_of(*id), session.map(Message::encode_to_vec));
            }
        }
    }
}

/// The items that an entry changes.
pub(in crate::store) fn items(entry: &Entry) -> impl Iterator<Item = Item> {
    let layers = [(false, &entry.trunk), (true, &entry.branch)];
    layers.into_iter().flat_map(|(upper, it)| it.iter().flat_map(parts).map(move |it| (upper, it)))
}

fn parts(patch: &Patch) -> impl Iterator<Item = Part> {
    let records = patch.writes.iter().chain(&patch.records).map(|record| &record.name);
    let sessions =
        patch.sessions.iter().map(id_of).chain(patch.expired.iter().map(|&id| id.into()));
    (records.chain(&patch.forgotten).cloned().map(Part::Record))
        .chain(patch.losses.iter().map(key_of).map(Part::Loss))
        .chain(sessions.map(Part::Session))
}

fn bytes_of(id: Id) -> [u8; 16] {
    u128::from(id).to_be_bytes()
}
