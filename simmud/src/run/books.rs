//! Judges what the players wrote down: the old part as a long run goes on, and the rest at its end.

use std::time::Duration;

use anyhow::Result;

use super::{Run, Testbed};
use crate::{
    measure::{Count, Histogram, Metric, micros},
    report::Measurements,
};

/// An update has at least this long to arrive.
const OPEN_FOR: Duration = Duration::from_secs(300);
const SETTLE_EVERY: Duration = Duration::from_secs(60);

impl<S: Testbed> Run<'_, S> {
    /// Keeps the ledgers from growing with the run, where it has all of them.
    pub(super) fn settle_books(&mut self) {
        let now = self.testbed.now();
        if self.is_playing() && !self.testbed.is_shared() && now - self.settled >= SETTLE_EVERY {
            self.settled = now;
            let living = self.cast.living().map(|seat| seat.player.account());
            self.archive.settle(living, now.as_micros().saturating_sub(micros(OPEN_FOR)));
        }
    }

    pub(super) fn close_books(&mut self, played: Duration) -> Result<Measurements> {
        let complete = !self.interrupt.is_raised();
        if let Some(director) = self.director.take() {
            director.finish(&self.cast, &mut self.meter, complete);
        }
        for seat in self.cast.living() {
            if complete {
                seat.player.give_up_lookups(&mut self.meter);
            }
            self.archive.file(seat.player.take_ledger(&mut self.meter));
        }

        // What comes after this is too late to count.
        let mut tally = self.meter.tally.clone();
        let (recovery, least_delays) = (self.schedule.recovery(), self.meter.least_delays.clone());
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
        // Only a run that sees the whole world can judge it, and needs no ledgers afterwards.
        let (archive, mut ledgers) = (std::mem::take(&mut self.archive), Vec::new());
        if self.testbed.is_shared() {
            ledgers = archive.into_ledgers();
        } else {
            if publishes {
                archive.add_to(&mut tally);
            }
            tally.add(Count::Misdelivered, self.misdelivered.len() as u64);
            if tally.get(Count::Acknowledged).is_some() {
                self.audit_objects(&mut tally)?;
            }
        }
        let peers = self.parts;
        Ok(Measurements { peers, players: peers, played, recovery, tally, ledgers, least_delays })
    }
}
