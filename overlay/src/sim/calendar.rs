//! The future events, in a calendar queue with a page for each millisecond.

use std::{cmp::Reverse, collections::BinaryHeap};

use slab::Slab;

use crate::Time;

/// A page covers 2^10 microseconds.
const PAGE_BITS: u32 = 10;
/// Two seconds of pages hold nearly every packet and timer. Later events wait in a heap.
const PAGES: u64 = 2048;

/// An event's microsecond within its page, and its place in `Calendar::events`.
#[derive(Clone, Copy)]
struct Entry {
    offset: u32,
    slot: u32,
}

/// Gives events back in order of time, and in order of insertion where times are equal.
pub(super) struct Calendar<E> {
    events: Slab<E>,
    /// Only the open page is sorted.
    pages: Vec<Vec<Entry>>,
    open: u64,
    /// How many entries of the open page are done.
    done: usize,
    /// Time, order of insertion and slot.
    distant: BinaryHeap<Reverse<(u64, u64, u32)>>,
    inserted: u64,
}

impl<E> Calendar<E> {
    pub(super) fn new() -> Self {
        Self {
            events: Slab::new(),
            pages: vec![Vec::new(); PAGES as usize],
            open: 0,
            done: 0,
            distant: BinaryHeap::new(),
            inserted: 0,
        }
    }

    /// Adds an event, which must not be earlier than the last one taken.
    pub(super) fn push(&mut self, time: Time, event: E) {
        let slot = self.events.insert(event) as u32;
        let micros = time.as_micros();
        let (number, entry) = locate(micros, slot);
        let page = &mut self.pages[(number % PAGES) as usize];
        if number == self.open {
            let ahead = page[self.done..].partition_point(|other| other.offset <= entry.offset);
            page.insert(self.done + ahead, entry);
        } else if number < self.open + PAGES {
            page.push(entry);
        } else {
            self.inserted += 1;
            self.distant.push(Reverse((micros, self.inserted, slot)));
        }
    }

    /// Takes the next event, unless it is later than `until`.
    pub(super) fn pop(&mut self, until: Time) -> Option<(Time, E)> {
        let last = until.as_micros() >> PAGE_BITS;
        loop {
            if let Some(&entry) = self.pages[(self.open % PAGES) as usize].get(self.done) {
                let time = Time::from_micros(self.open << PAGE_BITS | u64::from(entry.offset));
                if time > until {
                    return None;
                }
                self.done += 1;
                return Some((time, self.events.remove(entry.slot as usize)));
            }
            if self.open >= last {
                return None;
            }
            self.turn(last);
        }
    }

    /// The next few events, once in every `count` that are taken, and otherwise none.
    pub(super) fn preview(&self, count: usize) -> impl Iterator<Item = &E> {
        let page = &self.pages[(self.open % PAGES) as usize][self.done..];
        let count = if self.done % count == 1 { count } else { 0 };
        page.iter().take(count).map(|entry| &self.events[entry.slot as usize])
    }

    /// Opens the next page that may hold something, but none beyond `last`.
    fn turn(&mut self, last: u64) {
        // Only the next few pages are ever full, so none keeps its room.
        self.pages[(self.open % PAGES) as usize] = Vec::new();
        self.done = 0;
        self.open += 1;
        if self.events.len() == self.distant.len() {
            let next = self.distant.peek().map(|Reverse((micros, ..))| micros >> PAGE_BITS);
            self.open = next.unwrap_or(last).min(last);
        }
        while let Some(&Reverse((micros, _, slot))) = self.distant.peek() {
            let (number, entry) = locate(micros, slot);
            if number >= self.open + PAGES {
                break;
            }
            self.distant.pop();
            self.pages[(number % PAGES) as usize].push(entry);
        }
        self.pages[(self.open % PAGES) as usize].sort_by_key(|entry| entry.offset);
    }
}

fn locate(micros: u64, slot: u32) -> (u64, Entry) {
    (micros >> PAGE_BITS, Entry { offset: (micros % (1 << PAGE_BITS)) as u32, slot })
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, time::Duration};

    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::Random;

    #[test]
    fn agrees_with_a_sorted_set() {
        let mut random = Random::seed_from_u64(1);
        let mut span = || {
            let bits = random.random_range(0..25);
            Duration::from_micros(random.random_range(0..1 << bits))
        };
        let (mut calendar, mut model, mut now) = (Calendar::new(), BTreeSet::new(), Time::ZERO);
        for serial in 0..20_000 {
            let time = now + span();
            calendar.push(time, serial);
            model.insert((time, serial));
            if serial % 3 == 0 {
                now = now + span();
                while let Some(event) = calendar.pop(now) {
                    assert_eq!(Some(event), model.pop_first());
                }
                assert!(model.first().is_none_or(|(time, _)| *time > now));
            }
        }
    }
}
