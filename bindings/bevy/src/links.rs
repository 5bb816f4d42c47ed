//! Which ECS entity stands for which of Palmier's.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Weak,
};

use bevy_ecs::prelude::*;
use indexmap::IndexMap;
use palmier::{Bytes, Id, Seen, Ticket};

use crate::{Presence, SharedId};

/// Finds the ECS entity for a [`SharedId`], such as one that came in a message.
#[derive(Resource, Default)]
pub struct Links {
    /// The peer that all of this is about.
    pub(crate) peer: Option<Weak<palmier::World>>,
    /// In the order of the last view, so that the next is matched without hashing.
    pub(crate) all: IndexMap<palmier::Entity, Link>,
    /// This peer's observers that see anything.
    pub(crate) observers: BTreeSet<palmier::Entity>,
    /// What this game has despawned, while views may still have it.
    pub(crate) ended: BTreeSet<palmier::Entity>,
    /// The entities that wait to learn whether they are the first under their key.
    pub(crate) claims: BTreeMap<Ticket, Entity>,
    /// Whether a handover may have changed what this peer owns, of which no event tells the giver.
    pub(crate) unsure: bool,
}

pub(crate) struct Link {
    pub(crate) entity: Entity,
    pub(crate) role: Role,
}

pub(crate) enum Role {
    Own,
    /// With what the ECS has of it, unless all is to be looked at.
    Remote(Option<Shown>),
}

/// What the ECS has of a remote entity, beside its transform.
pub(crate) struct Shown {
    pub(crate) state: Option<Bytes>,
    pub(crate) owner: Id,
    pub(crate) presence: Presence,
    pub(crate) attached: bool,
    pub(crate) scaled: bool,
}

impl Shown {
    /// Whether it has at most moved. States are compared by address, which `state` keeps taken.
    pub(crate) fn fits(&self, seen: &Seen) -> bool {
        let address = |state: &Option<Bytes>| state.as_deref().map(std::ptr::from_ref);
        address(&self.state) == address(&seen.state)
            && self.owner == seen.owner
            && self.presence == Presence::of(seen)
            && !self.attached
            && seen.parent.is_none()
    }
}

impl Links {
    /// The entity, if it is this peer's or in view.
    pub fn get(&self, id: palmier::Entity) -> Option<Entity> {
        self.all.get(&id).map(|link| link.entity)
    }

    pub(crate) fn is_own(&self, id: palmier::Entity) -> bool {
        self.all.get(&id).is_some_and(|link| matches!(link.role, Role::Own))
    }
}

pub(crate) fn forget(
    removed: On<Remove, SharedId>,
    ids: Query<&SharedId>,
    mut links: ResMut<Links>,
) {
    if let Ok(&SharedId(id)) = ids.get(removed.entity)
        && links.get(id) == Some(removed.entity)
    {
        links.all.swap_remove(&id);
    }
}

/// Changes an entity unless it is gone. The game's observers may despawn it at any change.
pub(crate) fn edit(world: &mut World, entity: Entity, change: impl FnOnce(&mut EntityWorldMut)) {
    if let Ok(mut entity) = world.get_entity_mut(entity) {
        change(&mut entity);
    }
}

/// Inserts a component unless the entity has its equal, so that change detection stays honest.
pub(crate) fn put<C: Component + PartialEq>(world: &mut World, entity: Entity, component: C) {
    if world.get::<C>(entity) != Some(&component) {
        edit(world, entity, |it| _ = it.insert(component));
    }
}
