//! The events of `--stdio`, whose data is JSON, and their listeners, which go by their names.

use std::{collections::BTreeMap, time::Duration};

use palmier::{Entity, Event, Listener, Raise, Topic, World, limits::MAX_NAME};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    area, condition,
    entities::Entities,
    request::{Failure, shallow},
};

/// The arguments of `raise`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Raising {
    topic: String,
    fields: Value,
    entity: Option<String>,
    zones: Option<Vec<String>>,
    area: Option<Vec<Value>>,
    layer: Option<String>,
    everywhere: Option<bool>,
    deadline_ms: Option<u64>,
}

impl Raising {
    pub(super) fn prepare<'a>(
        &self,
        world: &'a World,
        entities: &Entities,
    ) -> Result<Raise<'a>, Failure> {
        let mut raise = world.raise(&Topic::new(&self.topic), shallow("fields", &self.fields)?);
        raise = self.layer.iter().fold(raise, Raise::layer);
        if let Some(name) = &self.entity {
            raise = raise.by(entities.named(name)?);
        }
        if self.everywhere == Some(true) {
            raise = raise.everywhere();
        }
        for zone in items("zones", self.zones.as_deref())? {
            raise = raise.zone(zone);
        }
        for (index, shape) in items("area", self.area.as_deref())?.iter().enumerate() {
            let bad = |error| Failure::bad_request(format!("bad `area[{index}]`: {error}"));
            raise = raise.area(area::parse(shape).map_err(bad)?);
        }
        Ok(self.deadline_ms.map(Duration::from_millis).into_iter().fold(raise, Raise::deadline))
    }
}

/// A list that came out empty must not send an event to the whole world.
fn items<'a, T>(name: &str, list: Option<&'a [T]>) -> Result<&'a [T], Failure> {
    match list {
        Some([]) => {
            Err(Failure::bad_request(format!("`{name}` is empty; fill it or leave it out")))
        }
        list => Ok(list.unwrap_or_default()),
    }
}

#[derive(Default)]
pub(super) struct Listeners {
    by_name: BTreeMap<String, (Listener, Entity)>,
    names: BTreeMap<Listener, String>,
}

impl Listeners {
    pub(super) fn listen(
        &mut self,
        world: &World,
        name: &str,
        entity: Entity,
        topic: &str,
        when: Option<&Value>,
    ) -> Result<(), Failure> {
        if !(1..=MAX_NAME).contains(&name.len()) {
            return Err(Failure::bad_request(format!("`listener` must be 1 to {MAX_NAME} bytes")));
        } else if self.by_name.contains_key(name) {
            return Err(Failure::bad_request("this peer already has a listener with that name"));
        }
        let mut listen = world.listen(entity, &Topic::<Value>::new(topic));
        if let Some(when) = when {
            let bad = |error| Failure::bad_request(format!("bad `when`: {error}"));
            listen = listen.when(condition::parse(when).map_err(bad)?);
        }
        let listener = listen.start()?;
        self.by_name.insert(name.into(), (listener, entity));
        self.names.insert(listener, name.into());
        Ok(())
    }

    pub(super) fn unlisten(&mut self, world: &World, name: &str) -> Result<(), Failure> {
        let unknown = || Failure::unknown(format!("this peer has no listener named {name:?}"));
        let (listener, _) = self.by_name.remove(name).ok_or_else(unknown)?;
        self.names.remove(&listener);
        world.unlisten(listener);
        Ok(())
    }

    /// Frees the names of the listeners that end with an entity.
    pub(super) fn forget(&mut self, entity: Entity) {
        for (_, (listener, _)) in self.by_name.extract_if(.., |_, (_, of)| *of == entity) {
            self.names.remove(&listener);
        }
    }

    /// The line for what a listener has heard, unless it has ended since.
    pub(super) fn describe(&self, event: &Event, entities: &Entities) -> Option<Value> {
        let Event::Heard { listener, entity, occurrence: event, .. } = event else { return None };
        Some(json!({
            "event": "heard", "listener": self.names.get(listener)?,
            "entity": entities.name(*entity)?, "topic": *event.topic,
            "from": event.from.to_string(), "fields": Topic::<Value>::new(&event.topic).read(event),
            "zones": event.zones, "area": area::describe(&event.area),
        }))
    }
}
