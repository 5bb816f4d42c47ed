//! The SimMud bot, after section 4.3 of Chen et al.

use std::{collections::BTreeMap, time::Duration};

use palmier::{Bytes, Delivery, Object, Time};
use rand::RngExt;

use super::{Meter, Player, Script, group_name};
use crate::{
    measure::{Group, Item},
    random::Random,
};

/// The mean times between a player's acts, from the paper.
const EATS_EVERY: Duration = Duration::from_secs(20);
const FIGHTS_EVERY: Duration = Duration::from_secs(20);
const MOVES_EVERY: Duration = Duration::from_secs(40);

const POSITION_BYTES: usize = 64;
/// The side of a region in metres, and the most that a player walks along it in a second.
const SIDE: f32 = 100.0;
const SPEED: f32 = 5.0;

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
}

impl Rules {
    pub(super) fn entries(self) -> Vec<(&'static str, String)> {
        vec![
            ("regions", self.regions.to_string()),
            ("food", self.food.to_string()),
            ("tick", humantime::format_duration(self.tick).to_string()),
            ("activities", if self.all_activities { "all" } else { "positions" }.into()),
        ]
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
}

impl Bot {
    pub(super) fn new(rules: Rules, mut random: Random) -> Self {
        let region = random.random_range(0..rules.regions);
        let position = [(); 2].map(|()| random.random_range(0.0..SIDE));
        Self { rules, random, region, position, eaten: BTreeMap::new() }
    }

    /// Decides whether an act falls in this tick, and draws a number to choose its target by.
    fn chance(&mut self, every: Duration) -> Option<usize> {
        let odds = self.rules.tick.div_duration_f64(every).min(1.0);
        let acts = self.rules.all_activities && self.random.random_bool(odds);
        acts.then(|| self.random.random::<u32>() as usize)
    }

    fn walk(&mut self) -> [[u8; 4]; 2] {
        let reach = SPEED * self.rules.tick.as_secs_f32();
        for axis in &mut self.position {
            *axis = (*axis + self.random.random_range(-reach..=reach)).clamp(0.0, SIDE);
        }
        self.position.map(f32::to_le_bytes)
    }

    fn travel(&mut self, choice: usize) {
        let regions = self.rules.regions as usize;
        if regions > 1 {
            self.region = ((self.region as usize + 1 + choice % (regions - 1)) % regions) as Group;
            self.eaten.retain(|_, regrowth| regrowth.own);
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
        if let Some(choice) = self.chance(MOVES_EVERY) {
            self.travel(choice);
        }
        player.stay_in(self.region, Some(b"bot"), meter);
        player.publish(self.walk().as_flattened(), POSITION_BYTES, self.rules.tick, meter);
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
