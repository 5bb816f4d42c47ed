//! Hops, latency and rates, second by second. They are kept apart from the report's.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use palmier::{Counters, Event, Id, Outcome, World};
use serde::Serialize;

use crate::measure::{Histogram, micros};

const PERIOD: Duration = Duration::from_secs(1);
const MAX_SAMPLES: usize = 120;

/// What there was no case of is `None`. Rates are for a mean peer.
#[derive(Serialize)]
pub(super) struct Sample {
    number: u64,
    lookup_hops: Option<f64>,
    update_hops: Option<f64>,
    p50_ms: Option<f64>,
    p99_ms: Option<f64>,
    round_trip_ms: Option<f64>,
    messages: Option<f64>,
    updates: Option<f64>,
    upkeep: Option<f64>,
}

#[derive(Default)]
pub(super) struct Charts {
    samples: VecDeque<Sample>,
    /// When the present sample began, and what each peer had counted then.
    since: Option<Instant>,
    counters: BTreeMap<Id, Counters>,
    lookup_hops: Histogram,
    update_hops: Histogram,
    latency: Histogram,
}

impl Charts {
    pub(super) fn after(&self, number: u64) -> Vec<&Sample> {
        self.samples.iter().filter(|sample| sample.number > number).collect()
    }

    pub(super) fn observe(&mut self, event: &Event, age: Option<Duration>) {
        match event {
            Event::Message { hops, .. } => {
                self.update_hops.record((*hops).into());
                age.into_iter().for_each(|age| self.latency.record(micros(age)));
            }
            Event::Done { result: Ok(Outcome::Routed { hops, .. }), .. } => {
                self.lookup_hops.record((*hops).into());
            }
            Event::Done { result: Ok(Outcome::Traced { path, .. }), .. } => {
                self.lookup_hops.record(path.len().saturating_sub(1) as u64);
            }
            _ => {}
        }
    }

    /// Takes a sample if one is due.
    #[allow(clippy::disallowed_methods, reason = "charts are drawn for people, by the real clock")]
    pub(super) fn sample(&mut self, worlds: &[&World]) {
        let span = self.since.get_or_insert_with(Instant::now).elapsed();
        if span < PERIOD {
            return;
        }
        self.since = Some(Instant::now());
        let counters = worlds.iter().map(|world| (world.id(), world.counters())).collect();
        let before = std::mem::replace(&mut self.counters, counters);
        let rate = |counter: fn(&Counters) -> u64| {
            mean(self.counters.iter().filter_map(|(id, now)| {
                let growth = counter(now).saturating_sub(counter(before.get(id)?));
                Some(growth as f64 / span.as_secs_f64())
            }))
        };
        let links = worlds.iter().flat_map(|world| world.links());
        let [lookups, updates, latency] =
            [&mut self.lookup_hops, &mut self.update_hops, &mut self.latency]
                .map(|histogram| Some(std::mem::take(histogram)).filter(|it| it.count() > 0));
        let quantile = |share| latency.as_ref().map(|it| it.quantile(share) as f64 / 1000.0);
        let sample = Sample {
            number: self.samples.back().map_or(1, |last| last.number + 1),
            lookup_hops: lookups.as_ref().map(Histogram::mean),
            update_hops: updates.as_ref().map(Histogram::mean),
            p50_ms: quantile(0.5),
            p99_ms: quantile(0.99),
            round_trip_ms: mean(links.filter_map(|it| Some(it.round_trip?.as_secs_f64() * 1000.0))),
            messages: rate(|counters| counters.messages),
            updates: rate(|counters| counters.updates),
            upkeep: rate(|counters| counters.upkeep_messages),
        };
        if self.samples.len() == MAX_SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back(sample);
    }
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}
