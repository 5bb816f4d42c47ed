//! What a world tells the game.

use std::sync::Arc;

use bytes::Bytes;
use palmier_overlay::{Id, SharedTime};

use crate::{Course, Entity, Error, FileHash, Listener, Occurrence, Request, Seen, ZoneMember};

/// Names a request. Each ends in exactly one [`Event::Done`], with an [`Outcome`] or an [`Error`],
/// unless it is [awaited](crate::World::outcome).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub(crate) u64);

impl Ticket {
    /// That of a request whose end nobody hears of.
    pub(crate) const NONE: Self = Self(u64::MAX);

    /// The number that it goes by, for a program in another language.
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// Undoes [`Ticket::to_bits`].
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}

/// A named value in a group.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Object {
    /// Its name within the group.
    pub name: String,
    /// Its value, or `None` once it is deleted.
    pub value: Option<Bytes>,
    /// It rises with every write and delete, and is 0 once a delete is forgotten.
    pub version: u64,
    /// Whether it is known only from a branch, so that it may be old or may yet be overruled.
    pub provisional: bool,
    /// The peer that has signed its last write. An expiry has none, and nor has what was imported
    /// without a signature.
    pub author: Option<Id>,
    /// Whether it is [its author's own](crate::Transaction::owned).
    pub owned: bool,
}

/// What came of a request.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Outcome {
    /// Whatever is published to the group from now on reaches this peer.
    Subscribed,
    /// The entity is listed in its zone.
    InZone,
    /// The message has reached the owner of its key.
    #[non_exhaustive]
    Routed {
        /// The peer that took it.
        owner: Id,
        /// The overlay hops on the way there.
        hops: u32,
    },
    /// A trace has reached the owner of its key.
    #[non_exhaustive]
    Traced {
        /// The peers that it passed by their own word, from this one to the owner.
        path: Vec<Id>,
    },
    /// An object was read.
    #[non_exhaustive]
    Read {
        /// Its value, or `None` if it is absent.
        value: Option<Bytes>,
        /// Its version, or 0 if it was never written or its delete is forgotten.
        version: u64,
        /// Whether it was read on a branch, so that it may be old, even if it is absent.
        provisional: bool,
        /// The peer that has [signed](Object::author) its last write.
        author: Option<Id>,
        /// Lets a checker tell trunks apart. It is no part of the API.
        #[doc(hidden)]
        trunk: u64,
    },
    /// The object's replicas hold the write, and so does a disk if a keeper is in reach.
    #[non_exhaustive]
    Written {
        /// The object's new version.
        version: u64,
        /// Whether it was made on a branch, so that it may yet end in an [`Event::Conflict`].
        provisional: bool,
        /// Lets a checker tell trunks apart. It is no part of the API.
        #[doc(hidden)]
        trunk: u64,
    },
    /// All writes of a [transaction](crate::World::transaction) are confirmed, as in [`Outcome::Written`].
    #[non_exhaustive]
    Committed {
        /// The objects' new versions, in the order of the writes.
        versions: Vec<u64>,
        /// Whether it was made on a branch.
        provisional: bool,
    },
    /// One page of a group's objects was [listed](crate::World::list).
    #[non_exhaustive]
    Listed {
        /// Those that are not deleted, in the order of their names.
        objects: Vec<Object>,
        /// Whether more follow the last of them.
        more: bool,
        /// Whether they were read on a branch.
        provisional: bool,
    },
    /// The world has the entity of a [key](crate::Spawn::once), or has had it.
    #[non_exhaustive]
    Spawned {
        /// The entity, whose id is the same on every peer.
        entity: Entity,
        /// Whether this request has spawned it, so that it is this peer's to move.
        new: bool,
        /// Whether that is only a branch's word.
        provisional: bool,
    },
    /// A search by name has ended.
    #[non_exhaustive]
    Found {
        /// The entity as its owner had it a moment ago, [coarsely](Seen::is_coarse), if there is one.
        seen: Option<Box<Seen>>,
    },
    /// The other peer owns the entity.
    HandedOver,
    /// Of [`World::trade`](crate::World::trade): it is final, and this player's object has its new value.
    Traded,
    /// Of a call with the author's key, such as [`World::publish_module`](crate::World::publish_module):
    /// other peers have it, if there are any, and pass it on.
    Decreed,
    /// This peer owns the entity that it has [requested](crate::World::request).
    Granted,
    /// A [question](crate::World::ask) is answered.
    #[non_exhaustive]
    Answered {
        /// The answer as MessagePack, which [`Question::answer`](crate::Question::answer) reads.
        data: Bytes,
        /// Whether a persistent entity has saved it only on a branch, so that a merge may undo it.
        provisional: bool,
    },
    /// Other peers can [fetch](crate::World::fetch) a file from this one.
    #[non_exhaustive]
    Shared {
        /// What they ask for.
        hash: FileHash,
        /// Its size in bytes.
        size: u64,
    },
    /// A file is whole and checked, and this peer shares it.
    #[non_exhaustive]
    Fetched {
        /// Which file.
        hash: FileHash,
        /// Its content, unless it was fetched to a path.
        data: Option<Bytes>,
    },
    /// A zone's members have answered.
    #[non_exhaustive]
    ZoneMembers {
        /// In the order of their zones and names.
        members: Vec<ZoneMember>,
    },
    /// A continuous event is stored, and would outlive this peer.
    Launched,
    /// A continuous event is amended or ended.
    #[non_exhaustive]
    Amended {
        /// The first step with the new parameters, or the first that is not run.
        step: u64,
    },
}

/// Something that has happened in the world.
#[derive(Debug, Clone, PartialEq)]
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
    /// This peer has lost all others. It plays on, and keeps looking for them.
    Offline,
    /// It has found one again. This follows [`Event::Offline`], and the two take turns.
    Online,
    /// Every bootstrap address refuses this peer, or another running peer has its identity.
    /// [`Event::Stopped`] follows.
    #[non_exhaustive]
    Refused {
        /// What differs, with both values.
        reason: String,
    },
    /// This peer has left without handing everything over. [`Event::Stopped`] follows.
    #[non_exhaustive]
    Unsaved {
        /// Its own writes that were not confirmed, which may or may not have happened.
        writes: usize,
        /// The groups of objects that no other peer and no data folder has taken from it.
        groups: usize,
        /// Whether the world has simply ended with it: the others had left, and none had a folder.
        last: bool,
    },
    /// This peer has stopped. No event follows.
    Stopped,
    /// The world's author has added, replaced or withdrawn a [module](crate::World::publish_module).
    #[non_exhaustive]
    Module {
        /// Its name.
        name: String,
        /// Whether this peer runs one of that name from now on.
        running: bool,
    },
    /// A request has ended.
    #[non_exhaustive]
    Done {
        /// What the request returned.
        ticket: Ticket,
        /// How it ended.
        result: Result<Outcome, Error>,
    },
    /// An entity has come into an observer's view.
    #[non_exhaustive]
    Entered {
        /// This peer's observer.
        observer: Entity,
        /// The entity as it was last reported.
        seen: Box<Seen>,
    },
    /// There is news of a visible entity's motion. None comes while it moves as predicted, so ask
    /// [`World::visible`](crate::World::visible) where to draw it.
    #[non_exhaustive]
    Moved {
        /// This peer's observer.
        observer: Entity,
        /// The entity as it was last reported.
        seen: Box<Seen>,
    },
    /// A visible entity's state, size or attributes have changed, or its state has become known or
    /// unknown.
    #[non_exhaustive]
    Changed {
        /// This peer's observer.
        observer: Entity,
        /// The entity as it was last reported.
        seen: Box<Seen>,
    },
    /// An entity is no longer in an observer's view.
    #[non_exhaustive]
    Left {
        /// This peer's observer.
        observer: Entity,
        /// The entity as it was last reported.
        seen: Box<Seen>,
    },
    /// An event has come for one of this peer's listeners.
    #[non_exhaustive]
    Heard {
        /// The listener.
        listener: Listener,
        /// Its entity.
        entity: Entity,
        /// The event, whose data its [`Topic`](crate::Topic) reads.
        occurrence: Arc<Occurrence>,
    },
    /// An event that this peer has raised is given up, and may not have reached its listeners.
    #[non_exhaustive]
    Unheard {
        /// The event.
        occurrence: Arc<Occurrence>,
    },
    /// This peer was out of touch with others for longer than events are held. It may have missed
    /// theirs, and they may have missed its own.
    #[non_exhaustive]
    Missed {
        /// From about when, on the [shared clock](crate::World::clock).
        since: SharedTime,
    },
    /// A continuous event cannot be run here, since its formula is missing or has other types. If
    /// that is [added](crate::World::add_formula), it catches up.
    #[non_exhaustive]
    UnknownFormula {
        /// The event.
        course: Course,
        /// The name of its formula.
        formula: String,
        /// The peer that launched it.
        from: Id,
    },
    /// A message has come for one of this peer's entities.
    #[non_exhaustive]
    Told {
        /// The entity.
        entity: Entity,
        /// The sender.
        from: Id,
        /// The message.
        data: Bytes,
    },
    /// This peer or one of its entities is [asked](crate::World::ask) something.
    #[non_exhaustive]
    Asked {
        /// What to [answer](crate::World::answer) or [refuse](crate::World::refuse).
        request: Box<Request>,
    },
    /// A peer [requests](crate::World::request) one of this peer's entities. To agree,
    /// [hand it over](crate::World::hand_over).
    #[non_exhaustive]
    Requested {
        /// The entity.
        entity: Entity,
        /// Who asks, and what to [refuse](crate::World::refuse).
        request: Box<Request>,
    },
    /// This peer owns an entity that was another's, and its game should move it from now on.
    #[non_exhaustive]
    Adopted {
        /// The entity as it is now.
        seen: Box<Seen>,
        /// The peer that handed it over. `None` for a persistent entity whose owner is gone.
        from: Option<Id>,
    },
    /// A persistent entity is no longer this peer's: it has [migrated](crate::Spawn::migrating) or
    /// fallen dormant, or this peer was taken for dead.
    #[non_exhaustive]
    Yielded {
        /// The entity.
        entity: Entity,
    },
    /// One of this peer's entities is no longer [attached](crate::World::attach), because its parent
    /// is gone. It stays where it was.
    #[non_exhaustive]
    Detached {
        /// The entity.
        entity: Entity,
    },
    /// One of this peer's persistent entities cannot be saved. The peer keeps trying, and says so
    /// again only after it has succeeded.
    #[non_exhaustive]
    SaveFailed {
        /// The entity.
        entity: Entity,
        /// Why not.
        error: Error,
    },
    /// More of a file has been fetched. It comes up to four times a second.
    #[non_exhaustive]
    Progress {
        /// Which file.
        hash: FileHash,
        /// The bytes that are here and checked.
        done: u64,
        /// Its size.
        size: u64,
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
    /// A reliable message of [`send`](crate::World::send), [`tell`](crate::World::tell) or
    /// [`publish`](crate::World::publish) is given up. Each comes back in an event of its own.
    #[non_exhaustive]
    Undelivered {
        /// The peer that was last tried, or the key of the group.
        to: Id,
        /// The entity that it was told to.
        entity: Option<Entity>,
        /// The group that it was published to.
        group: Option<Arc<str>>,
        /// The message.
        data: Bytes,
        /// Whether it is certain that no game has got it. If not, it may have arrived.
        refused: bool,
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
    /// It comes again, after a restart too, until the game has taken it from the peer.
    #[non_exhaustive]
    Conflict {
        /// The group.
        group: Arc<str>,
        /// The object as the winner left it.
        object: Object,
        /// The value that lost, or `None` for a delete.
        lost: Option<Bytes>,
        /// Whether `lost` is missing, because the merged group had no room for it.
        truncated: bool,
    },
}
