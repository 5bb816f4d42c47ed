//! Ownership, private groups and modules between real peers, and `sim --rogues`.

use serde_json::json;
use tempfile::TempDir;

use crate::{
    backups::export,
    process::{Peer, delivered, eventually, fails, figure, report, run},
    saving::path,
};

const REALM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/modules/realm.wasm");

#[test]
fn own_and_private_groups_keep_others_out() {
    let [mut ada, mut bo, mut spy] = <[Peer; 3]>::try_from(Peer::world(3, &[])).ok().unwrap();
    let put =
        |group: &str| json!({ "op": "put", "group": group, "object": "plan", "value": "dawn" });
    let own = format!("@{}", ada.id);
    assert_eq!(bo.ask(put(&own))["code"], "forbidden");
    ada.demand(json!({ "op": "grant", "peer": bo.id }));
    bo.demand(put(&own));

    for peer in [&mut ada, &mut bo] {
        peer.demand(json!({ "op": "subscribe", "group": "party", "secret": "open sesame" }));
    }
    spy.subscribe("party");
    ada.demand(put("party"));
    ada.demand(json!({ "op": "publish", "group": "party", "data": "psst", "reliable": true }));
    assert_eq!(
        (&bo.event("message")["data"], &bo.event("object")["value"]),
        (&json!("psst"), &json!("dawn"))
    );
    assert_eq!(
        spy.demand(json!({ "op": "get", "group": "party", "object": "plan" }))["value"],
        json!(null)
    );
    assert!(spy.leave().iter().all(|line| line["event"] != "message"));
}

#[test]
fn a_stock_peer_runs_what_the_author_publishes() {
    let folder = TempDir::new().unwrap();
    let [key, other, data] = ["key", "other", "data"].map(|it| folder.path().join(it));
    let (key, other) = (path(&key), path(&other));
    let author = run("key", &[key]);
    assert_eq!(run("key", &[key]), author);
    let options = ["--author", author.trim(), "--data-dir", path(&data)];
    let mut host = Peer::join(None, &options);
    let mint = json!({ "op": "put", "group": "bank", "object": "gold", "value": "100" });

    run("key", &[other]);
    fails("module publish", &[REALM, "--key", other, "--bootstrap", &host.address], 1, "author");
    fails(
        "module publish",
        &[key, "--key", key, "--bootstrap", &host.address],
        1,
        "no module that can run",
    );
    run("module publish", &[REALM, "--key", key, "--bootstrap", &host.address]);
    assert_eq!(host.event("module")["name"], "realm");
    host.leave();

    let mut host = Peer::join(None, &options);
    assert_eq!(host.ask(mint.clone())["ok"], false);
    run("module withdraw realm --key", &[key, "--bootstrap", &host.address]);
    host.demand(mint.clone());

    let pest = Peer::join(Some(&host), &options[..2]);
    run("ban", &[&pest.id, "--key", key, "--bootstrap", &host.address]);
    eventually("the banned peer is no member", || host.neighbours() == 0);
}

#[test]
fn an_import_keeps_the_signatures_of_its_own_world() {
    let folder = TempDir::new().unwrap();
    let [old, backup] = ["old", "backup"].map(|it| folder.path().join(it));
    let mut peer = Peer::join(None, &["--data-dir", path(&old)]);
    peer.demand(
        json!({ "op": "put", "group": "town", "object": "stall", "value": "pies", "owned": true }),
    );
    let author = json!(peer.id);
    peer.leave();
    run("export", &[path(&old), "--out", path(&backup)]);
    for (world, signature) in
        [("palmier", export(&old)[0]["signature"].clone()), ("another", json!(null))]
    {
        let new = folder.path().join(world);
        run("import", &[path(&backup), "--world", world, "--data-dir", path(&new)]);
        let stall = &export(&new)[0];
        assert_eq!(
            (&stall["author"], &stall["owned"], &stall["signature"]),
            (&author, &json!(true), &signature)
        );
        assert_eq!(signature.is_string(), world == "palmier");
    }
}

#[test]
fn honest_players_get_past_rogues() {
    let report = report(
        "sim --peers 100 --regions 10 --leaf-set 16 --warmup 30s --duration 30s --rogues 20%",
        &[],
    );
    assert!(figure(&report, "rogues.dropped") > 100.0 && figure(&report, "players") == 80.0);
    assert!(delivered(&report) > 0.95, "{}", delivered(&report));
    assert!(figure(&report, "objects.acknowledged") > 200.0);
    assert_eq!(
        ["lost", "provisional"].map(|it| figure(&report, &format!("objects.{it}"))),
        [0.0; 2]
    );
    fails("swarm --rogues 20%", &[], 2, "simmud sim");
}
