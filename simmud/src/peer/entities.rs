//! The entities of `--stdio`, which go by their names.

use std::{collections::BTreeMap, time::Duration};

use palmier::{Entity, Error, Event, Prediction, Protocol, Rate, World};
use serde_json::{Value, json};

use super::request::Failure;

/// A program cannot ask where things are now, so nothing is predicted and every move is sent. Of
/// those that follow each other faster than this, only the last is.
const RATE: Rate = Rate::new(0.0, Duration::from_millis(20));

pub(super) struct Entities {
    protocol: Protocol<()>,
    by_name: BTreeMap<String, Entity>,
    names: BTreeMap<Entity, String>,
}

impl Entities {
    pub(super) fn new() -> Self {
        let protocol = Protocol::new("stdio").prediction(Prediction::Hold).rates([RATE]);
        Self { protocol, by_name: BTreeMap::new(), names: BTreeMap::new() }
    }

    pub(super) fn spawn(
        &mut self,
        world: &World,
        name: &str,
        position: [f64; 3],
        radius: Option<f64>,
    ) -> Result<(), Error> {
        let spawn = world.spawn(&self.protocol, name, &());
        let entity =
            radius.into_iter().fold(spawn, |spawn, radius| spawn.sees(radius)).at(position)?;
        self.by_name.insert(name.into(), entity);
        self.names.insert(entity, name.into());
        Ok(())
    }

    pub(super) fn named(&self, name: &str) -> Result<Entity, Failure> {
        let unknown = || Failure::unknown(format!("this peer has no entity named {name:?}"));
        self.by_name.get(name).copied().ok_or_else(unknown)
    }

    pub(super) fn name(&self, entity: Entity) -> Option<&str> {
        self.names.get(&entity).map(String::as_str)
    }

    pub(super) fn despawn(&mut self, world: &World, entity: Entity) -> Result<(), Error> {
        self.names.remove(&entity).inspect(|name| _ = self.by_name.remove(name));
        world.despawn(entity)
    }

    /// The line for an event about a view, unless its observer has been despawned since.
    pub(super) fn describe(&self, event: &Event) -> Option<Value> {
        let (kind, observer, entity) = match event {
            Event::Entered { observer, seen, .. } => ("entered", observer, seen),
            Event::Moved { observer, seen, .. } => ("moved", observer, seen),
            Event::Left { observer, seen, .. } => ("left", observer, seen),
            _ => return None,
        };
        Some(json!({
            "event": kind, "observer": self.names.get(observer)?, "from": entity.owner.to_string(),
            "entity": *entity.name, "position": entity.position,
        }))
    }
}
