//! Real peers as a testbed. They run on tokio, and one thread plays them all.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    hash::BuildHasher,
    sync::{Arc, mpsc},
    task::{Context, Poll, Wake, Waker},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context as _, Result};
use futures::StreamExt;
use palmier::{Address, Event, Time, World};

use super::Testbed;
use crate::measure::{Clock, micros};

/// Handshakes cost real time, so only this many peers join at once.
const MAX_JOINING: usize = 4;

/// Starts the peer with an index, given the addresses of some peers of this process.
type Start = Box<dyn FnMut(usize, Vec<Address>) -> Result<World>>;

pub(crate) struct Real {
    start: Start,
    /// The wall clock is read once, so that setting it cannot disturb a run.
    epoch: (Time, Instant),
    spawned: usize,
    /// Those that have not crashed.
    peers: BTreeMap<usize, (Address, Waker)>,
    alarms: BinaryHeap<Reverse<(Time, usize)>>,
    wake: mpsc::Sender<usize>,
    woken: mpsc::Receiver<usize>,
}

struct PeerWaker {
    peer: usize,
    wake: mpsc::Sender<usize>,
}

impl Wake for PeerWaker {
    fn wake(self: Arc<Self>) {
        // Nobody listens once the run is over.
        let _ = self.wake.send(self.peer);
    }
}

impl Real {
    #[allow(clippy::disallowed_methods, reason = "real peers play by the real clock")]
    pub(crate) fn new(start: impl FnMut(usize, Vec<Address>) -> Result<World> + 'static) -> Self {
        let wall = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let epoch = (Time::from_micros(micros(wall)), Instant::now());
        let (wake, woken) = mpsc::channel();
        let (peers, alarms) = Default::default();
        Self { start: Box::new(start), epoch, spawned: 0, peers, alarms, wake, woken }
    }
}

impl Testbed for Real {
    fn now(&self) -> Time {
        self.epoch.0 + self.epoch.1.elapsed()
    }

    fn clock(&self) -> Clock {
        rustc_hash::FxBuildHasher.hash_one(gethostname::gethostname()) as Clock
    }

    fn pace(&self, _spawned: usize, joining: usize) -> Option<Duration> {
        (joining < MAX_JOINING).then_some(Duration::ZERO)
    }

    fn spawn(&mut self, bootstrap: &[usize]) -> Result<World> {
        let peer = self.spawned;
        let bootstrap = bootstrap.iter().filter_map(|other| Some(self.peers.get(other)?.0.clone()));
        let world = (self.start)(peer, bootstrap.collect())?;
        let address = world.addresses().first().context("a peer has no address")?.parse()?;
        let waker = Waker::from(Arc::new(PeerWaker { peer, wake: self.wake.clone() }));
        waker.wake_by_ref();
        self.peers.insert(peer, (address, waker));
        self.spawned += 1;
        Ok(world)
    }

    fn step(&mut self, until: Time) -> Option<usize> {
        loop {
            let now = self.now();
            if now >= until {
                return None;
            }
            let alarm = self.alarms.peek().map_or(Time::NEVER, |&Reverse((at, _))| at);
            if alarm <= now {
                return self.alarms.pop().map(|Reverse((_, peer))| peer);
            }
            if let Ok(peer) = self.woken.recv_timeout(alarm.min(until) - now) {
                return Some(peer);
            }
        }
    }

    fn poll(&mut self, peer: usize, world: &mut World) -> Option<Event> {
        match world.poll_next_unpin(&mut Context::from_waker(&self.peers.get(&peer)?.1)) {
            Poll::Ready(event) => event,
            Poll::Pending => None,
        }
    }

    fn alarm(&mut self, peer: usize, at: Time) {
        self.alarms.push(Reverse((at, peer)));
    }

    fn crash(&mut self, peer: usize, world: &World) {
        self.peers.remove(&peer);
        world.halt();
    }
}
