//! The store: replicated objects, which know nothing of what their values mean.
//!
//! A peer plays four roles, and `dispatch` hands each its calls and messages. A write passes them
//! in this order:
//!
//! 1. The `requester` routes it to the peer that owns its group's key, and retries.
//! 2. That peer, the `root`, applies it to its `copy` of the group and sends it on in a round.
//! 3. Each `replica` applies it too, and answers once its `storage` has saved it.
//! 4. **The write becomes final in `root/round.rs`,** when `Round::is_confirmed` holds on the
//!    trunk. The root then replies, and publishes the change to each `member` of the group.
//!
//! No peer is believed. A write has its author's signature (`proof`), and each peer that takes it
//! applies the rules (`judge`, `gate`). A reply counts once most replicas `attest` it, and a root
//! that fails goes before a `jury`.
//!
//! `docs/internals/store.md` describes the protocol.

mod attest;
mod context;
mod copy;
pub(crate) mod disk;
mod dispatch;
mod docket;
mod facts;
#[cfg(feature = "net")]
pub(crate) mod folder;
mod gate;
#[cfg(feature = "net")]
pub(crate) mod import;
mod judge;
mod jury;
mod keepers;
mod member;
mod outcomes;
pub(crate) mod proof;
mod ranges;
mod replica;
mod requester;
mod root;
mod storage;
mod witness;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use palmier_overlay::Id;
use palmier_proto::store::Operation;
pub(crate) use palmier_proto::store::{Client, Patience};

pub use self::storage::{Batch, Saved};
pub(crate) use self::{
    dispatch::Store,
    facts::Fact,
    judge::{Case, Change, Condition},
    witness::Tenure,
};
use crate::{Error, Object, Outcome, Ticket, limits::MAX_TRANSACTION_WRITES};

/// The most operations in one request.
const MAX_BATCH: usize = MAX_TRANSACTION_WRITES;
/// The note of a root that knows of no objects. Newcomers then need not ask it, which the root of
/// a large group could not afford.
const NO_OBJECTS: u32 = 1;

/// How a peer uses its disk.
#[derive(Debug, Clone, Copy)]
pub struct DiskUse {
    /// The most bytes of objects.
    pub quota: u64,
    /// Whether it keeps every group of the world.
    pub keep_all: bool,
    /// Whether it may be a copy, whose original goes on by itself.
    pub copied: bool,
}

/// Whose a group is.
#[derive(Clone)]
pub(crate) enum Owner {
    /// The game's, under this name.
    Game(Arc<str>),
    Part(Client),
}

impl Owner {
    fn client(&self) -> Client {
        if let Self::Part(client) = self { *client } else { Client::Game }
    }

    fn name(&self) -> &str {
        if let Self::Game(name) = self { name } else { "" }
    }
}

/// The end of a request.
pub(crate) struct Done {
    pub(crate) ticket: Ticket,
    pub(crate) group: Id,
    pub(crate) object: String,
    pub(crate) result: Result<Outcome, Error>,
}

pub(crate) type Amend = Arc<dyn Fn(&[u8], Bytes) -> Bytes + Send + Sync>;

/// A read, a write or a delete.
#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) write: bool,
    pub(crate) operation: Operation,
    pub(crate) patience: Patience,
    /// After how long the object is deleted.
    pub(crate) lifetime: Option<Duration>,
    /// Whether it is one of a transaction's writes, which share their ticket.
    pub(crate) atomic: bool,
    /// If set, the object is read first, and this makes the new value of the old and the given one.
    pub(crate) amends: Option<Amend>,
}

impl Request {
    pub(crate) fn get(object: impl Into<String>) -> Self {
        Self { write: false, ..Self::write(object, None, None) }
    }

    pub(crate) fn list(prefix: &str, after: &str) -> Self {
        let get = Self::get(prefix);
        Self { operation: Operation { after: Some(after.into()), ..get.operation }, ..get }
    }

    /// Without a value, it deletes.
    pub(crate) fn write(
        object: impl Into<String>,
        value: Option<Bytes>,
        expect: Option<u64>,
    ) -> Self {
        let operation = Operation { object: object.into(), value, expect, ..Operation::default() };
        Self {
            write: true,
            operation,
            lifetime: None,
            patience: Patience::Trunk,
            atomic: false,
            amends: None,
        }
    }

    /// Has the object reported to whoever is its root.
    pub(crate) fn tagged(self, tag: Bytes) -> Self {
        Self { operation: Operation { tag, ..self.operation }, ..self }
    }

    /// Has the object take no other peer's writes.
    pub(crate) fn owned(self, owned: bool) -> Self {
        Self { operation: Operation { owned, ..self.operation }, ..self }
    }

    /// Has the object deleted after a time.
    pub(crate) fn lasting(self, lifetime: Option<Duration>) -> Self {
        Self { lifetime, ..self }
    }

    pub(crate) fn with(self, patience: Patience) -> Self {
        Self { patience, ..self }
    }
}

/// An object that has a tag, or has just lost it by being deleted.
pub(crate) struct Tagged {
    pub(crate) object: Object,
    pub(crate) author: Id,
    pub(crate) tag: Bytes,
}

/// A write of this peer's that has lost. It is reported again after a restart, until
/// [`Store::acknowledge`] is called.
pub(crate) struct Conflict {
    pub(crate) group: Id,
    /// The group's name, as its root gives it.
    pub(crate) name: Arc<str>,
    pub(crate) winner: Object,
    pub(crate) lost: Option<Bytes>,
    /// Whether the lost value is missing, for lack of room.
    pub(crate) cut: bool,
}

pub(crate) enum Output {
    Done(Client, Done),
    Changed(Id, Object),
    Conflict(Conflict),
    /// For the members of a group. It may be dropped.
    Publish(Id, Bytes),
    /// The group's [note](Store::note) may have changed.
    NoteChanged(Id),
    /// Confirmed changes to a group whose root this peer is. If `whole`, the group has no other
    /// tagged objects.
    Tagged {
        client: Client,
        group: Id,
        whole: bool,
        objects: Vec<Tagged>,
    },
    /// This peer has stopped being the group's root.
    Deposed(Id),
    /// A peer is to be asked whether it still holds something. [`Store::on_affirmed`] takes a yes.
    Question(Tenure),
    /// Something was refused at a limit.
    Refused,
    /// No other follows until [`Store::on_saved`] is called.
    Save(Batch),
}

/// What a peer that stops now takes with it.
#[derive(Default, PartialEq)]
pub(crate) struct Unsaved {
    pub(crate) writes: usize,
    pub(crate) groups: usize,
    /// Whether the world may simply be ending, since no other peer or folder is known to hold it.
    pub(crate) last: bool,
}
