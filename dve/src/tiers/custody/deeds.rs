//! The deed of a persistent entity: an object that holds its essence, and decides who owns it.
//!
//! A deed's version is the entity's generation followed by a count of saves, and a write must raise
//! it. So an owner whose save is stale has been succeeded, and when branches of a partition meet,
//! the later generation wins. A despawn writes the last version of all, which nothing can undo.

use std::time::Duration;

use palmier_overlay::{Alarm, Id, Map, Overlay, Time};
use palmier_proto::{interest::Place, objects as wire};
use prost::Message;

use super::Estate;
use crate::{
    Entity, Error, Event, Outcome, Ticket,
    objects::Operation,
    reserved::Reserved,
    tiers::{Context, essence::Essence, sighting::Kind, title},
};

/// How often an owner saves a persistent entity, which also shows that it lives.
pub(super) const SAVING: Duration = Duration::from_secs(10);
/// How soon a request that could not be made is tried again, and the least time between two passes
/// over all deeds.
const GRAIN: Duration = Duration::from_millis(100);
/// The deeds of a world share this many groups, since a group never goes away.
const GROUPS: u64 = 4096;
/// The bits of a version that count saves.
const SAVE_BITS: u32 = 20;
const SEALED: u64 = u64::MAX;

struct Deed {
    saves: u64,
    due: Time,
    /// The entity is despawned, and the deed has yet to say so.
    sealing: bool,
}

#[derive(Default)]
pub(in crate::tiers) struct Deeds {
    held: Map<Entity, Deed>,
    /// The writes under way, each with the generation that it saves, if it is not a seal.
    writes: Map<Ticket, (Entity, Option<u64>)>,
    pub(super) alarm: Alarm,
}

pub(super) fn read(cx: &mut Context, entity: Entity) -> Option<Ticket> {
    request(cx, entity, |object| Operation::Get { object })
}

/// Writes a deed, unless it is of a later generation or not at the expected version.
pub(super) fn write(
    cx: &mut Context,
    essence: &Essence,
    saves: u64,
    expect: Option<u64>,
) -> Option<Ticket> {
    let value = Some(essence.to_wire().encode_to_vec().into());
    let place = Place { deed: true, ..Place::default() }.encode_to_vec().into();
    let version = Some((essence.generation << SAVE_BITS).saturating_add(saves));
    request(cx, essence.entity, |object| {
        Operation::Detailed(wire::Operation { object, value, expect, place, version })
    })
}

/// An entity as it lies without an owner: at rest.
pub(super) fn dormant(generation: u64, mut essence: Essence) -> Essence {
    essence.likeness.track = essence.likeness.track.halted();
    Essence { generation, kind: Kind::Dormant, ..essence }
}

/// Whether a write saves or seals a persistent entity, in the place of its deed.
pub(crate) fn is_deed(overlay: &Overlay, group: Id, write: &wire::Operation) -> bool {
    let Ok(entity) = u64::from_str_radix(&write.object, 16).map(Entity) else { return false };
    let saves = |value| {
        Essence::decode(value)
            .is_ok_and(|it| it.entity == entity && it.kind.awake() == Kind::Persistent)
            && Place::decode(write.place.clone()).is_ok_and(|place| place.deed)
    };
    title::is_persistent(entity)
        && address(overlay, entity) == (group, write.object.clone())
        && write.value.as_ref().is_none_or(saves)
}

/// The group and the object that hold a deed.
fn address(overlay: &Overlay, entity: Entity) -> (Id, String) {
    (Reserved::Deeds(entity.0 % GROUPS).key(overlay), format!("{:x}", entity.0))
}

fn request(
    cx: &mut Context,
    entity: Entity,
    operation: impl FnOnce(String) -> Operation,
) -> Option<Ticket> {
    let (group, object) = address(cx.overlay, entity);
    cx.request(group, operation(object))
}

impl Deeds {
    /// Saves an entity from now on.
    pub(in crate::tiers) fn hold(&mut self, cx: &Context, entity: Entity) {
        self.held.insert(entity, Deed { saves: 0, due: cx.now(), sealing: false });
        self.alarm.set(cx.now());
    }

    pub(super) fn has(&self, entity: Entity) -> bool {
        self.held.contains_key(&entity)
    }

    pub(super) fn awaits(&self, ticket: Ticket) -> bool {
        self.writes.contains_key(&ticket)
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.writes.is_empty()
    }

    /// Saves an entity at once, to learn whether it is still this peer's.
    pub(super) fn hurry(&mut self, cx: &Context, entity: Entity) {
        if let Some(deed) = self.held.get_mut(&entity).filter(|deed| !deed.sealing) {
            deed.due = cx.now();
            self.alarm.set(deed.due);
        }
    }

    pub(in crate::tiers) fn seal(&mut self, cx: &mut Context, entity: Entity) {
        let ticket = request(cx, entity, |object| {
            Operation::Detailed(wire::Operation {
                object,
                version: Some(SEALED),
                ..Default::default()
            })
        });
        let due = if ticket.is_some() { Time::NEVER } else { cx.now() + GRAIN };
        self.writes.extend(ticket.map(|ticket| (ticket, (entity, None))));
        self.held.insert(entity, Deed { saves: 0, due, sealing: true });
        self.alarm.set(due);
    }

    /// Lays all entities to rest as they are, for their observers to adopt.
    pub(super) fn bequeath(&mut self, estate: &mut Estate) {
        for entity in std::mem::take(&mut self.held).into_keys() {
            let Some(essence) = estate.entities.essence(estate.cx, entity) else { continue };
            estate.release(entity);
            // The very next generation, so that it cannot displace an adopter's.
            let essence = dormant(essence.generation + 1, essence);
            let ticket = write(estate.cx, &essence, 0, None);
            self.writes.extend(ticket.map(|ticket| (ticket, (entity, Some(essence.generation)))));
        }
    }

    pub(super) fn on_written(
        &mut self,
        estate: &mut Estate,
        ticket: Ticket,
        result: Result<Outcome, Error>,
    ) {
        let Some((entity, saved)) = self.writes.swap_remove(&ticket) else { return };
        match (saved, result) {
            (None, Err(Error::Unavailable { .. })) => self.seal(estate.cx, entity),
            (None, _) => _ = self.held.swap_remove(&entity),
            (_, Err(Error::Stale { version })) if saved == estate.entities.generation(entity) => {
                if version == SEALED {
                    estate.end(entity)
                } else {
                    estate.release(entity)
                }
                self.held.swap_remove(&entity);
                estate.cx.inbox.push(Event::Yielded { entity });
            }
            (_, Err(error @ (Error::GroupFull | Error::ShareFull))) => {
                tracing::warn!(%error, ?entity, "cannot save")
            }
            _ => {}
        }
    }

    pub(super) fn on_deadline(&mut self, Estate { cx, entities, .. }: &mut Estate) {
        let (now, mut unsealed) = (cx.now(), Vec::new());
        if !self.alarm.ring(now) {
            return;
        }
        self.held.retain(|&entity, deed| {
            if deed.due <= now && deed.sealing {
                unsealed.push(entity);
            } else if deed.due <= now {
                let Some(essence) = entities.essence(cx, entity) else { return false };
                deed.saves += 1;
                let ticket = write(cx, &essence, deed.saves, None);
                self.writes
                    .extend(ticket.map(|ticket| (ticket, (entity, Some(essence.generation)))));
                deed.due = now + if ticket.is_some() { SAVING } else { GRAIN };
            }
            self.alarm.set(deed.due.max(now + GRAIN));
            true
        });
        unsealed.into_iter().for_each(|entity| self.seal(cx, entity));
    }
}
