//! How a peer meets the network, and why it may fail to.

use std::{io, num::NonZeroU64};

use super::{Address, Identity, Invitation, Secret};
use crate::{Config, ConfigError, Contact};

/// The most addresses to listen on, and the most to bootstrap from.
const MAX_ADDRESSES: usize = 256;
/// The most external addresses. A contact must keep room for the others.
pub(super) const MAX_EXTERNAL: usize = 4;

/// Who a peer is, where it listens and whom it asks first.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Options {
    pub(super) identity: Option<Identity>,
    pub(super) secret: Option<Secret>,
    pub(super) listen: Vec<Address>,
    pub(super) bootstrap: Vec<Address>,
    pub(super) known: Vec<Contact>,
    pub(super) preferred_port: Option<u16>,
    pub(super) external: Vec<Address>,
    pub(super) upnp: bool,
    pub(super) own_thread: bool,
    pub(super) relay_budget: Option<NonZeroU64>,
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

    /// Makes the world private: only peers with the same secret can have to do with this one.
    pub fn secret(mut self, secret: Secret) -> Self {
        self.secret = Some(secret);
        self
    }

    /// Adds an address to listen on. With none, a founder takes port 4000 on all interfaces and a
    /// joiner any free port, on loopback only if its bootstrap addresses all are.
    pub fn listen(mut self, address: Address) -> Self {
        self.listen.push(address);
        self
    }

    /// Adds the address of a peer to join through. A peer without any founds a world.
    ///
    /// An [`Invitation`] also brings the world's name and its secret, in place of any others.
    pub fn bootstrap(mut self, address: Address) -> Self {
        self.bootstrap.push(address);
        self
    }

    /// Gives the node a thread of its own even within a tokio runtime, so that it outlasts that.
    pub fn own_thread(mut self) -> Self {
        self.own_thread = true;
        self
    }

    /// Adds peers that were [known](crate::Overlay::known_peers) before a restart.
    pub fn known(mut self, contacts: impl IntoIterator<Item = Contact>) -> Self {
        self.known.extend(contacts);
        self
    }

    /// Takes this port wherever [`Options::listen`] names none, or any other if it is in use.
    pub fn preferred_port(mut self, port: u16) -> Self {
        self.preferred_port = Some(port);
        self
    }

    /// States an address at which others can reach this peer, such as a forwarded port. It is
    /// advertised first, and taken on trust. A host name is looked up once, at the start.
    pub fn external(mut self, address: Address) -> Self {
        self.external.push(address);
        self
    }

    /// Asks the router to forward this peer's port, by UPnP, NAT-PMP or PCP, until the peer stops.
    pub fn upnp(mut self) -> Self {
        self.upnp = true;
        self
    }

    /// Relays at most this many bytes a second for other peers, in place of 8 MiB.
    pub fn relay_budget(mut self, bytes_per_second: NonZeroU64) -> Self {
        self.relay_budget = Some(bytes_per_second);
        self
    }

    /// The first option that is set, of those that only a peer with its own sockets can follow.
    pub(super) fn of_own_sockets(&self) -> Option<&'static str> {
        let options = [
            ("identity", self.identity.is_some()),
            ("listen", !self.listen.is_empty()),
            ("preferred-port", self.preferred_port.is_some()),
            ("external", !self.external.is_empty()),
            ("upnp", self.upnp),
            ("relay-budget", self.relay_budget.is_some()),
        ];
        options.into_iter().find_map(|(name, set)| set.then_some(name))
    }

    /// Puts what the invitations hold in their place, and checks the result.
    pub(super) fn settle(&mut self, config: &mut Config) -> Result<(), StartError> {
        for (name, addresses) in [("listen", &self.listen), ("external", &self.external)] {
            if addresses.iter().any(|address| address.invitation().is_some()) {
                return Err(ConfigError::new(name, "cannot be an invitation").into());
            }
        }
        let given = std::mem::take(&mut self.bootstrap);
        let invitations = Vec::from_iter(given.iter().filter_map(Address::invitation));
        if let Some(Invitation { world, secret, .. }) = invitations.first() {
            if invitations.iter().any(|it| (&it.world, &it.secret) != (world, secret)) {
                return Err(ConfigError::new("bootstrap", "has invitations to two worlds").into());
            }
            (config.world, config.invited) = (world.clone(), true);
            // A peer that was given a secret does not end up in an open world.
            self.secret = secret.clone().or(self.secret.take());
        }
        for address in &given {
            match address.invitation() {
                Some(it) => self.bootstrap.extend(it.peers.iter().copied().map(Address::from)),
                None => self.bootstrap.push(address.clone()),
            }
        }
        config.validate()?;
        ConfigError::check("number of external addresses", self.external.len(), 0..=MAX_EXTERNAL)?;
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
    /// A setting cannot work. Change the one that it names.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// A socket could not be bound. Take another port, or an address of this machine.
    #[error("cannot listen on {address}: {cause}")]
    #[non_exhaustive]
    Listen {
        /// The address.
        address: String,
        /// What the system said.
        cause: io::Error,
    },
    /// A bootstrap address is of a kind that nobody can answer at. Use one that the other peer
    /// has [given](super::Peer::addresses).
    #[error("cannot bootstrap from {address}: a wildcard or port 0 is only for listening")]
    #[non_exhaustive]
    Bootstrap {
        /// The address.
        address: String,
    },
    /// An external address is of no use to others. State the host and port that they would dial.
    #[error("cannot advertise {address}: {cause}")]
    #[non_exhaustive]
    External {
        /// The address.
        address: String,
        /// What is wrong with it.
        cause: io::Error,
    },
    /// The system refused a thread or another resource. Look at its limits.
    #[error("cannot start the network: {0}")]
    System(io::Error),
}
