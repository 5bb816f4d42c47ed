//! Which ordinary updates have passed already.

use std::{ops::Range, time::Duration};

use palmier_overlay::{Id, IdMap, Time};

/// An author is forgotten after this long. A copy can wait in a paused peer for as long as its
/// connection lasts, which is a minute, and then in the next.
const MEMORY: Duration = Duration::from_secs(300);
/// The most authors in one group.
const MAX_AUTHORS: usize = 65_536;
/// The most holes kept open for one author. Beyond it the oldest counts as seen.
const MAX_HOLES: usize = 32;

#[derive(Default)]
pub(crate) struct Seen {
    /// By the author's id mixed with its incarnation.
    authors: IdMap<Numbers>,
}

struct Numbers {
    first: u64,
    last: u64,
    heard: Time,
    /// What is missing between `first` and `last`, in order.
    holes: Vec<Range<u64>>,
}

impl Seen {
    /// Notes an update, and returns whether it is new.
    pub(crate) fn admit(&mut self, author: Id, incarnation: u32, sequence: u64, now: Time) -> bool {
        let author = Id::from(u128::from(author) ^ u128::from(incarnation));
        if let Some(numbers) = self.authors.get_mut(&author) {
            numbers.heard = now;
            return numbers.admit(sequence);
        }
        let room = self.authors.len() < MAX_AUTHORS;
        if room {
            let first =
                || Numbers { first: sequence, last: sequence, heard: now, holes: Vec::new() };
            self.authors.get_or_insert_with(author, first);
        }
        room
    }

    pub(crate) fn forget_idle(&mut self, now: Time) {
        self.authors.retain(|_, numbers| now < numbers.heard + MEMORY);
    }
}

impl Numbers {
    fn admit(&mut self, sequence: u64) -> bool {
        if sequence > self.last {
            self.open(self.holes.len(), self.last + 1..sequence);
            self.last = sequence;
        } else if sequence < self.first {
            self.open(0, sequence + 1..self.first);
            self.first = sequence;
        } else if let Some(index) = self.holes.iter().position(|hole| hole.contains(&sequence)) {
            let hole = self.holes.remove(index);
            self.open(index, sequence + 1..hole.end);
            self.open(index, hole.start..sequence);
        } else {
            return false;
        }
        if self.holes.len() > MAX_HOLES {
            self.holes.remove(0);
        }
        true
    }

    fn open(&mut self, index: usize, hole: Range<u64>) {
        if !hole.is_empty() {
            self.holes.insert(index, hole);
        }
    }
}
