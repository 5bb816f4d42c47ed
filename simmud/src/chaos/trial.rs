//! Playing one plan.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use palmier::{
    Error, Event, Time, World,
    sim::{Delays, Faults, Nat, Peer, Simulation},
};
use rand::{RngExt, seq::IteratorRandom};
use serde::Serialize;

use super::{
    herd::Herd,
    model::{GROUPS, Model},
    node::{Conduct, Node, Sound},
    plan::{Fault, Plan, Site, span},
};
use crate::random::{Random, Stream};

/// The time between the first peers' starts, and how long they play before the storm.
const ARRIVAL: Duration = Duration::from_millis(100);
const PRELUDE: Duration = Duration::from_secs(8);
/// Whatever its size, a world acts about this often in a second.
const ACTIONS: u64 = 30;
/// One action in this many comes with one on an entity.
const ENTITY_ACTIONS: u32 = 8;

/// What a trial did and checked, to show that it was not idle.
#[derive(Debug, Default, PartialEq, Serialize)]
pub(crate) struct Evidence {
    pub(crate) faults: u64,
    pub(crate) deliveries: u64,
    pub(crate) gaps: u64,
    pub(crate) writes: u64,
    pub(crate) conflicts: u64,
    /// Entities that entered a view, and cells that were checked at rest.
    pub(crate) entries: u64,
    pub(crate) cells: u64,
    /// The longest time from the end of the faults until everything was right.
    pub(crate) convergence_s: u64,
}

impl Evidence {
    pub(super) fn add(&mut self, other: &Self) {
        self.faults += other.faults;
        self.deliveries += other.deliveries;
        self.gaps += other.gaps;
        self.writes += other.writes;
        self.conflicts += other.conflicts;
        self.entries += other.entries;
        self.cells += other.cells;
        self.convergence_s = self.convergence_s.max(other.convergence_s);
    }
}

/// When a peer next acts, and whether it has since its start.
#[derive(Default)]
struct Turn {
    next: Time,
    begun: bool,
}

pub(super) struct Trial<'a, C> {
    pub(super) plan: &'a Plan,
    pub(super) simulation: Simulation,
    pub(super) model: Model,
    /// The living peers, by number.
    pub(super) nodes: BTreeMap<usize, Node>,
    pub(super) random: Random,
    pub(super) nats: Vec<Nat>,
    peers: Vec<Peer>,
    turns: Vec<Turn>,
    playing: bool,
    storm_begins: Time,
    pub(super) conduct: C,
}

impl<'a, C: Conduct> Trial<'a, C> {
    pub(super) fn new(plan: &'a Plan, conduct: C) -> Self {
        let simulation = Simulation::new(plan.seed, Delays::uniform());
        let simulation = if plan.skew { simulation.with_skew() } else { simulation };
        Self {
            plan,
            simulation: if plan.folders { simulation.with_folders() } else { simulation },
            model: Model::new(plan.gentle),
            nodes: BTreeMap::new(),
            random: Stream::Script.of(plan.seed, 0),
            nats: Vec::new(),
            peers: Vec::new(),
            turns: Vec::new(),
            playing: false,
            storm_begins: Time::ZERO + ARRIVAL * plan.peers as u32 + 2 * PRELUDE,
            conduct,
        }
    }

    /// Fails with the first violation.
    pub(super) fn run(mut self) -> Result<Evidence> {
        for _ in 0..self.plan.peers {
            self.inject(&Fault::Join);
            self.pass(self.simulation.now() + ARRIVAL)?;
        }
        self.pass(self.simulation.now() + PRELUDE)?;
        self.playing = true;
        for (at, fault) in &self.plan.faults {
            self.pass(self.storm_begins + *at)?;
            self.inject(fault);
        }
        self.pass(self.storm_begins + self.plan.storm)?;
        self.playing = false;
        self.inject(&Fault::Heal);
        self.inject(&Fault::Weather(Faults::default()));
        let convergence = self.converge()?;
        let cells = self.cells().len() as u64;
        self.disperse()?;
        let Model { updates, objects, views } = self.model;
        Ok(Evidence {
            faults: self.plan.faults.len() as u64,
            deliveries: updates.deliveries,
            gaps: updates.gaps,
            writes: objects.confirmed,
            conflicts: objects.conflicts,
            entries: views.entries,
            cells,
            convergence_s: convergence.as_secs(),
        })
    }

    /// Restarts the peers whose folders may hold the only copy of something.
    pub(super) fn recall(&mut self) {
        for peer in 0..self.peers.len() {
            if self.plan.folders && !self.nodes.contains_key(&peer) {
                self.inject(&Fault::Restart(peer));
            }
        }
    }

    /// Lets the peers play, and checks all that they report.
    pub(super) fn pass(&mut self, until: Time) -> Result<()> {
        while let Some(peer) = self.simulation.step(until) {
            let Some(life) = self.nodes.get(&peer.index()).map(|node| node.life) else { continue };
            let seconds = self.simulation.now().as_micros() as f64 / 1e6
                - self.storm_begins.as_micros() as f64 / 1e6;
            self.attend(peer).with_context(|| format!("at {seconds:.3} s, {life}"))?;
        }
        Ok(())
    }

    fn attend(&mut self, peer: Peer) -> Result<()> {
        let (index, now) = (peer.index(), self.simulation.now());
        let Some(node) = self.nodes.get_mut(&index) else { return Ok(()) };
        let conduct: &mut dyn Conduct = if index == 0 { &mut self.conduct } else { &mut Sound };
        if !std::mem::replace(&mut self.turns[index].begun, true) {
            node.herd
                .begin(&node.world, &mut self.model.views, &mut self.random)
                .or_else(excuse)?;
        }
        node.check_clock(conduct)?;
        while let Some(event) = node.world.poll() {
            let events = conduct.report(&node.world, event);
            let stopped = events.contains(&Event::Stopped);
            for event in events {
                node.on_event(&mut self.model, event)?;
            }
            if stopped {
                self.bury(index);
                return Ok(());
            }
        }
        if self.turns[index].next <= now {
            if self.playing && node.joined && !node.leaving {
                node.act(&mut self.model, &mut self.random, conduct);
                if self.random.random_ratio(1, ENTITY_ACTIONS) {
                    let views = &mut self.model.views;
                    node.herd.act(&node.world, views, &mut self.random).or_else(excuse)?;
                }
            }
            let pause = span(&mut self.random, 1..2000 * self.plan.peers as u64 / ACTIONS);
            self.turns[index].next = now + pause;
            self.simulation.alarm(peer, now + pause);
        }
        if self.playing && !node.leaving {
            let frame = node.herd.walk(&node.world, &mut self.model.views, now).or_else(excuse)?;
            frame.into_iter().for_each(|frame| self.simulation.alarm(peer, frame));
        }
        Ok(())
    }

    fn inject(&mut self, fault: &Fault) {
        match *fault {
            Fault::Join => {
                let bootstrap = self.bootstrap();
                let Site { nat, lan } =
                    self.plan.sites.get(self.peers.len()).copied().unwrap_or_default();
                let (peer, world) = match lan {
                    Some(lan) => self.simulation.start_on_lan(&self.plan.settings, &bootstrap, lan),
                    None => self.simulation.start(&self.plan.settings, &bootstrap),
                };
                self.simulation.set_nat(peer, nat);
                self.nats.push(nat);
                self.peers.push(peer);
                self.turns.push(Turn::default());
                self.seat(peer, world);
            }
            Fault::Crash(peer) => self.bury(peer),
            Fault::Leave(peer) => {
                if let Some(node) = self.nodes.get_mut(&peer) {
                    node.leaving = true;
                    node.world.leave();
                }
            }
            Fault::Restart(peer) => {
                self.bury(peer);
                let bootstrap = if peer == 0 { Vec::new() } else { self.bootstrap() };
                self.restart(peer, &bootstrap);
            }
            Fault::Blackout => {
                let living: Vec<usize> = self.nodes.keys().copied().collect();
                living.iter().for_each(|&peer| self.bury(peer));
                let founder = [self.peers[0]];
                for peer in living {
                    self.restart(peer, if peer == 0 { &[] } else { &founder });
                }
            }
            Fault::Pause(peer, span) => self.simulation.pause(self.peers[peer], span),
            Fault::Weather(faults) => self.simulation.set_faults(faults),
            Fault::Cut { from, to } => self.simulation.cut(self.peers[from], self.peers[to]),
            Fault::Partition(ref side) => {
                let side: Vec<Peer> = side.iter().map(|&peer| self.peers[peer]).collect();
                self.simulation.partition(&side);
            }
            Fault::Heal => self.simulation.heal(),
            Fault::Move(peer) => self.simulation.relocate(self.peers[peer]),
            Fault::Router(peer, nat) => {
                self.simulation.set_nat(self.peers[peer], nat);
                self.nats[peer] = nat;
            }
            Fault::Deafen(peer) => self.simulation.set_deaf(self.peers[peer], true),
        }
    }

    /// Two random peers, and the founder.
    fn bootstrap(&mut self) -> Vec<Peer> {
        let others = self.nodes.keys().skip(1).map(|&peer| self.peers[peer]);
        let mut peers = others.sample(&mut self.random, 2);
        peers.extend(self.peers.first());
        peers
    }

    fn restart(&mut self, peer: usize, bootstrap: &[Peer]) {
        let world = self.simulation.restart(self.peers[peer], &self.plan.settings, bootstrap);
        self.seat(self.peers[peer], world);
    }

    fn seat(&mut self, peer: Peer, world: World) {
        let life = self.model.updates.start(world.id(), peer.index());
        let herd = Herd::new(life, self.plan.land, self.plan.entities.div_ceil(self.plan.peers));
        let mut node = Node::new(world, life, herd);
        for group in (0..GROUPS.len()).filter(|_| self.random.random()) {
            node.toggle(&mut self.model, group);
        }
        self.nodes.insert(peer.index(), node);
        self.turns[peer.index()] = Turn::default();
        self.simulation.alarm(peer, self.simulation.now());
    }

    fn bury(&mut self, peer: usize) {
        let Some(node) = self.nodes.remove(&peer) else { return };
        self.simulation.crash(self.peers[peer]);
        self.model.updates.end(node.life);
        self.model.views.end(node.life);
        if !self.plan.folders {
            let worlds = || self.nodes.values().map(|node| &node.world);
            self.model.objects.bereave(|group| worlds().flat_map(|it| it.objects(group)).collect());
        }
    }
}

/// Only a peer that is stopping may refuse a call about its entities.
fn excuse<T: Default>(error: anyhow::Error) -> Result<T> {
    if error.downcast_ref() == Some(&Error::Stopped) { Ok(T::default()) } else { Err(error) }
}
