//! LANs, on which peers find each other and hear each other's multicast.

use std::time::Duration;

use bytes::Bytes;

use super::{
    Peer, machine,
    network::{Event, Network},
};
use crate::{Application, Node};

/// How long mDNS takes to find a peer.
const DISCOVERY: Duration = Duration::from_millis(100);
/// IPv4, UDP, and the nonce and tag of the encryption.
const HEADERS: usize = 28 + 12 + 16;

impl Network {
    /// Lets a peer and the others on its LAN find each other.
    pub(super) fn announce(&mut self, peer: Peer) {
        for other in self.paths.on_lan_of(peer).collect::<Vec<_>>() {
            self.after(DISCOVERY, peer, Event::Discover(other));
            self.after(DISCOVERY, other, Event::Discover(peer));
        }
    }

    pub(super) fn discover(&mut self, peer: Peer, node: &mut Node<impl Application>, other: Peer) {
        let Some(index) = node.discover(&machine::address(other)) else { return };
        let known = &mut self.machines[peer.index()].bootstrap;
        known.resize(known.len().max(index + 1), other);
        known[index] = other;
    }

    pub(super) fn multicast(&mut self, peer: Peer, packet: &Bytes) {
        self.machines[peer.index()].count_out(1, HEADERS + packet.len());
        for other in self.paths.on_lan_of(peer).collect::<Vec<_>>() {
            let deaf = self.sites[other.index()].deaf;
            if !deaf && self.paths.is_open(peer, other) && !self.paths.loses() {
                self.machines[other.index()].count_in(1);
                self.after(self.paths.delay(peer, other), other, Event::Multicast(packet.clone()));
            }
        }
    }
}
