//! Many real peers in a process that may open few files.

use std::process::{Command, Output};

use serde_json::Value;

use crate::process::{Peer, stdout};

fn under(limit: &str, words: &str) -> Output {
    let shell = format!(r#"ulimit {limit} && exec "$0" {words} --warmup 0s --duration 1s --json"#);
    Command::new("sh").args(["-c", &shell, env!("CARGO_BIN_EXE_simmud")]).output().unwrap()
}

#[test]
fn a_soft_limit_is_raised() {
    let report: Value = serde_json::from_str(&stdout(under("-Sn 32", "swarm --peers 16"))).unwrap();
    assert_eq!(report["players"], 16);
}

#[test]
fn a_hard_limit_gets_advice() {
    let founder = Peer::join(None, &[]);
    for words in ["swarm --peers 16", &format!("bot --count 16 --bootstrap {}", founder.address)] {
        let output = under("-n 32", words);
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && stderr.contains("ulimit"), "{stderr}");
    }
}
