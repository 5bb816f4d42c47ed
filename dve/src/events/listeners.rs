//! This peer's listeners, and the exact match of an event against them.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use palmier_overlay::{Map, SharedTime};

use super::{
    Context, areas::Trail, demand::Demand, gate::Gate, memberships::Memberships, value::Fields,
};
use crate::{Condition, Entity, Error, Event, Listener, Occurrence, limits::MAX_LISTENERS};

/// Clocks differ, so a listener also gets what was raised this long before it began.
const SLACK: Duration = Duration::from_millis(100);
/// The most topics of one listener.
const MAX_TOPICS: usize = 256;

struct Listening {
    entity: Entity,
    topics: Map<Arc<str>, Condition>,
    gate: Option<Box<Gate>>,
    since: SharedTime,
}

impl Listening {
    /// Whether an event is for this listener, if its area meets the entity's interest.
    fn wants(&self, memberships: &Memberships, event: &Occurrence, fields: &Fields) -> bool {
        let latest = event.time + SLACK;
        self.since <= latest
            && memberships.was_in(self.entity, &event.zones, latest)
            && self.topics.get(&event.topic).is_some_and(|when| when.0.holds(fields))
    }
}

/// A gate that is taken out of its listener, so that the game's judges can run without the lock.
pub(crate) struct Judging {
    listener: Listener,
    entity: Entity,
    gate: Gate,
    now: SharedTime,
}

impl Judging {
    /// The next event that the gate lets through.
    pub(crate) fn next(&mut self) -> Option<Event> {
        let (listener, entity) = (self.listener, self.entity);
        Some(Event::Heard { listener, entity, occurrence: self.gate.next(self.now)? })
    }
}

#[derive(Default)]
pub(crate) struct Listeners {
    all: Map<Listener, Listening>,
    by_topic: Map<Arc<str>, BTreeSet<Listener>>,
    /// Where each listening entity has lately been.
    trails: Map<Entity, Trail>,
    pub(super) memberships: Memberships,
    /// The listeners whose gates have something to ask.
    ready: BTreeSet<Listener>,
    /// Whether what is wanted in some zone has changed.
    pub(super) changed: bool,
}

impl Listeners {
    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty() && self.memberships.is_empty()
    }

    pub(crate) fn add(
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
        cx.shared.entities.own(entity).ok_or(Error::NoSuchEntity)?;
        Error::check_size("the number of listeners", self.all.len() + 1, MAX_LISTENERS)?;
        let listener = Listener(cx.inbox.number().0);
        for topic in topics.keys() {
            self.by_topic.entry(topic.clone()).or_default().insert(listener);
        }
        self.trails.entry(entity).or_default();
        let since = if cx.has_joined() { cx.clock() } else { SharedTime::ZERO };
        self.all.insert(listener, Listening { entity, topics, gate, since });
        self.changed = true;
        Ok(listener)
    }

    /// Whether a listener goes on, and is still in one of an event's zones.
    pub(crate) fn is_open_to(&self, listener: Listener, event: &Occurrence) -> bool {
        let is_in =
            |it: &Listening| self.memberships.was_in(it.entity, &event.zones, event.time + SLACK);
        self.all.get(&listener).is_some_and(is_in)
    }

    pub(crate) fn remove(&mut self, listener: Listener) {
        let Some(old) = self.all.swap_remove(&listener) else { return };
        for topic in old.topics.keys() {
            let others = self.by_topic.entry(topic.clone()).or_default();
            if others.remove(&listener) && others.is_empty() {
                self.by_topic.swap_remove(topic);
            }
        }
        self.ready.remove(&listener);
        self.changed = true;
    }

    /// Those that began before the shared clock did, begin now.
    pub(super) fn on_joined(&mut self, now: SharedTime) {
        for listening in self.all.values_mut().filter(|it| it.since == SharedTime::ZERO) {
            listening.since = now;
        }
        self.changed = true;
    }

    pub(super) fn set_zones(&mut self, now: SharedTime, entity: Entity, zones: &[Arc<str>]) {
        self.memberships.set(now, entity, zones);
        self.changed = true;
    }

    pub(super) fn trails(&self) -> impl Iterator<Item = (Entity, &Trail)> {
        self.trails.iter().map(|(&entity, trail)| (entity, trail))
    }

    /// What is wanted in each zone in which this peer has an entity.
    pub(super) fn demands(&self) -> Map<Arc<str>, Demand> {
        let mut zones: Map<_, _> =
            self.memberships.zones().map(|zone| (zone, Demand::default())).collect();
        for listening in self.all.values() {
            for (zone, entered) in self.memberships.around(listening.entity) {
                let demand = zones.entry(zone).or_default();
                listening.topics.iter().for_each(|(topic, when)| demand.add(topic, &when.0));
                demand.since = demand.since.min(listening.since.max(entered) - SLACK);
            }
        }
        zones
    }

    /// Whether an event is for any listener, its area aside.
    pub(super) fn want(&self, event: &Occurrence) -> bool {
        let fields = Fields::of(&event.data);
        let listeners = self.by_topic.get(&event.topic).into_iter().flatten();
        listeners
            .filter_map(|it| self.all.get(it))
            .any(|it| it.wants(&self.memberships, event, &fields))
    }

    /// Hands an event to each listener that it concerns. Returns whether there is any.
    pub(super) fn deliver(&mut self, cx: &mut Context, event: &Arc<Occurrence>) -> bool {
        let (fields, mut heard) = (Fields::of(&event.data), false);
        for &listener in self.by_topic.get(&event.topic).into_iter().flatten() {
            let Some(listening) = self.all.get_mut(&listener) else { continue };
            let entity = listening.entity;
            let touches = |trail: &Trail| trail.meets(cx, entity, event);
            let concerned = listening.wants(&self.memberships, event, &fields)
                && cx.shared.entities.own(entity).is_some()
                && (event.area.is_empty() || self.trails.get(&entity).is_some_and(touches));
            if concerned && !heard && event.from != cx.me() {
                cx.inbox.expect(event.from, event.cause.as_deref().copied());
            }
            heard |= concerned;
            match &mut listening.gate {
                _ if !concerned => {}
                None => cx.inbox.push(Event::Heard { listener, entity, occurrence: event.clone() }),
                Some(gate) => {
                    cx.inbox.dropped += u64::from(!gate.push(event.clone()));
                    self.ready.insert(listener);
                }
            }
        }
        heard
    }

    pub(super) fn is_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The next gate that has something to ask.
    pub(super) fn start_judging(&mut self, now: SharedTime) -> Option<Judging> {
        std::iter::from_fn(|| self.ready.pop_first()).find_map(|listener| {
            let Listening { entity, gate, .. } = self.all.get_mut(&listener)?;
            Some(Judging { listener, entity: *entity, gate: gate.as_mut()?.lend()?, now })
        })
    }

    /// `passed` says that the gate has let an event through, and so may have more.
    pub(crate) fn end_judging(&mut self, Judging { listener, gate, .. }: Judging, passed: bool) {
        let place = self.all.get_mut(&listener).and_then(|it| it.gate.as_mut());
        if place.is_some_and(|place| place.take_back(gate) || passed) {
            self.ready.insert(listener);
        }
    }

    /// Follows the entities, and forgets those that are despawned or handed over.
    pub(super) fn tend(&mut self, cx: &Context) {
        let mut gone = Vec::new();
        for (&listener, listening) in &mut self.all {
            if !cx.shared.entities.may_keep(listening.entity) {
                gone.push(listener);
            } else if listening.gate.as_mut().is_some_and(|gate| gate.retry()) {
                self.ready.insert(listener);
            }
        }
        gone.into_iter().for_each(|listener| self.remove(listener));
        self.changed |= self.memberships.retain(|entity| cx.shared.entities.may_keep(entity));
        if self.changed {
            let listening: BTreeSet<_> = self.all.values().map(|it| it.entity).collect();
            self.trails.retain(|entity, _| listening.contains(entity));
        }
        self.trails.iter_mut().for_each(|(&entity, trail)| trail.extend(cx, entity));
    }
}
