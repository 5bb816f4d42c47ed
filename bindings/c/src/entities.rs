//! Spawning entities and changing them.

use std::mem::MaybeUninit;

use palmier::{Interest, Layer, Prediction, Protocol, Spawn};

use self::PalmierPrediction::*;
use crate::{
    handles::{Peer, begin, call, query},
    status::{PALMIER_ERROR_ARGUMENT, PalmierStatus, Result, give},
    types::{
        self, PalmierBytes, PalmierEntity, PalmierLayer, PalmierQuaternion, PalmierTicket,
        PalmierVector, PalmierWorld, Str, array, required,
    },
};

/// What an observer wants to see. With all zeros it sees nothing.
#[repr(C)]
pub struct PalmierInterest {
    /// Everything within this many metres.
    radius: f64,
    /// In place of a radius: a box along the axes, which reaches this far each way.
    reach: PalmierVector,
    /// Only entities of at least this size.
    smallest: f64,
    /// Only those whose attributes have all of these bits.
    with: u64,
    /// Only those whose attributes have none of these bits.
    without: u64,
    /// At most this many, the nearest. 0 is no limit.
    nearest: u32,
    /// Only rough positions, without state, as a map needs them.
    coarse: bool,
}

impl PalmierInterest {
    fn get(&self) -> Result<Option<Interest>> {
        let area = match (self.radius, self.reach.to_array()) {
            (0.0, [0.0, 0.0, 0.0]) => return Ok(None),
            (0.0, reach) => Interest::cuboid(reach),
            (radius, [0.0, 0.0, 0.0]) => Interest::sphere(radius),
            _ => {
                return Err(PALMIER_ERROR_ARGUMENT.because("an interest has both radius and reach"));
            }
        };
        let mut interest = area.smallest(self.smallest).with(self.with).without(self.without);
        if self.nearest > 0 {
            interest = interest.nearest(self.nearest as usize);
        }
        Ok(Some(if self.coarse { interest.coarse() } else { interest }))
    }
}

/// Describes a new entity.
#[repr(C)]
pub struct PalmierSpawn {
    /// Its kind. Spawning adds that protocol, unless this peer has it.
    protocol: Str,
    /// A name that is unique on this peer.
    name: Str,
    /// MessagePack.
    state: PalmierBytes,
    position: PalmierVector,
    /// What it sees.
    sees: PalmierInterest,
    /// Its radius in metres. It is noticed from that much further away.
    size: f64,
    /// Its usual top speed in metres a second, in place of 2.
    speed: f64,
    /// Bits that an interest can ask for, such as one for each team.
    attributes: u64,
    layer: PalmierLayer,
    /// It outlives its owner: a peer that sees it gets `PALMIER_EVENT_ADOPTED`.
    persistent: bool,
    /// It is persistent, and moves by itself to a near player who has few.
    migrating: bool,
}

impl PalmierSpawn {
    fn describe<'a>(&self, peer: &'a Peer) -> Result<Spawn<'a>> {
        let protocol = peer.protocol(self.protocol.get("protocol")?);
        let mut spawn = peer
            .spawn(&protocol, self.name.get("name")?, &self.state.value("state")?)
            .size(self.size)
            .attributes(self.attributes)
            .layer(Layer::from_bits(self.layer));
        if let Some(interest) = self.sees.get()? {
            spawn = spawn.interest(interest);
        }
        if self.speed != 0.0 {
            spawn = spawn.speed(self.speed);
        }
        if self.persistent {
            spawn = spawn.persistent();
        }
        Ok(if self.migrating { spawn.migrating() } else { spawn })
    }
}

/// How observers expect an entity to go on between its updates.
#[repr(u32)]
pub enum PalmierPrediction {
    /// Straight on, at its last velocity.
    PALMIER_PREDICT_LINEAR,
    /// Not at all, for things that move in steps.
    PALMIER_PREDICT_HOLD,
    /// On a parabola, for things that turn or fall.
    PALMIER_PREDICT_FITTED,
}

fn predict(number: u32) -> Result<Prediction> {
    match number {
        _ if number == PALMIER_PREDICT_LINEAR as u32 => Ok(Prediction::Linear),
        _ if number == PALMIER_PREDICT_HOLD as u32 => Ok(Prediction::Hold),
        _ if number == PALMIER_PREDICT_FITTED as u32 => Ok(Prediction::Fitted),
        _ => Err(PALMIER_ERROR_ARGUMENT.because(format_args!("{number} is no prediction"))),
    }
}

/// The layer with this name, which is the same on every peer.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_layer(
    name: Str,
    layer: Option<&mut MaybeUninit<PalmierLayer>>,
) -> PalmierStatus {
    give(layer, || Ok(Layer::named(name.get("name")?).to_bits()))
}

/// Takes entities of this protocol in detail. Those of a protocol that this peer has neither added nor
/// spawned show without state. `prediction` is a `PalmierPrediction`, and holds for the entities that
/// this peer spawns or adopts from now on.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_add_protocol(
    world: PalmierWorld,
    name: Str,
    prediction: u32,
) -> PalmierStatus {
    call(world, |peer| {
        peer.keep_protocol(Protocol::new(name.get("name")?).prediction(predict(prediction)?))
    })
}

/// Spawns an entity of this peer's.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_spawn(
    world: PalmierWorld,
    spawn: Option<&PalmierSpawn>,
    entity: Option<&mut MaybeUninit<PalmierEntity>>,
) -> PalmierStatus {
    query(world, entity, |peer| {
        let spawn = required(spawn, "spawn")?;
        Ok(spawn.describe(peer)?.at(spawn.position.to_array())?.to_bits())
    })
}

/// Spawns a persistent entity, unless the world has ever had one under `key`. It ends in
/// `PALMIER_OUTCOME_SPAWNED`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_spawn_once(
    world: PalmierWorld,
    key: Str,
    spawn: Option<&PalmierSpawn>,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| {
        let spawn = required(spawn, "spawn")?;
        Ok(spawn.describe(peer)?.once(key.get("key")?, spawn.position.to_array())?)
    })
}

/// Makes an observer that nobody sees, such as a camera. It is moved and despawned like an entity.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_watch(
    world: PalmierWorld,
    interest: Option<&PalmierInterest>,
    position: PalmierVector,
    observer: Option<&mut MaybeUninit<PalmierEntity>>,
) -> PalmierStatus {
    query(world, observer, |peer| {
        let interest = required(interest, "interest")?.get()?.unwrap_or(Interest::sphere(0.0));
        Ok(peer.watch(interest, position.to_array())?.to_bits())
    })
}

/// Removes one of this peer's entities.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_despawn(world: PalmierWorld, entity: PalmierEntity) -> PalmierStatus {
    call(world, |peer| Ok(peer.despawn(types::entity(entity))?))
}

/// Says where an entity is now. Call it every frame: only what others cannot predict is sent.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_move_to(
    world: PalmierWorld,
    entity: PalmierEntity,
    position: PalmierVector,
) -> PalmierStatus {
    call(world, |peer| Ok(peer.move_to(types::entity(entity), position.to_array())?))
}

/// Moves an entity at once, so that observers do not see it glide.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_teleport(
    world: PalmierWorld,
    entity: PalmierEntity,
    position: PalmierVector,
) -> PalmierStatus {
    call(world, |peer| Ok(peer.teleport(types::entity(entity), position.to_array())?))
}

/// Teleports an entity into a layer, with all that is attached to it.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_enter_layer(
    world: PalmierWorld,
    entity: PalmierEntity,
    layer: PalmierLayer,
    position: PalmierVector,
) -> PalmierStatus {
    call(world, |peer| {
        Ok(peer.enter_layer(types::entity(entity), Layer::from_bits(layer), position.to_array())?)
    })
}

/// Says how an entity is turned now.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_turn_to(
    world: PalmierWorld,
    entity: PalmierEntity,
    orientation: PalmierQuaternion,
) -> PalmierStatus {
    call(world, |peer| Ok(peer.turn_to(types::entity(entity), orientation.to_array())?))
}

/// Fixes one of this peer's entities to a parent that is in view or its own.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_attach(
    world: PalmierWorld,
    entity: PalmierEntity,
    parent: PalmierEntity,
    offset: PalmierVector,
) -> PalmierStatus {
    call(world, |peer| {
        Ok(peer.attach(types::entity(entity), types::entity(parent), offset.to_array())?)
    })
}

/// Undoes `palmier_attach`, and leaves the entity where it is.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_detach(world: PalmierWorld, entity: PalmierEntity) -> PalmierStatus {
    call(world, |peer| Ok(peer.detach(types::entity(entity))?))
}

/// Replaces an entity's whole state with this MessagePack.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_set_state(
    world: PalmierWorld,
    entity: PalmierEntity,
    state: PalmierBytes,
) -> PalmierStatus {
    call(world, |peer| Ok(peer.set_state(types::entity(entity), &state.value("state")?)?))
}

/// Sets up to 64 numbers that are predicted and smoothed like the position.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn palmier_set_values(
    world: PalmierWorld,
    entity: PalmierEntity,
    values: *const f64,
    count: usize,
) -> PalmierStatus {
    call(world, |peer| {
        // SAFETY: C promises `count` values.
        let values = unsafe { array(values, count, "values") }?;
        Ok(peer.set_values(types::entity(entity), values)?)
    })
}

/// Changes an entity's radius.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_set_size(
    world: PalmierWorld,
    entity: PalmierEntity,
    size: f64,
) -> PalmierStatus {
    call(world, |peer| Ok(peer.set_size(types::entity(entity), size)?))
}

/// Changes an entity's attributes.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_set_attributes(
    world: PalmierWorld,
    entity: PalmierEntity,
    attributes: u64,
) -> PalmierStatus {
    call(world, |peer| Ok(peer.set_attributes(types::entity(entity), attributes)?))
}

/// Changes what an entity sees.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_set_interest(
    world: PalmierWorld,
    entity: PalmierEntity,
    interest: Option<&PalmierInterest>,
) -> PalmierStatus {
    call(world, |peer| {
        Ok(peer.set_interest(types::entity(entity), required(interest, "interest")?.get()?)?)
    })
}

/// Has an entity in view followed as closely as one that is `priority` times nearer.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_set_priority(
    world: PalmierWorld,
    entity: PalmierEntity,
    priority: f64,
) -> PalmierStatus {
    call(world, |peer| Ok(peer.set_priority(types::entity(entity), priority)?))
}

/// Looks for an entity by name, anywhere in the world. It ends in `PALMIER_OUTCOME_FOUND`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_find(
    world: PalmierWorld,
    name: Str,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| Ok(peer.find(name.get("name")?)?))
}
