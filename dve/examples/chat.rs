//! A chat room. Start one without an address, and the others with `127.0.0.1:4000`.

use std::{error::Error, io, sync::Arc, thread};

use futures::executor::block_on_stream;
use palmier::{Delivery, Event, World};

const ROOM: &str = "lobby";

fn main() -> Result<(), Box<dyn Error>> {
    let mut builder = World::named("chat");
    if let Some(address) = std::env::args().nth(1) {
        builder = builder.bootstrap(address.parse()?);
    }
    let world = Arc::new(builder.start()?);
    world.subscribe(ROOM)?;

    let speaker = world.clone();
    thread::spawn(move || {
        for line in io::stdin().lines().map_while(Result::ok) {
            if let Err(error) = speaker.publish(ROOM, line, Delivery::Reliable) {
                eprintln!("not sent: {error}");
            }
        }
        speaker.leave();
    });

    for event in block_on_stream(&*world) {
        match event {
            Event::Joined => println!(
                "You are {:.6}. Type to talk, and Ctrl-D to leave.",
                world.id().to_string()
            ),
            // `{:?}` keeps what a stranger has typed from steering this terminal.
            Event::Message { from, data, .. } => {
                println!("{:.6}: {:?}", from.to_string(), String::from_utf8_lossy(&data))
            }
            Event::Waiting { reason, .. } => eprintln!("{reason}"),
            Event::Refused { reason, .. } => return Err(reason.into()),
            _ => {}
        }
    }
    Ok(())
}
