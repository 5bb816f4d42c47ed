//! The settings of groups.

use std::time::Duration;

use palmier_overlay::ConfigError;

/// The settings of groups. The default is textbook Scribe.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// Whether every peer on a join's route enters the tree, as in the paper. Otherwise the tree
    /// holds only members and the root, and the other settings apply. All peers must agree.
    pub forwarders: bool,
    /// Up to this many members send straight to one another. Chosen: 32.
    pub mesh: usize,
    /// The most children of a peer in a larger group, if its upload budget allows. Chosen: 16.
    pub fan_out: usize,
    /// Unless it is zero, one member of a small group gathers updates for this long and sends
    /// each of the others one packet.
    pub gather: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self { forwarders: true, mesh: 32, fan_out: 16, gather: Duration::ZERO }
    }
}

/// The longest roster that any setting allows.
pub(crate) const MAX_MESH: usize = 128;

impl Config {
    /// Checks every setting against its range.
    pub fn validate(&self) -> Result<(), ConfigError> {
        ConfigError::check("mesh", self.mesh, 1..=MAX_MESH)?;
        ConfigError::check("fan-out", self.fan_out, 2..=1024)?;
        ConfigError::check("gather", self.gather, Duration::ZERO..=Duration::from_secs(1))
    }
}
