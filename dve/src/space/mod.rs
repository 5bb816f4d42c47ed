//! Geometry: positions, boxes, shapes and the cells of the octree.

mod bounds;
mod cell;
mod layer;
mod shape;

use glam::DVec3;

pub(crate) use self::{
    bounds::Bounds,
    cell::{Cell, Face},
};
pub use self::{layer::Layer, shape::Shape};
use crate::{Error, limits::MAX_COORDINATE};

/// A place in metres, in two or three dimensions. Any axis may be up. A missing third is 0.
pub trait Position: Copy {
    /// The same place in three dimensions.
    fn to_3d(self) -> [f64; 3];
}

impl<T: Copy + Into<f64>> Position for [T; 2] {
    fn to_3d(self) -> [f64; 3] {
        [self[0].into(), self[1].into(), 0.0]
    }
}

impl<T: Copy + Into<f64>> Position for [T; 3] {
    fn to_3d(self) -> [f64; 3] {
        self.map(Into::into)
    }
}

/// Checks that a position is in the world.
pub(crate) fn locate(position: impl Position) -> Result<DVec3, Error> {
    let position = position.to_3d();
    let within =
        |&at: &f64| Error::check_number("a coordinate", at, -MAX_COORDINATE, MAX_COORDINATE);
    position.iter().try_for_each(within).map(|()| position.into())
}

/// A length as the wire carries it.
pub(crate) fn millimetres(metres: f64) -> i64 {
    (metres * 1000.0).round() as i64
}

pub(crate) fn metres(millimetres: i64) -> f64 {
    millimetres as f64 / 1000.0
}
