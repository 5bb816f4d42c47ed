//! Waiting for the bootstrap addresses, and founding a world when they name only other waiters.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use palmier_proto::overlay::{Wait, Waiting};

use super::{Notice, Obstacle, Standing, context::Context};
use crate::{DialError, Id, Malformed, Refusal, Time, link::Outcome};

pub(super) const RETRY: Duration = Duration::from_secs(1);
/// A small ring may be one side of a partition, so its members try the addresses that they have not
/// met this often.
const SMALL_RING_RETRY: Duration = Duration::from_secs(10);
/// A join that takes longer than this is explained. By then a dial has failed, and says more.
const SLOW: Duration = Duration::from_secs(6);
/// The most addresses that a driver has come across, and how often in a row one may fail.
const MAX_DISCOVERED: usize = 1024;
const MAX_FAILURES: u8 = 3;
/// The most waiting peers that can found a world together.
const MAX_WAITS: usize = 256;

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

    fn peer(&self) -> Option<Id> {
        if let State::Reached(peer) = self.state { Some(peer) } else { None }
    }

    fn is_given_up(&self) -> bool {
        self.failures.is_some_and(|failures| failures >= MAX_FAILURES)
    }
}

#[derive(Default)]
pub(crate) struct Bootstrap {
    addresses: Vec<Address>,
    /// Waiting peers that have reached all their addresses, and whom they found there.
    waits: BTreeMap<Id, Vec<Id>>,
    /// When each reached peer last said that it waits.
    waiters: BTreeMap<Id, Time>,
    founder: bool,
    next_try: Time,
    /// When a peer that has not joined next looks whether it has said why.
    next_explanation: Option<Time>,
}

impl Bootstrap {
    pub(super) fn new(addresses: &[String]) -> Self {
        let addresses = Vec::from_iter(addresses.iter().map(|text| Address::new(text, None)));
        Self { founder: addresses.is_empty(), addresses, ..Self::default() }
    }

    pub(super) fn may_found(&self) -> bool {
        self.founder
    }

    /// Starts afresh, as the founder of a ring that has met nobody.
    pub(super) fn found(&mut self, cx: &mut Context) {
        cx.links.set_guest(false);
        (cx.membership, self.founder, self.next_try) = (Standing::Joining, true, Time::ZERO);
        for address in &mut self.addresses {
            (address.met, address.failures) = (false, address.failures.map(|_| 0));
        }
    }

    /// So many have died that the survivors may not know of each other.
    pub(super) fn forget_meetings(&mut self) {
        self.addresses.iter_mut().for_each(|address| address.met = false);
    }

    /// Stops looking for another ring at a peer's addresses.
    pub(super) fn note_met(&mut self, peer: Id) {
        let reached = self.addresses.iter_mut().filter(|it| it.state == State::Reached(peer));
        reached.for_each(|address| address.met = true);
    }

    /// The first address at which a peer was reached.
    pub(super) fn index_of(&self, peer: Id) -> Option<usize> {
        self.addresses.iter().position(|address| address.state == State::Reached(peer))
    }

    /// Whether a peer has said within the last tries that it waits too.
    pub(super) fn is_waiting(&self, peer: Id, now: Time) -> bool {
        self.waiters.get(&peer).is_some_and(|&said| now < said + 2 * RETRY)
    }

    /// Dials the addresses again, if it is time for that. Returns the peers there that are linked
    /// already.
    pub(super) fn retry(&mut self, cx: &mut Context, alone: bool) -> Vec<Id> {
        let interval = match cx.membership {
            Standing::Waiting if alone => RETRY,
            Standing::Member if !cx.leaves.is_full() || cx.config.lan => SMALL_RING_RETRY,
            _ => return Vec::new(),
        };
        let (due, mut linked) = (cx.every(&mut self.next_try, interval), Vec::new());
        for (index, address) in self.addresses.iter_mut().enumerate().filter(|_| due) {
            match address.state {
                _ if address.is_given_up() || address.met && !alone => {}
                State::Reached(peer) if cx.links.is_healthy(peer) => linked.push(peer),
                State::Reached(_) | State::Idle => {
                    address.state = State::Dialling;
                    cx.links.dial_bootstrap(index);
                }
                State::Dialling | State::Own | State::Refused => {}
            }
        }
        linked
    }

    /// Adds and dials an address that the driver has come across. Returns its index.
    pub(crate) fn discover(&mut self, cx: &mut Context, text: &str) -> Option<usize> {
        let addresses = &mut self.addresses;
        let known = addresses.iter().position(|it| it.failures.is_some() && it.text == text);
        let index = match known.or(addresses.iter().position(Address::is_given_up)) {
            Some(index) => index,
            None if addresses.iter().flat_map(|it| it.failures).count() < MAX_DISCOVERED => {
                addresses.push(Address::new(text, Some(0)));
                addresses.len() - 1
            }
            None => return None,
        };
        let address = &mut addresses[index];
        let linked = address.peer().is_some_and(|peer| cx.links.is_direct(peer));
        if !linked && address.state != State::Dialling {
            *address = Address { state: State::Dialling, ..Address::new(text, Some(0)) };
            cx.links.dial_bootstrap(index);
        }
        Some(index)
    }

    /// Takes what came of dialling an address. Returns the peer that was reached, if any, and
    /// whether the address was discovered. `only_lan` is whether all known members are on the LAN.
    pub(super) fn on_outcome(
        &mut self,
        cx: &mut Context,
        index: usize,
        outcome: Outcome,
        only_lan: bool,
    ) -> Option<(Id, bool)> {
        let address = self.addresses.get_mut(index)?;
        let (text, given) = (address.text.clone(), address.failures.is_none());
        let obstacle;
        (address.state, obstacle) = match outcome {
            Outcome::Reached { peer, capacity } => {
                // A LAN has no say over a ring that reaches beyond it.
                if given || only_lan {
                    cx.links.adopt_capacity(capacity);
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
            return Some((peer, !given));
        }
        self.report(cx, index, obstacle.filter(|_| given)?);
        None
    }

    /// The peer at a bootstrap address has refused this one after greeting it.
    pub(super) fn on_refused(&mut self, cx: &mut Context, peer: Id, refusal: &Refusal) {
        while let Some(index) = self.index_of(peer) {
            self.on_outcome(cx, index, Outcome::Refused(refusal.clone()), false);
            self.decide(cx);
        }
    }

    /// The answer to a join that this peer cannot pass on.
    pub(super) fn waiting(&self) -> Waiting {
        let wait = |(peer, names): (&Id, &Vec<Id>)| Wait {
            peer: Some((*peer).into()),
            names: names.iter().map(|&name| name.into()).collect(),
        };
        Waiting { waits: self.waits.iter().map(wait).collect() }
    }

    pub(super) fn on_waiting(
        &mut self,
        cx: &mut Context,
        from: Id,
        message: Waiting,
    ) -> Result<(), Malformed> {
        let Some(index) = self.index_of(from) else { return Ok(()) };
        self.waiters.retain(|_, said| cx.now() < *said + 2 * RETRY);
        self.waiters.insert(from, cx.now());
        for wait in message.waits {
            if self.waits.len() < MAX_WAITS && wait.names.len() <= MAX_WAITS {
                let names = wait.names.into_iter().map(Id::from).collect();
                self.waits.insert(Id::required(wait.peer)?, names);
            }
        }
        self.report(cx, index, Obstacle::Waiting(self.addresses[index].text.clone()));
        self.decide(cx);
        Ok(())
    }

    /// Says what a slow join waits for, at each address that has not been explained otherwise.
    pub(super) fn explain(&mut self, cx: &mut Context, admitted: bool) {
        let now = cx.now();
        if cx.joined_once || !cx.every(self.next_explanation.get_or_insert(now + SLOW), SLOW) {
            return;
        }
        for index in 0..self.addresses.len() {
            let Address { text, state, said, failures, .. } = &self.addresses[index];
            let cause = match *state {
                _ if failures.is_some() => continue,
                State::Dialling if said.is_none() => "it has not answered yet",
                State::Reached(peer) if self.is_waiting(peer, now) => continue,
                State::Reached(_) if cx.membership == Standing::Joining => {
                    "this peer's neighbours in the ring have not all answered"
                }
                State::Reached(peer) if !cx.links.is_healthy(peer) => {
                    "the link to it does not hold"
                }
                State::Reached(_) if !admitted => "the world has not said yet whether it has room",
                State::Reached(_) if cx.links.me.is_guest() => {
                    "no member has taken this peer as its guest"
                }
                State::Reached(_) => "no member has welcomed this peer",
                _ => continue,
            };
            self.report(cx, index, Obstacle::Slow(text.clone(), cause));
        }
    }

    /// Founds a world or gives up, if there is nothing left to wait for.
    pub(super) fn decide(&mut self, cx: &mut Context) {
        if cx.standing() != Standing::Waiting {
            return;
        }
        // Whom this peer waits for, once it has reached every address.
        match self.given().map(Address::peer).collect::<Option<Vec<Id>>>() {
            Some(names) => self.waits.insert(cx.id(), names),
            None => self.waits.remove(&cx.id()),
        };
        if self.elects(cx.id()) {
            self.found(cx);
        } else if let Some(obstacle) = self.last_word(cx.config.invited) {
            cx.notify(Notice::Refused(obstacle.clone()));
        }
    }

    /// The refusal that ends the join. An invitation's private address may lead to a stranger.
    fn last_word(&self, invited: bool) -> Option<&Obstacle> {
        let is_refused = |it: &Address| it.state == State::Refused;
        let has_failed =
            |it: &Address| it.peer().is_none() && matches!(it.said, Some(Obstacle::Dial(..)));
        let said = || self.given().filter_map(|address| address.said.as_ref());
        let own = said()
            .find(|it| matches!(it, Obstacle::Refusal(_, why) if !why.is_from_another_world()));
        match own {
            Some(_) if invited => {
                own.filter(|_| self.given().all(|it| is_refused(it) || has_failed(it)))
            }
            _ => said().next().filter(|_| self.given().all(is_refused)),
        }
    }

    /// The addresses that the user gave, without this peer's own.
    fn given(&self) -> impl Iterator<Item = &Address> {
        self.addresses.iter().filter(|it| it.failures.is_none() && it.state != State::Own)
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

    fn report(&mut self, cx: &mut Context, index: usize, obstacle: Obstacle) {
        let said = self.addresses[index].said.replace(obstacle.clone());
        if said.as_ref() != Some(&obstacle) && !cx.joined_once {
            cx.notify(Notice::Waiting(obstacle));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lowest_of_a_closed_circle_founds_a_world() {
        let elected = |waits: &[(u128, u128)]| {
            let waits = waits.iter().map(|&(peer, other)| (peer.into(), vec![other.into()]));
            let bootstrap = Bootstrap { waits: waits.collect(), ..Bootstrap::default() };
            (1..5).filter(|&peer| bootstrap.elects(peer.into())).collect::<Vec<u128>>()
        };
        assert_eq!(elected(&[(1, 2), (2, 3), (3, 2)]), [2]);
        assert_eq!(elected(&[(1, 2), (2, 3)]), [0; 0]);
    }
}
