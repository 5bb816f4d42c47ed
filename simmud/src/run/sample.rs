//! Samples what the players show, and their clocks, against the truth that only the run has.

use std::collections::BTreeMap;

use super::{Run, Testbed};
use crate::measure::{Metric, Tag};

/// Pairs of peers of which one sees the other, by their indices.
type Acquaintances = Vec<(usize, usize)>;

impl<S: Testbed> Run<'_, S> {
    pub(super) fn sample(&mut self) {
        self.meter.now = self.testbed.now();
        let pairs = match self.plan.scenario.sight() {
            Some(sight) => self.sample_views(sight),
            None if self.plan.faults.skew => self.fellow_members(),
            None => return,
        };
        if self.meter.measuring {
            self.compare_clocks(pairs);
        }
    }

    /// A sample outside the measured play only tells later ones how long entities have matched.
    fn sample_views(&mut self, sight: f64) -> Acquaintances {
        let Self { cast, meter, testbed, oracle, .. } = self;
        let mut world = Vec::new();
        for seat in cast.iter() {
            let author = seat.player.author();
            let body = |slot| Some((Tag { author, slot }, seat.script.body(slot, meter)?));
            world.extend((0..).map_while(body));
        }
        let (measuring, mut pairs) = (meter.measuring, Acquaintances::new());
        let counts = oracle.sample(&world, sight, |observer| {
            // In a run that is the whole world, a player's name is its index.
            let index = observer.author as usize;
            let Some(own) = cast.get(index) else { return Vec::new() };
            let Some(filter) = own.script.filter() else { return Vec::new() };
            // Real time goes on during a sample.
            meter.now = testbed.now();
            let shown = filter.visible(observer.slot, own.player.world(), meter.now);
            for shown in shown.iter().filter(|_| measuring) {
                let (owner, slot) = (shown.tag.author as usize, shown.tag.slot);
                if let Some(truth) = cast.get(owner).and_then(|seat| seat.script.body(slot, meter))
                {
                    let error =
                        truth.position.distance(shown.position) * Metric::Error.scale() as f64;
                    meter.tally.spreads[Metric::Error].record(error.round() as u64);
                    pairs.extend((index != owner).then_some((index.min(owner), index.max(owner))));
                }
            }
            shown.iter().map(|shown| shown.tag).collect()
        });
        if measuring {
            counts.into_iter().for_each(|(count, amount)| meter.tally.add(count, amount));
        }
        pairs
    }

    /// Each member of a group and the next, since all pairs would be too many in a broadcast.
    fn fellow_members(&self) -> Acquaintances {
        let (mut last, mut pairs) = (BTreeMap::new(), Acquaintances::new());
        for &index in self.cast.ring.values() {
            for group in self
                .cast
                .get(index)
                .into_iter()
                .flat_map(|seat| seat.player.member_of(self.meter.now))
            {
                pairs.extend(last.insert(group, index).map(|other| (other, index)));
            }
        }
        pairs
    }

    fn compare_clocks(&mut self, mut pairs: Acquaintances) {
        pairs.sort_unstable();
        pairs.dedup();
        let lead = |index| {
            let clock = self.cast.get(index)?.player.world().clock();
            Some(i128::from(clock.as_micros()) - i128::from(self.testbed.now().as_micros()))
        };
        let leads: Vec<_> = (0..self.cast.seats.len()).map(lead).collect();
        for (a, b) in pairs.into_iter().filter_map(|(a, b)| leads[a].zip(leads[b])) {
            let difference = u64::try_from(a.abs_diff(b)).unwrap_or(u64::MAX);
            self.meter.tally.spreads[Metric::ClockError].record(difference);
        }
    }
}
