//! Measuring the queue before this peer's uplink.
//!
//! A *witness* is a linked peer that answers a *stamp* with the time at which it came. How much
//! longer than ever that has taken is the queueing delay, one way, so the witness's own uplink plays
//! no part. Its downlink does, which is why there are several.

use std::{collections::VecDeque, time::Duration};

use palmier_proto::overlay::{Echo, frame::Body};

use crate::{
    Id, Parcel, Time,
    basics::{ConnectionId, Lane, Transport},
};

pub(super) const WITNESSES: usize = 3;
/// A peer that is nearer than this is probably on this side of the uplink.
const NEAR: Duration = Duration::from_millis(2);
/// The quickest trip grows by one part in this many of the time that passes, as two clocks drift.
const DRIFT: u64 = 5000;
/// The most stamps that wait for one witness's echo. Then it has no say until it answers.
const MAX_PENDING: usize = 8;
/// A queue stands if every witness has found at least this delay.
const QUEUE: Duration = Duration::from_millis(20);
/// A reading is out of date after this long.
const RECENT: Duration = Duration::from_secs(1);

struct Witness<T> {
    peer: Id,
    connection: ConnectionId,
    lane: Lane,
    round_trip: Duration,
    /// The quickest trip as the difference of the two clocks, in microseconds that wrap, and when
    /// that was last brought up to date.
    quickest: Option<(u32, Time)>,
    /// One of its trips was made while no queue stood. Until then it would take the queue for a part
    /// of its path, and so has no say.
    calibrated: bool,
    /// When the first stamp left that it has answered. What others found before proves nothing.
    first: Option<Time>,
    pending: VecDeque<(u8, Time, T)>,
    /// The last delay that this peer's own sending did not explain, and the most that it has lately
    /// fallen by.
    excess: Duration,
    jitter: Duration,
    /// When its last stamp was sent, and when that left the queue.
    last: (Time, Time),
}

/// What an echo says.
pub(super) struct Reading<T> {
    pub(super) delay: Duration,
    /// How many stamps for that witness were lost just before.
    pub(super) lost: usize,
    /// What was noted with the stamp.
    pub(super) note: T,
}

pub(super) struct Witnesses<T> {
    /// The one whose turn it is comes first.
    all: Vec<Witness<T>>,
    serial: u8,
}

impl<T> Witnesses<T> {
    pub(super) fn new() -> Self {
        Self { all: Vec::new(), serial: 0 }
    }

    pub(super) fn has_vacancy(&self) -> bool {
        self.all.len() < WITNESSES
    }

    /// Those that have a say.
    pub(super) fn active(&self) -> impl Iterator<Item = Id> {
        self.calibrated().filter(|it| it.pending.len() < MAX_PENDING).map(|it| it.peer)
    }

    fn calibrated(&self) -> impl Iterator<Item = &Witness<T>> {
        self.all.iter().filter(|it| it.calibrated)
    }

    /// Whether a queue stands, if any witness has been stamped since a time.
    fn find_queue(&self, since: Time) -> Option<bool> {
        let readings = self.calibrated().map(|it| it.last).filter(|&(sent, _)| since <= sent);
        readings.map(|(sent, left)| left - sent).min().map(|delay| delay >= QUEUE)
    }

    /// Whether one has never been sent a stamp, and so has nothing to compare the next with.
    pub(super) fn has_newcomer(&self) -> bool {
        self.all.first().is_some_and(|it| it.quickest.is_none() && it.pending.is_empty())
    }

    /// Takes a peer if there is room, or if it would answer much sooner than another.
    pub(super) fn consider(
        &mut self,
        now: Time,
        peer: Id,
        (connection, lane): (ConnectionId, Lane),
        round_trip: Duration,
    ) {
        let is_far = |witness: &Witness<T>| witness.round_trip >= NEAR;
        if round_trip >= NEAR {
            self.all.retain(is_far);
        } else if self.all.iter().any(is_far) {
            return;
        }
        if let Some(known) = self.all.iter_mut().find(|it| it.peer == peer) {
            return (known.connection, known.lane) = (connection, lane);
        }
        if !self.has_vacancy() {
            let farthest = self.all.iter().max_by_key(|it| it.round_trip);
            match farthest.filter(|it| it.round_trip > 2 * round_trip + 10 * NEAR) {
                Some(it) if self.can_spare(now, it) => self.remove(it.connection),
                _ => return,
            }
        }
        let (quickest, calibrated, first, pending, excess, jitter, last) = Default::default();
        let witness = Witness {
            peer,
            connection,
            lane,
            round_trip,
            quickest,
            calibrated,
            first,
            pending,
            excess,
            jitter,
            last,
        };
        self.all.insert(0, witness);
    }

    /// A successor can be calibrated only against another witness, and while no queue stands.
    fn can_spare(&self, now: Time, witness: &Witness<T>) -> bool {
        let others = self.calibrated().any(|other| other.peer != witness.peer);
        !witness.calibrated || others && self.find_queue(now - RECENT) != Some(true)
    }

    pub(super) fn remove(&mut self, connection: ConnectionId) {
        self.all.retain(|witness| witness.connection != connection);
    }

    /// Lets go of those that no longer answer.
    pub(super) fn sweep(&mut self) {
        self.all.retain(|witness| witness.pending.len() < MAX_PENDING);
    }

    /// Takes whatever delay there is now for part of the paths.
    pub(super) fn start_over(&mut self) {
        self.all
            .iter_mut()
            .for_each(|witness| (witness.quickest, witness.calibrated) = (None, false));
    }

    /// Takes the part of a delay that this peer's own sending does not explain. A queue that is
    /// overfed only grows, so whatever comes and goes is jitter. Returns how much all paths have.
    pub(super) fn jitter(&mut self, from: Id, excess: Duration) -> Duration {
        for witness in self.all.iter_mut().filter(|it| it.peer == from) {
            let fall = std::mem::replace(&mut witness.excess, excess).saturating_sub(excess);
            witness.jitter = fall.max(witness.jitter * 7 / 8);
        }
        self.all.iter().map(|witness| witness.jitter).min().unwrap_or_default()
    }

    /// This peer has paused, which explains the next fall.
    pub(super) fn on_pause(&mut self) {
        self.all.iter_mut().for_each(|witness| witness.excess = Duration::ZERO);
    }

    /// Sends the next witness a stamp. Returns its size, unless none has gone.
    pub(super) fn stamp(
        &mut self,
        now: Time,
        note: T,
        transport: &mut impl Transport,
    ) -> Option<usize> {
        (!self.all.is_empty()).then(|| self.all.rotate_left(1))?;
        let witness = self.all.last_mut().filter(|it| it.pending.len() < MAX_PENDING)?;
        self.serial = self.serial.wrapping_add(1);
        witness.pending.push_back((self.serial, now, note));
        let Parcel(packet) = Parcel::frame(Body::Stamp(self.serial.into()));
        let size = packet.len();
        // Even on a full lane, since that is when it matters. There are only a few, and tiny ones.
        transport.send(witness.connection, witness.lane, packet);
        Some(size)
    }

    /// `was_idle` tells by its note whether a stamp should have met no queue.
    pub(super) fn on_echo(
        &mut self,
        from: Id,
        echo: Echo,
        was_idle: impl Fn(&T) -> bool,
    ) -> Option<Reading<T>> {
        let index = self.all.iter().position(|it| it.peer == from)?;
        let witness = &mut self.all[index];
        let lost = witness.pending.iter().position(|&(serial, ..)| echo.stamp == serial.into())?;
        let (_, sent, note) = witness.pending.drain(..=lost).next_back()?;
        let trip = echo.time.wrapping_sub(sent.as_micros() as u32);
        let (quickest, since) = witness.quickest.unwrap_or((trip, sent));
        let drift = (sent - since).as_micros() as u64 / DRIFT;
        let delay = trip.wrapping_sub(quickest).wrapping_sub(drift as u32).cast_signed().max(0);
        witness.quickest = Some((trip.wrapping_sub_signed(delay), sent));
        if !witness.calibrated {
            let first = *witness.first.get_or_insert(sent);
            // The model of a busy peer lags behind a queue that is just building.
            let is_quiet = was_idle(&note) && self.find_queue(sent - RECENT).is_none();
            let is_clear = self.find_queue(first) == Some(false) || is_quiet;
            self.all[index].calibrated = is_clear || self.calibrated().next().is_none();
            return None;
        }
        let delay = Duration::from_micros(delay.unsigned_abs().into());
        witness.last = (sent, sent + delay);
        self.note_overtaking();
        Some(Reading { delay, lost, note })
    }

    /// No stamp overtakes another in a shared queue, so the one that was overtaken met jitter.
    fn note_overtaking(&mut self) {
        for index in 0..self.all.len() {
            let (sent, left) = self.all[index].last;
            let later = self.all.iter().filter(|other| other.last.0 > sent);
            let lag = later.map(|other| left - other.last.1).max().unwrap_or_default();
            self.all[index].jitter = self.all[index].jitter.max(lag);
        }
    }
}
