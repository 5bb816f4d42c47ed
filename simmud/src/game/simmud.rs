//! The SimMud bot, after section 4.3 of Chen et al.

use std::{collections::BTreeMap, time::Duration};

use glam::{DVec3, Vec2};
use palmier::{Bytes, Delivery, Object, Time};
use rand::RngExt;

use super::{
    Meter, Player, Script,
    filter::{Filter, FilterName, Setting},
    group_name,
    player::group_number,
};
use crate::{
    measure::{Body, Group, Item},
    random::Random,
};

/// The mean times between a player's acts, from the paper.
const EATS_EVERY: Duration = Duration::from_secs(20);
const FIGHTS_EVERY: Duration = Duration::from_secs(20);
const MOVES_EVERY: Duration = Duration::from_secs(40);

const POSITION_BYTES: usize = 64;
/// The side of a region in metres, and the most that a player walks along it in a second.
pub(super) const SIDE: f32 = 100.0;
const SPEED: f32 = 5.0;
/// Under tiers a player sees a circle with about the area of a region.
pub(super) const SIGHT: f64 = 56.0;

/// A person's avatar runs, so that the next region is a few seconds away.
const STEERED_SPEED: f32 = 30.0;
/// The bot takes over again when the person's page has been silent for this long.
const STEERED_FOR: Duration = Duration::from_secs(2);

/// When the eater lets a piece grow back.
const REGROWS_AFTER: Duration = Duration::from_secs(5);
/// When anybody else does, because the eater is gone.
const ABANDONED_AFTER: Duration = Duration::from_secs(20);

/// How the value of a piece of food begins. A piece that was never written is there to eat.
const EATEN: &str = "eaten";
const GROWN: &str = "grown";

/// The options of the game.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rules {
    pub(crate) regions: Group,
    /// The pieces of food in a region.
    pub(crate) food: u32,
    pub(crate) tick: Duration,
    /// Whether players eat, fight and change regions too.
    pub(crate) all_activities: bool,
    /// Whether positions go to those in sight, and not to the region's group.
    pub(crate) tiers: bool,
}

impl Rules {
    pub(super) fn entries(self) -> Vec<(&'static str, String)> {
        vec![
            ("regions", self.regions.to_string()),
            ("food", self.food.to_string()),
            ("tick", humantime::format_duration(self.tick).to_string()),
            ("activities", if self.all_activities { "all" } else { "positions" }.into()),
            if self.tiers { FilterName::Tiers } else { FilterName::Regions }.entry(),
        ]
    }

    /// The regions tile a square, row by row.
    fn columns(self) -> Group {
        (self.regions - 1).isqrt() + 1
    }

    /// Where a point of a region is in the world.
    fn place(self, region: Group, point: [f32; 2]) -> DVec3 {
        let corner = [region % self.columns(), region / self.columns()];
        let [x, y] =
            [0, 1].map(|axis| f64::from(corner[axis]) * f64::from(SIDE) + f64::from(point[axis]));
        DVec3::new(x, y, 0.0)
    }

    /// Where the author of an update to a region's group says that it is.
    pub(crate) fn locate(self, group: &str, body: &[u8]) -> Option<DVec3> {
        let (&[x, y, ..], _) = body.as_chunks() else { return None };
        let point = [x, y].map(f32::from_le_bytes);
        let inside = point.iter().all(|axis| (0.0..=SIDE).contains(axis));
        Some(self.place(group_number(group).filter(|_| inside)?, point))
    }

    /// The corners of the rows that are in use.
    pub(super) fn extent(self) -> [DVec3; 2] {
        let size = [self.columns(), self.regions.div_ceil(self.columns()), 0].map(f64::from);
        [DVec3::ZERO, DVec3::from(size) * f64::from(SIDE)]
    }

    fn setting(self) -> Setting {
        let side = f64::from(self.columns()) * f64::from(SIDE);
        let bounds = [DVec3::ZERO, DVec3::new(side, side, 0.0)];
        Setting { sight: SIGHT, speed: SPEED.into(), bounds }
    }
}

/// An eaten piece, and when this player lets it grow back.
struct Regrowth {
    version: u64,
    due: Time,
    own: bool,
}

pub(super) struct Bot {
    rules: Rules,
    /// No draw depends on what the network did, so that every profile meets the same game.
    random: Random,
    region: Group,
    position: [f32; 2],
    eaten: BTreeMap<Item, Regrowth>,
    filter: Option<Box<dyn Filter>>,
    /// The heading that a person has set, and until when.
    steering: Option<(Vec2, Time)>,
}

impl Bot {
    pub(super) fn new(rules: Rules, mut random: Random) -> Self {
        let region = random.random_range(0..rules.regions);
        let position = [(); 2].map(|()| random.random_range(0.0..SIDE));
        let filter = rules.tiers.then(|| FilterName::Tiers.start(rules.setting()));
        Self { rules, random, region, position, eaten: BTreeMap::new(), filter, steering: None }
    }

    fn avatar(&self) -> Body {
        Body { species: 0, position: self.rules.place(self.region, self.position) }
    }

    /// Decides whether an act falls in this tick, and draws a number to choose its target by.
    fn chance(&mut self, every: Duration) -> Option<usize> {
        let odds = self.rules.tick.div_duration_f64(every).min(1.0);
        let acts = self.rules.all_activities && self.random.random_bool(odds);
        acts.then(|| self.random.random::<u32>() as usize)
    }

    fn walk(&mut self) {
        let reach = SPEED * self.rules.tick.as_secs_f32();
        for axis in &mut self.position {
            *axis = (*axis + self.random.random_range(-reach..=reach)).clamp(0.0, SIDE);
        }
    }

    /// Runs on into the next region, where there is one.
    fn run(&mut self, heading: Vec2) {
        let step = heading * (STEERED_SPEED * self.rules.tick.as_secs_f32()).min(SIDE);
        let Rules { regions, .. } = self.rules;
        let columns = self.rules.columns();
        for (axis, stride) in [(0, 1), (1, columns)] {
            let (to, column) = (self.position[axis] + step[axis], self.region % columns);
            let beyond = if to < 0.0 && (axis == 1 || column > 0) {
                self.region.checked_sub(stride).map(|region| (region, to + SIDE))
            } else if to > SIDE && (axis == 1 || column + 1 < columns) {
                Some((self.region + stride, to - SIDE)).filter(|&(region, _)| region < regions)
            } else {
                None
            };
            let (region, to) = beyond.unwrap_or((self.region, to));
            self.enter(region);
            self.position[axis] = to.clamp(0.0, SIDE);
        }
    }

    fn enter(&mut self, region: Group) {
        if std::mem::replace(&mut self.region, region) != region {
            self.eaten.retain(|_, regrowth| regrowth.own);
        }
    }

    fn travel(&mut self, choice: usize) {
        let regions = self.rules.regions as usize;
        if regions > 1 {
            self.enter(((self.region as usize + 1 + choice % (regions - 1)) % regions) as Group);
        }
    }

    fn eat(&self, choice: usize, player: &mut Player, meter: &Meter) {
        let objects = player.world().objects(&group_name(self.region));
        let known: BTreeMap<_, _> = objects.iter().map(|o| (o.name.as_str(), o)).collect();
        let pieces = (0..self.rules.food).map(|piece| format!("food-{piece}"));
        let uneaten = pieces.filter_map(|name| match known.get(name.as_str()) {
            Some(object) => (!is_eaten(object.value.as_deref())).then_some((name, object.version)),
            None => Some((name, 0)),
        });
        if let Some((name, version)) = pick(uneaten.collect(), choice) {
            player.write((self.region, name), EATEN, version, meter);
        }
    }

    fn fight(&self, choice: usize, player: &Player) {
        let avatars = player.world().avatars(&group_name(self.region));
        if let Some((opponent, _)) = pick(avatars, choice) {
            // A blow that cannot be sent is a miss.
            let _ = player.world().send(opponent, Bytes::from_static(b"fight"), Delivery::Ordinary);
        }
    }

    fn note(&mut self, item: Item, version: u64, value: Option<&[u8]>, own: bool, now: Time) {
        let outdated = |known: &Regrowth| (known.version, known.own) >= (version, own);
        if self.eaten.get(&item).is_some_and(outdated) {
            return;
        }
        if is_eaten(value) {
            let due = now + if own { REGROWS_AFTER } else { ABANDONED_AFTER };
            self.eaten.insert(item, Regrowth { version, due, own });
        } else {
            self.eaten.remove(&item);
        }
    }
}

impl Script for Bot {
    fn period(&self) -> Duration {
        self.rules.tick
    }

    fn tick(&mut self, player: &mut Player, meter: &mut Meter) {
        let mut jumped = false;
        if let Some((heading, _)) = self.steering.filter(|&(_, until)| meter.now < until) {
            self.run(heading);
        } else {
            let before = self.region;
            if let Some(choice) = self.chance(MOVES_EVERY) {
                self.travel(choice);
            }
            self.walk();
            jumped = self.region != before;
        }
        player.switch_to(self.region, Some(b"bot"), meter);
        let (position, avatar) = (self.position.map(f32::to_le_bytes), self.avatar());
        match &mut self.filter {
            Some(filter) => filter.place(0, avatar, jumped, player, meter),
            None => player.publish(position.as_flattened(), POSITION_BYTES, self.rules.tick, meter),
        }
        if let Some(choice) = self.chance(EATS_EVERY) {
            self.eat(choice, player, meter);
        }
        if let Some(choice) = self.chance(FIGHTS_EVERY) {
            self.fight(choice, player);
        }
        for (item, regrowth) in self.eaten.extract_if(.., |_, regrowth| regrowth.due <= meter.now) {
            player.write(item, GROWN, regrowth.version, meter);
        }
    }

    fn body(&self, slot: u32, _meter: &Meter) -> Option<Body> {
        (slot == 0).then(|| self.avatar())
    }

    fn filter(&self) -> Option<&dyn Filter> {
        self.filter.as_deref()
    }

    fn steer(&mut self, heading: [f32; 2], now: Time) -> bool {
        self.steering = Some((Vec2::from(heading).normalize_or_zero(), now + STEERED_FOR));
        true
    }

    fn saw(&mut self, item: Item, object: &Object, meter: &Meter) {
        if item.0 == self.region {
            self.note(item, object.version, object.value.as_deref(), false, meter.now);
        }
    }

    fn wrote(&mut self, item: Item, (version, value): (u64, &[u8]), meter: &Meter) {
        self.note(item, version, Some(value), true, meter.now);
    }
}

fn is_eaten(value: Option<&[u8]>) -> bool {
    value.is_some_and(|value| value.starts_with(EATEN.as_bytes()))
}

fn pick<T>(mut options: Vec<T>, choice: usize) -> Option<T> {
    choice.checked_rem(options.len()).map(|index| options.swap_remove(index))
}
