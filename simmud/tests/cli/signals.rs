//! SIGINT, SIGTERM and a closed terminal leave gracefully, with a report and exit code 0.

use std::{
    net::{TcpListener, UdpSocket},
    process::Command,
};

use serde_json::{Value, json};

use crate::process::{Peer, Process, eventually, figure};

fn stop(mut process: Process, signal: &str) -> Value {
    process.signal(signal);
    let report = serde_json::from_str(&process.line()).unwrap();
    process.succeeds();
    report
}

#[test]
fn a_peer_prints_an_address_that_works_and_leaves_on_either_signal() {
    for signal in ["INT", "TERM"] {
        let mut founder = Process::start("peer --listen 127.0.0.1:0", &[]);
        let line = founder.line();
        let mut other = Peer::start(&["--bootstrap", line.split(' ').next_back().unwrap()]);
        assert_eq!(other.neighbours(), 1);
        founder.signal(signal);
        founder.succeeds();
        assert!(founder.stdout.iter().any(|line| line.contains("Connections")));
        eventually("the founder is gone", || other.neighbours() == 0);
        other.process.signal(signal);
        other.process.succeeds();
    }
}

#[test]
fn a_bot_without_a_duration_shows_rates_and_plays_until_a_signal() {
    let founder = Peer::join(None, &[]);
    let bot = Process::start("bot --count 2 --regions 1 --json --bootstrap", &[&founder.address]);
    bot.await_note("2 of 2 joined");
    let report = stop(bot, "INT");
    assert_eq!(report["players"], 2);
    assert_eq!(report["delivery"]["delivered"], report["delivery"]["expected"]);
}

#[test]
fn a_bot_says_why_it_waits_and_can_be_stopped_meanwhile() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    let _also_silent = UdpSocket::bind(address);
    let bot = Process::start("bot --json --bootstrap", &[&address.to_string()]);
    bot.await_note("waiting to join");
    assert_eq!(stop(bot, "TERM")["players"], 0);
}

#[test]
fn a_long_simulation_shows_progress_and_reports_the_part_that_it_played() {
    let sim = Process::start("sim --peers 10 --duration 300days --json", &[]);
    sim.await_note("playing");
    let report = stop(sim, "TERM");
    assert!((1.0..1e7).contains(&figure(&report, "seconds")));
    assert!(figure(&report, "delivery.delivered") > 0.0);
}

#[test]
#[cfg(target_os = "linux")]
fn closing_the_terminal_is_a_graceful_leave() {
    use std::fs;

    for words in ["peer", "peer --stdio", "bot"] {
        let (mut other, folder) = (Peer::join(None, &[]), tempfile::TempDir::new().unwrap());
        // `script` holds the terminal. Its shell passes the hangup on twice, and notes the end.
        let shell = format!(
            "exec 3<&0; '{}' {words} --bootstrap {} --out report <&3 & \
             trap 'kill -HUP $!; kill -HUP $!' HUP; wait $!; wait $!; echo $? >code",
            env!("CARGO_BIN_EXE_simmud"),
            other.address,
        );
        let mut script = Command::new("script");
        script.args(["-qc", &shell, "/dev/null"]).current_dir(&folder);
        script.env("SHELL", "/bin/sh").env("RUST_LOG", "debug");
        let terminal = Process::spawn(script);
        eventually("it has joined", || {
            terminal.stdout.try_iter().for_each(drop);
            other.neighbours() == 1
        });
        drop(terminal);

        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap_or_default();
        eventually("it has ended", || read("code").ends_with('\n'));
        assert_eq!(read("code"), "0\n", "{words}");
        assert!(serde_json::from_str::<Value>(&read("report")).is_ok(), "{words}");
        eventually("it is gone", || other.neighbours() == 0);
    }
}

#[test]
fn under_nohup_a_hangup_changes_nothing() {
    let mut command = Command::new("nohup");
    command.args([env!("CARGO_BIN_EXE_simmud"), "peer", "--stdio", "--listen", "127.0.0.1:0"]);
    let mut peer = Peer::of(Process::spawn(command));
    peer.process.signal("HUP");
    // A peer that took the signal would have left long before another had joined it.
    let mut other = Peer::join(Some(&peer), &[]);
    other.demand(json!({ "op": "put", "group": "g", "object": "o", "value": "v" }));
    assert_eq!(peer.neighbours(), 1);
}
