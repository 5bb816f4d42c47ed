use palmier::{Delivery, Entity, Error, Event, limits::MAX_DATA};

use super::{FRAME, for_cases, for_seeds, monsters, seconds, town};
use crate::{
    messages::{SHUFFLING, assert_accounted, assert_latest, number},
    town::Town,
};

impl Town {
    /// The entity, the sender and the first byte of each message that a peer's entities have got.
    pub(super) fn told(&self, peer: usize) -> Vec<(Entity, usize, u8)> {
        let told = self.events[peer].iter().filter_map(|event| match event {
            Event::Told { entity, from, data, .. } => Some((*entity, self.index(*from), data[0])),
            _ => None,
        });
        told.collect()
    }

    fn numbers_told(&self, peer: usize) -> Vec<u32> {
        let numbers = self.events[peer].iter().filter_map(|event| match event {
            Event::Told { data, .. } => Some(number(data)),
            _ => None,
        });
        numbers.collect()
    }
}

/// Peer 0 has an orc, which peers 1 to 3 see.
fn scene(seed: u64) -> (Town, Entity) {
    let mut town = town(8, seed);
    let orc = town.worlds[0].spawn(&monsters(), "orc", &1).at([0.0, 0.0]).unwrap();
    let players = [1, 2, 3].map(|peer| (peer, town.player(peer, 1.0)));
    town.until("all see it", 10, |town| {
        players.iter().all(|&(peer, player)| town.monster(peer, player, "orc").is_some())
    });
    (town, orc)
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fate {
    Leaves,
    Crashes,
    Despawns,
    Restarts,
    HandsOver,
    HandsOverAndLeaves,
    HandsOverAndCrashes,
    HandsOverToOneWhoCrashes,
    HandsOverToTheSender,
}

#[test]
fn each_reliable_message_arrives_once_or_comes_back_whatever_the_owner_does() {
    use Fate::*;
    let fates = [
        Leaves,
        Crashes,
        Despawns,
        Restarts,
        HandsOver,
        HandsOverAndLeaves,
        HandsOverAndCrashes,
        HandsOverToOneWhoCrashes,
        HandsOverToTheSender,
    ];
    for_cases(&fates, |seed, fate| {
        let ((mut town, orc), mut sent) = (scene(seed), 0u32);
        town.lose(0.05);
        for frame in 0..400 {
            match (frame, fate) {
                (50, Leaves) | (51, HandsOverAndLeaves) => town.leave(0),
                (50, Crashes) | (80, HandsOverAndCrashes) => town.crash(0),
                (50, Despawns) => town.worlds[0].despawn(orc).unwrap(),
                (50, Restarts) => town.restart(0, 1),
                (50, HandsOverToTheSender) => {
                    _ = town.worlds[0].hand_over(orc, town.id(3)).unwrap()
                }
                (50, _) => _ = town.worlds[0].hand_over(orc, town.id(1)).unwrap(),
                (80, HandsOverToOneWhoCrashes) => town.crash(1),
                _ => {}
            }
            match town.worlds[3].tell(orc, sent.to_be_bytes().to_vec(), Delivery::Reliable) {
                Ok(()) => sent += 1,
                Err(error) => assert_eq!(error, Error::UnknownOwner),
            }
            town.pass(FRAME / 5);
        }
        town.pass(seconds(65));
        let (arrived, back) =
            ([0, 1, 3].map(|it| town.numbers_told(it)).concat(), town.undelivered(3));
        assert_accounted(sent, &arrived, &back);
        let named =
            |it: &Event| matches!(it, Event::Undelivered { entity, .. } if *entity == Some(orc));
        assert_eq!(town.count(3, named), back.len());
        match fate {
            HandsOver | HandsOverToTheSender => assert_eq!(back, []),
            Despawns => assert!(!back.is_empty() && back.iter().all(|&(_, refused)| refused)),
            _ => {}
        }
    });
}

#[test]
fn ordinary_messages_keep_their_promises_through_a_handover() {
    for_seeds(6, |seed| {
        let (mut town, orc) = scene(seed);
        town.sim.set_faults(SHUFFLING);
        for number in 0..400u32 {
            if number == 100 {
                town.worlds[0].hand_over(orc, town.id(1)).unwrap();
            }
            let [latest, ordinary] = [number, 1000 + number].map(|it| it.to_be_bytes().to_vec());
            town.worlds[3].tell(orc, latest, Delivery::Latest(number % 2)).unwrap();
            town.worlds[3].tell(orc, ordinary, Delivery::Ordinary).unwrap();
            town.pass(FRAME / 5);
        }
        town.pass(seconds(2));
        let arrived = [0, 1].map(|peer| town.numbers_told(peer)).concat();
        let (latest, mut ordinary): (Vec<_>, Vec<_>) = arrived.iter().partition(|&&it| it < 1000);
        assert_latest(400, &latest);
        ordinary.sort_unstable();
        assert!(ordinary.is_sorted_by(|a, b| a < b) && ordinary.len() > 350, "{ordinary:?}");
    });
}

#[test]
fn the_owner_learns_which_entity_is_meant_in_order_and_under_loss() {
    let mut town = town(12, 1);
    let spawn = |name| town.worlds[3].spawn(&monsters(), name, &1).at([5.0, 0.0]).unwrap();
    let (both, me) = ([spawn("orc"), spawn("elf")], town.player(7, 0.0));
    town.until("both are seen", 10, |town| town.worlds[7].visible(me).len() == 2);
    town.lose(0.1);
    let sent: Vec<_> =
        (0..40).map(|number| (both[usize::from(number % 3 == 0)], 7, number)).collect();
    for &(entity, _, number) in &sent {
        town.worlds[7].tell(entity, vec![number], Delivery::Reliable).unwrap();
    }
    town.until("all have come", 20, |town| town.told(3).len() >= sent.len());
    assert_eq!(town.told(3), sent);

    town.lose(0.0);
    town.pass(seconds(3));
    both.iter().for_each(|&it| town.worlds[7].tell(it, vec![99], Delivery::Latest(0)).unwrap());
    town.until("neither has replaced the other", 2, |town| town.told(3).len() == sent.len() + 2);
}

#[test]
fn only_own_and_known_entities_can_be_told() {
    let mut town = town(4, 2);
    let orc = town.worlds[1].spawn(&monsters(), "orc", &1).at([0.0, 0.0]).unwrap();
    assert_eq!(town.worlds[2].tell(orc, vec![1], Delivery::Reliable), Err(Error::UnknownOwner));
    let large = town.worlds[1].tell(orc, vec![0; MAX_DATA + 1], Delivery::Reliable);
    assert!(matches!(large, Err(Error::TooLarge { .. })));
    town.worlds[1].tell(orc, vec![2], Delivery::Reliable).unwrap();
    town.until("it has come", 1, |town| town.told(1) == [(orc, 1, 2)]);
}
