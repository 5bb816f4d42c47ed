//! A group's root as the stand-in owner of what no game owns: the group's placed objects, and the
//! dormant entities whose ownership records it holds.

use std::time::Duration;

use palmier_overlay::{Alarm, Id, Map, Time, Watch};
use palmier_proto::{interest::Place, ownership::message::Body};

use super::{
    claims::{Claims, Goal},
    record::{self, Record},
    saves::{SAVING, Saves},
};
use crate::{
    Entity, Object, Placement, Prediction, Protocol,
    context::Context,
    entities::{
        Rules,
        coarse::{Kind, generation_after},
        grants,
        own::{Description, Local, OwnEntity},
        snapshot::Snapshot,
    },
    store::Tagged,
};

/// An owner is suspected when it has not saved a record for this long, and when its link fails.
const SILENCE: Duration = Duration::from_secs(SAVING.as_secs() * 5 / 2);
/// How long an owner's link may be silent before it is probed.
const HEARTBEAT: Duration = Duration::from_millis(1500);
/// The time between two passes over all owners.
const GRAIN: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(in crate::entities) struct StandIn {
    /// The entity of each tagged object, in the groups whose root this peer is.
    groups: Map<Id, Map<String, Entity>>,
    /// The records that each peer has written last: their versions, and when it is suspected.
    owners: Map<Id, Map<Entity, (u64, Time)>>,
    owner_of: Map<Entity, Id>,
    pub(super) alarm: Alarm,
}

impl StandIn {
    pub(in crate::entities) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        list.extend(self.owners.keys().map(|&owner| (owner, Watch::Hold)));
    }

    /// An owner that has restarted has a new link at once, but not its entities.
    pub(super) fn on_lost(&mut self, peer: Id) {
        let records = self.owners.get_mut(&peer).into_iter().flat_map(Map::values_mut);
        records.for_each(|(_, due)| *due = Time::ZERO);
    }

    /// Leaves a group's entities to its next root.
    pub(in crate::entities) fn give_up(&mut self, local: &mut Local, group: Id) {
        for entity in self.groups.swap_remove(&group).into_iter().flat_map(Map::into_values) {
            self.unwatch(entity);
            if local.owned.get(entity).is_some_and(OwnEntity::is_unowned) {
                local.release(entity, None);
            }
        }
    }

    pub(super) fn give_up_all(&mut self, local: &mut Local) {
        while let Some((&group, _)) = self.groups.last() {
            self.give_up(local, group);
        }
    }

    /// News that is `whole` follows a takeover or a merge. Another root may have listed the group's
    /// entities meanwhile, so all begin a new generation.
    pub(in crate::entities) fn on_tagged(
        &mut self,
        local: &mut Local,
        saves: &mut Saves,
        group: Id,
        whole: bool,
        objects: Vec<Tagged>,
    ) {
        let mut all = self.groups.swap_remove(&group).unwrap_or_default();
        let mut removed = if whole { std::mem::take(&mut all) } else { Map::default() };
        for tagged in objects {
            // An object has none if it is deleted, or if its tag makes no sense.
            let entity = match Place::decode(tagged.tag.clone()) {
                Ok(place) if place.ownership => self.on_record(local, saves, whole, &tagged),
                Ok(place) => list_object(local, group, whole, place, &tagged.object),
                Err(_) => None,
            };
            if let Some(entity) = entity {
                removed.swap_remove(&tagged.object.name);
                all.insert(tagged.object.name, entity);
            } else {
                removed.extend(all.swap_remove_entry(&tagged.object.name));
            }
        }
        for entity in removed.into_values() {
            self.unwatch(entity);
            if local.owned.get(entity).is_some_and(OwnEntity::is_unowned) {
                local.despawn(entity);
            }
        }
        if !all.is_empty() {
            self.groups.insert(group, all);
        }
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context, claims: &mut Claims) {
        let now = cx.now();
        if !self.alarm.ring(now) {
            return;
        }
        for (&owner, records) in &mut self.owners {
            cx.overlay.probe(owner, HEARTBEAT);
            let heard = owner == cx.me() || cx.overlay.is_linked(owner);
            for (&entity, (version, due)) in records {
                if !heard || *due <= now {
                    claims.make_dormant(cx, entity, owner, Goal::DormantAsRoot(*version));
                    *due = now + SAVING / 2;
                }
            }
            self.alarm.set(now + GRAIN);
        }
    }

    fn unwatch(&mut self, entity: Entity) {
        let Some(owner) = self.owner_of.swap_remove(&entity) else { return };
        let records = self.owners.entry(owner).or_default();
        records.swap_remove(&entity);
        if records.is_empty() {
            self.owners.swap_remove(&owner);
        }
    }

    /// Watches the owner that a record names, or lists its entity as dormant.
    fn on_record(
        &mut self,
        local: &mut Local,
        saves: &mut Saves,
        whole: bool,
        &Tagged { ref object, author, .. }: &Tagged,
    ) -> Option<Entity> {
        let snapshot = Record::decode(object.value.clone()?).ok()?.snapshot;
        let entity = Some(snapshot.entity).filter(|&it| grants::is_persistent(it))?;
        let (now, listed) = (local.cx.now(), local.owned.generation(entity).unwrap_or(0));
        self.unwatch(entity);
        if snapshot.kind == Kind::Persistent {
            if local.owned.is(entity, Kind::Dormant) {
                // It may have been listed anew while the claim was on its way.
                if snapshot.generation <= listed {
                    local.cx.route_to(author, (listed, Body::Contested(entity.0)));
                }
                local.release(entity, None);
            }
            // An owner that has lately restarted has a link, but not the entity.
            let new = object.version == 1 && local.cx.overlay.age(snapshot.time) < SAVING;
            let due = if whole && !new { now } else { now + SILENCE };
            self.owners.entry(author).or_default().insert(entity, (object.version, due));
            self.owner_of.insert(entity, author);
            self.alarm.set(now + GRAIN);
        } else if !local.owned.is(entity, Kind::Persistent) || !saves.keeps(local, entity, object) {
            let last = local.owned.generation(entity).unwrap_or(0).max(snapshot.generation);
            let generation = record::next_generation(local.cx, last, object.provisional);
            let peer = local.cx.me();
            tracing::debug!(%peer, ?entity, generation, object.provisional, "listing as dormant");
            list(local, Snapshot { generation, interest: None, ..snapshot });
        }
        Some(entity)
    }
}

/// Lists a placed object, or changes its listing.
fn list_object(
    local: &mut Local,
    group: Id,
    whole: bool,
    place: Place,
    object: &Object,
) -> Option<Entity> {
    let entity = grants::placed(group, &object.name);
    let Placement { protocol, position, size, attributes, layer } =
        Placement::from_wire(&place).ok()?;
    let value = object.value.as_deref().unwrap_or_default();
    let state = [&object.version.to_be_bytes(), value].concat().into();
    let same = local.owned.description(entity).is_some_and(|old| *old.rules.name == protocol);
    if let Some(own) =
        local.owned.get_mut(entity).filter(|own| same && !whole && own.layer == layer)
    {
        own.move_to(local.cx, position.into());
        own.revise(|it| (it.state, it.size, it.attributes) = (state, size, attributes));
        local.publish(entity);
    } else {
        let (name, kind) = (object.name.as_str().into(), Kind::Placed(place.group.into()));
        let description =
            Description { name, rules: rules(&protocol), kind, state, size, attributes };
        let new = OwnEntity::new(local.cx, position.into(), 0.0, Some(description), None);
        let (snapshot, _) = new.snapshot(local.cx)?;
        let last = local.owned.generation(entity).unwrap_or(0).max(local.owned.despawned);
        list(
            local,
            Snapshot { entity, layer, generation: generation_after(local.cx, last), ..snapshot },
        );
    }
    Some(entity)
}

fn list(local: &mut Local, snapshot: Snapshot) {
    let rules = rules(&snapshot.protocol);
    if let Err(error) = local.install(snapshot, rules) {
        tracing::warn!(%error, "cannot list an object");
    }
}

/// A root need not know the game's protocol, since what it lists is at rest.
fn rules(protocol: &str) -> Rules {
    Protocol::<()>::new(protocol).prediction(Prediction::Hold).rules
}
