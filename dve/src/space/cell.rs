//! The cubes of the octree.

use glam::{DVec3, UVec3};
use palmier_overlay::{Id, Malformed};

use super::{Bounds, Layer};

/// The side of the top cell in metres, so that every side is a power of two.
const TOP_SIDE: f64 = (1 << 22) as f64;
/// Its lowest corner. Zero then lies a third of the way through a cell of every size, so neither
/// the origin nor the ground of a flat world is ever on a border.
const CORNER: f64 = -TOP_SIDE * 2.0 / 3.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Cell {
    layer: Layer,
    depth: u8,
    index: UVec3,
}

/// One of a cell's six faces: -x, +x, -y, +y, -z or +z.
#[derive(Clone, Copy)]
pub(crate) struct Face(u8);

impl Face {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..6).map(Self)
    }

    pub(crate) fn bit(self) -> u32 {
        1 << self.0
    }
}

impl Cell {
    /// The smallest cells are 8 m wide, which ends the splitting of a crowd on one spot.
    pub(crate) const DEEPEST: u8 = 19;
    /// Cells wider than 1,024 m are always split. So no search for a cell in use goes further up,
    /// and no cell above gets the work of a whole sparse world.
    pub(crate) const DISTRICT: u8 = 12;

    /// The cell that holds a point, or the nearest to it.
    pub(crate) fn at(layer: Layer, point: DVec3, depth: u8) -> Self {
        let index = ((point - CORNER) / side(depth)).as_uvec3();
        Self { layer, depth, index: index.min(UVec3::splat((1 << depth) - 1)) }
    }

    /// The depth of the smallest cells that are at least this wide.
    pub(crate) fn depth_for(width: f64) -> u8 {
        (0..=Self::DEEPEST).rfind(|&depth| side(depth) >= width).unwrap_or(0)
    }

    /// Reads a depth from the wire, which may lie below the smallest cells.
    pub(crate) fn depth_from_wire(depth: u32) -> u8 {
        depth.min(Self::DEEPEST.into()) as u8
    }

    /// The cells of one depth that meet a box.
    pub(crate) fn meeting(layer: Layer, bounds: Bounds, depth: u8) -> impl Iterator<Item = Self> {
        let [low, high] = [bounds.min, bounds.max].map(|at| Self::at(layer, at, depth).index);
        let column = move |x, y| (low.z..=high.z).map(move |z| UVec3::new(x, y, z));
        let slice = move |x| (low.y..=high.y).flat_map(move |y| column(x, y));
        (low.x..=high.x).flat_map(slice).map(move |index| Self { layer, depth, index })
    }

    /// Reads what [`Cell::path`] wrote.
    pub(crate) fn from_path(layer: u64, path: u64) -> Result<Self, Malformed> {
        let bits = path.checked_ilog2().filter(|bits| bits % 3 == 0);
        let depth = bits.map(|bits| bits / 3).filter(|&depth| depth <= Self::DEEPEST.into());
        let levels = (0..depth.ok_or(Malformed("it is not the path of a cell"))?).rev();
        let top = Self { layer: Layer(layer), depth: 0, index: UVec3::ZERO };
        Ok(levels.fold(top, |cell, level| cell.child((path >> (3 * level)) as usize % 8)))
    }

    /// A one, then the octant of each cell on the way down to this one.
    pub(crate) fn path(self) -> u64 {
        (1..=self.depth).fold(1, |path, depth| path << 3 | self.ancestor(depth).octant() as u64)
    }

    /// What its key and its feed are named by.
    pub(crate) fn name(self) -> Vec<u8> {
        let layer = (self.layer != Layer::MAIN).then_some(self.layer.0);
        [self.path()].into_iter().chain(layer).flat_map(u64::to_be_bytes).collect()
    }

    pub(crate) fn from_name(name: &[u8]) -> Option<Self> {
        let (path, layer) = match *name.as_chunks().0 {
            [path] => (path, [0; 8]),
            [path, layer] => (path, layer),
            _ => return None,
        };
        Self::from_path(u64::from_be_bytes(layer), u64::from_be_bytes(path)).ok()
    }

    /// The path of a cell of the main layer that stands for this one. Those of other layers are
    /// scattered, so that instances share no cell's work.
    pub(crate) fn proxy(self) -> u64 {
        let (top, hash) = (1 << (3 * Self::DEEPEST), u128::from(Id::hash(&self.name())) as u64);
        if self.layer == Layer::MAIN { self.path() } else { top | hash & (top - 1) }
    }

    pub(crate) fn layer(self) -> Layer {
        self.layer
    }

    pub(crate) fn depth(self) -> u8 {
        self.depth
    }

    pub(crate) fn side(self) -> f64 {
        side(self.depth)
    }

    pub(crate) fn bounds(self) -> Bounds {
        let min = self.index.as_dvec3() * self.side() + CORNER;
        Bounds { min, max: min + self.side() }
    }

    /// The cell of that depth above this one, or this one if it is no deeper.
    pub(crate) fn ancestor(self, depth: u8) -> Self {
        let depth = depth.min(self.depth);
        Self { depth, index: self.index >> u32::from(self.depth - depth), ..self }
    }

    pub(crate) fn parent(self) -> Option<Self> {
        Some(self.ancestor(self.depth.checked_sub(1)?))
    }

    pub(crate) fn child(self, octant: usize) -> Self {
        let bits = UVec3::new(octant as u32, octant as u32 >> 1, octant as u32 >> 2) & 1;
        Self { depth: self.depth + 1, index: self.index << 1u32 | bits, ..self }
    }

    /// Which child of its parent it is, from 0 to 7.
    pub(crate) fn octant(self) -> usize {
        (self.index & 1).dot(UVec3::new(1, 2, 4)) as usize
    }

    pub(crate) fn contains(self, other: Self) -> bool {
        other.ancestor(self.depth) == self
    }

    /// The other child of its parent that lies beyond a face, unless that face is the parent's too.
    pub(crate) fn sibling(self, face: Face) -> Option<Self> {
        let (axis, mut index) = (usize::from(face.0 / 2), self.index);
        let inner = self.depth > 0 && index[axis] % 2 != u32::from(face.0 % 2);
        index[axis] ^= 1;
        inner.then_some(Self { index, ..self })
    }

    /// The largest cell that lies right beyond a face.
    pub(crate) fn beyond(self, face: Face) -> Option<Self> {
        (1..=self.depth).rev().find_map(|depth| self.ancestor(depth).sibling(face))
    }
}

fn side(depth: u8) -> f64 {
    TOP_SIDE / f64::from(1u32 << depth)
}
