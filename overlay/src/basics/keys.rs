//! Signatures, by which a message proves its author however many peers have passed it on.

use bytes::Bytes;
use ed25519_dalek::{Verifier, VerifyingKey};

use crate::{Id, Malformed};

/// What precedes an Ed25519 key in a libp2p peer id.
const PEER_ID_PREFIX: [u8; 6] = [0x00, 0x24, 0x08, 0x01, 0x12, 0x20];

/// An Ed25519 signature.
pub type Signature = [u8; 64];

/// A peer's Ed25519 key, from which its ids follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PublicKey(pub [u8; 32]);

impl PublicKey {
    /// Reads what [`PublicKey::encode`] has made.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        bytes.try_into().map(Self).map_err(|_| Malformed("a key is not 32 bytes long"))
    }

    /// The key as bytes, to send or to save.
    pub fn encode(&self) -> Bytes {
        Bytes::copy_from_slice(&self.0)
    }

    /// Whether its holder has signed a text with Ed25519, outside any world.
    #[doc(hidden)]
    pub fn verify(&self, text: &[u8], signature: &[u8]) -> bool {
        let key = VerifyingKey::from_bytes(&self.0);
        key.and_then(|key| key.verify(text, &signature.try_into()?)).is_ok()
    }

    /// The node id of its holder.
    pub fn id(&self) -> Id {
        Id::hash(&self.peer_id())
    }

    /// The bytes of its holder's libp2p peer id.
    pub fn peer_id(&self) -> [u8; 38] {
        let mut bytes = [0; 38];
        let (prefix, key) = bytes.split_at_mut(PEER_ID_PREFIX.len());
        prefix.copy_from_slice(&PEER_ID_PREFIX);
        key.copy_from_slice(&self.0);
        bytes
    }
}

/// The cryptography of a node. [`Identity`](crate::driver::Identity) is one in pure Rust. A text
/// is the concatenation of its parts.
pub trait Keys: Send + Sync + 'static {
    /// This peer's key.
    fn public(&self) -> PublicKey;

    /// Signs as this peer.
    fn sign(&self, text: &[&[u8]]) -> Signature;

    /// Whether the holder of `key` has signed the text.
    fn verify(&self, key: &PublicKey, text: &[&[u8]], signature: &[u8]) -> bool;

    /// In a private world: what proves to the peer `to` that this one knows the world's secret.
    fn prove_secret(&self, _to: Id) -> Option<Bytes> {
        None
    }

    /// Whether `proof` shows that the peer `from` knows it too.
    fn check_secret(&self, _from: Id, _proof: &[u8]) -> bool {
        false
    }
}

/// All that a peer signs for a text, so that the signature serves no other purpose and no other world.
#[doc(hidden)]
pub fn in_context<'a>(world: &'a str, purpose: &'a str, text: &[&'a [u8]]) -> Vec<&'a [u8]> {
    // 0xff is in no UTF-8, so one context is never the start of another.
    [&[b"palmier ", purpose.as_bytes(), &[0xff], world.as_bytes(), &[0xff]], text].concat()
}
