//! The game's say in what other peers may spread.

use std::{fmt, sync::Arc};

use palmier_overlay::Id;

/// Something that a peer wants to do, for the game to [vet](crate::World::vet).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Act<'a> {
    /// Another peer's message, which this one would deliver or pass on.
    #[non_exhaustive]
    Message {
        /// The publisher.
        from: Id,
        /// The group's [key](crate::World::group_key). A peer that only forwards never learns the name.
        group: Id,
        /// The message.
        data: &'a [u8],
    },
    /// A write to a group that this peer holds or is a member of. If the root or most holders refuse, it
    /// ends in [`Error::Vetoed`](crate::Error::Vetoed). What a branch has written comes as one write.
    #[non_exhaustive]
    Write {
        /// The author, which may be this peer.
        from: Id,
        /// The group.
        group: &'a str,
        /// The object.
        object: &'a str,
        /// The new value, or `None` for a delete.
        value: Option<&'a [u8]>,
        /// The value that it replaces, if there is one.
        old: Option<&'a [u8]>,
        /// Who has written that.
        old_author: Option<Id>,
        /// All the writes that take effect with this one, itself included.
        transaction: &'a [Edit<'a>],
    },
    /// An entity that is being handed to this peer. If refused, that ends in
    /// [`Error::Declined`](crate::Error::Declined).
    #[non_exhaustive]
    Handover {
        /// Its owner.
        from: Id,
        /// Its name.
        name: &'a str,
        /// The name of its protocol.
        protocol: &'a str,
    },
    /// Another peer's single event, which this one would deliver or pass on.
    #[non_exhaustive]
    Event {
        /// The peer that raised it.
        from: Id,
        /// The name of its topic.
        topic: &'a str,
        /// Its data, as MessagePack.
        data: &'a [u8],
    },
    /// The launch, an amendment or the end of a continuous event that this peer would keep, serve or
    /// run. If its ledger's root refuses, that ends in [`Error::Vetoed`](crate::Error::Vetoed).
    #[non_exhaustive]
    Course {
        /// The author, which may be this peer.
        from: Id,
        /// The peer that launched the event.
        creator: Id,
        /// The name of its formula.
        formula: &'a str,
        /// The parameters, as MessagePack, or `None` for an end.
        parameters: Option<&'a [u8]>,
    },
}

/// One of the writes of a [transaction](Act::Write::transaction).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Edit<'a> {
    /// The author.
    pub from: Id,
    /// The group. The two writes of a [trade](crate::World::trade) are in two.
    pub group: &'a str,
    /// The object.
    pub object: &'a str,
    /// The new value, or `None` for a delete.
    pub value: Option<&'a [u8]>,
    /// The value that it replaces, if there is one.
    pub old: Option<&'a [u8]>,
    /// Who has written that.
    pub old_author: Option<Id>,
}

pub(crate) type Rule = dyn Fn(&Act) -> bool + Send + Sync;

/// The game's rule, and those of the world's modules. Without any, all is allowed.
#[derive(Clone, Default)]
pub(crate) struct Vet {
    pub(crate) game: Option<Arc<Rule>>,
    pub(crate) modules: Vec<Arc<Rule>>,
}

impl fmt::Debug for Vet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vet").finish_non_exhaustive()
    }
}

impl Vet {
    pub(crate) fn new(allows: impl Fn(&Act) -> bool + Send + Sync + 'static) -> Self {
        Self { game: Some(Arc::new(allows)), modules: Vec::new() }
    }

    pub(crate) fn allows(&self, act: Act) -> bool {
        self.game.iter().chain(&self.modules).all(|rule| rule(&act))
    }

    /// Whether it allows some writes that take effect together.
    pub(crate) fn allows_all(&self, transaction: &[Edit]) -> bool {
        transaction.iter().all(|&Edit { from, group, object, value, old, old_author }| {
            self.allows(Act::Write { from, group, object, value, old, old_author, transaction })
        })
    }
}
