//! A simulated world under attack, and the memory of the process that holds all its peers.
//!
//! One rogue sends a hundred a second each of updates, reliable messages, events, lookups, writes
//! and new groups. Another sends forged messages, and random ones of up to 100 KB.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use palmier::{
    Delivery, Event, Id, Settings, Shape, Topic, World,
    sim::{Delays, Simulation},
};
use palmier_overlay::{Class, Parcel, Random};
use palmier_proto::events::{self as wire, message::Body};
use rand::{RngExt, SeedableRng};

const HONEST: usize = 10;
const GROUP: &str = "square";
const TICK: Duration = Duration::from_millis(100);
/// The ticks between two lines, and the lines. The longest that a peer remembers is 10 minutes.
const LINE: u64 = 1200;
const LINES: u64 = 8;

fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too, and without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let (mut sim, settings) = (Simulation::new(1, Delays::uniform()), Settings::default());
    let (founder, first) = sim.start(&settings, &[]);
    let mut worlds = vec![first];
    worlds.extend((1..HONEST).map(|_| sim.start(&settings, &[founder]).1));
    worlds.iter().try_for_each(|world| world.subscribe(GROUP).map(drop))?;
    // As guests they own no keys, so nobody depends on them.
    let mut guest = settings.clone();
    guest.set("guest", "true")?;
    worlds.extend([(); 2].map(|()| sim.start(&guest, &[founder]).1));
    let (honest, [flooder, forger]) = worlds.split_last_chunk().context("no rogues")?;
    (0..100).for_each(|_| _ = tick(&mut sim, &worlds));

    println!("seconds  memory, MiB  honest updates delivered  shunned  refused");
    let random = &mut Random::seed_from_u64(1);
    for line in 1..=LINES {
        let mut delivered = 0;
        for _ in 0..LINE {
            honest.iter().try_for_each(|it| it.publish(GROUP, "honest", Delivery::Ordinary))?;
            flood(flooder, random);
            forge(forger, honest[random.random_range(0..HONEST)].id(), random);
            delivered += tick(&mut sim, &worlds);
        }
        let share = 100.0 * delivered as f64 / (LINE as f64 * (HONEST * (HONEST - 1)) as f64);
        let counters = || honest.iter().map(World::counters);
        let shunned: u64 = counters().map(|it| it.shunned).sum();
        let refused: u64 = counters().map(|it| it.dropped + it.malformed).sum();
        let seconds = line * LINE / 10;
        println!("{seconds:7}  {:11}  {share:23.2}%  {shunned:7}  {refused:7}", resident_mib()?);
    }
    Ok(())
}

/// Returns how many honest updates have arrived.
fn tick(sim: &mut Simulation, worlds: &[World]) -> usize {
    let end = sim.now() + TICK;
    while sim.step(end).is_some() {}
    let events = worlds.iter().flat_map(|world| std::iter::from_fn(|| world.poll()));
    events.filter(|it| matches!(it, Event::Message { data, .. } if *data == "honest")).count()
}

/// Whatever its own peer refuses as too much is simply not sent.
fn flood(world: &World, random: &mut Random) {
    let (filler, noise) = ("x".repeat(1000), Topic::new("noise"));
    for _ in 0..10 {
        let (name, at) = (random.random::<u64>().to_string(), random.random_range(0..100_000));
        _ = world.publish(GROUP, filler.clone(), Delivery::Ordinary);
        _ = world.publish(GROUP, filler.clone(), Delivery::Reliable);
        _ = world.route(random.random::<u128>().into(), filler.clone());
        _ = world.put("heap", &(at % 1000).to_string(), filler.clone(), None);
        _ = world.raise(&noise, &filler).area(Shape::point([at, 0])).send();
        _ = world.publish(&name, filler.clone(), Delivery::Ordinary);
    }
}

fn forge(world: &World, victim: Id, random: &mut Random) {
    let size = [10, 1000, 100_000][random.random_range(0..3)];
    let garbage: Vec<u8> = (0..size).map(|_| random.random()).collect();
    let protocol = random.random_range(0..6);
    world.with_overlay(|overlay| {
        let time = overlay.clock().as_micros();
        let text = wire::Raised { time, topic: "noise".into(), ..Default::default() };
        let (text, author) = (prost::Message::encode_to_vec(&text).into(), vec![7; 32].into());
        let signed = wire::Signed { text, author, signature: vec![0; 64].into() };
        let forged = wire::Message { body: Some(Body::Raised(signed)) };
        _ = overlay.route_to(victim, 5, &forged, Class::Reliable);
        for host in overlay.hosts().collect::<Vec<_>>() {
            overlay.send(host, &Parcel::encoded(protocol, &garbage), Class::Reliable);
        }
    });
}

fn resident_mib() -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status").context("this needs Linux")?;
    let field = status.split_once("VmRSS:").and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(field.context("the process has no resident size")?.parse::<u64>()? >> 10)
}
