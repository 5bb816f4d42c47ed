//! Tier two: what an observer wants to see, the same for every protocol.

use glam::DVec3;
use palmier_overlay::Malformed;
use palmier_proto::interest as wire;
use palmier_scribe::Sieve;

use crate::{Error, Position, limits::MAX_COORDINATE, space::millimetres};

/// The widest area: one that holds the whole world from any corner of it.
const MAX_REACH: f64 = 4.0 * MAX_COORDINATE;

/// What an observer wants to see. Its area moves with it, and an entity is in the area when any
/// part of the entity's [size](crate::Spawn::size) is.
#[derive(Debug, Clone, Copy, PartialEq)]
#[must_use]
pub struct Interest {
    /// The area is a box that reaches this far on each axis, or else a sphere.
    half: DVec3,
    radius: f64,
    pub(crate) smallest: f64,
    pub(crate) with: u64,
    pub(crate) without: u64,
    pub(crate) nearest: usize,
    pub(crate) coarse: bool,
    pub(crate) crowds_beyond: f64,
}

impl Interest {
    /// Everything within `radius` metres.
    pub fn sphere(radius: f64) -> Self {
        Self {
            half: DVec3::ZERO,
            radius,
            smallest: 0.0,
            with: 0,
            without: 0,
            nearest: usize::MAX,
            coarse: false,
            crowds_beyond: MAX_REACH,
        }
    }

    /// Everything in a box along the axes, which reaches this far from the observer each way.
    pub fn cuboid(reach: impl Position) -> Self {
        Self { half: reach.to_3d().into(), ..Self::sphere(0.0) }
    }

    /// Only entities of at least this size. Crowds of smaller ones still show as a whole.
    pub fn smallest(self, size: f64) -> Self {
        Self { smallest: size, ..self }
    }

    /// Only entities whose [attributes](crate::Spawn::attributes) have all of these bits.
    pub fn with(self, attributes: u64) -> Self {
        Self { with: attributes, ..self }
    }

    /// Only entities whose attributes have none of these bits.
    pub fn without(self, attributes: u64) -> Self {
        Self { without: attributes, ..self }
    }

    /// At most this many entities, the nearest.
    pub fn nearest(self, count: usize) -> Self {
        Self { nearest: count, ..self }
    }

    /// Only rough positions, without state, as a map needs them. It costs the entities nothing.
    pub fn coarse(self) -> Self {
        Self { coarse: true, ..self }
    }

    /// Beyond this distance a crowd shows as one [`Crowd`](crate::Crowd), and costs no more than
    /// one entity.
    pub fn crowds_beyond(self, distance: f64) -> Self {
        Self { crowds_beyond: distance, ..self }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let [x, y, z] = self.extent().to_array();
        let check = |length| Error::check_number("a distance", length, 0.0, MAX_REACH);
        [x, y, z, self.smallest, self.crowds_beyond].into_iter().try_for_each(check)
    }

    pub(crate) fn from_wire(wire: wire::Interest) -> Result<Self, Malformed> {
        let wire::Interest { smallest, with, without, coarse, crowds_beyond, .. } = wire;
        let area = match wire.reach[..] {
            [radius] => Self::sphere(radius),
            [x, y, z] => Self::cuboid([x, y, z]),
            _ => return Err(Malformed("an interest has no shape")),
        };
        let nearest = wire.nearest.try_into().unwrap_or(usize::MAX);
        let interest = Self { smallest, with, without, nearest, coarse, crowds_beyond, ..area };
        interest.check().map(|()| interest).map_err(|_| Malformed("an interest is out of range"))
    }

    pub(crate) fn to_wire(self) -> wire::Interest {
        let Self { half, radius, smallest, with, without, nearest, coarse, crowds_beyond } = self;
        let reach = if half == DVec3::ZERO { vec![radius] } else { half.to_array().into() };
        let nearest = nearest as u64;
        wire::Interest { reach, smallest, with, without, nearest, coarse, crowds_beyond }
    }

    /// How far the area reaches on each axis.
    pub(crate) fn extent(&self) -> DVec3 {
        self.half + self.radius
    }

    /// The area as a box, by its reach on each axis, and a distance around that.
    pub(crate) fn hull(&self) -> (DVec3, f64) {
        (self.half, self.radius)
    }

    pub(crate) fn reach(&self) -> f64 {
        self.extent().max_element()
    }

    /// How far the furthest point of the area is.
    pub(crate) fn furthest(&self) -> f64 {
        self.half.length() + self.radius
    }

    /// How far outside the area a point is, given the way to it from the observer. Inside, it is
    /// negative.
    pub(crate) fn gap(&self, offset: DVec3) -> f64 {
        let beyond = offset.abs() - self.half;
        match beyond.max(DVec3::ZERO).length() {
            // A flat box has no inside along its third axis.
            0.0 => DVec3::select(self.half.cmpeq(DVec3::ZERO), DVec3::MIN, beyond).max_element(),
            outside => outside - self.radius,
        }
    }

    pub(crate) fn sieve(&self) -> Sieve {
        Sieve::new(self.with, self.without)
    }

    pub(crate) fn admits(&self, size: f64, attributes: u64) -> bool {
        millimetres(size) >= millimetres(self.smallest) && self.sieve().passes(attributes)
    }
}
