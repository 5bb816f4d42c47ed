//! Routers: who can be dialled, relays, hole punching, and addresses that change.

use std::time::Duration;

use super::{
    Peer,
    connection::{End, EndId, Path},
    lifetime::HANDSHAKE_PACKETS,
    machine::Nat,
    network::{Event, Network},
};
use crate::{
    Contact,
    driver::{
        LinkEvent,
        quic_model::{ACCEPT_BYTES, HANDSHAKE_BYTES},
    },
};

/// How long a peer tries to dial back.
const DIAL_BACK: Duration = Duration::from_secs(4);

impl Network {
    /// Whether a dial that goes by this contact, or else by a name, gets through.
    pub(super) fn answers(&self, [from, peer]: [Peer; 2], contact: Option<&Contact>) -> bool {
        let machine = &self.machines[peer.index()];
        let stale = contact.is_some_and(|contact| machine.has_moved_from(contact));
        !stale && (machine.nat == Nat::None || self.paths.share_lan(from, peer))
    }

    pub(super) fn can_punch(&self, peers: [Peer; 2]) -> bool {
        let nats = peers.map(|peer| self.machines[peer.index()].nat);
        nats.contains(&Nat::None)
            || !nats.contains(&Nat::Strict)
            || self.paths.share_lan(peers[0], peers[1])
    }

    /// Whether a running peer has a direct connection to both of two others.
    pub(super) fn can_relay(&self, relay: Peer, peers: [Peer; 2]) -> bool {
        let connected = |peer: Peer| {
            self.machines[peer.index()].ends.iter().flatten().any(|&end| {
                let End { remote, path, .. } = self.connections[end];
                remote == relay && path == Path::Direct && self.gets_answer(end)
            })
        };
        self.machines[relay.index()].is_running() && peers.into_iter().all(connected)
    }

    /// Asks the peer at the other end to dial this one back.
    pub(super) fn dial_back(&mut self, end: EndId) {
        let End { peer, remote, .. } = self.connections[end];
        let (reachable, delay) =
            (self.answers([remote, peer], None), self.connections[end].delay());
        let wait = if reachable { 5 * delay } else { 2 * delay + DIAL_BACK };
        self.after(wait, peer, Event::DialledBack(end, reachable));
    }

    pub(super) fn on_dialled_back(&mut self, end: EndId, reachable: bool) -> Option<LinkEvent> {
        if !self.connections.is_open(end) || !self.gets_answer(end) {
            return None;
        }
        let End { peer, remote, .. } = self.connections[end];
        let halves = [(remote, peer, HANDSHAKE_BYTES), (peer, remote, ACCEPT_BYTES)];
        for (from, to, bytes) in halves.into_iter().filter(|_| reachable) {
            self.machines[from.index()].count_out(HANDSHAKE_PACKETS, bytes);
            self.machines[from.index()].count_in(HANDSHAKE_PACKETS);
            self.uplink(from, to, bytes);
        }
        Some(LinkEvent::DialledBack(self.machines[remote.index()].id, reachable))
    }

    /// Ends, without a packet, all that goes through a peer as a relay.
    pub(super) fn break_circuits(&mut self, relay: Peer) {
        for end in self.ends_of(relay) {
            for circuit in self.ends_of(self.connections[end].remote) {
                if self.connections[circuit].path == Path::Through(relay) {
                    self.connections.sever(circuit);
                }
            }
        }
    }

    /// Gives a peer a new address, at which none of its connections goes on.
    pub(super) fn relocate(&mut self, peer: Peer) {
        let port = &mut self.machines[peer.index()].port;
        *port = port.wrapping_add(1);
        self.break_circuits(peer);
        self.ends_of(peer).into_iter().for_each(|end| self.connections.sever(end));
    }

    /// Whether the other end is open, and packets pass both ways.
    fn gets_answer(&self, end: EndId) -> bool {
        self.connections.is_open(end.other()) && self.reaches(end) && self.reaches(end.other())
    }
}
