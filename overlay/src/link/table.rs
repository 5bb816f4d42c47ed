//! The links by peer.

use super::GROWTH;
use crate::{Id, Map};

/// A map that remembers where it last found each of a few peers. Most traffic is with a handful
/// of the hundred or so, and the hash table costs two more cache misses for every message.
pub(super) struct Table<V> {
    entries: Map<Id, V>,
    hints: [u8; 64],
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self { entries: Map::default(), hints: [0; 64] }
    }
}

impl<V> Table<V> {
    pub(super) fn get(&self, peer: &Id) -> Option<&V> {
        Some(&self.entries[self.find(*peer)?])
    }

    pub(super) fn get_mut(&mut self, peer: &Id) -> Option<&mut V> {
        let index = self.find(*peer)?;
        self.hints[hint(*peer)] = index as u8;
        Some(&mut self.entries[index])
    }

    pub(super) fn insert(&mut self, peer: Id, value: V) {
        if self.entries.len() == self.entries.capacity() {
            self.entries.reserve_exact(GROWTH);
        }
        self.entries.insert(peer, value);
    }

    pub(super) fn remove(&mut self, peer: &Id) -> Option<V> {
        if self.entries.capacity() > self.len() + 2 * GROWTH {
            self.entries.shrink_to(self.len() + GROWTH / 2);
        }
        self.entries.swap_remove(peer)
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Id, &V)> {
        self.entries.iter().map(|(peer, value)| (*peer, value))
    }

    fn find(&self, peer: Id) -> Option<usize> {
        let index = self.hints[hint(peer)].into();
        match self.entries.get_index(index) {
            Some((found, _)) if *found == peer => Some(index),
            _ => self.entries.get_index_of(&peer),
        }
    }
}

fn hint(peer: Id) -> usize {
    u128::from(peer) as usize % 64
}
