//! A peer together with the way to reach it.

use std::{fmt, sync::Arc};

use bytes::Bytes;
use palmier_proto::overlay as wire;
use prost::Message;

use crate::Id;

/// The most addresses that a peer advertises.
const MAX_ADDRESSES: usize = 12;
/// The largest encoded contact.
const MAX_CONTACT: usize = 4096;

/// A peer sent bytes that are not the protocol. They are counted and dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("malformed message: {0}")]
pub struct Malformed(pub &'static str);

impl From<prost::DecodeError> for Malformed {
    fn from(_: prost::DecodeError) -> Self {
        Self("it is not valid protobuf")
    }
}

/// A peer's id, incarnation and addresses. Cheap to clone.
#[derive(Clone, PartialEq, Eq)]
pub struct Contact {
    id: Id,
    incarnation: u32,
    encoded: Arc<[u8]>,
}

impl Contact {
    /// Describes a peer by its libp2p peer id and its binary multiaddrs, of which it keeps 12.
    pub fn new(peer_id: &[u8], incarnation: u32, addresses: impl Iterator<Item = Bytes>) -> Self {
        let record = wire::Contact {
            peer_id: Bytes::copy_from_slice(peer_id),
            incarnation,
            addresses: addresses.take(MAX_ADDRESSES).collect(),
        };
        Self { id: Id::hash(peer_id), incarnation, encoded: record.encode_to_vec().into() }
    }

    /// Reads a contact from a wire message.
    pub fn decode(encoded: &Bytes) -> Result<Self, Malformed> {
        if encoded.len() > MAX_CONTACT {
            return Err(Malformed("a contact is too large"));
        }
        let record = wire::Contact::decode(encoded.clone())?;
        if record.peer_id.is_empty() || record.addresses.len() > MAX_ADDRESSES {
            return Err(Malformed("a contact has no peer id or too many addresses"));
        }
        let (id, incarnation) = (Id::hash(&record.peer_id), record.incarnation);
        Ok(Self { id, incarnation, encoded: encoded[..].into() })
    }

    /// The contact as wire messages carry it.
    pub fn encode(&self) -> Bytes {
        Bytes::from_owner(self.encoded.clone())
    }

    /// The peer's node id.
    pub fn id(&self) -> Id {
        self.id
    }

    /// A number that tells a restarted peer from its former self.
    pub fn incarnation(&self) -> u32 {
        self.incarnation
    }

    /// The peer id and the addresses, for a driver to dial.
    pub fn record(&self) -> wire::Contact {
        wire::Contact::decode(&self.encoded[..]).unwrap_or_default()
    }
}

impl fmt::Debug for Contact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{:08x}", self.id, self.incarnation)
    }
}
