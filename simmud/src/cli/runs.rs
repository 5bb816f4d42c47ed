//! The commands that play: `sim`, `swarm` and `bot`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use humantime::format_duration;
use palmier::{Address, Settings, World, sim::Delays};

use super::{
    files::{Output, read_text},
    misuse,
    options::{
        DEFAULT_WORLD, MAX_FOOD, MAX_PEERS, MAX_REAL_PEERS, Network, Play, Protocol, Workload,
    },
    values,
};
use crate::{
    interrupt::Interrupt,
    random::unrepeatable,
    report::{Report, Setup},
    run::{Crash, Faults, Partition, Plan, Real, Simulated, Stage, run},
};

/// The longest file of round trips: a matrix of about 5,000 hosts.
const MAX_MATRIX_BYTES: u64 = 256 << 20;
const DEFAULT_BOT_REGIONS: u32 = 10;

/// The options of a run that is the whole world.
#[derive(Args)]
struct Whole {
    /// Decides the game and the faults, and in the simulator everything
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Play that is not measured, once all have joined
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = values::span)]
    warmup: Duration,
    /// The median lifetime of a peer, as in 10m; it crashes and a new one joins
    #[arg(long, value_name = "TIME", value_parser = values::long_span, help_heading = "Faults")]
    churn: Option<Duration>,
    /// Crash a share of the peers at once, as in 50%@60s
    #[arg(long, value_name = "SHARE@TIME", value_parser = values::crash, help_heading = "Faults")]
    crash: Option<Crash>,
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    protocol: Protocol,
    #[command(flatten)]
    output: Output,
}

impl Whole {
    fn plan(&self, peers: u32, duration: Duration, settings: &Settings) -> Result<Plan> {
        if let Some(crash) = self.crash.filter(|crash| crash.at >= duration) {
            return Err(after_the_play("--crash", crash, duration));
        }
        Ok(Plan {
            scenario: self.workload.scenario(peers)?,
            peers: peers as usize,
            seed: self.seed,
            warmup: self.warmup,
            duration: Some(duration),
            reliable: self.workload.play.reliable,
            faults: Faults { churn: self.churn, crash: self.crash, ..Faults::default() },
            leaf_set: leaf_set(settings)?,
            first_author: 0,
        })
    }
}

#[derive(Args)]
pub(super) struct Sim {
    /// The number of peers
    #[arg(long, value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_PEERS))]
    peers: u32,
    /// The measured play, in simulated time
    #[arg(long, value_name = "TIME", default_value = "300s", value_parser = values::long_span)]
    duration: Duration,
    /// A square matrix of round trips in ms [default: 3-100 ms one way, uniform]
    #[arg(long, value_name = "FILE")]
    latency: Option<PathBuf>,
    /// The share of packets that are lost, as in 0.05
    #[arg(long, value_name = "SHARE", value_parser = values::loss, help_heading = "Faults")]
    loss: Option<f64>,
    /// Split the peers into two random halves, as in 60s..120s
    #[arg(long, value_name = "FROM..TO", value_parser = values::partition, help_heading = "Faults")]
    partition: Option<Partition>,
    #[command(flatten)]
    whole: Whole,
}

impl Sim {
    pub(super) fn run(self, interrupt: &Interrupt) -> Result<()> {
        let settings = self.whole.protocol.settings()?;
        let mut plan = self.whole.plan(self.peers, self.duration, &settings)?;
        if let Some(partition) = self.partition.filter(|split| split.until > self.duration) {
            return Err(after_the_play("--partition", partition, self.duration));
        }
        plan.faults = Faults { loss: self.loss, partition: self.partition, ..plan.faults };
        let mut setup = Setup::new("sim", &settings);
        let delays = match &self.latency {
            Some(path) => {
                setup.extend([("latency", path.display().to_string())]);
                read_text(path, MAX_MATRIX_BYTES)
                    .and_then(|text| Ok(Delays::matrix(&text)?))
                    .with_context(|| format!("cannot read {}", path.display()))?
            }
            None => Delays::uniform(),
        };
        let stage = Simulated::new(plan.seed, delays, settings);
        perform(&plan, stage, setup, &self.whole.output, interrupt)
    }
}

#[derive(Args)]
pub(super) struct Swarm {
    /// The number of peers
    #[arg(long, value_name = "N", default_value_t = 50)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_REAL_PEERS))]
    peers: u32,
    /// The measured play
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::long_span)]
    duration: Duration,
    #[command(flatten)]
    whole: Whole,
}

impl Swarm {
    pub(super) fn run(self, interrupt: &Interrupt) -> Result<()> {
        let settings = self.whole.protocol.settings()?;
        let plan = self.whole.plan(self.peers, self.duration, &settings)?;
        let setup = Setup::new("swarm", &settings);
        let loopback: Address = "127.0.0.1:0".parse()?;
        let stage = Real::new(false, move |index, bootstrap| {
            let peer =
                World::named(DEFAULT_WORLD).settings(settings.clone()).listen(loopback.clone());
            let peer = bootstrap.into_iter().fold(peer, |peer, address| peer.bootstrap(address));
            peer.start().with_context(|| format!("cannot start peer {index}"))
        });
        perform(&plan, stage, setup, &self.whole.output, interrupt)
    }
}

#[derive(Args)]
pub(super) struct Bot {
    /// The number of players, each a peer; they take consecutive ports and numbered subfolders
    /// [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_REAL_PEERS))]
    count: Option<u32>,
    /// The measured play [default: until Ctrl-C]
    #[arg(long, value_name = "TIME", value_parser = values::long_span)]
    duration: Option<Duration>,
    /// Play that is not measured, once all have joined
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = values::span)]
    warmup: Duration,
    /// Decides what the players do [default: another for each process]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The pieces of food in a region
    #[arg(long, value_name = "N", default_value_t = 10, help_heading = "Play")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_FOOD)))]
    food: u32,
    #[command(flatten)]
    play: Play,
    #[command(flatten)]
    network: Network,
    #[command(flatten)]
    protocol: Protocol,
    #[command(flatten)]
    output: Output,
}

impl Bot {
    pub(super) fn run(self, interrupt: &Interrupt) -> Result<()> {
        let Self { count, network, play, .. } = self;
        if network.bootstrap.is_empty() && network.data_dir.is_none() {
            return Err(misuse(
                "bot needs --bootstrap ADDR, the address that `simmud peer` prints",
            ));
        }
        let settings = self.protocol.settings()?;
        let plan = Plan {
            scenario: play.rules(play.regions.unwrap_or(DEFAULT_BOT_REGIONS), self.food),
            peers: count.unwrap_or(1) as usize,
            seed: self.seed.unwrap_or_else(|| unrepeatable().into()),
            warmup: self.warmup,
            duration: self.duration,
            reliable: play.reliable,
            faults: Faults::default(),
            leaf_set: leaf_set(&settings)?,
            // Room for every player of a process, within what JSON readers hold exactly.
            first_author: u64::from(unrepeatable()) << 20,
        };
        // Too few ports should fail before any peer has started.
        network.numbered(plan.peers - 1)?;
        let mut setup = Setup::new("bot", &settings);
        setup.extend([("world", network.world.clone())]);
        let stage = Real::new(true, move |index, siblings| {
            let mut own = if count.is_some() { network.numbered(index)? } else { network.clone() };
            if own.bootstrap.is_empty() {
                own.bootstrap = siblings;
            }
            own.start(&settings)
        });
        perform(&plan, stage, setup, &self.output, interrupt)
    }
}

fn perform(
    plan: &Plan,
    stage: impl Stage,
    mut setup: Setup,
    output: &Output,
    interrupt: &Interrupt,
) -> Result<()> {
    output.check()?;
    (setup.scenario, setup.seed) = (Some(plan.scenario.name().into()), Some(plan.seed));
    setup.extend(plan.scenario.entries());
    setup.extend(plan.faults.entries());
    setup.extend(plan.duration.map(|span| ("duration", format_duration(span).to_string())));
    setup.extend([
        ("peers", plan.peers.to_string()),
        ("warmup", format_duration(plan.warmup).to_string()),
        ("reliable", plan.reliable.to_string()),
    ]);
    output.publish(&Report::new(setup, run(plan, stage, interrupt)?))
}

fn leaf_set(settings: &Settings) -> Result<usize> {
    let entry = settings.entries().into_iter().find(|&(name, _)| name == "leaf-set");
    Ok(entry.context("the settings lack leaf-set")?.1.parse()?)
}

fn after_the_play(option: &str, value: impl std::fmt::Display, play: Duration) -> anyhow::Error {
    misuse(format!("{option} {value} does not fit in a --duration of {}", format_duration(play)))
}
