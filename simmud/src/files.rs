//! Files that options name.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// Reads a file of at most `limit` bytes.
pub(crate) fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let (amount, unit) = if limit < 1 << 20 { (limit >> 10, "KiB") } else { (limit >> 20, "MiB") };
    let too_long = || format!("it is longer than the limit of {amount} {unit}");
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    ensure!(file.metadata()?.len() <= limit, too_long());
    // A pipe has no length to ask for.
    file.take(limit + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= limit, too_long());
    Ok(bytes)
}

/// A file beside `path` that only its owner can read, and that is removed unless it is persisted.
pub(crate) fn draft(path: &Path) -> io::Result<NamedTempFile> {
    NamedTempFile::new_in(std::path::absolute(path)?.parent().unwrap_or(path))
}

/// Writes a file, which stays as it was unless that succeeds.
pub(crate) fn replace(path: &Path, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    // A pipe or a device cannot be replaced.
    if path.exists() && !path.is_file() {
        return write(&File::create(path)?);
    }
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    let draft = draft(&path)?;
    write(draft.as_file())?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}

pub(crate) fn read_text(path: &Path, limit: u64) -> Result<String> {
    text(&read(path, limit)?).context("it is not text in UTF-8; save it as that")
}

/// It follows a byte order mark, such as that of the UTF-16 which PowerShell's `>` writes.
pub(crate) fn text(bytes: &[u8]) -> Option<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed).then(|| text.into_owned())
}
