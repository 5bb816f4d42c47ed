//! After the faults: the world must become whole by itself, and then work without a flaw.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use palmier::{Delivery, Role, sim::Nat};

use super::{
    herd::PROTOCOLS,
    model::{
        GROUPS, Life, OBJECTS,
        octree::{self, Cell},
        structure::{self, Ring},
    },
    node::{Conduct, Node, Sound},
    plan::Fault,
    trial::Trial,
};

/// A pause may outlast the storm by 40 s, a lost trunk is waited for 30 s, and a conflict is repeated
/// only every 2 minutes.
const PATIENCE: Duration = Duration::from_secs(210);
/// How long the answers to one round of requests may take.
const ROUND: Duration = Duration::from_secs(4);
/// How often an owner saves an entity that does not change.
const SAVING: Duration = Duration::from_secs(10);
/// The most that two shared clocks differ.
const CLOCK_ERROR: Duration = Duration::from_millis(10);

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
            // A trunk whose holders had no folders may be gone for good, and only a player can say so.
            if self.amnesia
                && !self.model.terms.gentle
                && self.model.objects.has_provisional_reads()
            {
                self.inject(&Fault::Promote(0));
            }
            match verdict {
                Ok(true) => return Ok(round_begins - start),
                Err(flaw) if round_begins - start >= PATIENCE => {
                    return Err(flaw.context(format!("{PATIENCE:?} after the last fault")));
                }
                _ => {}
            }
        }
    }

    /// Despawns everything, which must leave no cell and no feed behind.
    pub(super) fn disperse(&mut self) -> Result<()> {
        if self.plan.monsters && self.model.terms.may_fork {
            // An owner on a trunk that has lost yields at its next save, and its despawn is undone.
            self.pass(self.simulation.now() + SAVING)?;
            self.converge()?;
        }
        let start = self.simulation.now();
        for node in self.nodes.values_mut() {
            node.herd.despawn_all(&node.world, &mut self.model.views)?;
            node.den.iter_mut().for_each(|den| den.despawn_all(&node.world, &mut self.model));
        }
        loop {
            self.pass(self.simulation.now() + ROUND)?;
            let verdict = self.check_deserted();
            if verdict.is_ok() || self.simulation.now() - start >= PATIENCE {
                return verdict.with_context(|| format!("{PATIENCE:?} after the last despawn"));
            }
        }
    }

    pub(super) fn cells(&self) -> Vec<Cell> {
        let cells = self.nodes.values().flat_map(|node| {
            let cells = self.conduct_of(node.life).cells(&node.world).into_iter();
            cells.map(|status| Cell { root: node.world.id(), status })
        });
        cells.collect()
    }

    fn conduct_of(&self, life: Life) -> &dyn Conduct {
        if life.peer == 0 { &self.conduct } else { &Sound }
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
            let due = if self.sites[node.life.peer].nat == Nat::None {
                Role::Member
            } else {
                Role::Guest
            };
            let status = node.world.status();
            ensure!(
                status.joined && status.role == due,
                "{} is not in the world as a {due:?}",
                node.life
            );
        }
        structure::check_ring(&self.ring(), self.plan.number("leaf-set")?)?;
        structure::check_groups(&self.ring(), &self.model)?;
        self.model.updates.check_complete(&self.lives(), true)?;
        self.check_clocks()?;
        self.check_views()?;
        if self.plan.monsters {
            return self.check_monsters();
        }
        let crowd = self.plan.number("cell-crowd")?;
        octree::check(&self.ring(), &self.cells(), &self.model.views.living, crowd)
    }

    fn check_clocks(&self) -> Result<()> {
        let clocks =
            || self.nodes.values().map(|node| self.conduct_of(node.life).clock(&node.world));
        let error = clocks().max().unwrap_or_default() - clocks().min().unwrap_or_default();
        ensure!(error <= CLOCK_ERROR, "shared clocks differ by {error:?}");
        Ok(())
    }

    fn check_views(&self) -> Result<()> {
        self.model.views.check(&*PROTOCOLS, |life, observer| {
            self.conduct_of(life).visible(&self.nodes[&life.peer].world, observer)
        })
    }

    fn check_monsters(&self) -> Result<()> {
        let view = |node: &Node| Some((node.life, node.world.visible(node.den.as_ref()?.eye?)));
        let views: Vec<_> = self.nodes.values().filter_map(view).collect();
        let owner = |life: Life, entity| {
            let Node { den, world, .. } = self.nodes.get(&life.peer)?;
            den.as_ref()?.owns(world, entity).then(|| world.id())
        };
        self.model.monsters.check(&self.model.terms, owner, &views)
    }

    fn check_deserted(&self) -> Result<()> {
        if let Some(cell) = self.cells().first() {
            bail!("{cell} is still there, with {:?}", cell.status.entities);
        }
        for node in self.nodes.values() {
            let trees = GROUPS.iter().filter_map(|group| node.world.tree(group)).count();
            let feeds = node.world.status().groups.saturating_sub(trees);
            ensure!(feeds == 0, "{} is still in {feeds} feeds", node.life);
        }
        self.check_views()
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
        model.objects.check_settled(&model.terms, |peer| self.nodes.contains_key(&peer))?;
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
