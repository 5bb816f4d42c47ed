//! Learning of missing key updates, and fetching them.

use std::{ops::RangeInclusive, time::Duration};

use palmier_overlay::{Class, Id, Malformed, Time};
use palmier_proto::scribe::{Head, Heads, Update, Want, Way, message::Body};

use super::{
    RunId, batch,
    history::{ADVERTISED, Run},
};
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
/// This many heads fit in a routed message.
const HEADS_AT_ONCE: usize = 2048;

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
    /// Tells a new parent of the runs known here or, without one, the new root.
    pub(crate) fn offer_heads(&self, cx: &mut Context, parent: Option<Id>) {
        for heads in self.history.heads(cx.now()).chunks(HEADS_AT_ONCE) {
            let heads = Body::Heads(Heads { heads: heads.to_vec() });
            match parent {
                Some(parent) => cx.send(parent, heads),
                None => cx.route(cx.key, heads, Class::Upkeep),
            }
        }
    }

    /// Takes note of heads, and passes on those that are news.
    pub(crate) fn on_heads(
        &mut self,
        cx: &mut Context,
        from: Id,
        heads: &[Head],
    ) -> Result<(), Malformed> {
        let mut news = Vec::new();
        for head in heads {
            let (id, age) =
                (RunId::decode(head.run)?, Duration::from_secs(head.age_seconds.into()));
            let before_joining = cx.now() - self.history.since < age;
            let Some(run) = (age < ADVERTISED).then(|| self.history.run(id)).flatten() else {
                continue;
            };
            // A new root or branch starts without heads, and learns only now what it is not due.
            if before_joining {
                run.done = run.done.max(head.sequence);
            }
            if head.sequence > run.head {
                let heard = cx.now().as_micros().saturating_sub(age.as_micros() as u64);
                (run.head, run.heard) = (head.sequence, Time::from_micros(heard));
                news.push(*head);
            }
            self.deliver_keys(cx, id, 0);
        }
        if !news.is_empty() {
            // On the same lane as the updates, or the news would outrun them.
            let others = self.neighbours().filter(|&peer| peer != from);
            cx.send_all(others, Body::Heads(Heads { heads: news }), Class::Reliable);
        }
        Ok(())
    }

    /// Sends a neighbour what it wants, and asks the others for what is not held here.
    pub(crate) fn on_want(
        &mut self,
        cx: &mut Context,
        from: Id,
        want: Want,
    ) -> Result<(), Malformed> {
        let id = RunId::decode(want.run)?;
        let Some(run) = self.history.runs.get_mut(&id) else { return Ok(()) };
        let kept = ranges(&want).flat_map(|range| run.kept.range(range));
        for update in batch(kept.map(|(&sequence, kept)| kept.update(id, sequence))) {
            let update = Update { way: Way::Tree.into(), ..update };
            cx.send_all([from], Body::Update(update), Class::Reliable);
        }
        let lacks_first = ranges(&want).any(|range| !run.kept.contains_key(range.start()));
        if lacks_first && run.relayed + RELAY_SPACING <= cx.now() {
            run.relayed = cx.now();
            let others = self.neighbours().filter(|&peer| peer != from);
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
                    cx.route(id.author, Body::Want(want), Class::Reliable);
                }
                hole.tries += u32::from(self.place.is_attached());
                hole.next_try = now + NEXT_TRY;
            }
            self.alarm.set(hole.next_try);
            self.history.holes.insert(id, hole);
        }
    }
}
