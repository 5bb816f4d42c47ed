//! What this peer raises, for as long as others hold it.
//!
//! An event for zones is left to their trees. One with an area is posted to its cells until they
//! surely have it. Either kind goes back to the game if it has not got on its way.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, Map, SharedTime};
use palmier_proto::events::{Receipt, Way};

use super::{
    Context,
    areas::{REPEATED, RETRY, Reporter, cells::covering},
    memberships::{WORLD, joined, lineage},
    memory::MEMORY,
    raised::{self, Raised},
    zones::Zones,
};
use crate::{
    Entity, Error, Event, Layer, Occurrence, Shape,
    requests::{Due, Requests, Retry},
    space::Cell,
};

/// The most bytes of events that a peer raises while they are held, each with about 500 more.
const MAX_RAISED: usize = 16 * 1024 * 1024;
/// A peer that has just raised an event stays this long before it leaves, for filters that are on
/// their way and to notice a dead link.
const FAREWELL: Duration = Duration::from_millis(2500);
/// The same at most, while it lacks its place in a tree or a cell's receipt.
const LONG_FAREWELL: Duration = Duration::from_secs(5);

/// An event that is to be raised. [`Raise`](crate::Raise) explains its fields.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct NewEvent {
    pub topic: Arc<str>,
    /// As MessagePack.
    pub data: Bytes,
    pub by: Option<Entity>,
    pub zones: Vec<String>,
    pub area: Vec<Shape>,
    pub layer: Option<Layer>,
    pub everywhere: bool,
    pub deadline: Option<Duration>,
}

impl NewEvent {
    fn check(self, cx: &Context) -> Result<Occurrence, Error> {
        let Self { topic, data, by, mut zones, area, mut layer, everywhere, deadline } = self;
        if let Some(entity) = by {
            layer.get_or_insert(cx.shared.entities.own(entity).ok_or(Error::NoSuchEntity)?.layer);
            zones.extend(joined(cx, entity).map(|zone| zone.to_string()));
        }
        let (from, time, layer) = (cx.me(), cx.clock(), layer.unwrap_or_default());
        let deadline = deadline.map(|lifetime| time + lifetime);
        let cause = cx.shared.entities.cause(cx.now()).map(Box::new);
        let mut event =
            Occurrence { topic, from, time, deadline, zones, area, layer, step: None, data, cause };
        raised::check(&event)?;
        if event.zones.is_empty() && event.area.is_empty() && !everywhere {
            return Err(Error::NoScope);
        }
        event.zones = if everywhere { Vec::new() } else { outermost(event.zones) };
        Ok(event)
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    /// The number of the last event. The high half is drawn at each start.
    number: Option<u64>,
    recent: VecDeque<Arc<Raised>>,
    bytes: usize,
    /// Those that nobody has wanted so far, with the cells that lack them.
    unposted: Vec<(Arc<Raised>, Vec<Cell>)>,
    /// Whether somebody may have begun to want those.
    pub(super) may_post: bool,
    /// The root that took each cell's last post, and when. It is watched, since it may die before
    /// the event has reached the cells above and below.
    holders: Map<Cell, (Id, SharedTime)>,
    /// The cells whose roots are gone, and may have taken with them what was raised.
    pub(super) rerooted: Vec<Cell>,
    /// The posts that await a receipt, by the event's number and the cell's path.
    routed: Requests<(u64, u64), (Arc<Raised>, Cell)>,
}

impl Outbox {
    pub(super) fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.routed.is_empty()
    }

    pub(super) fn has_raised(&self) -> bool {
        self.number.is_some()
    }

    /// Whether a peer that is about to leave should stay for its last event.
    pub(super) fn is_busy(&self, now: SharedTime, zones: &Zones) -> bool {
        let stay =
            if zones.is_busy() || !self.routed.is_empty() { LONG_FAREWELL } else { FAREWELL };
        self.recent.back().is_some_and(|last| now < last.event.time + stay)
    }

    pub(super) fn raise(
        &mut self,
        cx: &mut Context,
        zones: &mut Zones,
        reporter: &Reporter,
        new: NewEvent,
    ) -> Result<Arc<Raised>, Error> {
        let event = new.check(cx)?;
        if self.bytes >= MAX_RAISED || cx.inbox.is_flooded() {
            return Err(Error::Busy);
        }
        let last = self.number.unwrap_or_else(|| cx.random() << u32::BITS);
        let raised = Arc::new(Raised::new(cx, *self.number.insert(last.wrapping_add(1)), event));
        if raised.event.area.is_empty() {
            zones.raise(cx, &raised)?;
        } else {
            // Every listener is in the world's tree, which therefore knows what nobody wants.
            zones.visit(cx, WORLD)?;
            self.post(cx, zones, reporter, raised.clone(), cells(&raised));
        }
        self.bytes += raised.size();
        self.recent.push_back(raised.clone());
        Ok(raised)
    }

    pub(super) fn on_receipt(
        &mut self,
        cx: &Context,
        from: Id,
        receipt: Receipt,
    ) -> Result<(), Malformed> {
        let cell = Cell::from_path(receipt.layer, receipt.cell)?;
        if cx.could_own(from, cx.cell_key(cell))
            && self.routed.remove((receipt.number, receipt.cell)).is_some()
        {
            self.holders.insert(cell, (from, cx.clock()));
        }
        Ok(())
    }

    pub(super) fn holders(&self) -> impl Iterator<Item = Id> {
        self.holders.values().map(|&(root, _)| root)
    }

    pub(super) fn on_lost(&mut self, peer: Id) {
        let lost = self.holders.extract_if(.., |_, (root, _)| *root == peer);
        self.rerooted.extend(lost.map(|(cell, _)| cell));
        self.may_post = true;
    }

    /// Lets go of the events that are held no longer.
    pub(super) fn expire(&mut self, cx: &mut Context, zones: &Zones) {
        let now = cx.clock();
        while let Some(raised) = self.recent.pop_front_if(|it| it.event.time + MEMORY < now) {
            self.release(cx, zones, &raised, false);
        }
    }

    /// This peer goes. What it has only just raised may not have left.
    pub(super) fn abandon(&mut self, cx: &mut Context, zones: &Zones) {
        while let Some(raised) = self.recent.pop_front() {
            let is_fresh = cx.clock() < raised.event.time + FAREWELL;
            self.release(cx, zones, &raised, is_fresh);
        }
    }

    pub(super) fn tend(&mut self, cx: &mut Context, zones: &Zones, reporter: &Reporter) {
        let now = cx.clock();
        self.holders.retain(|_, (_, sent)| now <= *sent + REPEATED);
        self.repeat(now);
        let is_useful = |it: &Raised| now <= it.event.time + MEMORY && !it.event.is_overdue(now);
        self.unposted.retain(|(raised, _)| is_useful(raised));
        while let Some(due) = self.routed.next_due(cx.now()) {
            let Due::Again(key, (raised, cell), _) = due else { continue };
            if is_useful(raised) {
                cx.route(cx.cell_key(*cell), raised.post(*cell, Way::Across));
            } else {
                self.routed.remove(key);
            }
        }
        if std::mem::take(&mut self.may_post) {
            for (raised, cells) in std::mem::take(&mut self.unposted) {
                self.post(cx, zones, reporter, raised, cells);
            }
        }
    }

    /// Marks the recent events of the `rerooted` cells to be posted again.
    fn repeat(&mut self, now: SharedTime) {
        if self.rerooted.is_empty() {
            return;
        }
        let rerooted = std::mem::take(&mut self.rerooted);
        for raised in self.recent.iter().filter(|it| now <= it.event.time + REPEATED) {
            let mut lost = cells(raised);
            lost.retain(|cell| rerooted.contains(cell));
            if !lost.is_empty() {
                self.unposted.push((raised.clone(), lost));
                self.may_post = true;
            }
        }
    }

    /// Hands an event back to the game, unless it has got on its way.
    fn release(&mut self, cx: &mut Context, zones: &Zones, raised: &Raised, is_fresh: bool) {
        self.bytes -= raised.size();
        let lacks_receipt = |cell: &Cell| self.routed.get((raised.number, cell.path())).is_some();
        let is_stuck = cx.scribe.is_cut_off()
            || zones.is_out_of_touch(cx, &raised.event)
            || cells(raised).iter().any(lacks_receipt);
        // Past its deadline, the game has asked for it to be dropped.
        if (is_fresh || is_stuck) && !raised.event.is_overdue(cx.clock()) {
            cx.inbox.push(Event::Unheard { occurrence: raised.event.clone() });
        }
    }

    fn post(
        &mut self,
        cx: &mut Context,
        zones: &Zones,
        reporter: &Reporter,
        raised: Arc<Raised>,
        cells: Vec<Cell>,
    ) {
        if !zones.may_be_wanted(&raised.event) {
            return self.unposted.push((raised, cells));
        }
        for cell in cells {
            let post = raised.post(cell, Way::Across);
            let root = reporter.root_of(cell).filter(|&it| cx.overlay.contact_of(it).is_some());
            if let Some(root) = root {
                cx.send(root, post);
                cx.overlay.probe(root, RETRY);
                self.holders.insert(cell, (root, cx.clock()));
                continue;
            }
            let (key, retry) = ((raised.number, cell.path()), Retry::every(RETRY, MEMORY + RETRY));
            self.routed.start(cx.now(), key, (raised.clone(), cell), retry);
            if !cx.route(cx.cell_key(cell), post) {
                self.routed.hasten(key, cx.now());
            }
        }
    }
}

fn cells(raised: &Raised) -> Vec<Cell> {
    covering(raised.event.layer, raised.event.area.iter().map(Shape::bounds))
}

/// An event for a zone reaches those within it anyway.
fn outermost(mut zones: Vec<String>) -> Vec<String> {
    zones.sort_unstable();
    let mut kept = Vec::<String>::new();
    for zone in zones {
        if !lineage(&zone).any(|outer| kept.iter().any(|it| it == outer)) {
            kept.push(zone);
        }
    }
    kept
}
