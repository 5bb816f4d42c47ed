//! The shared clock: the age of the world, as its peers agree on it.
//!
//! It is a peer's own clock plus an offset, which follows what other peers say. Small differences
//! are averaged away by running a little faster or slower. A large one is closed by a step of
//! whoever is behind. So the clock never runs backwards.

mod offset;
mod readings;

use std::time::Duration;

pub(crate) use self::readings::Reading;
use self::{offset::Offset, readings::Readings};
use crate::{SharedTime, Time};

/// A clock that differs by more microseconds than this keeps another time altogether.
const STEP: i64 = 250_000;
/// A world this young may have been founded in ignorance of an older one. Its last survivor has
/// no second witness, and needs this long at most to dial a lost peer.
const YOUTH: SharedTime = SharedTime::from_micros(40_000_000);
/// How long a peer that is ahead of everybody waits for them to follow, before it slows down.
const PATIENCE: Duration = Duration::from_secs(10);
/// For this long after a step, what others tell unasked may be its echo. If each added a guess at
/// the way to that, and guessed too much, they would overtake each other in turn without end.
const ECHO: Duration = Duration::from_secs(10);

/// What a reading calls for.
pub(crate) enum Reaction {
    /// This clock has stepped forwards, of which all links must hear.
    Stepped,
    /// The reading's peer is far behind, and must be told the time.
    Behind,
}

#[derive(Default)]
pub(crate) struct Clock {
    /// Absent until the peer has joined.
    offset: Option<Offset>,
    readings: Readings,
    ahead_since: Option<Time>,
    echoes_until: Time,
}

impl Clock {
    /// The shared time at a moment of the peer's own, which is no earlier than the last reading.
    pub(crate) fn at(&self, now: Time) -> SharedTime {
        let shared = self.offset.as_ref().map_or(0, |offset| micros(now) + offset.at(now));
        SharedTime::from_micros(shared.max(0).cast_unsigned())
    }

    /// Whether all others that it has heard lately are far behind.
    pub(crate) fn is_ahead(&self) -> bool {
        self.ahead_since.is_some()
    }

    /// What to tell others. 0 says nothing.
    pub(crate) fn stamp(&self, now: Time) -> u64 {
        self.at(now).as_micros().max(self.offset.is_some().into())
    }

    /// Takes the time of the world, or starts from zero if nobody has told it.
    pub(crate) fn start(&mut self, now: Time) {
        self.readings.expire(now);
        let told = self.readings.at_least(2).or(self.readings.at_least(1));
        self.offset = Some(Offset::new(now, told.unwrap_or(-micros(now))));
    }

    /// Steps to a saved time, and returns whether it has. The clock of an older world with several
    /// `others` stays as it is, since they would not follow a single witness.
    pub(crate) fn resume(&mut self, now: Time, saved: SharedTime, others: usize) -> bool {
        let (clock, saved) = (self.at(now), saved.as_micros().cast_signed());
        let steps =
            (clock < YOUTH || others <= 1) && saved > clock.as_micros().cast_signed() + STEP;
        if steps {
            self.offset = Some(Offset::new(now, saved - micros(now)));
        }
        steps
    }

    /// Takes a reading, at a peer that keeps time with so many `others`.
    pub(crate) fn read(&mut self, now: Time, reading: Reading, others: usize) -> Option<Reaction> {
        let reading = if now < self.echoes_until { reading.without_guess() } else { reading };
        let own = self.offset.as_ref().map(|offset| offset.at(now));
        self.readings.expire(now);
        self.readings.add(reading, own).then_some(())?;
        if self.steer(now, others.clamp(1, 2)) {
            return Some(Reaction::Stepped);
        }
        reading.is_below(own? - STEP).then_some(Reaction::Behind)
    }

    /// Moves towards what `quorum` peers bear out. Returns whether that took a step.
    fn steer(&mut self, now: Time, quorum: usize) -> bool {
        let witnesses = if self.at(now) < YOUTH { 1 } else { quorum };
        let Some(offset) = &mut self.offset else { return false };
        let (own, readings) = (offset.at(now), &self.readings);
        if let Some(ahead) = readings.at_least(witnesses).filter(|&ahead| ahead > own + STEP) {
            (*offset, self.ahead_since) = (Offset::new(now, ahead), None);
            self.echoes_until = now + ECHO;
            return true;
        }
        let alone = readings.are_all_below(own - STEP);
        self.ahead_since = alone.then(|| self.ahead_since.unwrap_or(now));
        let low = readings.at_least(quorum).unwrap_or(own);
        let high = readings.at_most(quorum, own - STEP).unwrap_or(own);
        let aim = match self.ahead_since {
            Some(since) if since + PATIENCE <= now => {
                readings.at_least(1).filter(|_| readings.len() >= quorum).unwrap_or(own)
            }
            // Half the way, since the others may be coming to meet this peer.
            _ if low <= high => own.midpoint(own.clamp(low, high)),
            _ => own.midpoint(low.midpoint(high)),
        };
        offset.aim(now, aim);
        false
    }
}

fn micros(time: Time) -> i64 {
    time.as_micros().cast_signed()
}
