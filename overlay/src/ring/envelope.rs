//! A routed message, and its author's signature.

use std::time::Duration;

use bytes::Bytes;
use palmier_proto::overlay::{self as wire, Content, content::Body, frame};
use prost::Message;

use crate::{Class, Id, MAX_ROUTED, Malformed, Parcel, PublicKey, SharedTime, link::Links};

/// Every hop comes nearer to the key, so only a ring without tables comes close to this.
pub(super) const MAX_HOPS: u32 = 128;
const PURPOSE: &str = "route";
/// What a message may have beside its payload.
const MAX_HEADER: usize = 1024;

/// A message that travels to the owner of a key.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Routed {
    /// Where it is going.
    pub key: Id,
    /// Who sent it.
    pub origin: Id,
    /// Whether it was [routed to a peer](crate::Overlay::route_to). Its sender can have such a
    /// message delivered anywhere, so it must never be taken as one for the owner of `key`.
    pub personal: bool,
    /// The hops that it has taken.
    pub hops: u32,
    /// Whether a hop went unacknowledged on its way, so that another peer may have got it too.
    pub rerouted: bool,
    /// If it is [traced](crate::Overlay::trace), the peers before this one by their own word,
    /// its origin first.
    pub path: Option<Vec<Id>>,
    /// Which protocol above the overlay it belongs to.
    pub protocol: u32,
    /// The message itself.
    pub payload: Bytes,
}

/// What becomes of a routed message that is passing through.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Forwarding {
    /// It goes on.
    Forward,
    /// This payload goes on in its place, as a message from this peer. One that exceeds
    /// [`MAX_ROUTED`] is dropped, and counted as unroutable.
    Replace(Bytes),
    /// It ends here.
    Stop,
}

/// Why a message was not routed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RouteError {
    /// The payload exceeds [`MAX_ROUTED`]. Split it, or send it straight with
    /// [`send_to`](crate::Overlay::send_to).
    #[error("the message has {0} bytes, and the limit is {MAX_ROUTED}")]
    TooLarge(usize),
    /// Too many routed messages await their acknowledgement. Try again shortly.
    #[error("too many routed messages are under way")]
    Busy,
}

/// A message of the ring's own protocols, for the owner of `key`.
pub(super) fn upkeep(key: Id, body: Body) -> Content {
    Content { key: Some(key.into()), upkeep: true, body: Some(body), ..Content::default() }
}

pub(crate) struct Envelope {
    pub(super) key: Id,
    pub(super) origin: Id,
    pub(super) content: Content,
    /// As it travels. This peer's own is empty until it leaves, by when the time is known.
    pub(super) wire: wire::Routed,
    /// The peer that passed it here.
    pub(super) from: Id,
}

impl Envelope {
    /// Every hop checks the signature, so a forgery ends at the first and is its sender's fault.
    pub(super) fn open(
        links: &mut Links,
        from: Id,
        wire: wire::Routed,
    ) -> Result<Box<Self>, Malformed> {
        if wire.content.len() > MAX_ROUTED + MAX_HEADER || wire.hops == 0 {
            return Err(Malformed("a routed message is too large, or has come no way"));
        }
        let content = Content::decode(wire.content.clone())?;
        if wire.path.len() > if content.traced { wire.hops.min(MAX_HOPS) as usize } else { 0 } {
            return Err(Malformed("a routed message has a longer path than it has come"));
        }
        let (key, author) = (Id::required(content.key)?, PublicKey::decode(&content.author)?);
        links.counters.upkeep_messages +=
            u64::from(!matches!(content.body, Some(Body::Payload(_))));
        links.verify(&author, PURPOSE, &[&wire.content], &wire.signature)?;
        Ok(Box::new(Self { key, origin: author.id(), content, wire, from }))
    }

    /// Sends it to its next hop, and signs it first if it is this peer's own.
    pub(super) fn send(&mut self, links: &mut Links, to: Id, ticket: u32) {
        if self.wire.content.is_empty() {
            self.content.author = links.me.key().encode();
            self.content.sent = links.clock.at(links.now).as_micros() / 1000;
            let content = self.content.encode_to_vec();
            self.wire.signature = links.sign(PURPOSE, &[&content]).to_vec().into();
            self.wire.content = content.into();
        }
        let hops = self.wire.hops.saturating_add(1);
        let mut next = wire::Routed { hops, ticket, ..self.wire.clone() };
        if self.content.traced && next.path.len() < MAX_HOPS as usize {
            next.path.push(links.me.id().into());
        }
        let class = if self.content.upkeep { Class::Upkeep } else { Class::Reliable };
        links.send(to, &Parcel::frame(frame::Body::Routed(next)), class);
    }

    pub(super) fn size(&self) -> usize {
        match &self.content.body {
            Some(Body::Payload(payload)) => payload.len(),
            body => body.as_ref().map_or(0, Body::encoded_len),
        }
    }

    pub(super) fn is_own(&self) -> bool {
        self.wire.hops == 0
    }

    /// When it was sent, if that can be held against the ring's clock. A joiner has no clock yet,
    /// or that of another ring, which may be far behind.
    pub(super) fn sent(&self) -> Option<SharedTime> {
        match (&self.content.body, self.content.sent) {
            (Some(Body::Join(join)), sent) if sent == 0 || join.member => None,
            (_, sent) => Some(SharedTime::ZERO + Duration::from_millis(sent)),
        }
    }

    pub(super) fn for_application(&self) -> Option<Routed> {
        let Some(Body::Payload(payload)) = &self.content.body else { return None };
        let path = || self.wire.path.iter().copied().map(Id::from).collect();
        Some(Routed {
            key: self.key,
            origin: self.origin,
            personal: self.content.personal,
            hops: self.wire.hops,
            rerouted: self.wire.rerouted,
            path: self.content.traced.then(path),
            protocol: self.content.protocol,
            payload: payload.clone(),
        })
    }
}
