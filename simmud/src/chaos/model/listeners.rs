//! Where each listening entity was, in which zones and with which listeners, and so what it may
//! hear and what it must.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use glam::DVec3;
use palmier::{Entity, Listener, Time, ZoneMember};

use super::{
    EntitySpec, Filter, Incarnation, InterestSpec, Moment, Scope, Timeline,
    scope::{gap, is_within},
    timeline::covers,
    views::EXACT,
};

/// Clocks differ, so a listener or a zone may count from this long before the call.
const EARLY: Duration = Duration::from_millis(100);
/// An area is matched against where a listener was within this long of the event's time.
const SAMPLING: Duration = Duration::from_millis(200);
/// A moving listener hears further by what it covers in these seconds.
const LENIENCE: f64 = 0.15;
/// An entity may be taken to move for this long after its last step.
const COASTING: Duration = Duration::from_secs(1);
/// No speed is measured over less than this.
const INSTANT: Duration = Duration::from_millis(4);

/// A listener, on all peers.
pub(crate) type ListenerId = (Incarnation, Listener);

#[derive(Debug)]
struct Pose {
    since: Moment,
    position: DVec3,
    interest: Option<InterestSpec>,
    /// The speed of the step that led here.
    speed: f64,
}

struct Membership {
    zone: &'static str,
    during: Range<Moment>,
    /// When `InZone` came.
    confirmed: Time,
}

struct History {
    spec: EntitySpec,
    poses: Vec<Pose>,
    zones: Vec<Membership>,
}

struct Subscription {
    entity: Entity,
    topics: Vec<(&'static str, Filter)>,
    during: Range<Moment>,
}

#[derive(Default)]
pub(crate) struct Listeners {
    entities: BTreeMap<Entity, History>,
    all: BTreeMap<ListenerId, Subscription>,
    /// The members in all lists that were checked.
    pub(crate) members: u64,
}

fn real(span: &Range<Moment>) -> Range<Time> {
    span.start.real..span.end.real
}

fn is_open(span: &Range<Moment>) -> bool {
    span.end.real == Time::NEVER
}

fn close(span: &mut Range<Moment>, now: Moment) {
    if is_open(span) {
        span.end = now;
    }
}

impl Pose {
    fn gap(&self, event: &Scope) -> f64 {
        self.interest.map_or(f64::INFINITY, |it| gap(&event.area, self.position, it))
    }
}

impl History {
    /// Those that it had at any time of a span, by one of the two clocks.
    fn poses<T: Ord>(&self, during: Range<T>, clock: impl Fn(Moment) -> T) -> &[Pose] {
        let after = |time| self.poses.partition_point(|pose| clock(pose.since) <= time);
        &self.poses[after(during.start).saturating_sub(1)..after(during.end)]
    }

    fn memberships(&self, zones: &[String]) -> impl Iterator<Item = &Range<Moment>> {
        let fits = |it: &&Membership| zones.iter().any(|zone| is_within(it.zone, zone));
        self.zones.iter().filter(fits).map(|it| &it.during)
    }

    fn may_meet(&self, event: &Scope) -> bool {
        let time = event.at.shared;
        let poses = |before| self.poses(time - before..time + SAMPLING, |it| it.shared).iter();
        let moving = poses(COASTING).filter(|pose| time - COASTING <= pose.since.shared);
        let speed = moving.map(|pose| pose.speed).fold(0.0, f64::max);
        poses(SAMPLING).any(|pose| pose.gap(event) <= LENIENCE * speed + EXACT)
    }

    fn surely_meets(&self, event: &Scope) -> bool {
        let Moment { real, shared } = event.at;
        let by_real = self.poses(real - SAMPLING..real + SAMPLING, |it| it.real);
        let by_shared = self.poses(shared - SAMPLING..shared + SAMPLING, |it| it.shared);
        by_real.iter().chain(by_shared).all(|pose| pose.gap(event) < -EXACT)
    }
}

impl Subscription {
    fn wants(&self, event: &Scope) -> bool {
        self.topics.iter().any(|(topic, when)| *topic == event.topic && when.holds(event.payload))
    }
}

impl Listeners {
    /// Notes where an entity is now, and the speed at which it has come there.
    pub(crate) fn observe(&mut self, entity: Entity, spec: &EntitySpec, now: Moment, speed: f64) {
        let new = || History { spec: spec.clone(), poses: Vec::new(), zones: Vec::new() };
        let poses = &mut self.entities.entry(entity).or_insert_with(new).poses;
        let (position, interest) = (spec.position, spec.sight);
        if poses.last().is_none_or(|last| (last.position, last.interest) != (position, interest)) {
            // The first step after a teleport is as long as any, and may follow it within a frame.
            let after_jump = poses.last().filter(|last| last.speed == 0.0 && speed > 0.0);
            let pace = |last: &Pose| {
                last.position.distance(position)
                    / (now.real - last.since.real).max(INSTANT).as_secs_f64()
            };
            let speed = after_jump.map_or(speed, pace).max(speed);
            poses.push(Pose { since: now, position, interest, speed });
        }
    }

    pub(crate) fn despawn(&mut self, entity: Entity, now: Moment) {
        let zones = self.entities.get_mut(&entity).into_iter().flat_map(|it| &mut it.zones);
        zones.for_each(|it| close(&mut it.during, now));
        let listeners = self.all.values_mut().filter(|it| it.entity == entity);
        listeners.for_each(|it| close(&mut it.during, now));
    }

    pub(crate) fn listen(
        &mut self,
        id: ListenerId,
        entity: Entity,
        topics: Vec<(&'static str, Filter)>,
        now: Moment,
    ) {
        self.all.insert(id, Subscription { entity, topics, during: now..Moment::NEVER });
    }

    pub(crate) fn unlisten(&mut self, id: ListenerId, now: Moment) {
        self.all.entry(id).and_modify(|it| close(&mut it.during, now));
    }

    /// The listeners that an entity has now.
    pub(crate) fn of(&self, entity: Entity) -> Vec<Listener> {
        let open = self.all.iter().filter(|(_, it)| it.entity == entity && is_open(&it.during));
        open.map(|((_, listener), _)| *listener).collect()
    }

    /// The zones that an entity is in now.
    pub(crate) fn zones(&self, entity: Entity) -> Vec<&'static str> {
        let zones = self.entities.get(&entity).into_iter().flat_map(|it| &it.zones);
        zones.filter(|it| is_open(&it.during)).map(|it| it.zone).collect()
    }

    pub(crate) fn join_zone(&mut self, entity: Entity, zone: &'static str, now: Moment) {
        let new = Membership { zone, during: now..Moment::NEVER, confirmed: Time::NEVER };
        self.entities.entry(entity).and_modify(|it| it.zones.push(new));
    }

    /// Takes the answer to the request that was made at `asked`.
    pub(crate) fn confirm_zone(&mut self, entity: Entity, asked: Time, now: Time) {
        let zones = self.entities.get_mut(&entity).into_iter().flat_map(|it| &mut it.zones);
        zones.filter(|it| it.during.start.real == asked).for_each(|it| it.confirmed = now);
    }

    pub(crate) fn leave_zone(&mut self, entity: Entity, zone: &str, now: Moment) {
        let zones = self.entities.get_mut(&entity).into_iter().flat_map(|it| &mut it.zones);
        zones.filter(|it| it.zone == zone).for_each(|it| close(&mut it.during, now));
    }

    /// The entities that listen now.
    pub(crate) fn listening(&self) -> BTreeSet<Entity> {
        self.all.values().filter(|it| is_open(&it.during)).map(|it| it.entity).collect()
    }

    pub(super) fn start(&self, id: ListenerId) -> Time {
        self.all[&id].during.start.real
    }

    pub(super) fn has_listened(&self, run: Incarnation, during: &Range<Time>) -> bool {
        let own = self.all.iter().filter(|((owner, _), _)| *owner == run);
        covers(own.map(|(_, it)| real(&it.during)), during)
    }

    /// Fails unless an event may be for a listener.
    pub(super) fn check_heard(&self, id: ListenerId, entity: Entity, event: &Scope) -> Result<()> {
        let listener = self.all.get(&id).filter(|it| it.entity == entity && is_open(&it.during));
        let listener = listener.context("there is no such listener")?;
        let (history, time) = (&self.entities[&entity], event.at.shared);
        ensure!(listener.during.start.shared <= time + EARLY, "it is older than the listener");
        ensure!(listener.wants(event), "it fails the listener's constraint");
        let zones = || history.memberships(&event.zones);
        let was_in = zones().any(|it| it.start.shared <= time + EARLY && time <= it.end.shared);
        ensure!(event.zones.is_empty() || was_in && zones().any(is_open), "it is for other zones");
        let poses = || history.poses(time - COASTING..time + COASTING, |it| it.shared);
        let meets = event.area.is_empty() || history.may_meet(event);
        ensure!(meets, "its area is elsewhere, for {event:?} and {:?}", poses());
        Ok(())
    }

    /// The listeners that an event is surely for, and that stay in its zones until a time.
    pub(super) fn audience(
        &self,
        timeline: &Timeline,
        event: &Scope,
        until: Time,
    ) -> impl Iterator<Item = ListenerId> {
        let during = event.at.real..until;
        let began = |span: &Range<Moment>| span.start.shared <= event.at.shared + EARLY;
        let is_due = move |((run, _), listener): &(&ListenerId, &Subscription)| {
            let history = &self.entities[&listener.entity];
            let stays_in = |zone| {
                let spans = || history.memberships(std::slice::from_ref(zone));
                spans().any(|it| began(it) && real(it).contains(&during.start))
                    && covers(spans().map(real), &during)
            };
            listener.wants(event)
                && timeline.is_present(*run, &during)
                && began(&listener.during)
                && timeline.had_joined(*run, event.at.shared + EARLY)
                && covers([real(&listener.during)].into_iter(), &during)
                && (event.zones.is_empty() || event.zones.iter().any(stays_in))
                && (event.area.is_empty() || history.surely_meets(event))
        };
        self.all.iter().filter(is_due).map(|(&id, _)| id)
    }

    /// Every member in a list must have been in the zone while the list was made.
    pub(crate) fn check_members(
        &mut self,
        zone: &str,
        asked: Time,
        members: &[ZoneMember],
    ) -> Result<()> {
        for member in members {
            let history = self.entities.get(&member.entity);
            let History { spec, zones, .. } = history.context("a zone lists an unknown entity")?;
            let named =
                spec.owner == member.owner && spec.name.as_deref() == member.name.as_deref();
            ensure!(named, "{zone} lists {spec} under another name or owner");
            let fits = |it: &Membership| it.zone == &*member.zone && asked <= it.during.end.real;
            let was_in = is_within(&member.zone, zone) && zones.iter().any(fits);
            ensure!(was_in, "{zone} lists {spec}, which is not in {}", member.zone);
        }
        let distinct: BTreeSet<_> = members.iter().collect();
        ensure!(distinct.len() == members.len(), "{zone} lists a member twice");
        self.members += members.len() as u64;
        Ok(())
    }

    /// A list must have all whose entry was confirmed before it was asked for, and who are still in.
    pub(crate) fn check_all_members(
        &self,
        timeline: &Timeline,
        (zone, during): (&str, &Range<Time>),
        members: &[ZoneMember],
    ) -> Result<()> {
        for (&entity, History { spec, zones, .. }) in &self.entities {
            for it in zones.iter().filter(|it| is_open(&it.during) && is_within(it.zone, zone)) {
                let confirmed = it.confirmed < during.start || timeline.is_in_round(during.start);
                let listed =
                    |member: &ZoneMember| (member.entity, &*member.zone) == (entity, it.zone);
                let due = confirmed && timeline.is_present(spec.run, during);
                ensure!(!due || members.iter().any(listed), "the list of {zone} lacks {spec}");
            }
        }
        Ok(())
    }

    /// A listener and where it was at a time, for a violation's message.
    pub(super) fn describe(&self, id: ListenerId, time: Time) -> String {
        let history = &self.entities[&self.all[&id].entity];
        let pose = history.poses(time..time, |it| it.real).first();
        let place = pose.and_then(|it| Some((it.position, it.interest?.reach.x)));
        let (position, reach) = place.unwrap_or_default();
        format!("{:?} of {}, at {position:.0} with a reach of {reach},", id.1, id.0)
    }
}

#[cfg(test)]
mod tests {
    use palmier::{
        Interest, Settings, Shape, Topic,
        sim::{Delays, Simulation},
    };

    use super::*;
    use crate::chaos::model::{Payload, TOPICS};

    #[test]
    fn an_event_outside_a_listeners_scope_is_caught() {
        let (_, world) = Simulation::new(1, Delays::uniform()).start(&Settings::default(), &[]);
        let entity = world.watch(Interest::sphere(10.0), [0.0, 0.0]).unwrap();
        let listener = world.listen(entity, &Topic::<Payload>::new(TOPICS[0])).start().unwrap();
        let (run, mut listeners) = (Incarnation { peer: 0, serial: 0 }, Listeners::default());
        let at = |seconds: u64| {
            Moment::default().at(palmier::SharedTime::from_micros(seconds * 1_000_000))
        };
        let (reach, (smallest, with, without, nearest, coarse)) =
            (DVec3::splat(10.0), Default::default());
        let sight =
            Some(InterestSpec { reach, round: true, smallest, with, without, nearest, coarse });
        let (name, position, size, stated_speed, attributes, state) = Default::default();
        let owner = world.id();
        let spec =
            EntitySpec { run, owner, name, position, size, stated_speed, attributes, state, sight };
        listeners.observe(entity, &spec, at(1), 0.0);
        listeners.join_zone(entity, "keep/hall", at(1));
        listeners.listen((run, listener), entity, vec![(TOPICS[0], Filter::Team(1))], at(1));

        let payload = Payload { number: 0, force: 0, team: 1 };
        let (zones, area) = (vec!["keep".into()], vec![Shape::segment([-20.0, 9.9], [50.0, 9.9])]);
        let right = Scope { topic: TOPICS[0], payload, zones, area, at: at(2) };
        let check = |event: &Scope| listeners.check_heard((run, listener), entity, event);
        check(&right).unwrap();
        for (event, violation) in [
            (Scope { at: at(0), ..right.clone() }, "older than the listener"),
            (Scope { topic: TOPICS[1], ..right.clone() }, "constraint"),
            (Scope { payload: Payload { team: 2, ..payload }, ..right.clone() }, "constraint"),
            (Scope { zones: vec!["keep/hall/vault".into()], ..right.clone() }, "other zones"),
            (Scope { area: vec![Shape::point([7.1, 7.1])], ..right.clone() }, "elsewhere"),
        ] {
            assert!(check(&event).unwrap_err().to_string().contains(violation), "{event:?}");
        }
    }
}
