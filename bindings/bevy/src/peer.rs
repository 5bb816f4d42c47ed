//! The peer as a resource, from its start to its end.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use bevy_app::AppExit;
use bevy_ecs::prelude::*;

/// This game's peer. Insert it at any time to play, and call all of [`palmier::World`] on it.
///
/// The plug-in takes its events and keeps its entities, so leave `poll`, `spawn`, `despawn`, and the
/// calls that move or change an entity to the plug-in.
///
/// Removing or replacing it leaves gracefully too, but blocks meanwhile and drops its last events.
#[derive(Resource, Debug)]
pub struct Peer {
    world: Arc<palmier::World>,
    wants_to_leave: AtomicBool,
    leaving: AtomicBool,
}

impl Peer {
    /// Takes a real or a simulated peer.
    pub fn new(world: palmier::World) -> Self {
        Self { world: Arc::new(world), wants_to_leave: false.into(), leaving: false.into() }
    }

    /// Leaves gracefully while the app runs on, once this frame's changes are sent. That ends in
    /// [`Connection::Stopped`](crate::events::Connection::Stopped).
    pub fn leave(&self) {
        self.wants_to_leave.store(true, Ordering::Relaxed);
    }

    /// A handle for a task, which can [await outcomes](palmier::World::outcome) with it. To
    /// leave, call [`Peer::leave`] and not the handle's.
    pub fn handle(&self) -> Arc<palmier::World> {
        self.world.clone()
    }

    pub(crate) fn wants_to_leave(&self) -> bool {
        self.wants_to_leave.load(Ordering::Relaxed)
    }

    pub(crate) fn leave_now(&self) {
        self.note_leaving();
        self.world.leave();
    }

    /// A leaving peer ends its entities, which must not be taken for a change of owner.
    pub(crate) fn note_leaving(&self) {
        self.leaving.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.leaving.load(Ordering::Relaxed)
    }
}

impl Deref for Peer {
    type Target = palmier::World;

    fn deref(&self) -> &palmier::World {
        &self.world
    }
}

/// Dropping the app then waits until the peer has left.
pub(crate) fn leave_on_exit(exits: MessageReader<AppExit>, peer: Option<Res<Peer>>) {
    if let Some(peer) = peer.filter(|_| !exits.is_empty()) {
        peer.leave_now();
    }
}
