//! The `fish` scenario under each filter, and SimMud under tiers.

use serde_json::Value;

use crate::process::{delivered, figure, report, run};

const FILTERS: [&str; 3] = ["broadcast", "regions", "tiers"];
const POND: &str = "sim --scenario fish --peers 30 --entities 90 --size 200";

#[track_caller]
fn assert_sees_well(report: &Value) {
    let interest = &report["interest"];
    assert!(figure(report, "interest.of_interest") > 1.0, "{interest}");
    assert!(figure(report, "interest.seen") >= 0.97, "{interest}");
    assert!(figure(report, "interest.lasting_ghosts") <= 0.05, "{interest}");
    assert!((0.1..=2.5).contains(&figure(report, "interest.error.p99")), "{interest}");
}

#[test]
fn every_filter_shows_the_fish_their_schools() {
    let reports = FILTERS.map(|filter| report(POND, &["--duration", "15s", "--filter", filter]));
    for (filter, report) in FILTERS.into_iter().zip(&reports) {
        assert_sees_well(report);
        let share =
            figure(report, "interest.of_interest") / figure(&reports[0], "interest.of_interest");
        assert!((0.8..1.25).contains(&share), "{filter}: {share}");
        let settings = ["filter", "entities", "size"].map(|name| &report["settings"][name]);
        assert_eq!(settings, [filter, "90", "200"]);
        for section in ["delivery", "latency_ms"] {
            assert_eq!(report.get(section).is_none(), filter == "tiers", "{filter}: {section}");
        }
    }
    assert_eq!(delivered(&reports[0]), 1.0);
}

#[test]
fn in_a_well_a_fish_sees_exactly_the_rest_of_its_species() {
    // Its diagonal is shorter than their sight, and each peer has two fish of every species.
    let words = "sim --scenario fish --peers 4 --entities 24 --size 10 --duration 5s --filter";
    for filter in FILTERS {
        let report = report(words, &[filter]);
        assert_eq!(figure(&report, "interest.of_interest"), 7.0);
        assert!(figure(&report, "interest.seen") > 0.99, "{filter}: {}", report["interest"]);
        assert_eq!(figure(&report, "interest.ghosts"), 0.0);
    }
}

#[test]
fn regions_spare_what_a_broadcast_sends_and_show_as_much() {
    let words = "sim --scenario fish --peers 24 --entities 900 --size 3000 --duration 5s --filter";
    let [broadcast, regions] = ["broadcast", "regions"].map(|filter| report(words, &[filter]));
    assert_sees_well(&regions);
    let rate = |report| figure(report, "per_peer_s.subscriber_positions.mean");
    assert!(rate(&regions) < 0.6 * rate(&broadcast), "{} of {}", rate(&regions), rate(&broadcast));
}

#[test]
fn equal_arguments_give_equal_bytes_under_all_faults() {
    let faults = "--churn 30s --loss 0.02 --crash 20%@2s --partition 3s..6s --skew";
    for filter in FILTERS {
        let words = format!("{POND} --duration 8s --json {faults} --filter {filter}");
        assert_eq!(run(&words, &[]), run(&words, &[]));
    }
}

#[test]
fn fish_see_as_well_when_their_clocks_differ() {
    for filter in ["regions", "tiers"] {
        let report = report(POND, &["--duration", "10s", "--skew", "--filter", filter]);
        assert_sees_well(&report);
        assert!((0.001..=10.0).contains(&figure(&report, "clock_error_ms.p99")), "{filter}");
    }
}

#[test]
fn fish_beyond_a_partition_are_missed() {
    for filter in ["broadcast", "tiers"] {
        let report =
            report(POND, &["--duration", "25s", "--partition", "0s..25s", "--filter", filter]);
        assert!((0.3..0.9).contains(&figure(&report, "interest.seen")), "{}", report["interest"]);
    }
}

#[test]
fn dead_fish_match_nothing_and_linger_as_ghosts_until_they_time_out() {
    let words = "sim --scenario fish --peers 30 --size 60 --filter broadcast --duration 12s";
    let [calm, crashed] = [&[][..], &["--crash", "50%@0s"]].map(|fault| report(words, fault));
    assert!(figure(&crashed, "interest.of_interest") < 0.7 * figure(&calm, "interest.of_interest"));
    assert!(figure(&crashed, "interest.ghosts") > figure(&calm, "interest.ghosts") + 0.05);
}

#[test]
fn a_replacement_peer_brings_as_many_fish() {
    let words = "sim --scenario fish --peers 12 --entities 24 --size 10 --duration 20s --churn 20s";
    let report = report(words, &[]);
    assert_eq!(figure(&report, "interest.of_interest"), 7.0);
    assert!((0.5..1.0).contains(&figure(&report, "interest.seen")), "{}", report["interest"]);
}

#[test]
fn merged_reports_weigh_each_observation_alike() {
    let folder = tempfile::tempdir().unwrap();
    let files = ["6", "24"].map(|fish| {
        let file = folder.path().join(fish).to_str().unwrap().to_owned();
        let words = "sim --scenario fish --peers 3 --size 10 --duration 3s --entities";
        run(words, &[fish, "--out", &file]);
        file
    });
    let files = files.each_ref().map(String::as_str);
    let merged = report("report", &files);
    assert_eq!(figure(&merged, "interest.of_interest"), (6.0 * 1.0 + 24.0 * 7.0) / 30.0);
    let worst = files.map(|file| figure(&report("report", &[file]), "interest.error.max"));
    assert_eq!(figure(&merged, "interest.error.max"), worst[0].max(worst[1]));
    assert!(run("report", &files).contains("5.80 entities of interest"));
}

#[test]
fn simmud_under_tiers_reports_interest_in_place_of_delivery() {
    let words = "sim --peers 40 --duration 20s --filter";
    let [regions, tiers] = ["regions", "tiers"].map(|filter| report(words, &[filter]));
    assert!(regions.get("interest").is_none() && tiers.get("delivery").is_none());
    assert!(figure(&tiers, "interest.of_interest") > 3.0);
    assert!(figure(&tiers, "interest.seen") > 0.9, "{}", tiers["interest"]);
    assert!(figure(&tiers, "objects.acknowledged") > 20.0);
}

#[test]
fn fish_swim_on_real_peers() {
    let words = "swarm --scenario fish --peers 6 --entities 18 --size 10 --duration 3s --warmup 3s";
    for filter in ["regions", "tiers"] {
        let report = report(words, &["--filter", filter]);
        assert_eq!(figure(&report, "interest.of_interest"), 5.0);
        assert!(figure(&report, "interest.seen") > 0.9, "{filter}: {}", report["interest"]);
    }
}
