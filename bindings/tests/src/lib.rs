//! What the programs that cross languages have in common.

use std::{env, error::Error, thread, time::Duration};

use palmier::{Builder, Event, Protocol, World};
use serde::{Deserialize, Serialize};

/// Whatever ends one of these programs.
pub type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// The entities that the benchmark's observer sees.
pub const CROWD: usize = 1000;
/// At 60 Hz.
pub const FRAME: Duration = Duration::from_micros(16_667);

/// The state of one of the crowd.
#[derive(Serialize, Deserialize)]
pub struct Walker {
    health: u32,
    animation: u32,
}

impl Walker {
    /// What each starts with.
    pub const FRESH: Self = Self { health: 100, animation: 0 };

    /// Their kind of entity.
    pub fn protocol() -> Protocol<Self> {
        Protocol::new("walker")
    }
}

/// Joins through the address that is the program's first argument.
pub fn join(world: &str) -> Result<World> {
    let address = env::args().nth(1).ok_or("give the address of a peer")?;
    Ok(World::named(world).bootstrap(address.parse()?).start()?)
}

/// Founds a world on loopback, and returns it with its invitation.
pub fn found(builder: Builder) -> Result<(World, String)> {
    let world = builder.listen("127.0.0.1:0".parse()?).start()?;
    while world.poll() != Some(Event::Joined) {
        thread::sleep(FRAME);
    }
    let invitation = world.invitation().ok_or("the founder has no invitation")?;
    Ok((world, invitation.to_string()))
}
