//! Keeping the leaf set right.
//!
//! A peer watches only the next peer on each side. When one dies it tells its leaves, who check
//! for themselves and ask their farthest leaves for a replacement. A slow round of exchanges
//! catches what that misses.

use std::time::Duration;

use palmier_proto::overlay::{self as wire, Neighbours, Signal, frame::Body};
use rand::seq::IndexedRandom;

use super::{Standing, leaf_set::LeafSet};
use crate::{Class, Contact, Id, Malformed, Map, Notice, Overlay, Parcel, Time};

/// For this long a peer that we have asked may yet own keys, so their messages are held.
const PROMPT: Duration = Duration::from_millis(1500);
/// After this long it is no longer expected to answer.
const OVERDUE: Duration = Duration::from_secs(6);
/// Deaths that come together are repaired together.
const GATHER: Duration = Duration::from_millis(50);
/// One random leaf is asked this often, and more often just after a repair, whose answers may
/// have come from peers that were still repairing too.
const ROUND: Duration = Duration::from_secs(12);
const FIRST_ROUND: Duration = Duration::from_secs(1);
/// A death is passed on for this long.
const MOURNING: Duration = Duration::from_secs(10);
/// This many deaths in that time suggest a wider failure, so the whole leaf set and
/// table are checked.
const OUTBREAK: usize = 3;
/// The most ids or contacts in one list, and the most peers asked at once.
const MAX_LISTED: usize = 256;

#[derive(Default)]
pub(super) struct Exchange {
    /// Peers that would fit in the leaf set and have been asked, with the time of asking.
    candidates: Map<Id, Time>,
    deaths: Vec<(Id, Time)>,
    repair: Option<Repair>,
    last_repair: Option<Time>,
    next_round: Time,
}

struct Repair {
    due: Time,
    /// Whether all leaves are asked, and not only the farthest.
    everyone: bool,
}

impl Exchange {
    pub(super) fn awaited(&self, now: Time) -> impl Iterator<Item = Id> {
        let prompt = self.candidates.iter().filter(move |(_, asked)| now < **asked + PROMPT);
        prompt.map(|(peer, _)| *peer)
    }
}

fn ids(list: &[wire::Id]) -> impl Iterator<Item = Id> {
    list.iter().map(|&id| id.into())
}

impl Overlay {
    pub(crate) fn on_neighbours(&mut self, from: Id, message: Neighbours) -> Result<(), Malformed> {
        if message.known.len().max(message.contacts.len()).max(message.dead.len()) > MAX_LISTED {
            return Err(Malformed("a leaf set is too long"));
        }
        let contacts = message.contacts.iter().map(Contact::decode).collect::<Result<_, _>>()?;
        match self.ring.standing {
            // Its contact is on its way, and will set the sender right.
            _ if self.contact().is_guest() => return Ok(()),
            _ if !self.may_be_member(from) => return Err(Malformed("a guest speaks as a member")),
            Standing::Leaving => {
                self.links.signal(from, Signal::Leave);
                return Ok(());
            }
            Standing::Waiting => self.ring.standing = Standing::Joining,
            _ => {}
        }
        self.inherit_graves(&message.graves)?;
        let asked = self.ring.exchange.candidates.contains_key(&from);
        // A question of its own may cross ours, and is no answer.
        if !message.ask {
            self.ring.exchange.candidates.swap_remove(&from);
        }
        let added = self.ring.leaves.insert(from);
        if added {
            self.adopt_leaf(from);
            self.notify(Notice::RingChanged);
        }
        for dead in ids(&message.dead).filter(|&dead| self.ring.leaves.contains(dead)) {
            self.links.probe(dead, Duration::from_millis(500));
        }
        if message.ask {
            self.answer(from, &message);
        }
        // It may know peers that we lack, and after a welcome it does not know us yet.
        let news = ids(&message.known).any(|peer| self.is_worth_asking(peer));
        let unmet = added && (!message.ask || self.ring.standing == Standing::Joining);
        if !asked && !message.in_return && (news || unmet) {
            self.ring.exchange.candidates.insert(from, self.now());
            self.ask(from, message.ask);
        }
        self.approach(contacts);
        self.release_held();
        Ok(())
    }

    /// Whether a joiner must wait on: for every prompt answer, and for its very neighbours.
    pub(super) fn awaits_neighbours(&self) -> bool {
        let exchange = &self.ring.exchange;
        if exchange.awaited(self.now()).next().is_some() {
            return true;
        }
        let peers = self.leaf_set().iter().chain(exchange.candidates.keys()).copied();
        let adjacent = LeafSet::among(self.id(), 2, peers);
        let slow = adjacent.ids().iter().any(|peer| exchange.candidates.contains_key(peer));
        slow && !self.leaf_set().is_empty()
    }

    /// Asks those of these peers that would end up in the leaf set.
    pub(crate) fn approach(&mut self, mut contacts: Vec<Contact>) {
        let now = self.now();
        contacts.retain(|peer| {
            self.ring.leaves.admits(peer.id())
                && !peer.is_guest()
                && self.contact_of(peer.id()).is_none_or(|linked| !linked.is_guest())
                && !self.ring.exchange.candidates.contains_key(&peer.id())
                && !self.ring.graves.is_fresh(peer, now)
        });
        if contacts.is_empty() || self.ring.exchange.candidates.len() >= MAX_LISTED {
            return;
        }
        let mut hoped = self.hoped_for();
        contacts.iter().for_each(|peer| _ = hoped.insert(peer.id()));
        contacts.retain(|peer| {
            hoped.contains(peer.id())
                && self.ring.exchange.candidates.insert(peer.id(), now).is_none()
        });
        let question = Parcel::frame(self.question(false));
        for peer in contacts {
            self.links.connect(&peer);
            self.links.send(peer.id(), &question, Class::Upkeep);
            self.links.probe(peer.id(), FIRST_ROUND);
        }
        self.ring.alarm.set(now + PROMPT);
    }

    /// The contacts of those leaves that `skip` does not name, as a message for `to`.
    pub(super) fn leaves_for(&self, to: Id, skip: &[Id]) -> Neighbours {
        let leaves = self.leaf_set().iter().filter(|&&leaf| leaf != to && !skip.contains(&leaf));
        let contacts = leaves.filter_map(|&leaf| self.contact_of(leaf)).map(Contact::encode);
        Neighbours { contacts: contacts.collect(), ..Default::default() }
    }

    pub(super) fn lose_leaf(&mut self, peer: Id, contact: Option<Contact>, silent: bool) {
        let adjacent = self.ring.leaves.adjacent().any(|leaf| leaf == peer);
        let was_leaf = self.ring.leaves.contains(peer);
        if !self.drop_leaf(peer) {
            return;
        }
        // A banned peer may have gone for good, and is not called back.
        let Some(contact) = contact.filter(|_| !self.is_banned(peer)) else { return };
        if was_leaf && !silent && self.ring.standing != Standing::Leaving {
            // It closed the link, or restarted: neither says that it is dead.
            return self.approach(vec![contact]);
        }
        let now = self.now();
        self.ring.graves.bury(contact, now);
        self.ring.alarm.set(now);
        let deaths = &mut self.ring.exchange.deaths;
        deaths.retain(|(_, when)| now < *when + MOURNING);
        if deaths.len() < MAX_LISTED {
            deaths.push((peer, now));
        }
        let deaths = deaths.len();
        if deaths == OUTBREAK {
            self.ring.bootstrap.shake();
        }
        if adjacent || deaths == OUTBREAK {
            self.schedule_repair(true);
        }
        if deaths >= OUTBREAK {
            self.ring.table.ids().for_each(|entry| self.links.probe(entry, MOURNING));
        }
    }

    /// Forgets a leaf or a candidate. Returns whether it was either.
    pub(super) fn drop_leaf(&mut self, peer: Id) -> bool {
        let candidate = self.ring.exchange.candidates.swap_remove(&peer).is_some();
        let leaf = self.ring.leaves.remove(peer);
        if leaf {
            self.notify(Notice::RingChanged);
        }
        if leaf || candidate {
            self.schedule_repair(false);
        }
        leaf || candidate
    }

    pub(super) fn tend_leaves(&mut self) {
        let now = self.now();
        let exchange = &mut self.ring.exchange;
        exchange.candidates.retain(|_, asked| now < *asked + OVERDUE);
        if exchange.candidates.is_empty() {
            exchange.candidates.shrink_to_fit();
        } else {
            self.ring.alarm.set(now + PROMPT / 3);
        }
        let repair = exchange.repair.take_if(|repair| repair.due <= now);
        let due = repair.is_some() || exchange.next_round <= now;
        if repair.is_some() {
            exchange.last_repair = Some(now);
            exchange.next_round = exchange.next_round.min(now + FIRST_ROUND);
        }
        let mut asked = match repair {
            Some(Repair { everyone: true, .. }) => self.ring.leaves.ids().to_vec(),
            Some(_) => self.ring.leaves.farthest(),
            None => Vec::new(),
        };
        if exchange.next_round <= now {
            let calm = exchange.last_repair.map_or(ROUND, |repair| now - repair);
            exchange.next_round = now + calm.clamp(FIRST_ROUND, ROUND);
            asked.extend(self.ring.leaves.ids().choose(&mut self.random));
        }
        self.ring.alarm.set(exchange.repair.as_ref().map_or(exchange.next_round, |next| next.due));
        if due && self.ring.standing != Standing::Leaving {
            for peer in asked {
                self.ask(peer, false);
                self.links.probe(peer, FIRST_ROUND);
            }
            self.bridge_gap();
        }
    }

    /// When all the leaves on one side die together, no leaf knows who lies beyond them. The table
    /// knows somebody, whose answer leads nearer.
    fn bridge_gap(&mut self) {
        let entries = self.ring.table.ids().filter(|&entry| self.ring.leaves.admits(entry));
        self.approach(entries.filter_map(|entry| self.contact_of(entry)).cloned().collect());
    }

    fn schedule_repair(&mut self, everyone: bool) {
        let due = self.now() + GATHER;
        self.ring.exchange.repair.get_or_insert(Repair { due, everyone }).everyone |= everyone;
        self.ring.alarm.set(due);
    }

    fn is_worth_asking(&self, peer: Id) -> bool {
        self.ring.leaves.admits(peer)
            && !self.ring.exchange.candidates.contains_key(&peer)
            && !self.recently_dead().any(|dead| dead == peer)
    }

    fn recently_dead(&self) -> impl Iterator<Item = Id> {
        let deaths = self.ring.exchange.deaths.iter();
        deaths.filter(|(_, when)| self.now() < *when + MOURNING).map(|(peer, _)| *peer)
    }

    /// The leaf set as it will be if every candidate answers.
    fn hoped_for(&self) -> LeafSet {
        let peers = self.leaf_set().iter().copied().chain(self.ring.exchange.awaited(self.now()));
        LeafSet::among(self.id(), self.config.leaf_set, peers)
    }

    fn question(&self, in_return: bool) -> Body {
        Body::Neighbours(Neighbours {
            ask: true,
            known: self.hoped_for().ids().iter().map(|&peer| peer.into()).collect(),
            dead: self.recently_dead().map(Into::into).collect(),
            in_return,
            ..Default::default()
        })
    }

    fn ask(&mut self, peer: Id, in_return: bool) {
        self.links.send_frame(peer, self.question(in_return));
        self.ring.alarm.set(self.now() + PROMPT);
    }

    /// Names the leaves that the asker lacks and has room for.
    fn answer(&mut self, asker: Id, question: &Neighbours) {
        let theirs = LeafSet::among(asker, self.config.leaf_set, ids(&question.known));
        let leaves = self.leaf_set().iter().copied();
        let skip: Vec<Id> = leaves.filter(|&leaf| !theirs.admits(leaf)).collect();
        self.links.send_dated(asker, Some(Body::Neighbours(self.leaves_for(asker, &skip))));
    }
}
