//! Parents, which in Bevy take their children along when they are despawned, and in Palmier do not.

use bevy_ecs::{prelude::*, relationship::RelationshipTarget};
use bevy_transform::components::Transform;

use crate::{
    Remote, Replicated, Sees, SharedId,
    events::{Detached, announce},
    links::edit,
};

/// Two peers can close a circle, so no walk up the hierarchy goes further than this.
const MAX_DEPTH: usize = 256;

/// An entity and its ancestors, from the inside out.
pub(crate) fn lineage(world: &World, entity: Entity) -> impl Iterator<Item = Entity> {
    std::iter::successors(Some(entity), |&it| world.get(it).map(ChildOf::parent)).take(MAX_DEPTH)
}

/// The transforms of a part of a lineage, in one.
pub(crate) fn compose(world: &World, lineage: impl Iterator<Item = Entity>) -> Transform {
    let transforms = lineage.filter_map(|it| world.get::<Transform>(it).copied());
    transforms.reduce(|inner, outer| outer * inner).unwrap_or_default()
}

/// Where an entity is in the world. `GlobalTransform` is a frame old, and needs another plug-in.
pub(crate) fn global(world: &World, entity: Entity) -> Transform {
    compose(world, lineage(world, entity))
}

/// Takes one of this peer's entities off its parent, and leaves it where it is.
pub(crate) fn detach(world: &mut World, entity: Entity) {
    let transform = global(world, entity);
    edit(world, entity, |it| _ = it.insert(transform));
    edit(world, entity, |it| _ = it.remove::<ChildOf>());
    announce(world, Detached { entity });
}

/// Despawns an entity with what only adorns it. This peer's entities and observers on it stay.
pub(crate) fn despawn(world: &mut World, entity: Entity) {
    let children =
        |world: &World, it| world.get::<Children>(it).map_or(Vec::new(), |it| it.to_vec());
    let mut open = children(world, entity);
    while let Some(child) = open.pop() {
        if world.get::<Remote>(child).is_some() {
            continue;
        } else if world.get::<Replicated>(child).is_some() || world.get::<Sees>(child).is_some() {
            detach(world, child);
        } else {
            open.extend(children(world, child));
        }
    }
    _ = world.try_despawn(entity);
}

/// Keeps others' entities from being despawned with their parent, whoever despawns that.
pub(crate) fn spare_remote_children(
    despawned: On<Despawn, SharedId>,
    mut parents: Query<&mut Children>,
    remote: Query<(), With<Remote>>,
    places: Query<(&Transform, Option<&ChildOf>)>,
    mut commands: Commands,
) {
    let Ok(mut children) = parents.get_mut(despawned.entity) else { return };
    // Bevy despawns what is in this list right after the observers, before any command could run.
    for child in children.collection_mut_risky().extract_if(.., |it| remote.contains(*it)) {
        let lineage = std::iter::successors(places.get(child).ok(), |(_, parent)| {
            places.get(parent.as_ref()?.parent()).ok()
        });
        let global = lineage.take(MAX_DEPTH).fold(Transform::IDENTITY, |inner, it| *it.0 * inner);
        commands.entity(child).try_remove::<ChildOf>().try_insert(global);
    }
}
