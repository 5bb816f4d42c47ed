//! A peer as a holder: it votes on trunks and holds copies for the latest root of each key, and it
//! offers what no root looks after.

mod layout;
mod saving;
mod storage;
mod votes;

use std::time::Duration;

use palmier_overlay::{Alarm, Id, Malformed, Overlay, Shares, Standing, Time, backoff};
use palmier_proto::{
    folder::SavedVotes,
    store as wire,
    store::{Answer, Entry, Order, Original, Promise, Voter, answer, message::Body, order},
};
use prost::Message;
use rand::RngExt;

#[cfg(feature = "net")]
pub(super) use self::layout::save_whole;
pub use self::layout::{Batch, Saved};
pub(super) use self::storage::Storage;
use self::{
    saving::Saving,
    votes::{Vote, Votes},
};
use super::{
    DiskUse, Output,
    context::Context,
    copy::Copy,
    ranges,
    ranges::{ALL_KEYS, Keys, Range},
};

/// The low bits of an epoch, which are random. The rest count milliseconds.
pub(super) const RANDOM_BITS: u32 = 20;
/// The first and the longest wait before what has no root is offered. The next owner of a key
/// mostly comes by itself.
const OFFER_SOON: Duration = Duration::from_millis(500);
const OFFER_LATE: Duration = Duration::from_secs(30);
/// The most ranges that are offered at once.
const OFFERS: usize = 32;
/// The most copies, and the most bytes, that are held for one other root.
const MAX_ROOT_COPIES: usize = 131_072;
const MAX_ROOT_BYTES: usize = 1024 * 1024 * 1024;

#[derive(Default)]
pub(super) struct Replica {
    pub(super) storage: Storage,
    votes: Votes,
    /// 0 until this peer has first joined a world.
    life: u64,
    original: Option<Original>,
    pub(super) keeps_all: bool,
    /// The peers with folders that it has heard of.
    pub(super) keepers: Vec<Id>,
    saving: Saving,
    offers: u32,
    offer: Alarm,
    counts: Shares<MAX_ROOT_COPIES>,
    bytes: Shares<MAX_ROOT_BYTES>,
}

impl Replica {
    pub(super) fn on_disk(Saved { votes, copies }: Saved, folder: DiskUse) -> Self {
        let SavedVotes { life, original, ranges, keepers } = votes.unwrap_or_default();
        let epoch = ranges.iter().map(|range| range.promised).max().unwrap_or(0);
        let copied = Some(Original { life, epoch }).filter(|_| folder.copied && life != 0);
        let (life, original) = if copied.is_some() { (0, copied) } else { (life, original) };
        Self {
            storage: Storage::on_disk(copies, folder.quota),
            votes: Votes::load(ranges).unwrap_or_default(),
            life,
            original,
            keeps_all: folder.keep_all,
            keepers: keepers.into_iter().map(Id::from).collect(),
            ..Self::default()
        }
    }

    /// Whether it has been in a world before this start.
    pub(super) fn has_past(&self) -> bool {
        self.life != 0 || self.original.is_some()
    }

    /// A peer without a past starts a trunk for all keys if it is alone, or brings copies.
    pub(super) fn on_joined(&mut self, cx: &mut Context) {
        let founds = cx.overlay.is_alone() || self.storage.iter().next().is_some();
        let founds = founds && !self.has_past();
        self.begin_life(cx);
        if founds {
            let (line, me) = (cx.overlay.random().random_range(1..=u64::MAX), self.voter(cx));
            let (voters, replicas) = (vec![me], vec![me]);
            let first = wire::Configuration { line, voters, replicas, ..Default::default() }.into();
            self.votes.change(&ALL_KEYS, |vote| vote.configuration = Some(Clone::clone(&first)));
        }
        self.offer_soon(cx);
        self.flush(cx);
    }

    /// The latest epoch that it has promised for any of these keys.
    pub(super) fn promised(&self, keys: &[Keys]) -> u64 {
        let votes = keys.iter().flat_map(|keys| self.votes.within(keys));
        votes.map(|(_, vote)| vote.promised).max().unwrap_or(0)
    }

    /// Whether a key is without its trunk, as far as this peer has been told.
    pub(super) fn has_outage(&self, key: Id) -> bool {
        self.votes.at(key).is_none_or(|vote| vote.outage.is_some() || vote.root.is_none())
    }

    /// Whether any key was without its trunk when this peer last heard of it.
    pub(super) fn misses_a_trunk(&self) -> bool {
        self.votes.iter().any(|(_, vote)| vote.outage.is_some())
    }

    pub(super) fn remember(&mut self, cx: &mut Context, keepers: Vec<Id>) {
        if self.keepers != keepers {
            (self.keepers, self.saving.votes_changed) = (keepers, true);
            self.flush(cx);
        }
    }

    pub(super) fn on_order(
        &mut self,
        cx: &mut Context,
        (from, group): (Id, Option<Id>),
        Order { epoch, serial, kind }: Order,
    ) -> Result<(), Malformed> {
        let obeys = |vote: &Vote| (vote.root, vote.promised) == (Some(from), epoch);
        let kind = match kind {
            None => return Ok(()),
            Some(order::Kind::Fence(fence)) => {
                let ranges = ranges::decode_all(fence.ranges, cx.now())?;
                let keys: Vec<_> = ranges.into_iter().take(2).map(|range| range.keys).collect();
                self.on_fence(cx, (from, epoch), &keys)
            }
            Some(order::Kind::Accept(accept)) => {
                let ranges = ranges::decode_all(accept.ranges, cx.now())?;
                let keys: Vec<_> = ranges.iter().map(|range| range.keys.clone()).collect();
                if !keys.is_sorted_by(|a, b| a.end() < b.start()) {
                    return Err(Malformed("ranges overlap"));
                }
                let votes = keys.iter().flat_map(|keys| self.votes.within(keys));
                let fits = from == cx.me() || self.votes.has_room_for(keys.len());
                if !fits || !votes.into_iter().all(|(_, vote)| obeys(vote)) {
                    Some(answer::Kind::Refused(self.promised(&keys)))
                } else {
                    for range in &ranges {
                        self.saving.votes_changed |=
                            self.votes.change(&range.keys, |vote| vote.accept(range));
                    }
                    Some(answer::Kind::Accepted(true))
                }
            }
            Some(order::Kind::Release(_)) => {
                self.votes.change(&ALL_KEYS, |vote| vote.released |= obeys(vote));
                return Ok(());
            }
            Some(order::Kind::Resign(_)) => {
                self.orphan(cx, obeys);
                return Ok(());
            }
            Some(kind) => {
                let group = group.ok_or(Malformed("an order names no group"))?;
                match self.votes.at(group) {
                    Some(vote) if obeys(vote) => self.obey(cx, (from, group), kind),
                    vote => Some(answer::Kind::Refused(vote.map_or(0, |vote| vote.promised))),
                }
            }
        };
        self.saving.add(from, group, Answer { epoch, serial, kind, ..Answer::default() });
        self.flush(cx);
        Ok(())
    }

    pub(super) fn on_lost(&mut self, cx: &mut Context, peer: Id) {
        if self.votes.iter().any(|(_, vote)| vote.root == Some(peer)) {
            self.orphan(cx, |vote| vote.root == Some(peer));
        }
    }

    pub(super) fn offer_soon(&mut self, cx: &Context) {
        self.offers = 0;
        self.offer.set(cx.now() + OFFER_SOON);
    }

    pub(super) fn deadline(&self) -> Time {
        self.offer.time().min(self.saving.retry.time())
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context) {
        if self.saving.retry.ring(cx.now()) {
            self.flush(cx);
        }
        if !self.offer.ring(cx.now()) {
            return;
        }
        // In the middle, so that the roots of a long range are found in few steps.
        let orphans = self.votes.iter().filter(|(_, vote)| vote.root.is_none());
        let keys = orphans.filter_map(|(keys, vote)| {
            if self.is_named(vote) {
                return Some(keys.start().midpoint(*keys.end()).into());
            }
            self.storage.within(keys).nth(self.storage.within(keys).count() / 2)
        });
        let keys: Vec<Id> = keys.collect();
        let first = cx.overlay.random().random_range(0..=keys.len().saturating_sub(OFFERS));
        for &key in keys.iter().skip(first).take(OFFERS) {
            cx.tell_root(key, Body::Offer(cx.overlay.contact().encode()));
        }
        if !keys.is_empty() {
            self.offers = self.offers.saturating_add(1);
            self.offer.set(cx.now() + backoff(OFFER_SOON, self.offers, OFFER_LATE));
        }
    }

    /// The ranges that still need a peer that is leaving, each with the number of its groups there.
    /// A root that has closed its link had all that it wanted.
    pub(super) fn duties(&self, overlay: &Overlay) -> impl Iterator<Item = usize> {
        self.votes.iter().filter(|(_, vote)| !vote.released).filter_map(|(keys, vote)| {
            let holds = self.storage.within(keys).next().is_some();
            let wanted = holds && vote.root.is_none_or(|root| overlay.contact_of(root).is_some());
            let copies = self.storage.within(keys).filter_map(|group| self.storage.get(group));
            (wanted || self.is_named(vote) && vote.outage.is_none())
                .then(|| copies.filter(|copy| copy.is_precious()).count())
        })
    }

    fn begin_life(&mut self, cx: &mut Context) {
        if self.life == 0 {
            self.life = cx.overlay.random().random_range(1..=u64::MAX);
            self.saving.votes_changed = true;
        }
    }

    fn voter(&self, cx: &Context) -> Voter {
        Voter { id: Some(cx.me().into()), life: self.life, durable: self.storage.is_durable() }
    }

    fn is_named(&self, vote: &Vote) -> bool {
        let mut named = vote.configuration.iter().flat_map(|it| it.named());
        let original = self.original.map(|original| original.life);
        named.any(|voter| voter.life == self.life || Some(voter.life) == original)
    }

    fn orphan(&mut self, cx: &Context, picks: impl Fn(&Vote) -> bool) {
        self.votes.change(&ALL_KEYS, |vote| {
            if picks(vote) {
                vote.lose_root(cx.now());
            }
        });
        self.offer_soon(cx);
    }

    fn on_fence(
        &mut self,
        cx: &mut Context,
        (from, epoch): (Id, u64),
        keys: &[Keys],
    ) -> Option<answer::Kind> {
        let mut votes = keys.iter().flat_map(|keys| self.votes.within(keys));
        let outbid = votes.any(|(_, vote)| {
            vote.promised > epoch
                || vote.promised == epoch && vote.root.is_some_and(|it| it != from)
        });
        drop(votes);
        let credible = is_credible(cx, epoch) && could_own(cx, from, keys);
        if from != cx.me() && !(self.votes.has_room_for(keys.len()) && credible) {
            cx.emit(Output::Refused);
            return Some(answer::Kind::Refused(0));
        } else if outbid {
            return Some(answer::Kind::Refused(self.promised(keys).max(epoch.saturating_add(1))));
        }
        self.begin_life(cx);
        let mut promise = Promise {
            voter: Some(self.voter(cx)),
            original: self.original,
            keeps_all: self.keeps_all,
            leaving: cx.overlay.standing() == Standing::Leaving,
            ..Promise::default()
        };
        for keys in keys {
            self.votes.change(keys, |vote| vote.forget_lapsed_outage(cx.now()));
            let ranges = self.votes.within(keys).map(|(keys, vote)| vote.range(keys));
            promise.ranges.extend(ranges.map(|range| Range::encode(&range, cx.now())));
            let copies = self.storage.within(keys).filter_map(|group| self.storage.summary(group));
            promise.copies.extend(copies.map(|summary| wire::Summary::clone(summary)));
            self.saving.votes_changed |= self.votes.change(keys, |vote| {
                (vote.promised, vote.root, vote.released) = (epoch, Some(from), false);
            });
        }
        if self.offers > 0 {
            self.offer_soon(cx);
        }
        Some(answer::Kind::Promise(promise))
    }

    /// Carries out an order about one group.
    fn obey(
        &mut self,
        cx: &mut Context,
        (from, group): (Id, Id),
        order: order::Kind,
    ) -> Option<answer::Kind> {
        let entries = match &order {
            order::Kind::Append(append) => &append.entries[..],
            order::Kind::Install(whole) => std::slice::from_ref(whole),
            _ => {
                let whole = self.storage.get(group).map(Copy::whole).unwrap_or_default();
                return Some(answer::Kind::Copy(whole));
            }
        };
        if !self.has_share(cx, (from, group), entries) {
            cx.emit(Output::Refused);
            return Some(answer::Kind::Refused(0));
        }
        for entry in entries {
            let position = self.storage.get(group).map(Copy::position).unwrap_or_default();
            match order {
                order::Kind::Install(_) => self.storage.replace(group, &entry.into()),
                _ if entry.after == Some(position) => self.storage.apply(group, entry),
                _ => return Some(answer::Kind::Refused(0)),
            }
        }
        None
    }

    fn has_share(&mut self, cx: &Context, (root, group): (Id, Id), entries: &[Entry]) -> bool {
        let Self { storage, votes, counts, bytes, .. } = self;
        let held = || {
            storage.iter().filter_map(|(group, copy)| Some((votes.at(group)?.root?, copy.bytes())))
        };
        let (new, growth) = (storage.get(group).is_none(), entries.iter().map(Entry::encoded_len));
        entries.is_empty()
            || counts.take(cx.now(), root, new.into(), || held().map(|(root, _)| (root, 1)))
                && bytes.take(cx.now(), root, growth.sum(), held)
    }
}

/// Whether an epoch leaves room for later ones.
pub(super) fn is_credible(cx: &Context, epoch: u64) -> bool {
    epoch >> RANDOM_BITS <= cx.overlay.clock().as_micros() / 1000 + (1 << 42)
}

/// Whether a peer could own these keys, by what this one knows of the ring.
fn could_own(cx: &Context, peer: Id, keys: &[Keys]) -> bool {
    let is_member = cx.overlay.standing() == Standing::Member;
    keys.iter().all(|keys| {
        !(is_member && keys.contains(&cx.me().into()))
            && [keys.start(), keys.end()].iter().all(|&&key| cx.could_be_root(peer, key.into()))
    })
}
