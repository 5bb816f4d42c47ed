//! What a run tells stderr while it goes on.

use palmier::Time;

use super::{participant::Participant, plan::Plan, roster::Roster};
use crate::{
    console::{LINE_EVERY, Progress, note},
    measure::Gauge,
};

/// It shows the phase of a run that is the whole world, and the rates of one in a shared world.
pub(super) struct ProgressLog<'a> {
    plan: &'a Plan,
    line: Progress,
    /// When the rates were last shown, and each peer's counters then.
    since: Time,
    gauges: Vec<Gauge>,
    /// The last reason that a peer gave for not having joined.
    waiting: Option<String>,
}

impl<'a> ProgressLog<'a> {
    pub(super) fn new(plan: &'a Plan, now: Time) -> Self {
        let line = Progress::new(!plan.quiet);
        Self { plan, line, since: now, gauges: Vec::new(), waiting: None }
    }

    pub(super) fn show(&mut self, phase: &str, roster: &Roster, now: Time) {
        if !self.plan.shared {
            return self.line.show(phase.into());
        }
        let worlds = || roster.iter().map(Participant::world);
        self.gauges.extend(worlds().skip(self.gauges.len()).map(Gauge::start));
        if now - self.since >= LINE_EVERY {
            self.since = now;
            let rates = Gauge::line(self.gauges.iter_mut().zip(worlds()));
            note(format!("{} of {} joined; {rates}", roster.joined_count(), self.plan.peers));
        }
    }

    /// A peer has said why it has not joined.
    pub(super) fn waiting(&mut self, reason: String) {
        if self.plan.shared && self.waiting.as_ref() != Some(&reason) {
            note(format!("waiting to join: {reason}"));
        }
        self.waiting = Some(reason);
    }

    pub(super) fn reason_to_wait(&self) -> &str {
        self.waiting.as_deref().unwrap_or("no reason was given")
    }
}
