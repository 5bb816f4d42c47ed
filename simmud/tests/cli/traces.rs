//! The `trace` scenario, and traces as people save them.

use std::fs;

use serde_json::Value;
use tempfile::NamedTempFile;

use crate::process::{Process, fails, figure, report};

const PLAY: &str = "sim --scenario trace --radius 30";
const FILTERS: [&str; 3] = ["broadcast", "regions", "tiers"];
const CLEAN: &str =
    "time,id,x,y\n0,1,0,0\n0,2,10.5,0\n1.5,3,5,5\n4,1,20,0.25\n4,2,10.5,-20\n4,3,1.125,5\n";

fn save(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

/// The report, without what depends on the file's name.
fn replay(text: &str, options: &str) -> Value {
    let file = save(text);
    let mut report = report(&format!("{PLAY} {options} --trace"), &[file.path().to_str().unwrap()]);
    report["settings"]["trace"].take();
    report["raw"]["runs"].take();
    report
}

#[track_caller]
fn refused(text: &str, options: &str, code: i32, cause: &str) {
    fails(
        &format!("{PLAY} {options} --trace"),
        &[save(text).path().to_str().unwrap()],
        code,
        cause,
    );
}

#[test]
fn a_walk_past_a_bystander_gives_the_figures_that_arithmetic_does() {
    // It is within 30 m from 4 s to 16 s, and crosses from one region to the next at 10 s.
    let text = "time,id,x,y\n100,still,500,0\n120,still,500,0\n100,far,0,0\n120,far,0,0\n\
                100,walker,450,0\n110,walker,500,0\n120,walker,550,0\n";
    for filter in FILTERS {
        let report = replay(text, &format!("--filter {filter}"));
        assert_eq!((figure(&report, "peers"), figure(&report, "seconds")), (3.0, 20.0));
        assert!((figure(&report, "interest.of_interest") - 2.0 / 3.0 * 12.0 / 20.0).abs() < 0.02);
        assert_eq!(figure(&report, "interest.seen"), 1.0, "{filter}");
        assert!(figure(&report, "interest.error.p50") < 1.0, "{filter}: {}", report["interest"]);
    }
}

#[test]
fn a_peer_is_there_from_its_first_row_to_its_last_and_leaves_no_ghost() {
    let text = "time,id,x,y\n0,a,0,0\n30,a,0,0\n5,b,1,0\n15,b,1,0\n40,late,0,0\n";
    for filter in FILTERS {
        let report = replay(text, &format!("--duration 30s --filter {filter}"));
        assert_eq!(figure(&report, "peers"), 2.0);
        assert!((figure(&report, "interest.of_interest") - 20.0 / 40.0).abs() < 0.01);
        assert!(figure(&report, "interest.seen") > 0.7, "{filter}: {}", report["interest"]);
        assert_eq!(figure(&report, "interest.ghosts"), 0.0, "{filter}");
    }
}

#[test]
fn those_who_come_to_an_empty_world_meet() {
    let text = "time,id,x,y\n0,a,0,0\n1,a,0,0\n2,once,0,0\n3,b,0,0\n3,c,1,0\n23,b,0,0\n23,c,1,0\n";
    assert!(figure(&replay(text, ""), "interest.seen") > 0.8);
}

#[test]
fn a_teleport_passes_nobody_on_its_way_and_height_counts() {
    let text = "time,id,x,y,z\n0,a,0,0,0\n9,a,0,0,0\n0,b,-40,0,0\n4,b,40,0,0\n9,b,40,0,0\n\
                0,c,0,0,31\n9,c,0,0,31\n";
    for filter in FILTERS {
        let report = replay(text, &format!("--filter {filter}"));
        assert_eq!(figure(&report, "interest.of_interest"), 0.0);
        assert_eq!(figure(&report, "interest.ghosts"), 0.0, "{filter}");
        assert!(report["interest"].get("seen").is_none());
    }
}

#[test]
fn a_replacement_peer_goes_on_with_the_id_and_peers_draws_ids() {
    let rows = (0..8).map(|id| format!("0,{id},{id},0\n20,{id},{id},9\n"));
    let text = format!("time,id,x,y\n{}", rows.collect::<String>());
    assert_eq!(figure(&replay(&text, "--churn 10s"), "interest.of_interest"), 7.0);
    assert_eq!(figure(&replay(&text, "--peers 3"), "interest.of_interest"), 2.0);
    refused(&text, "--peers 9", 2, "8 ids");
    refused(&text, "--crash 50%@25s", 2, "a trace of 20s");
}

#[test]
fn real_peers_come_and_go_by_a_trace() {
    let file = save("time,id,x,y\n0,a,0,0\n6,a,6,0\n0,b,1,0\n3,b,1,0\n1,c,0,1\n6,c,0,1\n");
    let report =
        report("swarm --scenario trace --warmup 2s --trace", &[file.path().to_str().unwrap()]);
    assert_eq!((figure(&report, "peers"), figure(&report, "seconds")), (3.0, 6.0));
    assert!(figure(&report, "interest.seen") > 0.5, "{}", report["interest"]);
}

#[test]
fn a_trace_as_people_save_it_gives_the_same_report() {
    let expected = replay(CLEAN, "--filter regions");
    assert!(figure(&expected, "interest.of_interest") > 1.0);
    for text in [
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " , ").replace('\n', "\r"),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n\r\n")),
        format!("Match 7, \"final\n\nsep=,\n{CLEAN},,,\n{CLEAN}"),
        "Y;note;X;ID;Time\n5;;1,125;ann;104\n-20;\"a;\nb\";10,5;zoe;104\n0;;0;bob;100\n\
         0,25;;20;bob;104\n5;;5;ann;101,5\n0;;10,5;zoe;100"
            .into(),
    ] {
        assert_eq!(replay(&text, "--filter regions"), expected, "{text}");
    }
}

#[test]
fn an_id_that_is_misspelt_once_is_mentioned() {
    let file = save("time,id,x,y\n0,ann,0,0\n1,Ann,1,0\n2,ann,2,0\n");
    let mut run = Process::start(PLAY, &["--trace", file.path().to_str().unwrap()]);
    assert!(run.noted("ids with a single row").contains("1, such as \"Ann\" in line 3"));
    run.succeeds();
}

#[test]
fn a_bad_trace_is_refused_with_the_line_and_the_cause() {
    for (text, cause) in [
        ("\n \n", "it is empty"),
        ("0,1,2,3\n", "a header with the columns time, id, x and y"),
        ("title\ntime,id,x\n0,1,2\n", "line 2: the header has no column y"),
        ("time,id,x,y,X\n", "line 1: the header has two columns x"),
        ("time,id,x,y\n", "no rows"),
        ("time,id,x,y\n5,1,2,3\n5,2,2,3\n", "the same time"),
        ("title\r\ntime,id,x,y\r\n\r\n0,1,2,3\r\n1,1,east,3\r\n", "line 5: x is \"east\""),
        ("time,id,x,y\n0,1,2,NaN\n", "line 2: y is \"NaN\""),
        ("time,id,x,y\n0,1,2,\u{1b}[2J\n", "\\u{1b}"),
        ("time,id,x,y\n0,1,2\n", "line 2: y is empty"),
        ("time,id,x,y\n0,,2,3\n", "line 2: id is empty"),
        ("time,id,x,y\n0,1,2,5,3,5\n", "line 2: it has 6 cells"),
        ("time,id,x,y,note\n0,1,2,3,\"oh\n1,1,2,3,no\n", "line 2: it opens a quote"),
        ("time,id,x,y\n0,1,2e6,3\n", "line 2: a coordinate is beyond"),
        ("time,id,x,y\n0,1,2,3\n1e300,1,2,3\n", "line 3: its time is over 365 days"),
        ("time,id,x,y\n0,1,2,3\n1,1,2,3\n0,1,2,4\n", "line 4: id \"1\" is somewhere else"),
        ("time;id;x;y\n0;1;2,5;3\n1;1;1.310;3\n", "line 3: x is 1.310, which may have decimals"),
        (
            "time,id,x,y\n0,1,2.5,3\n1,1,\"1,310\",3\n",
            "line 3: x is 1,310, which may have decimals",
        ),
    ] {
        refused(text, "", 1, cause);
    }
}
