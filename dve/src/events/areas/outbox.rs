//! The events with an area that this peer has raised, until their cells have surely had them.

use std::{collections::VecDeque, sync::Arc};

use palmier_overlay::Time;
use palmier_proto::events::{Post, Way, message::Body};

use super::{cells::covering, reporter::Reporter, uplink::RETRY};
use crate::{
    Shape,
    events::{Context, memory::MEMORY, raised::Raised, zones::Zones},
    space::Cell,
};

#[derive(Default)]
pub(super) struct Outbox {
    /// Those that nobody has wanted so far, or that could not be routed, with the cells that lack them.
    waiting: Vec<(Arc<Raised>, Vec<Cell>)>,
    sent: VecDeque<Arc<Raised>>,
    /// Whether trying the waiting ones again could help.
    pub(super) hopeful: bool,
}

fn cells(raised: &Raised) -> Vec<Cell> {
    covering(raised.event.area.iter().map(Shape::bounds))
}

impl Outbox {
    pub(super) fn is_empty(&self) -> bool {
        self.sent.is_empty()
    }

    pub(super) fn add(&mut self, cx: &mut Context, ways: (&Zones, &Reporter), raised: Arc<Raised>) {
        self.sent.push_back(raised.clone());
        let cells = cells(&raised);
        self.post(cx, ways, raised, cells);
    }

    /// A cell's root is gone, and may have taken with it what was raised since a time.
    pub(super) fn repeat(&mut self, cell: Cell, since: Time) {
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
        mut cells: Vec<Cell>,
    ) {
        if zones.may_be_wanted(&raised.event) {
            cells.retain(|&cell| {
                let (raised, way) = (Some(raised.signed.clone()), Way::Across.into());
                let post = Body::Post(Post { cell: cell.path(), raised, way });
                match reporter.root_of(cell).filter(|&root| cx.overlay.contact_of(root).is_some()) {
                    Some(root) => {
                        cx.send(root, post);
                        cx.overlay.probe(root, RETRY);
                    }
                    None => return !cx.route(cx.cell_key(cell), post),
                }
                false
            });
            self.hopeful |= !cells.is_empty();
        }
        self.waiting.extend((!cells.is_empty()).then_some((raised, cells)));
    }
}
