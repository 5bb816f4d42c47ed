//! Finding the capacity of this peer's uplink.
//!
//! The peer keeps a model of the queue before its uplink, at the rate that it believes in, and has
//! [witnesses](super::witnesses) measure the real one whenever the model says that there is one. If
//! all of them find it too long, the rate becomes what the link has delivered meanwhile, and from
//! then on packets wait for the model. If they find none, the rate rises.

use std::{collections::VecDeque, time::Duration};

use palmier_proto::overlay::Echo;

use super::{
    unasked::Unasked,
    witnesses::{Reading, WITNESSES, Witnesses},
};
use crate::{
    Alarm, Id, Time, TokenBucket,
    basics::{Transport, quic_model::PACKET_OVERHEAD},
};

const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The bytes a second that it starts from, and that it stays between.
const FIRST_RATE: u64 = 16_000;
const MIN_RATE: u64 = 6000;
const MAX_RATE: u64 = 1 << 32;
/// A peer that sends less is not taken for the cause of a first queue.
const QUIET: u64 = 10_000;
/// A delay below this may be noise.
const NOISE: Duration = millis(10);
/// A queue is too long from this on, until a limit is found. After that it is too long if it
/// exceeds the model's by the second of these.
const LONG_QUEUE: Duration = millis(35);
const EXCESS: Duration = millis(15);
/// A queue this long may be full, and then more was sent than delivered.
const OVERFLOW: Duration = millis(50);
/// No pacing builds a queue this long, so it is too long whatever the model says.
const STANDING: Duration = millis(60);
/// With this much jitter, delays show no queue, and a limit that they have shown is dropped.
const MAX_JITTER: Duration = millis(60);
/// The longest pause in which a queue drains, and the most that the model is ahead.
const MAX_QUEUE: Duration = millis(300);
/// The time between stamps: while a queue is in doubt, while the model has one, and otherwise.
const HASTY: Duration = millis(30);
const CALM: Duration = millis(150);
const ROUTINE: Duration = millis(1000);
/// A routine stamp also waits for this many bytes, so that a quiet peer sends next to none.
const ROUTINE_BYTES: u64 = 24 << 10;
/// Packets that follow each other more closely than this are one burst.
const BURST_GAP: Duration = millis(2);
/// A stamp follows an unpaced burst by this much, or it might overtake other connections' packets.
const TRAIL: Duration = millis(1);
/// The bytes that a shaper lets pass at once, whatever its rate.
const MTU: u64 = 1500;
/// The least time over which a steady rate is measured.
const SPAN: Duration = millis(60);
/// The rate rises by its distance from the last measured one, as in CUBIC, but by no less than a
/// fiftieth and no more than a quarter.
const STEPS: [u64; 2] = [50, 4];
/// A queue that outlasts this many cuts is not of this peer's making.
const MAX_CUTS: u8 = 4;
/// How many readings make a limit sure.
const CONFIRMATIONS: u8 = 8;
/// A limit is forgotten when no queue has borne it out for this long.
const MEMORY: Duration = Duration::from_secs(60);

/// A moment, and all bytes sent until then.
#[derive(Debug, Clone, Copy, Default)]
struct Point {
    time: Time,
    bytes: u64,
}

impl Point {
    /// The rate from an earlier point, if the bytes have taken `extra` longer than the time between.
    fn rate_since(self, earlier: Self, extra: Duration) -> u64 {
        let micros = (self.time - earlier.time + extra).as_micros().max(1);
        (u128::from(self.bytes.saturating_sub(earlier.bytes)) * 1_000_000 / micros) as u64
    }
}

/// How things stood when a stamp left.
pub(super) struct Note {
    sent: Point,
    burst: Point,
    expected: Duration,
}

#[derive(Clone, Copy)]
struct Warning {
    time: Time,
    witness: Id,
    carried: u64,
    delay: Duration,
    excess: Duration,
}

#[derive(Clone, Copy)]
struct Estimate {
    /// Until a limit is found, this is only what the link has been seen to carry.
    rate: u64,
    /// When a queue last bore the limit out.
    found: Option<Time>,
}

pub(super) struct Capacity {
    pub(super) witnesses: Witnesses<Note>,
    estimate: Estimate,
    queue: TokenBucket,
    unasked: Unasked,
    unasked_share: TokenBucket,
    /// The last packet, the start of its burst, and the last stamp.
    sent: Point,
    burst: Point,
    stamped: Point,
    /// When a stamp is to follow the last burst.
    pub(super) trailer: Alarm,
    /// Readings count only if their stamps left from this time on.
    resumes: Time,
    /// The last few stamps that were answered, with their delays.
    history: VecDeque<(Point, Duration)>,
    /// The latest readings in a row that found too long a queue, the newest first.
    warnings: VecDeque<Warning>,
    /// The smoothed share of stamps that are lost, in percent.
    loss: u64,
    /// The rate at the last cut.
    measured: u64,
    /// When the rate last rose. It rises again only once that has had its effect.
    raised: Time,
    /// The cuts since the queue was last short, and the rate before them.
    cuts: Option<(u8, u64)>,
    /// The highest rate while the last readings bore the limit out, and how many they were.
    confirmed: (u64, u8),
    /// The same for the full set of readings before.
    sure: u64,
}

impl Capacity {
    pub(super) fn new() -> Self {
        Self {
            witnesses: Witnesses::new(),
            estimate: Estimate { rate: FIRST_RATE, found: None },
            queue: TokenBucket::default(),
            unasked: Unasked::default(),
            unasked_share: TokenBucket::default(),
            sent: Point::default(),
            burst: Point::default(),
            stamped: Point::default(),
            trailer: Alarm::default(),
            resumes: Time::ZERO,
            history: VecDeque::new(),
            warnings: VecDeque::new(),
            loss: 0,
            measured: 0,
            raised: Time::ZERO,
            cuts: None,
            confirmed: (0, 0),
            sure: MAX_RATE,
        }
    }

    /// The bytes a second, once a limit is found.
    pub(super) fn limit(&self) -> Option<u64> {
        self.estimate.found.and(Some(self.estimate.rate))
    }

    /// The same, or else the most that the link has been seen to carry.
    pub(super) fn rate(&self) -> u64 {
        self.estimate.rate
    }

    /// Whether many readings in a row have borne out a limit below this rate.
    pub(super) fn is_surely_below(&self, rate: u64) -> bool {
        self.limit().is_some_and(|limit| limit.max(self.sure) < rate)
    }

    /// When the queue would be down to `length` if `bytes` more were sent now. Without a limit,
    /// nothing waits for that.
    pub(super) fn opens(&self, now: Time, bytes: usize, length: Duration) -> Time {
        let Some(rate) = self.limit() else { return Time::ZERO };
        let mut queue = self.queue;
        queue.charge(now, cost(bytes, rate));
        queue.opens(length)
    }

    /// Notes bytes that leave now.
    pub(super) fn charge(&mut self, now: Time, bytes: usize) {
        if self.sent.time + BURST_GAP < now {
            self.burst = Point { time: now, ..self.sent };
        }
        self.sent = Point { time: now, bytes: self.sent.bytes + bytes as u64 };
        self.unasked.hand_over(bytes);
        self.queue.charge(now, cost(bytes, self.estimate.rate));
    }

    /// Takes the driver's count of all bytes that have left.
    pub(super) fn reconcile(&mut self, now: Time, count: u64) {
        let (since, bytes @ 1..) = self.unasked.read(now, count) else { return };
        self.sent.bytes += bytes as u64;
        self.burst.bytes += bytes as u64;
        // They get three quarters at most, or a relay's traffic could starve its own play.
        let cost = cost(bytes, self.estimate.rate).min(now - since + LONG_QUEUE);
        if self.unasked_share.admit(since, cost * 4 / 3, MAX_QUEUE / 3) {
            self.queue.charge(since, cost);
        }
    }

    /// Sends a stamp if one is due. One is `wanted` while something waits for a rate to be proved.
    pub(super) fn measure(&mut self, now: Time, wanted: bool, transport: &mut impl Transport) {
        let (expected, passed) = (self.queue.opens(Duration::ZERO) - now, now - self.stamped.time);
        let (doubted, found) = (!self.warnings.is_empty() || self.cuts.is_some(), self.limit());
        let due = match found {
            _ if self.witnesses.has_newcomer() && (expected <= NOISE || passed >= 2 * CALM) => true,
            _ if doubted => passed >= HASTY,
            None if expected >= LONG_QUEUE || wanted && expected > Duration::ZERO => {
                passed >= HASTY
            }
            Some(_) if expected > NOISE => passed >= CALM,
            // In a lull it would find no queue, even on a link that every burst overflows.
            _ if self.sent.time < now => false,
            _ => passed >= ROUTINE && self.sent.bytes - self.stamped.bytes >= ROUTINE_BYTES,
        };
        let is_check = doubted || !wanted;
        if due && is_check && found.is_none() && !self.witnesses.has_newcomer() {
            self.trailer.set(now + TRAIL);
        } else if due {
            self.stamp(now, transport);
        }
    }

    /// Sends the stamp that has waited for a burst to leave.
    pub(super) fn trail(&mut self, now: Time, transport: &mut impl Transport) {
        if self.trailer.ring(now) {
            self.stamp(now, transport);
        }
    }

    fn stamp(&mut self, now: Time, transport: &mut impl Transport) {
        if self.resumes <= now {
            let expected = self.queue.opens(Duration::ZERO) - now;
            self.stamped = Point { time: now, ..self.sent };
            let note = Note { sent: self.stamped, burst: self.burst, expected };
            if let Some(size) = self.witnesses.stamp(now, note, transport) {
                self.charge(now, size + PACKET_OVERHEAD);
            }
        }
    }

    pub(super) fn on_echo(&mut self, now: Time, from: Id, echo: Echo) {
        let was_idle = |note: &Note| note.expected <= NOISE;
        let Some(reading) = self.witnesses.on_echo(from, echo, was_idle) else { return };
        let Reading { delay, lost, note: Note { sent, expected, .. } } = reading;
        (0..lost).for_each(|_| self.loss += (100 - self.loss) / 8);
        self.loss -= self.loss.div_ceil(8);
        if sent.time < self.resumes {
            return;
        }
        let carried = self.carried(&reading);
        self.history.truncate(2 * WITNESSES);
        self.history.push_front((sent, delay));
        let jitter = self.witnesses.jitter(from, delay.saturating_sub(expected));
        if self.limit().is_none() && self.is_out_of_order(sent.time, delay) {
            self.warnings.clear();
        }
        if jitter >= MAX_JITTER {
            self.estimate.found = None;
            return self.on_short_queue(now, carried, &reading);
        }
        let (found, delay) = (self.estimate.found.is_some(), delay.saturating_sub(jitter));
        if found && delay.min(expected) >= NOISE {
            self.confirm(now);
        }
        let excess = delay.saturating_sub(expected);
        if !found && excess >= LONG_QUEUE && (expected >= 2 * NOISE || carried >= FIRST_RATE) {
            // An earlier reading has proved too much, perhaps with a queue in its quickest trip.
            self.estimate.rate = carried.clamp(FIRST_RATE, self.estimate.rate.max(FIRST_RATE));
        }
        if found && (excess >= EXCESS || delay >= STANDING)
            || !found && delay >= LONG_QUEUE && carried >= QUIET
        {
            let excess = if found { excess } else { delay };
            self.on_long_queue(Warning { time: now, witness: from, carried, delay, excess });
        } else {
            self.on_short_queue(now, carried, &reading);
        }
    }

    /// Forgets witnesses that have fallen silent, and a limit that nothing bears out.
    pub(super) fn sweep(&mut self, now: Time) {
        self.witnesses.sweep();
        self.warnings.retain(|warning| now < warning.time + ROUTINE / 2);
        self.estimate.found.take_if(|found| *found + MEMORY <= now);
        if self.limit().is_none() {
            (self.confirmed, self.sure) = ((0, 0), MAX_RATE);
        }
    }

    fn confirm(&mut self, now: Time) {
        self.estimate.found = Some(now);
        self.confirmed = (self.confirmed.0.max(self.estimate.rate), self.confirmed.1 + 1);
        if self.confirmed.1 == CONFIRMATIONS {
            (self.sure, _) = std::mem::take(&mut self.confirmed);
        }
    }

    /// Whether a stamp has overtaken another or was overtaken, which no queue allows.
    fn is_out_of_order(&self, sent: Time, delay: Duration) -> bool {
        self.history.iter().any(|&(other, other_delay)| {
            let (left, other_left) = (sent + delay, other.time + other_delay);
            if other.time < sent { left + EXCESS < other_left } else { other_left + EXCESS < left }
        })
    }

    /// The link has carried at least this many bytes a second, and just that if it was always busy.
    fn carried(&self, Reading { delay, note, .. }: &Reading<Note>) -> u64 {
        let left = Point { time: note.sent.time + *delay, ..note.sent };
        let departure = |&(point, delay): &(Point, _)| Point { time: point.time + delay, ..point };
        let mut earlier = self.history.iter().map(departure);
        let earlier = earlier.find(|it| it.time + SPAN <= left.time && it.bytes < left.bytes);
        let steady = earlier.map_or(0, |earlier| left.rate_since(earlier, Duration::ZERO));
        // A lone packet that did not wait must not lift a limit.
        let is_lone = note.sent.bytes - note.burst.bytes <= MTU && *delay < NOISE;
        if is_lone && self.limit().is_some() {
            return steady;
        }
        steady.max(note.sent.rate_since(note.burst, (*delay).max(NOISE / 2)))
    }

    fn on_short_queue(&mut self, now: Time, carried: u64, reading: &Reading<Note>) {
        let Reading { delay, note: Note { sent, burst, expected }, .. } = *reading;
        // After a lull, a short queue says nothing of the rate.
        let is_in_burst = sent.bytes - burst.bytes > MTU && sent.time <= burst.time + NOISE;
        if expected > NOISE || self.limit().is_none() && is_in_burst {
            self.warnings.clear();
        }
        self.cuts = None;
        let is_drained = delay <= expected.saturating_sub(EXCESS).max(expected / 4).min(LONG_QUEUE);
        let Estimate { rate, found } = &mut self.estimate;
        let keeps_up = carried >= *rate - *rate / STEPS[0];
        if found.is_none() {
            *rate = carried.clamp(*rate, MAX_RATE);
            self.set_queue(now, delay.min(LONG_QUEUE / 2));
        } else if expected > NOISE && is_drained && keeps_up && self.raised < sent.time {
            // Below it, half the way leads up to it.
            let distance = rate.abs_diff(self.measured) / if *rate < self.measured { 2 } else { 1 };
            *rate = MAX_RATE.min(*rate + distance.clamp(*rate / STEPS[0], *rate / STEPS[1]));
            self.raised = now;
        }
    }

    fn on_long_queue(&mut self, warning: Warning) {
        self.warnings.truncate(4 * WITNESSES);
        self.warnings.push_front(warning);
        let latest = |witness| self.warnings.iter().find(|it| it.witness == witness).copied();
        let all: Option<Vec<_>> = self.witnesses.active().map(latest).collect();
        // A first limit takes more proof, since most peers never meet one.
        let needed = if self.limit().is_some() { WITNESSES } else { 2 * WITNESSES };
        let Some(mut votes) = all.filter(|_| self.warnings.len() >= needed) else { return };
        if votes.len() < 2 {
            votes = self.warnings.iter().take(WITNESSES).copied().collect();
        }
        self.warnings.clear();
        // The lowest may have waited for more than the uplink, and the highest may hide a loss.
        votes.sort_by_key(|warning| warning.carried);
        self.cut(Warning { time: warning.time, ..votes[1] });
    }

    /// Lowers the rate, and pauses until the excess has drained.
    fn cut(&mut self, Warning { time: now, carried, delay, excess, .. }: Warning) {
        let delivered = carried / 100 * (97 - self.loss.min(50));
        // The transport is repeating what was lost. That ends soonest if nothing is added.
        if self.cuts.is_some() && carried / 2 > self.estimate.rate {
            return self.pause(now, self.queue.opens(Duration::ZERO) - now + delay, excess);
        }
        let (cuts, before) = self.cuts.take().unwrap_or((0, delivered));
        if cuts == MAX_CUTS {
            (self.measured, self.confirmed, self.sure) = (before, (0, 0), MAX_RATE);
            return self.witnesses.start_over();
        }
        self.cuts = Some((cuts + 1, before));
        let (rate, queue) = match self.limit() {
            Some(rate) => {
                let most = if cuts > 0 && delay >= OVERFLOW { rate / 3 * 2 } else { rate };
                (delivered.clamp(rate / 2, most), self.queue.opens(Duration::ZERO) - now + excess)
            }
            None if excess >= OVERFLOW => {
                (delivered.min(self.estimate.rate.max(4 * FIRST_RATE)), excess)
            }
            None => (delivered, excess),
        };
        self.estimate = Estimate { rate: rate.clamp(MIN_RATE, MAX_RATE), found: Some(now) };
        self.measured = rate;
        self.pause(now, queue, excess);
        tracing::debug!(rate, ?excess, "met the uplink's limit");
    }

    fn pause(&mut self, now: Time, queue: Duration, excess: Duration) {
        self.witnesses.on_pause();
        self.set_queue(now, queue);
        self.resumes = now + excess.min(MAX_QUEUE);
    }

    fn set_queue(&mut self, now: Time, length: Duration) {
        self.queue = TokenBucket::default();
        self.queue.charge(now, length.min(MAX_QUEUE));
    }
}

/// How long bytes take at a rate.
pub(super) fn cost(bytes: usize, bytes_per_second: u64) -> Duration {
    Duration::from_micros((bytes as u64 * 1_000_000).div_ceil(bytes_per_second.max(1)))
}
