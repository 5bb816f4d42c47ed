//! Tier one at the owner: the cells that list an entity, and the coarse update that they hold.

use std::time::Duration;

use glam::DVec3;
use palmier_overlay::{Map, SharedTime, Time};
use palmier_proto::interest::Listing;
use smallvec::SmallVec;

use crate::{
    context::Context,
    entities::coarse::{CoarseUpdate, RENEWAL, SLACK},
    space::{Bounds, Cell},
};

/// A cell that an entity has left is not told so if the old coarse update lapses there this soon.
const LAPSING: Duration = Duration::from_secs(3);

/// The listings that are about to be posted to each cell.
pub(super) type Outbox = Map<Cell, Vec<Listing>>;

pub(super) struct Listed {
    pub(super) coarse: CoarseUpdate,
    /// All of one depth. There are several only where a large entity reaches over a border.
    pub(super) cells: SmallVec<[Cell; 1]>,
    span: Bounds,
    pub(super) posted: Time,
}

impl Listed {
    /// Lists an update in the cells of a depth, if any, and withdraws `old` from those that it has left.
    pub(super) fn post(
        cx: &Context,
        coarse: CoarseUpdate,
        depth: Option<u8>,
        old: Option<Self>,
        outbox: &mut Outbox,
    ) -> Self {
        let position = coarse.track.position(coarse.track.at);
        let body = Bounds::point(position).grown((coarse.size - SLACK).max(0.0));
        let cells: SmallVec<_> =
            depth.into_iter().flat_map(|it| Cell::meeting(coarse.layer, body, it)).collect();
        let span = cells.iter().fold(body, |span, cell: &Cell| span.union(cell.bounds()));
        let new = Self { coarse, cells, span, posted: cx.now() };
        new.renew(outbox);
        let Some(old) = old else { return new };
        let walked = !new.coarse.gone && old.coarse.track.jumps == new.coarse.track.jumps;
        for &cell in old.cells.iter().filter(|cell| !new.cells.contains(cell)) {
            let lapses = old.coarse.stay_in(cell, cx.clock()).is_none_or(|stay| stay <= LAPSING);
            if !(walked && lapses) {
                outbox.entry(cell).or_default().push(new.listing(true));
            }
        }
        new
    }

    pub(super) fn depth(&self) -> Option<u8> {
        self.cells.first().map(|cell| cell.depth())
    }

    /// Whether the coarse update still serves for an entity that is truly here.
    pub(super) fn fits(&self, position: DVec3, now: SharedTime) -> bool {
        let CoarseUpdate { track, tolerance, size, .. } = &self.coarse;
        track.position(now).distance(position) <= *tolerance
            && self.span.grown(SLACK).contains(Bounds::point(position).grown(*size))
    }

    pub(super) fn renew_if_due(&mut self, now: Time, outbox: &mut Outbox) {
        if self.posted == Time::ZERO || self.posted + RENEWAL <= now {
            self.posted = now;
            self.renew(outbox);
        }
    }

    fn renew(&self, outbox: &mut Outbox) {
        for &cell in &self.cells {
            outbox.entry(cell).or_default().push(self.listing(false));
        }
    }

    fn listing(&self, withdrawn: bool) -> Listing {
        Listing { coarse: Some(self.coarse.to_wire(self.coarse.owner)), withdrawn }
    }
}
