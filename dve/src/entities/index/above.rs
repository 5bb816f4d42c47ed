//! What a cell's root makes of its parent's feed: whether the cell is in use, and which of its
//! neighbours are empty. Observers need not follow those, so a flat world has no third axis to pay.

use std::{collections::BTreeSet, time::Duration};

use palmier_overlay::Time;
use palmier_proto::interest::Header;

use crate::{
    Entity,
    space::{Cell, Face},
};

/// How long a neighbour must have been empty to be called so. Each change is told to all followers.
const SETTLING: Duration = Duration::from_secs(5);

/// Something that the parent holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Occupant {
    Crowd(usize),
    Entity(Entity),
}

#[derive(Default)]
pub(super) struct Above {
    pub(super) header: Option<Header>,
    /// For each face: the parent's occupants of the sibling beyond it, and when it last had any.
    siblings: [(BTreeSet<Occupant>, Option<Time>); 6],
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

    pub(super) fn note(&mut self, cell: Cell, item: Occupant, is_in: impl Fn(Cell) -> bool) {
        for (face, (items, _)) in Face::all().zip(&mut self.siblings) {
            if cell.sibling(face).is_some_and(&is_in) {
                items.insert(item);
            }
        }
    }

    pub(super) fn forget(&mut self, item: Occupant) {
        self.siblings.iter_mut().for_each(|(items, _)| _ = items.remove(&item));
    }

    /// A bit for each face beyond which there is nothing.
    pub(super) fn empty_faces(&mut self, cell: Cell, now: Time) -> u32 {
        let Some(parent) = self.header else { return 0 };
        let mut empty = 0;
        for (face, (items, occupied)) in Face::all().zip(&mut self.siblings) {
            if !items.is_empty() {
                *occupied = Some(now);
            }
            if cell.sibling(face).is_none() {
                empty |= parent.empty_beyond & face.bit();
            } else if occupied.is_none_or(|last| last + SETTLING <= now) {
                empty |= face.bit();
            }
        }
        empty
    }
}
