//! Groups: subscribing, publishing, and trees that heal.

use std::time::Duration;

use palmier::{Delivery, Error, Event, Outcome, Profile, limits::MAX_DATA, sim::Faults};

use crate::town::{PROFILES, TICK, Town};

fn sorted(mut numbers: Vec<u32>) -> Vec<u32> {
    numbers.sort_unstable();
    numbers
}

#[test]
fn what_is_published_the_moment_a_subscription_is_confirmed_arrives_once() {
    for profile in PROFILES {
        let mut town = Town::new(profile, 60, 1);
        for newcomer in 1..45 {
            town.subscribe([newcomer], "g");
            // From outside the group and from every member, whichever shape it has by now.
            (0..newcomer)
                .for_each(|peer| town.publish(peer, "g", newcomer as u32, Delivery::Ordinary));
        }
        town.pass(Duration::from_secs(3));
        for (peer, author) in (1..45).flat_map(|peer| (0..44).map(move |author| (peer, author))) {
            let due = (peer.max(author + 1) as u32..45).filter(|_| peer != author);
            let got = sorted(town.received(peer, author)).into_iter().filter(|&n| n >= peer as u32);
            assert_eq!(Vec::from_iter(got), Vec::from_iter(due), "{profile}: {author} to {peer}");
        }
    }
}

#[test]
fn the_smallest_and_the_largest_message_arrive_and_a_larger_one_is_refused() {
    for profile in PROFILES {
        let mut town = Town::new(profile, 80, 2);
        town.subscribe(1..50, "g");
        let too_large = town.worlds[0].publish("g", vec![7; MAX_DATA + 1], Delivery::Ordinary);
        assert!(matches!(too_large, Err(Error::TooLarge { size, .. }) if size == MAX_DATA + 1));
        for delivery in [Delivery::Ordinary, Delivery::Reliable] {
            town.worlds[0].publish("g", vec![], delivery).unwrap();
            town.worlds[0].publish("g", vec![7; MAX_DATA], delivery).unwrap();
        }
        let of = |size| move |event: &Event| matches!(event, Event::Message { data, .. } if data.len() == size);
        town.until("all four arrive", 10, |town| {
            (1..50).all(|peer| town.count(peer, of(0)) == 2 && town.count(peer, of(MAX_DATA)) == 2)
        });
    }
}

#[test]
fn a_tree_heals_when_its_root_or_an_inner_peer_dies() {
    for (profile, size) in PROFILES.into_iter().flat_map(|profile| [(profile, 10), (profile, 60)]) {
        let mut town = Town::new(profile, 120, 3);
        let members = Vec::from_iter(0..size);
        town.subscribe(0..size, "g");
        for round in 0..4 {
            let root = town.owner("g");
            let parents = town.living.iter().copied().filter(|&peer| {
                peer != root && town.worlds[peer].tree("g").is_some_and(|t| !t.children.is_empty())
            });
            let inner = parents.min().filter(|_| round % 2 == 1);
            town.crash(inner.unwrap_or(root));
            town.until("one tree", 20, |town| town.is_one_tree(&members, "g"));
            town.pass(Duration::from_secs(1));
            town.assert_full_delivery(&members, "g", round);
        }
    }
}

#[test]
fn nothing_is_lost_while_the_root_moves_to_nearer_peers_or_leaves() {
    for profile in PROFILES {
        let mut town = Town::new(profile, 12, 4);
        let name = (0..).map(|n| format!("g{n}")).find(|name| town.owner(name) >= 8).unwrap();
        town.subscribe(0..8, &name);
        let mut roots = vec![town.owner(&name)];
        for number in 0..600 {
            (0..8).for_each(|peer| town.publish(peer, &name, number, Delivery::Ordinary));
            let root = town.owner(&name);
            match number % 100 {
                0..50 if number % 3 == 0 => _ = town.add(),
                75 if root >= 8 => town.leave(root),
                _ => {}
            }
            roots.push(root);
            town.pass(TICK);
        }
        town.pass(Duration::from_secs(3));
        roots.dedup();
        assert!(roots.len() > 4, "the root moved too seldom to tell: {roots:?}");
        assert!(town.is_one_tree(&Vec::from_iter(0..8), &name));
        for (peer, author) in
            (0..8).flat_map(|a| (0..8).map(move |b| (a, b))).filter(|(a, b)| a != b)
        {
            let got = sorted(town.received(peer, author));
            let missing = Vec::from_iter((0..600).filter(|n| got.binary_search(n).is_err()));
            assert_eq!((got.len(), missing), (600, vec![]), "{profile}: {author} to {peer}");
        }
    }
}

#[test]
fn a_group_near_the_limit_of_a_mesh_comes_to_rest() {
    for size in [20, 24, 28] {
        let mut town = Town::new(Profile::Lean, 60, 5);
        town.subscribe(0..40, "g");
        town.pass(Duration::from_secs(5));
        (20..40).for_each(|peer| town.worlds[peer].unsubscribe("g"));
        town.pass(Duration::from_secs(1));
        town.subscribe(20..size, "g");
        town.pass(Duration::from_secs(30));
        let mut places = Vec::from_iter((0..40).map(|_| {
            town.pass(Duration::from_millis(500));
            Vec::from_iter((0..size).map(|peer| town.worlds[peer].tree("g").unwrap().parent))
        }));
        places.dedup();
        assert_eq!(places.len(), 1, "{size} members");
    }
}

#[test]
fn a_group_changes_shape_as_it_grows_and_shrinks_and_loses_nothing() {
    for profile in [Profile::Fast, Profile::Lean] {
        let mut town = Town::new(profile, 100, 5);
        town.subscribe(0..4, "g");
        let mut deepest = Vec::new();
        for number in 0..500 {
            (0..4).for_each(|peer| town.publish(peer, "g", number, Delivery::Ordinary));
            match number as usize {
                peer @ 4..100 => _ = town.worlds[peer].subscribe("g").unwrap(),
                late @ 204..300 => town.worlds[late - 200].unsubscribe("g"),
                199 | 499 => deepest.push((0..100).filter_map(|peer| town.depth(peer, "g")).max()),
                _ => {}
            }
            if number == 199 {
                let trees = Vec::from_iter((0..100).filter_map(|peer| town.worlds[peer].tree("g")));
                assert!(trees.iter().all(|tree| tree.member && tree.children.len() <= 16));
            }
            town.pass(TICK);
        }
        town.pass(Duration::from_secs(2));
        assert!(matches!(deepest[..], [Some(2..=4), Some(1)]), "{profile}: {deepest:?}");
        for (peer, author) in [(0, 1), (1, 2), (2, 3), (3, 0)] {
            assert_eq!(sorted(town.received(peer, author)), Vec::from_iter(0..500), "{profile}");
        }
    }
}

#[test]
fn members_that_cannot_reach_each_other_are_served_through_the_root() {
    let mut town = Town::new(Profile::Fast, 200, 6);
    let root = town.owner("g");
    let members = Vec::from_iter((0..7).filter(|&peer| peer != root));
    town.subscribe(members.clone(), "g");
    let (a, b, c) = (members[0], members[1], members[2]);
    let play = |town: &mut Town, numbers: std::ops::Range<u32>| {
        for number in numbers {
            members.iter().for_each(|&peer| town.publish(peer, "g", number, Delivery::Ordinary));
            town.pass(TICK);
        }
    };
    play(&mut town, 0..30);
    town.sim.cut(town.peers[a], town.peers[b]);
    let before = town.worlds[root].counters().updates;
    play(&mut town, 30..200);
    town.pass(Duration::from_secs(1));
    let late = sorted(town.received(b, a)).into_iter().filter(|&number| number >= 50);
    assert_eq!(Vec::from_iter(late), Vec::from_iter(50..200));
    assert_eq!(sorted(town.received(c, a)), Vec::from_iter(0..200));
    let carried = town.worlds[root].counters().updates - before;
    assert!((150..=340).contains(&carried), "the root carries only that pair's: {carried}");
}

#[test]
fn both_sides_of_a_long_partition_become_one_tree_again() {
    for (profile, side) in PROFILES.into_iter().flat_map(|profile| [(profile, 1), (profile, 25)]) {
        let mut town = Town::new(profile, 50, 7);
        let members = Vec::from_iter((0..50).step_by(3));
        town.subscribe(members.clone(), "g");
        town.sim.partition(&town.peers[..side]);
        town.pass(Duration::from_secs(200));
        let apart = Vec::from_iter(members.iter().copied().filter(|&peer| peer >= side));
        town.assert_full_delivery(&apart, "g", 1);
        town.sim.heal();
        town.until("one tree", 60, |town| town.is_one_tree(&members, "g"));
        town.pass(Duration::from_secs(2));
        town.assert_full_delivery(&members, "g", 2);
    }
}

#[test]
fn crossing_a_thousand_regions_leaves_nothing_behind() {
    for profile in PROFILES {
        let mut town = Town::new(profile, 100, 8);
        let measure = |town: &mut Town| {
            town.pass(Duration::from_secs(150));
            let messages =
                |town: &Town| town.worlds.iter().map(|w| w.counters().messages).sum::<u64>();
            let before = messages(town);
            town.pass(Duration::from_secs(90));
            let status = Vec::from_iter(town.worlds.iter().map(|world| world.status()));
            assert_eq!(status.iter().map(|status| status.groups).sum::<usize>(), 0);
            (status[0].connections, messages(town) - before)
        };
        let (connections, traffic) = measure(&mut town);
        for region in (0..1000).map(|number| format!("region {number}")) {
            let ticket = town.worlds[0].enter_region(&region, "bot").unwrap();
            assert_eq!(town.finish(0, ticket), Ok(Outcome::Subscribed));
            town.publish(0, &region, 0, Delivery::Latest(0));
            town.pass(TICK);
            town.worlds[0].unsubscribe(&region);
            town.events[0].clear();
        }
        let after = measure(&mut town);
        // Under proximity the bot has met nearer peers, and some of them keep it in their tables.
        assert!(
            after.0 <= connections + 15,
            "{profile}: {connections} connections, then {after:?}"
        );
        assert!(after.1 <= traffic * 11 / 10, "{profile}: {traffic} messages, then {after:?}");
    }
}

#[test]
fn a_game_that_stops_reading_loses_messages_but_not_its_place() {
    let mut town = Town::new(Profile::Fast, 6, 9);
    town.subscribe(0..3, "g");
    town.deaf.insert(1);
    for number in 0..800u32 {
        let data = [&number.to_be_bytes()[..], &[0; MAX_DATA - 4]].concat();
        town.worlds[0].publish("g", data, Delivery::Reliable).unwrap();
        town.pass(Duration::from_millis(100));
    }
    town.until("the other has all", 30, |town| town.received(2, 0).len() == 800);
    town.deaf.clear();
    town.read(1);
    let kept = town.received(1, 0);
    assert!(kept.len() * MAX_DATA <= 33 << 20 && kept.iter().copied().eq(0..kept.len() as u32));
    assert!(town.worlds[1].counters().dropped_unread >= 800 - kept.len() as u64);
    assert!(matches!(town.events[1].last(), Some(Event::Gap { .. })));
    town.assert_full_delivery(&[0, 1, 2], "g", 1000);
}

#[test]
fn a_day_of_silence_costs_no_message() {
    for profile in PROFILES {
        let mut town = Town::new(profile, 4, 10);
        town.subscribe(0..4, "g");
        for number in [0, 2] {
            town.publish(0, "g", number, Delivery::Reliable);
            town.assert_full_delivery(&[0, 1, 2, 3], "g", number + 1);
            town.pass(Duration::from_secs(if number == 0 { 86_400 } else { 1 }));
        }
        assert_eq!(sorted(town.received(3, 0)), [0, 1, 2, 3]);
        assert_eq!(town.count(3, |event| matches!(event, Event::Gap { .. })), 0);
    }
}

#[test]
fn a_subscription_that_is_given_up_ends_its_request() {
    let mut town = Town::new(Profile::Paper, 10, 11);
    let peer = (town.owner("g") + 1) % 10;
    let ticket = town.worlds[peer].subscribe("g").unwrap();
    town.worlds[peer].unsubscribe("g");
    assert_eq!(town.finish(peer, ticket), Err(Error::Cancelled));
    assert!(matches!(town.worlds[peer].subscribe(""), Err(Error::BadName { length: 0, .. })));
    town.pass(Duration::from_secs(2));
    assert!(town.worlds.iter().all(|world| world.status().groups == 0));
}

#[test]
fn a_copy_that_waited_in_a_paused_peer_is_not_delivered_again() {
    for seed in 0..10 {
        let mut town = Town::new(Profile::Paper, 4, seed);
        let root = town.owner("g");
        let member = (root + 1) % 4;
        town.subscribe([member], "g");
        town.pass(Duration::from_secs(1));
        let reordering = Duration::from_secs(3);
        town.sim.set_faults(Faults { duplication: 1.0, reordering, ..Faults::default() });
        (0..20).for_each(|number| {
            town.publish(root, "g", number, Delivery::Ordinary);
            town.pass(Duration::from_millis(1));
        });
        town.until("the first arrives", 3, |town| !town.received(member, root).is_empty());
        town.sim.pause(town.peers[member], Duration::from_secs(50));
        town.pass(Duration::from_secs(60));
        let got = sorted(town.received(member, root));
        assert!(got.windows(2).all(|pair| pair[0] != pair[1]), "seed {seed}: {got:?}");
    }
}
