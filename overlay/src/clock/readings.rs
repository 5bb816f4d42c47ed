//! What other peers have lately said of the time.
//!
//! A reading is a range of offsets, and holds whichever way the packets were delayed. Queues,
//! repeats and pauses only widen it, so they cannot pull a clock that is right.

use std::time::Duration;

use super::{STEP, micros};
use crate::{Id, Time};

/// The latest reading of this many peers is kept, for this long.
const PEERS: usize = 5;
const LIFETIME: Duration = Duration::from_secs(45);
/// The longest way that a packet is assumed to have come, in microseconds. Being less than a step,
/// it lets no clock step unless another really is ahead.
const LONGEST_WAY: i64 = STEP * 4 / 5;
/// A later time than this, over 2,000 years, is ignored.
const MAX_TIME: u64 = 1 << 56;

#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub(crate) peer: Id,
    taken: Time,
    least: i64,
    /// `i64::MAX` for a time that came unasked, and may have been any time on its way.
    most: i64,
    /// The part of `least` that is assumed for the way of a time that came unasked.
    guess: i64,
}

impl Reading {
    /// `peer` has said that it is `stamp`, in answer to a question sent at `asked` if any, on a
    /// link whose quickest round trip is `quickest`.
    pub(crate) fn new(
        peer: Id,
        stamp: u64,
        asked: Option<Time>,
        now: Time,
        quickest: Duration,
    ) -> Option<Self> {
        let stamp = (1..MAX_TIME).contains(&stamp).then_some(stamp.cast_signed())?;
        let asked = asked.filter(|&asked| asked <= now);
        let round_trip = asked.map_or(quickest, |asked| quickest.min(now - asked));
        let way = micros(Time::ZERO + round_trip / 2).min(LONGEST_WAY);
        let most = asked.map_or(i64::MAX, |asked| stamp - way - micros(asked));
        let guess = if asked.is_some() { 0 } else { way };
        Some(Self { peer, taken: now, least: stamp + way - micros(now), most, guess })
    }

    pub(super) fn without_guess(self) -> Self {
        Self { least: self.least - self.guess, guess: 0, ..self }
    }

    pub(super) fn is_below(&self, offset: i64) -> bool {
        self.most < offset
    }
}

/// The oldest first.
#[derive(Default)]
pub(super) struct Readings(Vec<Reading>);

impl Readings {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn expire(&mut self, now: Time) {
        self.0.retain(|reading| now < reading.taken + LIFETIME);
    }

    /// Keeps a reading, and says so, unless it came unasked and is no news to a peer whose offset
    /// is `own`. Such readings can only pull forwards, so they must not crowd out the others.
    pub(super) fn add(&mut self, reading: Reading, own: Option<i64>) -> bool {
        let old = self.0.iter().position(|old| old.peer == reading.peer);
        let known = old.map(|old| self.0[old].least).or(own);
        let ahead = own.is_some_and(|own| reading.least > own + STEP);
        let news = ahead || known.is_none_or(|known| reading.least > known + STEP);
        if reading.most == i64::MAX && !news {
            return false;
        }
        if let Some(index) = old.or((self.len() == PEERS).then_some(0)) {
            self.0.remove(index);
        }
        self.0.reserve_exact(PEERS - self.len());
        self.0.push(reading);
        true
    }

    /// The highest offset that so many peers are sure to have reached.
    pub(super) fn at_least(&self, peers: usize) -> Option<i64> {
        let reached = |bound: &i64| self.0.iter().filter(|r| r.least >= *bound).count() >= peers;
        self.0.iter().map(|reading| reading.least).filter(reached).max()
    }

    /// The lowest offset that so many peers are sure not to exceed, leaving out those below `floor`.
    pub(super) fn at_most(&self, peers: usize, floor: i64) -> Option<i64> {
        let bounds = || self.0.iter().map(|reading| reading.most).filter(|&most| most >= floor);
        bounds().filter(|&bound| bounds().filter(|&most| most <= bound).count() >= peers).min()
    }

    pub(super) fn are_all_below(&self, offset: i64) -> bool {
        self.0.iter().all(|reading| reading.is_below(offset))
    }
}
