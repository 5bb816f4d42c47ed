//! What the layer above can ask of the overlay. `sending` has what it can send, and the `ring`
//! modules hold the protocols.

use std::{collections::VecDeque, time::Duration};

use crate::{
    Config, Contact, Counters, Id, Random, Standing, Time, dispatch::Upcall, island::Island,
    link::Links, presence::Presence, ring::Ring, twins::Twins,
};

/// One peer's view of the ring, and its links. An [`Application`](crate::Application) is lent it in
/// each call, and the program through a [`Handle`](crate::Handle).
pub struct Overlay {
    pub(crate) config: Config,
    pub(crate) links: Links,
    pub(crate) ring: Ring,
    pub(crate) island: Option<Box<Island>>,
    pub(crate) presence: Presence,
    pub(crate) twins: Twins,
    /// Whether a graceful leave has begun.
    pub(crate) leaving: bool,
    pub(crate) random: Random,
    pub(crate) upcalls: VecDeque<Upcall>,
}

impl Overlay {
    /// This peer's node id.
    pub fn id(&self) -> Id {
        self.links.me.id()
    }

    /// This peer's contact.
    pub fn contact(&self) -> &Contact {
        &self.links.me
    }

    /// The time of whatever is being handled, on this peer's own clock.
    pub fn now(&self) -> Time {
        self.links.now
    }

    /// The peer's seeded generator.
    pub fn random(&mut self) -> &mut Random {
        &mut self.random
    }

    /// The settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// What has been counted so far.
    pub fn counters(&self) -> Counters {
        self.links.counters
    }

    /// Whether this peer is in the ring.
    pub fn standing(&self) -> Standing {
        match self.ring.standing {
            Standing::Waiting | Standing::Joining if self.ring.lodging.is_guest() => {
                Standing::Guest
            }
            standing => standing,
        }
    }

    /// Whether it plays, as a member or as a guest.
    pub fn has_joined(&self) -> bool {
        matches!(self.standing(), Standing::Member | Standing::Guest)
    }

    /// The members through which this peer plays, if it is a guest.
    pub fn hosts(&self) -> impl Iterator<Item = Id> {
        self.ring.lodging.hosts()
    }

    /// The last verdict on whether others can dial this peer.
    pub fn is_reachable(&self) -> Option<bool> {
        self.ring.reach.verdict
    }

    /// How many guests stay with this peer.
    pub fn guests(&self) -> usize {
        self.ring.guests.len()
    }

    /// Whether it knows of no other member.
    pub fn is_alone(&self) -> bool {
        self.leaf_set().is_empty() && self.hosts().next().is_none()
    }

    /// Whether the ring is no larger than a leaf set.
    #[doc(hidden)]
    pub fn is_small(&self) -> bool {
        let lodging = &self.ring.lodging;
        if lodging.is_guest() { lodging.is_small() } else { !self.ring.leaves.is_full() }
    }

    /// The peers in the leaf set, clockwise from this one.
    pub fn leaf_set(&self) -> &[Id] {
        self.ring.leaves.ids()
    }

    /// The peers in the routing table.
    pub fn table(&self) -> impl Iterator<Item = Id> {
        self.ring.table.ids()
    }

    /// The peers worth trying after a restart. [`Contact::encode`] makes them fit to be saved.
    pub fn known_peers(&self) -> Vec<Contact> {
        let leaves = self.leaf_set().iter().filter_map(|&leaf| self.contact_of(leaf));
        leaves
            .chain(self.ring.lodging.contacts())
            .chain(self.ring.graves.contacts())
            .filter(|contact| self.links.is_dialable(contact))
            .cloned()
            .collect()
    }

    /// Whether this peer owns `key`, as far as it knows.
    pub fn owns(&self, key: Id) -> bool {
        self.standing() == Standing::Member && self.nearest(key, 1) == [self.id()]
    }

    /// The `count` ring members nearest to `key` among this peer and its leaf set, the owner first.
    pub fn nearest(&self, key: Id, count: usize) -> Vec<Id> {
        let me =
            (!matches!(self.standing(), Standing::Leaving | Standing::Guest)).then(|| self.id());
        self.ring.leaves.nearest(key, count, me)
    }

    /// How many connections are open.
    pub fn connections(&self) -> usize {
        self.links.connections()
    }

    /// How many links go through a relay.
    pub fn relayed_links(&self) -> usize {
        self.links.relayed()
    }

    /// Bans a peer: it cannot enter the world through this one, and leaves once all have banned it.
    /// Until then it keeps its link and its keys, and the application should drop what it says for
    /// itself. Returns false at [`MAX_BANNED`](crate::MAX_BANNED).
    pub fn ban(&mut self, peer: Id) -> bool {
        peer == self.id() || self.links.ban(peer)
    }

    /// Lifts a ban.
    pub fn pardon(&mut self, peer: Id) {
        self.links.pardon(peer);
    }

    /// Whether a peer is banned, so that its own content should be dropped.
    pub fn is_banned(&self, peer: Id) -> bool {
        self.links.is_banned(peer)
    }

    /// The contact of this peer or of one that it has a link to.
    pub fn contact_of(&self, peer: Id) -> Option<&Contact> {
        if peer == self.id() { Some(self.contact()) } else { self.links.contact(peer) }
    }

    /// Whether a message to `peer` would leave at once, on a link that seems to work.
    pub fn is_linked(&self, peer: Id) -> bool {
        self.links.is_healthy(peer)
    }

    /// Whether reliable messages to `peer` still wait here, so that repeating them cannot help.
    pub fn is_backed_up(&self, peer: Id) -> bool {
        self.links.is_backed_up(peer)
    }

    /// The round trip to a linked peer, as its greeting and pings have measured it. A busy link is
    /// pinged only while the program asks [`Handle::round_trip`](crate::Handle::round_trip).
    pub fn round_trip(&self, peer: Id) -> Option<Duration> {
        self.links.round_trip(peer)
    }

    /// The mean round trip over all links: low for a peer that is well placed.
    #[doc(hidden)]
    pub fn mean_round_trip(&self) -> Duration {
        self.links.mean_round_trip()
    }
}
