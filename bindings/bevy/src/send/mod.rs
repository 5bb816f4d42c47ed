//! From the ECS to the peer.

mod motion;
mod spawning;

use std::{collections::BTreeSet, sync::Arc};

use bevy_ecs::prelude::*;
use palmier::Error;

pub(crate) use self::{
    motion::Sent,
    spawning::{Unspawned, link, settle_claim, withdraw},
};
use crate::{
    Links, Peer, Remote, Replicated, Sees, SharedId,
    events::{ReplicationError, fail},
    state::Registry,
};

#[derive(SystemSet, Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Sending;

/// This peer's entities whose state is to be sent.
#[derive(Resource, Default)]
pub(crate) struct ChangedStates(BTreeSet<Entity>);

type New = (Or<(With<Replicated>, With<Sees>)>, Without<SharedId>, Without<Remote>);

pub(crate) fn note_changes<C: Component>(
    changed: Query<Entity, (Changed<C>, With<Sent>)>,
    mut removed: RemovedComponents<C>,
    mut states: ResMut<ChangedStates>,
) {
    states.0.extend(changed.iter().chain(removed.read()));
}

pub(crate) fn send(
    In(peer): In<Option<Arc<palmier::World>>>,
    world: &mut World,
    new: &mut QueryState<Entity, New>,
    own: &mut QueryState<Entity, With<Sent>>,
) {
    let states = std::mem::take(&mut world.resource_mut::<ChangedStates>().0);
    let Some(peer) = peer else { return };
    if world.get_resource::<Peer>().is_none_or(Peer::is_leaving) {
        return;
    }
    // All are spawned before any is attached, so their order does not matter.
    for entity in Vec::from_iter(new.iter(world)) {
        spawning::spawn(world, &peer, entity);
    }
    for entity in Vec::from_iter(own.iter(world)) {
        motion::send(world, &peer, entity);
    }
    for entity in states {
        if let Err(error) = send_state(world, &peer, entity)
            && !report(world, entity, error)
        {
            // The entity stays this peer's if its handover is declined.
            world.resource_mut::<ChangedStates>().0.insert(entity);
        }
    }
    if let Some(peer) = world.get_resource::<Peer>().filter(|it| it.wants_to_leave()) {
        peer.leave_now();
    }
}

fn send_state(
    world: &World,
    peer: &palmier::World,
    entity: Entity,
) -> Result<(), ReplicationError> {
    let Some((replicated, id)) = world.get::<Replicated>(entity).zip(world.get::<SharedId>(entity))
    else {
        return Ok(());
    };
    Registry::of(world).kind(&replicated.protocol)?.send(world, entity, peer, id.0)
}

/// Tells the game of an error, unless that only means that the entity or the peer is going.
/// Returns whether it did.
fn report(world: &mut World, entity: Entity, error: ReplicationError) -> bool {
    let is_going = matches!(error, ReplicationError::Peer(Error::NoSuchEntity | Error::Stopped));
    if is_going {
        world.resource_mut::<Links>().unsure = true;
    } else {
        fail(world, entity, error);
    }
    !is_going
}
