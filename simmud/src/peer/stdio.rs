//! `simmud peer --stdio`: requests in, replies and events out.

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

use anyhow::{Result, bail};
use futures::StreamExt;
use palmier::{
    Bytes, Delivery, Error, Event, Id, Object, Outcome, Role, Ticket, World, ZoneMember,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::{
    Ending, JOIN_PATIENCE, Lifecycle,
    entities::Entities,
    events::Listeners,
    input::{Line, read_stdin},
    output::Output,
    quit,
    request::{Failure, Request, marked},
    scanner::RequestId,
};
use crate::{interrupt::Interrupt, web::Monitor};

/// With this many bytes unread, events stay in the world, whose own queue drops and counts them.
const EVENT_BACKLOG: u64 = 4 << 20;
/// With this many, no more requests are read.
const REPLY_BACKLOG: u64 = 32 << 20;
/// Nor while this many wait for their replies.
const MAX_PENDING: usize = 256;
/// How soon a request is tried again that the peer was too busy for.
const RETRY: Duration = Duration::from_millis(5);
/// After the end of input, how long requests on objects may bring no reply before the peer leaves,
/// which hurries them onto a branch.
const LINGER: Duration = Duration::from_secs(2);

enum Started {
    Done(Value),
    Pending(Ticket),
    Busy,
}

struct Session {
    world: World,
    lifecycle: Lifecycle,
    output: Output,
    entities: Entities,
    listeners: Listeners,
    /// The next request, while it cannot be started. Those behind it wait, which keeps the order.
    held: Option<(RequestId, Request)>,
    /// Each with whether it is on an object.
    pending: BTreeMap<Ticket, (RequestId, bool)>,
    /// When a request last began or ended.
    progressed: Instant,
    input_ended: bool,
    /// The events dropped here, and those of them and of the world's that the reader knows of.
    dropped: u64,
    announced: u64,
}

/// Serves requests until the input ends or a signal comes, and then leaves gracefully.
pub(crate) async fn serve_stdio(
    world: World,
    lifecycle: Lifecycle,
    mut interrupt: Interrupt,
) -> Result<Ending> {
    let pipes = read_stdin().and_then(|lines| Ok((lines, Output::stdout()?)));
    let (mut lines, output) = pipes.inspect_err(|_| quit(&world))?;
    let mut session = Session::new(world, lifecycle, output);
    let join_by = Instant::now() + JOIN_PATIENCE;
    let mut retry = Instant::now();
    let mut gave_up = false;
    loop {
        let Session { world, lifecycle, output, held, pending, progressed, input_ended, .. } =
            &mut session;
        let (backlog, leaving, joined) =
            (output.backlog(), lifecycle.is_leaving(), lifecycle.joined.is_some());
        let takes_events = backlog < EVENT_BACKLOG || *input_ended || leaving;
        let has_room = held.is_none() && pending.len() < MAX_PENDING && backlog < REPLY_BACKLOG;
        let lingers = *input_ended && held.is_none() && pending.values().all(|&(_, it)| it);
        tokio::select! {
            event = world.next(), if takes_events => match event {
                Some(event) => session.handle(event),
                None => break,
            },
            line = lines.recv(), if has_room && !*input_ended && !leaving => match line {
                Some(Line { id, request: Ok(request) }) => *held = Some((id, request)),
                Some(Line { id, request: Err(failure) }) => session.reply(id, Err(failure)),
                None => *input_ended = true,
            },
            () = sleep_until(retry), if held.is_some() && joined && !leaving => {}
            () = sleep_until(*progressed + LINGER), if lingers && !leaving => lifecycle.leave(world),
            _ = output.progress(), if backlog >= EVENT_BACKLOG && !output.is_closed() => {}
            _ = lifecycle.lines.tick() => {
                lifecycle.show_rates(world);
                if !joined && !leaving && lines.is_closed() && Instant::now() > join_by {
                    gave_up = true;
                    lifecycle.leave(world);
                }
            }
            Some(call) = Monitor::next(&mut lifecycle.monitor) => lifecycle.answer(call, world),
            () = interrupt.raised(), if !leaving => lifecycle.leave(world),
        }
        if session.held.is_some() && Instant::now() >= retry && !session.start_held() {
            retry = Instant::now() + RETRY;
        }
        let finished = session.input_ended && session.held.is_none() && session.pending.is_empty();
        if finished || session.output.is_closed() {
            session.lifecycle.leave(&session.world);
        }
    }

    lines.close();
    let read = std::iter::from_fn(|| lines.try_recv().ok().map(|line| line.id));
    for id in session.held.take().map(|(id, _)| id).into_iter().chain(read) {
        session.reply(id, Err(Error::Stopped.into()));
    }
    session.announce_drops();
    session.output.flush().await;
    if gave_up {
        bail!("the input has ended, and the peer could not join in {} s", JOIN_PATIENCE.as_secs());
    }
    session.lifecycle.end()
}

impl Session {
    fn new(world: World, lifecycle: Lifecycle, mut output: Output) -> Self {
        output.print(&json!({
            "event": "ready",
            "node_id": world.id().to_string(),
            "peer_id": world.peer_id(),
            "addresses": world.addresses(),
        }));
        Self {
            world,
            lifecycle,
            output,
            entities: Entities::new(),
            listeners: Listeners::default(),
            held: None,
            pending: BTreeMap::new(),
            progressed: Instant::now(),
            input_ended: false,
            dropped: 0,
            announced: 0,
        }
    }

    /// Starts the held request, and says whether it could.
    fn start_held(&mut self) -> bool {
        let ready = self.lifecycle.joined.is_some() && !self.lifecycle.is_leaving();
        let Some((id, request)) = self.held.take_if(|_| ready) else { return false };
        match self.start(&request) {
            Ok(Started::Done(fields)) => self.reply(id, Ok(fields)),
            Ok(Started::Pending(ticket)) => {
                self.pending.insert(ticket, (id, request.is_on_object()));
                self.progressed = Instant::now();
            }
            Ok(Started::Busy) => self.held = Some((id, request)),
            Err(failure) => self.reply(id, Err(failure)),
        }
        self.held.is_none()
    }

    fn start(&mut self, request: &Request) -> Result<Started, Failure> {
        let world = &self.world;
        let done = |()| Started::Done(json!({}));
        let started = match request {
            Request::Status {} => Ok(Started::Done(status(world))),
            Request::Promote {} => {
                world.promote();
                Ok(done(()))
            }
            Request::Route { key, data } => {
                world.route(parse_id("key", key)?, data.clone()).map(Started::Pending)
            }
            Request::Ban { peer } => world.ban(parse_id("peer", peer)?).map(done),
            Request::Pardon { peer } => {
                world.pardon(parse_id("peer", peer)?);
                Ok(done(()))
            }
            Request::Subscribe { group } => world.subscribe(group).map(Started::Pending),
            Request::Unsubscribe { group } => {
                world.unsubscribe(group);
                Ok(done(()))
            }
            Request::Tree { group } => Ok(Started::Done(tree(world, group))),
            Request::Publish { group, data, reliable } => {
                let reliable = reliable.unwrap_or(false);
                let delivery = if reliable { Delivery::Reliable } else { Delivery::Ordinary };
                world.publish(group, data.clone(), delivery).map(done)
            }
            Request::Get { group, object } => world.get(group, object).map(Started::Pending),
            Request::Put { group, object, value, expect, provisional } => {
                world.accept_provisional_claims(*provisional == Some(true));
                world.put(group, object, value.clone(), *expect).map(Started::Pending)
            }
            Request::Delete { group, object, expect, provisional } => {
                world.accept_provisional_claims(*provisional == Some(true));
                world.delete(group, object, *expect).map(Started::Pending)
            }
            Request::Spawn { entity, position, radius } => {
                self.entities.spawn(world, entity, *position, *radius).map(done)
            }
            Request::Move { entity, position } => {
                world.move_to(self.entities.named(entity)?, *position).map(done)
            }
            Request::Despawn { entity } => {
                let entity = self.entities.named(entity)?;
                self.listeners.forget(entity);
                self.entities.despawn(world, entity).map(done)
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
                world.join_zone(self.entities.named(entity)?, zone).map(Started::Pending)
            }
            Request::LeaveZone { entity, zone } => {
                world.leave_zone(self.entities.named(entity)?, zone).map(done)
            }
            Request::ChangeZone { entity, from, to } => {
                world.change_zone(self.entities.named(entity)?, from, to).map(Started::Pending)
            }
            Request::Members { zone } => world.zone_members(zone).map(Started::Pending),
        };
        match started {
            Err(Error::Busy) => Ok(Started::Busy),
            started => Ok(started?),
        }
    }

    fn reply(&mut self, id: RequestId, result: Result<Value, Failure>) {
        let ok = result.is_ok();
        let mut reply = result.unwrap_or_else(|Failure(fields)| fields);
        reply["ok"] = ok.into();
        self.output.print(&id.reply(&reply));
    }

    fn handle(&mut self, event: Event) {
        self.lifecycle.observe(&event, &self.world);
        if let Event::Done { ticket, result, .. } = event {
            if let Some((id, _)) = self.pending.remove(&ticket) {
                self.progressed = Instant::now();
                self.reply(id, result.map(outcome).map_err(Failure::from));
            }
        } else if let Event::Conflict { group, object, lost, truncated, .. } = event {
            let mut line = change("conflict", &group, object);
            line["lost"] = json!(lost.as_ref().map(text));
            if truncated {
                line["truncated"] = true.into();
            }
            // Taking it from the world has acknowledged it, so it will not come again.
            self.output.print_undroppable(&line);
        } else if self.output.backlog() >= REPLY_BACKLOG {
            self.dropped += 1;
        } else if let Some(line) = (self.entities.describe(&event))
            .or_else(|| self.listeners.describe(&event, &self.entities))
            .or_else(|| describe(event))
        {
            self.announce_drops();
            self.output.print(&line);
        }
    }

    fn announce_drops(&mut self) {
        let total = self.dropped + self.world.counters().dropped_unread;
        if total > self.announced {
            self.output.print(&json!({ "event": "dropped", "count": total - self.announced }));
            self.announced = total;
        }
    }
}

fn parse_id(field: &str, text: &str) -> Result<Id, Failure> {
    text.parse().map_err(|error| Failure::bad_request(format!("bad `{field}`: {error}")))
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

fn text(data: &Bytes) -> Cow<'_, str> {
    String::from_utf8_lossy(data)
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

fn change(event: &str, group: &str, object: Object) -> Value {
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
        Event::Unheard { occurrence, .. } => {
            let fields = palmier::Topic::<Value>::new(&occurrence.topic).read(&occurrence);
            json!({ "event": "unheard", "topic": *occurrence.topic, "fields": fields })
        }
        Event::Missed { .. } => json!({ "event": "missed" }),
        Event::Object { group, object, .. } => change("object", &group, object),
        _ => return None,
    })
}
