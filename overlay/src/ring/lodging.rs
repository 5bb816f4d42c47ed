//! A guest's hosts: the members through which it does everything.
//!
//! It asks the nearest members that it knows of to let it stay. Each names those that are nearer
//! still, so it arrives in as many steps as a route has hops.

use std::time::Duration;

use palmier_proto::overlay::{Hosts, Signal};

use super::{Standing, guests::NAMED};
use crate::{Contact, Id, Malformed, Notice, Overlay, Request, Time, Watch};

/// How many hosts a guest has. The second takes over at once when the first goes.
const HOSTS: usize = 2;
/// The most members that it keeps in mind.
const MAX_KNOWN: usize = 16;
/// How long a member has to answer.
const PATIENCE: Duration = Duration::from_secs(6);
/// A member that has failed is asked again after a pause that doubles up to the second of these
/// times, or stays at the first while the guest has no host at all.
const PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(32);
/// A guest that could found a world does so after this long without a host.
const ORPHANED: Duration = Duration::from_secs(10);
/// After this long it asks all that it knows of, so that the dead do not hide a living one until then.
const ASK_ALL: Duration = ORPHANED.saturating_sub(PATIENCE);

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
}

impl Member {
    fn fail(&mut self, now: Time) {
        let pause = (PAUSE * (1 << self.failures.min(8))).min(LONGEST_PAUSE);
        (self.state, self.failures) = (State::Idle(now + pause), self.failures + 1);
    }
}

#[derive(Default)]
pub(crate) struct Lodging {
    /// Members of a ring that this peer is no member of, the nearest first.
    members: Vec<Member>,
    /// Whether it has joined as a guest, and not become a member since.
    guest: bool,
    small: bool,
    orphaned: Option<Time>,
}

impl Lodging {
    pub(crate) fn is_guest(&self) -> bool {
        self.guest
    }

    pub(crate) fn is_small(&self) -> bool {
        self.small
    }

    pub(crate) fn hosts(&self) -> impl Iterator<Item = Id> {
        let hosts = self.members.iter().filter(|member| member.state == State::Hosting);
        hosts.map(|member| member.contact.id())
    }

    pub(crate) fn contacts(&self) -> impl Iterator<Item = &Contact> {
        self.members.iter().map(|member| &member.contact)
    }

    pub(crate) fn watches(&self, list: &mut Vec<(Id, Watch)>) {
        list.extend(self.hosts().zip([Watch::Steady, Watch::Loose]));
    }

    pub(super) fn members(&self) -> impl Iterator<Item = Id> {
        self.contacts().map(Contact::id)
    }

    pub(super) fn contact(&self, peer: Id) -> Option<&Contact> {
        self.contacts().find(|contact| contact.id() == peer)
    }

    pub(super) fn learn(&mut self, me: Id, contact: Contact) {
        if let Some(known) = self.member(contact.id()) {
            if known.contact != contact && matches!(known.state, State::Idle(_)) {
                (known.state, known.failures) = (State::Idle(Time::ZERO), 0);
            }
            known.contact = contact;
        } else if contact.id() != me && !contact.is_guest() {
            let state = State::Idle(Time::ZERO);
            self.members.push(Member { contact, state, failures: 0, no_relay: false });
            self.members.sort_by_key(|member| member.contact.id().rank(me));
            let spare = self.members.iter().rposition(|member| member.state != State::Hosting);
            spare.filter(|_| self.members.len() > MAX_KNOWN).map(|it| self.members.remove(it));
        }
    }

    /// A member that has given up its keys, so that there is no use in asking it again.
    pub(super) fn forget(&mut self, peer: Id) {
        self.members.retain(|member| member.contact.id() != peer);
    }

    pub(super) fn on_lost(&mut self, peer: Id, now: Time) {
        let asked = self.member(peer).filter(|member| !matches!(member.state, State::Idle(_)));
        asked.into_iter().for_each(|member| member.fail(now));
    }

    pub(super) fn take_up(&mut self) {
        self.guest = true;
    }

    fn member(&mut self, peer: Id) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| member.contact.id() == peer)
    }
}

impl Overlay {
    /// The host that is nearest to a key, of those that answer.
    pub(super) fn host_for(&self, key: Id) -> Option<Id> {
        let hosts = self.ring.lodging.hosts().filter(|&host| self.is_linked(host));
        hosts.min_by_key(|host| host.rank(key))
    }

    /// The same, but one with a relay if there is any.
    pub(super) fn relay_for(&self, key: Id) -> Option<Id> {
        let hosts = self.ring.lodging.members.iter().filter(|it| it.state == State::Hosting);
        let relays = hosts.filter(|host| !host.no_relay).map(|host| host.contact.id());
        let relay = relays.filter(|&host| self.is_linked(host)).min_by_key(|host| host.rank(key));
        relay.or_else(|| self.host_for(key))
    }

    pub(crate) fn on_hosts(&mut self, from: Id, message: &Hosts) -> Result<(), Malformed> {
        let named = message.contacts.iter().take(NAMED).map(Contact::decode);
        let named = named.collect::<Result<Vec<_>, _>>()?;
        let (me, now, referring) = (self.id(), self.now(), self.ring.reach.is_referring(from));
        let lodging = &mut self.ring.lodging;
        let asked = lodging.member(from).filter(|member| !matches!(member.state, State::Idle(_)));
        match asked {
            // A relay is reserved on a direct connection, and serves only there.
            Some(member) if message.hosting && self.links.is_direct(from) => {
                if member.state != State::Hosting && !message.no_relay {
                    self.links.request(from, Request::Reserve);
                }
                (member.state, member.no_relay) = (State::Hosting, message.no_relay);
                (member.failures, lodging.small) = (0, message.small);
                // Whoever has failed and is not named any more is dead. A farther host may not have
                // met a newcomer yet, and is left before it could name it.
                if lodging.hosts().next() == Some(from) {
                    let is_named =
                        |it: &Member| named.iter().any(|new| new.id() == it.contact.id());
                    lodging.members.retain(|member| member.failures == 0 || is_named(member));
                }
            }
            Some(member) => member.fail(now),
            None if referring && !named.is_empty() => self.ring.bootstrap.note_met(from),
            None => return Ok(()),
        }
        named.into_iter().for_each(|contact| lodging.learn(me, contact));
        self.tend_lodging();
        self.tend_reach();
        self.release_held();
        Ok(())
    }

    /// Asks the nearest members for a stay, and leaves those that are no longer needed.
    pub(super) fn tend_lodging(&mut self) {
        let guest = self.contact().is_guest() || self.ring.lodging.guest;
        if !guest || self.ring.standing == Standing::Leaving {
            return;
        }
        let (now, homeless) = (self.now(), self.ring.lodging.hosts().next().is_none());
        let ask_all = homeless && self.ring.lodging.orphaned.is_some_and(|it| it + ASK_ALL <= now);
        let (mut wanted, mut hosts, mut nearer) = (0, 0, false);
        for member in &mut self.ring.lodging.members {
            let peer = member.contact.id();
            match member.state {
                State::Asked(since) if since + PATIENCE <= now => member.fail(now),
                State::Idle(from) if homeless => member.state = State::Idle(from.min(now + PAUSE)),
                _ => {}
            }
            // One that has failed before is no reason to leave the next unasked.
            let counts = usize::from(member.failures == 0);
            match member.state {
                State::Hosting if hosts == HOSTS => {
                    member.state = State::Idle(now);
                    self.links.signal(peer, Signal::Vacate);
                }
                State::Hosting => (wanted, hosts) = (wanted + 1, hosts + 1),
                State::Idle(_) if wanted >= HOSTS && !ask_all => {}
                State::Idle(from) if now < from => self.ring.alarm.set(from),
                State::Idle(_) | State::Asked(_) => {
                    if matches!(member.state, State::Idle(_)) {
                        member.state = State::Asked(now);
                        self.links.try_address(&member.contact);
                        self.links.signal(peer, Signal::Stay);
                        self.links.probe(peer, PAUSE);
                    }
                    (wanted, nearer) = (wanted + counts, nearer || hosts == 0 && counts == 1);
                    self.ring.alarm.set(now + PAUSE);
                }
            }
        }
        if hosts > 0 && !nearer && !self.ring.lodging.guest {
            self.ring.lodging.take_up();
            self.announce_joined();
        }
        self.tend_orphan(hosts == 0);
    }

    /// Leaves all hosts, now that this peer is a member of their ring.
    pub(super) fn end_lodging(&mut self) {
        let lodging = std::mem::take(&mut self.ring.lodging);
        lodging.hosts().for_each(|host| self.links.signal(host, Signal::Vacate));
        if self.leaf_set().is_empty() {
            // It has founded a ring of its own, and goes on looking for the old one.
            lodging
                .contacts()
                .for_each(|it| self.ring.lodging.learn(self.links.me.id(), it.clone()));
        }
    }

    fn tend_orphan(&mut self, homeless: bool) {
        let (now, lodging) = (self.now(), &mut self.ring.lodging);
        let since = lodging.orphaned.unwrap_or(now);
        let was_orphaned = lodging.orphaned.is_some();
        lodging.orphaned = (homeless && lodging.guest).then_some(since);
        if lodging.orphaned.is_some() != was_orphaned {
            self.notify(Notice::RingChanged);
        }
        if self.ring.lodging.orphaned.is_none() {
            return;
        }
        self.ring.alarm.set(now + PAUSE);
        // Guests on a LAN have each other.
        if since + ORPHANED <= now && (self.ring.bootstrap.may_found() || self.config.lan) {
            self.found_anew();
        }
    }
}
