//! What a peer is asked.

use std::sync::Arc;

use bytes::Bytes;
use palmier_overlay::Id;

use crate::Entity;

/// Whom a [question](crate::World::ask) is for. Calls take an [`Entity`] or a peer's [`Id`] for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Addressee {
    /// Whichever peer owns this entity.
    Entity(Entity),
    /// This peer.
    Peer(Id),
}

impl From<Entity> for Addressee {
    fn from(entity: Entity) -> Self {
        Self::Entity(entity)
    }
}

impl From<Id> for Addressee {
    fn from(peer: Id) -> Self {
        Self::Peer(peer)
    }
}

/// Something that this peer's game is to [answer](crate::World::answer) or
/// [refuse](crate::World::refuse).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// The entity that is asked, unless it is the peer itself.
    pub entity: Option<Entity>,
    /// The peer that asks.
    pub from: Id,
    /// The name of its question, whose [`read`](crate::Question::read) gives its data. It is empty
    /// in a [request for the entity](crate::World::request).
    pub question: Arc<str>,
    /// Its data, as MessagePack.
    pub data: Bytes,
    /// The asker's session, and the request's number in that.
    pub(crate) number: (u64, u64),
}
