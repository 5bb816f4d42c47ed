//! A stand-in for Ed25519.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use crate::{PublicKey, Signature, driver::Keys};

/// Makes signatures of the real size at almost no cost. They fail for another key or another text
/// as real ones do, but anyone who wants to can compute them.
#[derive(Debug, Clone, Copy)]
pub struct StandIn(pub PublicKey);

fn digest(key: &PublicKey, text: &[&[u8]]) -> Signature {
    let hash = FxBuildHasher.hash_one((key.0, text.concat())).to_le_bytes();
    std::array::from_fn(|index| hash[index % hash.len()])
}

impl Keys for StandIn {
    fn public(&self) -> PublicKey {
        self.0
    }

    fn sign(&self, text: &[&[u8]]) -> Signature {
        digest(&self.0, text)
    }

    fn verify(&self, key: &PublicKey, text: &[&[u8]], signature: &[u8]) -> bool {
        digest(key, text) == signature
    }
}
