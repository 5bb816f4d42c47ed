//! The values that every layer speaks of, and the traits that a driver implements.

mod block;
mod config;
mod contact;
mod counters;
mod id;
mod identity;
mod keys;
mod parcel;
pub mod quic_model;
mod scope;
mod secret;
mod time;
mod transport;
mod version;

pub(crate) use self::version::Games;
pub use self::version::Versions;

use palmier_proto::bounded::DecodeError;

pub use self::{
    block::*, config::*, contact::*, counters::*, id::*, identity::*, keys::*, parcel::*, scope::*,
    secret::*, time::*, transport::*,
};

/// A hash map that iterates in the order of insertion, so that equal seeds give equal runs.
pub type Map<K, V> = indexmap::IndexMap<K, V, rustc_hash::FxBuildHasher>;

/// The generator behind every random choice. Its output is the same on all platforms.
pub type Random = rand::rngs::Xoshiro256PlusPlus;

/// A peer sent bytes that are not the protocol. They are counted and dropped, and the text, which
/// says what is wrong with them, is logged.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("malformed message: {0}")]
pub struct Malformed(pub &'static str);

impl From<prost::DecodeError> for Malformed {
    fn from(_: prost::DecodeError) -> Self {
        DecodeError::Invalid.into()
    }
}

impl From<DecodeError> for Malformed {
    fn from(error: DecodeError) -> Self {
        Self(match error {
            DecodeError::Invalid => "it is not valid protobuf",
            DecodeError::TooLarge => "it would take too much memory",
        })
    }
}
