//! Sorting what some entries would change in a copy into the cases that are [judged](super::judge).

use std::collections::{BTreeMap, BTreeSet};

use palmier_overlay::Id;
use palmier_proto::store::{Entry, Patch, Record, Seal};

use super::{
    Client,
    context::Context,
    copy::{Copy, bonds, forgets, is_full},
    judge::{Case, Change, Ruling, rule},
    proof::{Custody, is_same, seal, serial, signer},
};

/// No honest version comes near this. Beyond it they rise only one by one, so that there is always one
/// for the next write.
const MAX_VERSION: u64 = 3 << 62;

pub(super) struct Docket {
    pub(super) group: Id,
    client: Client,
    name: String,
    pub(super) cases: Vec<Unit>,
    /// The branch's writes that they take back.
    pub(super) undone: Vec<Seal>,
    /// The grants that come with the entries.
    grants: BTreeMap<String, Record>,
    /// For each object, the cases that write it now.
    writers: BTreeMap<String, Vec<usize>>,
    /// Whether what the entries bring for the lower layer is [inherited](Case::inherited).
    pub(super) inherits: bool,
}

#[derive(Clone)]
pub(super) struct Unit {
    pub(super) changes: Vec<Change>,
    pub(super) live: bool,
    pub(super) on_trunk: bool,
    /// How many cases come before it.
    place: usize,
}

/// A copy as the entries so far have left it.
struct Draft<'a> {
    copy: &'a Copy,
    /// By whether it is in the lower layer, and by its name.
    latest: BTreeMap<(bool, &'a str), Option<&'a Record>>,
    takes_unsigned: bool,
    has_marks: bool,
}

impl<'a> Draft<'a> {
    fn new(cx: &Context, copy: &'a Copy, has_marks: bool) -> Self {
        Self { copy, latest: BTreeMap::new(), takes_unsigned: cx.storage.takes_unsigned, has_marks }
    }

    fn record(&self, on_trunk: bool, name: &str) -> Option<&'a Record> {
        let layer = if on_trunk { &self.copy.trunk } else { &self.copy.branch };
        self.latest.get(&(on_trunk, name)).copied().unwrap_or_else(|| layer.record(name))
    }

    /// The highest version that an object can have been given by single steps, or could leap to.
    fn ceiling(&self, old: Option<&Record>) -> u64 {
        let floor = self.copy.trunk.head.floor.max(self.copy.branch.head.floor);
        old.map_or(floor, |old| old.version).saturating_add(1).max(MAX_VERSION)
    }

    /// The branch's writes that an entry takes back, each perhaps one half of a payment.
    fn undone(&self, entry: &Entry) -> Vec<&'a Record> {
        let taken = entry.trunk.iter().flat_map(|it| &it.records);
        let taken = BTreeMap::from_iter(taken.map(|it| (&it.name, it)));
        let is_undone = |write: &&Record| {
            let beneath = taken.get(&write.name).copied().or(self.record(true, &write.name));
            write.value.as_ref() != beneath.and_then(|it| it.value.as_ref())
        };
        let forgotten = entry.branch.iter().flat_map(|it| &it.forgotten);
        forgotten.filter_map(|name| self.record(false, name)).filter(is_undone).collect()
    }

    /// The objects that have records on the branch.
    fn on_branch(&self) -> impl Iterator<Item = &'a str> {
        let names = self.copy.branch.records.keys().map(String::as_str);
        names
            .chain(self.latest.keys().map(|&(_, name)| name))
            .filter(|name| self.record(false, name).is_some())
    }

    /// Whether an entry leaves nothing on the branch.
    fn ends_branch(&self, entry: &Entry) -> bool {
        let forgotten = entry.branch.iter().flat_map(|it| &it.forgotten).map(String::as_str);
        let forgotten = BTreeSet::from_iter(forgotten);
        self.on_branch().all(|name| forgotten.contains(name))
    }

    /// Takes one record, or `None` if the object is forgotten. Returns the change, unless that has been
    /// judged before. A branch's write has been, if it `stands` with all the rest.
    fn take(
        &mut self,
        (on_trunk, name): (bool, &'a str),
        record: Option<&'a Record>,
        (live, stands): (bool, bool),
    ) -> Option<Change> {
        let old = self.record(on_trunk, name).or(self.record(true, name));
        self.latest.insert((on_trunk, name), record);
        let Some(new) = record else {
            let gone = Record { name: name.into(), ..Record::default() };
            return (on_trunk && old?.value.is_some()).then(|| Change::new(old, gone, false));
        };
        // A live write gets its marks from the record that it replaces.
        let is_expiry =
            |old: &Record| new.signature.is_none() && (old.value.is_none() || old.expires > 0);
        let restates = |old: &Record| is_same(old, new) || is_expiry(old);
        // Where anybody can write, enough authors push the earliest out.
        let overflows = |old: &Record| {
            is_full(new) && old.owner.is_none() && Custody::of(&self.copy.name) == Custody::Open
        };
        let is_stripped = |old: &Record| restates(old) && forgets(old, new) && !overflows(old);
        let tampered = new.version > self.ceiling(old)
            || self.has_marks && !live && old.is_some_and(is_stripped);
        let is_known = old.is_none_or(|old| old.version <= new.version)
            && old
                .into_iter()
                .chain(self.copy.branch.record(name).filter(|_| stands && on_trunk))
                .any(|it| is_same(it, new));
        (tampered || !is_known)
            .then(|| Change { tampered, ..Change::new(old, new.clone(), self.takes_unsigned) })
    }

    /// The writes that are left on the branch, each over the trunk's.
    fn survivors(&self) -> Vec<Change> {
        let change = |name| {
            Some(Change::new(
                self.record(true, name),
                self.record(false, name)?.clone(),
                self.takes_unsigned,
            ))
        };
        BTreeSet::from_iter(self.on_branch()).into_iter().filter_map(change).collect()
    }

    /// A change that is refused, if a floor would leave no versions.
    fn leap(&self, on_trunk: bool, patch: &Patch) -> Option<Change> {
        let forgotten = patch.forgotten.iter().map(|name| self.record(on_trunk, name));
        let ceiling = forgotten.chain([None]).map(|old| self.ceiling(old)).max()?;
        (patch.head.as_ref()?.floor > ceiling).then(Change::absurd)
    }
}

impl Docket {
    /// For a holder's copy.
    pub(super) fn new(cx: &Context, group: Id, copy: &Copy, entries: &[Entry]) -> Self {
        Self::of(group, Draft::new(cx, copy, true), entries)
    }

    /// Members are not sent the earlier authors of a record.
    pub(super) fn of_member(cx: &Context, group: Id, copy: &Copy, entry: &Entry) -> Self {
        Self::of(group, Draft::new(cx, copy, false), std::slice::from_ref(entry))
    }

    fn of<'a>(group: Id, mut draft: Draft<'a>, entries: &'a [Entry]) -> Self {
        let copy = draft.copy;
        let claim = entries.iter().find_map(|entry| copy.claim(entry));
        let (client, name) = claim.unwrap_or((copy.client, &copy.name));
        let (cases, undone, grants, writers) = Default::default();
        let mut docket = Self {
            group,
            client,
            name: name.into(),
            cases,
            undone,
            grants,
            writers,
            inherits: false,
        };
        for entry in entries {
            // Its records are judged by the first claim, and the copy must not be left with another.
            let own = (entry.client(), &*entry.name);
            if own != <_>::default() && (kind(own.0), own.1) != (kind(client), name) {
                docket.file([vec![Change::absurd()]], false, true);
            }
            // Only the game's rules weigh one object against another.
            let undone = if client == Client::Game { draft.undone(entry) } else { Vec::new() };
            let stands = client != Client::Game || undone.is_empty() && draft.ends_branch(entry);
            entry.trunk.iter().for_each(|patch| docket.add(&mut draft, (true, patch), stands));
            entry.branch.iter().for_each(|patch| docket.add(&mut draft, (false, patch), stands));
            if !undone.is_empty() {
                docket.undone.extend(undone.into_iter().map(seal));
                docket.file(bound(draft.survivors()), false, false);
            }
        }
        docket
    }

    fn add<'a>(
        &mut self,
        draft: &mut Draft<'a>,
        (on_trunk, patch): (bool, &'a Patch),
        stands: bool,
    ) {
        let mut others = Vec::from_iter(draft.leap(on_trunk, patch));
        let mut take = |name, record, live| draft.take((on_trunk, name), record, (live, stands));
        others.extend(patch.forgotten.iter().filter_map(|name| take(name, None, false)));
        let live =
            Vec::from_iter(patch.writes.iter().filter_map(|it| take(&it.name, Some(it), true)));
        others.extend(patch.records.iter().filter_map(|it| take(&it.name, Some(it), false)));
        let grants = patch.records.iter().filter(|it| it.name.starts_with('@'));
        self.grants.extend(grants.map(|it| (it.name.clone(), it.clone())));
        let transactions = live.chunk_by(|one, other| is_one_transaction(&one.new, &other.new));
        self.file(transactions.map(Vec::from), true, on_trunk);
        self.file(bound(others), false, on_trunk);
    }

    fn file(&mut self, cases: impl IntoIterator<Item = Vec<Change>>, live: bool, on_trunk: bool) {
        for changes in cases {
            let place = self.cases.len();
            for change in changes.iter().filter(|_| live) {
                self.writers.entry(change.new.name.clone()).or_default().push(place);
            }
            self.cases.push(Unit { changes, live, on_trunk, place });
        }
    }

    /// Whether the rules may have conditions, which the game's plain writes never have.
    pub(super) fn may_wait(&self) -> bool {
        self.client != Client::Game || matches!(Custody::of(&self.name), Custody::Player(_))
    }

    /// `copy` is the one that the entries are for.
    pub(super) fn rule(&self, cx: &mut Context, copy: &Copy, unit: &Unit) -> Ruling {
        let (&Self { group, client, ref name, .. }, &Unit { ref changes, live, on_trunk, place }) =
            (self, unit);
        let is_later = |it: &&Record| {
            signer(it).is_some() && copy.record(&it.name).is_none_or(|old| serial(old) < serial(it))
        };
        let written = |name: &str| {
            let last = self.writers.get(name)?.iter().rfind(|&&it| it < place)?;
            self.cases[*last].changes.iter().map(|it| &it.new).find(|it| it.name == name)
        };
        let inherited = self.inherits && on_trunk && !live;
        let find = &|name: &str| {
            written(name)
                .or(self.grants.get(name).filter(is_later))
                .or_else(|| copy.record(name))
                .cloned()
        };
        rule(cx, &Case { group, client, name, changes, live, on_trunk, inherited, find })
    }
}

/// Several clients write ownership records.
fn kind(client: Client) -> Client {
    if matches!(client, Client::Claims | Client::Handovers) { Client::Saves } else { client }
}

fn is_one_transaction(one: &Record, other: &Record) -> bool {
    one.signature.is_some() && (one.author, serial(one)) == (other.author, serial(other))
}

/// Some changes, in the sets that transactions have bound together.
fn bound(changes: Vec<Change>) -> Vec<Vec<Change>> {
    let components =
        bonds::components(changes.iter().flat_map(|change| change.old.iter().chain([&change.new])));
    let places =
        (0..).zip(&components).flat_map(|(place, names)| names.iter().map(move |it| (it, place)));
    let (places, mut sets) = (BTreeMap::from_iter(places), vec![Vec::new(); components.len()]);
    for change in changes {
        match places.get(&change.new.name).and_then(|&place: &usize| sets.get_mut(place)) {
            Some(set) => set.push(change),
            None => sets.push(vec![change]),
        }
    }
    for set in &mut sets {
        let has_winner =
            set.iter().any(|it| it.old.is_some() && it.new.signature.is_some() && !it.goes_back());
        // Anybody can make a plain object's write lose, which must not undo that of an owned one.
        set.iter_mut().for_each(|it| {
            it.undoes = has_winner
                && it.old.as_ref().is_some_and(|old| old.owner.is_none() && !old.bonds.is_empty())
        });
    }
    sets
}
