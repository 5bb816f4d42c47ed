//! What each kind of delivery promises when the network or a peer fails.

use std::time::Duration;

use palmier::{Delivery, Event, Profile, sim::Faults};

use crate::{
    objects::for_seeds,
    town::{PROFILES, Town},
};

pub(crate) const SHUFFLING: Faults =
    Faults { loss: 0.0, duplication: 0.3, reordering: Duration::from_millis(200) };
const FRAME: Duration = Duration::from_millis(10);
const SECOND: Duration = Duration::from_secs(1);

pub(crate) fn number(data: &[u8]) -> u32 {
    u32::from_be_bytes(data.try_into().unwrap())
}

impl Town {
    pub(crate) fn send(&self, from: usize, to: usize, number: u32, delivery: Delivery) {
        self.worlds[from].send(self.id(to), number.to_be_bytes().to_vec(), delivery).unwrap();
    }

    /// The numbers that have come back to a peer, each with whether it was refused.
    pub(crate) fn undelivered(&self, peer: usize) -> Vec<(u32, bool)> {
        let numbers = self.events[peer].iter().filter_map(|event| match event {
            Event::Undelivered { data, refused, .. } => Some((number(data), *refused)),
            _ => None,
        });
        numbers.collect()
    }
}

/// Each number below `count` has arrived once or come back once. Only a doubtful one has done both.
#[track_caller]
pub(crate) fn assert_accounted(count: u32, arrived: &[u32], back: &[(u32, bool)]) {
    for number in 0..count {
        let copies = arrived.iter().filter(|&&it| it == number).count();
        let reports = Vec::from_iter(back.iter().filter(|it| it.0 == number).map(|it| it.1));
        let fate = (copies, &reports[..]);
        assert!(matches!(fate, (1, [] | [false]) | (0, [_])), "{number}: {fate:?}");
    }
}

/// The even numbers had one slot and the odd ones another, and the last of each has arrived.
#[track_caller]
pub(crate) fn assert_latest(count: u32, arrived: &[u32]) {
    for slot in 0..2 {
        let numbers = Vec::from_iter(arrived.iter().copied().filter(|it| it % 2 == slot));
        assert!(numbers.is_sorted_by(|a, b| a < b), "{numbers:?}");
        assert_eq!(numbers.last(), Some(&(count - 2 + slot)));
    }
}

#[test]
fn a_published_latest_never_follows_a_newer_one_in_any_shape() {
    for (profile, members) in PROFILES.into_iter().flat_map(|it| [(it, 5), (it, 40)]) {
        let mut town = Town::new(profile, members + 1, 2);
        town.subscribe(0..members, "g");
        town.pass(5 * SECOND);
        town.sim.set_faults(SHUFFLING);
        for number in 0..200 {
            for author in [0, members] {
                town.publish(author, "g", number, Delivery::Latest(number % 2));
            }
            town.pass(FRAME);
        }
        town.pass(3 * SECOND);
        for (peer, author) in (1..members).flat_map(|peer| [(peer, 0), (peer, members)]) {
            assert_latest(200, &town.received(peer, author));
        }
    }
}

#[test]
fn an_ordinary_message_comes_once_and_a_latest_one_never_after_a_newer() {
    let mut town = Town::new(Profile::Fast, 4, 1);
    town.sim.set_faults(SHUFFLING);
    for number in 0..400 {
        town.send(0, 1, number, Delivery::Ordinary);
        town.send(0, 2, number, Delivery::Latest(number % 2));
        town.send(0, 3, number, Delivery::Latest(number));
        town.pass(FRAME);
    }
    town.pass(SECOND);
    assert_latest(400, &town.received(2, 0));
    for peer in [1, 3] {
        let mut numbers = town.received(peer, 0);
        assert!(!numbers.is_sorted());
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..400));
    }

    town.restart(0, 1);
    town.until("it is back", 10, |town| town.worlds[0].status().joined);
    town.send(0, 2, 1000, Delivery::Latest(0));
    town.until("it is heard again", 5, |town| town.received(2, 0).last() == Some(&1000));
}

#[test]
fn a_receiver_that_restarts_gets_nothing_a_second_time() {
    for_seeds(4, |seed| {
        let mut town = Town::new(Profile::Fast, 6, seed);
        // Not even the first acknowledgement comes through in every other seed.
        let deaf_from = [0, 50][seed as usize % 2];
        for number in 0..800 {
            if number == deaf_from {
                town.sim.cut(town.peers[1], town.peers[0]);
            } else if number == 90 {
                town.restart(1, 2);
                town.sim.heal();
            }
            town.send(0, 1, number, Delivery::Reliable);
            town.pass(FRAME);
        }
        town.until("the last has come", 40, |town| town.received(1, 0).contains(&799));
        let (arrived, back) = (town.received(1, 0), town.undelivered(0));
        assert_accounted(800, &arrived, &back);
        assert!(arrived.is_sorted() && (1..150).contains(&back.len()), "{back:?}");
    });
}

#[test]
fn what_is_under_way_comes_back_before_a_peer_stops() {
    for (graceful, from_root) in [(false, 0), (false, 1), (true, 0), (true, 1)] {
        let mut town = Town::new(Profile::Fast, 6, 1);
        let author = (town.owner("g") + from_root) % 6;
        let other = (author + 1) % 6;
        town.subscribe([other], "g");
        town.sim.partition(&[town.peers[author]]);
        town.publish(author, "g", 1, Delivery::Reliable);
        town.pass(SECOND / 10);
        if from_root > 0 {
            town.send(author, other, 0, Delivery::Reliable);
        }
        if graceful {
            town.leave(author)
        } else {
            town.crash(author)
        }
        town.read(author);
        town.until("it stops", 30, |town| town.events[author].last() == Some(&Event::Stopped));
        assert_eq!(town.undelivered(author), [(0, false), (1, false)][1 - from_root..]);
    }
}

#[test]
fn a_publisher_that_is_cut_off_gets_its_messages_back() {
    for_seeds(6, |seed| {
        let mut town = Town::new(PROFILES[seed as usize % 3], 8, seed);
        let author = (town.owner("g") + seed as usize % 2) % 8;
        town.subscribe([(author + 2) % 8], "g");
        town.publish(author, "g", 0, Delivery::Reliable);
        town.pass(40 * SECOND);
        town.sim.partition(&[town.peers[author]]);
        for number in 1..5 {
            town.publish(author, "g", number, Delivery::Reliable);
            town.pass(10 * SECOND);
        }
        town.until("all are back", 60, |town| town.undelivered(author).len() >= 4);
        assert_eq!(town.undelivered(author), [1, 2, 3, 4].map(|number| (number, false)));
        let named = |it: &Event| matches!(it, Event::Undelivered { group: Some(name), .. } if **name == *"g");
        assert_eq!(town.count(author, named), 4);
    });
}

#[test]
fn a_publisher_without_a_way_into_the_world_gets_its_message_back() {
    let mut town = Town::new(Profile::Fast, 2, 1);
    let author = town.add();
    town.sim.partition(&[town.peers[author]]);
    town.publish(author, "g", 7, Delivery::Reliable);
    town.until("it is back", 65, |town| town.undelivered(author) == [(7, false)]);
}

#[test]
fn nothing_comes_back_to_peers_that_publish_and_leave_one_by_one() {
    for profile in PROFILES {
        let mut town = Town::new(profile, 6, 1);
        town.subscribe(0..6, "g");
        while !town.living.is_empty() {
            let root = town.owner("g");
            town.living.iter().for_each(|&peer| town.publish(peer, "g", 0, Delivery::Reliable));
            town.leave(root);
            town.pass(8 * SECOND);
            assert_eq!(town.events[root].last(), Some(&Event::Stopped));
            assert_eq!(town.undelivered(root), [], "{profile}");
        }
    }
}
