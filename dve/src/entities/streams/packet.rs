//! The packed part of a stream's packet, as both ends read and write it. `streams.proto` has the bits.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Malformed, SharedTime};

use crate::motion::{Delta, Reader, Writer, patch};

const EPOCH_BITS: u32 = 4;
const NUMBER_BITS: u32 = 12;
const CLOCK_BITS: u32 = 16;
/// An acknowledgement also covers so many packets before the latest.
const EARLIER: u32 = 16;
const WAIT_BITS: u32 = 6;
const WAIT_UNIT: Duration = Duration::from_millis(8);
/// The bits of a usual step from one slot to the next, and of a usual baseline's age in packets.
const USUAL_STEP: u32 = 2;
const USUAL_AGE: u32 = 2;
const USUAL_SLOT: u32 = 7;
/// A sender uses a baseline only while it has sent fewer tracks of the entity since. So the receiver
/// need keep no more than this.
pub(in crate::entities) const MAX_BASELINES: usize = 16;

/// The number with these low bits that is nearest to another.
fn expand(low: u64, bits: u32, near: u64) -> u64 {
    let ahead = (low.wrapping_sub(near) << (u64::BITS - bits)) as i64 >> (u64::BITS - bits);
    near.saturating_add_signed(ahead)
}

fn is_epoch(low: u64, epoch: u64) -> bool {
    low == epoch % (1 << EPOCH_BITS)
}

/// The latest packets that have arrived. They are numbered from 1.
#[derive(Clone, Copy, Default)]
pub(in crate::entities) struct Window {
    latest: u64,
    /// A bit for the latest and for each before it.
    arrived: u128,
}

impl Window {
    pub(in crate::entities) fn contains(self, number: u64) -> bool {
        let age = self.latest.checked_sub(number).filter(|&age| age < u128::BITS.into());
        age.is_some_and(|age| self.arrived >> age & 1 == 1)
    }

    pub(in crate::entities) fn insert(&mut self, number: u64) {
        self.merge(number, 1);
    }

    fn merge(&mut self, latest: u64, arrived: u128) {
        let aged = |bits: u128, by: u64| bits.unbounded_shl(by.try_into().unwrap_or(u32::MAX));
        let newest = self.latest.max(latest);
        self.arrived = aged(self.arrived, newest - self.latest) | aged(arrived, newest - latest);
        self.latest = newest;
    }
}

#[derive(Clone, Copy)]
pub(in crate::entities) struct Acknowledgement {
    epoch: u64,
    latest: u64,
    earlier: u64,
}

impl Acknowledgement {
    const ALL: u64 = (1 << EARLIER) - 1;

    pub(in crate::entities) fn new(epoch: u64, window: Window) -> Self {
        Self { epoch, latest: window.latest, earlier: (window.arrived >> 1) as u64 & Self::ALL }
    }

    pub(in crate::entities) fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        Self::read(&mut Reader::new(bytes))
    }

    pub(in crate::entities) fn encode(self) -> Bytes {
        let mut writer = Writer::new();
        self.write(&mut writer);
        writer.finish()
    }

    /// Adds it to what a sender knows to have arrived, if it is about that one's stream.
    pub(super) fn add_to(self, window: &mut Window, epoch: u64, last_sent: u64) {
        let latest = expand(self.latest, NUMBER_BITS, last_sent);
        if is_epoch(self.epoch, epoch) && latest <= last_sent {
            window.merge(latest, u128::from(self.earlier) << 1 | 1);
        }
    }

    fn write(self, writer: &mut Writer) {
        writer.bits(EPOCH_BITS, self.epoch);
        writer.bits(NUMBER_BITS, self.latest);
        writer.flag(self.earlier == Self::ALL);
        writer.bits(if self.earlier == Self::ALL { 0 } else { EARLIER }, self.earlier);
    }

    fn read(reader: &mut Reader) -> Result<Self, Malformed> {
        let (epoch, latest) = (reader.bits(EPOCH_BITS)?, reader.bits(NUMBER_BITS)?);
        let earlier = if reader.flag()? { Self::ALL } else { reader.bits(EARLIER)? };
        Ok(Self { epoch, latest, earlier })
    }
}

/// The news of one entity's motion.
pub(in crate::entities) struct Entry {
    pub(in crate::entities) slot: u32,
    /// How many packets back its baseline is, or 0 if it has none.
    pub(in crate::entities) baseline: u64,
    /// The longest that a change of its motion waits to be sent, unless that is the baseline's. It
    /// is zero for an entity that is drawn in the present.
    pub(in crate::entities) wait: Option<Duration>,
    pub(in crate::entities) delta: Delta,
}

/// A change of the state in a slot.
pub(in crate::entities) struct State<'a> {
    pub(in crate::entities) slot: u32,
    patch: Reader<'a>,
}

impl<'a> State<'a> {
    pub(super) fn encode(slot: u32, old: &[u8], new: &[u8]) -> Bytes {
        let mut writer = Writer::new();
        writer.number(USUAL_SLOT, slot.into());
        patch::write(writer, old, new)
    }

    pub(in crate::entities) fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut patch = Reader::new(bytes);
        Ok(Self { slot: patch.number(USUAL_SLOT)?.try_into().map_err(|_| TOO_MANY)?, patch })
    }

    pub(in crate::entities) fn apply(self, old: &[u8]) -> Result<Bytes, Malformed> {
        patch::apply(self.patch, old)
    }
}

/// A wait as an entry can carry it.
pub(super) fn round_wait(wait: Duration) -> Duration {
    WAIT_UNIT * (wait.div_duration_f64(WAIT_UNIT).ceil() as u32).min((1 << WAIT_BITS) - 1)
}

/// A moving entity is confirmed this often, so that it can halt soon after its updates fail.
pub(in crate::entities) fn heartbeat(wait: Duration) -> Duration {
    5 * wait
}

pub(in crate::entities) struct Packed {
    /// A receiver has only the low bits of these three.
    pub(super) epoch: u64,
    pub(super) number: u64,
    pub(super) millis: u64,
    pub(in crate::entities) acknowledgement: Option<Acknowledgement>,
    /// In the order of their slots.
    pub(in crate::entities) entries: Vec<Entry>,
}

impl Packed {
    /// Whether the packets of two epochs look alike.
    pub(in crate::entities) fn confuses(one: u64, other: u64) -> bool {
        is_epoch(one % (1 << EPOCH_BITS), other)
    }

    pub(in crate::entities) fn is_of(&self, epoch: u64) -> bool {
        is_epoch(self.epoch, epoch)
    }

    pub(in crate::entities) fn number(&self, window: Window) -> u64 {
        expand(self.number, NUMBER_BITS, window.latest)
    }

    /// When it was sent.
    pub(in crate::entities) fn time(&self, clock: SharedTime) -> SharedTime {
        let millis = expand(self.millis, CLOCK_BITS, clock.as_micros() / 1000);
        SharedTime::ZERO + Duration::from_millis(millis)
    }

    pub(super) fn encode(&self) -> Bytes {
        let mut writer = Writer::new();
        writer.bits(EPOCH_BITS, self.epoch);
        writer.bits(NUMBER_BITS, self.number);
        writer.bits(CLOCK_BITS, self.millis);
        writer.flag(self.acknowledgement.is_some());
        self.acknowledgement.inspect(|it| it.write(&mut writer));
        let mut next = 0;
        for Entry { slot, baseline, wait, delta } in &self.entries {
            writer.flag(true);
            writer.number(USUAL_STEP, u64::from(*slot) - next);
            next = u64::from(*slot) + 1;
            writer.number(USUAL_AGE, *baseline);
            writer.flag(wait.is_some());
            wait.inspect(|it| {
                writer.bits(WAIT_BITS, it.div_duration_f64(WAIT_UNIT).round() as u64)
            });
            delta.write(&mut writer);
        }
        writer.flag(false);
        writer.finish()
    }

    pub(in crate::entities) fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let reader = &mut Reader::new(bytes);
        let (epoch, number) = (reader.bits(EPOCH_BITS)?, reader.bits(NUMBER_BITS)?);
        let millis = reader.bits(CLOCK_BITS)?;
        let acknowledgement = reader.flag()?.then(|| Acknowledgement::read(reader)).transpose()?;
        let (mut entries, mut next) = (Vec::new(), 0u64);
        while reader.flag()? {
            let slot = next.saturating_add(reader.number(USUAL_STEP)?).try_into();
            let slot: u32 = slot.ok().filter(|_| entries.len() < MAX_ENTRIES).ok_or(TOO_MANY)?;
            next = u64::from(slot) + 1;
            let baseline = reader.number(USUAL_AGE)?;
            let wait = reader.flag()?.then(|| reader.bits(WAIT_BITS)).transpose()?;
            let wait = wait.map(|units| WAIT_UNIT * units as u32);
            entries.push(Entry { slot, baseline, wait, delta: Delta::read(reader)? });
        }
        Ok(Self { epoch, number, millis, acknowledgement, entries })
    }
}

/// The most entries in a packet.
pub(in crate::entities) const MAX_ENTRIES: usize = 256;
const TOO_MANY: Malformed = Malformed("a packet has too many entries, or a slot that is too high");
