//! Which routed messages have been delivered, so that neither a rerouted copy nor a replay is.

use std::time::Duration;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::{Id, Time};

/// Deliveries are remembered for one to two of these spans, or of these numbers.
const MEMORY: Duration = Duration::from_secs(60);
const MAX_REMEMBERED: usize = 16_384;
/// An older message than this may have been forgotten.
const MAX_AGE: Duration = Duration::from_secs(45);

#[derive(Default)]
pub(super) struct Delivered {
    recent: IndexSet<(Id, u32), FxBuildHasher>,
    older: IndexSet<(Id, u32), FxBuildHasher>,
    /// When each of the two began.
    recent_since: Time,
    older_since: Time,
}

impl Delivered {
    /// Notes a delivery, and returns whether it is the first.
    pub(super) fn admit(&mut self, origin: Id, serial: u32, now: Time) -> bool {
        if self.recent_since + MEMORY <= now || self.recent.len() >= MAX_REMEMBERED {
            let forgets =
                !std::mem::replace(&mut self.older, std::mem::take(&mut self.recent)).is_empty();
            let since = std::mem::replace(&mut self.recent_since, now);
            self.older_since = if forgets { since } else { self.older_since };
        }
        !self.older.contains(&(origin, serial)) && self.recent.insert((origin, serial))
    }

    /// Whether a message of this age would still be known if it had been delivered.
    pub(super) fn covers(&self, age: Duration, now: Time) -> bool {
        age <= MAX_AGE && (self.older_since == Time::ZERO || age <= now - self.older_since)
    }
}
