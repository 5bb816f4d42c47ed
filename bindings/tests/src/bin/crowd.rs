//! Moves the crowd that the `frame` programs watch. It prints its address, and ends with its input.

use std::{io, thread};

use palmier::World;
use palmier_bindings_tests::{CROWD, FRAME, Result, Walker, found};

/// Each walks round a circle of 3 m at 1.5 m/s, and the circles fill a disc of 36 m.
fn position(index: usize, seconds: f64) -> [f64; 3] {
    let (turn, out) = (index as f64 * 2.4, 36.0 * (index as f64 / CROWD as f64).sqrt());
    let step = turn + seconds / 2.0;
    [out * turn.cos() + 3.0 * step.cos(), 0.0, out * turn.sin() + 3.0 * step.sin()]
}

fn main() -> Result {
    let (world, address) = found(World::named("crowd"))?;
    let (protocol, seconds) = (Walker::protocol(), || world.now().as_micros() as f64 / 1e6);
    let spawn = |index| {
        let spawn = world.spawn(&protocol, &format!("walker {index}"), &Walker::FRESH);
        spawn.at(position(index, seconds()))
    };
    let crowd = (0..CROWD).map(spawn).collect::<std::result::Result<Vec<_>, _>>()?;
    println!("{address}");
    let input = thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    while !input.is_finished() {
        for (index, &walker) in crowd.iter().enumerate() {
            world.move_to(walker, position(index, seconds()))?;
        }
        while world.poll().is_some() {}
        thread::sleep(2 * FRAME);
    }
    Ok(())
}
