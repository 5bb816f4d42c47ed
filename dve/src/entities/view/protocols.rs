//! The protocols that a peer knows: its game's, and those that modules lend it.

use std::sync::Arc;

use palmier_overlay::Map;

use crate::{Error, entities::Rules};

const MAX_PROTOCOLS: usize = 4096;

#[derive(Default)]
pub(in crate::entities) struct Protocols {
    own: Map<Arc<str>, Rules>,
    lent: Map<Arc<str>, Rules>,
    /// Those that are both.
    joint: Map<Arc<str>, Rules>,
}

impl Protocols {
    /// How it sees the entities of a protocol.
    pub(super) fn get(&self, name: &str) -> Option<&Rules> {
        self.of_game(name).or_else(|| self.lent.get(name))
    }

    /// The same if the game knows the protocol, and so could own one.
    pub(in crate::entities) fn of_game(&self, name: &str) -> Option<&Rules> {
        self.joint.get(name).or_else(|| self.own.get(name))
    }

    pub(super) fn add(&mut self, rules: Rules) -> Result<(), Error> {
        rules.check()?;
        let count = self.own.len() + usize::from(!self.own.contains_key(&rules.name));
        Error::check_size("the number of protocols", count, MAX_PROTOCOLS)?;
        self.own.insert(rules.name.clone(), rules);
        self.join();
        Ok(())
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.own.swap_remove(name);
        self.join();
    }

    /// Takes these in place of all that were lent before.
    pub(super) fn lend(&mut self, all: impl Iterator<Item = Rules>) {
        self.lent = all.map(|rules| (rules.name.clone(), rules)).collect();
        self.join();
    }

    fn join(&mut self) {
        let joint = self.lent.iter().filter_map(|(name, lent)| {
            Some((name.clone(), self.own.get(name)?.clone().under(lent)))
        });
        self.joint = joint.collect();
    }
}
