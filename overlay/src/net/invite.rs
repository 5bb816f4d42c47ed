//! Choosing the addresses of an invitation.

use std::net::SocketAddr;

use indexmap::IndexSet;

use super::{
    address::{Route, TransportKind},
    invitation::MAX_PEERS,
    ip::is_private,
};
use crate::{Contact, Overlay};

/// The most members that are named beside this peer.
const OTHERS: usize = 3;

/// This peer's own best addresses unless it is a guest, and then those of some members that it is in
/// touch with, so that the invitation outlasts its author.
pub(super) fn entrances(overlay: &Overlay, mapped: &[Route]) -> Vec<SocketAddr> {
    let mut sockets = IndexSet::new();
    if !overlay.contact().is_guest() {
        let own = Vec::from_iter(mapped.iter().copied().chain(routes(overlay.contact())));
        // Few routers let a friend in the same home reach their outer address.
        sockets.extend(public(&own).chain(private(&own)));
    }
    let is_near = |it: &&Contact| {
        overlay.leaf_set().contains(&it.id()) || overlay.hosts().any(|host| host == it.id())
    };
    let mut others = Vec::from_iter(overlay.known_peers().iter().filter(is_near).map(routes));
    others.sort_by_key(|routes| public(routes).next().is_none());
    for routes in others.iter().take(OTHERS) {
        sockets.extend(public(routes).next().or_else(|| private(routes)));
    }
    sockets.into_iter().take(MAX_PEERS).collect()
}

fn routes(contact: &Contact) -> Vec<Route> {
    contact.addresses().iter().filter_map(Route::decode).collect()
}

/// The first for each IP version and transport, which mostly share a port.
fn public(routes: &[Route]) -> impl Iterator<Item = SocketAddr> {
    let first = |ipv4, kind| {
        let fits = |it: &&Route| (it.socket.is_ipv4(), it.kind) == (ipv4, kind);
        routes.iter().filter(fits).map(|it| it.socket).find(|it| !is_private(it.ip()))
    };
    [true, false]
        .into_iter()
        .flat_map(move |ipv4| TransportKind::ALL.map(|it| first(ipv4, it)))
        .flatten()
}

/// The first on a LAN, or loopback for a peer that has nothing else.
fn private(routes: &[Route]) -> Option<SocketAddr> {
    let first = routes.first()?.socket;
    let mut sockets = routes.iter().map(|it| it.socket);
    let on_lan = sockets.find(|it| is_private(it.ip()) && !it.ip().is_loopback());
    on_lan.or(first.ip().is_loopback().then_some(first))
}
