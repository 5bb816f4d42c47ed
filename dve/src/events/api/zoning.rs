//! Joining, leaving and listing zones.

use super::check_joined;
use crate::{
    Entity, Error, Ticket, World,
    events::{Context, Events, zones::check_name},
};

impl World {
    /// Puts one of this peer's entities or observers in a zone, beside any that it is in. Zones nest
    /// by their names: `"castle/cellar"` is within `"castle"`, and so hears what is raised there.
    ///
    /// It hears what is raised from this moment on. The request ends in
    /// [`Outcome::InZone`](crate::Outcome::InZone) once others can list it.
    pub fn join_zone(&self, entity: Entity, zone: &str) -> Result<Ticket, Error> {
        self.request_of_events(|events, cx, ticket| {
            events.change_zone(cx, entity, (None, Some(zone)))?;
            events.zones.confirm(cx, ticket, zone);
            Ok(())
        })
    }

    /// Takes an entity out of one zone and into another. It misses nothing of the zones around both.
    pub fn change_zone(&self, entity: Entity, from: &str, to: &str) -> Result<Ticket, Error> {
        self.request_of_events(|events, cx, ticket| {
            events.change_zone(cx, entity, (Some(from), Some(to)))?;
            events.zones.confirm(cx, ticket, to);
            Ok(())
        })
    }

    /// Takes an entity out of a zone, if it has joined that.
    pub fn leave_zone(&self, entity: Entity, zone: &str) -> Result<(), Error> {
        self.events(|events, cx| events.change_zone(cx, entity, (Some(zone), None)))
    }

    /// The zones that one of this peer's entities has joined.
    pub fn zones(&self, entity: Entity) -> Vec<String> {
        let joined = |events: &Events| {
            events.listeners.memberships.joined(entity).map(|zone| zone.to_string()).collect()
        };
        self.handle.read(|core, _| core.events().map(joined).unwrap_or_default())
    }

    /// Lists the entities in a zone and in those within it, from anywhere. It ends in
    /// [`Outcome::ZoneMembers`](crate::Outcome::ZoneMembers).
    pub fn zone_members(&self, zone: &str) -> Result<Ticket, Error> {
        check_name(zone)?;
        self.request_of_events(|events, cx, ticket| {
            check_joined(cx).and_then(|()| events.zones.list(cx, ticket, zone))
        })
    }
}

impl Events {
    fn change_zone(
        &mut self,
        cx: &mut Context,
        entity: Entity,
        (leave, join): (Option<&str>, Option<&str>),
    ) -> Result<(), Error> {
        leave.into_iter().chain(join).try_for_each(check_name)?;
        cx.tiers.own(entity).ok_or(Error::NoSuchEntity)?;
        join.map_or(Ok(()), |zone| self.zones.enter(cx, zone))?;
        self.listeners.changed = true;
        self.listeners.memberships.change(cx.clock(), entity, (leave, join))
    }
}
