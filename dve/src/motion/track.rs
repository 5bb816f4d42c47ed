//! A prediction: what some values were at one time, and how they were changing.

use bytes::Bytes;
use glam::{DQuat, DVec3, DVec4};
use palmier_overlay::{Malformed, SharedTime};
use smallvec::SmallVec;

use super::Pose;
use crate::limits::MAX_VALUES;

/// A curve bends for this many seconds and then goes straight on, since parabolas soon run away.
const BEND: f64 = 2.0;
/// The steps in a metre of position, in a unit of a quaternion, and in one of any other value.
pub(super) const STEPS: [f64; 3] = [1e3, 1e6, 1e6];

/// What observers should know of an entity.
#[derive(Clone, PartialEq)]
pub(crate) struct ReplicatedState {
    pub(crate) track: Track,
    pub(crate) state: Bytes,
}

/// A value, its rate a second and its acceleration.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Curve(pub(super) [f64; 3]);

impl Curve {
    /// The same curve as seen from `seconds` later.
    pub(super) fn after(self, seconds: f64) -> Self {
        Self([self.value(seconds), self.rate(seconds), self.0[2]])
    }

    pub(super) fn is_still(self) -> bool {
        self.0[1..] == [0.0; 2]
    }

    fn value(self, seconds: f64) -> f64 {
        let ([value, rate, acceleration], bent) = (self.0, seconds.min(BEND));
        value + rate * seconds + acceleration * bent * (seconds - bent / 2.0)
    }

    fn rate(self, seconds: f64) -> f64 {
        self.0[1] + self.0[2] * seconds.min(BEND)
    }
}

/// Its numbers are always those that the wire can carry, so owner and observer predict alike.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Track {
    /// On the shared clock, in whole milliseconds.
    pub(crate) at: SharedTime,
    /// How often the entity has teleported. Tracks that differ in it are not blended.
    pub(crate) jumps: u64,
    pub(crate) oriented: bool,
    /// The position, then a quaternion if it is oriented, then the other values.
    curves: SmallVec<[Curve; 3]>,
}

fn steps(curve: usize) -> f64 {
    STEPS[usize::from(curve >= 3)]
}

/// The seconds from one time to another, which may be earlier.
pub(crate) fn seconds(from: SharedTime, to: SharedTime) -> f64 {
    (to.as_micros() as f64 - from.as_micros() as f64) / 1e6
}

/// A time so many seconds later, or earlier.
pub(super) fn after(time: SharedTime, seconds: f64) -> SharedTime {
    SharedTime::from_micros(time.as_micros().saturating_add_signed((seconds * 1e6) as i64))
}

impl Track {
    pub(super) fn new(
        at: SharedTime,
        jumps: u64,
        oriented: bool,
        curves: impl Iterator<Item = Curve>,
    ) -> Self {
        let round = |(index, Curve(terms))| {
            Curve(terms.map(|term| (term * steps(index)).round() / steps(index)))
        };
        Self { at, jumps, oriented, curves: curves.enumerate().map(round).collect() }
    }

    /// Reads what [`Track::numbers`] wrote.
    pub(crate) fn from_numbers(
        numbers: &[i64],
        jumps: u64,
        oriented: bool,
        values: usize,
    ) -> Result<Self, Malformed> {
        let count = 3 + 4 * usize::from(oriented) + values.min(MAX_VALUES);
        if values > MAX_VALUES || numbers.len() > 1 + 3 * count {
            return Err(Malformed("a track has too many numbers"));
        }
        let number = |index: usize| numbers.get(index).copied().unwrap_or(0);
        let curve = |i| Curve([0, 1, 2].map(|term| number(1 + term * count + i) as f64 / steps(i)));
        let at = SharedTime::from_micros(number(0).unsigned_abs().saturating_mul(1000));
        Ok(Self { at, jumps, oriented, curves: (0..count).map(curve).collect() })
    }

    /// The time, then all values, all rates and all accelerations, without the zeros at the end.
    pub(crate) fn numbers(&self) -> Vec<i64> {
        let term = |term: usize| {
            let curves = self.curves.iter().enumerate();
            curves.map(move |(index, curve)| (curve.0[term] * steps(index)).round() as i64)
        };
        let millis = (self.at.as_micros() / 1000) as i64;
        trimmed([millis].into_iter().chain((0..3).flat_map(term)).collect())
    }

    pub(crate) fn position(&self, time: SharedTime) -> DVec3 {
        self.vector(time, Curve::value)
    }

    pub(crate) fn velocity(&self, time: SharedTime) -> DVec3 {
        self.vector(time, Curve::rate)
    }

    pub(crate) fn pose(&self, time: SharedTime) -> Pose {
        let (elapsed, [_, turn, values]) = (seconds(self.at, time), self.parts());
        let turn = turn.first_chunk().map(|turn| DVec4::from(turn.map(|it| it.value(elapsed))));
        Pose {
            position: self.position(time),
            orientation: turn.map(|turn| DQuat::from_vec4(turn.normalize_or(DVec4::W))),
            values: values.iter().map(|curve| curve.value(elapsed)).collect(),
        }
    }

    /// The curves of the position, of the orientation and of the other values.
    pub(super) fn parts(&self) -> [&[Curve]; 3] {
        let (position, rest) = self.curves.split_at(3);
        let (turn, values) = rest.split_at(4 * usize::from(self.oriented));
        [position, turn, values]
    }

    /// The position alone, going straight on from where it is at a time.
    pub(crate) fn straight_from(&self, time: SharedTime) -> Self {
        let time = SharedTime::from_micros(time.as_micros() / 1000 * 1000);
        let (position, velocity) = (self.position(time), self.velocity(time));
        let curves = (0..3).map(|axis| Curve([position[axis], velocity[axis], 0.0]));
        Self::new(time, self.jumps, false, curves)
    }

    /// The same values, at rest.
    pub(crate) fn halted(&self) -> Self {
        let curves = self.curves.iter().map(|curve| Curve([curve.0[0], 0.0, 0.0])).collect();
        Self { curves, ..*self }
    }

    /// At rest where it is at a time.
    pub(crate) fn halted_at(&self, time: SharedTime) -> Self {
        let curves = self.curves.iter().map(|curve| curve.after(seconds(self.at, time)));
        Self::new(self.at, self.jumps, self.oriented, curves).halted()
    }

    pub(crate) fn is_still(&self) -> bool {
        self.curves.iter().all(|curve| curve.is_still())
    }

    /// Whether the two predict the same. The time of a track at rest makes no difference.
    pub(crate) fn says_the_same(&self, other: &Self) -> bool {
        self == other || self.continues(other) && self.rests_with(other)
    }

    /// Whether the two have the same curves, and no teleport between them.
    pub(crate) fn continues(&self, other: &Self) -> bool {
        self.jumps == other.jumps && self.has_parts_of(other)
    }

    pub(crate) fn has_parts_of(&self, other: &Self) -> bool {
        (self.oriented, self.values()) == (other.oriented, other.values())
    }

    /// Whether both say that nothing moves, and agree on where it is.
    pub(crate) fn rests_with(&self, other: &Self) -> bool {
        self.is_still() && self.curves == other.curves
    }

    pub(crate) fn values(&self) -> usize {
        self.curves.len() - 3 - 4 * usize::from(self.oriented)
    }

    fn vector(&self, time: SharedTime, term: impl Fn(Curve, f64) -> f64) -> DVec3 {
        let (elapsed, curves) = (seconds(self.at, time), &self.curves[..3]);
        DVec3::new(term(curves[0], elapsed), term(curves[1], elapsed), term(curves[2], elapsed))
    }
}

fn trimmed(mut numbers: Vec<i64>) -> Vec<i64> {
    numbers.truncate(numbers.iter().rposition(|&number| number != 0).map_or(0, |last| last + 1));
    numbers
}
