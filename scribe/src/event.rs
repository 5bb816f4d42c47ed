//! What goes into groups and what comes out.

use bytes::Bytes;
use palmier_overlay::{Class, Id};

use crate::MAX_DATA;

/// What is promised of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery {
    /// It arrives at most once, in any order, and is never sent again.
    Ordinary,
    /// The same, and a newer message with this slot replaces it wherever it still waits.
    Latest(u32),
    /// A key update: it arrives once and in its sender's order, or its loss is reported.
    Reliable,
}

impl Delivery {
    /// The slot as the wire carries it: 0 for none.
    pub(crate) fn slot(self) -> u32 {
        match self {
            Self::Latest(slot) => slot.saturating_add(1),
            Self::Ordinary | Self::Reliable => 0,
        }
    }

    /// How a link carries such a message. Slots with different `scope` never replace each other.
    pub fn class(self, scope: Id) -> Class {
        match self {
            Self::Reliable => Class::Reliable,
            _ => ordinary(scope, self.slot()),
        }
    }
}

pub(crate) fn ordinary(scope: Id, slot: u32) -> Class {
    let scoped = (u128::from(scope) as u64).wrapping_add(slot.into()).max(1);
    Class::Ordinary { slot: if slot == 0 { 0 } else { scoped } }
}

/// Something that has happened in a group.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// Whatever is published from now on reaches this peer.
    Subscribed {
        /// The group.
        group: Id,
    },
    /// The group has a new root.
    RootChanged {
        /// The group.
        group: Id,
    },
    /// This peer has become a group's root, whether or not it has subscribed.
    Rooted {
        /// The group.
        group: Id,
    },
    /// The group's [note](crate::Scribe::note) has changed.
    Noted {
        /// The group.
        group: Id,
    },
    /// Another peer has published.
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
        /// Whether it is a key update.
        reliable: bool,
    },
    /// Key updates are missing at this point, and beyond repair.
    Gap {
        /// The group.
        group: Id,
        /// Their publisher.
        from: Id,
    },
}

/// Why a message was not published.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    /// The data exceeds [`MAX_DATA`].
    #[error("the message has {0} bytes, and the limit is {MAX_DATA}")]
    TooLarge(usize),
    /// Too many key updates or groups are under way. Try again shortly.
    #[error("too much is under way already")]
    Busy,
}

/// This peer's place in a group's tree.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tree {
    /// Whether it has subscribed, rather than only forwarding.
    pub member: bool,
    /// The root, as last heard.
    pub root: Option<Id>,
    /// Its parent. The root has none, and neither has a peer that is looking for one.
    pub parent: Option<Id>,
    /// Its children.
    pub children: Vec<Id>,
}

/// Counted by Scribe.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Updates on channel 0 received from other peers, whether to deliver or to pass on.
    pub updates: u64,
    /// Those of them for a group that this peer is in, its own echoes included.
    pub member_updates: u64,
    /// Messages received that keep up trees.
    pub upkeep_messages: u64,
    /// Messages dropped because a limit on groups, publishers or routed messages was reached.
    pub refused: u64,
}
