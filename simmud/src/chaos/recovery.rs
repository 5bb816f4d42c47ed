//! After the faults: the world must become whole by itself, and then work without a flaw.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use palmier::{Course, Delivery, EventCellStatus, Role, sim::Nat};
use rand::seq::IteratorRandom;

use super::{
    entities::PROTOCOLS,
    events::{EventPlayer, Stage},
    model::{
        GROUPS, Incarnation, Model, Moment, OBJECTS, event_cells,
        octree::{self, Cell},
        structure::{self, Ring},
    },
    monsters::KEYS,
    node::{Behaviour, Honest, Node},
    plan::Fault,
    trial::Trial,
};

/// A pause may outlast the fault phase by 40 s, a lost trunk is waited for 30 s, and a conflict is
/// repeated only every 2 minutes.
const TIMEOUT: Duration = Duration::from_secs(210);
/// How long the answers to one round of requests may take.
const ROUND: Duration = Duration::from_secs(4);
/// How often an owner saves an entity that does not change.
const SAVING: Duration = Duration::from_secs(10);
/// The most that two shared clocks differ.
const CLOCK_ERROR: Duration = Duration::from_millis(10);

impl<C: Behaviour> Trial<'_, C> {
    /// Returns how long it took.
    pub(super) fn converge(&mut self) -> Result<Duration> {
        let start = self.simulation.now();
        // Nothing is sent until the world is whole, since new traffic could repair what the
        // protocol alone would not.
        let mut whole = false;
        loop {
            self.restart_folders();
            let round_begins = self.simulation.now();
            if whole {
                self.probe();
            }
            self.pass(round_begins + ROUND)?;
            let verdict =
                self.check_converged().and_then(|()| match std::mem::replace(&mut whole, true) {
                    true => self.check_probes().map(|()| true),
                    false => Ok(false),
                });
            // A trunk whose holders had no folders may be gone for good, and only a player can say so.
            if self.lost_state
                && !self.model.assumed.gentle
                && self.model.objects.has_provisional_reads()
            {
                self.inject(&Fault::Promote(0));
            }
            match verdict {
                Ok(true) => return Ok(round_begins - start),
                Err(flaw) if round_begins - start >= TIMEOUT => {
                    return Err(flaw.context(format!("{TIMEOUT:?} after the last fault")));
                }
                _ => {}
            }
        }
    }

    /// Plays rounds of events and searches until one has no flaw. Returns how many hearings were
    /// lost and reported, and how many cells were in use because another had split.
    pub(super) fn probe_events(&mut self) -> Result<(u64, u64)> {
        if !self.plan.events {
            return Ok((0, 0));
        }
        let start = self.simulation.now();
        loop {
            self.play_events()?;
            let verdict = self.check_events();
            if verdict.is_ok() || self.simulation.now() - start >= TIMEOUT {
                self.model.timeline.round = None;
                return verdict.with_context(|| format!("{TIMEOUT:?} after the world was whole"));
            }
            verdict.inspect_err(|flaw| tracing::debug!("a round has a flaw: {flaw:#}")).ok();
        }
    }

    /// All raise, list and search. One launches a continuous event, and amends and ends it.
    fn play_events(&mut self) -> Result<()> {
        let real = self.simulation.now();
        let shared = self.nodes.values().next().context("no peer lives")?.world.clock();
        self.model.timeline.round = Some(Moment { real, shared });
        for node in self.nodes.values_mut() {
            let view = node.monsters.as_ref().and_then(|it| Some(node.world.visible(it.observer?)));
            let monsters = view.into_iter().flatten().filter(|it| KEYS.contains(&&*it.name));
            let monster = monsters.choose(&mut self.random);
            node.with_events((&mut self.model, real), |player, stage| {
                player.probe(stage, monster)
            })?;
        }
        let course = self.on_any_peer(|player, stage| player.launch(stage, None).map(Some))?;
        let course = course.context("nobody launched")?;
        for (seconds, ends) in [(1, false), (3, true)] {
            self.pass(real + Duration::from_secs(seconds))?;
            self.amend(course, ends)?;
        }
        self.pass(real + 2 * ROUND)
    }

    /// Only its creator can. If that is gone for good, a ban is what ends the event.
    fn amend(&mut self, course: Course, ends: bool) -> Result<()> {
        let creator = self.model.courses.creator(course).context("nobody launched that event")?;
        let (real, Self { nodes, model, .. }) = (self.simulation.now(), self);
        if let Some(node) = nodes.values_mut().find(|node| node.world.id() == creator) {
            return node.with_events((model, real), |player, stage| {
                player.amend(stage, course, None, ends)
            });
        }
        let shared = nodes.values().next().context("no peer lives")?.world.clock();
        model.courses.amend(course, None, None, Moment { real, shared });
        Ok(nodes.values().try_for_each(|node| node.world.ban(creator))?)
    }

    fn on_any_peer<T: Default>(
        &mut self,
        action: impl FnOnce(&mut EventPlayer, &mut Stage) -> Result<T>,
    ) -> Result<T> {
        let node = self.nodes.values_mut().choose(&mut self.random).context("no peer lives")?;
        node.with_events((&mut self.model, self.simulation.now()), action)
    }

    fn check_events(&mut self) -> Result<(u64, u64)> {
        let (Model { listeners, timeline, events, courses, .. }, now) =
            (&self.model, self.simulation.now());
        let reported = events.check(listeners, timeline, now)?;
        courses.check(listeners, timeline, now)?;
        for node in self.nodes.values_mut() {
            node.events.iter_mut().try_for_each(EventPlayer::check_round).context(node.run)?;
        }
        Ok((reported, self.check_event_cells()?))
    }

    fn event_cells(&self) -> Vec<EventCellStatus> {
        self.nodes
            .values()
            .flat_map(|it| self.behaviour_of(it.run).event_cells(&it.world))
            .collect()
    }

    fn check_event_cells(&self) -> Result<u64> {
        let listening = self.model.listeners.listening().into_iter();
        let listening: Vec<_> =
            listening.filter_map(|it| self.model.views.living.get(&it)).collect();
        event_cells::check(&self.event_cells(), &listening, self.plan.number("cell-listeners")?)
    }

    /// Despawns everything, which must leave no cell and no feed behind. One peer listens on at
    /// first, for which the cells must merge.
    pub(super) fn tear_down(&mut self) -> Result<()> {
        if self.plan.monsters && self.model.assumed.may_fork {
            // An owner on a trunk that has lost yields at its next save, and its despawn is undone.
            self.pass(self.simulation.now() + SAVING)?;
            self.converge()?;
        }
        for node in self.nodes.values_mut() {
            node.entities.despawn_all(&node.world, &mut self.model.views)?;
            node.monsters
                .iter_mut()
                .for_each(|monsters| monsters.despawn_all(&node.world, &mut self.model));
        }
        if self.plan.events {
            self.stop_listening(1)?;
            self.wait_for(|trial| trial.check_event_cells().map(drop))?;
            self.stop_listening(0)?;
        }
        self.wait_for(Self::check_empty)
    }

    /// Spares the first few peers.
    fn stop_listening(&mut self, spared: usize) -> Result<()> {
        let now = self.simulation.now();
        let mut nodes = self.nodes.values_mut().skip(spared);
        nodes
            .try_for_each(|node| node.with_events((&mut self.model, now), EventPlayer::despawn_all))
    }

    /// Meanwhile it ends every continuous event that a cell manages.
    fn wait_for(&mut self, check: impl Fn(&Self) -> Result<()>) -> Result<()> {
        let start = self.simulation.now();
        loop {
            for course in self.event_cells().into_iter().flat_map(|cell| cell.manages) {
                self.amend(course, true)?;
            }
            self.pass(self.simulation.now() + ROUND)?;
            let verdict = check(self);
            if verdict.is_ok() || self.simulation.now() - start >= TIMEOUT {
                return verdict.with_context(|| format!("{TIMEOUT:?} after the last despawn"));
            }
        }
    }

    pub(super) fn cells(&self) -> Vec<Cell> {
        let cells = self.nodes.values().flat_map(|node| {
            let cells = self.behaviour_of(node.run).cells(&node.world).into_iter();
            cells.map(|status| Cell { root: node.world.id(), status })
        });
        cells.collect()
    }

    fn behaviour_of(&self, run: Incarnation) -> &dyn Behaviour {
        if run.peer == 0 { &self.behaviour } else { &Honest }
    }

    fn ring(&self) -> Ring<'_> {
        self.nodes.values().map(|node| (node.world.id(), node)).collect()
    }

    fn runs(&self) -> Vec<Incarnation> {
        self.nodes.values().map(|node| node.run).collect()
    }

    fn check_converged(&self) -> Result<()> {
        for node in self.nodes.values() {
            ensure!(!node.leaving, "{} has not finished leaving", node.run);
            let due =
                if self.sites[node.run.peer].nat == Nat::None { Role::Member } else { Role::Guest };
            let status = node.world.status();
            ensure!(
                status.joined && status.role == due,
                "{} is not in the world as a {due:?}",
                node.run
            );
        }
        structure::check_ring(&self.ring(), self.plan.number("leaf-set")?)?;
        structure::check_groups(&self.ring(), &self.model)?;
        self.model.updates.check_complete(&self.runs(), true)?;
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
            || self.nodes.values().map(|node| self.behaviour_of(node.run).clock(&node.world));
        let error = clocks().max().unwrap_or_default() - clocks().min().unwrap_or_default();
        ensure!(error <= CLOCK_ERROR, "shared clocks differ by {error:?}");
        Ok(())
    }

    fn check_views(&self) -> Result<()> {
        self.model.views.check(&*PROTOCOLS, |run, observer| {
            self.behaviour_of(run).visible(&self.nodes[&run.peer].world, observer)
        })
    }

    fn check_monsters(&self) -> Result<()> {
        let view =
            |node: &Node| Some((node.run, node.world.visible(node.monsters.as_ref()?.observer?)));
        let views: Vec<_> = self.nodes.values().filter_map(view).collect();
        let owner = |run: Incarnation, entity| {
            let Node { monsters, world, .. } = self.nodes.get(&run.peer)?;
            monsters.as_ref()?.owns(world, entity).then(|| world.id())
        };
        self.model.monsters.check(&self.model.assumed, owner, &views)
    }

    fn check_empty(&self) -> Result<()> {
        if let Some(cell) = self.cells().first() {
            bail!("{cell} is still there, with {:?}", cell.status.entities);
        }
        if let Some(cell) = self.event_cells().first() {
            bail!("an event cell is still there: {cell:?}");
        }
        for node in self.nodes.values() {
            let trees = GROUPS.iter().filter_map(|group| node.world.tree(group)).count();
            let feeds = node.world.status().groups.saturating_sub(trees);
            ensure!(feeds == 0, "{} is still in {feeds} feeds or zones", node.run);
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
        model.updates.check_complete(&self.runs(), false)?;
        model.objects.check_settled(&model.assumed, |peer| self.nodes.contains_key(&peer))?;
        for node in self.nodes.values() {
            let run = node.run;
            let answered = node.owners.len() == 1 && node.reads == GROUPS.len() * OBJECTS.len();
            ensure!(answered && node.is_idle(), "{run} has requests that failed or never ended");
            let right = |&(key, owner): &_| structure::owner(&ring, key) == Some(owner);
            ensure!(node.owners.iter().all(right), "a lookup of {run} found the wrong owner");
            for group in (0..GROUPS.len()).filter(|&group| model.updates.is_member(run, group)) {
                let copy = node.world.objects(GROUPS[group]);
                model.objects.check_copy(group, &copy).context(run)?;
            }
        }
        Ok(())
    }
}
