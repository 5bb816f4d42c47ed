//! The real cryptography of a node.

use std::io;

use aws_lc_rs::{
    hmac,
    signature::{ED25519, Ed25519KeyPair, UnparsedPublicKey},
};
use bytes::Bytes;

use super::{Identity, Secret};
use crate::{Id, Keys, PublicKey, Signature};

pub(super) struct Keyring {
    pair: Ed25519KeyPair,
    public: PublicKey,
    passes: Option<hmac::Key>,
}

impl Keyring {
    pub(super) fn new(identity: &Identity, secret: Option<&Secret>) -> io::Result<Self> {
        let public = identity.public();
        let pair = Ed25519KeyPair::from_seed_and_public_key(&identity.to_secret(), &public.0);
        let passes = secret.map(|secret| hmac::Key::new(hmac::HMAC_SHA256, &secret.key("pass")));
        Ok(Self { pair: pair.map_err(io::Error::other)?, public, passes })
    }
}

/// A pass names both ends, whom the connection proves, so it is of no use to anybody else.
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

    fn pass(&self, to: Id) -> Option<Bytes> {
        let tag = hmac::sign(self.passes.as_ref()?, &ends(self.public.id(), to));
        Some(Bytes::copy_from_slice(tag.as_ref()))
    }

    fn accepts(&self, from: Id, pass: &[u8]) -> bool {
        let ends = ends(from, self.public.id());
        self.passes.as_ref().is_some_and(|key| hmac::verify(key, &ends, pass).is_ok())
    }
}
