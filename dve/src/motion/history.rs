//! The owner's side of prediction: the game's samples, and the curves fitted to them.
//!
//! O'Connell has each observer fit a curve to the updates that it got. Here the owner fits it and
//! sends the curve, so that a lost update cannot make the two predict differently.

use std::{collections::VecDeque, time::Duration};

use glam::{DVec3, DVec4};
use palmier_overlay::SharedTime;
use smallvec::SmallVec;

use super::{
    Precision, Prediction, Track,
    track::{Curve, seconds},
};
use crate::limits::MAX_COORDINATE;

/// Samples further apart than this are separate steps, and say nothing about a velocity.
const RUN_GAP: Duration = Duration::from_millis(600);
/// Samples closer than this replace each other.
const INSTANT: Duration = Duration::from_millis(4);
/// A rate is measured over at least this long where it can be, against the jitter of frames.
const BASELINE: Duration = Duration::from_millis(80);
/// The same for each half of a parabola, which magnifies jitter more.
const ARC: Duration = Duration::from_millis(150);
/// A value is at rest when it has not changed for two and a half of its usual gaps, or this long.
const SOONEST_REST: Duration = Duration::from_millis(100);
/// A turn is predicted only while its rate changes by less than this share from one arc to the
/// next. A glance aside is over before a prediction of it could arrive, and would be overshot.
const STEADY: f64 = 0.3;
/// A last step of less than this share of the pace before it is a stop, which no parabola fits.
const BRAKED: f64 = 0.25;
/// A value that is this near to its next usual change, and has had none, may have stopped.
const JITTER: Duration = Duration::from_millis(2);
/// An entity that is not moved for this long has stood still, perhaps because its peer was paused.
const STANDSTILL: Duration = Duration::from_millis(200);

type Values = SmallVec<[f64; 4]>;

/// How long after its last change a value with this usual gap is known to rest.
fn patience(gap: Duration) -> Duration {
    (gap * 5 / 2).max(SOONEST_REST)
}

/// The recent samples of some values that change together, the latest last.
#[derive(Default)]
struct History(VecDeque<(SharedTime, Values)>);

impl History {
    fn latest(&self) -> &[f64] {
        self.0.back().map_or(&[], |(_, values)| values)
    }

    fn changed(&self) -> SharedTime {
        self.0.back().map_or(SharedTime::ZERO, |(time, _)| *time)
    }

    fn push(&mut self, now: SharedTime, values: &[f64]) {
        if values == self.latest() {
            return;
        }
        let now = SharedTime::from_micros(now.as_micros() / 1000 * 1000);
        if values.len() != self.latest().len() || now - self.changed() > RUN_GAP {
            self.0.clear();
        }
        let time = self.0.pop_back_if(|(time, _)| now - *time < INSTANT).map_or(now, |old| old.0);
        self.0.push_back((time, values.into()));
        while self.0.len() > 3 && time - self.0[1].0 > 3 * ARC {
            self.0.pop_front();
        }
    }

    /// Keeps the latest values alone, as if they had been set now.
    fn restart(&mut self, now: SharedTime) {
        let latest = Values::from(self.latest());
        self.0.clear();
        self.push(now, &latest);
    }

    /// The time between the last two changes, if they are of one run.
    fn gap(&self) -> Option<Duration> {
        self.0.iter().rev().nth(1).map(|(before, _)| self.changed() - *before)
    }

    /// The median of the last few such times, which a pause does not move.
    fn usual_gap(&self) -> Option<Duration> {
        let times = || self.0.iter().rev().map(|(time, _)| *time);
        let mut gaps =
            SmallVec::<[_; 3]>::from_iter(times().zip(times().skip(1)).take(3).map(|(a, b)| a - b));
        gaps.sort_unstable();
        gaps.get(gaps.len().saturating_sub(1) / 2).copied()
    }

    /// When the values count as resting, unless they change again.
    fn rests(&self) -> SharedTime {
        self.gap().map_or(SharedTime::ZERO, |gap| self.changed() + patience(gap))
    }

    /// Whether the values have changed at about one rate for two arcs.
    fn is_steady(&self) -> bool {
        let Some(second) = self.before(self.changed(), ARC) else { return false };
        let (Some(last), Some(third)) = (self.0.back(), self.before(second.0, ARC)) else {
            return false;
        };
        let rate = |(from, old): &(_, Values), (to, new): &(_, Values)| {
            (DVec4::from_slice(new) - DVec4::from_slice(old)) / seconds(*from, *to)
        };
        let (earlier, later) = (rate(third, second), rate(second, last));
        second.0 - third.0 >= ARC && earlier.distance(later) <= STEADY * later.length()
    }

    fn has_braked(&self) -> bool {
        let pace = |span| {
            let (time, old) = self.before(self.changed(), span)?;
            let steps = old.iter().zip(self.latest()).map(|(old, new)| (new - old).abs());
            Some(steps.sum::<f64>() / seconds(*time, self.changed()))
        };
        pace(INSTANT) < pace(ARC).map(|pace| BRAKED * pace)
    }

    /// The latest sample that is `span` older than `time`, or else the oldest, if it is older.
    fn before(&self, time: SharedTime, span: Duration) -> Option<&(SharedTime, Values)> {
        let old = self.0.iter().rfind(|(other, _)| *other + span <= time);
        old.or(self.0.front().filter(|(other, _)| *other < time))
    }

    /// The curves through the latest sample, as seen from `at`.
    fn fit(
        &self,
        prediction: Prediction,
        now: SharedTime,
        at: SharedTime,
    ) -> impl Iterator<Item = Curve> {
        let (last, moving) = (self.changed(), now < self.rests());
        let curved = prediction == Prediction::Fitted && !self.has_braked();
        let second = match prediction {
            Prediction::Linear if moving => self.before(last, BASELINE),
            Prediction::Fitted if moving => self.before(last, if curved { ARC } else { INSTANT }),
            _ => None,
        };
        // One that has missed its turn while another part has changed is not carried on.
        let overdue = self.gap().is_some_and(|gap| last + gap <= at + JITTER);
        let ahead = if overdue { 0.0 } else { seconds(last, at) };
        let third = second.filter(|_| curved).and_then(|(time, _)| self.before(*time, ARC));
        self.latest().iter().enumerate().map(move |(index, &value)| {
            let Some((t1, second)) = second else { return Curve([value, 0.0, 0.0]) };
            // Newton's divided differences.
            let slope = (value - second[index]) / seconds(*t1, last);
            let bend = third.map_or(0.0, |(t2, third)| {
                (slope - (second[index] - third[index]) / seconds(*t2, *t1)) / seconds(*t2, last)
            });
            Curve([value, slope + bend * seconds(*t1, last), 2.0 * bend]).after(ahead)
        })
    }
}

/// All that the game has said of one entity's motion. Its times are on the shared clock.
#[derive(Default)]
pub(crate) struct Mover {
    position: History,
    orientation: History,
    values: History,
    jumps: u64,
    /// Where it last stood still, and until when.
    stood: (DVec3, SharedTime),
}

impl Mover {
    pub(crate) fn new(now: SharedTime, position: DVec3) -> Self {
        let mut mover = Self::default();
        mover.move_to(now, position);
        mover
    }

    /// Goes on from another peer's track, as if the game had moved the entity along it.
    pub(crate) fn resume(track: &Track, now: SharedTime) -> Self {
        let mut mover = Self { jumps: track.jumps, ..Self::default() };
        for ago in [6, 3, 2, 1, 0].map(|thirds| ARC * thirds / 3) {
            let time = SharedTime::ZERO + (now - SharedTime::ZERO).saturating_sub(ago);
            let pose = track.pose(time);
            let edge = DVec3::splat(MAX_COORDINATE);
            mover.move_to(time, pose.position.clamp(-edge, edge));
            pose.orientation.inspect(|&turn| mover.turn_to(time, turn.into()));
            mover.set_values(time, &pose.values);
        }
        mover
    }

    /// Where the game last put it.
    pub(crate) fn position(&self) -> DVec3 {
        self.position.latest().first_chunk().map_or(DVec3::ZERO, |&at| at.into())
    }

    /// When the game last moved it.
    pub(crate) fn moved(&self) -> SharedTime {
        self.position.changed()
    }

    /// Where it was at a time within its last standstill, if it has moved on since.
    pub(crate) fn stood_at(&self, time: SharedTime) -> Option<DVec3> {
        (time < self.stood.1).then_some(self.stood.0)
    }

    pub(crate) fn move_to(&mut self, now: SharedTime, position: DVec3) {
        self.note_standstill(now, position);
        self.position.push(now, &position.to_array());
    }

    pub(crate) fn teleport(&mut self, now: SharedTime, position: DVec3) {
        self.jumps = self.jumps.saturating_add(1);
        self.note_standstill(now, position);
        self.position = History::default();
        self.orientation.restart(now);
        self.values.restart(now);
        self.move_to(now, position);
    }

    fn note_standstill(&mut self, now: SharedTime, next: DVec3) {
        let stood = !self.position.0.is_empty() && self.moved() + STANDSTILL < now;
        if stood && next != self.position() {
            self.stood = (self.position(), now);
        }
    }

    pub(crate) fn turn_to(&mut self, now: SharedTime, turn: DVec4) {
        // A quaternion and its negative are one orientation. The nearer keeps the curve smooth.
        let before = self.orientation.latest().first_chunk().map(|&turn| DVec4::from_array(turn));
        let flipped = before.is_some_and(|before| before.dot(turn) < 0.0);
        self.orientation.push(now, &(if flipped { -turn } else { turn }).to_array());
    }

    /// Turns it at once, so that no spin is predicted from the change.
    pub(crate) fn reorient(&mut self, now: SharedTime, turn: DVec4) {
        self.turn_to(now, turn);
        self.orientation.restart(now);
    }

    pub(crate) fn set_values(&mut self, now: SharedTime, values: &[f64]) {
        self.values.push(now, values);
    }

    /// The next time at which something comes to rest, unless it changes again.
    pub(crate) fn next_rest(&self, now: SharedTime) -> SharedTime {
        let rests = self.parts().map(History::rests).into_iter();
        rests.filter(|&time| now < time).min().unwrap_or(SharedTime::NEVER)
    }

    /// The longest that it may take to notice a change in the motion: the time between two frames,
    /// and the time until a rest is known.
    pub(crate) fn reaction(&self) -> (Duration, Duration) {
        let frame = self.parts().into_iter().find_map(History::usual_gap).unwrap_or_default();
        (frame, patience(frame))
    }

    pub(crate) fn track(&self, prediction: Prediction, now: SharedTime) -> Track {
        let at = self.parts().map(History::changed).into_iter().max().unwrap_or(now);
        let spins = prediction != Prediction::Hold && self.orientation.is_steady();
        let turning = if spins { Prediction::Linear } else { Prediction::Hold };
        let curves = (self.position.fit(prediction, now, at))
            .chain(self.orientation.fit(turning, now, at))
            .chain(self.values.fit(prediction, now, at));
        Track::new(at, self.jumps, !self.orientation.0.is_empty(), curves)
    }

    /// By first-order dead reckoning.
    pub(crate) fn velocity(&self, now: SharedTime) -> DVec3 {
        let curves = self.position.fit(Prediction::Linear, now, self.moved());
        DVec3::from_slice(&SmallVec::<[f64; 3]>::from_iter(curves.map(|curve| curve.0[1])))
    }

    /// The position alone, at no more than `top_speed`, and with a velocity in whole steps.
    pub(crate) fn coarse_track(
        &self,
        now: SharedTime,
        top_speed: f64,
        precision: Precision,
    ) -> Track {
        let (velocity, step) =
            (self.velocity(now).clamp_length_max(top_speed), precision.velocity_step());
        let velocity = (velocity / step).round() * step;
        let curve = |axis: usize| Curve([self.position()[axis], velocity[axis], 0.0]);
        Track::new(self.moved(), self.jumps, false, (0..3).map(curve))
    }

    fn parts(&self) -> [&History; 3] {
        [&self.position, &self.orientation, &self.values]
    }
}
