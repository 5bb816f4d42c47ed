//! A peer together with the way to reach it.

use std::{cell::RefCell, fmt, sync::Arc};

use bytes::Bytes;
use palmier_proto::overlay as wire;
use prost::Message;

use super::{keys::Keys, scope::Scope};
use crate::{Id, Malformed, Map, PublicKey, Signature};

/// The most addresses that a peer advertises.
const MAX_ADDRESSES: usize = 12;
/// The largest encoded contact.
const MAX_CONTACT: usize = 4096;
/// What a contact's signature covers before the contact itself.
const PURPOSE: &[u8] = b"palmier contact\xff";
/// The signature with its tag and length.
const SIGNATURE_FIELD: usize = 2 + size_of::<Signature>();
/// How many contacts a pool takes before it first looks for unused ones.
const SMALLEST_POOL: usize = 64;

thread_local! {
    static POOL: RefCell<Pool> = RefCell::default();
}

/// A peer's key, incarnation and addresses, signed by itself. Cheap to clone.
#[derive(Clone, PartialEq, Eq)]
pub struct Contact {
    id: Id,
    details: Arc<Details>,
}

#[derive(PartialEq, Eq)]
struct Details {
    key: PublicKey,
    incarnation: u32,
    guest: bool,
    encoded: Bytes,
}

/// The latest details decoded for each peer, so that equal contacts share their memory: those of
/// a link, a roster and a region, and in the simulator those of all peers. It changes no result.
#[derive(Default)]
struct Pool {
    latest: Map<Id, Arc<Details>>,
    /// At this size, the details that no contact uses are dropped.
    limit: usize,
}

impl Pool {
    fn share(&mut self, id: Id, new: Details) -> Arc<Details> {
        if let Some(known) = self.latest.get(&id).filter(|known| known.encoded == new.encoded) {
            return known.clone();
        }
        if self.latest.len() >= self.limit {
            self.latest.retain(|_, details| Arc::strong_count(details) > 1);
            self.limit = SMALLEST_POOL.max(2 * self.latest.len());
        }
        // A copy, or it would keep the whole packet alive.
        let details = Arc::new(Details { encoded: Bytes::copy_from_slice(&new.encoded), ..new });
        self.latest.insert(id, details.clone());
        details
    }
}

impl Contact {
    /// Describes the holder of `keys` as a member at some binary multiaddrs, of which it keeps 12.
    #[doc(hidden)]
    pub fn new(keys: &dyn Keys, incarnation: u32, addresses: &[Bytes]) -> Self {
        Self::sign(keys, incarnation, false, addresses)
    }

    /// Reads what [`Contact::encode`] has made. Its signature is checked only if it is dialled.
    pub fn decode(encoded: &Bytes) -> Result<Self, Malformed> {
        if encoded.len() > MAX_CONTACT {
            return Err(Malformed("a contact is too large"));
        }
        let record = wire::Contact::decode(encoded.clone())?;
        if record.addresses.len() > MAX_ADDRESSES {
            return Err(Malformed("a contact has too many addresses"));
        }
        let wire::Contact { incarnation, guest, .. } = record;
        let key = PublicKey::decode(&record.key)?;
        let (id, new) = (key.id(), Details { key, incarnation, guest, encoded: encoded.clone() });
        Ok(Self { id, details: POOL.with_borrow_mut(|pool| pool.share(id, new)) })
    }

    /// The contact as bytes, to send or to save.
    pub fn encode(&self) -> Bytes {
        self.details.encoded.clone()
    }

    /// The peer's node id.
    pub fn id(&self) -> Id {
        self.id
    }

    /// A number that tells a restarted peer from its former self.
    pub fn incarnation(&self) -> u32 {
        self.details.incarnation
    }

    /// The key that the peer signs with.
    pub fn key(&self) -> PublicKey {
        self.details.key
    }

    /// Whether the peer is a guest, which cannot be dialled and owns no keys.
    pub fn is_guest(&self) -> bool {
        self.details.guest
    }

    /// Where the peer listens, as binary multiaddrs, the best first.
    pub fn addresses(&self) -> Vec<Bytes> {
        wire::Contact::decode(self.encode()).unwrap_or_default().addresses
    }

    /// Reads a contact that must be that of `sender`, so that nobody has another peer dialled.
    pub(crate) fn decode_of(sender: Id, encoded: &Bytes) -> Result<Self, Malformed> {
        let own = Some(Self::decode(encoded)?).filter(|contact| contact.id == sender);
        own.ok_or(Malformed("a contact does not describe its sender"))
    }

    pub(crate) fn decode_all(list: &[Bytes], most: usize) -> Result<Vec<Self>, Malformed> {
        list.iter().take(most).map(Self::decode).collect()
    }

    /// The widest scope among its addresses.
    pub(crate) fn scope(&self) -> Scope {
        self.addresses().iter().map(|address| Scope::of_address(address)).max().unwrap_or_default()
    }

    /// Whether signing it anew with these addresses would change nothing.
    pub(crate) fn is_at(&self, addresses: &[Bytes]) -> bool {
        addresses.iter().take(MAX_ADDRESSES).eq(&self.addresses())
    }

    pub(crate) fn is_signed(&self, keys: &dyn Keys) -> bool {
        let encoded = &self.details.encoded;
        let (text, field) = encoded.split_at(encoded.len().saturating_sub(SIGNATURE_FIELD));
        keys.verify(&self.key(), &[PURPOSE, text], field.get(2..).unwrap_or_default())
    }

    pub(crate) fn sign(
        keys: &dyn Keys,
        incarnation: u32,
        guest: bool,
        addresses: &[Bytes],
    ) -> Self {
        let (key, addresses) = (keys.public(), addresses.iter().take(MAX_ADDRESSES).cloned());
        let mut record =
            wire::Contact { key: key.encode(), incarnation, guest, ..Default::default() };
        record.addresses.extend(addresses);
        record.signature = keys.sign(&[PURPOSE, &record.encode_to_vec()]).to_vec().into();
        let details = Details { key, incarnation, guest, encoded: record.encode_to_vec().into() };
        Self { id: key.id(), details: Arc::new(details) }
    }
}

impl fmt::Debug for Contact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{:08x}", self.id, self.incarnation())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contact(peer: u32, incarnation: u32) -> Contact {
        let key = [peer.to_be_bytes(); 8].concat().into();
        let record = wire::Contact { key, incarnation, ..Default::default() };
        Contact::decode(&record.encode_to_vec().into()).unwrap()
    }

    #[test]
    fn two_lives_of_a_peer_stay_apart() {
        let lives = [contact(1, 1), contact(1, 2), contact(1, 1)];
        assert_eq!(lives.each_ref().map(|life| Contact::decode(&life.encode()).unwrap()), lives);
    }

    #[test]
    fn the_pool_keeps_only_what_is_in_use() {
        let decode = |peer| Contact::decode(&contact(peer, 0).encode()).unwrap();
        let held = decode(0);
        (1..1000).for_each(|peer| drop(decode(peer)));
        assert!(Arc::ptr_eq(&held.details, &decode(0).details));
        assert!(POOL.with_borrow(|pool| pool.latest.len()) <= SMALLEST_POOL);
    }
}
