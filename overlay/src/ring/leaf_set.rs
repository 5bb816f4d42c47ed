//! The peers nearest on the ring: half clockwise, half counter-clockwise.

use crate::Id;

pub(crate) struct LeafSet {
    me: Id,
    size: usize,
    /// In clockwise order from `me`, so the two sides are the two halves.
    ids: Vec<Id>,
}

impl LeafSet {
    pub(crate) fn new(me: Id, size: usize) -> Self {
        Self { me, size, ids: Vec::with_capacity(size + 1) }
    }

    /// The leaf set that these peers make for `me`.
    pub(crate) fn among(me: Id, size: usize, peers: impl Iterator<Item = Id>) -> Self {
        let mut ids: Vec<Id> = peers.collect();
        ids.retain(|&peer| peer != me);
        ids.sort_unstable_by_key(|&peer| me.clockwise_to(peer));
        ids.dedup();
        if ids.len() > size {
            ids.drain(size / 2..ids.len() - size / 2);
        }
        Self { me, size, ids }
    }

    pub(crate) fn ids(&self) -> &[Id] {
        &self.ids
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.ids.len() == self.size
    }

    pub(crate) fn contains(&self, peer: Id) -> bool {
        self.find(peer).is_ok()
    }

    /// Whether [`LeafSet::insert`] would take the peer.
    pub(crate) fn admits(&self, peer: Id) -> bool {
        self.place_for(peer).is_some()
    }

    /// Adds a peer if it is among the nearest, which may push out the farthest.
    pub(crate) fn insert(&mut self, peer: Id) -> bool {
        let Some(index) = self.place_for(peer) else { return false };
        self.ids.insert(index, peer);
        if self.ids.len() > self.size {
            self.ids.remove(self.size / 2);
        }
        true
    }

    pub(crate) fn remove(&mut self, peer: Id) -> bool {
        self.find(peer).map(|index| self.ids.remove(index)).is_ok()
    }

    /// Whether `key` lies between the two farthest leaves. A set with room covers the whole ring.
    pub(crate) fn covers(&self, key: Id) -> bool {
        !self.is_full() || self.find(key) != Err(self.size / 2)
    }

    /// Whether all keys from `first` clockwise to `last` are covered.
    pub(crate) fn covers_all(&self, first: Id, last: Id) -> bool {
        let Some(&start) = self.ids.get(self.size / 2).filter(|_| self.is_full()) else {
            return true;
        };
        let in_order = start.clockwise_to(first) <= start.clockwise_to(last);
        in_order && self.covers(first) && self.covers(last)
    }

    /// Whether the members on both sides of a key, and `margin` more beyond each, are in sight.
    pub(crate) fn is_inner(&self, key: Id, margin: usize) -> bool {
        let line = self.line();
        let before =
            line.partition_point(|&it| line[0].clockwise_to(it) <= line[0].clockwise_to(key));
        margin < before && before + margin < line.len()
    }

    /// Those of the leaves and this peer that a leaf has as leaves too.
    pub(crate) fn shared_with(&self, leaf: Id) -> Vec<Id> {
        let line = self.line();
        let place = line.iter().position(|&it| it == leaf).unwrap_or(0);
        let is_shared = |index: usize| {
            index != place && (!self.is_full() || index.abs_diff(place) <= self.size / 2)
        };
        (0..line.len()).filter(|&index| is_shared(index)).map(|index| line[index]).collect()
    }

    /// The next peer on each side.
    pub(crate) fn adjacent(&self) -> impl Iterator<Item = Id> {
        self.ids.first().into_iter().chain(self.ids.last()).copied()
    }

    /// The leaves on both sides of the widest gap, who know most of what lies beyond.
    pub(crate) fn farthest(&self) -> Vec<Id> {
        let widest = self.ids.windows(2).max_by_key(|pair| pair[0].clockwise_to(pair[1]));
        widest.unwrap_or(&self.ids).to_vec()
    }

    /// The `count` nearest to `key` among the leaves and `also`, the nearest first.
    pub(crate) fn nearest(&self, key: Id, count: usize, also: Option<Id>) -> Vec<Id> {
        let mut nearest: Vec<Id> = self.ids.iter().copied().chain(also).collect();
        if count < nearest.len() {
            nearest.select_nth_unstable_by_key(count, |peer| peer.rank(key));
            nearest.truncate(count);
        }
        nearest.sort_unstable_by_key(|peer| peer.rank(key));
        nearest
    }

    /// The leaves and this peer, clockwise from the end of the stretch that is out of sight.
    fn line(&self) -> Vec<Id> {
        let mut line = Vec::from_iter([self.me].into_iter().chain(self.ids.iter().copied()));
        let gap = |&index: &usize| line[index].clockwise_to(line[(index + 1) % line.len()]);
        let widest = if self.is_full() {
            self.size / 2
        } else {
            (0..line.len()).max_by_key(gap).unwrap_or(0)
        };
        line.rotate_left(widest + 1);
        line
    }

    fn place_for(&self, peer: Id) -> Option<usize> {
        let index = self.find(peer).err().filter(|_| peer != self.me)?;
        (!self.is_full() || index != self.size / 2).then_some(index)
    }

    fn find(&self, key: Id) -> Result<usize, usize> {
        self.ids.binary_search_by_key(&self.me.clockwise_to(key), |&id| self.me.clockwise_to(id))
    }
}
