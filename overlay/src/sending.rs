//! Direct and routed messages, as the layer above sends them.

use std::time::Duration;

use palmier_proto::overlay::{Frame, content, frame::Body};
use prost::Message;

use crate::{Class, Contact, Id, MAX_ROUTED, Overlay, Parcel, dispatch::Upcall};

/// How a routed message travels.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    ToOwner,
    Traced,
    ToPeer,
}

/// Why a message was not routed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RouteError {
    /// The payload exceeds [`MAX_ROUTED`]. Split it, or send it straight with [`Overlay::send_to`].
    #[error("the message has {0} bytes, and the limit is {MAX_ROUTED}")]
    TooLarge(usize),
    /// Too many routed messages await their acknowledgement. Try again shortly.
    #[error("too many routed messages are under way")]
    Busy,
}

impl Overlay {
    /// Opens a link unless there is one. It closes after 8 s without use, unless one side lists the
    /// other among its [neighbours](crate::Application::neighbours).
    pub fn connect(&mut self, peer: &Contact) {
        self.links.connect(peer);
    }

    /// Checks that a peer is alive, unless it was heard within `patience`. If it is not,
    /// [`Suspected`](crate::Notice::Suspected) and [`Lost`](crate::Notice::Lost) follow.
    pub fn probe(&mut self, peer: Id, patience: Duration) {
        self.links.probe(peer, patience);
    }

    /// Sends a direct message to this peer itself, or on a link that is open or being opened.
    /// Returns false if there is no such link, or the parcel exceeds
    /// [`MAX_DIRECT`](crate::MAX_DIRECT).
    pub fn send(&mut self, to: Id, parcel: &Parcel, class: Class) -> bool {
        if to != self.id() {
            return self.links.send(to, parcel, class);
        }
        let frame = Frame::decode_length_delimited(parcel.0.clone());
        if let Ok(Frame { protocol, body: Some(Body::Direct(payload)), .. }) = frame {
            self.upcalls.push_back(Upcall::Direct(protocol, payload));
        }
        true
    }

    /// Sends a direct message, and dials first if need be.
    pub fn send_to(&mut self, to: &Contact, parcel: &Parcel, class: Class) {
        self.connect(to);
        self.send(to.id(), parcel, class);
    }

    /// Routes a message to the owner of `key`, acknowledged hop by hop. Upkeep goes ahead of
    /// other traffic; the other two classes travel alike. Before this peer has joined, the message
    /// waits up to 20 s. Nothing tells the sender whether it has arrived.
    pub fn route(
        &mut self,
        key: Id,
        protocol: u32,
        message: &impl Message,
        class: Class,
    ) -> Result<(), RouteError> {
        self.launch((key, Way::ToOwner), protocol, message, class)
    }

    /// Routes a message like [`Overlay::route`], and has it note its [path](crate::Routed::path).
    pub fn trace(
        &mut self,
        key: Id,
        protocol: u32,
        message: &impl Message,
        class: Class,
    ) -> Result<(), RouteError> {
        self.launch((key, Way::Traced), protocol, message, class)
    }

    /// Routes a message to a peer, whether member or guest. If that peer is gone, a member near its
    /// id gets the message, and can tell by the key.
    pub fn route_to(
        &mut self,
        peer: Id,
        protocol: u32,
        message: &impl Message,
        class: Class,
    ) -> Result<(), RouteError> {
        self.launch((peer, Way::ToPeer), protocol, message, class)
    }

    fn launch(
        &mut self,
        (key, way): (Id, Way),
        protocol: u32,
        message: &impl Message,
        class: Class,
    ) -> Result<(), RouteError> {
        let size = message.encoded_len();
        if size > MAX_ROUTED {
            return Err(RouteError::TooLarge(size));
        }
        if class != Class::Upkeep && self.ring.forwarding.is_crowded() {
            return Err(RouteError::Busy);
        }
        let mut envelope =
            self.envelope(key, content::Body::Payload(message.encode_to_vec().into()));
        let content = &mut envelope.content;
        (content.protocol, content.upkeep) = (protocol, class == Class::Upkeep);
        (content.personal, content.traced) = (way == Way::ToPeer, way == Way::Traced);
        self.forward(envelope);
        Ok(())
    }
}
