//! The calls of a world's author, and those about what its modules bring.

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use crate::{Error, FileHash, Formula, Id, Identity, Protocol, Ticket, World};

impl World {
    /// Has every peer run a module, in place of any with its name. `code` is WebAssembly that was built
    /// with `palmier-module`, and `author` the key whose id is the setting `author`. It ends in
    /// [`Outcome::Decreed`](crate::Outcome::Decreed), and each peer gets [`Event::Module`](crate::Event::Module).
    pub fn publish_module(
        &self,
        author: &Identity,
        name: &str,
        code: impl Into<Bytes>,
    ) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.publish_module(overlay, author, name, Some(code.into())))
    }

    /// Has every peer stop running a module.
    pub fn withdraw_module(&self, author: &Identity, name: &str) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.publish_module(overlay, author, name, None))
    }

    /// Has every peer [ban](World::ban) one, and take its keys from it. Later peers do so too.
    pub fn expel(&self, author: &Identity, peer: Id) -> Result<Ticket, Error> {
        self.call(|it, overlay| it.expel(overlay, author, peer, true))
    }

    /// Has every peer lift that ban.
    pub fn readmit(&self, author: &Identity, peer: Id) -> Result<Ticket, Error> {
        self.call(|it, overlay| it.expel(overlay, author, peer, false))
    }

    /// The modules that this peer runs, by name.
    pub fn modules(&self) -> Vec<(String, FileHash)> {
        self.handle.read(|peer, _| peer.modules())
    }

    /// A formula that a module has brought, to [launch](World::launch) events with.
    pub fn formula<P>(&self, name: &str) -> Option<Formula<P>> {
        self.handle.read(|peer, _| peer.formula(name))
    }

    /// A kind of entity that a module has brought, to [spawn](World::spawn) and read with a state of
    /// the type `T`. The peer shows such entities without this call.
    pub fn protocol<T: Serialize + DeserializeOwned>(&self, name: &str) -> Option<Protocol<T>> {
        self.handle.read(|peer, _| peer.protocol(name))
    }
}
