//! Which ordinary updates have passed already.

use std::time::Duration;

use palmier_overlay::{Id, IdMap, Time, TokenBucket, Window};
use palmier_proto::scribe::Update;

use crate::context::{Context, limits::Rate};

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
pub(super) struct SeenCache {
    authors: IdMap<Author>,
}

struct Author {
    /// The peer that brought its first update.
    introducer: Id,
    bucket: TokenBucket,
    latest: Incarnation,
    former: Vec<Incarnation>,
}

struct Incarnation {
    incarnation: u32,
    heard: Time,
    window: Window<MAX_HOLES>,
}

impl SeenCache {
    /// Whether an update is new and within the limits. It notes nothing, since it may be forged.
    pub(super) fn wants(&self, cx: &mut Context, from: Id, author: Id, update: &Update) -> bool {
        let room = match self.authors.get(&author) {
            Some(known) => {
                let mut lives = [&known.latest].into_iter().chain(&known.former);
                let life = lives.find(|life| life.incarnation == update.incarnation);
                if life.is_some_and(|life| life.window.contains(update.sequence)) {
                    return false;
                }
                let room = life.is_some() || known.former.len() + 1 < MAX_LIVES;
                room && known.bucket.allows(cx.now(), Rate::RECEIVING.burst)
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
    pub(super) fn note(&mut self, cx: &mut Context, from: Id, author: Id, update: &Update) -> bool {
        let (&Update { incarnation, sequence, .. }, now) = (update, cx.now());
        let first = || Incarnation { incarnation, heard: now, window: Window::default() };
        let known = self.authors.get_or_insert_with(author, || {
            cx.shared.accounts.authors.add(from, 1);
            Author { introducer: from, bucket: <_>::default(), latest: first(), former: Vec::new() }
        });
        if known.latest.incarnation != incarnation {
            let index = known.former.iter().position(|life| life.incarnation == incarnation);
            let life = index.map_or_else(first, |index| known.former.swap_remove(index));
            known.former.push(std::mem::replace(&mut known.latest, life));
        }
        Rate::RECEIVING.admit(&mut known.bucket, update.data.len(), now);
        known.latest.heard = now;
        let slot = u64::from(update.channel) << u32::BITS | u64::from(update.slot);
        known.latest.window.admit(now, sequence, if update.slot == 0 { 0 } else { slot })
    }

    /// Forgets those that will have been idle for long at `time`.
    pub(super) fn forget_idle(&mut self, cx: &mut Context, time: Time) {
        self.authors.retain(|_, author| {
            author.former.retain(|life| time < life.heard + MEMORY);
            let keep = time < author.latest.heard + MEMORY;
            if !keep {
                cx.shared.accounts.authors.subtract(author.introducer, 1);
            }
            keep
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::Bench;

    #[test]
    fn a_number_passes_once_in_each_incarnation_until_its_author_is_forgotten() {
        let (mut bench, mut seen, author) = (Bench::new(), SeenCache::default(), Id::from(7));
        bench.with(|cx| {
            let mut admit = |(incarnation, sequence)| {
                let update = Update { incarnation, sequence, ..Update::default() };
                seen.wants(cx, author, author, &update) && seen.note(cx, author, author, &update)
            };
            let admitted = [(1, 5), (2, 5), (1, 4), (1, 5), (2, 5)].map(&mut admit);
            assert_eq!(admitted, [true, true, true, false, false]);
            assert_eq!(cx.shared.accounts.authors.of(author), 1);
            seen.forget_idle(cx, cx.now() + MEMORY);
            assert_eq!((seen.authors.len(), cx.shared.accounts.authors.of(author)), (0, 0));
        });
    }
}
