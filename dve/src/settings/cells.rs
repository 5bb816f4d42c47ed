//! The settings of the three tiers.

use std::time::Duration;

use palmier_overlay::ConfigError;

/// Abrams' K: in a flat world, an entity has an even chance of staying in its smallest cell.
const K: f64 = 3.45;
/// The least error that tier one tolerates, in metres.
const LEAST_TOLERANCE: f64 = 1.0;

/// Peers need not agree on these, because each coarse update says what its owner made of them.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CellSettings {
    /// A cell splits when it holds more entities than this that would fit its children.
    pub(crate) crowd: usize,
    /// For events, it splits when more peers than this listen in it.
    pub(crate) listeners: usize,
    /// Abrams' T: how long an entity should stay in one cell.
    pub(crate) stay: Duration,
    /// Abrams' c: the error that tier one tolerates, as a share of the smallest cell.
    pub(crate) error: f64,
    /// The bytes a second that this peer wants to receive of entities.
    pub(crate) download: Option<u64>,
}

impl Default for CellSettings {
    fn default() -> Self {
        Self { crowd: 32, listeners: 128, stay: Duration::from_secs(3), error: 0.1, download: None }
    }
}

impl CellSettings {
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        ConfigError::check("cell-crowd", self.crowd, 4..=10_000)?;
        ConfigError::check("cell-listeners", self.listeners, 4..=2048)?;
        let stays = Duration::from_millis(100)..=Duration::from_secs(3600);
        ConfigError::check("cell-stay", self.stay, stays)?;
        ConfigError::check("cell-error", self.error, 0.001..=0.5)?;
        if self.download.is_some_and(|bytes| bytes < 1000) {
            return Err(ConfigError::new("download", "must be 8kbit or more"));
        }
        Ok(())
    }

    /// Abrams' M = K(R + ST): the side of the smallest cell for an entity.
    pub(crate) fn smallest_cell(&self, size: f64, speed: f64) -> f64 {
        K * (size + speed * self.stay.as_secs_f64())
    }

    /// Abrams' E = cM: how far an entity may stray from its coarse track.
    pub(crate) fn tolerance(&self, smallest_cell: f64) -> f64 {
        (self.error * smallest_cell).max(LEAST_TOLERANCE)
    }
}
