//! What other programs rely on, as it was released: additions pass, and removals and changes fail.
//!
//! Never edit what is in `tests/released`. Before a release, run these tests with `RECORD=1`, which
//! adds the new names to the lists there and removes none.

use std::{collections::BTreeSet, env, fs};

use serde_json::Value;

use crate::{
    admission::file,
    process::{Peer, report, run},
    reports::{load, path},
    web::Site,
};

const COMMANDS: [&str; 7] = ["swarm", "sim", "peer", "bot", "report", "chaos", "doctor"];

fn released(name: &str) -> String {
    format!("{}/tests/released/{name}", env!("CARGO_MANIFEST_DIR"))
}

#[track_caller]
fn assert_still_there(list: &str, present: impl IntoIterator<Item = String>) {
    let (path, present) = (released(list), BTreeSet::from_iter(present));
    let recorded = fs::read_to_string(&path).unwrap();
    let gone: Vec<_> = recorded.lines().filter(|line| !present.contains(*line)).collect();
    assert!(gone.is_empty(), "{list} has what is gone or changed: {gone:#?}");
    if env::var_os("RECORD").is_some() {
        fs::write(path, present.into_iter().map(|line| line + "\n").collect::<String>()).unwrap();
    } else {
        assert!(!recorded.is_empty(), "{list} is empty");
    }
}

/// Each plain value by its path, but for those of `raw`, whose layout is not for other programs.
fn leaves(path: String, value: &Value, index: fn(usize) -> String) -> Vec<(String, &Value)> {
    let children: Vec<_> = match value {
        Value::Object(fields) => {
            let public = fields.iter().filter(|(name, _)| *name != "raw");
            public.map(|(name, field)| (format!("{path}.{name}"), field)).collect()
        }
        Value::Array(items) => {
            let item = |(number, item)| (format!("{path}[{}]", index(number)), item);
            items.iter().enumerate().map(item).collect()
        }
        plain => return vec![(path, plain)],
    };
    children.into_iter().flat_map(|(path, child)| leaves(path, child, index)).collect()
}

/// The path and the type of each field that is not null.
fn fields(name: &str, value: &Value) -> Vec<String> {
    let typed = |(path, value): (String, &Value)| {
        let kind = match value {
            Value::Number(number) if number.is_f64() => "number",
            Value::Number(_) => "integer",
            Value::String(_) => "string",
            Value::Bool(_) => "boolean",
            _ => return None,
        };
        Some(format!("{path}: {kind}"))
    };
    leaves(name.into(), value, |_| String::new()).into_iter().filter_map(typed).collect()
}

#[test]
fn saved_reports_open_and_merge_with_all_their_figures() {
    for (files, expected) in [
        (&["sim.json"][..], "sim.json"),
        (&["sweep.json"], "sweep.json"),
        (&["bot-1.json"], "bot-1.json"),
        (&["peer.json", "bot-1.json", "bot-2.json"], "merged.json"),
        (&["merged.json"], "merged.json"),
    ] {
        let paths: Vec<_> = files.iter().map(|name| released(name)).collect();
        let present = report("report", &paths.iter().map(String::as_str).collect::<Vec<_>>());
        let present = leaves(String::new(), &present, |index| index.to_string());
        for leaf in leaves(String::new(), &load(&released(expected)), |index| index.to_string()) {
            assert!(present.contains(&leaf), "{files:?} no longer give {leaf:?}");
        }
    }
}

#[test]
fn reports_keep_their_fields_and_spreadsheets_their_columns() {
    let folder = tempfile::tempdir().unwrap();
    let [sweep, trace, moves, listed] =
        ["sweep", "trace", "moves", "listed"].map(|name| path(&folder, name));
    let words = "sim --scenario simmud,fish,events --peers 6 --duration 40s --runs 2 --skew \
                 --loss 0.001 --churn 100days --guests 0% --crash 20%@2s --partition 1s..2s --out";
    let study = report(words, &[&sweep]);
    let inputs = [file("time,id,x,y\n0,a,0,0\n0,b,1,0\n1,a,0,0\n1,b,1,0\n"), file("0 9\n9 0\n")];
    let [rows, matrix] = inputs.each_ref().map(|input| input.path().to_str().unwrap());
    let single =
        report("sim --scenario trace --trace", &[rows, "--latency", matrix, "--out", &trace]);
    // Only players who change regions subscribe during the play.
    let moving = report("sim --peers 12 --regions 3 --duration 60s --out", &[&moves]);

    let runs = study["runs"].as_array().unwrap().iter().chain([&single, &moving]);
    assert_still_there("report.txt", runs.flat_map(|run| fields("report", run)));
    // Its runs and their figures are those of a report again.
    let own = fields("sweep", &study).into_iter().filter(|field| {
        !field.starts_with("sweep.runs[].") && !field.contains(".figures.")
            || field.contains(".latency_ms.p99")
    });
    assert_still_there("sweep.txt", own);

    let columns = ["runs", "peers"].into_iter().flat_map(|rows| {
        run("report", &[&sweep, &trace, &moves, "--csv", &listed, "--rows", rows]);
        let header = csv::Reader::from_path(&listed).unwrap().headers().unwrap().clone();
        header.iter().map(|column| format!("{rows}: {column}")).collect::<Vec<_>>()
    });
    assert_still_there("columns.txt", columns);
}

#[test]
fn the_other_commands_keep_their_fields() {
    let folder = tempfile::tempdir().unwrap();
    let saved = path(&folder, "peer");
    let founder = Peer::join(None, &["--out", &saved]);
    // The second refuses, so that there is a problem to report.
    let other = Peer::join(None, &["--world", "other"]);
    let doctor = report("doctor --bootstrap", &[&founder.address, "--bootstrap", &other.address]);
    founder.leave();
    let outputs = [("peer", load(&saved)), ("doctor", doctor), ("chaos", report("chaos", &[]))];
    assert_still_there("others.txt", outputs.iter().flat_map(|(name, it)| fields(name, it)));
}

#[test]
fn metrics_keep_their_names_types_and_labels() {
    let founder = Peer::join(None, &["--metrics", "0"]);
    let site = Site::of(&founder.process, "metrics");
    let mut other = Peer::join(Some(&founder), &[]);
    other.demand(serde_json::json!({ "op": "route", "key": founder.id, "data": "" }));
    let text = site.get("/metrics").body;
    let facts = text.lines().flat_map(|line| match line.split_once('{') {
        Some((name, rest)) => {
            let labels = rest.split(',').filter_map(|label| label.split_once('='));
            labels.map(|(label, _)| format!("{name} has the label {label}")).collect()
        }
        None => Vec::from_iter(line.strip_prefix("# TYPE ").map(|it| it.replace(' ', " is a "))),
    });
    assert_still_there("metrics.txt", facts);
}

#[test]
fn commands_keep_their_flags_and_flags_their_choices() {
    let mut flags = Vec::new();
    for command in COMMANDS {
        for entry in run(command, &["-h"]).split("\n      --").skip(1) {
            let mut words = entry.split_whitespace();
            let flag = format!("{command} --{}", words.next().unwrap());
            let choices = entry.split("[possible values: ").skip(1);
            let choices = choices.flat_map(|list| list.split(']').next().unwrap().split(", "));
            flags.extend(choices.map(|choice| format!("{flag} {choice}")));
            let takes_value = words.next().is_some_and(|word| word.starts_with('<'));
            flags.push(if takes_value { format!("{flag} VALUE") } else { flag });
        }
    }
    assert_still_there("flags.txt", flags);
}
