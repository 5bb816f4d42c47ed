//! A limit on each peer's part of a table that all peers share.

use std::time::Duration;

use crate::{Id, Map, Time};

/// The least and the most time between two counts of a crowded table.
const SOON: Duration = Duration::from_secs(1);
const LATE: Duration = Duration::from_secs(60);

/// Keeps each peer's part of a table within `LIMIT`.
///
/// It hears only of what is added, and counts the table when that could be too much. So the table
/// need not report what it drops, and one that stays small is hardly ever counted.
#[derive(Debug, Default)]
pub struct Shares<const LIMIT: usize> {
    /// No less than all peers hold together.
    total: usize,
    /// While the table is crowded: when it was counted, and no less than each peer holds.
    parts: Option<Box<(Time, Map<Id, usize>)>>,
}

impl<const LIMIT: usize> Shares<LIMIT> {
    /// Adds to a peer's part, unless that takes it past the limit. `table` lists what is held now.
    pub fn take<I: IntoIterator<Item = (Id, usize)>>(
        &mut self,
        now: Time,
        peer: Id,
        amount: usize,
        table: impl FnOnce() -> I,
    ) -> bool {
        let full = self.part(peer) + amount > LIMIT;
        let wait = if full { SOON } else { LATE };
        if self.parts.as_ref().map_or(full, |parts| parts.0 + wait <= now) {
            let mut parts = Map::default();
            table().into_iter().for_each(|(peer, held)| *parts.entry(peer).or_default() += held);
            self.total = parts.values().sum();
            self.parts = (self.total + amount > LIMIT / 2).then(|| Box::new((now, parts)));
        }
        if amount > 0 && self.part(peer) + amount > LIMIT {
            return false;
        }
        self.total = self.total.saturating_add(amount);
        self.parts.iter_mut().for_each(|parts| *parts.1.entry(peer).or_default() += amount);
        true
    }

    fn part(&self, peer: Id) -> usize {
        self.parts.as_ref().map_or(self.total, |parts| parts.1.get(&peer).copied().unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_part_leaves_room_for_others_and_frees_up_with_the_table() {
        let (mut shares, mut table) = (Shares::<10>::default(), Vec::new());
        let mut add = |table: &mut Vec<_>, now, peer: u128| {
            let taken = shares.take(now, peer.into(), 1, || table.clone());
            table.extend(taken.then_some((Id::from(peer), 1)));
            taken
        };
        for peer in 1..4 {
            assert_eq!((0..30).filter(|_| add(&mut table, Time::ZERO, peer)).count(), 10);
        }
        table.drain(..4);
        assert_eq!((0..30).filter(|_| add(&mut table, Time::ZERO + SOON, 1)).count(), 4);
    }
}
