//! Why a request failed.

use crate::limits::{
    MAX_ATTACHMENT_DEPTH, MAX_AUTHOR_BYTES, MAX_AUTHOR_GROUPS, MAX_DATA, MAX_GROUP_BYTES, MAX_NAME,
    MAX_OBJECTS,
};

/// Why a request failed.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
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
    /// A name is empty or longer than [`MAX_NAME`]. Choose another.
    #[error("a name must be 1 to {MAX_NAME} bytes long, not {length}")]
    #[non_exhaustive]
    BadName {
        /// Its length in bytes.
        length: usize,
    },
    /// A number is out of its range, or not a number. Nothing was changed; keep it in the range.
    #[error("{what} must be from {least} to {most}, not {value}")]
    #[non_exhaustive]
    OutOfRange {
        /// What the number stands for.
        what: &'static str,
        /// The number.
        value: f64,
        /// The least that is allowed.
        least: f64,
        /// The most.
        most: f64,
    },
    /// A state, an event's data or its parameters cannot be serialised.
    /// Nothing was changed; mend its `Serialize`.
    #[error("the data cannot be serialised: {reason}")]
    #[non_exhaustive]
    BadData {
        /// What serde said.
        reason: String,
    },
    /// A state is not of its protocol's type. Nothing was changed; pass that type.
    #[error("the state is not of its protocol's type: {reason}")]
    #[non_exhaustive]
    WrongType {
        /// What does not fit.
        reason: String,
    },
    /// Data cannot be read as the type that was asked for. It may be from another version of the game.
    #[error("{reason}")]
    #[non_exhaustive]
    Unreadable {
        /// Why not.
        reason: String,
    },
    /// The entity is attached, and its parent moves it. [Detach](crate::World::detach) it first.
    #[error("the entity is attached to another, and cannot be moved")]
    Attached,
    /// The parent is the entity itself or hangs on it, or is too deep in a chain of attachments.
    /// Nothing was changed; detach one of them.
    #[error("attachments must not form a circle, or a chain of over {MAX_ATTACHMENT_DEPTH}")]
    BadParent,
    /// This peer has an entity with that name. Despawn it first, or choose another.
    #[error("this peer already has an entity with that name")]
    NameTaken,
    /// The entity has been despawned, or is another peer's. Forget it, or
    /// [tell](crate::World::tell) its owner what to do.
    #[error("this peer has no such entity")]
    NoSuchEntity,
    /// The entity is neither in view nor lately found, or no game owns it. Nothing was sent;
    /// [find](crate::World::find) it first.
    #[error("this peer knows of no owner of that entity")]
    UnknownOwner,
    /// A handover has failed, and the entity is still this peer's. Keep it, or try another peer.
    #[error("the other peer has not taken the entity: {reason}")]
    #[non_exhaustive]
    Declined {
        /// Why not.
        reason: &'static str,
    },
    /// A request is refused, by the game that it was for or because there is none. Palmier has changed
    /// nothing, and the request will never have an effect.
    #[error("the request is refused: {reason:?}")]
    #[non_exhaustive]
    Refused {
        /// Why, which may be another peer's text.
        reason: String,
    },
    /// A request has had no answer in time, and may or may not have had its effect.
    /// [Ask again](crate::World::ask_again) to find out, which never doubles that.
    #[error("the request has had no answer, and may or may not have had its effect")]
    Unanswered,
    /// The request is settled, or too old to be repeated or answered. There is nothing to do.
    #[error("that request is no longer open")]
    NoSuchRequest,
    /// A transaction has no write, or two of one object. Nothing was changed; give each object one.
    #[error("a transaction must write at least one object, and each only once")]
    BadTransaction,
    /// A file cannot be read or written. Mend the path or free some room, and try again.
    #[error("{path:?}: {reason}")]
    #[non_exhaustive]
    File {
        /// Which file.
        path: std::path::PathBuf,
        /// What the system said.
        reason: String,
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
        /// Whether that is only a branch's word.
        provisional: bool,
        /// In a transaction: which write it is, counted from 0.
        write: usize,
    },
    /// A claim cannot be final, because this peer is cut off from those who hold the object's trunk.
    /// Nothing was changed; try again later, or
    /// [accept provisional claims](crate::World::accept_provisional_claims).
    #[error("the claim cannot be final while this peer is cut off from the object's trunk")]
    NotFinal,
    /// The data folders that must hold the write have reached their quota. Nothing was changed;
    /// delete some objects, or raise the quota.
    #[error("a data folder that must hold the write has reached its quota")]
    FolderFull,
    /// The write would take the group past [`MAX_OBJECTS`] or [`MAX_GROUP_BYTES`]. Nothing was
    /// changed; use another group.
    #[error(
        "the group is full: it holds {MAX_OBJECTS} objects and {MAX_GROUP_BYTES} bytes at most"
    )]
    GroupFull,
    /// The group's root holds too much that this peer has written. Nothing was changed; delete some
    /// objects, or use fewer groups.
    #[error(
        "the group's root holds its limit for one author: {MAX_AUTHOR_BYTES} bytes, or \
         {MAX_AUTHOR_GROUPS} groups"
    )]
    ShareFull,
    /// The game's [rules](crate::World::vet) refuse the request. Nothing was changed, and the same
    /// request would fail again.
    #[error("the game's rules do not allow this")]
    Vetoed,
    /// The group, the object or the continuous event is another peer's. Nothing was changed; ask its
    /// owner for a [grant](crate::World::grant).
    #[error("that is another peer's to change")]
    Forbidden,
    /// The object is part of a [trade](crate::World::trade) that has yet to end. Nothing was changed;
    /// try again shortly.
    #[error("the object is locked by a trade")]
    Locked,
    /// A [trade](crate::World::trade) has not come about, and both objects are as they were.
    #[error("the trade is off: the other player has not signed it in time, or could not")]
    CalledOff,
    /// A [trade](crate::Trade) is not between two players, or this peer is neither. Nothing was changed.
    #[error("a trade must be between this player and one other, over objects that exist")]
    BadTrade,
    /// A placed object is shown to all, so it cannot be in a private group. Nothing was changed.
    #[error("an object in a private group cannot be placed")]
    Unplaceable,
    /// The key is not that of the world's author. Nothing was sent; give every peer the setting `author`.
    #[error("the setting `author` does not name this key, whose id is {id}")]
    #[non_exhaustive]
    NotAuthor {
        /// The key's id.
        id: crate::Id,
    },
    /// No peer could run the module. Nothing was sent; build it with `palmier-module`.
    #[error("that is no module that can run: {reason}")]
    #[non_exhaustive]
    BadModule {
        /// Why not.
        reason: String,
    },
    /// A part of a zone's name is empty. Write it like `castle/cellar`.
    #[error("a zone's name must not begin or end with a slash, or have two in a row")]
    BadZone,
    /// An event names no zone and no area, and its entity is in no zone. Nothing was sent; give it
    /// one, or raise it [everywhere](crate::Raise::everywhere).
    #[error("the event has no zone and no area: give it one, or say that it is for `everywhere`")]
    NoScope,
    /// The continuous event has ended by that step, or never was. Nothing was changed; launch
    /// a new one.
    #[error("there is no such continuous event, or it has ended by that step")]
    NoSuchCourse,
    /// Some copies of the continuous event would run that step before they heard of the change.
    /// Nothing was changed; name a later step, or none.
    #[error("it is too late to change a step before step {earliest}")]
    #[non_exhaustive]
    TooLate {
        /// The first step that could still be changed when the request arrived.
        earliest: u64,
    },
    /// This needs the shared clock. Nothing was sent; wait for [`Event::Joined`](crate::Event::Joined).
    #[error("this peer has not joined the world yet")]
    NotJoined,
    /// The request got no answer in time. A write may or may not have happened; read to find out.
    #[error("{reason}")]
    #[non_exhaustive]
    Unavailable {
        /// What went wrong.
        reason: &'static str,
    },
    /// The program unsubscribed, left the zone or unshared the file before the request had ended.
    /// There is nothing to do.
    #[error("the program has undone the request before it had ended")]
    Cancelled,
    /// The call was made from a rule, a filter or a formula, which run in the middle of the peer's
    /// own work. Nothing was done. Note what is to be done, and do it after the next event.
    #[error("the world cannot be called from a rule, a filter or a formula")]
    InCallback,
    /// The request's [`Event::Done`](crate::Event::Done) was taken before it was awaited.
    #[error("the outcome of that request has been taken already")]
    Taken,
    /// This peer has stopped, for good. Start a new one.
    #[error("this peer has stopped")]
    Stopped,
}

impl Error {
    pub(crate) fn unreadable<T>(why: impl std::fmt::Display) -> Self {
        // It may quote another peer's text.
        let why = String::from_iter(why.to_string().escape_debug().take(MAX_NAME));
        Self::Unreadable {
            reason: format!("it cannot be read as `{}`: {why}", std::any::type_name::<T>()),
        }
    }

    pub(crate) fn check_data(data: &[u8]) -> Result<(), Self> {
        Self::check_size("the data", data.len(), MAX_DATA)
    }

    pub(crate) fn check_size(what: &'static str, size: usize, limit: usize) -> Result<(), Self> {
        if size <= limit { Ok(()) } else { Err(Self::TooLarge { what, size, limit }) }
    }

    pub(crate) fn check_number(
        what: &'static str,
        value: f64,
        least: f64,
        most: f64,
    ) -> Result<(), Self> {
        let within = (least..=most).contains(&value);
        if within { Ok(()) } else { Err(Self::OutOfRange { what, value, least, most }) }
    }

    pub(crate) fn check_name(name: &str) -> Result<(), Self> {
        match name.len() {
            1..=MAX_NAME => Ok(()),
            length => Err(Self::BadName { length }),
        }
    }
}
