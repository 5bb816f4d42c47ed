//! Final and provisional results, and what a peer says of where it stands.

use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::{Peer, eventually, fails};

pub(crate) fn path(path: &(impl AsRef<Path> + ?Sized)) -> &str {
    path.as_ref().to_str().unwrap()
}

pub(crate) fn from_folder(through: Option<&Peer>, folder: &TempDir, more: &[&str]) -> Peer {
    Peer::join(through, &[&["--data-dir", path(folder)], more].concat())
}

pub(crate) fn get(group: &str) -> Value {
    json!({ "op": "get", "group": group, "object": "o" })
}

pub(crate) fn put(group: &str, value: &str) -> Value {
    json!({ "op": "put", "group": group, "object": "o", "value": value })
}

pub(crate) fn claim(group: &str, value: &str, expect: u64) -> Value {
    json!({ "op": "put", "group": group, "object": "o", "value": value, "expect": expect })
}

fn provisionally(mut request: Value) -> Value {
    request["provisional"] = true.into();
    request
}

/// The value of a reply or an event, and whether it is provisional.
pub(crate) fn state(line: &Value) -> (Option<&str>, bool) {
    (line["value"].as_str(), line["provisional"] == true)
}

/// The folders of Ada and Bo. Both saw the sword lie free, and Bo took it after Ada had left.
fn after_bo_took_the_sword() -> [TempDir; 2] {
    let folders = [(); 2].map(|()| TempDir::new().unwrap());
    let mut bo = from_folder(None, &folders[1], &[]);
    let mut ada = from_folder(Some(&bo), &folders[0], &[]);
    ada.demand(claim("sword", "free", 0));
    ada.leave();
    assert_eq!(state(&bo.demand(claim("sword", "Bo", 1))), (None, false));
    bo.leave();
    folders
}

#[cfg(unix)]
#[test]
fn who_resumes_out_of_reach_overrules_nobody_and_gets_her_write_back() {
    let folder = TempDir::new().unwrap();
    let mut others = Peer::world(3, &[]);
    let mut ada = from_folder(others.first(), &folder, &[]);
    ada.demand(claim("sword", "free", 0));
    ada.leave();
    others[1].demand(claim("sword", "Bo", 1));
    others.iter().for_each(|peer| peer.process.signal("STOP"));

    let mut ada = from_folder(None, &folder, &[]);
    assert_eq!(state(&ada.demand(get("sword"))), (Some("free"), true));
    assert_eq!(state(&ada.demand(get("never written"))), (None, true));
    assert_eq!(ada.ask(claim("sword", "Ada", 1))["code"], "unavailable");
    for _ in 0..3 {
        assert_eq!(ada.demand(put("sword", "Ada"))["provisional"], true);
    }
    assert_eq!(ada.demand(put("diary", "alone"))["provisional"], true);
    assert_eq!(ada.status()["provisional"], true);
    ada.process.await_note("results are provisional");
    drop(ada);

    others.iter().for_each(|peer| peer.process.signal("CONT"));
    let mut ada = from_folder(others.first(), &folder, &[]);
    let conflict = ada.event("conflict");
    assert_eq!((state(&conflict), &conflict["lost"]), ((Some("Bo"), false), &json!("Ada")));
    for peer in others.iter_mut().chain([&mut ada]) {
        assert_eq!(state(&peer.demand(get("sword"))), (Some("Bo"), false));
        eventually("her diary is kept", || {
            state(&peer.demand(get("diary"))) == (Some("alone"), false)
        });
    }
}

#[test]
fn a_branch_grants_only_the_claims_that_ask_for_it_until_it_is_promoted() {
    let [folder, _] = after_bo_took_the_sword();
    let mut ada = from_folder(None, &folder, &[]);
    ada.subscribe("chest");
    assert_eq!(ada.demand(provisionally(claim("chest", "Ada", 0)))["provisional"], true);
    assert_eq!(state(&ada.event("object")), (Some("Ada"), true));
    let stale = ada.ask(provisionally(claim("chest", "again", 0)));
    assert_eq!((&stale["code"], &stale["provisional"]), (&json!("stale"), &json!(true)));
    let delete =
        json!({ "op": "delete", "group": "chest", "object": "o", "expect": stale["version"] });
    assert_eq!(ada.ask(delete.clone())["code"], "unavailable");
    assert_eq!(ada.demand(provisionally(delete))["provisional"], true);

    ada.demand(json!({ "op": "promote" }));
    eventually("it is final", || ada.status()["provisional"] == false);
    assert_eq!(state(&ada.demand(claim("door", "open", 0))), (None, false));
}

#[test]
fn an_operator_says_that_the_others_are_gone() {
    let [folder, _] = after_bo_took_the_sword();
    let mut ada = from_folder(None, &folder, &["--promote"]);
    assert_eq!(state(&ada.demand(claim("sword", "Ada", 1))), (None, false));
    ada.leave();
    let mut ada = from_folder(None, &folder, &[]);
    assert_eq!(state(&ada.demand(get("sword"))), (Some("Ada"), false));
}

#[test]
fn a_conflict_waits_for_a_reader_that_has_stopped() {
    let [hers, his] = after_bo_took_the_sword();
    let mut ada = from_folder(None, &hers, &[]);
    ada.demand(put("sword", "Ada"));
    ada.demand(put("diary", "alone"));
    // More than the pipe holds.
    (0..2000).for_each(|_| _ = ada.send(json!({ "op": "status" })));
    let mut bo = from_folder(Some(&ada), &his, &[]);
    eventually("they have merged", || bo.demand(get("diary"))["value"] == "alone");
    assert_eq!(bo.demand(get("sword"))["value"], "Bo");
    ada.close_input();
    ada.process.await_note("stdout");
    // If she has left before she was told, it comes at her next start.
    let printed = ada.leave().into_iter().find(|line| line["event"] == "conflict");
    let conflict = printed.unwrap_or_else(|| from_folder(Some(&bo), &hers, &[]).event("conflict"));
    assert_eq!(conflict["lost"], "Ada");
}

#[test]
fn the_end_of_input_does_not_wait_for_a_lost_trunk() {
    let folder = TempDir::new().unwrap();
    let others = Peer::world(2, &[]);
    let mut ada = from_folder(others.first(), &folder, &[]);
    // No majority of the three is left, once all three have voted.
    ada.demand(put("diary", "together"));
    drop(others);
    ada.event("offline");
    let write = ada.send(put("diary", "alone"));
    let start = std::time::Instant::now();
    let lines = ada.leave();
    assert!(start.elapsed().as_secs() < 15, "it took {:?}", start.elapsed());
    assert!(lines.iter().any(|line| line["id"] == write && line["ok"] == true), "{lines:?}");
    assert_eq!(from_folder(None, &folder, &[]).demand(get("diary"))["value"], "alone");
}

#[cfg(unix)]
#[test]
fn a_peer_says_when_it_goes_offline_and_online_and_that_it_has_missed_events() {
    let host = Peer::join(None, &[]);
    let mut guest = Peer::join(Some(&host), &["--set", "guest=true"]);
    guest.demand(json!({ "op": "spawn", "entity": "me", "position": [0, 0, 0] }));
    guest.demand(json!({ "op": "listen", "listener": "l", "entity": "me", "topic": "bell" }));
    assert_eq!(guest.status()["online"], true);
    host.process.signal("STOP");
    guest.event("offline");
    guest.process.noted("offline: ");
    assert_eq!(guest.status()["online"], false);
    guest.demand(json!({ "op": "raise", "topic": "bell", "fields": [1], "everywhere": true }));
    let unheard = json!({ "event": "unheard", "topic": "bell", "fields": [1] });
    assert_eq!(guest.event("unheard"), unheard);

    host.process.signal("CONT");
    guest.event("online");
    guest.process.noted("online: ");
    assert_eq!(guest.status()["online"], true);
    assert_eq!(guest.event("missed"), json!({ "event": "missed" }));
}

#[test]
fn a_peer_that_cannot_hand_over_says_what_is_left_and_fails() {
    let host = Peer::join(None, &[]);
    let mut guest = Peer::join(Some(&host), &["--set", "guest=true"]);
    drop(host);
    guest.event("offline");
    guest.demand(json!({ "op": "publish", "group": "g", "data": "hello", "reliable": true }));
    let write = guest.send(put("diary", "lost"));
    guest.close_input();
    let undelivered = json!({ "event": "undelivered", "group": "g", "data": "hello" });
    assert_eq!(guest.event("undelivered"), undelivered);
    assert_eq!(guest.reply(write)["provisional"], true);
    let log = guest.process.exits(1);
    assert!(log.contains("unsaved: the peer has left with") && log.contains(" 1 groups"), "{log}");
}

#[test]
fn the_last_peer_of_a_world_without_folders_says_that_it_ends_and_succeeds() {
    let mut peer = Peer::join(None, &[]);
    peer.demand(put("diary", "fleeting"));
    peer.close_input();
    assert!(peer.process.exits(0).contains("unsaved: 1 groups end with this peer"));
}

#[test]
fn past_the_quota_a_write_is_too_large_and_nothing_saved_is_dropped() {
    let (folder, value) = (TempDir::new().unwrap(), "v".repeat(60_000));
    let mut peer = from_folder(None, &folder, &["--quota", "1MiB"]);
    let mut replies = (0..20).map(|n| (n, peer.ask(put(&n.to_string(), &value))));
    let (stored, refusal) = replies.find(|(_, reply)| reply["ok"] == false).unwrap();
    assert_eq!(refusal["code"], "too_large");
    assert!(stored >= 14 && refusal["error"].as_str().unwrap().contains("quota"), "{refusal}");
    peer.demand(json!({ "op": "delete", "group": "0", "object": "o" }));
    peer.demand(put(&stored.to_string(), &value));
    peer.leave();

    let mut peer = from_folder(None, &folder, &["--quota", "2 MB"]);
    for n in 1..=stored {
        assert!(peer.demand(get(&n.to_string()))["value"] == value);
    }
    peer.demand(put("more", &value));
}

#[test]
fn options_for_a_folder_need_one() {
    for option in ["--keep-all", "--quota 1GB", "--new-identity"] {
        fails(&format!("peer --listen 127.0.0.1:0 {option}"), &[], 2, "--data-dir");
    }
    let folder = TempDir::new().unwrap();
    for size in ["1000", "lots"] {
        fails("peer --quota", &[size, "--data-dir", path(&folder)], 2, "at least 1MiB");
    }
}
