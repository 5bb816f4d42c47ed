//! Waiting for the bootstrap addresses, and founding a world when they name only other waiters.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use palmier_proto::overlay::{Wait, Waiting, frame::Body};

use super::Standing;
use crate::{ConfigError, DialError, Id, Malformed, Notice, Overlay, Refusal, Time, link::Outcome};

const RETRY: Duration = Duration::from_secs(1);
/// A small ring may be a splinter, so its members try the addresses that they have not met this often.
const LONELY_RETRY: Duration = Duration::from_secs(10);
/// A join that takes longer than this is explained. By then a dial has failed, and says more.
const SLOW: Duration = Duration::from_secs(6);
/// The most addresses that a driver has come across, and how often in a row one may fail.
const MAX_DISCOVERED: usize = 1024;
const MAX_FAILURES: u8 = 3;
/// The most waiting peers that can found a world together.
const MAX_WAITS: usize = 256;

/// Why a peer is not in a world.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Obstacle {
    /// The dial to this address failed.
    #[error("cannot reach {0}: {1}")]
    Dial(String, DialError),
    /// The peer at this address will not let this one in.
    #[error("{0} refuses this peer: {1}")]
    Refusal(String, Refusal),
    /// The peer at this address is waiting too. Look at its own bootstrap addresses.
    #[error("{0} has not joined a world yet")]
    Waiting(String),
    /// Nothing has failed, but the way in through this address takes long, as on a bad line.
    #[error("joining through {0} is slow: {1}")]
    Slow(String, &'static str),
    /// A peer with the same key was there first, as when a data folder is copied and both play.
    #[error(
        "another running peer has this identity; stop that one, or give this one a new identity"
    )]
    IdentityInUse,
    /// A setting cannot work. Only the simulator gets this far with one.
    #[error(transparent)]
    Config(ConfigError),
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
    /// For one that the driver came across: how often it has failed in a row.
    failures: Option<u8>,
    /// Whether its ring is known to be this peer's, since this one last founded any.
    met: bool,
}

impl Address {
    fn new(text: &str, failures: Option<u8>) -> Self {
        Self { text: text.into(), state: State::Idle, said: None, failures, met: false }
    }

    fn is_given_up(&self) -> bool {
        self.failures.is_some_and(|failures| failures >= MAX_FAILURES)
    }
}

pub(super) struct Bootstrap {
    addresses: Vec<Address>,
    /// Waiting peers that have reached all their addresses, and whom they found there.
    waits: BTreeMap<Id, Vec<Id>>,
    /// When each reached peer last said that it waits.
    waiters: BTreeMap<Id, Time>,
    founder: bool,
    next_try: Time,
    /// When a peer that has not joined next looks whether it has said why.
    next_account: Option<Time>,
}

impl Bootstrap {
    pub(super) fn new(addresses: &[String]) -> Self {
        Self {
            addresses: addresses.iter().map(|text| Address::new(text, None)).collect(),
            waits: BTreeMap::new(),
            waiters: BTreeMap::new(),
            founder: addresses.is_empty(),
            next_try: Time::ZERO,
            next_account: None,
        }
    }

    pub(super) fn may_found(&self) -> bool {
        self.founder
    }

    /// Starts afresh, as the founder of a ring that has met nobody.
    pub(super) fn found(&mut self) {
        self.founder = true;
        for address in &mut self.addresses {
            (address.met, address.failures) = (false, address.failures.map(|_| 0));
        }
        self.next_try = Time::ZERO;
    }

    /// So many have died that the survivors may not know of each other.
    pub(super) fn shake(&mut self) {
        self.addresses.iter_mut().for_each(|address| address.met = false);
    }

    /// Stops looking for another ring at a peer's addresses.
    pub(super) fn note_met(&mut self, peer: Id) {
        let reached = self.addresses.iter_mut().filter(|it| it.state == State::Reached(peer));
        reached.for_each(|address| address.met = true);
    }

    pub(super) fn has_reached(&self, peer: Id) -> bool {
        self.addresses.iter().any(|address| address.state == State::Reached(peer))
    }

    /// Whether a peer has said within the last tries that it waits too.
    pub(super) fn is_waiting(&self, peer: Id, now: Time) -> bool {
        self.waiters.get(&peer).is_some_and(|&said| now < said + 2 * RETRY)
    }

    /// The addresses that the user gave, without this peer's own.
    fn given(&self) -> impl Iterator<Item = &Address> + Clone {
        self.addresses
            .iter()
            .filter(|address| address.failures.is_none() && address.state != State::Own)
    }

    /// Whom this peer waits for, once it has reached every address.
    fn names(&self) -> Option<Vec<Id>> {
        let name = |address: &Address| match address.state {
            State::Reached(peer) => Some(peer),
            _ => None,
        };
        self.given().map(name).collect()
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
        self.account_for_wait();
        let now = self.now();
        let interval = match self.ring.standing {
            Standing::Waiting if self.is_alone() => RETRY,
            Standing::Member if self.is_small() || self.config.lan => LONELY_RETRY,
            _ => return,
        };
        if self.ring.bootstrap.next_try <= now {
            self.ring.bootstrap.next_try = now + interval;
            for index in 0..self.ring.bootstrap.addresses.len() {
                let address = &self.ring.bootstrap.addresses[index];
                match address.state {
                    _ if address.is_given_up() || address.met && !self.is_alone() => {}
                    State::Reached(peer) if self.links.is_healthy(peer) => {
                        self.enter_through(peer);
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

    pub(crate) fn discover(&mut self, text: &str) -> Option<usize> {
        self.config.lan.then_some(())?;
        let addresses = &mut self.ring.bootstrap.addresses;
        let known = addresses.iter().position(|it| it.failures.is_some() && it.text == text);
        let index = known.or(addresses.iter().position(Address::is_given_up)).or_else(|| {
            let room = addresses.iter().filter(|it| it.failures.is_some()).count() < MAX_DISCOVERED;
            addresses.extend(room.then(|| Address::new(text, Some(MAX_FAILURES))));
            room.then(|| addresses.len() - 1)
        })?;
        let address = &mut addresses[index];
        let linked = matches!(address.state, State::Reached(peer) if self.links.is_direct(peer));
        if !linked && address.state != State::Dialling {
            *address = Address { state: State::Dialling, ..Address::new(text, Some(0)) };
            self.links.dial_bootstrap(index);
        }
        Some(index)
    }

    /// Acts on a peer that was found at an address, and may belong to another ring.
    pub(crate) fn on_neighbourhood(&mut self, peer: Id) {
        // A guest has its ring, whose verdict counts. The other side will come to it.
        if !self.contact().is_guest() || self.is_alone() {
            self.enter_through(peer);
        }
    }

    /// The peer at a bootstrap address has refused this one after greeting it.
    pub(super) fn on_turned_away(&mut self, peer: Id, refusal: &Refusal) {
        for index in 0..self.ring.bootstrap.addresses.len() {
            if self.ring.bootstrap.addresses[index].state == State::Reached(peer) {
                self.on_bootstrap(index, Outcome::Refused(refusal.clone()));
            }
        }
    }

    pub(crate) fn on_bootstrap(&mut self, index: usize, outcome: Outcome) {
        let insular = self.is_insular();
        let Some(address) = self.ring.bootstrap.addresses.get_mut(index) else { return };
        let (text, given) = (address.text.clone(), address.failures.is_none());
        let obstacle;
        (address.state, obstacle) = match outcome {
            Outcome::Reached { peer, capacity } => {
                // A LAN has no say over a ring that reaches beyond it.
                if given || insular {
                    self.links.adopt_capacity(capacity);
                }
                (State::Reached(peer), None)
            }
            Outcome::Failed(DialError::OwnAddress) => (State::Own, None),
            Outcome::Failed(error @ DialError::Unreachable(_)) => {
                (State::Idle, Some(Obstacle::Dial(text, error)))
            }
            Outcome::Failed(error) => (State::Refused, Some(Obstacle::Dial(text, error))),
            Outcome::Refused(why) => (State::Refused, Some(Obstacle::Refusal(text, why))),
        };
        address.failures =
            address.failures.map(|it| if obstacle.is_some() { it.saturating_add(1) } else { 0 });
        if let State::Reached(peer) = address.state {
            self.on_neighbourhood(peer);
            if !given {
                self.add_islander(peer);
            }
        }
        obstacle.into_iter().filter(|_| given).for_each(|obstacle| self.report(index, obstacle));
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
        bootstrap.waiters.retain(|_, said| self.links.now < *said + 2 * RETRY);
        bootstrap.waiters.insert(from, self.links.now);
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

    /// Says what a slow join waits for, at each address that has not been explained otherwise.
    fn account_for_wait(&mut self) {
        if self.ring.announced {
            return;
        }
        let now = self.now();
        let due = *self.ring.bootstrap.next_account.get_or_insert(now + SLOW);
        if now < due {
            return self.ring.alarm.set(due);
        }
        self.ring.bootstrap.next_account = Some(now + SLOW);
        self.ring.alarm.set(now + SLOW);
        for index in 0..self.ring.bootstrap.addresses.len() {
            let Address { text, state, said, failures, .. } = &self.ring.bootstrap.addresses[index];
            let cause = match *state {
                _ if failures.is_some() => continue,
                State::Reached(peer) if self.ring.bootstrap.is_waiting(peer, now) => continue,
                State::Reached(peer) => self.awaited_through(peer),
                State::Dialling if said.is_none() => "it has not answered yet",
                _ => continue,
            };
            self.report(index, Obstacle::Slow(text.clone(), cause));
        }
    }

    fn awaited_through(&self, peer: Id) -> &'static str {
        if self.ring.standing == Standing::Joining {
            "this peer's neighbours in the ring have not all answered"
        } else if !self.links.is_healthy(peer) {
            "the link to it does not hold"
        } else if !self.has_seat() {
            "the world has not said yet whether it has room"
        } else if self.contact().is_guest() {
            "no member has taken this peer as its guest"
        } else {
            "no member has welcomed this peer"
        }
    }

    fn report(&mut self, index: usize, obstacle: Obstacle) {
        let said = self.ring.bootstrap.addresses[index].said.replace(obstacle.clone());
        if said.as_ref() != Some(&obstacle) && !self.ring.announced {
            self.notify(Notice::Waiting(obstacle));
        }
    }

    /// Founds a world or gives up, if there is nothing left to wait for.
    fn decide(&mut self) {
        if self.standing() != Standing::Waiting {
            return;
        }
        let (me, bootstrap) = (self.id(), &mut self.ring.bootstrap);
        match bootstrap.names() {
            Some(names) => bootstrap.waits.insert(me, names),
            None => bootstrap.waits.remove(&me),
        };
        let said = bootstrap.given().find_map(|address| address.said.clone());
        if bootstrap.elects(me) {
            self.found_anew();
        } else if bootstrap.given().all(|address| address.state == State::Refused)
            && let Some(obstacle) = said
        {
            self.notify(Notice::Refused(obstacle));
        }
    }
}
