//! Diabi's interaction streams, as the three items of an entity's feed.
//!
//! The first update of a burst, the last, and one every few seconds between are *references*, which
//! travel as reliable messages. The others are differences from the reference. They may be lost,
//! because none depends on another.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Malformed, SharedTime};
use palmier_proto::interest::{Motion, State};
use palmier_scribe::{Item, Keep};
use prost::Message;

use super::{Track, patch, track::trimmed};
use crate::Rate;

const STATE: u64 = 0;
const REFERENCE: u64 = 1;
const DIFFERENCE: u64 = 2;

/// Updates further apart than this belong to separate bursts.
const BURST: Duration = Duration::from_millis(500);
/// The oldest that a reference may be for a difference to refer to it.
const REFERENCE_AGE: Duration = Duration::from_secs(3);

/// What observers should know of an entity.
#[derive(Clone, PartialEq)]
pub(crate) struct ReplicatedState {
    pub(crate) track: Track,
    pub(crate) state: Bytes,
}

/// The owner's end of a stream.
pub(crate) struct Stream {
    rate: Rate,
    sent: ReplicatedState,
    sent_at: SharedTime,
    reference: ReplicatedState,
    referred_at: SharedTime,
    /// Whether the last update was a difference, which may have been lost.
    open: bool,
    serial: u64,
    state_serial: u64,
}

impl Stream {
    /// Begins with a reference. `set` changes an item of the feed.
    pub(crate) fn new(
        rate: Rate,
        truth: &ReplicatedState,
        now: SharedTime,
        set: impl FnMut(Item),
    ) -> Self {
        let (sent, reference) = (truth.clone(), truth.clone());
        let mut stream = Self {
            rate,
            sent,
            sent_at: now,
            reference,
            referred_at: now,
            open: false,
            serial: 0,
            state_serial: 0,
        };
        stream.refer(truth, now, set);
        stream
    }

    /// Sends an update if one is due. Returns when to ask again, if nothing changes until then.
    /// `resting` says that the game has stopped moving the entity.
    pub(crate) fn tend(
        &mut self,
        truth: &ReplicatedState,
        resting: bool,
        now: SharedTime,
        mut set: impl FnMut(Item),
    ) -> SharedTime {
        let came_to_rest = resting && !truth.track.rests_with(&self.sent.track);
        let jumped = !truth.track.continues(&self.sent.track);
        let needed =
            came_to_rest || jumped || truth.state != self.sent.state || self.is_off(truth, now);
        let over = self.sent_at + BURST <= now;
        if needed && now < self.sent_at + self.rate.interval {
            return self.sent_at + self.rate.interval;
        }
        if needed || over && self.open {
            let key = over || came_to_rest || jumped || self.referred_at + REFERENCE_AGE <= now;
            let difference = (!key).then(|| self.difference(truth)).flatten();
            self.open = difference.is_some();
            match difference {
                Some(difference) => set(Item::new(DIFFERENCE, difference, Keep::Latest)),
                None => self.refer(truth, now, set),
            }
            (self.sent, self.sent_at) = (truth.clone(), now);
        }
        if self.open { self.sent_at + BURST } else { SharedTime::NEVER }
    }

    /// Whether observers' prediction has strayed too far from the game's latest sample.
    fn is_off(&self, truth: &ReplicatedState, now: SharedTime) -> bool {
        let (due, shown) = (truth.track.pose(now), self.sent.track.pose(now));
        let (due, shown) = (truth.track.parts(&due), self.sent.track.parts(&shown));
        let angle = due.1.zip(shown.1).map(|(a, b)| 2.0 * a.dot(b).abs().min(1.0).acos());
        due.0.distance(shown.0) > self.rate.distance
            || angle.is_some_and(|angle| angle > self.rate.angle)
            || due.2.iter().zip(shown.2).any(|(a, b)| (a - b).abs() > self.rate.value)
    }

    fn refer(&mut self, truth: &ReplicatedState, now: SharedTime, mut set: impl FnMut(Item)) {
        self.serial += 1;
        if self.state_serial == 0 || truth.state != self.reference.state {
            self.state_serial = self.serial;
            let state = State { serial: self.serial, data: truth.state.clone() };
            set(Item::new(STATE, state.encode_to_vec().into(), Keep::Always));
        }
        let track = &truth.track;
        let motion = Motion {
            serial: self.serial,
            track: track.numbers(),
            state: self.state_serial,
            jumps: track.jumps,
            oriented: track.oriented,
            values: track.values() as u32,
            patch: None,
        };
        set(Item::new(REFERENCE, motion.encode_to_vec().into(), Keep::Always));
        (self.reference, self.referred_at) = (truth.clone(), now);
    }

    /// `None` if the state has changed so much that a new reference is better.
    fn difference(&self, truth: &ReplicatedState) -> Option<Bytes> {
        let ReplicatedState { track, state } = &self.reference;
        let patch = (truth.state != state).then(|| patch::between(state, &truth.state));
        let track = combine(&truth.track.numbers(), &track.numbers(), i64::wrapping_sub);
        let small = patch.as_ref().is_none_or(|patch| patch.data.len() <= state.len() / 2 + 16);
        let motion = Motion { serial: self.serial, track, patch, ..Motion::default() };
        small.then(|| motion.encode_to_vec().into())
    }
}

impl ReplicatedState {
    /// The observer's end: what the items of a feed say, unless they are between two references.
    pub(crate) fn read<'a>(
        item: impl Fn(u64) -> Option<&'a Bytes>,
    ) -> Result<Option<Self>, Malformed> {
        let (Some(state), Some(reference)) = (item(STATE), item(REFERENCE)) else {
            return Ok(None);
        };
        let (state, reference) =
            (State::decode(state.clone())?, Motion::decode(reference.clone())?);
        if state.serial != reference.state {
            return Ok(None);
        }
        let difference = item(DIFFERENCE).cloned().map(Motion::decode).transpose()?;
        let difference = match difference {
            // It has overtaken its reference, and an older difference is gone with it.
            Some(difference) if difference.serial > reference.serial => return Ok(None),
            Some(difference) if difference.serial == reference.serial => difference,
            _ => Motion::default(),
        };
        let numbers = combine(&reference.track, &difference.track, i64::wrapping_add);
        let Motion { jumps, oriented, values, .. } = reference;
        let track = Track::from_numbers(&numbers, jumps, oriented, values as usize)?;
        let patched =
            difference.patch.map(|patch| patch::apply(&state.data, &patch)).transpose()?;
        Ok(Some(Self { track, state: patched.unwrap_or(state.data) }))
    }
}

fn combine(a: &[i64], b: &[i64], operation: fn(i64, i64) -> i64) -> Vec<i64> {
    let at = |numbers: &[i64], index: usize| numbers.get(index).copied().unwrap_or(0);
    trimmed((0..a.len().max(b.len())).map(|index| operation(at(a, index), at(b, index))).collect())
}
