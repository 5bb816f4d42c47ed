//! What a world tells the game.

use std::sync::Arc;

use bytes::Bytes;
use palmier_overlay::Id;

use crate::Error;

/// Names a request. Each ends in exactly one [`Event::Done`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub(crate) u64);

/// A named value in a group.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Object {
    /// Its name within the group.
    pub name: String,
    /// Its value, or `None` once it is deleted.
    pub value: Option<Bytes>,
    /// How often it has been written or deleted.
    pub version: u64,
}

/// What came of a request.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// Whatever is published to the group from now on reaches this peer.
    Subscribed,
    /// The message has reached the owner of its key.
    #[non_exhaustive]
    Routed {
        /// The peer that took it.
        owner: Id,
        /// The overlay hops on the way there.
        hops: u32,
    },
    /// An object was read.
    #[non_exhaustive]
    Read {
        /// Its value, or `None` if it is absent.
        value: Option<Bytes>,
        /// Its version, or 0 if it was never written.
        version: u64,
    },
    /// A majority of the object's copies hold the write.
    #[non_exhaustive]
    Written {
        /// The object's new version.
        version: u64,
    },
}

/// Something that has happened in the world.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// This peer is in the world, and its ring neighbours know it.
    Joined,
    /// A bootstrap address does not work yet. The peer keeps trying.
    #[non_exhaustive]
    Waiting {
        /// Which address, and why.
        reason: String,
    },
    /// Every bootstrap address refuses this peer. [`Event::Stopped`] follows.
    #[non_exhaustive]
    Refused {
        /// What differs, with both values.
        reason: String,
    },
    /// This peer has stopped. No event follows.
    Stopped,
    /// A request has ended.
    #[non_exhaustive]
    Done {
        /// What the request returned.
        ticket: Ticket,
        /// How it ended.
        result: Result<Outcome, Error>,
    },
    /// A message has come for a key that this peer owns.
    #[non_exhaustive]
    Routed {
        /// The key.
        key: Id,
        /// The sender.
        from: Id,
        /// The message.
        data: Bytes,
    },
    /// A peer has sent this one a message.
    #[non_exhaustive]
    Direct {
        /// The sender.
        from: Id,
        /// The message.
        data: Bytes,
    },
    /// Reliable direct messages were given up, and may not have arrived.
    #[non_exhaustive]
    Undelivered {
        /// The peer that did not acknowledge them.
        to: Id,
    },
    /// Another peer has published to a group that this one is in.
    #[non_exhaustive]
    Message {
        /// The group.
        group: Arc<str>,
        /// The publisher.
        from: Id,
        /// The message.
        data: Bytes,
        /// The hops from the group's root, or from the publisher if it did not pass the root.
        hops: u32,
    },
    /// Reliable messages are missing at this point, and beyond repair. Later ones still come.
    #[non_exhaustive]
    Gap {
        /// The group.
        group: Arc<str>,
        /// Their publisher.
        from: Id,
    },
    /// Another peer's avatar is in a region that this peer has entered, or has changed.
    #[non_exhaustive]
    Arrived {
        /// The region.
        group: Arc<str>,
        /// The avatar's peer.
        peer: Id,
        /// What it entered with.
        avatar: Bytes,
    },
    /// An avatar has left the region, or its peer is gone.
    #[non_exhaustive]
    Departed {
        /// The region.
        group: Arc<str>,
        /// The avatar's peer.
        peer: Id,
    },
    /// An object of a group that this peer is in has changed, or is new to this peer.
    #[non_exhaustive]
    Object {
        /// The group.
        group: Arc<str>,
        /// The object as it is now.
        object: Object,
    },
    /// A confirmed write of this peer's has lost to one from the other side of a partition.
    #[non_exhaustive]
    Conflict {
        /// The group.
        group: Arc<str>,
        /// The object as the winner left it.
        object: Object,
    },
}
