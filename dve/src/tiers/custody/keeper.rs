//! A group's root as the stand-in owner of what no game owns: the group's placed objects, and the
//! dormant entities whose deeds it holds.

use std::time::Duration;

use palmier_overlay::{Alarm, Id, Malformed, Map, Time};
use palmier_proto::interest::Place;

use super::{Estate, deeds};
use crate::{
    Entity, Event, Prediction, Protocol,
    limits::{MAX_COORDINATE, MAX_NAME},
    motion::{Likeness, Mover},
    objects::Placed,
    space::{Cell, locate, metres},
    tiers::{
        Context,
        essence::Essence,
        sighting::Kind,
        title::{self, Title},
    },
};

/// An entity falls dormant when its deed has not been saved for this long.
const SILENCE: Duration = Duration::from_secs(deeds::SAVING.as_secs() * 5 / 2);
/// The least time between two passes over all deeds.
const GRAIN: Duration = Duration::from_secs(1);

enum Kept {
    Object(Entity),
    /// A deed, and when to declare its entity dormant.
    Deed {
        essence: Box<Essence>,
        version: u64,
        due: Time,
    },
}

#[derive(Default)]
pub(in crate::tiers) struct Keeper {
    groups: Map<Id, Map<String, Kept>>,
    /// The latest generation of an object that was deleted, which a new one of its name must pass.
    ended: u64,
    pub(super) alarm: Alarm,
}

impl Kept {
    /// The entity, if this peer lists it as its keeper.
    fn listed(&self, estate: &Estate) -> Option<Entity> {
        let entity = match self {
            Self::Object(entity) => *entity,
            Self::Deed { essence, .. } => essence.entity,
        };
        estate.entities.kind(entity).is_some_and(Kind::is_kept).then_some(entity)
    }
}

impl Keeper {
    pub(in crate::tiers) fn holds_deeds(&self, group: Id) -> bool {
        let first = self.groups.get(&group).and_then(Map::first);
        matches!(first, Some((_, Kept::Deed { .. })))
    }

    /// Leaves a group's things to its next root.
    pub(in crate::tiers) fn give_up(&mut self, estate: &mut Estate, group: Id) {
        for kept in self.groups.swap_remove(&group).into_iter().flat_map(Map::into_values) {
            kept.listed(estate).inspect(|&entity| estate.release(entity));
        }
    }

    pub(super) fn give_up_all(&mut self, estate: &mut Estate) {
        while let Some((&group, _)) = self.groups.last() {
            self.give_up(estate, group);
        }
    }

    /// News that is `whole` follows a takeover or a merge. Another root may have listed the group's
    /// things meanwhile, so all begin a new generation.
    pub(in crate::tiers) fn on_placed(
        &mut self,
        estate: &mut Estate,
        group: Id,
        whole: bool,
        objects: Vec<Placed>,
    ) {
        let mut all = self.groups.swap_remove(&group).unwrap_or_default();
        let mut removed = if whole { std::mem::take(&mut all) } else { Map::default() };
        for object in objects {
            match self.keep(estate, group, whole, &object) {
                Ok(kept) => {
                    removed.swap_remove(&object.name);
                    all.insert(object.name, kept);
                }
                Err(_) => removed.extend(all.swap_remove_entry(&object.name)),
            }
        }
        for kept in removed.into_values() {
            let Some(entity) = kept.listed(estate) else { continue };
            self.ended = self.ended.max(estate.entities.generation(entity).unwrap_or(0));
            estate.end(entity);
        }
        if !all.is_empty() {
            self.groups.insert(group, all);
        }
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context) {
        let now = cx.now();
        if !self.alarm.ring(now) {
            return;
        }
        for kept in self.groups.values_mut().flat_map(Map::values_mut) {
            let Kept::Deed { essence, version, due } = kept else { continue };
            if *due <= now {
                let generation = cx.generation_after(essence.generation);
                deeds::write(
                    cx,
                    &deeds::dormant(generation, (**essence).clone()),
                    0,
                    Some(*version),
                );
                *due = now + SILENCE;
            }
            self.alarm.set((*due).max(now + GRAIN));
        }
    }

    /// Fails for an object that is deleted, or whose place makes no sense.
    fn keep(
        &mut self,
        estate: &mut Estate,
        group: Id,
        whole: bool,
        object: &Placed,
    ) -> Result<Kept, Malformed> {
        let place = Place::decode(object.place.clone())?;
        if place.deed {
            let deed =
                Some(Essence::decode(&object.value)?).filter(|it| title::is_persistent(it.entity));
            let deed = deed.ok_or(Malformed("a deed is not of a persistent entity"))?;
            return Ok(self.keep_deed(estate, whole, deed, object.version));
        }
        let entity = title::placed(group, &object.name);
        let (old, clock) = (estate.entities.generation(entity), estate.cx.clock());
        let position = <[i64; 3]>::try_from(&place.position[..]).ok().map(|at| at.map(metres));
        let fits = place.group.len().max(place.protocol.len()) <= MAX_NAME;
        let position = (position.and_then(|at| locate(at).ok()).filter(|_| fits))
            .ok_or(Malformed("an object's place is out of its limits"))?;
        let state = [&object.version.to_be_bytes(), &object.value[..]].concat().into();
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
        estate: &mut Estate,
        whole: bool,
        essence: Essence,
        version: u64,
    ) -> Kept {
        let (entity, now) = (essence.entity, estate.cx.now());
        let (kind, generation) = (estate.entities.kind(entity), estate.entities.generation(entity));
        let (listed, owned) = (kind == Some(&Kind::Dormant), kind == Some(&Kind::Persistent));
        let due = match essence.kind {
            // The deed names the generation that is listed, so it is written again first.
            Kind::Dormant if whole => now,
            Kind::Dormant => {
                if generation < Some(essence.generation) {
                    list(estate, Essence { interest: None, ..essence.clone() });
                    if owned {
                        estate.cx.inbox.push(Event::Yielded { entity });
                    }
                }
                Time::NEVER
            }
            _ => {
                if listed {
                    estate.release(entity);
                }
                now + SILENCE
            }
        };
        self.alarm.set(due);
        Kept::Deed { essence: essence.into(), version, due }
    }
}

fn list(Estate { cx, entities, view }: &mut Estate, essence: Essence) {
    let rules = Protocol::<()>::new(&essence.protocol).prediction(Prediction::Hold).rules;
    if let Err(error) = entities.install(cx, view, essence, rules) {
        tracing::warn!(%error, "cannot list an object");
    }
}
