//! The deed of a persistent entity: an object that holds its essence, and decides who owns it.
//!
//! A deed names a *tenure*, which begins with a spawn or an adoption and lasts through handovers. An
//! owner saves by compare-and-set, and when that fails it reads whether the tenure is still its own.
//! It names its *heir* before it gives the entity away, so the deed always leads to the owner.

mod record;

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Alarm, Id, Map, Time};
use palmier_proto::interest::errand::Body;

#[cfg(feature = "net")]
pub(crate) use self::record::tag;
pub(super) use self::record::{Owners, Terms, decode, dormant, read, write};
use self::record::{SAVE, end};
pub(crate) use self::record::{address, is_deed};
use super::Estate;
use crate::{
    Entity, Error, Event, Object, Outcome, Ticket,
    protocol::Rules,
    tiers::{Context, essence::Essence, sighting::Kind},
};

/// How often an owner saves an entity that only moves, which also shows that it lives. On a branch
/// it saves more often, to learn soon after the merge whether the entity is still its own.
pub(super) const SAVING: Duration = Duration::from_secs(10);
const SAVING_APART: Duration = Duration::from_secs(2);
/// The least time between two saves of one entity.
const SPACING: Duration = Duration::from_millis(400);
/// The least time between two passes over all deeds.
const GRAIN: Duration = Duration::from_millis(50);
/// How long after losing a peer an owner begins new generations. That is before a branch opens.
const PRECAUTION: Duration = Duration::from_secs(20);

/// What a deed is to say.
enum Fate {
    Owned,
    Dormant(Box<Essence>),
    /// With the tenure in which it was despawned.
    Ended(u64),
}

/// How far an heir's name has come.
#[derive(Clone, Copy, PartialEq)]
enum Naming {
    Due,
    Sent,
    Saved,
}

struct Deed {
    fate: Fate,
    /// `None` until it has been read again.
    version: Option<u64>,
    /// The request under way, and whether the deed has changed since that was made.
    asked: Option<(Ticket, bool)>,
    last: Time,
    due: Time,
    /// A generation that observers may know of, which the entity must pass.
    rival: u64,
    failing: bool,
    /// Whether a trunk may know the entity, and whether only a branch knows of its end so far.
    on_trunk: bool,
    on_branch: bool,
    heir: Option<(Id, Naming)>,
}

/// An entity that is not spawned until its deed is written, and the game's request for it.
struct Unborn {
    ticket: Ticket,
    essence: Essence,
    rules: Rules,
}

#[derive(Default)]
pub(in crate::tiers) struct Deeds {
    held: Map<Entity, Deed>,
    unborn: Map<Ticket, Unborn>,
    tickets: Map<Ticket, Entity>,
    precaution: Alarm,
    alarm: Alarm,
}

impl Deed {
    fn new(fate: Fate, version: Option<u64>, now: Time) -> Self {
        let (asked, last, rival, failing, on_trunk, on_branch, heir) = Default::default();
        Self { fate, version, asked, last, due: now, rival, failing, on_trunk, on_branch, heir }
    }

    /// Has it saved as soon as may be.
    fn touch(&mut self, now: Time) {
        self.asked.iter_mut().for_each(|(_, changed)| *changed = true);
        let routine = self.on_branch || matches!(self.fate, Fate::Owned);
        let spacing = if routine { SPACING } else { Duration::ZERO };
        self.due = self.due.min(now.max(self.last + spacing));
    }

    /// Returns the heir, if its name has made this step.
    fn advance_naming(&mut self, from: Naming, to: Naming) -> Option<Id> {
        let (heir, naming) = self.heir.as_mut().filter(|(_, naming)| *naming == from)?;
        *naming = to;
        Some(*heir)
    }

    /// Makes the next request. Returns false if the entity is no longer this peer's concern.
    fn ask(&mut self, Estate { cx, entities, .. }: &mut Estate, entity: Entity) -> bool {
        let ticket = match (&self.fate, self.version) {
            (Fate::Owned, _) if entities.kind(entity) != Some(&Kind::Persistent) => return false,
            (_, None) => read(cx, entity),
            (Fate::Owned, Some(version)) => {
                self.advance_naming(Naming::Due, Naming::Sent);
                let terms = Terms { heir: self.heir.map(|(heir, _)| heir), ..SAVE };
                entities.essence(cx, entity).and_then(|essence| write(cx, &essence, version, terms))
            }
            (Fate::Dormant(essence), Some(version)) => write(cx, essence, version, SAVE),
            (Fate::Ended(_), Some(version)) => end(cx, entity, version),
        };
        (self.asked, self.last) = (ticket.map(|ticket| (ticket, false)), cx.now());
        self.due = if ticket.is_some() { Time::NEVER } else { cx.now() + SPACING };
        true
    }

    /// Takes the deed as it stands. Returns whether it is still this peer's to write.
    fn on_read(
        &mut self,
        estate: &mut Estate,
        entity: Entity,
        value: Option<Bytes>,
        version: u64,
    ) -> bool {
        let own = match &self.fate {
            Fate::Owned => estate.entities.essence(estate.cx, entity),
            Fate::Dormant(essence) => Some(Essence::clone(essence)),
            _ => None,
        };
        let (tenure, generation) = match (&self.fate, &own) {
            (Fate::Ended(tenure), _) => (*tenure, u64::MAX),
            (_, Some(own)) => (own.title.tenure(), own.generation),
            _ => return false,
        };
        let (deed, owners) = value.and_then(decode).unzip();
        let owner = owners.and_then(|owners| owners.writer);
        let is_own = deed.as_ref().map_or(version == 0, |deed| {
            deed.title.tenure() == tenure
                && (deed.kind == Kind::Dormant || deed.generation <= generation)
        });
        if is_own {
            self.version = Some(version);
            // Its root has taken this peer for dead, and lists it.
            if deed.is_some_and(|deed| deed.kind == Kind::Dormant) {
                self.rival = u64::MAX;
            }
        } else if matches!(self.fate, Fate::Owned) {
            tracing::debug!(peer = %estate.cx.overlay.id(), ?entity, generation, ?owner, "yielding");
            if deed.is_some() {
                estate.release(entity)
            } else {
                estate.end(entity)
            }
            estate.cx.inbox.push(Event::Yielded { entity });
            // Observers follow this peer's generation, which whoever lists the entity must pass.
            match deed.zip(owner) {
                Some((deed, _)) if deed.kind == Kind::Dormant => {
                    let generation = generation.max(deed.generation);
                    let terms = Terms { restates: true, ..SAVE };
                    write(estate.cx, &Essence { generation, ..deed }, version, terms);
                }
                Some((_, owner)) => {
                    estate.cx.route_errand_to(owner, generation, Body::Contested(entity.0))
                }
                None => {}
            }
        } else if let Some(owner) = owner {
            // Observers may have seen this peer end it.
            estate.cx.route_errand_to(owner, generation, Body::Contested(entity.0));
        }
        is_own
    }
}

impl Deeds {
    /// Saves an entity from now on. One that has been handed over has a deed of unknown version.
    pub(in crate::tiers) fn hold(&mut self, cx: &Context, entity: Entity) {
        let deed =
            self.held.entry(entity).or_insert_with(|| Deed::new(Fate::Owned, Some(0), cx.now()));
        // The deed's root watches a former owner until this peer has saved.
        (deed.fate, deed.last, deed.on_branch) = (Fate::Owned, Time::ZERO, false);
        deed.touch(cx.now());
        self.alarm.set(deed.due);
    }

    /// Saves the name of the peer that is to be given an entity.
    pub(super) fn name_heir(&mut self, cx: &Context, entity: Entity, heir: Id) {
        if self.held.get(&entity).and_then(|deed| deed.heir).is_none_or(|(old, _)| old != heir) {
            self.hold(cx, entity);
            self.held[&entity].heir = Some((heir, Naming::Due));
        }
    }

    /// Returns whether the deed names this heir. If so, the entity must be given at once.
    pub(super) fn take_heir(&mut self, entity: Entity, heir: Id) -> bool {
        let deed = self.held.get_mut(&entity);
        deed.and_then(|deed| deed.heir.take_if(|it| *it == (heir, Naming::Saved))).is_some()
    }

    /// Takes on a deed that this peer has just written.
    pub(super) fn hold_written(&mut self, cx: &Context, entity: Entity, version: u64) {
        let due = cx.now() + SAVING_APART;
        let deed =
            Deed { last: cx.now(), on_trunk: true, ..Deed::new(Fate::Owned, Some(version), due) };
        self.held.insert(entity, deed);
        self.alarm.set(due);
    }

    /// Spawns an entity if it has no deed yet.
    pub(in crate::tiers) fn spawn_once(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        (essence, rules): (Essence, Rules),
        provisional: bool,
    ) -> Result<(), Error> {
        let entity = essence.entity;
        if self.has(entity) {
            let result = Ok(Outcome::Spawned { entity, new: false, provisional: false });
            cx.inbox.push(Event::Done { ticket, result });
        } else {
            let asked = write(cx, &essence, 0, Terms { provisional, ..SAVE }).ok_or(Error::Busy)?;
            self.unborn.insert(asked, Unborn { ticket, essence, rules });
        }
        Ok(())
    }

    pub(in crate::tiers) fn into_tickets(self) -> impl Iterator<Item = Ticket> {
        self.unborn.into_values().map(|unborn| unborn.ticket)
    }

    pub(super) fn has(&self, entity: Entity) -> bool {
        self.held.contains_key(&entity)
    }

    pub(super) fn awaits(&self, ticket: Ticket) -> bool {
        self.tickets.contains_key(&ticket) || self.unborn.contains_key(&ticket)
    }

    /// How many deeds have yet to say what has become of their entities.
    pub(in crate::tiers) fn unsaved(&self) -> usize {
        let is_unsaved = |it: &&Deed| !matches!(it.fate, Fate::Owned) && !it.on_branch;
        self.unborn.len() + self.held.values().filter(is_unsaved).count()
    }

    /// Saves an entity soon: because it has changed, or to learn whether it is still this peer's.
    pub(in crate::tiers) fn touch(&mut self, cx: &Context, entity: Entity) {
        if let Some(deed) = self.held.get_mut(&entity) {
            deed.touch(cx.now());
            self.alarm.set(deed.due);
        }
    }

    /// Goes by a deed that this peer has as its root. Returns whether the entity is still its own.
    pub(super) fn keeps(&mut self, estate: &mut Estate, entity: Entity, object: &Object) -> bool {
        let Some(deed) = self.held.get_mut(&entity) else { return true };
        if !deed.on_read(estate, entity, object.value.clone(), object.version) {
            self.held.swap_remove(&entity);
        }
        self.touch(estate.cx, entity);
        self.has(entity)
    }

    pub(in crate::tiers) fn touch_all(&mut self, cx: &Context) {
        self.held.values_mut().for_each(|deed| deed.touch(cx.now()));
        self.alarm.set(cx.now());
    }

    /// Another peer has owned an entity beside this one, up to a generation.
    pub(super) fn on_contested(&mut self, cx: &Context, entity: Entity, generation: u64) {
        self.held.entry(entity).and_modify(|deed| deed.rival = deed.rival.max(generation));
        self.touch(cx, entity);
    }

    /// A peer that is cut off takes entities with the very next generation. They must be past that
    /// before it returns, or observers would follow it until it has yielded.
    pub(in crate::tiers) fn on_lost(&mut self, cx: &Context) {
        if !self.held.is_empty() {
            self.precaution.set(cx.now() + PRECAUTION);
        }
    }

    pub(in crate::tiers) fn end(&mut self, cx: &Context, essence: &Essence) {
        self.decide(cx, essence.entity, Fate::Ended(essence.title.tenure()));
    }

    /// Lays entities to rest as they are, for their observers to adopt.
    pub(super) fn bequeath(&mut self, estate: &mut Estate, picks: impl Fn(Entity) -> bool) {
        for entity in self.held.keys().copied().filter(|&it| picks(it)).collect::<Vec<_>>() {
            if let Some(essence) = estate.entities.essence(estate.cx, entity) {
                estate.release(entity);
                self.decide(estate.cx, entity, Fate::Dormant(dormant(essence).into()));
            }
        }
    }

    /// Returns the entity and its heir, if that has now been named.
    pub(super) fn on_object(
        &mut self,
        estate: &mut Estate,
        ticket: Ticket,
        result: Result<Outcome, Error>,
    ) -> Option<(Entity, Id)> {
        if let Some(unborn) = self.unborn.swap_remove(&ticket) {
            self.on_born(estate, unborn, result);
            return None;
        }
        let entity = self.tickets.swap_remove(&ticket)?;
        let deed = self.held.get_mut(&entity)?;
        let (_, changed) = deed.asked.take_if(|(asked, _)| *asked == ticket)?;
        let (now, mut named) = (estate.cx.now(), None);
        let stays = match result {
            Ok(Outcome::Read { provisional: true, .. }) if deed.on_branch => {
                deed.due = now + SAVING;
                true
            }
            Ok(Outcome::Read { value, version, .. }) => {
                (deed.due, deed.on_branch) = (now, false);
                deed.on_read(estate, entity, value, version)
            }
            Ok(Outcome::Written { version, provisional, .. }) => {
                (deed.version, deed.failing) = (Some(version), false);
                named = deed.advance_naming(Naming::Sent, Naming::Saved);
                if !changed {
                    deed.due = deed.last + if provisional { SAVING_APART } else { SAVING };
                }
                let rival = std::mem::take(&mut deed.rival);
                if estate.entities.generation(entity).is_some_and(|own| own <= rival) {
                    estate.renew(entity, rival);
                }
                // The trunk's root may have laid it to rest meanwhile, and it would come back.
                deed.on_trunk |= !provisional;
                deed.on_branch =
                    provisional && deed.on_trunk && matches!(deed.fate, Fate::Ended(_));
                deed.version.take_if(|_| deed.on_branch);
                changed || deed.on_branch || matches!(deed.fate, Fate::Owned)
            }
            Err(Error::Stale { .. }) => {
                (deed.version, deed.due) = (None, now);
                true
            }
            Err(error) => {
                if !std::mem::replace(&mut deed.failing, true) {
                    estate.cx.inbox.push(Event::SaveFailed { entity, error });
                }
                deed.due = now + SAVING_APART;
                true
            }
            Ok(_) => true,
        };
        self.alarm.set(deed.due);
        if !stays {
            self.held.swap_remove(&entity);
        }
        named.map(|heir| (entity, heir))
    }

    pub(super) fn deadline(&self) -> Time {
        self.alarm.time().min(self.precaution.time())
    }

    pub(super) fn on_deadline(&mut self, estate: &mut Estate) {
        let now = estate.cx.now();
        if self.precaution.ring(now) && estate.cx.overlay.is_online() {
            self.held.values_mut().for_each(|deed| deed.rival = u64::MAX);
            self.touch_all(estate.cx);
        }
        if !self.alarm.ring(now) {
            return;
        }
        self.held.retain(|&entity, deed| {
            if deed.due <= now && deed.asked.is_none() {
                if !deed.ask(estate, entity) {
                    return false;
                }
                self.tickets.extend(deed.asked.map(|(ticket, _)| (ticket, entity)));
            }
            if deed.asked.is_none() {
                self.alarm.set(deed.due.max(now + GRAIN));
            }
            true
        });
    }

    fn decide(&mut self, cx: &Context, entity: Entity, fate: Fate) {
        self.held.entry(entity).or_insert_with(|| Deed::new(Fate::Owned, Some(0), cx.now())).fate =
            fate;
        self.touch(cx, entity);
    }

    fn on_born(&mut self, estate: &mut Estate, unborn: Unborn, result: Result<Outcome, Error>) {
        let Unborn { ticket, mut essence, rules } = unborn;
        let entity = essence.entity;
        essence.generation = estate.cx.generation_after(essence.generation);
        let result = match result {
            // If this peer has no room after all, the entity falls dormant.
            Ok(Outcome::Written { version, provisional, .. }) => {
                let new = estate.entities.install(estate.cx, estate.view, essence, rules).is_ok();
                self.hold_written(estate.cx, entity, version);
                Ok(Outcome::Spawned { entity, new, provisional })
            }
            Err(Error::Stale { provisional, .. }) => {
                Ok(Outcome::Spawned { entity, new: false, provisional })
            }
            other => other,
        };
        estate.cx.inbox.push(Event::Done { ticket, result });
    }
}
