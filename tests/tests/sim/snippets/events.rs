use std::time::Duration;

use palmier::{
    Entity, Event, Field, Formula, Interest, Outcome, Profile, Shape, Ticket, Topic, Verdict, World,
};
use serde::{Deserialize, Serialize};

use super::{Done, SECOND};
use crate::town::Town;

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
struct Crash {
    a: Entity,
    b: Entity,
    force: f64,
}

fn constraints(world: &World, me: Entity, crashes: Topic<Crash>) -> Done {
    let involved = Field::new("a").is(me).or(Field::new("b").is(me));
    let hard = Field::new("force").at_least(2.5);
    let myself = world.id();
    world
        .listen(me, &crashes)
        .when(involved.and(hard))
        .before(move |crash| if crash.from == myself { Verdict::Discard } else { Verdict::Pass })
        .start()?;
    Ok(())
}

#[test]
fn the_manuals_constraints_pass_the_hard_crashes_that_others_raise() {
    let (mut town, crashes) = (Town::new(Profile::Fast, 2, 1), Topic::new("crash"));
    let [me, other] = [0, 1].map(|peer| observer(&town.worlds[peer]));
    constraints(&town.worlds[0], me, crashes.clone()).unwrap();
    for (peer, b, force) in [(1, me, 2.5), (1, me, 2.0), (1, other, 9.0), (0, me, 9.0)] {
        let crash = Crash { a: other, b, force };
        town.worlds[peer].raise(&crashes, &crash).everywhere().send().unwrap();
    }
    town.pass(5 * SECOND);
    assert_eq!(heard(&town, 0), 1);
}

#[rustfmt::skip]
fn zones(world: &World, me: Entity) -> Result<Ticket, palmier::Error> {
    world.join_zone(me, "castle/hall")?;
    world.change_zone(me, "castle/hall", "castle/cellar")?;    // misses nothing of "castle"
    let ticket = world.zone_members("castle")?;                // ends in Outcome::ZoneMembers
    Ok(ticket)
}

#[test]
fn the_manuals_castle_lists_who_is_in_its_cellar() {
    let mut town = Town::new(Profile::Fast, 3, 1);
    let ticket = zones(&town.worlds[0], observer(&town.worlds[0])).unwrap();
    let Ok(Outcome::ZoneMembers { members, .. }) = town.finish(0, ticket) else {
        panic!("no list")
    };
    assert_eq!(Vec::from_iter(members.iter().map(|it| &*it.zone)), ["castle/cellar"]);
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
