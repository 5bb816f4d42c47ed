//! Questions to entities and peers.

use std::collections::BTreeMap;

use palmier::{Entity, Error, Event, Outcome, Protocol, Question, Request, Ticket, sim::Faults};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IteratorRandom};

use super::{FRAME, homes, orcs, secs};
use crate::{objects::for_seeds, town::Town};

/// A hit's number, and how many the target has taken with it.
fn hit() -> Question<u32, usize> {
    Question::new("hit")
}

/// Its state is the numbers of the hits that it has taken.
fn targets() -> Protocol<Vec<u32>> {
    Protocol::new("target")
}

impl Town {
    fn requests(&mut self, peer: usize) -> Vec<Request> {
        let asked = self.events[peer].extract_if(.., |it| matches!(it, Event::Asked { .. }));
        asked
            .map(|it| if let Event::Asked { request, .. } = it { *request } else { unreachable!() })
            .collect()
    }

    #[track_caller]
    fn next_request(&mut self, peer: usize) -> Request {
        self.until("it is asked", 20, |town| {
            town.count(peer, |it| matches!(it, Event::Asked { .. })) > 0
        });
        let [request] = self.requests(peer).try_into().unwrap();
        request
    }

    /// Applies a hit, and returns how many the target has taken.
    fn wound(&self, peer: usize, request: &Request) -> Option<usize> {
        let target = self.worlds[peer].own(request.entity?)?;
        let mut hits = targets().state(&target)?;
        hits.push(hit().read(request)?);
        self.worlds[peer].set_state(target.entity, &hits).ok().map(|()| hits.len())
    }

    fn hits_on(&self, peer: usize, target: Entity) -> Vec<u32> {
        targets().state(&self.worlds[peer].own(target).unwrap()).unwrap()
    }
}

/// Five peers, of which 1 owns a target, and 2 and 3 see it.
fn range(persistent: bool) -> (Town, Entity) {
    let mut town = homes(5, 1);
    let spawn = town.worlds[1].spawn(&targets(), "target", &vec![]);
    let target = if persistent { spawn.persistent() } else { spawn }.at([0, 0]).unwrap();
    for peer in [2, 3] {
        town.worlds[peer].add_protocol(&targets()).unwrap();
        let eye = town.hero(peer, [10.0 * peer as f64, 0.0]);
        town.await_detail(peer, eye, target);
    }
    town.pass(secs(1));
    (town, target)
}

#[test]
fn a_thousand_hits_count_once_while_owners_hand_over_leave_and_crash() {
    for_seeds(1, |seed| {
        let (mut town, mut random) = (homes(12, seed), StdRng::seed_from_u64(seed));
        let enter = |town: &Town, peer: usize| {
            town.worlds[peer].add_protocol(&targets()).unwrap();
            town.hero(peer, [peer as f64, 0.0]);
        };
        (0..12).for_each(|peer| enter(&town, peer));
        let monsters = Vec::from_iter((0..200).map(|it| {
            let spawn =
                town.worlds[3 + it % 9].spawn(&targets(), &format!("monster {it}"), &vec![]);
            spawn.persistent().at([(it % 20) as f64, (it / 20) as f64]).unwrap()
        }));
        town.pass(secs(15));

        // The first three shoot and stay. A hit goes every 66 ms, and an owner every 8 s.
        let (mut open, mut ends) = (BTreeMap::<(usize, Ticket), u32>::new(), BTreeMap::new());
        for frame in 0..3000u32 {
            let playing = frame < 2000;
            if playing && frame % 2 == 0 {
                let (peer, monster) =
                    (random.random_range(0..3), monsters[random.random_range(0..200)]);
                open.insert(
                    (peer, town.worlds[peer].ask(monster, &hit(), &(frame / 2)).unwrap()),
                    frame / 2,
                );
            }
            let mut any = || town.living.iter().copied().choose(&mut random).unwrap();
            let (giver, receiver) = (any(), any());
            if let Some(monster) = town.worlds[giver]
                .owned()
                .into_iter()
                .filter(|it| &*it.protocol == "target")
                .choose(&mut random)
                && playing
                && frame % 6 == 0
            {
                town.worlds[giver].hand_over(monster.entity, town.id(receiver)).unwrap();
            }
            if playing && frame % 240 == 120 {
                let owned = |&peer: &usize| town.worlds[peer].owned().len();
                let peer = town.living.iter().copied().skip(3).max_by_key(owned).unwrap();
                if frame % 480 == 120 {
                    town.crash(peer)
                } else {
                    town.leave(peer)
                }
                let new = town.add();
                town.move_home(new);
                enter(&town, new);
            }
            town.pass(FRAME);
            for peer in town.living.clone() {
                for request in town.requests(peer) {
                    let answered = town
                        .wound(peer, &request)
                        .map(|it| town.worlds[peer].answer(&hit(), &request, &it));
                    assert!(matches!(answered, Some(Ok(())) | None), "{answered:?}");
                }
                for event in town.take_events(peer) {
                    if let Event::Done { ticket, result, .. } = event {
                        ends.extend(open.remove(&(peer, ticket)).map(|number| (number, result)));
                    }
                }
            }
        }

        let owned = town.living.iter().flat_map(|&peer| town.worlds[peer].owned());
        let states = Vec::from_iter(owned.filter_map(|it| targets().state(&it)));
        assert_eq!((states.len(), ends.len()), (200, 1000));
        for (number, end) in &ends {
            let places = states.iter().flat_map(|hits| (1..).zip(hits)).filter(|it| it.1 == number);
            let places = Vec::from_iter(places.map(|(place, _)| place));
            match end {
                Ok(outcome) => assert_eq!(places, [hit().answer(outcome).unwrap()], "hit {number}"),
                Err(Error::Unanswered) => assert!(places.len() <= 1, "hit {number}"),
                Err(_) => assert_eq!(places, [0; 0], "hit {number}"),
            }
        }
        let answered = ends.values().filter(|end| end.is_ok()).count();
        println!("{answered} of 1000 are answered");
        assert!(answered >= 990, "{answered}");
    });
}

#[test]
fn a_hit_counts_once_wherever_the_owner_crashes() {
    for millis in [0, 20, 50, 80, 110, 140, 170, 200, 250, 400] {
        for answers in [false, true] {
            let (mut town, target) = range(true);
            let ticket = town.worlds[3].ask(target, &hit(), &7).unwrap();
            let request = town.next_request(1);
            let count = town.wound(1, &request).unwrap();
            if answers {
                town.worlds[1].answer(&hit(), &request, &count).unwrap();
            }
            town.pass(secs(1) * if answers { millis } else { 4 * millis } / 1000);
            town.crash(1);
            let heir =
                |town: &Town| [2, 3].into_iter().find(|&it| town.worlds[it].own(target).is_some());
            town.until("it is adopted", 30, |town| heir(town).is_some());
            let heir = heir(&town).unwrap();
            town.pass(secs(1));
            for request in town.requests(heir) {
                town.worlds[heir]
                    .answer(&hit(), &request, &town.wound(heir, &request).unwrap())
                    .unwrap();
            }
            assert_eq!(hit().answer(&town.finish(3, ticket).unwrap()), Some(1), "{millis} ms");
            assert_eq!(town.hits_on(heir, target), [7], "{millis} ms, {answers}");
        }
    }
}

#[test]
fn the_killing_blow_is_answered_even_if_its_answer_is_lost_and_later_ones_are_refused() {
    let (mut town, target) = range(true);
    let ticket = town.worlds[3].ask(target, &hit().timeout(secs(1)), &7).unwrap();
    let request = town.next_request(1);
    town.sim.pause(town.peers[3], secs(40));
    town.worlds[1].despawn(target).unwrap();
    town.pass(FRAME);
    town.sim.cut(town.peers[1], town.peers[3]);
    town.worlds[1].answer(&hit(), &request, &1).unwrap();
    town.pass(secs(20));
    town.crash(1);
    assert_eq!(town.finish(3, ticket), Err(Error::Unanswered));
    town.pass(secs(20));
    let again = town.worlds[3].ask_again(ticket).unwrap();
    assert_eq!(hit().answer(&town.finish(3, again).unwrap()), Some(1));
    assert_eq!(town.worlds[3].ask_again(ticket), Err(Error::NoSuchRequest));

    let late = town.worlds[2].ask(target, &hit(), &8).unwrap();
    assert!(matches!(town.finish(2, late), Err(Error::Refused { .. })));
}

#[test]
fn a_mortal_entity_is_asked_once_through_repeats_and_a_handover() {
    let (mut town, target) = range(false);
    town.sim.set_faults(Faults { loss: 0.1, duplication: 0.2, ..Faults::default() });
    let ticket = town.worlds[3].ask(target, &hit().timeout(secs(4)), &7).unwrap();
    let request = town.next_request(1);
    assert_eq!(town.finish(3, ticket), Err(Error::Unanswered));
    town.worlds[1].answer(&hit(), &request, &town.wound(1, &request).unwrap()).unwrap();
    assert_eq!(town.worlds[1].answer(&hit(), &request, &5), Err(Error::NoSuchRequest));
    let handover = town.worlds[1].hand_over(target, town.id(2)).unwrap();
    assert_eq!(town.finish(1, handover), Ok(Outcome::HandedOver));

    let again = town.worlds[3].ask_again(ticket).unwrap();
    assert_eq!(hit().answer(&town.finish(3, again).unwrap()), Some(1));
    assert_eq!([town.requests(1), town.requests(2)], [[], []]);

    let refused = town.worlds[3].ask(target, &hit(), &8).unwrap();
    let request = town.next_request(2);
    town.worlds[2].refuse(&request, "it is shielded").unwrap();
    assert!(
        matches!(town.finish(3, refused), Err(Error::Refused { reason, .. }) if reason == "it is shielded")
    );

    town.sim.set_faults(Faults::default());
    town.worlds[2].despawn(target).unwrap();
    let late = town.worlds[3].ask(target, &hit(), &9).unwrap();
    assert!(matches!(town.finish(3, late), Err(Error::Refused { .. })));
}

#[test]
fn a_peer_is_asked_at_most_once_also_across_its_restart() {
    let mut town = homes(4, 1);
    let tickets = [1, 2].map(|it| town.worlds[3].ask(town.id(1), &hit(), &it).unwrap());
    town.pass(secs(1));
    let [first, second] = town.requests(1).try_into().unwrap();
    assert_eq!((second.entity, second.from, hit().read(&first)), (None, town.id(3), Some(1)));
    town.worlds[1].answer(&hit(), &second, &2).unwrap();
    assert_eq!(hit().answer(&town.finish(3, tickets[1]).unwrap()), Some(2));
    town.restart(1, 0);
    assert_eq!(town.finish(3, tickets[0]), Err(Error::Unanswered));
    assert_eq!(town.requests(1), []);
    town.worlds[3].ask(town.id(1), &hit(), &3).unwrap();
    assert_eq!(hit().read(&town.next_request(1)), Some(3));
}

#[test]
fn a_request_that_finds_no_game_is_refused() {
    let mut town = homes(4, 1);
    let orc = town.worlds[1].spawn(&orcs(), "orc", &1).persistent().at([0, 0]).unwrap();
    let mortal = town.worlds[1].spawn(&orcs(), "rat", &1).at([0, 0]).unwrap();
    assert_eq!(town.worlds[2].ask(mortal, &hit(), &1), Err(Error::UnknownOwner));
    town.leave(1);
    town.pass(secs(10));
    let ticket = town.worlds[2].ask(orc, &hit(), &1).unwrap();
    assert!(matches!(town.finish(2, ticket), Err(Error::Refused { .. })));
}

#[test]
fn an_owner_that_was_taken_for_dead_goes_on_from_its_own_state() {
    for_seeds(4, |seed| {
        let (mut town, owner) = (homes(5, seed), 2);
        town.hero(owner, [0.0, 0.0]);
        let orc = town.worlds[owner].spawn(&orcs(), "orc", &0).persistent().at([0, 0]).unwrap();
        town.pass(secs(5));
        town.sim.partition(&[town.peers[owner]]);
        for frame in 0..600 {
            if frame == 250 {
                town.sim.heal();
            }
            assert_eq!(town.worlds[owner].own(orc).and_then(|it| orcs().state(&it)), Some(frame));
            town.worlds[owner].set_state(orc, &(frame + 1)).unwrap();
            town.pass(FRAME);
        }
    });
}

#[test]
fn a_game_may_despawn_and_answer_long_after_it_was_asked() {
    for persistent in [true, false] {
        let (mut town, target) = range(persistent);
        let ticket = town.worlds[2].ask(target, &hit(), &1).unwrap();
        let request = town.next_request(1);
        town.pass(secs(5));
        town.worlds[1].despawn(target).unwrap();
        assert_eq!(town.worlds[1].answer(&hit(), &request, &7), Ok(()));
        assert_eq!(hit().answer(&town.finish(2, ticket).unwrap()), Some(7));
    }
}

#[test]
fn a_kill_just_after_the_connection_is_lost_gets_a_provisional_answer() {
    for_seeds(4, |seed| {
        let mut town = homes(4, seed);
        let players = [0, 1, 2, 3].map(|peer| town.hero(peer, [0.0, 0.0]));
        let orc = town.worlds[3].spawn(&orcs(), "orc", &1).migrating().at([3, 3]).unwrap();
        town.await_detail(0, players[0], orc);
        town.pass(secs(10));
        town.sim.partition(&[town.peers[3]]);
        town.pass(secs(1 + 3 * (seed % 4)));
        let ticket = town.worlds[3].ask(orc, &hit().timeout(secs(100)), &1).unwrap();
        let request = town.next_request(3);
        town.worlds[3].despawn(orc).and(town.worlds[3].answer(&hit(), &request, &1)).unwrap();
        let result = town.finish(3, ticket);
        assert!(matches!(result, Ok(Outcome::Answered { provisional: true, .. })), "{result:?}");
    });
}
