//! Profiles, and every setting by name.

use std::{fmt, str::FromStr, time::Duration};

use palmier_overlay::ConfigError;

/// A setting does not exist, or cannot take a value.
pub type SettingError = ConfigError;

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

/// A profile, with any changes to it. The settings are listed in `docs/settings.md`.
#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    profile: Profile,
    overlay: palmier_overlay::Config,
    scribe: palmier_scribe::Config,
}

impl Default for Settings {
    fn default() -> Self {
        Self::new(Profile::default())
    }
}

impl Settings {
    /// The settings of a profile.
    pub fn new(profile: Profile) -> Self {
        let mut settings =
            Self { profile, overlay: Default::default(), scribe: Default::default() };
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
        let number = || value.parse::<u16>().map_err(|_| refusal(name, "a whole number", value));
        let switch = || value.parse().map_err(|_| refusal(name, "true or false", value));
        let span =
            || humantime::parse_duration(value).map_err(|_| refusal(name, "like 150ms", value));
        let (mut overlay, mut scribe) = (self.overlay.clone(), self.scribe.clone());
        match name.as_str() {
            "digit-bits" => overlay.digit_bits = number()?.into(),
            "leaf-set" => overlay.leaf_set = number()?.into(),
            "proximity" => overlay.proximity = switch()?,
            "heartbeat" => overlay.heartbeat = span()?,
            "upload" if value == "none" => overlay.upload = None,
            "upload" => {
                let bytes = bytes_per_second(value);
                overlay.upload = Some(bytes.ok_or(refusal(name, "like 1mbit, or none", value))?);
            }
            "forwarders" => scribe.forwarders = switch()?,
            "mesh" => scribe.mesh = number()?.into(),
            "fan-out" => scribe.fan_out = number()?.into(),
            "gather" => scribe.gather = span()?,
            _ => {
                let names: Vec<_> = self.entries().into_iter().map(|(name, _)| name).collect();
                let problem = format!("does not exist; there are {}", names.join(", "));
                return Err(SettingError::new(name, problem));
            }
        }
        overlay.validate()?;
        scribe.validate()?;
        (self.overlay, self.scribe) = (overlay, scribe);
        Ok(())
    }

    /// Every setting, with a value that [`Settings::set`] accepts.
    pub fn entries(&self) -> Vec<(&'static str, String)> {
        let (overlay, scribe) = (&self.overlay, &self.scribe);
        let span = |span| humantime::format_duration(span).to_string();
        let rate = |bytes| format!("{}kbit", bytes as f64 * 8.0 / 1000.0);
        vec![
            ("digit-bits", overlay.digit_bits.to_string()),
            ("leaf-set", overlay.leaf_set.to_string()),
            ("proximity", overlay.proximity.to_string()),
            ("heartbeat", span(overlay.heartbeat)),
            ("upload", overlay.upload.map_or("none".into(), rate)),
            ("forwarders", scribe.forwarders.to_string()),
            ("mesh", scribe.mesh.to_string()),
            ("fan-out", scribe.fan_out.to_string()),
            ("gather", span(scribe.gather)),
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
}

fn refusal(name: &str, wanted: &str, value: &str) -> SettingError {
    SettingError::new(name, format!("must be {wanted}, not {value:?}"))
}

/// Reads a rate in bits a second, as `tc` writes it.
fn bytes_per_second(text: &str) -> Option<u64> {
    let units = [("kbit", 1e3), ("mbit", 1e6), ("gbit", 1e9), ("bit", 1.0)];
    let text = text.strip_suffix("/s").unwrap_or(text);
    let (number, unit) =
        units.iter().find_map(|(unit, bits)| Some((text.strip_suffix(unit)?, bits)))?;
    let bits = number.trim().parse::<f64>().ok()? * unit;
    (0.0..=1e13).contains(&bits).then(|| (bits / 8.0).round() as u64)
}
