//! A state that is one component.

use std::any::type_name;

use bevy_ecs::prelude::*;
use palmier::{Protocol, Spawn};
use serde::{Serialize, de::DeserializeOwned};

use super::{Kind, Result};
use crate::{
    events::{ReplicationError, fail},
    links::edit,
};

pub(crate) struct Whole<C>(pub(crate) Protocol<C>);

impl<C: Component + Serialize + DeserializeOwned> Kind for Whole<C> {
    fn add_to(&self, peer: &palmier::World) -> Result {
        Ok(peer.add_protocol(&self.0)?)
    }

    fn spawn<'a>(
        &self,
        world: &World,
        entity: Entity,
        peer: &'a palmier::World,
        name: &str,
    ) -> Result<Spawn<'a>> {
        Ok(peer.spawn(&self.0, name, state(world, entity)?))
    }

    fn send(
        &self,
        world: &World,
        entity: Entity,
        peer: &palmier::World,
        id: palmier::Entity,
    ) -> Result {
        Ok(peer.set_state(id, state::<C>(world, entity)?)?)
    }

    fn apply(&self, world: &mut World, entity: Entity, _: Option<&[u8]>, new: Option<&[u8]>) {
        set::<C>(world, entity, new).unwrap_or_else(|error| fail(world, entity, error));
    }
}

fn state<C: Component>(world: &World, entity: Entity) -> Result<&C> {
    world.get(entity).ok_or(ReplicationError::MissingState(type_name::<C>()))
}

/// Gives an entity the component that is in `data`, unless it has one that says the same. Without
/// data that can be read, it has none.
pub(super) fn set<C: Component + Serialize + DeserializeOwned>(
    world: &mut World,
    entity: Entity,
    data: Option<&[u8]>,
) -> std::result::Result<(), palmier::Error> {
    let encode = |component: &C| rmp_serde::to_vec_named(component).ok();
    match data.map(palmier::decode::<C>).transpose() {
        Ok(Some(new)) => {
            if world.get::<C>(entity).is_none_or(|old| encode(old) != encode(&new)) {
                edit(world, entity, |it| _ = it.insert(new));
            }
            Ok(())
        }
        none => {
            edit(world, entity, |it| _ = it.remove::<C>());
            none.map(drop)
        }
    }
}
