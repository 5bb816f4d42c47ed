//! A study for a spreadsheet, with a row for each run or for each peer.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use clap::ValueEnum;

use super::{Report, Study};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Rows {
    /// One for each run, with its settings and all its figures
    #[default]
    Runs,
    /// One for each peer of each run, with its own rates
    Peers,
}

/// The columns that say which row it is.
const FIRST: [&str; 3] = ["run", "seed", "node_id"];

type Row = BTreeMap<String, String>;

pub(crate) fn to_csv(study: &Study, rows: Rows) -> Result<Vec<u8>> {
    let groups = study.groups();
    let (varying, mut table) = (groups.varying(), Vec::new());
    for (number, run) in (1..).zip(study.runs()) {
        let shown =
            |(name, _): &(String, _)| rows == Rows::Runs || varying.contains(&name.as_str());
        let settings = run.conditions().into_iter().filter(shown);
        let mut own: Row = settings.map(|(name, value)| (name, inert(value))).collect();
        own.extend(run.setup().seed().map(|seed| ("seed".into(), seed.to_string())));
        own.insert("run".into(), number.to_string());
        table.extend(figures(run, rows).into_iter().map(|figures| (own.clone(), figures)));
    }
    let names = |part: fn(&(Row, Row)) -> &Row| -> BTreeSet<&String> {
        table.iter().flat_map(|row| part(row).keys()).collect()
    };
    let mut columns: Vec<_> = names(|row| &row.0).into_iter().chain(names(|row| &row.1)).collect();
    columns.sort_by_key(|name| FIRST.iter().position(|it| it == name).unwrap_or(FIRST.len()));
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns.iter().map(|&name| inert(name.clone())))?;
    for (settings, figures) in &table {
        let cell =
            |name: &&String| settings.get(*name).or(figures.get(*name)).map_or("", String::as_str);
        writer.write_record(columns.iter().map(cell))?;
    }
    Ok(writer.into_inner()?)
}

fn figures(run: &Report, rows: Rows) -> Vec<Row> {
    let text = |(field, value): (String, f64)| (field, value.to_string());
    match rows {
        Rows::Runs => vec![run.numbers().map(text).collect()],
        Rows::Peers => (run.figures().tally().peers.iter())
            .map(|peer| {
                let figures = peer.figures().map(|(metric, value)| (metric.field().into(), value));
                figures.map(text).chain([("node_id".into(), inert(peer.id.clone()))]).collect()
            })
            .collect(),
    }
}

/// A spreadsheet would take text that begins like a formula for one.
fn inert(text: String) -> String {
    let risky =
        text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']);
    if risky { format!("'{text}") } else { text }
}
