//! Frames, encoded once however many links they go to.

use bytes::Bytes;
use palmier_proto::overlay::{Frame, frame::Body};
use prost::Message;

/// The largest payload of a routed message.
pub const MAX_ROUTED: usize = 192 * 1024;
/// The largest packet that a driver carries.
pub const MAX_PACKET: usize = 256 * 1024;
/// The largest packet on the multicast lane.
pub const MAX_MULTICAST: usize = 1200;
/// The largest direct message. One that exceeds a packet is split, and goes reliably.
pub const MAX_DIRECT: usize = 40 * 1024 * 1024;

/// How a message travels, and what goes first when a link cannot carry everything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Class {
    /// Keeps the ring or a tree working. In order, ahead of all else.
    Upkeep,
    /// In order. It is lost only if the link is.
    Reliable,
    /// Sent at most once, as a datagram where there are any, and dropped rather than sent stale.
    Ordinary {
        /// Unless it is 0, a newer message with this slot replaces one that still waits.
        slot: u64,
    },
}

/// An encoded direct message. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Parcel(pub(crate) Bytes);

impl Parcel {
    /// Encodes a message of the given protocol.
    pub fn new(protocol: u32, message: &impl Message) -> Self {
        Self::direct(protocol, message.encode_to_vec())
    }

    /// Takes a message of the given protocol that is encoded already.
    pub fn encoded(protocol: u32, message: &[u8]) -> Self {
        Self::direct(protocol, message.to_vec())
    }

    /// The bytes that it takes in a packet.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn frame(body: Body) -> Self {
        Self::with_clock(Some(body), 0)
    }

    pub(crate) fn with_clock(body: Option<Body>, clock: u64) -> Self {
        Self(Frame { protocol: 0, clock, body }.encode_length_delimited_to_vec().into())
    }

    fn direct(protocol: u32, payload: Vec<u8>) -> Self {
        let frame = Frame { protocol, clock: 0, body: Some(Body::Direct(payload.into())) };
        Self(frame.encode_length_delimited_to_vec().into())
    }
}
