//! An owner's saving of its persistent entities in their records.
//!
//! It saves by compare-and-set, and when that fails it reads whether the tenure is still its own.
//! It names the receiver before it gives an entity away, so the record always leads to the owner.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Alarm, Id, Map, Time, TokenBucket};
use palmier_proto::{asks, ownership::message::Body};

use super::record::{self, Record, WriteOptions};
use crate::{
    Entity, Error, Event, Object, Outcome, Ticket,
    context::Context,
    entities::{
        Rules,
        coarse::{Kind, MAX_GENERATION, generation_after},
        log::Log,
        own::{Local, OwnEntity},
        snapshot::Snapshot,
    },
    store::{Client, Done},
};

/// How often an owner saves an entity that only moves, which also shows that it lives. On a branch
/// it saves more often, to learn soon after the merge whether the entity is still its own.
pub(super) const SAVING: Duration = Duration::from_secs(10);
const SAVING_SOON: Duration = Duration::from_secs(2);
/// The least time between two saves of one entity.
const SPACING: Duration = Duration::from_millis(400);
/// The least time between two passes over all records.
const GRAIN: Duration = Duration::from_millis(50);
/// The share of the uplink for routine saves and for first ones, and how much of it each kind takes
/// at once. A save costs the record's root and replicas eight times as much again.
const SHARE: f64 = 0.05;
const BURST: Duration = Duration::from_millis(200);
const FIRST_BURST: Duration = Duration::from_millis(1600);
/// They take more if a round of all records would else last longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(2 * SAVING.as_secs());
/// About the bytes that a save takes beside its state.
const OVERHEAD: usize = 500;
/// How long after losing a peer an owner begins new generations. That is before a branch opens.
const PRECAUTION: Duration = Duration::from_secs(20);

const SAVE: WriteOptions =
    WriteOptions { client: Client::Saves, provisional: true, restates: false, receiver: None };

/// What a record is to say.
#[derive(Default)]
enum Intent {
    #[default]
    Owned,
    Dormant(Box<Snapshot>),
    /// With the tenure in which it was despawned.
    Ended(u64),
    /// The same, while only a branch knows of it. The trunk's root may have made it dormant
    /// meanwhile, and it would come back.
    EndedOnBranch(u64),
}

/// How far a receiver's name has come.
#[derive(Clone, Copy, PartialEq)]
enum Naming {
    Due,
    Sent,
    Saved,
}

#[derive(Default)]
struct Save {
    intent: Intent,
    /// `None` until it has been read again.
    version: Option<u64>,
    /// The request under way, and whether the record has changed since that was made.
    asked: Option<(Ticket, bool)>,
    last: Time,
    due: Time,
    /// A generation that observers may know of, which the entity must pass. `u64::MAX` if unknown.
    rival: u64,
    failing: bool,
    /// Whether any record is known to have had the entity, and whether a trunk may know it.
    was_saved: bool,
    on_trunk: bool,
    receiver: Option<(Id, Naming)>,
    /// What the entity had answered when it was despawned.
    log: Option<Box<Log>>,
    /// The answers that wait for a save, each with its asker. The first `covered` of them are in the
    /// save that is under way.
    answers: Vec<(Id, asks::Message)>,
    covered: usize,
}

/// An entity that is not spawned until its record is written, and the game's request for it.
struct PendingSpawn {
    ticket: Ticket,
    snapshot: Snapshot,
    rules: Rules,
}

#[derive(Default)]
pub(in crate::entities) struct Saves {
    held: Map<Entity, Save>,
    spawning: Map<Ticket, PendingSpawn>,
    budget: TokenBucket,
    precaution: Alarm,
    alarm: Alarm,
}

impl Save {
    /// Has it saved as soon as may be.
    fn touch(&mut self, now: Time) {
        self.asked.iter_mut().for_each(|(_, changed)| *changed = true);
        let routine = matches!(self.intent, Intent::Owned | Intent::EndedOnBranch(_));
        let spacing = if routine && self.answers.is_empty() { SPACING } else { Duration::ZERO };
        self.due = self.due.min(now.max(self.last + spacing));
    }

    /// The bytes a second that saves like it keep to, and their burst, unless it cannot wait. A
    /// routine save only brings the record up to date, well before its root would suspect this peer.
    fn pace(&self, cx: &Context) -> Option<(f64, Duration)> {
        let settled = self.receiver.is_none()
            && self.answers.is_empty()
            && self.rival == 0
            && !cx.overlay.is_alone();
        let recent = self.last != Time::ZERO && cx.now() < self.last + LONGEST_WAIT;
        match self.version.filter(|_| settled && matches!(self.intent, Intent::Owned))? {
            0 => Some((SHARE * cx.overlay.safe_uplink() as f64, FIRST_BURST)),
            _ => Some((SHARE * cx.overlay.uplink().filter(|_| recent)? as f64, BURST)),
        }
    }

    /// Returns the receiver, if its name has made this step.
    fn advance_naming(&mut self, from: Naming, to: Naming) -> Option<Id> {
        let (receiver, naming) = self.receiver.as_mut().filter(|(_, naming)| *naming == from)?;
        *naming = to;
        Some(*receiver)
    }

    /// Makes the next request. Returns false if the entity is no longer this peer's concern.
    fn ask(&mut self, Local { cx, owned, .. }: &mut Local, entity: Entity) -> bool {
        let ticket = match (&self.intent, self.version) {
            (Intent::Owned, _) if !owned.is(entity, Kind::Persistent) => return false,
            (_, None) | (Intent::EndedOnBranch(_), _) => record::read(cx, Client::Saves, entity),
            (Intent::Owned, Some(version)) => {
                self.advance_naming(Naming::Due, Naming::Sent);
                let options = WriteOptions { receiver: self.receiver.map(|(it, _)| it), ..SAVE };
                let snapshot = owned.get(entity).and_then(|own| own.snapshot_to_save(cx));
                snapshot.and_then(|snapshot| record::write(cx, &snapshot, version, options))
            }
            (Intent::Dormant(last), Some(version)) => record::write(cx, last, version, SAVE),
            (Intent::Ended(_), Some(version)) => {
                record::end(cx, entity, self.log.as_deref(), version)
            }
        };
        self.covered = self.answers.len();
        (self.asked, self.last) = (ticket.map(|ticket| (ticket, false)), cx.now());
        self.due = if ticket.is_some() { Time::NEVER } else { cx.now() + SPACING };
        true
    }

    fn send_answers(&mut self, cx: &mut Context, provisional: bool) {
        for (asker, mut answer) in self.answers.drain(..std::mem::take(&mut self.covered)) {
            if let Some(asks::message::Body::Reply(reply)) = &mut answer.body {
                reply.provisional = provisional;
            }
            cx.send(asker, answer);
        }
    }

    /// Takes the record as it stands. Returns whether it is still this peer's to write.
    fn on_read(
        &mut self,
        local: &mut Local,
        entity: Entity,
        value: Option<Bytes>,
        version: u64,
    ) -> bool {
        let own = local.owned.snapshot(local.cx, entity);
        let is_new = !self.was_saved
            && own.as_ref().is_some_and(|(it, _)| it.shows_origin())
            && local.owned.get(entity).is_some_and(|it| it.giver.is_none());
        let (tenure, generation) = match (&self.intent, own) {
            (Intent::Owned, None) => return false,
            (Intent::Owned, Some((own, _))) => (own.chain.tenure(), own.generation),
            (Intent::Dormant(last), _) => (last.chain.tenure(), last.generation),
            (Intent::Ended(tenure) | Intent::EndedOnBranch(tenure), _) => (*tenure, u64::MAX),
        };
        let record = value.and_then(|value| Record::decode(value).ok());
        let dormant = record.as_ref().is_some_and(|it| it.snapshot.kind == Kind::Dormant);
        let is_own = record.as_ref().map_or(version == 0, |Record { snapshot, .. }| {
            snapshot.chain.tenure() == tenure && (dormant || snapshot.generation <= generation)
        });
        let is_made_up = is_new && record.as_ref().is_none_or(|it| !it.snapshot.shows_origin());
        if is_own || is_made_up {
            self.version = Some(version);
            // Its root has taken this peer for dead, and lists it.
            if dormant {
                self.rival = u64::MAX;
            }
            return true;
        }
        let yields = matches!(self.intent, Intent::Owned);
        if yields {
            tracing::debug!(peer = %local.cx.me(), ?entity, generation, "yielding");
            if record.is_some() {
                local.release(entity, None)
            } else {
                local.despawn(entity)
            }
            local.cx.inbox.push(Event::Yielded { entity });
        }
        // Observers follow this peer's generation, or have seen it end the entity. Whoever lists
        // the entity now must pass that.
        let Some(Record { snapshot, writer: Some(writer), .. }) = record else { return false };
        if yields && dormant {
            let saved = Snapshot { generation: generation.max(snapshot.generation), ..snapshot };
            record::write(local.cx, &saved, version, WriteOptions { restates: true, ..SAVE });
        } else {
            local.cx.route_to(writer, (generation, Body::Contested(entity.0)));
        }
        false
    }

    /// Begins a new generation, if the entity's own has not passed its rival's.
    fn pass_rival(&mut self, local: &mut Local, entity: Entity) {
        let rival = std::mem::take(&mut self.rival);
        if let Some((snapshot, rules)) = local.owned.snapshot(local.cx, entity)
            && snapshot.generation <= rival
        {
            // A made-up one at the limit would leave none for the next owner.
            let last = if rival < MAX_GENERATION / 2 { rival } else { snapshot.generation };
            let generation = generation_after(local.cx, last);
            _ = local.install(Snapshot { generation, ..snapshot }, rules);
        }
    }
}

impl Saves {
    /// Saves an entity from now on. One that has been handed over has a record of unknown version.
    pub(in crate::entities) fn hold(&mut self, cx: &Context, entity: Entity) {
        // Until it has written the record, the record's root watches a former owner.
        self.held.entry(entity).and_modify(|save| save.last = Time::ZERO);
        self.decide(cx, entity, Intent::Owned);
    }

    /// Saves the name of the peer that is to be given an entity.
    pub(super) fn name_receiver(&mut self, cx: &Context, entity: Entity, receiver: Id) {
        if self.held.get(&entity).and_then(|it| it.receiver).is_none_or(|it| it.0 != receiver) {
            self.hold(cx, entity);
            self.held[&entity].receiver = Some((receiver, Naming::Due));
        }
    }

    /// Returns whether the record names this receiver. If so, the entity must be given at once.
    pub(super) fn take_receiver(&mut self, entity: Entity, receiver: Id) -> bool {
        let save = self.held.get_mut(&entity);
        save.and_then(|it| it.receiver.take_if(|it| *it == (receiver, Naming::Saved))).is_some()
    }

    /// Takes on a record that this peer has just written.
    pub(super) fn hold_written(&mut self, cx: &Context, entity: Entity, version: u64) {
        let (version, last, due) = (Some(version), cx.now(), cx.now() + SAVING_SOON);
        self.held.insert(
            entity,
            Save { version, last, due, was_saved: true, on_trunk: true, ..Save::default() },
        );
        self.alarm.set(due);
    }

    /// Spawns an entity if it has no record yet.
    pub(in crate::entities) fn spawn_once(
        &mut self,
        Local { cx, owned, view }: &mut Local,
        ticket: Ticket,
        own: OwnEntity,
        provisional: bool,
    ) -> Result<(), Error> {
        let (snapshot, rules) = own.snapshot(cx).ok_or(Error::NoSuchEntity)?;
        let entity = own.entity;
        owned.check_room(entity, &snapshot.name)?;
        view.know_protocol(cx, &rules)?;
        if self.has(entity) {
            let outcome = Outcome::Spawned { entity, new: false, provisional: false };
            cx.inbox.finish(ticket, Ok(outcome));
        } else {
            let options = WriteOptions { provisional, ..SAVE };
            let asked = record::write(cx, &snapshot, 0, options).ok_or(Error::Busy)?;
            self.spawning.insert(asked, PendingSpawn { ticket, snapshot, rules });
        }
        Ok(())
    }

    pub(super) fn has(&self, entity: Entity) -> bool {
        self.held.contains_key(&entity)
    }

    /// How many records have yet to say what has become of their entities.
    pub(in crate::entities) fn unsaved(&self) -> usize {
        let is_unsaved = |it: &&Save| matches!(it.intent, Intent::Dormant(_) | Intent::Ended(_));
        self.spawning.len() + self.held.values().filter(is_unsaved).count()
    }

    /// Saves an entity soon: because it has changed, or to learn whether it is still this peer's.
    pub(in crate::entities) fn touch(&mut self, cx: &Context, entity: Entity) {
        if let Some(save) = self.held.get_mut(&entity) {
            save.touch(cx.now());
            self.alarm.set(save.due);
        }
    }

    /// Takes a record that this peer has as its root. Returns whether the entity is still its own.
    pub(super) fn keeps(&mut self, local: &mut Local, entity: Entity, object: &Object) -> bool {
        let Some(save) = self.held.get_mut(&entity) else { return true };
        if !save.on_read(local, entity, object.value.clone(), object.version) {
            self.held.swap_remove(&entity);
        }
        self.touch(local.cx, entity);
        self.has(entity)
    }

    pub(super) fn touch_all(&mut self, cx: &Context) {
        self.held.values_mut().for_each(|save| save.touch(cx.now()));
        self.alarm.set(cx.now());
    }

    /// Another peer has owned an entity beside this one, up to a generation.
    pub(super) fn on_contested(&mut self, cx: &Context, entity: Entity, generation: u64) {
        // Each save of a dormant one has it listed anew, which would keep all from adopting it.
        let save = self.held.get_mut(&entity).filter(|it| !matches!(it.intent, Intent::Dormant(_)));
        if let Some(save) = save {
            save.rival = save.rival.max(generation);
            self.touch(cx, entity);
        }
    }

    /// A peer that is cut off takes entities with the very next generation. They must be past that
    /// before it returns, or observers would follow it until it has yielded.
    pub(super) fn on_lost(&mut self, cx: &Context) {
        if !self.held.is_empty() {
            self.precaution.set(cx.now() + PRECAUTION);
        }
    }

    pub(in crate::entities) fn end(
        &mut self,
        cx: &Context,
        entity: Entity,
        tenure: u64,
        log: Option<Box<Log>>,
    ) {
        self.decide(cx, entity, Intent::Ended(tenure));
        self.held[&entity].log = log;
    }

    /// Saves an entity at once, and then sends an answer that its log has.
    pub(in crate::entities) fn send_once_saved(
        &mut self,
        cx: &Context,
        entity: Entity,
        answer: (Id, asks::Message),
    ) {
        if !self.has(entity) {
            self.hold(cx, entity);
        }
        if let Some(save) =
            self.held.get_mut(&entity).filter(|save| !save.answers.contains(&answer))
        {
            save.answers.push(answer);
            self.touch(cx, entity);
        }
    }

    /// Saves entities as dormant, for their observers to adopt.
    pub(super) fn hand_off(&mut self, local: &mut Local, picks: impl Fn(Entity) -> bool) {
        for entity in self.held.keys().copied().filter(|&it| picks(it)).collect::<Vec<_>>() {
            let own = local.owned.get(entity).filter(|own| !own.is_unowned());
            if let Some(snapshot) = own.and_then(|own| own.snapshot_to_save(local.cx)) {
                local.release(entity, None);
                self.decide(local.cx, entity, Intent::Dormant(record::dormant(snapshot).into()));
            }
        }
    }

    /// Returns the entity and its receiver, if that has now been named.
    pub(super) fn on_record(&mut self, local: &mut Local, done: Done) -> Option<(Entity, Id)> {
        let Done { ticket, object, result, .. } = done;
        if let Some(spawning) = self.spawning.swap_remove(&ticket) {
            self.on_spawned(local, spawning, result);
            return None;
        }
        let entity = record::entity_of(&object)?;
        let save = self.held.get_mut(&entity)?;
        let (_, changed) = save.asked.take_if(|(asked, _)| *asked == ticket)?;
        let (now, mut named) = (local.cx.now(), None);
        let on_branch = matches!(save.intent, Intent::EndedOnBranch(_));
        let stays = match result {
            Ok(Outcome::Read { provisional: true, .. }) if on_branch => {
                save.due = now + SAVING;
                true
            }
            Ok(Outcome::Read { value, version, .. }) => {
                if let Intent::EndedOnBranch(tenure) = save.intent {
                    save.intent = Intent::Ended(tenure);
                }
                save.due = now;
                save.on_read(local, entity, value, version)
            }
            Ok(Outcome::Written { version, provisional, .. }) => {
                (save.version, save.was_saved, save.failing) = (Some(version), true, false);
                save.send_answers(local.cx, provisional);
                named = save.advance_naming(Naming::Sent, Naming::Saved);
                if !changed {
                    save.due = save.last + if provisional { SAVING_SOON } else { SAVING };
                }
                save.pass_rival(local, entity);
                save.on_trunk |= !provisional;
                // If it has changed meanwhile, that may have been a save from before its end.
                if provisional
                    && !changed
                    && save.on_trunk
                    && let Intent::Ended(tenure) = save.intent
                {
                    (save.intent, save.version) = (Intent::EndedOnBranch(tenure), None);
                }
                changed || matches!(save.intent, Intent::Owned | Intent::EndedOnBranch(_))
            }
            Err(Error::Stale { .. }) => {
                (save.version, save.due) = (None, now);
                true
            }
            Err(error) => {
                if !std::mem::replace(&mut save.failing, true) {
                    local.cx.inbox.push(Event::SaveFailed { entity, error });
                }
                save.due = now + SAVING_SOON;
                true
            }
            Ok(_) => true,
        };
        self.alarm.set(save.due);
        if !stays {
            self.held.swap_remove(&entity);
        }
        named.map(|receiver| (entity, receiver))
    }

    pub(super) fn deadline(&self) -> Time {
        self.alarm.time().min(self.precaution.time())
    }

    pub(super) fn on_deadline(&mut self, local: &mut Local) {
        let now = local.cx.now();
        if self.precaution.ring(now) && local.cx.overlay.is_online() {
            self.held.values_mut().for_each(|save| save.rival = u64::MAX);
            self.touch_all(local.cx);
        }
        if !self.alarm.ring(now) {
            return;
        }
        let idle =
            |(&entity, save): (&Entity, &Save)| save.asked.is_none().then_some((save.due, entity));
        let mut due = Vec::from_iter(self.held.iter().filter_map(idle).filter(|it| it.0 <= now));
        due.sort_unstable();
        let longest = LONGEST_WAIT.div_f64(self.held.len().max(1) as f64);
        for (_, entity) in due {
            let Some(save) = self.held.get_mut(&entity) else { continue };
            let bytes = OVERHEAD + local.owned.description(entity).map_or(0, |it| it.state.len());
            let admits = |(rate, burst): (f64, _)| {
                let cost = Duration::from_secs_f64(bytes as f64 / rate.max(1.0));
                self.budget.admit(now, cost.min(longest), burst)
            };
            if save.pace(local.cx).is_none_or(admits) && !save.ask(local, entity) {
                self.held.swap_remove(&entity);
            }
        }
        let next = self.held.iter().filter_map(idle).min();
        next.inspect(|&(due, _)| self.alarm.set(due.max(now + GRAIN)));
    }

    fn decide(&mut self, cx: &Context, entity: Entity, intent: Intent) {
        let new = || Save { version: Some(0), due: cx.now(), ..Save::default() };
        self.held.entry(entity).or_insert_with(new).intent = intent;
        self.touch(cx, entity);
    }

    fn on_spawned(
        &mut self,
        local: &mut Local,
        PendingSpawn { ticket, mut snapshot, rules }: PendingSpawn,
        result: Result<Outcome, Error>,
    ) {
        let entity = snapshot.entity;
        snapshot.generation = generation_after(local.cx, snapshot.generation);
        let result = match result {
            // If this peer has no room after all, the entity falls dormant.
            Ok(Outcome::Written { version, provisional, .. }) => {
                let new = local.install(snapshot, rules).is_ok();
                self.hold_written(local.cx, entity, version);
                Ok(Outcome::Spawned { entity, new, provisional })
            }
            Err(Error::Stale { provisional, .. }) => {
                Ok(Outcome::Spawned { entity, new: false, provisional })
            }
            other => other,
        };
        local.cx.inbox.finish(ticket, result);
    }
}
