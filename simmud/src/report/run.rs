//! The report of one run, or of several that were merged.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::BuildHasher,
    time::Duration,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    FORMAT,
    figures::{Figures, Recovery},
    setup::Setup,
};
use crate::{
    measure::{Deliveries, LeastDelays, Ledger, Tally},
    random::unrepeatable,
};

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

    pub(crate) fn merge(reports: Vec<Self>) -> Result<Self> {
        let mut reports = (1..).zip(reports);
        let (_, first) = reports.next().context("no report was named")?;
        reports.try_fold(first, |mut merged, (number, report): (u32, _)| {
            merged.add(report).with_context(|| format!("cannot merge report {number}"))?;
            Ok(merged)
        })
    }

    fn add(&mut self, other: Self) -> Result<()> {
        self.setup.merge(other.setup)?;
        self.peers = self.peers.saturating_add(other.peers);
        self.players = self.players.saturating_add(other.players);
        self.seconds = self.seconds.max(other.seconds);
        let (raw, other) = (&mut self.raw, other.raw);
        raw.runs.extend(other.runs);
        raw.tally.merge(&other.tally);
        raw.ledgers.extend(other.ledgers);
        raw.least_delays.merge(&other.least_delays);
        if other.recovery > raw.recovery {
            raw.recovery = other.recovery;
        }
        Ok(())
    }

    pub(super) fn setup(&self) -> &Setup {
        &self.setup
    }

    pub(super) fn peers(&self) -> u64 {
        self.peers
    }

    pub(super) fn players(&self) -> u64 {
        self.players
    }

    pub(super) fn seconds(&self) -> f64 {
        self.seconds
    }

    pub(super) fn run_ids(&self) -> &BTreeSet<String> {
        &self.raw.runs
    }

    /// All that it was run with, but for the seed.
    pub(super) fn conditions(&self) -> BTreeMap<String, String> {
        let mut conditions = self.setup.conditions();
        // A single run keeps the number that was asked for, since it depends on the seed how many of
        // a trace's ids get their turn.
        if self.raw.runs.len() != 1 || !conditions.contains_key("peers") {
            conditions.insert("peers".into(), self.peers.to_string());
        }
        conditions
    }

    /// They include the deliveries between all the ledgers that are in the report.
    pub(super) fn figures(&self) -> Figures {
        let Raw { tally, recovery, ledgers, least_delays, .. } = &self.raw;
        let mut tally = tally.clone();
        if !ledgers.is_empty() {
            Deliveries::of(ledgers, least_delays).add_to(&mut tally);
        }
        Figures::new(tally, *recovery)
    }

    /// Every number that was measured, by its dotted field.
    pub(super) fn numbers(&self) -> impl Iterator<Item = (String, f64)> {
        let own = [("players".into(), self.players as f64), ("seconds".into(), self.seconds)];
        let fields = self.figures().fields().into_iter();
        fields.filter_map(|(field, value)| Some((field, value.as_f64()?))).chain(own)
    }

    /// One line.
    pub(crate) fn to_json(&self) -> Result<String> {
        Ok(format!("{}\n", self.to_value()?))
    }

    pub(super) fn to_value(&self) -> Result<Value> {
        let mut object = serde_json::to_value(self)?;
        object["format"] = FORMAT.into();
        for (field, value) in self.figures().fields() {
            *field.split('.').fold(&mut object, |section, name| &mut section[name]) = value;
        }
        Ok(object)
    }
}
