//! A simulated world whose peers' events are kept for the test to judge.

use std::{collections::BTreeSet, time::Duration};

use palmier::{
    Delivery, Error, Event, Id, Outcome, Profile, Settings, Ticket, World,
    sim::{Delays, Peer, Simulation},
};

pub(crate) const PROFILES: [Profile; 3] = [Profile::Paper, Profile::Fast, Profile::Lean];
pub(crate) const TICK: Duration = Duration::from_millis(150);

pub(crate) struct Town {
    pub(crate) sim: Simulation,
    pub(crate) settings: Settings,
    pub(crate) peers: Vec<Peer>,
    pub(crate) worlds: Vec<World>,
    pub(crate) events: Vec<Vec<Event>>,
    pub(crate) living: BTreeSet<usize>,
    /// Peers whose game has stopped reading.
    pub(crate) deaf: BTreeSet<usize>,
}

impl Town {
    pub(crate) fn new(profile: Profile, size: usize, seed: u64) -> Self {
        Self::with(Settings::new(profile), size, seed)
    }

    pub(crate) fn with(settings: Settings, size: usize, seed: u64) -> Self {
        Self::on(Simulation::new(seed, Delays::uniform()), settings, size)
    }

    pub(crate) fn on(sim: Simulation, settings: Settings, size: usize) -> Self {
        crate::log_if_asked();
        let (peers, worlds, events, living, deaf) = Default::default();
        let mut town = Self { sim, settings, peers, worlds, events, living, deaf };
        town.grow(size);
        town
    }

    pub(crate) fn grow(&mut self, size: usize) {
        while self.peers.len() < size {
            let batch = (self.peers.len() / 2 + 1).min(size - self.peers.len());
            (0..batch).for_each(|_| _ = self.add());
            self.until("all have joined", 60, |town| {
                town.worlds.iter().all(|world| world.status().joined)
            });
        }
    }

    pub(crate) fn add(&mut self) -> usize {
        let bootstrap = Vec::from_iter(self.living.first().map(|&first| self.peers[first]));
        let spawned = self.sim.start(&self.settings, &bootstrap);
        self.insert(spawned)
    }

    pub(crate) fn insert(&mut self, (peer, world): (Peer, World)) -> usize {
        self.peers.push(peer);
        self.worlds.push(world);
        self.events.push(Vec::new());
        self.living.insert(peer.index());
        peer.index()
    }

    pub(crate) fn id(&self, peer: usize) -> Id {
        self.sim.id(self.peers[peer])
    }

    pub(crate) fn index(&self, id: Id) -> usize {
        (0..self.peers.len()).find(|&peer| self.id(peer) == id).expect("a known id")
    }

    pub(crate) fn crash(&mut self, peer: usize) {
        self.sim.crash(self.peers[peer]);
        self.living.remove(&peer);
    }

    pub(crate) fn leave(&mut self, peer: usize) {
        self.worlds[peer].leave();
        self.living.remove(&peer);
    }

    pub(crate) fn restart(&mut self, peer: usize, through: usize) {
        let bootstrap = [self.peers[through]];
        self.worlds[peer] = self.sim.restart(self.peers[peer], &self.settings, &bootstrap);
        self.living.insert(peer);
    }

    /// Lets simulated time pass, as part of a scenario.
    pub(crate) fn pass(&mut self, span: Duration) {
        let end = self.sim.now() + span;
        while let Some(peer) = self.sim.step(end) {
            self.read(peer.index());
        }
    }

    pub(crate) fn read(&mut self, peer: usize) {
        if !self.deaf.contains(&peer) {
            self.events[peer].extend(std::iter::from_fn(|| self.worlds[peer].poll()));
        }
    }

    #[track_caller]
    pub(crate) fn until(&mut self, what: &str, seconds: u64, done: impl Fn(&Town) -> bool) {
        let end = self.sim.now() + Duration::from_secs(seconds);
        while !done(self) {
            let profile = self.settings.profile();
            assert!(self.sim.now() < end, "{profile}: not within {seconds} s: {what}");
            self.pass(Duration::from_millis(50));
        }
    }

    /// Runs to the very moment that a request ends.
    #[track_caller]
    pub(crate) fn finish(&mut self, peer: usize, request: Ticket) -> Result<Outcome, Error> {
        let end = self.sim.now() + Duration::from_secs(60);
        loop {
            self.read(peer);
            let result = self.events[peer].iter().rev().find_map(|event| match event {
                Event::Done { ticket, result, .. } if *ticket == request => Some(result.clone()),
                _ => None,
            });
            if let Some(result) = result {
                return result;
            }
            let woken = self.sim.step(end).expect("the request ends");
            self.read(woken.index());
        }
    }

    #[track_caller]
    pub(crate) fn subscribe(&mut self, peers: impl IntoIterator<Item = usize>, group: &str) {
        let ask = |peer: usize| (peer, self.worlds[peer].subscribe(group).unwrap());
        for (peer, ticket) in peers.into_iter().map(ask).collect::<Vec<_>>() {
            assert_eq!(self.finish(peer, ticket), Ok(Outcome::Subscribed));
        }
    }

    pub(crate) fn publish(&self, peer: usize, group: &str, number: u32, delivery: Delivery) {
        self.worlds[peer].publish(group, number.to_be_bytes().to_vec(), delivery).unwrap();
    }

    /// The numbers that `peer` has received from `author`, in order of arrival.
    pub(crate) fn received(&self, peer: usize, author: usize) -> Vec<u32> {
        let author = self.id(author);
        let numbers = self.events[peer].iter().filter_map(|event| match event {
            Event::Message { from, data, .. } | Event::Direct { from, data, .. } => {
                (*from == author).then(|| u32::from_be_bytes(data[..4].try_into().unwrap()))
            }
            _ => None,
        });
        numbers.collect()
    }

    pub(crate) fn count(&self, peer: usize, wanted: impl Fn(&Event) -> bool) -> usize {
        self.events[peer].iter().filter(|event| wanted(event)).count()
    }

    /// The living peer nearest to a group's key, by brute force.
    pub(crate) fn owner(&self, group: &str) -> usize {
        let key = u128::from(self.worlds[0].group_key(group));
        let distance = |id: u128| id.wrapping_sub(key).min(key.wrapping_sub(id));
        *self.living.iter().min_by_key(|&&peer| distance(self.id(peer).into())).unwrap()
    }

    /// The hops from a peer up to the key's owner, if parents and children agree all the way.
    pub(crate) fn depth(&self, mut peer: usize, group: &str) -> Option<usize> {
        let owner = self.owner(group);
        for depth in 0..self.peers.len() {
            let tree = self.worlds[peer].tree(group).filter(|_| self.living.contains(&peer))?;
            (tree.root == Some(self.id(owner))).then_some(())?;
            let Some(parent) = tree.parent else { return (peer == owner).then_some(depth) };
            let parent = self.index(parent);
            self.worlds[parent].tree(group)?.children.contains(&self.id(peer)).then_some(())?;
            peer = parent;
        }
        None
    }

    pub(crate) fn is_one_tree(&self, members: &[usize], group: &str) -> bool {
        let mut living = members.iter().filter(|member| self.living.contains(member));
        living.all(|&member| self.depth(member, group).is_some())
    }

    /// Each living member publishes one number, and each must get every other's exactly once.
    #[track_caller]
    pub(crate) fn assert_full_delivery(&mut self, members: &[usize], group: &str, number: u32) {
        let members: Vec<_> = members.iter().filter(|peer| self.living.contains(peer)).collect();
        members.iter().for_each(|&&peer| self.publish(peer, group, number, Delivery::Ordinary));
        self.pass(Duration::from_secs(3));
        for (&&peer, &&author) in members.iter().flat_map(|a| members.iter().map(move |b| (a, b))) {
            let copies = self.received(peer, author).iter().filter(|&&n| n == number).count();
            let profile = self.settings.profile();
            assert_eq!(copies, usize::from(peer != author), "{profile}: {author} to {peer}");
        }
    }
}
