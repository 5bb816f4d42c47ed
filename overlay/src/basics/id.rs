//! Points on the ring.

use std::{fmt, str::FromStr};

use palmier_proto::overlay as wire;
use sha2::{Digest, Sha256};

use crate::Malformed;

/// A node id or a key: a point on a circle of 2^128. It is written as 32 hex digits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
// Two words, because a `u128` would pad everything that holds one to 16 bytes.
pub struct Id(u64, u64);

impl Id {
    /// The first 128 bits, big-endian, of the SHA-256 of `bytes`.
    pub fn hash(bytes: &[u8]) -> Self {
        let digest = Sha256::digest(bytes);
        digest.iter().take(16).fold(0, |id: u128, &byte| id << 8 | u128::from(byte)).into()
    }

    /// Orders peers by their claim to `key`. The least owns it: the nearest, then the lower id.
    pub fn rank(self, key: Id) -> (u128, Id) {
        (self.clockwise_to(key).min(key.clockwise_to(self)), self)
    }

    /// Reads a field of a wire message.
    #[doc(hidden)]
    pub fn required(field: Option<wire::Id>) -> Result<Self, Malformed> {
        field.map(Self::from).ok_or(Malformed("an id is missing"))
    }

    pub(crate) fn clockwise_to(self, other: Id) -> u128 {
        u128::from(other).wrapping_sub(self.into())
    }
}

impl From<u128> for Id {
    fn from(value: u128) -> Self {
        Self((value >> 64) as u64, value as u64)
    }
}

impl From<Id> for u128 {
    fn from(id: Id) -> Self {
        u128::from(id.0) << 64 | u128::from(id.1)
    }
}

#[doc(hidden)]
impl From<wire::Id> for Id {
    fn from(id: wire::Id) -> Self {
        Self(id.high, id.low)
    }
}

#[doc(hidden)]
impl From<Id> for wire::Id {
    fn from(id: Id) -> Self {
        Self { high: id.0, low: id.1 }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from(*self))
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The text was not an [`Id`]. Write all 32 hex digits, and nothing else.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("an id is 32 hex digits")]
#[non_exhaustive]
pub struct ParseIdError;

impl FromStr for Id {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        if text.len() != 32 || !text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(ParseIdError);
        }
        u128::from_str_radix(text, 16).map(Self::from).map_err(|_| ParseIdError)
    }
}
