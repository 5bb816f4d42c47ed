//! Whether others can dial this peer, which decides between member and guest.
//!
//! The ring is the judge: a peer of it is asked to dial back. That holds for a ring that a member
//! meets, too. So private addresses do on a LAN, and an island that meets a public ring becomes
//! guests of it.

use std::time::Duration;

use palmier_proto::overlay::Signal;
use rand::seq::IteratorRandom;

use super::Standing;
use crate::{Contact, Id, Notice, Overlay, Request, Time, Watch};

/// A newcomer plays as a guest rather than wait longer than this for a verdict.
const IMPATIENCE: Duration = Duration::from_secs(2);
/// The same for a welcome, which shows that others than the judge can dial it too.
const UNWELCOME: Duration = Duration::from_secs(8);
/// How long a judge is waited for.
const PATIENCE: Duration = Duration::from_secs(12);
/// How often a guest is judged again. A member is too, if nobody has dialled it meanwhile. Since
/// that costs a handshake, its interval doubles this many times.
const REVIEW: Duration = Duration::from_secs(30);
const DOUBLINGS: u32 = 2;
/// How often a member tries a ring that it has heard of.
const OUTREACH: Duration = Duration::from_secs(10);
/// How many members beyond its LAN a guest dials in search of a judge.
const OUTSIDERS: usize = 3;
/// A member gives up its keys only after this many verdicts against it in a row.
const STRIKES: u8 = 2;

#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// A guest has been asked for its hosts.
    Referring,
    Judging,
    Approved,
}

/// A peer through which this one is finding out where it stands.
struct Inquiry {
    peer: Id,
    step: Step,
    since: Time,
}

#[derive(Default)]
pub(crate) struct Reach {
    inquiries: Vec<Inquiry>,
    pub(crate) verdict: Option<bool>,
    /// Verdicts against and for it in a row.
    strikes: u8,
    approvals: u32,
    last_review: Time,
    next_review: Time,
    next_outreach: Time,
    /// Whether members beyond the LAN have been dialled for this review.
    sought: bool,
}

impl Reach {
    /// A dial back is no use of the link, which would be closed as idle before the verdict.
    pub(crate) fn watches(&self, list: &mut Vec<(Id, Watch)>) {
        let cases = self.inquiries.iter().filter(|inquiry| inquiry.step == Step::Judging);
        list.extend(cases.map(|inquiry| (inquiry.peer, Watch::Hold)));
    }

    pub(super) fn is_referring(&self, peer: Id) -> bool {
        self.step(peer) == Some(Step::Referring)
    }

    fn interval(&self) -> Duration {
        REVIEW * (1 << self.approvals.saturating_sub(1).min(DOUBLINGS))
    }

    fn step(&self, peer: Id) -> Option<Step> {
        self.inquiries.iter().find(|inquiry| inquiry.peer == peer).map(|inquiry| inquiry.step)
    }

    fn set(&mut self, peer: Id, step: Step, since: Time) {
        self.end(peer);
        self.inquiries.push(Inquiry { peer, step, since });
    }

    pub(super) fn end(&mut self, peer: Id) {
        self.inquiries.retain(|inquiry| inquiry.peer != peer);
    }
}

impl Overlay {
    /// Takes the next step into the world of a linked peer, as a member or as a guest.
    pub(super) fn enter_through(&mut self, peer: Id) {
        let Some(contact) = self.contact_of(peer).cloned() else { return };
        if self.ring.leaves.contains(peer) {
            return self.ring.bootstrap.note_met(peer);
        } else if !self.is_seated(peer) {
            return;
        }
        let (me, now) = (self.id(), self.now());
        if contact.is_guest() {
            self.ring.reach.set(peer, Step::Referring, now);
            self.links.signal(peer, Signal::Stay);
        } else if self.contact().is_guest() {
            self.ring.lodging.learn(me, contact);
            self.tend_lodging();
        } else if self.ring.reach.step(peer) == Some(Step::Approved) {
            self.meet(peer);
        } else {
            self.consult(peer);
        }
    }

    pub(crate) fn on_verdict(&mut self, judge: Id, reachable: bool) {
        let approval = reachable && !self.is_islander(judge);
        let (now, reach) = (self.now(), &mut self.ring.reach);
        if reach.step(judge) != Some(Step::Judging) || self.ring.standing == Standing::Leaving {
            return;
        }
        tracing::debug!(peer = %self.links.me.id(), %judge, reachable, "was judged");
        let newcomer = self.ring.standing == Standing::Waiting;
        reach.end(judge);
        reach.strikes = if reachable { 0 } else { reach.strikes.saturating_add(1) };
        reach.approvals = if approval { reach.approvals.saturating_add(1) } else { 0 };
        (reach.verdict, reach.next_review) = (Some(reachable), now + reach.interval());
        if self.config.guest && self.contact().is_guest() {
            return;
        }
        let own_ring = self.ring.leaves.contains(judge);
        if reachable && !own_ring {
            if self.ring.standing == Standing::Member {
                self.ring.lodging = Default::default();
            }
            self.ring.reach.set(judge, Step::Approved, now);
            self.ring.alarm.set(now + UNWELCOME);
            self.links.set_guest(false);
            self.ring.bootstrap.note_met(judge);
            self.meet(judge);
        } else if !reachable && (newcomer || self.ring.reach.strikes >= STRIKES) {
            self.become_guest(judge);
        } else if !reachable {
            let second = self.pick_judge(Some(judge)).filter(|_| own_ring);
            self.consult(second.unwrap_or(judge));
        }
    }

    /// A peer has dialled this one, which is as good as a verdict unless it may be on the LAN.
    pub(crate) fn on_dialled(&mut self) {
        let member = self.ring.standing == Standing::Member;
        if member && self.ring.reach.strikes == 0 && !self.config.lan {
            let reach = &mut self.ring.reach;
            (reach.verdict, reach.next_review) = (Some(true), self.links.now + reach.interval());
        }
    }

    /// A peer has called this one. If this one is a member, that peer has failed to dial it.
    pub(super) fn on_called(&mut self) {
        if self.ring.standing == Standing::Member {
            let reach = &mut self.ring.reach;
            reach.next_review = reach.next_review.min(reach.last_review + REVIEW);
            self.ring.alarm.set(reach.next_review.max(self.links.now));
        }
    }

    /// Forgets what is under way, because an address is gone.
    pub(crate) fn doubt_reach(&mut self) {
        self.ring.reach.inquiries.clear();
        self.review_soon();
    }

    pub(crate) fn review_soon(&mut self) {
        self.ring.reach.next_review = self.ring.reach.next_review.min(self.now() + IMPATIENCE);
        self.ring.alarm.set(self.ring.reach.next_review);
    }

    /// Sets the next review, now that this peer has found its place. A guest has not been judged
    /// by its hosts yet, and a peer that has started from its folder by nobody.
    pub(super) fn note_standing(&mut self) {
        let (now, reach) = (self.now(), &mut self.ring.reach);
        if self.ring.standing != Standing::Member {
            reach.next_review = if reach.verdict.is_some() { now + IMPATIENCE } else { now };
        } else {
            reach.next_review = now + if reach.verdict == Some(true) { REVIEW } else { IMPATIENCE };
            reach.inquiries.clear();
        }
    }

    pub(super) fn tend_reach(&mut self) {
        let (now, waiting) = (self.now(), self.ring.standing == Standing::Waiting);
        if waiting && !self.contact().is_guest() {
            self.lose_patience();
        }
        self.ring.reach.inquiries.retain(|inquiry| now < inquiry.since + PATIENCE);
        let member = self.ring.standing == Standing::Member;
        if member || waiting && !self.contact().is_guest() && !self.ring.lodging.is_guest() {
            self.try_other_ring();
        }
        if !(member || waiting && self.ring.lodging.is_guest()) {
            return;
        }
        if self.ring.reach.next_review <= now {
            (self.ring.reach.last_review, self.ring.reach.next_review) = (now, now + REVIEW);
            let judge = self.pick_judge(None).or_else(|| self.pick_guests_judge());
            judge.inspect(|&judge| self.consult(judge));
        }
        self.ring.alarm.set(self.ring.reach.next_review);
    }

    /// Starts a ring of its own, after it has waited or been a guest.
    pub(super) fn found_anew(&mut self) {
        self.links.set_guest(false);
        self.ring.bootstrap.found();
        self.ring.standing = Standing::Joining;
    }

    /// A random leaf beyond this peer's LAN. Those on it can dial it whatever its router does.
    fn pick_judge(&mut self, except: Option<Id>) -> Option<Id> {
        let mut leaves = self.leaf_set().to_vec();
        leaves.retain(|&leaf| Some(leaf) != except && !self.is_islander(leaf));
        leaves.into_iter().choose(&mut self.random)
    }

    /// A host, or else another member beyond this peer's LAN. Islanders that judged one another
    /// would take turns at being members for ever, so one judges only if nobody else answers.
    fn pick_guests_judge(&mut self) -> Option<Id> {
        let host = self.host_for(self.id());
        let sought = std::mem::take(&mut self.ring.reach.sought);
        if host.is_none_or(|host| !self.is_islander(host)) {
            return host;
        }
        let outsiders = self.ring.lodging.contacts().filter(|it| !self.is_islander(it.id()));
        let outsiders: Vec<Contact> = outsiders.take(OUTSIDERS).cloned().collect();
        let linked = outsiders.iter().map(Contact::id).find(|&peer| self.is_linked(peer));
        if linked.is_some() || sought || outsiders.is_empty() {
            return linked.or(host);
        }
        outsiders.iter().for_each(|outsider| self.links.try_address(outsider));
        (self.ring.reach.sought, self.ring.reach.next_review) = (true, self.now() + IMPATIENCE);
        None
    }

    fn consult(&mut self, judge: Id) {
        if self.ring.reach.step(judge) != Some(Step::Judging) {
            self.ring.reach.set(judge, Step::Judging, self.links.now);
            self.links.request(judge, Request::Judge);
            self.ring.alarm.set(self.now() + IMPATIENCE);
        }
    }

    /// Becomes a guest if a verdict or a welcome takes too long.
    fn lose_patience(&mut self) {
        let due = |inquiry: &Inquiry| match inquiry.step {
            // A peer that waits itself takes no guests, and says so to every join.
            _ if self.ring.bootstrap.is_waiting(inquiry.peer, self.now()) => Time::NEVER,
            Step::Referring => Time::NEVER,
            Step::Judging => inquiry.since + IMPATIENCE,
            Step::Approved => inquiry.since + UNWELCOME,
        };
        let inquiries = self.ring.reach.inquiries.iter();
        match inquiries.map(|inquiry| (due(inquiry), inquiry.peer)).min() {
            Some((due, peer)) if due <= self.now() => self.become_guest(peer),
            Some((due, _)) => self.ring.alarm.set(due),
            None => {}
        }
    }

    /// Dials a member of a ring that a guest has named, or that this peer was a guest of.
    fn try_other_ring(&mut self) {
        let now = self.now();
        if self.ring.lodging.members().any(|member| self.ring.leaves.contains(member)) {
            self.ring.lodging = Default::default();
        }
        // Or the other ring's members would route through this peer.
        self.links.member =
            self.ring.standing == Standing::Member && self.ring.lodging.members().next().is_none();
        let Some(member) = self.ring.lodging.contacts().choose(&mut self.random).cloned() else {
            return;
        };
        if self.ring.reach.next_outreach <= now {
            let waiting = self.ring.standing == Standing::Waiting;
            self.ring.reach.next_outreach = now + if waiting { IMPATIENCE } else { OUTREACH };
            self.links.try_address(&member);
            if self.is_linked(member.id()) {
                self.enter_through(member.id());
            }
        }
        self.ring.alarm.set(self.ring.reach.next_outreach);
    }

    fn become_guest(&mut self, member: Id) {
        let me = self.id();
        let contact: Option<Contact> = self.contact_of(member).cloned();
        contact.into_iter().for_each(|contact| self.ring.lodging.learn(me, contact));
        self.links.set_guest(true);
        (self.ring.reach.strikes, self.ring.reach.approvals) = (0, 0);
        if self.ring.standing != Standing::Waiting {
            if self.ring.standing == Standing::Member {
                self.ring.lodging.take_up();
            }
            self.step_down();
            self.notify(Notice::RingChanged);
            self.ring.reach.next_review = self.now() + REVIEW;
        }
        self.tend_lodging();
    }
}
