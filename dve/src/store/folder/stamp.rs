//! How a folder notices that it has been copied, or that a backup has been put back.

use std::{fs, fs::File, io, io::Write, path::Path, time::SystemTime};

use super::{DATABASE_FILE, FORMAT_FILE};

const COMMITS_FILE: &str = "commits";

/// The times that a copy does not keep, even one that keeps the time of modification.
pub(super) fn of(folder: &Path) -> io::Result<String> {
    let format = fs::metadata(folder.join(FORMAT_FILE))?;
    let (modified, created) = (nanos(format.modified()), nanos(format.created()));
    let stamp = format!("{modified} {created} {}", birth(&folder.join(DATABASE_FILE))?);
    #[cfg(unix)]
    let stamp = {
        use std::os::unix::fs::MetadataExt;
        format!("{stamp} {}.{}", format.ctime(), format.ctime_nsec())
    };
    Ok(stamp)
}

#[cfg(not(windows))]
fn birth(file: &Path) -> io::Result<u128> {
    Ok(nanos(fs::metadata(file)?.created()))
}

/// Wine gives the last write as the time of creation, so the file's number stands in for that.
#[cfg(windows)]
fn birth(file: &Path) -> io::Result<u128> {
    Ok(winapi_util::file::information(File::open(file)?)?.file_index().into())
}

fn nanos(time: io::Result<SystemTime>) -> u128 {
    let since = time.ok().and_then(|it| it.duration_since(SystemTime::UNIX_EPOCH).ok());
    since.unwrap_or_default().as_nanos()
}

/// The database has had at least so many commits, unless an older one was written over it.
pub(super) fn commits(folder: &Path) -> u64 {
    let text = fs::read_to_string(folder.join(COMMITS_FILE)).unwrap_or_default();
    text.trim().parse().unwrap_or(0)
}

/// A count that lags does no harm, so this neither waits for the disk nor fails.
pub(super) fn note_commits(folder: &Path, count: u64) {
    let path = folder.join(COMMITS_FILE);
    let file = File::options().write(true).create(true).truncate(false).open(path);
    _ = file.and_then(|mut file| file.write_all(format!("{count:020}\n").as_bytes()));
}
