//! What an event says and whom it is for, with the model's own conditions and geometry.

use glam::DVec3;
use palmier::{Condition, Field, Shape};
use serde::{Deserialize, Serialize};

use super::{InterestSpec, Moment};

pub(crate) const TOPICS: [&str; 2] = ["shout", "blast"];

/// The data of every event.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Payload {
    /// The index of a single event, or the version of a continuous one.
    pub(crate) number: usize,
    pub(crate) force: u8,
    pub(crate) team: u8,
}

/// An event or a step, as the model knows it.
#[derive(Debug, Clone)]
pub(crate) struct Scope {
    pub(crate) topic: &'static str,
    pub(crate) payload: Payload,
    /// None stands for the whole world.
    pub(crate) zones: Vec<String>,
    pub(crate) area: Vec<Shape>,
    pub(crate) at: Moment,
}

/// A condition, in terms that the model can read.
#[derive(Debug, Clone)]
pub(crate) enum Filter {
    Always,
    Team(u8),
    Weaker(u8),
    Not(Box<Filter>),
    Both(Box<[Filter; 2]>),
    Either(Box<[Filter; 2]>),
}

impl Filter {
    pub(super) fn holds(&self, payload: Payload) -> bool {
        match self {
            Self::Always => true,
            Self::Team(team) => payload.team == *team,
            Self::Weaker(force) => payload.force < *force,
            Self::Not(part) => !part.holds(payload),
            Self::Both(parts) => parts.iter().all(|part| part.holds(payload)),
            Self::Either(parts) => parts.iter().any(|part| part.holds(payload)),
        }
    }

    pub(crate) fn condition(&self) -> Condition {
        match self {
            Self::Always => Condition::always(),
            Self::Team(team) => Field::new("team").is(*team),
            Self::Weaker(force) => Field::new("force").below(*force),
            Self::Not(part) => !part.condition(),
            Self::Both(parts) => parts[0].condition().and(parts[1].condition()),
            Self::Either(parts) => parts[0].condition().or(parts[1].condition()),
        }
    }
}

pub(super) fn is_within(zone: &str, outer: &str) -> bool {
    zone.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// How far an area is from an interest around a place. Zero or less if they meet.
pub(super) fn gap(area: &[Shape], place: DVec3, interest: InterestSpec) -> f64 {
    let (half, radius) =
        if interest.round { (DVec3::ZERO, interest.reach.x) } else { (interest.reach, 0.0) };
    // From a box with this centre and these half sides.
    let distance = |centre: DVec3, extent: DVec3| {
        let beyond = (centre - place).abs() - half - extent;
        beyond.max(DVec3::ZERO).length() + beyond.max_element().min(0.0) - radius
    };
    let gap = |shape: &Shape| match *shape {
        Shape::Point(at) => distance(at.into(), DVec3::ZERO),
        Shape::Sphere(centre, radius) => distance(centre.into(), DVec3::ZERO) - radius,
        Shape::Cuboid(from, to) => {
            let (from, to) = (DVec3::from(from), DVec3::from(to));
            distance(from.midpoint(to), (to - from).abs() / 2.0)
        }
        Shape::Segment(from, to) => {
            minimum(|share| distance(DVec3::from(from).lerp(to.into(), share), DVec3::ZERO))
        }
        _ => f64::INFINITY,
    };
    area.iter().map(gap).fold(f64::INFINITY, f64::min)
}

/// The least value of a convex function between 0 and 1.
fn minimum(function: impl Fn(f64) -> f64) -> f64 {
    let (mut low, mut high) = (0.0, 1.0);
    for _ in 0..48 {
        let (left, right) = (low + (high - low) / 3.0, high - (high - low) / 3.0);
        if function(left) < function(right) { high = right } else { low = left }
    }
    function(low)
}
