//! How long the world takes to be whole again after a fault.

use std::time::Duration;

use palmier::Time;

#[derive(Clone, Copy)]
pub(super) struct RecoveryTimer {
    since: Time,
    took: Option<Duration>,
}

impl RecoveryTimer {
    pub(super) fn start(since: Time) -> Self {
        Self { since, took: None }
    }

    /// Stops when the world is first whole. That is costly to find out, so it is not asked again.
    pub(super) fn check(&mut self, now: Time, is_whole: impl FnOnce() -> bool) {
        if self.took.is_none() && is_whole() {
            self.took = Some(now - self.since);
        }
    }

    /// `None` while it runs.
    pub(super) fn took(&self) -> Option<Duration> {
        self.took
    }

    /// Until it stopped, or until now.
    pub(super) fn elapsed(&self, now: Time) -> Duration {
        self.took.unwrap_or(now - self.since)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::fixture::{at, seconds};

    #[test]
    fn it_stops_at_the_first_whole_world() {
        let mut timer = RecoveryTimer::start(at(1));
        timer.check(at(2), || false);
        assert_eq!((timer.took(), timer.elapsed(at(3))), (None, seconds(2)));
        timer.check(at(4), || true);
        timer.check(at(5), || true);
        assert_eq!((timer.took(), timer.elapsed(at(9))), (Some(seconds(3)), seconds(3)));
    }
}
