//! Where this peer's entities are, what they hang on, and what they see.

use bevy_ecs::prelude::*;
use bevy_math::{Quat, Vec3};
use bevy_transform::components::Transform;
use palmier::{Error, Seen};

use super::report;
use crate::{
    Presence, Remote, Replicated, Sees, SharedId, Teleport,
    hierarchy::{compose, global, lineage},
    links::{edit, put},
    state::Registry,
};

/// What the peer has of one of its entities or observers, so that only changes are passed on.
#[derive(Component, Clone, Copy, PartialEq)]
#[component(clone_behavior = Ignore)]
pub(crate) struct Sent {
    pose: Pose,
    pub(super) presence: Presence,
    pub(super) sees: Option<Sees>,
    /// Whether the game knows that a change is refused. That is tried again in every frame.
    failing: bool,
}

/// A transform as Palmier has it, where a parent moves and turns its child but does not scale it.
#[derive(Clone, Copy, PartialEq)]
struct Pose {
    parent: Option<palmier::Entity>,
    translation: Vec3,
    /// `None` if it is to be sent in any case.
    rotation: Option<Quat>,
    scale: Vec3,
}

impl Sent {
    pub(super) fn at_spawn(world: &World, entity: Entity) -> Self {
        let (rotation, scale) = (Some(Quat::IDENTITY), Vec3::ONE);
        let mut sent =
            Self::new(world, entity, Pose { rotation, scale, ..Pose::free(world, entity) });
        if world.get::<Replicated>(entity).is_none() {
            // An observer that nobody sees starts in the main layer.
            sent.presence = Presence::default();
        }
        sent
    }

    /// For an entity that the ECS has just been given as it is `seen`.
    pub(crate) fn at_adoption(world: &World, entity: Entity, seen: &Seen) -> Self {
        let pose =
            Pose::attached(world, entity).map_or_else(|| Pose::free(world, entity), |it| it.0);
        Self { sees: None, ..Self::new(world, entity, Pose { parent: seen.parent, ..pose }) }
    }

    fn new(world: &World, entity: Entity, pose: Pose) -> Self {
        let presence = world.get(entity).copied().unwrap_or_default();
        Self { pose, presence, sees: world.get(entity).copied(), failing: false }
    }

    pub(crate) fn is_attached(&self) -> bool {
        self.pose.parent.is_some()
    }

    pub(super) fn position(&self) -> [f32; 3] {
        self.pose.translation.into()
    }
}

impl Pose {
    fn free(world: &World, entity: Entity) -> Self {
        let Transform { translation, rotation, scale } = global(world, entity);
        Self { parent: None, translation, rotation: Some(rotation), scale }
    }

    /// On its nearest ancestor that others see, such as the player above a bone.
    fn attached(world: &World, entity: Entity) -> Option<(Self, Entity)> {
        let (anchor, id) = lineage(world, entity).skip(1).find_map(|it| {
            let is_seen =
                world.get::<Replicated>(it).is_some() || world.get::<Remote>(it).is_some();
            Some((it, world.get::<SharedId>(it).filter(|_| is_seen)?.0))
        })?;
        let local = compose(world, lineage(world, entity).take_while(|&it| it != anchor));
        let outer = global(world, anchor).scale;
        let (translation, scale) = (outer * local.translation, outer * local.scale);
        Some((
            Self { parent: Some(id), translation, rotation: Some(local.rotation), scale },
            anchor,
        ))
    }
}

/// Passes on what has changed. What is refused stays due, and does not hold up the rest.
struct Sender<'a> {
    peer: &'a palmier::World,
    id: palmier::Entity,
    sent: Sent,
    error: Option<Error>,
}

pub(super) fn send(world: &mut World, peer: &palmier::World, entity: Entity) {
    let Ok(it) = world.get_entity(entity) else { return };
    let (Some(id), Some(&before)) = (it.get::<SharedId>(), it.get::<Sent>()) else { return };
    let (replicated, jumps) = (it.get::<Replicated>(), it.contains::<Teleport>());
    let mut presence = it.get().copied().unwrap_or(before.presence);
    let mut sender = Sender { peer, id: id.0, sent: before, error: None };

    let attached = replicated.and_then(|_| Pose::attached(world, entity));
    let pose = match attached.filter(|(pose, _)| sender.attach(pose)) {
        Some((pose, anchor)) => {
            presence.layer = world.get::<Presence>(anchor).map_or(presence.layer, |it| it.layer);
            sender.sent.presence.layer = presence.layer;
            pose
        }
        None => {
            let pose = Pose::free(world, entity);
            sender.place(&pose, &presence, jumps);
            pose
        }
    };
    sender.see(it.get().copied());
    if let Some(replicated) = replicated {
        sender.shape(&pose, &presence, || Registry::of(world).is_scaled(&replicated.protocol));
    }

    let Sender { sent, error, .. } = sender;
    let failing = error.is_some_and(|error| before.failing || report(world, entity, error.into()));
    if let Some(mut it) = world.get_mut::<Sent>(entity) {
        *it = Sent { failing, ..sent };
    }
    if attached.is_some() {
        put(world, entity, presence);
    }
    if jumps {
        edit(world, entity, |it| _ = it.remove::<Teleport>());
    }
}

impl Sender<'_> {
    /// Returns whether it is attached so.
    fn attach(&mut self, pose: &Pose) -> bool {
        let Some(parent) = pose.parent else { return false };
        let old = self.sent.pose;
        if (old.parent, old.translation) == (pose.parent, pose.translation) {
            return true;
        }
        let is_done = self.succeeds(self.peer.attach(self.id, parent, pose.translation.to_array()));
        if is_done {
            let rotation = old.rotation.filter(|_| old.parent == pose.parent);
            self.sent.pose = Pose { rotation, scale: old.scale, ..*pose };
        }
        is_done
    }

    fn place(&mut self, pose: &Pose, presence: &Presence, jumps: bool) {
        let (Self { peer, id, sent, .. }, at) = (&*self, pose.translation.to_array());
        let detached = if sent.is_attached() { peer.detach(*id) } else { Ok(()) };
        let moved = detached.and_then(|()| {
            if sent.presence.layer != presence.layer {
                peer.enter_layer(*id, presence.layer, at)
            } else if jumps {
                peer.teleport(*id, at)
            } else if sent.is_attached() || sent.pose.translation != pose.translation {
                peer.move_to(*id, at)
            } else {
                Ok(())
            }
        });
        if self.succeeds(moved) {
            let old = self.sent.pose;
            let rotation = old.rotation.filter(|_| old.parent.is_none());
            self.sent.pose = Pose { rotation, scale: old.scale, ..*pose };
            self.sent.presence.layer = presence.layer;
        }
    }

    fn see(&mut self, sees: Option<Sees>) {
        if self.sent.sees != sees
            && self.succeeds(self.peer.set_interest(self.id, sees.map(|it| it.0)))
        {
            self.sent.sees = sees;
        }
    }

    fn shape(&mut self, pose: &Pose, presence: &Presence, is_scaled: impl Fn() -> bool) {
        let Self { peer, id, sent, .. } = *self;
        if let Some(rotation) = pose.rotation
            && sent.pose.rotation != pose.rotation
            && self.succeeds(peer.turn_to(id, rotation.to_array()))
        {
            self.sent.pose.rotation = pose.rotation;
        }
        if sent.pose.scale != pose.scale
            && (!is_scaled()
                || self.succeeds(peer.set_values(id, &pose.scale.as_dvec3().to_array())))
        {
            self.sent.pose.scale = pose.scale;
        }
        if sent.presence.size != presence.size && self.succeeds(peer.set_size(id, presence.size)) {
            self.sent.presence.size = presence.size;
        }
        if sent.presence.attributes != presence.attributes
            && self.succeeds(peer.set_attributes(id, presence.attributes))
        {
            self.sent.presence.attributes = presence.attributes;
        }
    }

    fn succeeds(&mut self, result: Result<(), Error>) -> bool {
        result.map_err(|error| _ = self.error.get_or_insert(error)).is_ok()
    }
}
