//! Listening to events.

use std::sync::Arc;

use palmier_overlay::{Map, Time};

use crate::{
    Condition, Entity, Error, Listener, Occurrence, Topic, Verdict, World,
    events::{gate::Gate, listeners::Subscription},
};

/// The most topics of one listener.
const MAX_TOPICS: usize = 256;

/// Describes a listener. [`World::listen`] makes one, and [`Listen::start`] ends it.
#[must_use = "nothing is heard until `start` is called"]
pub struct Listen<'a> {
    world: &'a World,
    entity: Entity,
    topics: Vec<(Arc<str>, Condition)>,
    gate: Option<Box<Gate>>,
}

impl Listen<'_> {
    /// Takes only the events of the last named topic for which this holds. Others are stopped on
    /// their way, or never sent.
    pub fn when(mut self, condition: Condition) -> Self {
        let last = self.topics.pop();
        self.topics.extend(last.map(|(topic, earlier)| (topic, earlier.and(condition))));
        self
    }

    /// Listens to one more topic.
    pub fn and<T>(mut self, topic: &Topic<T>) -> Self {
        self.topics.push((topic.name.clone(), Condition::always()));
        self
    }

    /// Has `judge` decide about each event just before the game would get it. Unlike a
    /// [`Condition`], it can look at the game's own state. Later events pass one that is deferred.
    ///
    /// It runs within [`World::poll`], while the peer is locked, so it must not call the `World`.
    pub fn before(mut self, judge: impl FnMut(&Occurrence) -> Verdict + Send + 'static) -> Self {
        self.gate.get_or_insert_default().before = Some(Box::new(judge));
        self
    }

    /// Shows `judge` each event once the game has handled it, which is when the game polls again.
    /// Its verdict is on all events that wait for this listener. It runs like [`Listen::before`].
    pub fn after(mut self, judge: impl FnMut(&Occurrence) -> Verdict + Send + 'static) -> Self {
        self.gate.get_or_insert_default().after = Some(Box::new(judge));
        self
    }

    /// Starts it. Whatever is raised from this moment on is for it, so there is nothing to wait for.
    pub fn start(self) -> Result<Listener, Error> {
        let Self { world, entity, topics: named, gate } = self;
        Error::check_size("the number of a listener's topics", named.len(), MAX_TOPICS)?;
        let mut topics = Map::default();
        for (topic, condition) in named {
            let condition = topics.swap_remove(&topic).into_iter().fold(condition, Condition::or);
            Error::check_name(&topic).and(condition.check())?;
            topics.insert(topic, condition);
        }
        world.events(|events, cx| {
            let since = if cx.has_joined() { cx.clock() } else { Time::ZERO };
            events.listeners.add(cx, Subscription { entity, topics, gate, since })
        })
    }
}

impl World {
    /// Describes a listener of one of this peer's entities or observers. It gets
    /// [`Event::Heard`](crate::Event::Heard) for the events of `topic` that are raised in the entity's
    /// zones, and for those whose area meets the entity's [`Interest`](crate::Interest).
    ///
    /// It ends when the entity is despawned or handed over.
    pub fn listen<T>(&self, entity: Entity, topic: &Topic<T>) -> Listen<'_> {
        Listen { world: self, entity, topics: Vec::new(), gate: None }.and(topic)
    }

    /// Ends a listener.
    pub fn unlisten(&self, listener: Listener) {
        _ = self.events(|events, _| {
            events.listeners.remove(listener);
            Ok(())
        });
    }
}
