//! What the game is told. Each is a Bevy message, and those that derive `EntityEvent` also trigger
//! observers.

use std::sync::Arc;

use bevy_app::App;
use bevy_ecs::prelude::*;
use palmier::{Bytes, FileHash, Id, Listener, Object, Occurrence, Outcome, Request, Ticket};

/// How the peer stands with the world.
#[derive(Message, Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Connection {
    /// It is in the world.
    Joined,
    /// A bootstrap address does not work yet, for this reason. The peer keeps trying.
    Waiting(String),
    /// It has lost all others, and plays on.
    Offline,
    /// It has found one again.
    Online,
    /// The world refuses it, for this reason. `Stopped` follows.
    Refused(String),
    /// It has left without handing everything over. `Stopped` follows.
    Unsaved {
        /// Its own writes that were not confirmed.
        writes: usize,
        /// The groups of objects that nobody has taken from it.
        groups: usize,
        /// Whether the world has simply ended with it.
        last: bool,
    },
    /// It has stopped, and the [`Peer`](crate::Peer) resource is gone.
    Stopped,
}

/// A request has ended.
#[derive(Message, Debug, Clone, PartialEq)]
pub struct Done {
    /// What the request returned.
    pub ticket: Ticket,
    /// How it ended.
    pub result: Result<Outcome, palmier::Error>,
    /// The entities that the outcome has spawned, found or listed, as far as the ECS has them.
    pub entities: Vec<Entity>,
}

/// Another peer has published to a group that this one is in.
#[derive(Message, Debug, Clone, PartialEq)]
pub struct Published {
    /// The group.
    pub group: Arc<str>,
    /// The publisher.
    pub from: Id,
    /// The message.
    pub data: Bytes,
}

/// Reliable messages to a group are missing at this point, and beyond repair.
#[derive(Message, Debug, Clone, PartialEq)]
pub struct Gap {
    /// The group.
    pub group: Arc<str>,
    /// Their publisher.
    pub from: Id,
}

/// A peer has sent this one a message.
#[derive(Message, Debug, Clone, PartialEq)]
pub struct Direct {
    /// The sender.
    pub from: Id,
    /// The message.
    pub data: Bytes,
}

/// A message has come for one of this peer's entities.
#[derive(Message, EntityEvent, Debug, Clone, PartialEq)]
pub struct Told {
    /// The entity.
    pub entity: Entity,
    /// The sender.
    pub from: Id,
    /// The message.
    pub data: Bytes,
}

/// A reliable message of this peer's is given up.
#[derive(Message, Debug, Clone, PartialEq)]
pub struct Undelivered {
    /// The peer that was last tried, or the key of the group.
    pub to: Id,
    /// The entity that it was told to, if the ECS still has that.
    pub entity: Option<Entity>,
    /// The [`SharedId`](crate::SharedId) of that entity, also if it has left the view.
    pub shared_id: Option<palmier::Entity>,
    /// The group that it was published to.
    pub group: Option<Arc<str>>,
    /// The message.
    pub data: Bytes,
    /// Whether it is certain that no game has got it.
    pub refused: bool,
}

/// This peer or one of its entities is [asked](palmier::World::ask) something.
#[derive(Message, Debug, Clone, PartialEq)]
pub struct Asked {
    /// The entity, unless it is the peer that is asked.
    pub entity: Option<Entity>,
    /// What to [answer](palmier::World::answer) or [refuse](palmier::World::refuse).
    pub request: Request,
}

/// An event has come for one of this peer's [listeners](palmier::World::listen).
#[derive(Message, EntityEvent, Debug, Clone, PartialEq)]
pub struct Heard {
    /// The entity that listens.
    pub entity: Entity,
    /// The listener.
    pub listener: Listener,
    /// The event, whose data its [`Topic`](palmier::Topic) reads.
    pub occurrence: Arc<Occurrence>,
}

/// An entity has become this peer's. It is [`Replicated`](crate::Replicated) from now on.
#[derive(Message, EntityEvent, Debug, Clone, PartialEq)]
pub struct Adopted {
    /// The entity.
    pub entity: Entity,
    /// The peer that handed it over, if one did.
    pub from: Option<Id>,
}

/// An entity is no longer this peer's: it was handed over, has migrated or lies dormant. It is
/// [`Remote`](crate::Remote) from now on, and is despawned next unless it is in view.
#[derive(Message, EntityEvent, Debug, Clone, PartialEq)]
pub struct Yielded {
    /// The entity.
    pub entity: Entity,
}

/// A peer wants one of this peer's entities. To agree, [hand it over](palmier::World::hand_over).
#[derive(Message, EntityEvent, Debug, Clone, PartialEq)]
pub struct Requested {
    /// The entity.
    pub entity: Entity,
    /// Who asks, and what to [refuse](palmier::World::refuse).
    pub request: Request,
}

/// One of this peer's entities has lost its `ChildOf`, because the parent is gone. It stays where
/// it was.
#[derive(Message, EntityEvent, Debug, Clone, PartialEq)]
pub struct Detached {
    /// The entity.
    pub entity: Entity,
}

/// An object of a group that this peer is in has changed, or is new to this peer.
#[derive(Message, Debug, Clone, PartialEq)]
pub struct ObjectChanged {
    /// The group.
    pub group: Arc<str>,
    /// The object as it is now.
    pub object: Object,
}

/// A confirmed write of this peer's has lost to one from the other side of a partition.
#[derive(Message, Debug, Clone, PartialEq)]
pub struct Conflict {
    /// The group.
    pub group: Arc<str>,
    /// The object as the winner left it.
    pub object: Object,
    /// The value that lost, or `None` for a delete.
    pub lost: Option<Bytes>,
    /// Whether `lost` is missing, because the merged group had no room for it.
    pub truncated: bool,
}

/// More of a file has been fetched.
#[derive(Message, Debug, Clone, PartialEq)]
pub struct FileProgress {
    /// Which file.
    pub hash: FileHash,
    /// The bytes that are here and checked.
    pub done: u64,
    /// Its size.
    pub size: u64,
}

/// Any event that has no message of its own, or whose entity the ECS does not have.
#[derive(Message, Debug, Clone, PartialEq)]
pub struct OtherEvent(pub palmier::Event);

/// The plug-in could not do something for the game. It also logs that as a warning.
#[derive(Message, Debug, Clone, PartialEq)]
pub struct Failed {
    /// The entity that it was about.
    pub entity: Option<Entity>,
    /// Why not.
    pub error: ReplicationError,
}

/// Why the plug-in could not do something.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ReplicationError {
    /// The peer has refused a call, or cannot read a state.
    #[error(transparent)]
    Peer(#[from] palmier::Error),
    /// A persistent entity cannot be saved. The peer keeps trying.
    #[error("the entity cannot be saved: {0}")]
    Unsaved(palmier::Error),
    /// The app has not registered this protocol.
    #[error("the protocol {0:?} is not registered: call `add_protocol` or `replicate_as_state`")]
    UnknownProtocol(String),
    /// The entity lacks this component, which is the whole state of its protocol.
    #[error("the entity needs the component `{0}`, which is its state")]
    MissingState(&'static str),
    /// A component cannot be written as its field, or read from it.
    #[error("the field {name:?}: {reason}")]
    Field {
        /// The name under which the component is registered.
        name: String,
        /// What does not fit.
        reason: String,
    },
}

pub(crate) fn register(app: &mut App) {
    app.add_message::<Connection>()
        .add_message::<Done>()
        .add_message::<Published>()
        .add_message::<Gap>()
        .add_message::<Direct>()
        .add_message::<Told>()
        .add_message::<Undelivered>()
        .add_message::<Asked>()
        .add_message::<Heard>()
        .add_message::<Adopted>()
        .add_message::<Yielded>()
        .add_message::<Requested>()
        .add_message::<Detached>()
        .add_message::<ObjectChanged>()
        .add_message::<Conflict>()
        .add_message::<FileProgress>()
        .add_message::<OtherEvent>()
        .add_message::<Failed>();
}

pub(crate) fn write(world: &mut World, message: impl Message) {
    world.write_message(message);
}

/// Tells both readers and observers.
pub(crate) fn announce<E>(world: &mut World, event: E)
where
    E: Message + Clone + for<'a> Event<Trigger<'a>: Default>,
{
    world.write_message(event.clone());
    world.trigger(event);
}

pub(crate) fn fail(
    world: &mut World,
    entity: impl Into<Option<Entity>>,
    error: impl Into<ReplicationError>,
) {
    let (entity, error) = (entity.into(), error.into());
    tracing::warn!(?entity, "{error}");
    world.write_message(Failed { entity, error });
}
