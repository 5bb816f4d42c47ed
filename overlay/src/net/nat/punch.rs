//! Making a relayed connection direct, by DCUtR.
//!
//! Each relayed connection gets a DCUtR behaviour of its own. One for all would never forget an
//! address that this peer has had, nor an attempt that it has made.

use std::{
    collections::VecDeque,
    io,
    task::{Context, Poll, Waker},
};

use futures::{
    FutureExt,
    channel::oneshot,
    future::{self, Either::Left},
};
use libp2p::{
    Multiaddr, PeerId,
    core::{Endpoint, transport::PortUse},
    dcutr,
    swarm::{
        ConnectionDenied, ConnectionId, FromSwarm, NetworkBehaviour, NewExternalAddrCandidate,
        THandler, THandlerInEvent, THandlerOutEvent, ToSwarm, derive_prelude::Either, dummy,
    },
};

use super::relay;
use crate::{
    Map,
    driver::Scope,
    net::{address::Route, dial::Dialler},
};

/// The most addresses that are offered, and the most that are tried.
const MAX_CANDIDATES: usize = 12;
/// The most dials for one relayed connection. DCUtR makes three, unless the other side keeps asking.
const MAX_DIALS: usize = 3;

struct Punch {
    peer: PeerId,
    dcutr: dcutr::Behaviour,
    /// The dials so far. To drop the sender ends the dial.
    dials: Vec<(ConnectionId, Option<oneshot::Sender<()>>)>,
}

pub(in crate::net) struct Punches {
    dialler: Dialler,
    /// Where the other side should aim, the likeliest first.
    pub(in crate::net) candidates: Vec<Route>,
    punches: Map<ConnectionId, Punch>,
    actions: VecDeque<ToSwarm<dcutr::Event, THandlerInEvent<Self>>>,
}

impl Punches {
    pub(in crate::net) fn new(dialler: Dialler) -> Self {
        Self { dialler, candidates: Vec::new(), punches: Map::default(), actions: VecDeque::new() }
    }

    /// Stops trying for a peer, now that there is a direct connection to it.
    pub(in crate::net) fn settle(&mut self, peer: PeerId) {
        self.punches.retain(|_, punch| punch.peer != peer);
    }

    fn begin(&mut self, id: ConnectionId, peer: PeerId) -> &mut dcutr::Behaviour {
        let mut dcutr = dcutr::Behaviour::new(self.dialler.me);
        // It offers the latest first.
        for route in self.candidates.iter().take(MAX_CANDIDATES).rev() {
            let candidate = NewExternalAddrCandidate { addr: &route.multiaddr() };
            dcutr.on_swarm_event(FromSwarm::NewExternalAddrCandidate(candidate));
        }
        &mut self.punches.entry(id).or_insert(Punch { peer, dcutr, dials: Vec::new() }).dcutr
    }

    /// Takes what a punch wants done. It wants something only right after it has been told news.
    fn collect(&mut self, id: ConnectionId) {
        let Some(Punch { dcutr, dials, .. }) = self.punches.get_mut(&id) else { return };
        while let Poll::Ready(action) = dcutr.poll(&mut Context::from_waker(Waker::noop())) {
            if let ToSwarm::Dial { opts } = &action {
                if dials.len() == MAX_DIALS {
                    continue;
                }
                dials.push((opts.connection_id(), None));
            }
            self.actions.push_back(action);
        }
    }

    /// The relayed connection that a dial is for, and the dial's place there.
    fn find(&self, dial: ConnectionId) -> Option<(ConnectionId, usize)> {
        let place = |punch: &Punch| punch.dials.iter().position(|(id, _)| *id == dial);
        self.punches.iter().find_map(|(id, punch)| Some((*id, place(punch)?)))
    }
}

/// Where to aim, of what the other side names. Nothing shows that a relayed peer is near.
fn aims(addresses: &[Multiaddr]) -> Vec<Route> {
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
        let Some((relayed, place)) = self.find(id) else { return Ok(Vec::new()) };
        let routes = aims(addresses);
        let (punch, (hold, ended)) = (&mut self.punches[&relayed], oneshot::channel());
        punch.dials[place].1 = Some(hold);
        let dial = self.dialler.clone().punch(punch.peer, routes, role).boxed();
        let dial = future::select(dial, ended).map(|first| match first {
            Left((dialled, _)) => dialled.map_err(io::Error::other),
            _ => Err(io::Error::other("it is no longer needed")),
        });
        self.dialler.transports.hand_in(dial.boxed());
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
                let Some((relayed, _)) = self.find(failure.connection_id) else { return };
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
        let aims: Vec<_> = aims(&named).iter().map(|route| route.socket.to_string()).collect();
        assert_eq!(aims, ["192.0.2.2:9"]);
    }
}
