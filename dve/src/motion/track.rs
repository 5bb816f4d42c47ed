//! A prediction: what some values were at one time, and how they were changing.

use glam::{DVec3, DVec4};
use palmier_overlay::{Malformed, SharedTime};
use smallvec::SmallVec;

use crate::limits::MAX_VALUES;

/// A curve bends for this many seconds and then goes straight on, since parabolas soon run away.
const BEND: f64 = 2.0;
/// The steps in a metre of position, and in a unit of anything else.
const POSITION_STEPS: f64 = 1e3;
const VALUE_STEPS: f64 = 1e6;

/// A position, then a quaternion if the track is oriented, then the other values.
pub(crate) type Pose = SmallVec<[f64; 3]>;

/// A value, its rate a second and its acceleration.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Curve(pub(super) [f64; 3]);

impl Curve {
    /// The same curve as seen from `seconds` later.
    pub(super) fn after(self, seconds: f64) -> Self {
        Self([self.value(seconds), self.rate(seconds), self.0[2]])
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
    /// In the order of a [`Pose`]. There are three at least.
    curves: SmallVec<[Curve; 3]>,
}

fn steps(curve: usize) -> f64 {
    if curve < 3 { POSITION_STEPS } else { VALUE_STEPS }
}

/// The seconds from one time to another, which may be earlier.
pub(crate) fn seconds(from: SharedTime, to: SharedTime) -> f64 {
    (to.as_micros() as f64 - from.as_micros() as f64) / 1e6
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
        let elapsed = seconds(self.at, time);
        let mut pose = Pose::from_buf(self.position(time).into());
        self.curves[3..].iter().for_each(|curve| pose.push(curve.value(elapsed)));
        pose
    }

    /// Takes a pose of this track apart: the position, the orientation and the other values.
    pub(crate) fn parts<'a>(&self, pose: &'a [f64]) -> (DVec3, Option<DVec4>, &'a [f64]) {
        let (position, rest) = pose.split_first_chunk().unwrap_or((&[0.0; 3], &[]));
        match rest.split_first_chunk().filter(|_| self.oriented) {
            Some((turn, values)) => {
                let turn = DVec4::from_array(*turn).normalize_or(DVec4::W);
                ((*position).into(), Some(turn), values)
            }
            None => ((*position).into(), None, rest),
        }
    }

    /// The same values, at rest.
    pub(crate) fn halted(&self) -> Self {
        let curves = self.curves.iter().map(|curve| Curve([curve.0[0], 0.0, 0.0])).collect();
        Self { curves, ..*self }
    }

    pub(crate) fn is_still(&self) -> bool {
        self.curves
            .iter()
            .all(|Curve([_, rate, acceleration])| *rate == 0.0 && *acceleration == 0.0)
    }

    /// Whether the two predict the same. The time of a track at rest makes no difference.
    pub(crate) fn says_the_same(&self, other: &Self) -> bool {
        self == other || self.continues(other) && self.rests_with(other)
    }

    /// Whether the two have the same curves, and no teleport between them.
    pub(super) fn continues(&self, other: &Self) -> bool {
        (self.jumps, self.oriented, self.values()) == (other.jumps, other.oriented, other.values())
    }

    /// Whether both say that nothing moves, and agree on where it is.
    pub(super) fn rests_with(&self, other: &Self) -> bool {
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

pub(super) fn trimmed(mut numbers: Vec<i64>) -> Vec<i64> {
    numbers.truncate(numbers.iter().rposition(|&number| number != 0).map_or(0, |last| last + 1));
    numbers
}
