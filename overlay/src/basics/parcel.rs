//! Frames, encoded once however many links they go to.

use bytes::Bytes;
use palmier_proto::overlay::{Frame, Part, frame::Body};
use prost::{Message, encoding, length_delimiter_len};

/// The largest payload of a routed message.
pub const MAX_ROUTED: usize = 192 * 1024;
/// The largest packet that a driver carries.
pub const MAX_PACKET: usize = 256 * 1024;
/// The largest packet on the multicast lane.
pub const MAX_MULTICAST: usize = 1200;
/// The largest direct message. One that exceeds a packet is split, and goes reliably.
pub const MAX_DIRECT: usize = 40 * 1024 * 1024;

/// The field numbers of `Frame.direct` and `Frame.protocol`.
const DIRECT_FIELD: u32 = 1;
const PROTOCOL_FIELD: u32 = 15;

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
        Self::direct(protocol, message.encoded_len(), |frame| _ = message.encode(frame))
    }

    /// Takes a message of the given protocol that is encoded already.
    pub fn encoded(protocol: u32, message: &[u8]) -> Self {
        Self::direct(protocol, message.len(), |frame| frame.extend_from_slice(message))
    }

    /// The same bytes as a `Frame` around a payload of this size, without the copy in between.
    fn direct(protocol: u32, size: usize, write: impl FnOnce(&mut Vec<u8>)) -> Self {
        let mut length = encoding::key_len(DIRECT_FIELD) + length_delimiter_len(size) + size;
        if protocol != 0 {
            length += encoding::uint32::encoded_len(PROTOCOL_FIELD, &protocol);
        }
        let mut frame = Vec::with_capacity(length_delimiter_len(length) + length);
        encoding::encode_varint(length as u64, &mut frame);
        encoding::encode_key(DIRECT_FIELD, encoding::WireType::LengthDelimited, &mut frame);
        encoding::encode_varint(size as u64, &mut frame);
        write(&mut frame);
        if protocol != 0 {
            encoding::uint32::encode(PROTOCOL_FIELD, &protocol, &mut frame);
        }
        Self(frame.into())
    }

    /// The bytes that it takes in a packet.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn frame(body: Body) -> Self {
        Self::dated(Some(body), 0)
    }

    pub(crate) fn dated(body: Option<Body>, clock: u64) -> Self {
        Self(Frame { protocol: 0, clock, body }.encode_length_delimited_to_vec().into())
    }

    pub(crate) fn parts(&self, size: usize) -> impl Iterator<Item = Self> {
        (0..self.size()).step_by(size).map(move |start| {
            let end = self.size().min(start + size);
            let part = Part { data: self.0.slice(start..end), last: end == self.size() };
            Self::frame(Body::Part(part))
        })
    }
}
