//! The game's calls about events, and the checks on them.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Map, SharedTime};
use palmier_proto::events as wire;

use super::{
    Context, Events, Gate,
    listeners::Listening,
    raised,
    raised::Raised,
    zones::{WORLD, check_name, lineage},
};
use crate::{
    Condition, Course, Entity, Error, Formula, Listener, Occurrence, Shape, Ticket,
    limits::MAX_COURSE_AGE, motion::seconds,
};

/// The most topics of one listener, and the most formulas that a peer knows.
const MAX_TOPICS: usize = 256;
const MAX_FORMULAS: usize = 4096;

/// An event that is to be raised. [`Raise`](crate::Raise) explains its fields.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct NewEvent {
    pub topic: Arc<str>,
    /// As MessagePack.
    pub data: Bytes,
    pub by: Option<Entity>,
    pub zones: Vec<String>,
    pub area: Vec<Shape>,
    pub everywhere: bool,
    pub deadline: Option<Duration>,
}

/// A continuous event that is to be launched. [`Launch`](crate::Launch) explains its fields.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct NewCourse {
    /// As MessagePack.
    pub parameters: Bytes,
    pub every: Duration,
    pub starting: Option<SharedTime>,
    pub steps: Option<u64>,
    pub maximum_area: bool,
}

impl Events {
    pub(crate) fn listen(
        &mut self,
        cx: &mut Context,
        entity: Entity,
        named: Vec<(Arc<str>, Condition)>,
        gate: Option<Box<Gate>>,
    ) -> Result<Listener, Error> {
        Error::check_size("the number of a listener's topics", named.len(), MAX_TOPICS)?;
        let mut topics = Map::default();
        for (topic, condition) in named {
            let condition = topics.swap_remove(&topic).into_iter().fold(condition, Condition::or);
            Error::check_name(&topic).and(condition.check())?;
            topics.insert(topic, condition);
        }
        let since = if cx.has_joined() { cx.clock() } else { SharedTime::ZERO };
        self.listeners.add(cx, Listening { entity, topics, gate, since })
    }

    pub(crate) fn raise(&mut self, cx: &mut Context, new: NewEvent) -> Result<(), Error> {
        let NewEvent { topic, data, by, mut zones, area, everywhere, deadline } = new;
        check_joined(cx)?;
        if let Some(entity) = by {
            cx.shared.entities.own(entity).ok_or(Error::NoSuchEntity)?;
            zones.extend(self.listeners.memberships.joined(entity).map(|it| it.to_string()));
        }
        let (from, time) = (cx.me(), cx.clock());
        let deadline = deadline.map(|lifetime| time + lifetime);
        let mut event = Occurrence { topic, from, time, deadline, zones, area, step: None, data };
        raised::check(&event)?;
        if event.zones.is_empty() && event.area.is_empty() && !everywhere {
            return Err(Error::NoScope);
        }
        event.zones = if everywhere { Vec::new() } else { outermost(event.zones) };
        if !self.allowance.has_room(event.time) || cx.inbox.is_flooded() {
            return Err(Error::Busy);
        }
        let raised = Arc::new(Raised::new(cx, event));
        if raised.event.area.is_empty() {
            self.zones.raise(cx, &raised)?;
        } else {
            // Every listener is in the world's tree, which therefore knows what nobody wants.
            self.zones.visit(cx, WORLD)?;
            self.areas.raise(cx, &self.zones, raised.clone());
        }
        self.allowance.spend(&raised);
        raised.is_new_at(cx, cx.me());
        self.listeners.deliver(cx, &raised.event);
        self.losses.watch(raised);
        Ok(())
    }

    /// Takes an entity out of one zone and into another, and returns its zones.
    pub(crate) fn change_zone(
        &mut self,
        cx: &mut Context,
        entity: Entity,
        leave: Option<&str>,
        join: Option<(&str, Ticket)>,
    ) -> Result<Vec<Arc<str>>, Error> {
        let zone = join.map(|(zone, _)| zone);
        leave.into_iter().chain(zone).try_for_each(check_name)?;
        cx.shared.entities.own(entity).ok_or(Error::NoSuchEntity)?;
        zone.map_or(Ok(()), |zone| self.zones.enter(cx, zone))?;
        self.listeners.changed = true;
        self.listeners.memberships.change(cx.clock(), entity, (leave, zone))?;
        join.inspect(|&(zone, ticket)| self.zones.confirm(cx, ticket, zone));
        Ok(self.listeners.memberships.joined(entity).cloned().collect())
    }

    /// Puts an entity in the zones that it has brought, and in no others.
    pub(crate) fn restore_zones(&mut self, cx: &Context, entity: Entity) {
        let zones = cx.shared.entities.own(entity).into_iter().flat_map(|own| &own.zones);
        let zones = zones.filter(|zone| check_name(zone).is_ok()).cloned().collect();
        self.listeners.memberships.set(cx.clock(), entity, zones);
        self.listeners.changed = true;
    }

    pub(crate) fn list_zone(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        zone: &str,
    ) -> Result<(), Error> {
        check_name(zone).and(check_joined(cx)).and_then(|()| self.zones.list(cx, ticket, zone))
    }

    pub(crate) fn add_formula<P>(
        cx: &mut Context,
        Formula { rule, .. }: &Formula<P>,
    ) -> Result<(), Error> {
        Error::check_name(&rule.name).and(Error::check_name(&rule.topic))?;
        let formulas = &mut cx.shared.formulas;
        let count = formulas.len() + usize::from(!formulas.contains_key(&rule.name));
        Error::check_size("the number of formulas", count, MAX_FORMULAS)?;
        formulas.insert(rule.name.clone(), rule.clone());
        Ok(())
    }

    pub(crate) fn launch<P>(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        formula: &Formula<P>,
        new: NewCourse,
    ) -> Result<Course, Error> {
        let NewCourse { parameters, every, starting, steps, maximum_area } = new;
        check_joined(cx)?;
        let (start, day) = (starting.unwrap_or(cx.clock()), MAX_COURSE_AGE.as_secs_f64());
        Error::check_number("the seconds until the start", seconds(cx.clock(), start), -day, day)?;
        if !cx.shared.formulas.contains_key(formula.name()) {
            Self::add_formula(cx, formula)?;
        }
        let (start, interval) =
            (start.as_micros(), every.as_micros().try_into().unwrap_or(u64::MAX));
        let launch =
            wire::Launch { parameters, start, interval, steps, maximum_area, ..<_>::default() };
        let runner = (!self.areas.reporter.weak).then_some(&mut self.runner);
        self.step.set(cx.now());
        self.requests.launch(cx, ticket, (&formula.rule, launch), runner)
    }

    pub(crate) fn amend(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        from: (Course, Option<u64>),
        parameters: Option<Bytes>,
    ) -> Result<(), Error> {
        check_joined(cx).and_then(|()| self.requests.amend(cx, ticket, from, parameters))
    }

    pub(crate) fn delegate_steps(&mut self, delegate: bool) {
        self.areas.reporter.weak = delegate;
    }
}

/// What is stamped with the shared time needs that to have begun.
fn check_joined(cx: &Context) -> Result<(), Error> {
    cx.has_joined().then_some(()).ok_or(Error::NotJoined)
}

/// An event for a zone reaches those within it anyway.
fn outermost(mut zones: Vec<String>) -> Vec<String> {
    zones.sort_unstable();
    zones.into_iter().fold(Vec::new(), |mut kept, zone| {
        let covered = lineage(&zone).any(|outer| kept.iter().any(|it: &String| it == outer));
        kept.extend((!covered).then_some(zone));
        kept
    })
}
