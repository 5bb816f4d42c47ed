//! What waits to be sent on one link, most urgent first.

use std::{collections::VecDeque, ops::RangeInclusive, time::Duration};

use bytes::Bytes;
use palmier_proto::overlay::{Part, frame::Body};

use crate::{Class, Counters, MAX_DIRECT, Parcel, Time, basics::Lane};

/// Past this many reliable bytes the peer is too far behind, and the link is closed.
const MAX_RELIABLE: usize = MAX_DIRECT + 8 * 1024 * 1024;
/// Past this many ordinary bytes the oldest are dropped.
const MAX_ORDINARY: usize = 4 * 1024 * 1024;
/// What an entry costs beside its frame, so that tiny frames are bounded too.
const ENTRY: u32 = 64;
/// An ordinary message that has waited this long is not sent.
const STALE: Duration = Duration::from_secs(2);
/// A longer backlog than this is a bulk transfer, which datagrams would only lose.
const BULK: usize = 32 * 1024;
/// What a part adds to its piece of a frame.
const PART_HEADER: usize = 12;
const MAX_PROBES: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    Probe,
    Upkeep,
    Reliable,
    Ordinary,
}

impl From<Class> for Priority {
    fn from(class: Class) -> Self {
        match class {
            Class::Upkeep => Self::Upkeep,
            Class::Reliable => Self::Reliable,
            Class::Ordinary { .. } => Self::Ordinary,
        }
    }
}

struct Entry {
    frame: Bytes,
    priority: Priority,
    slot: u64,
    queued: Time,
}

#[derive(Default)]
pub(super) struct Queue {
    entries: VecDeque<Entry>,
    reliable_bytes: u32,
    ordinary_bytes: u32,
    /// Whether the last flush left something behind. Until one does, nothing counts as waiting.
    backed_up: bool,
    /// Whether the first reliable entry is only the rest of its frame.
    split: bool,
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// About what it would put on the wire: ahead of its ordinary messages, and for them.
    pub(super) fn sizes(&self) -> [usize; 2] {
        [self.reliable_bytes as usize, self.ordinary_bytes as usize]
    }

    /// Whether it has something that goes ahead of reliable messages.
    pub(super) fn has_urgent(&self) -> bool {
        self.entries.front().is_some_and(|entry| entry.priority < Priority::Reliable)
    }

    pub(super) fn is_backed_up(&self) -> bool {
        self.backed_up && self.reliable_bytes > 0
    }

    /// Most links are idle most of the time, so an empty queue keeps no memory.
    pub(super) fn note_flush(&mut self) {
        self.backed_up = !self.is_empty();
        if self.is_empty() {
            self.entries = VecDeque::new();
        }
    }

    /// Queues a frame. Returns false if reliable frames have overflowed.
    pub(super) fn push(
        &mut self,
        parcel: &Parcel,
        class: Class,
        now: Time,
        counters: &mut Counters,
    ) -> bool {
        let (priority, slot) =
            (class.into(), if let Class::Ordinary { slot } = class { slot } else { 0 });
        let entry = Entry { frame: parcel.0.clone(), priority, slot, queued: now };
        if slot != 0
            && self.backed_up
            && let Some(older) = self.entries.iter().rposition(|old| old.slot == slot)
        {
            // It takes the older one's place in line, or a busy slot would never be sent.
            counters.replaced += 1;
            self.remove(older);
            self.insert(older, entry);
        } else {
            self.insert(self.end_of(priority), entry);
        }
        while self.ordinary_bytes as usize > MAX_ORDINARY {
            counters.dropped += 1;
            self.remove(self.end_of(Priority::Reliable));
        }
        self.reliable_bytes as usize <= MAX_RELIABLE
    }

    pub(super) fn push_probe(&mut self, Parcel(frame): Parcel) {
        let index = self.end_of(Priority::Probe);
        if index < MAX_PROBES {
            let entry = Entry { frame, priority: Priority::Probe, slot: 0, queued: Time::ZERO };
            self.insert(index, entry);
        }
    }

    /// Says how the next packet from the priority `first` on should travel, and drops what has gone
    /// stale there.
    pub(super) fn next(
        &mut self,
        first: Priority,
        datagram_size: usize,
        now: Time,
        counters: &mut Counters,
    ) -> Option<(Priority, Lane)> {
        let is_stale =
            |entry: &Entry| entry.priority == Priority::Ordinary && entry.queued + STALE <= now;
        let start = self.start_of(first);
        while self.entries.get(start).is_some_and(is_stale) {
            counters.dropped += 1;
            self.remove(start);
        }
        self.entries.get(start).map(|entry| (entry.priority, self.lane(entry, datagram_size)))
    }

    /// Takes as many frames of these priorities as share a packet of `limit` bytes, or a part of a
    /// far larger reliable one. Returns the packet and the number of frames.
    pub(super) fn take(
        &mut self,
        lane: Lane,
        priorities: RangeInclusive<Priority>,
        limit: usize,
        datagram_size: usize,
    ) -> (Bytes, usize) {
        let (start, mut count, mut size) = (self.start_of(*priorities.start()), 0, 0);
        for entry in self.entries.range(start..) {
            let in_parts = entry.priority == Priority::Reliable
                && (self.split || entry.frame.len() > 2 * limit);
            if in_parts && count == 0 {
                return (self.take_part(start, limit - PART_HEADER), 1);
            }
            let fits = size + entry.frame.len() <= limit && priorities.contains(&entry.priority);
            if count > 0 && !(fits && !in_parts && self.lane(entry, datagram_size) == lane) {
                break;
            }
            count += 1;
            size += entry.frame.len();
        }
        if count == 1 {
            return (self.remove(start), 1);
        }
        let mut packet = Vec::with_capacity(size);
        (0..count).for_each(|_| packet.extend_from_slice(&self.remove(start)));
        (packet.into(), count)
    }

    fn take_part(&mut self, index: usize, size: usize) -> Bytes {
        let frame = &mut self.entries[index].frame;
        self.split = frame.len() > size;
        let data = if self.split {
            self.reliable_bytes -= size as u32;
            frame.split_to(size)
        } else {
            self.remove(index)
        };
        Parcel::frame(Body::Part(Part { data, last: !self.split })).0
    }

    fn lane(&self, entry: &Entry, datagram_size: usize) -> Lane {
        let unreliable = match entry.priority {
            Priority::Probe => true,
            Priority::Ordinary => entry.slot != 0 || self.ordinary_bytes as usize <= BULK,
            Priority::Upkeep | Priority::Reliable => false,
        };
        if unreliable && entry.frame.len() <= datagram_size { Lane::Datagram } else { Lane::Stream }
    }

    fn start_of(&self, priority: Priority) -> usize {
        self.entries.partition_point(|entry| entry.priority < priority)
    }

    fn end_of(&self, priority: Priority) -> usize {
        self.entries.partition_point(|entry| entry.priority <= priority)
    }

    fn insert(&mut self, index: usize, entry: Entry) {
        *self.bytes(entry.priority) += entry.frame.len() as u32 + ENTRY;
        self.entries.insert(index, entry);
    }

    fn remove(&mut self, index: usize) -> Bytes {
        let Some(entry) = self.entries.remove(index) else { return Bytes::new() };
        *self.bytes(entry.priority) -= entry.frame.len() as u32 + ENTRY;
        entry.frame
    }

    fn bytes(&mut self, priority: Priority) -> &mut u32 {
        if priority == Priority::Ordinary {
            &mut self.ordinary_bytes
        } else {
            &mut self.reliable_bytes
        }
    }
}
