//! One report from many.

use anyhow::{Context, Result, bail};

use super::{Report, Setup};

pub(crate) fn merge(reports: Vec<Report>) -> Result<Report> {
    let mut reports = (1..).zip(reports);
    let (_, first) = reports.next().context("no report was named")?;
    reports.try_fold(first, |mut merged, (number, report): (u32, _)| {
        merged.absorb(report).with_context(|| format!("cannot merge report {number}"))?;
        Ok(merged)
    })
}

impl Report {
    fn absorb(&mut self, other: Self) -> Result<()> {
        self.setup.absorb(other.setup)?;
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
}

impl Setup {
    /// Keeps what the two have in common, and lists both values of what differs.
    fn absorb(&mut self, other: Self) -> Result<()> {
        let scenarios = self.scenario.as_deref().zip(other.scenario.as_deref());
        let worlds = self.get("world").zip(other.get("world"));
        for (what, pair) in [("scenario", scenarios), ("world", worlds)] {
            if let Some((ours, theirs)) = pair.filter(|(ours, theirs)| ours != theirs) {
                bail!("its {what} is {theirs:?}, and that of the reports before it is {ours:?}");
            }
        }
        // A peer without a bot has neither a scenario nor a seed.
        if self.scenario.is_none() {
            (self.scenario, self.seed) = (other.scenario, other.seed);
        } else if other.scenario.is_some() && self.seed != other.seed {
            self.seed = None;
        }
        list(&mut self.profile, &other.profile);
        list(&mut self.version, &other.version);
        for (name, value) in other.settings {
            self.settings.entry(name).and_modify(|ours| list(ours, &value)).or_insert(value);
        }
        Ok(())
    }
}

fn list(ours: &mut String, theirs: &str) {
    if ours != theirs {
        let mut values: Vec<&str> = ours.split(", ").chain(theirs.split(", ")).collect();
        values.sort_unstable();
        values.dedup();
        *ours = values.join(", ");
    }
}
