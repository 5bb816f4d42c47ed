//! What one link's traffic says about the peer: its round trip, and whether it is alive.

use std::time::Duration;

use crate::Time;

/// The timeout of a link that has not been measured.
const FIRST_TIMEOUT: Duration = Duration::from_millis(600);
/// Added to every timeout, for the other side's scheduler.
const SLACK: Duration = Duration::from_millis(40);
/// The least time between pings, once the first has gone unanswered.
const PING_SPACING: Duration = Duration::from_millis(125);
/// Findings count pings as well as time, so a peer that was itself paused condemns nobody.
const PINGS_TO_SUSPECT: u8 = 2;
const PINGS_TO_CONDEMN: u8 = 9;
/// How much longer a suspect has to answer.
const GRACE: Duration = Duration::from_secs(1);
/// The least silence that is remarkable on a busy link.
const LULL: Duration = Duration::from_millis(350);
/// A gap between messages counts as this many microseconds at most.
const IDLE_GAP: u32 = 1_500_000;
/// A link is busy while its mean gap is below this.
const BUSY_GAP: u32 = 500_000;
/// How old the last measurement of a busy link may be.
const MEASURED: Duration = Duration::from_secs(10);
/// The quickest round trip is kept in units of this many microseconds. It rises by one with each
/// slower sample, in case the path has changed.
const GRAIN: u32 = 16;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Finding {
    Late,
    Suspect,
    Dead,
}

#[derive(Default)]
pub(super) struct Liveness {
    pub(super) last_heard: Time,
    /// The smoothed round trip and its variation in microseconds, as in RFC 6298. 0 is unknown.
    smoothed: u32,
    variation: u32,
    quickest: u16,
    /// The smoothed gap between the peer's messages, in microseconds.
    gap: u32,
    /// Pings sent since the peer was last heard.
    pings: u8,
    suspect: bool,
    first_ping: Time,
    next_ping: Time,
}

impl Liveness {
    pub(super) fn new(now: Time) -> Self {
        Self {
            last_heard: now,
            quickest: u16::MAX,
            gap: IDLE_GAP,
            first_ping: now,
            ..Self::default()
        }
    }

    pub(super) fn is_suspect(&self) -> bool {
        self.suspect
    }

    pub(super) fn round_trip(&self) -> Option<Duration> {
        (self.smoothed != 0).then(|| Duration::from_micros(self.smoothed.into()))
    }

    /// The round trip without queues, or about a second if it is longer or unknown.
    pub(super) fn quickest(&self) -> Duration {
        Duration::from_micros((u32::from(self.quickest) * GRAIN).into())
    }

    pub(super) fn timeout(&self) -> Duration {
        let margin = Duration::from_micros(4 * u64::from(self.variation)) + SLACK;
        self.round_trip().map_or(FIRST_TIMEOUT, |round_trip| round_trip + margin)
    }

    pub(super) fn measure(&mut self, sample: Duration) {
        let sample = sample.as_micros().clamp(1, 10_000_000) as u32;
        let grains = u16::try_from(sample / GRAIN).unwrap_or(u16::MAX);
        self.quickest = self.quickest.saturating_add(1).min(grains);
        if self.smoothed == 0 {
            (self.smoothed, self.variation) = (sample, sample / 16);
        } else {
            self.variation = (3 * self.variation + self.smoothed.abs_diff(sample)) / 4;
            self.smoothed = (7 * self.smoothed + sample) / 8;
        }
    }

    /// Whether the link is busy and due for a ping that only measures, which is then taken as sent.
    pub(super) fn renew_measurement(&mut self, now: Time) -> bool {
        let busy = self.pings == 0 && self.gap < BUSY_GAP && now < self.last_heard + LULL;
        let due = busy && self.first_ping + MEASURED <= now;
        if due {
            self.first_ping = now;
        }
        due
    }

    /// Starts to measure anew, on another path.
    pub(super) fn forget_path(&mut self) {
        self.quickest = u16::MAX;
        self.smoothed /= 2;
    }

    /// Notes a frame from the peer. Returns whether that clears it of suspicion.
    pub(super) fn hear(&mut self, now: Time, traffic: bool) -> bool {
        if traffic {
            let gap = now.as_micros().saturating_sub(self.last_heard.as_micros());
            self.gap = (7 * self.gap + gap.min(IDLE_GAP.into()) as u32) / 8;
        } else if self.pings > 0 {
            // Alive, with nothing to say: the link has gone idle.
            self.gap = (self.gap + IDLE_GAP) / 2;
        }
        (self.last_heard, self.pings) = (now, 0);
        std::mem::take(&mut self.suspect)
    }

    /// How long a closely watched link may be silent.
    pub(super) fn patience(&self, heartbeat: Duration) -> Duration {
        if self.gap < BUSY_GAP {
            LULL.max(Duration::from_micros(3 * u64::from(self.gap)))
        } else {
            heartbeat
        }
    }

    /// When the next ping is due, if the link is being probed.
    pub(super) fn next_ping(&self) -> Option<Time> {
        (self.pings > 0).then_some(self.next_ping)
    }

    /// Notes that a ping is being sent, and says what the unanswered ones before it mean.
    pub(super) fn ping(&mut self, now: Time) -> Finding {
        let timeout = self.timeout();
        let unanswered = self.pings;
        self.pings = self.pings.saturating_add(1);
        if unanswered == 0 {
            (self.first_ping, self.next_ping) = (now, now + timeout);
            return Finding::Late;
        }
        self.next_ping = now + PING_SPACING.max(timeout / 4);
        let waited = now - self.first_ping;
        if unanswered >= PINGS_TO_CONDEMN && waited >= 2 * timeout + GRACE {
            Finding::Dead
        } else if unanswered >= PINGS_TO_SUSPECT && waited >= 2 * timeout && !self.suspect {
            self.suspect = true;
            Finding::Suspect
        } else {
            Finding::Late
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_pause_of_this_peer_condemns_nobody() {
        let mut liveness = Liveness::new(Time::ZERO);
        let hours = (0..10).map(|hour| Time::ZERO + Duration::from_secs(3600 * hour));
        let findings = Vec::from_iter(hours.map(|now| liveness.ping(now)));
        let first = |finding| findings.iter().position(|it| *it == finding);
        assert_eq!((first(Finding::Suspect), first(Finding::Dead)), (Some(2), Some(9)));
    }
}
