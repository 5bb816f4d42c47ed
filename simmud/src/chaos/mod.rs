//! `simmud chaos`: seeded fault schedules, judged by a model that shares no code with the peers.
//!
//! A seed makes a `plan`. A `trial` plays it: first a fault phase, in which the `model` checks
//! every event, and then a recovery, in which the world must converge.

mod arena;
mod entities;
mod events;
mod faults;
mod model;
mod monsters;
mod node;
mod plan;
mod recovery;
#[cfg(test)]
mod tests;
mod trial;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Result, anyhow};
use serde::Serialize;

pub(crate) use self::plan::{Overrides, Plan};
use self::{
    node::Honest,
    trial::{Coverage, Trial},
};
use crate::{
    console::{Progress, note},
    interrupt::Interrupt,
};

/// No further seeds are begun after this many have failed.
const MAX_FAILURES: usize = 50;
/// A seed takes a few seconds, so one that takes this long hangs.
const PATIENCE: Duration = Duration::from_secs(600);

/// One seed in so many also plays the arena.
const ARENA_EVERY: u64 = 4;

/// What came of a range of seeds.
#[derive(Default, Serialize)]
pub(crate) struct Summary {
    pub(crate) seeds: u64,
    /// What was checked in the seeds that passed.
    #[serde(flatten)]
    pub(crate) coverage: Coverage,
    /// The first violation in each seed that failed.
    pub(crate) violations: BTreeMap<u64, String>,
}

impl Summary {
    fn add(&mut self, seed: u64, result: Result<Coverage>) {
        self.seeds += 1;
        match result {
            Ok(coverage) => self.coverage.add(&coverage),
            Err(violation) => {
                note(format!("seed {seed}: {violation:#}"));
                self.violations.insert(seed, format!("{violation:#}"));
            }
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Coverage { faults, deliveries, gaps, writes, conflicts, .. } = self.coverage;
        let Coverage { provisional, forks, adoptions, .. } = self.coverage;
        let Coverage { entries, cells, convergence_s, .. } = self.coverage;
        let Coverage { heard, reported_losses, steps, amendments, .. } = self.coverage;
        let Coverage { zone_members, searches, split_event_cells, .. } = self.coverage;
        let rows = [
            ("seeds", self.seeds),
            ("faults", faults),
            ("deliveries", deliveries),
            ("reported gaps", gaps),
            ("confirmed writes", writes),
            ("provisional writes", provisional),
            ("reported conflicts", conflicts),
            ("forks of a trunk", forks),
            ("changes of owner", adoptions),
            ("entries into views", entries),
            ("cells checked", cells),
            ("events heard", heard),
            ("events reported lost", reported_losses),
            ("steps heard", steps),
            ("confirmed amendments", amendments),
            ("zone members listed", zone_members),
            ("searches by name", searches),
            ("split event cells", split_event_cells),
            ("hits in the arena", self.coverage.hits),
            ("items in the arena", self.coverage.items),
            ("slowest convergence, s", convergence_s),
            ("violations", self.violations.len() as u64),
        ];
        f.write_str(&rows.map(|(name, count)| format!("{name:<24}{count:>12}")).join("\n"))
    }
}

/// Tries `count` seeds from `first` on, on all cores.
pub(crate) fn run(first: u64, count: u64, overrides: &Overrides, stop: &Interrupt) -> Summary {
    let (overrides, stop) = (overrides.clone(), stop.clone());
    let seeds = (0..count).map(move |index| first.wrapping_add(index));
    let seeds = seeds.take_while(move |_| !stop.is_raised());
    try_all(seeds, PATIENCE, move |seed| attempt(seed, &overrides))
}

/// The seeds under way count as hung once none has ended for `patience`. Their threads run on.
fn try_all(
    mut seeds: impl Iterator<Item = u64>,
    patience: Duration,
    attempt: impl Fn(u64) -> Result<Coverage> + Clone + Send + 'static,
) -> Summary {
    let (mut summary, mut progress) = (Summary::default(), Progress::new(true));
    let (count, cores) = (seeds.size_hint().1, thread::available_parallelism());
    let (mut running, (finished, results)) = (BTreeSet::new(), mpsc::channel());
    loop {
        while running.len() < cores.as_ref().map_or(1, |it| it.get())
            && summary.violations.len() < MAX_FAILURES
            && let Some(seed) = seeds.next()
        {
            let (finished, attempt) = (finished.clone(), attempt.clone());
            running.insert(seed);
            thread::spawn(move || finished.send((seed, attempt(seed))).ok());
        }
        if running.is_empty() {
            return summary;
        }
        let Ok((seed, result)) = results.recv_timeout(patience) else {
            for seed in running {
                summary.add(seed, Err(anyhow!("it has not ended after {patience:?}")));
            }
            return summary;
        };
        running.remove(&seed);
        summary.add(seed, result);
        progress.show(format!("{} of {} seeds", summary.seeds, count.unwrap_or_default()));
    }
}

fn attempt(seed: u64, overrides: &Overrides) -> Result<Coverage> {
    let trial = || {
        let plan = Plan::new(seed, overrides)?;
        let mut coverage =
            if overrides.arena { Coverage::default() } else { Trial::new(&plan, Honest).run()? };
        if overrides.arena || seed.is_multiple_of(ARENA_EVERY) {
            coverage.add(&arena::play(seed, &plan.settings)?);
        }
        Ok(coverage)
    };
    catch_unwind(AssertUnwindSafe(trial)).unwrap_or_else(|_| Err(anyhow!("the run panicked")))
}
