//! The overlay's settings.

use std::{ops::RangeInclusive, time::Duration};

use super::Versions;

/// The longest name of a world, in bytes.
pub(crate) const MAX_WORLD_NAME: usize = 256;
/// The highest cap on players. Twice as many ids must fit in one routed message.
pub(crate) const MAX_CAP: u32 = 4096;

/// The settings of the ring and its links. The default is textbook Pastry.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// The name of the world, 1 to 256 bytes. All of its peers must agree on it.
    pub world: String,
    /// The bits in a routing digit, 1 to 8. All peers must agree. 4 is from the Pastry paper.
    pub digit_bits: u32,
    /// The size of the leaf set, even and 8 to 128. All peers must agree. 32 is from the paper.
    pub leaf_set: usize,
    /// Further names and values that all peers must agree on, for the layers above.
    pub agreed: Vec<(String, String)>,
    /// The version of the game, and those that it plays with. A peer that would enter the world is
    /// refused unless it and the peers around its entry all play with one another.
    pub game_version: u32,
    /// See `game_version`. It must be among them.
    pub plays_with: Versions,
    /// Whether the routing table prefers near peers to random ones.
    pub proximity: bool,
    /// Whether it checks some of its routed messages, and takes several routes if those get lost.
    pub route_checks: bool,
    /// How long a closely watched link may be silent before it is probed, 0.5 to 60 s. Chosen: 4 s.
    pub heartbeat: Duration,
    /// The bytes a second that this peer may send, 4,000 or more, or `None` for no limit.
    pub upload: Option<u64>,
    /// The most peers in the world, up to 4,096. A peer without a cap takes that of the world that
    /// it joins.
    pub max_players: Option<u32>,
    /// Whether it stays a guest even if others can dial it. A founder is a member all the same.
    pub guest: bool,
    /// Whether it finds the peers of its LAN by mDNS, shares multicast with them, and plays on with
    /// them when the rest of the world is out of reach.
    pub lan: bool,
    /// Whether its bootstrap addresses are an invitation's, of which some are never in reach. A refusal
    /// from the world then ends the join once the others have failed.
    pub invited: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            world: "palmier".into(),
            digit_bits: 4,
            leaf_set: 32,
            agreed: Vec::new(),
            game_version: 0,
            plays_with: Versions::default(),
            proximity: false,
            route_checks: false,
            heartbeat: Duration::from_secs(4),
            upload: None,
            max_players: None,
            guest: false,
            lan: false,
            invited: false,
        }
    }
}

/// A setting has a value that cannot work. The message names it, and what it may be.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the setting `{name}` {problem}")]
pub struct ConfigError {
    name: String,
    problem: String,
}

impl ConfigError {
    /// Says what is wrong with a setting, as in "must be even".
    #[doc(hidden)]
    pub fn new(name: &str, problem: impl Into<String>) -> Self {
        Self { name: name.escape_debug().to_string(), problem: problem.into() }
    }

    /// Fails unless `value` is within `range`.
    #[doc(hidden)]
    pub fn check<T>(name: &str, value: T, range: RangeInclusive<T>) -> Result<(), Self>
    where
        T: PartialOrd + std::fmt::Debug,
    {
        if range.contains(&value) {
            return Ok(());
        }
        let (low, high) = range.into_inner();
        Err(Self::new(name, format!("must be from {low:?} to {high:?}, not {value:?}")))
    }
}

impl Config {
    /// Checks every setting against its range.
    pub fn validate(&self) -> Result<(), ConfigError> {
        if self.world.is_empty() || self.world.len() > MAX_WORLD_NAME {
            return Err(ConfigError::new("world", "must be 1 to 256 bytes long"));
        }
        ConfigError::check("digit-bits", self.digit_bits, 1..=8)?;
        ConfigError::check("leaf-set", self.leaf_set, 8..=128)?;
        if !self.leaf_set.is_multiple_of(2) {
            return Err(ConfigError::new("leaf-set", "must be even: half lies on each side"));
        }
        if !self.plays_with.contains(self.game_version) {
            let problem = format!("must include the game's own version, {}", self.game_version);
            return Err(ConfigError::new("plays-with", problem));
        }
        let heartbeats = Duration::from_millis(500)..=Duration::from_secs(60);
        ConfigError::check("heartbeat", self.heartbeat, heartbeats)?;
        ConfigError::check("max-players", self.max_players.unwrap_or(1), 1..=MAX_CAP)?;
        if self.upload.is_some_and(|bytes| bytes < 4000) {
            return Err(ConfigError::new("upload", "must be 32kbit or more"));
        }
        Ok(())
    }
}
