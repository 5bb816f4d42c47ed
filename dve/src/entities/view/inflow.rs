//! The observer's end of one stream: reading its packets.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Malformed, Map, SharedTime};

use super::catalogue::Update;
use crate::{
    Entity,
    context::Context,
    entities::streams::packet::{
        Acknowledgement, Entry, MAX_BASELINES, Packed, State, Window, heartbeat,
    },
    limits::MAX_DATA,
    motion::{Sample, Track, Transit},
};

/// A placed object's state begins with its version.
const MAX_STATE: usize = MAX_DATA + size_of::<u64>();
/// An acknowledgement waits for a packet to ride on, until it is owed for this many entries.
const OWED: usize = 12;

/// A track, with the number of the packet that brought it.
struct Received {
    packet: u64,
    track: Track,
    wait: Duration,
}

struct Slot {
    entity: Entity,
    state: Bytes,
    /// Those that may yet be a baseline, the latest last.
    tracks: VecDeque<Received>,
}

/// What a packet says of each slot.
pub(super) type Updates = Map<u32, Update>;

#[derive(Default)]
pub(super) struct Inflow {
    slots: Map<u32, Slot>,
    /// No slot from this one on has been introduced.
    unused: u32,
    arrived: Window,
    /// The packet numbers, whether or not they could be acknowledged.
    numbers: Window,
    /// Whether anything has come since the last acknowledgement, and how many entries that may be lost.
    owed: Option<usize>,
    transit: Transit,
}

impl Slot {
    /// Returns the track unless a later one has come, and fails if its baseline is not here.
    fn receive(
        &mut self,
        packet: u64,
        entry: &Entry,
    ) -> Result<Option<&Received>, Option<Malformed>> {
        if self.tracks.iter().any(|it| it.packet == packet) {
            return Ok(None);
        }
        let named = |it: &Received| Some(it.packet) == packet.checked_sub(entry.baseline);
        let index = self.tracks.iter().position(named);
        let baseline = (entry.baseline > 0).then(|| index.ok_or(None)).transpose()?;
        let old = baseline.map(|index| &self.tracks[index]);
        let track = entry.delta.apply(old.map(|old| &old.track)).map_err(Some)?;
        let wait = entry.wait.or(old.map(|old| old.wait)).unwrap_or_default();
        let latest = self.tracks.back().is_none_or(|last| last.packet < packet);
        // A late one may still name an earlier baseline, but is then of no use.
        if latest {
            self.tracks.drain(..baseline.unwrap_or(0));
        }
        let place = self.tracks.partition_point(|it| it.packet < packet);
        self.tracks.insert(place, Received { packet, track, wait });
        if self.tracks.len() > MAX_BASELINES {
            self.tracks.pop_front();
        }
        Ok(self.tracks.back().filter(|_| latest))
    }
}

impl Inflow {
    pub(super) fn entity(&self, slot: u32) -> Option<Entity> {
        self.slots.get(&slot).map(|slot| slot.entity)
    }

    /// Notes that a slot has been introduced, whether or not it is wanted. Returns whether it is new.
    pub(super) fn pass(&mut self, slot: u32) -> bool {
        let is_new = slot >= self.unused;
        self.unused = self.unused.max(slot.saturating_add(1));
        is_new
    }

    /// Notes a packet's whole number, for a stream that this peer has not had from its start.
    pub(super) fn count(&mut self, number: u64) {
        self.numbers.insert(number);
    }

    pub(super) fn open(&mut self, slot: u32, entity: Entity) {
        self.slots.insert(slot, Slot { entity, state: Bytes::new(), tracks: VecDeque::new() });
    }

    pub(super) fn close(&mut self, slot: u32) {
        self.slots.swap_remove(&slot);
    }

    /// What is owed to the owner, which is then taken as sent.
    pub(super) fn acknowledge(&mut self, epoch: u64) -> Option<Acknowledgement> {
        self.owed.take().map(|_| Acknowledgement::new(epoch, self.arrived))
    }

    pub(super) fn owes_much(&self) -> bool {
        self.owed.is_some_and(|entries| entries >= OWED)
    }

    pub(super) fn on_state(
        &mut self,
        state: &[u8],
        updates: &mut Updates,
    ) -> Result<(), Malformed> {
        let state @ State { slot: number, .. } = State::decode(state)?;
        let Some(slot) = self.slots.get_mut(&number) else { return Ok(()) };
        let new = state.apply(&slot.state)?;
        if new.len() > MAX_STATE {
            return Err(Malformed("a state is too large"));
        }
        slot.state = new.clone();
        updates.entry(number).or_default().states.push(new);
        Ok(())
    }

    pub(super) fn on_packed(
        &mut self,
        cx: &Context,
        packed: &Packed,
        updates: &mut Updates,
    ) -> Result<(), Malformed> {
        let (number, sent) = (packed.number(self.numbers), packed.time(cx.clock()));
        self.numbers.insert(number);
        self.transit.measure(sent, cx.clock());
        let mut whole = true;
        for entry in &packed.entries {
            let Some(slot) = self.slots.get_mut(&entry.slot) else {
                // It may have overtaken its introduction.
                whole &= entry.slot < self.unused;
                continue;
            };
            match slot.receive(number, entry) {
                Ok(Some(received)) => {
                    let sample = sample(received, sent, &self.transit);
                    updates.entry(entry.slot).or_default().sample = Some(sample);
                }
                Ok(None) => {}
                Err(None) => whole = false,
                Err(Some(error)) => return Err(error),
            }
        }
        if whole {
            self.arrived.insert(number);
            *self.owed.get_or_insert(0) += packed.entries.len();
        }
        Ok(())
    }
}

/// An entity is drawn so far in the past that news of any change has come by then.
fn sample(Received { track, wait, .. }: &Received, sent: SharedTime, transit: &Transit) -> Sample {
    if wait.is_zero() {
        return Sample::present(track.clone());
    }
    let (delay, until) = (transit.usual() + wait.as_secs_f64(), sent + heartbeat(*wait) + *wait);
    Sample { track: track.clone(), wait: *wait, delay, until }
}
