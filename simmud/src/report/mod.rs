//! Reports: as JSON, as a table, and merged from many.

mod json;
mod merge;
mod table;

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::BuildHasher,
    time::Duration,
};

pub(crate) use merge::merge;
use palmier::Settings;
use serde::{Deserialize, Serialize};

use crate::{
    measure::{Count, Deliveries, Histogram, Ledger, Metric, Sightings, Tally},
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
pub(crate) struct Findings {
    pub(crate) peers: usize,
    pub(crate) players: usize,
    pub(crate) played: Duration,
    pub(crate) recovery: Option<Recovery>,
    pub(crate) tally: Tally,
    /// The books of players whose fellows are in other processes.
    pub(crate) ledgers: Vec<Ledger>,
    pub(crate) sightings: Sightings,
}

/// How a run was set up: all that is needed to repeat it.
#[derive(Debug, Hash, Serialize, Deserialize)]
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
#[derive(Serialize, Deserialize)]
struct Raw {
    /// Names the runs that are in it, so that none is counted twice.
    runs: BTreeSet<String>,
    tally: Tally,
    recovery: Option<Recovery>,
    ledgers: Vec<Ledger>,
    sightings: Sightings,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    #[serde(flatten)]
    setup: Setup,
    peers: u64,
    players: u64,
    seconds: f64,
    raw: Raw,
}

impl Report {
    pub(crate) fn new(setup: Setup, findings: Findings) -> Self {
        let Findings { peers, players, played, recovery, tally, ledgers, sightings } = findings;
        // Two simulations with one set-up are the same run.
        let salt = if setup.is_simulated() { 0 } else { unrepeatable() };
        let run = rustc_hash::FxBuildHasher.hash_one((&setup, salt));
        let runs = BTreeSet::from([format!("{run:016x}")]);
        Self {
            setup,
            peers: peers as u64,
            players: players as u64,
            seconds: played.as_millis() as f64 / 1000.0,
            raw: Raw { runs, tally, recovery, ledgers, sightings },
        }
    }

    /// The tally, with the deliveries between all the ledgers that are in the report.
    fn figures(&self) -> Tally {
        let Raw { tally, ledgers, sightings, .. } = &self.raw;
        let mut tally = tally.clone();
        if !ledgers.is_empty() {
            Deliveries::of(ledgers, sightings).add_to(&mut tally);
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

fn route_stretch(tally: &Tally) -> Option<f64> {
    let direct = tally.get(Count::LookupDirectDelay).filter(|&direct| direct > 0)?;
    Some(tally.get(Count::LookupDelay)? as f64 / direct as f64)
}
