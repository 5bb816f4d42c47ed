//! The octree at rest, against brute force.

use std::{collections::BTreeMap, fmt};

use anyhow::{Context, Result, bail, ensure};
use glam::DVec3;
use palmier::{CellStatus, Entity, Id};

use super::{
    EntitySpec,
    structure::{Ring, owner},
    views::EXACT,
};

/// The sides of the top cell, of the widest that can merge, and of the smallest, in metres.
const TOP: f64 = 4_194_304.0;
pub(super) const DISTRICT: f64 = 1024.0;
pub(super) const SMALLEST: f64 = 8.0;
/// An entity stays in a cell until it is this far outside.
const SLACK: f64 = 1.0;
/// An entity that has slowed down may be taken to be this much faster than it states.
const HEADROOM: f64 = 1.2;
/// A cell merges below a third of a crowd, which its children may overstate by an eighth each.
const SPARSE: f64 = 4.0;

/// A cell, and the peer that says that it is its root.
pub(crate) struct Cell {
    pub(crate) root: Id,
    pub(crate) status: CellStatus,
}

impl Cell {
    fn centre(&self) -> DVec3 {
        DVec3::from(self.status.corner) + self.status.side / 2.0
    }

    /// How far a point is outside, on its worst axis. Negative inside.
    fn gap(&self, point: DVec3) -> f64 {
        (point - self.centre()).abs().max_element() - self.status.side / 2.0
    }

    fn holds(&self, other: &Self) -> bool {
        other.status.side <= self.status.side && self.gap(other.centre()) < 0.0
    }

    /// Whether a thing is surely counted here, and surely fits a child.
    fn could_pass_down(&self, thing: &EntitySpec) -> bool {
        let fits = thing.smallest_cell(HEADROOM * thing.stated_speed) <= self.status.side / 2.0;
        fits && self.status.side > SMALLEST && self.gap(thing.position) < -EXACT
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} m cell around {:.0}", self.status.side, self.centre())
    }
}

pub(crate) fn check(
    ring: &Ring,
    cells: &[Cell],
    things: &BTreeMap<Entity, EntitySpec>,
    crowd: usize,
) -> Result<()> {
    for cell in cells {
        let twins = cells.iter().filter(|other| other.holds(cell) && cell.holds(other));
        ensure!(twins.count() == 1, "{cell} has two roots");
        ensure!(owner(ring, cell.status.key) == Some(cell.root), "{cell} has the wrong root");
        check_shape(cell, cells)?;
        check_listings(cell, cells, things, crowd)?;
    }
    for (entity, thing) in things.iter().filter(|(_, thing)| thing.name.is_some()) {
        let lists = |cell: &Cell| cell.status.entities.contains(entity);
        let found = cells.iter().any(|cell| lists(cell) && cell.gap(thing.position) <= SLACK);
        ensure!(found, "{thing} is not listed where it is");
    }
    Ok(())
}

fn check_shape(cell: &Cell, cells: &[Cell]) -> Result<()> {
    let CellStatus { side, live, split, .. } = cell.status;
    ensure!(split == (side > DISTRICT) || live && side <= DISTRICT, "{cell} has the wrong shape");
    if side < TOP {
        let parent = cells.iter().find(|it| it.status.side == 2.0 * side && it.holds(cell));
        let parent = parent.with_context(|| format!("{cell} has no parent"))?;
        ensure!(live == parent.status.split, "{cell} disagrees with its parent about being live");
    }
    Ok(())
}

fn check_listings(
    cell: &Cell,
    cells: &[Cell],
    things: &BTreeMap<Entity, EntitySpec>,
    crowd: usize,
) -> Result<()> {
    let CellStatus { side, live, split, ref entities, .. } = cell.status;
    let mut small = 0;
    for entity in entities {
        let Some(thing) = things.get(entity) else { bail!("{cell} lists an entity that is gone") };
        let reaches = cell.gap(thing.position) <= thing.size + EXACT + SLACK;
        ensure!(reaches, "{cell} lists {thing}, which is elsewhere");
        ensure!(side >= thing.smallest_cell(thing.stated_speed), "{cell} is too small for {thing}");
        ensure!(live || cell.gap(thing.position) > -EXACT, "{cell} is not live, but lists {thing}");
        ensure!(!split || !cell.could_pass_down(thing), "{cell} is split, but keeps {thing}");
        small += usize::from(cell.could_pass_down(thing));
    }
    ensure!(small <= crowd, "{cell} is crowded with {small} entities, but not split");
    let below = cells.iter().filter(|other| cell.holds(other));
    let listed: usize = below.map(|other| other.status.entities.len()).sum();
    let sparse = side <= DISTRICT && listed as f64 * SPARSE < crowd as f64;
    ensure!(!split || !sparse, "{cell} is sparse with {listed} entities, but not merged");
    Ok(())
}
