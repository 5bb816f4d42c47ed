//! A peer that is cut off never overrules the rest, and gets back what it loses.

use std::collections::BTreeMap;

use palmier::{
    Error, Event, Outcome, Protocol,
    limits::MAX_DATA,
    sim::{Folder, Nat},
};

use super::{for_seeds, saves::is, seconds};
use crate::town::Town;

const SWORD: (&str, &str) = ("cave", "sword");

fn with_folders(seed: u64, size: usize) -> Town {
    let mut town = Town::of(seed, vec![Some(Folder::default()); size]);
    town.pass(seconds(3));
    town
}

#[test]
fn a_peer_that_resumes_out_of_reach_cannot_claim_and_gets_its_plain_write_back() {
    for_seeds(4, |seed| {
        let (mut town, ada) = (with_folders(seed, 4), seed as usize % 4);
        let bo = (ada + 1) % 4;
        town.put(ada, SWORD, "on the floor", None).unwrap();
        town.quit(&[ada]);
        assert_eq!(town.put(bo, SWORD, "Bo's", Some(1)), Ok(true));
        town.sim.partition(&[town.peers[ada]]);
        town.resume(ada);
        assert_eq!(town.get(ada, SWORD), is("on the floor", false));
        assert_eq!(town.put(ada, SWORD, "Ada's", Some(1)), Err(Error::NotFinal));
        for _ in 0..3 {
            assert_eq!(town.put(ada, SWORD, "Ada's", None), Ok(false));
        }
        assert!(town.worlds[ada].status().provisional);
        town.sim.heal();
        town.until("she is told", 60, |town| !town.losses(ada).is_empty());
        assert_eq!(town.losses(ada), [("sword".into(), Some("Ada's".into()))]);
        assert_eq!([ada, bo].map(|peer| town.get(peer, SWORD)), [(); 2].map(|()| is("Bo's", true)));
        assert_eq!(town.losses(bo), []);
    });
}

#[test]
fn a_starter_kit_from_an_offline_player_never_replaces_the_save() {
    for_seeds(4, |seed| {
        let (mut town, save) = (Town::of(seed, [None; 12]), ("saves", "cy"));
        town.put(0, save, "level 60", None).unwrap();
        town.pass(seconds(3));
        let cy = (0..12).find(|&it| town.worlds[it].objects("saves").is_empty()).unwrap();
        town.sim.partition(&[town.peers[cy]]);
        assert_eq!(town.get(cy, save), (None, false));
        assert_eq!(town.put(cy, save, "starter kit", None), Ok(false));
        town.sim.heal();
        town.until("he is told", 60, |town| !town.losses(cy).is_empty());
        assert_eq!(town.get(cy, save), is("level 60", true));
    });
}

#[test]
fn a_guest_that_is_cut_off_plays_on_and_its_writes_are_merged() {
    for_seeds(4, |seed| {
        let mut town = Town::of(seed, [None; 4]);
        town.sim.set_folder(seed.is_multiple_of(2).then(Folder::default));
        let guest = town.add();
        town.sim.set_nat(town.peers[guest], Nat::Strict);
        town.subscribe([guest], "cave");
        assert_eq!(town.put(guest, SWORD, "on the floor", None), Ok(true));
        town.pass(seconds(3));
        town.sim.partition(&[town.peers[guest]]);
        assert_eq!(town.get(guest, SWORD), is("on the floor", false));
        assert_eq!(town.put(guest, ("cave", "door"), "open", Some(0)), Err(Error::NotFinal));
        assert_eq!(town.put(guest, ("saves", "gus"), "level 2", None), Ok(false));
        assert_eq!(town.put(guest, SWORD, "Gus's", None), Ok(false));
        assert_eq!(town.put(1, SWORD, "Bo's", Some(1)), Ok(true));
        town.sim.heal();
        town.until("he is told", 60, |town| !town.losses(guest).is_empty());
        town.pass(seconds(10));
        assert_eq!(town.get(1, ("saves", "gus")), is("level 2", true));
        assert_eq!(town.worlds[guest].objects("cave")[0].value, Some("Bo's".into()));
    });
}

#[test]
fn the_word_that_the_others_are_gone_makes_results_final() {
    let mut town = with_folders(1, 5);
    town.put(0, SWORD, "on the floor", None).unwrap();
    (2..5).for_each(|peer| town.crash(peer));
    town.pass(seconds(45));
    assert_eq!(town.put(0, SWORD, "mine", Some(1)), Err(Error::NotFinal));
    town.worlds[1].promote();
    town.pass(seconds(2));
    assert_eq!(town.put(0, SWORD, "mine", Some(1)), Ok(true));
    assert!(!town.worlds[0].status().provisional && !town.worlds[1].status().provisional);
}

#[test]
fn a_claim_on_one_trunks_version_does_not_pass_for_one_on_anothers() {
    for_seeds(4, |seed| {
        let mut town = Town::of(seed, [None]);
        let guest = town.add();
        town.sim.set_nat(town.peers[guest], Nat::Strict);
        town.subscribe([guest], "cave");
        town.put(guest, SWORD, "on the floor", None).unwrap();
        town.pass(seconds(3));
        town.sim.partition(&[town.peers[guest]]);
        town.pass(seconds(40));
        town.worlds[guest].promote();
        assert_eq!(town.put(0, SWORD, "Bo's", Some(1)), Ok(true));
        assert_eq!(town.put(guest, SWORD, "Gus's", Some(1)), Ok(true));
        town.sim.heal();
        let is_online = |event: &Event| matches!(event, Event::Online);
        town.until("he is back", 30, |town| town.count(guest, is_online) > 0);
        let claim = town.put(guest, SWORD, "sharpened", Some(2));
        assert!(matches!(claim, Err(Error::Stale { .. })), "{claim:?}");
    });
}

#[test]
fn a_merge_past_a_groups_limit_tells_the_author_of_all_that_it_leaves_out() {
    const EACH: usize = 15 * 1024 * 1024 / MAX_DATA;
    let (mut town, sides) = (Town::of(1, [None; 5]), [0, 3, 4]);
    town.put(0, SWORD, "here", None).unwrap();
    town.pass(seconds(3));
    for (apart, other) in [3, 4].into_iter().flat_map(|it| (0..it).map(move |other| (it, other))) {
        town.sim.cut(town.peers[apart], town.peers[other]);
        town.sim.cut(town.peers[other], town.peers[apart]);
    }
    town.pass(seconds(45));
    for (peer, n) in (0..EACH).flat_map(|n| sides.map(|peer| (peer, n))) {
        town.put(peer, ("cave", &format!("{peer} {n}")), vec![7; MAX_DATA], None).unwrap();
    }
    town.sim.heal();
    let held = |town: &Town, peer: usize| {
        let objects = town.worlds[0].objects("cave");
        objects.iter().filter(|it| it.name.starts_with(&peer.to_string())).count()
    };
    town.until("all is there or reported", 120, |town| {
        sides.iter().all(|&peer| held(town, peer) + town.losses(peer).len() == EACH)
    });
    assert!(town.losses(3).len() + town.losses(4).len() > 0);
    assert_eq!(town.losses(0), []);
}

/// While one peer is cut off, all race for loot, and another peer fights its monsters.
fn race_and_fight(seed: u64, size: usize, outage: u64) {
    const ROUNDS: u32 = 12;
    let folder = seed.is_multiple_of(2).then(Folder::default);
    let (mut town, monsters) = (Town::of(seed, vec![folder; size]), Protocol::new("monster"));
    let away = if seed % 4 < 2 { town.owner("cave") } else { size - 1 };
    let (fighter, rival) = ((away + 1) % size, (away + 2) % size);
    let players = [away, fighter, rival].map(|peer| {
        town.worlds[peer].add_protocol(&monsters).unwrap();
        let player = town.worlds[peer].spawn(&Protocol::new("player"), &peer.to_string(), &());
        (peer, player.sees(50.0).at([0.0, 0.0]).unwrap())
    });
    let spawn = |n| town.worlds[fighter].spawn(&monsters, &format!("orc {n}"), &100u32);
    let orcs: Vec<_> = (0..10).map(|n| spawn(n).persistent().at([1.0, 0.0]).unwrap()).collect();
    (0..ROUNDS).for_each(|n| _ = town.put(rival, ("cave", &n.to_string()), "loot", None).unwrap());
    town.pass(seconds(5));

    town.worlds[away].accept_provisional_claims(seed.is_multiple_of(3));
    town.sim.partition(&[town.peers[away]]);
    let mut claims = Vec::new();
    for round in 0..ROUNDS {
        for peer in [away, fighter, rival] {
            let claim =
                town.worlds[peer].put("cave", &round.to_string(), vec![peer as u8], Some(1));
            claims.push((round, peer, claim.unwrap()));
        }
        orcs.iter().for_each(|&orc| town.worlds[fighter].set_state(orc, &(99 - round)).unwrap());
        town.pass(seconds(outage) / ROUNDS);
    }
    town.sim.heal();
    town.pass(seconds(90));

    let mut winners = BTreeMap::new();
    for (round, peer, ticket) in claims {
        let result = town.finish(peer, ticket);
        let stands =
            town.get(rival, ("cave", &round.to_string())) == (Some(vec![peer as u8].into()), true);
        match result {
            Ok(Outcome::Written { provisional, .. }) if stands => {
                assert!(peer == away || !provisional);
                assert_eq!(winners.insert(round, peer), None);
            }
            Ok(_) => {
                let lost = (round.to_string(), Some(vec![peer as u8].into()));
                assert!(peer == away && town.losses(away).contains(&lost), "{round} is lost");
            }
            Err(Error::Stale { .. }) => assert!(!stands),
            Err(error) => assert_eq!(peer, away, "{error}"),
        }
    }
    assert_eq!(winners.len(), ROUNDS as usize);
    let robbed = |event: &Event| matches!(event, Event::Yielded { .. } | Event::Conflict { .. });
    assert_eq!(town.count(fighter, robbed) + town.count(rival, robbed), 0);
    for (peer, player) in players {
        let seen = town.worlds[peer].visible(player);
        let seen = seen.iter().filter_map(|it| Some((it.owner, monsters.state(it)?)));
        assert_eq!(Vec::from_iter(seen), [(town.id(fighter), 100 - ROUNDS); 10], "peer {peer}");
    }
}

#[test]
fn the_connected_side_never_loses_a_write_or_a_monster() {
    let cases = [4, 8, 30].into_iter().flat_map(|size| [5, 15, 60, 1200].map(|it| (size, it)));
    let cases: Vec<_> = cases.collect();
    for_seeds(12, |seed| {
        let (size, outage) = cases[seed as usize % cases.len()];
        race_and_fight(seed + seed / 4 + seed / 12, size, outage);
    });
}

#[test]
fn a_host_that_returns_with_a_trunk_of_its_own_shows_it_to_nobody() {
    for_seeds(12, |seed| {
        let mut folders = vec![Some(Folder::default()); [4, 8, 30][seed as usize % 3]];
        folders[0] = Some(Folder::default().keep_all());
        let mut town = Town::of(seed, folders);
        town.pass(seconds(3));
        let group = (0..).map(|n| format!("cave {n}")).find(|it| town.owner(it) == 0).unwrap();
        let sword = (&*group, "sword");
        town.put(1, sword, "on the floor", None).unwrap();
        town.sim.partition(&[town.peers[0]]);
        town.pass(seconds(45));
        assert_eq!(town.put(0, sword, "the host's", Some(1)), Ok(true));
        assert_eq!(town.put(1, sword, "Bo's", Some(1)), Ok(true));

        town.sim.heal();
        let mut reads = Vec::new();
        while town.losses(0).is_empty() {
            assert!(reads.len() < 20_000, "the host is not told");
            reads.extend((1..4).map(|it| (it, town.worlds[it].get(sword.0, sword.1).unwrap())));
            town.pass(seconds(1) / 50);
        }
        for (peer, ticket) in reads {
            let read = town.finish(peer, ticket);
            assert!(matches!(&read, Ok(Outcome::Read { value: Some(it), .. }) if it == "Bo's"));
        }
    });
}

#[test]
fn a_host_that_has_gone_on_alone_serves_its_next_guest() {
    let mut town = Town::of(1, [Some(Folder::default().keep_all()), None, None, None]);
    town.put(1, SWORD, "on the floor", None).unwrap();
    (1..4).for_each(|peer| town.crash(peer));
    town.pass(seconds(45));
    town.sim.set_folder(None);
    let guest = town.add();
    town.sim.set_nat(town.peers[guest], Nat::Strict);
    assert_eq!(town.put(guest, SWORD, "Gus's", Some(1)), Ok(true));
}

#[test]
fn each_brief_outage_is_waited_out_however_long_ago_the_last_one_began() {
    for_seeds(2, |seed| {
        let mut town = Town::of(seed, [None; 24]);
        let groups: Vec<_> = (0..20).map(|n| format!("cave {n}")).collect();
        for (version, rest) in [(0, 40), (1, 660), (2, 0)] {
            town.sim.partition(&[town.peers[4]]);
            let claim = |group: &String| town.worlds[4].put(group, "sword", "mine", Some(version));
            let claims: Vec<_> = groups.iter().map(claim).collect();
            town.pass(seconds(15));
            town.sim.heal();
            for ticket in claims {
                let result = town.finish(4, ticket.unwrap());
                assert!(matches!(result, Ok(Outcome::Written { provisional: false, .. })));
            }
            town.pass(seconds(rest));
        }
    });
}
