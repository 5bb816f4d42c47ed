//! What one run of one peer does with the persistent entities, which all peers can see.

use std::{collections::BTreeSet, sync::LazyLock};

use anyhow::{Context, Result};
use palmier::{Entity, Event, Id, Interest, Outcome, Protocol, Ticket, Time, World};
use rand::{RngExt, seq::IteratorRandom};

use super::{
    model::{Incarnation, Model},
    plan::pick,
};
use crate::random::Random;

pub(super) const KEYS: [&str; 5] = ["orc", "elf", "imp", "ogre", "troll"];

pub(super) static MONSTERS: LazyLock<Protocol<u32>> = LazyLock::new(|| Protocol::new("monster"));

pub(super) struct OwnMonsters {
    run: Incarnation,
    /// Absent once all is despawned.
    pub(super) observer: Option<Entity>,
    owned: BTreeSet<Entity>,
    tickets: BTreeSet<Ticket>,
}

impl OwnMonsters {
    pub(super) fn new(world: &World, run: Incarnation, random: &mut Random) -> Result<Self> {
        world.add_protocol(&MONSTERS)?;
        let observer =
            world.watch(Interest::sphere(100.0), [random.random_range(-50.0..50.0), 0.0])?;
        Ok(Self { run, observer: Some(observer), owned: BTreeSet::new(), tickets: BTreeSet::new() })
    }

    pub(super) fn owns(&self, world: &World, entity: Entity) -> bool {
        self.owned.contains(&entity) && world.move_to(entity, [0.0, 0.0]).is_ok()
    }

    /// Does one random thing. Calls fail where an entity has just gone to another peer.
    pub(super) fn act(
        &mut self,
        (world, model): (&World, &mut Model),
        random: &mut Random,
        (now, other): (Time, Id),
    ) {
        let Some(&entity) = self.owned.iter().choose(random).filter(|_| random.random_ratio(7, 8))
        else {
            let key = pick(random, KEYS);
            return self.tickets.extend(world.spawn(&MONSTERS, key, &0).once(key, [0.0, 0.0]));
        };
        match random.random_range(0..200) {
            0 if world.despawn(entity).is_ok() => {
                self.owned.remove(&entity);
                model.monsters.despawn(self.run, entity);
            }
            1..12 => self.tickets.extend(world.hand_over(entity, other)),
            _ if self.owns(world, entity) => {
                _ = world.set_state(entity, &model.monsters.hit(entity, now));
            }
            _ => {}
        }
    }

    /// Returns the event unless it has dealt with it.
    pub(super) fn on_event(&mut self, model: &mut Model, event: Event) -> Result<Option<Event>> {
        let (Model { monsters, assumed, .. }, run) = (model, self.run);
        match event {
            Event::Done { ticket, result, .. } if self.tickets.remove(&ticket) => {
                if let Ok(Outcome::Spawned { entity, new: true, provisional, .. }) = result {
                    self.owned.insert(entity);
                    monsters.spawn(assumed, run, entity, provisional)?;
                }
            }
            Event::Adopted { seen, .. } => {
                self.owned.insert(seen.entity);
                let state =
                    MONSTERS.state(&seen).with_context(|| format!("it adopted {seen:?}"))?;
                monsters.adopt(assumed, run, seen.entity, state)?;
            }
            Event::Yielded { entity, .. } => {
                self.owned.remove(&entity);
                monsters.yielded(assumed, run, entity)?;
            }
            Event::Entered { .. }
            | Event::Moved { .. }
            | Event::Changed { .. }
            | Event::Left { .. } => {}
            other => return Ok(Some(other)),
        }
        Ok(None)
    }

    pub(super) fn despawn_all(&mut self, world: &World, model: &mut Model) {
        for entity in std::mem::take(&mut self.owned).into_iter().chain(self.observer.take()) {
            if world.despawn(entity).is_ok() {
                model.monsters.give_up(self.run, entity);
            }
        }
    }
}
