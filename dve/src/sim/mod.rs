//! Whole worlds in one thread, on a simulated network. Equal seeds give equal runs.
//!
//! Each peer is an ordinary [`World`], so the code that plays is the code that ships.

mod folder;
mod rogue;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::Duration,
};

pub use palmier_overlay::sim::{Delays, Faults, MatrixError, Nat, Peer};
use palmier_overlay::{Config, Contact, PublicKey, sim::Simulator};
use parking_lot::Mutex;

pub use self::folder::Folder;
use self::{
    folder::Drive,
    rogue::{Gang, Rogue},
};
use crate::{Id, Settings, Time, World, peer};

/// The name of every simulated world.
const WORLD: &str = "simulation";

/// A simulated network and its clock.
pub struct Simulation {
    simulator: Simulator<peer::Peer>,
    /// The folder that new peers get.
    folder: Option<Folder>,
    folders: BTreeMap<Peer, Drive>,
    on_lan: BTreeSet<Peer>,
    gang: Arc<Mutex<Gang>>,
}

impl Simulation {
    /// An empty network.
    pub fn new(seed: u64, delays: Delays) -> Self {
        Self {
            simulator: Simulator::new(seed, delays),
            folder: None,
            folders: BTreeMap::new(),
            on_lan: BTreeSet::new(),
            gang: Arc::default(),
        }
    }

    /// Gives each new peer a simulated data folder, from which [`Simulation::restart`] resumes it.
    #[must_use]
    pub fn with_folders(self) -> Self {
        Self { folder: Some(Folder::default()), ..self }
    }

    /// Gives the peers that start from now on such a folder, or none.
    pub fn set_folder(&mut self, folder: Option<Folder>) {
        self.folder = folder;
    }

    /// Gives each new peer a clock of its own, up to an hour off and drifting by up to 100 ppm.
    /// [`World::now`] reads that clock, while the simulation's methods keep to the true time.
    #[must_use]
    pub fn with_skew(self) -> Self {
        Self { simulator: self.simulator.with_skew(), ..self }
    }

    /// Gives each new peer [such a link](Simulation::set_link).
    #[must_use]
    pub fn with_links(self, bytes_per_second: Option<u64>) -> Self {
        Self { simulator: self.simulator.with_links(bytes_per_second), ..self }
    }

    /// The true simulated time.
    pub fn now(&self) -> Time {
        self.simulator.now()
    }

    /// A peer's node id.
    pub fn id(&self, peer: Peer) -> Id {
        self.simulator.id(peer)
    }

    /// Starts a new peer, which founds the world if `bootstrap` is empty.
    pub fn start(&mut self, settings: &Settings, bootstrap: &[Peer]) -> (Peer, World) {
        self.launch(settings, bootstrap, false)
    }

    /// Starts a new peer on the LAN with this number, where it looks for others.
    pub fn start_on_lan(
        &mut self,
        settings: &Settings,
        bootstrap: &[Peer],
        lan: u32,
    ) -> (Peer, World) {
        let (peer, world) = self.launch(settings, bootstrap, true);
        self.simulator.set_lan(peer, lan);
        self.on_lan.insert(peer);
        (peer, world)
    }

    /// Starts a peer again with the same id, and crashes it first if it lives.
    pub fn restart(&mut self, peer: Peer, settings: &Settings, bootstrap: &[Peer]) -> World {
        let (parts, known) = open(self.folders.get(&peer), settings, self.now());
        let config = config(settings, self.on_lan.contains(&peer));
        World::new(self.simulator.restart(peer, config, bootstrap, known, parts))
    }

    /// Starts a new peer from a copy of another's folder, with the same identity unless it is to be
    /// `renamed`. Without a folder, only the identity is copied.
    pub fn start_copy(
        &mut self,
        of: Peer,
        settings: &Settings,
        bootstrap: &[Peer],
        renamed: bool,
    ) -> (Peer, World) {
        let folder = self.folders.get(&of).map(Drive::copy);
        let (parts, known) = open(folder.as_ref(), settings, self.now());
        let config = config(settings, false);
        let (peer, handle) = if renamed {
            let (peer, _) =
                self.simulator.spawn(config.clone(), bootstrap, peer::Peer::new(settings));
            (peer, self.simulator.restart(peer, config, bootstrap, known, parts))
        } else {
            self.simulator.spawn_twin(of, config, bootstrap, known, parts)
        };
        self.folders.extend(folder.map(|folder| (peer, folder)));
        (peer, World::new(handle))
    }

    /// Starts a new peer whose key was picked for its id.
    #[doc(hidden)]
    pub fn start_as(
        &mut self,
        key: PublicKey,
        settings: &Settings,
        bootstrap: &[Peer],
    ) -> (Peer, World) {
        let (peer, handle) = self.simulator.spawn_as(
            key,
            config(settings, false),
            bootstrap,
            peer::Peer::new(settings),
        );
        (peer, World::new(handle))
    }

    /// Has a peer's new connections come from the public address of the peer `of`. Until then each peer
    /// has an address block of its own.
    pub fn share_address(&mut self, peer: Peer, of: Peer) {
        self.simulator.share_address(peer, of);
    }

    /// Makes a peer a rogue, until it restarts. It drops what it should pass on, or hands it to another
    /// rogue, and alters the objects that it holds.
    pub fn corrupt(&mut self, world: &World) {
        world.with_overlay(|overlay| {
            self.gang.lock().members.insert(overlay.id(), overlay.contact().clone());
            overlay.set_conduct(Rogue { me: overlay.id(), gang: self.gang.clone() });
        });
    }

    /// How many messages the rogues have not passed on.
    pub fn dropped_by_rogues(&self) -> u64 {
        self.gang.lock().dropped
    }

    /// The bytes of keys and values in a peer's folder.
    pub fn folder_bytes(&self, peer: Peer) -> usize {
        self.folders.get(&peer).map_or(0, Drive::bytes)
    }

    /// Has every save to a peer's folder fail, as on a full disk, or work again.
    pub fn set_disk_failing(&mut self, peer: Peer, failing: bool) {
        self.folders.get(&peer).inspect(|folder| folder.set_failing(failing));
    }

    /// Runs until a peer has events or its alarm rings, and returns that peer at exactly that
    /// time. Returns `None` once all that is due by `until` is done.
    pub fn step(&mut self, until: Time) -> Option<Peer> {
        self.simulator.step(until)
    }

    /// Makes [`Simulation::step`] return this peer at a time, or after its pause if it is paused.
    pub fn alarm(&mut self, peer: Peer, at: Time) {
        self.simulator.alarm(peer, at);
    }

    /// Stops a peer without a word to anyone.
    pub fn crash(&mut self, peer: Peer) {
        self.gang.lock().members.remove(&self.simulator.id(peer));
        self.simulator.crash(peer);
    }

    /// Freezes a peer's process. It meets what it has missed when it wakes.
    pub fn pause(&mut self, peer: Peer, span: Duration) {
        self.simulator.pause(peer, span);
    }

    /// Puts a peer behind a router, or takes that away. Its open connections go on.
    pub fn set_nat(&mut self, peer: Peer, nat: Nat) {
        self.simulator.set_nat(peer, nat);
    }

    /// Gives a peer an uplink of this capacity and a downlink of ten times that, or lifts the
    /// limit. Each has a queue of 100 ms that drops at its tail. The peer is not told.
    pub fn set_link(&mut self, peer: Peer, bytes_per_second: Option<u64>) {
        self.simulator.set_link(peer, bytes_per_second);
    }

    /// Keeps its LAN's multicast from a peer, as some access points do, or lets it through again.
    pub fn set_deaf(&mut self, peer: Peer, deaf: bool) {
        self.simulator.set_deaf(peer, deaf);
    }

    /// Gives a peer a new address, which breaks all its connections without a word.
    pub fn relocate(&mut self, peer: Peer) {
        self.simulator.relocate(peer);
    }

    /// The one-way delay between two peers.
    pub fn delay(&self, from: Peer, to: Peer) -> Duration {
        self.simulator.delay(from, to)
    }

    /// Sets what goes wrong with the packets that are sent from now on.
    pub fn set_faults(&mut self, faults: Faults) {
        self.simulator.set_faults(faults);
    }

    /// Cuts these peers off from all others, present and future, until [`Simulation::heal`].
    pub fn partition(&mut self, side: &[Peer]) {
        self.simulator.partition(side);
    }

    /// Drops every packet in one direction between two peers, until [`Simulation::heal`].
    pub fn cut(&mut self, from: Peer, to: Peer) {
        self.simulator.cut(from, to);
    }

    /// Ends all partitions and cuts.
    pub fn heal(&mut self) {
        self.simulator.heal();
    }

    fn launch(&mut self, settings: &Settings, bootstrap: &[Peer], lan: bool) -> (Peer, World) {
        let folder = self.folder.map(Drive::new);
        let (parts, _) = open(folder.as_ref(), settings, self.now());
        let (peer, handle) = self.simulator.spawn(config(settings, lan), bootstrap, parts);
        self.folders.extend(folder.map(|folder| (peer, folder)));
        (peer, World::new(handle))
    }
}

impl fmt::Debug for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulation").field("now", &self.now()).finish_non_exhaustive()
    }
}

fn config(settings: &Settings, lan: bool) -> Config {
    let mut config = settings.overlay(WORLD);
    config.lan = lan;
    config
}

fn open(folder: Option<&Drive>, settings: &Settings, now: Time) -> (peer::Peer, Vec<Contact>) {
    match folder {
        Some(folder) => folder.open(settings, now),
        None => (peer::Peer::new(settings), Vec::new()),
    }
}
