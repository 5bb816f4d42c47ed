//! Heger's areas of effect, on the cells of the octree.
//!
//! A listener's `reporter` tells the cells around it where it hears. An event goes from its `outbox`
//! to the cells that it meets, whose `brokers` pass it to those whom it touches.

mod broker;
mod brokers;
pub(super) mod cells;
mod client;
mod outbox;
mod reporter;
mod subscription;
mod uplink;

use std::sync::Arc;

use palmier_overlay::{Id, Malformed};
use palmier_proto::events::{Answer, Receipt};

use self::{brokers::Brokers, outbox::Outbox, reporter::Reporter};
pub(super) use self::{
    client::{Client, Clients, Who},
    subscription::Trail,
    uplink::{LEASE, RENEWAL},
};
use super::{Context, courses::Runner, raised::Raised, zones::Zones};
use crate::{Course, space::Cell};

/// A cell whose events a peer matches, because it owns the cell's key.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct EventCellStatus {
    /// The cell's lowest corner.
    pub corner: [f64; 3],
    /// Its side in metres.
    pub side: f64,
    /// How many peers report to this very cell.
    pub listeners: usize,
    /// The continuous events whose manager it is.
    pub manages: Vec<Course>,
}

#[derive(Default)]
pub(super) struct Areas {
    pub(super) reporter: Reporter,
    outbox: Outbox,
    pub(super) brokers: Brokers,
}

impl Areas {
    pub(super) fn is_empty(&self) -> bool {
        self.reporter.is_empty() && self.outbox.is_empty() && self.brokers.is_empty()
    }

    pub(super) fn raise(&mut self, cx: &mut Context, zones: &Zones, raised: Arc<Raised>) {
        self.outbox.add(cx, (zones, &self.reporter), raised);
    }

    /// Somebody may have begun to want what this peer has kept to itself.
    pub(super) fn on_filter(&mut self) {
        self.outbox.hopeful = true;
    }

    /// Whether any event awaits a cell's receipt.
    pub(super) fn is_busy(&self) -> bool {
        self.outbox.is_busy()
    }

    pub(super) fn owes(&self, raised: &Raised) -> bool {
        self.outbox.owes(raised)
    }

    pub(super) fn on_receipt(
        &mut self,
        cx: &Context,
        from: Id,
        receipt: Receipt,
    ) -> Result<(), Malformed> {
        let cell = Cell::from_path(receipt.cell)?;
        if cx.could_own(from, cx.cell_key(cell)) {
            self.outbox.on_receipt(receipt.number, cell);
        }
        Ok(())
    }

    pub(super) fn on_answer(
        &mut self,
        cx: &mut Context,
        from: Id,
        answer: Answer,
        runner: &mut Runner,
    ) -> Result<(), Malformed> {
        if answer.child != 0 {
            return self.brokers.on_answer(cx, from, answer);
        }
        let cell = Cell::from_path(answer.cell)?;
        if self.reporter.on_answer(cx, from, cell, &answer) {
            runner.vouch(cx.clock(), &answer.vouched);
        }
        Ok(())
    }

    pub(super) fn on_lost(&mut self, peer: Id) {
        self.outbox.hopeful = true;
        self.reporter.on_lost(peer);
        self.brokers.on_lost(peer);
    }

    pub(super) fn tend(&mut self, cx: &mut Context, zones: &Zones) {
        self.reporter.take_broken().for_each(|cell| self.outbox.repeat(cell, cx.clock()));
        self.outbox.tend(cx, (zones, &self.reporter));
        self.brokers.tend(cx);
    }
}
