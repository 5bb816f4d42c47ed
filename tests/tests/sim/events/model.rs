//! Random zones, constraints and areas, against brute force.

use std::collections::BTreeSet;

use palmier::{Condition, Entity, Field, Interest, Listener, Settings, Shape, Topic};
use palmier_overlay::Random;
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use serde::{Deserialize, Serialize};

use super::{BORDER, SECOND};
use crate::{
    objects::for_seeds,
    town::{PROFILES, Town},
};

const PEERS: usize = 24;
const ZONES: [&str; 9] = ["a", "a/b", "a/b/c", "a/bc", "a/d", "ab", "e", "e/b", "e/b/a"];
const WORDS: [&str; 3] = ["elf", "orc", "troll"];
const TOPICS: [&str; 2] = ["hit", "shout"];

#[derive(Serialize, Deserialize)]
struct Data {
    number: u32,
    force: i8,
    heat: f32,
    by: (String, bool),
}

type Judge = Box<dyn Fn(&Data) -> bool>;

/// One condition, as the library takes it and as plain code.
fn condition(random: &mut Random, depth: u32) -> (Condition, Judge) {
    let (bound, word) = (random.random_range(-3..4i8), *WORDS.choose(random).unwrap());
    let (force, heat, half) = (Field::new("force"), Field::new("heat"), f64::from(bound) / 2.0);
    match random.random_range(if depth == 0 { 3..11 } else { 0..6 }) {
        kind @ 0..2 => {
            let [(a, first), (b, second)] = [(); 2].map(|()| condition(random, depth - 1));
            match kind {
                0 => (a.and(b), Box::new(move |it| first(it) && second(it))),
                _ => (a.or(b), Box::new(move |it| first(it) || second(it))),
            }
        }
        2 => {
            let (inner, judge) = condition(random, depth - 1);
            (!inner, Box::new(move |it| !judge(it)))
        }
        3 => (force.among([bound, -bound]), Box::new(move |it| it.force.abs() == bound.abs())),
        4 => (Field::new("by.0").is(word), Box::new(move |it| it.by.0 == word)),
        5 => (force.above(half), Box::new(move |it| f64::from(it.force) > half)),
        6 => (heat.at_most(bound), Box::new(move |it| it.heat <= f32::from(bound))),
        7 => (heat.at_least(half), Box::new(move |it| f64::from(it.heat) >= half)),
        8 => (Field::new("by.0").below(word), Box::new(move |it| it.by.0.as_str() < word)),
        9 => (Field::new("by.1").is(true), Box::new(|it| it.by.1)),
        _ => (Field::new("absent").is(1).or(force.below("text")), Box::new(|_| false)),
    }
}

struct Body {
    peer: usize,
    entity: Entity,
    zones: BTreeSet<&'static str>,
    at: [f64; 3],
    /// A sphere of the first reach, or a box of all three.
    reach: ([f64; 3], bool),
}

impl Body {
    fn is_in(&self, zone: &str) -> bool {
        self.zones.iter().any(|own| format!("{own}/").starts_with(&format!("{zone}/")))
    }

    /// How far its interest is from the box between two corners.
    fn gap(&self, a: [f64; 3], b: [f64; 3]) -> f64 {
        let (reach, round) = self.reach;
        let apart = |axis: usize| {
            let off = (self.at[axis] - (a[axis] + b[axis]) / 2.0).abs();
            (off - (a[axis] - b[axis]).abs() / 2.0 - if round { 0.0 } else { reach[axis] }).max(0.0)
        };
        apart(0).hypot(apart(1)).hypot(apart(2)) - if round { reach[0] } else { 0.0 }
    }

    fn meets(&self, shape: &Shape) -> bool {
        match *shape {
            Shape::Point(at) => self.gap(at, at) <= 0.0,
            Shape::Sphere(at, radius) => self.gap(at, at) <= radius,
            Shape::Cuboid(a, b) => self.gap(a, b) <= 0.0,
            Shape::Segment(a, b) => {
                // The distance to a convex body is convex along a line.
                let gap = |share: f64| {
                    let at = [0, 1, 2].map(|axis| a[axis] + (b[axis] - a[axis]) * share);
                    self.gap(at, at)
                };
                let narrow = |(low, high): (f64, f64), _| {
                    let (left, right) = (low + (high - low) / 3.0, high - (high - low) / 3.0);
                    if gap(left) <= gap(right) { (low, right) } else { (left, high) }
                };
                let (low, high) = (0..80).fold((0.0, 1.0), narrow);
                gap(low).min(gap(high)) <= 1e-6
            }
            _ => unreachable!(),
        }
    }
}

struct Subscription {
    body: usize,
    listener: Listener,
    topic: &'static str,
    judge: Judge,
    expected: Vec<u32>,
}

/// Mostly around a corner where districts meet, and sometimes far from it.
fn place(random: &mut Random) -> [f64; 3] {
    let spread = *[150.0, 150.0, 150.0, 5000.0].choose(random).unwrap();
    [BORDER, BORDER, 0.0].map(|middle| middle + random.random_range(-spread..spread))
}

fn length(random: &mut Random) -> f64 {
    *[20.0, 100.0, 100.0, 200.0, 6000.0].choose(random).unwrap() * random.random_range(0.5..1.0)
}

fn shape(random: &mut Random) -> Shape {
    match random.random_range(0..4) {
        0 => Shape::point(place(random)),
        1 => Shape::segment(place(random), place(random)),
        2 => Shape::sphere(place(random), length(random)),
        _ => Shape::cuboid(place(random), place(random)),
    }
}

fn play(seed: u64) {
    let (random, mut settings) =
        (&mut Random::seed_from_u64(seed), Settings::new(PROFILES[seed as usize % 3]));
    settings.set("cell-listeners", ["4", "128"][seed as usize % 2]).unwrap();
    settings.set("fan-out", "3").unwrap();
    let mut town = Town::with(settings, PEERS, seed);
    let mut bodies: Vec<_> = (0..PEERS * 3 / 2)
        .map(|index| {
            let (peer, at, round) = (index % PEERS, place(random), random.random());
            let reach = [(); 3].map(|()| length(random));
            let interest = if round { Interest::sphere(reach[0]) } else { Interest::cuboid(reach) };
            let entity = town.worlds[peer].watch(interest.nearest(0), at).unwrap();
            Body { peer, entity, zones: BTreeSet::new(), at, reach: (reach, round) }
        })
        .collect();
    let (mut subscriptions, mut ended, mut number) = (Vec::<Subscription>::new(), Vec::new(), 0);
    for _ in 0..5 {
        for _ in 0..60 {
            let (index, zone) =
                (random.random_range(0..bodies.len()), *ZONES.choose(random).unwrap());
            let Body { peer, entity, zones, .. } = &mut bodies[index];
            let (world, old) = (&town.worlds[*peer], zones.first().copied());
            match (random.random_range(0..8), old) {
                (0, Some(old)) => _ = (world.leave_zone(*entity, old).unwrap(), zones.remove(old)),
                (1, Some(old)) => {
                    world.change_zone(*entity, old, zone).unwrap();
                    _ = (zones.remove(old), zones.insert(zone));
                }
                (0..4, _) => _ = (world.join_zone(*entity, zone).unwrap(), zones.insert(zone)),
                (4, _) if !subscriptions.is_empty() => {
                    let subscription =
                        subscriptions.swap_remove(random.random_range(0..subscriptions.len()));
                    town.worlds[bodies[subscription.body].peer].unlisten(subscription.listener);
                    ended.push(subscription);
                }
                _ => {
                    let (topic, (when, judge)) =
                        (*TOPICS.choose(random).unwrap(), condition(random, 3));
                    let listener = world
                        .listen(*entity, &Topic::<Data>::new(topic))
                        .when(when)
                        .start()
                        .unwrap();
                    subscriptions.push(Subscription {
                        body: index,
                        listener,
                        topic,
                        judge,
                        expected: Vec::new(),
                    });
                }
            }
        }
        // At once, while no other peer can have heard of those changes.
        for _ in 0..40 {
            number += 1;
            let by = (WORDS.choose(random).unwrap().to_string(), random.random());
            let heat = f32::from(random.random_range(-8..8i8)) / 4.0;
            let data = Data { number, force: random.random_range(-3..4), heat, by };
            let (raiser, topic) = (bodies.choose(random).unwrap(), *TOPICS.choose(random).unwrap());
            let mut raise = town.worlds[raiser.peer].raise(&Topic::new(topic), &data);
            let mut zones = Vec::new();
            if random.random() {
                raise = raise.by(raiser.entity);
                zones.extend(raiser.zones.iter().copied());
            }
            if random.random_ratio(1, 4) {
                zones.push(*ZONES.choose(random).unwrap());
                raise = raise.zone(zones[zones.len() - 1]);
            }
            let area: Vec<_> = (1..random.random_range(0..4)).map(|_| shape(random)).collect();
            if zones.is_empty() && area.is_empty() {
                raise = raise.everywhere();
            }
            area.iter().fold(raise, |raise, &shape| raise.area(shape)).send().unwrap();
            for subscription in subscriptions
                .iter_mut()
                .filter(|subscription| subscription.topic == topic && (subscription.judge)(&data))
            {
                let body = &bodies[subscription.body];
                let zoned = zones.is_empty() || zones.iter().any(|zone| body.is_in(zone));
                let touched = area.is_empty() || area.iter().any(|shape| body.meets(shape));
                subscription.expected.extend((zoned && touched).then_some(number));
            }
        }
        town.pass(8 * SECOND);
    }
    let mut deliveries = 0;
    for Subscription { body, listener, topic, expected, .. } in
        subscriptions.into_iter().chain(ended)
    {
        let read = |event| Topic::<Data>::new(topic).read(event).unwrap().number;
        let mut heard: Vec<_> =
            town.heard(bodies[body].peer, listener).map(|it| read(it)).collect();
        heard.sort_unstable();
        assert_eq!(heard, expected, "seed {seed}, body {body}");
        deliveries += heard.len();
    }
    assert!(deliveries > 200, "{deliveries}");
    assert!(town.worlds.iter().all(|world| world.counters().malformed == 0));
}

#[test]
fn deliveries_equal_those_of_a_brute_force_model() {
    for_seeds(6, play);
}

#[test]
fn a_forwarder_hears_what_passes_it_just_after_it_has_begun_to_listen() {
    [102, 117].into_iter().for_each(play);
}
