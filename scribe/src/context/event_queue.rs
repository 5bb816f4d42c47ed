//! The events that wait for the program.

use std::collections::VecDeque;

use palmier_overlay::Time;

use crate::{Event, FeedEvent};

/// Past this many bytes of unread events, further ones are dropped.
const MAX_BYTES: usize = 64 * 1024 * 1024;
/// What an event costs beside its data.
const ENTRY: usize = 256;

#[derive(Default)]
pub(crate) struct EventQueue {
    events: VecDeque<Event>,
    bytes: usize,
    /// When it was last empty.
    since: Time,
}

fn cost(event: &Event) -> usize {
    match event {
        Event::Message { data, .. }
        | Event::Undelivered { data, .. }
        | Event::Feed { event: FeedEvent::Changed { value: data, .. }, .. }
        | Event::Feed { event: FeedEvent::Wanted { name: data, .. }, .. } => ENTRY + data.len(),
        _ => ENTRY,
    }
}

impl EventQueue {
    pub(crate) fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// Returns false if there is no room. What one moment brings always fits, so that a layer above
    /// which reads after every call loses nothing.
    pub(crate) fn push(&mut self, event: Event, now: Time) -> bool {
        if self.events.is_empty() {
            self.since = now;
        }
        let room = self.bytes < MAX_BYTES || self.since == now;
        if room || self.events.back() != Some(&Event::Lagged) {
            let event = if room { event } else { Event::Lagged };
            self.bytes += cost(&event);
            self.events.push_back(event);
        }
        room
    }

    pub(crate) fn pop(&mut self) -> Option<Event> {
        self.events.pop_front().inspect(|event| self.bytes -= cost(event))
    }
}
