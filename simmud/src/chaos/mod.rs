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
    collections::BTreeMap,
    fmt,
    num::NonZero,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread,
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
    let (begun, (finished, results)) = (&AtomicU64::new(0), mpsc::channel());
    let (mut summary, mut progress) = (Summary::default(), Progress::new(true));
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            let finished = finished.clone();
            scope.spawn(move || {
                while let index = begun.fetch_add(1, Relaxed)
                    && index < count
                    && !stop.is_raised()
                {
                    let seed = first.wrapping_add(index);
                    finished.send((seed, attempt(seed, overrides))).ok();
                }
            });
        }
        drop(finished);
        for (seed, result) in results {
            summary.seeds += 1;
            match result {
                Ok(coverage) => summary.coverage.add(&coverage),
                Err(violation) => {
                    note(format!("seed {seed}: {violation:#}"));
                    summary.violations.insert(seed, format!("{violation:#}"));
                }
            }
            if summary.violations.len() >= MAX_FAILURES {
                begun.store(count, Relaxed);
            }
            progress.show(format!("{} of {count} seeds", summary.seeds));
        }
    });
    summary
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
