//! What a seed decides: the size of the world, its settings and its faults.

use std::{fmt, ops::Range, time::Duration};

use anyhow::Context;
use glam::DVec3;
use palmier::{
    Profile, SettingError, Settings,
    limits::MAX_COORDINATE,
    sim::{Faults, Nat},
};
use rand::{RngExt, seq::SliceRandom};

use crate::random::{Random, Stream};

/// The fewest peers in a gentle plan, and the least time between two of their exits: enough for
/// five copies, and for the loss of one to be made good.
const GENTLE_PEERS: usize = 7;
const GENTLE_SPACING: Duration = Duration::from_secs(15);
/// Whatever its size, a world with entities has room for about this many.
pub(super) const ENTITIES: usize = 24;

/// What the user fixes, whatever the seed.
#[derive(Default)]
pub(crate) struct Overrides {
    pub(crate) profile: Option<Profile>,
    pub(crate) settings: Vec<(String, String)>,
}

/// Peers go by their number. Peer 0 founds the world and never stays away, since peers that know
/// nobody in common could not find each other.
#[derive(Debug, Clone)]
pub(super) enum Fault {
    Join,
    Crash(usize),
    Leave(usize),
    /// It crashes first if it lives.
    Restart(usize),
    /// Every living peer crashes and resumes from its folder.
    Blackout,
    Pause(usize, Duration),
    Weather(Faults),
    Cut {
        from: usize,
        to: usize,
    },
    Partition(Vec<usize>),
    Heal,
    /// Its address changes.
    Move(usize),
    /// It gets another router, or none.
    Router(usize, Nat),
    /// Its LAN's multicast stops reaching it.
    Deafen(usize),
}

/// Where a peer is on the network.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Site {
    pub(super) nat: Nat,
    pub(super) lan: Option<u32>,
}

/// Where entities live.
#[derive(Debug, Clone, Copy)]
pub(super) struct Land {
    pub(super) centre: DVec3,
    /// How far it reaches on each axis. Half of all places are far nearer to the centre.
    pub(super) reach: DVec3,
}

impl Land {
    fn new(random: &mut Random) -> Self {
        // The origin, where the largest cells meet, and a corner of the world.
        let centre = DVec3::splat(pick(random, [0.0, 0.0, 0.0, -699_050.0, MAX_COORDINATE]));
        let height = pick(random, [0.0, 0.0, 1.0]);
        Self { centre, reach: pick(random, [40.0, 200.0, 1500.0]) * DVec3::new(1.0, 1.0, height) }
    }

    pub(super) fn place(&self, random: &mut Random) -> DVec3 {
        let offset = DVec3::from([(); 3].map(|()| random.random_range(-1.0..1.0))) * self.reach;
        Self::within(self.centre + offset * pick(random, [0.0, 0.05, 0.05, 1.0, 1.0, 1.0]))
    }

    /// The nearest place in the world.
    pub(super) fn within(place: DVec3) -> DVec3 {
        place.clamp(DVec3::splat(-MAX_COORDINATE), DVec3::splat(MAX_COORDINATE))
    }
}

pub(crate) struct Plan {
    pub(super) seed: u64,
    pub(super) peers: usize,
    pub(super) settings: Settings,
    /// Whether peers have data folders. If so, all of them return in the calm.
    pub(super) folders: bool,
    /// Whether the faults always leave a majority of copies in touch, so that no branch may open.
    pub(super) gentle: bool,
    /// Whether the peers' own clocks differ and drift.
    pub(super) skew: bool,
    pub(super) land: Land,
    pub(super) entities: usize,
    /// By peer. Any beyond the end can be dialled.
    pub(super) sites: Vec<Site>,
    /// In order, timed from the start of the storm.
    pub(super) faults: Vec<(Duration, Fault)>,
    pub(super) storm: Duration,
}

impl Plan {
    pub(crate) fn new(seed: u64, overrides: &Overrides) -> Result<Self, SettingError> {
        let random = &mut Stream::Faults.of(seed, 0);
        let gentle = random.random_ratio(1, 3);
        let most = pick(random, [8, 16, 48]);
        let mut plan = Self {
            seed,
            peers: random.random_range(if gentle { GENTLE_PEERS } else { 2 }..=most),
            settings: settings(random, overrides)?,
            folders: random.random(),
            gentle,
            skew: random.random(),
            land: Land::new(random),
            entities: 0,
            sites: Vec::new(),
            faults: Vec::new(),
            storm: span(random, 30_000..90_000),
        };
        plan.schedule(random);
        // Entities more than double the cost of a seed, so few of the large worlds have them.
        if random.random_bool(if plan.peers <= 16 { 0.5 } else { 0.1 }) {
            plan.entities = ENTITIES;
        }
        if random.random_ratio(1, 3) {
            plan.add_routers(random);
        }
        Ok(plan)
    }

    /// The value of a setting that is a number.
    pub(super) fn number(&self, setting: &str) -> anyhow::Result<usize> {
        let entry = self.settings.entries().into_iter().find(|(name, _)| *name == setting);
        Ok(entry.with_context(|| format!("there is no setting {setting}"))?.1.parse()?)
    }

    fn schedule(&mut self, random: &mut Random) {
        // Leaving some kinds out lets the others go deeper than an even mix would.
        let mut kinds: Vec<u32> = (0..if self.gentle { 6 } else { 9 }).collect();
        kinds.shuffle(random);
        kinds.truncate(random.random_range(2..=kinds.len()));
        let (mut peers, pace) = (self.peers, pick(random, [1500, 5000, 15_000]));
        let (mut at, mut next_exit) = (span(random, 0..pace), Duration::ZERO);
        while at < self.storm {
            let (anyone, joiner) = (random.random_range(0..peers), random.random_range(1..peers));
            let fault = match kinds[random.random_range(0..kinds.len())] {
                0..=2 if self.gentle && at < next_exit => Fault::Join,
                0 => Fault::Crash(joiner),
                1 => Fault::Leave(joiner),
                2 => Fault::Restart(if self.folders { anyone } else { joiner }),
                3 => Fault::Join,
                4 => {
                    let longest = if self.gentle { 1000 } else { pick(random, [3000, 40_000]) };
                    Fault::Pause(anyone, span(random, 1..longest))
                }
                5 => Fault::Weather(Faults {
                    loss: pick(random, [0.0, 0.02, 0.05, if self.gentle { 0.1 } else { 0.3 }]),
                    duplication: pick(random, [0.0, 0.2]),
                    reordering: Duration::from_millis(pick(random, [0, 30, 300])),
                }),
                6..=8 if random.random_ratio(1, 4) => Fault::Heal,
                6 => Fault::Cut { from: anyone, to: (anyone + joiner) % peers },
                7 if self.folders && random.random_ratio(1, 4) => Fault::Blackout,
                _ => {
                    let share = pick(random, [0.0, 0.5]);
                    let side =
                        (0..peers).filter(|&peer| peer == anyone || random.random_bool(share));
                    Fault::Partition(side.collect())
                }
            };
            match fault {
                Fault::Join => peers += 1,
                Fault::Crash(_) | Fault::Leave(_) | Fault::Restart(_) => {
                    next_exit = at + GENTLE_SPACING;
                }
                _ => {}
            }
            self.faults.push((at, fault));
            at += span(random, 0..2 * pace);
        }
    }

    fn add_routers(&mut self, random: &mut Random) {
        let joins = self.faults.iter().filter(|(_, fault)| matches!(fault, Fault::Join)).count();
        let (members, share) =
            (if self.gentle { GENTLE_PEERS } else { 1 }, pick(random, [0.3, 0.8]));
        let lans = pick(random, [[None; 3], [None, Some(0), Some(1)], [Some(0); 3]]);
        self.sites.resize(members, Site::default());
        for _ in members..self.peers + joins {
            let nat = pick(random, [Nat::Punchable, Nat::Punchable, Nat::Strict]);
            let site = Site { nat, lan: pick(random, lans) };
            self.sites.push(if random.random_bool(share) { site } else { Site::default() });
        }
        for _ in 0..if self.gentle { 0 } else { random.random_range(0..4) } {
            let peer = random.random_range(1..self.peers);
            let fault = match self.sites[peer].lan {
                Some(_) => Fault::Deafen(peer),
                None if random.random() => Fault::Move(peer),
                None => Fault::Router(peer, pick(random, [Nat::None, Nat::Strict])),
            };
            self.faults.push((self.storm.mul_f64(random.random()), fault));
        }
        self.faults.sort_by_key(|(at, _)| *at);
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, peers, folders, gentle, skew, land, entities, .. } = self;
        let profile = self.settings.profile();
        writeln!(f, "seed {seed}: {peers} peers, {profile}, folders={folders} gentle={gentle}")?;
        writeln!(f, "skew={skew}, {entities} entities within {} of {}", land.reach, land.centre)?;
        let entries = self.settings.entries().into_iter();
        let entries: Vec<_> = entries.map(|(name, value)| format!("{name}={value}")).collect();
        writeln!(f, "{}", entries.join(" "))?;
        for (peer, Site { nat, lan }) in self.sites.iter().enumerate() {
            if *nat != Nat::None {
                writeln!(f, "peer {peer}: {nat:?}, LAN {lan:?}")?;
            }
        }
        for (at, fault) in &self.faults {
            writeln!(f, "{:7.3} s  {fault:?}", at.as_secs_f64())?;
        }
        write!(f, "{:7.3} s  Calm", self.storm.as_secs_f64())
    }
}

fn settings(random: &mut Random, overrides: &Overrides) -> Result<Settings, SettingError> {
    let profile = pick(random, [Profile::Paper, Profile::Fast, Profile::Lean]);
    let mut settings = Settings::new(overrides.profile.unwrap_or(profile));
    settings.set("digit-bits", pick(random, ["1", "2", "4", "4"]))?;
    settings.set("leaf-set", pick(random, ["8", "16", "32"]))?;
    settings.set("cell-crowd", pick(random, ["4", "6", "9"]))?;
    // Small limits make small groups take the shapes of large ones.
    if random.random() {
        settings.set("mesh", pick(random, ["1", "3", "6"]))?;
        settings.set("fan-out", pick(random, ["2", "3", "5"]))?;
    }
    for (name, value) in &overrides.settings {
        settings.set(name, value)?;
    }
    Ok(settings)
}

pub(super) fn pick<T: Copy, const N: usize>(random: &mut Random, choices: [T; N]) -> T {
    choices[random.random_range(0..N)]
}

pub(super) fn span(random: &mut Random, millis: Range<u64>) -> Duration {
    Duration::from_millis(random.random_range(millis))
}
