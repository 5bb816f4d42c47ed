//! How an app registers protocols and components.

use std::sync::Arc;

use bevy_app::{App, PostUpdate};
use bevy_ecs::prelude::*;
use palmier::Protocol;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Fields, PalmierSystems, send,
    state::{ByField, Field, Registered, Registry, Whole},
};

/// Says what is replicated. Do that while the app is built.
pub trait ReplicationApp {
    /// Replicates a component as the field `name` in the state of every entity that has it, unless
    /// one component is that entity's whole state.
    ///
    /// # Panics
    ///
    /// If another component has that name.
    fn replicate<C: Component + Serialize + DeserializeOwned>(&mut self, name: &str) -> &mut Self;

    /// Adds or replaces a protocol whose state is a map of the [replicated](Self::replicate)
    /// components.
    fn add_protocol(&mut self, protocol: Protocol<Fields>) -> &mut Self;

    /// Adds or replaces a protocol whose whole state is one component, as a game without Bevy has it.
    fn replicate_as_state<C>(&mut self, protocol: Protocol<C>) -> &mut Self
    where
        C: Component + Serialize + DeserializeOwned;

    /// Neither sends nor reads the scale of a protocol's entities. It travels as their three
    /// [values](palmier::World::set_values), which another game may use for something else.
    fn ignore_scale(&mut self, protocol: &str) -> &mut Self;
}

impl ReplicationApp for App {
    fn replicate<C: Component + Serialize + DeserializeOwned>(&mut self, name: &str) -> &mut Self {
        register(self, |registry| {
            let is_free = registry.fields.iter().all(|field| field.name != name);
            assert!(is_free, "two components are replicated under the name {name:?}");
            registry.fields.push(Field::of::<C>(name));
        });
        watch::<C>(self)
    }

    fn add_protocol(&mut self, protocol: Protocol<Fields>) -> &mut Self {
        register(self, |it| {
            _ = it.kinds.insert(protocol.name().into(), Arc::new(ByField(protocol)))
        })
    }

    fn replicate_as_state<C>(&mut self, protocol: Protocol<C>) -> &mut Self
    where
        C: Component + Serialize + DeserializeOwned,
    {
        register(self, |it| _ = it.kinds.insert(protocol.name().into(), Arc::new(Whole(protocol))));
        watch::<C>(self)
    }

    fn ignore_scale(&mut self, protocol: &str) -> &mut Self {
        register(self, |it| _ = it.unscaled.insert(protocol.into()))
    }
}

fn register(app: &mut App, change: impl FnOnce(&mut Registry)) -> &mut App {
    change(Arc::make_mut(&mut app.world_mut().get_resource_or_init::<Registered>().0));
    app
}

fn watch<C: Component>(app: &mut App) -> &mut App {
    let system = send::note_changes::<C>.in_set(PalmierSystems::Send).before(send::Sending);
    app.add_systems(PostUpdate, system)
}
