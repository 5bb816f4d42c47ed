//! Samples what the players show, and their clocks, against the truth that only the run has.

use std::{collections::BTreeMap, time::Duration};

use palmier::Time;

use super::{participant::next_period, plan::Plan, roster::Roster, views::Views};
use crate::{
    game::Meter,
    measure::{InterestOracle, Metric, SAMPLE_EVERY, Tag},
};

/// Pairs of peers of which one sees the other, by their indices.
type Pairs = Vec<(usize, usize)>;
/// Gives the true time, which on real peers goes on during a sample.
type Now<'a> = &'a dyn Fn() -> Time;

pub(super) struct Sampler<'a> {
    plan: &'a Plan,
    oracle: InterestOracle<Tag>,
    /// From the warmup on, in the town.
    views: Option<Views>,
    due: Time,
}

impl<'a> Sampler<'a> {
    pub(super) fn new(plan: &'a Plan) -> Self {
        Self { plan, oracle: InterestOracle::default(), views: None, due: Time::NEVER }
    }

    /// The warmup begins. One sample will fall on the start of the play.
    pub(super) fn start(&mut self, now: Time) {
        let lead = self.plan.warmup.as_micros() % SAMPLE_EVERY.as_micros();
        self.due = now + Duration::from_micros(lead as u64);
        self.views = Views::start(self.plan, now);
    }

    /// The play is over. Frames go on, for the states that are still on their way.
    pub(super) fn stop(&mut self) {
        self.due = Time::NEVER;
    }

    pub(super) fn due(&self) -> Time {
        self.views.as_ref().map_or(self.due, |views| views.due().min(self.due))
    }

    /// Takes the samples that are due.
    pub(super) fn sample(&mut self, roster: &Roster, meter: &mut Meter, now: Now) {
        if let Some(views) = self.views.as_mut().filter(|views| views.due() <= now()) {
            views.draw(roster, meter, now);
        }
        if now() < self.due {
            return;
        }
        let pairs = match (&mut self.views, self.plan.scenario.sight()) {
            (Some(views), _) => views.sample_interest(roster, meter, now),
            (None, Some(sight)) => self.sample_views(sight, roster, meter, now),
            _ if self.plan.faults.skew => group_neighbours(roster, meter.now),
            _ => Pairs::new(),
        };
        if meter.measuring && !pairs.is_empty() {
            compare_clocks(pairs, roster, meter, now);
        }
        self.due = next_period(self.due, SAMPLE_EVERY, now());
    }

    /// A sample outside the measured play only tells later ones how long entities have matched.
    fn sample_views(&mut self, sight: f64, roster: &Roster, meter: &mut Meter, now: Now) -> Pairs {
        let mut world = Vec::new();
        for peer in roster.iter() {
            let author = peer.player().author();
            world.extend(peer.bodies(meter).map(|(slot, body)| (Tag { author, slot }, body)));
        }
        let (measuring, mut pairs) = (meter.measuring, Pairs::new());
        let counts = self.oracle.sample(&world, sight, |observer| {
            // In a run that is the whole world, a player's name is its index.
            let index = observer.author as usize;
            meter.now = now();
            let shown = roster.get(index).and_then(|peer| peer.visible(observer.slot, meter.now));
            let shown = shown.unwrap_or_default();
            for shown in shown.iter().filter(|_| measuring) {
                let (owner, slot) = (shown.tag.author as usize, shown.tag.slot);
                if let Some(truth) = roster.get(owner).and_then(|peer| peer.body(slot, meter)) {
                    meter
                        .tally
                        .record_metres(Metric::Error, truth.position.distance(shown.position));
                    pairs.extend((index != owner).then_some((index.min(owner), index.max(owner))));
                }
            }
            Some(shown.iter().map(|shown| shown.tag).collect())
        });
        if measuring {
            counts.into_iter().for_each(|(count, amount)| meter.tally.add(count, amount));
        }
        pairs
    }
}

/// Each member of a group and the next, since all pairs would be too many in a broadcast.
fn group_neighbours(roster: &Roster, now: Time) -> Pairs {
    let (mut last, mut pairs) = (BTreeMap::new(), Pairs::new());
    for peer in roster.joined() {
        for group in peer.player().member_of(now) {
            pairs.extend(last.insert(group, peer.index()).map(|other| (other, peer.index())));
        }
    }
    pairs
}

fn compare_clocks(mut pairs: Pairs, roster: &Roster, meter: &mut Meter, now: Now) {
    pairs.sort_unstable();
    pairs.dedup();
    let lead = |index| {
        let clock = roster.get(index)?.world().clock();
        Some(i128::from(clock.as_micros()) - i128::from(now().as_micros()))
    };
    let leads: Vec<_> = (0..roster.spawned()).map(lead).collect();
    for (a, b) in pairs.into_iter().filter_map(|(a, b)| leads[a].zip(leads[b])) {
        let difference = u64::try_from(a.abs_diff(b)).unwrap_or(u64::MAX);
        meter.tally.spreads[Metric::ClockError].record(difference);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::{Faults, fixture};

    #[test]
    fn one_sample_falls_on_the_start_of_the_play() {
        let warmup = Duration::from_millis(600);
        let plan = Plan { warmup, ..fixture::plan(1, Faults::default()) };
        let (mut sampler, start) = (Sampler::new(&plan), fixture::at(7));
        let (roster, mut meter) = (Roster::default(), Meter::new(start, 0, false));
        sampler.start(start);
        let times = [(); 3].map(|()| {
            let now = sampler.due();
            sampler.sample(&roster, &mut meter, &|| now);
            (now - start).as_millis()
        });
        assert_eq!(times, [100, 350, 600]);
    }
}
