//! The events that wait for the game, and what gives way when it does not read them.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use palmier_overlay::{Id, Map};

use crate::{Entity, Event, Object, Outcome};

/// Past this many bytes of waiting events, messages are dropped.
const MAX_BYTES: usize = 32 * 1024 * 1024;
/// What an event costs beside its data.
const ENTRY: usize = 256;
/// The latest news of so many subjects is kept beyond that. Peers come and go without end, so news of
/// further peers is dropped.
const MAX_SUBJECTS: usize = 262_144;

/// What an event is about, where only the latest news of it matters.
#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Avatar(Arc<str>, Id),
    Object(Arc<str>, String),
    Gap(Arc<str>, Id),
    /// An observer, and an entity that has entered or left its view.
    View(Entity, Entity),
}

#[derive(Default)]
pub(crate) struct Inbox {
    events: VecDeque<Event>,
    bytes: usize,
    /// While the inbox is full: the latest news of each subject, which follows once there is room.
    overflow: Map<Subject, Event>,
    pub(crate) dropped: u64,
    closed: bool,
}

fn cost(event: &Event) -> usize {
    ENTRY
        + match event {
            Event::Message { data, .. } | Event::Direct { data, .. } => data.len(),
            Event::Told { data, .. } | Event::Undelivered { data, .. } => data.len(),
            Event::Heard { occurrence, .. } | Event::Unheard { occurrence } => occurrence.size(),
            Event::UnknownFormula { formula, .. } => formula.len(),
            Event::Done { result: Ok(Outcome::ZoneMembers { members }), .. } => {
                ENTRY * members.len()
            }
            Event::Routed { data, .. } | Event::Arrived { avatar: data, .. } => data.len(),
            Event::Object { object: Object { value, .. }, .. }
            | Event::Done { result: Ok(Outcome::Read { value, .. }), .. } => {
                value.as_ref().map_or(0, |value| value.len())
            }
            Event::Conflict { object, lost, .. } => {
                object.value.iter().chain(lost).map(Bytes::len).sum()
            }
            Event::Entered { seen, .. }
            | Event::Adopted { seen, .. }
            | Event::Moved { seen, .. }
            | Event::Changed { seen, .. }
            | Event::Left { seen, .. } => {
                ENTRY + size_of_val(&seen.values[..]) + seen.state.as_ref().map_or(0, Bytes::len)
            }
            _ => 0,
        }
}

impl Inbox {
    pub(crate) fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// The game is gone, and will read nothing more.
    pub(crate) fn close(&mut self) {
        self.closed = true;
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed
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
            Event::Message { .. }
            | Event::Direct { .. }
            | Event::Told { .. }
            | Event::Heard { .. }
            | Event::UnknownFormula { .. }
            | Event::Routed { .. }
            | Event::Moved { .. }
            | Event::Changed { .. } => {
                self.dropped += 1;
                return;
            }
            Event::Arrived { group, peer, .. } | Event::Departed { group, peer } => {
                Subject::Avatar(group.clone(), *peer)
            }
            Event::Object { group, object } => Subject::Object(group.clone(), object.name.clone()),
            Event::Gap { group, from } => Subject::Gap(group.clone(), *from),
            Event::Entered { observer, seen } | Event::Left { observer, seen } => {
                let subject = Subject::View(*observer, seen.entity);
                // The two take turns, so one that is still waiting is undone by this one.
                if self.overflow.swap_remove(&subject).is_some() {
                    self.dropped += 2;
                    return;
                }
                subject
            }
            Event::Stopped => {
                self.catch_up();
                return self.append(event);
            }
            _ => return self.append(event),
        };
        let crowded = self.overflow.len() >= MAX_SUBJECTS
            && matches!(subject, Subject::Avatar(..) | Subject::Gap(..))
            && !self.overflow.contains_key(&subject);
        self.dropped += u64::from(crowded || self.overflow.insert(subject, event).is_some());
    }

    pub(crate) fn pop(&mut self) -> Option<Event> {
        let Some(event) = self.events.pop_front() else {
            // A burst leaves no room behind, and the allocator's spare block is in cache.
            self.events = VecDeque::new();
            return None;
        };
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peers_that_come_and_go_cannot_grow_an_unread_inbox_for_ever() {
        let (mut inbox, group) = (Inbox::default(), Arc::<str>::from("inn"));
        let room = MAX_BYTES / ENTRY + MAX_SUBJECTS;
        for peer in 0..room as u128 + 10 {
            inbox.push(Event::Departed { group: group.clone(), peer: peer.into() });
        }
        assert_eq!((std::iter::from_fn(|| inbox.pop()).count(), inbox.dropped), (room, 10));
    }
}
