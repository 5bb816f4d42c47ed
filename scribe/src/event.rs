//! What is promised of messages and items, and what the program is told.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::Id;

/// What is promised of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery {
    /// It arrives at most once, in any order, and is never sent again.
    Ordinary,
    /// The same, and a newer message with this slot replaces it wherever it still waits. It never
    /// arrives after such a one.
    Latest(u32),
    /// It arrives once and in its sender's order, or its loss is reported.
    Reliable,
}

/// Another peer's message, for the [vet](crate::Scribe::set_vet) to judge.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Publication<'a> {
    /// The group.
    pub group: Id,
    /// The publisher.
    pub from: Id,
    /// The publisher's number for this kind of message.
    pub channel: u8,
    /// The message.
    pub data: &'a [u8],
}

/// Something that has happened in a group or a feed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// Whatever is published from now on reaches this peer.
    #[non_exhaustive]
    Subscribed {
        /// The group.
        group: Id,
    },
    /// A group that this peer has subscribed to has a new root.
    #[non_exhaustive]
    RootChanged {
        /// The group.
        group: Id,
    },
    /// This peer has become a group's root, whether or not it has subscribed.
    #[non_exhaustive]
    Rooted {
        /// The group.
        group: Id,
    },
    /// The group's [note](crate::Scribe::note) has changed.
    #[doc(hidden)]
    Noted {
        /// The group.
        group: Id,
    },
    /// Another peer has published.
    #[non_exhaustive]
    Message {
        /// The group.
        group: Id,
        /// The publisher.
        from: Id,
        /// The publisher's number for this kind of message.
        channel: u8,
        /// The message.
        data: Bytes,
        /// The hops from the root, or from the publisher if it did not pass the root.
        hops: u32,
        /// Whether it was published as [`Delivery::Reliable`].
        reliable: bool,
    },
    /// Reliable messages are missing at this point, and beyond repair.
    #[non_exhaustive]
    Gap {
        /// The group.
        group: Id,
        /// Their publisher.
        from: Id,
    },
    /// One of this peer's reliable messages is given up, and may have reached no other peer.
    #[non_exhaustive]
    Undelivered {
        /// The group.
        group: Id,
        /// The number for this kind of message.
        channel: u8,
        /// The message.
        data: Bytes,
    },
    /// Something has happened in a feed.
    #[non_exhaustive]
    Feed {
        /// The feed's key.
        feed: Id,
        /// What.
        event: FeedEvent,
    },
    /// Events of any kind are missing at this point, because 64 MiB of them were unread. Poll more
    /// often. [`Scribe::tree`](crate::Scribe::tree) and [`Scribe::items`](crate::Scribe::items)
    /// still tell the present state.
    Lagged,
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
    /// Not at all: the item is removed, and present followers are sent the value once.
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
    /// An item is gone without a final value: its time is up, or a new root lacks it.
    Lapsed {
        /// Which.
        item: u64,
    },
    /// This peer has a parent, and the items are up to date.
    Attached,
}

/// This peer's place in the tree of a group or a feed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tree {
    /// Whether it has subscribed or follows, rather than only forwarding.
    pub member: bool,
    /// The root, as last heard.
    pub root: Option<Id>,
    /// Its parent. The root has none, and neither has a peer that is looking for one.
    pub parent: Option<Id>,
    /// Its children.
    pub children: Vec<Id>,
}

/// What Scribe counts. Every counter starts at zero and only grows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Updates on channel 0 received from other peers, whether to deliver or to pass on.
    pub updates: u64,
    /// Those of them for a group that this peer is in, its own echoes included.
    pub member_updates: u64,
    /// Messages received that keep up trees.
    pub upkeep_messages: u64,
    /// Messages and events dropped because a limit was reached.
    pub refused: u64,
    /// Updates that the vet refused, or whose author is banned.
    pub vetoed: u64,
    /// Signed updates that were too old to be told from a replay.
    pub stale: u64,
    /// Messages from a peer that was not entitled to send them. A few follow any change of a tree.
    pub strays: u64,
}
