//! The models of delay, and the files that describe them.

use std::{collections::BTreeSet, time::Duration};

use palmier_overlay::{Config, sim::Delays};

use crate::ring::{MILLISECOND, Ring};

/// The delay of every pair among 60 peers.
fn sample(delays: Delays) -> Vec<Duration> {
    let mut ring = Ring::empty(1, Config::default(), delays);
    let peers: Vec<_> = (0..60).map(|_| ring.reserve()).collect();
    let pairs = (0..60).flat_map(|a| (0..a).map(move |b| (a, b)));
    let delay = |(a, b): (usize, usize)| {
        assert_eq!(ring.sim.delay(peers[a], peers[b]), ring.sim.delay(peers[b], peers[a]));
        ring.sim.delay(peers[a], peers[b])
    };
    pairs.map(delay).collect()
}

#[test]
fn uniform_delays_spread_evenly_from_3_to_100_ms() {
    let mut delays = sample(Delays::uniform());
    delays.sort();
    for (rank, delay) in delays.iter().enumerate() {
        let even = 3 * MILLISECOND + 97 * MILLISECOND * rank as u32 / delays.len() as u32;
        assert!(delay.abs_diff(even) < 4 * MILLISECOND);
        assert!((3 * MILLISECOND..=100 * MILLISECOND).contains(delay));
    }
}

#[test]
fn a_matrix_averages_both_directions_and_fills_gaps_with_the_median() {
    // Round trips of 20 (averaged), 60 (measured one way) and 100; the rest were not measured.
    let delays = Delays::matrix("0 10 60 0\n30 0 100 0\n0 100 0 0\n0 0 0 0").unwrap();
    let found: BTreeSet<_> = sample(delays).into_iter().collect();
    assert_eq!(found, [10, 30, 50].map(|millis| millis * MILLISECOND).into());
}

#[test]
fn a_matrix_reads_the_same_however_it_was_saved() {
    let clean = sample(Delays::matrix("0 10.5 20\n10.5 0 30\n20 30 0\n").unwrap());
    for text in [
        "0\t10.5\t20\t\n10.5\t0\t30\t\n20\t30\t0",
        "\u{feff}0, 10.5, 20\r\n10.5, 0, 30\r\n20, 30, 0\r\n,,\r\n",
        "0;10,5;20\n10,5;0;30\n20;30;0",
        "0 10.5 20\r10.5 0 30\r20 30 0\r",
        "Round trips, 3 sites\n\nOslo,Rome,Lima\n\"0\",\"10.5\",\"20\"\n\n10.5,0,30\n20,30,0",
    ] {
        assert_eq!(sample(Delays::matrix(text).unwrap()), clean, "{text:?}");
    }
}

#[test]
fn a_bad_matrix_is_refused_with_the_line_and_the_cause() {
    for (text, expected) in [
        ("", "no row of numbers"),
        ("0 0\n0 0", "above zero"),
        ("0 1\n\n1 fast", r#"line 3: "fast" is not a round trip"#),
        ("0 1 x\n1 0 2\n1 2 0", r#"line 1: "x""#),
        ("0 -1\n1 0", r#"line 1: "-1""#),
        ("0 NaN\n1 0", r#"line 1: "NaN""#),
        ("0 1\r\n1 \u{1b}[2J", r#"line 2: "\u{1b}[2J""#),
        ("0 1 2\n1 0", "line 2 has 2 numbers, but the rows above it have 3"),
        ("0 1 2\n1 0 2", "line 2: the matrix has 3 columns, so it cannot have 2 rows"),
        ("0 1\n1 0\n1 1\n1 1", "line 3: the matrix has 2 columns"),
        (&"1 ".repeat(10_000), "line 1 has more than 8192 numbers"),
    ] {
        let error = Delays::matrix(text).unwrap_err().to_string();
        assert!(error.contains(expected), "{text:?}: {error}");
    }
}
