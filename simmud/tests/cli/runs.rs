//! `sim` and `swarm`.

use serde_json::Value;

use crate::process::{delivered, figure, report, run};

#[track_caller]
fn assert_faultless(report: &Value) {
    assert!(delivered(report) >= 0.999, "{}", report["delivery"]);
    assert!(figure(report, "routing.lookups") > 0.0);
    for path in ["delivery.duplicates", "routing.lost", "routing.misdelivered"] {
        assert_eq!(figure(report, path), 0.0, "{path}");
    }
}

#[test]
fn equal_arguments_give_equal_bytes_and_another_seed_does_not() {
    let words = "sim --peers 30 --duration 20s --churn 1m --loss 0.01 --json";
    assert_eq!(run(words, &[]), run(words, &[]));
    let [one, two] = ["1", "2"].map(|seed| report("sim --peers 30 --duration 5s --seed", &[seed]));
    assert_ne!(one["latency_ms"], two["latency_ms"]);
}

#[test]
fn one_region_gives_the_figures_that_arithmetic_does() {
    let words = "sim --peers 12 --regions 1 --activities positions --tick 100ms --duration 10s";
    // Under `paper` a peer's own positions come back to it.
    for (profile, heard) in [("paper", 120.0), ("fast", 110.0)] {
        let report = report(words, &["--profile", profile]);
        assert_faultless(&report);
        assert!((figure(&report, "delivery.expected") - 12.0 * 100.0 * 11.0).abs() <= 11.0);
        assert_eq!(figure(&report, "routing.lookups"), 12.0);
        let rate = figure(&report, "per_peer_s.subscriber_positions.mean");
        assert!((rate - heard).abs() < 2.0, "{profile}: {rate}");
        assert!(report.get("objects").is_none() && report.get("recovery_s").is_none());
    }
}

#[test]
fn every_profile_meets_the_same_game() {
    let reports = ["paper", "fast", "lean"]
        .map(|profile| report("sim --peers 40 --duration 30s --profile", &[profile]));
    for report in &reports {
        assert_faultless(report);
        assert!(figure(report, "objects.acknowledged") > 40.0);
        assert_eq!(figure(report, "objects.lost"), 0.0);
        assert_eq!(report["routing"]["lookups"], reports[0]["routing"]["lookups"]);
        let share = figure(report, "delivery.expected") / figure(&reports[0], "delivery.expected");
        assert!((share - 1.0).abs() < 0.01, "{share}");
    }
    assert!(figure(&reports[1], "latency_ms.mean") < figure(&reports[0], "latency_ms.mean"));
}

#[test]
fn a_broadcast_reaches_everybody_else() {
    let report = report("sim --scenario broadcast --peers 40 --duration 5s --upload 1mbit", &[]);
    assert_faultless(&report);
    assert_eq!(figure(&report, "delivery.expected"), 39.0 * 5.0 * 20.0);
    assert!(figure(&report, "per_peer_s.bytes_out.max") <= 125_000.0);
}

#[test]
fn loss_costs_ordinary_updates_and_no_reliable_messages() {
    let words = "sim --peers 20 --duration 15s --activities positions --loss 0.1";
    assert!((0.5..0.95).contains(&delivered(&report(words, &[]))));
    let reliable = report(words, &["--reliable"]);
    assert!(delivered(&reliable) >= 0.9999, "{}", reliable["delivery"]);
    assert_eq!(figure(&reliable, "delivery.gaps"), 0.0);
}

#[test]
fn the_world_recovers_from_a_crash() {
    let report = report("sim --peers 60 --duration 45s --crash 50%@10s", &[]);
    assert!((0.1..=30.0).contains(&figure(&report, "recovery_s")));
    assert_eq!(figure(&report, "objects.lost_with_survivor"), 0.0);
    assert_eq!(figure(&report, "delivery.duplicates"), 0.0);
}

#[test]
fn a_partition_costs_deliveries_and_heals() {
    let report = report("sim --peers 40 --duration 100s --partition 5s..40s", &[]);
    assert!((0.5..0.9).contains(&delivered(&report)));
    assert!((0.1..=60.0).contains(&figure(&report, "recovery_s")));
    assert_eq!(figure(&report, "objects.lost"), 0.0);
}

#[test]
fn under_churn_newcomers_take_the_places_of_the_dead() {
    let report = report("sim --peers 50 --duration 60s --churn 84s", &[]);
    assert!((0.9..1.0).contains(&delivered(&report)), "{}", report["delivery"]);
    // Without replacements a fifth of the lookups would be missing.
    assert!((280.0..320.0).contains(&figure(&report, "routing.lookups")));
    assert_eq!(figure(&report, "objects.lost"), 0.0);
}

#[test]
fn skewed_clocks_come_to_agree_and_disturb_no_measurement() {
    let words = "sim --peers 12 --regions 1 --activities positions --duration 1s --warmup 20s";
    let [even, skewed] = [&[][..], &["--skew"]].map(|fault| report(words, fault));
    assert!(delivered(&skewed) >= 0.999, "{}", skewed["delivery"]);
    assert!(even.get("clock_error_ms").is_none() && skewed["settings"]["skew"] == "true");
    assert!((0.001..=10.0).contains(&figure(&skewed, "clock_error_ms.max")));
    for path in ["latency_ms.mean", "per_peer_s.subscriber_positions.mean"] {
        assert!((figure(&skewed, path) / figure(&even, path) - 1.0).abs() < 0.3, "{path}");
    }
}

#[test]
fn a_lone_peer_plays_too() {
    let report = report("sim --peers 1 --duration 60s", &[]);
    assert_eq!(figure(&report, "delivery.expected"), 0.0);
    assert_eq!(figure(&report, "hops.route.max"), 0.0);
}

#[test]
fn the_table_says_when_hops_are_not_the_papers() {
    let table = run("sim --peers 20 --duration 10s", &[]);
    assert!(table.contains("Hops of an update") && table.contains("###"), "{table}");
    assert!(table.contains("at most one hop") && table.contains("--profile paper"), "{table}");
    assert!(!run("sim --peers 20 --duration 10s --profile paper", &[]).contains("Chen"));
}

#[test]
fn a_swarm_of_real_peers_delivers() {
    let report = report("swarm --peers 8 --duration 4s --warmup 1s", &[]);
    assert_faultless(&report);
    assert_eq!(report["peers"], 8);
    assert!(figure(&report, "per_peer_s.bytes_out.mean") > 0.0);
    assert!(report.get("direct_latency_ms").is_none() && report.get("route_stretch").is_none());
}

#[test]
fn a_swarm_recovers_from_a_crash() {
    let report = report("swarm --peers 8 --duration 15s --warmup 1s --crash 25%@1s", &[]);
    assert!(figure(&report, "recovery_s") > 0.0);
    assert_eq!(figure(&report, "delivery.duplicates"), 0.0);
}

#[test]
fn a_large_region_spreads_its_forwarding_over_its_members() {
    let report = report("sim --peers 60 --regions 1 --duration 8s --upload 2500kbit", &[]);
    assert!(delivered(&report) >= 0.99, "{}", report["delivery"]);
    assert!(figure(&report, "objects.acknowledged") > 0.0);
    let [mean, max] =
        ["mean", "max"].map(|it| figure(&report, &format!("per_peer_s.bytes_out.{it}")));
    assert!(max <= 3.0 * mean, "{max} against {mean}");
}
