//! What each request of `--stdio` does, and how its outcome and the world's events read as JSON.

use palmier::{
    Delivery, Entity, Error, Event, Id, Object, Outcome, Role, Secret, Ticket, World, ZoneMember,
    decode,
};
use serde_json::{Value, json};

use super::{
    asks::Asks,
    entities::Entities,
    events::Listeners,
    objects::{self, Listing, Write},
    request::{Failure, Request, marked, parse, shallow, text},
};

pub(super) enum Started {
    Done(Value),
    Pending(Ticket, Sequel),
    Busy,
}

/// What follows when a request ends, beside the reply.
pub(super) enum Sequel {
    None,
    /// It is one write that has gone as a transaction.
    Write,
    Page(Listing),
    /// The entity may no longer be this peer's.
    Handover(Entity),
}

/// All that a program knows by names and numbers of its own.
pub(super) struct Operations {
    entities: Entities,
    listeners: Listeners,
    asks: Asks,
}

impl Operations {
    pub(super) fn new() -> Self {
        Self { entities: Entities::new(), listeners: Listeners::default(), asks: Asks::default() }
    }

    pub(super) fn start(&mut self, world: &World, request: &Request) -> Result<Started, Failure> {
        let pending = |ticket| Started::Pending(ticket, Sequel::None);
        let done = |()| Started::Done(json!({}));
        let started = match request {
            Request::Status {} => Ok(Started::Done(status(world))),
            Request::Invite {} => Ok(Started::Done(invite(world)?)),
            Request::Promote {} => {
                world.promote();
                Ok(done(()))
            }
            Request::Route { key, data } => {
                world.route(parse("key", key)?, data.clone()).map(pending)
            }
            Request::Ban { peer } => world.ban(parse("peer", peer)?).map(done),
            Request::Pardon { peer } => {
                world.pardon(parse("peer", peer)?);
                Ok(done(()))
            }
            Request::Subscribe { group, secret } => {
                let private = secret
                    .as_ref()
                    .map_or(Ok(()), |it| world.set_secret(group, Some(&Secret::new(it))));
                private.and_then(|()| world.subscribe(group)).map(pending)
            }
            Request::Grant { peer } => world.grant(parse("peer", peer)?).map(pending),
            Request::Revoke { peer } => world.revoke(parse("peer", peer)?).map(pending),
            Request::Unsubscribe { group } => {
                world.unsubscribe(group);
                Ok(done(()))
            }
            Request::Tree { group } => Ok(Started::Done(tree(world, group))),
            Request::Publish { group, data, reliable } => {
                world.publish(group, data.clone(), delivery(*reliable)).map(done)
            }
            Request::Send { to, data, reliable } => {
                world.send(parse("to", to)?, data.clone(), delivery(*reliable)).map(done)
            }
            Request::Tell { from, entity, data, reliable } => world
                .tell(
                    self.entities.of(world, Some(from), entity)?,
                    data.clone(),
                    delivery(*reliable),
                )
                .map(done),
            Request::Ask(asking) => asking.send(world, &self.entities)?.map(pending),
            Request::AskAgain { unanswered } => self.asks.repeat(world, *unanswered).map(pending),
            Request::Answer { request, fields } => {
                self.asks.answer(world, *request, shallow("fields", fields)?).map(done)
            }
            Request::Refuse { request, reason } => self
                .asks
                .settle(*request, |it| world.refuse(it, reason.as_deref().unwrap_or_default()))
                .map(done),
            Request::Share { path } => world.share_file(path).map(pending),
            Request::Fetch { hash, path } => {
                world.fetch_file(parse("hash", hash)?, path).map(pending)
            }
            Request::Unshare { hash } => {
                world.unshare(parse("hash", hash)?);
                Ok(done(()))
            }
            Request::Get { group, object } => world.get(group, object).map(pending),
            Request::Put { group, object, value, expect, provisional, expires_ms, owned } => {
                world.accept_provisional_claims(*provisional == Some(true));
                if expires_ms.is_none() && !owned {
                    world.put(group, object, value.clone(), *expect).map(pending)
                } else {
                    let (object, value) = (object.clone(), Some(value.clone()));
                    let write = Write {
                        object,
                        value,
                        expect: *expect,
                        expires_ms: *expires_ms,
                        owned: *owned,
                    };
                    objects::commit(world, group, &[write])
                        .map(|it| Started::Pending(it, Sequel::Write))
                }
            }
            Request::Commit { group, writes, provisional } => {
                world.accept_provisional_claims(*provisional == Some(true));
                objects::commit(world, group, writes).map(pending)
            }
            Request::List { group, prefix, after, limit } => {
                let (prefix, limit) =
                    (prefix.clone().unwrap_or_default(), limit.unwrap_or(usize::MAX));
                let ticket = world.list(group, &prefix, after.as_deref());
                let listing = Listing { group: group.clone(), prefix, limit, objects: Vec::new() };
                ticket.map(|ticket| Started::Pending(ticket, Sequel::Page(listing)))
            }
            Request::Place(placing) => placing.send(world, &self.entities.protocol)?.map(pending),
            Request::Delete { group, object, expect, provisional } => {
                world.accept_provisional_claims(*provisional == Some(true));
                world.delete(group, object, *expect).map(pending)
            }
            Request::Spawn(it) => match (self.entities.prepare(world, it)?, &it.once) {
                (spawn, Some(key)) => {
                    world.accept_provisional_claims(false);
                    spawn.once(key, it.position).map(pending)
                }
                (spawn, None) => spawn
                    .at(it.position)
                    .map(|entity| self.entities.register(world, entity))
                    .map(done),
            },
            Request::Move { entity, position, layer: None } => {
                world.move_to(self.entities.named(entity)?, *position).map(done)
            }
            Request::Move { entity, position, layer: Some(layer) } => {
                world.enter_layer(self.entities.named(entity)?, layer, *position).map(done)
            }
            Request::SetState { entity, state } => {
                world.set_state(self.entities.named(entity)?, shallow("state", state)?).map(done)
            }
            Request::Part(part) => self.entities.add_part(world, part.clone()).map(done),
            Request::Attach { entity, from, parent, offset } => {
                let parent = self.entities.of(world, from.as_deref(), parent)?;
                world
                    .attach(self.entities.named(entity)?, parent, offset.unwrap_or_default())
                    .map(done)
            }
            Request::Detach { entity } => world.detach(self.entities.named(entity)?).map(done),
            Request::Find { entity } => world.find(entity).map(pending),
            Request::HandOver { entity, to } => {
                let entity = self.entities.named(entity)?;
                world
                    .hand_over(entity, parse("to", to)?)
                    .map(|it| Started::Pending(it, Sequel::Handover(entity)))
            }
            Request::Take { from, entity } => {
                world.request(self.entities.of(world, Some(from), entity)?).map(pending)
            }
            Request::Lock { from, entity } => {
                world.lock(self.entities.of(world, from.as_deref(), entity)?).map(pending)
            }
            Request::Unlock { entity } => world.unlock(self.entities.named(entity)?).map(done),
            Request::Despawn { entity } => {
                let entity = self.entities.named(entity)?;
                self.forget(entity);
                world.despawn(entity).map(done)
            }
            Request::Listen { listener, entity, topic, when } => {
                let entity = self.entities.named(entity)?;
                Ok(self
                    .listeners
                    .listen(world, listener, entity, topic, when.as_ref())
                    .map(done)?)
            }
            Request::Unlisten { listener } => {
                Ok(self.listeners.unlisten(world, listener).map(done)?)
            }
            Request::Raise(raising) => raising.prepare(world, &self.entities)?.send().map(done),
            Request::JoinZone { entity, zone } => {
                world.join_zone(self.entities.named(entity)?, zone).map(pending)
            }
            Request::LeaveZone { entity, zone } => {
                world.leave_zone(self.entities.named(entity)?, zone).map(done)
            }
            Request::ChangeZone { entity, from, to } => {
                world.change_zone(self.entities.named(entity)?, from, to).map(pending)
            }
            Request::Members { zone } => world.zone_members(zone).map(pending),
        };
        match started {
            Err(Error::Busy) => Ok(Started::Busy),
            started => Ok(started?),
        }
    }

    /// The reply to a request that has ended, unless it goes on.
    pub(super) fn finish(
        &mut self,
        world: &World,
        (ticket, sequel): (Ticket, Sequel),
        result: Result<Outcome, Error>,
    ) -> Result<Started, Failure> {
        if let Sequel::Handover(entity) = sequel
            && world.own(entity).is_none()
        {
            self.forget(entity);
        }
        Ok(Started::Done(match (result, sequel) {
            (Err(Error::Unanswered), _) => return Err(self.asks.on_unanswered(ticket)),
            (Err(error), _) => return Err(error.into()),
            (Ok(Outcome::Listed { objects, more, provisional, .. }), Sequel::Page(mut listing)) => {
                match listing.on_page(world, objects, (more, provisional))? {
                    Ok(reply) => reply,
                    Err(next) => return Ok(Started::Pending(next, Sequel::Page(listing))),
                }
            }
            (Ok(Outcome::Committed { versions, provisional, .. }), Sequel::Write) => {
                marked(json!({ "version": versions.first() }), provisional)
            }
            (Ok(Outcome::Spawned { entity, new, provisional, .. }), _) => {
                self.entities.register(world, entity);
                marked(json!({ "new": new }), provisional)
            }
            (Ok(Outcome::Found { seen, .. }), _) => {
                json!({ "found": seen.map(|it| self.entities.meet(world, &it)) })
            }
            (Ok(other), _) => outcome(other),
        }))
    }

    /// The line for an event, if it has one.
    pub(super) fn describe(&mut self, world: &World, event: Event) -> Option<Value> {
        match &event {
            Event::Yielded { entity, .. } => self.listeners.forget(*entity),
            Event::Told { entity, from, data, .. } => {
                return Some(
                    json!({ "event": "told", "entity": self.entities.name(*entity)?, "from": from.to_string(), "data": text(data) }),
                );
            }
            _ => {}
        }
        (self.entities.describe(world, &event))
            .or_else(|| self.listeners.describe(&event, &self.entities))
            .or_else(|| self.asks.describe(world, &event, &self.entities))
            .or_else(|| describe(event))
    }

    fn forget(&mut self, entity: Entity) {
        self.listeners.forget(entity);
        self.entities.forget(entity);
    }
}

fn delivery(reliable: Option<bool>) -> Delivery {
    if reliable == Some(true) { Delivery::Reliable } else { Delivery::Ordinary }
}

fn status(world: &World) -> Value {
    let status = world.status();
    let ids = |ids: &[Id]| ids.iter().map(Id::to_string).collect::<Vec<_>>();
    json!({
        "node_id": world.id().to_string(),
        "role": if status.role == Role::Guest { "guest" } else { "member" },
        "online": status.online,
        "provisional": status.provisional,
        "leaf_set": ids(&status.leaf_set),
        "hosts": ids(&status.hosts),
        "guests": status.guests,
        "lan_peers": ids(&status.lan_peers),
        "relayed_links": status.relayed_links,
        "groups": status.groups,
        "connections": status.connections,
    })
}

fn invite(world: &World) -> Result<Value, Failure> {
    let early = "there is no invitation until this peer has joined and its router has answered";
    let invitation = world.invitation().ok_or_else(|| Failure::unavailable(early))?;
    Ok(json!({ "invitation": invitation.to_string(), "public": invitation.is_public() }))
}

fn tree(world: &World, group: &str) -> Value {
    let tree = world.tree(group);
    let tree = tree.as_ref();
    let children = tree.into_iter().flat_map(|tree| &tree.children);
    json!({
        "key": world.group_key(group).to_string(),
        "member": tree.is_some_and(|tree| tree.member),
        "root": tree.and_then(|tree| tree.root).map(|id| id.to_string()),
        "parent": tree.and_then(|tree| tree.parent).map(|id| id.to_string()),
        "children": children.map(Id::to_string).collect::<Vec<_>>(),
    })
}

fn outcome(outcome: Outcome) -> Value {
    match outcome {
        Outcome::Routed { owner, hops, .. } => json!({ "owner": owner.to_string(), "hops": hops }),
        Outcome::Read { value, version, provisional, .. } => {
            marked(json!({ "value": value.as_ref().map(text), "version": version }), provisional)
        }
        Outcome::Written { version, provisional, .. } => {
            marked(json!({ "version": version }), provisional)
        }
        Outcome::Committed { versions, provisional, .. } => {
            marked(json!({ "versions": versions }), provisional)
        }
        Outcome::Answered { data, provisional, .. } => {
            marked(json!({ "fields": decode::<Value>(&data).ok() }), provisional)
        }
        Outcome::Shared { hash, size, .. } => json!({ "hash": hash, "size": size }),
        Outcome::ZoneMembers { members, .. } => {
            let describe = |member: &ZoneMember| {
                let (entity, from) = (member.name.as_deref(), member.owner.to_string());
                json!({ "entity": entity, "from": from, "zone": *member.zone })
            };
            json!({ "members": members.iter().map(describe).collect::<Vec<_>>() })
        }
        _ => json!({}),
    }
}

pub(super) fn change(event: &str, group: &str, object: Object) -> Value {
    let (value, version) = (object.value.as_ref().map(text), object.version);
    let fields = json!({
        "event": event, "group": group, "object": object.name, "value": value, "version": version,
    });
    marked(fields, object.provisional)
}

fn describe(event: Event) -> Option<Value> {
    Some(match event {
        Event::Joined => json!({ "event": "joined" }),
        Event::Offline => json!({ "event": "offline" }),
        Event::Online => json!({ "event": "online" }),
        Event::Routed { key, from, data, .. } => json!({
            "event": "routed", "key": key.to_string(), "from": from.to_string(),
            "data": text(&data),
        }),
        Event::Message { group, from, data, .. } => json!({
            "event": "message", "group": *group, "from": from.to_string(), "data": text(&data),
        }),
        Event::Gap { group, from, .. } => {
            json!({ "event": "gap", "group": *group, "from": from.to_string() })
        }
        Event::Undelivered { group: Some(group), data, .. } => {
            json!({ "event": "undelivered", "group": *group, "data": text(&data) })
        }
        Event::Undelivered { to, data, .. } => {
            json!({ "event": "undelivered", "to": to.to_string(), "data": text(&data) })
        }
        Event::Direct { from, data, .. } => {
            json!({ "event": "direct", "from": from.to_string(), "data": text(&data) })
        }
        Event::Progress { hash, done, size, .. } => {
            json!({ "event": "progress", "hash": hash, "done": done, "size": size })
        }
        Event::Unheard { occurrence, .. } => {
            let fields = palmier::Topic::<Value>::new(&occurrence.topic).read(&occurrence);
            json!({ "event": "unheard", "topic": *occurrence.topic, "fields": fields })
        }
        Event::Module { name, running, .. } => {
            json!({ "event": "module", "name": name, "running": running })
        }
        Event::Missed { .. } => json!({ "event": "missed" }),
        Event::Object { group, object, .. } => change("object", &group, object),
        _ => return None,
    })
}
