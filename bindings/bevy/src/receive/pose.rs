//! The `Transform` of an entity that is seen.

use bevy_ecs::prelude::*;
use bevy_math::{DQuat, DVec3, Quat, Vec3};
use bevy_transform::components::Transform;
use palmier::Seen;

use crate::{
    Links,
    hierarchy::{global, lineage},
    state::Registry,
};

/// A child's rotation that differs by less is the same, but for rounding.
const ROUNDING: f32 = 1e-6;

/// Where it is in the world. While it is seen coarsely, it is turned and scaled as `before`.
#[inline]
pub(super) fn free(seen: &Seen, scaled: bool, before: &Transform) -> Transform {
    let translation = DVec3::from(seen.position).as_vec3();
    if seen.is_coarse() {
        return Transform { translation, ..*before };
    }
    let scale = if scaled { scale(seen) } else { before.scale };
    Transform { translation, rotation: rotation(seen).as_quat(), scale }
}

/// Its parent if the ECS has that, and its transform on that or else in the world.
pub(super) fn of(
    world: &World,
    peer: &palmier::World,
    entity: Entity,
    seen: &Seen,
    registry: &Registry,
) -> (Option<Entity>, Transform) {
    let before = world.get::<Transform>(entity).copied().unwrap_or_default();
    let attached = seen.parent.and_then(|id| {
        let parent = world.resource::<Links>().get(id)?;
        // Two peers can close a circle, which Bevy does not allow.
        lineage(world, parent).all(|it| it != entity).then_some(())?;
        // Only at one and the same time is the child exactly on its parent.
        let now = peer.clock();
        let (inner, outer) = (peer.drawn_at(seen.entity, now)?, peer.drawn_at(id, now)?);
        let is_mounted = inner.parent == Some(id) && inner.layer == outer.layer;
        // The parent's own `Transform` may not have had its turn yet.
        let stretch = known_scale(&outer, registry).unwrap_or_else(|| global(world, parent).scale);
        let stretch = Vec3::select(stretch.cmpeq(Vec3::ZERO), Vec3::ONE, stretch);
        let (offset, turn) = seat(&inner, &outer);
        let is_turned = !turn.abs_diff_eq(before.rotation, ROUNDING);
        let local = Transform {
            translation: offset / stretch,
            rotation: if is_turned { turn } else { before.rotation },
            scale: known_scale(&inner, registry).map_or(before.scale, |it| it / stretch),
        };
        is_mounted.then_some((Some(parent), local))
    });
    attached.unwrap_or_else(|| (None, free(seen, registry.is_scaled(&seen.protocol), &before)))
}

/// A child's offset and rotation on its parent.
fn seat(child: &Seen, parent: &Seen) -> (Vec3, Quat) {
    let back = rotation(parent).inverse();
    let offset = back * (DVec3::from(child.position) - DVec3::from(parent.position));
    // Palmier keeps an offset in millimetres, so this takes away all that the parent's motion adds.
    (((offset * 1e3).round() / 1e3).as_vec3(), (back * rotation(child)).as_quat())
}

fn known_scale(seen: &Seen, registry: &Registry) -> Option<Vec3> {
    (registry.is_scaled(&seen.protocol) && !seen.is_coarse()).then(|| scale(seen))
}

#[inline]
fn rotation(seen: &Seen) -> DQuat {
    seen.orientation.map_or(DQuat::IDENTITY, DQuat::from_array)
}

#[inline]
fn scale(seen: &Seen) -> Vec3 {
    match seen.values[..] {
        [x, y, z] => DVec3::new(x, y, z).as_vec3(),
        _ => Vec3::ONE,
    }
}
