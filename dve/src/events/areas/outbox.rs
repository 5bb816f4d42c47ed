//! The events with an area that this peer has raised, until their cells have surely had them.

use std::{collections::VecDeque, sync::Arc};

use palmier_overlay::SharedTime;
use palmier_proto::events::{Post, Way, message::Body};

use super::{
    cells::covering,
    reporter::Reporter,
    uplink::{REPEATED, RETRY},
};
use crate::{
    Shape,
    events::{Context, memory::MEMORY, raised::Raised, zones::Zones},
    requests::{Due, Requests, Retry},
    space::Cell,
};

struct Routed {
    raised: Arc<Raised>,
    cells: Vec<Cell>,
}

#[derive(Default)]
pub(super) struct Outbox {
    /// Those that nobody has wanted so far, with the cells that lack them.
    waiting: Vec<(Arc<Raised>, Vec<Cell>)>,
    sent: VecDeque<Arc<Raised>>,
    /// Those that are routed, by their numbers, until each cell has sent a receipt.
    routed: Requests<u64, Routed>,
    /// Whether trying the waiting ones again could help.
    pub(super) hopeful: bool,
}

fn cells(raised: &Raised) -> Vec<Cell> {
    covering(raised.event.area.iter().map(Shape::bounds))
}

fn post(raised: &Raised, cell: Cell) -> Body {
    let (raised, way) = (Some(raised.signed.clone()), Way::Across.into());
    Body::Post(Post { cell: cell.path(), raised, way })
}

impl Outbox {
    pub(super) fn is_busy(&self) -> bool {
        !self.routed.is_empty()
    }

    pub(super) fn owes(&self, raised: &Raised) -> bool {
        self.routed.get(raised.number).is_some()
    }

    pub(super) fn on_receipt(&mut self, number: u64, cell: Cell) {
        let Some(routed) = self.routed.get_mut(number) else { return };
        routed.cells.retain(|&other| other != cell);
        if routed.cells.is_empty() {
            self.routed.remove(number);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.sent.is_empty()
    }

    pub(super) fn add(&mut self, cx: &mut Context, ways: (&Zones, &Reporter), raised: Arc<Raised>) {
        self.sent.push_back(raised.clone());
        let cells = cells(&raised);
        self.post(cx, ways, raised, cells);
    }

    /// A cell's root is gone, and may have taken with it what was raised.
    pub(super) fn repeat(&mut self, cell: Cell, now: SharedTime) {
        let since = now - REPEATED;
        let lost =
            self.sent.iter().filter(|it| since <= it.event.time && cells(it).contains(&cell));
        self.waiting.extend(lost.map(|raised| (raised.clone(), vec![cell])));
        self.hopeful = true;
    }

    pub(super) fn tend(&mut self, cx: &mut Context, ways: (&Zones, &Reporter)) {
        let now = cx.clock();
        let is_old = |raised: &Raised| raised.event.time + MEMORY < now;
        while self.sent.pop_front_if(|raised| is_old(raised)).is_some() {}
        self.waiting.retain(|(raised, _)| !is_old(raised) && !raised.event.is_overdue(now));
        while let Some(due) = self.routed.next_due(cx.now()) {
            let Due::Again(number, Routed { raised, cells }, _) = due else { continue };
            if is_old(raised) || raised.event.is_overdue(now) {
                self.routed.remove(number);
            } else {
                cells.iter().for_each(|&cell| _ = cx.route(cx.cell_key(cell), post(raised, cell)));
            }
        }
        if std::mem::take(&mut self.hopeful) {
            for (raised, cells) in std::mem::take(&mut self.waiting) {
                self.post(cx, ways, raised, cells);
            }
        }
    }

    fn post(
        &mut self,
        cx: &mut Context,
        (zones, reporter): (&Zones, &Reporter),
        raised: Arc<Raised>,
        cells: Vec<Cell>,
    ) {
        if !zones.may_be_wanted(&raised.event) {
            return self.waiting.push((raised, cells));
        }
        for cell in cells {
            let root = reporter.root_of(cell).filter(|&it| cx.overlay.contact_of(it).is_some());
            if let Some(root) = root {
                cx.send(root, post(&raised, cell));
                cx.overlay.probe(root, RETRY);
                continue;
            }
            if self.routed.get(raised.number).is_none() {
                let routed = Routed { raised: raised.clone(), cells: Vec::new() };
                self.routed.start(
                    cx.now(),
                    raised.number,
                    routed,
                    Retry::every(RETRY, MEMORY + RETRY),
                );
            }
            self.routed.get_mut(raised.number).into_iter().for_each(|it| it.cells.push(cell));
            if !cx.route(cx.cell_key(cell), post(&raised, cell)) {
                self.routed.hasten(raised.number, cx.now());
            }
        }
    }
}
