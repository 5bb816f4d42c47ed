//! From the peer to the ECS.

mod delivery;
mod ownership;
mod pose;
mod view;

use bevy_ecs::prelude::*;
use bevy_transform::components::Transform;
use palmier::{Event, Seen};

use crate::{Links, Peer, session};

pub(crate) fn receive(world: &mut World, transforms: &mut QueryState<&mut Transform>) {
    let Some(peer) = session::current(world) else { return };
    let mut links = world.resource_mut::<Links>();
    let events = take_events(&mut links, &peer);
    let (view, me) = (look(&mut links, &peer), peer.id());

    // Entities appear before the events that may name them, and go after those.
    let unseen = view::show(world, transforms, &peer, view, |links, seen| {
        // An event is about to tell of one that this peer owns.
        seen.owner != me || !links.ended.contains(&seen.entity) && peer.own(seen.entity).is_none()
    });
    let has_stopped = events.contains(&Event::Stopped);
    events.into_iter().for_each(|event| delivery::deliver(world, &peer, event));
    if has_stopped {
        // One of the game's observers may have started the next peer already.
        if world.get_resource::<Peer>().is_some_and(|it| std::ptr::eq(&**it, &*peer)) {
            world.remove_resource::<Peer>();
        }
        session::current(world);
    } else {
        ownership::reconcile(world, &peer);
        view::despawn(world, unseen);
    }
}

/// Shows `view` as [`Remote`](crate::Remote) entities, and despawns those that it no longer has.
///
/// This is for an app without a [`Peer`], which only draws a game whose rules have the
/// [`palmier::World`] to themselves. Call it once a frame.
pub fn mirror(world: &mut World, peer: &palmier::World, view: Vec<Seen>) {
    let mut transforms = world.query();
    let unseen = view::show(world, &mut transforms, peer, view, |_, _| true);
    view::despawn(world, unseen);
}

/// All but those about views, of which `visible` tells more.
fn take_events(links: &mut Links, peer: &palmier::World) -> Vec<Event> {
    let mut events = Vec::new();
    while let Some(event) = peer.poll() {
        match event {
            Event::Entered { observer, .. } => _ = links.observers.insert(observer),
            Event::Moved { .. } | Event::Changed { .. } | Event::Left { .. } => {}
            event => events.push(event),
        }
    }
    events
}

/// What all observers see together.
fn look(links: &mut Links, peer: &palmier::World) -> Vec<Seen> {
    let mut all = Vec::new();
    links.observers.retain(|&observer| {
        let mut view = peer.visible(observer);
        let sees = !view.is_empty();
        if all.len() < view.len() {
            std::mem::swap(&mut all, &mut view);
        }
        all.append(&mut view);
        sees
    });
    if !links.ended.is_empty() {
        links.ended =
            all.iter().map(|it| it.entity).filter(|it| links.ended.contains(it)).collect();
    }
    all
}
