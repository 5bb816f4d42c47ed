//! The shared clock: the age of the world, as its peers agree on it.
//!
//! It is a peer's own clock plus an offset, which follows what other peers say. Small differences
//! are averaged away by running a little faster or slower. A large one is closed by a step of
//! whoever is behind. So the clock never runs backwards.

mod age;
mod offset;
mod readings;

use std::time::Duration;

pub(crate) use self::readings::Reading;
use self::{offset::Offset, readings::Readings};
use crate::{Id, Notice, Overlay, Time};

/// A clock that differs by more microseconds than this keeps another time altogether.
const STEP: i64 = 250_000;
/// How often a peer far away in the ring is asked for the time. Ring neighbours alone would mix too slowly.
const SAMPLE: Duration = Duration::from_secs(14);
/// A world this young may have been founded in ignorance of an older one. Its last survivor has
/// no second witness, and needs this long at most to call at a grave.
const YOUTH: Time = Time::from_micros(40_000_000);
/// How long a peer that is ahead of everybody waits for them to follow, before it slows down.
const PATIENCE: Duration = Duration::from_secs(10);
/// For this long after a step, what others tell unasked may be its echo. If each added a guess at
/// the way to that, and guessed too much, they would overtake each other in turn without end.
const ECHO: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Clock {
    /// Absent until the peer has joined.
    offset: Option<Offset>,
    readings: Readings,
    ahead_since: Option<Time>,
    echoes_until: Time,
    next_sample: Time,
    samples: u32,
}

impl Clock {
    /// The shared time at a moment of the peer's own, which is no earlier than the last reading.
    pub(crate) fn at(&self, now: Time) -> Time {
        let shared = self.offset.as_ref().map_or(0, |offset| micros(now) + offset.at(now));
        Time::from_micros(shared.max(0).cast_unsigned())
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
    fn start(&mut self, now: Time) {
        self.readings.expire(now);
        let told = self.readings.at_least(2).or(self.readings.at_least(1));
        self.offset = Some(Offset::new(now, told.unwrap_or(-micros(now))));
        self.next_sample = now + SAMPLE;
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

impl Overlay {
    /// The time that all peers of the world share. It never runs backwards, but it may step
    /// forwards. It stands at zero until [`Notice::Joined`].
    pub fn clock(&self) -> Time {
        self.links.clock.at(self.now())
    }

    /// Goes on from a time that was saved, on joining. An older world's clock stays as it is, since
    /// its peers would not follow a single witness.
    #[doc(hidden)]
    pub fn resume_clock(&mut self, saved: Time) {
        let (now, clock) = (self.now(), self.clock());
        let followed = clock < YOUTH || self.companions() <= 1;
        if followed && micros(saved) > micros(clock) + STEP {
            self.links.clock.offset = Some(Offset::new(now, micros(saved) - micros(now)));
            for peer in self.links.open_peers() {
                self.links.send_dated(peer, None);
            }
        }
    }

    pub(crate) fn start_clock(&mut self) {
        self.links.clock.start(self.links.now);
    }

    pub(crate) fn on_reading(&mut self, reading: Reading) {
        let (now, quorum) = (self.now(), self.companions().clamp(1, 2));
        let clock = &mut self.links.clock;
        let reading = if now < clock.echoes_until { reading.without_guess() } else { reading };
        let own = clock.offset.as_ref().map(|offset| offset.at(now));
        clock.readings.expire(now);
        if !clock.readings.add(reading, own) {
            return;
        }
        if clock.steer(now, quorum) {
            tracing::debug!(clock = ?self.clock(), "stepped the shared clock");
            for peer in self.links.open_peers() {
                self.links.send_dated(peer, None);
            }
            self.notify(Notice::ClockStepped);
        } else if own.is_some_and(|own| reading.is_below(own - STEP)) {
            self.links.send_dated(reading.peer, None);
        }
    }

    /// Asks others for the time, in turn, since nothing else pings a busy link.
    pub(crate) fn tend_clock(&mut self) {
        let (now, clock) = (self.now(), &mut self.links.clock);
        if clock.next_sample <= now {
            (clock.next_sample, clock.samples) = (now + SAMPLE, clock.samples.wrapping_add(1));
            let (turn, witnesses) = (clock.samples as usize, self.witnesses());
            let asked = witnesses.get(turn % witnesses.len().max(1));
            asked.into_iter().for_each(|&peer| self.links.ask_time(peer));
        }
        self.ring.alarm.set(self.links.clock.next_sample);
    }

    /// A member's table or a guest's hosts. It takes two to move a clock, so failing that, anyone.
    fn witnesses(&self) -> Vec<Id> {
        let usual: Vec<_> = self.ring.table.ids().chain(self.hosts()).collect();
        if usual.len() >= 2 { usual } else { self.links.open_peers() }
    }
}

fn micros(time: Time) -> i64 {
    time.as_micros().cast_signed()
}
