//! Judges deliveries by the players' ledgers, and lookups by the true ring.

use std::{collections::BTreeSet, time::Duration};

use palmier::{Id, Time};

use super::{participant::Participant, plan::Plan, roster::Roster};
use crate::{
    game::Meter,
    measure::{Archive, Count, Histogram, Ledger, Metric, Tally, micros},
};

/// An update has at least this long to arrive.
const OPEN_FOR: Duration = Duration::from_secs(300);
const SETTLE_EVERY: Duration = Duration::from_secs(60);

/// In a shared world it only collects the ledgers, since the truth is in other processes too.
pub(super) struct Judge<'a> {
    plan: &'a Plan,
    archive: Archive,
    /// When old updates were last judged.
    settled: Time,
    misdelivered: BTreeSet<Id>,
}

impl<'a> Judge<'a> {
    pub(super) fn new(plan: &'a Plan, now: Time) -> Self {
        Self { plan, archive: Archive::default(), settled: now, misdelivered: BTreeSet::new() }
    }

    /// Takes a lookup of `key` that has ended at the peer with `index`.
    pub(super) fn lookup(&mut self, key: Id, index: usize, roster: &Roster) {
        // The receiver itself may be a step ahead of its own word that it has joined.
        if !self.plan.shared
            && let Some(receiver) = roster.get(index)
            && let Some(owner) = roster.owner(key, receiver)
            && owner.rank(key) < receiver.id().rank(key)
        {
            self.misdelivered.insert(key);
        }
    }

    /// Takes the ledger of a player whose play is over.
    pub(super) fn retire(&mut self, peer: &mut Participant, meter: &mut Meter) {
        self.archive.file(peer.player_mut().take_ledger(meter));
    }

    /// Judges the old updates now and then, so that the ledgers do not grow with the run.
    pub(super) fn settle(&mut self, roster: &mut Roster, now: Time) {
        if !self.plan.shared && now - self.settled >= SETTLE_EVERY {
            self.settled = now;
            let living = roster.iter_mut().map(|peer| peer.player_mut().account());
            self.archive.settle(living, now.as_micros().saturating_sub(micros(OPEN_FOR)));
        }
    }

    /// Completes `tally` once all players have retired. Returns the ledgers that it cannot judge.
    pub(super) fn finish(&mut self, tally: &mut Tally) -> Vec<Ledger> {
        let publishes = self.plan.scenario.publishes();
        [Count::Lookups, Count::LookupsLost].into_iter().for_each(|count| tally.add(count, 0));
        if publishes {
            [Count::Duplicates, Count::Gaps].into_iter().for_each(|count| tally.add(count, 0));
        } else {
            // They count what groups carry, and the tiers send most positions in other ways.
            tally.spreads[Metric::SubscriberPositions] = Histogram::default();
            tally.spreads[Metric::Positions] = Histogram::default();
        }
        if tally.get(Count::Acknowledged).is_some() {
            tally.add(Count::Conflicts, 0);
        }
        let archive = std::mem::take(&mut self.archive);
        if self.plan.shared {
            return archive.into_ledgers();
        }
        if publishes {
            archive.add_to(tally);
        }
        tally.add(Count::Misdelivered, self.misdelivered.len() as u64);
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::{Faults, fixture};

    #[test]
    fn only_a_run_that_is_the_whole_world_judges_lookups_and_ledgers() {
        for (shared, expected) in [(false, (Some(1), 0)), (true, (None, 2))] {
            let plan = Plan { shared, ..fixture::plan(2, Faults::default()) };
            let (_testbed, mut roster, mut meter) = fixture::world(&plan);
            let mut judge = Judge::new(&plan, meter.now);
            roster.iter().for_each(|owner| judge.lookup(owner.id(), 0, &roster));
            roster.iter_mut().for_each(|peer| judge.retire(peer, &mut meter));
            let ledgers = judge.finish(&mut meter.tally);
            assert_eq!((meter.tally.get(Count::Misdelivered), ledgers.len()), expected);
        }
    }
}
