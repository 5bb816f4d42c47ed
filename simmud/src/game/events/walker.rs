//! A user who walks between random waypoints, and listens.

use std::time::Duration;

use glam::DVec3;
use palmier::{Entity, Error, Protocol, Time, World};
use rand::RngExt;

use super::{Action, ActionEvent, SIDE, STEP, USER_SIGHT};
use crate::{
    game::{Meter, Player, Script},
    measure::{Body, Count},
    random::Random,
};

const SPEED: f64 = 5.0;

/// One leg of a walk, and what decides all the later ones.
#[derive(Clone)]
struct Walk {
    from: DVec3,
    to: DVec3,
    since: Time,
    random: Random,
}

impl Walk {
    /// Goes on to the leg of `time`, and says where on it that is.
    fn advance(&mut self, time: Time) -> DVec3 {
        loop {
            let arrival = self.since + Duration::from_secs_f64(self.from.distance(self.to) / SPEED);
            if time <= arrival {
                return self.from.move_towards(self.to, SPEED * (time - self.since).as_secs_f64());
            }
            (self.from, self.to, self.since) = (self.to, waypoint(&mut self.random), arrival);
        }
    }
}

fn waypoint(random: &mut Random) -> DVec3 {
    DVec3::new(random.random_range(0.0..SIDE), random.random_range(0.0..SIDE), 0.0)
}

pub(in crate::game) struct Walker {
    walk: Walk,
    /// It stands still until it has one, and listens from then on.
    entity: Option<Entity>,
}

impl Walker {
    pub(in crate::game) fn new(mut random: Random) -> Self {
        let (from, to) = (waypoint(&mut random), waypoint(&mut random));
        Self { walk: Walk { from, to, since: Time::NEVER, random }, entity: None }
    }

    fn appear(&mut self, player: &Player, now: Time) -> Result<(), Error> {
        let (world, name) = (player.world(), player.author().to_string());
        let spawn = world.spawn(&Protocol::new("user"), &name, &()).speed(SPEED).sees(USER_SIGHT);
        let entity = spawn.at(self.walk.from.to_array())?;
        (self.entity, self.walk.since) = (Some(entity), now);
        world.listen(entity, &ActionEvent::topic()).start().map(drop)
    }
}

impl Script for Walker {
    fn period(&self) -> Duration {
        STEP
    }

    fn prepare(&self, world: &World) -> Result<(), Error> {
        world.add_formula(&Action::formula())
    }

    fn tick(&mut self, player: &mut Player, meter: &mut Meter) {
        let done = match self.entity {
            Some(entity) => player.world().move_to(entity, self.walk.advance(meter.now).to_array()),
            None => self.appear(player, meter.now),
        };
        if done.is_err() && meter.measuring {
            meter.tally.add(Count::Refused, 1);
        }
    }

    fn body(&self, slot: u32, meter: &Meter) -> Option<Body> {
        self.entity.filter(|_| slot == 0)?;
        Some(Body { species: 0, position: self.walk.clone().advance(meter.now) })
    }
}
