//! The paths between peers: how long they are, and what goes wrong on them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use rand::{RngExt, SeedableRng};

use super::{Delays, Peer};
use crate::Random;

const LAN_DELAY: Duration = Duration::from_micros(300);

/// What goes wrong with packets, on every path alike.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Faults {
    /// The share of IP packets that are lost. A stream sends them again, and waits for them.
    pub loss: f64,
    /// The share of datagrams that arrive twice.
    pub duplication: f64,
    /// Each datagram is late by a random time up to this, so that others overtake it.
    pub reordering: Duration,
}

pub(super) struct Paths {
    pub(super) faults: Faults,
    delays: Delays,
    topology: u64,
    seeds: Random,
    /// Each peer's own stream, which decides the faults of what it sends.
    random: Vec<Random>,
    /// The side of the partition that each peer is on. Those beyond the end are on side 0.
    sides: Vec<u32>,
    partitions: u32,
    /// The LAN of each peer that is on one.
    lans: BTreeMap<Peer, u32>,
    cuts: BTreeSet<(Peer, Peer)>,
}

impl Paths {
    pub(super) fn new(delays: Delays, topology: u64, seeds: Random) -> Self {
        let (faults, random, sides, lans, cuts) = Default::default();
        Self { faults, delays, topology, seeds, random, sides, partitions: 0, lans, cuts }
    }

    pub(super) fn add_peer(&mut self) {
        self.random.push(Random::seed_from_u64(self.seeds.random()));
    }

    pub(super) fn delay(&self, from: Peer, to: Peer) -> Duration {
        if self.share_lan(from, to) {
            LAN_DELAY
        } else {
            self.delays.between(self.topology, from, to)
        }
    }

    pub(super) fn set_lan(&mut self, peer: Peer, lan: u32) {
        self.lans.insert(peer, lan);
    }

    pub(super) fn share_lan(&self, one: Peer, other: Peer) -> bool {
        self.lans.get(&one).is_some_and(|lan| self.lans.get(&other) == Some(lan))
    }

    /// The others on a peer's LAN.
    pub(super) fn on_lan_of(&self, peer: Peer) -> impl Iterator<Item = Peer> {
        self.lans.keys().copied().filter(move |&other| other != peer && self.share_lan(peer, other))
    }

    pub(super) fn is_open(&self, from: Peer, to: Peer) -> bool {
        let side = |peer: Peer| self.sides.get(peer.index()).copied().unwrap_or(0);
        side(from) == side(to) && !self.cuts.contains(&(from, to))
    }

    pub(super) fn partition(&mut self, side: &[Peer]) {
        self.partitions += 1;
        for peer in side {
            self.sides.resize(self.sides.len().max(peer.index() + 1), 0);
            self.sides[peer.index()] = self.partitions;
        }
    }

    pub(super) fn cut(&mut self, from: Peer, to: Peer) {
        self.cuts.insert((from, to));
    }

    pub(super) fn heal(&mut self) {
        self.sides.clear();
        self.cuts.clear();
    }

    /// Draws whether a packet is lost.
    pub(super) fn loses(&mut self, from: Peer) -> bool {
        self.happens(from, self.faults.loss)
    }

    /// Draws whether a datagram arrives twice.
    pub(super) fn duplicates(&mut self, from: Peer) -> bool {
        self.happens(from, self.faults.duplication)
    }

    /// Draws how late a datagram is.
    pub(super) fn lateness(&mut self, from: Peer) -> Duration {
        match self.faults.reordering {
            Duration::ZERO => Duration::ZERO,
            most => self.random[from.index()].random_range(Duration::ZERO..most),
        }
    }

    fn happens(&mut self, from: Peer, chance: f64) -> bool {
        chance > 0.0 && self.random[from.index()].random::<f64>() < chance
    }
}
