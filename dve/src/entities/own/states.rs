//! An entity's latest states, so that one that is held for a frame is not skipped.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::Time;
use smallvec::SmallVec;

/// The most states that are kept, and the most bytes in all but the last.
const MAX_STATES: usize = 8;
const MAX_BYTES: usize = 16 * 1024;
/// A state that was replaced this long ago is of no more use to anybody.
const STALE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(in crate::entities) struct StateLog {
    /// Each with when it was set, the latest last.
    states: SmallVec<[(Time, Bytes); 1]>,
    serial: u64,
}

impl StateLog {
    /// The number of the latest. They count from 1.
    pub(in crate::entities) fn serial(&self) -> u64 {
        self.serial
    }

    /// Those that are kept of the states after the one with this number.
    pub(in crate::entities) fn since(&self, serial: u64) -> impl Iterator<Item = &Bytes> {
        let count = self.serial.saturating_sub(serial).min(self.states.len() as u64) as usize;
        self.states[self.states.len() - count..].iter().map(|(_, state)| state)
    }

    pub(super) fn note(&mut self, now: Time, state: &Bytes) {
        let same = |last: &Bytes| std::ptr::eq(&last[..], &state[..]) || last == state;
        if self.states.last().is_some_and(|(_, last)| same(last)) {
            return;
        }
        self.serial += 1;
        self.states.push((now, state.clone()));
        while let [earlier @ .., _] = &self.states[..]
            && let [_, (replaced, _), ..] = self.states[..]
            && (earlier.len() >= MAX_STATES
                || replaced + STALE <= now
                || earlier.iter().map(|(_, state)| state.len()).sum::<usize>() > MAX_BYTES)
        {
            self.states.remove(0);
        }
    }
}
