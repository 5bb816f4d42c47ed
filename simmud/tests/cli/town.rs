//! The `town` scenario, and the report's `view`.

use crate::process::{figure, report};

const TOWN: &str = "sim --scenario town --peers 6 --size 15";

#[test]
fn players_see_the_walkers_near_their_paths_and_most_shots() {
    let report = report(TOWN, &["--duration", "4s", "--shots", "2", "--monsters", "4"]);
    let settings = ["size", "shots", "monsters"].map(|name| &report["settings"][name]);
    assert_eq!(settings, ["15", "2", "4"]);
    for (field, range) in [
        ("interest.of_interest", 14.0..=16.0),
        ("interest.seen", 0.99..=1.0),
        ("view.near_missing", 0.0..=0.01),
        ("view.near_off_path.p50", 0.0..=0.3),
        ("view.near_error.p99", 0.05..=2.0),
        ("view.error.max", 0.1..=10.0),
        ("view.near_lag_ms.mean", 1.0..=300.0),
        ("view.state_ms.p50", 10.0..=300.0),
        ("view.first_seen_ms.p50", 10.0..=500.0),
        ("view.never_seen", 0.0..=0.3),
        ("view.wrongly_adopted", 0.0..=0.0),
    ] {
        assert!(range.contains(&figure(&report, field)), "{field}: {}", figure(&report, field));
    }
}

#[test]
fn a_cut_hides_near_players_and_wrongs_no_owner() {
    let report = report(TOWN, &["--duration", "20s", "--monsters", "4", "--partition", "1s..20s"]);
    assert!(figure(&report, "view.near_missing") > 0.05, "{}", report["view"]);
    assert!(figure(&report, "view.state_ms.max") >= 5000.0, "{}", report["view"]);
    assert_eq!(figure(&report, "view.wrongly_adopted"), 0.0);
    assert!(report["view"].get("never_seen").is_none());
}

#[test]
fn real_peers_play_it_too() {
    let words = "swarm --scenario town --peers 3 --size 6 --warmup 3s --duration 2s";
    let report = report(words, &[]);
    assert!(figure(&report, "view.near_missing") < 1.0, "{}", report["view"]);
}
