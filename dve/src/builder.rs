//! Starting a peer on the network.

use std::{num::NonZeroU64, path::PathBuf};

use palmier_overlay::net::{self, Address, Identity, Options, Secret};

use crate::{
    FolderError, NetworkError, Settings, World,
    core::Core,
    folder::{Folder, Jobs, Keeper},
};

/// Describes a peer before it starts. [`World::named`] makes one.
#[derive(Debug, Clone)]
#[must_use]
pub struct Builder {
    name: String,
    settings: Settings,
    options: Options,
    lan: bool,
    data_dir: Option<PathBuf>,
}

/// Why a peer did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A setting, an address or a socket does not work. The inner error says which to change.
    #[error(transparent)]
    Network(#[from] NetworkError),
    /// The data folder cannot be used. It is left as it was; see [`FolderProblem`](crate::FolderProblem).
    #[error(transparent)]
    Folder(#[from] FolderError),
}

impl World {
    /// Describes a peer of the world with this name.
    pub fn named(name: &str) -> Builder {
        let (settings, options) = Default::default();
        Builder { name: name.into(), settings, options, lan: false, data_dir: None }
    }

    /// This peer's libp2p peer id. A simulated peer has none.
    pub fn peer_id(&self) -> Option<String> {
        self.peer.as_ref().map(net::Peer::peer_id)
    }

    /// The addresses at which others can reach this peer. The first serves best to bootstrap from.
    pub fn addresses(&self) -> Vec<String> {
        self.peer.as_ref().map(net::Peer::addresses).unwrap_or_default()
    }

    fn on_network(peer: net::Peer<Core>) -> Self {
        let mut world = Self::new(peer.handle().clone());
        world.peer = Some(peer);
        world
    }
}

impl Builder {
    /// Uses these settings in place of the `fast` profile.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Adds an address to listen on. With none, a founder takes port 4000 on all interfaces and a
    /// joiner any free port, on loopback only if its bootstrap addresses all are.
    pub fn listen(self, address: Address) -> Self {
        Self { options: self.options.listen(address), ..self }
    }

    /// Adds the address of a peer to join through. A peer without any founds a world.
    pub fn bootstrap(self, address: Address) -> Self {
        Self { options: self.options.bootstrap(address), ..self }
    }

    /// Makes the world private: only peers with the same secret can have to do with this one.
    pub fn secret(self, secret: Secret) -> Self {
        Self { options: self.options.secret(secret), ..self }
    }

    /// Finds the peers of its LAN by mDNS and shares traffic with them by multicast, so that they
    /// play without a bootstrap address or the Internet.
    pub fn lan(self) -> Self {
        Self { lan: true, ..self }
    }

    /// Adds an address at which others can reach this peer, such as a forwarded port. It is
    /// advertised first, and is taken on trust unless others see this peer at its IP address.
    pub fn external(self, address: Address) -> Self {
        Self { options: self.options.external(address), ..self }
    }

    /// Asks the router to forward this peer's ports, by UPnP.
    pub fn upnp(self) -> Self {
        Self { options: self.options.upnp(), ..self }
    }

    /// Relays at most this many bytes a second for other peers, in place of 8 MiB.
    pub fn relay_budget(self, bytes_per_second: NonZeroU64) -> Self {
        Self { options: self.options.relay_budget(bytes_per_second), ..self }
    }

    /// Keeps the peer's identity, its port, the peers it knows and its objects in a folder.
    /// Starting then reads the folder, and dropping the [`World`] waits until it is closed.
    pub fn data_dir(self, path: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(path.into()), ..self }
    }

    /// Starts the peer, and returns without waiting for the network.
    ///
    /// Within a tokio runtime the peer is one of its tasks. Anywhere else it gets its own thread.
    pub fn start(self) -> Result<World, StartError> {
        let (mut config, core) = (self.settings.overlay(&self.name), Core::new(&self.settings));
        config.lan = self.lan;
        let Some(path) = self.data_dir else {
            return Ok(World::on_network(net::start(config, self.options, core)?));
        };
        // A folder must not be given a name that no world can have.
        config.validate().map_err(NetworkError::from)?;
        let (mut folder, held) = Folder::open(&path, &self.name)?;
        let identity = held.secret.map_or_else(Identity::generate, Identity::from_secret);
        let secret = identity.to_secret();
        let options = self.options.identity(identity).known(held.known.clone());
        let options = held.port.into_iter().fold(options, Options::preferred_port);
        let (jobs, queue) = Jobs::new(held.known);
        let peer = net::start(config, options, core.with_disk(held.objects, jobs))?;
        folder.set_identity(secret, peer.port())?;
        let keeper = Keeper::start(folder, queue, peer.handle().clone());
        let mut world = World::on_network(peer);
        world.keeper = Some(keeper.map_err(NetworkError::System)?);
        Ok(world)
    }
}
