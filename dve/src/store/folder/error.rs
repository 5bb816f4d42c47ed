//! Why a data folder cannot be used.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::FORMAT;

/// A data folder cannot be used. What it holds has not been changed.
#[derive(Debug, thiserror::Error)]
#[error("the data folder {path:?} {problem}")]
pub struct FolderError {
    path: PathBuf,
    pub(super) problem: FolderProblem,
}

impl FolderError {
    pub(crate) fn new(path: &Path, problem: FolderProblem) -> Self {
        Self { path: path.into(), problem }
    }

    /// What is wrong with the folder.
    pub fn problem(&self) -> &FolderProblem {
        &self.problem
    }
}

/// What is wrong with a data folder.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FolderProblem {
    /// Another peer is running from it.
    #[error("is in use by another peer")]
    InUse,
    /// Its files are not as a peer left them. The text says how.
    #[error("is damaged: {}", .0.escape_debug())]
    Damaged(String),
    /// A later release wrote it, in this format.
    #[error("has the newer format {0}, and this release reads formats up to {FORMAT}")]
    Newer(u64),
    /// It holds another world.
    #[error("belongs to the world {theirs:?}, not to {ours:?}")]
    #[non_exhaustive]
    OtherWorld {
        /// The world that was asked for.
        ours: String,
        /// The world in the folder.
        theirs: String,
    },
    /// It holds another key than the one that the peer was given, which would replace it.
    #[error("holds another identity than the one given; ask for a new identity to replace that")]
    OtherIdentity,
    /// It has been used, and a backup needs a new one.
    #[error("has been used; a backup needs a new folder")]
    Occupied,
    /// A backup has something that no folder can hold. The text says what.
    #[error("cannot take {0}")]
    Unfit(String),
    /// The system refused to read or write it.
    #[error("cannot be read or written: {0}")]
    Io(io::Error),
}

impl FolderProblem {
    pub(super) fn missing(file: &str) -> Self {
        Self::damaged(format!("the file {file} is missing"))
    }

    pub(super) fn damaged(how: impl ToString) -> Self {
        Self::Damaged(how.to_string())
    }
}

impl From<io::Error> for FolderProblem {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<redb::Error> for FolderProblem {
    fn from(error: redb::Error) -> Self {
        match error {
            redb::Error::DatabaseAlreadyOpen => Self::InUse,
            redb::Error::Io(error) => Self::Io(error),
            other => Self::damaged(other),
        }
    }
}
