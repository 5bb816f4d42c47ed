//! Relayed connections, and the move from one to a direct connection.
//!
//! Each side ends its stream on the relayed connection with `SWITCH`, and holds its reliable frames
//! until `SWITCHED` says that all before has arrived. So the move loses and reorders nothing.

use palmier_proto::overlay::Signal;

use super::{
    connections::{Connections, Stage},
    state::Link,
};
use crate::{Contact, Id, IdMap, basics::ConnectionId};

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

    pub(super) fn contains(&self, connection: ConnectionId) -> bool {
        self.open.iter().any(|circuit| circuit.connection == connection)
    }

    pub(super) fn relays(&self) -> impl Iterator<Item = Id> {
        self.open.iter().map(|circuit| circuit.relay)
    }

    /// Those of the links that still send through a relay.
    pub(super) fn relayed<'a>(&self, links: &'a IdMap<Link>) -> impl Iterator<Item = &'a Link> {
        self.open.iter().filter_map(|circuit| {
            links.get(&circuit.peer).filter(|link| link.connection == Some(circuit.connection))
        })
    }

    pub(super) fn await_relay(&mut self, relay: Id, peer: Contact) {
        self.waiting.retain(|(via, other)| (*via, other.id()) != (relay, peer.id()));
        self.waiting.push((relay, peer));
    }

    pub(super) fn relays_awaited_by(&self, peer: Id) -> usize {
        self.waiting.iter().filter(|(_, other)| other.id() == peer).count()
    }

    /// Takes the peers that are to be dialled through a relay.
    pub(super) fn take_waiting(&mut self, relay: Id) -> Vec<Contact> {
        self.waiting.extract_if(.., |(via, _)| *via == relay).map(|(_, peer)| peer).collect()
    }

    /// A peer's link is gone. Returns a connection that went through it, while there is one.
    pub(super) fn lose_relay(&mut self, relay: Id) -> Option<ConnectionId> {
        self.waiting.retain(|(via, peer)| *via != relay && peer.id() != relay);
        self.open.iter().find(|it| it.relay == relay).map(|circuit| circuit.connection)
    }

    /// Moves a link to the connection that has just been greeted, if that is its first direct one.
    pub(super) fn on_greeted(&mut self, new: ConnectionId, link: &mut Link, all: &mut Connections) {
        if link.connection.is_some_and(|used| self.contains(used)) {
            if self.contains(new) {
                return;
            }
            (link.connection, link.datagram_size, link.switching) = (Some(new), 0, true);
            link.liveness.forget_path();
        }
        let peer = all.get(new).map(|connection| connection.peer);
        for circuit in self.open.iter_mut().filter(|it| Some(it.peer) == peer && !it.ended) {
            if all.get(circuit.connection).is_some_and(|it| it.stage == Stage::Open) {
                circuit.ended = true;
                all.signal(circuit.connection, Signal::Switch);
            }
        }
    }

    /// Takes the other side's `SWITCH`.
    pub(super) fn on_switch(&mut self, id: ConnectionId, all: &mut Connections) {
        for circuit in self.open.iter_mut().filter(|it| it.connection == id && !it.drained) {
            circuit.drained = true;
            all.signal(id, Signal::Switched);
        }
    }

    /// Takes its `SWITCHED`, which may free the stream of the link to `peer`.
    pub(super) fn on_switched(&mut self, id: ConnectionId, peer: Id, link: &mut Link) {
        for circuit in self.open.iter_mut().filter(|it| it.connection == id) {
            circuit.answered = circuit.ended;
        }
        link.switching &= self.open.iter().any(|it| it.peer == peer && it.ended && !it.answered);
    }

    /// Returns the connections that have served their purpose.
    pub(super) fn sweep(&mut self) -> Vec<ConnectionId> {
        self.open.iter_mut().for_each(|circuit| circuit.sweeps += u8::from(circuit.is_spent()));
        self.open.iter().filter(|it| it.sweeps > 1).map(|circuit| circuit.connection).collect()
    }
}
