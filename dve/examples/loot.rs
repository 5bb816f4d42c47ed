//! Five players grab for one sword, and exactly one gets it. It runs in the simulator.

use std::time::Duration;

use palmier::{
    Event, Protocol, Settings,
    sim::{Delays, Simulation},
};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (mut sim, settings) = (Simulation::new(1, Delays::uniform()), Settings::default());
    let (people, loot) = (Protocol::new("player"), Protocol::<String>::new("loot"));

    let (founder, dungeon) = sim.start(&settings, &[]);
    dungeon.place(&loot, "crypt", "chest 1", &"a sword".into()).at([2, 3])?;
    let mut players = Vec::new();
    for (x, name) in (0..).zip(["Ada", "Bo", "Cy", "Di", "Ed"]) {
        let (_, world) = sim.start(&settings, &[founder]);
        world.add_protocol(&loot)?;
        let me = world.spawn(&people, name, &()).sees(20.0).at([x, 0])?;
        players.push((name, world, me));
    }
    wait(&mut sim);

    for (name, world, me) in &players {
        for seen in world.visible(*me) {
            if let (Some(object), Some(what)) = (&seen.object, loot.state(&seen)) {
                println!("{name} reaches for {what}");
                // Of all deletes that expect this version, one succeeds.
                world.delete(&object.group, &object.name, Some(object.version))?;
            }
        }
    }
    wait(&mut sim);

    for (name, world, _) in &players {
        while let Some(event) = world.poll() {
            match event {
                Event::Done { result: Ok(_), .. } => println!("{name} has it"),
                Event::Done { result: Err(error), .. } => println!("{name} is too late: {error}"),
                _ => {}
            }
        }
    }
    Ok(())
}

/// Lets ten simulated seconds pass.
fn wait(sim: &mut Simulation) {
    let end = sim.now() + Duration::from_secs(10);
    while sim.step(end).is_some() {}
}
