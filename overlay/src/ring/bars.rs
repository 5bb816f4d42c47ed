//! The peers that this one does not take as members, and why.
//!
//! - One address block gets at most every third place on the ring, and so no majority anywhere.
//! - A member that most of its leaves have accused is voted out. Each accuses for what it has seen
//!   itself, and a block has one vote.
//! - The program has expelled the peer.

use std::{collections::BTreeSet, time::Duration};

use palmier_proto::overlay as wire;

use super::leaf_set::LeafSet;
use crate::{Block, Id, Malformed, Map, Time, link::Links};

/// How long a member is refused. One that is voted out may only have had a bad connection, so it takes
/// a forgery or a second time to be refused for long. An accusation lasts as long as the bar that it would lead to.
pub(super) const BRIEF: Duration = Duration::from_secs(45);
pub(super) const LONG: Duration = Duration::from_secs(600);
/// So many of its accusers must have seen the forgery.
const PROOFS: usize = 2;
/// The most peers that are barred for a time. Past it the earliest is forgotten.
const MAX_BARRED: usize = 4096;
/// The most members that one peer accuses.
const MAX_ACCUSED: usize = 32;
/// Two members of one block must have so many others between them.
const APART: usize = 2;

#[derive(Default)]
pub(crate) struct Bars {
    barred: Map<Id, Time>,
    /// Those that have been voted out, each with the end of its last bar.
    convicted: Map<Id, Time>,
    pub(crate) expelled: BTreeSet<Id>,
    /// Whom this peer accuses, until when, and whether of a forgery.
    accused: Map<Id, (Time, bool)>,
    /// What the leaves have found.
    doubts: Map<Id, wire::Doubts>,
    /// The members that do not take this peer as one.
    refusers: BTreeSet<Id>,
}

/// How many votes some linked peers have.
fn votes(links: &Links, peers: impl Iterator<Item = Id>) -> usize {
    BTreeSet::<Result<Block, Id>>::from_iter(peers.map(|it| links.block(it).ok_or(it))).len()
}

/// Whether the leaves have no block but this peer's own and that of `other`, so that no third can vote.
pub(super) fn has_only_other_block(leaves: &LeafSet, links: &Links, other: Id) -> bool {
    leaves.ids().iter().all(|&it| [None, links.block(other)].contains(&links.block(it)))
}

/// Two members of one block that are too near each other, if `newcomer` were one too. The first has
/// the lower id and stays, so that all peers come to agree.
pub(super) fn rivals(leaves: &LeafSet, links: &Links, newcomer: Option<Id>) -> Option<[Id; 2]> {
    let me = links.me.id();
    let mut ring = Vec::from_iter(leaves.ids().iter().copied().chain([me]).chain(newcomer));
    ring.sort_unstable_by_key(|&peer| me.clockwise_to(peer));
    ring.dedup();
    let blocks = Vec::from_iter(ring.iter().map(|&peer| links.block(peer)));
    let pairs = (0..ring.len()).flat_map(|it| (1..=APART).map(move |step| (it, it + step)));
    let mut pairs = pairs.map(|(one, other)| (one, other % ring.len()));
    let (one, other) = pairs.find(|&(one, other)| {
        one != other
            && blocks[one].is_some()
            && blocks[one] == blocks[other]
            && leaves.covers_all(ring[one], ring[other])
    })?;
    links.is_diverse().then(|| [ring[one].min(ring[other]), ring[one].max(ring[other])])
}

impl Bars {
    pub(crate) fn contains(&self, peer: Id, now: Time) -> bool {
        self.barred.get(&peer).is_some_and(|&until| now < until) || self.expelled.contains(&peer)
    }

    /// The members that it has lately voted out.
    pub(super) fn voted_out(&self, now: Time) -> impl Iterator<Item = Id> {
        let out = self.convicted.iter().filter(move |(_, until)| now < **until);
        out.map(|(&peer, _)| peer).chain(self.expelled.iter().copied())
    }

    pub(super) fn bar(&mut self, peer: Id, until: Time) {
        self.barred.insert(peer, until);
        if self.barred.len() > MAX_BARRED {
            self.barred.shift_remove_index(0);
        }
    }

    /// Notes that a peer is voted out, and returns until when.
    pub(super) fn convict(&mut self, peer: Id, now: Time) -> Time {
        let proof = wire::Accusation { peer: Some(peer.into()), proven: true };
        let proofs = self.doubts.values().filter(|it| it.accusations.contains(&proof)).count();
        let proofs = proofs + usize::from(self.accused.get(&peer).is_some_and(|it| it.1));
        let until = now + if proofs >= PROOFS { LONG } else { self.term(peer) };
        self.convicted.insert(peer, until);
        self.convicted.drain(..self.convicted.len().saturating_sub(MAX_BARRED));
        until
    }

    fn term(&self, peer: Id) -> Duration {
        if self.convicted.contains_key(&peer) { LONG } else { BRIEF }
    }

    /// Returns whether that is news.
    pub(super) fn accuse(&mut self, peer: Id, now: Time, proven: bool) -> bool {
        let term = if proven { LONG } else { self.term(peer) };
        self.accused.len() < MAX_ACCUSED
            && self.accused.insert(peer, (now + term, proven)).is_none()
    }

    pub(super) fn has_room_to_spare(&self) -> bool {
        self.accused.len() < MAX_ACCUSED / 2
    }

    pub(crate) fn accuses(&self, peer: Id) -> bool {
        self.accused.contains_key(&peer)
    }

    /// Forgets what has run out. Returns whether that was an accusation.
    pub(super) fn expire(&mut self, now: Time) -> bool {
        let accused = self.accused.len();
        self.accused.retain(|_, (until, _)| now < *until);
        self.barred.retain(|_, until| now < *until);
        self.convicted.retain(|_, until| now < *until + LONG);
        self.accused.len() != accused
    }

    /// What this peer tells its leaves.
    pub(super) fn own_doubts(&self, wary: bool) -> wire::Doubts {
        let accusation =
            |(&peer, &(_, proven)): (&Id, _)| wire::Accusation { peer: Some(peer.into()), proven };
        wire::Doubts { accusations: self.accused.iter().map(accusation).collect(), wary }
    }

    pub(super) fn on_doubts(&mut self, from: Id, doubts: wire::Doubts) -> Result<(), Malformed> {
        if doubts.accusations.len() > MAX_ACCUSED {
            return Err(Malformed("a peer accuses too many"));
        }
        self.doubts.insert(from, doubts);
        Ok(())
    }

    pub(super) fn on_lost(&mut self, peer: Id) {
        self.doubts.swap_remove(&peer);
        self.refusers.remove(&peer);
    }

    /// Whether a third of the leaves have found that their routes lose messages.
    pub(super) fn are_leaves_wary(&self, leaves: &LeafSet) -> bool {
        let wary = self.doubts.iter().filter(|(peer, it)| it.wary && leaves.contains(**peer));
        3 * wary.count() > leaves.ids().len()
    }

    /// A leaf that most of its own leaves accuse, as far as this peer knows them. It has a vote itself.
    pub(super) fn outvoted(&self, leaves: &LeafSet, links: &Links) -> Option<Id> {
        let me = links.me.id();
        let accuses = |juror: Id, peer: Id| match self.doubts.get(&juror) {
            Some(doubts) => doubts.accusations.iter().any(|it| it.peer == Some(peer.into())),
            None => juror == me && self.accuses(peer),
        };
        let named = self
            .doubts
            .values()
            .flat_map(|it| &it.accusations)
            .filter_map(|it| it.peer)
            .map(Id::from);
        let named = BTreeSet::from_iter(named.chain(self.accused.keys().copied()));
        named.into_iter().filter(|&peer| leaves.contains(peer)).find(|&peer| {
            let jury = leaves.shared_with(peer);
            let accusers = jury.iter().copied().filter(|&juror| accuses(juror, peer));
            2 * votes(links, accusers) > votes(links, jury.iter().copied().chain([peer]))
        })
    }

    /// Takes a member's word that this peer is none. Returns whether most of the `others` around it
    /// have said so. Its own block cannot tell that it is crowded, and has no vote.
    pub(super) fn on_refused(
        &mut self,
        links: &Links,
        by: Id,
        others: impl Iterator<Item = Id>,
    ) -> bool {
        self.refusers.insert(by);
        let all = Vec::from_iter(others.chain(self.refusers.iter().copied()));
        let foreign = |peer: &Id| links.block(*peer).is_some() || !links.is_diverse();
        let against = votes(links, self.refusers.iter().copied().filter(foreign));
        against >= 2 && 2 * against > votes(links, all.into_iter().filter(foreign))
    }

    /// A refuser from the only other block among the leaves, which may see a third among its guests.
    /// It is believed where it can be right: this peer's own block has a member with a lower id.
    pub(super) fn lone_refuser(&self, leaves: &LeafSet, links: &Links) -> Option<Id> {
        let by = self.refusers.iter().copied().find(|&it| links.block(it).is_some())?;
        let is_rival = |&peer: &Id| links.block(peer).is_none() && peer < links.me.id();
        (has_only_other_block(leaves, links, by) && leaves.ids().iter().any(is_rival)).then_some(by)
    }

    pub(super) fn forget_refusers(&mut self) {
        self.refusers.clear();
    }
}
