//! Reading what `--out` has saved.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, de::IgnoredAny};

use super::{FORMAT, Report};
use crate::files::read_text;

/// The longest file that is read. A day of a hundred bots takes about a tenth of it.
const MAX_REPORT_BYTES: u64 = 1 << 30;

#[derive(Default, Deserialize)]
pub(crate) struct Saved {
    pub(crate) runs: Vec<Report>,
    /// Whether any file was a study, and not a single report.
    #[serde(skip)]
    pub(crate) studied: bool,
}

impl Saved {
    pub(crate) fn read(paths: &[PathBuf]) -> Result<Self> {
        let (mut all, mut sources) = (Self::default(), BTreeMap::new());
        for path in paths {
            let Self { runs, studied } = read_text(path, MAX_REPORT_BYTES)
                .and_then(|text| Self::parse(&text))
                .with_context(|| format!("cannot read {}", path.display()))?;
            for run in runs.iter().flat_map(Report::run_ids) {
                if let Some(other) = sources.insert(run.clone(), path) {
                    let (other, path) = (other.display(), path.display());
                    bail!("{other} and {path} hold the same run, which would be counted twice");
                }
            }
            all.runs.extend(runs);
            all.studied |= studied;
        }
        Ok(all)
    }

    fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(expecting = "a JSON object")]
        struct Head {
            format: u64,
            runs: Option<IgnoredAny>,
        }

        ensure!(!text.trim().is_empty(), "it is empty");
        let Head { format, runs } = serde_json::from_str(text)
            .context("it is not a report as --out saves it or --json prints it")?;
        ensure!(format == FORMAT, "it has format {format}, and this version reads format {FORMAT}");
        let studied = runs.is_some();
        let runs = match studied {
            true => serde_json::from_str(text).map(|study: Self| study.runs),
            false => serde_json::from_str(text).map(|report| vec![report]),
        };
        let runs = runs.context("it is damaged, or a later release has saved it")?;
        ensure!(!runs.is_empty(), "it holds no run");
        Ok(Self { runs, studied })
    }
}
