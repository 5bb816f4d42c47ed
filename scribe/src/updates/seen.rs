//! Which ordinary updates have passed already.

use std::time::Duration;

use palmier_overlay::{Id, IdMap, Time, Window};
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
    heard: Time,
    window: Window<MAX_HOLES>,
}

impl Seen {
    /// Whether an update is new and within the limits. It notes nothing, since it may be forged.
    pub(crate) fn wants(&self, cx: &mut Context, from: Id, author: Id, update: &Update) -> bool {
        let room = match self.authors.get(&author) {
            Some(known) => {
                let mut lives = [&known.latest].into_iter().chain(&known.former);
                let life = lives.find(|life| life.incarnation == update.incarnation);
                if life.is_some_and(|life| life.window.contains(update.sequence)) {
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

    /// Notes an update that it wants, and that is its author's. Returns false if a later one with
    /// its slot has overtaken it.
    pub(crate) fn note(&mut self, cx: &mut Context, from: Id, author: Id, update: &Update) -> bool {
        let (&Update { incarnation, sequence, .. }, now) = (update, cx.now());
        let first = || Numbers { incarnation, heard: now, window: Window::default() };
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
        let slot = u64::from(update.channel) << u32::BITS | u64::from(update.slot);
        known.latest.window.admit(now, sequence, if update.slot == 0 { 0 } else { slot })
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
