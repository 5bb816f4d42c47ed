//! A guest's hosts: the members through which it does everything.
//!
//! It asks the nearest members that it knows of to host it. Each names those that are nearer
//! still, so it arrives in as many steps as a route has hops.

use std::time::Duration;

use palmier_proto::overlay::{self as wire, Signal};

use super::{Notice, context::Context};
use crate::{
    Contact, Id, Time, backoff,
    link::{Links, Request},
};

/// How many members a guest is told of at once.
pub(super) const NAMED: usize = 4;
/// How many hosts a guest has. The second takes over at once when the first goes.
pub(super) const HOSTS: usize = 2;
/// A host is thin under this many bytes a second: 800 kbit/s.
const THIN: u64 = 100_000;
/// The most members that it keeps in mind.
const MAX_KNOWN: usize = 16;
/// How long a member has to answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(6);
/// A member that has failed is asked again after a pause that doubles up to the second of these
/// times, or stays at the first while the guest has no host at all.
const PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(32);
/// A guest that could found a world does so after this long without a host.
const ORPHANED: Duration = Duration::from_secs(10);
/// After this long it asks all that it knows of, so that the dead do not hide a living one.
const ASK_ALL: Duration = ORPHANED.saturating_sub(ANSWER_TIMEOUT);

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It may be asked from this time on.
    Idle(Time),
    Asked(Time),
    Hosting,
}

struct Member {
    contact: Contact,
    state: State,
    failures: u32,
    no_relay: bool,
    /// In bytes a second.
    uplink: u64,
}

impl Member {
    fn fail(&mut self, now: Time) {
        let pause = backoff(PAUSE, self.failures, LONGEST_PAUSE);
        (self.state, self.failures) = (State::Idle(now + pause), self.failures + 1);
    }
}

#[derive(Default)]
pub(crate) struct Hosts {
    /// Members of a ring that this peer is no member of, the nearest first.
    members: Vec<Member>,
    /// Whether that ring is no larger than a leaf set.
    small: bool,
    /// The same with its guests.
    pub(super) few: bool,
    /// Since when this guest has had no host.
    orphaned: Option<Time>,
}

impl Hosts {
    /// The members that host this peer.
    pub(crate) fn ids(&self) -> impl Iterator<Item = Id> {
        self.hosting().map(|member| member.contact.id())
    }

    /// All members that it has in mind.
    pub(super) fn contacts(&self) -> impl Iterator<Item = &Contact> {
        self.members.iter().map(|member| &member.contact)
    }

    pub(super) fn contact(&self, peer: Id) -> Option<&Contact> {
        self.contacts().find(|contact| contact.id() == peer)
    }

    /// Whether this peer's ring is no larger than a leaf set. A guest has only its hosts' word.
    pub(crate) fn is_ring_small(&self, cx: &Context) -> bool {
        if cx.guest { self.small } else { !cx.leaves.is_full() }
    }

    /// The host that is nearest to a key, of those that answer. A thin one is the last resort.
    pub(super) fn nearest(&self, key: Id, links: &Links) -> Option<Id> {
        self.best(key, links, |host| host.uplink < THIN)
    }

    /// Those that answer.
    pub(super) fn healthy(&self, links: &Links) -> impl Iterator<Item = Id> {
        self.ids().filter(|&host| links.is_healthy(host))
    }

    /// The same, but one with a relay if there is any, and more often one with more uplink.
    pub(super) fn relay_for(&self, key: Id, links: &Links) -> Option<Id> {
        let lot = |host: &Member| (u128::from(host.contact.id()) ^ u128::from(key)) as u64;
        self.best(key, links, |it| (it.no_relay, it.uplink < THIN, lot(it) / it.uplink.max(1)))
    }

    fn best<K: Ord>(&self, key: Id, links: &Links, order: impl Fn(&Member) -> K) -> Option<Id> {
        let hosts = self.hosting().filter(|host| links.is_healthy(host.contact.id()));
        Some(hosts.min_by_key(|host| (order(host), host.contact.id().rank(key)))?.contact.id())
    }

    pub(super) fn learn(&mut self, me: Id, contact: Contact) {
        if let Some(known) = self.members.iter_mut().find(|it| it.contact.id() == contact.id()) {
            if known.contact != contact && matches!(known.state, State::Idle(_)) {
                (known.state, known.failures) = (State::Idle(Time::ZERO), 0);
            }
            known.contact = contact;
        } else if contact.id() != me && !contact.is_guest() {
            let state = State::Idle(Time::ZERO);
            self.members.push(Member { contact, state, failures: 0, no_relay: false, uplink: 0 });
            self.members.sort_by_key(|member| member.contact.id().rank(me));
            let spare = self.members.iter().rposition(|member| member.state != State::Hosting);
            if let Some(spare) = spare.filter(|_| self.members.len() > MAX_KNOWN) {
                self.members.remove(spare);
            }
        }
    }

    /// A member that has given up its keys, so that there is no use in asking it again.
    pub(super) fn forget(&mut self, peer: Id) {
        self.members.retain(|member| member.contact.id() != peer);
    }

    pub(super) fn on_lost(&mut self, peer: Id, now: Time) {
        self.asked(peer).into_iter().for_each(|member| member.fail(now));
    }

    /// Takes a member's answer, which names these others. Returns false if it was not asked.
    pub(super) fn on_answer(
        &mut self,
        cx: &mut Context,
        from: Id,
        answer: &wire::Hosts,
        named: &[Contact],
    ) -> bool {
        let Some(member) = self.asked(from) else { return false };
        // A relay is reserved on a direct connection, and serves only there.
        if !answer.hosting || !cx.links.is_direct(from) {
            member.fail(cx.now());
            return true;
        }
        if member.state != State::Hosting && !answer.no_relay {
            cx.links.request(from, Request::Reserve);
        }
        (member.state, member.no_relay, member.failures) = (State::Hosting, answer.no_relay, 0);
        (member.uplink, self.small, self.few) = (answer.uplink, answer.small, answer.few);
        // Whoever has failed and is not named any more is dead. A farther host may not have met a
        // newcomer yet, and is left before it could name it.
        if self.ids().next() == Some(from) {
            let is_named = |it: &Member| named.iter().any(|new| new.id() == it.contact.id());
            self.members.retain(|member| member.failures == 0 || is_named(member));
        }
        true
    }

    /// Asks the nearest members to host this peer, and leaves those that are no longer needed.
    /// Returns whether it has a host, and awaits none that is nearer.
    pub(super) fn tend(&mut self, cx: &mut Context) -> bool {
        let (now, hostless) = (cx.now(), self.ids().next().is_none());
        let ask_all = hostless && self.orphaned.is_some_and(|since| since + ASK_ALL <= now);
        let (mut wanted, mut hosts, mut nearer, mut failing) = (0, 0, false, false);
        for member in &mut self.members {
            let peer = member.contact.id();
            match member.state {
                State::Asked(since) if since + ANSWER_TIMEOUT <= now => member.fail(now),
                State::Idle(from) if hostless => member.state = State::Idle(from.min(now + PAUSE)),
                _ => {}
            }
            // One that has failed before is no reason to leave the next unasked.
            let counts = usize::from(member.failures == 0);
            match member.state {
                State::Hosting if hosts == HOSTS => {
                    member.state = State::Idle(now);
                    cx.links.signal(peer, Signal::Detach);
                }
                State::Hosting => (wanted, hosts) = (wanted + 1, hosts + 1),
                State::Idle(_) if wanted >= HOSTS && !ask_all => {}
                State::Idle(from) if now < from => cx.alarm.set(from),
                State::Idle(_) | State::Asked(_) => {
                    if matches!(member.state, State::Idle(_)) {
                        member.state = State::Asked(now);
                        cx.links.try_address(&member.contact);
                        cx.links.signal(peer, Signal::Attach);
                        cx.links.probe(peer, PAUSE);
                        failing |= member.failures > 1;
                    }
                    (wanted, nearer) = (wanted + counts, nearer || hosts == 0 && counts == 1);
                    cx.alarm.set(now + PAUSE);
                }
            }
        }
        // That member may have a new address, which a host names when it is asked again.
        if let Some(host) = self.ids().next().filter(|_| failing) {
            cx.links.signal(host, Signal::Attach);
        }
        hosts > 0 && !nearer
    }

    /// Returns whether this guest has been without a host for too long.
    pub(super) fn is_orphaned(&mut self, cx: &mut Context) -> bool {
        let hostless = cx.guest && self.ids().next().is_none();
        if hostless != self.orphaned.is_some() {
            self.orphaned = hostless.then_some(cx.now());
            cx.notify(Notice::RingChanged);
        }
        let Some(since) = self.orphaned else { return false };
        cx.alarm.set(cx.now() + PAUSE);
        since + ORPHANED <= cx.now()
    }

    /// Leaves all hosts, now that this peer is a member.
    pub(super) fn detach(&mut self, cx: &mut Context) {
        let old = std::mem::take(self);
        old.ids().for_each(|host| cx.links.signal(host, Signal::Detach));
        if cx.leaves.is_empty() {
            // It has founded a ring of its own, and goes on looking for the old one.
            old.contacts().for_each(|member| self.learn(cx.id(), member.clone()));
        }
    }

    fn hosting(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.state == State::Hosting)
    }

    fn asked(&mut self, peer: Id) -> Option<&mut Member> {
        let member = self.members.iter_mut().find(|member| member.contact.id() == peer);
        member.filter(|member| !matches!(member.state, State::Idle(_)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Config,
        ring::context::tests::{contact, founder},
    };

    #[test]
    fn the_nearest_are_asked_and_the_next_when_one_fails() {
        let (mut hosts, mut cx) = (Hosts::default(), founder(Config::default()));
        (1..40).for_each(|name| hosts.learn(cx.id(), contact(name)));
        let mut nearest = Vec::from_iter((1..40).map(|name| contact(name).id()));
        nearest.sort_by_key(|peer| peer.rank(cx.id()));
        assert!(hosts.contacts().map(Contact::id).eq(nearest[..MAX_KNOWN].iter().copied()));
        let asked = |hosts: &mut Hosts| [0, 1, 2, 3].map(|it| hosts.asked(nearest[it]).is_some());
        hosts.tend(&mut cx);
        assert_eq!(asked(&mut hosts), [true, true, false, false]);
        hosts.on_lost(nearest[0], cx.now());
        hosts.tend(&mut cx);
        assert_eq!(asked(&mut hosts), [false, true, true, false]);
    }
}
