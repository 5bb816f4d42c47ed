//! Which peers may be dialled at loopback and link-local addresses.
//!
//! A contact can come by way of anybody, and says nothing true of where its peer is. While the whole
//! world is on one machine or link, every peer is. Once it reaches further, only those count that
//! have connected from there, to this peer or to another on its machine.

use palmier_proto::overlay::{self as wire, frame::Body};

use super::Links;
use crate::{Contact, Id, Map, Scope};

/// The most peers that are known to be near. The earliest are forgotten first.
const MAX_NEAR: usize = 4096;

pub(super) struct Vicinity {
    /// How far this peer's world has ever reached.
    extent: Scope,
    /// The near peers that have no address of a wider scope.
    near: Map<Id, Scope>,
}

impl Vicinity {
    /// Goes by the peers from before a restart, which [`Links::is_dialable`] has sifted. On a LAN,
    /// beacons bring contacts before there is any connection.
    pub(super) fn new(lan: bool, known: &[Contact]) -> Self {
        let extent = if lan { Scope::Link } else { Scope::Machine };
        let mut vicinity = Self { extent, near: Map::default() };
        for contact in known {
            let scope = Scope::of_contact(contact);
            vicinity.extent = vicinity.extent.max(scope);
            vicinity.note(contact.id(), scope);
        }
        vicinity
    }

    /// The narrowest scope of the addresses at which a peer may be dialled.
    pub(super) fn scope_of(&self, peer: Id) -> Scope {
        self.near.get(&peer).map_or(self.extent, |&scope| scope.min(self.extent))
    }

    /// Returns whether it is news.
    fn note(&mut self, peer: Id, scope: Scope) -> bool {
        let news = scope != Scope::Global && self.near.insert(peer, scope) != Some(scope);
        if self.near.len() > MAX_NEAR {
            self.near.shift_remove_index(0);
        }
        news
    }

    fn on_this_machine(&self) -> Vec<Id> {
        let here = self.near.iter().filter(|(_, scope)| **scope == Scope::Machine);
        here.map(|(peer, _)| *peer).collect()
    }
}

impl Links {
    /// Whether a contact has an address that may be dialled, if it has any.
    pub(crate) fn is_dialable(&self, contact: &Contact) -> bool {
        self.vicinity.scope_of(contact.id()) <= Scope::of_contact(contact)
    }

    /// Takes note of a link that has just opened, before anything on it is read.
    pub(super) fn locate(&mut self, contact: &Contact, scope: Scope) {
        let (peer, vicinity) = (contact.id(), &mut self.vicinity);
        let confined = scope != Scope::Global && Scope::of_contact(contact) != Scope::Global;
        let news = confined && vicinity.note(peer, scope) && scope == Scope::Machine;
        self.spread(scope, Vec::from_iter(news.then_some(peer)));
        if scope < self.vicinity.extent {
            self.tell_vicinity(peer, &self.vicinity.on_this_machine());
        }
    }

    /// Takes the word of a peer whose connection is of this scope.
    pub(super) fn on_vicinity(&mut self, scope: Scope, message: &wire::Vicinity) {
        let listed = message.here.iter().take(MAX_NEAR).filter(|_| scope == Scope::Machine);
        let mut news: Vec<Id> = listed.map(|&peer| peer.into()).collect();
        news.retain(|&peer| self.vicinity.note(peer, Scope::Machine));
        self.spread(if message.global { Scope::Global } else { Scope::Link }, news);
    }

    /// Tells the near peers what is new, ahead of any contact that they could hear of from this one.
    fn spread(&mut self, extent: Scope, mut news: Vec<Id>) {
        if self.vicinity.extent < extent {
            (self.vicinity.extent, news) = (extent, self.vicinity.on_this_machine());
        } else if news.is_empty() {
            return;
        }
        let near = self.links.iter().filter(|(_, link)| link.scope < self.vicinity.extent);
        for peer in near.map(|(peer, _)| *peer).collect::<Vec<_>>() {
            self.tell_vicinity(peer, &news);
        }
    }

    fn tell_vicinity(&mut self, to: Id, here: &[Id]) {
        let shares = self.links.get(&to).is_some_and(|link| link.scope == Scope::Machine);
        let here = here.iter().filter(|_| shares).map(|&peer| peer.into()).collect();
        let global = self.vicinity.extent == Scope::Global;
        self.send_frame(to, Body::Vicinity(wire::Vicinity { global, here }));
    }
}
