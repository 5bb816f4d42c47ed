//! Replication: a root fetches the copies that it lacks, and sends each holder what that lacks.

use std::collections::BTreeMap;

use palmier_overlay::{Id, Map};
use palmier_proto::store::{Entries, Entry, Question, order};

use super::holders::{Held, Holder, Holders};
use crate::store::{
    context::Context,
    copy::Copy,
    keepers::KEEPERS,
    ranges::{Keys, ids},
    storage::Storage,
};

/// A holder is sent no more while so many bytes are under way: for a group that somebody waits for,
/// and for any other.
const WINDOW: usize = 8 * 1024 * 1024;
pub(super) const IDLE_WINDOW: usize = 256 * 1024;
/// What an order counts for beside its data.
const OVERHEAD: usize = 256;
/// A full folder still takes a copy that has grown by this much, as deletes may make it.
const SLACK: u64 = 16 * 1024;

#[derive(Default)]
pub(super) struct Transfers {
    /// The groups whose copy here must give way to that of a replica of the trunk.
    pub(super) outdated: BTreeMap<Id, Id>,
    /// Whose copy of each group is on its way.
    fetching: BTreeMap<Id, Id>,
}

/// Who should hold a group, and who must answer its round.
pub(super) struct Placement {
    pub(super) group: Id,
    pub(super) trunk: Option<u64>,
    /// Nothing is confirmed without these.
    pub(super) required: Vec<Id>,
    pub(super) keepers: Vec<Id>,
    /// These, and the peers that should become replicas.
    pub(super) wanted: Vec<Id>,
}

/// The orders that a round waits for.
#[derive(Default)]
pub(super) struct Awaited {
    /// Whether the copy has changed since it was confirmed. If not, the epoch is only checked.
    pub(super) changes: bool,
    pub(super) serials: Map<Id, u64>,
    /// What the siblings are to attest, and the order that has asked each.
    pub(super) questions: Vec<Question>,
    pub(super) asked: Map<Id, u64>,
}

impl Awaited {
    /// Whether a holder has been sent one since it was last fenced.
    fn has(&self, id: Id, holder: &Holder) -> bool {
        self.serials.get(&id).is_some_and(|&serial| serial > holder.fenced)
    }
}

impl Transfers {
    pub(super) fn is_idle(&self) -> bool {
        self.outdated.is_empty() && self.fetching.is_empty()
    }

    /// Notes where this peer's copies differ from those of a replica.
    pub(super) fn compare(&mut self, storage: &Storage, keys: &Keys, source: Id, holder: &Holder) {
        let theirs = holder.copies.range(ids(keys)).map(|(&group, _)| group);
        for group in theirs.chain(storage.within(keys)) {
            if storage.get(group).position() != holder.position(group) {
                self.outdated.insert(group, source);
            }
        }
    }

    /// Forgets what was asked of the holders that have failed. Returns false if one was the source
    /// of the trunk's copies.
    pub(super) fn review(&mut self, holders: &Holders) -> bool {
        let is_there = |id: &Id| holders.all.get(id).is_some_and(Holder::has_promised);
        self.fetching.retain(|_, holder| is_there(holder));
        self.outdated.values().all(is_there)
    }

    /// Asks for the next copy that has something to add. Returns whether there is none.
    pub(super) fn gather(
        &mut self,
        cx: &mut Context,
        holders: &mut Holders,
        placement: &Placement,
        urgent: bool,
    ) -> bool {
        let group = placement.group;
        if self.fetching.contains_key(&group) {
            return false;
        }
        let own = cx.storage.get(group);
        let source = self.outdated.get(&group).copied().or_else(|| {
            let others = holders.promised().filter(|&(id, _)| id != cx.me());
            let others = others.filter(|(_, holder)| !is_merged(own, placement, holder));
            others
                .min_by_key(|&(id, it)| (it.flight_bytes, cx.overlay.round_trip(id)))
                .map(|it| it.0)
        });
        let Some(id) = source else { return true };
        if let Some(holder) = holders.all.get_mut(&id)
            && admits(holder, group, urgent)
        {
            let bytes = OVERHEAD.saturating_add(holder.bytes(group).min(WINDOW as u64) as usize);
            let fetch = holders.order(Some(group), order::Kind::Fetch(true));
            holders.send(cx, id, &fetch, Some((group, bytes)));
            self.fetching.insert(group, id);
        }
        false
    }

    /// Takes a copy that was asked for. Returns the one that is to be merged, if any is.
    pub(super) fn on_copy(
        &mut self,
        storage: &mut Storage,
        holder: &mut Holder,
        (from, group): (Id, Id),
        mut copy: Copy,
        trunk: Option<u64>,
    ) -> Option<Copy> {
        self.fetching.extract_if(group..=group, |_, asked| *asked == from).next()?;
        if self.outdated.get(&group).is_some_and(|&source| source != from) {
            return None;
        }
        holder.copies.entry(group).and_modify(|held| held.merged = true);
        if self.outdated.remove(&group).is_some() {
            let old = Copy::clone(storage.get(group));
            storage.replace(group, &copy);
            copy = old;
        }
        Some(copy).filter(|copy| !storage.get(group).subsumes(&copy.summary(group), trunk))
    }
}

/// Brings the holders of a group to this peer's copy, by the `entries` that it has just taken where
/// they fit. It asks those that are there already to vouch for a round.
pub(super) fn replicate(
    cx: &mut Context,
    holders: &mut Holders,
    placement: &Placement,
    entries: &[Entry],
    mut awaited: Option<&mut Awaited>,
) {
    let group = placement.group;
    let (own, summary) = (&cx.storage.get(group).clone(), cx.storage.summary(group));
    let (mut checks, mut appends, mut installs) = (Vec::new(), Vec::new(), Vec::new());
    let (mut crowded, me) = (Vec::new(), cx.me());
    let siblings = holders.replicas.iter().copied().filter(|&id| id != me);
    let attesters = Vec::from_iter(siblings.filter(|id| {
        let is_asked = |it: &Awaited| {
            it.asked
                .get(id)
                .zip(holders.all.get(id))
                .is_some_and(|(&serial, holder)| serial > holder.fenced)
        };
        awaited.as_ref().is_some_and(|it| !it.questions.is_empty() && !is_asked(it))
    }));
    let may_drop = |holder: &Holder| is_spare(holders, placement, own, holder);
    let drops =
        holders.promised().filter(|(id, it)| !placement.wanted.contains(id) && may_drop(it));
    let drops: Vec<_> = drops.map(|(id, _)| id).collect();
    for (&id, holder) in holders.all.iter_mut().filter(|(_, holder)| holder.has_promised()) {
        holder.owed.remove(&group);
        if !placement.wanted.contains(&id) {
            continue;
        }
        let (position, required) = (holder.position(group), placement.required.contains(&id));
        let growth = (own.bytes() as u64).saturating_sub(holder.bytes(group));
        let unasked =
            awaited.as_ref().is_some_and(|it| !it.has(id, holder) && (it.changes || required));
        if holder.objected.is_some() {
            holder.owed.insert(group);
        } else if position == own.position() {
            checks.extend((unasked || attesters.contains(&id)).then_some(id));
        } else if id == cx.me() {
            checks.push(id);
        } else if !required && growth > holder.room.saturating_add(SLACK) {
            holders.changed |= !std::mem::replace(&mut holder.full, true);
            crowded.extend(attesters.contains(&id).then_some(id));
        } else if !is_merged(own, placement, holder) || !admits(holder, group, awaited.is_some()) {
            holder.owed.insert(group);
        } else {
            holder.room = holder.room.saturating_sub(growth);
            let follows = entries.first().is_some_and(|first| first.after == Some(position));
            if follows { appends.push(id) } else { installs.push(id) }
        }
    }
    let append = |entries: &[Entry]| order::Kind::Append(Entries { entries: entries.to_vec() });
    let questions = awaited.as_ref().map(|it| it.questions.clone()).unwrap_or_default();
    for id in crowded {
        let order = holders.question(group, append(&[]), (questions.clone(), true));
        holders.send(cx, id, &order, Some((group, OVERHEAD)));
        awaited.iter_mut().for_each(|it| _ = it.asked.insert(id, order.0));
    }
    let mut send = |to: &[Id], kind: &dyn Fn() -> order::Kind| {
        let mut orders = [None, None];
        for &id in to {
            let attests = attesters.contains(&id);
            let order = orders[usize::from(attests)].get_or_insert_with(|| {
                holders.question(
                    group,
                    kind(),
                    (if attests { questions.clone() } else { Vec::new() }, false),
                )
            });
            holders.send(cx, id, order, Some((group, OVERHEAD + order.1.size())));
            awaited.iter_mut().filter(|_| attests).for_each(|it| _ = it.asked.insert(id, order.0));
            let Some(holder) = holders.all.get_mut(&id) else { continue };
            let (serial, wanted) = (order.0, placement.wanted.contains(&id));
            match summary.clone().filter(|_| wanted) {
                Some(summary) => {
                    holder.copies.insert(group, Held { summary, serial, merged: true })
                }
                None => holder.copies.remove(&group),
            };
            if let Some(awaited) = awaited.as_mut().filter(|it| wanted && !it.has(id, holder)) {
                awaited.serials.insert(id, serial);
            }
        }
    };
    send(&appends, &|| append(entries));
    send(&checks, &|| append(&[]));
    send(&installs, &|| order::Kind::Install(own.whole()));
    send(&drops, &|| order::Kind::Install(Entry::default()));
}

/// Whether a holder's copy has nothing that the root's lacks, and so may be overwritten.
fn is_merged(own: &Copy, placement: &Placement, holder: &Holder) -> bool {
    let held = holder.copies.get(&placement.group);
    held.is_none_or(|held| held.merged || own.subsumes(&held.summary, placement.trunk))
}

/// Whether a holder that is not wanted may drop its copy. A saved one is never dropped in favour of
/// one in memory, and a branch drops none: it may be that of a replica of the trunk.
fn is_spare(holders: &Holders, placement: &Placement, own: &Copy, holder: &Holder) -> bool {
    let group = placement.group;
    let has_it = |id: &Id| {
        holders.all.get(id).is_some_and(|it| {
            let done = it.copies.get(&group).is_none_or(|held| held.serial <= it.answered);
            it.has_promised() && !it.full && done && it.position(group) == own.position()
        })
    };
    let is_safe = || {
        let keepers = || placement.keepers.iter().filter(|keeper| has_it(keeper)).count();
        placement.required.iter().all(has_it) && (!holder.voter.durable || keepers() >= KEEPERS)
    };
    holder.copies.contains_key(&group)
        && !(holder.leaving || holder.keeps_all || placement.required.is_empty())
        && is_merged(own, placement, holder)
        && is_safe()
}

/// Whether a holder's link has room for more. If not, the group waits for it.
fn admits(holder: &mut Holder, group: Id, urgent: bool) -> bool {
    let open = holder.flight_bytes < if urgent { WINDOW } else { IDLE_WINDOW };
    if !open {
        holder.waiting.insert(group);
    }
    open
}
