//! What one run of one peer does with the persistent entities, which all peers can see.

use std::{collections::BTreeSet, sync::LazyLock};

use anyhow::{Context, Result};
use palmier::{Entity, Event, Id, Interest, Outcome, Protocol, Ticket, Time, World};
use rand::{RngExt, seq::IteratorRandom};

use super::{
    model::{Life, Model},
    plan::pick,
};
use crate::random::Random;

const KEYS: [&str; 5] = ["orc", "elf", "imp", "ogre", "troll"];

pub(super) static MONSTERS: LazyLock<Protocol<u32>> = LazyLock::new(|| Protocol::new("monster"));

pub(super) struct Den {
    life: Life,
    /// Absent once all is despawned.
    pub(super) eye: Option<Entity>,
    owned: BTreeSet<Entity>,
    tickets: BTreeSet<Ticket>,
}

impl Den {
    pub(super) fn new(world: &World, life: Life, random: &mut Random) -> Result<Self> {
        world.add_protocol(&MONSTERS)?;
        let eye = world.watch(Interest::sphere(100.0), [random.random_range(-50.0..50.0), 0.0])?;
        Ok(Self { life, eye: Some(eye), owned: BTreeSet::new(), tickets: BTreeSet::new() })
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
                model.monsters.despawn(self.life, entity);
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
        let (Model { monsters, terms, .. }, life) = (model, self.life);
        match event {
            Event::Done { ticket, result, .. } if self.tickets.remove(&ticket) => {
                if let Ok(Outcome::Spawned { entity, new: true, provisional, .. }) = result {
                    self.owned.insert(entity);
                    monsters.spawn(terms, life, entity, provisional)?;
                }
            }
            Event::Adopted { seen, .. } => {
                self.owned.insert(seen.entity);
                let state =
                    MONSTERS.state(&seen).with_context(|| format!("it adopted {seen:?}"))?;
                monsters.adopt(terms, life, seen.entity, state)?;
            }
            Event::Yielded { entity, .. } => {
                self.owned.remove(&entity);
                monsters.yielded(terms, life, entity)?;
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
        for entity in std::mem::take(&mut self.owned).into_iter().chain(self.eye.take()) {
            if world.despawn(entity).is_ok() {
                model.monsters.give_up(self.life, entity);
            }
        }
    }
}
