//! A peer's key.

use std::fmt;

use libp2p::{
    PeerId,
    identity::{Keypair, ed25519},
};

use crate::{Id, PublicKey};

/// The Ed25519 key from which a peer's ids follow.
#[derive(Clone)]
pub struct Identity(ed25519::Keypair);

impl Identity {
    /// Makes a new one from the system's randomness.
    pub fn generate() -> Self {
        Self(ed25519::Keypair::generate())
    }

    /// Restores one from [`Identity::to_secret`].
    #[allow(clippy::expect_used, reason = "only another length can fail")]
    pub fn from_secret(secret: [u8; 32]) -> Self {
        Self(ed25519::SecretKey::try_from_bytes(secret).expect("any 32 bytes are a key").into())
    }

    /// The private key. Whoever has it can act as this peer.
    pub fn to_secret(&self) -> [u8; 32] {
        let mut secret = [0; 32];
        secret.copy_from_slice(self.0.secret().as_ref());
        secret
    }

    /// The node id.
    pub fn id(&self) -> Id {
        node_id(self.peer_id())
    }

    pub(super) fn of(key: &Keypair) -> Option<Self> {
        key.clone().try_into_ed25519().ok().map(Self)
    }

    pub(super) fn public(&self) -> PublicKey {
        PublicKey(self.0.public().to_bytes())
    }

    pub(super) fn keypair(&self) -> Keypair {
        self.0.clone().into()
    }

    pub(super) fn peer_id(&self) -> PeerId {
        self.keypair().public().to_peer_id()
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Identity").field(&self.id()).finish()
    }
}

pub(super) fn node_id(peer: PeerId) -> Id {
    Id::hash(&peer.to_bytes())
}
