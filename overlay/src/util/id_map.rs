//! A map for the hot path.

use std::ops::Deref;

use crate::{Id, Map};

/// How many entries are added at a time. These maps are most of a peer's memory, so doubling them
/// would waste much of it.
const GROWTH: usize = 8;

/// A [`Map`] by id that remembers where it last found each of a few entries. Most messages concern
/// a handful of them, and the hash table would cost each message two more cache misses.
#[derive(Debug)]
pub struct IdMap<V> {
    entries: Map<Id, V>,
    hints: [u8; 64],
}

impl<V> Default for IdMap<V> {
    fn default() -> Self {
        Self { entries: Map::default(), hints: [0; 64] }
    }
}

impl<V> Deref for IdMap<V> {
    type Target = Map<Id, V>;

    fn deref(&self) -> &Map<Id, V> {
        &self.entries
    }
}

impl<V> IdMap<V> {
    /// Looks up an entry.
    pub fn get(&self, id: &Id) -> Option<&V> {
        Some(&self.entries[self.find(*id)?])
    }

    /// Looks up an entry, and remembers where it is.
    pub fn get_mut(&mut self, id: &Id) -> Option<&mut V> {
        let index = self.find(*id)?;
        self.hints[hint(*id)] = index as u8;
        Some(&mut self.entries[index])
    }

    /// Looks up an entry, which is made if there is none.
    pub fn get_or_insert_with(&mut self, id: Id, make: impl FnOnce() -> V) -> &mut V {
        let index = self.find(id).unwrap_or_else(|| {
            if self.len() == self.capacity() {
                self.entries.reserve_exact(self.len().clamp(1, GROWTH) + self.len() / 16);
            }
            self.entries.insert_full(id, make()).0
        });
        self.hints[hint(id)] = index as u8;
        &mut self.entries[index]
    }

    /// Removes an entry. The last one takes its place in the order.
    pub fn remove(&mut self, id: &Id) -> Option<V> {
        self.trim();
        self.entries.swap_remove(id)
    }

    /// Keeps the entries that pass a test, which may change them.
    pub fn retain(&mut self, keep: impl FnMut(&Id, &mut V) -> bool) {
        self.entries.retain(keep);
        self.trim();
    }

    /// All values, to change them.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.entries.values_mut()
    }

    /// Moves to a smaller block if much is spare. An allocator may not shrink one in place.
    fn trim(&mut self) {
        if self.capacity() > self.len() + self.len() / 16 + 2 * GROWTH {
            let smaller = Map::with_capacity_and_hasher(self.len(), Default::default());
            let old = std::mem::replace(&mut self.entries, smaller);
            self.entries.extend(old);
        }
    }

    fn find(&self, id: Id) -> Option<usize> {
        let index = self.hints[hint(id)].into();
        match self.entries.get_index(index) {
            Some((found, _)) if *found == id => Some(index),
            _ => self.entries.get_index_of(&id),
        }
    }
}

fn hint(id: Id) -> usize {
    u128::from(id) as usize % 64
}
