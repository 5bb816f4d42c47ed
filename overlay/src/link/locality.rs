//! Which peers may be dialled at loopback and link-local addresses.
//!
//! A contact can come by way of anybody, and does not prove where its peer is. While the whole
//! world is on one machine or link, every peer is near. Once it reaches further, only those count
//! that have connected from there, to this peer or to another on its machine.

use palmier_proto::overlay as wire;

use crate::{Contact, Id, Map, basics::Scope};

/// The most peers that are known to be near. The earliest are forgotten first.
const MAX_NEAR: usize = 4096;

pub(crate) struct Locality {
    /// How far this peer's world has ever reached.
    extent: Scope,
    /// The near peers that have no address of a wider scope.
    near: Map<Id, Scope>,
}

impl Locality {
    /// Starts from the peers known before a restart, which have passed [`Locality::is_dialable`].
    /// On a LAN, beacons bring contacts before there is any connection.
    pub(super) fn new(lan: bool, known: &[Contact]) -> Self {
        let extent = if lan { Scope::Link } else { Scope::Machine };
        let mut locality = Self { extent, near: Map::default() };
        for contact in known {
            let scope = contact.scope();
            locality.extent = locality.extent.max(scope);
            locality.note(contact.id(), scope);
        }
        locality
    }

    /// The narrowest scope of the addresses at which a peer may be dialled.
    pub(super) fn scope_of(&self, peer: Id) -> Scope {
        self.near.get(&peer).map_or(self.extent, |&scope| scope.min(self.extent))
    }

    /// Whether a contact has an address that may be dialled, if it has any.
    pub(crate) fn is_dialable(&self, contact: &Contact) -> bool {
        self.scope_of(contact.id()) <= contact.scope()
    }

    /// Takes note of a link that has just opened. Returns what the near peers must hear, if any.
    pub(super) fn on_opened(&mut self, contact: &Contact, scope: Scope) -> Option<Vec<Id>> {
        let confined = scope != Scope::Global && contact.scope() != Scope::Global;
        let news = confined && self.note(contact.id(), scope) && scope == Scope::Machine;
        self.widen(scope, Vec::from_iter(news.then_some(contact.id())))
    }

    /// The same for the word of a peer whose connection is of this scope.
    pub(super) fn on_message(&mut self, from: Scope, message: &wire::Locality) -> Option<Vec<Id>> {
        let listed = message.here.iter().take(MAX_NEAR).filter(|_| from == Scope::Machine);
        let news = listed.map(|&peer| peer.into()).filter(|&it| self.note(it, from)).collect();
        self.widen(if message.global { Scope::Global } else { Scope::Link }, news)
    }

    /// What to tell a peer of this scope about `here`, if it is nearer than the world reaches.
    pub(super) fn message(&self, to: Scope, here: &[Id]) -> Option<wire::Locality> {
        let here = here.iter().filter(|_| to == Scope::Machine).map(|&peer| peer.into());
        let global = self.extent == Scope::Global;
        (to < self.extent).then(|| wire::Locality { global, here: here.collect() })
    }

    pub(super) fn on_this_machine(&self) -> Vec<Id> {
        let here = self.near.iter().filter(|(_, scope)| **scope == Scope::Machine);
        here.map(|(peer, _)| *peer).collect()
    }

    fn widen(&mut self, extent: Scope, news: Vec<Id>) -> Option<Vec<Id>> {
        if self.extent < extent {
            self.extent = extent;
            return Some(self.on_this_machine());
        }
        (!news.is_empty()).then_some(news)
    }

    /// Returns whether it is news.
    fn note(&mut self, peer: Id, scope: Scope) -> bool {
        let news = scope != Scope::Global && self.near.insert(peer, scope) != Some(scope);
        if self.near.len() > MAX_NEAR {
            self.near.shift_remove_index(0);
        }
        news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_peer_on_this_machine_can_vouch_for_another() {
        let mut locality = Locality::new(false, &[]);
        for (from, peer) in [(Scope::Machine, Id::from(1)), (Scope::Global, Id::from(2))] {
            locality.on_message(from, &wire::Locality { global: true, here: vec![peer.into()] });
            assert_eq!(locality.scope_of(peer), from);
        }
    }
}
