//! Reports: as JSON and as a table; merged from many, or side by side in a study, on a page and
//! for a spreadsheet.

mod csv;
mod json;
mod merge;
mod page;
mod paper;
mod saved;
mod study;
mod table;

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::BuildHasher,
    time::Duration,
};

use palmier::Settings;
use serde::{Deserialize, Serialize};

pub(crate) use self::{csv::Rows, merge::merge, saved::Saved, study::Study};
use crate::{
    measure::{Count, Deliveries, Histogram, LeastDelays, Ledger, Metric, Tally},
    random::unrepeatable,
};

/// The version of the JSON layout.
const FORMAT: u64 = 1;

/// How long the world took to be whole after a crash or a partition.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Recovery {
    /// In seconds.
    After(f64),
    /// Not before the run was over.
    Never,
}

/// What a run or a lone peer measured.
#[derive(Default)]
pub(crate) struct Measurements {
    pub(crate) peers: usize,
    pub(crate) players: usize,
    pub(crate) played: Duration,
    pub(crate) recovery: Option<Recovery>,
    pub(crate) tally: Tally,
    /// Kept only if other players are in other processes.
    pub(crate) ledgers: Vec<Ledger>,
    pub(crate) least_delays: LeastDelays,
}

/// How a run was set up: all that is needed to repeat it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Setup {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) scenario: Option<String>,
    profile: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) seed: Option<u64>,
    settings: BTreeMap<String, String>,
    version: String,
}

impl Setup {
    pub(crate) fn new(command: &str, settings: &Settings) -> Self {
        let mut setup = Self {
            scenario: None,
            profile: settings.profile().to_string(),
            seed: None,
            settings: BTreeMap::new(),
            version: env!("CARGO_PKG_VERSION").into(),
        };
        setup.extend(settings.entries());
        setup.extend([("command", command.to_owned())]);
        setup
    }

    pub(crate) fn extend(&mut self, entries: impl IntoIterator<Item = (&'static str, String)>) {
        self.settings.extend(entries.into_iter().map(|(name, value)| (name.to_owned(), value)));
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.settings.get(name).map(String::as_str)
    }

    fn is_simulated(&self) -> bool {
        self.get("command") == Some("sim")
    }
}

/// What the figures are worked out from, kept so that reports can be merged.
#[derive(Clone, Serialize, Deserialize)]
struct Raw {
    /// Names the runs that are in it, so that none is counted twice.
    runs: BTreeSet<String>,
    tally: Tally,
    recovery: Option<Recovery>,
    ledgers: Vec<Ledger>,
    #[serde(rename = "sightings")]
    least_delays: LeastDelays,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Report {
    #[serde(flatten)]
    setup: Setup,
    peers: u64,
    players: u64,
    seconds: f64,
    raw: Raw,
}

impl Report {
    pub(crate) fn new(setup: Setup, measurements: Measurements) -> Self {
        let Measurements { peers, players, played, recovery, tally, ledgers, least_delays } =
            measurements;
        // Two simulations with one set-up are the same run.
        let salt = if setup.is_simulated() { 0 } else { unrepeatable() };
        let run = rustc_hash::FxBuildHasher.hash_one((&setup, salt));
        let runs = BTreeSet::from([format!("{run:016x}")]);
        Self {
            setup,
            peers: peers as u64,
            players: players as u64,
            seconds: played.as_millis() as f64 / 1000.0,
            raw: Raw { runs, tally, recovery, ledgers, least_delays },
        }
    }

    /// All that it was run with, but for the seed.
    fn conditions(&self) -> BTreeMap<String, String> {
        let Setup { scenario, profile, version, settings, .. } = self.setup.clone();
        // How many of a trace's ids get their turn depends on the seed.
        let asked_for = self.setup.get("peers").filter(|_| self.raw.runs.len() == 1);
        let peers = asked_for.map_or_else(|| self.peers.to_string(), String::from);
        let named = [("profile", profile), ("version", version), ("peers", peers)];
        let named = named.into_iter().chain(scenario.map(|scenario| ("scenario", scenario)));
        settings.into_iter().chain(named.map(|(name, value)| (name.into(), value))).collect()
    }

    /// The tally, with the deliveries between all the ledgers that are in the report.
    fn figures(&self) -> Tally {
        let Raw { tally, ledgers, least_delays, .. } = &self.raw;
        let mut tally = tally.clone();
        if !ledgers.is_empty() {
            Deliveries::of(ledgers, least_delays).add_to(&mut tally);
        }
        // It is there to be compared, which only holds over the same deliveries.
        if tally.spreads[Metric::DirectLatency].count() != tally.spreads[Metric::Latency].count() {
            tally.spreads[Metric::DirectLatency] = Histogram::default();
        }
        tally
    }
}

/// The mean, median, 99th percentile and maximum, in the metric's own unit.
fn spread(metric: Metric, histogram: &Histogram) -> [f64; 4] {
    let [p50, p99] = [0.5, 0.99].map(|share| histogram.quantile(share) as f64);
    [histogram.mean(), p50, p99, histogram.max() as f64].map(|value| value / metric.scale() as f64)
}

fn relayed_links(tally: &Tally) -> Option<u64> {
    tally.get(Count::RelayedEnds).map(|ends| ends.div_ceil(2))
}

fn route_stretch(tally: &Tally) -> Option<f64> {
    tally.ratio(Count::LookupDelay, Count::LookupDirectDelay)
}
