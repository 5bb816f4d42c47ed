//! Heger's continuous events: sent once, and computed by all whom they touch.
//!
//! The game's `requests` go to a `ledger`, which keeps each event's `record`. Cells serve it while
//! it is `managed` there, and each listener's `runner` computes the steps by its `formula`.

mod formula;
mod ledger;
mod managed;
mod record;
mod requests;
mod runner;

use palmier_overlay::{Id, Malformed};
use palmier_proto::events::Request;

use self::ledger::Ledger;
pub use self::{formula::Formula, requests::NewCourse};
pub(crate) use self::{formula::Formulas, ledger::may_follow};
pub(super) use self::{
    ledger::is_ledger,
    managed::Managed,
    record::Record,
    requests::CourseRequests,
    runner::{MAX_COPIES, Runner, on_step},
};
use super::Context;
use crate::{
    cells::Roots,
    store::{Done, Tagged},
};

/// The ledgers whose root this peer is.
#[derive(Default)]
pub(crate) struct Ledgers(Roots<Ledger>);

impl Ledgers {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn on_object(&mut self, cx: &mut Context, Done { ticket, group, result, .. }: Done) {
        let Some(ledger) = self.0.get_mut(group) else { return };
        ledger.on_object(cx, ticket, result);
        // One that could not be read must not pass for empty.
        if !ledger.tend(cx) {
            self.0.remove(group);
        }
    }

    pub(crate) fn on_tagged(
        &mut self,
        cx: &mut Context,
        key: Id,
        whole: bool,
        objects: Vec<Tagged>,
    ) {
        if let Some(ledger) = self.0.open(cx, (cx.me(), key), |_| Some(Ledger::new(key))) {
            ledger.on_tagged(cx, whole, objects);
        }
    }

    pub(crate) fn on_deposed(&mut self, key: Id) {
        self.0.remove(key);
    }

    pub(super) fn on_request(
        &mut self,
        cx: &mut Context,
        from: Id,
        request: Request,
    ) -> Result<(), Malformed> {
        let key = ledger::key(cx, request.home)?;
        let ledger =
            cx.overlay.owns(key).then(|| self.0.open(cx, (from, key), |cx| Ledger::load(cx, key)));
        ledger.flatten().map_or(Ok(()), |ledger| ledger.on_request(cx, from, request))
    }

    pub(super) fn on_clock_stepped(&mut self, cx: &Context) {
        self.0.values_mut().for_each(|ledger| ledger.on_clock_stepped(cx.clock()));
    }

    pub(super) fn tend(&mut self, cx: &mut Context) {
        self.0.extract(|ledger| !ledger.tend(cx));
    }
}
