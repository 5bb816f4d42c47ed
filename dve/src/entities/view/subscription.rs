//! What this peer wants of one owner, and what that owner has been told of it.

use std::time::Duration;

use palmier_overlay::{Id, Malformed, Map, Time};
use palmier_proto::streams::{self as wire, End, Introduction, Islanders, Packet, Sight};

use super::{
    catalogue::Catalogue,
    inflow::{Inflow, Updates},
    sharing::Sharing,
};
use crate::{
    Entity,
    context::Context,
    entities::{
        coarse::CoarseUpdate,
        own::BRIEF,
        protocol::Fields,
        streams::{STATE_ONLY, packet::Packed},
    },
};

/// An entity is let go, or taken at a coarser rate, after it has not been wanted for this long.
const LATE: Duration = Duration::from_secs(3);
/// The same for a level.
const LEVEL_LATE: Duration = Duration::from_secs(1);
/// A level that only sets the order on a full uplink waits this long for another change to ride on.
const UNHURRIED: Duration = Duration::from_secs(8);
/// The least time between two distances of one entity.
const DISTANCES: Duration = Duration::from_millis(700);
const NO_DISTANCE: u8 = u8::MAX;
/// The most changes in one message.
const MAX_CHANGES: usize = 1024;

/// How closely an entity is to be followed. Lower numbers are finer.
#[derive(Clone, Default)]
pub(super) struct Grade {
    pub(super) rate: u8,
    pub(super) level: u8,
    /// Whether the level changes the rate.
    pub(super) perspective: bool,
    /// The fields of its state that are not wanted, if its protocol has been asked.
    pub(super) omitted: Option<Fields>,
    /// How far away it is, if it migrates and this peer would take it.
    pub(super) distance: Option<u8>,
}

/// An entity's receiver, the entity in its next generation, and what is wanted of it there.
type Handed = (Id, (Entity, u64), Grade);

/// The finest that has lately been wanted, and until when.
#[derive(Clone, Copy)]
struct Finest(u8, Time);

impl Finest {
    fn want(&mut self, value: u8, now: Time, late: Duration) {
        if value <= self.0 || self.1 <= now {
            *self = Self(value, now + late);
        }
    }
}

struct Want {
    rate: Finest,
    level: Finest,
    distance: Finest,
    perspective: bool,
    /// The fields that no observer has lately wanted, and until when no further one is left out.
    omitted: Option<(Fields, Time)>,
    generation: u64,
    until: Time,
    /// What the owner has been asked for, and when.
    told: Option<(wire::Want, Time)>,
    /// Until when nothing need be asked, since the owner sends it unasked.
    unasked: Time,
    slot: Option<u32>,
    /// Whether the owner has said that it has no such entity.
    ended: bool,
}

#[derive(Default)]
pub(super) struct Subscription {
    /// It is 0 until the owner has been asked.
    pub(super) epoch: u64,
    /// Whether the owner has opened the stream.
    pub(super) answered: bool,
    pub(super) inflow: Inflow,
    pub(super) sharing: Sharing,
    /// Until when it is not to be shared, because a gateway has let it down.
    pub(super) alone: Time,
    wants: Map<Entity, Want>,
    drops: Vec<u64>,
    sight: Option<Sight>,
    load: u32,
    islanders: Vec<u64>,
}

/// What a peer tells every owner of itself.
#[derive(Default)]
pub(super) struct Outlook {
    pub(super) sight: Sight,
    /// How many entities that migrate it owns.
    pub(super) load: u32,
    /// The tags of the peers that it would share streams with, in order.
    pub(super) islanders: Vec<u64>,
}

impl Want {
    fn new(now: Time, generation: u64, grade: &Grade) -> Self {
        Self {
            rate: Finest(grade.rate, now),
            level: Finest(grade.level, now),
            distance: Finest(NO_DISTANCE, now),
            omitted: None,
            perspective: grade.perspective,
            generation,
            until: now + LATE,
            told: None,
            unasked: Time::ZERO,
            slot: None,
            ended: false,
        }
    }

    fn to_wire(&self, Entity(entity): Entity) -> wire::Want {
        let (rate, level) = (self.rate.0.into(), self.level.0.into());
        let distance = (self.distance.0 != NO_DISTANCE).then_some(self.distance.0.into());
        let omitted = self.omitted.as_ref().map(|(fields, _)| fields.to_vec());
        let (undecided, omitted) = (omitted.is_none(), omitted.unwrap_or_default());
        wire::Want {
            entity,
            generation: self.generation,
            rate,
            level,
            omitted,
            undecided,
            distance,
        }
    }

    fn grade(&self) -> Grade {
        let omitted = self.omitted.as_ref().map(|(fields, _)| fields.clone());
        Grade {
            rate: self.rate.0,
            level: self.level.0,
            perspective: self.perspective,
            omitted,
            distance: None,
        }
    }

    fn omit(&mut self, now: Time, new: Fields) {
        match &mut self.omitted {
            Some((fields, until)) if now < *until && !new.iter().all(|it| fields.contains(it)) => {
                fields.retain(|it| new.contains(it))
            }
            omitted => *omitted = Some((new, now + LEVEL_LATE)),
        }
    }

    /// When the owner should be told of it, if it has anything to tell.
    fn due(&self, entity: Entity) -> Option<Time> {
        let Some((told, time)) = &self.told else { return (!self.ended).then_some(self.unasked) };
        let new = self.to_wire(entity);
        // An owner tells of its own next generation by itself.
        let anew = new.generation != told.generation && self.slot.is_none();
        match () {
            () if anew => Some(Time::ZERO),
            () if self.ended => None,
            () if (new.rate, new.undecided, &new.omitted)
                != (told.rate, told.undecided, &told.omitted) =>
            {
                Some(Time::ZERO)
            }
            () if new.level != told.level && self.perspective => Some(Time::ZERO),
            () if new.distance != told.distance => Some(*time + DISTANCES),
            () => (new.level != told.level).then(|| *time + UNHURRIED),
        }
    }
}

impl Subscription {
    pub(super) fn entities(&self) -> impl Iterator<Item = Entity> {
        self.wants.keys().copied()
    }

    pub(super) fn expects(&self, entity: Entity) -> bool {
        self.wants.get(&entity).is_some_and(|want| !want.ended)
    }

    pub(super) fn has_near(&self) -> bool {
        self.wants.values().any(|want| want.level.0 == 0 && !want.ended)
    }

    /// Returns whether its motion is sent.
    pub(super) fn want(
        &mut self,
        now: Time,
        (entity, generation): (Entity, u64),
        grade: Grade,
    ) -> bool {
        let want = self.wants.entry(entity).or_insert_with(|| Want::new(now, generation, &grade));
        want.rate.want(grade.rate, now, LATE);
        want.level.want(grade.level, now, LEVEL_LATE);
        (want.perspective, want.until) = (grade.perspective, now + LATE);
        want.ended &= generation <= want.generation;
        want.generation = generation;
        want.distance.want(grade.distance.unwrap_or(NO_DISTANCE), now, LEVEL_LATE);
        grade.omitted.into_iter().for_each(|fields| want.omit(now, fields));
        want.rate.0 != STATE_ONLY
    }

    /// Begins anew, with a stream of which the owner knows nothing. Returns the message that opens it.
    pub(super) fn open(&mut self, now: Time, epoch: u64, outlook: &Outlook) -> wire::Subscription {
        let wants = std::mem::take(&mut self.wants);
        *self = Self { epoch, wants, alone: self.alone, ..Self::default() };
        for want in self.wants.values_mut() {
            (want.told, want.unasked, want.slot, want.ended) = (None, Time::ZERO, None, false);
        }
        wire::Subscription { epoch, opens: true, ..self.changes(now, outlook).unwrap_or_default() }
    }

    /// Lets go of what is not wanted at `time`. Returns whether the stream is still of use.
    pub(super) fn release(&mut self, time: Time, mut released: impl FnMut(Entity)) -> bool {
        for (entity, want) in self.wants.extract_if(.., |_, want| want.until <= time) {
            want.slot.inspect(|&slot| self.inflow.close(slot));
            let carried = !want.ended && (want.told.is_some() || want.slot.is_some());
            self.drops.extend(carried.then_some(entity.0));
            released(entity);
        }
        !self.wants.is_empty()
    }

    /// What the owner has yet to be told, if any of that is due. It is then taken as told.
    pub(super) fn changes(&mut self, now: Time, outlook: &Outlook) -> Option<wire::Subscription> {
        let is_due = |(&entity, want): (_, &Want)| want.due(entity).is_some_and(|due| due <= now);
        let sight = Some(outlook.sight).filter(|&sight| self.sight.replace(sight) != Some(sight));
        let tags = if now < self.alone { &[][..] } else { &outlook.islanders };
        let islanders = (self.islanders != tags).then(|| Islanders { tags: tags.into() });
        islanders.iter().for_each(|new| self.islanders.clone_from(&new.tags));
        let takes = || self.wants.values().any(|want| want.distance.0 != NO_DISTANCE);
        let load = Some(outlook.load).filter(|&load| load != self.load && takes());
        self.load = load.unwrap_or(self.load);
        if sight.is_none()
            && load.is_none()
            && islanders.is_none()
            && self.drops.is_empty()
            && !self.wants.iter().any(is_due)
        {
            return None;
        }
        let changed = |(entity, want): &(&Entity, &mut Want)| {
            want.unasked <= now && want.due(**entity).is_some()
        };
        let tell = |(&entity, want): (_, &mut Want)| {
            want.told.insert((want.to_wire(entity), now)).0.clone()
        };
        let wants = self.wants.iter_mut().filter(changed).take(MAX_CHANGES).map(tell).collect();
        let (epoch, drops) = (self.epoch, std::mem::take(&mut self.drops));
        Some(wire::Subscription {
            epoch,
            wants,
            drops,
            sight,
            islanders,
            load,
            ..Default::default()
        })
    }

    /// Passes what a packet says to the catalogue. Returns the entities that are being handed over.
    pub(super) fn on_packet(
        &mut self,
        cx: &mut Context,
        catalogue: &mut Catalogue,
        owner: Id,
        (Packet { introductions, states, ends, .. }, packed): (Packet, &Packed),
    ) -> Result<Vec<Handed>, Malformed> {
        let mut updates = Updates::default();
        for introduction in introductions {
            self.on_introduction(cx, owner, introduction, &mut updates)?;
        }
        states.iter().try_for_each(|state| self.inflow.on_state(state, &mut updates))?;
        self.inflow.on_packed(cx, packed, &mut updates)?;
        for (slot, update) in updates {
            let Some(entity) = self.inflow.entity(slot) else { continue };
            if !catalogue.on_update(cx, (owner, entity), update)? {
                self.refuse(entity);
            }
        }
        let mut handed = Vec::new();
        for End { entity, receiver, generation } in ends {
            let entity = Entity(entity);
            let Some(want) = self.wants.get_mut(&entity) else { continue };
            if let Some(receiver) = receiver {
                let next = (entity, generation.saturating_add(1));
                catalogue.on_handover((owner, entity), receiver.into());
                handed.push((receiver.into(), next, want.grade()));
            } else {
                want.slot.take().inspect(|&slot| self.inflow.close(slot));
                want.ended = generation >= want.generation;
                want.told.take_if(|(told, _)| !want.ended && told.generation <= generation);
                catalogue.on_end(cx, (owner, entity), generation);
            }
        }
        Ok(handed)
    }

    fn on_introduction(
        &mut self,
        cx: &mut Context,
        owner: Id,
        Introduction { slot, coarse, unasked }: Introduction,
        updates: &mut Updates,
    ) -> Result<(), Malformed> {
        let identity = CoarseUpdate::from_wire(cx, owner, coarse)?;
        let (now, entity, generation) = (cx.now(), identity.entity, identity.generation);
        if identity.owner != owner || self.inflow.entity(slot).is_some_and(|it| it != entity) {
            return Err(Malformed("an introduction is of another's entity, or its slot is taken"));
        }
        // One that is closed has missed states, until its owner hears of that and begins another.
        if !self.inflow.pass(slot) && self.inflow.entity(slot).is_none() {
            return Ok(());
        }
        if let Some(level) = unasked.filter(|_| !cx.overlay.is_banned(owner)) {
            let grade = Grade { level: level.min(u8::MAX.into()) as u8, ..Grade::default() };
            let new = || Want { unasked: now + BRIEF, ..Want::new(now, generation, &grade) };
            self.wants.entry(entity).or_insert_with(new);
        }
        let Some(want) = self.wants.get_mut(&entity) else { return Ok(()) };
        if want.slot != Some(slot) {
            want.slot.replace(slot).inspect(|&old| self.inflow.close(old));
            self.inflow.open(slot, entity);
        }
        (want.ended, want.generation) = (false, want.generation.max(generation));
        updates.entry(slot).or_default().identity = Some(identity);
        Ok(())
    }

    /// Drops an entity on which the owner's word does not count. If that changes while it is still
    /// wanted, it is asked for again.
    fn refuse(&mut self, entity: Entity) {
        if let Some(want) = self.wants.swap_remove(&entity) {
            want.slot.inspect(|&slot| self.inflow.close(slot));
            self.drops.push(entity.0);
        }
    }
}
