//! An owner's saving of its persistent entities in their records.
//!
//! It saves by compare-and-set, and when that fails it reads whether the tenure is still its own.
//! It names the receiver before it gives an entity away, so the record always leads to the owner.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Alarm, Id, Map, Time};
use palmier_proto::ownership::message::Body;

use super::{
    Holdings,
    record::{self, Record, Terms},
};
use crate::{
    Entity, Error, Event, Object, Outcome, Ticket,
    context::Context,
    entities::{
        Rules,
        coarse::Kind,
        snapshot::{Snapshot, generation_after},
    },
    store::{Client, Done},
};

/// How often an owner saves an entity that only moves, which also shows that it lives. On a branch
/// it saves more often, to learn soon after the merge whether the entity is still its own.
pub(super) const SAVING: Duration = Duration::from_secs(10);
const SAVING_APART: Duration = Duration::from_secs(2);
/// The least time between two saves of one entity.
const SPACING: Duration = Duration::from_millis(400);
/// The least time between two passes over all records.
const GRAIN: Duration = Duration::from_millis(50);
/// How long after losing a peer an owner begins new generations. That is before a branch opens.
const PRECAUTION: Duration = Duration::from_secs(20);

const SAVE: Terms =
    Terms { client: Client::Saves, provisional: true, restates: false, receiver: None };

/// What a record is to say.
enum Intent {
    Owned,
    Dormant(Box<Snapshot>),
    /// With the tenure in which it was despawned.
    Ended(u64),
}

/// How far a receiver's name has come.
#[derive(Clone, Copy, PartialEq)]
enum Naming {
    Due,
    Sent,
    Saved,
}

struct Save {
    intent: Intent,
    /// `None` until it has been read again.
    version: Option<u64>,
    /// The request under way, and whether the record has changed since that was made.
    asked: Option<(Ticket, bool)>,
    last: Time,
    due: Time,
    /// A generation that observers may know of, which the entity must pass.
    rival: u64,
    failing: bool,
    /// Whether a trunk may know the entity, and whether only a branch knows of its end so far.
    on_trunk: bool,
    on_branch: bool,
    receiver: Option<(Id, Naming)>,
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
    precaution: Alarm,
    alarm: Alarm,
}

impl Save {
    fn new(intent: Intent, version: Option<u64>, now: Time) -> Self {
        let (asked, last, rival, failing, on_trunk, on_branch, receiver) = Default::default();
        Self {
            intent,
            version,
            asked,
            last,
            due: now,
            rival,
            failing,
            on_trunk,
            on_branch,
            receiver,
        }
    }

    /// Has it saved as soon as may be.
    fn touch(&mut self, now: Time) {
        self.asked.iter_mut().for_each(|(_, changed)| *changed = true);
        let routine = self.on_branch || matches!(self.intent, Intent::Owned);
        let spacing = if routine { SPACING } else { Duration::ZERO };
        self.due = self.due.min(now.max(self.last + spacing));
    }

    /// Returns the receiver, if its name has made this step.
    fn advance_naming(&mut self, from: Naming, to: Naming) -> Option<Id> {
        let (receiver, naming) = self.receiver.as_mut().filter(|(_, naming)| *naming == from)?;
        *naming = to;
        Some(*receiver)
    }

    /// Makes the next request. Returns false if the entity is no longer this peer's concern.
    fn ask(&mut self, Holdings { cx, owned, .. }: &mut Holdings, entity: Entity) -> bool {
        let ticket = match (&self.intent, self.version) {
            (Intent::Owned, _) if owned.kind(entity) != Some(&Kind::Persistent) => return false,
            (_, None) => record::read(cx, Client::Saves, entity),
            (Intent::Owned, Some(version)) => {
                self.advance_naming(Naming::Due, Naming::Sent);
                let terms = Terms { receiver: self.receiver.map(|(it, _)| it), ..SAVE };
                owned.snapshot(cx, entity).and_then(|it| record::write(cx, &it, version, terms))
            }
            (Intent::Dormant(last), Some(version)) => record::write(cx, last, version, SAVE),
            (Intent::Ended(_), Some(version)) => record::end(cx, entity, version),
        };
        (self.asked, self.last) = (ticket.map(|ticket| (ticket, false)), cx.now());
        self.due = if ticket.is_some() { Time::NEVER } else { cx.now() + SPACING };
        true
    }

    /// Takes the record as it stands. Returns whether it is still this peer's to write.
    fn on_read(
        &mut self,
        holdings: &mut Holdings,
        entity: Entity,
        value: Option<Bytes>,
        version: u64,
    ) -> bool {
        let own = match &self.intent {
            Intent::Owned => holdings.owned.snapshot(holdings.cx, entity),
            Intent::Dormant(snapshot) => Some(Snapshot::clone(snapshot)),
            _ => None,
        };
        let (tenure, generation) = match (&self.intent, &own) {
            (Intent::Ended(tenure), _) => (*tenure, u64::MAX),
            (_, Some(own)) => (own.chain.tenure(), own.generation),
            _ => return false,
        };
        let (owner, saved) =
            value.and_then(Record::decode).map(|it| (it.writer, it.snapshot)).unzip();
        let owner = owner.flatten();
        let is_own = saved.as_ref().map_or(version == 0, |saved| {
            saved.chain.tenure() == tenure
                && (saved.kind == Kind::Dormant || saved.generation <= generation)
        });
        let contested = (generation, Body::Contested(entity.0));
        if is_own {
            self.version = Some(version);
            // Its root has taken this peer for dead, and lists it.
            if saved.is_some_and(|saved| saved.kind == Kind::Dormant) {
                self.rival = u64::MAX;
            }
        } else if matches!(self.intent, Intent::Owned) {
            tracing::debug!(peer = %holdings.cx.me(), ?entity, generation, ?owner, "yielding");
            if saved.is_some() {
                holdings.release(entity)
            } else {
                holdings.end(entity)
            }
            holdings.cx.inbox.push(Event::Yielded { entity });
            // Observers follow this peer's generation, which whoever lists the entity must pass.
            match saved.zip(owner) {
                Some((saved, _)) if saved.kind == Kind::Dormant => {
                    let saved = Snapshot { generation: generation.max(saved.generation), ..saved };
                    record::write(holdings.cx, &saved, version, Terms { restates: true, ..SAVE });
                }
                Some((_, owner)) => _ = holdings.cx.route_to(owner, contested),
                None => {}
            }
        } else if let Some(owner) = owner {
            // Observers may have seen this peer end it.
            holdings.cx.route_to(owner, contested);
        }
        is_own
    }
}

impl Saves {
    /// Saves an entity from now on. One that has been handed over has a record of unknown version.
    pub(in crate::entities) fn hold(&mut self, cx: &Context, entity: Entity) {
        let save =
            self.held.entry(entity).or_insert_with(|| Save::new(Intent::Owned, Some(0), cx.now()));
        // Until it has written the record, the record's root watches a former owner.
        (save.intent, save.last, save.on_branch) = (Intent::Owned, Time::ZERO, false);
        save.touch(cx.now());
        self.alarm.set(save.due);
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
        let due = cx.now() + SAVING_APART;
        let save =
            Save { last: cx.now(), on_trunk: true, ..Save::new(Intent::Owned, Some(version), due) };
        self.held.insert(entity, save);
        self.alarm.set(due);
    }

    /// Spawns an entity if it has no record yet.
    pub(in crate::entities) fn spawn_once(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        (snapshot, rules): (Snapshot, Rules),
        provisional: bool,
    ) -> Result<(), Error> {
        let entity = snapshot.entity;
        if self.has(entity) {
            let result = Ok(Outcome::Spawned { entity, new: false, provisional: false });
            cx.inbox.finish(ticket, result);
        } else {
            let asked = record::write(cx, &snapshot, 0, Terms { provisional, ..SAVE })
                .ok_or(Error::Busy)?;
            self.spawning.insert(asked, PendingSpawn { ticket, snapshot, rules });
        }
        Ok(())
    }

    pub(super) fn has(&self, entity: Entity) -> bool {
        self.held.contains_key(&entity)
    }

    /// How many records have yet to say what has become of their entities.
    pub(in crate::entities) fn unsaved(&self) -> usize {
        let is_unsaved = |it: &&Save| !matches!(it.intent, Intent::Owned) && !it.on_branch;
        self.spawning.len() + self.held.values().filter(is_unsaved).count()
    }

    /// Saves an entity soon: because it has changed, or to learn whether it is still this peer's.
    pub(in crate::entities) fn touch(&mut self, cx: &Context, entity: Entity) {
        if let Some(save) = self.held.get_mut(&entity) {
            save.touch(cx.now());
            self.alarm.set(save.due);
        }
    }

    /// Goes by a record that this peer has as its root. Returns whether the entity is still its own.
    pub(super) fn keeps(
        &mut self,
        holdings: &mut Holdings,
        entity: Entity,
        object: &Object,
    ) -> bool {
        let Some(save) = self.held.get_mut(&entity) else { return true };
        if !save.on_read(holdings, entity, object.value.clone(), object.version) {
            self.held.swap_remove(&entity);
        }
        self.touch(holdings.cx, entity);
        self.has(entity)
    }

    pub(in crate::entities) fn touch_all(&mut self, cx: &Context) {
        self.held.values_mut().for_each(|save| save.touch(cx.now()));
        self.alarm.set(cx.now());
    }

    /// Another peer has owned an entity beside this one, up to a generation.
    pub(super) fn on_contested(&mut self, cx: &Context, entity: Entity, generation: u64) {
        self.held.entry(entity).and_modify(|save| save.rival = save.rival.max(generation));
        self.touch(cx, entity);
    }

    /// A peer that is cut off takes entities with the very next generation. They must be past that
    /// before it returns, or observers would follow it until it has yielded.
    pub(in crate::entities) fn on_lost(&mut self, cx: &Context) {
        if !self.held.is_empty() {
            self.precaution.set(cx.now() + PRECAUTION);
        }
    }

    pub(in crate::entities) fn end(&mut self, cx: &Context, snapshot: &Snapshot) {
        self.decide(cx, snapshot.entity, Intent::Ended(snapshot.chain.tenure()));
    }

    /// Lays entities to rest as they are, for their observers to adopt.
    pub(super) fn hand_off(&mut self, holdings: &mut Holdings, picks: impl Fn(Entity) -> bool) {
        for entity in self.held.keys().copied().filter(|&it| picks(it)).collect::<Vec<_>>() {
            if let Some(snapshot) = holdings.owned.snapshot(holdings.cx, entity) {
                holdings.release(entity);
                self.decide(holdings.cx, entity, Intent::Dormant(record::dormant(snapshot).into()));
            }
        }
    }

    /// Returns the entity and its receiver, if that has now been named.
    pub(super) fn on_object(
        &mut self,
        holdings: &mut Holdings,
        done: Done,
    ) -> Option<(Entity, Id)> {
        let Done { ticket, object, result, .. } = done;
        if let Some(spawning) = self.spawning.swap_remove(&ticket) {
            self.on_spawned(holdings, spawning, result);
            return None;
        }
        let entity = record::entity_of(&object)?;
        let save = self.held.get_mut(&entity)?;
        let (_, changed) = save.asked.take_if(|(asked, _)| *asked == ticket)?;
        let (now, mut named) = (holdings.cx.now(), None);
        let stays = match result {
            Ok(Outcome::Read { provisional: true, .. }) if save.on_branch => {
                save.due = now + SAVING;
                true
            }
            Ok(Outcome::Read { value, version, .. }) => {
                (save.due, save.on_branch) = (now, false);
                save.on_read(holdings, entity, value, version)
            }
            Ok(Outcome::Written { version, provisional, .. }) => {
                (save.version, save.failing) = (Some(version), false);
                named = save.advance_naming(Naming::Sent, Naming::Saved);
                if !changed {
                    save.due = save.last + if provisional { SAVING_APART } else { SAVING };
                }
                let rival = std::mem::take(&mut save.rival);
                if holdings.owned.generation(entity).is_some_and(|own| own <= rival) {
                    holdings.renew(entity, rival);
                }
                // The trunk's root may have laid it to rest meanwhile, and it would come back.
                save.on_trunk |= !provisional;
                save.on_branch =
                    provisional && save.on_trunk && matches!(save.intent, Intent::Ended(_));
                save.version.take_if(|_| save.on_branch);
                changed || save.on_branch || matches!(save.intent, Intent::Owned)
            }
            Err(Error::Stale { .. }) => {
                (save.version, save.due) = (None, now);
                true
            }
            Err(error) => {
                if !std::mem::replace(&mut save.failing, true) {
                    holdings.cx.inbox.push(Event::SaveFailed { entity, error });
                }
                save.due = now + SAVING_APART;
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

    pub(super) fn on_deadline(&mut self, holdings: &mut Holdings) {
        let now = holdings.cx.now();
        if self.precaution.ring(now) && holdings.cx.overlay.is_online() {
            self.held.values_mut().for_each(|save| save.rival = u64::MAX);
            self.touch_all(holdings.cx);
        }
        if !self.alarm.ring(now) {
            return;
        }
        self.held.retain(|&entity, save| {
            if save.due <= now && save.asked.is_none() && !save.ask(holdings, entity) {
                return false;
            }
            if save.asked.is_none() {
                self.alarm.set(save.due.max(now + GRAIN));
            }
            true
        });
    }

    fn decide(&mut self, cx: &Context, entity: Entity, intent: Intent) {
        self.held
            .entry(entity)
            .or_insert_with(|| Save::new(Intent::Owned, Some(0), cx.now()))
            .intent = intent;
        self.touch(cx, entity);
    }

    fn on_spawned(
        &mut self,
        holdings: &mut Holdings,
        spawning: PendingSpawn,
        result: Result<Outcome, Error>,
    ) {
        let PendingSpawn { ticket, mut snapshot, rules } = spawning;
        let entity = snapshot.entity;
        snapshot.generation = generation_after(holdings.cx, snapshot.generation);
        let result = match result {
            // If this peer has no room after all, the entity falls dormant.
            Ok(Outcome::Written { version, provisional, .. }) => {
                let new =
                    holdings.owned.install(holdings.cx, holdings.view, snapshot, rules).is_ok();
                self.hold_written(holdings.cx, entity, version);
                Ok(Outcome::Spawned { entity, new, provisional })
            }
            Err(Error::Stale { provisional, .. }) => {
                Ok(Outcome::Spawned { entity, new: false, provisional })
            }
            other => other,
        };
        holdings.cx.inbox.finish(ticket, result);
    }
}
