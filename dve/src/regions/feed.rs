//! The feed whose items are a region's avatars.

use bytes::Bytes;
use palmier_overlay::{Contact, Id};
use palmier_proto::regions::Avatar;
use palmier_scribe::Source;
use prost::Message;

/// It is so near to the region's key that one peer owns both, and no name makes it a cell's.
pub(super) fn key(region: Id) -> Id {
    let hash = Id::hash(&u128::from(region).to_be_bytes());
    Id::from(u128::from(region) >> 64 << 64 | u128::from(item(hash)))
}

pub(super) fn source(region: Id) -> Source {
    Source::key(u128::from(region).to_be_bytes().to_vec().into())
}

/// Whether a follower's name for a feed is that of a region's.
pub(super) fn is_named(feed: Id, name: &[u8]) -> bool {
    name.try_into().is_ok_and(|region| key(u128::from_be_bytes(region).into()) == feed)
}

/// The number of a peer's item.
pub(super) fn item(peer: Id) -> u64 {
    u128::from(peer) as u64
}

pub(super) fn value(contact: &Contact, data: Bytes) -> Bytes {
    Avatar { contact: contact.encode(), data }.encode_to_vec().into()
}
