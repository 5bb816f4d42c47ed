//! The entities of this peer's that are attached to others.
//!
//! Observers draw one on its parent. Its owner also keeps it there, since cells, interests and those
//! who lack the parent go by its own position.

use std::time::Duration;

use glam::{DQuat, DVec4};
use palmier_overlay::{Alarm, Map, Time};

use super::OwnEntity;
use crate::{
    Entity,
    context::Context,
    entities::{attachment::Attachment, view::View},
    space::locate,
};

const FRAME: Duration = Duration::from_millis(50);
/// A parent that is not known has this long to show, as after an adoption.
const PATIENCE: Duration = Duration::from_secs(10);

struct Ride {
    /// When the parent was last known, and how often it had teleported by then.
    known: Time,
    jumps: Option<u64>,
}

#[derive(Default)]
pub(super) struct Riders {
    all: Map<Entity, Ride>,
    pub(super) alarm: Alarm,
}

impl Riders {
    pub(super) fn add(&mut self, now: Time, entity: Entity) {
        self.all.insert(entity, Ride { known: now, jumps: None });
        self.alarm.set(now + FRAME);
    }

    /// Those that are due to follow their parents.
    pub(super) fn due(&mut self, now: Time, is_attached: impl Fn(Entity) -> bool) -> Vec<Entity> {
        if !self.alarm.ring(now) {
            return Vec::new();
        }
        self.all.retain(|&entity, _| is_attached(entity));
        self.all.first().inspect(|_| self.alarm.set(now + FRAME));
        self.all.keys().copied().collect()
    }

    /// Moves an entity to where its parent is predicted to be. Returns false if that is gone.
    pub(super) fn follow(&mut self, cx: &Context, view: &mut View, own: &mut OwnEntity) -> bool {
        let Some((Attachment { parent, .. }, ride)) =
            own.attachment.zip(self.all.get_mut(&own.entity))
        else {
            return false;
        };
        let Some(jumps) = view.keep_following(cx, parent) else {
            return view.known(parent).is_none() && cx.now() < ride.known + PATIENCE;
        };
        // Two peers can close a circle at the same moment.
        let fits = view.check_parent(cx.now(), own.entity, parent).is_ok();
        let Some((seat, layer)) =
            own.attachment.filter(|_| fits).and_then(|it| view.seat(cx.clock(), own.entity, it))
        else {
            return false;
        };
        let jumped =
            ride.jumps.replace(jumps).is_some_and(|old| old != jumps) || own.layer != layer;
        (ride.known, own.layer) = (cx.now(), layer);
        match locate(seat) {
            Ok(seat) if jumped => own.teleport(cx, seat),
            Ok(seat) => own.move_to(cx, seat),
            Err(_) => {}
        }
        true
    }
}

/// Changes what an entity is attached to. From now on it is turned like this, if it is turned at all.
pub(super) fn remount(
    cx: &Context,
    own: &mut OwnEntity,
    to: Option<Attachment>,
    turn: Option<[f64; 4]>,
) {
    own.attachment = to;
    let turn = turn.or(own.track().oriented.then_some(DQuat::IDENTITY.into()));
    turn.inspect(|&turn| own.mover.reorient(cx.clock(), DVec4::from(turn)));
}
