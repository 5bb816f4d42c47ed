//! Asking for missing reliable messages.

use std::{ops::RangeInclusive, time::Duration};

use palmier_overlay::{Class, Map, Time};
use palmier_proto::scribe::{Nack, Update, message::Body};

use super::{
    history::History,
    run::{OVERHEAD, Run, RunId},
};
use crate::{PROTOCOL, context::Context, groups::tree::Tree};

/// A message that took a slower way may yet fill the hole unasked.
const FIRST_TRY: Duration = Duration::from_millis(80);
const NEXT_TRY: Duration = Duration::from_millis(500);
/// After this many tries without progress from a place in the tree, the hole is a gap.
const MAX_TRIES: u32 = 24;
/// The most ranges in one request.
pub(super) const MAX_RANGES: usize = 64;
/// The most bytes, counted as in the history, sent in one repair.
const BATCH_BYTES: usize = 1024 * 1024;

struct Hole {
    next_try: Time,
    tries: u32,
    /// The run's progress when the tries began.
    done: u64,
    head: u64,
}

/// The runs whose delivery waits for a missing message.
#[derive(Default)]
pub(super) struct Repair(Map<RunId, Hole>);

pub(super) fn ranges(nack: &Nack) -> impl Iterator<Item = RangeInclusive<u64>> {
    let pairs = nack.ranges.chunks_exact(2).take(MAX_RANGES);
    pairs.map(|pair| pair[0]..=pair[1]).filter(|range| !range.is_empty())
}

/// Keeps the first messages, as many as make one repair.
pub(super) fn batch(updates: impl Iterator<Item = Update>) -> Vec<Update> {
    let mut bytes = 0;
    let fits = |update: &Update| {
        bytes += update.data.len() + OVERHEAD;
        bytes <= BATCH_BYTES
    };
    updates.take_while(fits).collect()
}

impl Hole {
    fn new(run: &Run, now: Time) -> Self {
        Self { next_try: now + FIRST_TRY, tries: 0, done: run.done, head: run.head }
    }
}

impl Repair {
    /// Starts or ends the repair of a run, of which all has been delivered that can be.
    pub(super) fn watch(&mut self, cx: &mut Context, id: RunId, run: &Run) {
        if run.done < run.head {
            cx.wake_at(self.0.entry(id).or_insert_with(|| Hole::new(run, cx.now())).next_try);
        } else {
            self.0.swap_remove(&id);
        }
    }

    /// Sends the requests that are due. Returns the runs to give up on, and up to which number.
    pub(super) fn on_deadline(
        &mut self,
        cx: &mut Context,
        tree: &Tree,
        history: &History,
    ) -> Vec<(RunId, u64)> {
        let (now, mut failed) = (cx.now(), Vec::new());
        self.0.retain(|&id, hole| {
            let Some(run) = history.runs.get(&id).filter(|_| tree.is_member()) else {
                return false;
            };
            if hole.done != run.done {
                *hole = Hole::new(run, now);
            }
            if hole.tries >= MAX_TRIES {
                failed.push((id, hole.head));
                return false;
            }
            if hole.next_try <= now {
                let ranges = run.missing().take(MAX_RANGES).flatten().collect();
                let nack = Nack { run: id.encode(), ranges, ..Nack::default() };
                cx.send_all(tree.neighbours(), Body::Nack(nack.clone()), Class::Reliable);
                // The tree may have lost them for good, with a root that had only just taken them.
                if hole.tries % 2 == 1 || hole.done == 0 {
                    let nack = Nack { contact: cx.overlay.contact().encode(), ..nack };
                    let nack = cx.message(Body::Nack(nack));
                    let routed = cx.overlay.route_to(id.author, PROTOCOL, &nack, Class::Reliable);
                    cx.within_limit(routed.is_ok());
                }
                hole.tries += u32::from(tree.is_attached());
                hole.next_try = now + NEXT_TRY;
            }
            cx.wake_at(hole.next_try);
            true
        });
        failed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::Bench;

    #[test]
    fn a_member_asks_the_author_for_what_it_lacks_after_a_moment_and_then_at_intervals() {
        let (mut bench, mut repair, mut history) =
            (Bench::new(), Repair::default(), History::default());
        let mut tree = Tree::default();
        tree.place.set_member(true);
        bench.with(|cx| {
            let mut update = Update { run: 1, sequence: 3, ..Update::default() };
            cx.signer().sign_updates([&mut update].into_iter());
            let id = RunId::of(cx, &update);
            history.insert(cx, cx.me(), update).unwrap();
            repair.watch(cx, id, &history.runs[&id]);
        });
        let asked = [79, 1, 499, 1].map(|millis| {
            bench.pass(millis);
            bench.with(|cx| repair.on_deadline(cx, &tree, &history));
            bench.pass(0);
            let is_nack = |body: &Body| matches!(body, Body::Nack(nack) if nack.ranges == [1, 2]);
            bench.received(0).into_iter().filter(is_nack).count()
        });
        assert_eq!(asked, [0, 1, 0, 1]);
    }
}
