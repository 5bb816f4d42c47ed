//! What observers see.

use std::{mem::MaybeUninit, ptr};

use palmier::{Entity, Error, Seen, SharedTime};

use crate::{
    arena::{Arena, lend},
    handles::query,
    status::{PALMIER_EMPTY, PalmierStatus},
    types::{
        self, PalmierBytes, PalmierEntity, PalmierId, PalmierLayer, PalmierQuaternion, PalmierText,
        PalmierVector, PalmierWorld,
    },
};

/// The object behind something that was placed.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PalmierPlaced {
    group: PalmierText,
    name: PalmierText,
    /// The version of the state that is seen with it.
    version: u64,
}

/// An entity at one moment.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PalmierSeen {
    entity: PalmierEntity,
    /// The peer that moves it.
    owner: PalmierId,
    position: PalmierVector,
    velocity: PalmierVector,
    /// It is 0, 0, 0, 1 for an entity that has none.
    orientation: PalmierQuaternion,
    layer: PalmierLayer,
    /// The entity that it is attached to, or 0.
    parent: PalmierEntity,
    /// Its radius in metres.
    size: f64,
    attributes: u64,
    /// Its name, which is unique on its owner.
    name: PalmierText,
    protocol: PalmierText,
    /// MessagePack. It is absent while only the rough position is known.
    state: PalmierBytes,
    /// What `palmier_set_values` has set.
    values: *const f64,
    value_count: usize,
    /// NULL unless it is a placed object.
    object: *const PalmierPlaced,
}

impl PalmierSeen {
    pub(crate) fn new(seen: &Seen, arena: &Arena) -> Self {
        Self {
            entity: seen.entity.to_bits(),
            owner: seen.owner.into(),
            position: seen.position.into(),
            velocity: seen.velocity.into(),
            orientation: seen.orientation.unwrap_or([0.0, 0.0, 0.0, 1.0]).into(),
            layer: seen.layer.to_bits(),
            parent: seen.parent.map_or(0, Entity::to_bits),
            size: seen.size,
            attributes: seen.attributes,
            name: arena.text(&seen.name),
            protocol: arena.text(&seen.protocol),
            state: arena.optional_bytes(seen.state.as_ref()),
            values: arena.array(seen.values.iter().copied()),
            value_count: seen.values.len(),
            object: seen.object.as_ref().map_or(ptr::null(), |object| {
                let (group, name) = (arena.text(&object.group), arena.text(&object.name));
                arena.one(PalmierPlaced { group, name, version: object.version })
            }),
        }
    }
}

/// An array of entities.
#[repr(C)]
pub struct PalmierView {
    entities: *const PalmierSeen,
    count: usize,
}

impl PalmierView {
    fn new(all: Vec<Seen>, arena: &Arena) -> Self {
        let count = all.len();
        Self {
            entities: arena.array(all.into_iter().map(|it| PalmierSeen::new(&it, arena))),
            count,
        }
    }
}

/// All that one of this peer's observers sees, each where it should be drawn at this moment.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_visible(
    world: PalmierWorld,
    observer: PalmierEntity,
    view: Option<&mut MaybeUninit<PalmierView>>,
) -> PalmierStatus {
    query(world, view, |peer| {
        lend!(|arena| PalmierView::new(peer.visible(types::entity(observer)), arena))
    })
}

/// All of this peer's own entities, adopted ones included.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_owned(
    world: PalmierWorld,
    view: Option<&mut MaybeUninit<PalmierView>>,
) -> PalmierStatus {
    query(world, view, |peer| lend!(|arena| PalmierView::new(peer.owned(), arena)))
}

/// One of them.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_own(
    world: PalmierWorld,
    entity: PalmierEntity,
    seen: Option<&mut MaybeUninit<PalmierSeen>>,
) -> PalmierStatus {
    query(world, seen, |peer| {
        let seen = peer.own(types::entity(entity)).ok_or(Error::NoSuchEntity)?;
        lend!(|arena| PalmierSeen::new(&seen, arena))
    })
}

/// Where an entity was drawn at a time of `palmier_clock` within the last second, to judge a hit by
/// what the player saw. It gives `PALMIER_EMPTY` if this peer knew nothing of it then.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_drawn_at(
    world: PalmierWorld,
    entity: PalmierEntity,
    microseconds: u64,
    seen: Option<&mut MaybeUninit<PalmierSeen>>,
) -> PalmierStatus {
    query(world, seen, |peer| {
        let seen = peer.drawn_at(types::entity(entity), SharedTime::from_micros(microseconds));
        let seen = seen.ok_or_else(|| PALMIER_EMPTY.because("it was not drawn then"))?;
        lend!(|arena| PalmierSeen::new(&seen, arena))
    })
}
