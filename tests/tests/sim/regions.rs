//! Regions: who is there, and who has gone.

use std::time::Duration;

use palmier::{Bytes, Delivery, Event, Profile, limits::MAX_DATA};
use palmier_overlay::{Contact, PublicKey, sim::StandIn};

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
            town.worlds[peer].enter_region("r", avatar(peer, 3)).unwrap();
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
        town.worlds[peer].enter_region("r", avatar(peer, MAX_DATA)).unwrap();
        town.pass(Duration::from_millis(300));
    }
    town.until("all have arrived", 30, |town| all_see_each_other(town, &visitors, MAX_DATA));
}

#[test]
fn a_visit_too_short_for_an_answer_leaves_no_ghost() {
    for profile in PROFILES {
        let mut town = Town::new(profile, 60, 3);
        town.worlds[0].enter_region("r", "watcher").unwrap();
        for peer in 1..60 {
            town.worlds[peer].enter_region("r", "guest").unwrap();
            town.pass(Duration::from_millis(peer as u64 * 20));
            town.worlds[peer].unsubscribe("r");
        }
        town.pass(Duration::from_secs(3));
        assert_eq!(town.worlds[0].avatars("r"), []);
        assert!(town.count(0, |event| matches!(event, Event::Departed { .. })) > 10);
    }
}

#[test]
fn a_visitor_that_keeps_changing_its_avatar_still_sees_others_come_and_go() {
    for pause in [20, 3000].map(Duration::from_millis) {
        let mut town = Town::new(Profile::Fast, 12, 5);
        let [watcher, stayer, goer] = [1, 2, 3].map(|step| (town.owner("r") + step) % 12);
        for peer in [watcher, goer] {
            town.worlds[peer].enter_region("r", "new").unwrap();
        }
        town.until("they have met", 5, |town| town.worlds[watcher].avatars("r").len() == 1);
        town.worlds[stayer].enter_region("r", "stayer").unwrap();
        town.worlds[goer].unsubscribe("r");
        let changes = Duration::from_secs(6).div_duration_f64(pause) as usize;
        for change in 1..=changes {
            town.worlds[watcher].enter_region("r", change.to_string()).unwrap();
            town.pass(pause);
        }
        assert_eq!(town.worlds[watcher].avatars("r"), [(town.id(stayer), "stayer".into())]);
        let last = [(town.id(watcher), changes.to_string().into())];
        town.until("the last change shows", 5, |town| town.worlds[stayer].avatars("r") == last);
    }
}

#[test]
fn a_root_with_no_room_for_a_link_keeps_nothing_of_a_visitor_that_dies() {
    for profile in [Profile::Paper, Profile::Fast] {
        let mut town = Town::new(profile, 120, 6);
        // Until the links of the joins have closed.
        town.pass(Duration::from_secs(40));
        let root = town.owner("r");
        let is_linked = |peer| town.worlds[root].round_trip(town.id(peer)).is_some();
        let mut strangers = (0..120).filter(|&peer| peer != root && !is_linked(peer));
        let [watcher, visitor] = [(); 2].map(|()| strangers.next().unwrap());
        town.worlds[watcher].enter_region("r", "watcher").unwrap();
        town.pass(Duration::from_secs(5));
        town.worlds[root].with_overlay(|overlay| {
            for number in 0..4096u16 {
                let key = std::array::from_fn(|index| number.to_be_bytes()[index % 2]);
                overlay.connect(&Contact::new(&StandIn(PublicKey(key)), 1, &[]));
            }
        });
        town.worlds[visitor].enter_region("r", "visitor").unwrap();
        town.pass(Duration::from_millis(1400));
        assert_eq!(town.worlds[root].round_trip(town.id(visitor)), None);
        town.crash(visitor);
        town.pass(Duration::from_secs(60));
        assert_eq!(town.worlds[watcher].avatars("r"), []);
        assert!(!town.worlds[root].tree("r").unwrap().children.contains(&town.id(visitor)));
    }
}

#[test]
fn avatars_message_each_other() {
    let mut town = Town::new(Profile::Paper, 200, 4);
    (0..2).for_each(|peer| _ = town.worlds[peer].enter_region("r", avatar(peer, 1)).unwrap());
    town.until("they have met", 5, |town| all_see_each_other(town, &[0, 1], 1));
    town.worlds[0].send(town.id(1), 7u32.to_be_bytes().to_vec(), Delivery::Ordinary).unwrap();
    town.until("it arrives", 2, |town| town.received(1, 0) == [7]);
}
