use std::time::Duration;

use palmier::{Delivery, Entity, Error, Id, Outcome, Protocol, limits::MAX_DATA};

use super::{FRAME, for_cases, for_seeds, monsters, seconds, town};
use crate::town::Town;

/// Peers 0 to 3 have players, and peer 0 an orc that they all see.
fn scene(seed: u64) -> (Town, Vec<Entity>, Entity) {
    let mut town = town(10, seed);
    let players: Vec<_> = (0..4).map(|peer| town.player(peer, peer as f64)).collect();
    let orc = town.worlds[0].spawn(&monsters(), "orc", &7).sees(20.0).at([0.0, 0.0]).unwrap();
    town.until("all see it", 10, |town| {
        (0..4).all(|peer| town.monster(peer, players[peer], "orc") == Some((0, 7)))
    });
    (town, players, orc)
}

#[test]
fn observers_see_a_walking_entity_change_hands_without_a_break() {
    const SPEED: f64 = 1.5;
    for_seeds(2, |seed| {
        let (mut town, players, orc) = scene(seed);
        town.worlds[0].turn_to(orc, [0.0, 0.0, 1.0, 0.0]).unwrap();
        town.worlds[0].set_values(orc, &[0.5]).unwrap();
        let (start, mut shown) = (town.sim.now(), [0.0; 4]);
        for frame in 0..400 {
            let x = SPEED * (town.sim.now() - start).as_secs_f64();
            let owners = town.owners(orc);
            assert!(owners.len() <= 1);
            owners.iter().for_each(|&owner| town.worlds[owner].move_to(orc, [x, 0.0]).unwrap());
            if let Some(turn) = [40, 80, 120].iter().position(|&due| due == frame) {
                town.worlds[turn].hand_over(orc, town.id((turn + 1) % 3)).unwrap();
            }
            town.pass(FRAME);
            for peer in 0..4 {
                let seen = town.seen(peer, players[peer], "orc").unwrap();
                let step = seen.position[0] - std::mem::replace(&mut shown[peer], seen.position[0]);
                // An owner sees it exactly, and others within the protocol's tolerance.
                let jolt = (step - SPEED * FRAME.as_secs_f64()).abs();
                assert!(frame < 20 || jolt <= 0.1, "{peer} at {frame}: {step}");
                assert_eq!((seen.entity, monsters().state(&seen)), (orc, Some(7)));
            }
        }
        assert_eq!(town.owners(orc), [0]);
        for (peer, &player) in players.iter().enumerate() {
            assert_eq!(town.comings_and_goings(peer, "orc").1, 0);
            let seen = town.seen(peer, player, "orc").unwrap();
            assert_eq!((seen.orientation, seen.values), (Some([0.0, 0.0, 1.0, 0.0]), vec![0.5]));
        }
        let [(adopted, from)] = &town.adoptions(1)[..] else { panic!("one adoption") };
        assert_eq!((adopted.entity, *from, adopted.owner), (orc, Some(0), town.id(1)));
        assert!((adopted.velocity[0] - SPEED).abs() < 0.05, "{adopted:?}");
        town.worlds[0].teleport(orc, [-18.5, 0.0]).unwrap();
        town.until("it has kept its interest", 5, |town| town.worlds[0].visible(orc).len() == 2);
    });
}

#[test]
fn a_refusal_says_why_and_leaves_the_entity_where_it_was() {
    let (mut town, _, orc) = scene(1);
    town.worlds[1].spawn(&monsters(), "orc", &1).at([500.0, 0.0]).unwrap();
    town.crash(2);
    let (stranger, nobody) = (town.id(9), Id::from(12345));
    let cases =
        [(stranger, "protocol"), (town.id(1), "name"), (town.id(2), "answer"), (nobody, "answer")];
    for (to, why) in cases {
        let ticket = town.worlds[0].hand_over(orc, to).unwrap();
        let error = town.finish(0, ticket).unwrap_err();
        assert!(matches!(error, Error::Declined { reason, .. } if reason.contains(why)), "{error}");
        assert_eq!(town.owners(orc), [0]);
    }
    assert_eq!(town.worlds[3].hand_over(orc, town.id(0)), Err(Error::NoSuchEntity));
}

#[test]
fn an_entity_that_is_refused_at_the_last_moment_comes_back() {
    let (mut town, players, orc) = scene(2);
    let ticket = town.worlds[0].hand_over(orc, town.id(1)).unwrap();
    while town.owners(orc) == [0] {
        town.pass(Duration::from_millis(1));
    }
    town.worlds[1].remove_protocol("monster");
    let rival = town.worlds[0].spawn(&monsters(), "orc", &1).at([0.0, 0.0]);
    assert_eq!(rival, Err(Error::NameTaken));
    assert!(matches!(town.finish(0, ticket), Err(Error::Declined { .. })));
    town.worlds[0].set_state(orc, &8).unwrap();
    town.pass(seconds(12));
    assert_eq!((town.owners(orc), town.monster(3, players[3], "orc")), (vec![0], Some((0, 8))));
    assert_eq!(town.comings_and_goings(3, "orc"), (1, 0));
}

#[test]
fn no_fault_at_any_moment_makes_two_owners() {
    for_cases(&Vec::from_iter(0..16), |seed, fault| {
        let (mut town, players, orc) = scene(seed);
        let (giver, taker) = (town.peers[0], town.peers[1]);
        town.lose(0.05);
        let ticket = town.worlds[0].hand_over(orc, town.id(1)).unwrap();
        // While each of the four messages is on its way.
        town.pass(town.sim.delay(giver, taker) * [1, 3, 5, 7][fault / 4] / 2);
        match fault % 4 {
            0 => town.sim.partition(&[taker]),
            1 => town.sim.cut(taker, giver),
            2 => town.sim.pause(taker, seconds(6)),
            _ => town.crash(1),
        }
        for frame in 0..200 {
            town.pass(FRAME);
            let gained = town.adoptions(1).len();
            assert!(gained + usize::from(town.worlds[0].set_size(orc, 0.0).is_ok()) <= 1);
            if frame == 120 {
                town.sim.heal();
            }
        }
        let owners = match town.finish(0, ticket) {
            Err(Error::Declined { .. }) => vec![0],
            _ if fault % 4 == 3 => vec![],
            result => result.map(|_| vec![1]).unwrap(),
        };
        assert_eq!(town.owners(orc), owners, "fault {fault}");
        town.until("an observer agrees", 30, |town| {
            town.monster(3, players[3], "orc") == owners.first().map(|&owner| (owner, 7))
        });
    });
}

/// Hands the orc from peer 0 to peer 1, and cuts what the one or the other sends of the second step.
fn overdue(seed: u64, arrives: bool) -> (Town, Entity) {
    let (mut town, _, orc) = scene(seed);
    let ticket = town.worlds[0].hand_over(orc, town.id(1)).unwrap();
    let delay = town.sim.delay(town.peers[0], town.peers[1]);
    town.pass(delay * if arrives { 5 } else { 3 } / 2);
    town.sim.partition(&[town.peers[0]]);
    assert!(matches!(town.finish(0, ticket), Err(Error::Unavailable { .. })));
    assert_eq!(town.owners(orc), Vec::from_iter(arrives.then_some(1)));
    (town, orc)
}

#[test]
fn an_overdue_entity_that_is_refused_comes_back_to_its_giver() {
    let (mut town, orc) = overdue(1, false);
    town.worlds[1].remove_protocol("monster");
    town.pass(seconds(300));
    town.sim.heal();
    town.until("it is back", 120, |town| town.owners(orc) == [0]);
    assert!(matches!(&town.adoptions(0)[..], [(seen, Some(1))] if seen.entity == orc));
}

#[test]
fn an_overdue_entity_that_has_moved_on_is_not_given_again() {
    for restarts in [false, true] {
        let (mut town, orc) = overdue(1, true);
        let ticket = town.worlds[1].hand_over(orc, town.id(2)).unwrap();
        assert_eq!(town.finish(1, ticket), Ok(Outcome::HandedOver));
        if restarts {
            town.restart(1, 2);
            town.player(1, 0.0);
        }
        town.pass(seconds(300));
        town.sim.heal();
        town.pass(seconds(120));
        assert_eq!(town.owners(orc), [2]);
    }
}

#[test]
fn a_handover_ends_with_one_owner_after_a_cut_of_any_length() {
    let cases = [35, 200, 1200].map(|span| [0, 1, 2, 3].map(|moment| (span, moment))).concat();
    for_cases(&cases, |seed, (span, moment)| {
        let (mut town, players, orc) = scene(seed);
        let ticket = town.worlds[0].hand_over(orc, town.id(1)).unwrap();
        // Before each of the four messages leaves.
        town.pass(
            town.sim.delay(town.peers[0], town.peers[1]) * (2 * moment).max(1) / 2 - FRAME / 50,
        );
        town.sim.partition(&[town.peers[seed as usize % 2]]);
        town.pass(seconds(span));
        town.sim.heal();
        let owner = match town.finish(0, ticket) {
            Err(Error::Declined { .. }) => 0,
            Ok(_) | Err(Error::Unavailable { .. }) => 1,
            other => panic!("{other:?}"),
        };
        town.until("an observer sees its owner", 120, |town| {
            town.monster(3, players[3], "orc") == Some((owner, 7))
        });
        town.pass(seconds(30));
        assert_eq!((town.owners(orc), town.adoptions(1).len()), (vec![owner], owner));
    });
}

/// The grant chain then no longer leads from the owner that the observer knows to the present one.
#[test]
fn an_observer_that_has_missed_many_handovers_sees_the_entity_again() {
    for_seeds(4, |seed| {
        let (mut town, players, orc) = scene(seed);
        town.sim.pause(town.peers[3], seconds(30));
        town.pass(seconds(20));
        for turn in 0..9 {
            let ticket = town.worlds[turn % 2].hand_over(orc, town.id(1 - turn % 2)).unwrap();
            assert_eq!(town.finish(turn % 2, ticket), Ok(Outcome::HandedOver));
        }
        town.until("it is seen", 60, |town| town.monster(3, players[3], "orc") == Some((1, 7)));
    });
}

#[test]
fn messages_follow_an_entity_to_its_new_owner() {
    let (mut town, _, orc) = scene(3);
    town.worlds[0].hand_over(orc, town.id(1)).unwrap();
    for number in 0..60 {
        town.worlds[3].tell(orc, vec![number], Delivery::Reliable).unwrap();
        town.pass(FRAME / 2);
    }
    town.pass(seconds(2));
    let mut told = [town.told(0), town.told(1)].concat();
    told.sort();
    assert_eq!(told, Vec::from_iter((0..60).map(|number| (orc, 3, number))));
}

#[test]
fn a_peer_that_leaves_first_finishes_handing_over_even_the_largest_state() {
    let (mut town, players, _) = scene(4);
    let (books, text) = (Protocol::new("book"), "x".repeat(MAX_DATA - 3));
    town.worlds[1].add_protocol(&books).unwrap();
    let book = town.worlds[0].spawn(&books, "book", &text).at([0.0, 0.0]).unwrap();
    let ticket = town.worlds[0].hand_over(book, town.id(1)).unwrap();
    town.leave(0);
    assert_eq!(town.finish(0, ticket), Ok(Outcome::HandedOver));
    town.pass(seconds(10));
    assert_eq!(books.state(&town.seen(1, players[1], "book").unwrap()), Some(text));
    assert_eq!((town.owners(book), town.comings_and_goings(3, "book").1), (vec![1], 0));
}
