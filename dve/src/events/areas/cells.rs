//! Which cells of the octree serve an area.
//!
//! Whatever is small starts at the districts. Above them only every third level is used, which
//! keeps the way short for what is wide.

use glam::DVec3;

use crate::{
    Layer, Shape,
    space::{Bounds, Cell},
};

const STRIDE: u8 = 3;
/// What meets more cells than this takes the next level up.
const MAX_CELLS: usize = 32;

/// The cells of one level that meet any of some boxes.
pub(crate) fn covering(layer: Layer, boxes: impl Iterator<Item = Bounds> + Clone) -> Vec<Cell> {
    let at = |depth: u8| {
        let mut cells = Vec::new();
        for cell in boxes.clone().flat_map(|bounds| Cell::meeting(layer, bounds, depth)) {
            cells.extend((!cells.contains(&cell)).then_some(cell));
            (cells.len() <= MAX_CELLS).then_some(())?;
        }
        Some(cells)
    };
    (0..=Cell::DISTRICT).rev().step_by(STRIDE.into()).find_map(at).unwrap_or_default()
}

/// The one among an area's cells that holds the centre of its first shape.
pub(crate) fn central(layer: Layer, area: &[Shape]) -> Option<Cell> {
    let depth = covering(layer, area.iter().map(Shape::bounds)).first()?.depth();
    Some(Cell::at(layer, area.first()?.centre(), depth))
}

pub(crate) fn top(layer: Layer) -> Cell {
    Cell::at(layer, DVec3::ZERO, 0)
}

/// The cell that this one reports to.
pub(super) fn above(cell: Cell) -> Option<Cell> {
    let depth = cell.depth().checked_sub(1)?;
    Some(cell.ancestor(if depth >= Cell::DISTRICT { depth } else { depth - depth % STRIDE }))
}

/// Whether a listener of this reach has any use for a cell's children.
pub(super) fn fits_below(reach: f64, cell: Cell) -> bool {
    (Cell::DISTRICT..Cell::DEEPEST).contains(&cell.depth()) && reach <= cell.side() / 2.0
}
