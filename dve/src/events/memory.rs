//! What a peer remembers of recent events: which it has had, and those that may yet be wanted.
//!
//! Every peer on an event's way holds it for a while. When a neighbour is new or wants more, it
//! gets what it has missed. So nothing is lost while a filter is on its way or a tree is repaired.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use palmier_overlay::{Duplicates, Id, SharedTime, Shares, Time};
use palmier_proto::events::Way;
use rand::RngExt;
use smallvec::SmallVec;

use super::{Context, raised::Raised};
use crate::Occurrence;

/// How long an event is held, and how far back a listener catches up.
pub(super) const MEMORY: Duration = Duration::from_secs(10);
/// How far another peer's clock may be ahead.
pub(super) const SKEW: Duration = Duration::from_secs(2);
/// The most series of events that are remembered, and the most of one author. An author's events
/// are a series at each zone or cell that they pass here, and so are a continuous event's steps.
const MAX_SERIES: usize = 1 << 18;
const MAX_OF_AUTHOR: usize = 1 << 15;
/// The most gaps in a series: as many as an author can raise while they are held.
const MAX_HOLES: usize = 16_384;
/// The most bytes of events that a peer holds. Further ones are passed on, but only at once.
const MAX_HELD: usize = 128 * 1024 * 1024;

#[derive(Default)]
pub(super) struct Memory {
    seen: Duplicates<(Id, u64), { MEMORY.as_secs() + SKEW.as_secs() }, MAX_HOLES>,
    shares: Shares<MAX_OF_AUTHOR>,
    /// No less than all of this peer's [`Recent`] hold.
    pub(super) held: usize,
    /// An event that has just come too late, until the listeners are asked whether it is a loss.
    pub(super) late: Option<Occurrence>,
    /// Since when events may have been missed, until the game is told.
    pub(super) missed: Option<SharedTime>,
}

impl Memory {
    pub(super) fn miss(&mut self, since: SharedTime) {
        self.missed = Some(self.missed.map_or(since, |earlier| earlier.min(since)));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.seen.senders().len() == 0 && self.missed.is_none()
    }

    pub(super) fn has(&self, series: (Id, u64), number: u64) -> bool {
        self.seen.contains(&series, number)
    }

    /// Forgets the events that would by now be refused for their age.
    pub(super) fn tend(&mut self, now: SharedTime) {
        self.seen.sweep(moment(now));
    }
}

/// The filter goes by the shared clock here, since that decides when an event is too old.
fn moment(clock: SharedTime) -> Time {
    Time::from_micros(clock.as_micros())
}

/// Whether a number of an author's series is new. It is remembered, unless too many are.
pub(super) fn is_new(cx: &mut Context, series: (Id, u64), number: u64) -> bool {
    let (now, Memory { seen, shares, .. }) = (moment(cx.clock()), &mut *cx.shared.memory);
    let room = seen.window(&series).is_some()
        || seen.senders().len() < MAX_SERIES
            && shares.take(now, series.0, 1, || seen.senders().map(|it| (it.0, 1)));
    cx.admits(room) && cx.shared.memory.seen.admit(now, series, number, 0)
}

/// Marks the held events that a neighbour has. It is not 0, and no other neighbour has it.
pub(super) fn mark(cx: &mut Context) -> u32 {
    cx.overlay.random().random_range(1..=u32::MAX)
}

pub(super) struct Held {
    pub(super) raised: Arc<Raised>,
    pub(super) way: Way,
    /// The marks of the neighbours that have it.
    pub(super) sent: SmallVec<[u32; 4]>,
    arrived: SharedTime,
}

impl Held {
    pub(super) fn new(now: SharedTime, raised: Arc<Raised>, way: Way) -> Self {
        Self { raised, way, sent: SmallVec::new(), arrived: now }
    }
}

/// The events that one zone or cell holds.
#[derive(Default)]
pub(crate) struct Recent {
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
    pub(super) fn since(
        &mut self,
        since: SharedTime,
        now: SharedTime,
    ) -> impl Iterator<Item = &mut Held> {
        let first = self.events.partition_point(|held| held.arrived + SKEW < since);
        self.events.range_mut(first..).filter(move |held| {
            let event = &held.raised.event;
            since <= event.time && !event.is_overdue(now)
        })
    }

    pub(super) fn tend(&mut self, now: SharedTime) {
        while let Some(held) = self.events.pop_front_if(|held| held.arrived + MEMORY < now) {
            self.bytes -= held.raised.size();
        }
    }
}
