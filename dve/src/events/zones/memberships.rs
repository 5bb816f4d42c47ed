//! Which zones this peer's entities are in.
//!
//! A zone is named by a path, and nested in the zones whose names begin it: `castle/cellar` is in
//! `castle`, and all are in the world, whose name is empty.

use std::{collections::BTreeSet, sync::Arc};

use palmier_overlay::{Map, SharedTime};

use crate::{Entity, Error, limits::MAX_ZONES};

/// The deepest nesting of zones.
const MAX_DEPTH: usize = 8;
pub(in crate::events) const WORLD: &str = "";

pub(in crate::events) fn check_name(zone: &str) -> Result<(), Error> {
    Error::check_name(zone)?;
    Error::check_size("the nesting of a zone", zone.split('/').count(), MAX_DEPTH)?;
    if zone.split('/').any(str::is_empty) { Err(Error::BadZone) } else { Ok(()) }
}

pub(in crate::events) fn check_count(zones: usize) -> Result<(), Error> {
    Error::check_size("the number of zones", zones, MAX_ZONES)
}

/// The zones around one, the outermost first, and then itself. The world is left out.
pub(in crate::events) fn lineage(zone: &str) -> impl Iterator<Item = &str> {
    zone.match_indices('/').map(|(end, _)| &zone[..end]).chain([zone])
}

#[derive(Default)]
struct Membership {
    joined: BTreeSet<Arc<str>>,
    /// Those and the zones around them, each with the time since which the entity has been in it.
    within: Map<Arc<str>, SharedTime>,
}

#[derive(Default)]
pub(in crate::events) struct Memberships(Map<Entity, Membership>);

impl Memberships {
    pub(in crate::events) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Leaves one zone and joins another at once, so that the zones around both are never left.
    pub(in crate::events) fn change(
        &mut self,
        now: SharedTime,
        entity: Entity,
        (leave, join): (Option<&str>, Option<&str>),
    ) -> Result<(), Error> {
        let mut joined: BTreeSet<_> = self.joined(entity).cloned().collect();
        leave.into_iter().for_each(|zone| _ = joined.remove(zone));
        joined.extend(join.map(Arc::from));
        check_count(joined.len()).map(|()| self.set(now, entity, joined))
    }

    pub(in crate::events) fn set(
        &mut self,
        now: SharedTime,
        entity: Entity,
        joined: BTreeSet<Arc<str>>,
    ) {
        let old = self.0.swap_remove(&entity).unwrap_or_default().within;
        let since = |zone: &str| (zone.into(), old.get(zone).copied().unwrap_or(now));
        let within = joined.iter().flat_map(|zone| lineage(zone)).map(since).collect();
        if !joined.is_empty() {
            self.0.insert(entity, Membership { joined, within });
        }
    }

    /// Returns whether any entity was dropped.
    pub(in crate::events) fn retain(&mut self, keeps: impl Fn(Entity) -> bool) -> bool {
        let before = self.0.len();
        self.0.retain(|&entity, _| keeps(entity));
        self.0.len() < before
    }

    pub(in crate::events) fn joined(&self, entity: Entity) -> impl Iterator<Item = &Arc<str>> {
        self.0.get(&entity).into_iter().flat_map(|membership| &membership.joined)
    }

    /// The zones that an entity is in, nested or not, with the world.
    pub(in crate::events) fn around(
        &self,
        entity: Entity,
    ) -> impl Iterator<Item = (Arc<str>, SharedTime)> {
        let within = self.0.get(&entity).into_iter().flat_map(|membership| &membership.within);
        within.map(|(zone, since)| (zone.clone(), *since)).chain([(WORLD.into(), SharedTime::ZERO)])
    }

    /// The zones that any entity is in, some of them many times.
    pub(in crate::events) fn zones(&self) -> impl Iterator<Item = Arc<str>> {
        self.0.values().flat_map(|membership| membership.within.keys().cloned())
    }

    /// Whether an entity has been in one of an event's zones since `time`.
    pub(in crate::events) fn was_in(
        &self,
        entity: Entity,
        zones: &[String],
        time: SharedTime,
    ) -> bool {
        let entered = |zone: &String| self.0.get(&entity)?.within.get(zone.as_str()).copied();
        zones.is_empty() || zones.iter().filter_map(entered).any(|since| since <= time)
    }

    /// The entities in a zone, each with every zone that it has joined there.
    pub(super) fn members(&self, zone: &str) -> impl Iterator<Item = (Entity, &Arc<str>)> {
        let all =
            self.0.iter().flat_map(|(&entity, it)| it.joined.iter().map(move |z| (entity, z)));
        all.filter(move |(_, joined)| lineage(joined).any(|outer| outer == zone))
    }
}
