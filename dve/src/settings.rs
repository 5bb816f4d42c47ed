//! Profiles, and every setting by name.

use std::{fmt, str::FromStr, time::Duration};

use crate::{SettingError, tiers};

/// A set of settings with one aim. All peers of a world must use the same one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profile {
    /// Textbook Pastry and Scribe, for checking the papers.
    Paper,
    /// The least latency: members of a small group send straight to one another.
    #[default]
    Fast,
    /// The fewest packets: one member gathers each tick's updates for the others.
    Lean,
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Paper => "paper",
            Self::Fast => "fast",
            Self::Lean => "lean",
        })
    }
}

impl FromStr for Profile {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let named = |profile: &Self| profile.to_string().eq_ignore_ascii_case(text.trim());
        let profile = [Self::Paper, Self::Fast, Self::Lean].into_iter().find(named);
        profile.ok_or_else(|| refusal("profile", "paper, fast or lean", text))
    }
}

/// A profile, with any changes to it. [`Settings::entries`] lists the settings, and the manual's
/// `settings.md` explains them.
#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    profile: Profile,
    overlay: palmier_overlay::Config,
    scribe: palmier_scribe::Config,
    tiers: tiers::Config,
}

impl Default for Settings {
    fn default() -> Self {
        Self::new(Profile::default())
    }
}

impl Settings {
    /// The settings of a profile.
    pub fn new(profile: Profile) -> Self {
        let (overlay, scribe, tiers) = Default::default();
        let mut settings = Self { profile, overlay, scribe, tiers };
        settings.overlay.proximity = profile != Profile::Paper;
        settings.scribe.forwarders = profile == Profile::Paper;
        if profile == Profile::Lean {
            settings.scribe.gather = Duration::from_millis(150);
            settings.overlay.heartbeat = Duration::from_secs(6);
        }
        settings
    }

    /// The profile that these settings began as.
    pub fn profile(&self) -> Profile {
        self.profile
    }

    /// Changes one setting. On an error nothing changes.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), SettingError> {
        let name = &name.trim().to_ascii_lowercase().replace('_', "-");
        let value = &value.trim().to_ascii_lowercase();
        let number =
            || value.parse::<u16>().map_err(|_| refusal(name, "a whole number below 65536", value));
        let switch = || value.parse().map_err(|_| refusal(name, "true or false", value));
        let span =
            || humantime::parse_duration(value).map_err(|_| refusal(name, "like 150ms", value));
        let share = || value.parse().map_err(|_| refusal(name, "like 0.1", value));
        let budget = || match value.as_str() {
            "none" => Ok(None),
            _ => {
                bytes_per_second(value).map(Some).ok_or(refusal(name, "like 1mbit, or none", value))
            }
        };
        let Self { profile, mut overlay, mut scribe, mut tiers } = self.clone();
        match name.as_str() {
            "digit-bits" => overlay.digit_bits = number()?.into(),
            "leaf-set" => overlay.leaf_set = number()?.into(),
            "proximity" => overlay.proximity = switch()?,
            "heartbeat" => overlay.heartbeat = span()?,
            "upload" => overlay.upload = budget()?,
            "max-players" if value == "none" => overlay.max_players = None,
            "max-players" => overlay.max_players = Some(number()?.into()),
            "guest" => overlay.guest = switch()?,
            "download" => tiers.download = budget()?,
            "forwarders" => scribe.forwarders = switch()?,
            "mesh" => scribe.mesh = number()?.into(),
            "fan-out" => scribe.fan_out = number()?.into(),
            "gather" => scribe.gather = span()?,
            "cell-crowd" => tiers.crowd = number()?.into(),
            "cell-listeners" => tiers.listeners = number()?.into(),
            "cell-stay" => tiers.stay = span()?,
            "cell-error" => tiers.error = share()?,
            _ => {
                let names: Vec<_> = self.entries().into_iter().map(|(name, _)| name).collect();
                let problem = format!("does not exist; there are {}", names.join(", "));
                return Err(SettingError::new(name, problem));
            }
        }
        overlay.validate()?;
        scribe.validate()?;
        tiers.validate()?;
        *self = Self { profile, overlay, scribe, tiers };
        Ok(())
    }

    /// Every setting, with a value that [`Settings::set`] accepts.
    pub fn entries(&self) -> Vec<(&'static str, String)> {
        let Self { overlay, scribe, tiers, .. } = self;
        let span = |span| humantime::format_duration(span).to_string();
        let rate = |bytes| format!("{}kbit", bytes as f64 * 8.0 / 1000.0);
        vec![
            ("digit-bits", overlay.digit_bits.to_string()),
            ("leaf-set", overlay.leaf_set.to_string()),
            ("proximity", overlay.proximity.to_string()),
            ("heartbeat", span(overlay.heartbeat)),
            ("upload", overlay.upload.map_or("none".into(), rate)),
            ("download", tiers.download.map_or("none".into(), rate)),
            ("max-players", overlay.max_players.map_or("none".into(), |cap| cap.to_string())),
            ("guest", overlay.guest.to_string()),
            ("forwarders", scribe.forwarders.to_string()),
            ("mesh", scribe.mesh.to_string()),
            ("fan-out", scribe.fan_out.to_string()),
            ("gather", span(scribe.gather)),
            ("cell-crowd", tiers.crowd.to_string()),
            ("cell-listeners", tiers.listeners.to_string()),
            ("cell-stay", span(tiers.stay)),
            ("cell-error", tiers.error.to_string()),
        ]
    }

    pub(crate) fn overlay(&self, world: &str) -> palmier_overlay::Config {
        let mut config = self.overlay.clone();
        config.world = world.into();
        config.agreed = vec![
            ("profile".into(), self.profile.to_string()),
            ("forwarders".into(), self.scribe.forwarders.to_string()),
        ];
        config
    }

    pub(crate) fn scribe(&self) -> palmier_scribe::Config {
        self.scribe.clone()
    }

    pub(crate) fn tiers(&self) -> tiers::Config {
        self.tiers.clone()
    }
}

fn refusal(name: &str, wanted: &str, value: &str) -> SettingError {
    SettingError::new(name, format!("must be {wanted}, not {value:?}"))
}

/// Reads a rate in bits a second, as `tc` writes it in lower case.
pub fn bytes_per_second(text: &str) -> Option<u64> {
    let units = [("kbit", 1e3), ("mbit", 1e6), ("gbit", 1e9), ("bit", 1.0)];
    let text = text.strip_suffix("/s").unwrap_or(text);
    let (number, unit) =
        units.iter().find_map(|(unit, bits)| Some((text.strip_suffix(unit)?, bits)))?;
    let bits = number.trim().parse::<f64>().ok()? * unit;
    (0.0..=1e13).contains(&bits).then(|| (bits / 8.0).round() as u64)
}
