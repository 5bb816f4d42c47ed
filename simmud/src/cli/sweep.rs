//! Many simulations from one command line: each combination of some lists, with several seeds.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    num::NonZeroUsize,
    sync::{
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    thread,
};

use anyhow::Result;
use clap::{CommandFactory, Parser};

use super::{Command, misuse, runs::Sim};
use crate::{
    console::{Progress, note},
    interrupt::Interrupt,
    report::{Report, Study},
};

/// The most runs in one sweep.
pub(super) const MAX_RUNS: usize = 10_000;

/// The commands that a command line stands for. Only that of `sim` can stand for more than one.
pub(super) fn parse(words: Vec<OsString>) -> Result<Vec<Command>> {
    let (command, mut lines) = (Command::command(), vec![Vec::new()]);
    let sim = command.find_subcommand("sim").filter(|_| words.get(1).is_some_and(|it| it == "sim"));
    let options = sim.into_iter().flat_map(clap::Command::get_arguments);
    let is_file = |option: &clap::Arg| option.get_value_names().is_some_and(|it| it == ["FILE"]);
    let listable: Vec<_> = options
        .filter(|it| !is_file(it))
        .filter_map(|it| Some(format!("--{}", it.get_long()?)))
        .collect();
    for (index, word) in words.iter().enumerate() {
        let text = word.to_str().unwrap_or_default();
        let option = match text.split_once('=').filter(|_| text.starts_with("--")) {
            Some((option, _)) => Some(option),
            None => index.checked_sub(1).and_then(|before| words[before].to_str()),
        };
        let choices = match option
            .filter(|it| text.contains(',') && listable.iter().any(|name| name == it))
        {
            Some(option) => choices(option, text)?,
            None => vec![word.clone()],
        };
        check_count(lines.len() * choices.len())?;
        let extend = |line: &Vec<_>| {
            Vec::from_iter(choices.iter().map(|it| [&line[..], std::slice::from_ref(it)].concat()))
        };
        lines = lines.iter().flat_map(extend).collect();
    }
    Ok(lines.into_iter().map(Command::parse_from).collect())
}

/// The words that one with a list stands for. What precedes its last `=` belongs to all.
fn choices(option: &str, word: &str) -> Result<Vec<OsString>> {
    let (name, list) = word.split_at(word.rfind('=').map_or(0, |sign| sign + 1));
    if ["--runs", "--jobs", "--rows"].contains(&option) {
        return Err(misuse(format!("{option} takes one value, not {list}")));
    }
    let items: Vec<_> = list.split(',').map(str::trim).collect();
    let is_padded = |item: &str| matches!(item.as_bytes(), [b'0', b'0'..=b'9', ..]);
    for (index, item) in items.iter().enumerate() {
        if is_padded(item) {
            return Err(misuse(format!(
                "{option} {list} is a list, since it has a comma; write numbers as in 16000 and 0.05"
            )));
        } else if item.is_empty() || items[..index].contains(item) {
            return Err(misuse(format!("{option} {list} has an empty value, or one twice")));
        }
    }
    Ok(items.into_iter().map(|item| format!("{name}{item}").into()).collect())
}

fn check_count(runs: usize) -> Result<()> {
    let many = || {
        misuse(format!("the lists and --runs make {runs} runs or more; the limit is {MAX_RUNS}"))
    };
    (runs <= MAX_RUNS).then_some(()).ok_or_else(many)
}

/// Runs each simulation with each of its seeds. All of them name the same output.
pub(super) fn run(sims: &[Sim], interrupt: &Interrupt) -> Result<()> {
    let Some(first) = sims.first() else { return Ok(()) };
    check_count(sims.len() * first.seeds().count())?;
    if first.seeds().count() > 1 && sims.iter().any(|sim| sim.first_seed() != first.first_seed()) {
        return Err(misuse("give either a list of seeds or --runs, which could repeat them"));
    }
    let output = first.output();
    if sims.len() * first.seeds().count() == 1 {
        return first.prepare(first.first_seed(), false)?.publish(output, interrupt);
    }
    let (mut jobs, mut setups) = (Vec::new(), BTreeSet::new());
    for sim in sims {
        // A mistake should show now, and not after hours. A run that is spelt in two ways would
        // narrow its interval.
        if setups.insert(sim.prepare(sim.first_seed(), true)?.setup) {
            jobs.extend(sim.seeds().map(|seed| (sim, seed)));
        }
    }
    output.check()?;
    let cores = first.jobs.or(thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    let (reports, failure) = in_parallel(&jobs, cores, interrupt);
    if reports.len() < jobs.len() {
        note(format!("{} of {} runs have finished", reports.len(), jobs.len()));
    }
    if !reports.is_empty() {
        output.publish_study(&Study::new(reports)?)?;
    }
    failure.map_or(Ok(()), Err)
}

/// The reports in the order of their jobs, and why one has failed. A run that a signal cuts short is
/// left out, since it would pass for a whole one.
fn in_parallel(
    jobs: &[(&Sim, u64)],
    cores: usize,
    interrupt: &Interrupt,
) -> (Vec<Report>, Option<anyhow::Error>) {
    let (next, (sender, results)) = (&AtomicUsize::new(0), mpsc::channel());
    let (mut reports, mut failure, mut progress) = (Vec::new(), None, Progress::new(true));
    thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, cores.min(jobs.len())) {
            scope.spawn(move || {
                let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                for (index, &(sim, seed)) in
                    turns.map_while(|index| Some((index, jobs.get(index)?)))
                {
                    let report = sim.prepare(seed, true).and_then(|ready| ready.run(interrupt));
                    if interrupt.is_raised() || sender.send((index, report)).is_err() {
                        break;
                    }
                }
            });
        }
        progress.show(format!("0 of {} runs", jobs.len()));
        for (index, report) in results {
            match report {
                Ok(report) => reports.push((index, report)),
                Err(error) => {
                    failure = Some(error.context(format!("run {} has failed", index + 1)))
                }
            }
            progress.show(format!("{} of {} runs", reports.len(), jobs.len()));
        }
    });
    reports.sort_by_key(|(index, _)| *index);
    (reports.into_iter().map(|(_, report)| report).collect(), failure)
}
