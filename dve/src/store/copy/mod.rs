//! One copy of a group, and the entries that change it.
//!
//! A copy has two layers. A branch writes only to the upper one, so the trunk can go on from any
//! of its replicas whenever enough of them return.

pub(super) mod bonds;
mod execute;
mod history;
mod layer;
mod merge;
mod undo;

use std::{collections::BTreeSet, ops::Bound};

use palmier_overlay::{Id, SharedTime};
use palmier_proto::store::{Dot, Entry, Loss, Outcome, Patch, Position, Record, Session, Summary};

pub(super) use self::{
    execute::{Batch, Stamp},
    history::position_of,
    layer::{Layer, LossKey, forgets, id_of, is_full, key_of, marks_of},
    merge::Source,
    undo::Undo,
};
use crate::{
    Object,
    store::{Client, proof},
};

/// What an object counts for against the group's limit, beside its name, value and tag.
const OVERHEAD: usize = 48;
/// The size up to which a copy grows. With its sessions, it still fits one message.
const MAX_BYTES: usize = 36 * 1024 * 1024;
/// What a copy takes beside its records and losses, roughly.
const BASE_BYTES: usize = 256;

/// A page of a listing ends after so many objects, or once it has so many bytes.
const PAGE: (usize, usize) = (1024, 256 * 1024);

#[derive(Clone, Default)]
pub(super) struct Copy {
    pub(super) client: Client,
    /// Empty until it is first written, and unless it is the game's.
    pub(super) name: String,
    pub(super) trunk: Layer,
    pub(super) branch: Layer,
    /// The objects that are not deleted, and their size.
    pub(super) living: usize,
    pub(super) size: usize,
}

impl Copy {
    pub(super) fn exists(&self) -> bool {
        self.position() != Position::default()
    }

    pub(super) fn position(&self) -> Position {
        Position { trunk: self.trunk.last(), branch: self.branch.last() }
    }

    /// Copies that agree on this show a member the same.
    pub(super) fn changed(&self) -> Position {
        Position { trunk: self.trunk.head.changed, branch: self.branch.head.changed }
    }

    pub(super) fn bytes(&self) -> usize {
        if self.exists() { BASE_BYTES + self.trunk.bytes + self.branch.bytes } else { 0 }
    }

    pub(super) fn summary(&self, group: Id) -> Summary {
        Summary {
            group: Some(group.into()),
            trunk: self.trunk.head.seen.clone(),
            branch: self.branch.head.seen.clone(),
            bytes: self.bytes() as u64,
        }
    }

    /// Whether the other copy holds nothing worth keeping that this one lacks. A copy that is on a
    /// `trunk` has all that was confirmed there, so the rest of that line was never confirmed.
    pub(super) fn subsumes(&self, other: &Summary, trunk: Option<u64>) -> bool {
        other.trunk.iter().all(|&dot| Some(dot.line) == trunk || self.trunk.covers(dot))
            && other.branch.iter().all(|&dot| self.knows(dot))
    }

    pub(super) fn has_reached(&self, position: Position) -> bool {
        position.trunk.into_iter().chain(position.branch).all(|dot| self.knows(dot))
    }

    /// An object as a reader finds it.
    pub(super) fn record(&self, name: &str) -> Option<&Record> {
        self.branch.record(name).or_else(|| self.trunk.record(name))
    }

    /// All of them, in the order of their names.
    pub(super) fn records(&self) -> impl Iterator<Item = &Record> {
        let names: BTreeSet<_> = self.layers().flat_map(|layer| layer.records.keys()).collect();
        names.into_iter().filter_map(|name| self.record(name))
    }

    /// The first objects with a prefix that come after a name, and are not deleted.
    pub(super) fn page(&self, prefix: &str, after: &str) -> Outcome {
        let start = if after < prefix { Bound::Included(prefix) } else { Bound::Excluded(after) };
        let mut records = Vec::new();
        for layer in self.layers() {
            let range =
                layer.records.range::<str, _>((start, Bound::Unbounded)).map(|(_, record)| record);
            let named = range.take_while(|it| it.name.starts_with(prefix));
            records.extend(
                named
                    .filter(|it| it.value.is_some() && self.is_on_top(layer, &it.name))
                    .take(PAGE.0 + 1),
            );
        }
        records.sort_by(|a, b| a.name.cmp(&b.name));
        let (mut page, mut bytes) = (Outcome::default(), 0);
        for record in records {
            page.more = page.records.len() == PAGE.0 || bytes >= PAGE.1;
            if page.more {
                break;
            }
            bytes += size_of(Some(record));
            page.records.push(proof::for_reader(record));
        }
        page
    }

    pub(super) fn next_expiry(&self) -> Option<SharedTime> {
        let first = |layer: &Layer| {
            Some(layer.expiring.iter().find(|(_, name)| self.is_on_top(layer, name))?.0)
        };
        self.layers().filter_map(first).min().map(SharedTime::from_micros)
    }

    /// What the game sees of an object. One that a branch has written is always provisional.
    pub(super) fn object(&self, name: &str, provisional: bool) -> Object {
        let provisional = provisional || self.branch.records.contains_key(name);
        Object {
            name: name.into(),
            ..object_of(self.record(name).unwrap_or(&Record::default()), provisional)
        }
    }

    pub(super) fn is_of_game(&self) -> bool {
        self.client == Client::Game
    }

    /// The client and the name that an entry gives it, if it does.
    pub(super) fn claim<'a>(&self, entry: &'a Entry) -> Option<(Client, &'a str)> {
        let claim = (entry.client(), &*entry.name);
        (claim != <_>::default() && self.is_unclaimed()).then_some(claim)
    }

    /// Whether the next entry may say whose it is. Only a value has been judged by that.
    pub(super) fn is_unclaimed(&self) -> bool {
        self.is_of_game() && self.name.is_empty()
            || self.living == 0 && self.trunk.records.values().all(|it| it.value.is_none())
    }

    pub(super) fn has_tags(&self) -> bool {
        self.layers().flat_map(|layer| layer.records.values()).any(|it| !it.tag.is_empty())
    }

    /// Whether it holds anything of a game's, and not only hints that can be made again.
    pub(super) fn has_game_data(&self) -> bool {
        self.living > 0 && (self.is_of_game() || self.has_tags())
    }

    pub(super) fn losses(&self) -> impl Iterator<Item = &Loss> {
        self.layers().flat_map(|layer| layer.losses.values()).map(AsRef::as_ref)
    }

    pub(super) fn session(&self, id: Id) -> Option<&Session> {
        self.layers().filter_map(|layer| layer.sessions.get(&id)).max_by_key(|it| it.sequence)
    }

    pub(super) fn apply(&mut self, entry: &Entry) {
        if let Some((client, name)) = self.claim(entry) {
            (self.client, self.name) = (client, name.into());
        }
        let names = touched(entry);
        let before = self.measure(&names);
        entry.trunk.iter().for_each(|patch| self.trunk.apply(patch));
        entry.branch.iter().for_each(|patch| self.branch.apply(patch));
        let after = self.measure(&names);
        self.living = self.living - before.0 + after.0;
        self.size = self.size - before.1 + after.1;
    }

    /// The entry that turns this copy into `new`.
    pub(super) fn diff(&self, new: &Self) -> Entry {
        let claim = (new.client, &*new.name);
        let is_news = self.is_unclaimed() || claim != (self.client, &self.name);
        let (client, name) = if is_news { claim } else { <_>::default() };
        Entry {
            after: Some(self.position()),
            client: client.into(),
            name: name.into(),
            trunk: self.trunk.diff(&new.trunk),
            branch: self.branch.diff(&new.branch),
        }
    }

    pub(super) fn whole(&self) -> Entry {
        Entry { after: None, ..Self::default().diff(self) }
    }

    fn layers(&self) -> impl Iterator<Item = &Layer> {
        [&self.trunk, &self.branch].into_iter()
    }

    /// Whether a reader finds this layer's record of an object.
    fn is_on_top(&self, layer: &Layer, name: &str) -> bool {
        std::ptr::eq(layer, &self.branch) || !self.branch.records.contains_key(name)
    }

    fn knows(&self, dot: Dot) -> bool {
        self.layers().any(|layer| layer.covers(dot))
    }

    /// How many of these objects are not deleted, and their size.
    fn measure(&self, names: &BTreeSet<&str>) -> (usize, usize) {
        let sizes = names.iter().map(|name| size_of(self.record(name))).filter(|&size| size > 0);
        sizes.fold((0, 0), |(count, sum), size| (count + 1, sum + size))
    }
}

impl From<&Entry> for Copy {
    fn from(whole: &Entry) -> Self {
        let mut copy = Self::default();
        copy.apply(whole);
        copy
    }
}

pub(super) fn object_of(record: &Record, provisional: bool) -> Object {
    let (name, value, version) = (record.name.clone(), record.value.clone(), record.version);
    Object {
        name,
        value,
        version,
        provisional,
        author: proof::signer(record),
        owned: record.owner.is_some(),
    }
}

pub(super) fn patches(entry: &Entry) -> impl Iterator<Item = &Patch> {
    entry.trunk.iter().chain(&entry.branch)
}

/// The objects that an entry changes.
pub(super) fn touched(entry: &Entry) -> BTreeSet<&str> {
    let names = patches(entry).flat_map(|patch| {
        let records = patch.writes.iter().chain(&patch.records);
        records.map(|record| &record.name).chain(&patch.forgotten)
    });
    names.map(String::as_str).collect()
}

/// What an object counts for against the group's limit.
fn size_of(record: Option<&Record>) -> usize {
    let size =
        |it: &Record| Some(OVERHEAD + it.name.len() + it.value.as_ref()?.len() + it.tag.len());
    record.and_then(size).unwrap_or(0)
}
