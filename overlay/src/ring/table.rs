//! The routing table. Row `r` holds peers that share `r` digits with this one, one for each
//! value of the next digit.

use std::time::Duration;

use rand::RngExt;

use super::leaf_set::LeafSet;
use crate::{Config, Id, Random, link::Links};

/// The most entries of one address block.
const PER_BLOCK: usize = 2;

pub(crate) struct Table {
    me: Id,
    digit_bits: u32,
    proximity: bool,
    /// Row after row, grown as needed. An empty slot holds `me`.
    slots: Vec<Id>,
}

impl Table {
    pub(crate) fn new(me: Id, &Config { digit_bits, proximity, .. }: &Config) -> Self {
        Self { me, digit_bits, proximity, slots: Vec::new() }
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = Id> {
        self.slots.iter().copied().filter(|&id| id != self.me)
    }

    /// The rows that have ever held a peer.
    pub(crate) fn rows(&self) -> u32 {
        (self.slots.len() >> self.digit_bits) as u32
    }

    pub(crate) fn row(&self, row: u32) -> impl Iterator<Item = Id> {
        let slots = self.slots.chunks(1 << self.digit_bits).nth(row as usize);
        slots.into_iter().flatten().copied().filter(|&id| id != self.me)
    }

    pub(crate) fn shared_digits(&self, a: Id, b: Id) -> u32 {
        (u128::from(a) ^ u128::from(b)).leading_zeros() / self.digit_bits
    }

    /// The peer in the slot whose range holds `key`.
    pub(crate) fn entry_for(&self, key: Id) -> Option<Id> {
        self.slots.get(self.slot_of(key)?).copied().filter(|&id| id != self.me)
    }

    pub(crate) fn contains(&self, peer: Id) -> bool {
        self.entry_for(peer) == Some(peer)
    }

    /// The first and the last key of each empty slot, but for those that hold this peer's own id.
    pub(crate) fn gaps(&self) -> impl Iterator<Item = (u128, u128)> {
        let (me, bits) = (u128::from(self.me), self.digit_bits);
        let below = move |digits: u32| u128::MAX.checked_shr(digits * bits).unwrap_or(0);
        let empty = (0u32..).zip(&self.slots).filter(|(_, id)| **id == self.me);
        let ranges = empty.map(move |(slot, _)| {
            let row = slot >> bits;
            let digit = u128::from(slot) << (128 - bits) >> (row * bits);
            let first = me & !below(row) | digit;
            (first, first | below(row + 1))
        });
        ranges.filter(move |&(first, last)| !(first..=last).contains(&me))
    }

    /// Puts a peer in its slot, in place of whoever is there.
    pub(crate) fn insert(&mut self, peer: Id) {
        let Some(slot) = self.slot_of(peer) else { return };
        let length = (slot + 1).next_multiple_of(1 << self.digit_bits);
        if self.slots.len() < length {
            self.slots.reserve_exact(length - self.slots.len());
            self.slots.resize(length, self.me);
        }
        self.slots[slot] = peer;
    }

    /// Takes a member if its slot is empty or, under proximity, it is nearer.
    pub(super) fn consider(&mut self, peer: Id, links: &Links) {
        let near = links.round_trip(peer).filter(|_| self.proximity);
        if self.would_improve(peer, near.unwrap_or(Duration::MAX), links) {
            self.admit(peer, links);
        }
    }

    /// Inserts a peer, unless its address block has its share of the table.
    pub(super) fn admit(&mut self, peer: Id, links: &Links) {
        let others = |block| self.ids().filter(|&it| links.block(it) == Some(block)).count();
        if links.block(peer).is_none_or(|block| others(block) < PER_BLOCK) || !links.is_diverse() {
            self.insert(peer);
        }
    }

    /// Gives a new leaf the same chance of its slot as the other leaves that fit there.
    pub(super) fn adopt(&mut self, leaf: Id, leaves: &LeafSet, links: &Links, random: &mut Random) {
        let slot = self.slot_of(leaf);
        let rivals = leaves.ids().iter().filter(|&&other| self.slot_of(other) == slot).count();
        if !self.proximity && random.random_ratio(1, rivals.max(1) as u32) {
            self.admit(leaf, links);
        } else {
            self.consider(leaf, links);
        }
    }

    pub(super) fn would_improve(&self, peer: Id, round_trip: Duration, links: &Links) -> bool {
        let is_farther = |held| links.round_trip(held).is_some_and(|theirs| round_trip < theirs);
        peer != self.me && self.entry_for(peer).is_none_or(is_farther)
    }

    pub(crate) fn remove(&mut self, peer: Id) {
        if let Some(slot) = self.slot_of(peer).filter(|_| self.contains(peer)) {
            self.slots[slot] = self.me;
        }
    }

    /// The index of the slot whose range holds `key`. This peer's own id has none.
    fn slot_of(&self, key: Id) -> Option<usize> {
        (key != self.me).then(|| {
            let row = self.shared_digits(self.me, key);
            let digit = u128::from(key) << (row * self.digit_bits) >> (128 - self.digit_bits);
            (row << self.digit_bits | digit as u32) as usize
        })
    }
}
