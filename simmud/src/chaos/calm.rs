//! After the faults: the world must become whole by itself, and then work without a flaw.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use palmier::Delivery;

use super::{
    model::{
        GROUPS, Life, OBJECTS,
        structure::{self, Ring},
    },
    node::Conduct,
    trial::Trial,
};

/// A pause may outlast the storm by 40 s, and a conflict is repeated only every 2 minutes.
const PATIENCE: Duration = Duration::from_secs(180);
/// How long the answers to one round of requests may take.
const ROUND: Duration = Duration::from_secs(4);

impl<C: Conduct> Trial<'_, C> {
    /// Returns how long it took.
    pub(super) fn converge(&mut self) -> Result<Duration> {
        let start = self.simulation.now();
        // Nothing is sent until the world is whole, since new traffic could repair what the
        // protocol alone would not.
        let mut whole = false;
        loop {
            self.recall();
            let round_begins = self.simulation.now();
            if whole {
                self.probe();
            }
            self.pass(round_begins + ROUND)?;
            let verdict =
                self.check_whole().and_then(|()| match std::mem::replace(&mut whole, true) {
                    true => self.check_probes().map(|()| true),
                    false => Ok(false),
                });
            match verdict {
                Ok(true) => return Ok(round_begins - start),
                Err(flaw) if round_begins - start >= PATIENCE => {
                    return Err(flaw.context(format!("{PATIENCE:?} after the last fault")));
                }
                _ => {}
            }
        }
    }

    fn ring(&self) -> Ring<'_> {
        self.nodes.values().map(|node| (node.world.id(), node)).collect()
    }

    fn lives(&self) -> Vec<Life> {
        self.nodes.values().map(|node| node.life).collect()
    }

    fn check_whole(&self) -> Result<()> {
        for node in self.nodes.values() {
            ensure!(!node.leaving, "{} has not finished leaving", node.life);
        }
        let entries = self.plan.settings.entries();
        let leaf_set = entries.iter().find(|(name, _)| *name == "leaf-set");
        let leaf_set = leaf_set.context("there is no setting leaf-set")?.1.parse()?;
        structure::check_ring(&self.ring(), leaf_set)?;
        structure::check_groups(&self.ring(), &self.model)?;
        self.model.updates.check_complete(&self.lives(), true)
    }

    /// Every peer looks up a key, publishes to every group and reads every object.
    fn probe(&mut self) {
        self.model.objects.forget_reads();
        for node in self.nodes.values_mut() {
            (node.owners, node.reads) = Default::default();
            node.route(&mut self.random);
            for group in 0..GROUPS.len() {
                node.publish(&mut self.model, group, Delivery::Ordinary);
                node.publish(&mut self.model, group, Delivery::Reliable);
                OBJECTS.into_iter().for_each(|object| node.read(&mut self.model, (group, object)));
            }
        }
    }

    fn check_probes(&self) -> Result<()> {
        let (ring, model) = (self.ring(), &self.model);
        model.updates.check_complete(&self.lives(), false)?;
        model.objects.check_settled(|peer| self.nodes.contains_key(&peer))?;
        for node in self.nodes.values() {
            let life = node.life;
            let answered = node.owners.len() == 1 && node.reads == GROUPS.len() * OBJECTS.len();
            ensure!(answered && node.is_idle(), "{life} has requests that failed or never ended");
            let right = |&(key, owner): &_| structure::owner(&ring, key) == Some(owner);
            ensure!(node.owners.iter().all(right), "a lookup of {life} found the wrong owner");
            for group in (0..GROUPS.len()).filter(|&group| model.updates.is_member(life, group)) {
                let copy = node.world.objects(GROUPS[group]);
                model.objects.check_copy(group, &copy).context(life)?;
            }
        }
        Ok(())
    }
}
