//! What tier one knows of a crowd.

use glam::DVec3;
use palmier_overlay::{Malformed, SharedTime};
use palmier_proto::interest as wire;

use crate::space::{Cell, metres, millimetres};

/// The entities in and below a cell, as a whole.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Aggregate {
    pub(super) count: usize,
    pub(super) centre: DVec3,
    pub(super) below: Below,
}

/// Which children and grandchildren of a throng's cell hold anything, a bit for each octant. So an
/// observer need not descend one level at a time.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Below {
    children: u8,
    grandchildren: [u8; 8],
}

impl Below {
    pub(super) fn of(children: [Aggregate; 8]) -> Self {
        let occupied = (0..8).filter(|&octant| children[octant].count > 0);
        Self {
            children: occupied.map(|octant| 1 << octant).sum(),
            grandchildren: children.map(|child| child.below.children),
        }
    }

    /// Whether it names a cell that another does not.
    pub(super) fn exceeds(self, other: Self) -> bool {
        let all = |it: Self| [it.children].into_iter().chain(it.grandchildren);
        all(self).zip(all(other)).any(|(own, other)| own & !other != 0)
    }

    /// The cells that it names below one.
    pub(super) fn cells(self, cell: Cell) -> impl Iterator<Item = Cell> {
        let children = |cell: Cell, bits: u8| {
            let named =
                move |octant: &usize| bits >> octant & 1 == 1 && cell.depth() < Cell::DEEPEST;
            (0..8).filter(named).map(move |octant| cell.child(octant))
        };
        children(cell, self.children).flat_map(move |child| {
            [child].into_iter().chain(children(child, self.grandchildren[child.octant()]))
        })
    }
}

impl Aggregate {
    /// It comes with when it was counted.
    pub(super) fn from_wire(crowd: &wire::Crowd) -> Result<(Self, u64), Malformed> {
        let centre = <[i64; 3]>::try_from(&crowd.centre[..]);
        let centre = centre.map_err(|_| Malformed("a crowd has no centre"))?.map(metres).into();
        let below = Below {
            children: crowd.children as u8,
            grandchildren: crowd.grandchildren.to_le_bytes(),
        };
        Ok((Self { count: crowd.count as usize, centre, below }, crowd.time))
    }

    pub(super) fn to_wire(self, time: SharedTime) -> wire::Crowd {
        let count = self.count.try_into().unwrap_or(u32::MAX);
        let centre = self.centre.to_array().map(millimetres).into();
        wire::Crowd {
            count,
            centre,
            time: time.as_micros() / 1000,
            children: self.below.children.into(),
            grandchildren: u64::from_le_bytes(self.below.grandchildren),
        }
    }

    pub(super) fn joined(self, other: Self) -> Self {
        let count = self.count.saturating_add(other.count);
        Self {
            count,
            centre: self.centre.lerp(other.centre, other.count as f64 / count.max(1) as f64),
            below: Below::default(),
        }
    }
}
