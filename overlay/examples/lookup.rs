//! The ring alone: a hundred simulated peers, and the way of a message to the owner of a key.

use std::{error::Error, time::Duration};

use palmier_overlay::{
    Application, Class, Config, Forwarding, Id, Malformed, Overlay, Routed,
    sim::{Delays, Simulator},
};

struct Witness;

impl Application for Witness {
    fn on_forward(&mut self, overlay: &mut Overlay, _: &Routed) -> Result<Forwarding, Malformed> {
        println!("passes  {}", overlay.id());
        Ok(Forwarding::Forward)
    }

    fn on_deliver(&mut self, overlay: &mut Overlay, message: Routed) -> Result<(), Malformed> {
        println!("ends at {} after {} hops", overlay.id(), message.hops);
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut sim = Simulator::new(1, Delays::uniform());
    let (founder, first) = sim.spawn(Config::default(), &[], Witness);
    let _others: Vec<_> =
        (1..100).map(|_| sim.spawn(Config::default(), &[founder], Witness)).collect();
    wait(&mut sim);

    let key = Id::hash(b"treasure");
    println!("key     {key}");
    first.with(|_, overlay| overlay.route(key, 0, &String::from("hello"), Class::Reliable))?;
    wait(&mut sim);
    Ok(())
}

/// Lets half a simulated minute pass.
fn wait(sim: &mut Simulator<Witness>) {
    let end = sim.now() + Duration::from_secs(30);
    while sim.step(end).is_some() {}
}
