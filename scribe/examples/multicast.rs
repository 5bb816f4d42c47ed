//! Groups alone: five of fifty simulated peers subscribe, and another publishes to them.

use std::{error::Error, time::Duration};

use palmier_overlay::{
    Config, Id,
    sim::{Delays, Simulator},
};
use palmier_scribe::{Delivery, Event, Scribe};

fn main() -> Result<(), Box<dyn Error>> {
    let (mut sim, news) = (Simulator::new(1, Delays::uniform()), Id::hash(b"news"));
    let (founder, publisher) = sim.spawn(Config::default(), &[], Scribe::default());
    let spawn = |_| sim.spawn(Config::default(), &[founder], Scribe::default()).1;
    let others: Vec<_> = (1..50).map(spawn).collect();
    for member in &others[..5] {
        member.with(|scribe, overlay| scribe.subscribe(overlay, news))?;
    }
    wait(&mut sim);

    publisher.with(|scribe, overlay| {
        scribe.publish(overlay, news, 0, "hello".into(), Delivery::Reliable)
    })?;
    wait(&mut sim);
    for (index, peer) in others.iter().enumerate() {
        while let Some(event) = peer.take(Scribe::poll) {
            if let Event::Message { data, hops, .. } = event {
                println!("peer {index} got {data:?} after {hops} hops");
            }
        }
    }
    Ok(())
}

/// Lets half a simulated minute pass.
fn wait(sim: &mut Simulator<Scribe>) {
    let end = sim.now() + Duration::from_secs(30);
    while sim.step(end).is_some() {}
}
