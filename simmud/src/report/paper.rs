//! What Chen et al. measured and worked out, and which runs it applies to.

use palmier::{Profile, Settings};

use super::Report;
use crate::measure::Metric;

/// Their players in a region, and the seconds between two positions.
const DENSITY: u64 = 10;
const TICK: f64 = 0.15;

/// The means that they measured, by the number of peers.
const MEANS: &[(u64, Metric, f64)] = &[
    (1000, Metric::RouteHops, 2.32),
    (1000, Metric::TreeHops, 2.31),
    (1000, Metric::SubscriberPositions, 73.3),
    (1000, Metric::Positions, 148.7),
    (1000, Metric::Messages, 151.5),
    (4000, Metric::RouteHops, 2.77),
    (4000, Metric::TreeHops, 2.76),
];

/// The only point of their figure 6.1 that the text gives: a rate, and its percentage of the peers.
pub(super) const PEAK: (f64, f64) = (73.3, 12.38);

pub(super) fn means(metric: Metric) -> impl Iterator<Item = (u64, f64)> {
    MEANS.iter().filter(move |(_, of, _)| *of == metric).map(|&(peers, _, mean)| (peers, mean))
}

/// For each number of players in a peer's region, from one on: the rate of their positions, and how
/// likely it is. Each other peer is there with one chance in the number of regions.
pub(super) fn own_region(peers: u64) -> impl Iterator<Item = (f64, f64)> {
    let (others, chance) = ((peers - 1) as f64, 1.0 / (peers / DENSITY) as f64);
    let none = (1.0 - chance).powf(others);
    (0..3 * DENSITY).scan(none, move |next, fellows| {
        let (fellows, likelihood) = (fellows as f64, *next);
        *next *= (others - fellows).max(0.0) / (fellows + 1.0) * chance / (1.0 - chance);
        Some(((fellows + 1.0) / TICK, likelihood))
    })
}

/// Pastry's hops: one for each digit that tells the peers apart, unless it is right by chance.
pub(super) fn hops(peers: f64) -> f64 {
    15.0 / 16.0 * peers.log(16.0)
}

/// The positions that a peer receives in a second, if no two members of a region share a forwarder.
pub(super) fn most_messages(peers: f64) -> f64 {
    (DENSITY + 1) as f64 / TICK * hops(peers)
}

/// Whether a run was set up as theirs were, at any size with at least two regions.
pub(super) fn applies_to(report: &Report) -> bool {
    let setup = report.setup();
    let game = [
        ("regions", (report.peers() / DENSITY).max(2).to_string()),
        ("tick", "150ms".into()),
        ("reliable", "false".into()),
        ("filter", "regions".into()),
    ];
    let mut required = Settings::new(Profile::Paper).entries().into_iter().chain(game);
    let foreign = ["latency", "loss", "churn", "crash", "partition", "skew", "guests", "rogues"];
    setup.is_simulated()
        && report.peers() >= 2 * DENSITY
        && required.all(|(name, value)| setup.get(name) == Some(&value))
        && foreign.iter().all(|name| setup.get(name).is_none())
}

/// Their mean for the very set-up of a run.
pub(super) fn mean_for(report: &Report, metric: Metric) -> Option<f64> {
    let mean = means(metric).find(|&(peers, _)| peers == report.peers() && applies_to(report));
    mean.map(|(_, mean)| mean)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_theory_has_the_mean_that_the_paper_gives() {
        let mean: f64 = super::own_region(1000).map(|(rate, chance)| rate * chance).sum();
        assert!((mean - 73.27).abs() < 0.005, "{mean}");
    }
}
