//! What the common operations cost in CPU, summed over all peers that take part.
//!
//! The worlds are simulated, so a figure includes the simulator's work and the upkeep that falls
//! into the operation's simulated time, and no system call or encryption.

#![allow(clippy::unwrap_used, missing_docs, reason = "a benchmark stops at its first failure")]

use std::{collections::BTreeMap, hint::black_box, time::Duration};

use criterion::{Criterion, criterion_group, criterion_main};
use palmier::{
    Bytes, Delivery, Event, Id, Interest, Profile, Protocol, Settings, World,
    sim::{Delays, Peer, Simulation},
};
use palmier_proto::{compact, scribe::Update};

const PEERS: usize = 100;
const WALKERS: usize = 100;
const GROUP: &str = "group";
const POSITION: Bytes = Bytes::from_static(&[7; 20]);
/// Short, so that little upkeep falls into an operation.
const DELAY: Duration = Duration::from_micros(100);
/// The simulated time in which rings and trees settle, and in which any operation must end.
const AMPLE: Duration = Duration::from_secs(60);

/// A settled world, in which the first peers are members of one group.
struct Town {
    simulation: Simulation,
    worlds: BTreeMap<Peer, World>,
    actor: Peer,
}

impl Town {
    fn new(members: usize) -> Self {
        let settings = Settings::new(Profile::Fast);
        let mut simulation = Simulation::new(1, Delays::fixed(DELAY));
        let (actor, founder) = simulation.start(&settings, &[]);
        let mut town = Self { simulation, worlds: [(actor, founder)].into(), actor };
        town.until(1, |event| matches!(event, Event::Joined));
        for _ in 1..PEERS {
            town.worlds.extend([town.simulation.start(&settings, &[actor])]);
            town.until(1, |event| matches!(event, Event::Joined));
        }
        town.worlds.values().take(members).for_each(|world| _ = world.subscribe(GROUP).unwrap());
        town.until(members, is_done);
        let end = town.simulation.now() + AMPLE;
        while let Some(peer) = town.simulation.step(end) {
            while town.worlds[&peer].poll().is_some() {}
        }
        town
    }

    fn actor(&self) -> &World {
        &self.worlds[&self.actor]
    }

    /// Runs until `count` events of a kind have happened.
    fn until(&mut self, count: usize, is_awaited: impl Fn(&Event) -> bool) {
        let (end, mut seen) = (self.simulation.now() + AMPLE, 0);
        while seen < count {
            let world = &self.worlds[&self.simulation.step(end).unwrap()];
            seen += std::iter::from_fn(|| world.poll()).filter(&is_awaited).count();
        }
    }
}

fn is_done(event: &Event) -> bool {
    matches!(event, Event::Done { result: Ok(_), .. })
}

fn updates(criterion: &mut Criterion) {
    for (name, members, delivery) in [
        ("update through a mesh of 10", 10, Delivery::Ordinary),
        ("update through a tree of 100", 100, Delivery::Ordinary),
        ("reliable message to a group of 10", 10, Delivery::Reliable),
    ] {
        let mut town = Town::new(members);
        criterion.bench_function(name, |bencher| {
            bencher.iter(|| {
                town.actor().publish(GROUP, POSITION, delivery).unwrap();
                town.until(members - 1, |event| matches!(event, Event::Message { .. }));
            });
        });
    }
}

fn requests(criterion: &mut Criterion) {
    let (mut town, mut serial) = (Town::new(10), 0u64);
    criterion.bench_function("lookup among 100 peers", |bencher| {
        bencher.iter(|| {
            serial += 1;
            town.actor().route(Id::hash(&serial.to_le_bytes()), POSITION).unwrap();
            town.until(1, is_done);
        });
    });
    criterion.bench_function("object write in a group of 10", |bencher| {
        bencher.iter(|| {
            town.actor().put(GROUP, "door", POSITION, None).unwrap();
            town.until(1, is_done);
        });
    });
}

/// Entities that walk and turn near an observer, in frames of 33 ms. It also prints their bytes.
fn entities(criterion: &mut Criterion) {
    let (settings, walkers) = (Settings::default(), Protocol::<()>::new("walker"));
    let mut simulation = Simulation::new(1, Delays::fixed(Duration::from_millis(40)));
    let (first, owner) = simulation.start(&settings, &[]);
    let (_, observer) = simulation.start(&settings, &[first]);
    observer.add_protocol(&walkers).unwrap();
    let eye = observer.watch(Interest::sphere(50.0), [0.0, 0.0]).unwrap();
    let spawn = |name: usize| owner.spawn(&walkers, &name.to_string(), &()).at([0.0, 0.0]).unwrap();
    let all = Vec::from_iter((0..WALKERS).map(spawn));
    let mut frame = || {
        let seconds = simulation.now().as_micros() as f64 / 1e6;
        for (index, &entity) in all.iter().enumerate() {
            // Round a circle of 2 m at 5 m/s, looking to and fro.
            let angle = 2.5 * seconds + index as f64;
            let (sin, cos) = (angle.sin() / 2.0).sin_cos();
            owner.move_to(entity, [2.0 * angle.cos(), 2.0 * angle.sin()]).unwrap();
            owner.turn_to(entity, [0.0, 0.0, sin, cos]).unwrap();
        }
        let end = simulation.now() + Duration::from_millis(33);
        while simulation.step(end).is_some() {}
        let events = std::iter::from_fn(|| observer.poll());
        events.filter(|event| matches!(event, Event::Moved { .. })).count()
    };
    let received = || observer.links().iter().map(|link| link.bytes_in).sum::<u64>();
    (0..300).for_each(|_| _ = frame());
    let (before, updates) = (received(), (0..300).map(|_| frame()).sum::<usize>());
    let bytes = (received() - before) as f64 / updates as f64;
    println!("update of a moving entity: {bytes:.1} bytes, with its share of all else on the link");
    criterion.bench_function("frame of 100 moving entities", |bencher| bencher.iter(&mut frame));
    criterion.bench_function("visible with 100 moving entities", |bencher| {
        bencher.iter(|| observer.visible(eye));
    });
}

fn codec(criterion: &mut Criterion) {
    let update = Update { sequence: 1000, slot: 1, hops: 1, data: POSITION, ..Update::default() };
    let encoded = Bytes::from(compact::encode(1, &update));
    criterion.bench_function("encode an update", |bencher| {
        bencher.iter(|| compact::encode(1, black_box(&update)));
    });
    criterion.bench_function("decode an update", |bencher| {
        bencher.iter(|| compact::decode(black_box(encoded.clone())).unwrap());
    });
}

criterion_group!(benches, updates, requests, entities, codec);
criterion_main!(benches);
