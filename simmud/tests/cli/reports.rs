//! `report`, and the bots whose reports it merges.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::{Peer, Process, delivered, fails, figure, report, run};

pub(crate) fn path(folder: &TempDir, name: &str) -> String {
    folder.path().join(name).to_str().unwrap().into()
}

pub(crate) fn load(path: &str) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

#[test]
fn one_peer_and_three_bot_processes_merge_into_one_report() {
    let folder = tempfile::tempdir().unwrap();
    let files = ["peer", "a", "b", "c"].map(|name| path(&folder, name));
    let founder = Peer::join(None, &["--out", &files[0]]);
    let words = "bot --count 2 --regions 1 --warmup 1s --duration 4s --bootstrap";
    let start = |file: &String| Process::start(words, &[&founder.address, "--out", file]);
    let mut bots: Vec<_> = files[1..].iter().map(start).collect();
    bots.iter_mut().for_each(Process::succeeds);
    founder.leave();

    let merged = report("report", &files.each_ref().map(String::as_str));
    assert_eq!((&merged["peers"], &merged["players"]), (&json!(7), &json!(6)));
    assert_eq!(merged["network"]["members"], 7);
    assert!(delivered(&merged) >= 0.999, "{}", merged["delivery"]);
    assert_eq!(merged["delivery"]["duplicates"], 0);
    // Alone, a process knows of one of each player's five fellows.
    let alone: f64 = files[1..].iter().map(|file| figure(&load(file), "delivery.expected")).sum();
    assert!(figure(&merged, "delivery.expected") > 2.0 * alone);
    assert!(merged["routing"].get("misdelivered").is_none());
}

#[test]
fn histograms_are_merged_and_not_their_averages() {
    let folder = tempfile::tempdir().unwrap();
    let [many, few, both] = ["many", "few", "both"].map(|name| path(&folder, name));
    let a = report("sim --peers 30 --regions 1 --duration 9s --profile paper --out", &[&many]);
    let b = report("sim --peers 3 --duration 2s --out", &[&few]);
    assert_eq!(load(&many), a);
    assert_eq!(report("report", &[&many]), a);

    let merged = report("report", &[&many, &few, "--out", &both]);
    let near = |path| (figure(&merged, path) / figure(&a, path) - 1.0).abs() < 0.02;
    assert!(near("latency_ms.mean") && near("latency_ms.p50") && near("latency_ms.p99"));
    let rate = |report| figure(report, "per_peer_s.messages.mean");
    assert!((rate(&merged) - (30.0 * rate(&a) + 3.0 * rate(&b)) / 33.0).abs() < 1e-6);
    let expected = |report| figure(report, "delivery.expected");
    assert_eq!(expected(&merged), expected(&a) + expected(&b));
    assert_eq!(report("report", &[&both]), merged);
    fails("report", &[&both, &few], 1, "counted twice");
}

#[test]
fn bad_files_are_refused_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let [good, bad] = ["good", "bad"].map(|name| path(&folder, name));
    let table = run("sim --peers 3 --duration 2s --out", &[&good]);
    let text = fs::read_to_string(&good).unwrap();
    let edited = |pointer: &str, value: Value| {
        let mut report = load(&good);
        *report.pointer_mut(pointer).unwrap() = value;
        report.to_string()
    };
    fails("report", &[&bad], 1, "cannot read");
    fails("report", &[&good, &good], 1, "counted twice");
    for (content, cause) in [
        (text.clone(), "counted twice"),
        (String::new(), "empty"),
        (table, "not a report"),
        (text[..text.len() / 2].into(), "EOF"),
        ("[".repeat(100_000), "not a report"),
        (edited("/format", json!(2)), "format 2"),
        (edited("/raw/tally/spreads/latency_ms/max", json!(0)), "above its maximum"),
        (edited("/raw/tally/spreads/hops.tree/max", json!(u64::MAX)), "above 2^48"),
        (edited("/raw/tally/counts", json!({ "\u{1b}[2J": 1 })), "damaged"),
    ] {
        fs::write(&bad, content).unwrap();
        fails("report", &[&good, &bad], 1, cause);
    }
    run("sim --scenario broadcast --peers 3 --duration 2s --out", &[&bad]);
    fails("report", &[&good, &bad], 1, "scenario");

    let resaved = format!("\u{feff}{:#}\r\n", load(&good));
    for bytes in [resaved.encode_utf16().flat_map(u16::to_le_bytes).collect(), resaved.into_bytes()]
    {
        fs::write(&bad, bytes).unwrap();
        assert_eq!(report("report", &[&bad]), load(&good));
    }
}

#[test]
fn the_papers_figures_stand_only_beside_the_papers_set_up() {
    let folder = tempfile::tempdir().unwrap();
    let file = path(&folder, "report");
    // A small run under the name of a large one: only the set-up decides.
    for (options, compared) in [("", true), ("--loss 0.01", false), ("--leaf-set 16", false)] {
        let words = format!("sim --peers 5 --regions 100 --duration 10s --profile paper {options}");
        let mut saved = report(&words, &[]);
        saved["peers"] = 1000.into();
        fs::write(&file, saved.to_string()).unwrap();
        let table = run("report", &[&file]);
        assert_eq!(table.contains("Chen et al.") && table.contains("148.7"), compared, "{table}");
    }
}

#[test]
fn several_bots_take_numbered_subfolders() {
    let (folder, founder) = (tempfile::tempdir().unwrap(), Peer::join(None, &[]));
    let data = path(&folder, "data");
    let words = "bot --count 2 --duration 1s --bootstrap";
    assert_eq!(report(words, &[&founder.address, "--data-dir", &data])["players"], 2);
    assert!(["data/0", "data/1"].iter().all(|name| folder.path().join(name).is_dir()));
}
