use std::time::Duration;

use palmier::{
    Delivery, Detail, Entity, Event, Id, Interest, Outcome, Prediction, Profile, Protocol, Rate,
    SharedTime, World,
};
use serde::{Deserialize, Serialize};

use super::{Done, SECOND};
use crate::town::Town;

#[derive(Serialize, Deserialize)]
struct Fighter {
    health: u32,
}

fn fighters() -> Protocol<Fighter> {
    Protocol::new("fighter")
}

fn observer(world: &World) -> Entity {
    world.add_protocol(&fighters()).unwrap();
    world.watch(Interest::sphere(50.0), [0, 0]).unwrap()
}

fn play(world: &World) -> Done {
    let fighters = Protocol::<Fighter>::new("fighter"); // the state is any serde type
    let me = world.spawn(&fighters, "Ada", &Fighter { health: 100 }).sees(50.0).at([0.0, 0.0])?;

    // In each frame:
    world.move_to(me, [0.1, 0.0])?;
    world.set_state(me, &Fighter { health: 90 })?;
    for other in world.visible(me) {
        let health = fighters.state(&other).map(|fighter| fighter.health);
        println!("{} is at {:?} with {health:?}", other.name, other.position);
    }
    Ok(())
}

fn read_view_events(world: &World) {
    while let Some(event) = world.poll() {
        match event {
            Event::Entered { seen, .. } => println!("make a model for {:?}", seen.entity),
            Event::Changed { seen, .. } => println!("update the health bar of {:?}", seen.entity),
            Event::Left { seen, .. } => println!("remove the model of {:?}", seen.entity),
            _ => {}
        }
    }
}

fn interests(world: &World, me: Entity) -> Done {
    const HIDDEN: u64 = 1; // a bit of the game's own, set with `attributes`
    world.set_interest(me, Some(Interest::sphere(80.0).without(HIDDEN).nearest(100)))?;

    let overview = Interest::sphere(2000.0).coarse().crowds_beyond(300.0);
    let map = world.watch(overview, [0.0, 0.0])?; // an observer that nobody sees
    for crowd in world.crowds(map) {
        println!("about {} at {:?}", crowd.count, crowd.centre);
    }
    Ok(())
}

fn rates(world: &World) -> Done {
    let fine = Rate::new(0.05, Duration::from_millis(33));
    let rough = Rate::new(1.0, Duration::from_millis(500));
    let birds = Protocol::<()>::new("bird").prediction(Prediction::Fitted).rates([fine, rough]);
    world.add_protocol(&birds.filter(|bird| match bird.distance {
        ..30.0 => Detail::Rate(0),
        ..150.0 => Detail::Rate(1),
        _ => Detail::Coarse,
    }))?;
    Ok(())
}

#[test]
fn the_manuals_fighter_is_seen_as_it_was_last_set() {
    let mut town = Town::new(Profile::Fast, 2, 1);
    let (world, eye) = (&town.worlds[1], observer(&town.worlds[1]));
    interests(world, eye).unwrap();
    rates(world).unwrap();
    read_view_events(world);
    play(&town.worlds[0]).unwrap();
    town.pass(5 * SECOND);
    let [ada] = &town.worlds[1].visible(eye)[..] else { panic!("not one fighter") };
    assert_eq!(fighters().state(ada).map(|it| it.health), Some(90));
    assert_eq!(ada.position, [0.1, 0.0, 0.0]);
}

fn aim(world: &World, enemy: Entity, clicked: SharedTime) -> Result<[f64; 3], palmier::Error> {
    world.set_priority(enemy, 10.0)?; // as if it were ten times nearer
    let target = world.drawn_at(enemy, clicked); // at a shared time within the last second
    Ok(target.unwrap().position)
}

#[test]
fn the_manuals_target_is_where_it_was_drawn() {
    let mut town = Town::new(Profile::Fast, 2, 1);
    let eye = observer(&town.worlds[1]);
    play(&town.worlds[0]).unwrap();
    town.pass(5 * SECOND);
    let world = &town.worlds[1];
    let [ada] = &world.visible(eye)[..] else { panic!("not one fighter") };
    assert_eq!(aim(world, ada.entity, world.clock()).unwrap(), ada.position);
}

fn persistent(world: &World, fighters: Protocol<Fighter>) -> Done {
    world.spawn(&fighters, "orc 7", &Fighter { health: 30 }).persistent().at([5.0, 0.0])?;

    // Every player may ask, at every start. The world gets one dragon.
    world.spawn(&fighters, "dragon", &Fighter { health: 900 }).once("dragon", [9.0, 0.0])?;
    Ok(())
}

fn follow_ownership(event: &Event, mine: &mut Vec<Entity>) {
    match event {
        Event::Adopted { seen, .. } => mine.push(seen.entity), // move it from now on
        Event::Yielded { entity, .. } => mine.retain(|it| it != entity),
        _ => {}
    }
}

#[test]
fn the_manuals_monsters_outlive_their_owner() {
    let mut town = Town::new(Profile::Fast, 8, 1);
    observer(&town.worlds[1]);
    persistent(&town.worlds[0], fighters()).unwrap();
    town.pass(5 * SECOND);
    town.leave(0);
    town.pass(20 * SECOND);
    let mut mine = Vec::new();
    town.events[1].iter().for_each(|event| follow_ownership(event, &mut mine));
    assert_eq!(mine.len(), 2);
}

fn hand_over(world: &World, ball: Entity, friend: Id) -> Done {
    world.hand_over(ball, friend)?; // the friend gets `Event::Adopted`
    Ok(())
}

fn find(world: &World) -> Done {
    world.find("ball")?;
    Ok(())
}

fn tell_found(world: &World, event: &Event) -> Done {
    if let Event::Done { result: Ok(Outcome::Found { seen: Some(ball), .. }), .. } = event {
        world.tell(ball.entity, "kick", Delivery::Reliable)?; // its owner gets `Event::Told`
    }
    Ok(())
}

#[test]
fn the_manuals_ball_is_handed_over_found_and_kicked() {
    let mut town = Town::new(Profile::Fast, 3, 1);
    let ball = town.worlds[0].spawn(&fighters(), "ball", &Fighter { health: 1 }).at([0, 0]);
    observer(&town.worlds[1]);
    hand_over(&town.worlds[0], ball.unwrap(), town.id(1)).unwrap();
    town.pass(5 * SECOND);
    find(&town.worlds[2]).unwrap();
    town.pass(5 * SECOND);
    town.events[2].iter().for_each(|event| tell_found(&town.worlds[2], event).unwrap());
    town.pass(5 * SECOND);
    assert_eq!(town.count(1, |event| matches!(event, Event::Told { .. })), 1);
}
