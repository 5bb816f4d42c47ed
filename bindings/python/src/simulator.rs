//! The simulator. Python knows its peers by their numbers, and its time in microseconds.

use std::{collections::BTreeSet, time::Duration};

use palmier::{
    Settings, Time,
    sim::{self, Delays, Faults, Folder, Nat, Simulation},
};
use parking_lot::{Mutex, MutexGuard};
use pyo3::{exceptions::PyRuntimeError, prelude::*};

use crate::{arguments::Arg, errors::invalid, peer::Peer};

/// The most simulated time between two looks for Ctrl-C.
const SLICE: Duration = Duration::from_millis(20);

#[pyclass(frozen, module = "palmier._native")]
pub(crate) struct Simulator {
    simulation: Mutex<Simulation>,
    peers: Mutex<Vec<sim::Peer>>,
    /// The peers whose events end a run.
    watched: Mutex<BTreeSet<usize>>,
}

impl Simulator {
    fn get(&self) -> PyResult<MutexGuard<'_, Simulation>> {
        let busy = || PyRuntimeError::new_err("another thread is running the simulation");
        self.simulation.try_lock().ok_or_else(busy)
    }

    fn peer(&self, number: usize) -> PyResult<sim::Peer> {
        let peer = self.peers.lock().get(number).copied();
        peer.ok_or_else(|| invalid("the simulation has no such peer"))
    }

    fn all(&self, numbers: Vec<usize>) -> PyResult<Vec<sim::Peer>> {
        numbers.into_iter().map(|number| self.peer(number)).collect()
    }

    fn with<T>(
        &self,
        peer: usize,
        call: impl FnOnce(&mut Simulation, sim::Peer) -> T,
    ) -> PyResult<T> {
        Ok(call(&mut *self.get()?, self.peer(peer)?))
    }
}

#[pymethods]
impl Simulator {
    #[new]
    fn new(
        seed: u64,
        delay: Option<Arg<Duration>>,
        table: Option<&str>,
        skew: bool,
    ) -> PyResult<Self> {
        let delays = match (delay, table) {
            (None, None) => Delays::uniform(),
            (Some(delay), None) => Delays::fixed(delay.0),
            (None, Some(table)) => Delays::matrix(table).map_err(invalid)?,
            (Some(_), Some(_)) => Err(invalid("give a delay or round trips, not both"))?,
        };
        let simulation = Simulation::new(seed, delays);
        let simulation = if skew { simulation.with_skew() } else { simulation }.into();
        Ok(Self { simulation, peers: Mutex::default(), watched: Mutex::default() })
    }

    fn now(&self) -> PyResult<u64> {
        Ok(self.get()?.now().as_micros())
    }

    /// Runs to the end of the first moment at which watched peers have events, and gives those peers.
    /// It gives none once all that is due by `until` is done.
    fn run(&self, py: Python<'_>, until: u64) -> PyResult<Vec<usize>> {
        let (until, mut guard) = (Time::from_micros(until), self.get()?);
        let (simulation, mut woken) = (&mut *guard, BTreeSet::new());
        loop {
            let mut end = until.min(simulation.now() + SLICE);
            py.detach(|| {
                while let Some(peer) = simulation.step(end) {
                    if self.watched.lock().contains(&peer.index()) {
                        woken.insert(peer.index());
                        end = simulation.now();
                    }
                }
            });
            if !woken.is_empty() || end == until {
                return Ok(Vec::from_iter(woken));
            }
            py.check_signals()?;
        }
    }

    fn watch(&self, peer: usize, watched: bool) {
        let mut all = self.watched.lock();
        _ = if watched { all.insert(peer) } else { all.remove(&peer) };
    }

    /// A `folder` is a quota and whether it keeps all groups.
    fn start(
        &self,
        settings: Arg<Settings>,
        bootstrap: Vec<usize>,
        folder: Option<(Option<u64>, bool)>,
        lan: Option<u32>,
        nat: Arg<Nat>,
        link: Option<u64>,
    ) -> PyResult<(usize, Peer)> {
        let (bootstrap, mut simulation) = (self.all(bootstrap)?, self.get()?);
        simulation.set_folder(folder.map(|(quota, keep_all)| {
            let folder = quota.into_iter().fold(Folder::default(), Folder::quota);
            if keep_all { folder.keep_all() } else { folder }
        }));
        let (peer, world) = match lan {
            Some(lan) => simulation.start_on_lan(&settings.0, &bootstrap, lan),
            None => simulation.start(&settings.0, &bootstrap),
        };
        simulation.set_nat(peer, nat.0);
        simulation.set_link(peer, link);
        self.peers.lock().push(peer);
        Ok((peer.index(), Peer::new(world)))
    }

    fn restart(
        &self,
        peer: usize,
        settings: Arg<Settings>,
        bootstrap: Vec<usize>,
    ) -> PyResult<Peer> {
        let bootstrap = self.all(bootstrap)?;
        self.with(peer, |it, peer| it.restart(peer, &settings.0, &bootstrap)).map(Peer::new)
    }

    fn crash(&self, peer: usize) -> PyResult<()> {
        self.with(peer, Simulation::crash)
    }

    fn pause(&self, peer: usize, seconds: Arg<Duration>) -> PyResult<()> {
        self.with(peer, |it, peer| it.pause(peer, seconds.0))
    }

    fn relocate(&self, peer: usize) -> PyResult<()> {
        self.with(peer, Simulation::relocate)
    }

    fn set_nat(&self, peer: usize, nat: Arg<Nat>) -> PyResult<()> {
        self.with(peer, |it, peer| it.set_nat(peer, nat.0))
    }

    fn set_link(&self, peer: usize, link: Option<u64>) -> PyResult<()> {
        self.with(peer, |it, peer| it.set_link(peer, link))
    }

    fn set_disk_failing(&self, peer: usize, failing: bool) -> PyResult<()> {
        self.with(peer, |it, peer| it.set_disk_failing(peer, failing))
    }

    fn folder_bytes(&self, peer: usize) -> PyResult<usize> {
        self.with(peer, |it, peer| it.folder_bytes(peer))
    }

    fn corrupt(&self, peer: &Peer) -> PyResult<()> {
        self.get()?.corrupt(&*peer.world()?);
        Ok(())
    }

    fn dropped_by_rogues(&self) -> PyResult<u64> {
        Ok(self.get()?.dropped_by_rogues())
    }

    fn delay(&self, sender: usize, receiver: usize) -> PyResult<f64> {
        Ok(self.get()?.delay(self.peer(sender)?, self.peer(receiver)?).as_secs_f64())
    }

    fn set_faults(&self, loss: f64, duplication: f64, reordering: Arg<Duration>) -> PyResult<()> {
        if let Some(share) = [loss, duplication].iter().find(|it| !(0.0..=1.0).contains(*it)) {
            return Err(invalid(format!("a share of packets must be from 0 to 1, not {share}")));
        }
        self.get()?.set_faults(Faults { loss, duplication, reordering: reordering.0 });
        Ok(())
    }

    fn partition(&self, side: Vec<usize>) -> PyResult<()> {
        self.get()?.partition(&self.all(side)?);
        Ok(())
    }

    fn cut(&self, sender: usize, receiver: usize) -> PyResult<()> {
        self.get()?.cut(self.peer(sender)?, self.peer(receiver)?);
        Ok(())
    }

    fn heal(&self) -> PyResult<()> {
        self.get().map(|mut it| it.heal())
    }
}
