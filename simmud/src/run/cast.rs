//! The living players, and the truth about the ring that they should form.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound::{Excluded, Unbounded},
};

use palmier::{Id, Time, World};

use super::seat::Seat;
use crate::game::Player;

/// Every player by its index, for as long as it lives.
#[derive(Default)]
pub(super) struct Cast {
    /// Boxed, so that the place of one who is gone costs next to nothing.
    pub(super) seats: Vec<Option<Box<Seat>>>,
    /// Those that have joined.
    pub(super) ring: BTreeMap<Id, usize>,
    /// The peers whose part is over, until they have stopped.
    pub(super) leaving: BTreeMap<usize, Player>,
}

impl Cast {
    pub(super) fn get(&self, index: usize) -> Option<&Seat> {
        self.seats.get(index)?.as_deref()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Seat> {
        self.seats.iter().flatten().map(Box::as_ref)
    }

    pub(super) fn living(&mut self) -> impl Iterator<Item = &mut Seat> {
        self.seats.iter_mut().flatten().map(Box::as_mut)
    }

    /// All members, once round the ring from just after `key`, or backwards.
    pub(super) fn around(&self, key: Id) -> impl DoubleEndedIterator<Item = &Seat> {
        let lap = self.ring.range((Excluded(key), Unbounded)).chain(self.ring.range(..=key));
        lap.filter_map(|(_, &index)| self.get(index)).filter(|seat| !seat.guest)
    }

    /// Who should own `key`, of those who have joined on one side of any partition.
    pub(super) fn owner(&self, key: Id, far: bool) -> Option<Id> {
        let side = || self.around(key).filter(|seat| seat.far == far).map(|seat| seat.id);
        side().next().into_iter().chain(side().next_back()).min_by_key(|id| id.rank(key))
    }

    /// Whether every leaf set is right and every member hangs on the owner of its group's key.
    pub(super) fn is_whole(&self, leaf_set: usize, now: Time) -> bool {
        let joined = || self.iter().filter(|seat| seat.joined);
        joined().all(|seat| seat.guest || self.has_right_leaves(seat, leaf_set))
            && joined().all(|seat| seat.player.member_of(now).all(|group| self.hangs(seat, group)))
    }

    /// The same for the members of one group.
    pub(super) fn has_tree(&self, group: &str, now: Time) -> bool {
        let is_member = |seat: &&Seat| seat.player.member_of(now).any(|own| own == group);
        self.iter().filter(is_member).all(|seat| self.hangs(seat, group))
    }

    fn hangs(&self, member: &Seat, group: &str) -> bool {
        self.root_above(member, group)
            == self.owner(member.player.world().group_key(group), member.far)
    }

    fn has_right_leaves(&self, seat: &Seat, size: usize) -> bool {
        let others = || self.around(seat.id).map(|other| other.id).filter(|&id| id != seat.id);
        let right: BTreeSet<Id> =
            others().take(size / 2).chain(others().rev().take(size / 2)).collect();
        right == seat.player.world().status().leaf_set.into_iter().collect()
    }

    /// Climbs the tree along links that both ends know of.
    fn root_above(&self, member: &Seat, group: &str) -> Option<Id> {
        let mut path = vec![member.id];
        let mut tree = member.player.world().tree(group)?;
        while let Some(parent) = tree.parent {
            tree = self.world_of(parent)?.tree(group)?;
            if path.contains(&parent) || !tree.children.contains(path.last()?) {
                return None;
            }
            path.push(parent);
        }
        tree.root.filter(|root| path.last() == Some(root))
    }

    fn world_of(&self, id: Id) -> Option<&World> {
        Some(self.get(*self.ring.get(&id)?)?.player.world())
    }
}
