//! Short numbers in place of the group and the author of signed updates.
//!
//! Each sender gives out its own, so nobody can make two collide. The first update to a neighbour
//! says what the number stands for. If that one is lost, the neighbour holds the next and asks.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Class, Contact, Id, Map, Parcel, PublicKey, Time};
use palmier_proto::{
    compact::{self, Form},
    scribe::{Seal, Update},
};

use super::author;
use crate::{PROTOCOL, context::Context, limits::Tally};

/// A sender forgets an alias that it has not used for this long, and a receiver after twice that.
const IDLE: Duration = Duration::from_secs(30);
/// The most aliases that a peer gives, and the most that it learns. One sender gets a quarter.
const MAX_ALIASES: usize = 65_536;
/// The most updates that wait for the meaning of their alias. One sender gets a quarter.
const MAX_HELD: usize = 1024;
const MAX_HELD_BYTES: usize = 4 * 1024 * 1024;
const HOLD: Duration = Duration::from_secs(2);

/// What an alias stands for.
#[derive(Clone, Copy)]
pub(crate) struct Meaning {
    pub(crate) group: Id,
    pub(crate) key: PublicKey,
    pub(crate) incarnation: u32,
    pub(crate) base: u32,
}

/// An alias together with the life of the peer that gave it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Name {
    sender: Id,
    incarnation: u32,
    alias: u32,
}

struct Given {
    meaning: Meaning,
    /// The latest receivers, by a part of their ids. At worst a receiver has to ask.
    told: Vec<u32>,
    used: Time,
}

#[derive(Default)]
pub(crate) struct Aliases {
    last: u32,
    /// By group, author and incarnation.
    numbers: Map<(Id, Id, u32), u32>,
    given: Map<u32, Given>,
    learnt: Map<Name, (Meaning, Time)>,
    senders: Tally,
    held: Vec<(Name, Bytes, Time)>,
}

fn short(peer: Id) -> u32 {
    u128::from(peer) as u32
}

impl Name {
    pub(crate) fn new(sender: &Contact, alias: u32) -> Self {
        Self { sender: sender.id(), incarnation: sender.incarnation(), alias }
    }
}

impl Meaning {
    /// Gives an aliased update what it lacks.
    pub(crate) fn complete(&self, update: &mut Update) {
        update.incarnation = self.incarnation;
        if let Some(seal) = &mut update.seal {
            (seal.key, seal.stamp) = (self.key.encode(), seal.stamp.saturating_add(self.base));
        }
    }
}

impl Aliases {
    pub(crate) fn learn(&mut self, name: Name, meaning: Meaning, now: Time) {
        let room =
            self.learnt.len() < MAX_ALIASES && self.senders.of(name.sender) < MAX_ALIASES / 4;
        if room && self.learnt.insert(name, (meaning, now)).is_none() {
            self.senders.add(name.sender, 1);
        }
    }

    pub(crate) fn resolve(&mut self, name: Name, now: Time) -> Option<Meaning> {
        let (meaning, used) = self.learnt.get_mut(&name)?;
        *used = now;
        Some(*meaning)
    }

    /// Keeps an update with an unknown alias. Returns whether it is the first with that alias, or
    /// `None` if there is no room.
    pub(crate) fn hold(&mut self, name: Name, payload: &[u8], now: Time) -> Option<bool> {
        self.held.retain(|(.., since)| now < *since + HOLD);
        let fits = |sender: Option<Id>, parts: usize| {
            let held = self.held.iter().filter(|(it, ..)| sender.is_none_or(|id| it.sender == id));
            let (count, bytes) = held.fold((0, 0), |sum, it| (sum.0 + 1, sum.1 + it.1.len()));
            count < MAX_HELD / parts && bytes < MAX_HELD_BYTES / parts
        };
        if !fits(Some(name.sender), 4) || !fits(None, 1) {
            return None;
        }
        let first = self.held.iter().all(|(other, ..)| *other != name);
        self.held.push((name, Bytes::copy_from_slice(payload), now));
        Some(first)
    }

    pub(crate) fn release(&mut self, name: Name) -> Vec<Bytes> {
        self.held.extract_if(.., |(other, ..)| *other == name).map(|(_, held, _)| held).collect()
    }

    /// What an alias of this peer stands for, if `asker` has been sent it.
    pub(crate) fn explain(&self, alias: u32, asker: Id) -> Option<Meaning> {
        let given = self.given.get(&alias).filter(|given| given.told.contains(&short(asker)))?;
        Some(given.meaning)
    }

    pub(crate) fn sweep(&mut self, now: Time) {
        self.given.retain(|_, given| now < given.used + IDLE);
        self.numbers.retain(|_, alias| self.given.contains_key(alias));
        self.held.retain(|(.., since)| now < *since + HOLD);
        self.learnt.retain(|name, (_, used)| {
            let keep = now < *used + 2 * IDLE;
            if !keep {
                self.senders.subtract(name.sender, 1);
            }
            keep
        });
    }

    fn give(&mut self, subject: (Id, Id, u32), seal: &Seal) -> Option<(u32, &mut Given)> {
        if let Some(&alias) = self.numbers.get(&subject) {
            let given = self.given.get_mut(&alias)?;
            return (given.meaning.base <= seal.stamp).then_some((alias, given));
        }
        let ((group, _, incarnation), key) = (subject, PublicKey::decode(&seal.key).ok()?);
        self.last = self.last.checked_add(1).filter(|_| self.given.len() < MAX_ALIASES)?;
        self.numbers.insert(subject, self.last);
        let meaning = Meaning { group, key, incarnation, base: seal.stamp };
        let given = Given { meaning, told: Vec::new(), used: Time::ZERO };
        Some((self.last, self.given.entry(self.last).or_insert(given)))
    }
}

impl Context<'_> {
    /// Sends an ordinary update that is not entering a tree, in the shortest form for each peer.
    pub(crate) fn send_compact(&mut self, to: &[Id], update: &Update, class: Class) {
        let (tag, now) = (compact::tag(self.key.into()), self.now());
        let subject = (self.key, author(self, update), update.incarnation);
        let encode = |form| Parcel::encoded(PROTOCOL, &compact::encode_as(form, update));
        let given = update.seal.as_ref().and_then(|seal| self.shared.aliases.give(subject, seal));
        let Some((alias, given)) = given else {
            let whole = encode(Form::Whole { tag });
            return to.iter().for_each(|&peer| _ = self.overlay.send(peer, &whole, class));
        };
        let (base, mut brief, mut full) = (given.meaning.base, None, None);
        for &peer in to {
            let parcel = if given.told.contains(&short(peer)) {
                brief.get_or_insert_with(|| encode(Form::Aliased { alias, base }))
            } else {
                full.get_or_insert_with(|| encode(Form::Introducing { tag, alias, base }))
            };
            self.overlay.send(peer, parcel, class);
        }
        given.used = now;
        given.told.clear();
        given.told.extend(to.iter().copied().map(short));
    }
}
