//! Keeping a peer's messages and events behind the entity that may have caused them.
//!
//! An entity comes on its owner's stream, and they come other ways, which may be quicker. So each
//! names its sender's newest entity, and waits here until that is in view.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use glam::DVec3;
use palmier_overlay::{Id, Map, Time};
use palmier_proto::interest as wire;
use prost::Message;

use super::{Entity, Event};
use crate::Layer;

/// The longest that anything waits for its cause.
const PATIENCE: Duration = Duration::from_secs(2);
/// The most that waits from one peer, and the most peers that are waited for.
const MAX_HELD: usize = 1024;
const MAX_SENDERS: usize = 1024;
/// Begins a group's message that names a cause. No MessagePack or UTF-8 begins so.
const MARK: u8 = 0xc1;

/// A peer's newest entity, at the time of something that it has sent.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Cause {
    pub(crate) entity: Entity,
    pub(crate) generation: u64,
    pub(crate) position: DVec3,
    pub(crate) layer: Layer,
}

enum Held {
    /// With when it was first asked about.
    Cause(Cause, Option<Time>),
    Event(Event),
}

#[derive(Default)]
pub(super) struct Order(Map<Id, VecDeque<Held>>);

impl Cause {
    pub(crate) fn from_wire(
        wire::Cause { entity, generation, x, y, z, layer }: wire::Cause,
    ) -> Self {
        let position = [x, y, z].map(f64::from).into();
        Self { entity: Entity(entity), generation, position, layer: Layer(layer) }
    }

    pub(crate) fn to_wire(self) -> wire::Cause {
        let [x, y, z] = self.position.round().as_ivec3().into();
        wire::Cause {
            entity: self.entity.0,
            generation: self.generation,
            x,
            y,
            z,
            layer: self.layer.0,
        }
    }

    /// A group's message with its cause. Most have none, and stay as they are.
    pub(crate) fn wrap(cause: Option<Self>, data: Bytes) -> Bytes {
        if cause.is_none() && data.first() != Some(&MARK) {
            return data;
        }
        let cause = cause.map(Self::to_wire).unwrap_or_default().encode_length_delimited_to_vec();
        [&[MARK][..], &cause, &data].concat().into()
    }

    /// The cause of a group's message, and the rest of it.
    pub(crate) fn unwrap(data: &[u8]) -> (Option<Self>, &[u8]) {
        let Some(mut rest) = data.strip_prefix(&[MARK]) else { return (None, data) };
        match wire::Cause::decode_length_delimited(&mut rest) {
            Ok(cause) => ((cause.entity != 0).then(|| Self::from_wire(cause)), rest),
            Err(_) => (None, data),
        }
    }
}

fn sender(event: &Event) -> Option<Id> {
    match event {
        Event::Direct { from, .. } | Event::Told { from, .. } => Some(*from),
        Event::Message { from, .. } | Event::Gap { from, .. } => Some(*from),
        Event::Heard { occurrence, .. } => Some(occurrence.from),
        Event::Asked { request } => Some(request.from),
        _ => None,
    }
}

impl Order {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn expect(&mut self, from: Id, cause: Cause) {
        if self.0.len() < MAX_SENDERS || self.0.contains_key(&from) {
            self.0.entry(from).or_default().push_back(Held::Cause(cause, None));
        }
    }

    /// Gives the event back unless it must wait.
    pub(super) fn hold(&mut self, event: Event) -> Option<Event> {
        let queue = (!self.is_empty()).then(|| self.0.get_mut(&sender(&event)?)).flatten();
        let Some(queue) = queue else { return Some(event) };
        queue.push_back(Held::Event(event));
        None
    }

    pub(super) fn retain(&mut self, mut keeps: impl FnMut(&Event) -> bool) {
        for queue in self.0.values_mut() {
            queue.retain(|held| if let Held::Event(event) = held { keeps(event) } else { true });
        }
    }

    /// Takes the events that need wait no longer. `awaits` says whether a peer's entity is still to
    /// come, and is told whether that is asked for the first time.
    pub(super) fn release(
        &mut self,
        now: Time,
        mut awaits: impl FnMut(Id, Cause, bool) -> bool,
    ) -> Vec<Event> {
        let mut released = Vec::new();
        self.0.retain(|&from, queue| {
            let full = queue.len() >= MAX_HELD;
            let new =
                queue.iter_mut().rev().take_while(|it| !matches!(it, Held::Cause(_, Some(_))));
            for held in new {
                if let Held::Cause(cause, asked) = held {
                    *asked = Some(if awaits(from, *cause, true) { now } else { Time::ZERO });
                }
            }
            let mut waits = |held: &mut Held| match *held {
                Held::Cause(cause, Some(asked)) if asked != Time::ZERO => {
                    !full && now < asked + PATIENCE && awaits(from, cause, false)
                }
                _ => false,
            };
            while let Some(held) = queue.pop_front_if(|held| !waits(held)) {
                if let Held::Event(event) = held {
                    released.push(event);
                }
            }
            !queue.is_empty()
        });
        released
    }
}
