//! Where a listener hears: its area of interest, as a cell predicts it and as it has been.

use std::{collections::VecDeque, time::Duration};

use glam::DVec3;
use palmier_overlay::{Malformed, SharedTime};
use palmier_proto::events as wire;

use crate::{
    Entity, Layer, Occurrence, Shape,
    events::{Context, TICK, memory::MEMORY},
    motion::seconds,
    space::{Bounds, Cell},
};

/// A subscription is reported anew when it is off by this share of its reach, and at least by these
/// metres.
const TOLERANCE: f64 = 0.015;
const LEAST_TOLERANCE: f64 = 1.0;
/// A report is believed for this long before it was made, since that is how late it may come.
pub(super) const HINDSIGHT: Duration = Duration::from_millis(500);
/// A moving listener hears further by what it covers in these seconds, the time between two frames
/// of a slow game.
const LENIENCE: f64 = 0.15;
/// A longer time between two ticks means that the peer was paused.
const STALL: Duration = TICK.saturating_mul(2);

/// All within `radius` of a box that moves in a straight line.
#[derive(Debug, Clone, Copy)]
pub(crate) struct AreaSubscription {
    /// Only its own peer knows this. To a cell, it is the cell's.
    pub(super) layer: Layer,
    core: Bounds,
    radius: f64,
    velocity: DVec3,
    at: SharedTime,
    /// The times of the events that it stands for.
    from: SharedTime,
    until: SharedTime,
}

impl AreaSubscription {
    pub(super) fn fixed(core: Bounds) -> Self {
        let (at, from, until) = (SharedTime::ZERO, SharedTime::ZERO, SharedTime::NEVER);
        Self { layer: Layer::MAIN, core, radius: 0.0, velocity: DVec3::ZERO, at, from, until }
    }

    /// That of an entity at this moment, if it has an interest.
    pub(super) fn of(cx: &Context, entity: Entity) -> Option<Self> {
        let (own, at) = (cx.shared.entities.own(entity)?, cx.clock());
        let ((half, radius), velocity) = (own.interest?.hull(), own.velocity(at));
        let core = Bounds::point(own.mover.position()).widened(half);
        Some(Self {
            layer: own.layer,
            core,
            radius,
            velocity,
            at,
            from: at - HINDSIGHT,
            until: SharedTime::NEVER,
        })
    }

    /// That of an entity at a time when its peer was paused. The game may have moved it since.
    fn in_pause(cx: &Context, entity: Entity, time: SharedTime) -> Option<Self> {
        let (present, own) = (Self::of(cx, entity)?, cx.shared.entities.own(entity)?);
        let Some(stood) = own.mover.stood_at(time) else { return Some(present) };
        let core = Bounds::point(stood).widened(own.interest?.hull().0);
        Some(Self { core, velocity: DVec3::ZERO, ..present })
    }

    /// Whether its listener is still there.
    pub(super) fn is_current(&self) -> bool {
        self.until == SharedTime::NEVER
    }

    /// Whether its listener was there by a time, and could hear into a cell.
    pub(super) fn has_met(&self, cell: Cell, by: SharedTime) -> bool {
        self.from <= by
            && self.layer == cell.layer()
            && self.bounds(Duration::ZERO).distance_to(cell.bounds()) == 0.0
    }

    pub(super) fn reach(&self) -> f64 {
        (self.core.max - self.core.min).max_element() / 2.0 + self.radius
    }

    /// All that it may hear until it has gone on for `ahead`.
    pub(super) fn bounds(&self, ahead: Duration) -> Bounds {
        self.core.union(self.core_at(self.at + ahead)).grown(self.radius + self.tolerance())
    }

    /// Whether this one, which was reported, is still close enough to the truth.
    pub(super) fn predicts(&self, truth: &Self) -> bool {
        let (core, grown) = (self.core_at(truth.at), (truth.radius - self.radius).abs());
        let off = core.min.distance(truth.core.min).max(core.max.distance(truth.core.max));
        off + grown <= self.tolerance()
    }

    pub(super) fn may_meet(&self, area: &[Shape], time: SharedTime) -> bool {
        (self.from..=self.until).contains(&time)
            && area.iter().any(|shape| shape.is_within(self.radius, self.core_at(time)))
    }

    pub(super) fn decode(wire: &wire::AreaSubscription, at: SharedTime) -> Result<Self, Malformed> {
        let finite = wire.numbers.iter().chain([&wire.radius]).all(|number| number.is_finite());
        let (([min, max, velocity], []), true) = (wire.numbers.as_chunks(), finite) else {
            return Err(Malformed("it is not an area subscription"));
        };
        let core = Bounds::between((*min).into(), (*max).into());
        let from = SharedTime::from_micros(wire.from);
        let until = wire.until.map_or(SharedTime::NEVER, SharedTime::from_micros);
        Ok(Self {
            layer: Layer::MAIN,
            core,
            radius: wire.radius,
            velocity: (*velocity).into(),
            at,
            from,
            until,
        })
    }

    /// With the tolerance, so that the cell need not know it.
    pub(super) fn encode(&self) -> wire::AreaSubscription {
        let numbers =
            [self.core.min, self.core.max, self.velocity].map(|it| it.to_array()).concat();
        let (from, until) = (self.from.as_micros(), self.until.as_micros());
        let until = (!self.is_current()).then_some(until);
        wire::AreaSubscription { numbers, radius: self.radius + self.tolerance(), from, until }
    }

    fn core_at(&self, time: SharedTime) -> Bounds {
        let way = self.velocity * seconds(self.at, time);
        Bounds { min: self.core.min + way, max: self.core.max + way }
    }

    /// Whether the listener has walked from an earlier subscription to this one, and not jumped.
    fn follows(&self, earlier: &Self) -> bool {
        let way = self.speed().max(earlier.speed()) * HINDSIGHT.as_secs_f64() + self.tolerance();
        self.layer == earlier.layer
            && self.reach() <= earlier.reach() + self.tolerance()
            && self.core.min.distance(earlier.core.min) <= way
    }

    fn speed(&self) -> f64 {
        self.velocity.length()
    }

    fn tolerance(&self) -> f64 {
        (TOLERANCE * self.reach()).max(LEAST_TOLERANCE)
    }
}

/// Where an entity has lately been, so that an event which comes late is judged by its own time.
#[derive(Default)]
pub(crate) struct Trail {
    samples: VecDeque<(SharedTime, Option<AreaSubscription>)>,
    /// When the entity was last looked at.
    looked: SharedTime,
}

impl Trail {
    pub(super) fn latest(&self) -> Option<&AreaSubscription> {
        self.samples.back()?.1.as_ref()
    }

    pub(crate) fn extend(&mut self, cx: &Context, entity: Entity) {
        let now = cx.clock();
        let looked = std::mem::replace(&mut self.looked, now);
        if !self.samples.is_empty() && looked + STALL < now {
            self.push(looked + TICK, AreaSubscription::in_pause(cx, entity, looked + STALL));
        }
        self.push(now, AreaSubscription::of(cx, entity));
        while self.samples.get(1).is_some_and(|(next, _)| *next + MEMORY < now) {
            self.samples.pop_front();
        }
    }

    fn push(&mut self, since: SharedTime, subscription: Option<AreaSubscription>) {
        let look = |it: &AreaSubscription| (it.layer, it.core, it.radius, it.velocity);
        let subscription =
            subscription.map(|it| AreaSubscription { from: since - HINDSIGHT, ..it });
        match self.samples.back_mut() {
            Some((_, last)) if last.as_ref().map(look) == subscription.as_ref().map(look) => {
                last.iter_mut().for_each(|last| last.at = self.looked);
            }
            _ => self.samples.push_back((since, subscription)),
        }
    }

    /// Where it was before, for events that come late: one box for each walk or rest.
    pub(super) fn past(&self) -> Vec<AreaSubscription> {
        let (mut past, mut walks) = (Vec::<AreaSubscription>::new(), false);
        // A report makes good its last moments, which must not be matched against a whole walk.
        let resting = self.latest().filter(|latest| latest.speed() == 0.0);
        let is_recent = |end| resting.is_some_and(|latest| latest.from - HINDSIGHT < end);
        for ((_, subscription), (end, next)) in self.samples.iter().zip(self.samples.iter().skip(1))
        {
            let Some(subscription) = subscription else { continue };
            let new = AreaSubscription { velocity: DVec3::ZERO, until: *end, ..*subscription };
            match past.last_mut().filter(|last| walks && is_recent(last.until) == is_recent(*end)) {
                Some(last) => {
                    (last.core, last.until) = (last.core.union(new.core), *end);
                    last.radius = last.radius.max(new.radius);
                }
                None => past.push(new),
            }
            walks = next.is_some_and(|next| next.follows(subscription));
        }
        // The latest of a walk reaches back by itself, and more exactly.
        let walker = self.latest().filter(|latest| walks && latest.speed() > 0.0);
        if let Some((latest, last)) = walker.zip(past.last_mut()) {
            last.until = latest.from;
            past.extend(self.bend(latest));
        }
        past
    }

    /// A box for its way before it came onto the course of `latest`, in the time that that covers.
    fn bend(&self, latest: &AreaSubscription) -> Option<AreaSubscription> {
        let spans = self.samples.iter().zip(self.samples.iter().skip(1)).rev();
        let recent = spans.take_while(|(_, (end, _))| latest.from < *end);
        let astray = recent.filter_map(|(&(start, subscription), &(until, _))| {
            let (it, at) =
                (subscription.filter(|it| it.layer == latest.layer)?, latest.from.max(start));
            let then = AreaSubscription { core: it.core_at(at), at, from: at, until, ..it };
            let core = then.core.union(it.core_at(until));
            let way = AreaSubscription { core, velocity: DVec3::ZERO, ..then };
            (!latest.predicts(&then)).then_some(way)
        });
        astray.reduce(|later, it| {
            let (core, radius) = (it.core.union(later.core), it.radius.max(later.radius));
            AreaSubscription { core, radius, until: later.until, ..it }
        })
    }

    /// Whether the entity met an event's area just before it, or just after.
    pub(crate) fn meets(&self, cx: &Context, entity: Entity, event: &Occurrence) -> bool {
        let meets = |subscription: &AreaSubscription| {
            let radius = subscription.radius + LENIENCE * subscription.speed();
            subscription.layer == event.layer
                && event.area.iter().any(|shape| shape.is_within(radius, subscription.core))
        };
        let meets_now = || AreaSubscription::of(cx, entity).as_ref().is_some_and(meets);
        if !self.samples.is_empty() && self.looked + STALL < event.time {
            return AreaSubscription::in_pause(cx, entity, event.time).as_ref().is_some_and(meets);
        }
        let next = self.samples.partition_point(|(time, _)| *time <= event.time);
        if next.checked_sub(1).and_then(|last| self.samples[last].1.as_ref()).is_some_and(meets) {
            return true;
        }
        let soon = event.time + 2 * TICK;
        match self.samples.get(next) {
            Some((time, subscription)) => *time <= soon && subscription.as_ref().is_some_and(meets),
            None => cx.clock() <= soon && meets_now(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_covers_the_whole_way_of_a_listener_that_starts_turns_and_stops() {
        let courses = [DVec3::ZERO, DVec3::X, DVec3::Y, -DVec3::Y, DVec3::ZERO];
        let (mut trail, mut way, mut place) = (Trail::default(), Vec::new(), DVec3::ZERO);
        for (tick, velocity) in (10..).zip(courses.into_iter().flat_map(|it| [it * 20.0; 10])) {
            let at = SharedTime::ZERO + TICK * tick;
            place += velocity * TICK.as_secs_f64();
            way.push((at, place));
            trail.looked = at;
            let fixed = AreaSubscription::fixed(Bounds::point(place));
            trail.push(at, Some(AreaSubscription { velocity, at, ..fixed }));
            let report = [trail.past(), vec![*trail.latest().unwrap()]].concat();
            for &(time, place) in &way {
                let area = [Shape::sphere(place.to_array(), LEAST_TOLERANCE)];
                assert!(report.iter().any(|it| it.may_meet(&area, time)), "{place} at {tick}");
            }
        }
    }
}
