//! `peer --stdio` with state, requests, ownership, transactions and files.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::{Peer, eventually};

/// Peers that each have a player, `me`, at the origin.
fn players<const N: usize>() -> [Peer; N] {
    let mut peers = Peer::world(N, &[]);
    for peer in &mut peers {
        peer.demand(json!({ "op": "spawn", "entity": "me", "position": [0, 0, 0], "radius": 50 }));
    }
    peers.try_into().ok().unwrap()
}

fn about(peer: &mut Peer, event: &str, entity: &str) -> Value {
    peer.take(|line| line["event"] == event && line["entity"] == entity)
}

/// Waits for the state, which an entity that enters coarsely gets later.
fn sees(peer: &mut Peer, entity: &str, state: Value) -> Value {
    peer.take(|line| line["entity"] == entity && line["state"] == state)
}

fn spawn(peer: &mut Peer, entity: &str, mut more: Value) -> Value {
    (more["op"], more["entity"]) = ("spawn".into(), entity.into());
    more["position"] = json!([3, 0, 0]);
    peer.demand(more)
}

#[test]
fn an_entity_enters_with_its_state_and_only_in_its_layer() {
    let [mut ada, mut bo] = players();
    spawn(&mut ada, "rat", json!({ "state": [1, "two"], "layer": "cellar" }));
    spawn(&mut ada, "orc", json!({ "state": { "health": 30 } }));
    assert_eq!(about(&mut bo, "entered", "orc")["state"], json!({ "health": 30 }));
    ada.demand(json!({ "op": "set_state", "entity": "orc", "state": { "health": 20 } }));
    assert_eq!(about(&mut bo, "changed", "orc")["state"], json!({ "health": 20 }));
    assert!(bo.drain().iter().all(|line| line["entity"] != "rat"));

    bo.demand(json!({ "op": "move", "entity": "me", "position": [0, 0, 0], "layer": "cellar" }));
    about(&mut bo, "left", "orc");
    assert_eq!(about(&mut bo, "entered", "rat")["state"], json!([1, "two"]));
}

#[test]
fn a_part_of_a_state_goes_only_to_those_who_want_it() {
    let [mut ada, mut bo] = players();
    for (peer, team) in [(&mut ada, "blue"), (&mut bo, "red")] {
        peer.demand(json!({ "op": "part", "field": "ammo", "when": { "team": team } }));
    }
    spawn(&mut ada, "foe", json!({ "state": { "team": "blue", "ammo": 5 } }));
    spawn(&mut ada, "mate", json!({ "state": { "team": "red", "ammo": 6 } }));
    sees(&mut bo, "mate", json!({ "team": "red", "ammo": 6 }));
    assert_eq!(about(&mut bo, "entered", "foe")["state"], json!({ "team": "blue" }));
}

#[test]
fn a_request_is_answered_refused_or_repeated() {
    let [mut ada, mut bo] = players();
    spawn(&mut ada, "orc", json!({ "persistent": true }));
    let from = about(&mut bo, "entered", "orc")["from"].clone();
    let hit = json!({ "op": "ask", "from": from, "entity": "orc", "fields": { "damage": 3 } });

    let id = bo.send(hit.clone());
    let asked = about(&mut ada, "asked", "orc");
    assert_eq!((&asked["from"], &asked["fields"]), (&json!(bo.id), &hit["fields"]));
    let answer = json!({ "op": "answer", "request": asked["request"], "fields": { "left": 27 } });
    ada.demand(answer.clone());
    assert_eq!(bo.reply(id), json!({ "id": id, "ok": true, "fields": { "left": 27 } }));
    assert_eq!(ada.ask(answer)["code"], "unknown");

    let id = bo.send(hit);
    let request = about(&mut ada, "asked", "orc")["request"].clone();
    ada.demand(json!({ "op": "refuse", "request": request, "reason": "dodged" }));
    let refusal = bo.reply(id);
    assert_eq!((&refusal["code"], &refusal["reason"]), (&json!("refused"), &json!("dodged")));

    let late =
        bo.ask(json!({ "op": "ask", "from": ada.id, "fields": "trade?", "timeout_ms": 300 }));
    assert_eq!(late["code"], "unavailable");
    let id = bo.send(json!({ "op": "ask_again", "unanswered": late["unanswered"] }));
    let request = ada.event("asked")["request"].clone();
    ada.demand(json!({ "op": "answer", "request": request, "fields": true }));
    let mut reply = bo.reply(id);
    while reply["ok"] != true {
        reply = bo.ask(json!({ "op": "ask_again", "unanswered": reply["unanswered"] }));
    }
    assert_eq!(reply["fields"], true);
    assert!(ada.leave().iter().all(|line| line["event"] != "asked"));
}

#[test]
fn messages_reach_a_peer_and_the_owner_of_an_entity() {
    let [mut ada, mut bo] = players();
    spawn(&mut ada, "ball", json!({}));
    bo.demand(json!({ "op": "send", "to": ada.id, "data": "hi", "reliable": true }));
    assert_eq!(ada.event("direct"), json!({ "event": "direct", "from": bo.id, "data": "hi" }));
    let found = bo.demand(json!({ "op": "find", "entity": "ball" }))["found"].clone();
    assert_eq!((&found["from"], &found["position"]), (&json!(ada.id), &json!([3.0, 0.0, 0.0])));
    let kick =
        json!({ "op": "tell", "from": ada.id, "entity": "ball", "data": "kick", "reliable": true });
    bo.demand(kick);
    assert_eq!(about(&mut ada, "told", "ball")["data"], "kick");
}

#[test]
fn an_entity_is_requested_locked_ridden_and_adopted() {
    let [mut ada, mut bo, mut cy] = players();
    spawn(&mut ada, "ball", json!({ "state": 1 }));
    sees(&mut bo, "ball", json!(1));
    let id = bo.send(json!({ "op": "request", "from": ada.id, "entity": "ball" }));
    let to = about(&mut ada, "requested", "ball")["from"].clone();
    ada.demand(json!({ "op": "hand_over", "entity": "ball", "to": to }));
    assert_eq!(
        (&about(&mut bo, "adopted", "ball")["state"], &bo.reply(id)["ok"]),
        (&json!(1), &json!(true))
    );
    assert_eq!(ada.ask(json!({ "op": "despawn", "entity": "ball" }))["code"], "unknown");

    let car = json!({ "migrating": true, "once": "car", "state": "red" });
    assert_eq!(
        [&mut ada, &mut bo].map(|it| spawn(it, "car", car.clone())["new"].clone()),
        [true, false]
    );
    let from = sees(&mut bo, "car", json!("red"))["from"].clone();
    bo.demand(json!({ "op": "lock", "from": from, "entity": "car" }));
    about(&mut ada, "yielded", "car");
    let from = sees(&mut cy, "car", json!("red"))["from"].clone();
    assert_eq!(
        cy.ask(json!({ "op": "request", "from": from, "entity": "car" }))["code"],
        "refused"
    );

    cy.demand(json!({ "op": "attach", "entity": "me", "from": from, "parent": "car", "offset": [0, 1, 0] }));
    bo.demand(json!({ "op": "move", "entity": "car", "position": [9, 0, 0] }));
    let rider =
        ada.take(|line| line["entity"] == "me" && line["position"] == json!([9.0, 1.0, 0.0]));
    assert_eq!((&rider["from"], &rider["parent"]["entity"]), (&json!(cy.id), &json!("car")));

    ada.leave();
    bo.leave();
    assert_eq!(about(&mut cy, "adopted", "car")["position"], json!([9.0, 0.0, 0.0]));
}

#[test]
fn a_commit_is_whole_or_nothing_and_a_list_has_the_live_objects() {
    let [mut ada, mut bo] = Peer::world(2, &[]).try_into().ok().unwrap();
    let commit = |writes: Value| json!({ "op": "commit", "group": "g", "writes": writes });
    let first = json!([{ "object": "bag/b", "value": "axe" }, { "object": "bag/a", "value": "bow" }, { "object": "c", "value": "" }]);
    assert_eq!(ada.demand(commit(first))["versions"], json!([1, 1, 1]));
    let swap = |expect: u64| {
        commit(
            json!([{ "object": "bag/a", "value": null, "expect": 1 }, { "object": "bag/b", "value": "bow", "expect": expect }]),
        )
    };
    assert_eq!(bo.ask(swap(0))["code"], "stale");
    assert_eq!(bo.ask(commit(json!([{ "object": "bag/a" }])))["code"], "bad_request");
    let list = json!({ "op": "list", "group": "g", "prefix": "bag/" });
    let item = |name, value, version| json!({ "object": name, "value": value, "version": version });
    assert_eq!(
        bo.demand(list.clone())["objects"],
        json!([item("bag/a", "bow", 1), item("bag/b", "axe", 1)])
    );
    bo.demand(swap(1));
    let apple = json!({ "op": "put", "group": "g", "object": "bag/c", "value": "apple", "expires_ms": 200 });
    assert_eq!(bo.demand(apple)["version"], 1);
    eventually("the apple is gone", || {
        ada.demand(list.clone())["objects"] == json!([item("bag/b", "bow", 2)])
    });
}

#[test]
fn a_list_gathers_its_pages() {
    let mut peer = Peer::join(None, &[]);
    let names = Vec::from_iter((0..2560).map(|it| format!("{it:04}")));
    for names in names.chunks(64) {
        let writes = Vec::from_iter(names.iter().map(|it| json!({ "object": it, "value": "" })));
        peer.demand(json!({ "op": "commit", "group": "g", "writes": writes }));
    }
    let mut list = |request: Value| {
        let reply = peer.demand(request);
        let objects = reply["objects"].as_array().unwrap().iter();
        (
            Vec::from_iter(objects.map(|it| it["object"].as_str().unwrap().to_owned())),
            reply["more"] == true,
        )
    };
    assert_eq!(list(json!({ "op": "list", "group": "g" })), (names.clone(), false));
    let page = json!({ "op": "list", "group": "g", "after": "0009", "limit": 5 });
    assert_eq!(list(page), (names[10..15].to_vec(), true));
}

#[test]
fn a_placed_object_is_seen_with_what_it_takes_to_claim_it() {
    let [mut ada, mut bo] = players();
    ada.demand(json!({ "op": "place", "group": "cave", "object": "chest", "position": [1, 0, 0], "state": "gold" }));
    let object = sees(&mut bo, "chest", json!("gold"))["object"].clone();
    assert_eq!(object, json!({ "group": "cave", "object": "chest", "version": 1 }));
    bo.demand(json!({ "op": "delete", "group": "cave", "object": "chest", "expect": 1 }));
    about(&mut ada, "left", "chest");
}

#[test]
fn a_file_is_fetched_from_whoever_has_it() {
    let ([mut ada, mut bo, mut cy], folder) =
        (Peer::world(3, &[]).try_into().ok().unwrap(), TempDir::new().unwrap());
    let (path, map) = (
        |name: &str| folder.path().join(name),
        Vec::from_iter((0..750_000u32).flat_map(u32::to_le_bytes)),
    );
    fs::write(path("a"), &map).unwrap();
    let hash = ada.demand(json!({ "op": "share", "path": path("a") }))["hash"].clone();
    bo.demand(json!({ "op": "fetch", "hash": hash, "path": path("b") }));
    assert_eq!(bo.event("progress")["size"], map.len());
    ada.leave();
    cy.demand(json!({ "op": "fetch", "hash": hash, "path": path("c") }));
    assert!(fs::read(path("b")).unwrap() == map && fs::read(path("c")).unwrap() == map);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);

    let missing = cy.ask(json!({ "op": "share", "path": path("d") }));
    assert!(
        missing["code"] == "bad_request" && missing["error"].as_str().unwrap().contains("d\": "),
        "{missing}"
    );
    assert_eq!(
        cy.ask(json!({ "op": "fetch", "hash": "abc", "path": path("d") }))["code"],
        "bad_request"
    );
}

#[test]
fn a_game_of_another_version_is_refused_with_both_numbers() {
    let founder = Peer::join(None, &["--set", "game-version=5", "--set", "plays-with=4.."]);
    Peer::join(Some(&founder), &["--set", "game-version=4"]);
    let options = ["--bootstrap", &founder.address, "--set", "game-version=3"];
    crate::process::fails(
        "peer --listen 127.0.0.1:0",
        &options,
        1,
        r#"version is "3" here and "5""#,
    );
}
