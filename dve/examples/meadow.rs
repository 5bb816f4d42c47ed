//! Joins a world, walks about and watches the others.
use palmier::{Event, Protocol, World};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut builder = World::named("meadow"); // without an address, this peer founds the world
    if let Some(address) = std::env::args().nth(1) {
        builder = builder.bootstrap(address.parse()?);
    }
    let world = builder.start()?;
    let players = Protocol::<String>::new("player"); // the state is any serde type
    let me = world.spawn(&players, "Ada", &"hello".into()).sees(200.0).at([0.0, 0.0])?;
    loop {
        let seconds = world.now().as_micros() as f64 / 1e6;
        world.move_to(me, [10.0 * seconds.sin(), 0.0])?;
        while let Some(event) = world.poll() {
            if let Event::Entered { seen, .. } = event {
                println!("{:?} says {:?}", seen.name, players.state(&seen));
            }
        }
        for player in world.visible(me) {
            println!("{:?} is at {:.1?}", player.name, player.position);
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}
