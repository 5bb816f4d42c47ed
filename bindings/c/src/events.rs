//! Raising events, listening to them, and zones.

use std::{ffi::c_char, mem::MaybeUninit};

use palmier::{Layer, Listener, Shape, Topic};
use rmpv::Value;

use crate::{
    handles::{begin, call, query},
    status::{PALMIER_ERROR_ARGUMENT, PalmierStatus, Result},
    types::{
        self, PalmierBytes, PalmierEntity, PalmierLayer, PalmierListener, PalmierTicket,
        PalmierVector, PalmierWorld, Str, array, duration, required,
    },
};

/// All within `radius` of `from`. With a radius of 0 it is a point.
pub const PALMIER_SHAPE_SPHERE: u32 = 0;
/// The straight line between `from` and `to`.
pub const PALMIER_SHAPE_SEGMENT: u32 = 1;
/// The box along the axes with the opposite corners `from` and `to`.
pub const PALMIER_SHAPE_CUBOID: u32 = 2;

/// A part of an event's area of effect.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PalmierShape {
    from: PalmierVector,
    to: PalmierVector,
    radius: f64,
    /// One of `PALMIER_SHAPE_*`.
    kind: u32,
}

impl PalmierShape {
    pub(crate) fn new(shape: &Shape) -> Self {
        let (kind, from, to, radius) = match *shape {
            Shape::Point(at) => (PALMIER_SHAPE_SPHERE, at, at, 0.0),
            Shape::Sphere(at, radius) => (PALMIER_SHAPE_SPHERE, at, at, radius),
            Shape::Segment(from, to) => (PALMIER_SHAPE_SEGMENT, from, to, 0.0),
            Shape::Cuboid(from, to) => (PALMIER_SHAPE_CUBOID, from, to, 0.0),
            _ => (u32::MAX, [0.0; 3], [0.0; 3], 0.0),
        };
        Self { from: from.into(), to: to.into(), radius, kind }
    }

    fn get(&self) -> Result<Shape> {
        let (from, to) = (self.from.to_array(), self.to.to_array());
        match self.kind {
            PALMIER_SHAPE_SPHERE => Ok(Shape::Sphere(from, self.radius)),
            PALMIER_SHAPE_SEGMENT => Ok(Shape::Segment(from, to)),
            PALMIER_SHAPE_CUBOID => Ok(Shape::Cuboid(from, to)),
            kind => Err(PALMIER_ERROR_ARGUMENT.because(format_args!("{kind} is no kind of shape"))),
        }
    }
}

/// Describes an event. It needs a scope: `by`, `zones`, `area` or `everywhere`.
#[repr(C)]
pub struct PalmierRaise {
    topic: Str,
    /// MessagePack.
    data: PalmierBytes,
    /// Raises it in the zones and the layer of this entity of this peer's.
    by: PalmierEntity,
    /// Aims it at these zones, and at those within them.
    zones: *const *const c_char,
    zone_count: usize,
    /// It reaches only the listeners whose interest meets one of these.
    area: *const PalmierShape,
    area_count: usize,
    /// The layer of its area. With 0 it is that of `by`, or else the main one.
    layer: PalmierLayer,
    /// It is dropped wherever it is still on its way after this long.
    deadline_ms: u64,
    /// Aims it at the whole world.
    everywhere: bool,
}

/// Raises an event. Whoever listens gets it once, this peer too.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_raise(
    world: PalmierWorld,
    event: Option<&PalmierRaise>,
) -> PalmierStatus {
    call(world, |peer| {
        let event = required(event, "event")?;
        // SAFETY: C promises `zone_count` zones.
        let zones = unsafe { array(event.zones.cast::<Str>(), event.zone_count, "zones") }?;
        // SAFETY: C promises `area_count` shapes.
        let area = unsafe { array(event.area, event.area_count, "area") }?;
        let mut raise =
            peer.raise(&Topic::new(event.topic.get("topic")?), &event.data.value("data")?);
        for zone in zones {
            raise = raise.zone(zone.get("zones")?);
        }
        for shape in area {
            raise = raise.area(shape.get()?);
        }
        if event.by != 0 {
            raise = raise.by(types::entity(event.by));
        }
        if event.layer != 0 {
            raise = raise.layer(Layer::from_bits(event.layer));
        }
        if let Some(deadline) = duration(event.deadline_ms) {
            raise = raise.deadline(deadline);
        }
        if event.everywhere {
            raise = raise.everywhere();
        }
        Ok(raise.send()?)
    })
}

/// Has one of this peer's entities get `PALMIER_EVENT_HEARD` for the events of a topic that are raised
/// in its zones, or whose area meets its interest.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_listen(
    world: PalmierWorld,
    entity: PalmierEntity,
    topic: Str,
    listener: Option<&mut MaybeUninit<PalmierListener>>,
) -> PalmierStatus {
    query(world, listener, |peer| {
        let topic = Topic::<Value>::new(topic.get("topic")?);
        Ok(peer.listen(types::entity(entity), &topic).start()?.to_bits())
    })
}

/// Ends a listener.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_unlisten(
    world: PalmierWorld,
    listener: PalmierListener,
) -> PalmierStatus {
    call(world, |peer| Ok(peer.unlisten(Listener::from_bits(listener))))
}

/// Puts an entity in a zone. "castle/cellar" is within "castle". It ends in `PALMIER_OUTCOME_IN_ZONE`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_join_zone(
    world: PalmierWorld,
    entity: PalmierEntity,
    zone: Str,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| Ok(peer.join_zone(types::entity(entity), zone.get("zone")?)?))
}

/// Moves an entity between zones, and misses nothing of those around both.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_change_zone(
    world: PalmierWorld,
    entity: PalmierEntity,
    from: Str,
    to: Str,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| {
        Ok(peer.change_zone(types::entity(entity), from.get("from")?, to.get("to")?)?)
    })
}

/// Takes an entity out of a zone.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_leave_zone(
    world: PalmierWorld,
    entity: PalmierEntity,
    zone: Str,
) -> PalmierStatus {
    call(world, |peer| Ok(peer.leave_zone(types::entity(entity), zone.get("zone")?)?))
}

/// Lists the entities in a zone and in those within it. It ends in `PALMIER_OUTCOME_ZONE_MEMBERS`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_zone_members(
    world: PalmierWorld,
    zone: Str,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| Ok(peer.zone_members(zone.get("zone")?)?))
}
