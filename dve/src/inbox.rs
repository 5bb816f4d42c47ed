//! The events that wait for the game, and what gives way when it does not read them.

use std::{collections::VecDeque, sync::Arc};

use palmier_overlay::{Id, Map};

use crate::{Event, Object, Outcome};

/// Past this many bytes of waiting events, messages are dropped.
const MAX_BYTES: usize = 32 * 1024 * 1024;
/// What an event costs beside its data.
const ENTRY: usize = 256;

/// What an event is about, where only the latest news of it matters.
#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Avatar(Arc<str>, Id),
    Object(Arc<str>, String),
    Gap(Arc<str>, Id),
}

#[derive(Default)]
pub(crate) struct Inbox {
    events: VecDeque<Event>,
    bytes: usize,
    /// While the inbox is full: the latest news of each subject, which follows once there is room.
    overflow: Map<Subject, Event>,
    pub(crate) dropped: u64,
}

fn cost(event: &Event) -> usize {
    ENTRY
        + match event {
            Event::Message { data, .. } | Event::Direct { data, .. } => data.len(),
            Event::Routed { data, .. } | Event::Arrived { avatar: data, .. } => data.len(),
            Event::Object { object: Object { value, .. }, .. }
            | Event::Conflict { object: Object { value, .. }, .. }
            | Event::Done { result: Ok(Outcome::Read { value, .. }), .. } => {
                value.as_ref().map_or(0, |value| value.len())
            }
            _ => 0,
        }
}

impl Inbox {
    pub(crate) fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    /// Whether even answers have piled up, so that no more requests are taken.
    pub(crate) fn is_flooded(&self) -> bool {
        self.bytes >= 2 * MAX_BYTES
    }

    pub(crate) fn push(&mut self, event: Event) {
        if !self.is_full() {
            return self.append(event);
        }
        let subject = match &event {
            Event::Message { .. } | Event::Direct { .. } | Event::Routed { .. } => {
                self.dropped += 1;
                return;
            }
            Event::Arrived { group, peer, .. } | Event::Departed { group, peer } => {
                Subject::Avatar(group.clone(), *peer)
            }
            Event::Object { group, object } => Subject::Object(group.clone(), object.name.clone()),
            Event::Gap { group, from } => Subject::Gap(group.clone(), *from),
            Event::Stopped => {
                self.catch_up();
                return self.append(event);
            }
            _ => return self.append(event),
        };
        self.dropped += u64::from(self.overflow.insert(subject, event).is_some());
    }

    pub(crate) fn pop(&mut self) -> Option<Event> {
        let event = self.events.pop_front()?;
        self.bytes -= cost(&event);
        if !self.overflow.is_empty() && !self.is_full() {
            self.catch_up();
        }
        Some(event)
    }

    fn catch_up(&mut self) {
        std::mem::take(&mut self.overflow).into_values().for_each(|event| self.append(event));
    }

    fn append(&mut self, event: Event) {
        self.bytes += cost(&event);
        self.events.push_back(event);
    }
}
