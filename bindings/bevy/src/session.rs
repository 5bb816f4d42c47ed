//! Following the game from one peer to the next.

use std::sync::Arc;

use bevy_ecs::prelude::*;

use crate::{
    Links, Peer, Remote, Replicated, SharedId,
    events::fail,
    hierarchy,
    links::edit,
    send::{Sent, Unspawned},
    state::Registry,
};

/// The peer to work with. If the game has inserted, replaced or removed it, the ECS follows first.
pub(crate) fn current(world: &mut World) -> Option<Arc<palmier::World>> {
    let peer = world.get_resource::<Peer>().map(Peer::handle);
    let known = world.resource::<Links>().peer.as_ref().map(|it| it.as_ptr());
    if known != peer.as_ref().map(Arc::as_ptr) {
        clear(world);
        if let Some(peer) = &peer {
            world.resource_mut::<Links>().peer = Some(Arc::downgrade(peer));
            for kind in Registry::of(world).kinds() {
                kind.add_to(peer).unwrap_or_else(|error| fail(world, None, error));
            }
        }
    }
    peer
}

/// Despawns what belongs to the last peer's world, and readies the rest for the next.
fn clear(world: &mut World) {
    // One that is still held elsewhere would stay in its world with nobody to play it.
    let last = std::mem::take(&mut *world.resource_mut::<Links>()).peer;
    last.and_then(|it| it.upgrade()).inspect(|it| it.leave());

    let mut linked = world.query_filtered::<Entity, Or<(With<SharedId>, With<Unspawned>)>>();
    let (gone, kept): (Vec<_>, Vec<_>) = linked.iter(world).partition(|&entity| {
        let entity = world.entity(entity);
        let stays_behind = entity.get::<Replicated>().is_some_and(|it| it.persistent || it.adopted);
        entity.contains::<Remote>() || stays_behind && entity.contains::<SharedId>()
    });
    gone.into_iter().for_each(|entity| hierarchy::despawn(world, entity));
    for entity in kept {
        edit(world, entity, |it| _ = it.remove::<(SharedId, Sent, Unspawned)>());
    }
}
