//! The owner's side of prediction: the game's samples, and the curves fitted to them.
//!
//! O'Connell has each observer fit a curve to the updates that it got. Here the owner fits it and
//! sends the curve, so that a lost update cannot make the two predict differently.

use std::{collections::VecDeque, time::Duration};

use glam::{DVec3, DVec4};
use palmier_overlay::SharedTime;
use smallvec::SmallVec;

use super::{
    Prediction, Track,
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
/// An entity that is not moved for this long has stood still, perhaps because its peer was paused.
const STANDSTILL: Duration = Duration::from_millis(200);

type Values = SmallVec<[f64; 4]>;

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

    /// When the values count as resting, unless they change again.
    fn rests(&self) -> SharedTime {
        match self.0.iter().rev().nth(1) {
            Some((before, _)) => {
                self.changed() + ((self.changed() - *before) * 5 / 2).max(SOONEST_REST)
            }
            None => SharedTime::ZERO,
        }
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
        let second = match prediction {
            Prediction::Linear if moving => self.before(last, BASELINE),
            Prediction::Fitted if moving => self.before(last, ARC),
            _ => None,
        };
        let curved = second.filter(|_| prediction == Prediction::Fitted);
        let third = curved.and_then(|(time, _)| self.before(*time, ARC));
        self.latest().iter().enumerate().map(move |(index, &value)| {
            let Some((t1, second)) = second else { return Curve([value, 0.0, 0.0]) };
            // Newton's divided differences.
            let slope = (value - second[index]) / seconds(*t1, last);
            let bend = third.map_or(0.0, |(t2, third)| {
                (slope - (second[index] - third[index]) / seconds(*t2, *t1)) / seconds(*t2, last)
            });
            Curve([value, slope + bend * seconds(*t1, last), 2.0 * bend]).after(seconds(last, at))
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
        for ago in [2 * ARC, ARC, Duration::ZERO] {
            let time = SharedTime::ZERO + (now - SharedTime::ZERO).saturating_sub(ago);
            let pose = track.pose(time);
            let (position, turn, values) = track.parts(&pose);
            let edge = DVec3::splat(MAX_COORDINATE);
            mover.move_to(time, position.clamp(-edge, edge));
            turn.inspect(|&turn| mover.turn_to(time, turn));
            mover.set_values(time, values);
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

    pub(crate) fn set_values(&mut self, now: SharedTime, values: &[f64]) {
        self.values.push(now, values);
    }

    /// The next time at which something comes to rest, unless it changes again.
    pub(crate) fn next_rest(&self, now: SharedTime) -> SharedTime {
        let rests = self.parts().map(History::rests).into_iter();
        rests.filter(|&time| now < time).min().unwrap_or(SharedTime::NEVER)
    }

    pub(crate) fn track(&self, prediction: Prediction, now: SharedTime) -> Track {
        let at = self.parts().map(History::changed).into_iter().max().unwrap_or(now);
        let curves = self.parts().into_iter().flat_map(|part| part.fit(prediction, now, at));
        Track::new(at, self.jumps, !self.orientation.0.is_empty(), curves)
    }

    /// The position alone, by first-order dead reckoning, at no more than `top_speed`.
    pub(crate) fn coarse_track(&self, now: SharedTime, top_speed: f64) -> Track {
        let at = self.moved();
        let rates = self.position.fit(Prediction::Linear, now, at).map(|curve| curve.0[1]);
        let rates: SmallVec<[f64; 3]> = rates.collect();
        let velocity = DVec3::from_slice(&rates).clamp_length_max(top_speed);
        let curve = |axis: usize| Curve([self.position()[axis], velocity[axis], 0.0]);
        Track::new(at, self.jumps, false, (0..3).map(curve))
    }

    fn parts(&self) -> [&History; 3] {
        [&self.position, &self.orientation, &self.values]
    }
}
