//! The entities in one cell's feed: those that are listed there, and those that it inherits.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, Map, Shares, Time};
use palmier_scribe::{Item, Keep};

use crate::{
    Entity,
    context::Context,
    entities::{
        coarse::{CoarseUpdate, LEASE},
        feeds::set_item,
    },
    space::Cell,
};

/// The most entities in one cell.
const MAX_ENTRIES: usize = 65_536;
/// The most bytes of one owner's coarse updates in a cell, each counted with `OVERHEAD` more.
const MAX_OWNER_BYTES: usize = 8 * 1024 * 1024;
const OVERHEAD: usize = 256;
/// A stay longer than this is published as endless.
const LONG: Duration = Duration::from_secs(86_400);

/// Who has brought a coarse update.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Owner,
    FormerRoot,
    Parent,
}

pub(super) struct Entry {
    pub(super) coarse: CoarseUpdate,
    pub(super) value: Bytes,
    inherited: bool,
    /// A withdrawn entry stays for a lease, so that a late post cannot bring it back.
    withdrawn: bool,
    lease: Time,
    lapse: Time,
}

#[derive(Default)]
pub(super) struct Registry {
    entries: Map<Entity, Entry>,
    /// The entries that have changed since they were last published.
    changed: Map<Entity, ()>,
    shares: Shares<MAX_OWNER_BYTES>,
}

fn charges(entries: &Map<Entity, Entry>) -> impl Iterator<Item = (Id, usize)> {
    entries.values().map(|entry| (entry.coarse.owner.id(), OVERHEAD + entry.value.len()))
}

impl Registry {
    pub(super) fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    /// The entities that their owners have listed here.
    pub(super) fn residents(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().filter(|entry| !entry.inherited && !entry.withdrawn)
    }

    /// Each entry's owner and weight.
    pub(super) fn charges(&self) -> impl Iterator<Item = (Id, usize)> {
        charges(&self.entries)
    }

    /// The weight that a coarse update would add.
    pub(super) fn growth(&self, entity: Entity, value: &Bytes) -> usize {
        let old = self.entries.get(&entity).map_or(0, |old| OVERHEAD + old.value.len());
        (OVERHEAD + value.len()).saturating_sub(old)
    }

    /// Takes a coarse update unless a later one is known. `stays` is false for a withdrawal. One
    /// that its owner has posted needs no signature here.
    pub(super) fn take(
        &mut self,
        cx: &mut Context,
        cell: Cell,
        coarse: CoarseUpdate,
        value: &Bytes,
        origin: Origin,
        stays: bool,
    ) -> Result<(), Malformed> {
        let (entity, owner) = (coarse.entity, coarse.owner.id());
        let stay = coarse.stay_in(cell, cx.clock()).filter(|_| stays && !coarse.gone);
        let (old, inherited) = (self.entries.get(&entity), origin == Origin::Parent);
        let shown = old.filter(|old| !old.withdrawn);
        let ignored = match old {
            Some(old) if !coarse.may_follow(&old.coarse) => true,
            Some(old) if old.coarse.order() > coarse.order() => true,
            // Only its owner renews a listing.
            Some(old) if old.coarse.order() == coarse.order() && origin == Origin::FormerRoot => {
                true
            }
            // An entity that changes levels is withdrawn by one origin and listed by the other.
            Some(old) => stay.is_none() && !old.withdrawn && old.inherited != inherited,
            None => stay.is_none() && inherited || self.entries.len() >= MAX_ENTRIES,
        };
        if ignored || cx.overlay.is_banned(owner) {
            return Ok(());
        }
        let growth = if owner == cx.me() { 0 } else { self.growth(entity, value) };
        let all = || charges(&self.entries);
        let room = growth == 0 || self.shares.take(cx.now(), owner, growth, all);
        if !cx.admits(room) {
            return Ok(());
        }
        let known = old.map(|old| &old.coarse);
        if origin == Origin::Owner {
            coarse.verify_chain(cx, known)?;
        } else if old.is_none_or(|old| old.value != value) {
            coarse.verify(cx, value, known)?;
        }
        let renewed = shown.is_some_and(|old| old.coarse.order() == coarse.order());
        let news = if stay.is_some() { !renewed } else { shown.is_some() };
        if news {
            self.changed.insert(entity, ());
        }
        let entry = Entry {
            coarse,
            value: Bytes::copy_from_slice(value),
            inherited,
            withdrawn: stay.is_none(),
            lease: if inherited && stay.is_some() { Time::NEVER } else { cx.now() + LEASE },
            lapse: stay.map_or(Time::NEVER, |stay| cx.now() + stay),
        };
        self.entries.insert(entity, entry);
        Ok(())
    }

    /// The parent no longer has the coarse update that was inherited from it.
    pub(super) fn disinherit(&mut self, entity: Entity, until: Time) {
        if let Some(entry) = self.entries.get_mut(&entity).filter(|entry| entry.inherited) {
            entry.lease = entry.lease.min(until);
        }
    }

    /// Sets what has changed in the cell's feed, and forgets what has lapsed. A withdrawal without
    /// a value says that the entity's owner has fallen silent, or is banned.
    pub(super) fn flush(&mut self, cx: &mut Context, feed: Id) {
        let now = cx.now();
        for (entity, ()) in std::mem::take(&mut self.changed) {
            let Some(entry) = self.entries.get(&entity) else { continue };
            let keep = match entry.lapse - now {
                _ if entry.withdrawn => Keep::Not,
                stay if stay < LONG => Keep::For(stay),
                _ => Keep::Always,
            };
            let item = Item::new(entity.0, entry.value.clone(), keep);
            set_item(cx, feed, item.marked(entry.coarse.attributes));
        }
        self.entries.retain(|&entity, entry| {
            let expired = entry.lease <= now || cx.overlay.is_banned(entry.coarse.owner.id());
            if expired && now < entry.lapse && !entry.withdrawn {
                set_item(cx, feed, Item::new(entity.0, Bytes::new(), Keep::Not));
            }
            !expired && now < entry.lapse
        });
    }
}
