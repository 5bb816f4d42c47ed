//! How far a run has come.

use std::time::Duration;

use super::plan::Plan;

/// How long what is in flight at the end of the play has to arrive.
pub(super) const DRAIN: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Joining,
    Warmup,
    Play,
    Drain,
    Audit,
    Leaving,
}

impl Phase {
    /// Whether scripts run.
    pub(super) fn is_playing(self) -> bool {
        matches!(self, Self::Warmup | Self::Play)
    }

    /// In words, after it has lasted for `elapsed`.
    pub(super) fn describe(self, plan: &Plan, elapsed: Duration, joined: usize) -> String {
        let seconds = elapsed.as_secs();
        let of = |total: Duration| format!("{seconds} of {} s", total.as_secs());
        match self {
            Self::Joining => format!("joined: {joined} of {}", plan.founders()),
            Self::Warmup => format!("warming up: {}", of(plan.warmup)),
            Self::Play if plan.duration.is_none() => format!("playing: {seconds} s"),
            Self::Play => format!("playing: {}", of(plan.length())),
            Self::Drain => format!("waiting for what is in flight: {}", of(DRAIN)),
            Self::Audit | Self::Leaving => "reading every object".into(),
        }
    }
}
