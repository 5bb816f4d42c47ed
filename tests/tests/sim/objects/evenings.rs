//! Friends who have folders, and never play all at once.

use std::collections::BTreeMap;

use palmier::{Bytes, Error, Outcome, sim::Folder};
use palmier_overlay::Random;
use rand::{RngExt, SeedableRng, seq::IndexedRandom};

use super::{for_seeds, saves::is, seconds};
use crate::town::Town;

const GROUPS: [&str; 4] = ["north", "east", "south", "west"];

fn friends(seed: u64, count: usize) -> Town {
    let mut town = Town::of(seed, vec![Some(Folder::default()); count]);
    town.pass(seconds(3));
    town
}

#[test]
fn an_evening_without_the_last_player_is_provisional_and_the_next_has_both() {
    for_seeds(4, |seed| {
        let (mut town, [ann, bob]) = (friends(seed, 2), [0, 1]);
        town.put(ann, ("home", "sword"), "Monday", None).unwrap();
        town.quit(&[bob]);
        town.quit(&[ann]);

        town.resume(ann);
        let ticket = town.worlds[ann].delete("home", "sword", Some(1)).unwrap();
        town.finish(ann, ticket).unwrap();
        assert_eq!(town.put(ann, ("home", "tower"), "Tuesday", None), Ok(true));
        town.quit(&[ann]);

        let start = town.sim.now();
        town.resume(bob);
        assert_eq!(town.get(bob, ("home", "sword")), is("Monday", false));
        assert!(town.sim.now() < start + seconds(6));
        assert_eq!(town.put(bob, ("home", "moat"), "Wednesday", None), Ok(false));
        town.quit(&[bob]);

        [ann, bob].into_iter().for_each(|peer| town.resume(peer));
        town.pass(seconds(10));
        let read = ["sword", "tower", "moat"].map(|object| town.get(bob, ("home", object)));
        assert_eq!(read, [(None, true), is("Tuesday", true), is("Wednesday", true)]);
    });
}

#[test]
fn a_branch_is_not_promoted_while_a_friend_with_a_folder_is_missing() {
    let (folder, [bob, ann, cat]) = (Some(Folder::default()), [0, 1, 2]);
    let mut town = Town::of(1, [None, folder, folder]);
    town.put(ann, ("cave", "sword"), "on the floor", None).unwrap();
    town.pass(seconds(5));
    town.quit(&[cat]);
    town.quit(&[ann]);
    town.resume(cat);
    assert_eq!(town.put(cat, ("cave", "sword"), "Cat's", Some(1)), Ok(true));
    town.quit(&[bob]);
    town.quit(&[cat]);
    town.resume(ann);
    town.pass(seconds(700));
    assert_eq!(town.put(ann, ("cave", "sword"), "Ann's", Some(1)), Err(Error::NotFinal));
}

#[test]
fn six_friends_lose_nothing_in_thirty_evenings() {
    for_seeds(3, |seed| {
        let (mut town, random) = (friends(seed, 6), &mut Random::seed_from_u64(seed));
        let everyone = Vec::from_iter(0..6);
        everyone.iter().for_each(|&peer| town.quit(&[peer]));
        let mut holder = 5;
        // What each group's counter is on the trunk, and all other writes.
        let (mut counters, mut writes) = (BTreeMap::<&str, u64>::new(), Vec::new());
        for evening in 0..30 {
            let count = random.random_range(2..=3);
            let players: Vec<_> = everyone.sample(random, count).copied().collect();
            let is_final = players.contains(&holder);
            town.pass(seconds(3600));
            players.iter().for_each(|&peer| town.resume(peer));
            town.pass(seconds(8));
            for (turn, &peer) in players.iter().cycle().take(6).enumerate() {
                let (group, value) = (*GROUPS.choose(random).unwrap(), format!("{evening}/{turn}"));
                let counter = counters.entry(group).or_default();
                match town.put(peer, (group, "counter"), value.clone(), Some(*counter)) {
                    Ok(true) if is_final => *counter += 1,
                    Err(Error::NotFinal) if !is_final => {}
                    other => panic!("evening {evening}: {other:?}"),
                }
                // Half of the objects are written on other evenings too.
                let object = if random.random() { value.clone() } else { turn.to_string() };
                let ticket = town.worlds[peer].get(group, &object).unwrap();
                let Ok(Outcome::Read { value: old, .. }) = town.finish(peer, ticket) else {
                    panic!("evening {evening}: no read");
                };
                let list = [&old.unwrap_or_default(), format!("<{value}>").as_bytes()].concat();
                assert_eq!(town.put(peer, (group, &object), list, None), Ok(is_final));
                writes.push((peer, group, object, format!("<{value}>"), is_final));
            }
            players.iter().for_each(|&peer| town.quit(&[peer]));
            if is_final {
                holder = players[count - 1];
            }
        }

        everyone.iter().for_each(|&peer| town.resume(peer));
        town.pass(seconds(60));
        for (peer, group, object, token, was_final) in writes {
            let has = |list: &Option<Bytes>| {
                list.iter().any(|list| String::from_utf8_lossy(list).contains(&token))
            };
            let (list, is_final) = town.get(0, (group, &object));
            let handed_back = || town.losses(peer).iter().any(|(_, lost)| has(lost));
            assert!(is_final && (has(&list) || !was_final && handed_back()), "{token} is lost");
        }
    });
}

#[test]
fn a_delete_that_a_branch_has_forgotten_still_reaches_the_trunk() {
    let (mut town, [cy, ada, bo]) = (Town::of(1, [Some(Folder::default()); 3]), [0, 1, 2]);
    let sword = ("cave", "sword");
    town.put(cy, ("cave", "door"), "open", None).unwrap();
    [ada, bo, cy].iter().for_each(|&peer| town.quit(&[peer]));

    [ada, bo].iter().for_each(|&peer| town.resume(peer));
    town.pass(seconds(15));
    assert_eq!(town.put(ada, sword, "on the floor", None), Ok(false));
    town.quit(&[ada, bo]);

    [cy, bo].iter().for_each(|&peer| town.resume(peer));
    town.pass(seconds(15));
    assert_eq!(town.get(cy, sword), is("on the floor", true));
    [bo, cy].iter().for_each(|&peer| town.quit(&[peer]));

    town.resume(ada);
    for name in ["sword".into()].into_iter().chain((0..400).map(|n| format!("drop {n}"))) {
        let ticket = town.worlds[ada].delete("cave", &name, None).unwrap();
        town.finish(ada, ticket).unwrap();
    }
    town.resume(cy);
    town.pass(seconds(30));
    assert_eq!(town.get(cy, sword), (None, true));
    assert_eq!(town.get(ada, ("cave", "door")), is("open", true));
    assert_eq!([ada, cy].map(|peer| town.losses(peer)), [[], []]);
}

#[test]
fn a_save_on_a_disk_beats_the_starter_kit_of_a_larger_world_without_one() {
    let (mut town, save) = (Town::of(1, [None, Some(Folder::default())]), ("saves", "party"));
    assert_eq!(town.put(1, save, "level 9", None), Ok(true));
    [1, 0].iter().for_each(|&peer| town.quit(&[peer]));

    let players = [(); 3].map(|()| town.welcome(None));
    assert_eq!(town.put(players[0], save, "starter kit", Some(0)), Ok(true));
    town.restart(1, players[0]);
    town.until("the kit's author is told", 60, |town| !town.losses(players[0]).is_empty());
    assert_eq!(town.get(players[1], save), is("level 9", true));
    assert_eq!(town.losses(1), []);
}

#[test]
fn a_write_that_has_become_final_merges_as_an_equal() {
    let (mut town, sword) = (Town::of(1, [Some(Folder::default()); 4]), ("cave", "sword"));
    town.put(0, sword, "on the floor", None).unwrap();
    town.pass(seconds(3));
    (0..4).for_each(|peer| town.crash(peer));

    [0, 1].iter().for_each(|&peer| town.resume(peer));
    town.pass(seconds(15));
    assert_eq!(town.put(0, sword, "the pair's", None), Ok(false));
    town.worlds[0].promote();
    town.pass(seconds(3));
    assert_eq!(town.get(0, sword), is("the pair's", true));
    [1, 0].iter().for_each(|&peer| town.quit(&[peer]));

    town.resume(2);
    town.worlds[2].promote();
    assert_eq!(town.put(2, sword, "the loner's", None), Ok(true));
    town.resume(0);
    town.until("the loner is told", 60, |town| !town.losses(2).is_empty());
    assert_eq!(town.get(2, sword), is("the pair's", true));
}
