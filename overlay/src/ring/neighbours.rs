//! Keeping the leaf set right.
//!
//! A peer watches only the next peer on each side. When one dies it tells its leaves, who check
//! for themselves and ask their farthest leaves for a replacement. A slow round of exchanges
//! catches what that misses.

use std::time::Duration;

use bytes::Bytes;
use palmier_proto::overlay::{self as wire, Neighbours, Signal, frame::Body};
use rand::seq::IndexedRandom;

use super::{
    Notice, Standing,
    context::Context,
    leaf_set::LeafSet,
    lost::{LostPeers, MAX_LOST},
};
use crate::{Class, Contact, Id, Malformed, Map, Parcel, Time};

/// For this long a peer that we have asked may yet own keys, so their messages are held.
const PROMPT: Duration = Duration::from_millis(1500);
/// A living peer has mostly answered by then.
const USUAL: Duration = Duration::from_millis(700);
/// A joiner does not wait longer than that for one leaf in this many, unless it is among so many
/// of the nearest.
const STRAGGLERS: usize = 4;
const NEAREST: usize = 4;
/// After this long it is no longer expected to answer.
const OVERDUE: Duration = Duration::from_secs(6);
/// Deaths that come together are repaired together.
const REPAIR_DELAY: Duration = Duration::from_millis(50);
/// One random leaf is asked this often, and more often just after a repair, whose answers may
/// have come from peers that were still repairing too.
const ROUND: Duration = Duration::from_secs(12);
const FIRST_ROUND: Duration = Duration::from_secs(1);
/// A death is passed on for this long.
const DEATH_MEMORY: Duration = Duration::from_secs(10);
/// This many deaths in that time suggest a wider failure, so the whole leaf set and
/// table are checked.
const MASS_FAILURE: usize = 3;
/// The most ids or contacts in one list, and the most peers asked at once.
const MAX_LISTED: usize = 256;

#[derive(Default)]
pub(super) struct LeafExchange {
    pub(super) lost: LostPeers,
    /// Peers that would fit in the leaf set and have been asked, with the time of asking.
    candidates: Map<Id, Time>,
    /// The new leaves, until the ring has taken note of them.
    pub(super) added: Vec<Id>,
    deaths: Vec<(Id, Time)>,
    /// When the next repair is due, and whether it asks all leaves and not only the farthest.
    repair: Option<Time>,
    repair_all: bool,
    last_repair: Option<Time>,
    next_round: Time,
}

fn ids(list: &[wire::Id]) -> impl Iterator<Item = Id> {
    list.iter().map(|&id| id.into())
}

impl LeafExchange {
    /// The candidates that may yet own keys.
    pub(super) fn awaited(&self, now: Time) -> impl Iterator<Item = Id> {
        let prompt = self.candidates.iter().filter(move |(_, asked)| now < **asked + PROMPT);
        prompt.map(|(peer, _)| *peer)
    }

    /// Whether a joiner must wait on: for its very neighbours, and for all prompt answers but those
    /// of a few far stragglers, who are probably dead.
    pub(super) fn is_incomplete(&self, cx: &Context) -> bool {
        let peers = || cx.leaves.ids().iter().chain(self.candidates.keys()).copied();
        let among = |count| LeafSet::among(cx.id(), count, peers());
        let (adjacent, nearest) = (among(2), among(NEAREST));
        let is_needed = |peer| nearest.contains(peer) || !self.is_late(peer, cx.now());
        self.awaited(cx.now()).count() * STRAGGLERS > cx.leaves.ids().len()
            || self.awaited(cx.now()).any(is_needed)
            || !cx.leaves.is_empty()
                && adjacent.ids().iter().any(|it| self.candidates.contains_key(it))
    }

    fn is_late(&self, candidate: Id, now: Time) -> bool {
        self.candidates.get(&candidate).is_some_and(|&asked| asked + USUAL <= now)
    }

    pub(super) fn on_message(
        &mut self,
        cx: &mut Context,
        from: Id,
        message: &Neighbours,
    ) -> Result<(), Malformed> {
        if message.known.len().max(message.contacts.len()).max(message.dead.len()) > MAX_LISTED {
            return Err(Malformed("a leaf set is too long"));
        }
        let contacts = Contact::decode_all(&message.contacts, MAX_LISTED)?;
        match cx.membership {
            // Its contact is on its way, and will set the sender right.
            _ if cx.links.me.is_guest() => return Ok(()),
            _ if cx.is_barred(from) => {
                self.candidates.swap_remove(&from);
                cx.links.signal(from, Signal::Barred);
                return Ok(());
            }
            _ if !cx.may_be_member(from) => return Err(Malformed("a guest speaks as a member")),
            Standing::Leaving => {
                cx.links.signal(from, Signal::Leave);
                return Ok(());
            }
            Standing::Waiting => cx.membership = Standing::Joining,
            _ => {}
        }
        for lost in Contact::decode_all(&message.lost, MAX_LOST)? {
            if cx.membership == Standing::Joining && cx.links.contact(lost.id()).is_none() {
                self.lost.add(lost, false, cx.now());
            }
        }
        let asked = self.candidates.contains_key(&from);
        // A question of its own may cross ours, and is no answer.
        if !message.ask {
            self.candidates.swap_remove(&from);
        }
        let added = cx.leaves.insert(from);
        if added {
            cx.table.adopt(from, &cx.leaves, &cx.links, &mut cx.random);
            self.added.push(from);
            cx.notify(Notice::RingChanged);
        }
        for dead in ids(&message.dead) {
            if cx.leaves.contains(dead) {
                cx.links.probe(dead, Duration::from_millis(500));
            } else if self.is_late(dead, cx.now()) {
                // A dial takes seconds to fail, and its keys would wait that long.
                self.candidates.swap_remove(&dead);
            }
        }
        if message.ask {
            let theirs = LeafSet::among(from, cx.config.leaf_set, ids(&message.known));
            answer(cx, from, |leaf| theirs.admits(leaf), Vec::new());
        }
        // It may know peers that we lack, and after a welcome it does not know us yet.
        let news = ids(&message.known).any(|peer| self.is_worth_asking(cx, peer));
        let unmet = added && (!message.ask || cx.membership == Standing::Joining);
        if !asked && !message.in_return && (news || unmet) {
            self.candidates.insert(from, cx.now());
            self.ask(cx, from, message.ask);
        }
        self.approach(cx, contacts);
        Ok(())
    }

    /// Whether a peer has been asked and has not answered.
    pub(super) fn is_candidate(&self, peer: Id) -> bool {
        self.candidates.contains_key(&peer)
    }

    /// A member has answered that it does not take this peer as one.
    pub(super) fn on_refused(&mut self, by: Id) -> impl Iterator<Item = Id> {
        self.candidates.swap_remove(&by);
        self.candidates.keys().copied()
    }

    /// Sends a joiner the whole leaf set. In a small ring it gets the lost peers too, since it may
    /// soon be the last who could know of them.
    pub(super) fn welcome(&self, cx: &mut Context, joiner: Id) {
        let lost = self.lost.contacts().filter(|_| !cx.leaves.is_full());
        let lost = lost.map(Contact::encode).collect();
        answer(cx, joiner, |_| true, lost);
    }

    /// Asks those of these peers that would end up in the leaf set.
    pub(super) fn approach(&mut self, cx: &mut Context, mut contacts: Vec<Contact>) {
        let now = cx.now();
        contacts.retain(|peer| {
            cx.leaves.admits(peer.id())
                && !peer.is_guest()
                && !cx.is_barred(peer.id())
                && cx.links.contact(peer.id()).is_none_or(|linked| !linked.is_guest())
                && !self.candidates.contains_key(&peer.id())
                && !self.lost.is_fresh(peer, now)
        });
        if contacts.is_empty() || self.candidates.len() >= MAX_LISTED {
            return;
        }
        let mut expected = self.expected_leaves(cx);
        contacts.iter().for_each(|peer| _ = expected.insert(peer.id()));
        contacts.retain(|it| {
            expected.contains(it.id()) && self.candidates.insert(it.id(), now).is_none()
        });
        let question = Parcel::frame(self.question(cx, false));
        for peer in contacts {
            cx.links.connect(&peer);
            cx.links.send(peer.id(), &question, Class::Upkeep);
            cx.links.probe(peer.id(), FIRST_ROUND);
        }
        cx.alarm.set(now + USUAL);
    }

    /// The link to a peer is gone. Returns whether that is the death that suggests a mass failure.
    pub(super) fn on_lost(
        &mut self,
        cx: &mut Context,
        peer: Id,
        contact: Option<Contact>,
        silent: bool,
    ) -> bool {
        let (now, was_leaf) = (cx.now(), cx.leaves.contains(peer));
        let adjacent = cx.leaves.adjacent().any(|leaf| leaf == peer);
        let known = self.forget(cx, peer);
        // A banned peer may have gone for good, and is not dialled again.
        let contact = contact.filter(|_| known && !cx.links.bans.contains(peer));
        let Some(contact) = contact else { return false };
        if was_leaf && !silent && cx.membership != Standing::Leaving {
            // It closed the link, or restarted: neither says that it is dead.
            self.approach(cx, vec![contact]);
            return false;
        }
        self.lost.add(contact, true, now);
        cx.alarm.set(now);
        self.deaths.retain(|(_, when)| now < *when + DEATH_MEMORY);
        self.deaths.extend((self.deaths.len() < MAX_LISTED).then_some((peer, now)));
        if adjacent || self.deaths.len() == MASS_FAILURE {
            self.schedule_repair(cx, true);
        }
        if self.deaths.len() >= MASS_FAILURE {
            cx.table.ids().for_each(|entry| cx.links.probe(entry, DEATH_MEMORY));
        }
        self.deaths.len() == MASS_FAILURE
    }

    /// Forgets a leaf or a candidate. Returns whether it was either.
    pub(super) fn forget(&mut self, cx: &mut Context, peer: Id) -> bool {
        let candidate = self.candidates.swap_remove(&peer).is_some();
        let leaf = cx.leaves.remove(peer);
        if leaf {
            cx.notify(Notice::RingChanged);
        }
        if leaf || candidate {
            self.schedule_repair(cx, false);
        }
        leaf || candidate
    }

    pub(super) fn tend(&mut self, cx: &mut Context) {
        let now = cx.now();
        self.candidates.retain(|_, asked| now < *asked + OVERDUE);
        if self.candidates.is_empty() {
            self.candidates.shrink_to_fit();
        } else {
            cx.alarm.set(now + PROMPT / 3);
        }
        let repairs = self.repair.take_if(|due| *due <= now).is_some();
        let due = repairs || self.next_round <= now;
        let mut asked = Vec::new();
        if repairs {
            self.last_repair = Some(now);
            self.next_round = self.next_round.min(now + FIRST_ROUND);
            let all = std::mem::take(&mut self.repair_all);
            asked = if all { cx.leaves.ids().to_vec() } else { cx.leaves.farthest() };
        }
        if self.next_round <= now {
            let calm = self.last_repair.map_or(ROUND, |repair| now - repair);
            self.next_round = now + calm.clamp(FIRST_ROUND, ROUND);
            asked.extend(cx.leaves.ids().choose(&mut cx.random));
        }
        cx.alarm.set(self.repair.unwrap_or(self.next_round));
        if due && cx.membership != Standing::Leaving {
            for peer in asked {
                self.ask(cx, peer, false);
                cx.links.probe(peer, FIRST_ROUND);
            }
            // When all the leaves on one side die together, no leaf knows who lies beyond them.
            // The table knows somebody, whose answer leads nearer.
            let entries = cx.table.ids().filter(|&entry| cx.leaves.admits(entry));
            let contacts = entries.filter_map(|entry| cx.links.contact(entry)).cloned().collect();
            self.approach(cx, contacts);
        }
    }

    fn schedule_repair(&mut self, cx: &mut Context, everyone: bool) {
        let due = cx.now() + REPAIR_DELAY;
        self.repair.get_or_insert(due);
        self.repair_all |= everyone;
        cx.alarm.set(due);
    }

    fn is_worth_asking(&self, cx: &Context, peer: Id) -> bool {
        cx.leaves.admits(peer)
            && !self.candidates.contains_key(&peer)
            && !cx.is_barred(peer)
            && !self.recently_dead(cx.now()).any(|dead| dead == peer)
    }

    fn recently_dead(&self, now: Time) -> impl Iterator<Item = Id> {
        self.deaths
            .iter()
            .filter(move |(_, when)| now < *when + DEATH_MEMORY)
            .map(|(peer, _)| *peer)
    }

    /// The leaf set as it will be if every candidate answers.
    fn expected_leaves(&self, cx: &Context) -> LeafSet {
        let peers = cx.leaves.ids().iter().copied().chain(self.awaited(cx.now()));
        LeafSet::among(cx.id(), cx.config.leaf_set, peers)
    }

    fn question(&self, cx: &Context, in_return: bool) -> Body {
        let known = self.expected_leaves(cx).ids().iter().map(|&peer| peer.into()).collect();
        let dead = self.recently_dead(cx.now()).map(Into::into).collect();
        Body::Neighbours(Neighbours { ask: true, known, dead, in_return, ..Default::default() })
    }

    fn ask(&self, cx: &mut Context, peer: Id, in_return: bool) {
        cx.links.send_frame(peer, self.question(cx, in_return));
        cx.alarm.set(cx.now() + PROMPT);
    }
}

/// Sends a peer the contacts of the leaves that it wants.
fn answer(cx: &mut Context, to: Id, wants: impl Fn(Id) -> bool, lost: Vec<Bytes>) {
    let leaves = cx.leaves.ids().iter().filter(|&&leaf| leaf != to && wants(leaf));
    let contacts = leaves.filter_map(|&leaf| cx.links.contact(leaf)).map(Contact::encode).collect();
    let message = Neighbours { contacts, lost, ..Default::default() };
    cx.links.send_with_clock(to, Some(Body::Neighbours(message)));
}
