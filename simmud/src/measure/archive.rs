//! The ledgers of a run, and how one that holds the whole world keeps them short.

use std::collections::BTreeMap;

use super::{Deliveries, GRACE, Group, Ledger, Membership, Tally, micros};

/// The ledgers of those who are gone, and the verdict on the updates that all ledgers have dropped.
#[derive(Default)]
pub(crate) struct Archive {
    ledgers: Vec<Ledger>,
    settled: Deliveries,
}

/// A living player's ledger, and since when it has been a member of each of its present groups.
pub(crate) type Account<'a> = (&'a mut Ledger, Vec<(Group, u64)>);

impl Archive {
    pub(crate) fn file(&mut self, ledger: Ledger) {
        self.ledgers.push(ledger);
    }

    /// Judges the updates from before `time`, and drops all that was kept for them. It needs every
    /// player of the world, on one clock, and `time` must lie more than [`GRACE`] back.
    pub(crate) fn settle<'a>(&mut self, living: impl Iterator<Item = Account<'a>>, time: u64) {
        let mut all: Vec<&mut Ledger> = self.ledgers.iter_mut().collect();
        for (ledger, subscriptions) in living {
            // Just long enough for these updates, so that it is dropped with them.
            let until = time + micros(GRACE) - 1;
            let so_far =
                subscriptions.into_iter().map(|(group, from)| Membership { group, from, until });
            ledger.memberships.extend(so_far);
            all.push(ledger);
        }
        self.settled += Deliveries::before(all.iter().map(|ledger| &**ledger), time);
        let dropped: BTreeMap<_, _> =
            all.iter_mut().map(|ledger| (ledger.author, ledger.drop_before(time))).collect();
        all.iter_mut().for_each(|ledger| ledger.drop_arrivals(&dropped));
        self.ledgers.retain(|it| !it.published.is_empty() || !it.memberships.is_empty());
    }

    /// Judges the rest, once every ledger is filed.
    pub(crate) fn add_to(mut self, tally: &mut Tally) {
        self.settled += Deliveries::before(&self.ledgers, u64::MAX);
        self.settled.add_to(tally);
    }

    /// For a run that cannot judge them, since other players are in other processes.
    pub(crate) fn into_ledgers(self) -> Vec<Ledger> {
        self.ledgers
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::{measure::Count, random::Stream};

    const TICK: u64 = 250_000;
    const PLAYERS: usize = 6;

    /// Players come, go and change groups, and updates are lost or late. Returns what was expected
    /// and delivered, and the bytes that the ledgers take at the end.
    fn play(seed: u64, ticks: u64, settles: bool) -> ([u64; 2], usize) {
        let (mut random, mut archive) = (Stream::Script.of(seed, 0), Archive::default());
        let mut authors = 0..;
        let mut newcomer = || Ledger::new(authors.next().unwrap(), 0);
        let mut players = [(); PLAYERS].map(|()| (newcomer(), 0, 0));
        let mut under_way = Vec::new();
        for tick in 1..=ticks {
            let now = tick * TICK;
            for (ledger, group, from) in &mut players {
                if random.random_bool(0.9) {
                    let update = (ledger.author, ledger.next_number());
                    under_way.push((tick + random.random_range(0..12), update));
                    ledger.publish(*group, now, TICK);
                }
                if random.random_bool(0.03) || tick == ticks {
                    ledger.memberships.push(Membership { group: *group, from: *from, until: now });
                    (*group, *from) = (random.random_range(0..2), now);
                    if random.random_bool(0.3) || tick == ticks {
                        archive.file(std::mem::replace(ledger, newcomer()));
                    }
                }
            }
            for (_, (author, number)) in under_way.extract_if(.., |(due, _)| *due <= tick) {
                for (ledger, ..) in players.iter_mut().filter(|_| random.random_bool(0.8)) {
                    assert!(ledger.receive(author, number), "a number was given twice");
                }
            }
            if settles && tick % 7 == 0 && tick < ticks {
                let living =
                    players.iter_mut().map(|(it, group, from)| (it, vec![(*group, *from)]));
                // On an update's time, and on either side of it.
                archive.settle(living, (now + tick % 3).saturating_sub(14 * TICK + 1));
            }
        }
        let (bytes, mut tally) =
            (serde_json::to_vec(&archive.ledgers).unwrap().len(), Tally::default());
        archive.add_to(&mut tally);
        ([Count::Expected, Count::Delivered].map(|count| tally.get(count).unwrap()), bytes)
    }

    #[test]
    fn settling_changes_no_count_and_keeps_the_ledgers_short() {
        for seed in 0..20 {
            let ((whole, long), (settled, short)) =
                (play(seed, 2000, false), play(seed, 2000, true));
            assert_eq!(settled, whole, "seed {seed}");
            assert!(10_000 < whole[1] && whole[1] < whole[0], "seed {seed}: {whole:?}");
            assert!(short < long / 30, "seed {seed}: {short} of {long} bytes");
        }
    }
}
