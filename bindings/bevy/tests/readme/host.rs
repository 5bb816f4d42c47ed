//! A game without Bevy for the README's program to meet. It prints its address and whom it sees,
//! and ends with its input.

use std::{error::Error, io, thread, time::Duration};

use bevy_palmier::palmier::{Event, Protocol, World};

fn main() -> Result<(), Box<dyn Error>> {
    let world = World::named("meadow").listen("127.0.0.1:0".parse()?).start()?;
    let players = Protocol::<String>::new("player");
    world.spawn(&players, "Host", &"welcome".into()).sees(200.0).at([0.0, 0.0])?;
    let input = thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    while !input.is_finished() {
        match world.poll() {
            Some(Event::Joined) => println!("{}", world.invitation().ok_or("no invitation")?),
            Some(Event::Entered { seen, .. } | Event::Changed { seen, .. }) => {
                println!("{:?} says {:?}", seen.name, players.state(&seen));
            }
            Some(_) => {}
            None => thread::sleep(Duration::from_millis(10)),
        }
    }
    Ok(())
}
