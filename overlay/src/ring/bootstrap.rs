//! Waiting for the bootstrap addresses, and founding a world when they name only other waiters.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use palmier_proto::overlay::{Wait, Waiting, frame::Body};

use super::Standing;
use crate::{DialError, Id, Malformed, Mismatch, Notice, Overlay, Time, link::Outcome};

const RETRY: Duration = Duration::from_secs(1);
/// A member without a single leaf tries its bootstrap addresses again this often.
const LONELY_RETRY: Duration = Duration::from_secs(10);
/// The most waiting peers that can found a world together.
const MAX_WAITS: usize = 256;

/// Why a bootstrap address has not led into a world.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Obstacle {
    /// The dial failed.
    #[error("cannot reach {0}: {1}")]
    Dial(String, DialError),
    /// The peer there belongs to another world, or to another version.
    #[error("{0} refuses this peer: {1}")]
    Mismatch(String, Mismatch),
    /// The peer there is waiting too.
    #[error("{0} has not joined a world yet")]
    Waiting(String),
}

#[derive(PartialEq)]
enum State {
    Idle,
    Dialling,
    Reached(Id),
    Own,
    Refused,
}

struct Address {
    text: String,
    state: State,
    /// What was last said of it, so that it is not said again.
    said: Option<Obstacle>,
}

pub(super) struct Bootstrap {
    addresses: Vec<Address>,
    /// Waiting peers that have reached all their addresses, and whom they found there.
    waits: BTreeMap<Id, Vec<Id>>,
    founder: bool,
    next_try: Time,
}

impl Bootstrap {
    pub(super) fn new(addresses: &[String]) -> Self {
        let address =
            |text: &String| Address { text: text.clone(), state: State::Idle, said: None };
        Self {
            addresses: addresses.iter().map(address).collect(),
            waits: BTreeMap::new(),
            founder: addresses.is_empty(),
            next_try: Time::ZERO,
        }
    }

    pub(super) fn may_found(&self) -> bool {
        self.founder
    }

    /// Whom this peer waits for, once it has reached every address.
    fn names(&self) -> Option<Vec<Id>> {
        let others = self.addresses.iter().filter(|address| address.state != State::Own);
        let name = |address: &Address| match address.state {
            State::Reached(peer) => Some(peer),
            _ => None,
        };
        others.map(name).collect()
    }

    /// All whom `start` waits for, directly or not, and itself. `None` if any of them may yet
    /// find a world elsewhere.
    fn circle(&self, start: Id) -> Option<BTreeSet<Id>> {
        let (mut circle, mut open) = (BTreeSet::from([start]), vec![start]);
        while let Some(peer) = open.pop() {
            open.extend(self.waits.get(&peer)?.iter().filter(|&&name| circle.insert(name)));
        }
        Some(circle)
    }

    /// Whether `me` is the lowest of a circle in which everyone waits for everyone.
    fn elects(&self, me: Id) -> bool {
        let leads_back = |peer: &Id| self.circle(*peer).is_some_and(|circle| circle.contains(&me));
        self.circle(me).is_some_and(|all| all.first() == Some(&me) && all.iter().all(leads_back))
    }
}

impl Overlay {
    pub(super) fn tend_bootstrap(&mut self) {
        let now = self.now();
        let interval = match self.ring.standing {
            Standing::Waiting => RETRY,
            Standing::Member if self.leaf_set().is_empty() => LONELY_RETRY,
            _ => return,
        };
        if self.ring.bootstrap.next_try <= now {
            self.ring.bootstrap.next_try = now + interval;
            for index in 0..self.ring.bootstrap.addresses.len() {
                match self.ring.bootstrap.addresses[index].state {
                    State::Reached(peer) if self.links.is_healthy(peer) => {
                        self.meet(peer);
                        self.links.probe(peer, 2 * RETRY);
                    }
                    State::Reached(_) | State::Idle => {
                        self.ring.bootstrap.addresses[index].state = State::Dialling;
                        self.links.dial_bootstrap(index);
                    }
                    State::Dialling | State::Own | State::Refused => {}
                }
            }
        }
        self.ring.alarm.set(self.ring.bootstrap.next_try);
    }

    pub(crate) fn on_bootstrap(&mut self, index: usize, outcome: Outcome) {
        let Some(address) = self.ring.bootstrap.addresses.get_mut(index) else { return };
        let text = address.text.clone();
        let obstacle;
        (address.state, obstacle) = match outcome {
            Outcome::Reached(peer) => (State::Reached(peer), None),
            Outcome::Failed(DialError::OwnAddress) => (State::Own, None),
            Outcome::Failed(error @ DialError::Unreachable(_)) => {
                (State::Idle, Some(Obstacle::Dial(text, error)))
            }
            Outcome::Failed(error) => (State::Refused, Some(Obstacle::Dial(text, error))),
            Outcome::Mismatched(what) => (State::Refused, Some(Obstacle::Mismatch(text, what))),
        };
        if let State::Reached(peer) = address.state {
            self.meet(peer);
        }
        obstacle.into_iter().for_each(|obstacle| self.report(index, obstacle));
        self.decide();
    }

    /// Answers a join that this peer cannot pass on.
    pub(super) fn say_waiting(&mut self, joiner: Id) {
        let wait = |(peer, names): (&Id, &Vec<Id>)| Wait {
            peer: Some((*peer).into()),
            names: names.iter().map(|&name| name.into()).collect(),
        };
        let waits = self.ring.bootstrap.waits.iter().map(wait).collect();
        self.links.send_frame(joiner, Body::Waiting(Waiting { waits }));
    }

    pub(crate) fn on_waiting(&mut self, from: Id, message: Waiting) -> Result<(), Malformed> {
        let bootstrap = &mut self.ring.bootstrap;
        let reached = |address: &Address| address.state == State::Reached(from);
        let Some(index) = bootstrap.addresses.iter().position(reached) else { return Ok(()) };
        for wait in message.waits {
            if bootstrap.waits.len() < MAX_WAITS && wait.names.len() <= MAX_WAITS {
                let names = wait.names.into_iter().map(Id::from).collect();
                bootstrap.waits.insert(Id::required(wait.peer)?, names);
            }
        }
        let obstacle = Obstacle::Waiting(bootstrap.addresses[index].text.clone());
        self.report(index, obstacle);
        self.decide();
        Ok(())
    }

    fn report(&mut self, index: usize, obstacle: Obstacle) {
        let said = self.ring.bootstrap.addresses[index].said.replace(obstacle.clone());
        if said.as_ref() != Some(&obstacle) && self.ring.standing == Standing::Waiting {
            self.notify(Notice::Waiting(obstacle));
        }
    }

    /// Founds a world or gives up, if there is nothing left to wait for.
    fn decide(&mut self) {
        if self.ring.standing != Standing::Waiting {
            return;
        }
        let (me, bootstrap) = (self.id(), &mut self.ring.bootstrap);
        match bootstrap.names() {
            Some(names) => bootstrap.waits.insert(me, names),
            None => bootstrap.waits.remove(&me),
        };
        let mut others = bootstrap.addresses.iter().filter(|address| address.state != State::Own);
        if bootstrap.elects(me) {
            bootstrap.founder = true;
            self.ring.standing = Standing::Joining;
        } else if others.clone().all(|address| address.state == State::Refused)
            && let Some(obstacle) = others.find_map(|address| address.said.clone())
        {
            self.notify(Notice::Refused(obstacle));
        }
    }
}
