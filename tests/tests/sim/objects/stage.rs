//! A simulated world whose peers append to shared lists by compare-and-set.
//!
//! Every append is a unique token, so a list is the record of which writes took effect, how often
//! and in which order. The stage compares that with what the authors were told. Its peers accept
//! provisional claims, so that branches have something to lose.

use std::{collections::BTreeMap, fmt, time::Duration};

use palmier::{
    Bytes, Error, Event, Id, Object, Outcome, Profile, Settings, Ticket, World,
    sim::{Delays, Folder, Peer, Simulation},
};

pub(super) const GROUP: &str = "vault";
const LIST: &str = "list";

/// What an appending peer waits for.
enum Step {
    /// With the highest version that was confirmed before it began.
    Reading(u64),
    Writing(u32),
}

pub(super) struct Stage {
    pub(super) simulation: Simulation,
    pub(super) settings: Settings,
    pub(super) worlds: BTreeMap<Peer, World>,
    pub(super) shown: BTreeMap<Peer, Vec<Object>>,
    pub(super) conflicts: BTreeMap<Peer, Vec<Object>>,
    /// Each confirmed token's author and version.
    pub(super) confirmed: BTreeMap<u32, (Peer, u64)>,
    /// The reads that returned less than had been confirmed before they began.
    pub(super) stale_reads: usize,
    /// How many appends a branch has confirmed.
    provisional: usize,
    refused: Vec<u32>,
    folders: bool,
    joining: BTreeMap<Peer, Vec<Peer>>,
    results: BTreeMap<(Peer, Ticket), Result<Outcome, Error>>,
    steps: BTreeMap<Peer, (Ticket, Step)>,
    appending: bool,
    tokens: u32,
    highest: u64,
}

impl Stage {
    pub(super) fn new(seed: u64, size: usize) -> Self {
        Self::on(false, seed, size)
    }

    pub(super) fn with_folders(seed: u64, size: usize) -> Self {
        Self::on(true, seed, size)
    }

    fn on(folders: bool, seed: u64, size: usize) -> Self {
        let mut simulation = Simulation::new(seed, Delays::uniform());
        simulation.set_folder(folders.then(Folder::default));
        let profiles = [Profile::Paper, Profile::Fast, Profile::Lean];
        let mut stage = Self {
            simulation,
            folders,
            settings: Settings::new(profiles[seed as usize % profiles.len()]),
            worlds: BTreeMap::new(),
            shown: BTreeMap::new(),
            conflicts: BTreeMap::new(),
            confirmed: BTreeMap::new(),
            stale_reads: 0,
            provisional: 0,
            refused: Vec::new(),
            joining: BTreeMap::new(),
            results: BTreeMap::new(),
            steps: BTreeMap::new(),
            appending: false,
            tokens: 0,
            highest: 0,
        };
        (0..size).for_each(|_| _ = stage.spawn());
        stage.await_ring();
        stage
    }

    pub(super) fn spawn(&mut self) -> Peer {
        let bootstrap: Vec<_> = self.worlds.keys().copied().take(4).collect();
        let (peer, world) = self.simulation.start(&self.settings, &bootstrap);
        self.worlds.insert(peer, world);
        self.joining.insert(peer, bootstrap);
        peer
    }

    pub(super) fn crash(&mut self, peer: Peer) {
        self.simulation.crash(peer);
        self.worlds.remove(&peer);
        self.steps.remove(&peer);
        self.shown.remove(&peer);
    }

    /// Starts a peer again from its folder alone, or as it first started if it never joined.
    pub(super) fn restart(&mut self, peer: Peer) {
        self.crash(peer);
        let bootstrap = self.joining.get(&peer).map_or(&[][..], Vec::as_slice);
        self.worlds.insert(peer, self.simulation.restart(peer, &self.settings, bootstrap));
    }

    pub(super) fn leave(&mut self, peer: Peer) {
        self.worlds[&peer].leave();
        self.until(8, "the peer has left", |stage| !stage.worlds.contains_key(&peer));
    }

    /// The living peers, in the order of their claim to the group.
    pub(super) fn nearest(&self) -> Vec<Peer> {
        let key = self.key();
        let mut peers: Vec<_> = self.worlds.keys().copied().collect();
        peers.sort_by_key(|peer| self.worlds[peer].id().rank(key));
        peers
    }

    /// The root and the two peers on each side of it.
    pub(super) fn replicas(&self) -> Vec<Peer> {
        let mut ring = self.nearest();
        let root = u128::from(self.worlds[&ring[0]].id());
        ring.sort_by_key(|peer| u128::from(self.worlds[peer].id()).wrapping_sub(root));
        ring.drain(3.min(ring.len())..ring.len().saturating_sub(2).max(3).min(ring.len()));
        ring
    }

    fn key(&self) -> Id {
        self.worlds.values().next().unwrap().group_key(GROUP)
    }

    pub(super) fn run(&mut self, span: Duration) {
        let until = self.simulation.now() + span;
        while let Some(peer) = self.simulation.step(until) {
            while let Some(event) = self.worlds.get(&peer).and_then(World::poll) {
                self.on_event(peer, event);
            }
        }
    }

    #[track_caller]
    pub(super) fn until(&mut self, seconds: u64, what: &str, holds: impl Fn(&Self) -> bool) {
        let deadline = self.simulation.now() + Duration::from_secs(seconds);
        while !holds(self) {
            assert!(self.simulation.now() < deadline, "not within {seconds} s: {what}\n{self}");
            self.run(Duration::from_millis(20));
        }
    }

    #[track_caller]
    pub(super) fn await_ring(&mut self) {
        self.until(90, "one ring", |stage| {
            let mut ids: Vec<_> = stage.worlds.values().map(World::id).collect();
            ids.sort();
            stage.worlds.values().all(|world| {
                let (status, at) = (world.status(), ids.binary_search(&world.id()).unwrap());
                let mut next = ids.iter().cycle().skip(at + 1).take(4.min(ids.len() - 1));
                status.joined
                    && next.all(|id| status.leaf_set.contains(id))
                    && status.leaf_set.iter().all(|id| ids.binary_search(id).is_ok())
            })
        });
    }

    #[track_caller]
    pub(super) fn finish(&mut self, peer: Peer, ticket: Ticket) -> Result<Outcome, Error> {
        self.until(65, "an answer", |stage| stage.results.contains_key(&(peer, ticket)));
        self.results.remove(&(peer, ticket)).unwrap()
    }

    #[track_caller]
    pub(super) fn subscribe(&mut self, peer: Peer) {
        let ticket = self.worlds[&peer].subscribe(GROUP).unwrap();
        self.finish(peer, ticket).unwrap();
    }

    #[track_caller]
    pub(super) fn get(&mut self, peer: Peer, object: &str) -> (Option<Bytes>, u64) {
        let ticket = self.worlds[&peer].get(GROUP, object).unwrap();
        match self.finish(peer, ticket) {
            Ok(Outcome::Read { value, version, .. }) => (value, version),
            other => panic!("{other:?}"),
        }
    }

    /// Writes or deletes, and returns the new version.
    #[track_caller]
    pub(super) fn set(&mut self, peer: Peer, object: &str, value: Option<&'static str>) -> u64 {
        let ticket = match value {
            Some(value) => self.worlds[&peer].put(GROUP, object, value, None),
            None => self.worlds[&peer].delete(GROUP, object, None),
        };
        match self.finish(peer, ticket.unwrap()) {
            Ok(Outcome::Written { version, .. }) => version,
            other => panic!("{other:?}"),
        }
    }

    /// Has a peer append until [`Stage::verify`].
    pub(super) fn append(&mut self, peer: Peer) {
        self.appending = true;
        self.worlds[&peer].accept_provisional_claims(true);
        if let Ok(ticket) = self.worlds[&peer].get(GROUP, LIST) {
            self.steps.insert(peer, (ticket, Step::Reading(self.highest)));
        }
    }

    /// Waits until some more appends are confirmed.
    #[track_caller]
    pub(super) fn progress(&mut self, seconds: u64) {
        let goal = self.confirmed.len() + 3;
        self.until(seconds, "appends are confirmed", |stage| stage.confirmed.len() >= goal);
    }

    /// Ends the appending and checks the list. Returns the confirmed tokens that it lacks.
    #[track_caller]
    pub(super) fn verify(&mut self) -> Vec<u32> {
        self.appending = false;
        self.until(65, "the appends end", |stage| stage.steps.is_empty());
        self.await_ring();
        self.until(90, "replicas, keepers and members alone hold one list", |stage| {
            let (nearest, replicas) = (stage.nearest(), stage.replicas());
            let copy = |peer| stage.worlds[peer].objects(GROUP);
            let first = copy(&nearest[0]);
            nearest.iter().enumerate().all(|(rank, peer)| {
                let member = stage.worlds[peer].tree(GROUP).is_some_and(|tree| tree.member);
                let last =
                    stage.shown.get(peer).and_then(|all| all.iter().rfind(|it| it.name == LIST));
                let shown = !member || last == first.iter().find(|it| it.name == LIST);
                let holds = member || replicas.contains(peer) || stage.folders && rank < 16;
                shown && copy(peer) == if holds { &first[..] } else { &[] }
            }) && first.iter().all(|object| !object.provisional)
        });
        let list = self.get(*self.nearest().last().unwrap(), LIST).0.unwrap_or_default();
        let mut tokens: Vec<_> =
            list.as_chunks().0.iter().map(|it| u32::from_be_bytes(*it)).collect();
        let misplaced = |&(token, (_, version)): &(&u32, &(Peer, u64))| match self.provisional {
            0 => tokens.get(*version as usize - 1) != Some(token),
            _ => !tokens.contains(token),
        };
        let lost = self.confirmed.iter().filter(misplaced).map(|(token, _)| *token).collect();
        tokens.sort_unstable();
        assert!(tokens.windows(2).all(|pair| pair[0] != pair[1]), "a write was applied twice");
        lost
    }

    /// Checks all that is promised on a trunk.
    #[track_caller]
    pub(super) fn verify_trunk(&mut self) {
        assert_eq!(self.verify(), [0; 0], "confirmed writes are lost");
        assert_eq!((self.stale_reads, self.conflicts.len(), self.provisional), (0, 0, 0));
        let list = self.get(self.nearest()[0], LIST).0.unwrap_or_default();
        let applied = |token: &u32| list.as_chunks().0.contains(&token.to_be_bytes());
        assert!(!self.refused.iter().any(applied), "a stale write was applied");
    }

    /// Checks that every living author of a lost write is told. Returns the lost tokens.
    #[track_caller]
    pub(super) fn verify_branches(&mut self) -> Vec<u32> {
        let lost = self.verify();
        self.until(130, "the losers are told", |stage| {
            let mut authors = lost.iter().map(|token| &stage.confirmed[token].0);
            authors.all(|it| stage.conflicts.contains_key(it) || !stage.worlds.contains_key(it))
        });
        lost
    }

    fn on_event(&mut self, peer: Peer, event: Event) {
        match event {
            Event::Done { ticket, result, .. } => match self.steps.remove(&peer) {
                Some((awaited, step)) if awaited == ticket => self.on_step(peer, step, result),
                other => {
                    self.steps.extend(other.map(|step| (peer, step)));
                    self.results.insert((peer, ticket), result);
                }
            },
            Event::Object { object, .. } => self.shown.entry(peer).or_default().push(object),
            Event::Conflict { group, object, .. } => {
                assert_eq!(&*group, GROUP);
                self.conflicts.entry(peer).or_default().push(object);
            }
            Event::Joined => _ = self.joining.remove(&peer),
            Event::Stopped => self.crash(peer),
            _ => {}
        }
    }

    fn on_step(&mut self, peer: Peer, step: Step, result: Result<Outcome, Error>) {
        match (step, result) {
            (Step::Reading(least), Ok(Outcome::Read { value, version, .. })) => {
                self.stale_reads += usize::from(version < least);
                self.tokens += 1;
                let list = [&value.unwrap_or_default()[..], &self.tokens.to_be_bytes()].concat();
                if let Ok(ticket) = self.worlds[&peer].put(GROUP, LIST, list, Some(version)) {
                    self.steps.insert(peer, (ticket, Step::Writing(self.tokens)));
                }
                return;
            }
            (Step::Writing(token), Ok(Outcome::Written { version, provisional, .. })) => {
                self.provisional += usize::from(provisional);
                self.confirmed.insert(token, (peer, version));
                self.highest = self.highest.max(version);
            }
            (Step::Writing(token), Err(Error::Stale { .. })) => self.refused.push(token),
            (_, Err(Error::Stopped)) => return,
            (_, Err(Error::Unavailable { .. })) => {}
            (_, other) => panic!("{other:?}"),
        }
        if self.appending {
            self.append(peer);
        }
    }
}

/// Who holds which versions, the nearest peer first.
impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.nearest().iter().try_for_each(|peer| {
            let world = &self.worlds[peer];
            let held: Vec<_> = world.objects(GROUP).iter().map(|it| it.version).collect();
            let shown = self.shown.get(peer).and_then(|all| all.last()).map(|it| it.version);
            let (id, leaves, tree) = (world.id(), world.status().leaf_set.len(), world.tree(GROUP));
            writeln!(f, "{peer:?} {id}: {leaves} leaves, holds {held:?}, shown {shown:?}, {tree:?}")
        })
    }
}
