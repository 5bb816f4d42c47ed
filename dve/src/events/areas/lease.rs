//! The reports to one cell, of a peer's listeners or of a cell below: when, and who answers them.

use std::time::Duration;

use palmier_overlay::{Id, SharedTime};
use palmier_proto::events::{Answer, Report, message::Body};

use crate::{events::Context, space::Cell};

/// How often a report is made, at least, and how long it holds.
pub(crate) const RENEWAL: Duration = Duration::from_secs(4);
pub(crate) const LEASE: Duration = Duration::from_secs(12);
pub(crate) const RETRY: Duration = Duration::from_millis(1500);
/// What a cell's new root is given of the past. Older events would come too late.
pub(crate) const REPEATED: Duration = Duration::from_secs(9);
const REMEMBERED_ROOTS: usize = 4;

pub(super) struct Lease {
    pub(super) cell: Cell,
    key: Id,
    pub(super) root: Option<Id>,
    /// The last few roots. Late answers from the others may have displaced the true one.
    pub(super) roots: Vec<Id>,
    sent: SharedTime,
    /// The time of the last report that was answered, or of the first if none was.
    pub(super) served: SharedTime,
    /// Whether one has been answered.
    pub(super) confirmed: bool,
    /// The time of the first that has had no answer since.
    pending: Option<SharedTime>,
    /// The former root may have been one of two, whatever it has answered.
    pub(super) root_changed: bool,
}

impl Lease {
    pub(super) fn new(cx: &Context, cell: Cell) -> Self {
        let (key, sent, served) = (cx.cell_key(cell), SharedTime::ZERO, cx.clock());
        let (root, roots, confirmed, pending, root_changed) = Default::default();
        Self { cell, key, root, roots, sent, served, confirmed, pending, root_changed }
    }

    pub(super) fn is_due(&self, now: SharedTime) -> bool {
        self.sent == SharedTime::ZERO
            || self.sent + if self.pending.is_some() { RETRY } else { RENEWAL } <= now
    }

    /// Since when the root has not answered, if that is longer than events are repeated.
    pub(super) fn outage(&self, now: SharedTime) -> Option<SharedTime> {
        Some(self.served).filter(|&served| self.pending.is_some() && served + REPEATED < now)
    }

    /// Reports are routed, which finds a new root by itself.
    pub(super) fn report(&mut self, cx: &mut Context, report: Report) {
        if let Some(root) = self.root.filter(|_| self.pending.is_some()) {
            cx.overlay.probe(root, RETRY);
        }
        // Several may be on their way, and a root that is silent for longer may be one no more.
        let root =
            self.root.filter(|_| self.pending.is_none_or(|first| cx.clock() < first + RETRY));
        self.sent = cx.clock();
        let pending = self.pending.get_or_insert(self.sent).as_micros();
        let (cell, time) = (self.cell.path(), self.sent.as_micros());
        let (contact, layer) = (cx.overlay.contact().encode(), self.cell.layer().0);
        let report = Report { cell, layer, contact, time, pending, ..report };
        cx.route_via((self.key, root), Body::Report(report));
    }

    /// Returns whether it is from the cell's root.
    pub(super) fn on_answer(&mut self, cx: &Context, from: Id, answer: &Answer) -> bool {
        let time = SharedTime::from_micros(answer.time).min(self.sent);
        if answer.moved {
            self.on_lost(from);
        } else if self.root == Some(from) || cx.could_own(from, self.key) {
            self.root_changed |= self.root.replace(from).is_some_and(|former| former != from);
            self.roots.retain(|&root| root != from);
            self.roots.truncate(REMEMBERED_ROOTS - 1);
            self.roots.insert(0, from);
            self.served = self.served.max(time);
            self.confirmed |= time != SharedTime::ZERO;
            self.pending = self.pending.filter(|_| time < self.sent).map(|first| first.max(time));
        }
        self.root == Some(from)
    }

    pub(super) fn on_lost(&mut self, peer: Id) {
        if self.root.take_if(|root| *root == peer).is_some() {
            (self.sent, self.root_changed) = (SharedTime::ZERO, true);
        }
    }
}
