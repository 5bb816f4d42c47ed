//! What a world's author has signed: a module, its withdrawal, a ban or its end.

use palmier_overlay::{
    Id, Malformed, PublicKey,
    driver::{Identity, Keys},
    in_context,
};
use palmier_proto::modules::{self as wire, Signed};
use prost::Message;

use crate::{FileHash, limits::MAX_NAME};

const PURPOSE: &str = "decree";

/// What a decree is about.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Module(String),
    Peer(Id),
}

#[derive(Clone)]
pub(super) struct Decree {
    pub(super) text: wire::Decree,
    pub(super) signed: Signed,
}

impl Subject {
    pub(super) fn of(text: &wire::Decree) -> Self {
        text.peer.map_or_else(|| Self::Module(text.module.clone()), |peer| Self::Peer(peer.into()))
    }

    /// Its place in the folder.
    pub(super) fn key(&self) -> Id {
        match self {
            Self::Module(name) => Id::hash(name.as_bytes()),
            Self::Peer(peer) => *peer,
        }
    }
}

impl Decree {
    pub(super) fn sign(world: &str, author: &Identity, text: wire::Decree) -> Self {
        let bytes = text.encode_to_vec();
        let signature = author.sign(&in_context(world, PURPOSE, &[&bytes])).to_vec().into();
        Self {
            text,
            signed: Signed { text: bytes.into(), key: author.public().encode(), signature },
        }
    }

    /// Reads one without checking its signature. It keeps no packet alive.
    pub(super) fn read(signed: &Signed) -> Result<Self, Malformed> {
        let signed = Some(signed)
            .filter(|it| it.encoded_len() <= 2 * MAX_NAME)
            .ok_or(Malformed("a decree is too large"))?;
        let signed = Signed::decode(bytes::Bytes::from(signed.encode_to_vec()))?;
        Ok(Self { text: wire::Decree::decode(signed.text.clone())?, signed })
    }

    pub(super) fn verify(&self, world: &str, author: Id) -> Result<(), Malformed> {
        let (key, text) = (
            PublicKey::decode(&self.signed.key)?,
            in_context(world, PURPOSE, &[&self.signed.text]).concat(),
        );
        let is_genuine = key.id() == author && key.verify(&text, &self.signed.signature);
        is_genuine.then_some(()).ok_or(Malformed("a decree is not the author's"))
    }

    /// Of two on one subject, the greater holds.
    pub(super) fn rank(&self) -> impl Ord {
        (self.text.version, &self.signed.text)
    }

    pub(super) fn file(&self) -> Option<FileHash> {
        self.text.hash[..].try_into().ok().filter(|_| self.text.peer.is_none()).map(FileHash)
    }
}
