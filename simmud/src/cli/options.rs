//! Groups of options that several commands share.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};
use palmier::{Address, Profile, Settings, World};

use super::{misuse, values};
use crate::game::{Rules, Scenario};

/// The most peers in one run, and the most regions.
pub(super) const MAX_PEERS: i64 = 1_000_000;
/// The most real peers in one process.
pub(super) const MAX_REAL_PEERS: i64 = 10_000;
/// The most pieces of food in a region.
pub(super) const MAX_FOOD: u32 = 1000;
pub(super) const DEFAULT_WORLD: &str = "palmier";
const DEFAULT_DENSITY: u32 = 10;
const DEFAULT_TICK: Duration = Duration::from_millis(150);

#[derive(Args)]
#[command(next_help_heading = "Protocol")]
pub(crate) struct Protocol {
    /// paper (textbook Pastry and Scribe), fast (least latency) or lean (fewest packets)
    #[arg(long, default_value_t)]
    profile: Profile,
    /// The bits in a routing digit
    #[arg(long, value_name = "N")]
    digit_bits: Option<String>,
    /// The size of the leaf set
    #[arg(long, value_name = "N")]
    leaf_set: Option<String>,
    /// What each peer may send in a second, as in 1mbit
    #[arg(long, value_name = "RATE")]
    upload: Option<String>,
    /// Any other setting; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::assignment)]
    set: Vec<(String, String)>,
}

impl Protocol {
    pub(crate) fn settings(&self) -> Result<Settings> {
        let named = [
            ("digit-bits", &self.digit_bits),
            ("leaf-set", &self.leaf_set),
            ("upload", &self.upload),
        ];
        let named = named.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let mut settings = Settings::new(self.profile);
        for (name, value) in named.chain(self.set.iter().map(|(name, value)| (&**name, value))) {
            settings.set(name, value).map_err(misuse)?;
        }
        Ok(settings)
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Network")]
pub(super) struct Network {
    /// Where to listen: host:port (QUIC and TCP) or a multiaddr; repeatable
    #[arg(long, value_name = "ADDR")]
    listen: Vec<Address>,
    /// The address of any peer of the world; repeatable
    #[arg(long, value_name = "ADDR")]
    pub(super) bootstrap: Vec<Address>,
    /// The name of the world
    #[arg(long, value_name = "NAME", default_value = DEFAULT_WORLD, value_parser = values::world)]
    pub(super) world: String,
    /// Keep the identity, known peers and objects in this folder
    #[arg(long, value_name = "DIR")]
    pub(super) data_dir: Option<PathBuf>,
}

impl Network {
    /// The options of the peer with `index` among several: its own ports and its own subfolder.
    pub(super) fn numbered(&self, index: usize) -> Result<Self> {
        let mut own = self.clone();
        for address in own.listen.iter_mut().filter(|address| address.port() != 0) {
            let port = u16::try_from(usize::from(address.port()) + index).map_err(|_| {
                misuse(format!("--listen {address} leaves too few ports for --count"))
            })?;
            *address = address.clone().with_port(port);
        }
        own.data_dir = own.data_dir.map(|folder| folder.join(index.to_string()));
        Ok(own)
    }

    pub(super) fn start(self, settings: &Settings) -> Result<World> {
        let mut builder = World::named(&self.world).settings(settings.clone());
        for address in self.listen {
            builder = builder.listen(address);
        }
        for address in self.bootstrap {
            builder = builder.bootstrap(address);
        }
        if let Some(folder) = self.data_dir {
            builder = builder.data_dir(folder);
        }
        Ok(builder.start()?)
    }
}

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
    /// Send every update as a key update
    #[arg(long)]
    pub(super) reliable: bool,
}

impl Play {
    pub(super) fn rules(&self, regions: u32, food: u32) -> Scenario {
        Scenario::SimMud(Rules {
            regions,
            food,
            tick: self.tick.unwrap_or(DEFAULT_TICK),
            all_activities: self.activities != Some(Activities::Positions),
        })
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum ScenarioName {
    /// The game of Chen et al.
    Simmud,
    /// One group of all peers; one publishes 200 bytes at 20 Hz
    Broadcast,
}

/// The choice of a scenario, for a run that is the whole world.
#[derive(Args)]
#[command(next_help_heading = "Play")]
pub(super) struct Workload {
    /// What the peers play
    #[arg(long, default_value = "simmud")]
    scenario: ScenarioName,
    /// The mean number of players in a region [default: 10]
    #[arg(long, value_name = "N", conflicts_with = "regions")]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_PEERS))]
    density: Option<u32>,
    #[command(flatten)]
    pub(super) play: Play,
}

impl Workload {
    pub(super) fn scenario(&self, peers: u32) -> Result<Scenario> {
        let Self { scenario, density, play } = self;
        let share = |among: u32| ((peers + among / 2) / among).max(1);
        match scenario {
            ScenarioName::Simmud => {
                let regions = play.regions.unwrap_or(share(density.unwrap_or(DEFAULT_DENSITY)));
                Ok(play.rules(regions, share(regions).min(MAX_FOOD)))
            }
            ScenarioName::Broadcast => {
                let given = [
                    play.regions.map(|_| "--regions"),
                    density.map(|_| "--density"),
                    play.tick.map(|_| "--tick"),
                    play.activities.map(|_| "--activities"),
                ];
                match given.into_iter().flatten().next() {
                    Some(name) => Err(misuse(format!("{name} needs --scenario simmud"))),
                    None => Ok(Scenario::Broadcast),
                }
            }
        }
    }
}
