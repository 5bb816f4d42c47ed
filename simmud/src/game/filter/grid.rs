//! A world cut into cubes, each of them a group.

use glam::{DVec3, UVec3};

use crate::measure::Group;

pub(super) struct Grid {
    corner: DVec3,
    side: f64,
    /// The number of regions along each axis.
    counts: UVec3,
}

impl Grid {
    pub(super) fn new([low, high]: [DVec3; 2], side: f64) -> Self {
        let side = side.min((high - low).max_element().max(1.0));
        Self { corner: low, side, counts: ((high - low) / side).ceil().as_uvec3().max(UVec3::ONE) }
    }

    pub(super) fn region(&self, point: DVec3) -> Group {
        self.number(self.cube(point))
    }

    /// The regions that a sphere touches. One around a point outside the world is moved to its edge.
    pub(super) fn touched(&self, centre: DVec3, radius: f64) -> impl Iterator<Item = Group> {
        let centre = centre.clamp(self.corner, self.corner + self.counts.as_dvec3() * self.side);
        let (low, high) = (self.cube(centre - radius), self.cube(centre + radius));
        let columns = (low.x..=high.x).flat_map(move |x| (low.y..=high.y).map(move |y| (x, y)));
        let cubes =
            columns.flat_map(move |(x, y)| (low.z..=high.z).map(move |z| UVec3::new(x, y, z)));
        let touches = move |cube: &UVec3| {
            let corner = self.corner + cube.as_dvec3() * self.side;
            centre.clamp(corner, corner + self.side).distance(centre) <= radius
        };
        cubes.filter(touches).map(|cube| self.number(cube))
    }

    fn cube(&self, point: DVec3) -> UVec3 {
        ((point - self.corner) / self.side).as_uvec3().min(self.counts - 1)
    }

    /// In a world of over 2^32 regions, some that are far apart share a group.
    fn number(&self, cube: UVec3) -> Group {
        (cube.x * self.counts.y + cube.y).wrapping_mul(self.counts.z).wrapping_add(cube.z)
    }
}
