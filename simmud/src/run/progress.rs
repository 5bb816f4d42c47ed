//! What a run tells people while it goes on.

use std::time::Duration;

use palmier::Time;

use super::{DRAIN, Phase, Run, Testbed};
use crate::{
    console::{LINE_EVERY, note},
    measure::Gauge,
};

impl<S: Testbed> Run<'_, S> {
    pub(super) fn show_progress(&mut self) {
        let now = self.testbed.now();
        if self.testbed.is_shared() {
            return self.show_rates(now);
        }
        self.progress.show(self.phase_in_words());
    }

    pub(super) fn phase_in_words(&self) -> String {
        let seconds = (self.testbed.now() - self.since).as_secs();
        let of = |total: Duration| format!("{seconds} of {} s", total.as_secs());
        match self.phase {
            Phase::Joining => {
                format!("joined: {} of {}", self.cast.ring.len(), self.plan.founders())
            }
            Phase::Warmup => format!("warming up: {}", of(self.plan.warmup)),
            Phase::Play if self.plan.duration.is_none() => format!("playing: {seconds} s"),
            Phase::Play => format!("playing: {}", of(self.plan.length())),
            Phase::Drain => format!("waiting for what is in flight: {}", of(DRAIN)),
            Phase::Audit | Phase::Leaving => "reading every object".into(),
        }
    }

    fn show_rates(&mut self, now: Time) {
        let (since, gauges) = &mut self.rates;
        let worlds = || self.cast.iter().map(|seat| seat.player.world());
        gauges.extend(worlds().skip(gauges.len()).map(Gauge::start));
        if now - *since >= LINE_EVERY {
            *since = now;
            let rates = Gauge::line(gauges.iter_mut().zip(worlds()));
            note(format!("{} of {} joined; {rates}", self.cast.ring.len(), self.plan.peers));
        }
    }
}
