//! Persistent entities. Each is spawned once, has one owner after the recovery, and is never taken
//! from a peer that has played on.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use palmier::{Entity, Id, Seen, Time};

use super::{Assumptions, Incarnation};
use crate::chaos::monsters::MONSTERS;

/// A state is saved within this many microseconds, with room for a root that is being replaced.
const SAVED_WITHIN: u64 = 8_000_000;

#[derive(Default)]
struct Monster {
    /// How many requests have spawned it for good.
    births: usize,
    /// Each state that it was given, and when. Later ones are higher.
    states: Vec<(u32, Time)>,
    owners: BTreeSet<Incarnation>,
    past_owners: BTreeSet<Incarnation>,
    despawned: bool,
    /// Whether a peer without a folder has gone since it was spawned.
    endangered: bool,
}

#[derive(Default)]
pub(crate) struct Monsters {
    all: BTreeMap<Entity, Monster>,
    states: u32,
    pub(crate) adoptions: u64,
}

impl Monsters {
    pub(crate) fn spawn(
        &mut self,
        assumed: &Assumptions,
        run: Incarnation,
        entity: Entity,
        provisional: bool,
    ) -> Result<()> {
        let monster = self.all.entry(entity).or_default();
        monster.births += usize::from(!provisional);
        monster.owners.insert(run);
        monster.past_owners.insert(run);
        ensure!(monster.births <= 1 || assumed.may_fork, "{entity:?} was spawned twice");
        Ok(())
    }

    /// Returns the state to give it.
    pub(crate) fn hit(&mut self, entity: Entity, now: Time) -> u32 {
        self.states += 1;
        self.all.entry(entity).or_default().states.push((self.states, now));
        self.states
    }

    pub(crate) fn adopt(
        &mut self,
        assumed: &Assumptions,
        run: Incarnation,
        entity: Entity,
        state: u32,
    ) -> Result<()> {
        self.adoptions += 1;
        let monster = self.all.entry(entity).or_default();
        let real = state == 0 || monster.states.iter().any(|&(known, _)| known == state);
        ensure!(real, "it adopted {entity:?} in a state that nobody gave it");
        // Its last owner lived at least until its last hit.
        let last = monster.states.last().map_or(0, |(_, time)| time.as_micros());
        let mut saved =
            monster.states.iter().filter(|(_, time)| time.as_micros() + SAVED_WITHIN < last);
        let fresh = !assumed.gentle || saved.next_back().is_none_or(|&(saved, _)| saved <= state);
        ensure!(fresh, "it adopted {entity:?} in the old state {state}");
        monster.owners.insert(run);
        monster.past_owners.insert(run);
        Ok(())
    }

    /// All that have ever owned an entity, if it is a monster.
    pub(super) fn past_owners(&self, entity: Entity) -> Option<impl Iterator<Item = Incarnation>> {
        Some(self.all.get(&entity)?.past_owners.iter().copied())
    }

    pub(crate) fn give_up(&mut self, run: Incarnation, entity: Entity) {
        self.all.entry(entity).or_default().owners.remove(&run);
    }

    pub(crate) fn yielded(
        &mut self,
        assumed: &Assumptions,
        run: Incarnation,
        entity: Entity,
    ) -> Result<()> {
        self.give_up(run, entity);
        ensure!(
            !assumed.kept_majority(run.peer),
            "{entity:?} was taken from it, though it played on"
        );
        Ok(())
    }

    pub(crate) fn despawn(&mut self, run: Incarnation, entity: Entity) {
        self.give_up(run, entity);
        self.all.entry(entity).or_default().despawned = true;
    }

    pub(crate) fn end(&mut self, run: Incarnation, diskless: bool) {
        for monster in self.all.values_mut() {
            monster.owners.remove(&run);
            monster.endangered |= diskless;
        }
    }

    /// `owns` tells whether a peer can still change an entity, and `views` what each peer sees.
    pub(crate) fn check(
        &self,
        assumed: &Assumptions,
        owner: impl Fn(Incarnation, Entity) -> Option<Id>,
        views: &[(Incarnation, Vec<Seen>)],
    ) -> Result<()> {
        for (&entity, monster) in &self.all {
            let owners: Vec<_> =
                monster.owners.iter().filter_map(|&run| owner(run, entity)).collect();
            ensure!(owners.len() <= 1, "{entity:?} has the owners {owners:?}");
            let may_be_gone = monster.despawned || monster.endangered && !assumed.gentle;
            ensure!(owners.len() == 1 || may_be_gone, "{entity:?} has no owner");
            let mut states = BTreeSet::new();
            for (run, view) in views {
                let seen = view.iter().find(|seen| seen.entity == entity);
                let shown = seen.map(|seen| seen.owner);
                ensure!(
                    shown == owners.first().copied(),
                    "{run} sees {entity:?} with the wrong owner"
                );
                states.extend(seen.map(|seen| MONSTERS.state(seen)));
            }
            ensure!(
                states.len() <= 1 && !states.contains(&None),
                "peers see {entity:?} in different states"
            );
        }
        Ok(())
    }
}
