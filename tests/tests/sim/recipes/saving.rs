use palmier::{Error, Outcome, Ticket, World, decode};
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Character {
    level: u32,
    gold: u32,
}

fn save(world: &World, character: &Character) -> Result<Ticket, Error> {
    world.transaction(&format!("save of {}", world.id())).set("hero", character, None).commit()
}

/// Give the result of its `Event::Done` to `loaded`.
fn load(world: &World) -> Result<Ticket, Error> {
    world.get(&format!("save of {}", world.id()), "hero")
}

/// `None` says that there may be a save which is out of reach. Wait, and load again.
fn loaded(outcome: Outcome) -> Result<Option<Character>, Error> {
    match outcome {
        Outcome::Read { value: Some(save), .. } => decode(&save).map(Some),
        Outcome::Read { provisional: false, .. } => Ok(Some(Character::default())),
        _ => Ok(None),
    }
}

#[test]
fn a_character_outlasts_its_game() {
    let mut town = super::town(4);
    let read = |town: &mut crate::town::Town| {
        loaded(town.finish(1, load(&town.worlds[1]).unwrap()).unwrap())
    };
    assert_eq!(read(&mut town), Ok(Some(Character::default())));
    town.finish(1, save(&town.worlds[1], &Character { level: 2, gold: 9 }).unwrap()).unwrap();
    town.restart(1, 0);
    town.events[1].clear();
    assert_eq!(read(&mut town), Ok(Some(Character { level: 2, gold: 9 })));
}
