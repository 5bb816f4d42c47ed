//! The entities of `--stdio`, which go by their names.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use palmier::{Entity, Error, Event, Id, Prediction, Protocol, Rate, Seen, Spawn, World};
use serde::Deserialize;
use serde_json::{Value, json};

use super::request::{Failure, parse, shallow};

/// A program cannot ask where things are now, so nothing is predicted and every move is sent. Of
/// those that follow each other faster than this, only the last is.
const RATE: Rate = Rate::new(0.0, Duration::from_millis(20));
/// The most names of other peers' entities that are remembered, in view or not.
const MAX_MET: usize = 262_144;

/// The arguments of `spawn`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Spawning {
    entity: String,
    pub(super) position: [f64; 3],
    radius: Option<f64>,
    #[serde(default)]
    state: Value,
    layer: Option<String>,
    persistent: Option<bool>,
    migrating: Option<bool>,
    pub(super) once: Option<String>,
}

/// The arguments of `part`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Part {
    field: String,
    within: Option<f64>,
    /// The values that the state's other fields must have.
    #[serde(default)]
    when: BTreeMap<String, Value>,
}

pub(super) struct Entities {
    pub(super) protocol: Protocol<Value>,
    by_name: BTreeMap<String, Entity>,
    names: BTreeMap<Entity, String>,
    /// Others' entities, under each owner that the program was told of, the oldest first.
    met: BTreeMap<(Id, String), Entity>,
    order: VecDeque<(Id, String)>,
}

impl Entities {
    pub(super) fn new() -> Self {
        let protocol = Protocol::new("stdio").prediction(Prediction::Hold).rates([RATE]);
        let (by_name, names, met, order) = Default::default();
        Self { protocol, by_name, names, met, order }
    }

    pub(super) fn prepare<'a>(
        &self,
        world: &'a World,
        it: &Spawning,
    ) -> Result<Spawn<'a>, Failure> {
        let mut spawn = world.spawn(&self.protocol, &it.entity, shallow("state", &it.state)?);
        spawn = it.layer.iter().fold(it.radius.into_iter().fold(spawn, Spawn::sees), Spawn::layer);
        spawn = if it.persistent == Some(true) { spawn.persistent() } else { spawn };
        Ok(if it.migrating == Some(true) { spawn.migrating() } else { spawn })
    }

    pub(super) fn add_part(
        &mut self,
        world: &World,
        Part { field, within, when }: Part,
    ) -> Result<(), Error> {
        let protocol = self.protocol.clone().part(&field, move |glimpse, state| {
            within.is_none_or(|it| glimpse.distance <= it)
                && when.iter().all(|(field, value)| state[field] == *value)
        });
        world.add_protocol(&protocol).map(|()| self.protocol = protocol)
    }

    /// Knows an entity by its name from now on, if it is this peer's.
    pub(super) fn register(&mut self, world: &World, entity: Entity) {
        world.own(entity).inspect(|own| self.insert(entity, &own.name));
    }

    pub(super) fn named(&self, name: &str) -> Result<Entity, Failure> {
        let unknown = || Failure::unknown(format!("this peer has no entity named {name:?}"));
        self.by_name.get(name).copied().ok_or_else(unknown)
    }

    /// The entity of a name that a peer has or had, which without `from` is this one.
    pub(super) fn of(
        &self,
        world: &World,
        from: Option<&str>,
        name: &str,
    ) -> Result<Entity, Failure> {
        let from = from.map_or(Ok(world.id()), |from| parse("from", from))?;
        let own = self.by_name.get(name).filter(|_| from == world.id());
        let unknown =
            || Failure::unknown(format!("this peer has seen no entity of {from} named {name:?}"));
        own.or_else(|| self.met.get(&(from, name.into()))).copied().ok_or_else(unknown)
    }

    pub(super) fn name(&self, entity: Entity) -> Option<&str> {
        self.names.get(&entity).map(String::as_str)
    }

    /// Frees the name of an entity that is no longer this peer's, and returns it.
    pub(super) fn forget(&mut self, entity: Entity) -> Option<String> {
        let name = self.names.remove(&entity)?;
        self.by_name.extract_if(name.clone()..=name.clone(), |_, it| *it == entity).count();
        Some(name)
    }

    /// The fields that describe an entity, by which the program can name it from now on.
    pub(super) fn meet(&mut self, world: &World, seen: &Seen) -> Value {
        let key = (seen.owner, seen.name.to_string());
        if self.met.insert(key.clone(), seen.entity).is_none() {
            self.order.push_back(key);
        }
        self.order
            .pop_front_if(|_| self.met.len() > MAX_MET)
            .inspect(|oldest| _ = self.met.remove(oldest));
        let state = self.protocol.state(seen);
        let mut fields = json!({ "from": seen.owner.to_string(), "entity": *seen.name, "position": seen.position, "state": state });
        if let Some(object) = &seen.object {
            fields["object"] = json!({ "group": *object.group, "object": *object.name, "version": object.version });
        }
        if let Some(parent) = seen.parent.and_then(|parent| world.drawn_at(parent, world.clock())) {
            fields["parent"] = json!({ "from": parent.owner.to_string(), "entity": *parent.name });
        }
        fields
    }

    /// The line for an event about an entity, unless that or its observer has been despawned since.
    pub(super) fn describe(&mut self, world: &World, event: &Event) -> Option<Value> {
        let (kind, observer, seen) = match event {
            Event::Entered { observer, seen, .. } => ("entered", observer, seen),
            Event::Moved { observer, seen, .. } => ("moved", observer, seen),
            Event::Changed { observer, seen, .. } => ("changed", observer, seen),
            Event::Left { observer, seen, .. } => ("left", observer, seen),
            Event::Adopted { seen, from, .. } => {
                self.insert(seen.entity, &seen.name);
                let mut line = self.meet(world, seen);
                (line["event"], line["from"]) =
                    ("adopted".into(), json!(from.map(|it| it.to_string())));
                return Some(line);
            }
            Event::Yielded { entity, .. } => {
                return Some(json!({ "event": "yielded", "entity": self.forget(*entity)? }));
            }
            Event::Detached { entity, .. } => {
                return Some(json!({ "event": "detached", "entity": self.name(*entity)? }));
            }
            _ => return None,
        };
        let mut line = self.meet(world, seen);
        (line["event"], line["observer"]) = (kind.into(), self.name(*observer)?.into());
        if matches!(event, Event::Moved { .. } | Event::Left { .. }) {
            line.as_object_mut()?.remove("state");
        }
        Some(line)
    }

    fn insert(&mut self, entity: Entity, name: &str) {
        self.by_name.insert(name.into(), entity);
        self.names.insert(entity, name.into());
    }
}
