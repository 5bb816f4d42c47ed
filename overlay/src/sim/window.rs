//! One end's congestion window: CUBIC (RFC 9438), with the real driver's floor.
//!
//! The sender works out when each packet will be acknowledged, so that takes no event.

use std::{collections::VecDeque, time::Duration};

use crate::{
    Time,
    driver::quic_model::{ACK_DELAY, ACK_EVERY, MIN_WINDOW},
};

/// quinn's largest packet, and its first window.
const MTU: f64 = 1200.0;
const INITIAL: f64 = 10.0 * MTU;
const FLOOR: f64 = MIN_WINDOW as f64 * MTU;
/// What is left of the window after a loss, and how fast it grows again.
const BETA: f64 = 0.7;
const C: f64 = 0.4;

/// The packets that one acknowledgement answers.
struct Batch {
    sent: Time,
    acknowledged: Time,
    bytes: u32,
    /// How many more it waits for.
    room: u8,
    has_loss: bool,
}

pub(super) struct Window {
    size: f64,
    /// The size at the last loss, and when that was noticed. Until then it is in slow start.
    last_loss: Option<(f64, Time)>,
    in_flight: u32,
    batches: VecDeque<Batch>,
    /// Whether it has held a packet back. It grows only then.
    full: bool,
    /// When the queue that it last heard of, further along the path, would be empty.
    far_queue: Time,
}

impl Default for Window {
    fn default() -> Self {
        let (last_loss, in_flight, batches, full, far_queue) = Default::default();
        Self { size: INITIAL, last_loss, in_flight, batches, full, far_queue }
    }
}

impl Window {
    /// When to ask again, if a packet cannot go now.
    pub(super) fn closed_until(&mut self, now: Time, bytes: usize) -> Option<Time> {
        while let Some(batch) = self.batches.pop_front_if(|batch| batch.acknowledged <= now) {
            self.in_flight -= batch.bytes;
            if batch.has_loss {
                self.shrink(batch.sent, batch.acknowledged);
            } else if self.full {
                self.grow(&batch);
            }
        }
        self.full = f64::from(self.in_flight) + bytes as f64 >= self.size.max(FLOOR);
        self.batches.front().filter(|_| self.full).map(|batch| batch.acknowledged)
    }

    /// Notes a packet, and its round trip if it were acknowledged at once.
    pub(super) fn send(&mut self, now: Time, bytes: usize, round_trip: Duration, lost: bool) {
        let (answered, bytes) = (now.max(self.far_queue) + round_trip, bytes as u32);
        self.in_flight += bytes;
        match self.batches.back_mut().filter(|it| it.room > 0 && answered < it.acknowledged) {
            Some(batch) => {
                // A packet after a gap is acknowledged at once.
                batch.room = if batch.has_loss { 0 } else { batch.room - 1 };
                (batch.bytes, batch.has_loss) = (batch.bytes + bytes, batch.has_loss || lost);
                if batch.room == 0 {
                    batch.acknowledged = answered;
                }
            }
            None => {
                let (acknowledged, room) = (answered + ACK_DELAY, ACK_EVERY as u8 - 1);
                self.batches.push_back(Batch {
                    sent: now,
                    acknowledged,
                    bytes,
                    room,
                    has_loss: lost,
                });
            }
        }
    }

    pub(super) fn note_queue(&mut self, now: Time, wait: Duration) {
        self.far_queue = self.far_queue.max(now + wait);
    }

    /// Takes the loss of a packet. Those of one round trip count as one.
    pub(super) fn shrink(&mut self, sent: Time, now: Time) {
        if self.last_loss.is_none_or(|(_, noticed)| noticed < sent) {
            self.last_loss = Some((self.size, now));
            self.size = (self.size * BETA).max(2.0 * MTU);
        }
    }

    fn grow(&mut self, batch: &Batch) {
        let bytes = f64::from(batch.bytes);
        let Some((peak, noticed)) = self.last_loss else { return self.size += bytes };
        if noticed < batch.sent {
            let plateau = (peak / MTU * (1.0 - BETA) / C).cbrt();
            let past = (batch.acknowledged - noticed).as_secs_f64() - plateau;
            let cubic = (peak + C * past * past * past * MTU - self.size).min(self.size / 2.0);
            let reno = 3.0 * (1.0 - BETA) / (1.0 + BETA) * MTU;
            self.size += cubic.max(reno) * bytes / self.size;
        }
    }
}
