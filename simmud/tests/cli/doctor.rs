//! `doctor` on loopback.

use std::process::Command;

use serde_json::Value;

use crate::{
    admission::{file, option},
    process::{Peer, command, figure, run},
};

/// The findings, which the exit code must agree with.
pub(crate) fn findings(mut doctor: Command) -> Value {
    let output = doctor.arg("--json").output().unwrap();
    let findings: Value = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    println!("{findings}");
    assert_eq!(output.status.code(), Some(i32::from(findings["ok"] != true)));
    findings
}

/// Whether each route answers.
pub(crate) fn answers(findings: &Value) -> Vec<bool> {
    findings["routes"].as_array().unwrap().iter().map(|route| route["answers"] == true).collect()
}

#[track_caller]
pub(crate) fn only_problem(findings: &Value, words: &str) {
    let [problem] = &findings["problems"].as_array().unwrap()[..] else { panic!("{findings}") };
    assert!(problem.to_string().contains(words), "{problem}");
}

fn examine(peer: &Peer, more: &[&str]) -> Value {
    let port = peer.address.split('/').nth(4).unwrap();
    findings(command(&format!("doctor --bootstrap 127.0.0.1:{port}"), more))
}

#[test]
fn a_healthy_world_is_examined_without_a_change_to_its_ring() {
    let mut founder = Peer::join(None, &[]);
    let address = founder.address.clone();
    let found = examine(&founder, &[]);
    assert_eq!(answers(&found), [true, true]);
    assert_eq!((&found["role"], &found["reachable"]), (&"member".into(), &true.into()));
    assert!(figure(&found, "round_trip_ms") > 0.0);

    let doctor = std::thread::spawn(move || run("doctor --bootstrap", &[&address]));
    while !doctor.is_finished() {
        assert_eq!(founder.neighbours(), 0);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    assert!(doctor.join().unwrap().contains("can take part, as a member"));
}

#[test]
fn an_invitation_serves_the_doctor_a_bot_and_a_peer() {
    let secret = file("open sesame");
    let mut founder = Peer::join(None, &[&["--world", "cellar"], &option(&secret)[..]].concat());
    let reply = founder.demand(serde_json::json!({ "op": "invite" }));
    assert_eq!(reply["public"], false);
    let invited = ["--bootstrap", reply["invitation"].as_str().unwrap()];
    assert_eq!(answers(&findings(command("doctor", &invited))), [true, true]);
    assert!(run("bot --json --warmup 0s --duration 1s", &invited).contains("cellar"));
    let damaged = command("peer --bootstrap", &[&invited[1][..80]]).output().unwrap();
    let error = String::from_utf8_lossy(&damaged.stderr);
    assert!(error.contains("cut short") && !error.contains(&invited[1][30..40]), "{error}");
    let _friend = Peer::join(None, &invited);
    crate::process::eventually("they meet", || founder.neighbours() > 0);
}

#[test]
fn a_refusal_is_told_from_silence() {
    let secret = file("open sesame");
    let founder = Peer::join(None, &option(&secret));
    let found = examine(&founder, &[]);
    assert_eq!((answers(&found), &found["ok"]), (vec![true, true], &false.into()));
    only_problem(&found, "--secret-file");
    only_problem(
        &examine(&founder, &[&option(&secret)[..], &["--world", "x"]].concat()),
        "--world",
    );
}

#[test]
fn a_transport_that_does_not_answer_is_named() {
    let founder = Peer::start(&["--listen", "/ip4/127.0.0.1/tcp/0"]);
    let found = examine(&founder, &[]);
    assert_eq!((answers(&found), &found["ok"]), (vec![false, true], &true.into()));
    assert!(found["problems"][0].to_string().contains("UDP does not get through"));
}

#[test]
fn a_bootstrap_that_is_silent_or_waits_itself_is_no_way_in() {
    let silent = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let silent = format!("/ip4/127.0.0.1/udp/{}/quic-v1", silent.local_addr().unwrap().port());
    let found = findings(command("doctor --bootstrap", &[&silent]));
    assert_eq!((answers(&found), &found["ok"]), (vec![false], &false.into()));
    only_problem(&found, "nothing answers");
    only_problem(&examine(&Peer::start(&["--bootstrap", &silent]), &[]), "in no world yet");
}
