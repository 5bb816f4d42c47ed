//! Injecting a plan's faults, and telling the model what they excuse.

use palmier::{
    World,
    sim::{Folder, Peer},
};
use rand::{RngExt, seq::IteratorRandom};

use super::{
    herd::Herd,
    model::GROUPS,
    node::{Conduct, Node},
    plan::{Fault, Site},
    trial::{Trial, Turn},
};

impl<C: Conduct> Trial<'_, C> {
    pub(super) fn inject(&mut self, fault: &Fault) {
        let terms = &mut self.model.terms;
        self.disturbed |= fault.disturbs();
        match *fault {
            Fault::Join => self.join(None),
            Fault::Copy(peer) => {
                terms.may_fork |= !terms.gentle && self.sites[peer].folder;
                self.join(Some(self.peers[peer]).filter(|_| self.sites[peer].folder))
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
            Fault::Swap(peer) => self.swap(peer),
            Fault::Massacre => {
                let victims = (1..self.peers.len()).filter(|&peer| !self.sites[peer].folder);
                victims.collect::<Vec<_>>().into_iter().for_each(|peer| self.bury(peer));
            }
            Fault::Blackout => {
                terms.may_fork |= !self.sites[0].folder;
                let living: Vec<usize> = self.nodes.keys().copied().collect();
                living.iter().for_each(|&peer| self.bury(peer));
                let founder = [self.peers[0]];
                for peer in living {
                    self.restart(peer, if peer == 0 { &[] } else { &founder });
                }
            }
            Fault::Evening(ref players) => {
                for &peer in players {
                    self.bury(peer);
                    self.restart(peer, &[]);
                }
            }
            Fault::Promote(peer) => {
                terms.may_fork = true;
                self.nodes.get(&peer).inspect(|node| node.world.promote());
            }
            Fault::Pause(peer, span) => self.simulation.pause(self.peers[peer], span),
            Fault::Weather(faults) => self.simulation.set_faults(faults),
            Fault::Cut { from, to } => self.simulation.cut(self.peers[from], self.peers[to]),
            Fault::Partition(ref side) => {
                terms.cut_off.iter_mut().for_each(|cut_off| cut_off.extend(side));
                let side: Vec<Peer> = side.iter().map(|&peer| self.peers[peer]).collect();
                self.simulation.partition(&side);
            }
            Fault::Heal => self.simulation.heal(),
            Fault::Move(peer) => self.simulation.relocate(self.peers[peer]),
            Fault::Router(peer, nat) => {
                self.simulation.set_nat(self.peers[peer], nat);
                self.sites[peer].nat = nat;
            }
            Fault::Deafen(peer) => self.simulation.set_deaf(self.peers[peer], true),
        }
        self.review_terms();
    }

    /// Restarts the peers whose folders may hold the only copy of something.
    pub(super) fn recall(&mut self) {
        while let Some((_, spare)) = self.spares.pop_first() {
            self.join(Some(spare));
        }
        for peer in 0..self.peers.len() {
            if self.sites[peer].folder && !self.nodes.contains_key(&peer) {
                self.inject(&Fault::Restart(peer));
            }
        }
    }

    pub(super) fn bury(&mut self, peer: usize) {
        let Some(node) = self.nodes.remove(&peer) else { return };
        self.simulation.crash(self.peers[peer]);
        let forgetful = !self.sites[peer].folder;
        self.model.updates.end(node.life);
        self.model.views.end(node.life);
        self.model.monsters.end(node.life, forgetful);
        self.amnesia |= forgetful;
        if forgetful {
            let worlds = || self.nodes.values().map(|node| &node.world);
            self.model.objects.bereave(|group| worlds().flat_map(|it| it.objects(group)).collect());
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
        self.seat(self.peers.len() - 1, world);
    }

    fn swap(&mut self, peer: usize) {
        let Site { nat, lan: None, folder: true } = self.sites[peer] else { return };
        self.model.terms.may_fork = true;
        self.bury(peer);
        let (old, bootstrap) = (self.peers[peer], self.bootstrap());
        if let Some(spare) = self.spares.insert(peer, old) {
            self.peers[peer] = spare;
            self.restart(peer, &bootstrap);
        } else {
            let world;
            (self.peers[peer], world) =
                self.simulation.start_copy(old, &self.plan.settings, &bootstrap, false);
            self.seat(peer, world);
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
        self.seat(peer, world);
    }

    fn seat(&mut self, peer: usize, world: World) {
        let life = self.model.updates.start(world.id(), peer);
        let herd = Herd::new(life, self.plan.land, self.plan.entities.div_ceil(self.plan.peers));
        let mut node = Node::new(world, life, herd, self.simulation.now());
        for group in (0..GROUPS.len()).filter(|_| self.random.random()) {
            node.toggle(&mut self.model, group);
        }
        self.nodes.insert(peer, node);
        self.turns[peer] = Turn::default();
        self.simulation.alarm(self.peers[peer], self.simulation.now());
    }
}
