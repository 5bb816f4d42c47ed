//! A state that is a map with one field for each component.

use std::{collections::BTreeMap, error::Error};

use bevy_ecs::prelude::*;
use palmier::{Protocol, Spawn, decode, keep_unknown_fields};
use rmpv::Value;
use serde::{Serialize, de::DeserializeOwned};

use super::{Kind, Registry, Result, whole};
use crate::events::{ReplicationError, fail};

/// The state of an entity with [replicated](crate::ReplicationApp::replicate) components, by their
/// names.
pub type Fields = BTreeMap<String, Value>;

type Fallible<T> = std::result::Result<T, Box<dyn Error>>;

/// A replicated component, without its type.
#[derive(Clone)]
pub(crate) struct Field {
    pub(crate) name: String,
    get: fn(&World, Entity, Option<Value>) -> Fallible<Option<Value>>,
    set: fn(&mut World, Entity, Option<&Value>) -> Fallible<()>,
}

impl Field {
    pub(crate) fn of<C: Component + Serialize + DeserializeOwned>(name: &str) -> Self {
        Self { name: name.into(), get: get::<C>, set: set::<C> }
    }

    fn error(&self, reason: &dyn Error) -> ReplicationError {
        ReplicationError::Field { name: self.name.clone(), reason: reason.to_string() }
    }
}

pub(crate) struct ByField(pub(crate) Protocol<Fields>);

impl Kind for ByField {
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
        Ok(peer.spawn(&self.0, name, &gather(world, entity, Fields::new())?))
    }

    fn send(
        &self,
        world: &World,
        entity: Entity,
        peer: &palmier::World,
        id: palmier::Entity,
    ) -> Result {
        let old = self.0.try_state(&peer.own(id).ok_or(palmier::Error::NoSuchEntity)?)?;
        Ok(peer.set_state(id, &gather(world, entity, old)?)?)
    }

    fn apply(&self, world: &mut World, entity: Entity, old: Option<&[u8]>, new: Option<&[u8]>) {
        let old = old.and_then(|old| decode::<Fields>(old).ok());
        let new = new.map_or(Ok(Fields::new()), decode).unwrap_or_else(|error| {
            fail(world, entity, error);
            Fields::new()
        });
        for field in &Registry::of(world).fields {
            let value = new.get(&field.name);
            if old.as_ref().is_none_or(|old| old.get(&field.name) != value)
                && let Err(error) = (field.set)(world, entity, value)
            {
                fail(world, entity, field.error(&*error));
            }
        }
    }
}

/// Writes an entity's components into its last state, which may have more than this game knows.
fn gather(world: &World, entity: Entity, mut state: Fields) -> Result<Fields> {
    for field in &Registry::of(world).fields {
        let value = (field.get)(world, entity, state.remove(&field.name));
        let value = value.map_err(|error| field.error(&*error))?;
        state.extend(value.map(|value| (field.name.clone(), value)));
    }
    Ok(state)
}

/// What takes the place of a field's `old` value.
fn get<C: Component + Serialize + DeserializeOwned>(
    world: &World,
    entity: Entity,
    old: Option<Value>,
) -> Fallible<Option<Value>> {
    let new = world.get::<C>(entity).map(convert::<Value>).transpose()?;
    let known: Option<Value> = old.as_ref().and_then(|old| convert(&convert::<C>(old).ok()?).ok());
    Ok(match (old, known, new) {
        (Some(old), Some(known), Some(new)) if known == new => Some(old),
        (Some(old), Some(known), Some(new)) => {
            let pack = rmp_serde::to_vec_named::<Value>;
            let kept = keep_unknown_fields(&pack(&old)?, &pack(&known)?, pack(&new)?.into());
            // A field that the type reads under an alias would be there twice.
            Some(if decode::<C>(&kept).is_ok() { decode(&kept)? } else { new })
        }
        // The game has never had this component, and so has not removed it.
        (unreadable, None, None) => unreadable,
        (.., new) => new,
    })
}

fn set<C: Component + Serialize + DeserializeOwned>(
    world: &mut World,
    entity: Entity,
    value: Option<&Value>,
) -> Fallible<()> {
    let data = value.map(rmp_serde::to_vec_named).transpose()?;
    Ok(whole::set::<C>(world, entity, data.as_deref())?)
}

/// By way of bytes, since `rmpv` alone would drop the names of fields.
fn convert<T: DeserializeOwned>(from: &impl Serialize) -> Fallible<T> {
    Ok(decode(&rmp_serde::to_vec_named(from)?)?)
}
