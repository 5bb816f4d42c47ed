//! Decoding under a cap on memory.
//!
//! An empty message takes two bytes on the wire and may take hundreds in a list, so the size of a
//! frame does not bound what prost allocates for it. Large input is therefore walked first, by the
//! schema, to add that up.
//!
//! Every message has a `decode` of its own that does so. It hides the one of [`prost::Message`], so
//! that no caller can forget the cap. Generic code calls [`decode`].

use bytes::{Buf, Bytes};
use prost::{
    Message,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};

use crate::overlay::Frame;

/// The most memory for the lists of one message. Its texts take no more than they do on the wire.
pub const MAX_DECODED: usize = 256 * 1024 * 1024;

/// A `Vec` starts with room for this many items, and then doubles.
const FIRST_CAPACITY: usize = 4;
/// No message's struct is larger, or the crate does not compile.
const MAX_STRUCT: usize = 2048;
/// Up to here, input stays under the cap even if every two bytes start a list of such structs.
const HARMLESS: usize = 2 * MAX_DECODED / (FIRST_CAPACITY * MAX_STRUCT);
/// The deepest nesting that prost reads.
const MAX_DEPTH: usize = 100;

/// Why bytes were not decoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("it is not valid protobuf")]
    Invalid,
    #[error("it would take over {MAX_DECODED} bytes of memory")]
    TooLarge,
}

impl From<prost::DecodeError> for DecodeError {
    fn from(_: prost::DecodeError) -> Self {
        Self::Invalid
    }
}

/// A message of this crate.
pub trait Layout: Message + Default {
    /// What the field with this number takes in memory.
    fn field(number: u32) -> Field;
}

/// What a field takes in memory.
#[derive(Clone, Copy)]
pub enum Field {
    /// No more than on the wire.
    Plain,
    /// A list of numbers, of which each takes at least this many bytes on the wire.
    Numbers(usize),
    /// A list of strings or of bytes.
    Texts,
    /// A message, or a list of them.
    Message { size: usize, list: bool, fields: fn(u32) -> Field },
}

impl Field {
    fn message<M: Layout>(list: bool) -> Self {
        Self::Message { size: size_of::<M>(), list, fields: M::field }
    }
}

/// Decodes a message, unless that would take over [`MAX_DECODED`] bytes.
pub fn decode<M: Layout>(bytes: impl Buf + AsRef<[u8]>) -> Result<M, DecodeError> {
    if bytes.remaining() > HARMLESS {
        Budget(MAX_DECODED).walk(bytes.as_ref(), M::field, 0)?;
    }
    Ok(M::decode(bytes)?)
}

impl Frame {
    /// Takes the first frame of a packet, under the same cap.
    pub fn decode_length_delimited(packet: impl Buf + AsRef<[u8]>) -> Result<Self, DecodeError> {
        if packet.remaining() > HARMLESS {
            Budget(MAX_DECODED).walk(delimited(&mut packet.as_ref())?, Self::field, 0)?;
        }
        Ok(Message::decode_length_delimited(packet)?)
    }
}

/// The bytes of memory that are left.
struct Budget(usize);

impl Budget {
    fn walk(
        &mut self,
        mut bytes: &[u8],
        fields: fn(u32) -> Field,
        depth: usize,
    ) -> Result<(), DecodeError> {
        if depth > MAX_DEPTH {
            return Err(DecodeError::Invalid);
        }
        // A list that comes in several runs is charged as several lists.
        let (mut previous, mut index) = (0, 0);
        while !bytes.is_empty() {
            let (number, wire_type) = decode_key(&mut bytes)?;
            (previous, index) = (number, if number == previous { index + 1 } else { 0 });
            let content = match wire_type {
                WireType::LengthDelimited => delimited(&mut bytes)?,
                _ => skip_field(wire_type, number, &mut bytes, DecodeContext::default())
                    .map(|()| &[][..])?,
            };
            match fields(number) {
                Field::Plain => {}
                Field::Numbers(width) => {
                    self.spend(growth(index) + 2 * (content.len() / width), size_of::<u64>())?;
                }
                Field::Texts => self.spend(growth(index), size_of::<Bytes>())?,
                Field::Message { size, list, fields } => {
                    // A single one may be boxed.
                    self.spend(if list { growth(index) } else { 1 }, size)?;
                    self.walk(content, fields, depth + 1)?;
                }
            }
        }
        Ok(())
    }

    fn spend(&mut self, count: usize, size: usize) -> Result<(), DecodeError> {
        self.0 = self.0.checked_sub(count.saturating_mul(size)).ok_or(DecodeError::TooLarge)?;
        Ok(())
    }
}

/// The items by which a `Vec` grows to take the one with this index.
fn growth(index: usize) -> usize {
    match index {
        0 => FIRST_CAPACITY,
        FIRST_CAPACITY.. if index.is_power_of_two() => index,
        _ => 0,
    }
}

fn delimited<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], DecodeError> {
    let length = usize::try_from(decode_varint(bytes)?).ok();
    length.and_then(|length| bytes.split_off(..length)).ok_or(DecodeError::Invalid)
}

macro_rules! layout {
    ($message:ty; $($number:literal => $field:expr,)*) => {
        const _: () = assert!(size_of::<$message>() <= MAX_STRUCT);

        impl Layout for $message {
            fn field(number: u32) -> Field {
                match number {
                    $($number => $field,)*
                    _ => Field::Plain,
                }
            }
        }

        impl $message {
            /// Decodes it, unless that would take over [`MAX_DECODED`] bytes.
            pub fn decode(bytes: impl Buf + AsRef<[u8]>) -> Result<Self, DecodeError> {
                decode(bytes)
            }
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/layouts.rs"));
