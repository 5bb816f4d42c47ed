//! Listening at the relays of this peer's hosts, and making room for the circuits of its guests.

use std::{
    task::{Context, Poll, Wake},
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use libp2p::{PeerId, core::transport::ListenerId, relay::Event};
use tokio::time::sleep;

use super::Network;
use crate::{
    ConnectionId, Id, Map,
    net::{identity::node_id, nat::relay, quic, transport::Path},
};

/// How long after a reservation has failed it is asked for again.
const RESERVE_AGAIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Reservations {
    /// The relays that this peer listens at. There is no listener between two attempts.
    listeners: Map<PeerId, Option<ListenerId>>,
    retries: FuturesUnordered<BoxFuture<'static, PeerId>>,
}

impl Network {
    pub(super) fn reserve(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get(id) else { return };
        let relay = connection.peer;
        // A punch aims at the address that a relay sees.
        self.cases.consult(connection, None);
        self.widen(relay);
        self.listen_at(relay);
    }

    /// The libp2p name of a peer that can relay for this one.
    pub(super) fn relay(&self, relay: Id) -> Option<PeerId> {
        let admitted = self.connections.iter().filter(|it| it.docket.admitted);
        admitted.map(|connection| connection.peer).find(|&peer| node_id(peer) == relay)
    }

    pub(super) fn poll_reservations(&mut self, cx: &mut Context<'_>) {
        while let Poll::Ready(Some(relay)) = self.reservations.retries.poll_next_unpin(cx) {
            if self.reservations.listeners.contains_key(&relay) {
                self.listen_at(relay);
            }
        }
    }

    pub(super) fn on_relayed(&mut self, event: Event) {
        match event {
            Event::ReservationReqAccepted { src_peer_id, .. }
            | Event::CircuitReqAccepted { src_peer_id, .. } => self.widen(src_peer_id),
            Event::ReservationClosed { .. } => {}
            event => tracing::debug!(?event, "relaying"),
        }
    }

    pub(super) fn on_reservation_ended(&mut self, ended: ListenerId) {
        let Reservations { listeners, retries } = &mut self.reservations;
        if let Some((&relay, listener)) = listeners.iter_mut().find(|(_, it)| **it == Some(ended)) {
            *listener = None;
            retries.push(sleep(RESERVE_AGAIN).map(move |()| relay).boxed());
            self.swarm_signal.wake_by_ref();
        }
    }

    /// Stops asking a relay, if the last connection to it has closed.
    pub(super) fn forget_reservation(&mut self, relay: PeerId) {
        if self.reservations.listeners.contains_key(&relay)
            && !self.connections.iter().any(|it| it.peer == relay && it.docket.admitted)
        {
            self.reservations.listeners.swap_remove(&relay);
        }
    }

    fn listen_at(&mut self, relay: PeerId) {
        let listener = self.reservations.listeners.entry(relay).or_default();
        if listener.is_none() {
            *listener = self.swarm.listen_on(relay::through(relay)).ok();
        }
    }

    /// Makes room for circuits on the connections to a peer.
    fn widen(&self, peer: PeerId) {
        for connection in self.connections.iter().filter(|it| it.peer == peer) {
            if let Path::Quic(connection) = &connection.path {
                quic::widen(connection);
            }
        }
    }
}
