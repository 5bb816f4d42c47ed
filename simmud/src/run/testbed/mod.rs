//! What a run takes place on: the simulator, or real peers.

mod real;
mod simulated;

use std::time::Duration;

use anyhow::Result;
use palmier::{Event, Time, World, sim::Nat};

pub(crate) use self::{real::Real, simulated::Simulated};
use crate::measure::Clock;

/// A network and a clock. Peers are numbered from 0 in the order of their spawning.
pub(crate) trait Testbed {
    fn now(&self) -> Time;

    fn clock(&self) -> Clock;

    /// How long to wait before the next peer, when `spawned` are there and `joining` of them have
    /// yet to join. `None` waits for one of those.
    fn pace(&self, spawned: usize, joining: usize) -> Option<Duration>;

    /// Starts a peer that joins through `bootstrap`, or founds the world if that is empty.
    fn spawn(&mut self, bootstrap: &[usize]) -> Result<World>;

    /// Waits for a peer that has events or whose alarm rings, or until `until`.
    fn step(&mut self, until: Time) -> Option<usize>;

    /// The next event of a peer. After `None`, a further event makes `step` return that peer.
    fn poll(&mut self, peer: usize, world: &mut World) -> Option<Event>;

    fn alarm(&mut self, peer: usize, at: Time);

    fn crash(&mut self, peer: usize, world: &World);

    /// The one-way delay of the direct link between two peers, where it is known.
    fn delay(&self, _from: usize, _to: usize) -> Option<Duration> {
        None
    }

    /// Puts a peer behind a router. A real network cannot be told to.
    fn set_nat(&mut self, _peer: usize, _nat: Nat) {}

    /// Gives a peer an uplink of so many bytes a second. A real network cannot be told to.
    fn set_link(&mut self, _peer: usize, _rate: Option<u64>) {}

    /// Makes a peer a rogue. A real one cannot be.
    fn corrupt(&mut self, _world: &World) {}

    /// How many messages the rogues have not passed on.
    fn dropped_by_rogues(&self) -> u64 {
        0
    }

    /// Loses this share of all packets. A real network cannot be told to.
    fn lose(&mut self, _share: f64) {}

    /// Cuts `side` off from the rest, or heals if it is empty. A real network cannot be told to.
    fn partition(&mut self, _side: &[usize]) {}
}
