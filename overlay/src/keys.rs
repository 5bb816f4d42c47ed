//! Signatures, by which a message proves its author however many peers have passed it on.

use bytes::Bytes;

use crate::{Id, Malformed, Overlay};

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

/// The cryptography that a driver lends to its node. A text is the concatenation of its parts.
pub trait Keys: Send + Sync + 'static {
    /// This peer's key.
    fn public(&self) -> PublicKey;

    /// Signs as this peer.
    fn sign(&self, text: &[&[u8]]) -> Signature;

    /// Whether the holder of `key` has signed the text.
    fn verify(&self, key: &PublicKey, text: &[&[u8]], signature: &[u8]) -> bool;

    /// What proves to the peer `to` that this one knows the world's secret, if it has one.
    fn pass(&self, _to: Id) -> Option<Bytes> {
        None
    }

    /// Whether `pass` proves the same of the peer `from`.
    fn accepts(&self, _from: Id, _pass: &[u8]) -> bool {
        false
    }
}

impl Overlay {
    /// This peer's key.
    pub fn key(&self) -> PublicKey {
        self.links.keys.public()
    }

    /// Signs a text for one purpose in this world, which costs as much as sending a small packet.
    /// The parts are concatenated, so all but the last should have a fixed length.
    pub fn sign(&self, purpose: &str, text: &[&[u8]]) -> Signature {
        self.in_context(purpose, text, |text| self.links.keys.sign(text))
    }

    /// Checks what [`Overlay::sign`] has made, which costs three times as much. A failure is
    /// counted in [`Counters::forged`](crate::Counters::forged).
    pub fn verify(
        &mut self,
        key: &PublicKey,
        purpose: &str,
        text: &[&[u8]],
        signature: &[u8],
    ) -> Result<(), Malformed> {
        if self.in_context(purpose, text, |text| self.links.keys.verify(key, text, signature)) {
            return Ok(());
        }
        self.links.counters.forged += 1;
        Err(Malformed("its signature is not its author's"))
    }

    fn in_context<R>(&self, purpose: &str, text: &[&[u8]], act: impl FnOnce(&[&[u8]]) -> R) -> R {
        // 0xff is in no UTF-8, so one context is never the start of another.
        let context: [&[u8]; 5] =
            [b"palmier ", purpose.as_bytes(), &[0xff], self.config.world.as_bytes(), &[0xff]];
        act(&[&context, text].concat())
    }
}
