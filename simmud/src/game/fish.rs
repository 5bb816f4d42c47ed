//! Abrams' schools of fish, after section V.C and appendix B of his thesis.

use std::{f64::consts::TAU, ops::Range, time::Duration};

use glam::DVec3;
use palmier::Time;
use rand::RngExt;

use super::{
    Meter, Player, Script,
    filter::{Filter, FilterName, Setting, Shown},
};
use crate::{
    measure::Body,
    random::{Random, Stream},
};

pub(super) const SIGHT: f64 = 35.0;
const TICK: Duration = Duration::from_millis(100);
const SPECIES: u64 = 3;
const SPEED: f64 = 5.0;
const DEPTH: f64 = 30.0;
/// The fish that start together, and how far from their centre.
const GROUP: u64 = 225;
const GROUP_RADIUS: f64 = 100.0;
/// A fish swims away from those within this distance.
const TOO_CLOSE: f64 = 20.0;
/// The weights of swimming with the others, towards them, and away from the closest.
const ALIGNMENT: f64 = 0.35;
const COHESION: f64 = 0.15;
const AVOIDANCE: f64 = 0.5;
/// The most that a heading, a vector of length 1, changes in a second.
const TURN: f64 = 0.33;

/// The options of the scenario.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sea {
    pub(crate) entities: u32,
    pub(crate) peers: u32,
    /// Metres a side.
    pub(crate) size: f64,
    pub(crate) filter: FilterName,
}

impl Sea {
    pub(super) fn entries(self) -> Vec<(&'static str, String)> {
        let Self { entities, size, filter, .. } = self;
        vec![("entities", entities.to_string()), ("size", size.to_string()), filter.entry()]
    }

    pub(super) fn bounds(self) -> [DVec3; 2] {
        let half = self.size / 2.0;
        [DVec3::new(-half, -DEPTH, -half), DVec3::new(half, 0.0, half)]
    }

    /// The numbers of the fish that belong to a part.
    fn share(self, part: usize) -> Range<u64> {
        let first = |part: usize| part as u64 * u64::from(self.entities) / u64::from(self.peers);
        first(part)..first(part + 1)
    }

    fn hatch(self, number: u64, seed: u64, random: &mut Random) -> Fish {
        let [low, high] = self.bounds();
        let centre: [f64; 3] = Stream::Layout.of(seed, (number / GROUP) as usize).random();
        let (sin, cos) = random.random_range(0.0..TAU).sin_cos();
        let offset = DVec3::new(sin, 0.0, cos) * random.random_range(0.0..GROUP_RADIUS);
        let (position, _) = self.reflect(low + (high - low) * DVec3::from(centre) + offset);
        let body = Body { species: (number % SPECIES) as u8, position };
        Fish { body, heading: DVec3::ONE.normalize() }
    }

    /// Mirrors a point at the walls until it is inside. The signs say what that does to a heading.
    fn reflect(self, point: DVec3) -> (DVec3, DVec3) {
        let [low, high] = self.bounds();
        let beyond = (point - low).rem_euclid(2.0 * (high - low)) - (high - low);
        (high - beyond.abs(), -beyond.signum())
    }
}

#[derive(Clone, Copy)]
struct Fish {
    body: Body,
    heading: DVec3,
}

impl Fish {
    fn after(self, span: Duration, sea: Sea) -> Self {
        let way = self.heading * SPEED * span.as_secs_f64();
        let (position, signs) = sea.reflect(self.body.position + way);
        Self { body: Body { position, ..self.body }, heading: self.heading * signs }
    }

    fn steer(&mut self, school: &[Shown], span: Duration) {
        let towards = || school.iter().map(|other| other.position - self.body.position);
        let goal = ALIGNMENT * mean(school.iter().map(|other| other.velocity.normalize_or_zero()))
            + COHESION * mean(towards())
            - AVOIDANCE * mean(towards().filter(|way| way.length() < TOO_CLOSE));
        if let Some(goal) = goal.try_normalize() {
            let turn = (goal - self.heading).clamp_length_max(TURN * span.as_secs_f64());
            self.heading = (self.heading + turn).normalize_or(self.heading);
        }
    }
}

fn mean(vectors: impl Iterator<Item = DVec3>) -> DVec3 {
    let (sum, count) = vectors.fold((DVec3::ZERO, 0.0), |(sum, count), v| (sum + v, count + 1.0));
    sum / f64::max(count, 1.0)
}

/// One peer's fish.
pub(super) struct Shoal {
    sea: Sea,
    fish: Vec<Fish>,
    /// When they were where `fish` says. They keep still until the first tick.
    moved: Time,
    filter: Box<dyn Filter>,
}

impl Shoal {
    pub(super) fn new(sea: Sea, part: usize, seed: u64, mut random: Random) -> Self {
        let fish = sea.share(part).map(|number| sea.hatch(number, seed, &mut random)).collect();
        let filter = sea.filter.start(Setting { sight: SIGHT, speed: SPEED, bounds: sea.bounds() });
        Self { sea, fish, moved: Time::NEVER, filter }
    }
}

impl Script for Shoal {
    fn period(&self) -> Duration {
        TICK
    }

    fn tick(&mut self, player: &mut Player, meter: &mut Meter) {
        let span = meter.now - std::mem::replace(&mut self.moved, meter.now);
        for (slot, fish) in (0..).zip(&mut self.fish) {
            *fish = fish.after(span, self.sea);
            self.filter.place(slot, fish.body, false, player, meter);
            fish.steer(&self.filter.visible(slot, player.world(), meter.now), span);
        }
        self.filter.settle(player, meter);
    }

    fn body(&self, slot: u32, meter: &Meter) -> Option<Body> {
        Some(self.fish.get(slot as usize)?.after(meter.now - self.moved, self.sea).body)
    }

    fn filter(&self) -> Option<&dyn Filter> {
        Some(self.filter.as_ref())
    }

    fn filter_mut(&mut self) -> Option<&mut dyn Filter> {
        Some(self.filter.as_mut())
    }
}
