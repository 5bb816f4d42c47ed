//! The shared clock: the age of the world, as its peers agree on it.
//!
//! It is a peer's own clock plus an offset, which follows what other peers say. Small differences
//! are averaged away by running a little faster or slower. A large one is closed by a step of
//! whoever is behind. So the clock never runs backwards.

use std::time::Duration;

use crate::{Id, SharedTime, Time};

/// A clock that differs by more microseconds than this keeps another time altogether.
const STEP: i64 = 250_000;
/// A world this young may have been founded in ignorance of an older one. Its last survivor has
/// no second witness, and needs this long at most to dial a lost peer.
const YOUNG_WORLD: SharedTime = SharedTime::from_micros(40_000_000);
/// How long a peer that is ahead of everybody waits for them to follow, before it slows down.
const PATIENCE: Duration = Duration::from_secs(10);
/// For this long after a step, what others tell unasked may be its echo. If each added a guess at
/// the way to that, and guessed too much, they would overtake each other in turn without end.
const ECHO: Duration = Duration::from_secs(10);
/// The clock gains or loses one part in 2 to the power of this.
const GENTLE: u32 = 5;
/// The same for a clock that is far ahead, and may not step back.
const STEEP: u32 = 1;
/// The latest reading of this many peers is kept, for this long.
const PEERS: usize = 5;
const LIFETIME: Duration = Duration::from_secs(45);
/// The longest way that a packet is assumed to have come, in microseconds. Being less than a step,
/// it lets no clock step unless another really is ahead.
const MAX_ONE_WAY: i64 = STEP * 4 / 5;
/// A later time than this, over 2,000 years, is ignored.
const MAX_TIME: u64 = 1 << 56;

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
            (clock < YOUNG_WORLD || others <= 1) && saved > clock.as_micros().cast_signed() + STEP;
        if steps {
            self.offset = Some(Offset::new(now, saved - micros(now)));
        }
        steps
    }

    /// Takes a reading, at a peer that keeps time with so many `others`.
    pub(crate) fn read(&mut self, now: Time, mut new: Reading, others: usize) -> Option<Reaction> {
        if now < self.echoes_until {
            new.least -= new.guess;
        }
        let own = self.offset.as_ref().map(|offset| offset.at(now));
        self.readings.expire(now);
        if !self.readings.add(new, own) {
            None
        } else if self.steer(now, others.clamp(1, 2)) {
            Some(Reaction::Stepped)
        } else {
            (new.most < own? - STEP).then_some(Reaction::Behind)
        }
    }

    /// Moves towards what `quorum` peers bear out. Returns whether that took a step.
    fn steer(&mut self, now: Time, quorum: usize) -> bool {
        let witnesses = if self.at(now) < YOUNG_WORLD { 1 } else { quorum };
        let Some(offset) = &mut self.offset else { return false };
        let (own, readings) = (offset.at(now), &self.readings);
        if let Some(ahead) = readings.at_least(witnesses).filter(|&ahead| ahead > own + STEP) {
            (*offset, self.ahead_since) = (Offset::new(now, ahead), None);
            self.echoes_until = now + ECHO;
            return true;
        }
        let alone = readings.0.iter().all(|reading| reading.most < own - STEP);
        self.ahead_since = alone.then(|| self.ahead_since.unwrap_or(now));
        let low = readings.at_least(quorum).unwrap_or(own);
        let high = readings.at_most(quorum, own - STEP).unwrap_or(own);
        let aim = match self.ahead_since {
            Some(since) if since + PATIENCE <= now => {
                readings.at_least(1).filter(|_| readings.0.len() >= quorum).unwrap_or(own)
            }
            // Half the way, since the others may be coming to meet this peer.
            _ if low <= high => own.midpoint(own.clamp(low, high)),
            _ => own.midpoint(low.midpoint(high)),
        };
        offset.aim(now, aim);
        false
    }
}

/// The shared time less the peer's own, in microseconds, which changes at a bounded rate.
struct Offset {
    since: Time,
    from: i64,
    change: i64,
}

impl Offset {
    fn new(now: Time, offset: i64) -> Self {
        Self { since: now, from: offset, change: 0 }
    }

    fn at(&self, now: Time) -> i64 {
        let pace = if self.change < -STEP { STEEP } else { GENTLE };
        let most = (micros(now) - micros(self.since)).max(0) >> pace;
        self.from + self.change.clamp(-most, most)
    }

    fn aim(&mut self, now: Time, target: i64) {
        let from = self.at(now);
        *self = Self { since: now, from, change: target - from };
    }
}

/// What another peer has said of the time, as a range of offsets that holds however the packets
/// were delayed. Queues, repeats and pauses only widen it, so they cannot pull a correct clock.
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
        let way = micros(Time::ZERO + round_trip / 2).min(MAX_ONE_WAY);
        let most = asked.map_or(i64::MAX, |asked| stamp - way - micros(asked));
        let guess = if asked.is_some() { 0 } else { way };
        Some(Self { peer, taken: now, least: stamp + way - micros(now), most, guess })
    }
}

/// The oldest first.
#[derive(Default)]
struct Readings(Vec<Reading>);

impl Readings {
    fn expire(&mut self, now: Time) {
        self.0.retain(|reading| now < reading.taken + LIFETIME);
    }

    /// Keeps a reading, and says so, unless it came unasked and is no news to a peer whose offset
    /// is `own`. Such readings can only pull forwards, so they must not crowd out the others.
    fn add(&mut self, reading: Reading, own: Option<i64>) -> bool {
        let old = self.0.iter().position(|old| old.peer == reading.peer);
        let known = old.map(|old| self.0[old].least).or(own);
        let ahead = own.is_some_and(|own| reading.least > own + STEP);
        let news = ahead || known.is_none_or(|known| reading.least > known + STEP);
        if reading.most == i64::MAX && !news {
            return false;
        }
        if let Some(index) = old.or((self.0.len() == PEERS).then_some(0)) {
            self.0.remove(index);
        }
        self.0.reserve_exact(PEERS - self.0.len());
        self.0.push(reading);
        true
    }

    /// The highest offset that so many peers are sure to have reached.
    fn at_least(&self, peers: usize) -> Option<i64> {
        let reached = |bound: &i64| self.0.iter().filter(|r| r.least >= *bound).count() >= peers;
        self.0.iter().map(|reading| reading.least).filter(reached).max()
    }

    /// The lowest offset that so many peers are sure not to exceed, ignoring those below `floor`.
    fn at_most(&self, peers: usize, floor: i64) -> Option<i64> {
        let bounds = || self.0.iter().map(|reading| reading.most).filter(|&most| most >= floor);
        bounds().filter(|&bound| bounds().filter(|&most| most <= bound).count() >= peers).min()
    }
}

fn micros(time: Time) -> i64 {
    time.as_micros().cast_signed()
}
