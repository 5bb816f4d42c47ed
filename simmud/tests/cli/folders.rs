//! Data folders that cannot be used, or that run out of room.

use serde_json::json;

use crate::process::{Peer, fails};

#[test]
fn a_folder_that_cannot_be_used_names_the_cause_and_keeps_its_objects() {
    let folder = tempfile::tempdir().unwrap();
    let options = ["--data-dir", folder.path().to_str().unwrap()];
    let mut peer = Peer::join(None, &options);
    peer.demand(json!({ "op": "put", "group": "g", "object": "x", "value": "kept" }));
    fails("peer --listen 127.0.0.1:0", &options, 1, "in use by another peer");
    let id = peer.id.clone();
    drop(peer);
    fails("peer --listen 127.0.0.1:0 --world marsh", &options, 1, "not to \"marsh\"");

    let mut peer = Peer::join(None, &options);
    assert_eq!(peer.id, id);
    assert_eq!(peer.demand(json!({ "op": "get", "group": "g", "object": "x" }))["value"], "kept");
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_fails_the_write_and_not_the_peer() {
    let folder = tempfile::tempdir().unwrap();
    let options = ["--data-dir", folder.path().to_str().unwrap()];
    // A limit on the size of files makes writes fail as a full disk does.
    let script =
        r#"trap '' XFSZ; ulimit -S -f 8192; exec "$0" peer --stdio --listen 127.0.0.1:0 "$@""#;
    let mut command = std::process::Command::new("sh");
    command.args(["-c", script, env!("CARGO_BIN_EXE_simmud")]).args(options);
    let mut peer = Peer::of(crate::process::Process::spawn(command));

    let value = "v".repeat(60_000);
    let put =
        |n: usize| json!({ "op": "put", "group": "g", "object": n.to_string(), "value": value });
    let get = |n: usize| json!({ "op": "get", "group": "g", "object": n.to_string() });
    let mut replies = (0..).map(|n| (n, peer.ask(put(n))));
    let (stored, refusal) = replies.find(|(_, reply)| reply["ok"] == false).unwrap();
    assert_eq!(refusal["code"], "unavailable");
    assert!(refusal["error"].as_str().unwrap().contains("disk is full"), "{refusal}");
    assert_eq!(peer.demand(get(stored))["provisional"], true);
    assert_eq!(peer.demand(get(stored - 1))["value"], value);

    // Even a delete may need room, since the database never overwrites what it has committed.
    peer.process.lift_file_limit();
    for n in 0..5 {
        peer.demand(json!({ "op": "delete", "group": "g", "object": n.to_string() }));
    }
    peer.demand(put(stored));
    drop(peer);
    let mut peer = Peer::join(None, &options);
    for n in 0..=stored {
        assert_eq!(peer.demand(get(n))["value"].as_str(), (n >= 5).then_some(&*value));
    }
}
