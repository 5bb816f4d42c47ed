//! Whether an object may change from what it was to what it is to be. The root asks before it
//! writes or merges, and every holder and member asks again of what it is sent.
//!
//! The store's own rules are here. The layer above adds its own, as the [`Judge`].

use std::{collections::BTreeMap, time::Duration};

use palmier_overlay::{Id, Overlay, SharedTime, Time};
use palmier_proto::store::{Entry, Patch, Record, outcome::Status};

use super::{
    Client,
    context::Context,
    copy::{Copy, bonds, marks_of},
    facts::{self, Fact},
    proof::{self, Custody, is_same, own_name, serial, signer},
    witness::{self, Tenure},
};

/// How far another peer's clock may be ahead when it lets an object expire.
const SKEW: Duration = Duration::from_secs(2);
/// No honest version comes near this. One at the very top would leave none for the next write.
const MAX_VERSION: u64 = 3 << 62;

/// One object before and after.
#[derive(Clone)]
pub(crate) struct Change {
    pub(crate) old: Option<Record>,
    pub(crate) new: Record,
    /// Whose act it is. An unsigned one is nobody's, which is the id 0.
    pub(crate) author: Id,
    /// Whether it takes back a transaction, another of whose writes has lost to a later one.
    undoes: bool,
}

/// The changes that stand or fall together.
pub(crate) struct Case<'a> {
    pub(crate) group: Id,
    pub(crate) client: Client,
    /// The name that the sender gives the group. Nothing has shown yet that it is the key's.
    pub(crate) name: &'a str,
    pub(crate) changes: &'a [Change],
    /// Whether they are being written now. If not, each may stand for many writes in a row.
    pub(crate) live: bool,
    /// Whether they are to be final.
    pub(crate) on_trunk: bool,
    /// Whether they were final on a trunk that is out of reach, so that there is nothing to judge them by.
    pub(crate) inherited: bool,
    /// The group's objects as they are.
    pub(crate) find: &'a dyn Fn(&str) -> Option<Record>,
}

/// Of several, the greatest holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ruling {
    Allowed,
    /// It is to be asked again then.
    Wait(Time),
    Refused(Status),
}

/// What a holder must find out before it takes a change.
pub(crate) enum Condition {
    Ended(Tenure),
    Stands(Fact),
}

/// Refuses a case, or allows it on some conditions.
pub(crate) type Judge = Box<dyn Fn(&mut Overlay, &Case) -> Result<Vec<Condition>, Status> + Send>;

impl Change {
    /// `takes_unsigned` says that the world began with records whose authors are only named.
    pub(super) fn new(old: Option<&Record>, new: Record, takes_unsigned: bool) -> Self {
        let named = new.author.filter(|_| takes_unsigned).map(Id::from);
        Self {
            old: old.cloned(),
            author: signer(&new).or(named).unwrap_or_default(),
            new,
            undoes: false,
        }
    }

    /// The old record, unless that is a delete.
    pub(crate) fn living(&self) -> Option<&Record> {
        self.old.as_ref().filter(|old| old.value.is_some())
    }

    /// The serial of a write by the same author that this one does not come after. The save of an
    /// earlier run does follow what was written in a world that has never had a folder.
    pub(super) fn outdated_by(&self) -> Option<u64> {
        let (old, new) = (self.old.as_ref()?, self.new.signature.as_ref()?);
        // The two writes that end a trade are signed at its start.
        let apart = new.trade.is_some() && self.new.replaced == Some(old.version)
            || old.volatile
                && !self.new.volatile
                && new.durable
                && old.signature.as_ref()?.run != new.run;
        let marks =
            marks_of(old).filter(|mark| mark.author == self.new.author && !apart && !self.undoes);
        marks.map(|mark| mark.serial).find(|&last| last >= new.serial)
    }

    /// Whether it takes the object back to something earlier, or to nothing.
    pub(super) fn goes_back(&self) -> bool {
        self.old.as_ref().is_some_and(|old| self.new.version < old.version)
            || self.outdated_by().is_some()
    }

    /// Whether it only deletes what has had its time, or was deleted already.
    fn is_expiry(&self, now: SharedTime) -> bool {
        let is_due = |old: &Record| (1..=(now + SKEW).as_micros()).contains(&old.expires);
        self.new.value.is_none() && self.new.signature.is_none() && self.living().is_none_or(is_due)
    }

    fn refusal(&self, case: &Case) -> Option<Status> {
        let (Self { old, new, author, .. }, living) = (self, self.living());
        let version = old.as_ref().map_or(0, |old| old.version);
        let is_others = living.is_some_and(|old| match old.owner {
            Some(owner) => owner != (*author).into(),
            None => new.owned && old.author != new.author,
        });
        let (owner, tag) = proof::inherited(new, living);
        let is_signed = |it: &Record| it.signature.is_some();
        let in_custody = match Custody::of(case.name) {
            Custody::Player(owner) if owner != *author => {
                // The names of grants and locks are not a guest's to use.
                !new.name.starts_with('@')
                    && (case.find)(&own_name(*author)).is_some_and(|it| it.value.is_some())
            }
            Custody::Private(_) => is_signed(new) || !case.live && *author != Id::default(),
            _ => true,
        };
        if is_others
            || !in_custody
            || new.imported && !is_signed(new) && old.as_ref().is_some_and(is_signed)
        {
            Some(Status::Forbidden)
        } else if self.outdated_by().is_some() {
            Some(Status::Behind)
        } else if new.version > MAX_VERSION || new.version < version && new.value.is_some() {
            Some(Status::Stale)
        } else if case.live {
            let is_whole = new
                .signature
                .as_ref()
                .is_some_and(|it| it.others as usize + 1 == case.changes.len());
            let follows = new.version > version && new.replaced.is_none_or(|it| it == version);
            (!is_whole || !follows || (new.owner, &new.tag) != (owner, &tag))
                .then_some(Status::Stale)
        } else {
            None
        }
    }
}

/// Applies the store's rules, and then those of the layer above. The signatures must have been checked.
pub(super) fn rule(cx: &mut Context, case: &Case) -> Ruling {
    let now = cx.overlay.clock();
    if cx.overlay.is_rogue() || case.changes.iter().all(|change| change.is_expiry(now)) {
        return Ruling::Allowed;
    }
    for change in case.changes.iter().filter(|change| !change.is_expiry(now)) {
        let signed = change.new.signature.is_some();
        if let Some(status) = change.refusal(case) {
            return Ruling::Refused(status);
        } else if signed && !proof::is_entitled(cx.overlay, (case.group, case.name), &change.new) {
            return Ruling::Refused(Status::Forbidden);
        }
    }
    let changes = &Vec::from_iter(case.changes.iter().filter(|it| !it.is_expiry(now)).cloned());
    match cx.judge.as_ref().map(|judge| judge(cx.overlay, &Case { changes, ..*case })) {
        Some(Err(status)) => Ruling::Refused(status),
        // The few holders that every peer can find decide this, and any other goes with them.
        Some(Ok(conditions)) if !conditions.is_empty() && cx.is_sibling(case.group) => {
            let rulings = conditions.into_iter().map(|condition| match condition {
                Condition::Ended(tenure) => witness::rule(cx, tenure),
                Condition::Stands(fact) => facts::rule(cx, fact),
            });
            rulings.max().unwrap_or(Ruling::Allowed)
        }
        _ => Ruling::Allowed,
    }
}

/// What some entries would change in a copy, in the cases that they are judged by.
pub(super) struct Docket {
    pub(super) group: Id,
    client: Client,
    name: String,
    pub(super) cases: Vec<Unit>,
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
    on_trunk: bool,
    /// How many cases come before it.
    place: usize,
}

impl Docket {
    pub(super) fn new(group: Id, copy: &Copy, entries: &[Entry], takes_unsigned: bool) -> Self {
        let named = entries
            .iter()
            .find(|entry| copy.is_unclaimed() && (entry.client != 0 || !entry.name.is_empty()));
        let (client, name) =
            named.map_or((copy.client, &copy.name), |entry| (entry.client(), &entry.name));
        let mut docket = Self {
            group,
            client,
            name: name.clone(),
            cases: Vec::new(),
            grants: BTreeMap::new(),
            writers: BTreeMap::new(),
            inherits: false,
        };
        // What the entries so far have made of each object, in each layer.
        let mut latest = BTreeMap::<(bool, &str), Option<&Record>>::new();
        for entry in entries {
            for (on_trunk, patch) in [(true, &entry.trunk), (false, &entry.branch)] {
                let Some(Patch { forgotten, writes, records, head, .. }) = patch else { continue };
                let (mut live, mut others) = (Vec::<Vec<Change>>::new(), Vec::new());
                let gone = forgotten.iter().map(|name| (name, None, false));
                let new = writes
                    .iter()
                    .map(|it| (&it.name, Some(it), true))
                    .chain(records.iter().map(|it| (&it.name, Some(it), false)));
                for (name, record, is_live) in gone.chain(new) {
                    let in_layer = |lower: bool| {
                        let layer = if lower { &copy.trunk } else { &copy.branch };
                        latest
                            .get(&(lower, name.as_str()))
                            .copied()
                            .unwrap_or_else(|| layer.record(name))
                    };
                    let old = in_layer(on_trunk).or(in_layer(true));
                    let is_known = |new: &Record| {
                        let kept = old.is_none_or(|old| old.version <= new.version);
                        kept && new.version <= MAX_VERSION
                            && [old, copy.branch.record(name)]
                                .into_iter()
                                .flatten()
                                .any(|it| is_same(it, new))
                    };
                    let change = match record {
                        Some(new) if !is_known(new) => Some(new.clone()),
                        // What a branch has written may always be undone.
                        None if on_trunk && old.is_some_and(|old| old.value.is_some()) => {
                            Some(Record { name: name.clone(), ..Record::default() })
                        }
                        _ => None,
                    };
                    match (change.map(|new| Change::new(old, new, takes_unsigned)), live.last_mut())
                    {
                        (None, _) => {}
                        (Some(change), _) if !is_live => others.push(change),
                        (Some(change), Some(last))
                            if is_one_transaction(&last[0].new, &change.new) =>
                        {
                            last.push(change)
                        }
                        (Some(change), _) => live.push(vec![change]),
                    }
                    latest.insert((on_trunk, name), record);
                    docket.grants.extend(
                        record
                            .filter(|it| it.name.starts_with('@') && !is_live)
                            .map(|it| (name.clone(), it.clone())),
                    );
                }
                if head.as_ref().is_some_and(|head| head.floor > MAX_VERSION) {
                    others.push(Change::new(
                        None,
                        Record { version: u64::MAX, value: Some(<_>::default()), ..<_>::default() },
                        false,
                    ));
                }
                docket.cases.extend(live.into_iter().map(|changes| Unit {
                    changes,
                    live: true,
                    on_trunk,
                    place: 0,
                }));
                docket.cases.extend(bound(others).into_iter().map(|changes| Unit {
                    changes,
                    live: false,
                    on_trunk,
                    place: 0,
                }));
            }
        }
        for (place, unit) in docket.cases.iter_mut().enumerate() {
            unit.place = place;
            for change in unit.changes.iter().filter(|_| unit.live) {
                docket.writers.entry(change.new.name.clone()).or_default().push(place);
            }
        }
        docket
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
