//! The game's calls about events.

use std::sync::Arc;

use bytes::Bytes;
use palmier_overlay::{Overlay, Standing};

use super::Peer;
use crate::{
    Condition, Course, Entity, Error, EventCellStatus, Formula, Listener, Ticket,
    events::{Context, Events, Judging, NewCourse, NewEvent},
};

#[allow(missing_docs, reason = "`World` explains each")]
impl Peer {
    pub fn listen(
        &mut self,
        overlay: &mut Overlay,
        entity: Entity,
        topics: Vec<(Arc<str>, Condition)>,
    ) -> Result<Listener, Error> {
        self.ask_events(overlay, |events, cx| events.listeners.add(cx, entity, topics, None))
    }

    pub fn unlisten(&mut self, overlay: &mut Overlay, listener: Listener) {
        self.with_events(overlay, |events, _| events.listeners.remove(listener));
    }

    pub fn raise(&mut self, overlay: &mut Overlay, event: NewEvent) -> Result<(), Error> {
        self.ask_events(overlay, |events, cx| events.raise(cx, event))
    }

    /// With a zone to leave, it [changes zones](crate::World::change_zone).
    pub fn join_zone(
        &mut self,
        overlay: &mut Overlay,
        entity: Entity,
        leave: Option<&str>,
        zone: &str,
    ) -> Result<Ticket, Error> {
        self.request(overlay, |peer, overlay, ticket| {
            peer.rezone(overlay, entity, leave, Some((zone, ticket)))
        })
    }

    pub fn leave_zone(
        &mut self,
        overlay: &mut Overlay,
        entity: Entity,
        zone: &str,
    ) -> Result<(), Error> {
        self.rezone(overlay, entity, Some(zone), None)
    }

    pub fn zones(&self, entity: Entity) -> Vec<String> {
        let zones = self.entities.own(entity).into_iter().flat_map(|own| &own.zones);
        zones.map(|zone| zone.to_string()).collect()
    }

    pub fn zone_members(&mut self, overlay: &mut Overlay, zone: &str) -> Result<Ticket, Error> {
        self.request(overlay, |peer, overlay, ticket| {
            peer.ask_events(overlay, |it, cx| it.list_zone(cx, ticket, zone))
        })
    }

    pub fn add_formula<P>(
        &mut self,
        overlay: &mut Overlay,
        formula: &Formula<P>,
    ) -> Result<(), Error> {
        self.ask_events(overlay, |_, cx| formula.add(cx))
    }

    pub fn launch<P>(
        &mut self,
        overlay: &mut Overlay,
        formula: &Formula<P>,
        new: NewCourse,
    ) -> Result<(Course, Ticket), Error> {
        self.ask_events(overlay, |events, cx| {
            let ticket = cx.inbox.open()?;
            let course = events
                .launch(cx, ticket, (formula, new))
                .inspect_err(|_| cx.inbox.withdraw(ticket));
            Ok((course?, ticket))
        })
    }

    /// Without parameters, it [ends](crate::World::end_course) the event.
    pub fn amend_course(
        &mut self,
        overlay: &mut Overlay,
        course: Course,
        step: Option<u64>,
        parameters: Option<Bytes>,
    ) -> Result<Ticket, Error> {
        self.request(overlay, |peer, overlay, ticket| {
            peer.ask_events(overlay, |events, cx| {
                events.requests.amend(cx, ticket, (course, step), parameters, &mut events.runner)
            })
        })
    }

    pub fn delegate_steps(&mut self, overlay: &mut Overlay, delegate: bool) {
        self.with_events(overlay, |events, _| events.runner.delegates = delegate);
    }

    pub fn event_cells(&self) -> Vec<EventCellStatus> {
        self.events().map(|events| events.brokers.status()).unwrap_or_default()
    }

    /// An event in a gate may be one that waits for its cause.
    pub(crate) fn start_judging(&mut self) -> Option<Judging> {
        let holding = self.services.inbox.is_holding();
        self.events_mut().filter(|_| !holding)?.start_judging()
    }

    pub(crate) fn events_mut(&mut self) -> Option<&mut Events> {
        self.events.as_deref_mut().map(|(events, _)| events)
    }

    pub(crate) fn ask_events<R>(
        &mut self,
        overlay: &mut Overlay,
        action: impl FnOnce(&mut Events, &mut Context) -> Result<R, Error>,
    ) -> Result<R, Error> {
        self.call(overlay, |peer, overlay| match overlay.standing() {
            Standing::Leaving => Err(Error::Stopped),
            _ => peer.with_events(overlay, action),
        })
    }

    /// Changes an entity's zones, and notes them in the entity itself.
    fn rezone(
        &mut self,
        overlay: &mut Overlay,
        entity: Entity,
        leave: Option<&str>,
        join: Option<(&str, Ticket)>,
    ) -> Result<(), Error> {
        let zones =
            self.ask_events(overlay, |events, cx| events.change_zone(cx, entity, leave, join))?;
        self.play(overlay, |entities, cx| entities.set_zones(cx, entity, zones))
    }
}
