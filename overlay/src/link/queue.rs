//! What waits to be sent on one link, most urgent first.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;

use crate::{Class, Counters, MAX_DIRECT, Parcel, Time, basics::Lane};

/// Past this many reliable bytes the peer is too far behind, and the link is closed.
const MAX_RELIABLE: usize = MAX_DIRECT + 8 * 1024 * 1024;
/// Past this many ordinary bytes the oldest are dropped.
const MAX_ORDINARY: usize = 4 * 1024 * 1024;
/// What an entry costs beside its frame, so that tiny frames are bounded too.
const ENTRY: usize = 64;
/// An ordinary message that has waited this long is not sent.
const STALE: Duration = Duration::from_secs(2);
/// A longer backlog than this is a bulk transfer, which datagrams would only lose.
const BULK: usize = 32 * 1024;
const MAX_PROBES: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Probe,
    Upkeep,
    Reliable,
    Ordinary,
}

struct Entry {
    frame: Bytes,
    rank: Rank,
    slot: u64,
    queued: Time,
}

/// Most links are idle most of the time, so an empty queue is one word.
#[derive(Default)]
pub(super) struct Queue(Option<Box<Backlog>>);

#[derive(Default)]
struct Backlog {
    entries: VecDeque<Entry>,
    reliable_bytes: u32,
    ordinary_bytes: u32,
    /// Whether the last flush left something behind. Until one does, nothing counts as waiting.
    backed_up: bool,
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.0.as_ref().is_none_or(|backlog| backlog.entries.is_empty())
    }

    pub(super) fn is_backed_up(&self) -> bool {
        self.0.as_ref().is_some_and(|backlog| backlog.backed_up && backlog.reliable_bytes > 0)
    }

    pub(super) fn note_flush(&mut self) {
        match &mut self.0 {
            Some(backlog) if !backlog.entries.is_empty() => backlog.backed_up = true,
            _ => self.0 = None,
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
        let backlog = self.0.get_or_insert_default();
        let (rank, slot) = match class {
            Class::Upkeep => (Rank::Upkeep, 0),
            Class::Reliable => (Rank::Reliable, 0),
            Class::Ordinary { slot } => (Rank::Ordinary, slot),
        };
        let entry = Entry { frame: parcel.0.clone(), rank, slot, queued: now };
        let older = (slot != 0 && backlog.backed_up)
            .then(|| backlog.entries.iter().rposition(|old| old.slot == slot));
        match older.flatten() {
            // It takes the older one's place in line, or a busy slot would never be sent.
            Some(index) => {
                counters.replaced += 1;
                backlog.remove(index);
                backlog.insert(index, entry);
            }
            None => backlog.insert(backlog.end_of(rank), entry),
        }
        while backlog.ordinary_bytes as usize > MAX_ORDINARY {
            counters.dropped += 1;
            backlog.remove(backlog.end_of(Rank::Reliable));
        }
        backlog.reliable_bytes as usize <= MAX_RELIABLE
    }

    pub(super) fn push_probe(&mut self, parcel: Parcel) {
        let backlog = self.0.get_or_insert_default();
        let index = backlog.end_of(Rank::Probe);
        if index < MAX_PROBES {
            let entry = Entry { frame: parcel.0, rank: Rank::Probe, slot: 0, queued: Time::ZERO };
            backlog.insert(index, entry);
        }
    }

    /// Drops what has gone stale at the front, and says how the next packet should travel.
    pub(super) fn next(
        &mut self,
        datagram_size: usize,
        now: Time,
        counters: &mut Counters,
    ) -> Option<(Rank, Lane)> {
        let backlog = self.0.as_mut()?;
        while backlog.entries.front().is_some_and(|entry| entry.is_stale(now)) {
            counters.dropped += 1;
            backlog.remove(0);
        }
        let entry = backlog.entries.front()?;
        Some((entry.rank, backlog.lane(entry, datagram_size)))
    }

    /// Takes as many frames as share a packet of `limit` bytes, down to the rank `least`. Returns
    /// the packet and their number.
    pub(super) fn take(
        &mut self,
        lane: Lane,
        least: Rank,
        limit: usize,
        datagram_size: usize,
    ) -> (Bytes, usize) {
        let Some(backlog) = &mut self.0 else { return (Bytes::new(), 0) };
        let (mut count, mut size) = (0, 0);
        for entry in &backlog.entries {
            let fits = size + entry.frame.len() <= limit && entry.rank <= least;
            if count > 0 && !(fits && backlog.lane(entry, datagram_size) == lane) {
                break;
            }
            (count, size) = (count + 1, size + entry.frame.len());
        }
        if count == 1 {
            return (backlog.remove(0), 1);
        }
        let mut packet = Vec::with_capacity(size);
        (0..count).for_each(|_| packet.extend_from_slice(&backlog.remove(0)));
        (packet.into(), count)
    }
}

impl Backlog {
    fn lane(&self, entry: &Entry, datagram_size: usize) -> Lane {
        let unreliable = match entry.rank {
            Rank::Probe => true,
            Rank::Ordinary => entry.slot != 0 || self.ordinary_bytes as usize <= BULK,
            Rank::Upkeep | Rank::Reliable => false,
        };
        if unreliable && entry.frame.len() <= datagram_size { Lane::Datagram } else { Lane::Stream }
    }

    fn end_of(&self, rank: Rank) -> usize {
        self.entries.partition_point(|entry| entry.rank <= rank)
    }

    fn insert(&mut self, index: usize, entry: Entry) {
        *self.bytes(entry.rank) += entry.cost();
        self.entries.insert(index, entry);
    }

    fn remove(&mut self, index: usize) -> Bytes {
        let Some(entry) = self.entries.remove(index) else { return Bytes::new() };
        *self.bytes(entry.rank) -= entry.cost();
        entry.frame
    }

    fn bytes(&mut self, rank: Rank) -> &mut u32 {
        if rank == Rank::Ordinary { &mut self.ordinary_bytes } else { &mut self.reliable_bytes }
    }
}

impl Entry {
    fn cost(&self) -> u32 {
        (self.frame.len() + ENTRY) as u32
    }

    fn is_stale(&self, now: Time) -> bool {
        self.rank == Rank::Ordinary && self.queued + STALE <= now
    }
}
