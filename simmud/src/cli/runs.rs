//! The commands that play: `sim`, `swarm` and `bot`.

use std::{num::NonZeroUsize, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use humantime::format_duration;
use palmier::{Address, Settings, World, sim::Delays};

use super::{
    misuse,
    options::{DEFAULT_WORLD, MAX_FOOD, MAX_PEERS, MAX_REAL_PEERS, Network, Protocol, Watching},
    output::Output,
    sweep::MAX_RUNS,
    values,
    workload::{Peers, Play, Workload},
};
use crate::{
    files::read_text,
    game::Scenario,
    interrupt::Interrupt,
    random::unrepeatable,
    report::{Report, Setup},
    run::{Crash, Faults, Links, Partition, Plan, Real, Simulated, Testbed, run},
    web::Monitor,
};

/// The longest file of round trips: a matrix of about 5,000 hosts.
const MAX_MATRIX_BYTES: u64 = 256 << 20;
const DEFAULT_SIM_PEERS: u32 = 1000;
const DEFAULT_SWARM_PEERS: u32 = 50;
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
    fn plan(
        &self,
        seed: u64,
        peers: Peers,
        duration: Duration,
        settings: &Settings,
    ) -> Result<Plan> {
        let (scenario, peers) = self.workload.scenario(peers, seed)?;
        let length = duration.min(scenario.length());
        if let Some(crash) = self.crash.filter(|crash| crash.at >= length) {
            return Err(after_the_play("--crash", crash, length, duration));
        }
        Ok(Plan {
            scenario,
            peers: peers as usize,
            seed,
            warmup: self.warmup,
            duration: Some(duration),
            reliable: self.workload.play.reliable,
            faults: Faults { churn: self.churn, crash: self.crash, ..Faults::default() },
            leaf_set: leaf_set(settings)?,
            shared: false,
            first_author: 0,
            quiet: false,
        })
    }
}

#[derive(Args)]
pub(super) struct Sim {
    /// The number of peers [default: 1000; 100 for events, and one for each id of a trace]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_PEERS))]
    peers: Option<u32>,
    /// The measured play, in simulated time
    #[arg(long, value_name = "TIME", default_value = "300s", value_parser = values::long_span)]
    duration: Duration,
    /// A square matrix of round trips in ms [default: 3-100 ms one way, uniform]
    #[arg(long, value_name = "FILE")]
    latency: Option<PathBuf>,
    /// Each peer's uplink, as in 1mbit, or `home` for a mix of 512kbit to 50mbit [default: no limit]
    #[arg(long, value_name = "RATE", value_parser = values::links)]
    link: Option<Links>,
    /// The share of packets that are lost, as in 0.05
    #[arg(long, value_name = "SHARE", value_parser = values::loss, help_heading = "Faults")]
    loss: Option<f64>,
    /// Split the peers into two random halves, as in 60s..120s
    #[arg(long, value_name = "FROM..TO", value_parser = values::partition, help_heading = "Faults")]
    partition: Option<Partition>,
    /// Set each peer's clock up to an hour off, and let it drift by up to 100 ppm
    #[arg(long, help_heading = "Faults")]
    skew: bool,
    /// The share of the peers that cannot be dialled, as in 70%; a fifth of them need a relay
    #[arg(long, value_name = "SHARE", value_parser = values::share, help_heading = "Faults")]
    guests: Option<f64>,
    /// The share of the ring that drops, misroutes and alters, as in 20%; the report covers the others
    #[arg(long, value_name = "SHARE", value_parser = values::share, help_heading = "Faults")]
    rogues: Option<f64>,
    /// Run this many seeds, from --seed on, and give confidence intervals
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u64).range(1..=MAX_RUNS as u64))]
    runs: u64,
    /// How many runs go on at once [default: one on each core]
    #[arg(long, value_name = "N")]
    pub(super) jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    whole: Whole,
}

impl Sim {
    pub(super) fn first_seed(&self) -> u64 {
        self.whole.seed
    }

    pub(super) fn seeds(&self) -> impl Iterator<Item = u64> {
        (0..self.runs).map(|run| self.whole.seed.wrapping_add(run))
    }

    pub(super) fn output(&self) -> &Output {
        &self.whole.output
    }

    pub(super) fn prepare(&self, seed: u64, quiet: bool) -> Result<Ready<Simulated>> {
        let settings = self.whole.protocol.settings()?;
        let peers = Peers { given: self.peers, usual: DEFAULT_SIM_PEERS, most: MAX_PEERS };
        let mut plan = Plan { quiet, ..self.whole.plan(seed, peers, self.duration, &settings)? };
        if let Some(partition) = self.partition.filter(|split| split.until > plan.length()) {
            return Err(after_the_play("--partition", partition, plan.length(), self.duration));
        }
        plan.faults =
            Faults { loss: self.loss, partition: self.partition, skew: self.skew, ..plan.faults };
        (plan.faults.link, plan.faults.rogues) = (self.link, self.rogues);
        // A world needs a member.
        let all_but_one = 1.0 - 1.0 / plan.peers as f64;
        plan.faults.guests = self.guests.map(|share| share.min(all_but_one));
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
        Ok(Ready::new(plan, Simulated::new(seed, delays, self.skew, settings), setup, None))
    }
}

#[derive(Args)]
pub(super) struct Swarm {
    /// The number of peers [default: 50; 100 for events, and one for each id of a trace]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_REAL_PEERS))]
    peers: Option<u32>,
    /// The measured play
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::long_span)]
    duration: Duration,
    #[command(flatten)]
    simulated: SimulatorOnly,
    #[command(flatten)]
    whole: Whole,
    #[command(flatten)]
    watching: Watching,
}

/// Options that `swarm` knows only so that it can say why it refuses them.
#[derive(Args)]
struct SimulatorOnly {
    #[arg(long, hide = true)]
    latency: Option<PathBuf>,
    #[arg(long, hide = true)]
    link: Option<String>,
    #[arg(long, hide = true)]
    loss: Option<String>,
    #[arg(long, hide = true)]
    partition: Option<String>,
    #[arg(long, hide = true)]
    guests: Option<String>,
    #[arg(long, hide = true)]
    rogues: Option<String>,
    #[arg(long, hide = true)]
    skew: bool,
}

impl SimulatorOnly {
    fn refuse(&self) -> Result<()> {
        let given = [
            self.latency.as_ref().map(|_| ("--latency", "network")),
            self.link.as_ref().map(|_| ("--link", "network")),
            self.loss.as_ref().map(|_| ("--loss", "network")),
            self.partition.as_ref().map(|_| ("--partition", "network")),
            self.guests.as_ref().map(|_| ("--guests", "network")),
            self.rogues.as_ref().map(|_| ("--rogues", "network")),
            self.skew.then_some(("--skew", "clock")),
        ];
        given.into_iter().flatten().next().map_or(Ok(()), |(option, what)| {
            Err(misuse(format!(
                "{option} needs `simmud sim`: real peers use this machine's {what} as it is"
            )))
        })
    }
}

impl Swarm {
    pub(super) fn run(self, interrupt: &Interrupt) -> Result<()> {
        self.simulated.refuse()?;
        let settings = self.whole.protocol.settings()?;
        let peers = Peers { given: self.peers, usual: DEFAULT_SWARM_PEERS, most: MAX_REAL_PEERS };
        let plan = self.whole.plan(self.whole.seed, peers, self.duration, &settings)?;
        let setup = Setup::new("swarm", &settings);
        let loopback: Address = "127.0.0.1:0".parse()?;
        let testbed = Real::new(move |index, bootstrap| {
            let peer =
                World::named(DEFAULT_WORLD).settings(settings.clone()).listen(loopback.clone());
            let peer = bootstrap.into_iter().fold(peer, |peer, address| peer.bootstrap(address));
            peer.share_runtime().start().with_context(|| format!("cannot start peer {index}"))
        });
        let monitor = self.watching.open("swarm", DEFAULT_WORLD)?;
        Ready::new(plan, testbed, setup, monitor).publish(&self.whole.output, interrupt)
    }
}

#[derive(Args)]
pub(super) struct Bot {
    /// The number of players, each a peer; they take consecutive ports and numbered subfolders
    /// [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_REAL_PEERS))]
    #[arg(conflicts_with = "identity")]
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
    watching: Watching,
    #[command(flatten)]
    output: Output,
}

impl Bot {
    pub(super) fn run(self, interrupt: &Interrupt) -> Result<()> {
        let Self { count, network, play, .. } = self;
        if network.access.bootstrap.is_empty() && network.data_dir.is_none() && !network.lan {
            return Err(misuse(
                "bot needs --bootstrap ADDR, the address that `simmud peer` prints, or --lan",
            ));
        }
        let settings = self.protocol.settings()?;
        let plan = Plan {
            scenario: Scenario::SimMud(
                play.rules(play.regions.unwrap_or(DEFAULT_BOT_REGIONS), self.food),
            ),
            peers: count.unwrap_or(1) as usize,
            seed: self.seed.unwrap_or_else(|| unrepeatable().into()),
            warmup: self.warmup,
            duration: self.duration,
            reliable: play.reliable,
            faults: Faults::default(),
            leaf_set: leaf_set(&settings)?,
            shared: true,
            // Room for every player of a process, within what JSON readers hold exactly.
            first_author: u64::from(unrepeatable()) << 20,
            quiet: false,
        };
        // Too few ports should fail before any peer has started.
        network.numbered(plan.peers - 1)?;
        let mut setup = Setup::new("bot", &settings);
        setup.extend([("world", network.access.world().to_owned())]);
        let shared = network.access.describe(&settings)?;
        let monitor = self.watching.open("bot", network.access.world())?;
        let testbed = Real::new(move |index, siblings| {
            let mut own = if count.is_some() { network.numbered(index)? } else { network.clone() };
            if own.access.bootstrap.is_empty() {
                own.access.bootstrap = siblings;
            }
            own.start(shared.clone())
        });
        Ready::new(plan, testbed, setup, monitor).publish(&self.output, interrupt)
    }
}

/// A run whose options are all checked.
pub(super) struct Ready<S> {
    plan: Plan,
    testbed: S,
    pub(super) setup: Setup,
    monitor: Option<Monitor>,
}

impl<S: Testbed> Ready<S> {
    /// Adds the plan to the set-up.
    fn new(plan: Plan, testbed: S, mut setup: Setup, monitor: Option<Monitor>) -> Self {
        setup.set_scenario(plan.scenario.name(), plan.seed);
        setup.extend(plan.scenario.entries());
        setup.extend(plan.faults.entries());
        setup.extend(plan.duration.map(|span| ("duration", format_duration(span).to_string())));
        setup.extend([
            ("peers", plan.peers.to_string()),
            ("warmup", format_duration(plan.warmup).to_string()),
            ("reliable", plan.reliable.to_string()),
        ]);
        Self { plan, testbed, setup, monitor }
    }

    pub(super) fn publish(self, output: &Output, interrupt: &Interrupt) -> Result<()> {
        output.check()?;
        output.publish(self.run(interrupt)?)
    }

    pub(super) fn run(self, interrupt: &Interrupt) -> Result<Report> {
        let Self { plan, testbed, setup, monitor } = self;
        Ok(Report::new(setup, run(&plan, testbed, monitor, interrupt)?))
    }
}

fn leaf_set(settings: &Settings) -> Result<usize> {
    let entry = settings.entries().into_iter().find(|&(name, _)| name == "leaf-set");
    Ok(entry.context("the settings lack leaf-set")?.1.parse()?)
}

fn after_the_play(
    option: &str,
    value: impl std::fmt::Display,
    play: Duration,
    duration: Duration,
) -> anyhow::Error {
    let limit = if play < duration { "trace" } else { "--duration" };
    misuse(format!("{option} {value} does not fit in a {limit} of {}", format_duration(play)))
}
