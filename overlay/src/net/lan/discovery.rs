//! Finding the peers of a LAN by mDNS.

use std::{
    io,
    net::SocketAddr,
    task::{Context, Poll},
    time::Duration,
};

use libp2p::{
    Multiaddr, PeerId,
    core::transport::ListenerId,
    mdns::{Config, Event, tokio::Behaviour},
    swarm::{ExpiredListenAddr, FromSwarm, NetworkBehaviour, NewListenAddr, ToSwarm},
};

use crate::{driver::Scope, net::address::Route};

/// Any peer's query puts off those of the others, so the whole LAN asks about this often.
const QUERY_INTERVAL: Duration = Duration::from_secs(5);
/// A peer that has not answered for this long is news again when it does.
const MEMORY: Duration = Duration::from_secs(12);

/// It has no use for connections, so it runs outside the swarm.
pub(in crate::net) struct Discovery {
    mdns: Behaviour,
    listener_id: ListenerId,
    announced: Vec<Multiaddr>,
}

impl Discovery {
    pub(in crate::net) fn new(me: PeerId) -> io::Result<Self> {
        let config = Config { ttl: MEMORY, query_interval: QUERY_INTERVAL, enable_ipv6: false };
        let mdns = Behaviour::new(config, me)?;
        Ok(Self { mdns, listener_id: ListenerId::next(), announced: Vec::new() })
    }

    /// Answers with these routes from now on.
    pub(in crate::net) fn announce(&mut self, routes: &[Route]) {
        let (mdns, listener_id) = (&mut self.mdns, self.listener_id);
        for addr in &self.announced {
            let expired = ExpiredListenAddr { listener_id, addr };
            mdns.on_swarm_event(FromSwarm::ExpiredListenAddr(expired));
        }
        self.announced = routes.iter().map(|route| route.multiaddr()).collect();
        for addr in &self.announced {
            mdns.on_swarm_event(FromSwarm::NewListenAddr(NewListenAddr { listener_id, addr }));
        }
    }

    /// Adds where peers have turned up.
    pub(in crate::net) fn poll(&mut self, cx: &mut Context<'_>, found: &mut Vec<SocketAddr>) {
        while let Poll::Ready(action) = self.mdns.poll(cx) {
            if let ToSwarm::GenerateEvent(Event::Discovered(peers)) = action {
                let routes = peers.iter().filter_map(|(_, it)| Route::from_multiaddr(it));
                let routes = routes.filter(|route| route.scope() != Scope::Machine);
                found.extend(routes.map(|route| route.socket));
            }
        }
        found.dedup();
    }
}

impl Drop for Discovery {
    /// The tasks that answer queries may outlive it for a while.
    fn drop(&mut self) {
        self.announce(&[]);
    }
}
