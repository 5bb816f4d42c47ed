//! Tests a game in the simulator: players on a ring road must each see their two neighbours, even
//! while packets are lost, and must lose sight of one who crashes. Give a number of players to try more.

use std::{error::Error, f64::consts::TAU, time::Duration};

use palmier::{
    Entity, Protocol, Settings, World,
    sim::{Delays, Faults, Simulation},
};

const FRAME: Duration = Duration::from_millis(100);
const SPACING: f64 = 20.0;

/// The game, which does not know whether its `World` is real.
struct Runner {
    world: World,
    me: Entity,
    /// The length of the road, and how far along it this player started.
    road: f64,
    start: f64,
}

impl Runner {
    fn frame(&self) -> Result<(), palmier::Error> {
        let run = 3.0 * self.world.clock().as_micros() as f64 / 1e6;
        let (sin, cos) = (TAU * (self.start + run) / self.road).sin_cos();
        while self.world.poll().is_some() {}
        self.world.move_to(self.me, [cos, sin].map(|share| share * self.road / TAU))
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let count: usize = std::env::args().nth(1).map_or(Ok(50), |count| count.parse())?.max(8);
    let (mut sim, settings) = (Simulation::new(1, Delays::uniform()), Settings::default());
    let (mut peers, mut runners) = (Vec::new(), Vec::new());
    for index in 0..count {
        let (peer, world) = sim.start(&settings, &peers[..index.min(1)]);
        let me =
            world.spawn(&Protocol::new("runner"), "runner", &()).sees(1.5 * SPACING).at([0, 0])?;
        peers.push(peer);
        runners.push(Runner {
            world,
            me,
            road: count as f64 * SPACING,
            start: index as f64 * SPACING,
        });
    }
    sim.set_faults(Faults { loss: 0.02, ..Faults::default() });
    assert_eq!(play(&mut sim, &runners)?, vec![2; count]);

    sim.crash(peers[0]);
    let lonely = play(&mut sim, &runners[1..])?.into_iter().filter(|&seen| seen == 1).count();
    assert_eq!(lonely, 2);
    println!("{count} players saw what they should");
    Ok(())
}

/// Plays for half a minute, and returns how many others each player then sees.
fn play(sim: &mut Simulation, runners: &[Runner]) -> Result<Vec<usize>, palmier::Error> {
    for _ in 0..300 {
        runners.iter().try_for_each(Runner::frame)?;
        let end = sim.now() + FRAME;
        while sim.step(end).is_some() {}
    }
    Ok(runners.iter().map(|runner| runner.world.visible(runner.me).len()).collect())
}
