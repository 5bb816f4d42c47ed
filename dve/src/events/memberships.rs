//! Which zones this peer's entities are in.
//!
//! A zone is named by a path, and nested in the zones whose names begin it: `castle/cellar` is in
//! `castle`, and all are in the world, whose name is empty.

use std::sync::Arc;

use palmier_overlay::{Map, SharedTime};

use super::Context;
use crate::{Entity, Error, limits::MAX_ZONES};

/// The deepest nesting of zones.
const MAX_DEPTH: usize = 8;
pub(super) const WORLD: &str = "";

pub(super) fn check_name(zone: &str) -> Result<(), Error> {
    Error::check_name(zone)?;
    Error::check_size("the nesting of a zone", zone.split('/').count(), MAX_DEPTH)?;
    if zone.split('/').any(str::is_empty) { Err(Error::BadZone) } else { Ok(()) }
}

pub(super) fn check_count(zones: usize) -> Result<(), Error> {
    Error::check_size("the number of zones", zones, MAX_ZONES)
}

/// The zones around one, the outermost first, and then itself. The world is left out.
pub(super) fn lineage(zone: &str) -> impl Iterator<Item = &str> {
    zone.match_indices('/').map(|(end, _)| &zone[..end]).chain([zone])
}

/// The zones that an entity has joined. One from another peer may have brought bad names.
pub(super) fn joined<'a>(
    cx: &Context<'a>,
    entity: Entity,
) -> impl Iterator<Item = &'a Arc<str>> + use<'a> {
    let zones = cx.shared.entities.own(entity).into_iter().flat_map(|own| &own.zones);
    zones.filter(|zone| check_name(zone).is_ok())
}

/// For each entity, the zones that it has joined and those around them, each with the time since
/// which it has been there.
#[derive(Default)]
pub(super) struct Memberships(Map<Entity, Map<Arc<str>, SharedTime>>);

impl Memberships {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Puts an entity in these zones and no others. It never leaves those around both old and new.
    pub(super) fn set(&mut self, now: SharedTime, entity: Entity, joined: &[Arc<str>]) {
        let old = self.0.swap_remove(&entity).unwrap_or_default();
        let since = |zone: &str| (zone.into(), old.get(zone).copied().unwrap_or(now));
        if !joined.is_empty() {
            self.0.insert(entity, joined.iter().flat_map(|it| lineage(it)).map(since).collect());
        }
    }

    /// Returns whether any entity was dropped.
    pub(super) fn retain(&mut self, keeps: impl Fn(Entity) -> bool) -> bool {
        let before = self.0.len();
        self.0.retain(|&entity, _| keeps(entity));
        self.0.len() < before
    }

    /// The zones that an entity is in, nested or not, with the world.
    pub(super) fn around(&self, entity: Entity) -> impl Iterator<Item = (Arc<str>, SharedTime)> {
        let within = self.0.get(&entity).into_iter().flatten();
        within.map(|(zone, since)| (zone.clone(), *since)).chain([(WORLD.into(), SharedTime::ZERO)])
    }

    /// The zones that any entity is in, some of them many times.
    pub(super) fn zones(&self) -> impl Iterator<Item = Arc<str>> {
        self.0.values().flat_map(|within| within.keys().cloned())
    }

    /// Whether an entity has been in one of an event's zones since `time`.
    pub(super) fn was_in(&self, entity: Entity, zones: &[String], time: SharedTime) -> bool {
        let entered = |zone: &String| self.0.get(&entity)?.get(zone.as_str()).copied();
        zones.is_empty() || zones.iter().filter_map(entered).any(|since| since <= time)
    }

    /// The entities that are in any zone.
    pub(super) fn entities(&self) -> impl Iterator<Item = Entity> {
        self.0.keys().copied()
    }
}
