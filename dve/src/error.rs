//! Why a request failed.

use crate::{MAX_GROUP_BYTES, MAX_OBJECTS};

/// The largest message, avatar or value, in bytes.
pub const MAX_DATA: usize = 65_536;
/// The longest name of a group or an object, in bytes.
pub const MAX_NAME: usize = 1024;

/// Why a request failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Something exceeds a limit. Nothing was sent or changed; make it smaller.
    #[error("{what} is too large: {size}, and the limit is {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// What is too large.
        what: &'static str,
        /// Its size.
        size: usize,
        /// The most that is allowed.
        limit: usize,
    },
    /// A name is empty or longer than [`MAX_NAME`].
    #[error("a name must be 1 to {MAX_NAME} bytes long, not {length}")]
    #[non_exhaustive]
    BadName {
        /// Its length in bytes.
        length: usize,
    },
    /// Too much is under way already. Nothing was sent; try again shortly.
    #[error("too much is under way already")]
    Busy,
    /// The object is not at the expected version. Nothing was changed; decide again.
    #[error("the object is at version {version}")]
    #[non_exhaustive]
    Stale {
        /// The object's present version.
        version: u64,
    },
    /// The write would take the group past [`MAX_OBJECTS`] or [`MAX_GROUP_BYTES`]. Nothing was
    /// changed; use another group.
    #[error(
        "the group is full: it holds {MAX_OBJECTS} objects and {MAX_GROUP_BYTES} bytes at most"
    )]
    GroupFull,
    /// The request got no answer in time. A write may or may not have happened; read to find out.
    #[error("{reason}")]
    #[non_exhaustive]
    Unavailable {
        /// What went wrong.
        reason: &'static str,
    },
    /// The program unsubscribed before the subscription was confirmed.
    #[error("unsubscribed before the subscription was confirmed")]
    Cancelled,
    /// This peer has stopped.
    #[error("this peer has stopped")]
    Stopped,
}

impl Error {
    pub(crate) fn check_data(data: &[u8]) -> Result<(), Self> {
        match data.len() {
            0..=MAX_DATA => Ok(()),
            size => Err(Self::TooLarge { what: "the data", size, limit: MAX_DATA }),
        }
    }

    pub(crate) fn check_name(name: &str) -> Result<(), Self> {
        match name.len() {
            1..=MAX_NAME => Ok(()),
            length => Err(Self::BadName { length }),
        }
    }
}
