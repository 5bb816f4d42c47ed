//! The items of one feed.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Id, Map, PublicKey, Signature, Time};
use palmier_proto::feeds::{Change, Held};

use super::signing::{sign_change, verify_change};
use crate::{
    Keep,
    context::{Context, Handled},
};

/// The most bytes in a table, which must fit one message.
const MAX_BYTES: usize = 32 * 1024 * 1024;
/// What an item costs beside its value.
const ENTRY: usize = 160;
/// The most items that a join names as held.
pub(super) const MAX_HELD: usize = 1024;
/// The most removals that are remembered one by one.
const MAX_REMOVALS: usize = 32;

struct Entry {
    /// The change that set it. Most feeds never need its signature.
    change: Change,
    until: Time,
}

/// One opening of a feed by one root. Stamps can be compared only within it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Term {
    pub(super) root: Id,
    pub(super) number: u64,
}

/// What has become of a change.
#[derive(PartialEq)]
pub(super) enum Applied {
    New,
    /// The table had it, and now has its signature too.
    Signed,
    Overtaken,
    NoRoom,
}

#[derive(Default)]
pub(crate) struct Table {
    pub(super) term: Option<Term>,
    items: Map<u64, Entry>,
    bytes: usize,
    /// No item lapses before this.
    next_lapse: Time,
    /// The latest stamp of a change that cannot be lost, since those come in order.
    stamp: u64,
    removals: Removals,
}

/// Keeps a late value from bringing back an item that was removed.
#[derive(Default, Clone)]
struct Removals {
    /// The latest items, each with its stamp, and the highest stamp of those before.
    latest: VecDeque<(u64, u64)>,
    floor: u64,
}

impl Removals {
    fn note(&mut self, change: &Change) {
        if self.latest.len() == MAX_REMOVALS {
            self.floor = self.latest.pop_front().map_or(0, |(_, stamp)| stamp).max(self.floor);
        }
        self.latest.push_back((change.item, change.stamp));
    }

    fn overtake(&self, late: &Change) -> bool {
        late.stamp < self.floor
            || self.latest.iter().any(|&(item, stamp)| item == late.item && late.stamp < stamp)
    }
}

pub(super) fn keep(change: &Change) -> Keep {
    match change {
        Change { last: true, .. } | Change { filtered: true, .. } => Keep::Not,
        Change { lossy: true, .. } => Keep::Latest,
        Change { lifetime_ms: 0, .. } => Keep::Always,
        Change { lifetime_ms, age_ms, .. } => {
            Keep::For(Duration::from_millis(lifetime_ms.saturating_sub(*age_ms).max(1).into()))
        }
    }
}

impl Entry {
    /// The change that would set it now.
    fn aged(&self, now: Time) -> Change {
        let Self { change, until } = self;
        let left = (*until - now).as_millis().min(change.lifetime_ms.into()) as u32;
        Change { age_ms: change.lifetime_ms - left, ..change.clone() }
    }
}

impl Table {
    pub(super) fn new(term: Term) -> Self {
        Self { term: Some(term), ..Self::default() }
    }

    pub(crate) fn get(&self, item: u64) -> Option<&Bytes> {
        self.items.get(&item).map(|entry| &entry.change.value)
    }

    /// The marks of an item, if the table has it.
    pub(super) fn marks(&self, item: u64) -> Option<Option<u64>> {
        self.items.get(&item).map(|entry| entry.change.marks)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = u64> {
        self.items.keys().copied()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn items(&self, now: Time) -> impl Iterator<Item = (u64, Bytes, Keep)> {
        self.snapshot(now).map(|change| (change.item, change.value.clone(), keep(&change)))
    }

    /// The changes that make this table out of an empty one.
    pub(super) fn snapshot(&self, now: Time) -> impl Iterator<Item = Change> {
        self.items.values().map(move |entry| entry.aged(now))
    }

    /// Tells a new parent what it need not send.
    pub(super) fn held(&self) -> Option<Held> {
        let term = self.term.filter(|_| !self.items.is_empty())?.number;
        let changes = || self.items.values().take(MAX_HELD).map(|entry| &entry.change);
        let signed = changes().all(|change| !change.signature.is_empty());
        Some(Held { term, stamps: changes().map(|change| change.stamp).collect(), signed })
    }

    /// The table that a new parent has sent, with the items that this one holds as well or better.
    /// They are checked if there is a `signer`.
    pub(super) fn succeed(
        &self,
        cx: &mut Context,
        term: Term,
        signer: Option<&PublicKey>,
        items: Vec<Change>,
    ) -> Handled<Self> {
        let (mut new, now) = (Self::new(term), cx.now());
        for mut change in items {
            let own = self.items.get(&change.item).filter(|_| self.term == Some(term));
            // Its later changes follow, whatever this peer had from a parent that was ahead of it.
            new.stamp = new.stamp.max(if change.lossy || change.held { 0 } else { change.stamp });
            match own.map(|own| own.aged(now)) {
                Some(own) if own.stamp > change.stamp => change = own,
                Some(own) if own.stamp == change.stamp && change.signature.is_empty() => {
                    change = own
                }
                Some(own) if own.stamp == change.stamp && change.held => {
                    change = Change { signature: change.signature, ..own };
                    signer.map_or(Ok(()), |signer| verify_change(cx, signer, &change))?;
                }
                // It has lapsed here or was removed, since the join.
                _ if change.held => continue,
                _ => signer.map_or(Ok(()), |signer| verify_change(cx, signer, &change))?,
            }
            new.insert(&change, now);
        }
        if self.term == Some(term) {
            new.removals = self.removals.clone();
        }
        Ok(new)
    }

    /// Signs the items that are not signed yet.
    pub(super) fn sign(&mut self, cx: &mut Context) {
        let changes = self.items.values_mut().map(|entry| &mut entry.change);
        changes.filter(|it| it.signature.is_empty()).for_each(|change| sign_change(cx, change));
    }

    /// Whether a change can be dropped unchecked, since it has come before or is of no use.
    pub(super) fn has_had(&self, change: &Change) -> bool {
        if change.lossy { self.is_overtaken(change) } else { change.stamp <= self.stamp }
    }

    pub(super) fn apply(&mut self, change: &Change, now: Time) -> Applied {
        if !change.lossy {
            self.stamp = self.stamp.max(change.stamp);
        }
        let repeats =
            self.items.get(&change.item).is_some_and(|it| it.change.stamp == change.stamp);
        match self.is_overtaken(change) {
            true => Applied::Overtaken,
            false if !self.insert(change, now) => Applied::NoRoom,
            false if repeats => Applied::Signed,
            false => Applied::New,
        }
    }

    /// Drops the items whose time is up, and names them.
    pub(super) fn lapse(&mut self, now: Time, mut lapsed: impl FnMut(u64)) {
        if now < self.next_lapse {
            return;
        }
        self.next_lapse = Time::NEVER;
        self.items.retain(|&key, item| {
            if item.until <= now {
                self.bytes -= item.change.value.len() + ENTRY;
                lapsed(key);
                return false;
            }
            self.next_lapse = self.next_lapse.min(item.until);
            true
        });
    }

    fn is_overtaken(&self, new: &Change) -> bool {
        let order = |change: &Change| (change.stamp, !change.signature.is_empty());
        match self.items.get(&new.item) {
            Some(old) => order(&old.change) >= order(new),
            None => new.lossy && self.removals.overtake(new),
        }
    }

    /// Returns false, and changes nothing, if the table is full.
    fn insert(&mut self, change: &Change, now: Time) -> bool {
        let old = self.items.get(&change.item);
        let others = self.bytes - old.map_or(0, |old| old.change.value.len() + ENTRY);
        let until = match keep(change) {
            Keep::Not => {
                self.items.swap_remove(&change.item);
                self.removals.note(change);
                self.bytes = others;
                return true;
            }
            _ if others + change.value.len() + ENTRY > MAX_BYTES => return false,
            Keep::For(span) => now + span,
            Keep::Always | Keep::Latest => Time::NEVER,
        };
        self.bytes = others + change.value.len() + ENTRY;
        self.next_lapse = self.next_lapse.min(until);
        // Copies, or they would keep their whole packet alive.
        let value = Bytes::copy_from_slice(&change.value);
        let signature = change.signature.get(..size_of::<Signature>()).unwrap_or_default();
        let signature = Bytes::copy_from_slice(signature);
        let change = Change { value, signature, held: false, ..*change };
        self.items.insert(change.item, Entry { change, until });
        true
    }
}
