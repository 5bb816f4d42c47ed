use std::time::Duration;

use palmier::{
    Bytes, Detail, Entity, Error, Event, FileHash, Interest, Outcome, Profile, Protocol, Question,
    Seen, Ticket, World,
};
use serde::{Deserialize, Serialize};

use super::{Done, SECOND};
use crate::town::Town;

fn player(world: &World) -> Entity {
    world.spawn(&Protocol::<u32>::new("thing"), "me", &0).sees(50.0).at([0, 0]).unwrap()
}

fn ask(world: &World, door: Entity) -> Result<Ticket, Error> {
    let knock = Question::<String, bool>::new("knock"); // the types of the data and of the answer
    let ticket = world.ask(door, &knock, &"friend".into())?;
    Ok(ticket)
}

fn answer(world: &World, knock: &Question<String, bool>, event: Event) -> Done {
    if let Event::Asked { request, .. } = event {
        match knock.read(&request) {
            Some(password) => world.answer(knock, &request, &(password == "friend"))?,
            None => world.refuse(&request, "that is no knock")?,
        }
    }
    Ok(())
}

fn verdict(
    world: &World,
    knock: &Question<String, bool>,
    (ticket, result): (Ticket, Result<Outcome, Error>),
) -> Result<&'static str, Error> {
    Ok(match result {
        Ok(outcome) if knock.answer(&outcome) == Some(true) => "the door opens",
        Err(Error::Unanswered) => world.ask_again(ticket).map(|_| "knocking again")?,
        _ => "the door stays shut",
    })
}

#[test]
fn the_manuals_door_opens_to_a_friend() -> Done {
    let (mut town, knock) = (Town::new(Profile::Fast, 2, 1), Question::new("knock"));
    let [door, _] = [0, 1].map(|peer| player(&town.worlds[peer]));
    town.pass(3 * SECOND);
    let ticket = ask(&town.worlds[1], door)?;
    town.pass(SECOND);
    town.take_events(0).into_iter().try_for_each(|it| answer(&town.worlds[0], &knock, it))?;
    let result = town.finish(1, ticket);
    assert_eq!(verdict(&town.worlds[1], &knock, (ticket, result))?, "the door opens");
    Ok(())
}

fn request(world: &World, ball: Entity) -> Result<Ticket, Error> {
    let ticket = world.request(ball)?; // it ends in `Outcome::Granted` or `Error::Refused`
    Ok(ticket)
}

fn decide(world: &World, event: Event, is_offside: bool) -> Done {
    match event {
        Event::Requested { request, .. } if is_offside => world.refuse(&request, "offside")?,
        Event::Requested { entity, request, .. } => _ = world.hand_over(entity, request.from)?,
        _ => {}
    }
    Ok(())
}

fn wolf(world: &World, wolves: Protocol<u32>) -> Done {
    world.spawn(&wolves, "wolf", &30).migrating().at([5.0, 0.0])?;
    Ok(())
}

#[test]
fn the_manuals_ball_is_passed_unless_that_is_offside() -> Done {
    let mut town = Town::new(Profile::Fast, 2, 1);
    let ball = town.worlds[0].spawn(&Protocol::<u32>::new("thing"), "ball", &0).at([0, 0])?;
    player(&town.worlds[1]);
    wolf(&town.worlds[0], Protocol::new("thing"))?;
    town.pass(3 * SECOND);
    for is_offside in [true, false] {
        let ticket = request(&town.worlds[1], ball)?;
        town.pass(SECOND);
        town.take_events(0)
            .into_iter()
            .try_for_each(|it| decide(&town.worlds[0], it, is_offside))?;
        assert_eq!(town.finish(1, ticket).is_err(), is_offside);
    }
    assert_eq!(town.worlds[1].owned().len(), 3);
    Ok(())
}

#[test]
fn the_manuals_rider_and_torch_go_into_the_dungeon() -> Done {
    let mut town = Town::new(Profile::Fast, 1, 1);
    let (world, things) = (&town.worlds[0], Protocol::<u32>::new("thing"));
    let (me, torch) = (player(world), world.spawn(&things, "torch", &0).at([9, 9])?);
    world.attach(torch, me, [0.3, 0.0, 1.2])?; // in the hand, wherever the player goes and turns
    world.spawn(&things, "boss", &900).layer("crypt of party 7").at([20.0, 0.0])?;
    world.enter_layer(me, "crypt of party 7", [0.0, 0.0])?;
    town.pass(SECOND);
    let mut places = Vec::from_iter(town.worlds[0].visible(me).iter().map(|it| it.position));
    places.sort_by(|a, b| a[0].total_cmp(&b[0]));
    assert_eq!(places, [[0.3, 0.0, 1.2], [20.0, 0.0, 0.0]]);
    Ok(())
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Soldier {
    team: u8,
    cloaked: bool,
    ammunition: Option<u32>,
}

fn soldiers(my_team: u8) -> Protocol<Soldier> {
    Protocol::<Soldier>::new("soldier")
        .part("ammunition", move |_, soldier| soldier.team == my_team)
        .filter_by_state(|_, it| if it.cloaked { Detail::Hidden } else { Detail::Rate(0) })
}

#[test]
fn the_manuals_soldiers_show_their_ammunition_to_their_team() -> Done {
    let mut town = Town::new(Profile::Fast, 2, 1);
    for (team, cloaked) in [(1, false), (2, false), (2, true)] {
        let soldier = Soldier { team, cloaked, ammunition: Some(9) };
        town.worlds[0].spawn(&soldiers(2), &format!("{soldier:?}"), &soldier).at([0, 0])?;
    }
    town.worlds[1].add_protocol(&soldiers(1))?;
    let eye = town.worlds[1].watch(Interest::sphere(50.0), [0, 0])?;
    town.pass(3 * SECOND);
    let read = |seen: &Seen| soldiers(1).state(seen).map(|it| (it.team, it.ammunition));
    let mut seen = Vec::from_iter(town.worlds[1].visible(eye).iter().map(read));
    seen.sort();
    assert_eq!(seen, [Some((1, Some(9))), Some((2, None))]);
    Ok(())
}

fn trade(world: &World, bow: u64, gold: u64) -> Result<Ticket, Error> {
    // `bow` and `gold` are the versions that were read.
    let trade = world.transaction("town").delete("ada/bow", Some(bow)).put("bo/bow", "yew", None);
    let ticket = trade.put("bo/gold", "40", Some(gold)).commit()?;
    Ok(ticket)
}

fn list(world: &World) -> Result<Ticket, Error> {
    let ticket = world.list("town", "bo/", None)?; // it ends in `Outcome::Listed`
    Ok(ticket)
}

fn buff(world: &World) -> Done {
    let haste = world.transaction("town").put("bo/haste", "2", None);
    haste.expires_in(Duration::from_secs(30)).commit()?;
    Ok(())
}

#[test]
fn the_manuals_trade_is_listed_and_its_haste_wears_off() -> Done {
    let mut town = Town::new(Profile::Fast, 3, 1);
    town.worlds[0].put("town", "ada/bow", "yew", None)?;
    buff(&town.worlds[0])?;
    town.finish(0, trade(&town.worlds[0], 1, 0)?)?;
    assert!(matches!(town.finish(1, trade(&town.worlds[1], 1, 1)?), Err(Error::Stale { .. })));
    for count in [3, 2] {
        let listed = town.finish(1, list(&town.worlds[1])?)?;
        assert!(matches!(listed, Outcome::Listed { objects, .. } if objects.len() == count));
        town.pass(31 * SECOND);
    }
    Ok(())
}

#[allow(dead_code, reason = "it would write to the disk")]
fn map(world: &World, event: Event, hash: FileHash) -> Done {
    world.share_file("maps/valley.map")?;
    if let Event::Done { result: Ok(Outcome::Shared { hash, .. }), .. } = event {
        world.put("maps", "valley", hash.to_string(), None)?;
    }
    world.fetch_file(hash, "cache/valley.map")?;
    Ok(())
}

fn fetch(world: &World, hash: FileHash) -> Done {
    world.fetch(hash, 2_000_000)?; // into memory, if it has at most so many bytes
    Ok(())
}

fn follow(event: Event, skin: &mut Option<Bytes>) {
    match event {
        Event::Progress { done, size, .. } => println!("{done} of {size} bytes"),
        Event::Done { result: Ok(Outcome::Fetched { data, .. }), .. } => *skin = data,
        _ => {}
    }
}

#[test]
fn the_manuals_skin_is_fetched() -> Done {
    let (mut town, mut skin) = (Town::new(Profile::Fast, 3, 1), None);
    let shared = town.finish(0, town.worlds[0].share(vec![7; 300_000])?)?;
    let Outcome::Shared { hash, .. } = shared else { panic!("{shared:?}") };
    fetch(&town.worlds[1], hash.to_string().parse()?)?;
    town.pass(20 * SECOND);
    town.take_events(1).into_iter().for_each(|event| follow(event, &mut skin));
    assert_eq!(skin, Some(vec![7; 300_000].into()));
    Ok(())
}
