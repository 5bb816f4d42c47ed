//! A routed message, and its author's signature.

use std::time::Duration;

use bytes::Bytes;
use palmier_proto::overlay::{self as wire, Content, content::Body};
use prost::Message;

use super::forwarding::MAX_HOPS;
use crate::{Contact, Id, MAX_ROUTED, Malformed, Overlay, PublicKey, Routed, Time};

const PURPOSE: &str = "route";
/// What a message may have beside its payload.
const MAX_HEADER: usize = 1024;

pub(crate) struct Envelope {
    pub(super) key: Id,
    pub(super) origin: Id,
    pub(crate) content: Content,
    /// As it travels. This peer's own is empty until it leaves, by when the time is known.
    pub(super) sealed: wire::Routed,
    /// The peer that passed it here.
    pub(super) from: Id,
}

impl Envelope {
    pub(super) fn size(&self) -> usize {
        match &self.content.body {
            Some(Body::Payload(payload)) => payload.len(),
            body => body.as_ref().map_or(0, Body::encoded_len),
        }
    }

    pub(super) fn is_own(&self) -> bool {
        self.sealed.hops == 0
    }

    pub(super) fn sent(&self) -> Time {
        Time::ZERO + Duration::from_millis(self.content.sent)
    }

    /// Whether its stamp can be held against the ring's clock. A joiner has no clock yet, or that
    /// of another ring, which may be far behind.
    pub(super) fn is_dated(&self) -> bool {
        let sent = self.content.sent;
        !matches!(&self.content.body, Some(Body::Join(join)) if sent == 0 || join.member)
    }

    /// Reads a contact in it, which must be its author's: nobody has another peer dialled.
    pub(super) fn author(&self, contact: &Bytes) -> Result<Contact, Malformed> {
        let own = Some(Contact::decode(contact)?).filter(|contact| contact.id() == self.origin);
        own.ok_or(Malformed("a routed message speaks for another peer"))
    }

    pub(super) fn for_application(&self) -> Option<Routed> {
        let Some(Body::Payload(payload)) = &self.content.body else { return None };
        let path = || self.sealed.path.iter().copied().map(Id::from).collect();
        Some(Routed {
            key: self.key,
            origin: self.origin,
            personal: self.content.personal,
            hops: self.sealed.hops,
            rerouted: self.sealed.rerouted,
            path: self.content.traced.then(path),
            protocol: self.content.protocol,
            payload: payload.clone(),
        })
    }
}

impl Overlay {
    /// A new upkeep message from this peer.
    pub(crate) fn envelope(&mut self, key: Id, body: Body) -> Box<Envelope> {
        let serial = self.ring.forwarding.next_serial();
        let content = Content { key: Some(key.into()), serial, upkeep: true, ..Content::default() };
        let (content, me) = (Content { body: Some(body), ..content }, self.id());
        Box::new(Envelope { key, origin: me, content, sealed: Default::default(), from: me })
    }

    /// The frame that takes a message to its next hop.
    pub(super) fn seal(&self, envelope: &mut Envelope) -> wire::Routed {
        if envelope.sealed.content.is_empty() {
            envelope.content.author = self.key().encode();
            envelope.content.sent = self.clock().as_micros() / 1000;
            let content = envelope.content.encode_to_vec();
            envelope.sealed.signature = self.sign(PURPOSE, &[&content]).to_vec().into();
            envelope.sealed.content = content.into();
        }
        let mut next = envelope.sealed.clone();
        next.hops = next.hops.saturating_add(1);
        if envelope.content.traced && next.path.len() < MAX_HOPS as usize {
            next.path.push(self.id().into());
        }
        next
    }

    /// Every hop checks the signature, so a forgery ends at the first and is its sender's fault.
    pub(super) fn unseal(
        &mut self,
        from: Id,
        sealed: wire::Routed,
    ) -> Result<Box<Envelope>, Malformed> {
        if sealed.content.len() > MAX_ROUTED + MAX_HEADER || sealed.hops == 0 {
            return Err(Malformed("a routed message is too large, or has come no way"));
        }
        let content = Content::decode(sealed.content.clone())?;
        if sealed.path.len() > if content.traced { sealed.hops.min(MAX_HOPS) as usize } else { 0 } {
            return Err(Malformed("a routed message has a longer path than it has come"));
        }
        let (key, author) = (Id::required(content.key)?, PublicKey::decode(&content.author)?);
        self.links.counters.upkeep_messages +=
            u64::from(!matches!(content.body, Some(Body::Payload(_))));
        self.verify(&author, PURPOSE, &[&sealed.content], &sealed.signature)?;
        Ok(Box::new(Envelope { key, origin: author.id(), content, sealed, from }))
    }
}
