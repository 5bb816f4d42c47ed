//! The filter for numbered messages, against duplicates and against stale ones.

use std::{collections::VecDeque, hash::Hash, ops::Range, time::Duration};

use crate::{Map, Time};

/// The most slots that are told apart.
const MAX_SLOTS: usize = 1024;

/// A [`Window`] for each sender. One that has been silent for `SECONDS` is forgotten, and a number
/// that has been missing for so long counts as seen.
#[derive(Debug)]
pub struct Duplicates<K, const SECONDS: u64, const HOLES: usize> {
    senders: Map<K, (Window<HOLES>, Time)>,
    swept: Time,
}

impl<K, const SECONDS: u64, const HOLES: usize> Default for Duplicates<K, SECONDS, HOLES> {
    fn default() -> Self {
        Self { senders: Map::default(), swept: Time::ZERO }
    }
}

impl<K: Hash + Eq, const SECONDS: u64, const HOLES: usize> Duplicates<K, SECONDS, HOLES> {
    const MEMORY: Duration = Duration::from_secs(SECONDS);

    /// What has come from a sender, if anything is remembered.
    pub fn window(&self, sender: &K) -> Option<&Window<HOLES>> {
        self.senders.get(sender).map(|(window, _)| window)
    }

    /// The senders that are remembered. Their number is the caller's to limit.
    pub fn senders(&self) -> impl ExactSizeIterator<Item = &K> {
        self.senders.keys()
    }

    /// Whether a sender's number has come before.
    pub fn contains(&self, sender: &K, number: u64) -> bool {
        self.window(sender).is_some_and(|window| window.contains(number))
    }

    /// Notes a message, and returns whether it is new and not superseded.
    pub fn admit(&mut self, now: Time, sender: K, number: u64, slot: u64) -> bool {
        self.sweep(now);
        let (window, heard) = self.senders.entry(sender).or_default();
        *heard = now;
        window.admit(now, number, slot)
    }

    /// Forgets what is old. It looks four times within the memory, so it can be called at will.
    pub fn sweep(&mut self, now: Time) {
        if self.swept + Self::MEMORY / 4 <= now {
            self.swept = now;
            self.senders.retain(|_, (window, heard)| {
                while window.holes.pop_front_if(|hole| hole.1 + Self::MEMORY < now).is_some() {}
                now <= *heard + Self::MEMORY
            });
        }
    }
}

/// The numbers that have come from one sender. Past `HOLES` holes, the oldest counts as seen.
#[derive(Debug, Default)]
pub struct Window<const HOLES: usize> {
    /// The lowest and the highest number.
    span: Option<(u64, u64)>,
    /// What is missing between them, in order, and since when.
    holes: VecDeque<(Range<u64>, Time)>,
    /// The highest number in each slot, sorted by slot.
    slots: Vec<(u64, u64)>,
    /// No less than the highest number of any slot that has been forgotten.
    floor: u64,
}

impl<const HOLES: usize> Window<HOLES> {
    /// Whether a number has come before.
    pub fn contains(&self, number: u64) -> bool {
        self.span.is_some_and(|(first, last)| (first..=last).contains(&number))
            && self.hole_of(number).is_none()
    }

    /// How many numbers lie between the highest so far and this one.
    pub fn skipped_by(&self, number: u64) -> u64 {
        self.span.map_or(0, |(_, last)| number.saturating_sub(last).saturating_sub(1))
    }

    /// Whether a later message with this slot may have come. The slot 0 is none.
    pub fn is_superseded(&self, number: u64, slot: u64) -> bool {
        slot != 0 && number < self.find(slot).map_or(self.floor, |index| self.slots[index].1)
    }

    /// Notes a message, and returns whether it is new and not superseded.
    pub fn admit(&mut self, now: Time, number: u64, slot: u64) -> bool {
        if self.contains(number) {
            return false;
        }
        self.insert(now, number);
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

    fn hole_of(&self, number: u64) -> Option<usize> {
        let index = self.holes.partition_point(|(hole, _)| hole.end <= number);
        self.holes.get(index).is_some_and(|(hole, _)| hole.contains(&number)).then_some(index)
    }

    fn insert(&mut self, now: Time, number: u64) {
        let (first, last) = self.span.unwrap_or((number, number));
        self.span = Some((first.min(number), last.max(number)));
        if number > last {
            self.open(self.holes.len(), last + 1..number, now);
        } else if number < first {
            self.open(0, number + 1..first, now);
        } else if let Some(index) = self.hole_of(number)
            && let Some((hole, since)) = self.holes.remove(index)
        {
            self.open(index, number + 1..hole.end, since);
            self.open(index, hole.start..number, since);
        }
        if self.holes.len() > HOLES {
            self.holes.pop_front();
        }
    }

    fn open(&mut self, index: usize, hole: Range<u64>, since: Time) {
        if !hole.is_empty() {
            self.holes.insert(index, (hole, since));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forgotten_slot_lets_nothing_older_through() {
        let (mut window, slots) = (Window::<4096>::default(), 1..3 * MAX_SLOTS as u64);
        assert!(slots.clone().all(|slot| window.admit(Time::ZERO, 2 * slot + 1, slot)));
        assert!(window.slots.len() <= MAX_SLOTS);
        assert!(slots.clone().all(|slot| !window.admit(Time::ZERO, 2 * slot, slot)));
        assert!(slots.into_iter().all(|slot| window.admit(Time::ZERO, 10_000 + slot, slot)));
    }

    #[test]
    fn a_late_number_passes_once_until_it_has_been_missing_for_the_memory() {
        let (mut seen, at) =
            (Duplicates::<char, 8, 4>::default(), |s| Time::ZERO + Duration::from_secs(s));
        let mut admit = |time, number| seen.admit(at(time), 'a', number, 0);
        assert_eq!(
            [(0, 1), (0, 5), (7, 3), (7, 3)].map(|(at, it)| admit(at, it)),
            [true, true, true, false]
        );
        assert_eq!([(12, 6), (12, 2)].map(|(at, it)| admit(at, it)), [true, false]);
        seen.sweep(at(30));
        assert_eq!(seen.senders().len(), 0);
    }
}
