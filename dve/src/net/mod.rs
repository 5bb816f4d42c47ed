//! Starting a peer on the network.

mod writer;

use std::{num::NonZeroU64, ops::RangeBounds, path::PathBuf, time::Duration};

use palmier_overlay::{
    Config,
    net::{self, Address, Identity, Invitation, Options, PortMapping, Secret},
};

use self::writer::{Jobs, Writer};
use crate::{
    Act, FolderError, NetworkError, SettingError, Settings, Versions, World,
    limits::{DEFAULT_QUOTA, MIN_QUOTA},
    peer,
    store::{DiskUse, folder::Folder},
    vetting::Vet,
};

/// The longest that dropping a world waits: a little longer than a graceful leave can take.
const LEAVING: Duration = Duration::from_secs(30);

/// Describes a peer before it starts. [`World::named`] makes one.
#[derive(Debug, Clone)]
#[must_use]
pub struct Builder {
    name: String,
    settings: Settings,
    options: Options,
    version: Option<(u32, Versions)>,
    lan: bool,
    vet: Vet,
    identity: Option<Identity>,
    new_identity: bool,
    data_dir: Option<PathBuf>,
    quota: u64,
    keep_all: bool,
    shares_runtime: bool,
}

/// Why a peer did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A setting, an address or a socket does not work. The inner error says which to change.
    #[error(transparent)]
    Network(#[from] NetworkError),
    /// The data folder [cannot be used](crate::FolderProblem). It is left as it was.
    #[error(transparent)]
    Folder(#[from] FolderError),
}

/// A peer on the network. Dropping it waits until that has stopped and its folder is closed.
struct Running {
    peer: net::Peer<peer::Peer>,
    identity: Identity,
    _writer: Option<Writer>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.peer.wait(LEAVING);
    }
}

impl World {
    /// Describes a peer of the world with this name.
    pub fn named(name: &str) -> Builder {
        Builder {
            name: name.into(),
            settings: Settings::default(),
            options: Options::default(),
            version: None,
            lan: false,
            vet: Vet::default(),
            identity: None,
            new_identity: false,
            data_dir: None,
            quota: DEFAULT_QUOTA,
            keep_all: false,
            shares_runtime: false,
        }
    }

    /// This peer's key, which [`Builder::identity`] takes. A simulated peer has none.
    pub fn identity(&self) -> Option<Identity> {
        self.running().map(|it| it.identity.clone())
    }

    /// This peer's libp2p peer id. A simulated peer has none.
    pub fn peer_id(&self) -> Option<String> {
        self.running().map(|it| it.peer.peer_id())
    }

    /// The addresses at which others can reach this peer. The first serves best to bootstrap from.
    pub fn addresses(&self) -> Vec<String> {
        self.running().map(|it| it.peer.addresses()).unwrap_or_default()
    }

    /// What takes a friend into this world: send them its text, which is an [`Address`] to
    /// [bootstrap](Builder::bootstrap) from. It holds the secret. Ask anew each time, since addresses change.
    ///
    /// There is none until this peer has joined and, with [`Builder::upnp`], the router has answered.
    pub fn invitation(&self) -> Option<Invitation> {
        self.running()?.peer.invitation()
    }

    /// What has come of [`Builder::upnp`].
    pub fn port_mapping(&self) -> PortMapping {
        self.running().map(|it| it.peer.port_mapping()).unwrap_or_default()
    }

    fn running(&self) -> Option<&Running> {
        self.driver.downcast_ref()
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
    ///
    /// An [`Invitation`] also brings the world's name and its secret, in place of any others.
    pub fn bootstrap(self, address: Address) -> Self {
        let name = address.invitation().map_or(self.name, |it| it.world().into());
        Self { name, options: self.options.bootstrap(address), ..self }
    }

    /// States the game's version and those that it plays with, as in `version(3, 2..)`. Two peers
    /// play together if each names the other's. A newcomer is otherwise
    /// [refused](crate::Event::Refused), with both numbers. A game that states none is version 0.
    pub fn version(self, version: u32, plays_with: impl RangeBounds<u32>) -> Self {
        Self { version: Some((version, Versions::new(plays_with))), ..self }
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

    /// Asks the router to forward this peer's port, by UPnP, NAT-PMP or PCP, until the peer stops.
    /// [`World::port_mapping`] says whether it does.
    pub fn upnp(self) -> Self {
        Self { options: self.options.upnp(), ..self }
    }

    /// Relays at most this many bytes a second for other peers, in place of 8 MiB.
    pub fn relay_budget(self, bytes_per_second: NonZeroU64) -> Self {
        Self { options: self.options.relay_budget(bytes_per_second), ..self }
    }

    /// Gives the peer its [rule](World::vet) before it serves anybody.
    pub fn vet(self, allows: impl Fn(&Act) -> bool + Send + Sync + 'static) -> Self {
        Self { vet: Vet::new(allows), ..self }
    }

    /// Starts as the player with this key, which a game can keep anywhere by [`Identity::export`].
    /// Of two running peers with one key, the later is [refused](crate::Event::Refused).
    pub fn identity(self, identity: Identity) -> Self {
        Self { identity: Some(identity), ..self }
    }

    /// Replaces the key in the data folder, with the one given or a new one, and keeps the objects.
    /// That makes a copied folder a player of its own.
    pub fn new_identity(self) -> Self {
        Self { new_identity: true, ..self }
    }

    /// Keeps the peer's identity, its port, the peers it knows and its objects in a folder.
    /// Starting then reads the folder, and dropping the [`World`] waits until it is closed.
    pub fn data_dir(self, path: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(path.into()), ..self }
    }

    /// Lets the data folder take this many bytes of objects, in place of [`DEFAULT_QUOTA`].
    pub fn quota(self, bytes: u64) -> Self {
        Self { quota: bytes, ..self }
    }

    /// Makes this an always-on host. Its data folder keeps every group of the world, and when the
    /// others have been gone for 30 s it takes them to be [gone for good](World::promote).
    pub fn keep_all(self) -> Self {
        Self { keep_all: true, ..self }
    }

    /// Runs the peer as a task of the present tokio runtime, which suits a process with many peers.
    /// Dropping the world then stops it at once, so [leave](World::leave) first.
    pub fn share_runtime(self) -> Self {
        Self { shares_runtime: true, ..self }
    }

    /// Starts the peer on a thread of its own, and returns without waiting for the network.
    pub fn start(self) -> Result<World, StartError> {
        let config = self.config().map_err(NetworkError::from)?;
        let mut parts = peer::Peer::new(&self.settings);
        let (mut options, mut identity, mut opened) = (self.options, self.identity, None);
        if let Some(path) = &self.data_dir {
            let given = identity.as_ref().filter(|_| !self.new_identity).map(Identity::to_secret);
            let (folder, held) = Folder::open(path, &self.name, given)?;
            identity =
                identity.or(held.secret.filter(|_| !self.new_identity).map(Identity::from_secret));
            options = options.known(held.known.clone());
            if let Some(port) = held.port {
                options = options.preferred_port(port);
            }
            let copied = held.copied || self.new_identity;
            let uses = DiskUse { quota: self.quota, keep_all: self.keep_all, copied };
            let (jobs, queue) = Jobs::new(held.known, held.clock);
            parts = peer::Peer::on_disk(&self.settings, held.saved, uses, jobs);
            opened = Some((folder, queue));
        }
        let identity = identity.unwrap_or_else(Identity::generate);
        let options = options.identity(identity.clone());
        // The game's runtime may stop before the world is dropped.
        let options = if self.shares_runtime { options } else { options.own_thread() };
        parts.vet(move |act| self.vet.allows(*act));
        let peer = net::start(config, options, parts)?;
        let mut writer = None;
        if let Some((mut folder, queue)) = opened {
            folder.set_identity(identity.to_secret(), peer.port())?;
            let started = Writer::start(folder, queue, peer.handle().clone());
            writer = Some(started.map_err(NetworkError::System)?);
        }
        let mut world = World::new(peer.handle().clone());
        world.driver = Box::new(Running { peer, identity, _writer: writer });
        Ok(world)
    }

    /// Checks the settings first, since a folder must not be given a name that no world can have.
    fn config(&self) -> Result<Config, SettingError> {
        let mut config = self.settings.overlay(&self.name);
        config.lan = self.lan;
        self.version.inspect(|&it| (config.game_version, config.plays_with) = it);
        config.validate()?;
        SettingError::check("quota", self.quota, MIN_QUOTA..=u64::MAX)?;
        if self.keep_all && self.data_dir.is_none() {
            return Err(SettingError::new("keep-all", "needs a data folder"));
        }
        Ok(config)
    }
}
