//! The simulator as a testbed.

use std::time::Duration;

use anyhow::Result;
use palmier::{
    Event, Settings, Time, World,
    sim::{Delays, Faults, Nat, Peer, Simulation},
};

use super::Testbed;
use crate::measure::Clock;

/// The share by which the world grows in a second while peers join.
const GROWTH: f64 = 0.1;
/// The peers that join in a second while the world is small.
const LEAST_RATE: f64 = 4.0;

pub(crate) struct Simulated {
    simulation: Simulation,
    settings: Settings,
    peers: Vec<Peer>,
}

impl Simulated {
    pub(crate) fn new(seed: u64, delays: Delays, skew: bool, settings: Settings) -> Self {
        let simulation = Simulation::new(seed, delays);
        let simulation = if skew { simulation.with_skew() } else { simulation };
        Self { simulation, settings, peers: Vec::new() }
    }

    fn named(&self, indices: &[usize]) -> Vec<Peer> {
        indices.iter().map(|&index| self.peers[index]).collect()
    }
}

impl Testbed for Simulated {
    fn now(&self) -> Time {
        self.simulation.now()
    }

    fn clock(&self) -> Clock {
        0
    }

    fn pace(&self, spawned: usize, _joining: usize) -> Option<Duration> {
        Some(Duration::from_secs(1).div_f64((spawned as f64 * GROWTH).max(LEAST_RATE)))
    }

    fn spawn(&mut self, bootstrap: &[usize]) -> Result<World> {
        let (peer, world) = self.simulation.start(&self.settings, &self.named(bootstrap));
        self.peers.push(peer);
        Ok(world)
    }

    fn step(&mut self, until: Time) -> Option<usize> {
        self.simulation.step(until).map(|peer| peer.index())
    }

    fn poll(&mut self, _peer: usize, world: &mut World) -> Option<Event> {
        world.poll()
    }

    fn alarm(&mut self, peer: usize, at: Time) {
        self.simulation.alarm(self.peers[peer], at);
    }

    fn crash(&mut self, peer: usize, _world: &World) {
        self.simulation.crash(self.peers[peer]);
    }

    fn delay(&self, from: usize, to: usize) -> Option<Duration> {
        Some(self.simulation.delay(*self.peers.get(from)?, *self.peers.get(to)?))
    }

    fn set_nat(&mut self, peer: usize, nat: Nat) {
        self.simulation.set_nat(self.peers[peer], nat);
    }

    fn set_link(&mut self, peer: usize, rate: Option<u64>) {
        self.simulation.set_link(self.peers[peer], rate);
    }

    fn corrupt(&mut self, world: &World) {
        self.simulation.corrupt(world);
    }

    fn dropped_by_rogues(&self) -> u64 {
        self.simulation.dropped_by_rogues()
    }

    fn lose(&mut self, share: f64) {
        self.simulation.set_faults(Faults { loss: share, ..Faults::default() });
    }

    fn partition(&mut self, side: &[usize]) {
        if side.is_empty() {
            self.simulation.heal();
        } else {
            self.simulation.partition(&self.named(side));
        }
    }
}
