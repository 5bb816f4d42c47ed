//! A group's root as the stand-in owner of what no game owns: the group's placed objects, and the
//! dormant entities whose ownership records it holds.

use std::time::Duration;

use glam::DVec3;
use palmier_overlay::{Alarm, Id, Malformed, Map, Time, Watch};
use palmier_proto::{interest::Place, ownership::message::Body};

use super::{
    Holdings,
    claims::{Aim, Claims},
    saves::{SAVING, Saves},
};
use crate::{
    Entity, Object, Placement, Prediction, Protocol,
    context::Context,
    entities::{
        coarse::Kind,
        feeds::first_guess,
        grants,
        grants::GrantChain,
        snapshot::{Snapshot, generation_after},
    },
    motion::{Mover, ReplicatedState},
    space::Cell,
    store::Tagged,
};

/// An owner is questioned when it has not saved a record for this long, and when its link fails.
const SILENCE: Duration = Duration::from_secs(SAVING.as_secs() * 5 / 2);
/// How long an owner's link may be silent before it is probed.
const HEARTBEAT: Duration = Duration::from_millis(1500);
/// The time between two passes over all owners.
const GRAIN: Duration = Duration::from_millis(250);

enum Kept {
    Object(Entity),
    Record(Entity),
}

/// The records that one peer has written last, each with its version and when that came.
type Owned = Map<Entity, (u64, Time)>;

#[derive(Default)]
pub(in crate::entities) struct StandIn {
    groups: Map<Id, Map<String, Kept>>,
    owners: Map<Id, Owned>,
    owner_of: Map<Entity, Id>,
    /// The latest generation of an object that was deleted, which a new one of its name must pass.
    ended: u64,
    pub(super) alarm: Alarm,
}

impl Kept {
    fn entity(&self) -> Entity {
        let (Self::Object(entity) | Self::Record(entity)) = *self;
        entity
    }

    /// The entity, if this peer lists it as its stand-in.
    fn listed(&self, holdings: &Holdings) -> Option<Entity> {
        Some(self.entity()).filter(|&entity| holdings.owned.kind(entity).is_some_and(Kind::is_kept))
    }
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

    /// Leaves a group's things to its next root.
    pub(in crate::entities) fn give_up(&mut self, holdings: &mut Holdings, group: Id) {
        for kept in self.groups.swap_remove(&group).into_iter().flat_map(Map::into_values) {
            self.unwatch(kept.entity());
            kept.listed(holdings).inspect(|&entity| holdings.release(entity));
        }
    }

    pub(in crate::entities) fn give_up_all(&mut self, holdings: &mut Holdings) {
        while let Some((&group, _)) = self.groups.last() {
            self.give_up(holdings, group);
        }
    }

    /// News that is `whole` follows a takeover or a merge. Another root may have listed the group's
    /// things meanwhile, so all begin a new generation.
    pub(in crate::entities) fn on_placed(
        &mut self,
        (holdings, saves): (&mut Holdings, &mut Saves),
        group: Id,
        whole: bool,
        objects: Vec<Tagged>,
    ) {
        let mut all = self.groups.swap_remove(&group).unwrap_or_default();
        let mut removed = if whole { std::mem::take(&mut all) } else { Map::default() };
        for tagged in objects {
            let (kept, object) =
                (self.keep((holdings, saves), group, whole, &tagged), tagged.object);
            match kept {
                Ok(kept) => {
                    removed.swap_remove(&object.name);
                    all.insert(object.name, kept);
                }
                Err(_) => removed.extend(all.swap_remove_entry(&object.name)),
            }
        }
        for kept in removed.into_values() {
            self.unwatch(kept.entity());
            let Some(entity) = kept.listed(holdings) else { continue };
            self.ended = self.ended.max(holdings.owned.generation(entity).unwrap_or(0));
            holdings.end(entity);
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
            let heard = owner == cx.overlay.id() || cx.overlay.is_linked(owner);
            for (&entity, (version, due)) in
                records.iter_mut().filter(|(_, it)| !heard || it.1 <= now)
            {
                claims.question(cx, entity, owner, Aim::LayToRest(*version));
                *due = now + SAVING / 2;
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

    /// Fails for an object that is deleted, or whose place makes no sense.
    fn keep(
        &mut self,
        (holdings, saves): (&mut Holdings, &mut Saves),
        group: Id,
        whole: bool,
        Tagged { object, author, tag }: &Tagged,
    ) -> Result<Kept, Malformed> {
        let (place, value) =
            (Place::decode(tag.clone())?, object.value.clone().unwrap_or_default());
        if place.ownership {
            let record =
                Some(Snapshot::decode(&value)?).filter(|it| grants::is_persistent(it.entity));
            let record =
                record.ok_or(Malformed("an ownership record is not of a persistent entity"))?;
            return Ok(self.keep_record((holdings, saves), whole, (record, *author), object));
        }
        let entity = grants::placed(group, &object.name);
        let (old, clock) = (holdings.owned.generation(entity), holdings.cx.clock());
        let Placement { position, size, .. } = Placement::from_wire(&place)?;
        let position = DVec3::from(position);
        let state = [&object.version.to_be_bytes(), &value[..]].concat().into();
        let same = holdings.owned.rules(entity).is_some_and(|old| *old.name == place.protocol);
        if same && !whole {
            _ = holdings.owned.change(holdings.cx, holdings.view, entity, |own, cx| {
                own.move_to(cx, position);
                own.revise(|it| {
                    (it.state, it.size, it.attributes) = (state, size, place.attributes)
                });
            });
        } else {
            let track = Mover::new(clock, position).track(Prediction::Hold, clock);
            let snapshot = Snapshot {
                entity,
                generation: generation_after(holdings.cx, old.unwrap_or(0).max(self.ended)),
                chain: GrantChain::default(),
                name: object.name.as_str().into(),
                protocol: place.protocol.into(),
                kind: Kind::Placed(place.group.into()),
                replicated: ReplicatedState { track, state },
                time: clock,
                size,
                speed: 0.0,
                attributes: place.attributes,
                depth: first_guess(holdings.cx, Cell::DEEPEST),
                interest: None,
                zones: Vec::new(),
            };
            list(holdings, snapshot);
        }
        Ok(Kept::Object(entity))
    }

    fn keep_record(
        &mut self,
        (holdings, saves): (&mut Holdings, &mut Saves),
        whole: bool,
        (snapshot, author): (Snapshot, Id),
        object: &Object,
    ) -> Kept {
        let (entity, now) = (snapshot.entity, holdings.cx.now());
        self.unwatch(entity);
        let kind = holdings.owned.kind(entity).cloned();
        if snapshot.kind == Kind::Persistent {
            if kind == Some(Kind::Dormant) {
                // It may have been listed anew while the claim was on its way.
                let listed = holdings.owned.generation(entity).unwrap_or(0);
                if snapshot.generation <= listed {
                    holdings.cx.route_to(author, (listed, Body::Contested(entity.0)));
                }
                holdings.release(entity);
            }
            // An owner that has lately restarted has a link, but not the entity.
            let due = if whole { now } else { now + SILENCE };
            self.owners.entry(author).or_default().insert(entity, (object.version, due));
            self.owner_of.insert(entity, author);
            self.alarm.set(now + GRAIN);
        } else if kind != Some(Kind::Persistent) || !saves.keeps(holdings, entity, object) {
            // Observers must not prefer a branch's word to an owner that has played on.
            let last = holdings.owned.generation(entity).unwrap_or(0).max(snapshot.generation);
            let generation =
                if object.provisional { last + 1 } else { generation_after(holdings.cx, last) };
            let peer = holdings.cx.overlay.id();
            tracing::debug!(%peer, ?entity, generation, object.provisional, "listing as dormant");
            list(holdings, Snapshot { generation, interest: None, ..snapshot });
        }
        Kept::Record(entity)
    }
}

fn list(Holdings { cx, owned, view }: &mut Holdings, snapshot: Snapshot) {
    let rules = Protocol::<()>::new(&snapshot.protocol).prediction(Prediction::Hold).rules;
    if let Err(error) = owned.install(cx, view, snapshot, rules) {
        tracing::warn!(%error, "cannot list an object");
    }
}
