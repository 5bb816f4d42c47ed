//! The cells whose keys this peer owns, and each other peer's share of them.

use palmier_overlay::{Id, Map, Shares};

use crate::context::Context;

/// The most cells that one peer is the root of, and the most that one other peer has opened.
const MAX_ROOTS: usize = 16_384;
const MAX_OPENED: usize = MAX_ROOTS / 4;

/// By their keys, each with the peer that has opened it.
pub(crate) struct Roots<T> {
    all: Map<Id, (Id, Box<T>)>,
    opened: Shares<MAX_OPENED>,
}

impl<T> Default for Roots<T> {
    fn default() -> Self {
        Self { all: Map::default(), opened: Shares::default() }
    }
}

impl<T> Roots<T> {
    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(crate) fn get(&self, key: Id) -> Option<&T> {
        self.all.get(&key).map(|(_, root)| &**root)
    }

    pub(crate) fn get_mut(&mut self, key: Id) -> Option<&mut T> {
        self.all.get_mut(&key).map(|(_, root)| &mut **root)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.all.values().map(|(_, root)| &**root)
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.all.values_mut().map(|(_, root)| &mut **root)
    }

    /// The root for a key, which is made if the limits allow.
    pub(crate) fn open<'a, S>(
        &mut self,
        cx: &mut Context<'a, S>,
        (opener, key): (Id, Id),
        make: impl FnOnce(&mut Context<'a, S>) -> Option<T>,
    ) -> Option<&mut T> {
        if !self.all.contains_key(&key) {
            let all = || self.all.values().map(|&(opener, _)| (opener, 1));
            let room = self.all.len() < MAX_ROOTS
                && (opener == cx.me() || self.opened.take(cx.now(), opener, 1, all));
            let root = cx.admits(room).then(|| make(cx))??;
            self.all.insert(key, (opener, root.into()));
        }
        self.get_mut(key)
    }

    pub(crate) fn remove(&mut self, key: Id) -> Option<Box<T>> {
        self.all.swap_remove(&key).map(|(_, root)| root)
    }

    /// Takes out those that are picked.
    pub(crate) fn extract(&mut self, mut picks: impl FnMut(&mut T) -> bool) -> Vec<Box<T>> {
        self.all.extract_if(.., |_, (_, root)| picks(root)).map(|(_, (_, root))| root).collect()
    }
}
