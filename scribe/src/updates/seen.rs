//! Which ordinary updates have passed already.

use std::{ops::Range, time::Duration};

use palmier_overlay::{Id, IdMap, Time};
use palmier_proto::scribe::Update;

use crate::{
    context::Context,
    limits::{Pace, Rate},
};

/// An author is forgotten after this long. A copy can wait in a paused peer for as long as its
/// connection lasts, which is a minute, and then in the next.
const MEMORY: Duration = Duration::from_secs(300);
/// The most authors in one group. One peer may bring half as many, to all groups together.
const MAX_AUTHORS: usize = 65_536;
/// The most incarnations of one author.
const MAX_LIVES: usize = 32;
/// The most holes kept open for one author. Beyond it the oldest counts as seen.
const MAX_HOLES: usize = 32;

#[derive(Default)]
pub(crate) struct Seen {
    authors: IdMap<Author>,
}

struct Author {
    /// The peer that brought its first update.
    sponsor: Id,
    pace: Pace,
    latest: Numbers,
    former: Vec<Numbers>,
}

struct Numbers {
    incarnation: u32,
    first: u64,
    last: u64,
    heard: Time,
    /// What is missing between `first` and `last`, in order.
    holes: Vec<Range<u64>>,
}

impl Seen {
    /// Whether an update is new and within the limits. It notes nothing, since it may be forged.
    pub(crate) fn wants(&self, cx: &mut Context, from: Id, author: Id, update: &Update) -> bool {
        let room = match self.authors.get(&author) {
            Some(known) => {
                let mut lives = [&known.latest].into_iter().chain(&known.former);
                let life = lives.find(|life| life.incarnation == update.incarnation);
                if life.is_some_and(|life| life.contains(update.sequence)) {
                    return false;
                }
                let room = life.is_some() || known.former.len() + 1 < MAX_LIVES;
                room && known.pace.allows(Rate::RECEIVING, cx.now())
            }
            None => {
                let brought = cx.shared.accounts.authors.of(from);
                self.authors.len() < MAX_AUTHORS && brought < MAX_AUTHORS / 2
            }
        };
        cx.within_limit(room)
    }

    /// Notes an update that it wants, and that is its author's.
    pub(crate) fn note(&mut self, cx: &mut Context, from: Id, author: Id, update: &Update) {
        let (&Update { incarnation, sequence, .. }, now) = (update, cx.now());
        let first =
            || Numbers { incarnation, first: sequence, last: sequence, heard: now, holes: vec![] };
        let known = self.authors.get_or_insert_with(author, || {
            cx.shared.accounts.authors.add(from, 1);
            Author { sponsor: from, pace: Pace::default(), latest: first(), former: Vec::new() }
        });
        if known.latest.incarnation != incarnation {
            let index = known.former.iter().position(|life| life.incarnation == incarnation);
            let life = index.map_or_else(first, |index| known.former.swap_remove(index));
            known.former.push(std::mem::replace(&mut known.latest, life));
        }
        known.pace.admit(Rate::RECEIVING, update.data.len(), now);
        known.latest.heard = now;
        known.latest.insert(sequence);
    }

    /// Forgets those that will have been idle for long at `time`.
    pub(crate) fn forget_idle(&mut self, cx: &mut Context, time: Time) {
        self.authors.retain(|_, author| {
            author.former.retain(|life| time < life.heard + MEMORY);
            let keep = time < author.latest.heard + MEMORY;
            if !keep {
                cx.shared.accounts.authors.subtract(author.sponsor, 1);
            }
            keep
        });
    }
}

impl Numbers {
    fn contains(&self, sequence: u64) -> bool {
        (self.first..=self.last).contains(&sequence)
            && !self.holes.iter().any(|hole| hole.contains(&sequence))
    }

    fn insert(&mut self, sequence: u64) {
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
        }
        if self.holes.len() > MAX_HOLES {
            self.holes.remove(0);
        }
    }

    fn open(&mut self, index: usize, hole: Range<u64>) {
        if !hole.is_empty() {
            self.holes.insert(index, hole);
        }
    }
}
