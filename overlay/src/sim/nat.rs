//! Routers: who can be dialled, relays, hole punching, and addresses that change.

use std::time::Duration;

use bytes::Bytes;

use super::{
    Peer,
    connection::{EndId, Path, State},
    lifetime::HANDSHAKE_PACKETS,
    machine,
    network::{Event, Network},
};
use crate::{
    Contact,
    driver::{LinkEvent, quic_model::HANDSHAKE_BYTES},
};

/// How long a peer tries to dial back.
const DIAL_BACK: Duration = Duration::from_secs(4);

/// What stands between a peer and the Internet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Nat {
    /// Nothing: anybody can dial it.
    #[default]
    None,
    /// A router that keeps its ports, so that two such peers can punch a hole.
    Punchable,
    /// A router that picks a new port for every connection. The peer can dial those without a
    /// router, and needs a relay to all others.
    Strict,
}

/// One peer's place on the network, which outlasts its restarts.
#[derive(Clone, Copy, Default)]
pub(super) struct Site {
    pub(super) nat: Nat,
    /// How often its address has changed.
    pub(super) moves: u16,
    /// Whether its LAN keeps multicast from it.
    pub(super) deaf: bool,
}

impl Network {
    pub(super) fn addresses(&self, peer: Peer) -> [Bytes; 2] {
        machine::addresses(peer, self.sites[peer.index()].moves)
    }

    /// Whether a dial that goes by this contact, or else by a name, gets through.
    pub(super) fn answers(&self, [from, peer]: [Peer; 2], contact: Option<&Contact>) -> bool {
        let Site { nat, moves, .. } = self.sites[peer.index()];
        let current = |contact: &Contact| moves == 0 || contact.addresses() == self.addresses(peer);
        (nat == Nat::None || self.paths.share_lan(from, peer)) && contact.is_none_or(current)
    }

    pub(super) fn can_punch(&self, peers: [Peer; 2]) -> bool {
        let nats = peers.map(|peer| self.sites[peer.index()].nat);
        nats.contains(&Nat::None)
            || !nats.contains(&Nat::Strict)
            || self.paths.share_lan(peers[0], peers[1])
    }

    /// Whether a running peer has a direct connection to both of two others.
    pub(super) fn can_relay(&self, relay: Peer, peers: [Peer; 2]) -> bool {
        let connected = |peer: Peer| {
            self.machines[peer.index()].ends.iter().flatten().any(|&end| {
                self.connections[end.other()].peer == relay
                    && self.connections[end.other()].state == State::Open
                    && self.connections.path(end) == Path::Direct
                    && self.reaches(end)
                    && self.reaches(end.other())
            })
        };
        self.machines[relay.index()].is_running() && peers.into_iter().all(connected)
    }

    /// Asks the peer at the other end to dial this one back.
    pub(super) fn dial_back(&mut self, end: EndId) {
        let (peer, delay) = (self.connections[end].peer, self.connections.delay(end));
        let reachable = self.answers([self.connections[end.other()].peer, peer], None);
        let wait = if reachable { 5 * delay } else { 2 * delay + DIAL_BACK };
        self.after(wait, peer, Event::DialledBack(end, reachable));
    }

    pub(super) fn on_dialled_back(&mut self, end: EndId, reachable: bool) -> Option<LinkEvent> {
        self.connections.state(end).filter(|&state| state == State::Open)?;
        let peers = [end, end.other()].map(|end| self.connections[end].peer);
        let open = self.connections[end.other()].state == State::Open;
        (open && self.reaches(end) && self.reaches(end.other())).then_some(())?;
        for peer in peers.into_iter().filter(|_| reachable) {
            self.machines[peer.index()].count_out(HANDSHAKE_PACKETS, HANDSHAKE_BYTES);
            self.machines[peer.index()].count_in(HANDSHAKE_PACKETS);
        }
        Some(LinkEvent::DialledBack(self.identity(peers[1]).0, reachable))
    }

    /// Ends, without a packet, all that goes through a peer as a relay.
    pub(super) fn break_circuits(&mut self, relay: Peer) {
        for end in self.ends_of(relay) {
            let client = self.connections[end.other()].peer;
            for circuit in self.ends_of(client) {
                if self.connections.path(circuit) == Path::Through(relay) {
                    self.connections.set_path(circuit, Path::Broken);
                }
            }
        }
    }

    /// Gives a peer a new address, at which none of its connections goes on.
    pub(super) fn relocate(&mut self, peer: Peer) {
        let moves = &mut self.sites[peer.index()].moves;
        *moves = moves.wrapping_add(1);
        self.break_circuits(peer);
        self.ends_of(peer).into_iter().for_each(|end| self.connections.set_path(end, Path::Broken));
    }
}
