use palmier::{Delivery, Event, Id, Outcome, Profile, World};

use super::{Done, SECOND};
use crate::town::Town;

fn group(world: &World) -> Done {
    world.subscribe("guild")?;
    world.publish("guild", "raid at nine", Delivery::Reliable)?;
    Ok(())
}

fn slots(world: &World) -> Done {
    const TYPING: u32 = 0;
    world.publish("guild", "Ada is typing", Delivery::Latest(TYPING))?;
    Ok(())
}

fn region(world: &World) -> Done {
    world.enter_region("inn", "Ada, in a red hat")?;
    Ok(())
}

fn whisper(world: &World) -> Done {
    for (peer, _avatar) in world.avatars("inn") {
        world.send(peer, "want to trade?", Delivery::Reliable)?;
    }
    Ok(())
}

fn matchmaking(world: &World) -> Result<palmier::Ticket, palmier::Error> {
    let ticket = world.route(Id::hash(b"duel queue"), "rating 1500")?;
    Ok(ticket)
}

#[allow(dead_code, reason = "the town reads the events")]
fn reading(world: &World) {
    while let Some(event) = world.poll() {
        match event {
            Event::Message { group, from, data, .. } => println!("{from} in {group}: {data:?}"),
            Event::Gap { group, from, .. } => println!("missed some of {from} in {group}"),
            Event::Undelivered { data, .. } => println!("{data:?} may have reached nobody"),
            _ => {}
        }
    }
    while let Some(event) = world.poll() {
        match event {
            Event::Arrived { peer, avatar, .. } => println!("{peer} is here as {avatar:?}"),
            Event::Departed { peer, .. } => println!("{peer} has gone"),
            _ => {}
        }
    }
}

#[allow(dead_code, reason = "the town reads the events")]
fn serving(world: &World) -> Done {
    while let Some(event) = world.poll() {
        if let Event::Routed { from, .. } = event {
            world.send(from, "you are in the queue", Delivery::Reliable)?;
        }
    }
    Ok(())
}

#[test]
fn the_manuals_messages_arrive() -> Done {
    let mut town = Town::new(Profile::Fast, 3, 1);
    town.subscribe(1..2, "guild");
    group(&town.worlds[0])?;
    town.worlds[..2].iter().try_for_each(region)?;
    town.pass(5 * SECOND);
    slots(&town.worlds[0])?;
    whisper(&town.worlds[0])?;
    town.pass(SECOND);
    assert_eq!(town.count(1, |event| matches!(event, Event::Message { .. })), 2);
    assert_eq!(town.count(1, |event| matches!(event, Event::Direct { .. })), 1);

    let ticket = matchmaking(&town.worlds[0])?;
    let Outcome::Routed { owner, .. } = town.finish(0, ticket)? else { panic!("not routed") };
    assert_eq!(town.count(town.index(owner), |event| matches!(event, Event::Routed { .. })), 1);
    Ok(())
}
