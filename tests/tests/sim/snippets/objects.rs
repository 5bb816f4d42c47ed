use palmier::{Backup, Error, Event, Outcome, Profile, Ticket, World};

use super::{Done, SECOND};
use crate::town::Town;

fn save(world: &World) -> Result<Ticket, Error> {
    let saving = world.put("saves", "ada", "level 2", None)?;
    Ok(saving)
}

fn load(world: &World) -> Result<Ticket, Error> {
    let loading = world.get("saves", "ada")?;
    Ok(loading)
}

fn report(result: Result<Outcome, Error>) -> String {
    match result {
        Ok(Outcome::Written { provisional: false, .. }) => "saved".into(),
        Ok(Outcome::Written { .. }) => "saved, unless a merge overrules it".into(),
        Ok(Outcome::Read { value: Some(save), .. }) => String::from_utf8_lossy(&save).into(),
        Ok(Outcome::Read { provisional: false, .. }) => "a new player".into(),
        Ok(_) => "no save is in reach, but there may be one".into(),
        Err(error) => error.to_string(),
    }
}

#[test]
fn the_manuals_save_is_loaded_by_another_peer() -> Done {
    let mut town = Town::new(Profile::Fast, 3, 1);
    assert_eq!(report(town.finish(1, load(&town.worlds[1])?)), "a new player");
    assert_eq!(report(town.finish(0, save(&town.worlds[0])?)), "saved");
    assert_eq!(report(town.finish(1, load(&town.worlds[1])?)), "level 2");
    Ok(())
}

fn claim(world: &World, name: &str) -> Result<Ticket, Error> {
    // Version 0 means that nobody has written it yet.
    let claiming = world.put("cave", "sword", name.to_owned(), Some(0))?;
    Ok(claiming)
}

fn verdict(result: Result<Outcome, Error>) -> &'static str {
    match result {
        Ok(_) => "the sword is yours",
        Err(Error::Stale { .. }) => "somebody was faster",
        Err(Error::NotFinal) => "you are cut off; try again later",
        Err(Error::Unavailable { .. }) => "unknown; read the object to find out",
        Err(_) => "refused",
    }
}

#[test]
fn one_of_the_manuals_claims_wins() -> Done {
    let mut town = Town::new(Profile::Fast, 3, 1);
    let tickets = [claim(&town.worlds[0], "Ada")?, claim(&town.worlds[1], "Bo")?];
    let mut verdicts = [0, 1].map(|peer| verdict(town.finish(peer, tickets[peer])));
    verdicts.sort_unstable();
    assert_eq!(verdicts, ["somebody was faster", "the sword is yours"]);
    Ok(())
}

fn keep_lost_values(world: &World) -> Done {
    while let Some(event) = world.poll() {
        if let Event::Conflict { group, object, lost: Some(lost), .. } = event {
            // `object` is the winner. Keep the loser beside it, so that the player can choose.
            world.put(&group, &format!("{} (offline)", object.name), lost, None)?;
        }
    }
    Ok(())
}

#[test]
fn the_manuals_game_keeps_a_save_that_has_lost() -> Done {
    let mut town = Town::new(Profile::Fast, 4, 1);
    town.pass(3 * SECOND);
    town.sim.partition(&[town.peers[3]]);
    let offline = town.finish(3, save(&town.worlds[3])?);
    assert_eq!(report(offline), "saved, unless a merge overrules it");
    town.finish(0, town.worlds[0].put("saves", "ada", "level 9", None)?)?;
    town.deaf.insert(3);
    town.sim.heal();
    for _ in 0..60 {
        town.pass(SECOND);
        keep_lost_values(&town.worlds[3])?;
    }
    for (object, value) in [("ada", "level 9"), ("ada (offline)", "level 2")] {
        assert_eq!(report(town.finish(0, town.worlds[0].get("saves", object)?)), value);
    }
    Ok(())
}

#[allow(dead_code, unused_variables, reason = "it would take port 4000 and write to the disk")]
fn folders() -> Done {
    let world = World::named("meadow").data_dir("world").start()?;
    let backup = Backup::read("world")?;
    backup.restore("fresh", "meadow")?;
    Ok(())
}
