//! The filter for one sender's numbered messages, against duplicates and against stale ones.

use std::{collections::VecDeque, ops::Range};

/// The most slots that are told apart.
const MAX_SLOTS: usize = 1024;

/// The numbers that have come from one sender. Of more than `HOLES` holes, the oldest counts as seen.
#[derive(Debug, Default)]
pub struct Window<const HOLES: usize> {
    /// The lowest and the highest number.
    span: Option<(u64, u64)>,
    /// What is missing between them, in order.
    holes: VecDeque<Range<u64>>,
    /// The highest number in each slot, sorted by slot.
    slots: Vec<(u64, u64)>,
    /// No less than the highest number of any slot that has been forgotten.
    floor: u64,
}

impl<const HOLES: usize> Window<HOLES> {
    /// Whether a number has come before.
    pub fn contains(&self, number: u64) -> bool {
        self.span.is_some_and(|(first, last)| (first..=last).contains(&number))
            && !self.holes.iter().any(|hole| hole.contains(&number))
    }

    /// Whether a later message with this slot may have come. The slot 0 is none.
    pub fn is_superseded(&self, number: u64, slot: u64) -> bool {
        slot != 0 && number < self.find(slot).map_or(self.floor, |index| self.slots[index].1)
    }

    /// Notes a message, and returns whether it is new and not superseded.
    pub fn admit(&mut self, number: u64, slot: u64) -> bool {
        if self.contains(number) {
            return false;
        }
        self.insert(number);
        if self.is_superseded(number, slot) {
            return false;
        }
        match self.find(slot) {
            _ if slot == 0 => {}
            Ok(index) => self.slots[index].1 = number,
            Err(index) => self.slots.insert(index, (slot, number)),
        }
        if self.slots.len() > MAX_SLOTS {
            self.forget_older_slots();
        }
        true
    }

    fn find(&self, slot: u64) -> Result<usize, usize> {
        self.slots.binary_search_by_key(&slot, |&(slot, _)| slot)
    }

    fn forget_older_slots(&mut self) {
        let mut numbers = Vec::from_iter(self.slots.iter().map(|&(_, number)| number));
        let median = *numbers.select_nth_unstable(MAX_SLOTS / 2).1;
        self.slots.retain(|&(_, number)| number > median);
        self.floor = self.floor.max(median);
    }

    fn insert(&mut self, number: u64) {
        let (first, last) = self.span.unwrap_or((number, number));
        self.span = Some((first.min(number), last.max(number)));
        if number > last {
            self.open(self.holes.len(), last + 1..number);
        } else if number < first {
            self.open(0, number + 1..first);
        } else if let Some(index) = self.holes.iter().position(|hole| hole.contains(&number))
            && let Some(hole) = self.holes.remove(index)
        {
            self.open(index, number + 1..hole.end);
            self.open(index, hole.start..number);
        }
        if self.holes.len() > HOLES {
            self.holes.pop_front();
        }
    }

    fn open(&mut self, index: usize, hole: Range<u64>) {
        if !hole.is_empty() {
            self.holes.insert(index, hole);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forgotten_slot_lets_nothing_older_through() {
        let (mut window, slots) = (Window::<4096>::default(), 1..3 * MAX_SLOTS as u64);
        assert!(slots.clone().all(|slot| window.admit(2 * slot + 1, slot)));
        assert!(window.slots.len() <= MAX_SLOTS);
        assert!(slots.clone().all(|slot| !window.admit(2 * slot, slot)));
        assert!(slots.into_iter().all(|slot| window.admit(10_000 + slot, slot)));
    }
}
