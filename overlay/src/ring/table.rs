//! The routing table. Row `r` holds peers that share `r` digits with this one, one for each
//! value of the next digit.

use std::time::Duration;

use rand::RngExt;

use super::leaf_set::LeafSet;
use crate::{Config, Id, Random, link::Links};

pub(crate) struct Table {
    me: Id,
    digit_bits: u32,
    proximity: bool,
    /// Row after row, grown as needed. An empty slot holds `me`.
    slots: Vec<Id>,
}

/// A place in the table, and so a range of ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Slot {
    pub(crate) row: u32,
    digit: u32,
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

    /// The slot whose range holds `key`. This peer's own id has none.
    pub(crate) fn slot_of(&self, key: Id) -> Option<Slot> {
        let row = self.shared_digits(self.me, key);
        (key != self.me).then(|| Slot { row, digit: self.digit(key, row) })
    }

    /// The slots of a row, without the one that holds this peer's own digit.
    pub(crate) fn slots_of(&self, row: u32) -> impl Iterator<Item = Slot> {
        let own = self.digit(self.me, row);
        let digits = (0..1 << self.digit_bits).filter(move |&digit| digit != own);
        digits.map(move |digit| Slot { row, digit })
    }

    /// The key in a slot's range whose remaining digits come from `filler`.
    pub(crate) fn key_in(&self, slot: Slot, filler: u128) -> Id {
        let below = |digits: u32| u128::MAX.checked_shr(digits * self.digit_bits).unwrap_or(0);
        let digit = u128::from(slot.digit) << (128 - self.digit_bits);
        let digit = digit.checked_shr(slot.row * self.digit_bits).unwrap_or(0);
        (u128::from(self.me) & !below(slot.row) | digit | filler & below(slot.row + 1)).into()
    }

    pub(crate) fn get(&self, slot: Slot) -> Option<Id> {
        self.slots.get(self.index(slot)).copied().filter(|&id| id != self.me)
    }

    pub(crate) fn contains(&self, peer: Id) -> bool {
        self.slot_of(peer).and_then(|slot| self.get(slot)) == Some(peer)
    }

    /// Puts a peer in its slot, in place of whoever is there.
    pub(crate) fn insert(&mut self, peer: Id) {
        let Some(slot) = self.slot_of(peer) else { return };
        let length = (slot.row as usize + 1) << self.digit_bits;
        if self.slots.len() < length {
            self.slots.reserve_exact(length - self.slots.len());
            self.slots.resize(length, self.me);
        }
        let index = self.index(slot);
        self.slots[index] = peer;
    }

    /// Takes a member if its slot is empty or, under proximity, it is nearer.
    pub(super) fn consider(&mut self, peer: Id, links: &Links) {
        let near = links.round_trip(peer).filter(|_| self.proximity);
        if self.would_improve(peer, near.unwrap_or(Duration::MAX), links) {
            self.insert(peer);
        }
    }

    /// Gives a new leaf the same chance of its slot as the other leaves that fit there.
    pub(super) fn adopt(&mut self, leaf: Id, leaves: &LeafSet, links: &Links, random: &mut Random) {
        let slot = self.slot_of(leaf);
        let rivals = leaves.ids().iter().filter(|&&other| self.slot_of(other) == slot).count();
        if !self.proximity && random.random_ratio(1, rivals.max(1) as u32) {
            self.insert(leaf);
        } else {
            self.consider(leaf, links);
        }
    }

    pub(super) fn would_improve(&self, peer: Id, round_trip: Duration, links: &Links) -> bool {
        let is_farther = |held| links.round_trip(held).is_some_and(|theirs| round_trip < theirs);
        self.slot_of(peer).is_some_and(|slot| self.get(slot).is_none_or(is_farther))
    }

    pub(crate) fn remove(&mut self, peer: Id) {
        if let Some(slot) = self.slot_of(peer).filter(|&slot| self.get(slot) == Some(peer)) {
            let index = self.index(slot);
            self.slots[index] = self.me;
        }
    }

    fn index(&self, slot: Slot) -> usize {
        (slot.row << self.digit_bits | slot.digit) as usize
    }

    fn digit(&self, id: Id, row: u32) -> u32 {
        let rest = u128::from(id).checked_shl(row * self.digit_bits).unwrap_or(0);
        (rest >> (128 - self.digit_bits)) as u32
    }
}
