//! Sweeps, their confidence intervals, and what is drawn and listed of them.

use std::{collections::BTreeMap, fs};

use serde_json::json;

use crate::{
    admission::file,
    process::{Peer, fails, figure, report, run},
    reports::{load, path},
};

fn rows(file: &str) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_path(file).unwrap().deserialize().map(Result::unwrap).collect()
}

#[test]
fn a_sweep_holds_the_runs_that_single_commands_make() {
    let folder = tempfile::tempdir().unwrap();
    let [saved, listed] = ["study.json", "study,1.csv"].map(|name| path(&folder, name));
    let words = "sim --peers 6,12 --set=leaf-set=8,16 --duration 3s --seed 5 --runs 3";
    let study = report(words, &["--out", &saved, "--csv", &listed]);
    assert_eq!(study, report(words, &["--jobs", "1"]));
    assert_eq!((load(&saved), report("report", &[&saved])), (study.clone(), study.clone()));

    let single =
        |seed| report(&format!("sim --peers 12 --leaf-set 8 --duration 3s --seed {seed}"), &[]);
    let singles = [5, 6, 7].map(single);
    assert_eq!(study["runs"].as_array().unwrap()[6..9], singles);
    let [a, b, c] = singles.each_ref().map(|run| figure(run, "latency_ms.mean"));
    let mean = (a + b + c) / 3.0;
    let deviation = (([a, b, c].map(|it| (it - mean).powi(2)).iter().sum::<f64>()) / 2.0).sqrt();
    let group = &study["groups"][2];
    let estimate = &group["figures"]["latency_ms.mean"];
    assert_eq!((&group["settings"]["peers"], &group["runs"]), (&json!("12"), &json!(3)));
    assert!((figure(estimate, "mean") - mean).abs() < 1e-9);
    assert!((figure(estimate, "margin") - 4.303 * deviation / 3_f64.sqrt()).abs() < 1e-9);

    let rows = rows(&listed);
    assert_eq!((rows.len(), &*rows[7]["seed"], &*rows[7]["leaf-set"]), (12, "6", "8"));
    assert_eq!(rows[7]["latency_ms.mean"].parse(), Ok(b));
    let table = run("report", &[&saved]);
    assert!(
        table.trim_start().starts_with("peers  leaf-set  Runs") && table.contains('±'),
        "{table}"
    );
}

#[test]
fn a_run_that_is_spelt_in_two_ways_counts_once() {
    let study = report("sim --peers 2 --duration 1s,1000ms --guests 50%,0.5 --runs 2", &[]);
    assert_eq!(study["runs"].as_array().unwrap().len(), 2);
}

#[test]
fn a_table_names_what_was_varied_and_not_what_follows_from_it() {
    for (options, name) in [
        ("--regions 1,2", "regions"),
        ("--scenario events --send single,continuous", "send"),
        ("--scenario events --area minimum,maximum", "area"),
    ] {
        let table = run(&format!("sim --peers 4 --warmup 0s --duration 1s {options}"), &[]);
        assert!(table.trim_start().starts_with(&format!("{name}  Runs")), "{table}");
    }
}

#[test]
fn seeds_that_draw_other_ids_of_a_trace_are_one_group() {
    let trace = file("time,id,x,y\n0,a,0,0\n9,a,0,0\n0,b,0,0\n9,b,0,0\n8,late,0,0\n9,late,0,0\n");
    let words = "sim --scenario trace --peers 2 --duration 2s --runs 8 --trace";
    let study = report(words, &[trace.path().to_str().unwrap()]);
    let players = figure(&study["groups"][0]["figures"]["players"], "mean");
    assert!(study["groups"][0]["runs"] == 8 && 1.0 < players && players < 2.0, "{players}");
}

#[test]
fn the_page_compares_the_processes_of_two_worlds() {
    let folder = tempfile::tempdir().unwrap();
    let [a, b, page] = ["a", "b", "page.html"].map(|name| path(&folder, name));
    Peer::join(None, &["--world", "meadow", "--out", &a]).leave();
    Peer::join(None, &["--world", "desert", "--out", &b]).leave();
    assert_eq!(
        report("report", &[&a, &b, "--html", &page])["groups"][1]["settings"]["world"],
        "desert"
    );
    fails("report", &[&a, &b], 1, "its world is");
}

#[test]
fn a_row_for_each_peer_adds_up_to_the_spread() {
    let folder = tempfile::tempdir().unwrap();
    let listed = path(&folder, "peers.csv");
    let whole = report("sim --peers 9 --duration 3s --rows peers --csv", &[&listed]);
    let rates: Vec<f64> =
        rows(&listed).iter().map(|it| it["per_peer_s.messages"].parse().unwrap()).collect();
    assert_eq!(rates.len(), 9);
    assert!(fs::read_to_string(&listed).unwrap().starts_with("run,seed,node_id,"));
    assert!(
        (rates.iter().sum::<f64>() / 9.0 - figure(&whole, "per_peer_s.messages.mean")).abs() < 1e-9
    );
}

#[test]
fn the_page_compares_sizes_and_profiles_and_keeps_text_as_text() {
    let folder = tempfile::tempdir().unwrap();
    let [a, b, page, listed] = ["a", "b", "page.html", "list.csv"].map(|name| path(&folder, name));
    run("sim --peers 5 --duration 11s --out", &[&a]);
    let mut hostile = report("sim --peers 10 --duration 11s --profile lean", &[]);
    hostile["profile"] = "=1+1</td><script>alert(1)</script>".into();
    hostile["settings"]["@</text><script>"] = "7".into();
    fs::write(&b, hostile.to_string()).unwrap();

    let study = report("report", &[&a, &b, "--html", &page, "--csv", &listed]);
    assert_eq!(study["groups"].as_array().unwrap().len(), 2);
    let page = fs::read_to_string(page).unwrap();
    for title in ["Hops of a lookup", "Latency of an update, ms", "Messages in/s"] {
        assert!(page.contains(&format!("<figcaption>{title}</figcaption>\n<svg")), "{title}");
    }
    assert!(page.contains("&lt;script&gt;alert") && !page.contains("<script"));
    assert!(!page.contains("src=") && !page.contains("href=") && !page.contains("Chen"));
    let row = &rows(&listed)[1];
    assert!(row["profile"].starts_with("'=1+1") && row["'@</text><script>"] == "7");
}

#[test]
fn the_papers_set_up_is_drawn_beside_its_figures() {
    let folder = tempfile::tempdir().unwrap();
    let page = path(&folder, "chen.html");
    run(
        "sim --profile paper --activities positions,all --peers 20,40 --duration 11s --html",
        &[&page],
    );
    let page = fs::read_to_string(page).unwrap();
    for text in ["Figure 6.1:", "Figure 6.9:", "Figure 6.11:", "Chen et al.: hops", "by peers"] {
        assert!(page.contains(text), "{text}");
    }
}

#[test]
fn a_bad_list_is_refused_before_anything_runs() {
    for (options, cause) in [
        ("--peers 16,000", "write numbers as in 16000"),
        ("--loss 0,05", "write numbers as in 16000 and 0.05"),
        ("--peers 5,,6", "an empty value"),
        ("--peers 5,5", "twice"),
        ("--peers 100000,many", "many"),
        ("--duration 1h,2s --crash 50%@10s", "does not fit"),
        ("--runs 2,3", "takes one value"),
        ("--peers 5,6 --runs 6000", "the limit is 10000"),
        ("--seed 1,2 --runs 2", "--runs"),
        ("--rows peers", "--csv"),
    ] {
        fails(&format!("sim {options}"), &[], 2, cause);
    }
    fails("swarm --peers 5,6", &[], 2, "5,6");
}
