//! An always-on host with no player. It keeps a world and its objects in a folder, gives players an
//! address to join by, and applies the game's rules.

use std::error::Error;

use futures::executor::block_on_stream;
use palmier::{Act, Event, World};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let usage = "give the world's name and a folder, as in: host gems ./gems-data";
    let (name, folder) = arguments.next().zip(arguments.next()).ok_or(usage)?;
    // Any peer may be a root, so the players need the same rule.
    let rule = |act: &Act| match act {
        Act::Message { data, .. } => data.len() <= 500,
        _ => true,
    };
    let world = World::named(&name).data_dir(folder).keep_all().vet(rule).start()?;
    for event in block_on_stream(&world) {
        match event {
            Event::Joined => world.addresses().iter().for_each(|it| println!("Join at {it}")),
            Event::Refused { reason, .. } => return Err(reason.into()),
            _ => {}
        }
    }
    Ok(())
}
