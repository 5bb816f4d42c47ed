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
    /// [`Outcome::InZone`](crate::Outcome::InZone) once others can list it. An entity keeps its
    /// zones when it is handed over or adopted.
    pub fn join_zone(&self, entity: Entity, zone: &str) -> Result<Ticket, Error> {
        self.enter_zone(entity, None, zone)
    }

    /// Takes an entity out of one zone and into another. It misses nothing of the zones around both.
    pub fn change_zone(&self, entity: Entity, from: &str, to: &str) -> Result<Ticket, Error> {
        self.enter_zone(entity, Some(from), to)
    }

    /// Takes an entity out of a zone, if it has joined that.
    pub fn leave_zone(&self, entity: Entity, zone: &str) -> Result<(), Error> {
        self.rezone(entity, |events, cx| events.change_zone(cx, entity, (Some(zone), None)))
    }

    /// The zones that one of this peer's entities has joined.
    pub fn zones(&self, entity: Entity) -> Vec<String> {
        self.handle.read(|core, _| {
            let zones = core.tiers.own(entity).into_iter().flat_map(|own| &own.zones);
            zones.map(|zone| zone.to_string()).collect()
        })
    }

    /// Lists the entities in a zone and in those within it, from anywhere. It ends in
    /// [`Outcome::ZoneMembers`](crate::Outcome::ZoneMembers).
    pub fn zone_members(&self, zone: &str) -> Result<Ticket, Error> {
        check_name(zone)?;
        self.request_of_events(|events, cx, ticket| {
            check_joined(cx).and_then(|()| events.zones.list(cx, ticket, zone))
        })
    }

    fn enter_zone(&self, entity: Entity, from: Option<&str>, to: &str) -> Result<Ticket, Error> {
        self.rezone(entity, |events, cx| {
            let ticket = cx.request()?;
            events.change_zone(cx, entity, (from, Some(to)))?;
            events.zones.confirm(cx, ticket, to);
            Ok(ticket)
        })
    }

    /// Changes an entity's zones, and notes them in the entity itself.
    fn rezone<R>(
        &self,
        entity: Entity,
        change: impl FnOnce(&mut Events, &mut Context) -> Result<R, Error>,
    ) -> Result<R, Error> {
        self.handle.with(|core, overlay| {
            let (result, zones) = core.ask_events(overlay, |events, cx| {
                let result = change(events, cx)?;
                Ok((result, events.listeners.memberships.joined(entity).cloned().collect()))
            })?;
            core.ask_tiers(overlay, |tiers, cx| {
                tiers.revise(cx, entity, |it, _| it.zones = zones)
            })?;
            Ok(result)
        })
    }
}

impl Events {
    /// Puts an entity in the zones that it has brought, and in no others.
    pub(crate) fn restore_zones(&mut self, cx: &Context, entity: Entity) {
        let zones = cx.tiers.own(entity).into_iter().flat_map(|own| &own.zones);
        let zones = zones.filter(|zone| check_name(zone).is_ok()).cloned().collect();
        self.listeners.memberships.set(cx.clock(), entity, zones);
        self.listeners.changed = true;
    }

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
