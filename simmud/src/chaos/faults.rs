//! Injecting a plan's faults, and telling the model what they excuse.

use palmier::{
    World,
    sim::{Faults, Folder, Peer},
};
use rand::{RngExt, seq::IteratorRandom};

use super::{
    entities::OwnEntities,
    events::{EventPlayer, Stage},
    model::GROUPS,
    node::{Behaviour, Node},
    plan::{Fault, Site, Theme},
    trial::{Trial, Turn},
};

impl<C: Behaviour> Trial<'_, C> {
    /// Injects one of the plan's own faults, and notes how long it may get in the way of events.
    pub(super) fn inject_planned(&mut self, fault: &Fault) {
        let (now, timeline) = (self.simulation.now(), &mut self.model.timeline);
        match fault {
            Fault::Network(faults) => timeline.set_lossy(now, *faults != Faults::default()),
            _ => timeline.fault(now),
        }
        timeline.split |= self.plan.theme != Theme::Outages && fault.disturbs();
        self.inject(fault);
    }

    pub(super) fn inject(&mut self, fault: &Fault) {
        let assumed = &mut self.model.assumed;
        self.disturbed |= fault.disturbs();
        match *fault {
            Fault::Join => self.join(None),
            Fault::Copy(peer) => {
                assumed.may_fork |= !assumed.gentle && self.sites[peer].folder;
                self.join(Some(self.peers[peer]).filter(|_| self.sites[peer].folder))
            }
            Fault::Crash(peer) => self.stop(peer),
            Fault::Leave(peer) => {
                if let Some(node) = self.nodes.get_mut(&peer) {
                    node.leaving = true;
                    node.world.leave();
                    self.model.timeline.leave(node.run, self.simulation.now());
                }
            }
            Fault::Restart(peer) => {
                self.stop(peer);
                let bootstrap = if peer == 0 { Vec::new() } else { self.bootstrap() };
                self.restart(peer, &bootstrap);
            }
            Fault::Swap(peer) => self.swap(peer),
            Fault::CrashDiskless => {
                let victims = (1..self.peers.len()).filter(|&peer| !self.sites[peer].folder);
                victims.collect::<Vec<_>>().into_iter().for_each(|peer| self.stop(peer));
            }
            Fault::Blackout => {
                assumed.may_fork |= !self.sites[0].folder;
                let living: Vec<usize> = self.nodes.keys().copied().collect();
                living.iter().for_each(|&peer| self.stop(peer));
                let founder = [self.peers[0]];
                for peer in living {
                    self.restart(peer, if peer == 0 { &[] } else { &founder });
                }
            }
            Fault::Evening(ref players) => {
                for &peer in players {
                    self.stop(peer);
                    self.restart(peer, &[]);
                }
            }
            Fault::Promote(peer) => {
                assumed.may_fork = true;
                self.nodes.get(&peer).inspect(|node| node.world.promote());
            }
            Fault::Pause(peer, span) => self.simulation.pause(self.peers[peer], span),
            Fault::Network(faults) => self.simulation.set_faults(faults),
            Fault::Cut { from, to } => self.simulation.cut(self.peers[from], self.peers[to]),
            Fault::Partition(ref side) => {
                assumed.cut_off.iter_mut().for_each(|cut_off| cut_off.extend(side));
                let side: Vec<Peer> = side.iter().map(|&peer| self.peers[peer]).collect();
                self.simulation.partition(&side);
            }
            Fault::Heal => self.simulation.heal(),
            Fault::Move(peer) => self.simulation.relocate(self.peers[peer]),
            Fault::Router(peer, nat) => {
                self.simulation.set_nat(self.peers[peer], nat);
                self.sites[peer].nat = nat;
            }
            Fault::BlockMulticast(peer) => self.simulation.set_deaf(self.peers[peer], true),
        }
        self.update_assumptions();
    }

    /// Restarts the peers whose folders may hold the only copy of something.
    pub(super) fn restart_folders(&mut self) {
        while let Some((_, spare)) = self.spares.pop_first() {
            self.join(Some(spare));
        }
        for peer in 0..self.peers.len() {
            if self.sites[peer].folder && !self.nodes.contains_key(&peer) {
                self.inject(&Fault::Restart(peer));
            }
        }
    }

    pub(super) fn stop(&mut self, peer: usize) {
        let Some(node) = self.nodes.remove(&peer) else { return };
        let now = self.simulation.now();
        node.events.inspect(|it| it.end(&mut Stage::new(&node.world, &mut self.model, now)));
        if !node.stopped {
            self.model.timeline.crash(node.run, now);
        }
        self.simulation.crash(self.peers[peer]);
        let diskless = !self.sites[peer].folder;
        self.model.updates.end(node.run);
        self.model.views.end(node.run);
        self.model.monsters.end(node.run, diskless);
        self.lost_state |= diskless;
        if diskless {
            let worlds = || self.nodes.values().map(|node| &node.world);
            self.model
                .objects
                .note_lost_copies(|group| worlds().flat_map(|it| it.objects(group)).collect());
        }
    }

    /// Starts a new peer, from a copy of a folder under a new identity if there is an `original`.
    fn join(&mut self, original: Option<Peer>) {
        let (bootstrap, settings) = (self.bootstrap(), &self.plan.settings);
        let mut site = self.plan.sites.get(self.peers.len()).copied().unwrap_or_default();
        let folder = if self.peers.is_empty() && self.plan.host {
            Folder::default().keep_all()
        } else {
            Folder::default()
        };
        self.simulation.set_folder(site.folder.then_some(folder));
        let (peer, world) = match (original, site.lan) {
            (Some(original), _) => {
                site = Site { folder: true, lan: None, ..site };
                self.simulation.start_copy(original, settings, &bootstrap, true)
            }
            (None, Some(lan)) => self.simulation.start_on_lan(settings, &bootstrap, lan),
            (None, None) => self.simulation.start(settings, &bootstrap),
        };
        self.simulation.set_nat(peer, site.nat);
        self.sites.push(site);
        self.peers.push(peer);
        self.turns.push(Turn::default());
        self.add_node(self.peers.len() - 1, world);
    }

    fn swap(&mut self, peer: usize) {
        let Site { nat, lan: None, folder: true } = self.sites[peer] else { return };
        self.model.assumed.may_fork = true;
        self.stop(peer);
        let (old, bootstrap) = (self.peers[peer], self.bootstrap());
        if let Some(spare) = self.spares.insert(peer, old) {
            self.peers[peer] = spare;
            self.restart(peer, &bootstrap);
        } else {
            let world;
            (self.peers[peer], world) =
                self.simulation.start_copy(old, &self.plan.settings, &bootstrap, false);
            self.add_node(peer, world);
        }
        self.simulation.set_nat(self.peers[peer], nat);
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
        self.add_node(peer, world);
    }

    fn add_node(&mut self, peer: usize, world: World) {
        let run = self.model.updates.start(world.id(), peer);
        let entities =
            OwnEntities::new(run, self.plan.terrain, self.plan.entities.div_ceil(self.plan.peers));
        let mut node = Node::new(world, run, entities, self.simulation.now());
        node.events = self.plan.events.then(|| EventPlayer::new(self.plan, run));
        for group in (0..GROUPS.len()).filter(|_| self.random.random()) {
            node.toggle(&mut self.model, group);
        }
        self.nodes.insert(peer, node);
        self.turns[peer] = Turn::default();
        self.simulation.alarm(self.peers[peer], self.simulation.now());
    }
}
