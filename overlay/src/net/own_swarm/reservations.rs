//! Listening at the relays of this peer's hosts.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use libp2p::{PeerId, Swarm, core::transport::ListenerId, swarm::NetworkBehaviour};
use tokio::time::sleep;

use crate::{Map, net::nat::relay};

/// How long after a reservation has failed it is asked for again.
const RESERVE_AGAIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Reservations {
    /// The relays that this peer listens at. There is no listener between two attempts.
    listeners: Map<PeerId, Option<ListenerId>>,
    retries: FuturesUnordered<BoxFuture<'static, PeerId>>,
}

impl Reservations {
    pub(super) fn reserve(&mut self, relay: PeerId, swarm: &mut Swarm<impl NetworkBehaviour>) {
        let listener = self.listeners.entry(relay).or_default();
        *listener = listener.or_else(|| swarm.listen_on(relay::through(relay)).ok());
    }

    pub(super) fn forget(&mut self, relay: PeerId) {
        self.listeners.swap_remove(&relay);
    }

    pub(super) fn on_ended(&mut self, ended: ListenerId) {
        for (&relay, listener) in self.listeners.iter_mut().filter(|(_, it)| **it == Some(ended)) {
            *listener = None;
            self.retries.push(sleep(RESERVE_AGAIN).map(move |()| relay).boxed());
        }
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>, swarm: &mut Swarm<impl NetworkBehaviour>) {
        while let Poll::Ready(Some(relay)) = self.retries.poll_next_unpin(cx) {
            self.listeners.contains_key(&relay).then(|| self.reserve(relay, swarm));
        }
    }
}
