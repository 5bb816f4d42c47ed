//! Regions: who is there, and who has gone.

use std::time::Duration;

use palmier::{Bytes, Delivery, Event, MAX_DATA, Profile};

use crate::town::{PROFILES, Town};

fn avatar(peer: usize, size: usize) -> Bytes {
    vec![peer as u8; size].into()
}

fn all_see_each_other(town: &Town, visitors: &[usize], size: usize) -> bool {
    visitors.iter().all(|&peer| {
        let others = visitors.iter().filter(|&&other| other != peer);
        let mut due = Vec::from_iter(others.map(|&other| (town.id(other), avatar(other, size))));
        due.sort();
        town.worlds[peer].avatars("r") == due
    })
}

#[test]
fn each_arrival_and_each_way_of_going_is_told_exactly_once() {
    for profile in PROFILES {
        let mut town = Town::new(profile, 40, 1);
        let root = town.owner("r");
        let mut visitors =
            Vec::from_iter((0..40).filter(|&peer| peer != root).take(7).chain([root]));
        for &peer in &visitors {
            town.worlds[peer].enter("r", avatar(peer, 3)).unwrap();
        }
        town.until("all have arrived", 5, |town| all_see_each_other(town, &visitors, 3));
        let ways: [fn(&mut Town, usize); 4] = [
            Town::crash,
            |town, peer| town.worlds[peer].unsubscribe("r"),
            Town::leave,
            Town::crash,
        ];
        // The first to go is the coordinator itself.
        for go in ways {
            go(&mut town, visitors.pop().unwrap());
            town.until("it has departed", 25, |town| all_see_each_other(town, &visitors, 3));
        }
        town.pass(Duration::from_secs(100));
        for &peer in &visitors {
            let arrivals = town.count(peer, |event| matches!(event, Event::Arrived { .. }));
            let departures = town.count(peer, |event| matches!(event, Event::Departed { .. }));
            assert_eq!((arrivals, departures), (7, 4), "{profile}");
        }
    }
}

#[test]
fn a_crowd_larger_than_any_packet_reaches_a_newcomer() {
    let mut town = Town::new(Profile::Fast, 24, 2);
    let visitors = Vec::from_iter(0..24);
    for &peer in &visitors {
        town.worlds[peer].enter("r", avatar(peer, MAX_DATA)).unwrap();
        town.pass(Duration::from_millis(300));
    }
    town.until("all have arrived", 30, |town| all_see_each_other(town, &visitors, MAX_DATA));
}

#[test]
fn a_visit_too_short_for_an_answer_leaves_no_ghost() {
    for profile in PROFILES {
        let mut town = Town::new(profile, 60, 3);
        town.worlds[0].enter("r", "watcher").unwrap();
        for peer in 1..60 {
            town.worlds[peer].enter("r", "guest").unwrap();
            town.pass(Duration::from_millis(peer as u64 * 20));
            town.worlds[peer].unsubscribe("r");
        }
        town.pass(Duration::from_secs(3));
        assert_eq!(town.worlds[0].avatars("r"), []);
        assert!(town.count(0, |event| matches!(event, Event::Departed { .. })) > 10);
    }
}

#[test]
fn avatars_message_each_other() {
    let mut town = Town::new(Profile::Paper, 200, 4);
    (0..2).for_each(|peer| _ = town.worlds[peer].enter("r", avatar(peer, 1)).unwrap());
    town.until("they have met", 5, |town| all_see_each_other(town, &[0, 1], 1));
    town.worlds[0].send(town.id(1), 7u32.to_be_bytes().to_vec(), Delivery::Ordinary).unwrap();
    town.until("it arrives", 2, |town| town.received(1, 0) == [7]);
}
