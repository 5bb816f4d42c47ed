//! The listeners' octree at rest, against brute force.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use glam::DVec3;
use palmier::EventCellStatus;

use super::{
    EntitySpec,
    octree::{DISTRICT, SMALLEST},
};

/// A listener reports to the cells within this share of its reach beyond it, and within 1 m.
const TOLERANCE: f64 = 0.015;
/// A cell merges below a third of a crowd.
const SPARSE: usize = 3;

/// How far a listener's box around its interest is from a cell. Zero or less if they meet.
fn gap(cell: &EventCellStatus, position: DVec3, reach: DVec3) -> f64 {
    let centre = DVec3::from(cell.corner) + cell.side / 2.0;
    ((position - centre).abs() - reach).max_element() - cell.side / 2.0
}

/// How many peers may report within a cell, with an interest whose reach passes a test.
fn peers(cell: &EventCellStatus, listening: &[&EntitySpec], fits: impl Fn(f64) -> bool) -> usize {
    let near = listening.iter().filter(|spec| {
        spec.sight.is_some_and(|it| {
            let tolerance = (TOLERANCE * it.reach.x).max(1.0);
            fits(it.reach.x) && gap(cell, spec.position, it.reach) <= tolerance + 0.01
        })
    });
    near.map(|spec| spec.run).collect::<BTreeSet<_>>().len()
}

/// Returns how many cells are in use because another has split.
pub(crate) fn check(
    cells: &[EventCellStatus],
    listening: &[&EntitySpec],
    crowd: usize,
) -> Result<u64> {
    for cell in cells {
        let EventCellStatus { corner, side, listeners, .. } = *cell;
        let name = format!("the {side} m event cell at {corner:.0?}");
        let twins = cells.iter().filter(|other| (other.corner, other.side) == (corner, side));
        ensure!(twins.count() == 1, "{name} has two roots");
        let near = peers(cell, listening, |_| true);
        ensure!(listeners <= near, "{name} serves {listeners} peers, but {near} listen there");
        let wide = peers(cell, listening, |reach| reach > side / 2.0);
        let may_split = SMALLEST < side && side <= DISTRICT;
        ensure!(!may_split || listeners <= crowd + wide, "{name} is crowded, but not split");
        if side < DISTRICT && listeners > 0 {
            let centre = DVec3::from(corner) + side / 2.0;
            let holds =
                |it: &&EventCellStatus| it.side == 2.0 * side && gap(it, centre, DVec3::ZERO) < 0.0;
            let above = cells.iter().find(holds).map_or(0, |it| peers(it, listening, |_| true));
            ensure!(above * SPARSE >= crowd, "{name} is in use, but its parent is sparse or gone");
        }
    }
    for spec in listening.iter().filter(|spec| spec.sight.is_some()) {
        let serves =
            |it: &EventCellStatus| it.listeners > 0 && gap(it, spec.position, DVec3::ZERO) <= 0.0;
        ensure!(cells.iter().any(serves), "no event cell serves {spec}");
    }
    Ok(cells.iter().filter(|cell| cell.side < DISTRICT && cell.listeners > 0).count() as u64)
}
