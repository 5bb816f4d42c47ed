//! The entities in one cell's feed: those that are listed there, and those that it inherits.

use palmier_overlay::{Id, Malformed, Map, Shares, Time};
use palmier_proto::interest::Standing;

use crate::{
    Entity,
    context::Context,
    entities::{
        coarse::{CoarseUpdate, LEASE},
        disputes::{Disputes, Upheld},
        roster::RosterWriter,
    },
    space::Cell,
    store::Done,
};

/// The most entities in one cell.
const MAX_ENTRIES: usize = 65_536;
/// The most bytes of one owner's coarse updates in a cell, by their [`weight`].
const MAX_OWNER_BYTES: usize = 8 * 1024 * 1024;
const OVERHEAD: usize = 512;

/// Who has brought a coarse update.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Owner,
    FormerRoot,
    Parent,
}

pub(super) struct Entry {
    pub(super) coarse: CoarseUpdate,
    inherited: bool,
    /// A withdrawn entry stays for a lease, so that a late post cannot bring it back.
    withdrawn: bool,
    lease: Time,
    lapse: Time,
}

#[derive(Default)]
pub(super) struct Registry {
    entries: Map<Entity, Entry>,
    pub(super) roster: RosterWriter,
    shares: Shares<MAX_OWNER_BYTES>,
    disputes: Disputes<(Origin, bool)>,
}

/// About the bytes that a coarse update takes here.
fn weight(coarse: &CoarseUpdate) -> usize {
    let (_, group) = coarse.kind.to_wire();
    OVERHEAD + coarse.name.len() + coarse.protocol.len() + group.len() + coarse.chain.bytes()
}

fn charges(entries: &Map<Entity, Entry>) -> impl Iterator<Item = (Id, usize)> {
    entries.values().map(|entry| (entry.coarse.owner, weight(&entry.coarse)))
}

impl Registry {
    /// The entities that their owners have listed here.
    pub(super) fn residents(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().filter(|entry| !entry.inherited && !entry.withdrawn)
    }

    /// Each entry's owner and weight.
    pub(super) fn charges(&self) -> impl Iterator<Item = (Id, usize)> {
        charges(&self.entries)
    }

    /// The weight that a coarse update would add.
    pub(super) fn growth(&self, coarse: &CoarseUpdate) -> usize {
        weight(coarse)
            .saturating_sub(self.entries.get(&coarse.entity).map_or(0, |it| weight(&it.coarse)))
    }

    /// Takes a coarse update. `stays` is false for a withdrawal. A persistent entity passes to another
    /// peer only by its record, unless the parent has already gone by that.
    pub(super) fn take(
        &mut self,
        cx: &mut Context,
        cell: Cell,
        coarse: CoarseUpdate,
        origin: Origin,
        stays: bool,
    ) -> Result<(), Malformed> {
        let is_disputed = |old: &&Entry| match old.coarse.order() < coarse.order() {
            true => !(old.withdrawn || old.inherited && origin == Origin::Parent),
            false => stays,
        };
        let rival = self.entries.get(&coarse.entity).filter(|old| coarse.is_rival_of(&old.coarse));
        match rival.filter(is_disputed) {
            Some(old) => self.disputes.open(cx, coarse, old.coarse.owner, (origin, stays)),
            None => self.insert(cx, cell, coarse, origin, stays)?,
        }
        Ok(())
    }

    pub(super) fn on_record(&mut self, cx: &mut Context, cell: Cell, done: &Done) {
        let Some(Upheld { claim, context: (origin, stays), ousts }) =
            self.disputes.on_record(cx, done)
        else {
            return;
        };
        if let Some(old) =
            self.entries.get_mut(&claim.entity).filter(|it| Some(it.coarse.owner) == ousts)
        {
            old.coarse.forfeit();
        }
        // A persistent entity has no grants that could be forged.
        _ = self.insert(cx, cell, claim, origin, stays);
    }

    /// Stores a coarse update unless a later one is known. The parent has checked the grant chains of
    /// those that it passes on, and leaves them out.
    fn insert(
        &mut self,
        cx: &mut Context,
        cell: Cell,
        coarse: CoarseUpdate,
        origin: Origin,
        stays: bool,
    ) -> Result<(), Malformed> {
        let (entity, owner) = (coarse.entity, coarse.owner);
        let stay = coarse.stay_in(cell, cx.clock()).filter(|_| stays && !coarse.gone);
        let (old, inherited) = (self.entries.get(&entity), origin == Origin::Parent);
        let shown = old.filter(|old| !old.withdrawn);
        let proven = old.filter(|old| !old.inherited && !inherited).map(|old| &old.coarse);
        let ignored = match old {
            _ if proven.is_some_and(|old| !coarse.may_follow(old)) => true,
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
        let growth = if owner == cx.me() { 0 } else { self.growth(&coarse) };
        let all = || charges(&self.entries);
        let room = growth == 0 || self.shares.take(cx.now(), owner, growth, all);
        if !cx.admits(room) {
            return Ok(());
        }
        if !inherited {
            coarse.verify_chain(cx, proven)?;
        }
        let renewed = shown.is_some_and(|old| old.coarse.order() == coarse.order());
        if stay.is_some() && !renewed {
            self.roster.set(cx.now(), &coarse, Standing::Listed);
        } else if stay.is_none() && shown.is_some() {
            self.roster.set(cx.now(), &coarse, Standing::Withdrawn);
        }
        let entry = Entry {
            coarse,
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

    /// Forgets the entities that have left the cell on their tracks, whose owners have fallen silent,
    /// or are banned.
    pub(super) fn expire(&mut self, cx: &Context) {
        let now = cx.now();
        self.disputes.expire(now);
        self.entries.retain(|&entity, entry| {
            let expired = entry.lease <= now || cx.overlay.is_banned(entry.coarse.owner);
            if entry.lapse <= now {
                self.roster.lapse(now, entity);
            } else if expired && !entry.withdrawn {
                self.roster.set(now, &entry.coarse, Standing::Silent);
            }
            !expired && now < entry.lapse
        });
    }
}
