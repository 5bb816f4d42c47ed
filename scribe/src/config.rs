//! The settings of groups.

use std::{ops::RangeInclusive, time::Duration};

use palmier_overlay::ConfigError;

/// The settings of groups and feeds. The default is textbook Scribe.
///
/// ```
/// let mut config = palmier_scribe::Config::default();
/// config.forwarders = false;
/// let scribe = palmier_scribe::Scribe::new(config);
/// ```
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// Whether every peer on a join's route enters the tree, as in the paper. Otherwise the tree
    /// holds only members and the root, and the other settings apply to groups too. All peers must
    /// agree on it.
    pub forwarders: bool,
    /// Up to this many members send straight to one another, and a feed's root takes as many
    /// children. From 1 to 128. Chosen: 32.
    pub mesh: usize,
    /// The most children of a peer in a larger group or in a feed, if its upload budget allows.
    /// From 2 to 1,024. Chosen: 16.
    pub fan_out: usize,
    /// Unless it is zero, one member of a small group gathers updates for this long and sends
    /// each of the others one packet. At most a second.
    pub gather: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self { forwarders: true, mesh: 32, fan_out: 16, gather: Duration::ZERO }
    }
}

/// The longest roster that any setting allows.
pub(crate) const MAX_MESH: usize = 128;
const MESH: RangeInclusive<usize> = 1..=MAX_MESH;
const FAN_OUT: RangeInclusive<usize> = 2..=1024;
const GATHER: RangeInclusive<Duration> = Duration::ZERO..=Duration::from_secs(1);

impl Config {
    /// Checks every setting against its range.
    pub fn validate(&self) -> Result<(), ConfigError> {
        ConfigError::check("mesh", self.mesh, MESH)?;
        ConfigError::check("fan-out", self.fan_out, FAN_OUT)?;
        ConfigError::check("gather", self.gather, GATHER)
    }

    /// The nearest settings that are valid.
    pub(crate) fn clamped(self) -> Self {
        Self {
            mesh: self.mesh.clamp(*MESH.start(), *MESH.end()),
            fan_out: self.fan_out.clamp(*FAN_OUT.start(), *FAN_OUT.end()),
            gather: self.gather.min(*GATHER.end()),
            ..self
        }
    }
}
