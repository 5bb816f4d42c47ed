//! Passing entities between peers.

use std::mem::MaybeUninit;

use crate::{
    handles::{begin, call},
    status::PalmierStatus,
    types::{self, PalmierEntity, PalmierId, PalmierTicket, PalmierWorld},
};

/// Gives an entity to another peer. It ends in `PALMIER_OUTCOME_HANDED_OVER`. Go on moving the entity
/// until that gives `PALMIER_ERROR_NO_SUCH_ENTITY`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_hand_over(
    world: PalmierWorld,
    entity: PalmierEntity,
    to: PalmierId,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| Ok(peer.hand_over(types::entity(entity), to.into())?))
}

/// Asks for another peer's entity. It ends in `PALMIER_OUTCOME_GRANTED`, after `PALMIER_EVENT_ADOPTED`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_request(
    world: PalmierWorld,
    entity: PalmierEntity,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| Ok(peer.request(types::entity(entity))?))
}

/// Requests an entity unless it is this peer's, and keeps it: it does not migrate, and others' requests
/// are refused.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_lock(
    world: PalmierWorld,
    entity: PalmierEntity,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| Ok(peer.lock(types::entity(entity))?))
}

/// Undoes `palmier_lock`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_unlock(world: PalmierWorld, entity: PalmierEntity) -> PalmierStatus {
    call(world, |peer| Ok(peer.unlock(types::entity(entity))?))
}
