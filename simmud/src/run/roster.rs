//! The living players, and the truth about the ring that they should form.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound::{Excluded, Unbounded},
};

use palmier::{Id, Time};

use super::participant::Participant;

#[derive(Default)]
pub(super) struct Roster {
    /// By index. Boxed, so that the place of one who is gone costs next to nothing.
    peers: Vec<Option<Box<Participant>>>,
    /// Those that have joined.
    ring: BTreeMap<Id, usize>,
    /// Those that a partition has cut off.
    far: BTreeSet<usize>,
}

impl Roster {
    /// Its index must be what [`Roster::spawned`] gave.
    pub(super) fn add(&mut self, peer: Participant) {
        self.peers.push(Some(Box::new(peer)));
    }

    /// Enters a peer in the ring, and returns it unless it had joined before.
    pub(super) fn join(&mut self, index: usize) -> Option<&mut Participant> {
        let peer = self.peers.get_mut(index)?.as_deref_mut().filter(|it| !it.has_joined())?;
        peer.set_joined();
        self.ring.insert(peer.id(), index);
        Some(peer)
    }

    pub(super) fn remove(&mut self, index: usize) -> Option<Participant> {
        let peer = *self.peers.get_mut(index)?.take()?;
        self.ring.remove(&peer.id());
        self.far.remove(&index);
        Some(peer)
    }

    /// Puts peers on the far side of the partition, and returns all who are there.
    pub(super) fn cut_off(&mut self, peers: impl IntoIterator<Item = usize>) -> Vec<usize> {
        self.far.extend(peers);
        self.far.iter().copied().collect()
    }

    pub(super) fn heal(&mut self) {
        self.far.clear();
    }

    pub(super) fn is_far(&self, index: usize) -> bool {
        self.far.contains(&index)
    }

    /// How many there have ever been.
    pub(super) fn spawned(&self) -> usize {
        self.peers.len()
    }

    pub(super) fn get(&self, index: usize) -> Option<&Participant> {
        self.peers.get(index)?.as_deref()
    }

    pub(super) fn get_mut(&mut self, index: usize) -> Option<&mut Participant> {
        self.peers.get_mut(index)?.as_deref_mut()
    }

    /// One that has joined.
    pub(super) fn find(&self, id: Id) -> Option<&Participant> {
        self.get(*self.ring.get(&id)?)
    }

    /// In the order of their indices.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Participant> {
        self.peers.iter().flatten().map(Box::as_ref)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Participant> {
        self.peers.iter_mut().flatten().map(Box::as_mut)
    }

    /// Those that have joined, in the order of their ids.
    pub(super) fn joined(&self) -> impl Iterator<Item = &Participant> {
        self.ring.values().filter_map(|&index| self.get(index))
    }

    /// Those of them that do not lie.
    pub(super) fn honest(&self) -> impl Iterator<Item = &Participant> {
        self.joined().filter(|peer| !peer.is_rogue())
    }

    pub(super) fn joined_count(&self) -> usize {
        self.ring.len()
    }

    /// All members, once round the ring from just after `key`, or backwards.
    pub(super) fn around(&self, key: Id) -> impl DoubleEndedIterator<Item = &Participant> {
        let lap = self.ring.range((Excluded(key), Unbounded)).chain(self.ring.range(..=key));
        lap.filter_map(|(_, &index)| self.get(index)).filter(|peer| !peer.is_guest())
    }

    /// Who should own `key`, of the members on the side of any partition that `peer` is on. A rogue that
    /// `peer` does not take as a leaf may have been voted out.
    pub(super) fn owner(&self, key: Id, peer: &Participant) -> Option<Id> {
        let far = self.is_far(peer.index());
        let is_member = |other: &Participant| {
            !other.is_rogue()
                || other.id() == peer.id()
                || peer.world().status().leaf_set.contains(&other.id())
        };
        let side = || {
            self.around(key).filter(|other| self.is_far(other.index()) == far && is_member(other))
        };
        let nearest = side().next().into_iter().chain(side().next_back());
        nearest.map(Participant::id).min_by_key(|id| id.rank(key))
    }

    /// Whether every leaf set is right and every member hangs on the owner of its group's key.
    pub(super) fn is_whole(&self, leaf_set: usize, now: Time) -> bool {
        let is_in_trees =
            |peer: &Participant| peer.player().member_of(now).all(|group| self.hangs(peer, group));
        self.joined().all(|peer| peer.is_guest() || self.has_right_leaves(peer, leaf_set))
            && self.joined().all(is_in_trees)
    }

    /// The same for the members of one group.
    pub(super) fn has_tree(&self, group: &str, now: Time) -> bool {
        let is_member = |peer: &&Participant| peer.player().member_of(now).any(|own| own == group);
        self.iter().filter(is_member).all(|peer| self.hangs(peer, group))
    }

    fn hangs(&self, member: &Participant, group: &str) -> bool {
        self.root_above(member, group) == self.owner(member.world().group_key(group), member)
    }

    fn has_right_leaves(&self, peer: &Participant, size: usize) -> bool {
        let others = || self.around(peer.id()).map(Participant::id).filter(|&id| id != peer.id());
        let right: BTreeSet<Id> =
            others().take(size / 2).chain(others().rev().take(size / 2)).collect();
        right == peer.world().status().leaf_set.into_iter().collect()
    }

    /// Climbs the tree along links that both ends know of.
    fn root_above(&self, member: &Participant, group: &str) -> Option<Id> {
        let mut path = vec![member.id()];
        let mut tree = member.world().tree(group)?;
        while let Some(parent) = tree.parent {
            tree = self.find(parent)?.world().tree(group)?;
            if path.contains(&parent) || !tree.children.contains(path.last()?) {
                return None;
            }
            path.push(parent);
        }
        tree.root.filter(|root| path.last() == Some(root))
    }
}

#[cfg(test)]
mod tests {
    use crate::run::{
        Faults, Testbed,
        fixture::{pass, plan, seconds, world},
    };

    #[test]
    fn a_key_belongs_to_the_nearest_member_on_the_askers_side() {
        let (_testbed, mut roster, _) = world(&plan(6, Faults::default()));
        roster.cut_off([1, 4]);
        for key in (0..32).map(|step| palmier::Id::from(step << 123)) {
            for (asker, side) in [(4, &[1, 4][..]), (0, &[0, 2, 3, 5])] {
                let ids = side.iter().map(|&index| roster.get(index).unwrap().id());
                let owner = roster.owner(key, roster.get(asker).unwrap());
                assert_eq!(owner, ids.min_by_key(|id| id.rank(key)));
            }
        }
    }

    #[test]
    fn the_world_is_not_whole_from_a_crash_until_the_leaf_sets_are_mended() {
        let plan = plan(12, Faults::default());
        let (mut testbed, mut roster, _) = world(&plan);
        assert!(roster.is_whole(plan.leaf_set, testbed.now()));
        testbed.crash(3, roster.remove(3).unwrap().world());
        assert!(!roster.is_whole(plan.leaf_set, testbed.now()));
        pass(&mut testbed, seconds(60));
        assert!(roster.is_whole(plan.leaf_set, testbed.now()));
    }
}
