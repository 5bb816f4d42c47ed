//! Abrams' stadium: 10,000 spectators in tier one, and the nearest 100 in tier three.
//!
//! A frame is the observer's move, its events, the drawing of what it sees, and 1/60 s of the whole
//! simulated world, with the owners and the roots of cells. So the same world is also timed without
//! the observer. The difference is all that the observer costs, on its own peer and on the others.

#![allow(clippy::unwrap_used, missing_docs, reason = "a benchmark stops at its first failure")]
#![allow(clippy::disallowed_methods, reason = "a benchmark reads the real clock")]

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use criterion::{Criterion, criterion_group, criterion_main};
use palmier::{
    Entity, Interest, Protocol, Settings, World,
    sim::{Delays, Simulation},
};

const OWNERS: usize = 20;
/// The seats are a square with this many to a side, a metre apart.
const ROWS: usize = 100;
const NEAREST: usize = 100;
const FRAME: Duration = Duration::from_nanos(1_000_000_000 / 60);
/// A spectator is moved every this many frames. It sways half a metre about its seat.
const TURNS: usize = 6;

struct Stadium {
    simulation: Simulation,
    /// The observer's is the last.
    worlds: Vec<World>,
    protocol: Protocol<u32>,
    spectators: Vec<Entity>,
    observer: Option<Entity>,
    frames: usize,
}

fn place(seat: usize, seconds: f64) -> [f64; 2] {
    [(seat % ROWS) as f64 + 0.5 * (seconds + seat as f64).sin(), (seat / ROWS) as f64]
}

impl Stadium {
    fn new() -> Self {
        let (mut simulation, settings) =
            (Simulation::new(1, Delays::uniform()), Settings::default());
        let (founder, first) = simulation.start(&settings, &[]);
        let others = (0..OWNERS).map(|_| simulation.start(&settings, &[founder]).1);
        let worlds: Vec<World> = [first].into_iter().chain(others).collect();
        let protocol = Protocol::new("spectator");
        let spawn = |seat: usize| {
            let spawn = worlds[seat % OWNERS].spawn(&protocol, &seat.to_string(), &(seat as u32));
            spawn.at(place(seat, 0.0)).unwrap()
        };
        let spectators = (0..ROWS * ROWS).map(spawn).collect();
        let interest = Interest::sphere(2.0 * ROWS as f64).nearest(NEAREST);
        let observer =
            worlds[OWNERS].spawn(&protocol, "me", &0).interest(interest).at([50.0, 50.0]);
        Self {
            observer: Some(observer.unwrap()),
            simulation,
            worlds,
            protocol,
            spectators,
            frames: 0,
        }
    }

    /// Plays a frame, and returns how long it took and how many spectators were drawn in full.
    fn frame(&mut self) -> (Duration, usize) {
        self.frames += 1;
        let seconds = self.frames as f64 * FRAME.as_secs_f64();
        for seat in (self.frames % TURNS..self.spectators.len()).step_by(TURNS) {
            self.worlds[seat % OWNERS]
                .move_to(self.spectators[seat], place(seat, seconds))
                .unwrap();
        }

        let (start, world) = (Instant::now(), &self.worlds[OWNERS]);
        let (sin, cos) = (seconds / 20.0).sin_cos();
        if let Some(observer) = self.observer {
            world.move_to(observer, [50.0 + 20.0 * sin, 30.0 + 20.0 * cos]).unwrap();
        }
        let end = self.simulation.now() + FRAME;
        while let Some(peer) = self.simulation.step(end) {
            while black_box(self.worlds[peer.index()].poll()).is_some() {}
        }
        let visible = self.observer.map(|observer| world.visible(observer)).unwrap_or_default();
        let drawn = visible.iter().filter_map(|seen| black_box(self.protocol.state(seen))).count();
        (start.elapsed(), drawn)
    }

    /// How many spectators the observer's peer has in tier one.
    fn known(&mut self) -> usize {
        let all = Interest::sphere(2.0 * ROWS as f64).coarse();
        let map = self.worlds[OWNERS].watch(all, [50.0, 50.0]).unwrap();
        // A map in the same place shows what the peer knows, and one frame fetches next to nothing.
        self.frame();
        let known = self.worlds[OWNERS].visible(map).len();
        self.worlds[OWNERS].despawn(map).unwrap();
        known
    }
}

fn stadium(criterion: &mut Criterion) {
    let mut stadium = Stadium::new();
    (0..20 * 60).for_each(|_| _ = stadium.frame());
    assert_eq!(stadium.frame().1, NEAREST);
    assert_eq!(stadium.known(), ROWS * ROWS + 1);
    let mut time = |name, stadium: &mut Stadium| {
        criterion.bench_function(name, |bencher| {
            bencher.iter_custom(|frames| (0..frames).map(|_| stadium.frame().0).sum());
        });
    };
    time("frame in a stadium of 10,000", &mut stadium);
    stadium.worlds[OWNERS].despawn(stadium.observer.take().unwrap()).unwrap();
    (0..30 * 60).for_each(|_| _ = stadium.frame());
    time("the same without its observer", &mut stadium);
}

criterion_group!(benches, stadium);
criterion_main!(benches);
