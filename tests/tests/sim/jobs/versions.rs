//! Wrong types, and games of several versions in one world.

use std::collections::BTreeSet;

use palmier::{Error, Event, Outcome, Protocol, Settings, Versions, decode};
use serde::{Deserialize, Serialize};

use super::{homes, orcs, secs};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Old {
    health: u32,
    bag: Vec<OldItem>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct OldItem {
    name: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct New {
    health: u32,
    #[serde(default)]
    mana: u32,
    bag: Vec<NewItem>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct NewItem {
    name: String,
    #[serde(default)]
    charges: u32,
}

fn old(health: u32, bag: &[&str]) -> Old {
    Old { health, bag: bag.iter().map(|&name| OldItem { name: name.into() }).collect() }
}

fn new(health: u32, bag: &[(&str, u32)]) -> New {
    let bag = bag.iter().map(|&(name, charges)| NewItem { name: name.into(), charges });
    New { health, mana: 7, bag: bag.collect() }
}

#[test]
fn a_state_of_the_wrong_type_is_an_error_and_changes_nothing() {
    let town = homes(1, 1);
    let (world, mages) = (&town.worlds[0], Protocol::<Old>::new("mage"));
    let mage = world.spawn(&mages, "mage", &old(9, &[])).at([0, 0]).unwrap();
    let orc = world.spawn(&orcs(), "orc", &5).at([0, 0]).unwrap();
    let wrong = [
        world.set_state(mage, &"hello"),
        world.set_state(mage, &OldItem { name: "wand".into() }),
        world.set_state(mage, &new(1, &[])),
        world.set_state(orc, &-1),
        world.set_state(orc, &()),
    ];
    for result in wrong {
        assert!(matches!(result, Err(Error::WrongType { .. })), "{result:?}");
    }
    assert_eq!(mages.state(&world.own(mage).unwrap()), Some(old(9, &[])));
    assert_eq!(world.set_state(orc, &6u8), Ok(()));

    let why = |result: Result<OldItem, Error>| result.unwrap_err().to_string();
    let seen = world.own(mage).unwrap();
    assert!(why(Protocol::new("mage").try_state(&seen)).contains("missing field `name`"));
    assert!(why(Protocol::new("item").try_state(&seen)).contains("its protocol is `mage`"));
}

#[test]
fn an_older_game_keeps_the_fields_of_an_entity_that_it_adopts() {
    let mut town = homes(5, 1);
    let (olds, news) = (Protocol::<Old>::new("mage"), Protocol::<New>::new("mage"));
    town.worlds[2].add_protocol(&olds).unwrap();
    let adopter = town.hero(2, [0.0, 0.0]);
    let state = new(9, &[("wand", 3), ("ring", 4), ("orb", 5)]);
    let mage = town.worlds[1].spawn(&news, "mage", &state).persistent().at([1, 0]).unwrap();
    town.await_detail(2, adopter, mage);
    town.pass(secs(2));
    town.crash(1);
    town.until("it is adopted", 30, |town| town.worlds[2].own(mage).is_some());

    town.worlds[2].set_state(mage, &old(8, &["orb", "wand"])).unwrap();
    town.worlds[2].set_state(mage, &old(6, &["orb", "broken wand"])).unwrap();
    town.worlds[3].add_protocol(&news).unwrap();
    let eye = town.hero(3, [0.0, 0.0]);
    town.await_detail(3, eye, mage);
    let seen = town.sight_of(3, eye, mage).unwrap();
    assert_eq!(news.state(&seen), Some(new(6, &[("orb", 5), ("broken wand", 3)])));
}

#[test]
fn an_older_game_keeps_the_fields_of_an_object_that_it_rewrites() {
    let mut town = homes(4, 1);
    let (olds, news) = (Protocol::<Old>::new("mage"), Protocol::<New>::new("mage"));
    let state = new(9, &[("wand", 3)]);
    town.worlds[1].place(&news, "tower", "statue", &state).at([0, 0]).unwrap();
    let saved = town.worlds[1].transaction("tower").set("save", &state, None).commit().unwrap();
    town.finish(1, saved).unwrap();

    let world = &town.worlds[2];
    world.place(&olds, "tower", "statue", &old(1, &["wand"])).at([5, 0]).unwrap();
    world.transaction("tower").set("save", &old(2, &["wand"]), None).commit().unwrap();
    let listing = world.list("tower", "", None).unwrap();
    let Ok(Outcome::Listed { objects, .. }) = town.finish(2, listing) else { panic!() };
    let values =
        Vec::from_iter(objects.iter().map(|it| decode::<New>(it.value.as_ref().unwrap()).unwrap()));
    assert_eq!(values, [new(2, &[("wand", 3)]), new(1, &[("wand", 3)])]);
}

#[test]
fn a_game_takes_no_entity_whose_state_it_cannot_read() {
    let mut town = homes(4, 1);
    let eye = town.hero(2, [0.0, 0.0]);
    let strange = Protocol::<String>::new("orc");
    let orc =
        town.worlds[1].spawn(&strange, "orc", &"green".into()).persistent().at([1, 0]).unwrap();
    town.await_detail(2, eye, orc);
    let ticket = town.worlds[1].hand_over(orc, town.id(2)).unwrap();
    assert!(town.finish(1, ticket).unwrap_err().to_string().contains("cannot read"));
    town.leave(1);
    town.pass(secs(20));
    assert_eq!(town.count(2, |event| matches!(event, Event::Adopted { .. })), 0);
    assert_eq!(strange.state(&town.sight_of(2, eye, orc).unwrap()).unwrap(), "green");
}

#[test]
fn a_game_of_another_version_is_refused_with_both_numbers() {
    let game = |version, plays_with| {
        let mut settings = Settings::default();
        settings.set_game_version(version).unwrap();
        settings.set("plays-with", plays_with).unwrap();
        settings
    };
    let mut town = crate::town::Town::with(game(11, "any"), 2, 1);
    let mut join = |settings: Settings, through: usize| {
        let started = town.sim.start(&settings, &[town.peers[through]]);
        let peer = town.insert(started);
        town.until("it is in or out", 30, |town| {
            town.count(peer, |it| matches!(it, Event::Joined | Event::Stopped)) > 0
        });
        town.events[peer].iter().find_map(|event| match event {
            Event::Refused { reason, .. } => Some(reason.clone()),
            _ => None,
        })
    };
    assert_eq!(join(game(12, "11..=13"), 0), None);
    // Its entry plays with it, and the others in the world do not.
    for (settings, through, numbers) in [
        (game(13, "12.."), 0, ["13", "11"]),
        (game(13, "12.."), 2, ["13", "11"]),
        (game(14, "any"), 0, ["14", "1"]),
        (game(10, "any"), 2, ["10", "12"]),
    ] {
        let reason = join(settings, through).unwrap();
        let quoted = [format!("\"{}\" here", numbers[0]), format!("and \"{}", numbers[1])];
        assert!(quoted.iter().all(|it| reason.contains(it)), "{reason}");
    }
    assert!(Settings::default().set_plays_with(Versions::new(3..)).is_err());
}

#[test]
fn the_elements_of_a_set_keep_their_own_fields() {
    #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    enum Gear {
        Sword { edge: u32 },
        Shield { size: u32 },
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum NewGear {
        Sword { edge: u32, rune: u32 },
        Shield { size: u32 },
    }
    let mut town = homes(1, 1);
    let (swords, shield) = (
        [3, 1, 2].map(|edge| NewGear::Sword { edge, rune: 10 * edge }),
        NewGear::Shield { size: 1 },
    );
    let newer = Vec::from_iter([&shield].into_iter().chain(&swords).map(|it| format!("{it:?}")));
    let write = town.worlds[0].transaction("g").set(
        "o",
        &Vec::from_iter([shield].into_iter().chain(swords)),
        None,
    );
    town.finish(0, write.commit().unwrap()).unwrap();
    let read = |town: &mut crate::town::Town| match town
        .finish(0, town.worlds[0].get("g", "o").unwrap())
    {
        Ok(Outcome::Read { value: Some(value), .. }) => value,
        other => panic!("{other:?}"),
    };
    // It sorts them.
    let older = decode::<BTreeSet<Gear>>(&read(&mut town)).unwrap();
    town.finish(0, town.worlds[0].transaction("g").set("o", &older, None).commit().unwrap())
        .unwrap();
    let kept = decode::<Vec<NewGear>>(&read(&mut town)).unwrap();
    assert_eq!(
        BTreeSet::from_iter(kept.iter().map(|it| format!("{it:?}"))),
        BTreeSet::from_iter(newer)
    );

    let (world, backwards) = (&town.worlds[0], Vec::from_iter(older.iter().rev().cloned()));
    let bag = world.spawn(&Protocol::new("bag"), "bag", &older).at([0, 0]).unwrap();
    assert_eq!(world.set_state(bag, &backwards), Ok(()));
}
