//! Handovers of persistent entities, which go through their ownership records.

use palmier::{
    Outcome, Settings,
    sim::{Delays, Simulation},
};

use super::{FRAME, for_seeds, monsters, scene::Scene, seconds};
use crate::town::Town;

#[test]
fn it_stays_persistent_when_it_is_handed_over() {
    let mut scene = Scene::new(1);
    scene.town.worlds[9].add_protocol(&monsters()).unwrap();
    let ticket = scene.town.worlds[0].hand_over(scene.orc, scene.town.id(9)).unwrap();
    assert_eq!(scene.town.finish(0, ticket), Ok(Outcome::HandedOver));
    scene.town.pass(seconds(40));
    assert_eq!((scene.town.owners(scene.orc), scene.yields(0)), (vec![9], 0));
    scene.town.crash(9);
    let adopter = scene.await_adopter(12);
    scene.agree(Some((adopter, 2)), 5);
    scene.assert_never_left();
}

#[test]
fn it_stays_with_its_receiver_if_the_giver_crashes_at_once() {
    for_seeds(10, |seed| {
        let mut scene = Scene::new(seed);
        scene.give_until(9, &[9]);
        let town = &mut scene.town;
        town.crash(0);
        // This holds up the receiver's first save, while a suspicion has many ways.
        (4..8).for_each(|peer| town.sim.cut(town.peers[9], town.peers[peer]));
        town.pass(seconds(8));
        town.sim.heal();
        town.pass(seconds(40));
        assert_eq!((scene.adopters(), scene.yields(9)), (vec![9], 0));
        scene.agree(Some((9, 2)), 0);
    });
}

#[test]
fn of_two_that_are_offered_it_at_once_one_gets_it() {
    for_seeds(4, |seed| {
        let Scene { mut town, orc, .. } = Scene::new(seed);
        town.crash(9);
        let tickets = [9, 1, 2].map(|to| town.worlds[0].hand_over(orc, town.id(to)).unwrap());
        let [dead, first, second] = tickets.map(|ticket| town.finish(0, ticket).is_ok());
        assert!(!dead && first != second);
        assert_eq!(town.owners(orc), [if first { 1 } else { 2 }]);
    });
}

#[test]
fn it_is_soon_adopted_if_its_new_owner_crashes_before_it_arrives() {
    for_seeds(4, |seed| {
        let mut scene = Scene::new(seed);
        scene.give_until(5, &[]);
        scene.town.crash(5);
        let adopter = scene.await_adopter(15);
        scene.agree(Some((adopter, 2)), 5);
    });
}

#[test]
fn a_giver_does_not_take_back_what_was_adopted_while_the_receiver_was_cut_off() {
    for_seeds(4, |seed| {
        // The first run shows when it is sent, and the second cuts the receiver off just before.
        let [mut first, mut scene] = [seed; 2].map(Scene::new);
        first.give_until(5, &[]);
        scene.give_until(5, &[0]);
        scene.town.pass(first.town.sim.now() - scene.town.sim.now() - FRAME / 50);
        scene.town.sim.partition(&[scene.town.peers[5]]);
        let adopter = scene.await_adopter(15);
        scene.town.sim.heal();
        scene.town.pass(seconds(40));
        assert_eq!((scene.town.owners(scene.orc), scene.yields(0)), (vec![adopter], 0));
    });
}

#[test]
fn an_owner_that_leaves_first_finishes_handing_it_over() {
    let Scene { mut town, orc, .. } = Scene::new(1);
    let ticket = town.worlds[0].hand_over(orc, town.id(3)).unwrap();
    town.leave(0);
    assert_eq!(town.finish(0, ticket), Ok(Outcome::HandedOver));
    town.pass(seconds(20));
    assert_eq!(town.owners(orc), [3]);
}

#[test]
fn it_stays_in_view_when_it_is_handed_over_before_any_cell_lists_it() {
    // The giver's word takes longer to the observer than the receiver's, by way of anybody.
    let delays = "2 2 2 2\n2 2 2 80\n2 2 2 2\n2 80 2 2";
    for_seeds(24, |seed| {
        let sim = Simulation::new(seed, Delays::matrix(delays).unwrap());
        let mut town = Town::on(sim, Settings::default(), 3);
        let players = [0, 1, 2].map(|peer| town.player(peer, peer as f64));
        town.pass(seconds(3));
        // Just after a round of posts, the next is as far off as it can be.
        town.worlds[0].spawn(&monsters(), "rat", &1).at([0.0, 0.0]).unwrap();
        town.worlds[1].spawn(&monsters(), "rat", &1).at([0.0, 0.0]).unwrap();
        let orc = town.worlds[0].spawn(&monsters(), "orc", &1).persistent().at([0.0, 0.0]).unwrap();
        town.worlds[0].hand_over(orc, town.id(1)).unwrap();
        town.until("it has changed hands", 5, |it| {
            it.monster(2, players[2], "orc") == Some((1, 1))
        });
        town.pass(seconds(10));
        assert_eq!(town.comings_and_goings(2, "orc"), (1, 0));
    });
}
