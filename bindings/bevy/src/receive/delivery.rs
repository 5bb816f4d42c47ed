//! Palmier's events as Bevy's.

use bevy_ecs::world::World;
use palmier::{Error, Event, Outcome, Ticket};

use super::ownership;
use crate::{
    Links, Peer,
    events::*,
    hierarchy,
    send::{Sent, settle_claim},
};

pub(super) fn deliver(world: &mut World, peer: &palmier::World, event: Event) {
    let links = world.resource::<Links>();
    match event {
        Event::Joined => write(world, Connection::Joined),
        Event::Waiting { reason, .. } => write(world, Connection::Waiting(reason)),
        Event::Offline => write(world, Connection::Offline),
        Event::Online => write(world, Connection::Online),
        Event::Refused { reason, .. } => {
            world.get_resource::<Peer>().inspect(|it| it.note_leaving());
            write(world, Connection::Refused(reason));
        }
        Event::Unsaved { writes, groups, last, .. } => {
            write(world, Connection::Unsaved { writes, groups, last });
        }
        Event::Stopped => write(world, Connection::Stopped),
        Event::Done { ticket, result, .. } => finish(world, peer, ticket, result),

        Event::Message { group, from, data, .. } => write(world, Published { group, from, data }),
        Event::Gap { group, from, .. } => write(world, Gap { group, from }),
        Event::Direct { from, data, .. } => write(world, Direct { from, data }),
        Event::Undelivered { to, entity: shared_id, group, data, refused, .. } => {
            let entity = shared_id.and_then(|id| links.get(id));
            write(world, Undelivered { to, entity, shared_id, group, data, refused });
        }
        Event::Told { entity, from, data, .. } if let Some(entity) = links.get(entity) => {
            announce(world, Told { entity, from, data });
        }
        Event::Asked { request, .. } if request.entity.is_none_or(|id| links.get(id).is_some()) => {
            let entity = request.entity.and_then(|id| links.get(id));
            write(world, Asked { entity, request: *request });
        }
        Event::Heard { entity, listener, occurrence, .. }
            if let Some(entity) = links.get(entity) =>
        {
            announce(world, Heard { entity, listener, occurrence });
        }

        Event::Adopted { seen, from, .. } => ownership::adopt(world, peer, &seen, from),
        Event::Yielded { entity, .. } => ownership::give_up(world, peer, entity),
        Event::Requested { entity, request, .. } if let Some(entity) = links.get(entity) => {
            announce(world, Requested { entity, request: *request });
        }
        Event::Detached { entity, .. } if let Some(entity) = links.get(entity) => {
            // If not, the ECS has lost the parent first, and the game knows.
            if world.get::<Sent>(entity).is_some_and(Sent::is_attached) {
                hierarchy::detach(world, entity);
            }
        }
        Event::SaveFailed { entity, error, .. } => {
            let entity = links.get(entity);
            fail(world, entity, ReplicationError::Unsaved(error));
        }

        Event::Object { group, object, .. } => write(world, ObjectChanged { group, object }),
        Event::Conflict { group, object, lost, truncated, .. } => {
            write(world, Conflict { group, object, lost, truncated });
        }
        Event::Progress { hash, done, size, .. } => write(world, FileProgress { hash, done, size }),
        event => write(world, OtherEvent(event)),
    }
}

fn finish(
    world: &mut World,
    peer: &palmier::World,
    ticket: Ticket,
    result: Result<Outcome, Error>,
) {
    let mut links = world.resource_mut::<Links>();
    links.unsure |= matches!(result, Ok(Outcome::HandedOver) | Err(Error::Unavailable { .. }));
    if let Some(claim) = links.claims.remove_entry(&ticket) {
        settle_claim(world, peer, claim, &result);
    }
    if matches!(result, Err(Error::Declined { .. })) {
        ownership::take_back(world, peer);
    }
    let ids = match &result {
        Ok(Outcome::Spawned { entity, .. }) => vec![*entity],
        Ok(Outcome::Found { seen, .. }) => seen.iter().map(|it| it.entity).collect(),
        Ok(Outcome::ZoneMembers { members, .. }) => members.iter().map(|it| it.entity).collect(),
        _ => Vec::new(),
    };
    let entities = ids.into_iter().filter_map(|id| world.resource::<Links>().get(id)).collect();
    write(world, Done { ticket, result, entities });
}
