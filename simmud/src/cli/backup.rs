//! `simmud export` and `simmud import`.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::Args;
use palmier::Backup;

use super::{misuse, options::DEFAULT_WORLD, values};
use crate::{backup, console::note, files};

/// What a data folder consists of.
const FOLDER_FILES: [&str; 2] = ["format", "peer.redb"];

#[derive(Args)]
pub(super) struct Export {
    /// The data folder; its peer may be running
    #[arg(value_name = "DIR", required_unless_present = "data_dir")]
    folder: Option<PathBuf>,
    /// The same, as `peer` takes it
    #[arg(long, value_name = "DIR", conflicts_with = "folder")]
    data_dir: Option<PathBuf>,
    /// Write to this file in place of stdout
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Export {
    pub(super) fn run(&self) -> Result<()> {
        let folder = self.folder.as_ref().or(self.data_dir.as_ref()).context("no folder")?;
        if let Some(out) = self.out.as_ref().filter(|out| is_of_a_folder(out)) {
            return Err(misuse(format!("--out {} is a file of a data folder", out.display())));
        }
        let backup = Backup::read(folder)?;
        match &self.out {
            Some(out) => files::replace(out, |file| backup::write(&backup, file))
                .with_context(|| format!("cannot write {}", out.display()))?,
            // A reader that has gone is an error too, for half a backup must not pass for one.
            None => {
                backup::write(&backup, io::stdout().lock()).context("cannot print the backup")?
            }
        }
        note(format!("exported {}", summary(&backup)));
        Ok(())
    }
}

fn is_of_a_folder(file: &Path) -> bool {
    file.canonicalize().is_ok_and(|file| {
        let files = FOLDER_FILES.map(|name| file.with_file_name(name));
        files.contains(&file) && files.iter().all(|it| it.exists())
    })
}

#[derive(Args)]
pub(super) struct Import {
    /// What `simmud export` wrote [default: stdin, which is also `-`]
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,
    /// The new data folder
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// The name of the new world
    #[arg(long, value_name = "NAME", default_value = DEFAULT_WORLD, value_parser = values::world)]
    world: String,
}

impl Import {
    pub(super) fn run(&self) -> Result<()> {
        let backup = match self.file.as_ref().filter(|file| *file != Path::new("-")) {
            Some(path) => (File::open(path).map_err(Into::into).and_then(backup::read))
                .with_context(|| format!("cannot read {}", path.display()))?,
            None => backup::read(io::stdin().lock()).context("cannot read stdin")?,
        };
        backup.restore(&self.data_dir, &self.world)?;
        note(format!("imported into the world {:?}: {}", self.world, summary(&backup)));
        Ok(())
    }
}

fn summary(backup: &Backup) -> String {
    let all = &backup.objects;
    let entities = all.iter().filter(|it| it.group.is_none()).count();
    let provisional = all.iter().filter(|it| it.provisional).count();
    let objects = all.len() - entities;
    format!("{objects} objects and {entities} persistent entities ({provisional} provisional)")
}
