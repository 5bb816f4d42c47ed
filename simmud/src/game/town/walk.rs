//! How players and monsters move, and how their state changes.

use std::{
    f64::consts::{FRAC_PI_2, PI, TAU},
    time::Duration,
};

use glam::{DQuat, DVec3};
use palmier::Time;
use rand::RngExt;

use crate::{
    measure::{Animation, Motion, State},
    random::Random,
};

const SPEED: f64 = 5.0;
/// The seconds that it takes to reach a new velocity and facing.
const EASING: f64 = 0.1;
/// It turns back this near to a wall, which leaves it room to slow down.
const MARGIN: f64 = 0.8;
/// The mean seconds between two changes of health.
const HEALTH_EVERY: f64 = 2.0;

#[derive(Clone, Copy, Default)]
struct Gait {
    velocity: DVec3,
    yaw: f64,
}

pub(super) struct Walk {
    pub(super) motion: Motion,
    pub(super) state: State,
    size: f64,
    yaw: f64,
    /// The direction in which it walks, or last walked.
    heading: f64,
    /// It eases from one gait into the next.
    from: Gait,
    to: Gait,
    since: Time,
    next_choice: Time,
}

impl Walk {
    /// It stands at `position` until its first step.
    pub(super) fn new(position: DVec3, state: State, size: f64, now: Time) -> Self {
        let (motion, rest) = (Motion::resting(position, now), Gait::default());
        let (yaw, heading) = (0.0, 0.0);
        Self {
            motion,
            state,
            size,
            yaw,
            heading,
            from: rest,
            to: rest,
            since: now,
            next_choice: now,
        }
    }

    pub(super) fn facing(&self) -> DQuat {
        DQuat::from_rotation_z(self.yaw)
    }

    /// Goes on to the frame at `now`, and decides how it moves until the next.
    pub(super) fn step(&mut self, now: Time, random: &mut Random) {
        let span = (now - self.motion.time).as_secs_f64();
        let position = self.motion.at(now).clamp(DVec3::ZERO, DVec3::splat(self.size));
        if self.next_choice <= now {
            self.choose(now, random);
        }
        self.avoid_walls(position, now);
        let share = ((now - self.since).as_secs_f64() / EASING).min(1.0);
        let velocity = self.from.velocity.lerp(self.to.velocity, share);
        self.yaw = self.from.yaw + (self.to.yaw - self.from.yaw) * share;
        self.motion = Motion { time: now, position, velocity };
        if random.random::<f64>() < span / HEALTH_EVERY {
            self.state.health = (self.state.health % 100 + random.random_range(0..99)) % 100 + 1;
        }
    }

    fn choose(&mut self, now: Time, random: &mut Random) {
        self.next_choice = now + Duration::from_secs_f64(random.random_range(0.3..1.2));
        let (speed, animation) = if random.random_ratio(1, 4) {
            (0.0, Animation::Idle)
        } else {
            self.heading = random.random_range(0.0..TAU);
            (SPEED, Animation::Walk)
        };
        self.state.animation = animation;
        let (sin, cos) = self.heading.sin_cos();
        let yaw = self.heading + random.random_range(-FRAC_PI_2..FRAC_PI_2);
        self.ease_into(DVec3::new(cos, sin, 0.0) * speed, yaw, now);
    }

    fn avoid_walls(&mut self, position: DVec3, now: Time) {
        let mut velocity = self.to.velocity;
        for axis in 0..2 {
            let room =
                if velocity[axis] < 0.0 { position[axis] } else { self.size - position[axis] };
            if room < MARGIN {
                velocity[axis] = -velocity[axis];
            }
        }
        if velocity != self.to.velocity {
            let aside = self.to.yaw - self.heading;
            self.heading = velocity.y.atan2(velocity.x);
            self.ease_into(velocity, self.heading + aside, now);
        }
    }

    fn ease_into(&mut self, velocity: DVec3, yaw: f64, now: Time) {
        let shorter_turn = (yaw - self.yaw + PI).rem_euclid(TAU) - PI;
        self.from = Gait { velocity: self.motion.velocity, yaw: self.yaw };
        (self.to, self.since) = (Gait { velocity, yaw: self.yaw + shorter_turn }, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{game::FRAME, random::Stream};

    #[test]
    fn a_walker_keeps_off_the_walls_and_rests_a_quarter_of_its_time() {
        let (mut random, mut now) = (Stream::Script.of(1, 0), Time::ZERO);
        let mut walk = Walk::new(DVec3::new(5.0, 5.0, 0.0), State::FRESH, 10.0, now);
        let (mut idle, mut wounds) = (0, 0);
        for _ in 0..30_000 {
            let (Motion { velocity, .. }, health) = (walk.motion, walk.state.health);
            now = now + FRAME;
            walk.step(now, &mut random);
            let Motion { position, velocity: next, .. } = walk.motion;
            assert!([position.x, position.y].iter().all(|&at| 0.0 < at && at < 10.0), "{position}");
            assert!(next.length() < SPEED + 1e-9 && next.distance(velocity) < 2.0 * SPEED / 2.9);
            idle += u32::from(walk.state.animation == Animation::Idle);
            wounds += u32::from(walk.state.health != health);
        }
        assert!((6500..8500).contains(&idle) && (430..570).contains(&wounds), "{idle} {wounds}");
    }
}
