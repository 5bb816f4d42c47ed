//! Persistent entities whose owner lives, but is cut off.

use palmier::{
    Entity,
    sim::{Folder, Nat},
};

use super::{FRAME, for_cases, for_seeds, monsters, scene::Scene, seconds, town};
use crate::town::Town;

#[test]
fn an_owner_that_was_paused_or_cut_off_yields() {
    for_cases(&[true, false], |seed, paused| {
        let mut scene = Scene::new(seed);
        let owner = scene.town.peers[0];
        if paused {
            scene.town.sim.pause(owner, seconds(20))
        } else {
            scene.town.sim.partition(&[owner])
        }
        let adopter = scene.await_adopter(15);
        scene.town.worlds[adopter].set_state(scene.orc, &3).unwrap();
        scene.town.pass(seconds(20));
        scene.town.sim.heal();
        let orc = scene.orc;
        scene.town.until("it yields", 60, |town| town.owners(orc) == [adopter]);
        scene.town.pass(seconds(30));
        scene.agree(Some((adopter, 3)), 0);
        assert_eq!((scene.yields(0), scene.adopters()), (1, vec![adopter]));
    });
}

#[test]
fn a_broken_link_to_a_living_owner_is_no_reason_to_adopt() {
    for_seeds(2, |seed| {
        let mut scene = Scene::new(seed);
        let (owner, observer) = (scene.town.peers[0], scene.town.peers[1]);
        scene.town.sim.cut(owner, observer);
        scene.town.sim.cut(observer, owner);
        scene.town.pass(seconds(20));
        scene.town.sim.heal();
        scene.agree(Some((0, 2)), 30);
        assert_eq!((scene.adopters(), scene.yields(0)), (vec![], 0));
    });
}

#[test]
fn after_a_partition_there_is_one_owner_and_all_see_it() {
    for_seeds(2, |seed| {
        let mut scene = Scene::new(seed);
        let side: Vec<_> = scene.town.peers.iter().copied().step_by(2).collect();
        scene.town.sim.partition(&side);
        scene.town.pass(seconds(60));
        scene.town.sim.heal();
        scene.town.pass(seconds(90));
        let [owner] = scene.town.owners(scene.orc)[..] else { panic!("not one owner") };
        scene.town.worlds[owner].set_state(scene.orc, &9).unwrap();
        scene.agree(Some((owner, 9)), 3);
    });
}

#[test]
fn an_owner_that_is_cut_off_cannot_despawn_what_the_others_still_fight() {
    for_seeds(2, |seed| {
        let mut scene = Scene::new(seed);
        scene.town.sim.partition(&scene.town.peers[..1]);
        let adopter = scene.await_adopter(15);
        scene.town.worlds[0].despawn(scene.orc).unwrap();
        scene.town.pass(seconds(45));
        scene.town.sim.heal();
        scene.town.pass(seconds(60));
        scene.agree(Some((adopter, 2)), 0);
        assert_eq!(scene.yields(adopter), 0);
    });
}

#[test]
fn a_despawn_on_a_branch_neither_hides_nor_takes_what_its_owner_has_kept() {
    let cases = [
        (false, false, false, 5),
        (false, true, true, 5),
        (false, true, false, 40),
        (true, false, false, 10),
    ];
    // A witness with a folder makes the orc dormant, on a branch of its own.
    for_cases(&cases, |seed, (witness_keeps, crashes, owner_looks, limit)| {
        let mut town = Town::of(seed, [Some(Folder::default())]);
        let [guest, witness] = [true, witness_keeps].map(|keeps| {
            town.sim.set_folder(keeps.then(Folder::default));
            let peer = town.add();
            town.sim.set_nat(town.peers[peer], Nat::Strict);
            peer
        });
        let orc = town.worlds[0].spawn(&monsters(), "orc", &2).persistent().at([0.0, 0.0]).unwrap();
        let [_, eye] = [guest, witness].map(|peer| town.player(peer, 3.0));
        let owners_eye = owner_looks.then(|| town.player(0, 5.0));
        // A namesake keeps the witness from adopting it.
        town.worlds[witness].spawn(&monsters(), "orc", &0).at([900.0, 0.0]).unwrap();
        town.pass(seconds(20));
        town.sim.partition(&town.peers[..1]);
        town.until("the guest adopts it", 90, |town| !town.adoptions(guest).is_empty());
        town.worlds[guest].despawn(orc).unwrap();
        town.sim.heal();
        town.until("the guest is back", 30, |town| town.worlds[guest].status().online);
        town.pass(FRAME * 5);
        if crashes {
            town.crash(guest);
        }
        town.until("the witness is back", 30, |town| town.worlds[witness].status().online);
        town.pass(seconds(limit));
        assert_eq!(town.monster(witness, eye, "orc"), Some((0, 2)));
        assert!(owners_eye.is_none_or(|eye| town.monster(0, eye, "orc") == Some((0, 2))));
    });
}

/// Peer 1 is alone with its orc, which has 100 hit points.
fn duel(seed: u64, folder: Option<Folder>) -> (Town, Entity) {
    let mut town = Town::of(seed, [folder; 12]);
    town.player(1, 0.0);
    let orc = town.worlds[1].spawn(&monsters(), "orc", &100).persistent().at([1.0, 0.0]).unwrap();
    town.pass(seconds(5));
    town.sim.partition(&[town.peers[1]]);
    (town, orc)
}

#[test]
fn what_an_owner_does_offline_stands_if_nobody_has_taken_the_entity() {
    let cases = [(true, Some(Folder::default())), (false, Some(Folder::default())), (false, None)];
    for_cases(&cases, |seed, (quits, folder)| {
        let (mut town, orc) = duel(seed, folder);
        town.pass(seconds(15));
        town.worlds[1].set_state(orc, &40).unwrap();
        if quits {
            town.leave(1);
        } else {
            town.worlds[1].despawn(orc).unwrap();
        }
        town.pass(seconds(50));
        town.sim.heal();
        if quits {
            town.resume(1);
        }
        town.pass(seconds(60));
        let player = town.player(2, 0.0);
        town.pass(seconds(10));
        assert_eq!(town.monster(2, player, "orc"), quits.then_some((2, 40)));
    });
}

#[test]
fn an_owner_that_returns_does_not_adopt_its_own_entity_as_it_was() {
    for_cases(&[8, 10, 12, 17, 25], |seed, outage| {
        let (mut town, orc) = duel(seed, None);
        town.pass(seconds(outage));
        town.worlds[1].set_state(orc, &40).unwrap();
        town.sim.heal();
        town.pass(seconds(30));
        let player = town.player(2, 0.0);
        town.pass(seconds(5));
        assert_eq!((town.monster(2, player, "orc"), town.adoptions(1)), (Some((1, 40)), vec![]));
    });
}

#[test]
fn an_observer_that_has_lost_the_owner_adopts_what_was_saved_since() {
    for_seeds(4, |seed| {
        let mut town = town(16, seed);
        let player = town.player(1, 0.0);
        let orc = town.worlds[0].spawn(&monsters(), "orc", &100).persistent().at([1.0, 0.0]);
        town.pass(seconds(5));
        town.sim.cut(town.peers[0], town.peers[1]);
        town.worlds[0].set_state(orc.unwrap(), &10).unwrap();
        town.pass(seconds(2));
        town.crash(0);
        town.until("it is adopted", 30, |town| !town.adoptions(1).is_empty());
        town.pass(seconds(1));
        assert_eq!(town.monster(1, player, "orc"), Some((1, 10)));
    });
}
