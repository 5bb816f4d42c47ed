//! The command line.

mod chaos;
mod files;
mod options;
mod runs;
mod values;

use std::{
    fmt,
    io::{self, IsTerminal, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::{Args, Parser};
pub(crate) use files::read_text;
use tokio::runtime::Runtime;
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

use self::{
    files::Output,
    options::{Network, Protocol},
};
use crate::{
    console::note,
    interrupt::Interrupt,
    peer,
    report::{self, Report, Setup},
};

/// SimMud on Palmier: a multiplayer world without a server
#[derive(Parser)]
#[command(name = "simmud", version)]
enum Command {
    /// Play on real peers on loopback, all in this process, and report
    Swarm(runs::Swarm),
    /// Play in the simulator and report; equal arguments give equal output
    Sim(runs::Sim),
    /// Run one peer without a bot; it founds a world if it has no --bootstrap
    Peer(Peer),
    /// Join a world with SimMud players, and report
    Bot(runs::Bot),
    /// Merge saved reports from many processes or machines
    Report(Merge),
    /// Try seeded fault schedules against the invariants; a failure names the seed that replays it
    Chaos(chaos::Chaos),
}

#[derive(Args)]
struct Peer {
    /// Take requests on stdin and print replies and events, one JSON object a line
    #[arg(long, conflicts_with = "json")]
    stdio: bool,
    #[command(flatten)]
    network: Network,
    #[command(flatten)]
    protocol: Protocol,
    #[command(flatten)]
    output: Output,
}

impl Peer {
    fn run(self, runtime: &Runtime, interrupt: Interrupt) -> Result<()> {
        let settings = self.protocol.settings()?;
        self.output.check()?;
        let mut setup = Setup::new("peer", &settings);
        setup.extend([("world", self.network.world.clone())]);
        let world = self.network.start(&settings)?;
        if self.stdio {
            let findings = runtime.block_on(peer::serve_stdio(world, interrupt))?;
            return self.output.save(&Report::new(setup, findings));
        }
        for address in world.addresses() {
            let line = format!("Join with: --bootstrap {address}");
            if self.output.json {
                note(line);
            } else {
                writeln!(io::stdout(), "{line}").context("cannot print the address")?;
            }
        }
        let findings = runtime.block_on(peer::idle(world, interrupt))?;
        self.output.publish(&Report::new(setup, findings))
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
    let command = Command::parse();
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::WARN.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .init();
    match execute(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            note(format!("error: {error:#}"));
            ExitCode::from(if error.is::<Misuse>() { 2 } else { 1 })
        }
    }
}

fn execute(command: Command) -> Result<()> {
    let runtime = Runtime::new().context("cannot start the runtime")?;
    let _entered = runtime.enter();
    let interrupt = Interrupt::listen().context("cannot listen for signals")?;
    match command {
        Command::Swarm(swarm) => swarm.run(&interrupt),
        Command::Sim(sim) => sim.run(&interrupt),
        Command::Peer(peer) => peer.run(&runtime, interrupt),
        Command::Bot(bot) => bot.run(&interrupt),
        Command::Chaos(chaos) => chaos.run(&interrupt),
        Command::Report(Merge { files, output }) => output.publish(&report::merge(&files)?),
    }
}
