//! Files that options name, and where a report goes.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::report::Report;

/// Reads a text file of at most `limit` bytes.
pub(crate) fn read_text(path: &Path, limit: u64) -> Result<String> {
    let too_long = || format!("it is longer than the limit of {} MiB", limit >> 20);
    let file = File::open(path)?;
    ensure!(file.metadata()?.len() <= limit, too_long());
    // A pipe has no length to ask for.
    let text = io::read_to_string(file.take(limit + 1))?;
    ensure!(text.len() as u64 <= limit, too_long());
    Ok(text)
}

#[derive(clap::Args)]
#[command(next_help_heading = "Report")]
pub(super) struct Output {
    /// Print the report as one JSON object, not as a table
    #[arg(long)]
    pub(super) json: bool,
    /// Save the report as JSON
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Output {
    /// Fails now rather than after a long run, and leaves the file as it is.
    pub(super) fn check(&self) -> Result<()> {
        let Some(path) = &self.out else { return Ok(()) };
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

    pub(super) fn save(&self, report: &Report) -> Result<()> {
        let Some(path) = &self.out else { return Ok(()) };
        fs::write(path, report.to_json()?)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Saves and prints. If one of the two fails, the other still has the report.
    pub(super) fn publish(&self, report: &Report) -> Result<()> {
        let saved = self.save(report);
        let text = if self.json { report.to_json()? } else { report.to_string() };
        match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(error).context("cannot print the report")
            }
            _ => saved,
        }
    }
}
