//! Who is let into a world: secrets, a cap on players, and bans.

use std::fs;

use serde_json::json;
use tempfile::NamedTempFile;

use crate::process::{Peer, command, fails};

pub(crate) fn file(content: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    file
}

pub(crate) fn option(secret: &NamedTempFile) -> [&str; 2] {
    ["--secret-file", secret.path().to_str().unwrap()]
}

#[test]
fn a_secret_is_the_same_however_it_was_saved() {
    let founder = Peer::join(None, &option(&file("öpen\nsesame")));
    let wide = || "\u{feff}öpen\r\nsesame\r\n".encode_utf16();
    for saved in [
        "öpen\nsesame\n".into(),
        "\u{feff} öpen\r\nsesame\t\r\n\r\n".into(),
        wide().flat_map(u16::to_le_bytes).collect::<Vec<u8>>(),
        wide().flat_map(u16::to_be_bytes).collect(),
    ] {
        Peer::join(Some(&founder), &option(&file(saved)));
    }
}

#[test]
fn every_byte_of_a_binary_secret_counts() {
    let (secret, other) = (file(b"\xff\xfe\x00\xd8\x80"), file(b"\xff\xfe\x00\xd8\x81"));
    let founder = Peer::join(None, &option(&secret));
    Peer::join(Some(&founder), &option(&secret));
    fails(&format!("peer --bootstrap {}", founder.address), &option(&other), 1, "wrong secret");
}

#[test]
fn a_secret_file_that_cannot_be_used_is_named() {
    let peer = "peer --listen 127.0.0.1:0";
    fails(peer, &["--secret-file", "no/such/file"], 1, "secret file no/such/file");
    fails(peer, &option(&file("\u{feff} \r\n")), 1, "empty");
    fails(peer, &option(&file("x".repeat(65_537))), 1, "64 KiB");
}

#[test]
fn a_refusal_says_what_to_do() {
    let (secret, wrong) = (file("open sesame"), file("open barley"));
    let (private, open) = (Peer::join(None, &option(&secret)), Peer::join(None, &[]));
    let full = Peer::world(2, &["--set", "max-players=2"]);
    for program in ["peer", "bot"] {
        let join = |peer: &Peer| format!("{program} --bootstrap {}", peer.address);
        fails(&join(&private), &[], 1, "has no secret. Ask for");
        fails(&join(&private), &option(&wrong), 1, "wrong secret. Ask for");
        fails(&join(&open), &option(&secret), 1, "Leave out --secret-file");
        fails(&join(&open), &["--world", "banned"], 1, "with --world");
        fails(&join(&open), &["--profile", "lean"], 1, "with --profile");
        fails(&join(&full[0]), &[], 1, "full, with 2 players. Try again");
    }
}

#[test]
fn a_secret_reaches_neither_logs_nor_reports() {
    let secret = file("open sesame");
    let founder = Peer::join(None, &option(&secret));
    let bots = format!("bot --json --count 2 --duration 1s --bootstrap {}", founder.address);
    let output = command(&bots, &option(&secret)).env("RUST_LOG", "debug").output().unwrap();
    assert!(output.status.success());
    assert!(!String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).contains("sesame"));
}

#[test]
fn a_banned_peer_is_refused_until_it_is_pardoned() {
    let folder = tempfile::tempdir().unwrap();
    let own = ["--data-dir", folder.path().to_str().unwrap()];
    let mut founder = Peer::join(None, &[]);
    let rogue = Peer::join(Some(&founder), &own);
    let id = rogue.id.clone();
    assert_eq!(founder.ask(json!({ "op": "ban", "peer": "him" }))["code"], "bad_request");
    founder.demand(json!({ "op": "ban", "peer": id }));
    drop(rogue);
    fails(&format!("peer --bootstrap {}", founder.address), &own, 1, "lift the ban");
    founder.demand(json!({ "op": "pardon", "peer": id }));
    assert_eq!(Peer::join(Some(&founder), &own).id, id);
}

#[cfg(unix)]
#[test]
fn a_guest_says_that_it_is_one() {
    let mut member = Peer::join(None, &[]);
    let mut guest = Peer::join(Some(&member), &["--set", "guest=true"]);
    guest.process.await_note("is a guest");
    let status = guest.status();
    assert_eq!((&status["role"], &status["hosts"]), (&json!("guest"), &json!([member.id])));
    assert_eq!(member.status()["guests"], 1);
}
