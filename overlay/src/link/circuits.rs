//! Relayed connections, and the move from one to a direct connection.
//!
//! Each side ends its stream on the relayed connection with `SWITCH`, and holds its reliable frames
//! until `SWITCHED` says that all before has arrived. So the move loses and reorders nothing.

use palmier_proto::overlay::{Signal, frame::Body};

use super::{Link, Links, connection::Stage};
use crate::{ConnectionId, Contact, Id, Parcel, Target, Watch};

struct Circuit {
    connection: ConnectionId,
    peer: Id,
    relay: Id,
    /// Whether our `SWITCH` has been sent, whether it is answered, and whether theirs has come.
    ended: bool,
    answered: bool,
    drained: bool,
    /// Sweeps since all three held. Our own answer may still be on its way at the first.
    sweeps: u8,
}

impl Circuit {
    fn is_spent(&self) -> bool {
        self.answered && self.drained
    }
}

#[derive(Default)]
pub(super) struct Circuits {
    open: Vec<Circuit>,
    /// Peers to dial once the link to their relay is open.
    waiting: Vec<(Id, Contact)>,
}

impl Circuits {
    pub(super) fn add(&mut self, connection: ConnectionId, peer: Id, relay: Id) {
        let [ended, answered, drained] = [false; 3];
        self.open.push(Circuit { connection, peer, relay, ended, answered, drained, sweeps: 0 });
    }

    /// Returns whether the connection was one that nothing depends on any more.
    pub(super) fn remove(&mut self, connection: ConnectionId) -> bool {
        self.open.extract_if(.., |it| it.connection == connection).any(|it| it.is_spent())
    }

    pub(super) fn await_relay(&mut self, relay: Id, peer: Contact) {
        self.waiting.retain(|(via, other)| (*via, other.id()) != (relay, peer.id()));
        self.waiting.push((relay, peer));
    }

    pub(super) fn relays_awaited_by(&self, peer: Id) -> usize {
        self.waiting.iter().filter(|(_, other)| other.id() == peer).count()
    }

    pub(super) fn watches(&self, list: &mut Vec<(Id, Watch)>) {
        list.extend(self.open.iter().map(|circuit| (circuit.relay, Watch::Hold)));
    }

    fn contains(&self, connection: ConnectionId) -> bool {
        self.open.iter().any(|circuit| circuit.connection == connection)
    }
}

impl Links {
    /// How many links go through a relay.
    pub(crate) fn relayed(&self) -> usize {
        self.relayed_links().count()
    }

    /// Whether the link to a peer is open and goes through no relay.
    pub(crate) fn is_direct(&self, peer: Id) -> bool {
        let connection = self.links.get(&peer).and_then(|link| link.connection);
        connection.is_some_and(|connection| !self.circuits.contains(connection))
    }

    pub(super) fn dial_through(&mut self, relay: Id) {
        if self.open(relay).is_some() {
            let waiting = self.circuits.waiting.extract_if(.., |(other, _)| *other == relay);
            self.dials.extend(waiting.filter_map(|(relay, peer)| {
                let session = self.links.get(&peer.id())?.session;
                Some(Target::Relayed { peer, relay, session })
            }));
        }
    }

    /// Acts on a connection that has just been greeted.
    pub(super) fn tend_circuits(&mut self, peer: Id, new: ConnectionId) {
        self.dial_through(peer);
        let Some(link) = self.links.get_mut(&peer) else { return };
        if link.connection.is_some_and(|used| self.circuits.contains(used)) {
            if self.circuits.contains(new) {
                return;
            }
            (link.connection, link.datagram_size, link.switching) = (Some(new), 0, true);
            link.liveness.forget_path();
        }
        for circuit in self.circuits.open.iter_mut().filter(|it| it.peer == peer && !it.ended) {
            let connection = self.connections[circuit.connection.0 as usize].as_ref();
            if connection.is_some_and(|connection| connection.stage == Stage::Open) {
                circuit.ended = true;
                self.unqueued.push((circuit.connection, signal(Signal::Switch)));
            }
        }
    }

    pub(super) fn on_switch(&mut self, connection: ConnectionId, answer: bool) {
        let circuits = &mut self.circuits.open;
        let Some(circuit) = circuits.iter_mut().find(|it| it.connection == connection) else {
            return;
        };
        if answer {
            circuit.answered = circuit.ended;
        } else if !std::mem::replace(&mut circuit.drained, true) {
            self.unqueued.push((connection, signal(Signal::Switched)));
        }
        let peer = circuit.peer;
        if let Some(link) = self.links.get_mut(&peer) {
            link.switching &= circuits.iter().any(|it| it.peer == peer && it.ended && !it.answered);
        }
    }

    /// Ends the connections that went through a peer whose link is gone.
    pub(super) fn lose_relay(&mut self, relay: Id) {
        self.circuits.waiting.retain(|(other, peer)| *other != relay && peer.id() != relay);
        while let Some(circuit) = self.circuits.open.iter().find(|it| it.relay == relay) {
            let connection = circuit.connection;
            self.on_down(connection);
            self.closes.push(connection);
        }
    }

    pub(super) fn sweep_circuits(&mut self) {
        let mut spent = Vec::new();
        for circuit in self.circuits.open.iter_mut().filter(|circuit| circuit.is_spent()) {
            circuit.sweeps += 1;
            spent.extend((circuit.sweeps > 1).then_some(circuit.connection));
        }
        spent.into_iter().for_each(|connection| self.close(connection));
        // A guest that has become a member can be dialled, and can host only on a direct link.
        let contacts = self.relayed_links().filter_map(|link| link.contact.as_ref());
        let members: Vec<Contact> = contacts.filter(|it| !it.is_guest()).cloned().collect();
        members.iter().for_each(|member| self.dial(member));
    }

    fn relayed_links(&self) -> impl Iterator<Item = &Link> {
        self.circuits.open.iter().filter_map(|circuit| {
            self.links.get(&circuit.peer).filter(|link| link.connection == Some(circuit.connection))
        })
    }
}

fn signal(signal: Signal) -> Parcel {
    Parcel::frame(Body::Signal(signal.into()))
}
