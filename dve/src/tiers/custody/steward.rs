//! A group's root as the stand-in owner of what no game owns: the group's placed objects, and the
//! dormant entities whose deeds it holds.

use std::time::Duration;

use palmier_overlay::{Alarm, Id, Malformed, Map, Time, Watch};
use palmier_proto::interest::{Place, errand::Body};

use super::{
    Estate,
    claims::{Aim, Claims},
    deeds::{self, Deeds},
};
use crate::{
    Entity, Object, Prediction, Protocol,
    limits::{MAX_COORDINATE, MAX_NAME},
    motion::{Likeness, Mover},
    space::{Cell, locate, metres},
    store::Tagged,
    tiers::{
        Context,
        essence::Essence,
        sighting::Kind,
        title::{self, Title},
    },
};

/// An owner is questioned when it has not saved a deed for this long, and when its link fails.
const SILENCE: Duration = Duration::from_secs(deeds::SAVING.as_secs() * 5 / 2);
/// How long an owner's link may be silent before it is probed.
const HEARTBEAT: Duration = Duration::from_millis(1500);
/// The time between two passes over all owners.
const GRAIN: Duration = Duration::from_millis(250);

enum Kept {
    Object(Entity),
    Deed(Entity),
}

/// The deeds that one peer has written last, each with its version and when that came.
type Owned = Map<Entity, (u64, Time)>;

#[derive(Default)]
pub(in crate::tiers) struct Steward {
    groups: Map<Id, Map<String, Kept>>,
    owners: Map<Id, Owned>,
    owner_of: Map<Entity, Id>,
    /// The latest generation of an object that was deleted, which a new one of its name must pass.
    ended: u64,
    pub(super) alarm: Alarm,
}

impl Kept {
    fn entity(&self) -> Entity {
        let (Self::Object(entity) | Self::Deed(entity)) = *self;
        entity
    }

    /// The entity, if this peer lists it as its steward.
    fn listed(&self, estate: &Estate) -> Option<Entity> {
        Some(self.entity())
            .filter(|&entity| estate.entities.kind(entity).is_some_and(Kind::is_kept))
    }
}

impl Steward {
    pub(in crate::tiers) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        list.extend(self.owners.keys().map(|&owner| (owner, Watch::Hold)));
    }

    /// An owner that has restarted has a new link at once, but not its entities.
    pub(super) fn on_lost(&mut self, peer: Id) {
        let deeds = self.owners.get_mut(&peer).into_iter().flat_map(Map::values_mut);
        deeds.for_each(|(_, due)| *due = Time::ZERO);
    }

    /// Leaves a group's things to its next root.
    pub(in crate::tiers) fn give_up(&mut self, estate: &mut Estate, group: Id) {
        for kept in self.groups.swap_remove(&group).into_iter().flat_map(Map::into_values) {
            self.unwatch(kept.entity());
            kept.listed(estate).inspect(|&entity| estate.release(entity));
        }
    }

    pub(in crate::tiers) fn give_up_all(&mut self, estate: &mut Estate) {
        while let Some((&group, _)) = self.groups.last() {
            self.give_up(estate, group);
        }
    }

    /// News that is `whole` follows a takeover or a merge. Another root may have listed the group's
    /// things meanwhile, so all begin a new generation.
    pub(in crate::tiers) fn on_placed(
        &mut self,
        (estate, deeds): (&mut Estate, &mut Deeds),
        group: Id,
        whole: bool,
        objects: Vec<Tagged>,
    ) {
        let mut all = self.groups.swap_remove(&group).unwrap_or_default();
        let mut removed = if whole { std::mem::take(&mut all) } else { Map::default() };
        for tagged in objects {
            let (kept, object) = (self.keep((estate, deeds), group, whole, &tagged), tagged.object);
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
            let Some(entity) = kept.listed(estate) else { continue };
            self.ended = self.ended.max(estate.entities.generation(entity).unwrap_or(0));
            estate.end(entity);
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
        for (&owner, deeds) in &mut self.owners {
            cx.overlay.probe(owner, HEARTBEAT);
            let heard = owner == cx.overlay.id() || cx.overlay.is_linked(owner);
            for (&entity, (version, due)) in
                deeds.iter_mut().filter(|(_, it)| !heard || it.1 <= now)
            {
                claims.question(cx, entity, owner, Aim::LayToRest(*version));
                *due = now + deeds::SAVING / 2;
            }
            self.alarm.set(now + GRAIN);
        }
    }

    fn unwatch(&mut self, entity: Entity) {
        let Some(owner) = self.owner_of.swap_remove(&entity) else { return };
        let deeds = self.owners.entry(owner).or_default();
        deeds.swap_remove(&entity);
        if deeds.is_empty() {
            self.owners.swap_remove(&owner);
        }
    }

    /// Fails for an object that is deleted, or whose place makes no sense.
    fn keep(
        &mut self,
        (estate, deeds): (&mut Estate, &mut Deeds),
        group: Id,
        whole: bool,
        Tagged { object, author, tag }: &Tagged,
    ) -> Result<Kept, Malformed> {
        let (place, value) =
            (Place::decode(tag.clone())?, object.value.clone().unwrap_or_default());
        if place.deed {
            let deed = Some(Essence::decode(&value)?).filter(|it| title::is_persistent(it.entity));
            let deed = deed.ok_or(Malformed("a deed is not of a persistent entity"))?;
            return Ok(self.keep_deed((estate, deeds), whole, (deed, *author), object));
        }
        let entity = title::placed(group, &object.name);
        let (old, clock) = (estate.entities.generation(entity), estate.cx.clock());
        let position = <[i64; 3]>::try_from(&place.position[..]).ok().map(|at| at.map(metres));
        let fits = place.group.len().max(place.protocol.len()) <= MAX_NAME;
        let position = (position.and_then(|at| locate(at).ok()).filter(|_| fits))
            .ok_or(Malformed("an object's place is out of its limits"))?;
        let state = [&object.version.to_be_bytes(), &value[..]].concat().into();
        let size = (place.size as f64 / 1000.0).min(MAX_COORDINATE);
        let same = estate.entities.rules(entity).is_some_and(|old| *old.name == place.protocol);
        if same && !whole {
            _ = estate.entities.change(estate.cx, estate.view, entity, |own, cx| {
                own.move_to(cx, position);
                own.revise(|it| {
                    (it.state, it.size, it.attributes) = (state, size, place.attributes)
                });
            });
        } else {
            let track = Mover::new(clock, position).track(Prediction::Hold, clock);
            let essence = Essence {
                entity,
                generation: estate.cx.generation_after(old.unwrap_or(0).max(self.ended)),
                title: Title::default(),
                name: object.name.as_str().into(),
                protocol: place.protocol.into(),
                kind: Kind::Placed(place.group.into()),
                likeness: Likeness { track, state },
                time: clock,
                size,
                speed: 0.0,
                attributes: place.attributes,
                depth: estate.cx.first_guess(Cell::DEEPEST),
                interest: None,
                zones: Vec::new(),
            };
            list(estate, essence);
        }
        Ok(Kept::Object(entity))
    }

    fn keep_deed(
        &mut self,
        (estate, deeds): (&mut Estate, &mut Deeds),
        whole: bool,
        (essence, author): (Essence, Id),
        object: &Object,
    ) -> Kept {
        let (entity, now) = (essence.entity, estate.cx.now());
        self.unwatch(entity);
        let kind = estate.entities.kind(entity).cloned();
        if essence.kind == Kind::Persistent {
            if kind == Some(Kind::Dormant) {
                // It may have been listed anew while the claim was on its way.
                let listed = estate.entities.generation(entity).unwrap_or(0);
                if essence.generation <= listed {
                    estate.cx.route_errand_to(author, listed, Body::Contested(entity.0));
                }
                estate.release(entity);
            }
            // An owner that has lately restarted has a link, but not the entity.
            let due = if whole { now } else { now + SILENCE };
            self.owners.entry(author).or_default().insert(entity, (object.version, due));
            self.owner_of.insert(entity, author);
            self.alarm.set(now + GRAIN);
        } else if kind != Some(Kind::Persistent) || !deeds.keeps(estate, entity, object) {
            // Observers must not prefer a branch's word to an owner that has played on.
            let last = estate.entities.generation(entity).unwrap_or(0).max(essence.generation);
            let generation =
                if object.provisional { last + 1 } else { estate.cx.generation_after(last) };
            let peer = estate.cx.overlay.id();
            tracing::debug!(%peer, ?entity, generation, object.provisional, "listing as dormant");
            list(estate, Essence { generation, interest: None, ..essence });
        }
        Kept::Deed(entity)
    }
}

fn list(Estate { cx, entities, view }: &mut Estate, essence: Essence) {
    let rules = Protocol::<()>::new(&essence.protocol).prediction(Prediction::Hold).rules;
    if let Err(error) = entities.install(cx, view, essence, rules) {
        tracing::warn!(%error, "cannot list an object");
    }
}
