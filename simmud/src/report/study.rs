//! Runs side by side. Those that differ only in their seed form a group, with confidence intervals.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Display, Formatter},
};

use anyhow::Result;
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::{FORMAT, Report, figures::Figures};
use crate::console::printable;

/// The figures that a table of groups shows, where the runs have them.
const HEADLINE: &[(&str, &str)] = &[
    ("hops.route.mean", "Lookup hops"),
    ("hops.tree.mean", "Update hops"),
    ("latency_ms.mean", "Latency, ms"),
    ("latency_ms.p99", "Its p99"),
    ("per_peer_s.messages.mean", "Messages/s"),
    ("per_peer_s.bytes_out.mean", "Bytes out/s"),
    ("delivery.share", "Delivered"),
    ("interest.seen", "Seen"),
    ("events.messages", "Event messages"),
    ("events.missed", "Missed steps"),
];

/// Settings that others bring with them, as the number of regions does the food in each.
const DERIVED: [&str; 2] = ["area", "food"];

/// A mean over runs, and half the width of its 95% confidence interval if there are several.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(super) struct Estimate {
    pub(super) mean: f64,
    pub(super) margin: Option<f64>,
}

impl Estimate {
    pub(super) fn of(values: &[f64]) -> Self {
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        let error = (squares / (count - 1.0) / count).sqrt();
        Self { mean, margin: (values.len() > 1).then(|| student(values.len() - 1) * error) }
    }
}

/// The 97.5th percentile of Student's t. From five degrees of freedom on, a series is within 0.1%.
fn student(degrees: usize) -> f64 {
    let (exact, step) = ([12.706, 4.303, 3.182, 2.776], 1.0 / degrees as f64);
    let series =
        || [1.59, 2.556, 2.823, 2.372, 1.96].iter().fold(0.0, |sum, term| sum * step + term);
    exact.get(degrees - 1).copied().unwrap_or_else(series)
}

impl Display for Estimate {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // A share needs more digits than a count of bytes.
        let digits = match self.mean {
            ..=1.0 => 4,
            ..10.0 => 2,
            ..1000.0 => 1,
            _ => 0,
        };
        // Nearly all must not read as all.
        let mean = if self.mean < 1.0 { self.mean.min(0.9999) } else { self.mean };
        write!(f, "{mean:.digits$}")?;
        self.margin.map_or(Ok(()), |margin| write!(f, " ± {margin:.digits$}"))
    }
}

pub(super) struct Group<'a> {
    pub(super) runs: Vec<&'a Report>,
    pub(super) settings: BTreeMap<String, String>,
    /// The figures of each run.
    pub(super) of_runs: Vec<Figures>,
    /// Those that all of its runs have.
    pub(super) figures: BTreeMap<String, Estimate>,
}

impl<'a> Group<'a> {
    fn new(settings: BTreeMap<String, String>, runs: Vec<&'a Report>) -> Self {
        let mut values = BTreeMap::<_, Vec<_>>::new();
        for run in &runs {
            for (field, value) in run.numbers() {
                values.entry(field).or_default().push(value);
            }
        }
        values.retain(|_, values| values.len() == runs.len());
        let figures = values.into_iter().map(|(field, all)| (field, Estimate::of(&all))).collect();
        Self { of_runs: runs.iter().map(|run| run.figures()).collect(), runs, settings, figures }
    }

    pub(super) fn setting(&self, name: &str) -> &str {
        self.settings.get(name).map_or("-", String::as_str)
    }

    /// Tells it from other groups by these settings.
    pub(super) fn label(&self, names: &[&str]) -> String {
        let parts: Vec<_> =
            names.iter().map(|name| format!("{name} {}", self.setting(name))).collect();
        if parts.is_empty() { "measured".into() } else { parts.join(", ") }
    }
}

pub(crate) struct Study {
    runs: Vec<Report>,
}

impl Study {
    /// The processes that played in one world under one profile count as one run.
    pub(crate) fn new(reports: Vec<Report>) -> Result<Self> {
        let (mut runs, mut parts) = (Vec::new(), IndexMap::<_, Vec<_>>::new());
        for report in reports {
            match report.setup().get("command") {
                Some("sim" | "swarm") => runs.push(report),
                _ => {
                    let world = report.setup().get("world").map(String::from);
                    parts
                        .entry((world, report.setup().profile().to_owned()))
                        .or_default()
                        .push(report);
                }
            }
        }
        for parts in parts.into_values() {
            runs.push(Report::merge(parts)?);
        }
        Ok(Self { runs })
    }

    pub(super) fn runs(&self) -> &[Report] {
        &self.runs
    }

    /// Whether its runs differ in more than their seeds.
    pub(crate) fn is_comparison(&self) -> bool {
        self.runs.windows(2).any(|pair| pair[0].conditions() != pair[1].conditions())
    }

    pub(super) fn groups(&self) -> Groups<'_> {
        let mut groups = IndexMap::<_, Vec<_>>::new();
        self.runs.iter().for_each(|run| groups.entry(run.conditions()).or_default().push(run));
        let groups = groups.into_iter().map(|(settings, runs)| Group::new(settings, runs));
        Groups(groups.collect())
    }

    /// One line.
    pub(crate) fn to_json(&self) -> Result<String> {
        let group = |Group { settings, runs, figures, .. }: &Group| json!({ "settings": settings, "runs": runs.len(), "figures": figures });
        let groups: Vec<_> = self.groups().0.iter().map(group).collect();
        let runs = self.runs.iter().map(Report::to_value).collect::<Result<Vec<Value>>>()?;
        Ok(format!("{}\n", json!({ "format": FORMAT, "groups": groups, "runs": runs })))
    }

    pub(crate) fn to_table(&self) -> String {
        let rows: Vec<Vec<_>> =
            self.groups().rows().iter().map(|row| row.iter().map(printable).collect()).collect();
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
        let line = |row: &Vec<String>| {
            let cells: Vec<_> =
                row.iter().zip(&widths).map(|(cell, width)| format!("{cell:>width$}")).collect();
            cells.join("  ") + "\n"
        };
        let table: String = rows.iter().map(line).collect();
        if table.contains('±') { format!("{table}\n{MARGINS}\n") } else { table }
    }
}

pub(super) const MARGINS: &str = "± is the 95% confidence interval of the mean over the runs.";

pub(super) struct Groups<'a>(pub(super) Vec<Group<'a>>);

impl Groups<'_> {
    /// The settings that tell the groups apart. One that merely follows from earlier ones is left
    /// out, as the regions do from the peers.
    pub(super) fn varying(&self) -> Vec<&str> {
        let all = self.0.iter().flat_map(|group| group.settings.keys().map(String::as_str));
        let others: BTreeSet<_> = all.filter(|name| !DERIVED.contains(name)).collect();
        let names = ["scenario", "profile", "peers"].into_iter().chain(others).chain(DERIVED);
        let kinds =
            |names: &[&str]| self.0.iter().map(|it| it.label(names)).collect::<BTreeSet<_>>().len();
        names.fold(Vec::new(), |chosen, name| {
            let more = [&chosen[..], &[name]].concat();
            if kinds(&more) > kinds(&chosen) { more } else { chosen }
        })
    }

    /// A header, and a row for each group.
    pub(super) fn rows(&self) -> Vec<Vec<String>> {
        let has =
            |(field, _): &&(&str, &str)| self.0.iter().any(|it| it.figures.contains_key(*field));
        let (names, figures) = (self.varying(), HEADLINE.iter().filter(has));
        let header =
            names.iter().copied().chain(["Runs"]).chain(figures.clone().map(|(_, label)| *label));
        let row = |group: &Group| {
            let figure = |(field, _): &(&str, _)| {
                group.figures.get(*field).map_or("-".into(), Estimate::to_string)
            };
            let settings = names.iter().map(|name| group.setting(name).into());
            settings
                .chain([group.runs.len().to_string()])
                .chain(figures.clone().map(figure))
                .collect()
        };
        [header.map(Into::into).collect()].into_iter().chain(self.0.iter().map(row)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_percentiles_are_those_of_the_tables() {
        for (degrees, tabled) in [(1, 12.706), (4, 2.776), (5, 2.571), (9, 2.262), (30, 2.042)] {
            assert!((student(degrees) - tabled).abs() < 0.002, "{degrees}");
        }
    }

    #[test]
    fn an_estimate_has_as_many_digits_as_its_size_needs() {
        let shown =
            [0.99971, 2.3073, 53.11, 154.42, 36_081.6].map(|it| Estimate::of(&[it]).to_string());
        assert_eq!(shown, ["0.9997", "2.31", "53.1", "154.4", "36082"]);
        assert_eq!(Estimate::of(&[1.0, 2.0, 3.0]).to_string(), "2.00 ± 2.48");
    }
}
