//! What a cell's root makes of its parent's feed: whether the cell is in use, and which of its
//! neighbours are empty. Observers need not follow those, so a flat world has no third axis to pay.

use std::time::Duration;

use palmier_overlay::{Map, SharedTime, Time};
use palmier_proto::interest::Header;

use crate::{
    entities::coarse::CoarseUpdate,
    space::{Cell, Face},
};

/// How long a neighbour must have been empty to be called so. Each change is told to all followers.
const SETTLING: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Above {
    pub(super) header: Option<Header>,
    /// For each item of the parent's that is in or reaches into siblings: the faces towards them.
    beyond: Map<u64, u32>,
    /// How many items are beyond each face, and when one last was.
    counts: [usize; 6],
    occupied: [Option<Time>; 6],
}

impl Above {
    /// The depth of the lowest cell in use on the way to `cell`, once that is known.
    pub(super) fn home(&self, cell: Cell) -> Option<u8> {
        if cell.depth() <= Cell::DISTRICT {
            return Some(cell.depth());
        }
        let Header { home, split, .. } = self.header?;
        let home = home.clamp(Cell::DISTRICT.into(), u32::from(cell.depth()) - 1) as u8;
        Some(if split && home + 1 == cell.depth() { cell.depth() } else { home })
    }

    pub(super) fn note_crowd(&mut self, cell: Cell, item: u64, octant: usize) {
        self.note(cell, item, |sibling| sibling.octant() == octant);
    }

    pub(super) fn note_entity(
        &mut self,
        cell: Cell,
        item: u64,
        coarse: &CoarseUpdate,
        now: SharedTime,
    ) {
        self.note(cell, item, |sibling| coarse.stay_in(sibling, now).is_some());
    }

    pub(super) fn forget(&mut self, item: u64) {
        let faces = self.beyond.swap_remove(&item).unwrap_or(0);
        self.counts_of(faces).for_each(|count| *count -= 1);
    }

    /// A bit for each face beyond which there is nothing.
    pub(super) fn empty_faces(&mut self, cell: Cell, now: Time) -> u32 {
        let Some(parent) = self.header else { return 0 };
        let empty = |((face, count), last): ((Face, usize), &mut Option<Time>)| {
            if count > 0 {
                *last = Some(now);
            }
            match cell.sibling(face) {
                None => parent.empty_beyond & face.bit(),
                Some(_) if last.is_some_and(|last| now < last + SETTLING) => 0,
                Some(_) => face.bit(),
            }
        };
        Face::all().zip(self.counts).zip(&mut self.occupied).map(empty).sum()
    }

    fn note(&mut self, cell: Cell, item: u64, is_in: impl Fn(Cell) -> bool) {
        let faces = Face::all().filter(|&face| cell.sibling(face).is_some_and(&is_in));
        let faces = faces.map(Face::bit).sum();
        self.forget(item);
        if faces != 0 {
            self.beyond.insert(item, faces);
            self.counts_of(faces).for_each(|count| *count += 1);
        }
    }

    fn counts_of(&mut self, faces: u32) -> impl Iterator<Item = &mut usize> {
        let all = Face::all().zip(&mut self.counts);
        all.filter(move |(face, _)| faces & face.bit() != 0).map(|(_, count)| count)
    }
}
