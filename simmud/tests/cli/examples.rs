//! The examples, run as the manual says. A founder would take port 4000 on every interface, so
//! here they join a `simmud peer` on loopback.

use std::{env, path::PathBuf, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::{Peer, Process, eventually, stdout};

/// The program of an example. Only a run of all tests builds the examples by itself.
pub(crate) fn example(name: &str) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--workspace", "--message-format", "json", "--example", name]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    // Some build scripts watch what cargo has set for this test, and would run again.
    for variable in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|start| variable.starts_with(start)) {
            cargo.env_remove(variable);
        }
    }
    let messages = stdout(cargo.output().unwrap());
    let mut messages = messages.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    messages.find_map(|it| Some(it["executable"].as_str()?.into())).unwrap()
}

fn output(name: &str) -> String {
    stdout(Command::new(example(name)).output().unwrap())
}

fn lines_with<'a>(text: &str, output: &'a str) -> Vec<&'a str> {
    output.lines().filter(|line| line.contains(text)).collect()
}

/// A founder, and two players of the example with that name.
fn two_players(name: &str) -> (Peer, [Process; 2]) {
    let (program, founder) = (example(name), Peer::join(None, &["--world", name]));
    let players = [(); 2].map(|()| {
        let mut player = Command::new(&program);
        player.arg(&founder.address);
        Process::spawn(player)
    });
    (founder, players)
}

#[test]
fn players_in_the_meadow_see_each_other_walk() {
    let (_founder, players) = two_players("meadow");
    for player in &players {
        player.await_line(r#""Ada" says Some("hello")"#);
        let first = player.await_line(r#""Ada" is at ["#);
        eventually("a step", || player.await_line(r#""Ada" is at ["#) != first);
    }
}

#[test]
fn the_chat_carries_a_line() {
    let (_founder, [mut ada, mut bo]) = two_players("chat");
    let name = ada.await_line("Type to talk")["You are ".len()..][..6].to_owned();
    // The chat does not say when Bo's subscription is confirmed.
    let heard = format!(r#"{name}: "Hello""#);
    eventually("Bo hears Ada", || {
        ada.type_in("Hello");
        bo.stdout.try_iter().any(|line| line == heard)
    });
    ada.quit();
    bo.quit();
}

#[test]
fn a_gem_counts_for_whoever_reaches_it() {
    let (_founder, [mut ada, mut bo]) = two_players("gems");
    ada.type_in("dddss");
    ada.await_line("You have 1, and the others [0]");
    bo.await_line("You have 0, and the others [1]");
    ada.quit();
    bo.quit();
}

#[test]
fn the_tutorials_players_walk_shout_and_write() {
    let (program, folder) = (example("square"), TempDir::new().unwrap());
    let mut founder = Peer::join(None, &["--world", "square"]);
    let [mut ada, mut bo] = ["Ada", "Bo"].map(|name| {
        let mut player = Command::new(&program);
        player.args([name, &founder.address]).current_dir(&folder);
        Process::spawn(player)
    });
    ada.await_line(r#""Bo" is here"#);
    bo.await_line(r#""Ada" is here"#);
    bo.type_in("go 90");
    ada.await_line(r#""Bo" is gone"#);
    ada.type_in("shout Come back");
    bo.await_line(r#""Ada" shouts "Come back""#);
    bo.type_in("write Gone fishing");
    ada.await_line(r#"The sign says "Gone fishing""#);
    bo.quit();
    ada.quit();
    let sign = founder.demand(json!({ "op": "get", "group": "square", "object": "sign" }));
    assert_eq!(sign["value"], "Gone fishing");
}

#[test]
fn one_of_five_gets_the_loot() {
    let output = output("loot");
    let told = ["reaches for a sword", "has it", "is too late"];
    assert_eq!(told.map(|text| lines_with(text, &output).len()), [5, 1, 4], "{output}");
}

#[test]
fn the_rain_wets_those_under_it_and_outlives_its_author() {
    let output = output("rain");
    let is_wet = |name| output.contains(&format!("{name} gets wet"));
    assert_eq!(["Ada", "Bo", "Cy", "Di", "Ed"].map(is_wet), [true, true, false, true, true]);
    assert!(!output.contains("fails") && !output.contains("step 37:"), "{output}");
}

#[test]
fn the_simulated_game_passes_its_test() {
    assert_eq!(output("simulated"), "50 players saw what they should\n");
}

#[test]
fn a_lookup_ends_at_one_peer() {
    let output = output("lookup");
    assert_eq!(lines_with("ends at", &output).len(), 1, "{output}");
}

#[test]
fn a_multicast_reaches_its_five_members() {
    let output = output("multicast");
    assert_eq!(lines_with(r#"got b"hello""#, &output).len(), 5, "{output}");
}

#[test]
fn a_swarm_of_ones_own_is_greeted_back() {
    let mut swarm = Process::spawn(Command::new(example("own_swarm")));
    swarm.await_line("hello from ");
    swarm.succeeds();
}
