//! What goes into feeds and what comes out.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::Contact;

use super::Sieve;

/// Where a feed's root is, and what is wanted of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Source {
    pub(super) name: Bytes,
    pub(super) owner: Option<Contact>,
    pub(super) sieve: Sieve,
}

impl Source {
    /// The ring member that owns the feed's key. `name`, of up to 256 bytes, tells it what the key
    /// stands for.
    pub fn key(name: Bytes) -> Self {
        Self { name, owner: None, sieve: Sieve::default() }
    }

    /// One particular peer, which must be another than the follower. `name` is as above.
    pub fn owner(owner: Contact, name: Bytes) -> Self {
        Self { owner: Some(owner), ..Self::key(name) }
    }

    /// Asks only for the items that a sieve passes. The others then need not travel this way.
    #[must_use]
    pub fn through(self, sieve: Sieve) -> Self {
        Self { sieve, ..self }
    }
}

/// A value for one of the numbered places in a feed's table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Item {
    pub(super) number: u64,
    pub(super) value: Bytes,
    pub(super) keep: Keep,
    pub(super) marks: Option<u64>,
}

impl Item {
    /// An item that all followers get.
    pub fn new(number: u64, value: Bytes, keep: Keep) -> Self {
        Self { number, value, keep, marks: None }
    }

    /// Sends it only to the followers whose [`Sieve`] passes these bits. One that held the item and
    /// no longer wants it gets the value as a last word.
    #[must_use]
    pub fn marked(self, marks: u64) -> Self {
        Self { marks: Some(marks), ..self }
    }
}

/// How long a feed keeps a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keep {
    /// Until the item changes again.
    Always,
    /// The same, but every peer drops it after this long, which costs no message.
    For(Duration),
    /// Until the item changes again. It travels as an ordinary update, so it may be lost.
    Latest,
    /// Not at all: the item is removed, and present followers get the value as its last word.
    Not,
}

/// Something that has happened in a feed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum FeedEvent {
    /// A follower has made this peer the root. Fill the table, or close the feed. It stays open
    /// until it is [closed](crate::Scribe::close_feed) or its key moves, even without followers.
    #[non_exhaustive]
    Wanted {
        /// The name that the follower gave. Nothing has checked it.
        name: Bytes,
        /// Whether this peer was asked as the owner of the key, and not by its own name.
        keyed: bool,
    },
    /// This peer no longer owns the key, and has stopped being the root.
    Moved,
    /// An item has changed, or is new to this peer.
    Changed {
        /// Which.
        item: u64,
        /// Its value.
        value: Bytes,
        /// How long it is kept from now.
        keep: Keep,
    },
    /// An item is gone without a last word: its time is up, or a new root lacks it.
    Lapsed {
        /// Which.
        item: u64,
    },
    /// This peer has a parent, and the items are up to date.
    Attached,
    /// The link to the root has broken. The peer keeps the items and joins again.
    Broken,
    /// The owner has closed the feed, or knows nothing of it. Nothing more will come, so
    /// [unfollow](crate::Scribe::unfollow) it.
    Closed,
}
