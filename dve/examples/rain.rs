//! A rain cloud drifts over players who come and go. It is sent once, and outlives the one who called
//! it up. It runs in the simulator.

use std::{collections::BTreeMap, error::Error, time::Duration};

use palmier::{
    Event, Formula, Protocol, Settings, Shape, Topic, World,
    sim::{Delays, Peer, Simulation},
};
use serde::{Deserialize, Serialize};

/// The cloud is at `x` in the step `since`, and drifts east by `wind` metres a step.
#[derive(Serialize, Deserialize)]
struct Cloud {
    x: f64,
    since: u64,
    wind: f64,
}

impl Cloud {
    fn x_at(&self, step: u64) -> f64 {
        self.x + self.wind * step.saturating_sub(self.since) as f64
    }
}

struct Game {
    sim: Simulation,
    rain: Topic<()>,
    drift: Formula<Cloud>,
    players: BTreeMap<&'static str, (Peer, World)>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let rain = Topic::new("rain");
    let drift = Formula::new("drift", &rain, |cloud: &Cloud, step| {
        (vec![Shape::sphere([cloud.x_at(step), 0.0], 15.0)], ())
    });
    let sim = Simulation::new(1, Delays::uniform());
    let mut game = Game { sim, rain, drift, players: BTreeMap::new() };
    for (name, x) in [("Ada", 0), ("Bo", 100), ("Cy", 400)] {
        game.arrive(name, x)?;
    }
    game.play(5);

    println!("Ada calls up the rain");
    let cloud = Cloud { x: 0.0, since: 0, wind: 10.0 };
    let (course, _) =
        game.players["Ada"].1.launch(&game.drift, &cloud).every(Duration::from_secs(1))?;
    game.play(4);
    println!("She has the wind turn at step 24, and the rain end before step 37");
    let turned = Cloud { x: cloud.x_at(24), since: 24, wind: -10.0 };
    game.players["Ada"].1.amend_course(&game.drift, course, Some(24), &turned)?;
    game.players["Ada"].1.end_course(course, Some(37))?;
    game.play(2);
    game.leave("Ada");
    game.arrive("Di", 200)?;
    game.play(20);
    game.leave("Bo");
    game.arrive("Ed", 120)?;
    game.play(16);
    Ok(())
}

impl Game {
    fn arrive(&mut self, name: &'static str, x: i32) -> Result<(), palmier::Error> {
        println!("{name} arrives at {x} m");
        let others: Vec<_> = self.players.values().map(|(peer, _)| *peer).collect();
        let (peer, world) = self.sim.start(&Settings::default(), &others);
        world.add_formula(&self.drift)?;
        let me = world.spawn(&Protocol::new("player"), name, &()).sees(1.0).at([x, 0])?;
        world.listen(me, &self.rain).start()?;
        self.players.insert(name, (peer, world));
        Ok(())
    }

    fn leave(&mut self, name: &str) {
        println!("{name} leaves");
        self.players.remove(name).inspect(|(_, world)| world.leave());
    }

    /// Lets simulated seconds pass, and says who gets wet.
    fn play(&mut self, seconds: u64) {
        let end = self.sim.now() + Duration::from_secs(seconds);
        while self.sim.step(end).is_some() {
            for (name, (_, world)) in &self.players {
                while let Some(event) = world.poll() {
                    match event {
                        Event::Heard { occurrence, .. } => {
                            occurrence
                                .step
                                .inspect(|(_, step)| println!("  step {step}: {name} gets wet"));
                        }

                        Event::Done { result: Err(error), .. } => println!("{name} fails: {error}"),
                        _ => {}
                    }
                }
            }
        }
    }
}
