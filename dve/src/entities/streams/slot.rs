//! One entity in one stream: what the observer has of it, and what it should be sent next.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Id, SharedTime, Time};
use palmier_proto::streams::{End, Introduction, Packet};
use smallvec::SmallVec;

use super::packet::{Entry, MAX_BASELINES, State, Window, heartbeat, round_wait};
use crate::{
    Entity, Layer, Rate,
    codec::without_fields,
    context::Context,
    entities::{
        attachment::Attachment,
        coarse::Kind,
        own::{Fate, Subject},
        protocol::Fields,
    },
    motion::{Delta, Precision, Track},
};

/// The level of the furthest entities.
pub(in crate::entities) const MAX_LEVEL: u8 = 4;
/// The rate at which only the state is sent.
pub(in crate::entities) const STATE_ONLY: u8 = u8::MAX;
/// The interval of a rate with perspective, at each level, as a multiple of its own.
const THINNING: [u32; MAX_LEVEL as usize + 1] = [1, 4, 9, 11, 12];
/// What is added to a wait, for the timers on both sides.
const MARGIN: Duration = Duration::from_millis(16);
/// Updates further apart than this belong to separate bursts.
const BURST: Duration = Duration::from_millis(500);
/// An error counts as this many tolerances at most. So does all that is no matter of degree.
const GRAVE: f64 = 4.0;
/// An update that has just become due counts as this late.
const HEAD_START: Duration = Duration::from_millis(30);

/// A track as the observer has it, if the packet with this number has arrived.
struct Sent {
    packet: u64,
    track: Track,
    wait: Duration,
}

/// What one peer wants of the entity.
pub(super) struct Wish {
    pub(super) peer: Id,
    pub(super) rate: u8,
    pub(super) level: u8,
    /// The generation that it has asked for. It has not asked for a new entity.
    pub(super) asked: Option<u64>,
    /// The fields that it does not want, once it has decided.
    pub(super) omitted: Option<Fields>,
    /// How far away it is, if it would take the entity.
    pub(super) distance: Option<u8>,
}

pub(super) struct Slot {
    pub(super) number: u32,
    /// One for each peer that gets the stream and wants the entity. The finest counts.
    pub(super) wishes: SmallVec<[Wish; 1]>,
    /// What the observer has been told of the entity.
    introduced: Option<Looks>,
    told_receiver: bool,
    state: Bytes,
    state_serial: u64,
    /// The fields that that state lacks.
    omitted: Fields,
    /// Whether the observer may have left its track for a coarse one.
    pub(super) paused: bool,
    /// The baseline if there is one, and the tracks since.
    sent: VecDeque<Sent>,
    has_baseline: bool,
    /// Whether the last of those went in a packet that may be lost.
    unsure: bool,
    /// When it last had news, and when its track was last sent, as news or not.
    updated: Time,
    confirmed: Time,
    /// Since when it has been due.
    waiting: Option<Time>,
}

#[derive(Clone, Copy, PartialEq)]
struct Looks {
    generation: u64,
    size: f64,
    attributes: u64,
    layer: Layer,
    attachment: Option<Attachment>,
    asked: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Motion {
    /// The present track, which continues a burst if that is set.
    Fresh { burst: bool },
    /// The last one again, because it still holds or may have been lost.
    Again { lost: bool },
}

/// What is due of an entity.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub(super) entity: Entity,
    pub(super) urgency: f64,
    pub(super) near: bool,
    /// Whether it has news that is not motion, which must not be lost.
    pub(super) facts: bool,
    /// Whether that is its beginning or its end, which wait for nothing.
    pub(super) abrupt: bool,
    pub(super) motion: Option<Motion>,
    /// The least time between two of its updates.
    pub(super) interval: Duration,
}

/// What is the same for all slots of a stream at one moment.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub(super) now: Time,
    pub(super) clock: SharedTime,
    pub(super) acknowledged: Window,
    /// How long an acknowledgement may take.
    pub(super) timeout: Duration,
}

impl Looks {
    fn of(subject: &Subject) -> Self {
        let Subject { own, description: it, .. } = subject;
        Self {
            generation: own.generation(),
            size: it.size,
            attributes: it.attributes,
            layer: own.layer,
            attachment: own.attachment,
            asked: own.answers.is_some(),
        }
    }
}

impl Slot {
    pub(super) fn new(wishes: SmallVec<[Wish; 1]>) -> Self {
        Self {
            number: 0,
            wishes,
            introduced: None,
            told_receiver: false,
            state: Bytes::new(),
            state_serial: 0,
            omitted: Fields::new(),
            paused: false,
            sent: VecDeque::new(),
            has_baseline: false,
            unsure: false,
            updated: Time::ZERO,
            confirmed: Time::ZERO,
            waiting: None,
        }
    }

    pub(super) fn level(&self) -> u8 {
        self.wishes.iter().map(|wish| wish.level).min().unwrap_or(MAX_LEVEL)
    }

    fn rate(&self) -> u8 {
        self.wishes.iter().map(|wish| wish.rate).min().unwrap_or(0)
    }

    /// The fields that nobody wants.
    fn unwanted(&self, subject: &Subject) -> Fields {
        let of =
            |it: &Wish| it.omitted.clone().unwrap_or_else(|| subject.description.rules.parts());
        let common = |mut all: Fields, one: Fields| {
            all.retain(|field| one.contains(field));
            all
        };
        self.wishes.iter().map(of).reduce(common).unwrap_or_default()
    }

    /// The lowest generation that will do, unless the entity is sent unasked.
    pub(super) fn asked(&self) -> Option<u64> {
        self.wishes.iter().map(|wish| wish.asked).min().flatten()
    }

    /// Takes the next number if it is about to be introduced. So numbers reach the observer in
    /// order, and it can tell a slot that it has closed from one whose introduction is late.
    pub(super) fn take_number(&mut self, next: &mut u32) {
        if self.introduced.is_none() {
            self.number = std::mem::replace(next, next.saturating_add(1));
        }
    }

    /// Whether a peer has missed its introduction.
    pub(super) fn is_strange_to(&self, peer: Id) -> bool {
        self.introduced.is_some() && self.wishes.iter().all(|wish| wish.peer != peer)
    }

    /// What is due now, or else when to look again if the entity does not change until then.
    pub(super) fn need(
        &mut self,
        entity: Entity,
        subject: Option<&Subject>,
        moment: Moment,
    ) -> Result<Need, Time> {
        let near = self.level() == 0;
        let (abrupt, interval) = (true, Duration::ZERO);
        let mut need =
            Need { entity, urgency: GRAVE, near, facts: true, abrupt, motion: None, interval };
        if let Some(subject) = subject {
            self.settle(moment.acknowledged);
            self.assess(subject, moment, &mut need).inspect_err(|_| self.waiting = None)?;
        }
        let late = moment.now - *self.waiting.get_or_insert(moment.now) + HEAD_START;
        need.urgency *= late.as_secs_f64() / f64::from(1 << self.level());
        Ok(need)
    }

    /// Adds what is not motion to a packet. Returns whether the entity is over.
    pub(super) fn tell(
        &mut self,
        cx: &Context,
        entity: Entity,
        subject: Option<&Subject>,
        packet: &mut Packet,
    ) -> bool {
        (self.updated, self.waiting) = (cx.now(), None);
        let mut end = End { entity: entity.0, ..End::default() };
        if let Some(subject) = subject {
            self.tell_changes(cx, subject, packet);
            match subject.fate {
                Fate::HandedTo(receiver) if !self.told_receiver => {
                    end.receiver = Some(receiver.into())
                }
                Fate::Ended => {}
                _ => return false,
            }
        }
        self.told_receiver = true;
        let asked = self.wishes.iter().filter_map(|wish| wish.asked).max();
        let told = self.introduced.map(|it| it.generation);
        end.generation = told.max(asked.filter(|_| subject.is_none())).unwrap_or(0);
        packet.ends.push(end);
        end.receiver.is_none()
    }

    /// The entry for a packet with this number.
    pub(super) fn entry(
        &mut self,
        subject: &Subject,
        motion: Motion,
        (packet, reliable): (u64, bool),
        now: Time,
    ) -> Option<Entry> {
        let (rate, wait) = self.pace(subject);
        let (track, precision) = match (motion, self.sent.back()) {
            (Motion::Again { .. }, Some(last)) => (&last.track, Precision::EXACT),
            _ if subject.fate == Fate::Ended => (subject.own.track(), Precision::EXACT),
            _ => (subject.own.track(), Precision::within(rate.tolerances())),
        };
        let baseline =
            self.sent.front().filter(|it| self.has_baseline && it.track.has_parts_of(track));
        let delta = Delta::between(baseline.map(|it| &it.track), track, precision);
        let track = delta.apply(baseline.map(|it| &it.track)).ok()?;
        let entry = Entry {
            slot: self.number,
            baseline: baseline.map_or(0, |it| packet - it.packet),
            wait: baseline.is_none_or(|it| it.wait != wait).then_some(wait),
            delta,
        };
        if self.sent.len() + 1 >= MAX_BASELINES {
            self.sent.pop_front();
            self.has_baseline = false;
        }
        self.sent.push_back(Sent { packet, track, wait });
        (self.unsure, self.confirmed, self.waiting) = (!reliable, now, None);
        if matches!(motion, Motion::Fresh { .. }) {
            self.updated = now;
            self.paused &= self.rate() == STATE_ONLY;
        }
        Some(entry)
    }

    /// Its rate at its level, and the longest that a change of its motion then waits to be sent.
    fn pace(&self, Subject { own, description, .. }: &Subject) -> (Rate, Duration) {
        let rules = &description.rules;
        let mut rate = rules.rate(if self.rate() == STATE_ONLY { 0 } else { self.rate().into() });
        if rate.perspective {
            let [distance, angle, value] =
                rate.tolerances().map(|it| it * f64::from(1 << self.level()));
            let interval = rate.interval * THINNING[usize::from(self.level())];
            rate = Rate { distance, angle, value, interval, ..rate };
        }
        let (frame, rest) = own.mover.reaction();
        let wait = rate.interval.saturating_add(frame).max(rest).saturating_add(MARGIN);
        (rate, if rules.present { Duration::ZERO } else { round_wait(wait) })
    }

    /// Takes the latest track that has arrived as the baseline.
    fn settle(&mut self, acknowledged: Window) {
        if let Some(index) = self.sent.iter().rposition(|it| acknowledged.contains(it.packet)) {
            self.sent.drain(..index);
            self.has_baseline = true;
            self.unsure &= self.sent.len() > 1;
        }
    }

    fn assess(&self, subject: &Subject, moment: Moment, need: &mut Need) -> Result<(), Time> {
        let (Moment { now, clock, .. }, own) = (moment, subject.own);
        let ((rate, _), truth) = (self.pace(subject), own.track());
        need.interval = rate.interval;
        let fresh = Motion::Fresh { burst: now < self.confirmed + BURST };
        // Between two generations the observer may have taken another owner's word.
        let continues = self.introduced.is_some_and(|it| it.generation == own.generation());
        let Some(last) = self.sent.back().filter(|_| continues) else {
            need.motion = Some(fresh);
            return Ok(());
        };
        let moves = self.rate() != STATE_ONLY;
        let unsent = moves && (self.paused || !truth.says_the_same(&last.track));
        let handed = matches!(subject.fate, Fate::HandedTo(_)) && !self.told_receiver;
        if handed || subject.fate == Fate::Ended {
            need.motion = (unsent || self.unsure).then_some(fresh);
            return Ok(());
        }
        let opens = self.updated + rate.interval;
        need.abrupt = false;
        need.facts = self.introduced != Some(Looks::of(subject))
            || self.state_serial != own.states().serial()
            || self.omitted != self.unwanted(subject);
        if now < opens && (need.facts || unsent) {
            return Err(opens);
        }
        let error = match () {
            () if !unsent => 0.0,
            () if self.paused || !truth.continues(&last.track) || own.is_resting() => GRAVE,
            () => truth.pose(clock).error(&last.track.pose(clock), rate.tolerances()),
        };
        let timeout = if last.wait.is_zero() { BURST } else { moment.timeout };
        let repair = if self.unsure { self.confirmed + timeout } else { Time::NEVER };
        let beats =
            moves && !last.wait.is_zero() && !last.track.is_still() && subject.fate == Fate::Here;
        let beat = if beats { self.confirmed + heartbeat(last.wait) } else { Time::NEVER };
        need.motion = match () {
            () if error > 1.0 => Some(fresh),
            () if repair.min(beat) <= now => Some(Motion::Again { lost: self.unsure }),
            () => None,
        };
        need.urgency = if need.facts { GRAVE } else { error.clamp(1.0, GRAVE) };
        if need.facts || need.motion.is_some() { Ok(()) } else { Err(repair.min(beat)) }
    }

    fn tell_changes(&mut self, cx: &Context, subject: &Subject, packet: &mut Packet) {
        let (slot, looks, log) = (self.number, Looks::of(subject), subject.own.states());
        let before = self.introduced.replace(looks);
        if before != Some(looks) {
            let coarse = subject.own.identity(cx).map(|identity| identity.to_introduction());
            let unasked = self.asked().is_none().then_some(self.level().into());
            packet.introductions.push(Introduction { slot, coarse, unasked });
        }
        let continues = before.is_some_and(|it| it.generation == looks.generation);
        self.told_receiver &= continues;
        // A near observer is not to miss a state, however briefly it was held.
        let since =
            if continues && self.level() == 0 { self.state_serial } else { log.serial() - 1 };
        self.omitted = self.unwanted(subject);
        for state in log.since(since.min(log.serial() - 1)) {
            let state = &select(&subject.description.kind, state, &self.omitted);
            if !continues || *state != self.state {
                packet.states.push(State::encode(slot, &self.state, state));
                self.state = state.clone();
            }
        }
        self.state_serial = log.serial();
    }
}

/// A state without some of its fields. That of a placed object begins with its version.
fn select(kind: &Kind, state: &Bytes, omitted: &[u32]) -> Bytes {
    match state.split_at_checked(size_of::<u64>()) {
        Some((version, value)) if matches!(kind, Kind::Placed(_)) && !omitted.is_empty() => {
            [version, &without_fields(state.slice_ref(value), omitted)].concat().into()
        }
        _ => without_fields(state.clone(), omitted),
    }
}
