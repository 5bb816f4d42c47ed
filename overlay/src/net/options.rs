//! How a peer meets the network, and why it may fail to.

use std::io;

use super::{Address, Identity};
use crate::{ConfigError, Contact};

/// The most addresses to listen on, and the most to bootstrap from.
const MAX_ADDRESSES: usize = 256;

/// Who a peer is, where it listens and whom it asks first.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Options {
    pub(super) identity: Option<Identity>,
    pub(super) listen: Vec<Address>,
    pub(super) bootstrap: Vec<Address>,
    pub(super) known: Vec<Contact>,
    pub(super) preferred_port: Option<u16>,
}

impl Options {
    /// A peer with a new identity that founds a world.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses this key in place of a new one.
    pub fn identity(mut self, identity: Identity) -> Self {
        self.identity = Some(identity);
        self
    }

    /// Adds an address to listen on. With none, a founder takes port 4000 on all interfaces and a
    /// joiner any free port, on loopback only if its bootstrap addresses all are.
    pub fn listen(mut self, address: Address) -> Self {
        self.listen.push(address);
        self
    }

    /// Adds the address of a peer to join through.
    pub fn bootstrap(mut self, address: Address) -> Self {
        self.bootstrap.push(address);
        self
    }

    /// Adds peers that were known before a restart.
    pub fn known(mut self, contacts: impl IntoIterator<Item = Contact>) -> Self {
        self.known.extend(contacts);
        self
    }

    /// Takes this port wherever [`Options::listen`] names none, or any other if it is in use.
    pub fn preferred_port(mut self, port: u16) -> Self {
        self.preferred_port = Some(port);
        self
    }

    pub(super) fn validate(&self) -> Result<(), StartError> {
        ConfigError::check("number of listen addresses", self.listen.len(), 0..=MAX_ADDRESSES)?;
        let bootstrap = self.bootstrap.len();
        ConfigError::check("number of bootstrap addresses", bootstrap, 0..=MAX_ADDRESSES)?;
        match self.bootstrap.iter().find(|address| address.is_wildcard() || address.port() == 0) {
            Some(address) => Err(StartError::Bootstrap { address: address.to_string() }),
            None => Ok(()),
        }
    }
}

/// Why a peer did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A setting cannot work.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// A socket could not be bound.
    #[error("cannot listen on {address}: {cause}")]
    #[non_exhaustive]
    Listen {
        /// The address.
        address: String,
        /// What the system said.
        cause: io::Error,
    },
    /// A bootstrap address is of a kind that nobody can answer at.
    #[error("cannot bootstrap from {address}: a wildcard or port 0 is only for listening")]
    #[non_exhaustive]
    Bootstrap {
        /// The address.
        address: String,
    },
    /// The system refused a thread or another resource.
    #[error("cannot start the network: {0}")]
    System(io::Error),
}
