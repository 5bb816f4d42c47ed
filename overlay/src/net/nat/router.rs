//! Asking the router to forward this peer's ports, by UPnP.

use std::{
    net::{IpAddr, Ipv4Addr, UdpSocket},
    task::{Context, Poll},
};

use libp2p::{
    core::transport::ListenerId,
    swarm::{FromSwarm, NetworkBehaviour, NewListenAddr, ToSwarm},
    upnp::{Event, tokio::Behaviour},
};

use crate::net::address::Route;

/// Where UPnP's search goes.
const SEARCH: (Ipv4Addr, u16) = (Ipv4Addr::new(239, 255, 255, 250), 1900);

/// It has no use for connections, so it runs outside the swarm.
pub(in crate::net) struct Router(Behaviour);

impl Router {
    /// Looks for the router, and asks it for those of the routes that face it.
    pub(in crate::net) fn ask(routes: &[Route]) -> Self {
        let (mut upnp, listener_id, facing) = (Behaviour::default(), ListenerId::next(), facing());
        for route in routes.iter().filter(|route| facing.is_none_or(|ip| ip == route.socket.ip())) {
            let addr = &route.multiaddr();
            upnp.on_swarm_event(FromSwarm::NewListenAddr(NewListenAddr { listener_id, addr }));
        }
        Self(upnp)
    }

    /// Brings the list of forwarded addresses up to date. Returns whether it has changed.
    pub(in crate::net) fn poll(&mut self, cx: &mut Context<'_>, mapped: &mut Vec<Route>) -> bool {
        let before = mapped.clone();
        while let Poll::Ready(action) = self.0.poll(cx) {
            match action {
                ToSwarm::ExternalAddrConfirmed(address) => {
                    tracing::info!(%address, "the router forwards a port");
                    mapped.extend(Route::from_multiaddr(&address));
                    mapped.sort_by_key(|route| route.kind);
                }
                ToSwarm::ExternalAddrExpired(address) => {
                    mapped.retain(|route| route.multiaddr() != address);
                }
                ToSwarm::GenerateEvent(Event::GatewayNotFound) => {
                    tracing::warn!("no router answers UPnP");
                }
                ToSwarm::GenerateEvent(Event::NonRoutableGateway) => {
                    tracing::warn!("UPnP cannot help, since the router has no public address");
                }
                _ => {}
            }
        }
        *mapped != before
    }
}

/// The address that the search leaves from. To find it sends nothing.
fn facing() -> Option<IpAddr> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    socket.connect(SEARCH).ok()?;
    Some(socket.local_addr().ok()?.ip())
}
