//! Telling what the transport has sent by itself: handshakes, acknowledgements, retransmissions and
//! whatever it relays.

use std::time::Duration;

use crate::Time;

/// Half of what was handed over and has not shown up is written off this often, since the size of
/// its headers was only a guess.
const HALF_LIFE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Unasked {
    /// The driver's count at the last reading, and when that was.
    count: u64,
    read: Time,
    /// The bytes that were handed over and have not shown up in it.
    pending: u64,
    halved: Time,
}

impl Unasked {
    pub(super) fn hand_over(&mut self, bytes: usize) {
        self.pending += bytes as u64;
    }

    /// Takes the driver's count. Returns when it was last read, and the unasked bytes since.
    pub(super) fn read(&mut self, now: Time, count: u64) -> (Time, usize) {
        let sent = count.saturating_sub(std::mem::replace(&mut self.count, count));
        let asked = sent.min(self.pending);
        self.pending -= asked;
        if self.halved + HALF_LIFE <= now {
            (self.halved, self.pending) = (now, self.pending / 2);
        }
        (std::mem::replace(&mut self.read, now), (sent - asked) as usize)
    }
}
