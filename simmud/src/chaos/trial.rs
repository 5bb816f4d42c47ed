//! Playing one plan.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use palmier::{
    Error, Event, Time,
    sim::{Delays, Faults, Peer, Simulation},
};
use rand::{RngExt, seq::IteratorRandom};
use serde::Serialize;

use super::{
    events::EventPlayer,
    model::{Assumptions, Model},
    monsters::OwnMonsters,
    node::{Behaviour, Honest, Node},
    plan::{Fault, Plan, Site, Theme, span},
};
use crate::random::{Random, Stream};

/// The time between the first peers' starts, and how long they play before the fault phase.
const ARRIVAL: Duration = Duration::from_millis(100);
const WARMUP: Duration = Duration::from_secs(8);
/// After a shorter cut, a peer has found the trunk again before it stops waiting for that.
const BRIEF: Duration = Duration::from_secs(20);
/// Whatever its size, a world acts about this often in a second.
const ACTIONS: u64 = 30;
/// One action in this many comes with one on an entity.
const ENTITY_ACTIONS: u32 = 8;
/// How long after the first fault a branch may be promoted unasked: with a host, and without.
const PROMOTIONS: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(600)];
/// How long a peer with a folder has run before every root must know of it.
const INTRODUCTION: Duration = Duration::from_secs(12);

/// What a trial did and checked, to show that it was not idle.
#[derive(Debug, Default, PartialEq, Serialize)]
pub(crate) struct Coverage {
    pub(crate) faults: u64,
    pub(crate) deliveries: u64,
    pub(crate) gaps: u64,
    pub(crate) writes: u64,
    pub(crate) provisional: u64,
    pub(crate) conflicts: u64,
    pub(crate) forks: u64,
    pub(crate) adoptions: u64,
    /// Entities that entered a view, and cells that were checked at rest.
    pub(crate) entries: u64,
    pub(crate) cells: u64,
    /// Single events that a listener heard, and those that one did not hear while somebody was told.
    pub(crate) heard: u64,
    pub(crate) reported_losses: u64,
    /// Steps of continuous events that a listener heard, and amendments and ends that were confirmed.
    pub(crate) steps: u64,
    pub(crate) amendments: u64,
    pub(crate) zone_members: u64,
    pub(crate) searches: u64,
    /// In the arena: hits with a final answer, and items that were found in exactly one place.
    pub(crate) hits: u64,
    pub(crate) items: u64,
    /// Cells of the listeners' octree that were in use at rest because another had split.
    pub(crate) split_event_cells: u64,
    /// The longest time from the end of the faults until everything was right.
    pub(crate) convergence_s: u64,
}

impl Coverage {
    pub(super) fn add(&mut self, other: &Self) {
        self.faults += other.faults;
        self.deliveries += other.deliveries;
        self.gaps += other.gaps;
        self.writes += other.writes;
        self.provisional += other.provisional;
        self.conflicts += other.conflicts;
        self.forks += other.forks;
        self.adoptions += other.adoptions;
        self.entries += other.entries;
        self.cells += other.cells;
        self.heard += other.heard;
        self.reported_losses += other.reported_losses;
        self.steps += other.steps;
        self.amendments += other.amendments;
        self.zone_members += other.zone_members;
        self.searches += other.searches;
        self.hits += other.hits;
        self.items += other.items;
        self.split_event_cells += other.split_event_cells;
        self.convergence_s = self.convergence_s.max(other.convergence_s);
    }
}

/// When a peer next acts, and whether it has since its start.
#[derive(Default)]
pub(super) struct Turn {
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
    /// By number: where each is, the machine that it runs on, and its turn.
    pub(super) sites: Vec<Site>,
    pub(super) peers: Vec<Peer>,
    pub(super) turns: Vec<Turn>,
    /// The machines that hold a copy of a peer's folder, and are off.
    pub(super) spares: BTreeMap<usize, Peer>,
    /// Whether a fault has got in the way of packets, and whether a peer has lost its memory.
    pub(super) disturbed: bool,
    pub(super) lost_state: bool,
    playing: bool,
    faults_begin: Time,
    pub(super) behaviour: C,
}

impl<'a, C: Behaviour> Trial<'a, C> {
    pub(super) fn new(plan: &'a Plan, behaviour: C) -> Self {
        let simulation = Simulation::new(plan.seed, Delays::uniform());
        let simulation = if plan.skew { simulation.with_skew() } else { simulation };
        Self {
            plan,
            simulation,
            model: Model::new(Assumptions {
                gentle: plan.theme == Theme::Gentle,
                forgets: plan.mass_deletes,
                cut_off: (plan.theme == Theme::Outages).then(Default::default),
                brief: plan.theme == Theme::Outages,
                ..Assumptions::default()
            }),
            nodes: BTreeMap::new(),
            random: Stream::Script.of(plan.seed, 0),
            sites: Vec::new(),
            spares: BTreeMap::new(),
            disturbed: false,
            lost_state: false,
            peers: Vec::new(),
            turns: Vec::new(),
            playing: false,
            faults_begin: Time::ZERO + ARRIVAL * plan.peers as u32 + 2 * WARMUP,
            behaviour,
        }
    }

    /// Fails with the first violation.
    pub(super) fn run(mut self) -> Result<Coverage> {
        for _ in 0..self.plan.peers {
            self.inject(&Fault::Join);
            self.pass(self.simulation.now() + ARRIVAL)?;
        }
        self.pass(self.simulation.now() + WARMUP)?;
        self.playing = true;
        for (index, (at, fault)) in self.plan.faults.iter().enumerate() {
            self.pass(self.faults_begin + *at)?;
            if matches!(fault, Fault::Partition(_)) {
                let heal = self.plan.faults.get(index + 1);
                self.model.assumed.brief &= heal.is_some_and(|(heal, _)| *heal < *at + BRIEF);
            }
            self.inject_planned(fault);
        }
        self.pass(self.faults_begin + self.plan.fault_phase)?;
        self.playing = false;
        self.inject(&Fault::Heal);
        self.inject_planned(&Fault::Network(Faults::default()));
        let convergence = self.converge()?;
        let (reported_losses, split_event_cells) = self.probe_events()?;
        let cells = self.cells().len() as u64;
        self.tear_down()?;
        let Model {
            updates, objects, monsters, views, listeners, events, courses, searches, ..
        } = self.model;
        Ok(Coverage {
            faults: self.plan.faults.len() as u64,
            deliveries: updates.deliveries,
            gaps: updates.gaps,
            writes: objects.confirmed,
            provisional: objects.provisional,
            conflicts: objects.conflicts,
            forks: objects.forks(),
            adoptions: monsters.adoptions,
            entries: views.entries,
            cells,
            heard: events.heard,
            reported_losses,
            steps: courses.steps,
            amendments: courses.amendments,
            zone_members: listeners.members,
            hits: 0,
            items: 0,
            searches,
            split_event_cells,
            convergence_s: convergence.as_secs(),
        })
    }

    /// Lets the peers play, and checks all that they report.
    pub(super) fn pass(&mut self, until: Time) -> Result<()> {
        while let Some(peer) = self.simulation.step(until) {
            let Some(index) = self.peers.iter().position(|&known| known == peer) else { continue };
            let Some(run) = self.nodes.get(&index).map(|node| node.run) else { continue };
            let seconds = self.simulation.now().as_micros() as f64 / 1e6
                - self.faults_begin.as_micros() as f64 / 1e6;
            self.update_assumptions();
            self.poll_peer(index).with_context(|| format!("at {seconds:.3} s, {run}"))?;
        }
        Ok(())
    }

    pub(super) fn update_assumptions(&mut self) {
        let (now, plan, assumed) = (self.simulation.now(), self.plan, &mut self.model.assumed);
        let first = plan.faults.first().map_or(Time::NEVER, |(at, _)| self.faults_begin + *at);
        assumed.may_fork |= !assumed.gentle && first + PROMOTIONS[usize::from(!plan.host)] <= now;
        let keeps =
            |node: &Node| self.sites[node.run.peer].folder && node.started + INTRODUCTION <= now;
        assumed.has_disk =
            !self.disturbed && self.nodes.values().any(|it| keeps(it) && !it.leaving);
    }

    fn poll_peer(&mut self, index: usize) -> Result<()> {
        let (peer, now) = (self.peers[index], self.simulation.now());
        let other =
            self.plan.monsters.then(|| self.nodes.keys().choose(&mut self.random)).flatten();
        let other = other.map(|&other| self.simulation.id(self.peers[other]));
        let Some(node) = self.nodes.get_mut(&index) else { return Ok(()) };
        let behaviour: &mut dyn Behaviour =
            if index == 0 { &mut self.behaviour } else { &mut Honest };
        if !std::mem::replace(&mut self.turns[index].begun, true) {
            node.entities
                .begin(&node.world, &mut self.model.views, &mut self.random)
                .or_else(excuse)?;
            let monsters = other.map(|_| OwnMonsters::new(&node.world, node.run, &mut self.random));
            node.monsters = monsters.transpose().or_else(excuse)?;
            node.with_events((&mut self.model, now), EventPlayer::begin).or_else(excuse)?;
        }
        node.check_clock(behaviour)?;
        while let Some(event) = node.world.poll() {
            tracing::debug!(at = ?(now - self.faults_begin), peer = index, ?event);
            let events = behaviour.report(&node.world, event);
            let stopped = events.contains(&Event::Stopped);
            for event in events {
                node.on_event(&mut self.model, now, event)?;
            }
            if stopped {
                self.stop(index);
                return Ok(());
            }
        }
        if self.turns[index].next <= now {
            if self.playing && node.joined && !node.leaving {
                node.act(&mut self.model, &mut self.random, behaviour);
                if let Some((monsters, other)) = node.monsters.as_mut().zip(other) {
                    monsters.act((&node.world, &mut self.model), &mut self.random, (now, other));
                }
                if self.random.random_ratio(1, ENTITY_ACTIONS) {
                    let views = &mut self.model.views;
                    node.entities.act(&node.world, views, &mut self.random).or_else(excuse)?;
                }
                node.with_events((&mut self.model, now), EventPlayer::act).or_else(excuse)?;
            }
            // A long fault phase has no more actions than two of the usual length.
            let slowness = self.plan.fault_phase.as_secs().div_ceil(180).max(1);
            let pause =
                span(&mut self.random, 1..2000 * slowness * self.plan.peers as u64 / ACTIONS);
            self.turns[index].next = now + pause;
            self.simulation.alarm(peer, now + pause);
        }
        if self.playing && !node.leaving {
            let frame =
                node.entities.walk(&node.world, &mut self.model.views, now).or_else(excuse)?;
            let other =
                node.with_events((&mut self.model, now), EventPlayer::walk).or_else(excuse)?;
            frame.into_iter().chain(other).for_each(|frame| self.simulation.alarm(peer, frame));
        }
        Ok(())
    }
}

/// Only a peer that is stopping may refuse a call about its entities.
fn excuse<T: Default>(error: anyhow::Error) -> Result<T> {
    if error.downcast_ref() == Some(&Error::Stopped) { Ok(T::default()) } else { Err(error) }
}
