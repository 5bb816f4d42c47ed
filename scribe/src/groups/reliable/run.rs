//! One publisher's unbroken series of reliable messages, as another peer holds and delivers it.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, Time, TokenBucket};
use palmier_proto::scribe::{self as wire, Head, Update};
use prost::Message;

use crate::{
    Event,
    context::{Context, Handled, signing::Summary},
};

/// A run is named to new neighbours for this long after its last message.
pub(super) const ADVERTISED: Duration = Duration::from_secs(600);
/// What a kept message costs beside its data.
pub(super) const OVERHEAD: usize = 128;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct RunId {
    pub(super) author: Id,
    pub(super) incarnation: u32,
    pub(super) number: u64,
}

/// When the message that a head names was published, as against the time that this peer subscribed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Published {
    After,
    Before,
    /// Before by its stamp alone. That is either a replay, or from a clock that was behind. If so,
    /// the author will sign its head again.
    Disputed,
}

#[derive(Default)]
pub(super) struct Run {
    /// Each message, encoded so that it holds on to no packet. It is empty if the vet refused it.
    kept: BTreeMap<u64, Box<[u8]>>,
    /// The highest number heard of, and when.
    pub(super) head: u64,
    heard: Time,
    /// The encoded `Head` that others are told, and its rank. Its number is above `head` while
    /// this peer cannot tell whether it is due the message itself.
    advertised: Bytes,
    rank: (u64, u32),
    /// At a member: all up to this number are delivered or given up.
    pub(super) done: u64,
    /// The peer that brought it here.
    pub(super) introducer: Id,
    /// Limits the requests that this peer passes on.
    pub(super) relayed: TokenBucket,
}

/// Refuses a number that no reliable message has.
pub(crate) fn check_number(sequence: u64) -> Handled {
    let possible = (1..u64::MAX / 2).contains(&sequence);
    possible.then_some(()).ok_or(Malformed("a reliable message's number is out of range"))
}

/// Orders the heads of a run. A later stamp on one number corrects that of a clock that was behind.
fn rank(head: &Head) -> (u64, u32) {
    (head.sequence, head.proof.as_ref().map_or(0, |proof| proof.stamp))
}

fn decode(kept: &[u8], id: RunId) -> Option<Update> {
    let update = Update::decode(kept).ok().filter(|_| !kept.is_empty())?;
    Some(Update { author: Some(id.author.into()), ..update })
}

impl RunId {
    pub(super) fn of(cx: &Context, update: &Update) -> Self {
        Self { author: cx.author(update), incarnation: update.incarnation, number: update.run }
    }

    pub(super) fn decode(run: Option<wire::Run>) -> Handled<Self> {
        let wire::Run { author, incarnation, number } = run.ok_or(Malformed("a run is missing"))?;
        Ok(Self { author: Id::required(author)?, incarnation, number })
    }

    pub(super) fn encode(self) -> Option<wire::Run> {
        let Self { author, incarnation, number } = self;
        Some(wire::Run { author: Some(author.into()), incarnation, number })
    }

    pub(super) fn summary(self, sequence: u64, digest: Id) -> Summary {
        Summary { incarnation: self.incarnation, run: self.number, sequence, digest }
    }
}

impl Run {
    pub(super) fn new(introducer: Id) -> Self {
        Self { introducer, ..Self::default() }
    }

    pub(super) fn holds(&self, sequence: u64) -> bool {
        self.kept.contains_key(&sequence)
    }

    pub(super) fn is_advertised(&self, now: Time) -> bool {
        now < self.heard + ADVERTISED
    }

    /// It is remembered for twice as long as it is advertised, so it is never taken for a new one.
    pub(super) fn is_idle(&self, time: Time) -> bool {
        self.heard + 2 * ADVERTISED <= time && self.kept.is_empty()
    }

    pub(super) fn head(&self, now: Time) -> Option<Head> {
        let head = self.is_advertised(now).then(|| Head::decode(self.advertised.clone()))?.ok()?;
        Some(Head { age_seconds: (now - self.heard).as_secs() as u32, ..head })
    }

    pub(super) fn get(
        &self,
        id: RunId,
        range: RangeInclusive<u64>,
    ) -> impl Iterator<Item = Update> {
        self.kept.range(range).filter_map(move |(_, kept)| decode(kept, id))
    }

    /// The last number of the unbroken stretch that is held after `safe`.
    pub(super) fn held_after(&self, safe: u64) -> u64 {
        let held = self.kept.range(safe + 1..).zip(safe + 1..);
        safe + held.take_while(|&((&number, _), next)| number == next).count() as u64
    }

    /// The first and last number of each stretch that a member lacks.
    pub(super) fn missing(&self) -> impl Iterator<Item = [u64; 2]> {
        let held = self.kept.range(self.done + 1..).map(|(&sequence, _)| sequence);
        let mut last = self.done;
        let before = move |next: u64| [std::mem::replace(&mut last, next) + 1, next - 1];
        held.chain([self.head + 1]).map(before).filter(|[first, last]| first <= last)
    }

    /// Keeps a message, and returns what it costs. One that the vet has refused keeps its place, so
    /// that it is neither waited for nor asked for.
    pub(super) fn insert(&mut self, update: &Update, approved: bool) -> usize {
        let kept = if approved { update.encode_to_vec().into() } else { Box::default() };
        self.kept.entry(update.sequence).or_insert(kept).len() + OVERHEAD
    }

    /// Drops a message, and returns what it has cost.
    pub(super) fn remove(&mut self, sequence: u64) -> usize {
        let size = self.kept.remove(&sequence).map_or(0, |kept| kept.len() + OVERHEAD);
        if self.kept.is_empty() {
            // An emptied map holds on to its last node.
            self.kept = BTreeMap::new();
        }
        size
    }

    /// Whether others should be told of a head.
    pub(super) fn is_news(&self, head: &Head, published: Published) -> bool {
        self.rank < rank(head) || published != Published::Disputed && head.sequence > self.head
    }

    pub(super) fn take_head(&mut self, head: &Head, published: Published, heard: Time) {
        // Older members further along the tree may be due what this peer is not.
        if rank(head) > self.rank {
            (self.rank, self.heard) = (rank(head), heard);
            self.advertised = head.encode_to_vec().into();
        }
        if published != Published::Disputed {
            self.head = self.head.max(head.sequence);
        }
        // A new root or branch starts without heads, and learns only now what it is not due.
        if published == Published::Before {
            self.done = self.done.max(head.sequence);
        }
    }

    /// Delivers up to the first hole after `give_up`. Earlier ones are gaps, if they are `missed`.
    pub(super) fn deliver(&mut self, cx: &mut Context, id: RunId, give_up: u64, missed: bool) {
        while self.done < self.head {
            if let Some(kept) = self.kept.get(&(self.done + 1)) {
                let update = decode(kept, id).filter(|it| !cx.silences(id.author, it.channel));
                update.inspect(|update| cx.deliver(id.author, update));
                self.done += 1;
            } else if self.done < give_up {
                let next = self.kept.range(self.done + 1..=give_up).next();
                self.done = next.map_or(give_up, |(sequence, _)| sequence - 1);
                if missed {
                    cx.emit(Event::Gap { group: cx.key, from: id.author });
                }
            } else {
                break;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::Bench;

    #[test]
    fn delivery_stops_at_a_hole_until_that_is_given_up() {
        let (mut bench, mut run, id) = (Bench::new(), Run::default(), RunId::default());
        for sequence in [1, 2, 5, 7] {
            run.insert(&Update { sequence, hops: sequence as u32, ..Update::default() }, true);
        }
        run.take_head(&Head { sequence: 9, ..Head::default() }, Published::After, Time::ZERO);
        assert_eq!([0, 2, 4].map(|safe| run.held_after(safe)), [2, 2, 5]);
        let mut deliver = |run: &mut Run, give_up| {
            bench.with(|cx| run.deliver(cx, id, give_up, true));
            let number =
                |event| if let Event::Message { hops, .. } = event { Some(hops) } else { None };
            Vec::from_iter(bench.events().into_iter().map(number))
        };
        assert_eq!(deliver(&mut run, 0), [Some(1), Some(2)]);
        assert!(run.missing().eq([[3, 4], [6, 6], [8, 9]]));
        assert_eq!(deliver(&mut run, 4), [None, Some(5)]);
        assert_eq!((run.done, run.head), (5, 9));
    }
}
