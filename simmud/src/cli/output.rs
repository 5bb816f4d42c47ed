//! Where a report goes.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{
    console,
    report::{Report, Rows, Study, Table, to_csv, to_html},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Report")]
pub(super) struct Output {
    /// Print the report as one JSON object, not as a table
    #[arg(long)]
    pub(super) json: bool,
    /// Save the report as JSON
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Draw the report on one page that needs nothing else
    #[arg(long, value_name = "FILE")]
    pub(super) html: Option<PathBuf>,
    /// Save the figures for a spreadsheet
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// The rows of --csv [default: runs]
    #[arg(long, requires = "csv")]
    rows: Option<Rows>,
}

impl Output {
    /// Fails now rather than after a long run, and leaves the files as they are.
    pub(super) fn check(&self) -> Result<()> {
        [&self.out, &self.html, &self.csv].into_iter().flatten().try_for_each(|path| check(path))
    }

    pub(super) fn save(&self, report: Report) -> Result<()> {
        write(&self.out, || report.to_json()).and(self.draw(&Study::new(vec![report])?))
    }

    /// Saves and prints. Whichever of them fails, the others still have the report.
    pub(super) fn publish(&self, report: Report) -> Result<()> {
        let study = Study::new(vec![report.clone()])?;
        self.publish_with(&report, &study)
    }

    /// The same for a report that was merged from the runs of a study.
    pub(super) fn publish_with(&self, report: &Report, study: &Study) -> Result<()> {
        let saved = write(&self.out, || report.to_json()).and(self.draw(study));
        print(&if self.json { report.to_json()? } else { Table::new(report).to_string() })
            .and(saved)
    }

    pub(super) fn publish_study(&self, study: &Study) -> Result<()> {
        let saved = write(&self.out, || study.to_json()).and(self.draw(study));
        print(&if self.json { study.to_json()? } else { study.to_table() }).and(saved)
    }

    fn draw(&self, study: &Study) -> Result<()> {
        let rows = self.rows.unwrap_or_default();
        write(&self.html, || to_html(study)).and(write(&self.csv, || to_csv(study, rows)))
    }
}

fn check(path: &Path) -> Result<()> {
    let opened = match File::create_new(path).map(drop) {
        Ok(()) => fs::remove_file(path),
        Err(_) if path.is_file() || !path.exists() || path.is_dir() => {
            File::options().append(true).create(true).open(path).map(drop)
        }
        // Opening and closing a pipe would end its reader's input.
        Err(_) => Ok(()),
    };
    opened.with_context(|| format!("cannot write {}", path.display()))
}

fn write<T: AsRef<[u8]>>(
    path: &Option<PathBuf>,
    content: impl FnOnce() -> Result<T>,
) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    fs::write(path, content()?).with_context(|| format!("cannot write {}", path.display()))
}

fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if !console::is_reader_gone(&error) => {
            Err(error).context("cannot print the report")
        }
        _ => Ok(()),
    }
}
