//! Raising single events.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use serde::Serialize;

use super::check_joined;
use crate::{
    Entity, Error, Occurrence, Shape, Topic, World,
    events::{raised, zones::lineage},
    protocol::encode_event,
};

/// Describes an event. [`World::raise`] makes one, and [`Raise::send`] ends it.
///
/// It needs a scope: a zone, an area, or [`Raise::everywhere`].
#[must_use = "nothing is raised until `send` is called"]
pub struct Raise<'a> {
    world: &'a World,
    topic: Arc<str>,
    data: Result<Bytes, Error>,
    raiser: Option<Entity>,
    zones: Vec<String>,
    area: Vec<Shape>,
    everywhere: bool,
    lifetime: Option<Duration>,
}

impl Raise<'_> {
    /// Raises it in the zones that one of this peer's entities has joined.
    pub fn by(self, entity: Entity) -> Self {
        Self { raiser: Some(entity), ..self }
    }

    /// Aims it at one more zone, and at those within it. This peer need not be there.
    pub fn zone(mut self, zone: &str) -> Self {
        self.zones.push(zone.into());
        self
    }

    /// Gives it one more shape of its area of effect. It then reaches only the listeners whose
    /// interest meets one, however far away they are.
    pub fn area(mut self, shape: Shape) -> Self {
        self.area.push(shape);
        self
    }

    /// Aims it at the whole world, which holds every zone. An area still narrows it.
    pub fn everywhere(self) -> Self {
        Self { everywhere: true, ..self }
    }

    /// Has it dropped wherever it is still on its way, or waits for a game, after this long.
    pub fn deadline(self, lifetime: Duration) -> Self {
        Self { lifetime: Some(lifetime), ..self }
    }

    /// Raises it. It fails with [`Error::NotJoined`] until this peer is in the world, with
    /// [`Error::NoScope`] if it has no scope, and with [`Error::Busy`] after 16 MiB of events
    /// in 10 s.
    pub fn send(self) -> Result<(), Error> {
        let Self { world, topic, data, raiser, mut zones, area, everywhere, lifetime } = self;
        world.events(|events, cx| {
            check_joined(cx)?;
            if let Some(entity) = raiser {
                cx.tiers.own(entity).ok_or(Error::NoSuchEntity)?;
                zones.extend(events.listeners.memberships.joined(entity).map(|it| it.to_string()));
            }
            let (from, time) = (cx.me(), cx.clock());
            let deadline = lifetime.map(|lifetime| time + lifetime);
            let mut event =
                Occurrence { topic, from, time, deadline, zones, area, step: None, data: data? };
            raised::check(&event)?;
            if event.zones.is_empty() && event.area.is_empty() && !everywhere {
                return Err(Error::NoScope);
            }
            event.zones = if everywhere { Vec::new() } else { outermost(event.zones) };
            events.raise(cx, event)
        })
    }
}

/// An event for a zone reaches those within it anyway.
fn outermost(mut zones: Vec<String>) -> Vec<String> {
    zones.sort_unstable();
    zones.into_iter().fold(Vec::new(), |mut kept, zone| {
        let covered = lineage(&zone).any(|outer| kept.iter().any(|it: &String| it == outer));
        kept.extend((!covered).then_some(zone));
        kept
    })
}

impl World {
    /// Describes an event. Whoever [listens](World::listen) gets it once, this peer's own listeners
    /// too, and the raiser never learns who that is. One that cannot be got on its way comes back in
    /// [`Event::Unheard`](crate::Event::Unheard).
    pub fn raise<T: Serialize>(&self, topic: &Topic<T>, data: &T) -> Raise<'_> {
        let (topic, data, (zones, area)) =
            (topic.name.clone(), encode_event(data), Default::default());
        Raise {
            world: self,
            topic,
            data,
            raiser: None,
            zones,
            area,
            everywhere: false,
            lifetime: None,
        }
    }
}
