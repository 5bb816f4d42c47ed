//! Peers that the program has banned.
//!
//! A banned peer keeps its link, since it may own keys, or pass on what others say. The layers above
//! drop what it says itself. It cannot enter the world here, and it goes once all have banned it.

use palmier_proto::overlay::Signal;

use super::Links;
use crate::{Contact, Id};

/// The most peers that are banned.
pub const MAX_BANNED: usize = 65_536;
/// A member goes only if it leaves this many behind. One alone could not carry on the ring's
/// majorities, and guests could not carry on at all.
const HEIRS: usize = 2;

impl Links {
    /// Returns false at the limit.
    pub(crate) fn ban(&mut self, peer: Id) -> bool {
        if self.banned.len() < MAX_BANNED && self.banned.insert(peer, ()).is_none() {
            self.tell_of_ban(peer);
        }
        self.is_banned(peer)
    }

    pub(crate) fn pardon(&mut self, peer: Id) {
        self.shunned.swap_remove(&peer);
        if self.banned.swap_remove(&peer).is_some() {
            self.signal(peer, Signal::Pardon);
        }
    }

    pub(crate) fn is_banned(&self, peer: Id) -> bool {
        self.banned.contains_key(&peer)
    }

    pub(super) fn tell_of_ban(&mut self, peer: Id) {
        if self.is_banned(peer) && self.open(peer).is_some() {
            self.signal(peer, Signal::Ban);
        }
    }

    /// A peer has banned this one, or pardoned it.
    pub(crate) fn on_ban(&mut self, by: Id, banned: bool) {
        self.links.get_mut(&by).into_iter().for_each(|link| link.bans_us = banned);
        self.heed_bans();
    }

    /// Parts from all linked peers, if each has banned this one.
    pub(super) fn heed_bans(&mut self) {
        let open = || self.links.values().filter(|link| link.connection.is_some());
        if !open().all(|link| link.bans_us) {
            return;
        }
        let contacts = open().filter_map(|link| link.contact.as_ref());
        let members = contacts.filter(|contact| !Contact::is_guest(contact)).count();
        if self.me.is_guest() || members >= HEIRS {
            // For a while, or their own dials would bring it back before they have all noticed.
            self.open_peers().into_iter().for_each(|peer| self.exclude(peer));
        }
    }
}
