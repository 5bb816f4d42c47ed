//! What a peer can tell its game about routes and links.

use std::time::Duration;

use palmier::{Delivery, Event, Id, Outcome, Profile, World};

use crate::town::{TICK, Town};

#[test]
fn a_trace_names_the_peers_that_a_lookup_passes_and_no_game_hears_of_it() {
    let mut town = Town::new(Profile::Paper, 100, 1);
    let mut longest = 0;
    for number in 0..50 {
        let key = Id::hash(&[number]);
        let ticket = town.worlds[0].trace(key).unwrap();
        let Ok(Outcome::Traced { path, .. }) = town.finish(0, ticket) else { panic!() };
        let owner = town.worlds.iter().map(World::id).min_by_key(|id| id.rank(key));
        assert_eq!((path[0], path.last().copied()), (town.id(0), owner));
        for hop in path.windows(2) {
            assert!(hop[1].rank(key) < hop[0].rank(key));
            assert!(town.worlds[town.index(hop[0])].links().iter().any(|it| it.peer == hop[1]));
        }
        longest = longest.max(path.len());
    }
    assert!(longest > 2);
    town.pass(TICK);
    assert!(!town.events.iter().flatten().any(|event| matches!(event, Event::Routed { .. })));
}

#[test]
fn both_ends_of_a_link_count_its_bytes() {
    let mut town = Town::new(Profile::Fast, 2, 1);
    let before = town.worlds[0].links()[0];
    town.worlds[0].send(town.id(1), vec![0; 40_000], Delivery::Reliable).unwrap();
    town.until("it has come", 5, |town| town.worlds[1].links()[0].bytes_in > 40_000);
    let link = town.worlds[0].links()[0];
    assert!((40_000..41_000).contains(&(link.bytes_out - before.bytes_out)));
    assert_eq!((link.peer, link.relayed), (town.id(1), false));
    assert_eq!(link.round_trip, town.worlds[0].round_trip(link.peer));
}

#[test]
fn a_busy_link_is_measured_every_ten_seconds_while_the_game_asks_and_an_idle_one_is_left_alone() {
    let upkeep = |busy: bool, asked: bool| {
        let mut town = Town::new(Profile::Fast, 2, 1);
        for _ in 0..650 {
            for (from, to) in [(0, 1), (1, 0)].into_iter().filter(|_| busy) {
                town.worlds[from].send(town.id(to), "here", Delivery::Ordinary).unwrap();
            }
            if asked {
                assert!(town.worlds[0].round_trip(town.id(1)).is_some());
            }
            town.pass(Duration::from_millis(100));
        }
        town.worlds[1].counters().upkeep_messages
    };
    assert!((5..=7).contains(&(upkeep(true, true) - upkeep(true, false))));
    assert_eq!(upkeep(false, true), upkeep(false, false));
}
