//! Making a relayed connection direct, by DCUtR.
//!
//! Each relayed connection gets a DCUtR behaviour of its own. One for all would never forget an
//! address that this peer has had, nor an attempt that it has made.

use std::{
    collections::VecDeque,
    io,
    task::{Context, Poll, Waker},
};

use futures::FutureExt;
use indexmap::IndexSet;
use libp2p::{
    Multiaddr, PeerId,
    core::{Endpoint, transport::PortUse},
    dcutr,
    swarm::{
        ConnectionDenied, ConnectionId, FromSwarm, NetworkBehaviour, NewExternalAddrCandidate,
        THandler, THandlerInEvent, THandlerOutEvent, ToSwarm, derive_prelude::Either, dummy,
    },
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::relay;
use crate::{
    Map,
    driver::Scope,
    net::{address::Route, dial::Dialler},
};

/// The most addresses that are offered, and the most that are tried.
const MAX_CANDIDATES: usize = 12;
/// The most dials for one relayed connection. DCUtR makes three, or more if the other side asks.
const MAX_DIALS: usize = 3;

struct Punch {
    peer: PeerId,
    dcutr: dcutr::Behaviour,
    dials: Vec<ConnectionId>,
    /// Dropping them cancels the dials.
    guards: Vec<DropGuard>,
}

pub(in crate::net) struct Punches {
    dialler: Dialler,
    /// The addresses that the other side should dial, the likeliest first.
    pub(in crate::net) candidates: IndexSet<Route>,
    punches: Map<ConnectionId, Punch>,
    actions: VecDeque<ToSwarm<dcutr::Event, THandlerInEvent<Self>>>,
}

impl Punches {
    pub(in crate::net) fn new(dialler: Dialler) -> Self {
        let (candidates, punches, actions) = Default::default();
        Self { dialler, candidates, punches, actions }
    }

    /// Stops trying for a peer, now that there is a direct connection to it.
    pub(in crate::net) fn cancel(&mut self, peer: PeerId) {
        self.punches.retain(|_, punch| punch.peer != peer);
    }

    fn begin(&mut self, id: ConnectionId, peer: PeerId) -> &mut dcutr::Behaviour {
        let mut dcutr = dcutr::Behaviour::new(self.dialler.me);
        // It offers the latest first.
        for route in self.candidates.iter().take(MAX_CANDIDATES).rev() {
            let candidate = NewExternalAddrCandidate { addr: &route.multiaddr() };
            dcutr.on_swarm_event(FromSwarm::NewExternalAddrCandidate(candidate));
        }
        let punch = Punch { peer, dcutr, dials: Vec::new(), guards: Vec::new() };
        &mut self.punches.entry(id).or_insert(punch).dcutr
    }

    /// Takes what a punch wants done. It wants something only right after it has been told news.
    fn collect(&mut self, id: ConnectionId) {
        let Some(Punch { dcutr, dials, .. }) = self.punches.get_mut(&id) else { return };
        while let Poll::Ready(action) = dcutr.poll(&mut Context::from_waker(Waker::noop())) {
            if let ToSwarm::Dial { opts } = &action {
                if dials.len() == MAX_DIALS {
                    continue;
                }
                dials.push(opts.connection_id());
            }
            self.actions.push_back(action);
        }
    }

    /// The relayed connection that a dial is for.
    fn find(&self, dial: ConnectionId) -> Option<ConnectionId> {
        self.punches.iter().find(|(_, punch)| punch.dials.contains(&dial)).map(|(&id, _)| id)
    }
}

/// Those of the other side's addresses that may be dialled. Nothing shows that it is near.
fn targets(addresses: &[Multiaddr]) -> Vec<Route> {
    let routes = addresses.iter().filter_map(Route::from_multiaddr);
    routes.filter(|route| route.scope() == Scope::Global).take(MAX_CANDIDATES).collect()
}

impl NetworkBehaviour for Punches {
    type ConnectionHandler = THandler<dcutr::Behaviour>;
    type ToSwarm = dcutr::Event;

    fn handle_established_inbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        local: &Multiaddr,
        remote: &Multiaddr,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        if relay::named_in(local).is_none() {
            return Ok(Either::Right(dummy::ConnectionHandler));
        }
        self.begin(id, peer).handle_established_inbound_connection(id, peer, local, remote)
    }

    /// Serves a dial that DCUtR has asked the swarm for.
    fn handle_pending_outbound_connection(
        &mut self,
        id: ConnectionId,
        _: Option<PeerId>,
        addresses: &[Multiaddr],
        role: Endpoint,
    ) -> Result<Vec<Multiaddr>, ConnectionDenied> {
        let Some(relayed) = self.find(id) else { return Ok(Vec::new()) };
        let (punch, token) = (&mut self.punches[&relayed], CancellationToken::new());
        punch.guards.push(token.clone().drop_guard());
        let dial = self.dialler.clone().punch(punch.peer, targets(addresses), role);
        let dial = token.run_until_cancelled_owned(dial).map(|dialled| match dialled {
            Some(dialled) => dialled.map_err(io::Error::other),
            None => Err(io::Error::other("it is no longer needed")),
        });
        self.dialler.transports.set_next_dial(dial.boxed());
        Ok(Vec::new())
    }

    fn handle_established_outbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        address: &Multiaddr,
        role: Endpoint,
        port: PortUse,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        if relay::named_in(address).is_none() {
            return Ok(Either::Right(dummy::ConnectionHandler));
        }
        self.begin(id, peer).handle_established_outbound_connection(id, peer, address, role, port)
    }

    fn on_swarm_event(&mut self, event: FromSwarm<'_>) {
        match event {
            FromSwarm::ConnectionClosed(closed) => {
                self.punches.swap_remove(&closed.connection_id);
            }
            FromSwarm::DialFailure(failure) => {
                let Some(relayed) = self.find(failure.connection_id) else { return };
                self.punches[&relayed].dcutr.on_swarm_event(event);
                self.collect(relayed);
            }
            _ => {}
        }
    }

    fn on_connection_handler_event(
        &mut self,
        peer: PeerId,
        id: ConnectionId,
        event: THandlerOutEvent<Self>,
    ) {
        if let Some(punch) = self.punches.get_mut(&id) {
            punch.dcutr.on_connection_handler_event(peer, id, event);
            self.collect(id);
        }
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ToSwarm<dcutr::Event, THandlerInEvent<Self>>> {
        self.actions.pop_front().map_or(Poll::Pending, Poll::Ready)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_punch_aims_at_a_local_address() {
        let hosts = ["ip4/127.0.0.1", "ip4/169.254.7.7", "ip6/::ffff:169.254.7.7", "ip6/fe80::7"];
        let address = |host: &str| format!("/{host}/udp/9/quic-v1").parse().unwrap();
        let named: Vec<_> = hosts.into_iter().chain(["ip4/192.0.2.2"]).map(address).collect();
        let dialled: Vec<_> =
            targets(&named).iter().map(|route| route.socket.to_string()).collect();
        assert_eq!(dialled, ["192.0.2.2:9"]);
    }
}
