//! Fetching missing key updates.

use std::{ops::RangeInclusive, time::Duration};

use palmier_overlay::{Class, Id, Malformed, Time};
use palmier_proto::scribe::{Update, Want, Way, message::Body};

use super::{RunId, batch, history::Run};
use crate::{context::Context, group::Group};

/// An update that took a slower way may yet fill the hole unasked.
const FIRST_TRY: Duration = Duration::from_millis(80);
const NEXT_TRY: Duration = Duration::from_millis(500);
/// After this many tries without progress from a place in the tree, the hole is a gap.
const MAX_TRIES: u32 = 24;
/// A peer passes on one request for a run in this long. The answer reaches all who asked.
const RELAY_SPACING: Duration = Duration::from_millis(300);
/// The most ranges in one request.
const MAX_RANGES: usize = 64;

pub(super) struct Hole {
    pub(super) next_try: Time,
    tries: u32,
    /// The run's `done` and `head` when the tries began.
    done: u64,
    head: u64,
}

impl Hole {
    pub(super) fn new(run: &Run, now: Time) -> Self {
        Self { next_try: now + FIRST_TRY, tries: 0, done: run.done, head: run.head }
    }
}

pub(super) fn ranges(want: &Want) -> impl Iterator<Item = RangeInclusive<u64>> {
    let pairs = want.ranges.chunks_exact(2).take(MAX_RANGES);
    pairs.map(|pair| pair[0]..=pair[1]).filter(|range| !range.is_empty())
}

/// The first and last number of each stretch that a member lacks.
fn missing(run: &Run) -> Vec<u64> {
    let (mut pairs, mut have) = (Vec::new(), run.done);
    for &sequence in run.kept.range(run.done.saturating_add(1)..).map(|(sequence, _)| sequence) {
        if sequence - 1 > have {
            pairs.extend([have + 1, sequence - 1]);
        }
        have = sequence;
    }
    if have < run.head {
        pairs.extend([have + 1, run.head]);
    }
    pairs.truncate(2 * MAX_RANGES);
    pairs
}

impl Group {
    /// Sends a neighbour what it wants, and asks the others for what is not held here.
    pub(crate) fn on_want(
        &mut self,
        cx: &mut Context,
        from: Id,
        want: Want,
    ) -> Result<(), Malformed> {
        let id = RunId::decode(want.run)?;
        if !cx.is_in_order(self.is_neighbour(from)) {
            return Ok(());
        }
        let Some(run) = self.history.runs.get_mut(&id) else { return Ok(()) };
        let kept = ranges(&want).flat_map(|range| run.kept.range(range));
        let wanted = kept.filter_map(|(_, kept)| kept.update(id));
        for update in batch(wanted.take_while(|update| cx.grants(from, update))) {
            let hops = update.hops.saturating_add(1);
            cx.send_update([from], Update { way: Way::Tree.into(), hops, ..update });
        }
        let lacks_first = ranges(&want).any(|range| !run.kept.contains_key(range.start()));
        if lacks_first && run.relayed + RELAY_SPACING <= cx.now() {
            run.relayed = cx.now();
            let others = self.neighbours().filter(|&peer| peer != from);
            let ranges = want.ranges.into_iter().take(2 * MAX_RANGES).collect();
            let want = Want { run: want.run, ranges, ..Want::default() };
            cx.send_all(others, Body::Want(want), Class::Reliable);
        }
        Ok(())
    }

    pub(super) fn tend_holes(&mut self, cx: &mut Context) {
        let now = cx.now();
        for (id, mut hole) in std::mem::take(&mut self.history.holes) {
            let Some(run) = self.history.runs.get(&id).filter(|_| self.is_member()) else {
                continue;
            };
            if hole.done != run.done {
                hole = Hole::new(run, now);
            }
            if hole.tries >= MAX_TRIES {
                self.deliver_keys(cx, id, hole.head);
                continue;
            }
            if hole.next_try <= now {
                let want = Want { run: id.encode(), ranges: missing(run), ..Default::default() };
                cx.send_all(self.neighbours(), Body::Want(want.clone()), Class::Reliable);
                // The tree may have lost them for good, with a root that had only just taken them.
                if hole.tries % 2 == 1 || run.done == 0 {
                    let want = Want { contact: cx.overlay.contact().encode(), ..want };
                    cx.route_to(id.author, Body::Want(want), Class::Reliable);
                }
                hole.tries += u32::from(self.place.is_attached());
                hole.next_try = now + NEXT_TRY;
            }
            self.alarm.set(hole.next_try);
            self.history.holes.insert(id, hole);
        }
    }
}
