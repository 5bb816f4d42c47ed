//! What a peer remembers of recent events: which it has had, and those that may yet be wanted.
//!
//! Every peer on an event's way holds it for a while. When a neighbour is new or wants more, it gets
//! what it has missed. So nothing is lost while a wish is on its way, or while a tree is mended.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use palmier_overlay::{Id, Map, Time};
use palmier_proto::events::Way;
use smallvec::SmallVec;

use super::raised::Raised;

/// How long an event is held, and how far back a listener catches up.
pub(super) const MEMORY: Duration = Duration::from_secs(10);
/// How far another peer's clock may be ahead.
pub(super) const SKEW: Duration = Duration::from_secs(2);
/// The most events that are remembered, and the most of one author. One that passes several zones
/// or cells here counts for each.
const MAX_SEEN: usize = 1 << 20;
const MAX_OF_AUTHOR: usize = 1 << 17;
/// The most bytes of events that a peer holds. Further ones are passed on, but only at once.
const MAX_HELD: usize = 128 * 1024 * 1024;
/// The most bytes of events that a peer raises while they are held, each with about 500 more.
const MAX_RAISED: usize = 16 * 1024 * 1024;

#[derive(Default)]
pub(super) struct Memory {
    seen: Map<(Id, u64), ()>,
    order: VecDeque<(Time, (Id, u64))>,
    authors: Map<Id, usize>,
    /// No less than all of this peer's [`Recent`] hold.
    pub(super) held: usize,
    /// Since when events may have been missed, until the game is told.
    pub(super) missed: Option<Time>,
}

impl Memory {
    pub(super) fn miss(&mut self, since: Time) {
        self.missed = Some(self.missed.map_or(since, |earlier| earlier.min(since)));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.order.is_empty() && self.missed.is_none()
    }

    pub(super) fn has(&self, author: Id, number: u64) -> bool {
        self.seen.contains_key(&(author, number))
    }

    /// Returns false at a limit.
    pub(super) fn add(&mut self, now: Time, author: Id, number: u64) -> bool {
        if self.order.len() >= MAX_SEEN {
            return false;
        }
        let count = self.authors.entry(author).or_default();
        let room = *count < MAX_OF_AUTHOR;
        if room {
            *count += 1;
            self.seen.insert((author, number), ());
            self.order.push_back((now, (author, number)));
        }
        room
    }

    /// Forgets the events that would by now be refused for their age.
    pub(super) fn tend(&mut self, now: Time) {
        while let Some((_, key)) = self.order.pop_front_if(|(had, _)| *had + MEMORY + SKEW < now) {
            self.seen.swap_remove(&key);
            match self.authors.get_mut(&key.0) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = self.authors.swap_remove(&key.0),
            }
        }
    }
}

/// Limits what this peer raises, since others must hold it.
#[derive(Default)]
pub(super) struct Allowance {
    /// The time and the size of each recent event, and the sum of those sizes.
    spent: VecDeque<(Time, usize)>,
    bytes: usize,
}

impl Allowance {
    pub(super) fn has_room(&mut self, now: Time) -> bool {
        while let Some((_, size)) = self.spent.pop_front_if(|(time, _)| *time + MEMORY < now) {
            self.bytes -= size;
        }
        self.bytes < MAX_RAISED
    }

    pub(super) fn spend(&mut self, raised: &Raised) {
        self.bytes += raised.size();
        self.spent.push_back((raised.event.time, raised.size()));
    }

    pub(super) fn last_used(&self) -> Option<Time> {
        self.spent.back().map(|&(time, _)| time)
    }
}

pub(super) struct Held {
    pub(super) raised: Arc<Raised>,
    pub(super) way: Way,
    /// The marks of the neighbours that have it.
    pub(super) sent: SmallVec<[u32; 4]>,
    arrived: Time,
}

impl Held {
    pub(super) fn new(now: Time, raised: Arc<Raised>, way: Way) -> Self {
        Self { raised, way, sent: SmallVec::new(), arrived: now }
    }
}

/// The events that one zone or cell holds.
#[derive(Default)]
pub(super) struct Recent {
    events: VecDeque<Held>,
    pub(super) bytes: usize,
}

impl Recent {
    pub(super) fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub(super) fn push(&mut self, memory: &mut Memory, held: Held) {
        if memory.held < MAX_HELD {
            memory.held += held.raised.size();
            self.bytes += held.raised.size();
            self.events.push_back(held);
        }
    }

    /// Those that were raised at `since` or later and are still of use, the oldest first.
    pub(super) fn since(&mut self, since: Time, now: Time) -> impl Iterator<Item = &mut Held> {
        let first = self.events.partition_point(|held| held.arrived + SKEW < since);
        self.events.range_mut(first..).filter(move |held| {
            let event = &held.raised.event;
            since <= event.time && !event.is_overdue(now)
        })
    }

    pub(super) fn tend(&mut self, now: Time) {
        while let Some(held) = self.events.pop_front_if(|held| held.arrived + MEMORY < now) {
            self.bytes -= held.raised.size();
        }
    }
}
