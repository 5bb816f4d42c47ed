//! Changes of owner, through which an ECS entity stays the same.

use std::collections::BTreeSet;

use bevy_ecs::prelude::*;
use palmier::{Id, Seen};

use super::view;
use crate::{
    Links, Peer, Remote, Replicated, SharedId,
    events::{Adopted, Yielded, announce},
    links::{Link, Role, edit},
    send::{Sent, link},
};

pub(super) fn adopt(world: &mut World, peer: &palmier::World, seen: &Seen, from: Option<Id>) {
    let id = seen.entity;
    // It may have gone and come back within one frame.
    give_up(world, peer, id);
    view::spawn(world, seen);
    let mut links = world.resource_mut::<Links>();
    links.ended.remove(&id);
    let Some(entity) = links.get(id) else { return };

    let seen = &peer.own(id).unwrap_or_else(|| seen.clone());
    view::fill(world, peer, entity, seen, None);
    let sent = Sent::at_adoption(world, entity, seen);
    let replicated =
        Replicated { adopted: true, ..Replicated::new(&seen.protocol).named(&seen.name) };
    edit(world, entity, |it| _ = it.remove::<Remote>());
    edit(world, entity, |it| _ = it.insert(replicated));
    link(world, entity, id, sent);
    announce(world, Adopted { entity, from });
}

pub(super) fn give_up(world: &mut World, peer: &palmier::World, id: palmier::Entity) {
    let mut links = world.resource_mut::<Links>();
    let Some(&mut Link { entity, role: ref mut role @ Role::Own }) = links.all.get_mut(&id) else {
        return;
    };
    *role = Role::Remote(None);
    let Some(protocol) = world.get::<Replicated>(entity).map(|it| it.protocol.clone()) else {
        return;
    };
    let seen = peer.drawn_at(id, peer.clock());
    let unknown = Remote { owner: peer.id(), protocol, object: None, coarse: false };
    // Without `Sent`, removing `Replicated` despawns nothing.
    edit(world, entity, |it| _ = it.remove::<Sent>().remove::<Replicated>());
    if let Some(seen) = &seen {
        edit(world, entity, |it| _ = it.insert_if_new(Name::new(seen.name.to_string())));
    }
    edit(world, entity, |it| _ = it.insert(seen.as_ref().map_or(unknown, Remote::of)));
    announce(world, Yielded { entity });
}

/// Takes back what a receiver has declined after the entity was sent to it.
pub(super) fn take_back(world: &mut World, peer: &palmier::World) {
    for seen in peer.owned() {
        if !world.resource::<Links>().is_own(seen.entity) {
            adopt(world, peer, &seen, None);
        }
    }
}

/// Gives up what the peer no longer owns, if a handover may have taken anything.
pub(super) fn reconcile(world: &mut World, peer: &palmier::World) {
    let is_unsure = std::mem::take(&mut world.resource_mut::<Links>().unsure);
    if !is_unsure || world.get_resource::<Peer>().is_none_or(Peer::is_leaving) {
        return;
    }
    let ids = BTreeSet::from_iter(peer.owned().iter().map(|seen| seen.entity));
    let mut replicated = world.query_filtered::<&SharedId, (With<Replicated>, With<Sent>)>();
    let lost = Vec::from_iter(replicated.iter(world).map(|it| it.0).filter(|it| !ids.contains(it)));
    lost.into_iter().for_each(|id| give_up(world, peer, id));
}
