//! A peer's network changes while it plays.

use std::time::{Duration, Instant};

use serde_json::json;

use super::{
    network::{Nat, Switch},
    play::{GROUP, gather, hear_each_other, play},
};
use crate::process::{Peer, eventually, eventually_within};

/// A member is judged once a minute, and steps down after two verdicts.
const REVIEWS: Duration = Duration::from_secs(150);

#[test]
#[ignore = "needs root, to make network namespaces"]
fn the_role_follows_the_firewall() {
    let internet = Switch::internet();
    let [public, desk] = [internet.host(), internet.host()];
    desk.raise_firewall();
    let mut peers = [public.joined(""), desk.joined(&public.bootstrap())];
    gather(&mut peers);
    assert_eq!(peers[1].status()["role"], "guest");
    peers[1].demand(json!({ "op": "put", "group": GROUP, "object": "door", "value": "open" }));

    for (role, neighbours) in [("member", 1), ("guest", 0)] {
        if role == "member" {
            desk.lower_firewall()
        } else {
            desk.raise_firewall()
        }
        let changed = Instant::now();
        eventually_within(REVIEWS, role, || {
            hear_each_other(&mut peers);
            peers[1].status()["role"] == role && peers[0].neighbours() == neighbours
        });
        println!("a {role} after {:.1?}", changed.elapsed());
        play(&mut peers, 3);
        let door = peers[1].demand(json!({ "op": "get", "group": GROUP, "object": "door" }));
        assert_eq!(door["value"], "open");
    }
}

/// The second peer's address changes. It must be heard and seen as who it was, and hear and see.
fn keeps_its_place(mut peers: [Peer; 2], change: impl FnOnce()) {
    gather(&mut peers);
    for peer in &mut peers {
        peer.demand(json!({ "op": "spawn", "entity": "me", "position": [0, 0, 0], "radius": 50 }));
    }
    peers.iter_mut().for_each(|peer| drop(peer.event("entered")));
    let role = peers[1].status()["role"].take();

    change();
    let changed = Instant::now();
    hear_each_other(&mut peers);
    println!("play resumes after {:.1?}", changed.elapsed());
    for (walker, watcher) in [(1, 0), (0, 1)] {
        peers[walker].demand(json!({ "op": "move", "entity": "me", "position": [7, 0, 0] }));
        let seen =
            peers[watcher].take(|line| line["position"][0] == 7.0 && line["event"] != "left");
        assert_eq!(seen["from"], peers[walker].id);
    }
    println!("entities are seen to move after {:.1?}", changed.elapsed());
    eventually("its former role", || peers[1].status()["role"] == role);
    play(&mut peers, 10);
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn a_member_keeps_its_place_at_a_new_address() {
    let internet = Switch::internet();
    let [public, mut desk] = [internet.host(), internet.host()];
    let mut peers = [public.joined(""), desk.joined(&public.bootstrap())];
    eventually("a ring of two", || peers[0].neighbours() == 1);
    keeps_its_place(peers, || internet.renumber(&mut desk));
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn a_guest_keeps_its_place_at_a_new_address() {
    let internet = Switch::internet();
    let (public, home) = (internet.host(), internet.home(Nat::Preserving));
    let mut desk = home.lan.host();
    let peers = [public.joined(""), desk.joined(&public.bootstrap())];
    keeps_its_place(peers, || home.lan.renumber(&mut desk));
}

/// Nothing on the guest's own machine shows this change.
#[test]
#[ignore = "needs root, to make network namespaces"]
fn a_guest_keeps_its_place_when_its_router_gets_a_new_address() {
    let internet = Switch::internet();
    let (public, mut home) = (internet.host(), internet.home(Nat::Preserving));
    let desk = home.lan.host();
    let peers = [public.joined(""), desk.joined(&public.bootstrap())];
    keeps_its_place(peers, || internet.renumber(&mut home.router));
}

#[test]
#[ignore = "needs root, to make network namespaces"]
fn peers_on_loopback_still_find_each_other_once_a_far_one_has_come() {
    let internet = Switch::internet();
    let [desk, afar] = [internet.host(), internet.host()];
    let local = "--bootstrap 127.0.0.1:4000";
    let mut peers = vec![desk.joined(""), desk.joined(local), afar.joined(&desk.bootstrap())];
    peers.push(desk.joined(local));
    gather(&mut peers);
    play(&mut peers, 3);
}
