//! A scenario's world, seen from above.

use glam::DVec3;
use serde::Serialize;

use super::{
    Scenario, USER_SIGHT, events,
    filter::{FilterName, REGION},
    simmud,
};
use crate::measure::Group;

#[derive(Clone, Serialize)]
pub(crate) struct Map {
    /// The two axes that span the ground.
    #[serde(skip)]
    pub(crate) axes: [usize; 2],
    /// The lowest and the highest corner.
    bounds: [[f64; 2]; 2],
    /// The side of its regions, if it has any.
    side: Option<f64>,
    /// How many of them there are, if they are numbered row by row.
    regions: Option<Group>,
    /// How far a player sees, unless it sees its region.
    sight: Option<f64>,
}

impl Map {
    pub(crate) fn project(&self, point: DVec3) -> [f64; 2] {
        self.axes.map(|axis| point[axis])
    }
}

impl Scenario {
    pub(crate) fn map(&self) -> Option<Map> {
        let side = |filter| (filter == FilterName::Regions).then_some(REGION);
        let (axes, bounds, side, regions) = match self {
            Self::SimMud(rules) => {
                ([0, 1], rules.extent(), Some(simmud::SIDE.into()), Some(rules.regions))
            }
            Self::Broadcast => return None,
            Self::Fish(sea) => ([0, 2], sea.bounds(), side(sea.filter), None),
            Self::Trace(trace) => ([0, 1], trace.setting.bounds, side(trace.filter), None),
            Self::Events(_) => ([0, 1], [DVec3::ZERO, DVec3::splat(events::SIDE)], None, None),
            Self::Town(town) => ([0, 1], [DVec3::ZERO, DVec3::splat(town.size)], None, None),
        };
        let sight = if matches!(self, Self::Events(_)) { Some(USER_SIGHT) } else { self.sight() };
        let bounds = bounds.map(|corner| axes.map(|axis| corner[axis]));
        Some(Map { axes, bounds, side, regions, sight })
    }
}
