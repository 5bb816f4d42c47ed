//! A simulated ring under a tiny application, and the brute-force model that judges it.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use palmier_overlay::{
    Application, Class, Config, Handle, Id, Malformed, Notice, Overlay, Parcel, Random, Routed,
    SharedTime, Standing, Time, Watch,
    sim::{Delays, Peer, Simulator},
};
use prost::Message;
use rand::{RngExt, SeedableRng};

pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const MILLISECOND: Duration = Duration::from_millis(1);

/// Records all that the overlay hands up.
#[derive(Default)]
pub(crate) struct Recorder {
    pub(crate) direct: Vec<(Time, Id, Bytes)>,
    pub(crate) delivered: Vec<Routed>,
    pub(crate) notices: Vec<Notice>,
    /// The peer's own time and the shared time when it joined.
    pub(crate) joined: Option<(Time, SharedTime)>,
    pub(crate) watched: Vec<(Id, Watch)>,
}

impl Application for Recorder {
    fn on_direct(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        _: u32,
        payload: Bytes,
    ) -> Result<(), Malformed> {
        self.direct.push((overlay.now(), from, Bytes::decode(payload)?));
        Ok(())
    }

    fn on_deliver(&mut self, _: &mut Overlay, message: Routed) -> Result<(), Malformed> {
        self.delivered.push(message);
        Ok(())
    }

    fn on_notice(&mut self, overlay: &mut Overlay, notice: &Notice) {
        if *notice == Notice::Joined {
            self.joined = Some((overlay.now(), overlay.clock()));
        }
        self.notices.push(notice.clone());
    }

    fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        list.extend(&self.watched);
    }
}

pub(crate) struct Ring {
    pub(crate) sim: Simulator<Recorder>,
    pub(crate) config: Config,
    /// The peers that should be in the ring.
    pub(crate) nodes: BTreeMap<Peer, Handle<Recorder>>,
    pub(crate) random: Random,
}

/// The default settings with another size of leaf set.
pub(crate) fn leaves(leaf_set: usize) -> Config {
    let mut config = Config::default();
    config.leaf_set = leaf_set;
    config
}

impl Ring {
    pub(crate) fn empty(seed: u64, config: Config, delays: Delays) -> Self {
        let (sim, random) = (Simulator::new(seed, delays), Random::seed_from_u64(seed));
        Self { sim, config, nodes: BTreeMap::new(), random }
    }

    /// A settled ring whose peers all joined through the first.
    pub(crate) fn of(size: usize, seed: u64, config: Config) -> Self {
        Self::empty(seed, config, Delays::uniform()).grown(size)
    }

    pub(crate) fn grown(mut self, size: usize) -> Self {
        while self.nodes.len() < size {
            let first: Vec<Peer> = self.nodes.keys().copied().take(1).collect();
            self.spawn(&first);
            self.run(SECOND.min(10 * SECOND / self.nodes.len() as u32));
        }
        self.settle(20 * SECOND);
        self
    }

    pub(crate) fn spawn(&mut self, bootstrap: &[Peer]) -> Peer {
        let (peer, node) = self.sim.spawn(self.config.clone(), bootstrap, Recorder::default());
        self.nodes.insert(peer, node);
        peer
    }

    /// A peer whose address nobody listens on yet.
    pub(crate) fn reserve(&mut self) -> Peer {
        let peer = self.spawn(&[]);
        self.crash(peer);
        peer
    }

    pub(crate) fn restart(&mut self, peer: Peer, bootstrap: &[Peer]) {
        let (config, application) = (self.config.clone(), Recorder::default());
        self.nodes.insert(peer, self.sim.restart(peer, config, bootstrap, Vec::new(), application));
    }

    pub(crate) fn crash(&mut self, peer: Peer) {
        self.sim.crash(peer);
        self.nodes.remove(&peer);
    }

    pub(crate) fn peers(&self) -> Vec<Peer> {
        self.nodes.keys().copied().collect()
    }

    pub(crate) fn view<R>(&self, peer: Peer, view: impl FnOnce(&Recorder, &Overlay) -> R) -> R {
        self.nodes[&peer].read(view)
    }

    pub(crate) fn standing(&self, peer: Peer) -> Standing {
        self.view(peer, |_, overlay| overlay.standing())
    }

    pub(crate) fn notices(&self, peer: Peer) -> Vec<Notice> {
        self.view(peer, |recorder, _| recorder.notices.clone())
    }

    pub(crate) fn send(&self, from: Peer, to: Peer, data: impl Into<Bytes>, class: Class) {
        let contact = self.view(to, |_, overlay| overlay.contact().clone());
        let parcel = Parcel::new(1, &data.into());
        self.nodes[&from].with(|_, overlay| overlay.send_to(&contact, &parcel, class));
    }

    /// The direct messages that a peer has received.
    pub(crate) fn inbox(&self, peer: Peer) -> Vec<Bytes> {
        self.view(peer, |recorder, _| {
            recorder.direct.iter().map(|(.., data)| data.clone()).collect()
        })
    }

    pub(crate) fn run(&mut self, span: Duration) {
        let until = self.sim.now() + span;
        while self.sim.step(until).is_some() {}
    }

    /// Runs until the condition holds, and fails if that takes longer than `limit`.
    #[track_caller]
    pub(crate) fn until(&mut self, limit: Duration, condition: impl Fn(&Self) -> bool) {
        let start = self.sim.now();
        while !condition(self) {
            assert!(self.sim.now() - start < limit, "it did not happen within {limit:?}");
            self.run(limit / 100);
        }
    }

    /// Runs until every peer is a member with exactly the right leaf set.
    #[track_caller]
    pub(crate) fn settle(&mut self, limit: Duration) {
        self.until(limit, |ring| ring.is_one_ring(&ring.peers()));
    }

    pub(crate) fn is_one_ring(&self, peers: &[Peer]) -> bool {
        let mut ids: Vec<Id> = peers.iter().map(|&peer| self.sim.id(peer)).collect();
        ids.sort();
        let (size, half) = (ids.len(), self.config.leaf_set / 2);
        peers.iter().all(|&peer| {
            let place = ids.partition_point(|&id| id < self.sim.id(peer));
            let steps = (1..size).filter(|&step| step <= half || size - step <= half);
            let expected: Vec<Id> = steps.map(|step| ids[(place + step) % size]).collect();
            self.standing(peer) == Standing::Member
                && self.view(peer, |_, overlay| overlay.leaf_set() == expected)
        })
    }

    /// The nearest peer on the circle, and the lower id on a tie.
    pub(crate) fn owner(&self, key: u128) -> Peer {
        let claim = |peer: &Peer| {
            let id = u128::from(self.sim.id(*peer));
            (id.wrapping_sub(key).min(key.wrapping_sub(id)), id)
        };
        self.nodes.keys().copied().min_by_key(claim).unwrap()
    }

    /// Routes from each source to its key, checks that each message arrives once and only at the
    /// key's owner, and returns the mean hops.
    #[track_caller]
    pub(crate) fn check_routes(&mut self, routes: &[(Peer, u128)]) -> f64 {
        self.nodes.values().for_each(|node| node.take(|recorder| recorder.delivered.clear()));
        for (serial, (source, key)) in (0u32..).zip(routes) {
            let route = |overlay: &mut Overlay| {
                overlay.route(Id::from(*key), 1, &serial, Class::Reliable).unwrap();
            };
            self.nodes[source].with(|_, overlay| route(overlay));
        }
        self.run(10 * SECOND);
        let (mut arrivals, mut hops) = (vec![Vec::new(); routes.len()], 0);
        for (&peer, node) in &self.nodes {
            for message in node.take(|recorder| std::mem::take(&mut recorder.delivered)) {
                hops += message.hops;
                arrivals[u32::decode(message.payload).unwrap() as usize]
                    .push((peer, message.origin));
            }
        }
        for (&(source, key), arrivals) in routes.iter().zip(arrivals) {
            assert_eq!(arrivals, [(self.owner(key), self.sim.id(source))], "key {key:032x}");
        }
        f64::from(hops) / routes.len() as f64
    }

    /// Checks routes from every peer to random keys.
    #[track_caller]
    pub(crate) fn check_random_routes(&mut self, each: usize) -> f64 {
        let sources = self.peers().repeat(each).into_iter();
        let routes: Vec<_> = sources.map(|source| (source, self.random.random())).collect();
        self.check_routes(&routes)
    }
}
