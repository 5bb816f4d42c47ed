//! Heger's continuous events: sent once, and computed by all whom they touch.
//!
//! The game's `requests` go to a `ledger`, which keeps each event's `record`. Cells serve it while it
//! is `managed` there, and each listener's `runner` computes the steps by its `formula`.

mod formula;
mod ledger;
mod managed;
mod record;
mod requests;
mod runner;

use palmier_overlay::{Id, Malformed, Map, Shares};
use palmier_proto::events::Request;

use self::ledger::Ledger;
pub(crate) use self::ledger::is_ledger;
pub use self::{formula::Formula, record::Course};
pub(super) use self::{
    formula::Rule,
    managed::{Charge, Managed},
    requests::Requests,
    runner::{Runner, on_step},
};
use super::Context;
use crate::{Error, Outcome, Ticket, store::Tagged};

/// The most ledgers that one other peer brings about here.
const MAX_OPENED: usize = 4096;

/// The ledgers whose root this peer is.
#[derive(Default)]
pub(crate) struct Ledgers {
    all: Map<Id, Ledger>,
    opened: Shares<MAX_OPENED>,
}

impl Ledgers {
    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(crate) fn awaits(&self, ticket: Ticket) -> bool {
        self.all.values().any(|ledger| ledger.awaits(ticket))
    }

    pub(crate) fn on_object(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        result: Result<Outcome, Error>,
    ) {
        if let Some((&key, ledger)) = self.all.iter_mut().find(|(_, ledger)| ledger.awaits(ticket))
        {
            ledger.on_object(cx, ticket, result);
            // One that could not be read must not pass for empty.
            if !ledger.tend(cx) {
                self.all.swap_remove(&key);
            }
        }
    }

    pub(crate) fn on_placed(
        &mut self,
        cx: &mut Context,
        key: Id,
        whole: bool,
        objects: Vec<Tagged>,
    ) {
        let ledger = self.all.entry(key).or_insert_with(|| Ledger::new(key, cx.me()));
        ledger.on_placed(cx, whole, objects);
    }

    pub(crate) fn on_deposed(&mut self, key: Id) {
        self.all.swap_remove(&key);
    }

    pub(super) fn on_request(
        &mut self,
        cx: &mut Context,
        from: Id,
        request: Request,
    ) -> Result<(), Malformed> {
        let key = ledger::key(cx, request.home)?;
        if !cx.overlay.owns(key) {
            return Ok(());
        }
        if !self.all.contains_key(&key) {
            let all = || self.all.values().map(|ledger| (ledger.opener, 1));
            let room = self.opened.take(cx.now(), from, 1, all);
            if !cx.admits(room) {
                return Ok(());
            }
            self.all.extend(Ledger::load(cx, key, from).map(|ledger| (key, ledger)));
        }
        self.all.get_mut(&key).map_or(Ok(()), |ledger| ledger.on_request(cx, from, request))
    }

    pub(super) fn on_clock_stepped(&mut self, cx: &Context) {
        self.all.values_mut().for_each(|ledger| ledger.on_clock_stepped(cx.clock()));
    }

    pub(super) fn tend(&mut self, cx: &mut Context) {
        self.all.retain(|_, ledger| ledger.tend(cx));
    }
}
