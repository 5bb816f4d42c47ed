//! The entities and observers of one run of one peer, and what it does with them.

use std::{collections::BTreeMap, sync::LazyLock, time::Duration};

use anyhow::{Context, Result};
use glam::DVec3;
use palmier::{Detail, Entity, Interest, Prediction, Protocol, Time, World};
use rand::{RngExt, seq::IteratorRandom};

use super::{
    model::{EntitySpec, Incarnation, InterestSpec, Views},
    plan::{Terrain, pick},
};
use crate::random::Random;

/// The time between two steps of a walk.
const FRAME: Duration = Duration::from_millis(100);
/// Few names, so that a peer uses them again, also after a restart.
const NAMES: [&str; 8] = ["ant", "bee", "cat", "doe", "eel", "fox", "gnu", "hen"];

/// Several peers give this name to an entity that listens.
const SHARED_NAME: &str = "owl";
/// No entity has this attribute.
const UNSEEN: u64 = 4;

pub(super) static PROTOCOLS: LazyLock<[Protocol<u32>; 2]> = LazyLock::new(|| {
    let by_distance = Protocol::new("bird").prediction(Prediction::Fitted);
    [Protocol::new("beast"), by_distance.filter(|it| Detail::Rate((it.distance > 30.0).into()))]
});

struct Walk {
    step: DVec3,
    steps: u32,
}

pub(super) struct OwnEntities {
    run: Incarnation,
    terrain: Terrain,
    /// The most that it owns.
    limit: usize,
    names: Vec<String>,
    /// Whether they are there to hear events. Nearly all then have an interest, which sees nothing.
    listening: bool,
    owned: Vec<Entity>,
    walks: BTreeMap<Entity, Walk>,
    next_frame: Time,
}

impl OwnEntities {
    /// The fastest walk, as a multiple of the stated speed.
    pub(super) const SPRINT: f64 = 3.0;

    pub(super) fn new(run: Incarnation, terrain: Terrain, limit: usize) -> Self {
        let (listening, owned, walks, next_frame) = Default::default();
        let names: Vec<_> = NAMES.into_iter().take(limit).map(String::from).collect();
        Self { run, terrain, limit: names.len(), names, listening, owned, walks, next_frame }
    }

    pub(super) fn listening(run: Incarnation, terrain: Terrain, limit: usize) -> Self {
        let names = vec![Self::own_name(run.peer), SHARED_NAME.into()];
        Self { limit, names, listening: true, ..Self::new(run, terrain, 0) }
    }

    /// A name that only one peer uses.
    pub(super) fn own_name(peer: usize) -> String {
        format!("hero {peer}")
    }

    pub(super) fn may_own(&self) -> bool {
        self.limit > 0
    }

    pub(super) fn owned(&self) -> &[Entity] {
        &self.owned
    }

    /// Takes its protocols and spawns some, before the peer has joined.
    pub(super) fn begin(
        &mut self,
        world: &World,
        views: &mut Views,
        random: &mut Random,
    ) -> Result<()> {
        PROTOCOLS.iter().try_for_each(|protocol| world.add_protocol(protocol))?;
        let count = if self.listening { self.limit } else { random.random_range(0..=self.limit) };
        (0..count).try_for_each(|_| self.spawn(world, views, random))
    }

    /// Does one random thing.
    pub(super) fn act(
        &mut self,
        world: &World,
        views: &mut Views,
        random: &mut Random,
    ) -> Result<()> {
        let Some(&entity) = self.owned.get(random.random_range(0..self.limit.max(1))) else {
            return if self.limit > 0 { self.spawn(world, views, random) } else { Ok(()) };
        };
        let thing = views.living.get_mut(&entity).context("the model lacks an entity")?;
        match random.random_range(0..12) {
            0 | 1 => self.despawn(world, views, entity)?,
            2 | 3 => {
                thing.position = self.terrain.place(random);
                world.teleport(entity, thing.position.to_array())?;
            }
            4 | 5 => {
                thing.state += 1;
                world.set_state(entity, &thing.state)?;
            }
            6 => {
                thing.sight = random.random_ratio(3, 4).then(|| self.sight(random));
                world.set_interest(entity, thing.sight.map(interest))?;
            }
            7 if random.random() => {
                thing.size = size(random);
                world.set_size(entity, thing.size)?;
            }
            7 => {
                thing.attributes = random.random_range(0..4);
                world.set_attributes(entity, thing.attributes)?;
            }
            _ => {
                let speed = thing.stated_speed * pick(random, [0.5, 1.0, 1.0, Self::SPRINT]);
                let way = self.terrain.place(random) - thing.position;
                let step = way.normalize_or_zero() * speed * FRAME.as_secs_f64();
                self.walks.insert(entity, Walk { step, steps: random.random_range(1..30) });
            }
        }
        Ok(())
    }

    /// Takes a step of each walk if a frame is due, and then returns when the next is.
    pub(super) fn walk(
        &mut self,
        world: &World,
        views: &mut Views,
        now: Time,
    ) -> Result<Option<Time>> {
        if self.walks.is_empty() || now < self.next_frame {
            return Ok(None);
        }
        for (&entity, walk) in &mut self.walks {
            let thing = views.living.get_mut(&entity).context("the model lacks an entity")?;
            (thing.position, walk.steps) =
                (Terrain::within(thing.position + walk.step), walk.steps.saturating_sub(1));
            world.move_to(entity, thing.position.to_array())?;
        }
        self.walks.retain(|_, walk| walk.steps > 0);
        self.next_frame = now + FRAME;
        Ok(Some(self.next_frame))
    }

    pub(super) fn despawn_all(&mut self, world: &World, views: &mut Views) -> Result<()> {
        self.owned.clone().into_iter().try_for_each(|entity| self.despawn(world, views, entity))
    }

    fn despawn(&mut self, world: &World, views: &mut Views, entity: Entity) -> Result<()> {
        self.owned.retain(|&other| other != entity);
        self.walks.remove(&entity);
        views.despawn(entity);
        Ok(world.despawn(entity)?)
    }

    fn spawn(&mut self, world: &World, views: &mut Views, random: &mut Random) -> Result<()> {
        let taken = |name: &str| {
            let mut owned = self.owned.iter().filter_map(|entity| views.living.get(entity));
            owned.any(|thing| thing.name.as_deref() == Some(name))
        };
        let free = self.names.iter().filter(|name| !taken(name));
        let name = free.choose(random).filter(|_| random.random_ratio(7, 8));
        let speed = pick(random, [0.2, 0.5, 2.0, 2.0, 10.0, 40.0]);
        let thing = EntitySpec {
            run: self.run,
            owner: world.id(),
            name: name.cloned(),
            position: self.terrain.place(random),
            size: size(random),
            stated_speed: speed,
            attributes: random.random_range(0..4),
            state: random.random_range(0..1000),
            sight: (self.listening || name.is_none() || random.random_ratio(1, 3))
                .then(|| self.sight(random)),
        };
        let (position, interest) = (thing.position.to_array(), thing.sight.map(interest));
        let entity = match name {
            None => world.watch(interest.context("a camera sees")?, position)?,
            Some(name) => {
                let spawn = world.spawn(&PROTOCOLS[random.random_range(0..2)], name, &thing.state);
                let spawn = spawn.size(thing.size).speed(speed).attributes(thing.attributes);
                interest.into_iter().fold(spawn, palmier::Spawn::interest).at(position)?
            }
        };
        self.owned.push(entity);
        views.living.insert(entity, thing);
        Ok(())
    }

    fn sight(&self, random: &mut Random) -> InterestSpec {
        let sight = sight(random);
        if self.listening { InterestSpec { with: UNSEEN, coarse: true, ..sight } } else { sight }
    }
}

fn size(random: &mut Random) -> f64 {
    pick(random, [0.0, 0.0, 0.0, 0.0, 0.5, 0.5, 4.0, 30.0, 400.0])
}

fn sight(random: &mut Random) -> InterestSpec {
    let (reach, round) = (pick(random, [5.0, 20.0, 20.0, 60.0, 250.0, 3000.0]), random.random());
    InterestSpec {
        reach: reach * if round { DVec3::ONE } else { DVec3::new(1.0, 0.5, 0.25) },
        round,
        smallest: pick(random, [0.0, 0.0, 0.0, 0.0, 0.5, 4.0]),
        with: pick(random, [0, 0, 0, 1]),
        without: pick(random, [0, 0, 0, 2]),
        nearest: pick(random, [1, 4, usize::MAX, usize::MAX, usize::MAX]),
        coarse: random.random_ratio(1, 5),
    }
}

fn interest(sight: InterestSpec) -> Interest {
    let InterestSpec { reach, smallest, with, without, nearest, .. } = sight;
    let area =
        if sight.round { Interest::sphere(reach.x) } else { Interest::cuboid(reach.to_array()) };
    let interest = area.smallest(smallest).with(with).without(without).nearest(nearest);
    if sight.coarse { interest.coarse() } else { interest }
}
