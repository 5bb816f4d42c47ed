//! Tier two: who sees whom, and the faults at the edges of a view.

use std::collections::BTreeSet;

use palmier::{Detail, Entity, Error, Interest, Protocol, World, sim::Faults};
use palmier_overlay::Random;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::town::PROFILES;

#[test]
fn views_agree_with_brute_force() {
    for (seed, profile) in (1..).zip(PROFILES) {
        let (mut town, mut random) = (Town::new(profile, 12, seed), Random::seed_from_u64(seed));
        let place =
            |random: &mut Random| [(); 3].map(|()| random.random_range(-100.0..100.0f64).round());
        let mut things = Vec::new();
        for index in 0..200 {
            let (at, bits) = (place(&mut random), random.random_range(0..8));
            let size = [0.0, 0.0, 2.0, 60.0][random.random_range(0..4)];
            let spawn = town.worlds[index % 12].spawn(&people(), &index.to_string(), &0);
            things.push((spawn.size(size).attributes(bits).at(at).unwrap(), at, size, bits));
        }
        let mut eyes = Vec::new();
        for peer in 0..12 {
            let (at, reach) = (place(&mut random), random.random_range(20.0..140.0));
            let (cuboid, smallest) = (peer % 2 == 0, if peer % 3 == 0 { 1.0 } else { 0.0 });
            let (with, without) = [(0, 0), (1, 0), (2, 4)][random.random_range(0..3)];
            let area = if cuboid {
                Interest::cuboid([reach, 30.0, reach])
            } else {
                Interest::sphere(reach)
            };
            let interest = area.smallest(smallest).with(with).without(without);
            let matches = |&&(_, other, size, bits): &&(Entity, [f64; 3], f64, u64)| {
                let apart = [0, 1, 2].map(|axis| (other[axis] - at[axis]).abs());
                let length = |v: [f64; 3]| v.iter().map(|x| x * x).sum::<f64>().sqrt();
                let outside =
                    [apart[0] - reach, apart[1] - 30.0, apart[2] - reach].map(|x| x.max(0.0));
                let near =
                    if cuboid { length(outside) <= size } else { length(apart) <= reach + size };
                near && size >= smallest && bits & with == with && bits & without == 0
            };
            let due: BTreeSet<_> = things.iter().filter(matches).map(|thing| thing.0).collect();
            eyes.push(((peer, town.worlds[peer].watch(interest, at).unwrap()), due));
        }
        assert!(eyes.iter().map(|(_, due)| due.len()).sum::<usize>() > 100);
        let right = |town: &Town| {
            eyes.iter().all(|(eye, due)| {
                town.view(*eye).iter().map(|seen| seen.entity).collect::<BTreeSet<_>>() == *due
            })
        };
        town.until("all views are right", 10, right);
        town.pass(30 * SECOND);
        assert!(right(&town));
        assert!((0..12).all(|peer| town.count(peer, |e| matches!(e, Event::Left { .. })) == 0));
    }
}

#[test]
fn only_the_nearest_are_shown() {
    let mut town = town(4);
    let people: Vec<_> =
        (0..30).map(|i| town.person(i % 3, &i.to_string(), [i as f64 * 3.0, 0.0], 0.0)).collect();
    town.worlds[3].add_protocol(&super::people()).unwrap();
    let eye = (3, town.worlds[3].watch(Interest::sphere(500.0).nearest(5), [-1.0, 0.0]).unwrap());
    let shows = |town: &Town, range: std::ops::Range<usize>| {
        assert!(town.view(eye).len() <= 5);
        people[range].iter().all(|&one| town.sees(eye, one).is_some_and(|seen| !seen.is_coarse()))
    };
    town.until("the first five", 5, |town| shows(town, 0..5));
    town.worlds[3].teleport(eye.1, [88.0, 0.0]).unwrap();
    town.until("the last five", 5, |town| shows(town, 25..30));
}

#[test]
fn an_entity_on_the_edge_does_not_flicker_and_one_just_outside_leaves() {
    let mut town = town(3);
    let (eye, ada) =
        (town.person(0, "eye", [0.0, 0.0], 50.0), town.person(1, "ada", [49.0, 0.0], 0.0));
    town.until_seen(eye, ada);
    town.walk(ada, 20, |t| [50.0 - (3.0 * t).cos(), 0.0], |_, _| {});
    assert_eq!(town.visits(eye, ada), "E");
    town.worlds[1].move_to(ada.1, [50.5, 0.0]).unwrap();
    town.until("it leaves", 5, |town| town.visits(eye, ada) == "EL");
}

#[test]
fn nothing_vanishes_at_borders() {
    for (seed, coarse) in [(1, false), (2, false), (3, true), (4, true)] {
        let mut town = Town::new(Profile::Fast, 16, seed);
        town.crowd(100, [BORDER - 45.0, BORDER - 45.0], 10.0);
        town.sim.set_faults(Faults { loss: 0.02, duplication: 0.1, reordering: 3 * FRAME });
        let interest = Interest::sphere(150.0);
        let eye = town.worlds[0]
            .watch(if coarse { interest.coarse() } else { interest }, [BORDER, BORDER]);
        let eye = (0, eye.unwrap());
        // Across an edge and then a corner.
        let path = |t: f64| [BORDER - 80.0 + 4.0 * t, BORDER - 80.0 + 4.0 * t];
        let ada = town.person(1, "ada", path(0.0), 0.0);
        town.pass(10 * SECOND);
        let mut last = f64::MIN;
        town.walk(ada, 40, path, |town, _| {
            let x = town.sees(eye, ada).expect("it stays in view").position[0];
            assert!(x >= last - 0.01, "a step back from {last} to {x}");
            last = x;
        });
        assert_eq!(town.visits(eye, ada), "E");
    }
}

#[test]
fn there_are_no_ghosts() {
    let exits: [fn(&mut Town, Owned); 5] = [
        |town, (peer, entity)| town.worlds[peer].despawn(entity).unwrap(),
        |town, (peer, _)| town.leave(peer),
        |town, (peer, _)| town.crash(peer),
        |town, (peer, entity)| town.worlds[peer].teleport(entity, [9e5, -9e5]).unwrap(),
        |town, ada| {
            town.sim.set_faults(Faults { loss: 0.3, reordering: 6 * FRAME, ..Faults::default() });
            town.walk(ada, 4, |t| [40.0 + 5.0 * t, 0.0], |_, _| {});
            town.sim.set_faults(Faults::default());
        },
    ];
    for (exit, coarse) in exits.iter().flat_map(|exit| [(exit, false), (exit, true)]) {
        let mut town = town(8);
        let eye = town.person(0, "eye", [0.0, 0.0], 50.0);
        if coarse {
            town.worlds[0].set_interest(eye.1, Some(Interest::sphere(50.0).coarse())).unwrap();
        }
        let ada = town.person(1, "ada", [30.0, 0.0], 50.0);
        town.until_seen(eye, ada);
        town.walk(ada, 2, |t| [30.0 + 5.0 * t, 0.0], |_, _| {});
        exit(&mut town, ada);
        // A map has no link to the owner, so it learns of a crash from the lease.
        town.until("it leaves", if coarse { 20 } else { 7 }, |town| town.sees(eye, ada).is_none());
        town.pass(40 * SECOND);
        assert_eq!(town.visits(eye, ada), "EL");
    }
}

#[test]
fn a_late_joiner_soon_sees_the_present_state() {
    // In a large ring it needs three new links, while it still fills its table.
    for (seed, size, seconds) in [(1, 2, 1), (2, 10, 1), (3, 60, 2)] {
        let mut town = Town::new(Profile::Fast, size, seed);
        let ada = town.person(1, "ada", [0.0, 0.0], 50.0);
        town.walk(ada, 2, |t| [3.0 * t, 1.0], |_, _| {});
        town.worlds[1].set_state(ada.1, &7).unwrap();
        town.pass(60 * SECOND);
        let newcomer = town.add();
        town.until("it has joined", 10, |town| town.worlds[newcomer].status().joined);
        let eye = town.person(newcomer, "eye", [10.0, 0.0], 50.0);
        town.until("it sees her", seconds, |town| town.sees(eye, ada).is_some());
        let seen = town.sees(eye, ada).unwrap();
        assert_eq!((seen.position, people().state(&seen)), ([6.0, 1.0, 0.0], Some(7)));
    }
}

#[test]
fn a_restarted_player_is_there_once() {
    let mut town = town(6);
    let (eye, old) =
        (town.person(0, "eye", [0.0, 0.0], 50.0), town.person(1, "ada", [1.0, 0.0], 50.0));
    town.until_seen(eye, old);
    town.restart(1, 0);
    let new = town.person(1, "ada", [2.0, 0.0], 50.0);
    town.until("the new one is seen", 5, |town| {
        assert!(town.view(eye).len() <= 1);
        town.sees(eye, new).is_some()
    });
    town.pass(30 * SECOND);
    assert_eq!(
        [town.visits(eye, old), town.visits(eye, new), town.visits(new, old)],
        ["EL", "E", ""]
    );
}

#[test]
fn protocols_come_and_go_and_pick_their_own_detail() {
    let mut town = town(2);
    let [near, far, hidden] =
        [10.0, 60.0, 90.0].map(|x| town.person(1, &x.to_string(), [x, 0.0], 0.0));
    let eye = (0, town.worlds[0].watch(Interest::sphere(100.0), [0.0, 0.0]).unwrap());
    let details = |town: &Town| {
        [near, far, hidden].map(|one| town.sees(eye, one).map(|seen| !seen.is_coarse()))
    };
    town.until("all show coarsely", 5, |town| details(town) == [Some(false); 3]);
    let picky = people().filter(|glimpse| match glimpse.distance {
        ..50.0 => Detail::Rate(0),
        ..80.0 => Detail::Coarse,
        _ => Detail::Hidden,
    });
    town.worlds[0].add_protocol(&picky).unwrap();
    town.until("each shows as picked", 5, |town| details(town) == [Some(true), Some(false), None]);
    assert_eq!(Protocol::<u32>::new("other").state(&town.sees(eye, near).unwrap()), None);
    town.worlds[0].remove_protocol("person");
    town.until("all show coarsely again", 5, |town| details(town) == [Some(false); 3]);
    town.until("the game has heard", 1, |town| town.story(eye, near).replace('M', "") == "ECC");
}

#[test]
fn bad_calls_name_their_cause_and_change_nothing() {
    fn shared<T: Send + Sync>(world: &T) -> &T {
        world
    }
    let town = town(1);
    let world: &World = shared(&town.worlds[0]);
    let spawn = |name| world.spawn(&people(), name, &0);
    let ada = spawn("ada").at([1e6, -1e6, 1e6]).unwrap();
    let cause = |error: Option<Error>| error.expect("an error").to_string();
    assert_eq!(spawn("ada").at([0, 0]), Err(Error::NameTaken));
    assert!(cause(spawn("bob").at([1e6 + 1.0, 0.0]).err()).contains("a coordinate"));
    assert!(cause(spawn("bob").sees(-1.0).at([0, 0]).err()).contains("a distance"));
    assert!(cause(spawn("").at([0, 0]).err()).contains("a name"));
    assert!(cause(world.move_to(ada, [f64::NAN, 0.0]).err()).contains("NaN"));
    assert!(cause(world.turn_to(ada, [0.0; 4]).err()).contains("quaternion"));
    assert!(cause(world.set_values(ada, &[0.0; 65]).err()).contains("64"));
    assert!(cause(world.set_state(ada, &vec![1u8; 70_000]).err()).contains("too large"));
    assert!(cause(world.add_protocol(&people().rates([])).err()).contains("rates"));
    spawn("bob").at([0, 0]).unwrap();
    world.despawn(ada).unwrap();
    assert_eq!(world.move_to(ada, [0, 0]), Err(Error::NoSuchEntity));
}

#[test]
fn an_entity_of_exactly_the_smallest_size_is_seen() {
    let (mut town, size) = (town(2), 1.0 / 3.0);
    let ada = (1, town.worlds[1].spawn(&people(), "ada", &0).size(size).at([0, 0]).unwrap());
    let eye = (0, town.worlds[0].watch(Interest::sphere(9.0).smallest(size), [0, 0]).unwrap());
    town.until_seen(eye, ada);
}

#[test]
fn of_two_spawns_of_a_name_in_one_instant_the_later_stays() {
    let mut town = town(8);
    let eye = town.person(0, "eye", [BORDER, 0.0], 50.0);
    for round in 0..8 {
        let (name, side) = (round.to_string(), if round % 2 == 0 { 9.0 } else { -9.0 });
        let (peer, old) = town.person(1, &name, [BORDER + side, 0.0], 0.0);
        town.worlds[peer].despawn(old).unwrap();
        let new = town.person(1, &name, [BORDER - side, 0.0], 0.0);
        town.pass(3 * SECOND);
        assert!(town.sees(eye, new).is_some(), "round {round}");
    }
}
