//! Those whose events have passed this peer's cells, to be told if some may have got no further.

use std::time::Duration;

use palmier_overlay::{Id, Map, SharedTime};
use palmier_proto::events::message::Body;

use crate::events::Context;

/// The most that are remembered. Beyond it, the half that has raised longest ago is forgotten.
const MAX_RAISERS: usize = 4096;
/// The least time between two warnings. One outage shows in several cells, for as long as it lasts.
const SPACING: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Raisers {
    /// Each with when its last event came.
    latest: Map<Id, SharedTime>,
    missed: Option<SharedTime>,
    warned: SharedTime,
}

impl Raisers {
    pub(super) fn is_idle(&self) -> bool {
        self.missed.is_none()
    }

    pub(super) fn note(&mut self, now: SharedTime, raiser: Id) {
        if self.latest.len() >= MAX_RAISERS {
            self.latest.sort_by(|_, one, _, other| one.cmp(other));
            self.latest.drain(..MAX_RAISERS / 2);
        }
        self.latest.insert(raiser, now);
    }

    /// The events that have come since a time may have been lost.
    pub(super) fn miss(&mut self, since: SharedTime) {
        self.missed = Some(self.missed.map_or(since, |earlier| earlier.min(since)));
    }

    pub(super) fn tend(&mut self, cx: &mut Context) {
        let Some(since) = self.missed.take_if(|_| self.warned + SPACING <= cx.clock()) else {
            return;
        };
        self.warned = cx.clock();
        for (&raiser, _) in self.latest.iter().filter(|&(_, &time)| since <= time) {
            cx.route_to(raiser, Body::Missed(since.as_micros()));
        }
    }
}
