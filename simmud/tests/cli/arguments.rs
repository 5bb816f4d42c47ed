//! Bad arguments exit with 2 and everything else with 1, each with its cause.

use std::{fs, net::UdpSocket};

use crate::process::{Peer, fails, figure, report};

#[test]
fn bad_arguments_name_their_cause() {
    for (words, cause) in [
        ("dance", "dance"),
        ("sim --peers 0", "--peers"),
        ("sim --peers 99999999", "1000000"),
        ("sim --duration 30", "30s"),
        ("sim --duration 0s", "at least 1s"),
        ("sim --warmup 9999years", "at most"),
        ("sim --tick 0ms", "at least 1ms"),
        ("sim --profile slow", "paper"),
        ("sim --digit-bits 9", "digit-bits"),
        ("sim --leaf-set 9", "leaf-set"),
        ("sim --upload fast", "upload"),
        ("sim --set colour=red", "colour"),
        ("sim --set leaf-set", "NAME=VALUE"),
        ("sim --loss 5", "0.05"),
        ("sim --loss NaN", "0.05"),
        ("sim --crash 50", "50%@60s"),
        ("sim --crash 100%@1s", "between"),
        ("sim --crash 50%@10m", "--duration"),
        ("sim --partition 9s..3s", "end after"),
        ("sim --partition 1s..1h", "--duration"),
        ("sim --regions 3 --density 3", "--density"),
        ("sim --scenario broadcast --regions 3", "--regions"),
        ("sim --scenario broadcast --filter tiers", "--filter needs"),
        ("sim --filter broadcast", "fish or trace"),
        ("sim --size 100", "--scenario fish"),
        ("sim --scenario fish --radius 9", "--scenario trace"),
        ("sim --scenario fish --tick 1s", "--scenario simmud"),
        ("sim --scenario fish --size NaN", "metres"),
        ("sim --scenario fish --size 2000001", "2000000"),
        ("sim --scenario fish --peers 1 --entities 70000", "65536"),
        ("sim --scenario fish --reliable", "--filter tiers"),
        ("sim --scenario trace", "--trace FILE"),
        ("sim --scenario trace --trace a --filter regions --radius 5001", "5000"),
        ("swarm --loss 0.1", "--loss"),
        ("swarm --skew", "this machine's clock"),
        ("swarm --guests 70%", "--guests"),
        ("sim --guests 70", "70%"),
        ("sim --guests 101%", "70%"),
        ("peer --relay-budget 0mbit", "10mbit"),
        ("doctor", "--bootstrap"),
        ("bot --bootstrap 127.0.0.1:1 --external 127.0.0.1:65535 --count 2", "too few ports"),
        ("bot", "--bootstrap"),
        ("bot --bootstrap nonsense", "nonsense"),
        ("bot --bootstrap 127.0.0.1:1 --listen 127.0.0.1:65535 --count 2", "too few ports"),
        ("peer --listen 127.0.0.1:70000", "70000"),
        ("peer --world=", "--world"),
        ("peer --stdio --json", "--json"),
        ("report", "FILE"),
    ] {
        fails(words, &[], 2, cause);
    }
}

#[test]
fn files_that_cannot_be_used_fail_before_the_run() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    fails("sim --latency", &[&path("absent")], 1, "absent");
    fs::write(path("ragged"), "0 10\n10 0 5\n").unwrap();
    fails("sim --latency", &[&path("ragged")], 1, "ragged");
    fails("sim --out", &[&path("no/folder.json")], 1, "cannot write");
    fails("peer --listen 127.0.0.1:0 --data-dir", &[&path("ragged")], 1, "ragged");
}

#[test]
fn a_matrix_of_round_trips_sets_the_delays() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "0,80,80\n80,0,80\n80,80,0\n").unwrap();
    let report = report("sim --peers 10 --duration 3s --latency", &[file.path().to_str().unwrap()]);
    assert_eq!(figure(&report, "direct_latency_ms.max"), 40.0);
}

#[test]
fn a_share_of_guests_always_leaves_a_member() {
    for (share, guests) in [("70%", 14.0), ("0.7", 14.0), ("100%", 19.0)] {
        let report = report("sim --peers 20 --duration 3s --guests", &[share]);
        assert_eq!(figure(&report, "network.guests"), guests);
        assert_eq!(figure(&report, "network.members"), 20.0 - guests);
    }
}

#[test]
fn a_port_in_use_is_named() {
    let taken = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    fails("peer --listen", &[&address.to_string()], 1, &address.port().to_string());
}

#[test]
fn another_world_refuses_with_both_names() {
    let founder = Peer::join(None, &["--world", "meadow"]);
    for command in ["peer", "peer --stdio", "bot"] {
        let mut refused = crate::process::command(command, &["--world", "desert", "--bootstrap"]);
        let (input, _kept_open) = std::io::pipe().unwrap();
        let output = refused.arg(&founder.address).stdin(input).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{stderr}");
        assert!(stderr.contains("meadow") && stderr.contains("desert"), "{stderr}");
    }
}
