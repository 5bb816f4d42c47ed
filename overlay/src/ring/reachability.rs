//! Whether others can dial this peer, which decides between member and guest.
//!
//! A peer of the ring is asked to dial back. That holds for a ring that a member meets, too. So
//! private addresses do on a LAN, and an island that meets a public ring becomes guests of it.

use std::{collections::BTreeMap, time::Duration};

use rand::seq::IteratorRandom;

use super::{
    Standing,
    bootstrap::Bootstrap,
    context::Context,
    hosts::{HOSTS, Hosts},
    island::Island,
    relief,
};
use crate::{Contact, Id, Time, backoff, link::Request};

/// A newcomer plays as a guest rather than wait longer than this to be dialled back.
const SHORT_WAIT: Duration = Duration::from_secs(2);
/// The same for a welcome, which shows that other peers can dial it too.
const WELCOME_TIMEOUT: Duration = Duration::from_secs(8);
/// How long an answer is waited for.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(12);
/// How often a guest is checked again. A member is too, if nobody has dialled it meanwhile. Since
/// that costs a handshake, its interval doubles up to the second of these.
const CHECK: Duration = Duration::from_secs(30);
const RAREST_CHECK: Duration = Duration::from_secs(120);
/// How soon a member that has failed a check asks yet another leaf. It may be unable to reach the
/// second, and meanwhile both are the roots of the keys between them.
const RECHECK: Duration = Duration::from_secs(6);
/// How often a member tries a ring that it has heard of.
const OTHER_RING_RETRY: Duration = Duration::from_secs(10);
/// How many members beyond its LAN a guest dials in search of one to dial it back.
const OUTSIDERS: usize = 3;
/// A member gives up its keys only after this many failed dial backs in a row.
const MAX_FAILURES: u8 = 2;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    /// It is a guest, and has been asked for its hosts.
    Referring,
    DiallingBack,
    /// It has got through, and a join goes through it.
    Approved,
}

#[derive(Default)]
pub(crate) struct Reachability {
    /// The peers through which this one is finding out where it stands, and since when.
    inquiries: BTreeMap<Id, (Step, Time)>,
    /// What the last dial back has shown.
    pub(crate) result: Option<bool>,
    /// Failures and successes in a row.
    failures: u8,
    successes: u32,
    last_check: Time,
    next_check: Time,
    next_other_ring: Time,
    /// Whether members beyond the LAN have been dialled for this check.
    sought: bool,
    /// Whether it is a guest because its uplink is [too thin](super::relief), and stays one.
    pub(super) relieved: bool,
    /// Until when it stays one because others have [barred](super::bars) it.
    pub(super) barred: Time,
}

impl Reachability {
    pub(super) fn step(&self, peer: Id) -> Option<Step> {
        self.inquiries.get(&peer).map(|&(step, _)| step)
    }

    pub(super) fn set(&mut self, peer: Id, step: Step, since: Time) {
        self.inquiries.insert(peer, (step, since));
    }

    pub(super) fn end(&mut self, peer: Id) {
        self.inquiries.remove(&peer);
    }

    /// The peers that are dialling this one back.
    pub(super) fn diallers(&self) -> impl Iterator<Item = Id> {
        self.inquiries.keys().copied().filter(|&peer| self.step(peer) == Some(Step::DiallingBack))
    }

    /// Asks a peer to dial this one back.
    pub(super) fn ask(&mut self, cx: &mut Context, peer: Id) {
        if self.step(peer) != Some(Step::DiallingBack) {
            self.set(peer, Step::DiallingBack, cx.now());
            cx.links.request(peer, Request::DialBack);
            cx.alarm.set(cx.now() + SHORT_WAIT);
        }
    }

    /// Takes the result of a dial back. Returns what this peer is to become in the ring of the one
    /// that has dialled, if that is news.
    pub(super) fn on_result(
        &mut self,
        cx: &mut Context,
        island: &Island,
        by: Id,
        reachable: bool,
    ) -> Option<Standing> {
        if self.step(by) != Some(Step::DiallingBack) || cx.membership == Standing::Leaving {
            return None;
        }
        tracing::debug!(peer = %cx.id(), %by, reachable, "was checked");
        self.end(by);
        let success = reachable && !island.contains(by);
        self.failures = if reachable { 0 } else { self.failures.saturating_add(1) };
        self.successes = if success { self.successes.saturating_add(1) } else { 0 };
        (self.result, self.next_check) = (Some(reachable), cx.now() + self.interval());
        let own_ring = cx.leaves.contains(by);
        let stays = cx.config.guest || self.relieved || cx.now() < self.barred;
        if stays && cx.links.me.is_guest() || reachable && own_ring {
            None
        } else if reachable {
            self.set(by, Step::Approved, cx.now());
            cx.alarm.set(cx.now() + WELCOME_TIMEOUT);
            Some(Standing::Member)
        } else if cx.membership == Standing::Waiting || self.failures >= MAX_FAILURES {
            Some(Standing::Guest)
        } else {
            let second = pick_leaf(cx, island, Some(by)).filter(|_| own_ring);
            self.ask(cx, second.unwrap_or(by));
            if own_ring {
                self.next_check = cx.now() + RECHECK;
            }
            None
        }
    }

    /// A peer has dialled this one, which is as good as a dial back unless it may be on the LAN.
    pub(super) fn on_dialled(&mut self, cx: &Context) {
        if cx.is_member() && self.failures == 0 && !cx.config.lan {
            (self.result, self.next_check) = (Some(true), cx.now() + self.interval());
        }
    }

    /// If this peer is a member, the request shows that its sender has failed to dial it.
    pub(super) fn on_connect_request(&mut self, cx: &mut Context) {
        if cx.is_member() {
            self.next_check = self.next_check.min(self.last_check + CHECK);
            cx.alarm.set(self.next_check.max(cx.now()));
        }
    }

    /// This peer has new addresses. If one has `gone`, what is under way no longer counts.
    pub(super) fn on_addresses(&mut self, cx: &mut Context, gone: bool) {
        self.inquiries.retain(|_, _| !gone);
        if gone || cx.links.me.is_guest() {
            self.next_check = self.next_check.min(cx.now() + SHORT_WAIT);
            cx.alarm.set(self.next_check);
        }
    }

    /// Sets the next check, now that this peer has found its place. A guest has not been dialled
    /// back by its hosts yet, and a peer that has started from its folder by nobody.
    pub(super) fn on_joined(&mut self, cx: &Context) {
        if cx.is_member() {
            self.next_check = cx.now() + if self.result == Some(true) { CHECK } else { SHORT_WAIT };
            self.inquiries.clear();
        } else {
            self.next_check = cx.now() + self.result.map_or(Duration::ZERO, |_| SHORT_WAIT);
        }
    }

    /// This peer is about to become a guest.
    pub(super) fn on_guest(&mut self, cx: &Context) {
        (self.failures, self.successes) = (0, 0);
        if cx.membership != Standing::Waiting {
            self.next_check = cx.now() + CHECK;
        }
    }

    /// Lets a relieved peer be a member again, once it can hold keys or the ring needs it.
    pub(super) fn tend_relieved(&mut self, cx: &mut Context, hosts: &Hosts) {
        if self.relieved && (relief::can_hold_keys(cx) || hosts.contacts().count() < HOSTS) {
            (self.relieved, self.next_check) = (false, cx.now());
            cx.alarm.set(cx.now());
        }
    }

    /// Ends old inquiries. Returns the peer whose dial back or welcome a newcomer has waited for
    /// too long.
    pub(super) fn expire(&mut self, cx: &mut Context, bootstrap: &Bootstrap) -> Option<Id> {
        let (now, newcomer) =
            (cx.now(), cx.membership == Standing::Waiting && !cx.links.me.is_guest());
        let due = |(&peer, &(step, since)): (&Id, &(Step, Time))| match step {
            // A peer that waits itself takes no guests, and says so to every join.
            _ if !newcomer || bootstrap.is_waiting(peer, now) => None,
            Step::Referring => None,
            Step::DiallingBack => Some((since + SHORT_WAIT, peer)),
            Step::Approved => Some((since + WELCOME_TIMEOUT, peer)),
        };
        let first = self.inquiries.iter().filter_map(due).min();
        self.inquiries.retain(|_, (_, since)| now < *since + ANSWER_TIMEOUT);
        first.filter(|&(due, _)| cx.is_due(due)).map(|(_, peer)| peer)
    }

    /// Dials a member of a ring that a guest has named, or that this peer was a guest of. Returns
    /// it once it is linked.
    pub(super) fn try_other_ring(&mut self, cx: &mut Context, hosts: &Hosts) -> Option<Id> {
        let member = hosts.contacts().choose(&mut cx.random)?;
        let interval =
            if cx.membership == Standing::Waiting { SHORT_WAIT } else { OTHER_RING_RETRY };
        if !cx.every(&mut self.next_other_ring, interval) {
            return None;
        }
        cx.links.try_address(member);
        Some(member.id()).filter(|&member| cx.links.is_healthy(member))
    }

    /// Has a peer that has joined dialled back, if it is time for that.
    pub(super) fn check(&mut self, cx: &mut Context, island: &Island, hosts: &Hosts) {
        if self.next_check <= cx.now() {
            let wait = if cx.is_member() && self.failures > 0 { RECHECK } else { CHECK };
            (self.last_check, self.next_check) = (cx.now(), cx.now() + wait);
            let peer = pick_leaf(cx, island, None).or_else(|| self.pick_host(cx, island, hosts));
            if let Some(peer) = peer {
                self.ask(cx, peer);
            }
        }
        cx.alarm.set(self.next_check);
    }

    fn interval(&self) -> Duration {
        backoff(CHECK, self.successes.saturating_sub(1), RAREST_CHECK)
    }

    /// A host, or else another member beyond this peer's LAN. Islanders that checked one another
    /// would take turns at being members for ever, so one is asked only if nobody else answers.
    fn pick_host(&mut self, cx: &mut Context, island: &Island, hosts: &Hosts) -> Option<Id> {
        let (host, sought) = (hosts.nearest(cx.id(), &cx.links), std::mem::take(&mut self.sought));
        if host.is_none_or(|host| !island.contains(host)) {
            return host;
        }
        let outsiders = || hosts.contacts().filter(|it| !island.contains(it.id())).take(OUTSIDERS);
        let linked = outsiders().map(Contact::id).find(|&peer| cx.links.is_healthy(peer));
        if linked.is_some() || sought || outsiders().next().is_none() {
            return linked.or(host);
        }
        outsiders().for_each(|outsider| cx.links.try_address(outsider));
        (self.sought, self.next_check) = (true, cx.now() + SHORT_WAIT);
        None
    }
}

/// A random leaf beyond this peer's LAN. Those on it can dial it whatever its router does.
fn pick_leaf(cx: &mut Context, island: &Island, except: Option<Id>) -> Option<Id> {
    let mut leaves = cx.leaves.ids().to_vec();
    leaves.retain(|&leaf| Some(leaf) != except && !island.contains(leaf));
    leaves.into_iter().choose(&mut cx.random)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Config, ring::context::tests::founder};

    #[test]
    fn a_member_gives_up_its_keys_only_after_two_leaves_have_failed() {
        let (mut own, mut cx) = (Reachability::default(), founder(Config::default()));
        let (island, [first, second]) = (Island::default(), [1, 2].map(Id::from));
        assert!(cx.leaves.insert(first) && cx.leaves.insert(second));
        own.ask(&mut cx, first);
        let results =
            [second, first, first, second].map(|by| own.on_result(&mut cx, &island, by, false));
        assert_eq!(results, [None, None, None, Some(Standing::Guest)]);
    }
}
