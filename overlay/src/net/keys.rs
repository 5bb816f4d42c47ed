//! The cryptography of a node, on aws-lc, which is faster than [`Identity`]'s own.

use std::io;

use aws_lc_rs::{
    hmac,
    signature::{ED25519, Ed25519KeyPair, UnparsedPublicKey},
};
use bytes::Bytes;
use libp2p::{PeerId, identity::Keypair};

use super::{Identity, Secret};
use crate::{Id, PublicKey, Signature, driver::Keys};

/// A key of 32 bytes for one purpose, which says nothing of those for others.
pub(super) fn derive(secret: &Secret, purpose: &str) -> Vec<u8> {
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.material());
    hmac::sign(&key, purpose.as_bytes()).as_ref().into()
}

pub(super) struct Keyring {
    pair: Ed25519KeyPair,
    public: PublicKey,
    proofs: Option<hmac::Key>,
}

impl Keyring {
    pub(super) fn new(identity: &Identity, secret: Option<&Secret>) -> io::Result<Self> {
        let public = identity.public();
        let pair = Ed25519KeyPair::from_seed_and_public_key(&identity.to_secret(), &public.0);
        let proofs =
            secret.map(|secret| hmac::Key::new(hmac::HMAC_SHA256, &derive(secret, "pass")));
        Ok(Self { pair: pair.map_err(io::Error::other)?, public, proofs })
    }
}

/// A proof names both ends, whom the connection proves, so it is of no use to anybody else.
fn ends(from: Id, to: Id) -> Vec<u8> {
    [from, to].map(|id| u128::from(id).to_be_bytes()).concat()
}

impl Keys for Keyring {
    fn public(&self) -> PublicKey {
        self.public
    }

    fn sign(&self, text: &[&[u8]]) -> Signature {
        self.pair.sign(&text.concat()).as_ref().try_into().unwrap_or([0; 64])
    }

    fn verify(&self, key: &PublicKey, text: &[&[u8]], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &key.0).verify(&text.concat(), signature).is_ok()
    }

    fn prove_secret(&self, to: Id) -> Option<Bytes> {
        let tag = hmac::sign(self.proofs.as_ref()?, &ends(self.public.id(), to));
        Some(Bytes::copy_from_slice(tag.as_ref()))
    }

    fn check_secret(&self, from: Id, proof: &[u8]) -> bool {
        let ends = ends(from, self.public.id());
        self.proofs.as_ref().is_some_and(|key| hmac::verify(key, &ends, proof).is_ok())
    }
}

/// The same key as libp2p has it.
pub(super) fn keypair(identity: &Identity) -> io::Result<Keypair> {
    Keypair::ed25519_from_bytes(identity.to_secret()).map_err(io::Error::other)
}

pub(super) fn node_id(peer: PeerId) -> Id {
    Id::hash(&peer.to_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_identity_has_the_same_ids_and_signatures_in_pure_rust() {
        let identity = Identity::from_secret([7; 32]);
        let (fast, key) = (Keyring::new(&identity, None).unwrap(), identity.public());
        let peer = keypair(&identity).unwrap().public().to_peer_id();
        assert_eq!((peer.to_bytes(), node_id(peer)), (key.peer_id().to_vec(), identity.id()));
        let signature = identity.sign(&[b"two ", b"parts"]);
        assert_eq!(signature, fast.sign(&[b"two parts"]));
        for keys in [&identity as &dyn Keys, &fast] {
            assert!(keys.verify(&key, &[b"two parts"], &signature));
            assert!(!keys.verify(&key, &[b"two carts"], &signature));
            assert!(!keys.verify(&key, &[b"two parts"], &signature[1..]));
            assert!(!keys.verify(&PublicKey([2; 32]), &[b"two parts"], &signature));
        }
    }
}
