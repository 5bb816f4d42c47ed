//! What waits to be sent on one link, most urgent first.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;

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
const MAX_PROBES: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    Probe,
    Upkeep,
    Reliable,
    Ordinary,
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
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// About what it would put on the wire.
    pub(super) fn size(&self) -> usize {
        (self.reliable_bytes + self.ordinary_bytes) as usize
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
        let (priority, slot) = match class {
            Class::Upkeep => (Priority::Upkeep, 0),
            Class::Reliable => (Priority::Reliable, 0),
            Class::Ordinary { slot } => (Priority::Ordinary, slot),
        };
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

    /// Drops what has gone stale at the front, and says how the next packet should travel.
    pub(super) fn next(
        &mut self,
        datagram_size: usize,
        now: Time,
        counters: &mut Counters,
    ) -> Option<(Priority, Lane)> {
        let is_stale =
            |entry: &Entry| entry.priority == Priority::Ordinary && entry.queued + STALE <= now;
        while self.entries.front().is_some_and(is_stale) {
            counters.dropped += 1;
            self.remove(0);
        }
        self.entries.front().map(|entry| (entry.priority, self.lane(entry, datagram_size)))
    }

    /// Takes as many frames as share a packet of `limit` bytes, down to the priority `lowest`.
    /// Returns the packet and their number.
    pub(super) fn take(
        &mut self,
        lane: Lane,
        lowest: Priority,
        limit: usize,
        datagram_size: usize,
    ) -> (Bytes, usize) {
        let (mut count, mut size) = (0, 0);
        for entry in &self.entries {
            let fits = size + entry.frame.len() <= limit && entry.priority <= lowest;
            if count > 0 && !(fits && self.lane(entry, datagram_size) == lane) {
                break;
            }
            count += 1;
            size += entry.frame.len();
        }
        if count == 1 {
            return (self.remove(0), 1);
        }
        let mut packet = Vec::with_capacity(size);
        (0..count).for_each(|_| packet.extend_from_slice(&self.remove(0)));
        (packet.into(), count)
    }

    fn lane(&self, entry: &Entry, datagram_size: usize) -> Lane {
        let unreliable = match entry.priority {
            Priority::Probe => true,
            Priority::Ordinary => entry.slot != 0 || self.ordinary_bytes as usize <= BULK,
            Priority::Upkeep | Priority::Reliable => false,
        };
        if unreliable && entry.frame.len() <= datagram_size { Lane::Datagram } else { Lane::Stream }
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
