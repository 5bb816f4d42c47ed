//! The options that say what is played.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};
use palmier::limits::MAX_ENTITIES;

use super::{
    misuse,
    options::{MAX_FOOD, MAX_PEERS},
    values,
};
use crate::game::{Area, FilterName, Rules, Scenario, Sea, Sending, Square, Town, Trace};

/// The most fish in one run.
const MAX_FISH: i64 = 1_000_000;
/// The most projectiles of one player in a second, and the most monsters.
const MAX_SHOTS: i64 = 1000;
const MAX_MONSTERS: i64 = 50_000;
/// The widest sight under regions, where it already touches hundreds of them.
const MAX_REGIONS_RADIUS: f64 = 5000.0;
const DEFAULT_DENSITY: u32 = 10;
const DEFAULT_TICK: Duration = Duration::from_millis(150);
const DEFAULT_SIZE: f64 = 1000.0;
const DEFAULT_TOWN_SIZE: f64 = 60.0;
const DEFAULT_RADIUS: f64 = 50.0;
const DEFAULT_USERS: u32 = 100;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Activities {
    /// Move, eat, fight and change regions
    All,
    /// Only send positions
    Positions,
}

#[derive(Args)]
#[command(next_help_heading = "Play")]
pub(super) struct Play {
    /// The number of regions [default for bot: 10]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_PEERS))]
    pub(super) regions: Option<u32>,
    /// The time between a player's positions [default: 150ms]
    #[arg(long, value_name = "TIME", value_parser = values::tick)]
    tick: Option<Duration>,
    /// What players do [default: all]
    #[arg(long)]
    activities: Option<Activities>,
    /// Send every update as a reliable message
    #[arg(long)]
    pub(super) reliable: bool,
}

impl Play {
    pub(super) fn rules(&self, regions: u32, food: u32) -> Rules {
        Rules {
            regions,
            food,
            tick: self.tick.unwrap_or(DEFAULT_TICK),
            all_activities: self.activities != Some(Activities::Positions),
            tiers: false,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum ScenarioName {
    /// The game of Chen et al.
    Simmud,
    /// One group of all peers; one publishes 200 bytes at 20 Hz
    Broadcast,
    /// Abrams' schools of fish, which steer by what the network delivered
    Fish,
    /// Recorded movement, with a peer for each id
    Trace,
    /// Heger's zone: objects fly past users who walk
    Events,
    /// A crowd in one square, moved and drawn 30 times a second
    Town,
}

/// A command's `--peers`.
#[derive(Clone, Copy)]
pub(super) struct Peers {
    pub(super) given: Option<u32>,
    pub(super) usual: u32,
    pub(super) most: i64,
}

/// The choice of a scenario, for a run that is the whole world.
#[derive(Args)]
#[command(next_help_heading = "Play")]
pub(super) struct Workload {
    /// What the peers play
    #[arg(long, default_value = "simmud")]
    scenario: ScenarioName,
    /// Who gets a position [default: regions for simmud, otherwise tiers]
    #[arg(long)]
    filter: Option<FilterName>,
    /// The mean number of players in a region [default: 10]
    #[arg(long, value_name = "N", conflicts_with = "regions")]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_PEERS))]
    density: Option<u32>,
    #[command(flatten)]
    pub(super) play: Play,
    /// The number of fish [default: one for each peer]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_FISH))]
    entities: Option<u32>,
    /// The side of the fishes' sea, or of the town [default: 1000, or 60]
    #[arg(long, value_name = "METRES", value_parser = values::size)]
    size: Option<f64>,
    /// The projectiles that each player of the town spawns in a second [default: 0]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(0..=MAX_SHOTS))]
    shots: Option<u32>,
    /// The persistent entities that one player of the town spawns [default: 0]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(0..=MAX_MONSTERS))]
    monsters: Option<u32>,
    /// A CSV file with the columns time, id, x, y and maybe z
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// How far the ids of a trace see [default: 50]
    #[arg(long, value_name = "METRES", value_parser = values::radius)]
    radius: Option<f64>,
    /// What crosses the zone: 1 an object, 2 one that ends in an effect, 3 one with an effect at
    /// every step, 4 ten of those [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=4))]
    action: Option<u8>,
    /// How an action is sent [default: continuous]
    #[arg(long)]
    send: Option<Sending>,
    /// Who gets a continuous event when [default: minimum]
    #[arg(long)]
    area: Option<Area>,
}

impl Workload {
    /// The scenario, and the number of peers that play it.
    pub(super) fn scenario(&self, peers: Peers, seed: u64) -> Result<(Scenario, u32)> {
        self.check_options()?;
        let count = peers.given.unwrap_or(peers.usual);
        let (scenario, count) = match self.scenario {
            ScenarioName::Simmud => (self.simmud(count)?, count),
            ScenarioName::Broadcast => (Scenario::Broadcast, count),
            ScenarioName::Fish => (self.fish(count)?, count),
            ScenarioName::Trace => self.trace(peers, seed)?,
            ScenarioName::Events => (self.events()?, peers.given.unwrap_or(DEFAULT_USERS)),
            ScenarioName::Town => (self.town(), peers.given.unwrap_or(DEFAULT_USERS)),
        };
        if self.play.reliable && !scenario.publishes() {
            return Err(misuse(
                "--reliable does not go with --filter tiers, which decides itself what to send reliably",
            ));
        }
        Ok((scenario, count))
    }

    /// Refuses the options of other scenarios.
    fn check_options(&self) -> Result<()> {
        let [simmud, fish, trace] = [ScenarioName::Simmud, ScenarioName::Fish, ScenarioName::Trace]
            .map(|name| self.scenario == name);
        let [events, town] =
            [ScenarioName::Events, ScenarioName::Town].map(|name| self.scenario == name);
        let options = [
            ("--regions", self.play.regions.is_some(), simmud, "simmud"),
            ("--density", self.density.is_some(), simmud, "simmud"),
            ("--tick", self.play.tick.is_some(), simmud, "simmud"),
            ("--activities", self.play.activities.is_some(), simmud, "simmud"),
            ("--entities", self.entities.is_some(), fish, "fish"),
            ("--size", self.size.is_some(), fish || town, "fish or town"),
            ("--shots", self.shots.is_some(), town, "town"),
            ("--monsters", self.monsters.is_some(), town, "town"),
            ("--trace", self.trace.is_some(), trace, "trace"),
            ("--radius", self.radius.is_some(), trace, "trace"),
            ("--filter", self.filter.is_some(), simmud || fish || trace, "simmud, fish or trace"),
            (
                "--reliable",
                self.play.reliable,
                !events && !town,
                "simmud, broadcast, fish or trace",
            ),
            ("--action", self.action.is_some(), events, "events"),
            ("--send", self.send.is_some(), events, "events"),
            ("--area", self.area.is_some(), events, "events"),
        ];
        match options.into_iter().find(|&(_, given, fits, _)| given && !fits) {
            Some((option, .., scenario)) => {
                Err(misuse(format!("{option} needs --scenario {scenario}")))
            }
            None => Ok(()),
        }
    }

    fn simmud(&self, peers: u32) -> Result<Scenario> {
        if self.filter == Some(FilterName::Broadcast) {
            return Err(misuse(
                "--filter broadcast needs --scenario fish or trace; try --regions 1",
            ));
        }
        let share = |among: u32| ((peers + among / 2) / among).max(1);
        let regions = self.play.regions.unwrap_or(share(self.density.unwrap_or(DEFAULT_DENSITY)));
        let rules = self.play.rules(regions, share(regions).min(MAX_FOOD));
        Ok(Scenario::SimMud(Rules { tiers: self.filter == Some(FilterName::Tiers), ..rules }))
    }

    fn fish(&self, peers: u32) -> Result<Scenario> {
        let entities = self.entities.unwrap_or(peers);
        if entities.div_ceil(peers) as usize > MAX_ENTITIES {
            return Err(misuse(format!(
                "--entities gives a peer over {MAX_ENTITIES} fish; add --peers"
            )));
        }
        let (size, filter) =
            (self.size.unwrap_or(DEFAULT_SIZE), self.filter.unwrap_or(FilterName::Tiers));
        Ok(Scenario::Fish(Sea { entities, peers, size, filter }))
    }

    fn events(&self) -> Result<Scenario> {
        let send = self.send.unwrap_or(Sending::Continuous);
        if self.area.is_some() && send == Sending::Single {
            return Err(misuse("--area needs --send continuous"));
        }
        let (action, area) = (self.action.unwrap_or(1), self.area.unwrap_or(Area::Minimum));
        Ok(Scenario::Events(Square { action, send, area }))
    }

    fn town(&self) -> Scenario {
        let (shots, monsters) = (self.shots.unwrap_or(0), self.monsters.unwrap_or(0));
        Scenario::Town(Town { size: self.size.unwrap_or(DEFAULT_TOWN_SIZE), shots, monsters })
    }

    fn trace(&self, peers: Peers, seed: u64) -> Result<(Scenario, u32)> {
        let path =
            self.trace.clone().ok_or_else(|| misuse("--scenario trace needs --trace FILE"))?;
        let (radius, filter) =
            (self.radius.unwrap_or(DEFAULT_RADIUS), self.filter.unwrap_or(FilterName::Tiers));
        if filter == FilterName::Regions && radius > MAX_REGIONS_RADIUS {
            return Err(misuse(format!(
                "--radius must be at most {MAX_REGIONS_RADIUS} under --filter regions"
            )));
        }
        let mut trace = Trace::read(path, radius, filter)?;
        let (ids, most) = (trace.ids(), peers.most);
        let count = peers.given.map_or(ids, |given| given as usize);
        if count > ids {
            return Err(misuse(format!("--peers {count} is more than the trace's {ids} ids")));
        } else if count > most as usize {
            return Err(misuse(format!(
                "the trace has {ids} ids, and the limit is {most}; draw some with --peers"
            )));
        }
        trace.draw(count, seed);
        Ok((Scenario::Trace(trace), count as u32))
    }
}
