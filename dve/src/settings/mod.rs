//! Profiles, and every setting by name.

mod cells;

use std::{fmt, str::FromStr, time::Duration};

pub(crate) use self::cells::CellSettings;
use crate::{Id, SettingError, Versions};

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
    pub(crate) scribe: palmier_scribe::Config,
    pub(crate) cells: CellSettings,
    pub(crate) trust: Trust,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Trust {
    pub(crate) author: Option<Id>,
}

impl Default for Settings {
    fn default() -> Self {
        Self::new(Profile::default())
    }
}

impl Settings {
    /// The settings of a profile.
    pub fn new(profile: Profile) -> Self {
        let (overlay, scribe, cells, trust) = Default::default();
        let mut settings = Self { profile, overlay, scribe, cells, trust };
        settings.overlay.proximity = profile != Profile::Paper;
        settings.overlay.route_checks = profile != Profile::Paper;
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

    /// The overlay's settings for the world with this name, which [a driver](crate::peer) starts a node with.
    pub fn overlay(&self, world: &str) -> palmier_overlay::Config {
        let mut config = self.overlay.clone();
        config.world = world.into();
        config.agreed = vec![
            ("profile".into(), self.profile.to_string()),
            ("forwarders".into(), self.scribe.forwarders.to_string()),
            ("author".into(), self.trust.author.show()),
        ];
        config
    }

    /// Makes a change, unless that leaves the settings invalid.
    fn change(&mut self, change: impl FnOnce(&mut Self)) -> Result<(), SettingError> {
        let mut new = self.clone();
        change(&mut new);
        new.overlay.validate().and(new.scribe.validate()).and(new.cells.validate())?;
        *self = new;
        Ok(())
    }
}

macro_rules! settings {
    ($($(#[$doc:meta])* $name:literal $setter:ident($type:ty) => $layer:ident.$field:ident;)*) => {
        impl Settings {
            /// Changes one setting by its name, as a command line or a file would. On an error nothing
            /// changes, which also holds for each typed setter.
            pub fn set(&mut self, name: &str, value: &str) -> Result<(), SettingError> {
                let name = &name.trim().to_ascii_lowercase().replace('_', "-");
                let value = &value.trim().to_ascii_lowercase();
                match name.as_str() {
                    $($name => self.$setter(Text::read(value).ok_or_else(|| refusal(name, <$type>::FORM, value))?),)*
                    _ => Err(SettingError::new(name, format!("does not exist; there are {}", [$($name),*].join(", ")))),
                }
            }

            /// Every setting, with a value that [`Settings::set`] accepts.
            pub fn entries(&self) -> Vec<(&'static str, String)> {
                vec![$(($name, self.$layer.$field.show())),*]
            }

            $($(#[$doc])* pub fn $setter(&mut self, value: $type) -> Result<(), SettingError> {
                self.change(|it| it.$layer.$field = value)
            })*
        }
    };
}

settings! {
    /// The bits in a routing digit.
    "digit-bits" set_digit_bits(u32) => overlay.digit_bits;
    /// The size of the leaf set.
    "leaf-set" set_leaf_set(usize) => overlay.leaf_set;
    /// Whether the routing table prefers near peers.
    "proximity" set_proximity(bool) => overlay.proximity;
    /// Whether it checks its routes and its parents, and goes around those that drop messages.
    "route-checks" set_route_checks(bool) => overlay.route_checks;
    /// The id of the key whose modules and bans the world takes.
    "author" set_author(Option<Id>) => trust.author;
    /// How long a watched link may be silent.
    "heartbeat" set_heartbeat(Duration) => overlay.heartbeat;
    /// The most bytes a second that the peer sends.
    "upload" set_upload(Option<u64>) => overlay.upload;
    /// The most bytes a second that it wants to receive of entities.
    "download" set_download(Option<u64>) => cells.download;
    /// The most peers that it lets into the world.
    "max-players" set_max_players(Option<u32>) => overlay.max_players;
    /// The version of the game.
    "game-version" set_game_version(u32) => overlay.game_version;
    /// The versions of the game that it plays with.
    "plays-with" set_plays_with(Versions) => overlay.plays_with;
    /// Whether it stays a guest, even if others can reach it.
    "guest" set_guest(bool) => overlay.guest;
    /// Whether the peers on a join's route forward for the group.
    "forwarders" set_forwarders(bool) => scribe.forwarders;
    /// The size up to which a group's members send straight to one another.
    "mesh" set_mesh(usize) => scribe.mesh;
    /// The most children of a peer in a group's tree.
    "fan-out" set_fan_out(usize) => scribe.fan_out;
    /// How long updates are gathered before they are passed on.
    "gather" set_gather(Duration) => scribe.gather;
    /// A cell splits when it holds more entities than this.
    "cell-crowd" set_cell_crowd(usize) => cells.crowd;
    /// For events, it splits when more peers than this listen in it.
    "cell-listeners" set_cell_listeners(usize) => cells.listeners;
    /// How long an entity should stay in one cell.
    "cell-stay" set_cell_stay(Duration) => cells.stay;
    /// The error of coarse positions, as a share of the entity's smallest cell.
    "cell-error" set_cell_error(f64) => cells.error;
}

/// A setting's value as text.
trait Text: Sized {
    const FORM: &str;

    fn read(text: &str) -> Option<Self>;

    fn show(&self) -> String;
}

macro_rules! text {
    ($type:ty, $form:literal, $read:expr, $show:expr) => {
        impl Text for $type {
            const FORM: &str = $form;

            fn read(text: &str) -> Option<Self> {
                $read(text)
            }

            fn show(&self) -> String {
                $show(self)
            }
        }
    };
}

text!(u32, "a whole number", parse, ToString::to_string);
text!(usize, "a whole number", parse, ToString::to_string);
text!(bool, "true or false", parse, ToString::to_string);
text!(f64, "like 0.1", parse, ToString::to_string);
text!(Duration, "like 150ms", |text| humantime::parse_duration(text).ok(), |&span| {
    humantime::format_duration(span).to_string()
});
text!(Option<u32>, "a whole number, or none", |text| optional(text, parse), |count: &Self| {
    count.map_or("none".into(), |count| count.to_string())
});
text!(
    Option<u64>,
    "like 1mbit, or none",
    |text| optional(text, bytes_per_second),
    |rate: &Self| {
        rate.map_or("none".into(), |bytes| format!("{}kbit", bytes as f64 * 8.0 / 1000.0))
    }
);

text!(
    Option<Id>,
    "a key's id of 32 hex digits, or none",
    |text| optional(text, parse),
    |id: &Self| { id.map_or("none".into(), |id| id.to_string()) }
);
text!(Versions, "like 3, 2.., 2..=4 or any", versions, ToString::to_string);

fn versions(text: &str) -> Option<Versions> {
    Some(match text.split_once("..").map(|(first, rest)| (first.trim(), rest.trim())) {
        None if text == "any" => Versions::default(),
        None => parse::<u32>(text).map(|only| Versions::new(only..=only))?,
        Some((oldest, "")) => Versions::new(parse::<u32>(oldest)?..),
        Some((oldest, rest)) => {
            Versions::new(parse::<u32>(oldest)?..=parse::<u32>(rest.strip_prefix('=')?.trim())?)
        }
    })
}

fn parse<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

fn optional<T>(text: &str, read: fn(&str) -> Option<T>) -> Option<Option<T>> {
    if text == "none" { Some(None) } else { read(text).map(Some) }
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
