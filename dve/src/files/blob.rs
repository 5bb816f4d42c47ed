//! Where a file's bytes are: in memory, or at a path.
//!
//! A path is opened for each access, so that thousands of files take no descriptors. No access is
//! larger than a piece.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::{Path, PathBuf},
    time::SystemTime,
};

use bytes::Bytes;

use crate::{Error, FileHash};

#[derive(Clone)]
pub(super) enum Blob {
    Memory(Bytes),
    /// With when it was last changed, so that a later change is noticed.
    Disk(PathBuf, Option<SystemTime>),
}

/// Where a file is put together.
pub(super) enum Draft {
    Memory(Vec<u8>),
    /// It is written beside its path, and takes that once it is whole.
    Disk {
        draft: PathBuf,
        path: PathBuf,
    },
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::File { path: path.into(), reason: error.to_string() }
}

fn read(mut file: File, range: Range<u64>) -> io::Result<Bytes> {
    let mut data = vec![0; range.clone().count()];
    file.seek(SeekFrom::Start(range.start))?;
    file.read_exact(&mut data).map(|()| data.into())
}

impl Blob {
    /// The file at a path, and its size.
    pub(super) fn open(path: &Path) -> Result<(Self, u64), Error> {
        let metadata = fs::metadata(path).map_err(at(path))?;
        if !metadata.is_file() {
            return Err(at(path)(io::Error::other("it is not a plain file")));
        }
        Ok((Self::Disk(absolute(path)?, metadata.modified().ok()), metadata.len()))
    }

    pub(super) fn path(&self) -> Option<&Path> {
        if let Self::Disk(path, _) = self { Some(path) } else { None }
    }

    pub(super) fn read(&self, range: Range<u64>) -> Result<Bytes, Error> {
        match self {
            Self::Memory(data) => Ok(data.slice(range.start as usize..range.end as usize)),
            Self::Disk(path, modified) => {
                let unchanged = |file: File| match file.metadata()?.modified().ok() == *modified {
                    true => Ok(file),
                    false => Err(io::Error::other("it has been changed meanwhile")),
                };
                File::open(path)
                    .and_then(unchanged)
                    .and_then(|file| read(file, range))
                    .map_err(at(path))
            }
        }
    }
}

/// The game may change its working directory.
pub(super) fn absolute(path: &Path) -> Result<PathBuf, Error> {
    std::path::absolute(path).map_err(at(path))
}

impl Draft {
    /// One for a path, which keeps what an earlier attempt has left there, or else one in memory.
    /// It comes with the number of bytes that it has.
    pub(super) fn open(
        hash: FileHash,
        path: Option<&Path>,
        size: u64,
    ) -> Result<(Self, u64), Error> {
        let Some(path) = path else { return Ok((Self::Memory(vec![0; size as usize]), 0)) };
        let draft = path.with_added_extension(format!("{hash:.16}.part"));
        let open = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let file = File::options().write(true).create(true).truncate(false).open(&draft)?;
            let old = file.metadata()?.len();
            file.set_len(size).map(|()| old)
        };
        let old = open().map_err(at(path))?;
        Ok((Self::Disk { draft, path: path.into() }, old))
    }

    pub(super) fn read(&self, range: Range<u64>) -> Result<Bytes, Error> {
        match self {
            Self::Memory(data) => {
                Ok(data[range.start as usize..range.end as usize].to_vec().into())
            }
            Self::Disk { draft, path } => {
                File::open(draft).and_then(|it| read(it, range)).map_err(at(path))
            }
        }
    }

    pub(super) fn write(&mut self, offset: u64, piece: &[u8]) -> Result<(), Error> {
        match self {
            Self::Memory(data) => {
                data[offset as usize..][..piece.len()].copy_from_slice(piece);
                Ok(())
            }
            Self::Disk { draft, path } => {
                let mut file = File::options().write(true).open(draft).map_err(at(path))?;
                file.seek(SeekFrom::Start(offset))
                    .and_then(|_| file.write_all(piece))
                    .map_err(at(path))
            }
        }
    }

    pub(super) fn finish(self) -> Result<Blob, Error> {
        match self {
            Self::Memory(data) => Ok(Blob::Memory(data.into())),
            Self::Disk { draft, path } => {
                fs::rename(draft, &path).map_err(at(&path))?;
                Ok(Blob::open(&path)?.0)
            }
        }
    }
}
