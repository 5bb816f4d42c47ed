//! Who simulates what.

use std::collections::{BTreeMap, BTreeSet};

use palmier::{Entity, Error, Event, Outcome};

use super::{FRAME, apart, homes, orcs, secs};
use crate::{objects::for_seeds, town::Town};

fn owner(town: &Town, entity: Entity) -> Option<usize> {
    town.living.iter().copied().find(|&peer| town.worlds[peer].own(entity).is_some())
}

/// The owner of 200 monsters that walk in circles leaves them to seven players, at 5 m/s.
/// Returns whether that was smooth: without a jump, and without any passing back.
fn walk_away(seed: u64, giver: usize) -> bool {
    let mut town = homes(8, seed);
    let spot = |peer: usize| [12.0 * (peer as f64).cos(), 12.0 * (peer as f64).sin()];
    let players = Vec::from_iter((0..8).map(|peer| town.hero(peer, spot(peer))));
    let world = &town.worlds[giver];
    let monsters = Vec::from_iter((0..200).map(|it| {
        let at = [f64::from(it % 20) * 2.0 - 19.0, f64::from(it / 20) * 3.0 - 14.0];
        let monster = world.spawn(&orcs(), &format!("orc {it}"), &it).migrating().at(at).unwrap();
        // Or they would be shared out while their owner is still there.
        world.lock(monster).map(|_| monster).unwrap()
    }));
    let (mut drawn, mut moves) = (BTreeMap::new(), BTreeMap::<Entity, Vec<usize>>::new());
    // The longest step in one frame: before the owner goes, and from then on.
    let (start, mut out_of_sight, mut spread, mut steps) = (600, None, None, [0.0f64; 2]);
    for frame in 0..start + 1500 {
        if frame == start {
            monsters.iter().for_each(|&it| town.worlds[giver].unlock(it).unwrap());
        }
        let ([x, y], walked) =
            (spot(giver), 5.0 * FRAME.as_secs_f64() * f64::from((frame - start).max(0)));
        town.worlds[giver].move_to(players[giver], [x + walked, y]).unwrap();
        for world in &town.worlds {
            for monster in world.owned() {
                let Some(number) = orcs().state(&monster) else { continue };
                let (heading, [x, y, _]) =
                    (f64::from(frame) / 30.0 + f64::from(number), monster.position);
                world
                    .move_to(monster.entity, [x + 0.066 * heading.cos(), y + 0.066 * heading.sin()])
                    .unwrap();
            }
        }
        town.pass(FRAME);
        for peer in 0..8 {
            for event in town.take_events(peer) {
                match event {
                    Event::Adopted { seen, .. } => moves.entry(seen.entity).or_default().push(peer),
                    Event::Left { seen, .. } if peer != giver && frame > start => {
                        assert_eq!(seen.entity, players[giver])
                    }
                    _ => {}
                }
            }
            for seen in town.worlds[peer]
                .visible(players[peer])
                .iter()
                .filter(|it| peer != giver && &*it.protocol == "orc")
            {
                let before =
                    drawn.insert((peer, seen.entity), seen.position).filter(|_| frame > start / 2);
                let step = &mut steps[usize::from(frame > start)];
                *step = step.max(before.map_or(0.0, |it| apart(it, seen.position)));
            }
        }
        out_of_sight = out_of_sight.or((x + walked > 80.0).then_some(frame));
        spread = spread
            .or((moves.len() == 200 && town.worlds[giver].owned().len() == 1).then_some(frame));
    }
    let seconds = f64::from(spread.unwrap() - out_of_sight.unwrap()) * FRAME.as_secs_f64();
    let loads = Vec::from_iter(
        (0..8).filter(|&it| it != giver).map(|it| town.worlds[it].owned().len() - 1),
    );
    let ([before, step], all) = (steps, moves.values().map(Vec::len).sum::<usize>());
    let returns = moves.values().filter(|it| BTreeSet::from_iter(*it).len() < it.len()).count();
    println!(
        "from {giver}: spread {seconds:.1} s after the last was out of its sight, as {loads:?}"
    );
    println!(
        "{all} moves, {returns} back to a former owner; the longest step {step:.2} m, and {before:.2} before"
    );
    assert!(seconds <= 5.0 && loads.iter().all(|load| (8..=50).contains(load)));
    step < 0.5 && returns == 0 && all <= 240
}

#[test]
fn two_hundred_monsters_are_spread_over_those_who_stay() {
    for_seeds(1, |seed| assert!(walk_away(seed, 0)));
}

/// These links cannot carry all that motion beside the handovers.
#[test]
#[ignore = "a figure of the manual"]
fn two_hundred_monsters_are_spread_from_thin_links() {
    for_seeds(1, |seed| _ = [1, 4].map(|giver| walk_away(seed, giver)));
}

#[test]
fn a_monster_falls_dormant_with_nobody_near_and_wakes_for_whoever_comes() {
    let mut town = homes(4, 1);
    let [first, second] = [(1, 0.0), (2, 900.0)].map(|(peer, x)| town.hero(peer, [x, 0.0]));
    let orc = town.worlds[1].spawn(&orcs(), "orc", &9).migrating().at([5, 0]).unwrap();
    let pet = town.worlds[1].spawn(&orcs(), "pet", &9).persistent().at([5, 0]).unwrap();
    town.pass(secs(20));
    assert_eq!(owner(&town, orc), Some(1));
    town.worlds[1].set_state(orc, &8).and(town.worlds[1].teleport(first, [5000, 0])).unwrap();
    town.until("it is let go", 6, |town| owner(town, orc).is_none());
    assert_eq!(town.worlds[1].move_to(orc, [6, 0]), Ok(()));
    assert_eq!(town.worlds[1].set_state(orc, &1), Err(Error::NoSuchEntity));
    town.pass(secs(30));
    assert_eq!(
        town.count(1, |it| matches!(it, Event::Yielded { entity, .. } if *entity == orc)),
        1
    );

    town.worlds[2].teleport(second, [0, 0]).unwrap();
    town.until("it wakes", 10, |town| owner(town, orc) == Some(2));
    let woken = town.worlds[2].own(orc).unwrap();
    assert_eq!(
        (orcs().state(&woken), woken.position, owner(&town, pet)),
        (Some(8), [5.0, 0.0, 0.0], Some(1))
    );
}

#[test]
fn a_monster_that_falls_dormant_while_its_owner_is_cut_off_wakes_for_that_one() {
    for_seeds(6, |seed| {
        let mut town = homes(5, seed);
        let me = town.hero(1, [0.0, 0.0]);
        let orc = town.worlds[1].spawn(&orcs(), "orc", &9).migrating().at([5, 0]).unwrap();
        town.pass(secs(5));
        town.sim.partition(&[town.peers[1]]);
        town.worlds[1].teleport(me, [5000, 0]).unwrap();
        town.until("it is let go", 6, |town| owner(town, orc).is_none());
        town.worlds[1].teleport(me, [0, 0]).unwrap();
        town.pass(secs(4));
        town.sim.heal();
        town.until("it wakes", 30, |town| owner(town, orc) == Some(1));
    });
}

#[test]
fn one_of_several_players_gets_the_seat_and_keeps_it_until_it_is_unlocked() {
    let mut town = homes(5, 1);
    let players = [0, 1, 2, 3].map(|peer| town.hero(peer, [0.0, 0.0]));
    let car = town.worlds[0].spawn(&orcs(), "car", &0).migrating().at([1, 0]).unwrap();
    (1..4).for_each(|peer| town.await_detail(peer, players[peer], car));
    let tickets = [1, 2, 3].map(|peer| (peer, town.worlds[peer].lock(car).unwrap()));
    let results = tickets.map(|(peer, ticket)| town.finish(peer, ticket));
    let driver = owner(&town, car).unwrap();
    for (peer, result) in (1..).zip(results) {
        let refused =
            matches!(&result, Err(Error::Refused { reason, .. }) if reason.contains("locked"));
        assert!(
            if peer == driver { result == Ok(Outcome::Granted) } else { refused },
            "{result:?}"
        );
    }
    town.worlds[driver].teleport(players[driver], [5000, 0]).unwrap();
    town.pass(secs(20));
    assert_eq!(owner(&town, car), Some(driver));
    town.worlds[driver].unlock(car).unwrap();
    town.until("it migrates", 3, |town| owner(town, car).is_some_and(|it| it != driver));
}

#[test]
fn the_owner_of_a_ball_refuses_or_gives_it() {
    let mut town = homes(3, 1);
    let (eye, ball) =
        (town.hero(2, [0.0, 0.0]), town.worlds[1].spawn(&orcs(), "ball", &0).at([1, 0]).unwrap());
    town.await_detail(2, eye, ball);
    for gives in [false, true] {
        let ticket = town.worlds[2].request(ball).unwrap();
        town.pass(secs(4));
        let mut requests =
            town.take_events(1).into_iter().filter(|it| matches!(it, Event::Requested { .. }));
        let (Some(Event::Requested { entity, request, .. }), None) =
            (requests.next(), requests.next())
        else {
            panic!()
        };
        if gives {
            town.worlds[1].hand_over(entity, request.from).unwrap();
            assert_eq!(town.finish(2, ticket), Ok(Outcome::Granted));
        } else {
            town.worlds[1].refuse(&request, "offside").unwrap();
            assert!(matches!(town.finish(2, ticket), Err(Error::Refused { .. })));
        }
        assert_eq!(owner(&town, ball), Some(1 + usize::from(gives)));
    }
}
