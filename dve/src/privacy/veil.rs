//! The keys of one private group, and what they hide.
//!
//! They follow from the secret and the group's name, and not from the world's, so that a backup can be
//! read in a world of another name.

use std::sync::Arc;

use bytes::Bytes;
use chacha20poly1305::{
    KeyInit, XChaCha20Poly1305,
    aead::{Aead, Payload},
};
use palmier_overlay::{Id, Overlay, Secret, driver::Identity};

use crate::{
    Error, Object,
    keys::key_of,
    limits::{MAX_PRIVATE_DATA, MAX_PRIVATE_NAME},
};

const NONCE: usize = 24;

/// What a text is, so that it cannot pass for another.
#[derive(Clone, Copy)]
pub(crate) enum Place<'a> {
    Name,
    /// Of the object with this hidden name.
    Value(&'a str),
    Message(Id),
    Avatar(Id),
}

pub(crate) struct Veil {
    /// The game's name for the group, and the one that other peers get.
    pub(super) name: Arc<str>,
    pub(crate) alias: Arc<str>,
    /// The key by which the game's rules know it, and this peer's id.
    pub(super) key: Id,
    pub(super) me: Id,
    /// It grants the group to whoever knows the secret.
    pub(super) owner: Identity,
    cipher: XChaCha20Poly1305,
    nonces: [u8; 32],
}

impl Place<'_> {
    fn bytes(self) -> Vec<u8> {
        match self {
            Self::Name => vec![0],
            Self::Value(object) => [&[1], object.as_bytes()].concat(),
            Self::Message(author) => [&[2][..], &u128::from(author).to_be_bytes()].concat(),
            Self::Avatar(author) => [&[3][..], &u128::from(author).to_be_bytes()].concat(),
        }
    }
}

impl Veil {
    pub(super) fn new(overlay: &Overlay, name: &str, secret: &Secret) -> Self {
        let key =
            |purpose| blake3::derive_key(purpose, &[secret.material(), name.as_bytes()].concat());
        let owner = Identity::from_secret(key("palmier private group owner"));
        let (cipher, nonces) = (
            XChaCha20Poly1305::new(&key("palmier private group cipher").into()),
            key("palmier private group nonces"),
        );
        Self {
            name: name.into(),
            alias: format!("#{}", owner.id()).into(),
            key: key_of(overlay, name),
            me: overlay.id(),
            owner,
            cipher,
            nonces,
        }
    }

    /// The nonce is a hash of all the rest, so a `salt` that repeats shows only that two texts are equal.
    pub(crate) fn seal(&self, place: Place, text: &[u8], salt: u64) -> Result<Bytes, Error> {
        Error::check_size("the data in a private group", text.len(), MAX_PRIVATE_DATA)?;
        let (aad, mut nonce) = (&place.bytes(), [0; NONCE]);
        let mut hasher = blake3::Hasher::new_keyed(&self.nonces);
        hasher.update(&salt.to_be_bytes()).update(blake3::hash(aad).as_bytes()).update(text);
        hasher.finalize_xof().fill(&mut nonce);
        let sealed = self.cipher.encrypt(&nonce.into(), Payload { msg: text, aad });
        Ok([&nonce[..], &sealed.map_err(|error| Error::BadData { reason: error.to_string() })?]
            .concat()
            .into())
    }

    pub(crate) fn open(&self, place: Place, sealed: &[u8]) -> Option<Bytes> {
        let (&nonce, msg) = sealed.split_first_chunk::<NONCE>()?;
        self.cipher
            .decrypt(&nonce.into(), Payload { msg, aad: &place.bytes() })
            .ok()
            .map(Bytes::from)
    }

    /// Equal names stay equal.
    pub(crate) fn hide(&self, object: &str) -> Result<String, Error> {
        Error::check_size("a name in a private group", object.len(), MAX_PRIVATE_NAME)?;
        self.seal(Place::Name, object.as_bytes(), 0).map(hex::encode)
    }

    /// An object as the game knows it, unless a member has written nonsense.
    pub(crate) fn reveal(&self, object: Object) -> Option<Object> {
        let name = self.open(Place::Name, &hex::decode(&object.name).ok()?)?;
        let value =
            object.value.as_ref().map(|it| self.open(Place::Value(&object.name), it).ok_or(()));
        Some(Object {
            name: str::from_utf8(&name).ok()?.into(),
            value: value.transpose().ok()?,
            ..object
        })
    }
}
