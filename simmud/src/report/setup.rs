//! How a run was set up: all that is needed to repeat it.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use palmier::Settings;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Setup {
    #[serde(skip_serializing_if = "Option::is_none")]
    scenario: Option<String>,
    profile: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    seed: Option<u64>,
    settings: BTreeMap<String, String>,
    version: String,
}

impl Setup {
    pub(crate) fn new(command: &str, settings: &Settings) -> Self {
        let mut setup = Self {
            scenario: None,
            profile: settings.profile().to_string(),
            seed: None,
            settings: BTreeMap::new(),
            version: env!("CARGO_PKG_VERSION").into(),
        };
        setup.extend(settings.entries());
        setup.extend([("command", command.to_owned())]);
        setup
    }

    pub(crate) fn extend(&mut self, entries: impl IntoIterator<Item = (&'static str, String)>) {
        self.settings.extend(entries.into_iter().map(|(name, value)| (name.to_owned(), value)));
    }

    /// A peer without a bot has neither a scenario nor a seed.
    pub(crate) fn set_scenario(&mut self, name: &str, seed: u64) {
        (self.scenario, self.seed) = (Some(name.into()), Some(seed));
    }

    pub(super) fn scenario(&self) -> Option<&str> {
        self.scenario.as_deref()
    }

    pub(super) fn seed(&self) -> Option<u64> {
        self.seed
    }

    pub(super) fn profile(&self) -> &str {
        &self.profile
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.settings.get(name).map(String::as_str)
    }

    pub(super) fn is_simulated(&self) -> bool {
        self.get("command") == Some("sim")
    }

    /// All of it by name, but for the seed.
    pub(super) fn conditions(&self) -> BTreeMap<String, String> {
        let Self { scenario, profile, version, mut settings, .. } = self.clone();
        settings.extend([("profile".into(), profile), ("version".into(), version)]);
        settings.extend(scenario.map(|scenario| ("scenario".into(), scenario)));
        settings
    }

    /// Keeps what the two have in common, and lists both values of what differs.
    pub(super) fn merge(&mut self, other: Self) -> Result<()> {
        let scenarios = self.scenario().zip(other.scenario());
        let worlds = self.get("world").zip(other.get("world"));
        for (what, pair) in [("scenario", scenarios), ("world", worlds)] {
            if let Some((ours, theirs)) = pair.filter(|(ours, theirs)| ours != theirs) {
                bail!("its {what} is {theirs:?}, and that of the reports before it is {ours:?}");
            }
        }
        if self.scenario.is_none() {
            (self.scenario, self.seed) = (other.scenario, other.seed);
        } else if other.scenario.is_some() && self.seed != other.seed {
            self.seed = None;
        }
        list(&mut self.profile, &other.profile);
        list(&mut self.version, &other.version);
        for (name, value) in other.settings {
            self.settings.entry(name).and_modify(|ours| list(ours, &value)).or_insert(value);
        }
        Ok(())
    }
}

fn list(ours: &mut String, theirs: &str) {
    if ours != theirs {
        let mut values: Vec<&str> = ours.split(", ").chain(theirs.split(", ")).collect();
        values.sort_unstable();
        values.dedup();
        *ours = values.join(", ");
    }
}

#[cfg(test)]
mod tests {
    use palmier::Profile;

    use super::*;

    fn bot(profile: Profile, scenario: &str, seed: u64) -> Setup {
        let mut setup = Setup::new("bot", &Settings::new(profile));
        setup.set_scenario(scenario, seed);
        setup
    }

    #[test]
    fn a_merge_keeps_what_agrees_lists_what_differs_and_refuses_another_scenario() {
        let mut merged = Setup::new("peer", &Settings::new(Profile::Lean));
        merged.merge(bot(Profile::Fast, "simmud", 7)).unwrap();
        assert_eq!((merged.scenario(), merged.seed()), (Some("simmud"), Some(7)));
        merged.merge(bot(Profile::Lean, "simmud", 8)).unwrap();
        assert_eq!((merged.profile(), merged.seed()), ("fast, lean", None));
        assert_eq!(merged.get("command"), Some("bot, peer"));
        assert!(merged.merge(bot(Profile::Lean, "fish", 8)).is_err());
    }
}
