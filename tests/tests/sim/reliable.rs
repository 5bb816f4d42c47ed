//! Reliable messages, to groups and to single peers: once, in order, or with word of their loss.

use std::time::Duration;

use palmier::{Delivery, Error, Event, Profile, sim::Faults};
use palmier_overlay::Id;
use palmier_proto::scribe::{Head, Heads, Run, Update, message::Body};
use prost::Message as _;

use crate::{
    party::{OUTSIDER, Party, ROGUE, ROOT, Shape},
    town::{PROFILES, TICK, Town},
};

fn gaps(town: &Town, peer: usize) -> usize {
    town.count(peer, |event| matches!(event, Event::Gap { .. }))
}

#[test]
fn reliable_messages_arrive_in_order_across_loss_and_dying_roots() {
    for (profile, size) in PROFILES.into_iter().flat_map(|profile| [(profile, 8), (profile, 45)]) {
        let mut town = Town::new(profile, 90, 1);
        town.subscribe(1..size, "g");
        let reordering = Duration::from_millis(40);
        town.sim.set_faults(Faults { loss: 0.05, duplication: 0.02, reordering });
        for number in 0..200 {
            // One publisher is a member, and one is not.
            (0..2).for_each(|peer| town.publish(peer, "g", number, Delivery::Reliable));
            town.pass(Duration::from_millis(100));
            let root = town.owner("g");
            if number % 66 == 1 && root > 1 {
                town.crash(root);
            }
        }
        let members = Vec::from_iter((2..size).filter(|peer| town.living.contains(peer)));
        town.until("all arrive", 30, |town| {
            members
                .iter()
                .all(|&peer| (0..2).all(|author| town.received(peer, author).len() >= 200))
        });
        for (peer, author) in members.iter().flat_map(|&peer| [(peer, 0), (peer, 1)]) {
            assert_eq!(town.received(peer, author), Vec::from_iter(0..200), "{profile}");
            assert_eq!(gaps(&town, peer), 0);
        }
    }
}

#[test]
fn the_last_update_arrives_though_the_root_took_it_and_died() {
    for profile in PROFILES {
        let mut town = Town::new(profile, 20, 2);
        let root = town.owner("g");
        let [author, member] = [1, 2].map(|step| (root + step) % 20);
        town.subscribe([member], "g");
        town.publish(author, "g", 0, Delivery::Reliable);
        town.until("the first arrives", 5, |town| town.received(member, author) == [0]);
        town.pass(Duration::from_secs(1));
        for other in (0..20).filter(|&peer| peer != author && peer != root) {
            town.sim.cut(town.peers[root], town.peers[other]);
        }
        town.publish(author, "g", 1, Delivery::Reliable);
        town.pass(Duration::from_millis(300));
        town.crash(root);
        town.until("the last arrives", 30, |town| town.received(member, author) == [0, 1]);
    }
}

#[test]
fn a_newcomer_gets_what_follows_and_nothing_before() {
    for profile in PROFILES {
        let mut town = Town::new(profile, 30, 3);
        for newcomer in 1..30 {
            town.publish(0, "g", newcomer as u32, Delivery::Reliable);
            town.pass(Duration::from_secs(2));
            town.subscribe([newcomer], "g");
        }
        town.publish(0, "g", 30, Delivery::Reliable);
        town.pass(Duration::from_secs(20));
        for peer in 1..30 {
            assert_eq!(town.received(peer, 0), Vec::from_iter(peer as u32 + 1..=30), "{profile}");
            assert_eq!(gaps(&town, peer), 0);
        }
    }
}

fn second(party: &Party) -> u32 {
    party.with(ROOT, |_, overlay| overlay.clock().as_micros() / 1_000_000) as u32
}

/// Tells the root of a reliable message that nobody has, as an author would whose clock showed `stamp`.
fn tell_head(party: &Party, stamp: u32, age_seconds: u32) {
    let proof = party.signed_at(stamp, Update { run: 1, sequence: 1, ..Update::default() }).proof;
    let digest = Id::hash(&[&stamp.to_be_bytes()[..], &1u64.to_be_bytes(), &[0; 8]].concat());
    let run = Some(Run { author: Some(party.id(ROGUE).into()), incarnation: 0, number: 1 });
    let heads = vec![Head { run, sequence: 1, age_seconds, proof, digest: Some(digest.into()) }];
    party.send_bytes(ROOT, &party.message(Body::Heads(Heads { heads })).encode_to_vec());
}

/// Lets a member give up on what it lacks, and says whether it did.
fn reports_a_gap(party: &mut Party, peer: usize) -> bool {
    party.pass(20_000);
    party.events[peer].iter().any(|event| matches!(event, palmier_scribe::Event::Gap { .. }))
}

#[test]
fn a_stamp_from_a_clock_that_was_behind_hides_nothing_from_a_newcomer() {
    for lag in [2, 3, 10] {
        let mut party = Party::new(Shape::Mesh);
        party.pass(400);
        party.with(OUTSIDER, |scribe, overlay| scribe.subscribe(overlay, party.group)).unwrap();
        party.pass(400);
        let now = second(&party);
        tell_head(&party, now - lag, 0);
        party.pass(500);
        tell_head(&party, now, 0);
        assert!(reports_a_gap(&mut party, OUTSIDER), "{lag} s behind");
    }
}

#[test]
fn a_stamp_from_a_clock_that_was_behind_does_not_age_a_head_that_is_handed_on() {
    let mut party = Party::new(Shape::Mesh);
    party.subscribe(OUTSIDER);
    party.sim.partition(&[party.peers[OUTSIDER].0]);
    party.pass(40_000);
    let published = second(&party);
    tell_head(&party, published - 60, 0);
    party.pass(2000);
    party.sim.heal();
    party.pass(60_000);
    tell_head(&party, published, second(&party) - published);
    assert!(reports_a_gap(&mut party, OUTSIDER));
}

#[test]
fn a_member_that_is_away_too_long_is_told_of_the_gap() {
    for (away, told) in [(10, false), (100, true)] {
        let mut town = Town::new(Profile::Fast, 12, 4);
        let member = (1..12).find(|&peer| peer != town.owner("g")).unwrap();
        town.subscribe([member], "g");
        town.sim.partition(&[town.peers[member]]);
        (0..5).for_each(|number| town.publish(0, "g", number, Delivery::Reliable));
        town.pass(Duration::from_secs(away));
        town.sim.heal();
        town.until("news", 60, |town| {
            gaps(town, member) > 0 || town.received(member, 0).len() == 5
        });
        town.publish(0, "g", 5, Delivery::Reliable);
        town.until("the next", 10, |town| town.received(member, 0).last() == Some(&5));
        let first = if told { 5 } else { 0 };
        assert_eq!(town.received(member, 0), Vec::from_iter(first..6));
        assert_eq!(gaps(&town, member), usize::from(told));
    }
}

#[test]
fn what_forwarders_no_longer_keep_is_repaired_through_them() {
    let mut town = Town::new(Profile::Paper, 120, 8);
    town.subscribe(1..40, "g");
    let is_below_a_busy_forwarder = |&peer: &usize| {
        let parent = town.worlds[peer].tree("g").unwrap().parent.map(|it| town.index(it));
        let above = parent.and_then(|parent| town.worlds[parent].tree("g"));
        above.is_some_and(|it| !it.member && it.parent.is_some() && it.children.len() > 1)
    };
    let member = (1..40).find(is_below_a_busy_forwarder).unwrap();
    let author = (40..120).find(|&peer| town.worlds[peer].tree("g").is_none()).unwrap();
    town.sim.partition(&[town.peers[member]]);
    town.pass(Duration::from_secs(8));
    (0..5).for_each(|number| town.publish(author, "g", number, Delivery::Reliable));
    town.pass(Duration::from_secs(3));
    town.crash(author);
    town.pass(Duration::from_secs(10));
    town.sim.heal();
    town.until("all arrive", 17, |town| town.received(member, author).len() == 5);
    assert!((1..40).all(|peer| town.received(peer, author) == [0, 1, 2, 3, 4]));
}

#[test]
fn a_burst_is_held_back_rather_than_lost_and_a_leave_waits_for_it() {
    for profile in PROFILES {
        let mut town = Town::new(profile, 20, 5);
        let author = (town.owner("g") + 1) % 20;
        let member = (author + 1) % 20;
        town.subscribe([member], "g");
        let mut refusals = 0;
        for number in 0..10_000u32 {
            let data = number.to_be_bytes().to_vec();
            while town.worlds[author].publish("g", data.clone(), Delivery::Reliable)
                == Err(Error::Busy)
            {
                refusals += 1;
                town.pass(Duration::from_millis(10));
            }
        }
        town.leave(author);
        town.until("all arrive", 20, |town| town.received(member, author).len() >= 10_000);
        assert!(town.received(member, author).into_iter().eq(0..10_000) && refusals > 0);
    }
}

#[test]
fn a_restarted_peer_is_not_taken_for_its_former_self() {
    for profile in PROFILES {
        let mut town = Town::new(profile, 10, 6);
        for life in 0..3 {
            let tickets =
                [0, 1].map(|peer| town.worlds[peer].enter_region("g", format!("{life}")).unwrap());
            (0..2).for_each(|peer| _ = town.finish(peer, tickets[peer]).unwrap());
            for (number, delivery) in
                [(2 * life, Delivery::Ordinary), (2 * life + 1, Delivery::Reliable)]
            {
                (0..2).for_each(|peer| town.publish(peer, "g", number, delivery));
                town.until("both directions work", 10, |town| {
                    (0..2).all(|peer| town.received(peer, 1 - peer).last() == Some(&number))
                });
            }
            let one = [(town.id(1), format!("{life}").into())];
            town.until("one avatar", 5, |town| town.worlds[0].avatars("g") == one);
            town.crash(1);
            town.pass(Duration::from_millis(500));
            town.restart(1, 0);
            town.events[1].clear();
            town.until("it is back", 10, |town| town.worlds[1].status().joined);
        }
        assert_eq!(town.received(0, 1), [0, 1, 2, 3, 4, 5]);
    }
}

#[test]
fn reliable_direct_messages_outlast_their_link_and_a_dead_addressee_is_reported() {
    let mut town = Town::new(Profile::Fast, 30, 7);
    let to = town.id(1);
    for number in 0..100u32 {
        town.worlds[0].send(to, number.to_be_bytes().to_vec(), Delivery::Reliable).unwrap();
        match number {
            20 => town.sim.partition(&[town.peers[0]]),
            70 => town.sim.heal(),
            _ => {}
        }
        town.pass(TICK);
    }
    town.until("all arrive", 25, |town| town.received(1, 0).len() >= 100);
    assert_eq!(town.received(1, 0), Vec::from_iter(0..100));
    let undelivered =
        |event: &Event| matches!(event, Event::Undelivered { to: peer, .. } if *peer == to);
    assert_eq!(town.count(0, undelivered), 0);
    town.crash(1);
    town.worlds[0].send(to, "anyone?", Delivery::Reliable).unwrap();
    town.until("word of the loss", 40, |town| town.count(0, undelivered) == 1);
    let stray = |peer| town.count(peer, |event| matches!(event, Event::Direct { .. }));
    assert_eq!((2..30).map(stray).sum::<usize>(), 0);
}
