//! The runs that a peer holds of one group: what it lets in, and what it drops.

use std::{collections::VecDeque, time::Duration};

use palmier_overlay::{Id, Malformed, Map, PublicKey, SharedTime, Time, TokenBucket};
use palmier_proto::scribe::{Head, Update};

use super::run::{ADVERTISED, Published, Run, RunId, check_number};
use crate::context::{
    Context, Handled,
    limits::Rate,
    signing::{Summary, check_form, time_of},
};

/// How long, and how many bytes of them, a peer keeps a group's reliable messages.
pub(super) const KEEP: Duration = Duration::from_secs(30);
pub(super) const MAX_BYTES: usize = 32 * 1024 * 1024;
/// How long one keeps them that is neither a member nor the root. Most peers of a textbook tree are
/// such, and they pass a request for older ones on to those that are.
const KEEP_PASSING: Duration = Duration::from_secs(10);
/// The most bytes of one author, in all groups together.
const MAX_SHARE: usize = MAX_BYTES / 2;
/// Finding an author's oldest takes a pass over all groups, so each pass makes room for many.
pub(crate) const TRIMMED_SHARE: usize = MAX_SHARE / 16 * 15;
/// The most runs in one group. Another peer may bring half as many, to all groups together.
const MAX_RUNS: usize = 16_384;
/// The most runs of one author in one group.
const MAX_RUNS_EACH: usize = 64;
/// Stamps are rounded down to this.
const TICK: Duration = Duration::from_secs(1);

/// Names a message that is kept.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) since: Time,
    pub(super) run: RunId,
    pub(super) sequence: u64,
}

#[derive(Default)]
struct Author {
    runs: usize,
    bucket: TokenBucket,
}

#[derive(Default)]
pub(crate) struct History {
    pub(super) runs: Map<RunId, Run>,
    authors: Map<Id, Author>,
    /// Oldest first.
    order: VecDeque<Entry>,
    bytes: usize,
    /// When this peer last became a member, on its own clock and on the shared one.
    since: Time,
    since_shared: SharedTime,
}

/// Gives back the room of a burst that is over.
pub(super) fn shrink<T>(queue: &mut VecDeque<T>) {
    if queue.len() < queue.capacity() / 4 || queue.is_empty() {
        queue.shrink_to(2 * queue.len());
    }
}

impl History {
    pub(super) fn is_full(&self) -> bool {
        self.bytes > MAX_BYTES
    }

    /// A member that forgot its messages and came back could be sent them again. And one that has
    /// been away may still need to hear of a run from the root.
    pub(crate) fn is_spent(&self, now: Time, is_root: bool) -> bool {
        self.order.is_empty() && !(is_root && self.runs.values().any(|run| run.is_advertised(now)))
    }

    pub(crate) fn heads(&self, now: Time) -> Vec<Head> {
        self.runs.values().filter_map(|run| run.head(now)).collect()
    }

    pub(crate) fn kept_of(&self, author: Id) -> impl Iterator<Item = Entry> {
        let theirs = self.order.iter().copied().filter(move |entry| entry.run.author == author);
        theirs.filter(|it| self.runs.get(&it.run).is_some_and(|run| run.holds(it.sequence)))
    }

    pub(super) fn start_from_now(&mut self, cx: &Context) {
        (self.since, self.since_shared) = (cx.now(), cx.overlay.clock());
        self.runs.values_mut().for_each(|run| run.done = run.head);
    }

    /// Keeps a message if it is new, genuine and within the limits. Returns it without the fields
    /// that concern only its way here, and whether it may go on.
    pub(super) fn insert(
        &mut self,
        cx: &mut Context,
        from: Id,
        it: Update,
    ) -> Handled<Option<(Update, bool)>> {
        let (id, sequence, now) = (RunId::of(cx, &it), it.sequence, cx.now());
        let bucket = self.authors.get(&id.author).map(|author| author.bucket).unwrap_or_default();
        if self.runs.get(&id).is_some_and(|run| run.holds(sequence))
            || !self.has_room_for(cx, from, id)
            || !cx.within_limit(bucket.allows(now, Rate::RECEIVING_RELIABLY.burst))
        {
            return Ok(None);
        }
        let Update { author, incarnation, run, channel, slot, data, proof, hops, .. } = it;
        let proof = proof.ok_or(Malformed("a reliable message is not signed"))?;
        let rest = Update { incarnation, run, sequence, channel, slot, data, ..Update::default() };
        let summary = Summary::of(&rest, proof.stamp);
        if from != cx.me() {
            cx.signer().verify_summary(summary, &proof)?;
        }
        let update = Update { proof: Some(proof), hops, ..rest };
        let approved = cx.approves(id.author, &update);
        let run = self.open(cx, from, id);
        let size = run.insert(&update, approved);
        if sequence > run.head {
            let (proof, digest) = (update.proof.clone(), Some(summary.digest.into()));
            let head = Head { run: id.encode(), sequence, age_seconds: 0, proof, digest };
            run.take_head(&head, Published::After, now);
        }
        let bucket = &mut self.authors.entry(id.author).or_default().bucket;
        Rate::RECEIVING_RELIABLY.admit(bucket, update.data.len(), now);
        self.order.push_back(Entry { since: now, run: id, sequence });
        self.bytes += size;
        cx.shared.accounts.history.add(id.author, size);
        if cx.shared.accounts.history.of(id.author) > MAX_SHARE {
            cx.shared.accounts.overdrawn = Some(id.author);
        }
        Ok(Some((Update { author, ..update }, approved)))
    }

    /// Takes a head that is genuine and changes something. Returns whether it is news to others.
    pub(super) fn take_head(
        &mut self,
        cx: &mut Context,
        from: Id,
        id: RunId,
        head: &Head,
    ) -> Handled<Option<bool>> {
        let proof = head.proof.as_ref().ok_or(Malformed("a head is not signed"))?;
        check_form(proof)?;
        check_number(head.sequence)?;
        // The sender's word holds whatever the clocks do, and the stamp keeps it from lying.
        let said = Duration::from_secs(head.age_seconds.into());
        let age = said.max(cx.overlay.age(time_of(proof)).saturating_sub(2 * TICK));
        let membership = cx.now() - self.since;
        // A peer on the LAN can place one that has not joined the world, and so has no clock yet.
        let since_shared = match self.since_shared {
            SharedTime::ZERO => cx.overlay.clock() - membership,
            known => known,
        };
        let stamped_before = time_of(proof) + TICK <= since_shared || !cx.overlay.has_joined();
        // It takes both the stamp and the sender's word to skip a message.
        let published = match stamped_before && membership < age {
            true if membership < said => Published::Before,
            true => Published::Disputed,
            false => Published::After,
        };
        let news = self.runs.get(&id).is_none_or(|run| run.is_news(head, published));
        let done = self.runs.get(&id).map_or(0, |run| run.done);
        let skips = published == Published::Before && head.sequence > done;
        if !(news || skips) || age >= ADVERTISED || !self.has_room_for(cx, from, id) {
            return Ok(None);
        }
        if PublicKey::decode(&proof.key)?.id() != id.author {
            return Err(Malformed("a head is not its author's"));
        }
        cx.signer().verify_summary(id.summary(head.sequence, Id::required(head.digest)?), proof)?;
        // Not by the stamp, or its error would be passed on as this peer's word.
        self.open(cx, from, id).take_head(head, published, cx.now() - said);
        Ok(Some(news))
    }

    /// Names the oldest message if it is too old or too much. The caller must remove it.
    pub(super) fn pop_expired(&mut self, now: Time, passing: bool) -> Option<Entry> {
        let (full, keep) = (self.is_full(), if passing { KEEP_PASSING } else { KEEP });
        self.order.pop_front_if(|entry| full || entry.since + keep <= now)
    }

    pub(super) fn remove(&mut self, cx: &mut Context, entry: Entry) {
        let size = self.runs.get_mut(&entry.run).map_or(0, |run| run.remove(entry.sequence));
        self.bytes -= size;
        cx.shared.accounts.history.subtract(entry.run.author, size);
    }

    /// Forgets the runs that will have been silent for long at `time`.
    pub(crate) fn forget_idle(&mut self, cx: &mut Context, time: Time) {
        for (id, run) in self.runs.extract_if(.., |_, run| run.is_idle(time)) {
            cx.shared.accounts.runs.subtract(run.introducer, 1);
            self.authors.entry(id.author).and_modify(|author| author.runs -= 1);
        }
        self.authors.retain(|_, author| author.runs > 0);
        shrink(&mut self.order);
    }

    fn has_room_for(&self, cx: &mut Context, from: Id, id: RunId) -> bool {
        let room = self.runs.contains_key(&id)
            || self.runs.len() < MAX_RUNS
                && (from == cx.me() || cx.shared.accounts.runs.of(from) < MAX_RUNS / 2)
                && self.authors.get(&id.author).is_none_or(|author| author.runs < MAX_RUNS_EACH);
        cx.within_limit(room)
    }

    /// A run that there is room for, and that its author has signed for.
    fn open(&mut self, cx: &mut Context, from: Id, id: RunId) -> &mut Run {
        self.runs.entry(id).or_insert_with(|| {
            cx.shared.accounts.runs.add(from, 1);
            self.authors.entry(id.author).or_default().runs += 1;
            Run::new(from)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::Bench;

    #[test]
    fn a_message_is_kept_once_and_leaves_nothing_on_the_accounts() {
        let (mut bench, mut history) = (Bench::new(), History::default());
        let (me, from) = (bench.id(0), bench.id(2));
        bench.with(|cx| {
            let mut update = Update { run: 1, sequence: 1, ..Update::default() };
            cx.signer().sign_updates([&mut update].into_iter());
            let kept =
                [(); 2].map(|()| history.insert(cx, from, update.clone()).unwrap().is_some());
            assert_eq!((kept, history.heads(cx.now()).len()), ([true, false], 1));
            assert!(history.pop_expired(cx.now() + KEEP_PASSING, false).is_none());
            let entry = history.pop_expired(cx.now() + KEEP_PASSING, true).unwrap();
            history.remove(cx, entry);
            assert_eq!([false, true].map(|root| history.is_spent(cx.now(), root)), [true, false]);
            history.forget_idle(cx, Time::NEVER);
            assert_eq!(
                (cx.shared.accounts.history.of(me), cx.shared.accounts.runs.of(from)),
                (0, 0)
            );
        });
    }
}
