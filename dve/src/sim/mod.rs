//! Whole worlds in one thread, on a simulated network. Equal seeds give equal runs.
//!
//! Each peer is an ordinary [`World`], so the code that plays is the code that ships.

mod folder;

use std::{collections::BTreeMap, time::Duration};

pub use palmier_overlay::sim::{Delays, Faults, MatrixError, Peer};
use palmier_overlay::{Contact, sim::Simulator};

use self::folder::Folder;
use crate::{Id, Settings, Time, World, core::Core};

/// The name of every simulated world.
const WORLD: &str = "simulation";

/// A simulated network and its clock.
pub struct Simulation {
    simulator: Simulator<Core>,
    /// Whether new peers get a folder.
    durable: bool,
    folders: BTreeMap<Peer, Folder>,
}

impl Simulation {
    /// An empty network.
    pub fn new(seed: u64, delays: Delays) -> Self {
        Self { simulator: Simulator::new(seed, delays), durable: false, folders: BTreeMap::new() }
    }

    /// Gives each new peer a simulated data folder, from which [`Simulation::restart`] resumes it.
    #[must_use]
    pub fn with_folders(self) -> Self {
        Self { durable: true, ..self }
    }

    /// The simulated time.
    pub fn now(&self) -> Time {
        self.simulator.now()
    }

    /// A peer's node id.
    pub fn id(&self, peer: Peer) -> Id {
        self.simulator.id(peer)
    }

    /// Starts a new peer, which founds the world if `bootstrap` is empty.
    pub fn spawn(&mut self, settings: &Settings, bootstrap: &[Peer]) -> (Peer, World) {
        let folder = self.durable.then(Folder::default);
        let (core, _) = start(folder.as_ref(), settings);
        let (peer, handle) = self.simulator.spawn(settings.overlay(WORLD), bootstrap, core);
        self.folders.extend(folder.map(|folder| (peer, folder)));
        (peer, World::new(handle))
    }

    /// Starts a peer again with the same id, and crashes it first if it lives.
    pub fn restart(&mut self, peer: Peer, settings: &Settings, bootstrap: &[Peer]) -> World {
        let (core, known) = start(self.folders.get(&peer), settings);
        World::new(self.simulator.restart(peer, settings.overlay(WORLD), bootstrap, known, core))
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
        self.simulator.crash(peer);
    }

    /// Freezes a peer's process. It meets what it has missed when it wakes.
    pub fn pause(&mut self, peer: Peer, span: Duration) {
        self.simulator.pause(peer, span);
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
}

fn start(folder: Option<&Folder>, settings: &Settings) -> (Core, Vec<Contact>) {
    folder.map_or_else(|| (Core::new(settings), Vec::new()), |folder| folder.open(settings))
}
