//! The shapes of which areas of effect are made.

use glam::DVec3;
use palmier_overlay::Malformed;
use palmier_proto::events::{self as wire, shape::Kind};

use super::{Bounds, Position, locate};
use crate::{
    Error,
    limits::{MAX_COORDINATE, MAX_SHAPES},
};

/// A part of an event's area of effect, in metres.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Shape {
    /// One place.
    Point([f64; 3]),
    /// The straight line between two ends.
    Segment([f64; 3], [f64; 3]),
    /// All within a radius of a centre.
    Sphere([f64; 3], f64),
    /// The box along the axes between two opposite corners.
    Cuboid([f64; 3], [f64; 3]),
}

impl Shape {
    /// One place.
    pub fn point(at: impl Position) -> Self {
        Self::Point(at.to_3d())
    }

    /// The straight line between two ends.
    pub fn segment(from: impl Position, to: impl Position) -> Self {
        Self::Segment(from.to_3d(), to.to_3d())
    }

    /// All within `radius` of a centre.
    pub fn sphere(centre: impl Position, radius: f64) -> Self {
        Self::Sphere(centre.to_3d(), radius)
    }

    /// The box along the axes between two opposite corners.
    pub fn cuboid(corner: impl Position, opposite: impl Position) -> Self {
        Self::Cuboid(corner.to_3d(), opposite.to_3d())
    }

    pub(crate) fn check_area(area: &[Self]) -> Result<(), Error> {
        Error::check_size("the number of shapes", area.len(), MAX_SHAPES)?;
        area.iter().try_for_each(|shape| {
            let (from, to, radius) = shape.parts();
            locate(from.to_array()).and(locate(to.to_array()))?;
            Error::check_number("a radius", radius, 0.0, 4.0 * MAX_COORDINATE)
        })
    }

    pub(crate) fn decode_area(area: &[wire::Shape]) -> Result<Vec<Self>, Malformed> {
        let decode = |shape: &wire::Shape| match (shape.kind.try_into().ok()?, &shape.numbers[..]) {
            (Kind::Point, &[x, y, z]) => Some(Self::Point([x, y, z])),
            (Kind::Segment, &[x, y, z, u, v, w]) => Some(Self::Segment([x, y, z], [u, v, w])),
            (Kind::Sphere, &[x, y, z, radius]) => Some(Self::Sphere([x, y, z], radius)),
            (Kind::Cuboid, &[x, y, z, u, v, w]) => Some(Self::Cuboid([x, y, z], [u, v, w])),
            _ => None,
        };
        let area: Option<Vec<Self>> = area.iter().map(decode).collect();
        area.filter(|area| Self::check_area(area).is_ok()).ok_or(Malformed("it is not an area"))
    }

    pub(crate) fn encode(&self) -> wire::Shape {
        let (kind, numbers) = match *self {
            Self::Point(at) => (Kind::Point, at.into()),
            Self::Segment(from, to) => (Kind::Segment, [from, to].concat()),
            Self::Sphere([x, y, z], radius) => (Kind::Sphere, vec![x, y, z, radius]),
            Self::Cuboid(from, to) => (Kind::Cuboid, [from, to].concat()),
        };
        wire::Shape { kind: kind.into(), numbers }
    }

    pub(crate) fn centre(&self) -> DVec3 {
        let (from, to, _) = self.parts();
        from.midpoint(to)
    }

    pub(crate) fn bounds(&self) -> Bounds {
        let (from, to, radius) = self.parts();
        Bounds::between(from, to).grown(radius)
    }

    /// Whether it comes within `reach` of a box.
    pub(crate) fn is_within(&self, reach: f64, of: Bounds) -> bool {
        let (from, to, radius) = self.parts();
        let distance = match self {
            Self::Segment(..) => of.distance_to_segment(from, to),
            _ => of.distance_to(Bounds::between(from, to)),
        };
        distance <= reach + radius
    }

    fn parts(&self) -> (DVec3, DVec3, f64) {
        match *self {
            Self::Point(at) => (at.into(), at.into(), 0.0),
            Self::Sphere(centre, radius) => (centre.into(), centre.into(), radius),
            Self::Segment(from, to) | Self::Cuboid(from, to) => (from.into(), to.into(), 0.0),
        }
    }
}
