//! An event that is lost does not go unnoticed, and one that is only late alarms nobody.

use palmier::{Event, Shape};

use super::{SECOND, Subscriber, bells, town};
use crate::{
    objects::for_seeds,
    town::{PROFILES, Town},
};

impl Town {
    /// Raises a number for the whole world if it is even, and in an area if not.
    fn toll(&self, peer: usize, number: u32) {
        let raise = self.worlds[peer].raise(&bells(), &number).everywhere();
        let raise = if number % 2 == 1 { raise.area(Shape::point([0, 0])) } else { raise };
        raise.send().unwrap();
    }

    fn unheard(&self, peer: usize) -> Vec<u32> {
        let numbers = self.events[peer].iter().filter_map(|event| match event {
            Event::Unheard { occurrence, .. } => bells().read(occurrence),
            _ => None,
        });
        numbers.collect()
    }

    fn has_missed(&self, peer: usize) -> bool {
        self.count(peer, |event| matches!(event, Event::Missed { .. })) > 0
    }
}

fn listening(seed: u64, size: usize) -> (Town, Vec<Subscriber>) {
    let mut town = Town::new(PROFILES[seed as usize % 3], size, seed);
    let subscribers = (0..size).map(|peer| town.subscriber(peer, [0.0, 0.0], 10.0)).collect();
    town.pass(15 * SECOND);
    (town, subscribers)
}

#[test]
fn a_raiser_that_is_cut_off_gets_its_events_back() {
    for_seeds(6, |seed| {
        let mut town = Town::new(PROFILES[seed as usize % 3], 8, seed);
        town.subscriber(0, [0.0, 0.0], 10.0);
        (0..2).for_each(|number| town.toll(1, number));
        town.pass(15 * SECOND);
        town.sim.partition(&[town.peers[1]]);
        for number in 2..10 {
            town.toll(1, number);
            town.pass(3 * SECOND);
        }
        town.pass(12 * SECOND);
        assert_eq!(town.unheard(1), Vec::from_iter(2..10));
    });
}

#[test]
fn a_raiser_that_leaves_before_it_has_noticed_a_cut_gets_its_events_back() {
    for_seeds(3, |seed| {
        let (mut town, _) = listening(seed, 6);
        for peer in 0..5 {
            town.sim.partition(&[town.peers[peer]]);
            (0..2).for_each(|number| town.toll(peer, number));
            town.leave(peer);
            town.pass(30 * SECOND);
            assert_eq!(town.unheard(peer), [0, 1], "peer {peer}");
        }
    });
}

#[test]
fn whatever_a_cut_loses_the_raiser_or_the_listener_is_told() {
    for_seeds(12, |seed| {
        let (mut town, subscribers) = listening(seed, 12);
        let (side, span) = ([1, 5][seed as usize % 2], [9, 12, 20, 90][seed as usize / 3 % 4]);
        town.sim.partition(&town.peers[..side]);
        (0..24).for_each(|number| town.toll(number as usize / 2, number));
        town.pass(span * SECOND);
        town.sim.heal();
        town.pass(90 * SECOND);
        for (&subscriber, number) in
            subscribers.iter().flat_map(|subscriber| (0..24).map(move |it| (subscriber, it)))
        {
            let raiser = number as usize / 2;
            let told = town.has_missed(subscriber.peer)
                || town.has_missed(raiser)
                || town.unheard(raiser).contains(&number);
            assert!(
                told || town.bells(subscriber).contains(&number),
                "{number} at {}",
                subscriber.peer
            );
        }
        assert!(span < 20 || side > 1 || town.has_missed(0));
    });
}

#[test]
fn a_root_that_is_new_to_both_sides_of_a_cut_hides_no_loss() {
    for_seeds(8, |seed| {
        let (mut town, subscribers) = listening(seed, 6);
        town.sim.partition(&town.peers[..3]);
        town.pass(20 * SECOND);
        town.toll(0, 0);
        town.pass(20 * SECOND);
        town.sim.heal();
        (0..12).for_each(|_| _ = town.add());
        town.pass(40 * SECOND);
        for &subscriber in &subscribers[3..] {
            assert_eq!(town.bells(subscriber), [0; 0]);
            assert!(town.has_missed(subscriber.peer) || town.has_missed(0));
        }
    });
}

#[test]
fn a_broken_link_at_a_cells_root_loses_nothing_without_a_word() {
    let mut lost = 0;
    for (seed, other) in (0..3).flat_map(|seed| (1..5).map(move |other| (seed, other))) {
        let (mut town, subscribers) = listening(seed, 5);
        let root = town.event_cells().iter().find(|(_, cell)| cell.listeners > 0).unwrap().0;
        let [one, other] = [root, (root + other) % 5].map(|peer| town.peers[peer]);
        town.sim.cut(one, other);
        town.pass(15 * SECOND);
        (0..5).for_each(|peer| town.toll(peer, 2 * peer as u32 + 1));
        town.pass(25 * SECOND);
        town.sim.heal();
        town.pass(60 * SECOND);
        for (&subscriber, raiser) in
            subscribers.iter().flat_map(|subscriber| (0..5).map(move |it| (subscriber, it)))
        {
            let number = 2 * raiser as u32 + 1;
            if !town.bells(subscriber).contains(&number) {
                let told = town.has_missed(subscriber.peer) || town.has_missed(raiser);
                assert!(
                    told || town.unheard(raiser) == [number],
                    "{number} at {}",
                    subscriber.peer
                );
                lost += 1;
            }
        }
    }
    assert!(lost > 0);
}

#[test]
fn a_listener_is_told_after_a_long_pause_and_not_after_a_short_one() {
    let (mut town, subscribers) = listening(1, 8);
    town.sim.pause(town.peers[1], 2 * SECOND);
    town.sim.pause(town.peers[2], 30 * SECOND);
    town.toll(0, 0);
    town.pass(45 * SECOND);
    assert_eq!((town.bells(subscribers[1]), town.has_missed(1)), (vec![0], false));
    assert_eq!((town.bells(subscribers[2]), town.has_missed(2)), (vec![], true));
}

#[test]
fn peers_that_come_and_go_alarm_nobody() {
    for_seeds(3, |seed| {
        let (mut town, subscribers) = listening(seed, 10);
        for round in 0..9 {
            let newcomer = town.add();
            town.subscriber(newcomer, [0.0, 0.0], 10.0);
            town.leave(round);
            (0..2).for_each(|kind| town.toll(9, 2 * round as u32 + kind));
            town.pass(15 * SECOND);
        }
        assert_eq!(town.bells(subscribers[9]), Vec::from_iter(0..18));
        let alarmed = |&peer: &usize| town.has_missed(peer) || !town.unheard(peer).is_empty();
        assert_eq!(Vec::from_iter((0..town.peers.len()).filter(alarmed)), [0; 0]);
    });
}

#[test]
fn what_a_peer_has_just_raised_comes_back_when_it_halts() {
    let mut town = town(4, 1);
    town.subscriber(0, [0.0, 0.0], 10.0);
    (0..2).for_each(|number| town.toll(1, number));
    town.pass(5 * SECOND);
    (2..4).for_each(|number| town.toll(1, number));
    town.worlds[1].halt();
    town.read(1);
    assert_eq!((town.unheard(1), town.events[1].last()), (vec![2, 3], Some(&Event::Stopped)));
}
