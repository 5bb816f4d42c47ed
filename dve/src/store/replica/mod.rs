//! A peer as a holder: it votes on trunks and holds copies for the latest root of each key. What it
//! holds for a root that has gone, it offers to the next.

mod saving;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use palmier_overlay::{Alarm, Id, Malformed, Overlay, Shares, Standing, Time, backoff};
use palmier_proto::store::{
    Answer, Configuration, Entry, Order, Promise, Voter, answer, message::Body, order,
};
use prost::Message;
use rand::RngExt;

use self::saving::Saving;
use super::{
    Output,
    attest::attest,
    context::Context,
    ranges::{self, ALL_KEYS, Keys, id_of},
    storage::{
        Storage,
        votes::{Vote, Votes},
    },
};

/// The low bits of an epoch, which are random. The rest count milliseconds.
pub(super) const RANDOM_BITS: u32 = 20;
/// The first and the longest wait before what has no root is offered. The next owner of a key
/// mostly comes by itself.
const OFFER_SOON: Duration = Duration::from_millis(500);
const OFFER_LATE: Duration = Duration::from_secs(30);
/// The most ranges that are offered at once.
const OFFERS: usize = 32;
/// The most questions of one order: those of a full inbox.
const MAX_QUESTIONS: usize = 2048;
/// A folder with more room than this has room for any group.
const ROOMY: u64 = 40 * 1024 * 1024;
/// The most copies, and the most bytes, that are held for one other root.
const MAX_ROOT_COPIES: usize = 131_072;
const MAX_ROOT_BYTES: usize = 1024 * 1024 * 1024;

#[derive(Default)]
pub(super) struct Replica {
    pub(super) votes: Votes,
    pub(super) saving: Saving,
    offers: u32,
    offer: Alarm,
    /// The copies that it was told to drop while it thought them needed, with the root and its epoch.
    spared: BTreeMap<Id, (Id, u64)>,
    counts: Shares<MAX_ROOT_COPIES>,
    bytes: Shares<MAX_ROOT_BYTES>,
}

impl Replica {
    /// A peer without a past starts a trunk for all keys if it is alone, or brings copies.
    pub(super) fn on_joined(&mut self, cx: &mut Context) {
        let founds = cx.overlay.is_alone() || cx.storage.iter().next().is_some();
        let founds = founds && !self.votes.has_past();
        let me = self.voter(cx);
        if founds {
            let line = cx.overlay.random().random_range(1..=u64::MAX);
            let (voters, replicas) = (vec![me], vec![me]);
            let first = Arc::new(Configuration { line, voters, replicas, ..Default::default() });
            self.votes.change(&ALL_KEYS, |vote| vote.configuration = Some(first.clone()));
        }
        self.offer_soon(cx);
        self.saving.flush(cx, &mut self.votes);
    }

    pub(super) fn remember(&mut self, cx: &mut Context, keepers: Vec<Id>) {
        if self.votes.keepers != keepers {
            self.votes.keepers = keepers;
            self.votes.dirty = true;
            self.saving.flush(cx, &mut self.votes);
        }
    }

    pub(super) fn on_order(
        &mut self,
        cx: &mut Context,
        (from, group): (Id, Option<Id>),
        Order { epoch, serial, kind, questions, unsigned, no_room }: Order,
    ) -> Result<(), Malformed> {
        let obeys = |vote: &Vote| (vote.root, vote.promised) == (Some(from), epoch);
        let mut attestations = Vec::new();
        let kind = match kind {
            None => return Ok(()),
            Some(order::Kind::Fence(fence)) => {
                let ranges = ranges::decode_all(fence.ranges, cx.now())?;
                let keys: Vec<_> = ranges.into_iter().take(2).map(|range| range.keys).collect();
                // Only its first root can tell a newcomer how the world began.
                let is_new = self.votes.iter().all(|(_, vote)| vote.configuration.is_none());
                cx.storage.takes_unsigned |= unsigned && is_new;
                self.votes.unsigned = cx.storage.takes_unsigned;
                self.on_fence(cx, (from, epoch), &keys)
            }
            Some(order::Kind::Accept(accept)) => {
                let ranges = ranges::decode_all(accept.ranges, cx.now())?;
                let keys: Vec<_> = ranges.iter().map(|range| range.keys.clone()).collect();
                if !keys.is_sorted_by(|a, b| a.end() < b.start()) {
                    return Err(Malformed("ranges overlap"));
                }
                let fits = from == cx.me() || self.votes.has_room_for(keys.len());
                if !fits || !self.votes.all_of(&keys).all(obeys) {
                    Some(answer::Kind::Refused(self.votes.promised(&keys)))
                } else {
                    for range in &ranges {
                        self.votes.dirty |=
                            self.votes.change(&range.keys, |vote| vote.accept(range));
                        let replicas = range.configuration.iter().flat_map(|it| &it.replicas);
                        if range.outage.is_none() && replicas.map(id_of).any(|it| it == cx.me()) {
                            self.votes.change(&range.keys, |vote| vote.vouches = true);
                        }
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
                self.spared.remove(&group);
                match self.votes.at(group) {
                    Some(vote) if obeys(vote) => self.obey(cx, (from, group), kind).or_else(|| {
                        let copy = Some(&**cx.storage.get(group))
                            .filter(|_| !no_room || cx.storage.room() > ROOMY);
                        attestations.extend(
                            questions
                                .iter()
                                .take(MAX_QUESTIONS)
                                .map(|it| attest(cx.overlay, group, copy, it)),
                        );
                        None
                    }),
                    vote => Some(answer::Kind::Refused(vote.map_or(0, |vote| vote.promised))),
                }
            }
        };
        self.saving.waiting.push((
            from,
            group,
            Answer { epoch, serial, kind, attestations, ..Answer::default() },
        ));
        self.saving.flush(cx, &mut self.votes);
        Ok(())
    }

    /// Answers an order to drop a copy, and keeps that for now.
    pub(super) fn spare(
        &mut self,
        cx: &mut Context,
        (from, group): (Id, Id),
        order: Order,
    ) -> Result<(), Malformed> {
        let (term, kind) = ((from, order.epoch), Some(order::Kind::Append(<_>::default())));
        self.on_order(cx, (from, Some(group)), Order { kind, ..order })?;
        self.spared.extend(cx.storage.get(group).exists().then_some((group, term)));
        Ok(())
    }

    /// Drops those that it has come to find spare too. A later root knows of them anyway.
    pub(super) fn drop_spared(
        &mut self,
        cx: &mut Context,
        is_needed: impl Fn(&Context, Id) -> bool,
    ) {
        let spare = Vec::from_iter(self.spared.extract_if(.., |&group, _| !is_needed(cx, group)));
        for (group, (root, epoch)) in spare {
            if self.obeys((root, group), &Order { epoch, ..Order::default() }) {
                cx.storage.replace(group, &<_>::default());
                self.saving.flush(cx, &mut self.votes);
            }
        }
    }

    /// Answers an order that it does not take.
    pub(super) fn refuse(
        &mut self,
        cx: &mut Context,
        (from, group): (Id, Option<Id>),
        order: &Order,
        kind: answer::Kind,
    ) {
        let (epoch, serial) = (order.epoch, order.serial);
        self.saving.waiting.push((
            from,
            group,
            Answer { epoch, serial, kind: Some(kind), ..Answer::default() },
        ));
        self.saving.flush(cx, &mut self.votes);
    }

    /// Whether an order is from the root that it obeys for a group.
    pub(super) fn obeys(&self, (from, group): (Id, Id), order: &Order) -> bool {
        self.votes
            .at(group)
            .is_some_and(|vote| (vote.root, vote.promised) == (Some(from), order.epoch))
    }

    /// Stops vouching for the keys whose trunk may go on without this peer.
    pub(super) fn on_ring_changed(&mut self, cx: &Context) {
        let is_there = |voter: &&Voter| {
            id_of(voter) == cx.me() || cx.overlay.leaf_set().contains(&id_of(voter))
        };
        let is_in_touch = |keys: &Keys, vote: &Vote| {
            let voters = vote.configuration.as_ref().map_or(&[][..], |it| &it.voters);
            2 * voters.iter().filter(is_there).count() >= voters.len()
                && [keys.start(), keys.end()].iter().all(|&&key| cx.is_sibling(key.into()))
        };
        let lost =
            self.votes.iter().filter(|(keys, vote)| vote.vouches && !is_in_touch(keys, vote));
        for keys in Vec::from_iter(lost.map(|(keys, _)| keys.clone())) {
            self.votes.change(&keys, |vote| vote.vouches = false);
        }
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
            self.saving.flush(cx, &mut self.votes);
        }
        if !self.offer.ring(cx.now()) {
            return;
        }
        // In the middle, so that the roots of a long range are found in few steps.
        let orphans = self.votes.iter().filter(|(_, vote)| vote.root.is_none());
        let keys = orphans.filter_map(|(keys, vote)| {
            if self.votes.is_named(vote) {
                return Some(keys.start().midpoint(*keys.end()).into());
            }
            cx.storage.within(keys).nth(cx.storage.within(keys).count() / 2)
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
    pub(super) fn duties(
        &self,
        overlay: &Overlay,
        storage: &Storage,
    ) -> impl Iterator<Item = usize> {
        self.votes.iter().filter(|(_, vote)| !vote.released).filter_map(|(keys, vote)| {
            let holds = storage.within(keys).next().is_some();
            let wanted = holds && vote.root.is_none_or(|root| overlay.contact_of(root).is_some());
            (wanted || self.votes.is_named(vote) && vote.outage.is_none())
                .then(|| storage.within(keys).filter(|&it| storage.get(it).has_game_data()).count())
        })
    }

    /// This peer as a voter. The first use draws its incarnation.
    fn voter(&mut self, cx: &mut Context) -> Voter {
        if self.votes.incarnation == 0 {
            self.votes.incarnation = cx.overlay.random().random_range(1..=u64::MAX);
            self.votes.dirty = true;
        }
        let (incarnation, durable) = (self.votes.incarnation, cx.storage.is_durable());
        Voter { id: Some(cx.me().into()), incarnation, durable }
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
        let outbid = self.votes.all_of(keys).any(|vote| {
            vote.promised > epoch
                || vote.promised == epoch && vote.root.is_some_and(|it| it != from)
        });
        let credible = is_credible(cx, epoch) && could_own(cx, from, keys);
        if from != cx.me() && !(self.votes.has_room_for(keys.len()) && credible) {
            cx.emit(Output::Refused);
            return Some(answer::Kind::Refused(0));
        } else if outbid {
            return Some(answer::Kind::Refused(
                self.votes.promised(keys).max(epoch.saturating_add(1)),
            ));
        }
        let mut promise = Promise {
            voter: Some(self.voter(cx)),
            original: self.votes.original,
            keeps_all: cx.storage.keeps_all() == Some(true),
            leaving: cx.overlay.standing() == Standing::Leaving,
            ..Promise::default()
        };
        for keys in keys {
            self.votes.change(keys, |vote| vote.forget_lapsed_outage(cx.now()));
            let ranges = self.votes.within(keys).map(|(keys, vote)| vote.range(keys));
            promise.ranges.extend(ranges.map(|range| range.encode(cx.now())));
            let copies = cx.storage.within(keys).filter_map(|group| cx.storage.summary(group));
            promise.copies.extend(copies.map(Arc::unwrap_or_clone));
            self.votes.dirty |= self.votes.change(keys, |vote| {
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
            _ => return Some(answer::Kind::Copy(cx.storage.get(group).whole())),
        };
        if !self.has_share(cx, (from, group), entries) {
            cx.emit(Output::Refused);
            return Some(answer::Kind::Refused(0));
        }
        for entry in entries {
            let position = cx.storage.get(group).position();
            match order {
                order::Kind::Install(_) => cx.storage.replace(group, &entry.into()),
                _ if entry.after == Some(position) => cx.storage.apply(group, entry),
                _ => return Some(answer::Kind::Refused(0)),
            }
        }
        None
    }

    fn has_share(&mut self, cx: &Context, (root, group): (Id, Id), entries: &[Entry]) -> bool {
        let (Self { votes, counts, bytes, .. }, storage) = (self, &*cx.storage);
        let held = || {
            storage.iter().filter_map(|(group, copy)| Some((votes.at(group)?.root?, copy.bytes())))
        };
        let (new, growth) = (!storage.get(group).exists(), entries.iter().map(Entry::encoded_len));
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
