//! What a run plays, and under which faults.

use std::{fmt, time::Duration};

use humantime::format_duration;
use palmier::sim::Nat;

use crate::{game::Scenario, measure::Author};

/// What to run.
pub(crate) struct Plan {
    pub(crate) scenario: Scenario,
    /// The parts of the scenario that are played.
    pub(crate) peers: usize,
    pub(crate) seed: u64,
    pub(crate) warmup: Duration,
    /// `None` plays until a signal.
    pub(crate) duration: Option<Duration>,
    pub(crate) reliable: bool,
    pub(crate) faults: Faults,
    pub(crate) leaf_set: usize,
    /// Whether the world has peers in other processes too. Then the run cannot judge it alone, and
    /// its peers leave at the end.
    pub(crate) shared: bool,
    /// The first player's name. The others follow it, so it is 0 where they are alone in the world.
    pub(crate) first_author: Author,
    /// Whether it keeps its progress to itself, as one of many.
    pub(crate) quiet: bool,
}

impl Plan {
    /// How many peers are there before the play.
    pub(super) fn founders(&self) -> usize {
        (0..self.peers).take_while(|&part| self.scenario.life(part).start.is_zero()).count()
    }

    /// How long the play lasts unless a signal ends it.
    pub(crate) fn length(&self) -> Duration {
        self.duration.unwrap_or(Duration::MAX).min(self.scenario.length())
    }
}

/// The faults of a run. Times count from the start of the measured play.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Faults {
    pub(crate) loss: Option<f64>,
    /// The median of exponential lifetimes.
    pub(crate) churn: Option<Duration>,
    pub(crate) crash: Option<Crash>,
    pub(crate) partition: Option<Partition>,
    /// Whether the peers' own clocks are off and drift, from their start.
    pub(crate) skew: bool,
    /// The share of the peers that cannot be dialled.
    pub(crate) guests: Option<f64>,
    pub(crate) link: Option<Links>,
    /// The share of the peers that lie.
    pub(crate) rogues: Option<f64>,
}

/// The uplinks of the peers.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Links {
    /// In bytes a second.
    Equal(u64),
    Home,
}

impl Links {
    /// The kbit/s of ten homes, mixed so that every stretch of peers has about the shares.
    const HOMES: [u64; 10] =
        [10_000, 2000, 50_000, 10_000, 512, 2000, 10_000, 50_000, 2000, 10_000];

    /// The bytes a second of the peer with this index.
    pub(super) fn of(self, index: usize) -> u64 {
        match self {
            Self::Equal(rate) => rate,
            // Each ten begin one further, or the same rates would always fall to the guests.
            Self::Home => Self::HOMES[(index + index / 10) % 10] * 1000 / 8,
        }
    }
}

impl fmt::Display for Links {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Equal(rate) if rate % 125_000 == 0 => write!(f, "{}mbit", rate / 125_000),
            Self::Equal(rate) => write!(f, "{}kbit", rate as f64 / 125.0),
            Self::Home => f.write_str("home"),
        }
    }
}

/// A share of the peers crash at once, and are not replaced.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Crash {
    pub(crate) percent: f64,
    pub(crate) at: Duration,
}

/// Two random halves cannot reach each other for a while.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Partition {
    pub(crate) from: Duration,
    pub(crate) until: Duration,
}

impl fmt::Display for Crash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%@{}", self.percent, format_duration(self.at))
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{}", format_duration(self.from), format_duration(self.until))
    }
}

impl Faults {
    /// Those that are set, as the report lists them.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (&'static str, String)> {
        let entries = [
            self.loss.map(|loss| ("loss", loss.to_string())),
            self.churn.map(|median| ("churn", format_duration(median).to_string())),
            self.crash.map(|crash| ("crash", crash.to_string())),
            self.partition.map(|partition| ("partition", partition.to_string())),
            self.skew.then(|| ("skew", true.to_string())),
            self.guests.map(|share| ("guests", share.to_string())),
            self.link.map(|links| ("link", links.to_string())),
            self.rogues.map(|share| ("rogues", share.to_string())),
        ];
        entries.into_iter().flatten()
    }

    /// Whether the peer with this index lies. Rogues are spaced evenly among those that can be dialled.
    pub(super) fn is_rogue(&self, index: usize) -> bool {
        let among = |peers: usize, share: Option<f64>| {
            (peers as f64 * share.unwrap_or(0.0) + 1e-9) as usize
        };
        let rogues = |peers| among(peers - among(peers, self.guests), self.rogues);
        rogues(index + 1) > rogues(index) && index > 0
    }

    /// The router of the peer with this index. Guests are spaced evenly, so that every stretch of
    /// peers has the share, and every fifth cannot be punched.
    pub(super) fn nat(&self, index: usize) -> Nat {
        // The small term keeps 0.7 times 1,000 from falling short of 700.
        let among = |peers: usize| (peers as f64 * self.guests.unwrap_or(0.0) + 1e-9) as usize;
        match among(index + 1) {
            guests if guests == among(index) => Nat::None,
            guests if guests % 5 == 0 => Nat::Strict,
            _ => Nat::Punchable,
        }
    }
}
