//! Components as an entity's state, and back.

mod fields;
mod whole;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bevy_ecs::prelude::*;
use palmier::{Protocol, Spawn};

pub use self::fields::Fields;
pub(crate) use self::{
    fields::{ByField, Field},
    whole::Whole,
};
use crate::{DEFAULT_PROTOCOL, events::ReplicationError};

type Result<T = ()> = std::result::Result<T, ReplicationError>;

/// A protocol, with the way in which components make up its state.
pub(crate) trait Kind: Send + Sync {
    fn add_to(&self, peer: &palmier::World) -> Result;

    fn spawn<'a>(
        &self,
        world: &World,
        entity: Entity,
        peer: &'a palmier::World,
        name: &str,
    ) -> Result<Spawn<'a>>;

    fn send(
        &self,
        world: &World,
        entity: Entity,
        peer: &palmier::World,
        id: palmier::Entity,
    ) -> Result;

    /// Gives an entity the components of a state, or takes them away if that is unknown. `old` is
    /// the state that it was last given.
    fn apply(&self, world: &mut World, entity: Entity, old: Option<&[u8]>, new: Option<&[u8]>);
}

/// What the app has registered. It is shared, so that it can be read while the world is changed.
#[derive(Resource, Default)]
pub(crate) struct Registered(pub(crate) Arc<Registry>);

#[derive(Clone)]
pub(crate) struct Registry {
    pub(crate) kinds: BTreeMap<String, Arc<dyn Kind>>,
    pub(crate) unscaled: BTreeSet<String>,
    pub(crate) fields: Vec<Field>,
}

impl Default for Registry {
    fn default() -> Self {
        let kind: Arc<dyn Kind> = Arc::new(ByField(Protocol::new(DEFAULT_PROTOCOL)));
        let kinds = [(DEFAULT_PROTOCOL.into(), kind)].into();
        Self { kinds, unscaled: BTreeSet::new(), fields: Vec::new() }
    }
}

impl Registry {
    pub(crate) fn of(world: &World) -> Arc<Self> {
        world.resource::<Registered>().0.clone()
    }

    pub(crate) fn kinds(&self) -> impl Iterator<Item = &dyn Kind> {
        self.kinds.values().map(|kind| &**kind)
    }

    pub(crate) fn kind(&self, protocol: &str) -> Result<&dyn Kind> {
        let kind = self.kinds.get(protocol).map(|kind| &**kind);
        kind.ok_or_else(|| ReplicationError::UnknownProtocol(protocol.into()))
    }

    pub(crate) fn is_scaled(&self, protocol: &str) -> bool {
        !self.unscaled.contains(protocol)
    }
}
