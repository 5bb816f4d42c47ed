//! The download budget: how much of its area an observer can afford to see in full.

use std::time::Duration;

use palmier_overlay::Time;

/// What a feed, the overlay and the transport add to a value.
const OVERHEAD: u64 = 70;
/// The traffic is judged this often, which leaves time for the last change to take effect.
const WINDOW: Duration = Duration::from_secs(4);
/// Below this share of the budget, the focus widens again.
const SPARE: f64 = 0.7;
const NARROWING: f64 = 0.7;
const WIDENING: f64 = 1.1;
const NARROWEST: f64 = 1.0 / 1024.0;

#[derive(Default)]
pub(super) struct Budget {
    bytes: u64,
    since: Time,
    /// While over budget: the share of an observer's reach that it still sees in full.
    pub(super) focus: Option<f64>,
}

impl Budget {
    pub(super) fn add(&mut self, bytes: usize) {
        self.bytes += bytes as u64 + OVERHEAD;
    }

    pub(super) fn review(&mut self, now: Time, allowed: Option<u64>) {
        if now < self.since + WINDOW {
            return;
        }
        let elapsed = (now - std::mem::replace(&mut self.since, now)).as_secs_f64();
        let bytes = std::mem::take(&mut self.bytes) as f64;
        let used = allowed.map_or(0.0, |allowed| bytes / elapsed / allowed as f64);
        if used > 1.0 {
            // What is in focus grows about as its area does.
            let focus = self.focus.unwrap_or(1.0) * used.sqrt().recip().min(NARROWING);
            self.focus = Some(focus.max(NARROWEST));
        } else if used < SPARE {
            self.focus = self.focus.map(|focus| focus * WIDENING).filter(|&focus| focus < 1.0);
        }
    }
}
