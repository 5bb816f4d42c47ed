//! The manual's pieces of Rust that are no whole programs, word for word, with what they take for
//! granted. `manual.rs` keeps them equal to their pages.

use std::{error::Error, time::Duration};

use palmier::{
    Act, Delivery, Entity, Event, Field, Formula, Interest, Profile, Settings, Shape, Topic, World,
};
use serde::{Deserialize, Serialize};

use crate::town::Town;

type Done = Result<(), Box<dyn Error>>;

const SECOND: Duration = Duration::from_secs(1);

fn observer(world: &World) -> Entity {
    world.watch(Interest::sphere(20.0), [0, 0]).unwrap()
}

fn heard(town: &Town, peer: usize) -> usize {
    town.count(peer, |event| matches!(event, Event::Heard { .. }))
}

#[derive(Serialize, Deserialize)]
struct Hit {
    victim: Entity,
}

#[rustfmt::skip]
#[allow(unused_variables, reason = "the page stops there")]
fn single_events(world: &World, me: Entity, hit: Hit) -> Done {
    let hits = Topic::<Hit>::new("hit");                   // the data is any serde type
    world.listen(me, &hits).when(Field::new("victim").is(me)).start()?;
    world.join_zone(me, "castle/cellar")?;

    world.raise(&hits, &hit).by(me).send()?;               // in my zones
    world.raise(&hits, &hit).zone("castle").send()?;       // in that zone, from anywhere
    world.raise(&hits, &hit).area(Shape::sphere([3, 4], 10.0)).send()?;
    world.raise(&hits, &hit).everywhere().send()?;         // in the whole world

    if let Some(Event::Heard { occurrence, .. }) = world.poll() {
        let hit = hits.read(&occurrence);
    }
    Ok(())
}

#[test]
fn each_of_the_manuals_single_events_reaches_those_whom_it_names() {
    let mut town = Town::new(Profile::Fast, 3, 1);
    for (peer, zone) in [(1, "castle/cellar"), (2, "forest")] {
        let (world, entity) = (&town.worlds[peer], observer(&town.worlds[peer]));
        world.listen(entity, &Topic::<Hit>::new("hit")).start().unwrap();
        world.join_zone(entity, zone).unwrap();
    }
    town.pass(5 * SECOND);
    let me = observer(&town.worlds[0]);
    single_events(&town.worlds[0], me, Hit { victim: me }).unwrap();
    town.pass(5 * SECOND);
    assert_eq!([heard(&town, 1), heard(&town, 2)], [4, 2]);
}

#[derive(Serialize, Deserialize)]
struct Cloud {
    x: f64,
    wind: f64,
    strength: u32,
}

#[rustfmt::skip]
fn continuous_events(world: &World, drops: Topic<u32>, cloud: Cloud, stronger: Cloud) -> Done {
    let rain = Formula::new("rain", &drops, |cloud: &Cloud, step| {
        (vec![Shape::sphere([cloud.x + cloud.wind * step as f64, 0.0], 50.0)], cloud.strength)
    });
    world.add_formula(&rain)?;                              // on every peer
    let (course, _) = world.launch(&rain, &cloud).every(Duration::from_millis(100))?;
    world.amend_course(&rain, course, None, &stronger)?;    // each step names its course too
    world.end_course(course, Some(6000))?;
    Ok(())
}

#[test]
fn the_manuals_rain_falls_and_grows_stronger() {
    let (mut town, drops) = (Town::new(Profile::Fast, 1, 1), Topic::new("drop"));
    let world = &town.worlds[0];
    world.listen(observer(world), &drops).start().unwrap();
    let [cloud, stronger] = [1, 2].map(|strength| Cloud { x: 0.0, wind: 0.1, strength });
    continuous_events(world, drops.clone(), cloud, stronger).unwrap();
    town.until("it pours", 10, |town| {
        town.events[0].iter().any(|event| {
            matches!(event, Event::Heard { occurrence, .. } if drops.read(occurrence) == Some(2))
        })
    });
}

#[rustfmt::skip]
fn vetting(world: &World) {
    world.vet(|act| match act {
        Act::Message { data, .. } => data.len() <= 200,
        Act::Write { from, group: "profiles", object, .. } => *object == from.to_string(),
        _ => true,
    });
}

#[test]
fn the_manuals_rule_guards_messages_and_profiles() {
    let mut town = Town::new(Profile::Fast, 3, 1);
    town.worlds.iter().for_each(vetting);
    town.subscribe(0..3, "inn");
    for length in [201, 200] {
        town.worlds[0].publish("inn", vec![0; length], Delivery::Reliable).unwrap();
    }
    town.pass(5 * SECOND);
    assert_eq!(town.count(1, |event| matches!(event, Event::Message { .. })), 1);
    for (owner, refusal) in [(0, None), (1, Some(palmier::Error::Vetoed))] {
        let put = town.worlds[0].put("profiles", &town.id(owner).to_string(), "Ada", None);
        assert_eq!(town.finish(0, put.unwrap()).err(), refusal);
    }
}

#[rustfmt::skip]
#[allow(dead_code, unused_variables, reason = "it would take port 4000 on every interface")]
fn settings() -> Done {
    let mut settings = Settings::new(Profile::Lean);
    settings.set("upload", "1mbit")?;
    let world = World::named("meadow").settings(settings).start()?;
    Ok(())
}
