//! The beginning and the end of this peer's entities and observers.

use std::time::Duration;

use bevy_ecs::{prelude::*, query::QueryFilter};
use palmier::{Error, Outcome, Ticket, Time};

use super::{ChangedStates, Sent, report};
use crate::{
    Links, Presence, Replicated, Sees, SharedId,
    events::{ReplicationError, fail},
    hierarchy,
    links::{Link, Role, edit, put},
    state::Registry,
};

/// How long after a failed claim the next is made.
const PAUSE: Duration = Duration::from_secs(2);

/// Why an entity is not in the world yet.
#[derive(Component, Clone, Copy, PartialEq)]
#[component(clone_behavior = Ignore)]
pub(crate) enum Unspawned {
    /// The game has been told, and it is tried again in every frame.
    Failing,
    /// It has asked to be the only one under its key, as it was then.
    Claiming { ticket: Ticket, sent: Sent, again: bool },
    /// The game has been told that its claim has failed, and it asks again at this time.
    Pausing(Time),
}

enum Start {
    Spawned(palmier::Entity),
    Claimed(Ticket),
}

pub(super) fn spawn(world: &mut World, peer: &palmier::World, entity: Entity) {
    let before = world.get::<Unspawned>(entity).copied();
    let again = match before {
        Some(Unspawned::Claiming { .. }) => return,
        Some(Unspawned::Pausing(until)) if peer.now() < until => return,
        before => matches!(before, Some(Unspawned::Pausing(_))),
    };
    let sent = Sent::at_spawn(world, entity);
    match start(world, peer, entity, &sent) {
        Ok(Some(Start::Spawned(id))) => link(world, entity, id, sent),
        Ok(Some(Start::Claimed(ticket))) => {
            world.resource_mut::<Links>().claims.insert(ticket, entity);
            edit(world, entity, |it| _ = it.insert(Unspawned::Claiming { ticket, sent, again }));
        }
        Err(error) if before.is_none() => {
            report(world, entity, error);
            edit(world, entity, |it| _ = it.insert(Unspawned::Failing));
        }
        Ok(None) | Err(_) => {}
    }
}

fn start(
    world: &World,
    peer: &palmier::World,
    entity: Entity,
    sent: &Sent,
) -> Result<Option<Start>, ReplicationError> {
    let (at, Presence { layer, size, attributes }) = (sent.position(), sent.presence);
    let Some(replicated) = world.get::<Replicated>(entity) else {
        let Some(&Sees(interest)) = world.get(entity) else { return Ok(None) };
        return Ok(Some(Start::Spawned(peer.watch(interest, at)?)));
    };
    // A peer cannot adopt an entity with the name of one of its own, from whichever run that is.
    let made_up = || format!("{}-{:x}-{entity}", peer.id(), peer.now().as_micros()).into();
    let name = replicated.name.clone().unwrap_or_else(made_up);
    let spawn =
        Registry::of(world).kind(&replicated.protocol)?.spawn(world, entity, peer, &name)?;
    let mut spawn = spawn.layer(layer).size(size).attributes(attributes);
    if let Some(Sees(interest)) = sent.sees {
        spawn = spawn.interest(interest);
    }
    if let Some(speed) = replicated.speed {
        spawn = spawn.speed(speed);
    }
    if replicated.migrating {
        spawn = spawn.migrating();
    } else if replicated.persistent {
        spawn = spawn.persistent();
    }
    Ok(Some(match &replicated.key {
        Some(key) => Start::Claimed(spawn.once(key, at)?),
        None => Start::Spawned(spawn.at(at)?),
    }))
}

/// Has an ECS entity stand for one of this peer's.
pub(crate) fn link(world: &mut World, entity: Entity, id: palmier::Entity, sent: Sent) {
    if world.get_entity(entity).is_ok() {
        world.resource_mut::<Links>().all.insert(id, Link { entity, role: Role::Own });
        edit(world, entity, |it| _ = it.remove::<Unspawned>().insert(sent));
        put(world, entity, SharedId(id));
    }
}

/// Acts on the outcome of [`Replicated::once`].
pub(crate) fn settle_claim(
    world: &mut World,
    peer: &palmier::World,
    (ticket, entity): (Ticket, Entity),
    result: &Result<Outcome, Error>,
) {
    let waiting = match world.get(entity) {
        Some(&Unspawned::Claiming { ticket: its, sent, again }) if its == ticket => {
            Some((sent, again))
        }
        _ => None,
    };
    match (result, waiting) {
        (&Ok(Outcome::Spawned { entity: id, new: true, .. }), Some((sent, _))) => {
            if let Some(double) = world.resource::<Links>().get(id) {
                edit(world, double, |it| _ = it.remove::<Sent>());
                hierarchy::despawn(world, double);
            }
            link(world, entity, id, sent);
            world.resource_mut::<ChangedStates>().0.insert(entity);
        }
        (&Ok(Outcome::Spawned { entity: id, new: true, .. }), None) => {
            end(&mut world.resource_mut::<Links>(), peer, id);
        }
        (Ok(_), Some(_)) => hierarchy::despawn(world, entity),
        (Err(error), Some((_, again))) => {
            edit(world, entity, |it| _ = it.insert(Unspawned::Pausing(peer.now() + PAUSE)));
            if !again {
                fail(world, entity, error.clone());
            }
        }
        (_, None) => {}
    }
}

/// Takes an entity out of the world when the event `E` happens to its component `C`.
pub(crate) fn withdraw<E: EntityEvent, C: Component, F: QueryFilter>(
    event: On<E, C>,
    entities: Query<(Option<&SharedId>, Has<Sent>), F>,
    mut links: ResMut<Links>,
    mut commands: Commands,
) {
    let entity = event.event().event_target();
    match entities.get(entity) {
        Ok((Some(id), true)) => {
            if let Some(peer) = links.peer.as_ref().and_then(|it| it.upgrade()) {
                end(&mut links, &peer, id.0);
            }
            commands.entity(entity).try_remove::<(SharedId, Sent)>();
        }
        Ok((None, _)) => _ = commands.entity(entity).try_remove::<Unspawned>(),
        _ => {}
    }
}

fn end(links: &mut Links, peer: &palmier::World, id: palmier::Entity) {
    // That fails only if the entity has just gone to another peer, or this one has stopped.
    if peer.despawn(id).is_ok() {
        links.ended.insert(id);
    }
}
