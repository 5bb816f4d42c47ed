//! One peer's game in the town: its player, its projectiles and its monsters.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use glam::DVec3;
use palmier::{Entity, Error, Protocol, Seen, Spawn, Time, World};
use rand::RngExt;

use super::{FRAME, Town, walk::Walk};
use crate::{
    game::{Meter, Player, Script},
    measure::{Author, Body, Count, Kind, Motion, State},
    random::Random,
};

const SHOT_SPEED: f64 = 40.0;
const SHOT_LIFE: Duration = Duration::from_millis(500);

pub(in crate::game) struct Citizen {
    town: Town,
    /// The monsters that it has yet to spawn.
    unborn: u32,
    walkers: Protocol<State>,
    projectiles: Protocol<()>,
    random: Random,
    player: Option<Entity>,
    /// Its player's and its monsters'.
    walks: BTreeMap<Entity, Walk>,
    /// Each with its motion since its spawn, the oldest first.
    shots: VecDeque<(Entity, Motion)>,
    fired: u64,
    next_shot: Time,
}

impl Citizen {
    pub(in crate::game) fn new(town: Town, has_monsters: bool, random: Random) -> Self {
        Self {
            town,
            unborn: if has_monsters { town.monsters } else { 0 },
            walkers: Town::walkers(),
            projectiles: Protocol::new("projectile"),
            random,
            player: None,
            walks: BTreeMap::new(),
            shots: VecDeque::new(),
            fired: 0,
            next_shot: Time::NEVER,
        }
    }

    fn appear(&mut self, player: &Player, meter: &mut Meter) -> Result<(), Error> {
        let (world, author) = (player.world(), player.author());
        if self.player.is_none() {
            let spawn = world.spawn(&self.walkers, &format!("player {author}"), &State::FRESH);
            let spawn = spawn.sees(self.town.sight());
            self.player = Some(self.place(spawn, Kind::Player, author, meter)?);
            let phase = self.random.random();
            self.next_shot = self.reload().map_or(Time::NEVER, |it| meter.now + it.mul_f64(phase));
        }
        while self.unborn > 0 {
            let name = format!("monster {}", self.unborn);
            let spawn = world.spawn(&self.walkers, &name, &State::FRESH).persistent();
            self.place(spawn, Kind::Monster, author, meter)?;
            self.unborn -= 1;
        }
        Ok(())
    }

    /// Spawns a walker at a random place.
    fn place(
        &mut self,
        spawn: Spawn,
        kind: Kind,
        author: Author,
        meter: &mut Meter,
    ) -> Result<Entity, Error> {
        let position = DVec3::new(self.random.random(), self.random.random(), 0.0) * self.town.size;
        let entity = spawn.at(position.to_array())?;
        let walk = Walk::new(position, State::FRESH, self.town.size, meter.now);
        meter.truth.add(entity, kind, author, walk.motion);
        self.walks.insert(entity, walk);
        Ok(entity)
    }

    fn walk(&mut self, player: &Player, meter: &mut Meter) -> Result<(), Error> {
        let (world, mut result) = (player.world(), Ok(()));
        for (&entity, walk) in &mut self.walks {
            let before = walk.state;
            walk.step(meter.now, &mut self.random);
            meter.truth.record(entity, player.author(), walk.motion, walk.state);
            result = result.and(world.move_to(entity, walk.motion.position.to_array()));
            result = result.and(world.turn_to(entity, walk.facing().to_array()));
            if walk.state != before {
                result = result.and(world.set_state(entity, &walk.state));
            }
        }
        result
    }

    /// The time between two shots, if it shoots.
    fn reload(&self) -> Option<Duration> {
        Duration::from_secs(1).checked_div(self.town.shots)
    }

    fn shoot(&mut self, player: &Player, meter: &mut Meter) -> Result<(), Error> {
        let (world, now) = (player.world(), meter.now);
        while let Some((entity, _)) = self.shots.pop_front_if(|it| now - it.1.time >= SHOT_LIFE) {
            meter.truth.remove(entity);
            if meter.measuring {
                meter.shots.measure(entity);
            }
            world.despawn(entity)?;
        }
        for (entity, motion) in &self.shots {
            world.move_to(*entity, motion.at(now).to_array())?;
        }
        let walk = self.player.and_then(|entity| self.walks.get(&entity));
        let Some((walk, reload)) = walk.zip(self.reload()) else { return Ok(()) };
        let motion = Motion { velocity: walk.facing() * DVec3::X * SHOT_SPEED, ..walk.motion };
        while self.next_shot <= now {
            (self.next_shot, self.fired) = (self.next_shot + reload, self.fired + 1);
            let spawn = world.spawn(&self.projectiles, &format!("shot {}", self.fired), &());
            let entity = spawn.at(motion.position.to_array())?;
            meter.truth.add(entity, Kind::Projectile, player.author(), motion);
            let others = meter.truth.players().filter(|&(other, _)| other != player.author());
            meter.shots.fire(entity, others.map(|(other, _)| other), now);
            self.shots.push_back((entity, motion));
        }
        Ok(())
    }
}

impl Script for Citizen {
    fn period(&self) -> Duration {
        FRAME
    }

    fn prepare(&self, world: &World) -> Result<(), Error> {
        world.add_protocol(&self.projectiles)
    }

    fn tick(&mut self, player: &mut Player, meter: &mut Meter) {
        let results = [Self::walk, Self::appear, Self::shoot].map(|act| act(self, player, meter));
        if meter.measuring && results.iter().any(Result::is_err) {
            meter.tally.add(Count::Refused, 1);
        }
    }

    fn body(&self, slot: u32, meter: &Meter) -> Option<Body> {
        let monsters = self.walks.keys().filter(|&&entity| Some(entity) != self.player);
        let walk = self.walks.get(self.player.iter().chain(monsters).nth(slot as usize)?)?;
        Some(Body { species: 0, position: walk.motion.at(meter.now) })
    }

    fn adopt(&mut self, seen: &Seen, author: Author, meter: &mut Meter) {
        let state = self.walkers.state(seen).unwrap_or(State::FRESH);
        let walk = Walk::new(seen.position.into(), state, self.town.size, meter.now);
        meter.truth.pass(seen.entity, author);
        self.walks.insert(seen.entity, walk);
    }

    fn give_up(&mut self, entity: Entity, author: Author, meter: &mut Meter) {
        meter.truth.release(entity, author, meter.now);
        self.walks.remove(&entity);
    }
}
