//! Short numbers in place of the group and the author of signed updates.
//!
//! Each sender gives out its own, so nobody can make two collide. The first update to a neighbour
//! says what the number stands for. If that one is lost, the neighbour holds the next and asks.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Class, Contact, Id, Map, Overlay, Parcel, PublicKey, Shares, Time};
use palmier_proto::{
    compact::{self, Form},
    scribe::{Proof, Update},
};

use crate::PROTOCOL;

/// A sender forgets an alias that it has not used for this long, and a receiver after twice that.
const IDLE: Duration = Duration::from_secs(30);
/// The most aliases that a peer gives, and the most that it learns. One sender gets a quarter.
const MAX_ALIASES: usize = 65_536;
/// The most updates that wait for the binding of their alias. One sender gets a quarter.
const MAX_HELD: usize = 1024;
const MAX_HELD_BYTES: usize = 4 * 1024 * 1024;
const HOLD: Duration = Duration::from_secs(2);
/// A sender does not answer while its updates go another way, so the question is repeated.
const ASK_AGAIN: Duration = Duration::from_millis(500);

/// What an alias stands for.
#[derive(Clone, Copy)]
pub(crate) struct Binding {
    pub(crate) group: Id,
    pub(crate) key: PublicKey,
    pub(crate) incarnation: u32,
    pub(crate) base: u32,
}

/// An alias together with the incarnation of the peer that gave it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct AliasId {
    sender: Id,
    incarnation: u32,
    alias: u32,
}

struct Given {
    binding: Binding,
    /// The latest receivers, by a part of their ids. At worst a receiver has to ask.
    told: Vec<u32>,
    used: Time,
}

struct Held {
    id: AliasId,
    payload: Bytes,
    since: Time,
    /// When its sender was last asked for the binding.
    asked: Time,
}

#[derive(Default)]
pub(crate) struct Aliases {
    last: u32,
    /// By group, author and incarnation.
    numbers: Map<(Id, Id, u32), u32>,
    given: Map<u32, Given>,
    learned: Map<AliasId, (Binding, Time)>,
    shares: Shares<{ MAX_ALIASES / 4 }>,
    held: Vec<Held>,
}

fn short(peer: Id) -> u32 {
    u128::from(peer) as u32
}

impl AliasId {
    pub(crate) fn new(sender: &Contact, alias: u32) -> Self {
        Self { sender: sender.id(), incarnation: sender.incarnation(), alias }
    }
}

impl Binding {
    /// Gives an aliased update what it lacks.
    pub(crate) fn complete(&self, update: &mut Update) {
        update.incarnation = self.incarnation;
        if let Some(proof) = &mut update.proof {
            (proof.key, proof.stamp) = (self.key.encode(), proof.stamp.saturating_add(self.base));
        }
    }
}

impl Aliases {
    pub(crate) fn learn(&mut self, id: AliasId, binding: Binding, now: Time) {
        let new = usize::from(!self.learned.contains_key(&id));
        let all = || self.learned.keys().map(|id| (id.sender, 1));
        if self.learned.len() < MAX_ALIASES && self.shares.take(now, id.sender, new, all) {
            self.learned.insert(id, (binding, now));
        }
    }

    pub(crate) fn resolve(&mut self, id: AliasId, now: Time) -> Option<Binding> {
        let (binding, used) = self.learned.get_mut(&id)?;
        *used = now;
        Some(*binding)
    }

    /// Keeps an update with an unknown alias. Returns whether to ask its sender, or
    /// `None` if there is no room.
    pub(crate) fn hold(&mut self, id: AliasId, payload: &[u8], now: Time) -> Option<bool> {
        self.held.retain(|it| now < it.since + HOLD);
        let fits = |sender: Option<Id>, parts: usize| {
            let held = self.held.iter().filter(|it| sender.is_none_or(|id| it.id.sender == id));
            let (count, bytes) = held.fold((0, 0), |sum, it| (sum.0 + 1, sum.1 + it.payload.len()));
            count < MAX_HELD / parts && bytes < MAX_HELD_BYTES / parts
        };
        if !fits(Some(id.sender), 4) || !fits(None, 1) {
            return None;
        }
        let last = self.held.iter().rfind(|it| it.id == id).map(|it| it.asked);
        let pending = last.filter(|&asked| now < asked + ASK_AGAIN);
        let (payload, asked) = (Bytes::copy_from_slice(payload), pending.unwrap_or(now));
        self.held.push(Held { id, payload, since: now, asked });
        Some(pending.is_none())
    }

    pub(crate) fn release(&mut self, id: AliasId) -> Vec<Bytes> {
        self.held.extract_if(.., |it| it.id == id).map(|it| it.payload).collect()
    }

    /// What an alias of this peer stands for, if `asker` has been sent it.
    pub(crate) fn explain(&self, alias: u32, asker: Id) -> Option<Binding> {
        let given = self.given.get(&alias).filter(|given| given.told.contains(&short(asker)))?;
        Some(given.binding)
    }

    pub(crate) fn sweep(&mut self, now: Time) {
        self.given.retain(|_, given| now < given.used + IDLE);
        self.numbers.retain(|_, alias| self.given.contains_key(alias));
        self.held.retain(|it| now < it.since + HOLD);
        self.learned.retain(|_, (_, used)| now < *used + 2 * IDLE);
    }

    /// Sends an ordinary update that is not entering a tree, in the shortest form for each peer.
    pub(crate) fn send(
        &mut self,
        overlay: &mut Overlay,
        (group, author): (Id, Id),
        to: &[Id],
        update: &Update,
        class: Class,
    ) {
        let (tag, subject) = (compact::tag(group.into()), (group, author, update.incarnation));
        let encode = |form| Parcel::encoded(PROTOCOL, &compact::encode_as(form, update));
        let Some((alias, given)) = update.proof.as_ref().and_then(|it| self.give(subject, it))
        else {
            let whole = encode(Form::Whole { tag });
            return to.iter().for_each(|&peer| _ = overlay.send(peer, &whole, class));
        };
        let (base, mut brief, mut full) = (given.binding.base, None, None);
        for &peer in to {
            let parcel = if given.told.contains(&short(peer)) {
                brief.get_or_insert_with(|| encode(Form::Aliased { alias, base }))
            } else {
                full.get_or_insert_with(|| encode(Form::Introducing { tag, alias, base }))
            };
            overlay.send(peer, parcel, class);
        }
        given.used = overlay.now();
        given.told.clear();
        given.told.extend(to.iter().copied().map(short));
    }

    fn give(&mut self, subject: (Id, Id, u32), proof: &Proof) -> Option<(u32, &mut Given)> {
        if let Some(&alias) = self.numbers.get(&subject) {
            let given = self.given.get_mut(&alias)?;
            return (given.binding.base <= proof.stamp).then_some((alias, given));
        }
        let ((group, _, incarnation), key) = (subject, PublicKey::decode(&proof.key).ok()?);
        self.last = self.last.checked_add(1).filter(|_| self.given.len() < MAX_ALIASES)?;
        self.numbers.insert(subject, self.last);
        let binding = Binding { group, key, incarnation, base: proof.stamp };
        let given = Given { binding, told: Vec::new(), used: Time::ZERO };
        Some((self.last, self.given.entry(self.last).or_insert(given)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_sender_fills_only_its_part_of_what_is_held_and_only_for_a_while() {
        let mut aliases = Aliases::default();
        let id = |sender: u128| AliasId { sender: sender.into(), incarnation: 0, alias: 1 };
        let held =
            Vec::from_iter((0..MAX_HELD).map_while(|_| aliases.hold(id(1), b"a", Time::ZERO)));
        assert_eq!((held.len(), held[0], held[1]), (MAX_HELD / 4, true, false));
        assert_eq!(aliases.hold(id(2), b"b", Time::ZERO), Some(true));
        assert_eq!(aliases.release(id(2)), ["b"]);
        assert_eq!(aliases.hold(id(1), b"a", Time::ZERO + HOLD), Some(true));
    }

    #[test]
    fn a_sender_that_does_not_explain_an_alias_is_asked_again() {
        let mut aliases = Aliases::default();
        let id = AliasId { sender: 1.into(), incarnation: 0, alias: 1 };
        let times = (0..30)
            .map(|tick| Time::ZERO + tick * ASK_AGAIN / 3 + Duration::from_millis(tick.into()));
        let asks = times.filter(|&now| aliases.hold(id, b"a", now) == Some(true));
        assert_eq!(asks.count(), 10);
    }
}
