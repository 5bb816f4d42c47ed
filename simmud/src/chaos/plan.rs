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
#[derive(Clone, Default)]
pub(crate) struct Overrides {
    pub(crate) profile: Option<Profile>,
    pub(crate) settings: Vec<(String, String)>,
    /// Whether only the arena is played.
    pub(crate) arena: bool,
}

/// What kind of faults a plan has.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Theme {
    /// They always leave a majority in touch, so that no branch may open.
    Gentle,
    Mixed,
    /// One peer at a time is cut off from the rest.
    Outages,
    /// Friends with folders play in changing company, and nobody is always there.
    Evenings,
}

/// Peers go by their number. Peer 0 founds the world and, but on evenings, never stays away, since
/// peers that know nobody in common could not find each other.
#[derive(Debug, Clone)]
pub(super) enum Fault {
    Join,
    /// A peer joins with a copy of this one's folder, under a new identity.
    Copy(usize),
    /// It goes on with its identity on another machine, which has an earlier or later copy of its folder.
    Swap(usize),
    Crash(usize),
    /// All but the founder crash, unless they have a folder.
    CrashDiskless,
    /// These resume from their folders, with no address to go by.
    Evening(Vec<usize>),
    /// It says that the missing peers are gone for good.
    Promote(usize),
    Leave(usize),
    /// It crashes first if it lives.
    Restart(usize),
    /// Every living peer crashes and resumes from its folder.
    Blackout,
    Pause(usize, Duration),
    Network(Faults),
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
    BlockMulticast(usize),
}

impl Fault {
    /// Whether it may keep packets from a peer that lives.
    pub(super) fn disturbs(&self) -> bool {
        use Fault::*;
        !matches!(self, Join | Copy(_) | Crash(_) | Leave(_) | Restart(_) | CrashDiskless | Heal)
    }
}

/// Where a peer is on the network, and whether it has a data folder. If so, it returns after the faults.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Site {
    pub(super) nat: Nat,
    pub(super) lan: Option<u32>,
    pub(super) folder: bool,
}

/// Where entities live.
#[derive(Debug, Clone, Copy)]
pub(super) struct Terrain {
    pub(super) centre: DVec3,
    /// How far it reaches on each axis. Half of all places are far nearer to the centre.
    pub(super) reach: DVec3,
}

impl Terrain {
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
    pub(super) theme: Theme,
    /// Whether the founder keeps all.
    pub(super) host: bool,
    /// Whether peers delete enough to have deletes forgotten.
    pub(super) mass_deletes: bool,
    /// Whether they play with persistent entities, in place of others.
    pub(super) monsters: bool,
    /// Whether they also play with events, zones and names.
    pub(super) events: bool,
    /// Whether the peers' own clocks differ and drift.
    pub(super) skew: bool,
    pub(super) terrain: Terrain,
    pub(super) entities: usize,
    /// By peer. Any beyond the end can be dialled, and has no folder.
    pub(super) sites: Vec<Site>,
    /// In order, timed from the start of the fault phase.
    pub(super) faults: Vec<(Duration, Fault)>,
    pub(super) fault_phase: Duration,
}

impl Plan {
    pub(crate) fn new(seed: u64, overrides: &Overrides) -> Result<Self, SettingError> {
        let random = &mut Stream::Faults.of(seed, 0);
        let for_events = &mut Stream::Events.of(seed, 0);
        let (gentle, mixed) = (Theme::Gentle, Theme::Mixed);
        let theme = pick(
            random,
            [gentle, gentle, mixed, mixed, mixed, mixed, Theme::Outages, Theme::Evenings],
        );
        let most = pick(random, [8, 16, 48]);
        let mut plan = Self {
            seed,
            peers: random.random_range(match theme {
                Theme::Gentle => GENTLE_PEERS..=most,
                Theme::Mixed => 2..=most,
                Theme::Outages => 4..=most.min(30),
                Theme::Evenings => 2..=7,
            }),
            settings: settings(random, pick(for_events, ["4", "4", "6"]), overrides)?,
            theme,
            host: false,
            mass_deletes: random.random_ratio(1, 8),
            monsters: false,
            events: false,
            skew: random.random(),
            terrain: Terrain::new(random),
            entities: 0,
            sites: Vec::new(),
            faults: Vec::new(),
            fault_phase: span(random, 30_000..90_000),
        };
        let folders =
            if theme == Theme::Evenings { 1.0 } else { pick(random, [0.0, 0.2, 0.6, 1.0, 1.0]) };
        let founder = random.random_bool(folders);
        plan.host = founder && theme != Theme::Evenings && random.random_ratio(1, 4);
        match theme {
            Theme::Gentle | Theme::Mixed => plan.schedule(random, founder),
            Theme::Outages => plan.schedule_outages(random),
            Theme::Evenings => plan.schedule_evenings(random),
        }
        let joins = plan.faults.iter().filter(|(_, it)| matches!(it, Fault::Join | Fault::Copy(_)));
        let site = |peer| Site {
            folder: if peer == 0 { founder } else { random.random_bool(folders) },
            ..Site::default()
        };
        plan.sites = (0..plan.peers + joins.count()).map(site).collect();
        // Entities more than double the cost of a seed, so few of the large worlds have them.
        if random.random_bool(if plan.peers <= 16 { 0.7 } else { 0.15 }) {
            plan.monsters = random.random();
            plan.entities = if plan.monsters { 0 } else { ENTITIES };
        }
        plan.events = for_events.random_bool(if plan.peers <= 16 { 0.7 } else { 0.3 });
        if matches!(theme, Theme::Gentle | Theme::Mixed) && random.random_ratio(1, 3) {
            plan.add_routers(random);
        }
        Ok(plan)
    }

    /// The value of a setting that is a number.
    pub(super) fn number(&self, setting: &str) -> anyhow::Result<usize> {
        let entry = self.settings.entries().into_iter().find(|(name, _)| *name == setting);
        Ok(entry.with_context(|| format!("there is no setting {setting}"))?.1.parse()?)
    }

    fn schedule(&mut self, random: &mut Random, founder_has_folder: bool) {
        let gentle = self.theme == Theme::Gentle;
        // Leaving some kinds out lets the others go deeper than an even mix would.
        let mut kinds: Vec<u32> = (0..if gentle { 6 } else { 11 }).collect();
        kinds.shuffle(random);
        kinds.truncate(random.random_range(2..=kinds.len()));
        let (mut peers, pace) = (self.peers, pick(random, [1500, 5000, 15_000]));
        let (mut at, mut next_exit) = (span(random, 0..pace), Duration::ZERO);
        while at < self.fault_phase {
            let (anyone, joiner) = (random.random_range(0..peers), random.random_range(1..peers));
            let fault = match kinds[random.random_range(0..kinds.len())] {
                0..=2 if gentle && at < next_exit => Fault::Join,
                0 => Fault::Crash(joiner),
                1 => Fault::Leave(joiner),
                2 => Fault::Restart(if founder_has_folder { anyone } else { joiner }),
                3 if random.random_ratio(1, 4) => Fault::Copy(joiner),
                3 => Fault::Join,
                4 => {
                    let longest = if gentle { 1000 } else { pick(random, [3000, 40_000]) };
                    Fault::Pause(anyone, span(random, 1..longest))
                }
                5 => Fault::Network(Faults {
                    loss: pick(random, [0.0, 0.02, 0.05, if gentle { 0.1 } else { 0.3 }]),
                    duplication: pick(random, [0.0, 0.2]),
                    reordering: Duration::from_millis(pick(random, [0, 30, 300])),
                }),
                6..=8 if random.random_ratio(1, 4) => Fault::Heal,
                6 => Fault::Cut { from: anyone, to: (anyone + joiner) % peers },
                7 if random.random_ratio(1, 4) => Fault::Blackout,
                9 => {
                    if random.random() {
                        Fault::Swap(joiner)
                    } else {
                        Fault::Promote(anyone)
                    }
                }
                10 => Fault::CrashDiskless,
                _ => {
                    let share = pick(random, [0.0, 0.5]);
                    let side =
                        (0..peers).filter(|&peer| peer == anyone || random.random_bool(share));
                    Fault::Partition(side.collect())
                }
            };
            match fault {
                Fault::Join | Fault::Copy(_) => peers += 1,
                Fault::Crash(_) | Fault::Leave(_) | Fault::Restart(_) => {
                    next_exit = at + GENTLE_SPACING;
                }
                _ => {}
            }
            self.faults.push((at, fault));
            at += span(random, 0..2 * pace);
        }
    }

    /// Now and then an outage lasts until its branch is promoted.
    fn schedule_outages(&mut self, random: &mut Random) {
        self.fault_phase = span(random, 0..10_000);
        for _ in 0..2 {
            self.faults.push((
                self.fault_phase,
                Fault::Partition(vec![random.random_range(0..self.peers)]),
            ));
            let long = self.peers <= 8 && random.random_ratio(1, 10);
            self.fault_phase += span(random, if long { 610_000..650_000 } else { 5000..70_000 });
            self.faults.push((self.fault_phase, Fault::Heal));
            self.fault_phase += span(random, 40_000..50_000);
        }
    }

    fn schedule_evenings(&mut self, random: &mut Random) {
        let mut players: Vec<_> = (0..self.peers).collect();
        self.fault_phase = span(random, 0..10_000);
        for _ in 0..5 {
            let (crashes, spread) =
                (pick(random, [0.0, 0.0, 0.3, 1.0]), pick(random, [1, 300, 3000]));
            for &peer in &players {
                let exit = if random.random_bool(crashes) { Fault::Crash } else { Fault::Leave };
                self.fault_phase += span(random, 0..spread);
                self.faults.push((self.fault_phase, exit(peer)));
            }
            players = (0..self.peers).collect();
            players.shuffle(random);
            players.truncate(random.random_range(1..=3));
            self.fault_phase += Duration::from_secs(30);
            self.faults.push((self.fault_phase, Fault::Evening(players.clone())));
            self.fault_phase += span(random, 8000..20_000);
        }
    }

    fn add_routers(&mut self, random: &mut Random) {
        let gentle = self.theme == Theme::Gentle;
        let (members, share) = (if gentle { GENTLE_PEERS } else { 1 }, pick(random, [0.3, 0.8]));
        let lans = pick(random, [[None; 3], [None, Some(0), Some(1)], [Some(0); 3]]);
        for site in &mut self.sites[members..] {
            if random.random_bool(share) {
                let nat = pick(random, [Nat::Punchable, Nat::Punchable, Nat::Strict]);
                (site.nat, site.lan) = (nat, pick(random, lans));
            }
        }
        for _ in 0..if gentle { 0 } else { random.random_range(0..4) } {
            let peer = random.random_range(1..self.peers);
            let fault = match self.sites[peer].lan {
                Some(_) => Fault::BlockMulticast(peer),
                None if random.random() => Fault::Move(peer),
                None => Fault::Router(peer, pick(random, [Nat::None, Nat::Strict])),
            };
            self.faults.push((self.fault_phase.mul_f64(random.random()), fault));
        }
        self.faults.sort_by_key(|(at, _)| *at);
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            seed, peers, theme, host, mass_deletes, monsters, skew, terrain, entities, ..
        } = self;
        let profile = self.settings.profile();
        writeln!(f, "seed {seed}: {peers} peers, {profile}, {theme:?}")?;
        let folders = (0..self.sites.len()).filter(|&peer| self.sites[peer].folder);
        let folders: Vec<_> = folders.collect();
        writeln!(
            f,
            "folders={folders:?} host={host} mass_deletes={mass_deletes} monsters={monsters}"
        )?;
        writeln!(
            f,
            "skew={skew}, {entities} entities within {} of {}",
            terrain.reach, terrain.centre
        )?;
        writeln!(f, "events={}", self.events)?;
        let entries = self.settings.entries().into_iter();
        let entries: Vec<_> = entries.map(|(name, value)| format!("{name}={value}")).collect();
        writeln!(f, "{}", entries.join(" "))?;
        for (peer, Site { nat, lan, .. }) in self.sites.iter().enumerate() {
            if *nat != Nat::None {
                writeln!(f, "peer {peer}: {nat:?}, LAN {lan:?}")?;
            }
        }
        for (at, fault) in &self.faults {
            writeln!(f, "{:7.3} s  {fault:?}", at.as_secs_f64())?;
        }
        write!(f, "{:7.3} s  Recovery", self.fault_phase.as_secs_f64())
    }
}

fn settings(
    random: &mut Random,
    cell_listeners: &str,
    overrides: &Overrides,
) -> Result<Settings, SettingError> {
    let profile = pick(random, [Profile::Paper, Profile::Fast, Profile::Lean]);
    let mut settings = Settings::new(overrides.profile.unwrap_or(profile));
    settings.set("digit-bits", pick(random, ["1", "2", "4", "4"]))?;
    settings.set("leaf-set", pick(random, ["8", "16", "32"]))?;
    settings.set("cell-crowd", pick(random, ["4", "6", "9"]))?;
    settings.set("cell-listeners", cell_listeners)?;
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
