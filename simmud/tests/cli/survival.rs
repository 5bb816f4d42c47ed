//! Real processes that are killed, leave and return. Dropping a [`Peer`] kills it.
//!
//! The ignored tests are the long forms, which print their figures:
//! `cargo test --workspace --test cli survival -- --ignored --nocapture`.

use std::{
    collections::BTreeSet,
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use palmier::Id;
use serde_json::{Value, json};

use crate::process::{Peer, eventually};

const PROFILES: [&str; 3] = ["paper", "fast", "lean"];

fn get(peer: &mut Peer, group: &str, object: &str) -> Value {
    let mut reply = Value::Null;
    eventually("a read", || {
        reply = peer.ask(json!({ "op": "get", "group": group, "object": object }));
        reply["ok"] == true
    });
    reply
}

fn put(peer: &mut Peer, group: &str, object: &str, value: &str) {
    peer.demand(json!({ "op": "put", "group": group, "object": object, "value": value }));
}

/// The root of a group of which `member` is a member.
fn root(member: &mut Peer, group: &str) -> Value {
    member.demand(json!({ "op": "tree", "group": group }))["root"].take()
}

/// Returns the longest silence at any member.
fn kill_a_busy_root(size: usize, profile: &str, updates: usize) -> Duration {
    let mut peers = Peer::world(size, &["--profile", profile]);
    peers.iter_mut().for_each(|peer| peer.subscribe("g"));
    let id = root(&mut peers[0], "g");
    let mut root = Some(peers.remove(peers.iter().position(|peer| id == peer.id).unwrap()));
    let (speaker, members) = peers.split_first_mut().unwrap();
    let listen = |member: &mut Peer| {
        let times = (0..updates).map(|number| {
            let line = member.take(|line| line["event"] == "message" || line["event"] == "gap");
            assert_eq!(line["data"], number.to_string(), "{profile}: {line}");
            Instant::now()
        });
        times.collect::<Vec<_>>().windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
    };
    let silence = thread::scope(|scope| {
        let members: Vec<_> = members.iter_mut().map(|m| scope.spawn(|| listen(m))).collect();
        for number in 0..updates {
            let data = number.to_string();
            speaker
                .demand(json!({ "op": "publish", "group": "g", "data": data, "reliable": true }));
            root.take_if(|_| number == updates / 3);
            thread::sleep(Duration::from_millis(20));
        }
        members.into_iter().map(|member| member.join().unwrap()).max().unwrap()
    });
    for peer in peers {
        assert!(peer.leave().iter().all(|line| line["event"] != "message"), "{profile}");
    }
    silence
}

#[test]
fn reliable_messages_arrive_once_and_in_order_when_the_root_is_killed() {
    kill_a_busy_root(5, "paper", 60);
    kill_a_busy_root(5, "fast", 60);
}

#[test]
#[ignore = "a measurement"]
fn long_killed_root() {
    for profile in PROFILES {
        println!("{profile}: the longest silence was {:?}", kill_a_busy_root(12, profile, 500));
    }
}

/// Increments until `stop`, and returns the confirmed versions.
fn increment(peer: &mut Peer, group: &str, stop: &AtomicBool) -> Vec<u64> {
    let mut confirmed = Vec::new();
    while !stop.load(Ordering::Relaxed) {
        let read = get(peer, group, "count");
        let version = read["version"].as_u64().unwrap();
        assert!(confirmed.last().is_none_or(|&own| own <= version), "{read} after {confirmed:?}");
        let count: u64 = read["value"].as_str().map_or(0, |count| count.parse().unwrap());
        let value = (count + 1).to_string();
        let reply = peer.ask(json!({
            "op": "put", "group": group, "object": "count", "value": value, "expect": version,
        }));
        if reply["ok"] == true {
            confirmed.push(reply["version"].as_u64().unwrap());
        }
        thread::sleep(Duration::from_millis(10));
    }
    confirmed
}

/// Returns the confirmed increments and the final count.
fn increment_while_roots_die(
    profile: &str,
    writers: usize,
    kills: usize,
    pause: u64,
) -> (u64, u64) {
    let mut peers = Peer::world(writers + kills + 1, &["--profile", profile]);
    // The peers nearest to the key become the root in turn, so the writers are those further away.
    let key = peers[0].demand(json!({ "op": "tree", "group": "g" }))["key"].take();
    let key: Id = key.as_str().unwrap().parse().unwrap();
    peers.sort_by_key(|peer| peer.id.parse::<Id>().unwrap().rank(key));
    let roots: Vec<_> = peers.drain(..kills).collect();
    let (watcher, writers) = peers.split_first_mut().unwrap();
    watcher.subscribe("g");

    let stop = AtomicBool::new(false);
    let confirmed: Vec<u64> = thread::scope(|scope| {
        let writers: Vec<_> =
            writers.iter_mut().map(|peer| scope.spawn(|| increment(peer, "g", &stop))).collect();
        let killing = scope.spawn(|| {
            for victim in roots.into_iter().map(Some).chain([None]) {
                let next = Instant::now() + Duration::from_secs(pause);
                let version = get(watcher, "g", "count")["version"].as_u64();
                eventually("increments go on", || {
                    get(watcher, "g", "count")["version"].as_u64() > version
                        && Instant::now() > next
                });
                if let Some(victim) = victim {
                    eventually("it is the root", || root(watcher, "g") == victim.id);
                }
            }
        });
        let killed = killing.join();
        stop.store(true, Ordering::Relaxed);
        killed.unwrap();
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });

    let last = get(&mut peers[1], "g", "count");
    let count: u64 = last["value"].as_str().unwrap().parse().unwrap();
    let versions = BTreeSet::from_iter(&confirmed);
    assert_eq!(versions.len(), confirmed.len(), "{profile}: a version was given out twice");
    assert_eq!(last["version"], count, "{profile}");
    assert!(versions.last().is_some_and(|&&highest| highest <= count), "{profile}");
    (confirmed.len() as u64, count)
}

#[test]
fn no_increment_is_lost_while_roots_are_killed() {
    increment_while_roots_die("fast", 4, 2, 1);
}

#[test]
#[ignore = "a measurement"]
fn long_increments() {
    for profile in PROFILES {
        let (confirmed, count) = increment_while_roots_die(profile, 8, 5, 5);
        println!("{profile}: {confirmed} increments were confirmed, and the count is {count}");
    }
}

fn folder(all: &Path, index: usize) -> String {
    all.join(index.to_string()).to_str().unwrap().into()
}

fn world_on_disk(all: &Path, size: usize, profile: &str) -> Vec<Peer> {
    let mut peers = Vec::new();
    for index in 0..size {
        let options = ["--profile", profile, "--data-dir", &folder(all, index)];
        peers.push(Peer::join(peers.last(), &options));
    }
    peers
}

/// Starts a peer from its folder, on the port that it had.
fn resume(all: &Path, index: usize, profile: &str) -> Peer {
    Peer::start(&["--profile", profile, "--data-dir", &folder(all, index)])
}

fn await_one_world(peers: &mut [Peer]) {
    let others = peers.len() - 1;
    eventually("one world", || peers.iter_mut().all(|peer| peer.neighbours() == others));
}

/// Returns the time from the restart until every object was read.
fn kill_all_and_restart(size: usize, profile: &str, objects: usize) -> Duration {
    let all = tempfile::tempdir().unwrap();
    let mut peers = world_on_disk(all.path(), size, profile);
    let group = |object: usize| format!("group {}", object % 10);
    for object in 0..objects {
        put(&mut peers[object % size], &group(object), &object.to_string(), "old");
        put(&mut peers[(object + 1) % size], &group(object), &object.to_string(), "new");
    }
    let ids: Vec<_> = peers.into_iter().map(|peer| peer.id).collect();

    let start = Instant::now();
    let mut peers: Vec<_> = (0..size).map(|index| resume(all.path(), index, profile)).collect();
    assert!(peers.iter().map(|peer| &peer.id).eq(&ids));
    await_one_world(&mut peers);
    for object in 0..objects {
        let read = get(&mut peers[(object + 2) % size], &group(object), &object.to_string());
        assert_eq!((&read["value"], &read["version"]), (&json!("new"), &json!(2)), "{profile}");
    }
    start.elapsed()
}

#[test]
fn every_confirmed_object_outlives_the_death_of_all_peers() {
    kill_all_and_restart(4, "fast", 20);
}

#[test]
#[ignore = "a measurement"]
fn long_restart() {
    for profile in PROFILES {
        println!("{profile}: all were read after {:?}", kill_all_and_restart(10, profile, 200));
    }
}

/// Returns the time from the return until every peer had read every object right.
fn dwindle_and_return(size: usize, profile: &str, groups: usize) -> Duration {
    let all = tempfile::tempdir().unwrap();
    let mut peers = world_on_disk(all.path(), size, profile);
    let groups: Vec<_> = (0..groups).map(|group| format!("group {group}")).collect();
    for group in &groups {
        for object in ["kept", "changed", "deleted"] {
            put(&mut peers[size - 1], group, object, "old");
        }
    }
    while peers.len() > 1 {
        peers.pop().unwrap().leave();
    }
    for group in &groups {
        put(&mut peers[0], group, "changed", "new");
        peers[0].demand(json!({ "op": "delete", "group": group, "object": "deleted" }));
    }

    let start = Instant::now();
    peers.extend((1..size).map(|index| resume(all.path(), index, profile)));
    await_one_world(&mut peers);
    for peer in &mut peers {
        for group in &groups {
            let values =
                ["kept", "changed", "deleted"].map(|o| get(peer, group, o)["value"].take());
            assert_eq!(values, [json!("old"), json!("new"), Value::Null], "{profile}: {group}");
        }
    }
    start.elapsed()
}

#[test]
fn those_who_return_from_old_folders_bring_nothing_old_back() {
    dwindle_and_return(4, "fast", 6);
}

#[test]
#[ignore = "a measurement"]
fn long_return() {
    for profile in PROFILES {
        println!("{profile}: all were read after {:?}", dwindle_and_return(8, profile, 30));
    }
}
