//! Boxes along the axes.

use glam::DVec3;
use smallvec::SmallVec;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Bounds {
    pub(crate) min: DVec3,
    pub(crate) max: DVec3,
}

impl Bounds {
    /// The least box that holds two points.
    pub(crate) fn between(a: DVec3, b: DVec3) -> Self {
        Self { min: a.min(b), max: a.max(b) }
    }

    pub(crate) fn point(at: DVec3) -> Self {
        Self { min: at, max: at }
    }

    pub(crate) fn grown(self, by: f64) -> Self {
        self.widened(DVec3::splat(by))
    }

    pub(crate) fn widened(self, by: DVec3) -> Self {
        Self { min: self.min - by, max: self.max + by }
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }

    pub(crate) fn contains(self, other: Self) -> bool {
        self.min.cmple(other.min).all() && other.max.cmple(self.max).all()
    }

    /// The way from a point to the nearest one in the box.
    pub(crate) fn offset_from(self, point: DVec3) -> DVec3 {
        point.max(self.min).min(self.max) - point
    }

    /// The least distance between a point in this box and one in the other.
    pub(crate) fn distance_to(self, other: Self) -> f64 {
        (other.min - self.max).max(self.min - other.max).max(DVec3::ZERO).length()
    }

    /// The same for the line between two points.
    pub(crate) fn distance_to_segment(self, from: DVec3, to: DVec3) -> f64 {
        // Between two crossings of the box's planes, the square of the distance is a parabola.
        let (way, at) = (to - from, |share: f64| from.lerp(to, share));
        let crossings = [self.min, self.max].map(|corner| ((corner - from) / way).to_array());
        let inner = crossings.into_iter().flatten().filter(|share| (0.0..1.0).contains(share));
        let mut shares: SmallVec<[f64; 8]> = inner.chain([0.0, 1.0]).collect();
        shares.sort_unstable_by(f64::total_cmp);
        let least = |&[first, last]: &[f64; 2]| {
            let middle = first.midpoint(last);
            let offset = self.offset_from(at(middle));
            let slope = DVec3::select(offset.cmpeq(DVec3::ZERO), DVec3::ZERO, way);
            let lowest = middle + offset.dot(slope) / slope.length_squared().max(f64::MIN_POSITIVE);
            self.offset_from(at(lowest.max(first).min(last))).length()
        };
        shares.array_windows().map(least).fold(f64::INFINITY, f64::min)
    }

    /// The seconds until a point that flies straight on has left the box for good: infinite if it
    /// stays, and `None` if it will never be inside.
    pub(crate) fn exit(self, from: DVec3, velocity: DVec3) -> Option<f64> {
        let (mut enters, mut leaves) = (0.0, f64::INFINITY);
        for axis in 0..3 {
            let (low, high) = (self.min[axis] - from[axis], self.max[axis] - from[axis]);
            if velocity[axis] != 0.0 {
                let (first, second) = (low / velocity[axis], high / velocity[axis]);
                (enters, leaves) = (first.min(second).max(enters), first.max(second).min(leaves));
            } else if low > 0.0 || high < 0.0 {
                return None;
            }
        }
        (enters <= leaves).then_some(leaves)
    }
}
