//! The command line.

mod author;
mod backup;
mod chaos;
mod doctor;
mod identity;
mod options;
mod output;
mod runs;
mod sweep;
mod values;
mod workload;

use std::{
    fmt,
    io::{self, IsTerminal, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::{Args, Parser};
use tokio::runtime::Runtime;
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

use self::{
    options::{Network, Protocol, Watching},
    output::Output,
};
use crate::{
    advice,
    console::note,
    interrupt::Interrupt,
    peer,
    report::{Report, Saved, Setup, Study},
};

/// SimMud on Palmier: a multiplayer world without a server
#[derive(Parser)]
#[command(name = "simmud", version)]
enum Command {
    /// Play on real peers on loopback, all in this process, and report
    Swarm(runs::Swarm),
    /// Play in the simulator and report; equal arguments give equal output
    ///
    /// An option of the world or its play can take a list of values, as in --peers 250,1000,4000.
    /// Every combination is then run, on all cores, and compared.
    Sim(runs::Sim),
    /// Run one peer without a bot; it founds a world if it has no --bootstrap
    Peer(Peer),
    /// Join a world with SimMud players, and report
    Bot(runs::Bot),
    /// Merge saved reports from many processes or machines, and draw or compare them
    Report(Merge),
    /// Try seeded fault schedules against the invariants; a failure names the seed that replays it
    Chaos(chaos::Chaos),
    /// Say whether and how this machine can take part in a world
    Doctor(doctor::Doctor),
    /// Write a data folder's objects as JSON lines
    Export(backup::Export),
    /// Bring exported objects into the data folder of a new world
    Import(backup::Import),
    /// Print the id of an author's key, which is made if its file is missing
    Key(author::Key),
    /// Publish or withdraw a module, with the author's key
    #[command(subcommand)]
    Module(author::Module),
    /// Ban a peer from the whole world, with the author's key
    Ban(author::Ban),
}

#[derive(Args)]
struct Peer {
    /// Take requests on stdin and print replies and events, one JSON object a line
    #[arg(long, conflicts_with = "json")]
    stdio: bool,
    /// Keep every group of the world in the data folder, and go on for good when all others have
    /// vanished [default: with --data-dir, unless --stdio]
    #[arg(long, requires = "data_dir", overrides_with = "no_keep_all")]
    keep_all: bool,
    /// Keep only this peer's share, as a player does
    #[arg(long)]
    no_keep_all: bool,
    /// Say, once joined, that the missing peers are gone for good, so that results are final again
    #[arg(long)]
    promote: bool,
    /// Print an invitation, which holds the world's secret, and another when the address changes
    #[arg(long)]
    invite: bool,
    #[command(flatten)]
    network: Network,
    #[command(flatten)]
    protocol: Protocol,
    #[command(flatten)]
    watching: Watching,
    #[command(flatten)]
    output: Output,
}

impl Peer {
    fn run(self, runtime: &Runtime, interrupt: Interrupt) -> Result<()> {
        let settings = self.protocol.settings()?;
        self.output.check()?;
        let mut setup = Setup::new("peer", &settings);
        setup.extend([("world", self.network.access.world().to_owned())]);
        let shared = self.network.access.describe(&settings)?;
        let monitor = self.watching.open("peer", self.network.access.world())?;
        let has_folder = self.network.data_dir.is_some();
        let keep_all = self.keep_all || has_folder && !self.stdio && !self.no_keep_all;
        let world = self.network.start(if keep_all { shared.keep_all() } else { shared })?;
        let lifecycle = peer::Lifecycle::new(
            &world,
            monitor,
            peer::Options { has_folder, promote: self.promote, invite: self.invite },
        );
        if self.stdio {
            let (measurements, saved) =
                runtime.block_on(peer::serve_stdio(world, lifecycle, interrupt))?;
            return self.output.save(Report::new(setup, measurements)).and(saved);
        }
        for address in world.addresses() {
            let line = format!("Join with: --bootstrap {address}");
            if self.output.json {
                note(line);
            } else {
                let printed = writeln!(io::stdout(), "{line}").inspect_err(|_| peer::quit(&world));
                printed.context("cannot print the address")?;
            }
        }
        let (measurements, saved) = runtime.block_on(peer::idle(world, lifecycle, interrupt))?;
        self.output.publish(Report::new(setup, measurements)).and(saved)
    }
}

#[derive(Args)]
struct Merge {
    /// Reports saved by --out
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Merge {
    fn run(self) -> Result<()> {
        let Saved { runs, studied } = Saved::read(&self.files)?;
        let study = Study::new(runs.clone())?;
        if studied || self.output.html.is_some() && study.is_comparison() {
            self.output.publish_study(&study)
        } else {
            self.output.publish_with(&Report::merge(runs)?, &study)
        }
    }
}

/// Arguments that cannot work, found after parsing. The exit code is 2.
#[derive(Debug)]
struct Misuse(String);

impl fmt::Display for Misuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn misuse(cause: impl fmt::Display) -> anyhow::Error {
    anyhow::Error::msg(Misuse(cause.to_string()))
}

/// Runs the `simmud` command with the arguments of this process.
pub fn main() -> ExitCode {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::WARN.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        // It would tell stderr that stderr is gone, and panic.
        .log_internal_errors(false)
        .init();
    // Each real peer takes sockets, and the usual soft limits are 256 and 1,024. If this fails, the
    // old limit may still do.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    match sweep::parse(std::env::args_os().collect()).and_then(execute) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            note(format!("error: {}", advice::explain(format!("{error:#}"))));
            ExitCode::from(if error.is::<Misuse>() { 2 } else { 1 })
        }
    }
}

fn execute(commands: Vec<Command>) -> Result<()> {
    let runtime = Runtime::new().context("cannot start the runtime")?;
    let _entered = runtime.enter();
    // What has no peers to take leave of lets a signal end it.
    let interrupt = || Interrupt::listen().context("cannot listen for signals");
    let mut sims = Vec::new();
    for command in commands {
        match command {
            Command::Sim(sim) => sims.push(sim),
            Command::Swarm(swarm) => return swarm.run(&interrupt()?),
            Command::Peer(peer) => return peer.run(&runtime, interrupt()?),
            Command::Bot(bot) => return bot.run(&interrupt()?),
            Command::Doctor(doctor) => return doctor.run(&runtime, interrupt()?),
            Command::Chaos(chaos) => return chaos.run(&interrupt()?),
            Command::Report(merge) => return merge.run(),
            Command::Export(export) => return export.run(),
            Command::Import(import) => return import.run(),
            Command::Key(key) => return key.run(),
            Command::Module(module) => return module.run(&runtime, interrupt()?),
            Command::Ban(ban) => return ban.run(&runtime, interrupt()?),
        }
    }
    sweep::run(&sims, &interrupt()?)
}
