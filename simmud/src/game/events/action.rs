//! What a user sets off: objects that cross the square from west to east, and their effects.

use glam::DVec3;
use palmier::{Formula, Shape, Topic};
use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::SIDE;
use crate::random::Random;

/// An object's places, from its start to its goal 236 m further east.
pub(crate) const STEPS: u8 = 119;
const START: f64 = 10.0;
/// The metres in a step, at 20 m/s.
const STRIDE: f64 = 2.0;
const LANES: u8 = 10;
const EFFECT_RADIUS: f64 = 10.0;

/// The data of an event: its action's number, the step, and which of the step's events it is.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ActionEvent(pub(crate) u64, pub(crate) u8, pub(crate) u8);

impl ActionEvent {
    pub(crate) fn topic() -> Topic<Self> {
        Topic::new("action")
    }
}

/// A move, which has no radius, or an effect.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Spot {
    pub(crate) centre: DVec3,
    pub(crate) radius: f64,
}

impl Spot {
    pub(crate) fn shape(self) -> Shape {
        let centre = self.centre.to_array();
        if self.radius > 0.0 { Shape::sphere(centre, self.radius) } else { Shape::point(centre) }
    }
}

/// All that it takes to compute an action.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Action {
    pub(crate) number: u64,
    kind: u8,
    lane: u8,
}

impl Action {
    pub(crate) fn draw(number: u64, kind: u8, random: &mut Random) -> Self {
        Self { number, kind, lane: random.random_range(0..LANES) }
    }

    pub(crate) fn formula() -> Formula<Self> {
        Formula::new("crossing", &ActionEvent::topic(), |action: &Self, step| {
            let step = u8::try_from(step).unwrap_or(u8::MAX);
            (action.spots(step).map(Spot::shape).collect(), ActionEvent(action.number, step, 0))
        })
    }

    /// The moves and effects of a step. Each lane is the middle of a tenth of the square.
    pub(crate) fn spots(self, step: u8) -> impl Iterator<Item = Spot> {
        let has_effect = self.kind > 2 || self.kind == 2 && step == STEPS - 1;
        let x = START + STRIDE * f64::from(step);
        (0..LANES).filter(move |&lane| self.kind == 4 || lane == self.lane).flat_map(move |lane| {
            let centre = DVec3::new(x, (f64::from(lane) + 0.5) * SIDE / f64::from(LANES), 0.0);
            let radii = [0.0].into_iter().chain(has_effect.then_some(EFFECT_RADIUS));
            radii.map(move |radius| Spot { centre, radius })
        })
    }
}
