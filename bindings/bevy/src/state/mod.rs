//! Components as an entity's state, and back.

mod fields;
mod whole;

use bevy_ecs::prelude::*;
use palmier::Spawn;

pub use self::fields::Fields;
pub(crate) use self::{
    fields::{ByField, Field},
    whole::Whole,
};
use crate::events::ReplicationError;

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
