//! Others' entities as ECS entities.

use bevy_ecs::prelude::*;
use bevy_transform::components::Transform;
use palmier::Seen;

use super::pose;
use crate::{
    Links, Presence, Remote, SharedId, hierarchy,
    links::{Link, Role, Shown, edit, put},
    state::Registry,
};

/// Brings the ECS up to date with a view, of whose new entities it takes those that it `admits`.
/// Returns the linked entities that are not in the view.
///
/// This is the hot path: an entity that has only moved costs a few comparisons and its `Transform`.
pub(super) fn show(
    world: &mut World,
    transforms: &mut QueryState<&mut Transform>,
    peer: &palmier::World,
    view: Vec<Seen>,
    admits: impl Fn(&Links, &Seen) -> bool,
) -> Vec<Entity> {
    let mut links = std::mem::take(&mut *world.resource_mut::<Links>());
    let (mut transforms, mut changed, mut new) = (transforms.query_mut(world), vec![], vec![]);
    // The links before this one are those of the view so far.
    let mut next = 0;
    for seen in &view {
        if links.all.get_index(next).is_none_or(|(&id, _)| id != seen.entity) {
            match links.all.get_index_of(&seen.entity) {
                Some(index) if index > next => links.all.swap_indices(index, next),
                // Another observer sees it too.
                Some(_) => continue,
                None => {
                    new.extend(admits(&links, seen).then_some(seen));
                    continue;
                }
            }
        }
        let Link { entity, role } = &links.all[next];
        next += 1;
        match role {
            Role::Own => {}
            Role::Remote(Some(shown)) if shown.fits(seen) => {
                if let Ok(mut transform) = transforms.get_mut(*entity) {
                    transform.set_if_neq(pose::free(seen, shown.scaled, &transform));
                }
            }
            Role::Remote(_) => changed.push(seen),
        }
    }
    let unseen = links.all[next..].values().map(|link| link.entity).collect();
    *world.resource_mut::<Links>() = links;

    // All exist before any is filled, so a child finds its parent whichever comes first.
    changed.extend(new.into_iter().filter(|seen| spawn(world, seen).is_some()));
    changed.into_iter().for_each(|seen| update(world, peer, seen));
    unseen
}

/// Makes a bare ECS entity for one that has none.
pub(super) fn spawn(world: &mut World, seen: &Seen) -> Option<Entity> {
    world.resource::<Links>().get(seen.entity).is_none().then(|| {
        let entity = world.spawn_empty().id();
        let link = Link { entity, role: Role::Remote(None) };
        world.resource_mut::<Links>().all.insert(seen.entity, link);
        let (name, transform) = (Name::new(seen.name.to_string()), Transform::IDENTITY);
        world.entity_mut(entity).insert((SharedId(seen.entity), name, transform));
        entity
    })
}

fn update(world: &mut World, peer: &palmier::World, seen: &Seen) {
    let shown = Shown {
        state: seen.state.clone(),
        owner: seen.owner,
        presence: Presence::of(seen),
        attached: seen.parent.is_some(),
        scaled: Registry::of(world).is_scaled(&seen.protocol),
    };
    let mut links = world.resource_mut::<Links>();
    let Some(&mut Link { entity, role: Role::Remote(ref mut last) }) =
        links.all.get_mut(&seen.entity)
    else {
        return;
    };
    let last = last.replace(shown);
    fill(world, peer, entity, seen, last.as_ref());
    put(world, entity, Remote::of(seen));
}

/// Gives an entity the parent, transform and components that it is seen with.
pub(super) fn fill(
    world: &mut World,
    peer: &palmier::World,
    entity: Entity,
    seen: &Seen,
    last: Option<&Shown>,
) {
    let registry = Registry::of(world);
    let (parent, transform) = pose::of(world, peer, entity, seen, &registry);
    if let Some(mut old) = world.get_mut::<Transform>(entity) {
        old.set_if_neq(transform);
    }
    match parent {
        Some(parent) => put(world, entity, ChildOf(parent)),
        None => edit(world, entity, |it| _ = it.remove::<ChildOf>()),
    }
    put(world, entity, Presence::of(seen));
    if let Ok(kind) = registry.kind(&seen.protocol)
        && last.is_none_or(|last| last.state != seen.state)
    {
        let old = last.and_then(|last| last.state.as_deref());
        kind.apply(world, entity, old, seen.state.as_deref());
    }
}

/// Despawns those that are remote.
pub(super) fn despawn(world: &mut World, unseen: Vec<Entity>) {
    for entity in unseen {
        if world.get::<Remote>(entity).is_some() {
            hierarchy::despawn(world, entity);
        }
    }
}
