//! Why a call failed.

use crate::MAX_GROUPS;

/// Why a call failed. It has sent and changed nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A message, an item's value or a feed's name is too large. Make it smaller.
    #[error("{size} bytes are too many, for the limit is {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// Its size in bytes.
        size: usize,
        /// The most that is allowed.
        limit: usize,
    },
    /// This peer publishes to the group faster than others accept. Try again shortly.
    #[error("too much is under way already")]
    Busy,
    /// This peer holds [`MAX_GROUPS`] groups, or as many feeds. Leave some, and try again once they
    /// are forgotten. For a group that takes 75 s, or 10 minutes after a reliable message to
    /// it. A feed also gets it while another one's key has the same low 64 bits.
    #[error("this peer holds {MAX_GROUPS} groups, or as many feeds")]
    TooManyGroups,
    /// The feed's table would exceed 32 MiB. Remove some items, or use another feed.
    #[error("the feed's table is full")]
    TableFull,
}

impl Error {
    pub(crate) fn check_size(size: usize, limit: usize) -> Result<(), Self> {
        if size <= limit { Ok(()) } else { Err(Self::TooLarge { size, limit }) }
    }
}
