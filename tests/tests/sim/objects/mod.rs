//! Objects under crashes, churn, partitions and restarts.

mod evenings;
mod folders;
mod growth;
mod outages;
mod saves;
mod stage;

use std::{
    collections::BTreeSet,
    panic::{RefUnwindSafe, catch_unwind},
    time::Duration,
};

use palmier::{
    Error, Outcome,
    limits::{MAX_DATA, MAX_GROUP_BYTES, MAX_OBJECTS},
    sim::{Faults, Peer},
};
use palmier_overlay::{Class, Parcel, Random};
use palmier_proto::store::{
    Answer, Dot, Entry, Head, Message, Order, Patch, Record, message::Body, order,
};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};

use self::stage::{GROUP, Stage};

/// Runs a test for some seeds, or for those that `PALMIER_SEEDS` names, as in `100..200`.
pub(crate) fn for_seeds(count: u64, test: impl Fn(u64) + RefUnwindSafe) {
    crate::log_if_asked();
    let seeds = std::env::var("PALMIER_SEEDS").map_or(0..count, |text| {
        let (first, end) = text.split_once("..").unwrap();
        first.parse().unwrap()..end.parse().unwrap()
    });
    let failed: Vec<_> = seeds.filter(|&seed| catch_unwind(|| test(seed)).is_err()).collect();
    assert_eq!(failed, [0; 0], "these seeds fail");
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Has the farthest peers append, and every other one of them subscribe.
fn start_appending(stage: &mut Stage, count: usize) {
    for (index, &peer) in stage.nearest().iter().rev().take(count).enumerate() {
        if index % 2 == 0 {
            stage.subscribe(peer);
        }
        stage.append(peer);
    }
    stage.progress(5);
}

#[test]
fn requests_take_effect_in_order_and_members_see_every_version() {
    for size in [1, 2, 3, 9] {
        let mut stage = Stage::new(size as u64, size);
        let peers = stage.nearest();
        peers.iter().for_each(|&peer| stage.subscribe(peer));
        let author = peers[size - 1];
        assert_eq!(stage.get(author, "x"), (None, 0));
        let world = &stage.worlds[&author];
        let mut tickets: Vec<_> =
            (0..200u8).map(|n| world.put(GROUP, "x", vec![n], Some(n.into())).unwrap()).collect();
        let stale = world.put(GROUP, "x", "late", Some(7)).unwrap();
        let read = world.get(GROUP, "x").unwrap();
        tickets.push(world.delete(GROUP, "x", Some(200)).unwrap());

        for (expected, ticket) in (1..).zip(tickets) {
            let result = stage.finish(author, ticket);
            assert!(matches!(result, Ok(Outcome::Written { version, .. }) if version == expected));
        }
        assert!(matches!(stage.finish(author, stale), Err(Error::Stale { version: 200, .. })));
        assert!(matches!(stage.finish(author, read), Ok(Outcome::Read { version: 200, .. })));
        assert_eq!(stage.get(peers[0], "x"), (None, 201));
        stage.until(5, "every member has seen every version", |stage| {
            let seen = |peer| stage.shown.get(peer).into_iter().flatten().map(|it| it.version);
            peers.iter().all(|peer| seen(peer).eq(1..=201))
        });
    }
}

#[test]
fn no_append_is_lost_or_repeated_while_roots_crash() {
    for_seeds(6, |seed| {
        let mut stage = Stage::new(seed, 20);
        start_appending(&mut stage, 8);
        for _ in 0..8 {
            stage.crash(stage.nearest()[0]);
            stage.progress(8);
            stage.run(seconds(2));
        }
        stage.verify_trunk();
    });
}

#[test]
fn retries_apply_once_on_a_network_that_loses_repeats_and_reorders() {
    for_seeds(4, |seed| {
        let mut stage = Stage::new(seed, 16);
        start_appending(&mut stage, 6);
        let reordering = Duration::from_millis(80);
        stage.simulation.set_faults(Faults { loss: 0.1, duplication: 0.1, reordering });
        for round in 0..8 {
            // A paused root wakes to requests that another has served meanwhile.
            stage.simulation.pause(stage.nearest()[round % 2], seconds(1 + round as u64));
            stage.run(seconds(9));
            stage.progress(30);
        }
        stage.simulation.set_faults(Faults::default());
        stage.verify_trunk();
    });
}

#[test]
fn objects_move_with_the_key_when_a_crowd_joins() {
    for_seeds(4, |seed| {
        let mut stage = Stage::new(seed, 3);
        start_appending(&mut stage, 3);
        (0..40).for_each(|_| _ = stage.spawn());
        stage.await_ring();
        stage.progress(10);
        stage.verify_trunk();
    });
}

#[test]
fn peers_leave_down_to_one_without_a_branch_and_return_from_their_folders() {
    for_seeds(6, |seed| {
        let mut stage = Stage::with_folders(seed, 8);
        let mut peers: Vec<_> = stage.worlds.keys().copied().collect();
        let last = peers.pop().unwrap();
        stage.set(last, "doomed", Some("here"));
        stage.append(last);
        for &peer in &peers {
            stage.leave(peer);
            stage.progress(4);
        }
        stage.set(last, "doomed", None);
        peers.iter().for_each(|&peer| stage.restart(peer));
        stage.await_ring();
        stage.progress(10);
        stage.verify_trunk();
        assert_eq!(stage.get(peers[0], "doomed"), (None, 2));
    });
}

#[test]
fn the_last_peer_plays_on_after_crashes_and_nothing_deleted_comes_back() {
    for_seeds(6, |seed| {
        let mut stage = Stage::with_folders(seed, 5);
        let mut peers: Vec<_> = stage.worlds.keys().copied().collect();
        let last = peers.pop().unwrap();
        stage.set(last, "doomed", Some("here"));
        stage.append(last);
        stage.progress(5);
        for &peer in &peers {
            stage.crash(peer);
            stage.run(seconds(seed % 2 * 8));
        }
        stage.progress(45);
        stage.set(last, "doomed", None);
        peers.iter().for_each(|&peer| stage.restart(peer));
        assert_eq!(stage.verify(), [0; 0]);
        assert_eq!(stage.get(peers[0], "doomed"), (None, 2));
        assert!(stage.conflicts.is_empty());
    });
}

#[test]
fn every_confirmed_write_survives_the_crash_of_all_peers() {
    for_seeds(8, |seed| {
        let mut stage = Stage::with_folders(seed, [1, 2, 5, 12][seed as usize % 4]);
        for _ in 0..3 {
            start_appending(&mut stage, 4);
            stage.run(Duration::from_millis(1000 + 37 * seed));
            let peers: Vec<_> = stage.worlds.keys().copied().collect();
            peers.iter().for_each(|&peer| stage.crash(peer));
            for &peer in &peers {
                stage.restart(peer);
                stage.append(peer);
                stage.run(Duration::from_millis(150));
            }
            stage.verify_trunk();
        }
    });
}

#[test]
fn both_sides_of_a_partition_play_on_and_the_losers_are_told() {
    for_seeds(12, |seed| {
        let mut stage = Stage::new(seed, 16);
        let peers = stage.nearest();
        start_appending(&mut stage, 6);
        stage.set(peers[0], "doomed", Some("here"));
        // From none to all five of the copies are on the first side.
        let copies = seed as usize % 6;
        let (one, other) = (peers[15], peers[13]);
        let side = [&peers[..copies], &peers[5..7], &peers[14..]].concat();
        stage.run(seconds(1));
        stage.simulation.partition(&side);
        stage.run(seconds(50));
        let saw_it = stage.set(one, "doomed", None) == 2;
        stage.set(one, "left", Some("one"));
        stage.set(other, "right", Some("other"));
        let before = stage.confirmed.len();
        stage.run(seconds(5));
        let authors = stage.confirmed.values().skip(before).map(|(peer, _)| side.contains(peer));
        let (here, there): (Vec<_>, Vec<_>) = authors.partition(|&here| here);
        assert!(!here.is_empty() && !there.is_empty());

        stage.simulation.heal();
        let apart = stage.confirmed.clone();
        let lost = stage.verify_branches();
        let losers = lost.iter().filter_map(|token| apart.get(token));
        let sides: BTreeSet<_> = losers.map(|(peer, _)| side.contains(peer)).collect();
        assert_eq!(sides.len(), 1, "one side wins");
        // A delete of what its branch never saw loses.
        let told = |name| stage.conflicts.values().flatten().any(|object| object.name == name);
        assert_eq!([told("doomed"), told("left"), told("right")], [!saw_it, false, false]);
        assert_eq!(stage.get(other, "doomed").0.is_none(), saw_it);
        assert_eq!(stage.get(other, "left"), (Some("one".into()), 1));
        assert_eq!(stage.get(one, "right"), (Some("other".into()), 1));
    });
}

#[test]
fn an_author_who_is_away_is_told_on_returning_and_only_once() {
    let mut stage = Stage::with_folders(1, 9);
    let peers = stage.nearest();
    let (loser, winner) = (peers[8], peers[7]);
    stage.set(loser, "x", Some("shared"));
    stage.simulation.partition(&[peers[0], peers[1], peers[5], loser]);
    stage.run(seconds(15));
    assert_eq!(stage.set(loser, "x", Some("lost")), 2);
    stage.set(winner, "x", Some("first"));
    stage.set(winner, "x", Some("won"));
    stage.crash(loser);
    stage.simulation.heal();
    stage.verify();
    stage.crash(peers[0]);
    stage.run(seconds(200));
    stage.restart(loser);
    stage.until(130, "the loser is told", |stage| !stage.conflicts.is_empty());
    stage.run(seconds(5));
    stage.restart(loser);
    stage.run(seconds(300));
    let told = stage.conflicts.iter().flat_map(|(peer, all)| all.iter().map(move |it| (*peer, it)));
    let told: Vec<_> = told.map(|(peer, it)| (peer, it.value.clone(), it.version)).collect();
    assert_eq!(told, [(loser, Some("won".into()), 3)]);
}

#[test]
fn one_replica_or_one_member_is_enough_to_restore_a_group() {
    for_seeds(8, |seed| {
        let mut stage = Stage::new(seed, 20);
        let peers = stage.nearest();
        let (member, reader, replicas) = (peers[19], peers[18], stage.replicas());
        let by_member = seed % 2 == 0;
        if by_member {
            stage.subscribe(member);
        }
        stage.set(reader, "x", Some("first"));
        stage.set(reader, "x", Some("kept"));
        let survivor = if by_member { member } else { replicas[2] };
        stage.until(2, "the survivor holds the write", |stage| {
            stage.worlds[&survivor].objects(GROUP).iter().any(|object| object.version == 2)
        });
        replicas.iter().filter(|&&peer| peer != survivor).for_each(|&peer| stage.crash(peer));
        if seed % 4 == 0 {
            stage.worlds[&member].unsubscribe(GROUP);
        }
        assert_eq!(stage.get(survivor, "x"), (Some("kept".into()), 2));
        // A majority of the voters and one replica carry a trunk on, but no member does.
        if by_member {
            stage.worlds[&reader].promote();
        }
        stage.verify();
        assert_eq!(stage.get(reader, "x"), (Some("kept".into()), 2));
    });
}

#[test]
fn a_full_group_refuses_to_grow_and_still_reaches_newcomers_and_new_replicas() {
    let mut stage = Stage::new(0, 7);
    let peers = stage.nearest();
    let author = peers[0];
    let large = vec![7; MAX_DATA];
    let stored = (0..).take_while(|n| {
        let ticket = stage.worlds[&author].put(GROUP, &format!("{n}"), large.clone(), None);
        let result = stage.finish(author, ticket.unwrap());
        assert!(matches!(result, Ok(_) | Err(Error::GroupFull)));
        result.is_ok()
    });
    let stored = stored.count();
    assert_eq!(stored, MAX_GROUP_BYTES / MAX_DATA - 1);
    stage.crash(author);
    stage.subscribe(peers[6]);
    stage.until(30, "the newcomer and the new replica hold it all", |stage| {
        let mut holders = stage.replicas().into_iter().chain([peers[6]]);
        holders.all(|peer| stage.worlds[&peer].objects(GROUP).len() == stored)
    });
    assert_eq!(stage.set(peers[6], "0", None), 2);
    let ticket = stage.worlds[&peers[6]].put(GROUP, "room again", large, None).unwrap();
    stage.finish(peers[6], ticket).unwrap();
}

#[test]
fn a_group_holds_its_most_objects_and_no_more() {
    let mut stage = Stage::new(0, 1);
    let peer = stage.nearest()[0];
    for chunk in (0..MAX_OBJECTS).collect::<Vec<_>>().chunks(4096) {
        let put = |n: &usize| stage.worlds[&peer].put(GROUP, &n.to_string(), "", None).unwrap();
        let tickets: Vec<_> = chunk.iter().map(put).collect();
        tickets.into_iter().for_each(|ticket| _ = stage.finish(peer, ticket).unwrap());
    }
    let ticket = stage.worlds[&peer].put(GROUP, "one more", "", None).unwrap();
    assert_eq!(stage.finish(peer, ticket), Err(Error::GroupFull));
    assert_eq!(stage.set(peer, "0", Some("changed")), 2);
}

#[test]
fn counters_near_their_maximum_do_no_harm() {
    for near in [u64::MAX, u64::MAX - 1, i64::MAX as u64] {
        let mut stage = Stage::new(1, 5);
        let peers = stage.nearest();
        let (root, liar) = (stage.worlds[&peers[0]].id(), peers[1]);
        stage.set(liar, "plain", Some("first"));
        let dot = Dot { line: near, epoch: near, serial: near };
        let head = Head { seen: vec![dot], time: near, clock: near, ..Head::default() };
        let (name, value) = ("old".into(), Some("worn".into()));
        let record = Record { name, value, version: near, dot: Some(dot), ..Record::default() };
        let record = crate::rogues::signed(
            &stage.worlds[&liar],
            stage.worlds[&liar].group_key(GROUP),
            record,
        );
        let patch = Patch { head: Some(head), records: vec![record], ..Patch::default() };
        let kind = Some(order::Kind::Fetch(true));
        let group = Some(stage.worlds[&liar].group_key(GROUP).into());
        for body in [
            Body::Restore(Entry { name: GROUP.into(), trunk: Some(patch), ..Entry::default() }),
            Body::Order(Order { epoch: near, serial: near, kind, ..<_>::default() }),
            Body::Answer(Answer { epoch: near, serial: near, ..Answer::default() }),
        ] {
            let parcel = Parcel::new(2, &Message { group, body: Some(body) });
            stage.worlds[&liar].with_overlay(|it| it.send(root, &parcel, Class::Reliable));
        }
        stage.run(seconds(1));
        // A version must leave room for later ones.
        let taken = if near < u64::MAX - 1 { (Some("worn".into()), near) } else { (None, 0) };
        assert_eq!(stage.get(peers[2], "old"), taken);
        let ticket = stage.worlds[&peers[2]].put(GROUP, "old", "new", None).unwrap();
        assert!(stage.finish(peers[2], ticket).is_ok());
        assert_eq!(stage.set(peers[2], "plain", Some("second")), 2);
        assert_eq!(stage.set(peers[2], "fresh", Some("first")), 1);
    }
}

#[test]
fn any_mix_of_faults_ends_in_one_list_with_every_loser_told() {
    for_seeds(20, |seed| {
        let mut random = Random::seed_from_u64(seed);
        let mut stage = Stage::with_folders(seed, random.random_range(2..14));
        start_appending(&mut stage, 5);
        let mut down = Vec::<Peer>::new();
        for _ in 0..25 {
            let peers = stage.nearest();
            let mut near = || *peers[..peers.len().min(6)].choose(&mut random).unwrap();
            let (peer, other) = (near(), near());
            match random.random_range(0..9) {
                0 | 1 if peers.len() > 1 => {
                    stage.crash(peer);
                    down.push(peer);
                }
                2 => {
                    let peer = down.pop().unwrap_or(peer);
                    stage.restart(peer);
                    stage.append(peer);
                }
                3 => stage.simulation.pause(peer, seconds(random.random_range(1..15))),
                4 => {
                    let side = peers.iter().copied().filter(|_| random.random());
                    stage.simulation.partition(&side.collect::<Vec<_>>());
                }
                5 => stage.simulation.cut(peer, other),
                6 => _ = stage.spawn(),
                _ => stage.simulation.heal(),
            }
            stage.run(Duration::from_millis(random.random_range(0..8000)));
        }
        stage.simulation.heal();
        down.into_iter().for_each(|peer| stage.restart(peer));
        stage.verify_branches();
    });
}
