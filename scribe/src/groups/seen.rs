//! Which ordinary updates have passed already.

use std::time::Duration;

use palmier_overlay::{Id, IdMap, Time, TokenBucket, Window};
use palmier_proto::scribe::Update;
use smallvec::SmallVec;

use crate::context::{Context, limits::Rate};

/// An author is forgotten after this long. A copy can wait in a paused peer for as long as its
/// connection lasts, which is a minute, and then in the next.
const MEMORY: Duration = Duration::from_secs(300);
/// The most authors in one group. One peer may bring half as many, to all groups together.
const MAX_AUTHORS: usize = 65_536;
/// The most incarnations of one author.
const MAX_INCARNATIONS: usize = 32;
/// The most holes kept open for one author. Beyond it the oldest counts as seen.
const MAX_HOLES: usize = 32;
/// A longer run of missing updates than this, or a longer silence, is an outage and not a loss.
const MAX_LOST: u64 = 8;
const SILENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct SeenCache(IdMap<Author>);

#[derive(Default)]
struct Author {
    /// The peer that brought its first update.
    introducer: Id,
    /// Since when its updates have come without a pause.
    since: Time,
    bucket: TokenBucket,
    incarnations: SmallVec<[Incarnation; 1]>,
}

#[derive(Default)]
struct Incarnation {
    number: u32,
    heard: Time,
    window: Window<MAX_HOLES>,
}

impl SeenCache {
    /// Whether an update is new and within the limits. It notes nothing, since it may be forged.
    pub(super) fn wants(&self, cx: &mut Context, from: Id, author: Id, update: &Update) -> bool {
        let Some(Author { bucket, incarnations, .. }) = self.0.get(&author) else {
            let brought = cx.shared.accounts.authors.of(from);
            return cx.within_limit(self.0.len() < MAX_AUTHORS && brought < MAX_AUTHORS / 2);
        };
        let known = incarnations.iter().find(|it| it.number == update.incarnation);
        let room = known.is_some() || incarnations.len() < MAX_INCARNATIONS;
        known.is_none_or(|known| !known.window.contains(update.sequence))
            && cx.within_limit(room && bucket.allows(cx.now(), Rate::RECEIVING.burst))
    }

    /// How many of an author's updates have been lost just before this one.
    pub(super) fn lost_before(&self, now: Time, author: Id, update: &Update) -> u64 {
        let mut incarnations = self.0.get(&author).into_iter().flat_map(|it| &it.incarnations);
        let known =
            incarnations.find(|it| it.number == update.incarnation && now < it.heard + SILENCE);
        known.map_or(0, |it| it.window.skipped_by(update.sequence).min(MAX_LOST))
    }

    /// Whether an author has been heard lately.
    pub(super) fn hears(&self, now: Time, author: Id) -> bool {
        self.0
            .get(&author)
            .is_some_and(|it| it.incarnations.iter().any(|it| now < it.heard + SILENCE))
    }

    /// The authors that every other member should have heard by now, and lately.
    pub(super) fn steady(&self, now: Time) -> impl Iterator<Item = Id> {
        let is_steady = move |it: &Author| {
            it.since + SILENCE / 2 <= now
                && it.incarnations.iter().any(|it| now < it.heard + SILENCE / 2)
        };
        self.0.iter().filter(move |(_, it)| is_steady(it)).map(|(&author, _)| author)
    }

    /// Notes an update that it wants, and that is its author's. Returns false if a later one with
    /// its slot has overtaken it.
    pub(super) fn note(&mut self, cx: &mut Context, from: Id, author: Id, update: &Update) -> bool {
        let Author { bucket, incarnations, since, .. } = self.0.get_or_insert_with(author, || {
            cx.shared.accounts.authors.add(from, 1);
            Author { introducer: from, ..Author::default() }
        });
        Rate::RECEIVING.admit(bucket, update.data.len(), cx.now());
        if incarnations.iter().all(|it| it.heard + SILENCE <= cx.now()) {
            *since = cx.now();
        }
        let index = incarnations.iter().position(|it| it.number == update.incarnation);
        let index = index.unwrap_or_else(|| {
            incarnations.push(Incarnation { number: update.incarnation, ..<_>::default() });
            incarnations.len() - 1
        });
        let slot = u64::from(update.channel) << u32::BITS | u64::from(update.slot);
        let slot = if update.slot == 0 { 0 } else { slot };
        incarnations[index].heard = cx.now();
        incarnations[index].window.admit(cx.now(), update.sequence, slot)
    }

    /// Forgets those that will have been idle for long at `time`.
    pub(super) fn forget_idle(&mut self, cx: &mut Context, time: Time) {
        self.0.retain(|_, author| {
            author.incarnations.retain(|it| time < it.heard + MEMORY);
            if author.incarnations.is_empty() {
                cx.shared.accounts.authors.subtract(author.introducer, 1);
            }
            !author.incarnations.is_empty()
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
            assert_eq!((seen.0.len(), cx.shared.accounts.authors.of(author)), (0, 0));
        });
    }
}
