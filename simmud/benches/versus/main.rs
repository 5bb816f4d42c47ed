//! Palmier against libp2p's gossipsub: the same runtime, payloads and schedule, over QUIC on
//! loopback, with CPU and bytes as Linux counts them.
//!
//! The bytes are those of the whole loopback interface. On a machine that uses it for anything
//! else, give the benchmark a network namespace of its own:
//!
//! ```text
//! unshare -rn sh -c 'ip link set lo up && cargo bench -p simmud --bench versus -- --json'
//! ```

#![allow(clippy::disallowed_methods, reason = "a benchmark reads the real clock")]

mod gossipsub;
mod play;
mod system;
mod worlds;

use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use serde_json::{Map, Value, json};

use crate::{
    gossipsub::Tuning,
    play::{Figures, Plan, play},
};

/// How long the peers have to connect and subscribe.
const SET_UP: Duration = Duration::from_secs(120);

#[derive(Parser)]
struct Arguments {
    /// Print one JSON object in place of the table.
    #[arg(long)]
    json: bool,
    /// The play that is measured, for each contender.
    #[arg(long, default_value = "20s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// The play before that, in which meshes and trees settle.
    #[arg(long, default_value = "15s", value_parser = humantime::parse_duration)]
    warmup: Duration,
    /// Divides everyone's rate, for a machine that cannot carry it.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100))]
    slowdown: u32,
    /// The size of mesh that lean gossipsub aims for. It accepts one less or one more.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(2..=12))]
    mesh: u8,
    /// Run only these scenarios.
    #[arg(long, value_delimiter = ',')]
    scenario: Vec<Scenario>,
    /// Run only these contenders.
    #[arg(long, value_delimiter = ',')]
    contender: Vec<Contender>,
    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Scenario {
    /// Ten groups of ten, where each peer publishes every 150 ms.
    SmallGroups,
    /// One group of a hundred, where each peer publishes every 2 s.
    Crowd,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Contender {
    Palmier,
    GossipsubDefault,
    GossipsubLean,
    GossipsubLeanSigned,
    /// No mesh at all, which works only in small groups, where everyone is connected.
    GossipsubDirect,
}

impl Arguments {
    fn plan(&self, scenario: Scenario) -> Plan {
        let (groups, members, period) = match scenario {
            Scenario::SmallGroups => (10, 10, Duration::from_millis(150)),
            Scenario::Crowd => (1, 100, Duration::from_secs(2)),
        };
        let (warmup, duration, mesh) = (self.warmup, self.duration, self.mesh.into());
        Plan { groups, members, period: period * self.slowdown, warmup, duration, mesh }
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    // `cargo test --all-targets` runs this too, and without the flag.
    if !arguments.bench {
        return Ok(());
    }
    let mut report = Map::new();
    for &scenario in chosen(&arguments.scenario) {
        let plan = arguments.plan(scenario);
        let mut results = Map::new();
        if !arguments.json {
            println!("\n{:<24}delivered    p99 ms  CPU µs each  bytes each  mesh", name(scenario));
        }
        for &contender in chosen(&arguments.contender) {
            if (scenario, contender) == (Scenario::Crowd, Contender::GossipsubDirect) {
                continue;
            }
            if arguments.json {
                eprintln!("{}: {}", name(scenario), name(contender));
            }
            let figures = run(contender, plan).with_context(|| name(contender))?;
            if figures.delivered < 0.99 {
                eprintln!("{} delivered under 99%; try --slowdown", name(contender));
            }
            if !arguments.json {
                println!("{:<24}{figures}", name(contender));
            }
            results.insert(name(contender), json!(figures));
        }
        report.insert(name(scenario), results.into());
    }
    if arguments.json {
        println!("{:#}", Value::Object(report));
    }
    Ok(())
}

/// Each contender gets a new runtime, whose end takes all its peers with it.
fn run(contender: Contender, plan: Plan) -> Result<Figures> {
    system::warn_if_loopback_is_busy()?;
    let tuning = match contender {
        Contender::Palmier => None,
        Contender::GossipsubDefault => Some(Tuning::Default),
        Contender::GossipsubLean => Some(Tuning::Lean),
        Contender::GossipsubLeanSigned => Some(Tuning::LeanSigned),
        Contender::GossipsubDirect => Some(Tuning::Direct),
    };
    tokio::runtime::Runtime::new()?.block_on(async {
        match tuning {
            None => play(in_time(worlds::start(plan)).await?, plan).await,
            Some(tuning) => play(in_time(gossipsub::start(plan, tuning)).await?, plan).await,
        }
    })
}

async fn in_time<T>(set_up: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(SET_UP, set_up).await.context("the peers did not connect")?
}

fn chosen<T: ValueEnum>(named: &[T]) -> &[T] {
    if named.is_empty() { T::value_variants() } else { named }
}

fn name(choice: impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}
