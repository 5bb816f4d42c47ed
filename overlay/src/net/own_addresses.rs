//! Where this peer is: by its sockets, its user, its router and the peers that dial it back.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use bytes::Bytes;
use indexmap::IndexSet;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    address::{Route, TransportKind},
    ip::{is_private, primary},
};
use crate::{Block, driver::Scope};

/// The peers of a process share one list of interfaces, which is at most this old.
const FRESH: Duration = Duration::from_millis(500);
/// How many of the latest observations are kept.
const MAX_OBSERVED: usize = 3;

/// A port for each of [`TransportKind::ALL`], or 0.
pub(super) type Ports = [u16; 2];

#[derive(Default)]
pub(super) struct OwnAddresses {
    /// Whether they may have changed since the node was told.
    pub(super) changed: bool,
    /// Where the sockets are bound, wildcards included.
    bound: Vec<Route>,
    /// What the user has stated.
    external: Vec<Route>,
    /// What the router forwards.
    mapped: Vec<Route>,
    /// Addresses that no interface has but a dial back has reached, one for each IP version.
    proven: Vec<IpAddr>,
    /// Where others have seen this peer, the latest first.
    observed: Vec<Route>,
    interfaces: Vec<IpAddr>,
    lan: bool,
}

impl OwnAddresses {
    pub(super) fn new(bound: Vec<Route>, external: Vec<Route>, lan: bool) -> Self {
        Self { changed: true, bound, external, interfaces: interfaces(lan), lan, ..Self::default() }
    }

    /// Takes the addresses of sockets that are not the driver's own.
    pub(super) fn rebind(&mut self, bound: Vec<Route>, external: Vec<Route>) {
        (self.bound, self.external, self.changed) = (bound, external, true);
    }

    pub(super) fn bound(&self) -> &[Route] {
        &self.bound
    }

    pub(super) fn set_mapped(&mut self, mapped: &[Route]) {
        if self.mapped != mapped {
            // What was learned of the old outer address goes with it.
            for gone in self.mapped.iter().map(|route| route.socket.ip()) {
                self.proven.retain(|&ip| ip != gone);
                self.observed.retain(|route| route.socket.ip() != gone);
            }
            (self.mapped, self.changed) = (mapped.into(), true);
        }
    }

    pub(super) fn listens(&self) -> bool {
        !self.bound.is_empty()
    }

    pub(super) fn interfaces(&self) -> &[IpAddr] {
        &self.interfaces
    }

    /// How near the other end of a connection is.
    pub(super) fn scope_of(&self, remote: IpAddr) -> Scope {
        let own = self.interfaces.contains(&remote.to_canonical());
        if own { Scope::Machine } else { Scope::of(remote) }
    }

    /// The block of the other end of a connection, unless this peer is in it too.
    pub(super) fn foreign_block(&self, remote: IpAddr) -> Option<Block> {
        let stated = self.stated().map(|route| route.socket.ip());
        let mut own = self.interfaces.iter().chain(&self.proven).copied().chain(stated);
        Block::of(remote).filter(|&block| own.all(|ip| Block::of(ip) != Some(block)))
    }

    /// Lists the interfaces again, and returns whether they have changed.
    pub(super) fn refresh(&mut self) -> bool {
        let old = std::mem::replace(&mut self.interfaces, interfaces(self.lan));
        // What was learned from behind an address goes with it.
        for gone in old.iter().filter(|ip| !self.interfaces.contains(ip)) {
            self.proven.retain(|ip| ip.is_ipv4() != gone.is_ipv4());
            self.observed.retain(|route| route.socket.is_ipv4() != gone.is_ipv4());
        }
        old != self.interfaces
    }

    /// Whether the user has stated addresses that a dial back cannot try, since it goes to `seen`.
    pub(super) fn is_stated_elsewhere(&self, seen: IpAddr) -> bool {
        !self.external.is_empty() && self.external.iter().all(|it| it.socket.ip() != seen)
    }

    /// Whether a peer at `remote` is on the Internet, while all that this one advertises is not.
    pub(super) fn is_hidden_from(&self, remote: IpAddr) -> bool {
        let is_public = |ip: IpAddr| ip.is_ipv4() == remote.is_ipv4() && !is_private(ip);
        is_public(remote) && !self.advertised().iter().any(|route| is_public(route.socket.ip()))
    }

    /// The ports for a peer at `remote` to dial.
    pub(super) fn ports(&self, remote: IpAddr) -> Ports {
        let stated = || self.stated().filter(|it| it.socket.is_ipv4() == remote.is_ipv4());
        TransportKind::ALL.map(|kind| {
            let route = stated().chain(self.facing(remote)).find(|it| it.kind == kind);
            route.map_or(0, |it| it.socket.port())
        })
    }

    pub(super) fn observe(&mut self, seen: Route) {
        self.observed.retain(|other| *other != seen);
        self.observed.insert(0, seen);
        self.observed.truncate(MAX_OBSERVED);
        self.changed = true;
    }

    /// Takes the result of a dial back by a peer that saw this one at `seen`.
    pub(super) fn on_dialled_back(&mut self, seen: IpAddr, reachable: bool) {
        let is_mapped = self.mapped.iter().any(|route| route.socket.ip() == seen);
        let is_known = self.interfaces.contains(&seen) || seen.is_loopback() || is_mapped;
        if is_known || !self.external.is_empty() {
            return;
        }
        self.changed = true;
        // What happens on a private network says nothing of a public address.
        let outranks = |old: &IpAddr| is_private(seen) && !is_private(*old);
        let old = self.proven.iter().position(|old| old.is_ipv4() == seen.is_ipv4());
        match old {
            Some(old) if outranks(&self.proven[old]) => {}
            Some(old) if reachable => self.proven[old] = seen,
            Some(old) => drop(self.proven.remove(old)),
            None => self.proven.extend(reachable.then_some(seen)),
        }
    }

    /// The binary multiaddrs of the contact.
    pub(super) fn encoded(&self) -> Vec<Bytes> {
        self.advertised().iter().map(|route| route.multiaddr().to_vec().into()).collect()
    }

    /// What another guest should dial to punch a hole, the likeliest first.
    pub(super) fn candidates(&self) -> IndexSet<Route> {
        // The port that a TCP connection came from is of no use, but a NAT may keep the UDP one.
        let guess = |seen: &Route| match seen.kind {
            TransportKind::Quic => Some(*seen),
            TransportKind::Tcp => {
                self.at(seen.socket.ip()).find(|it| it.kind == TransportKind::Quic)
            }
        };
        let routes = self.observed.iter().filter_map(guess).chain(self.advertised());
        routes.filter(|route| route.scope() == Scope::Global).collect()
    }

    /// The sockets at this machine's own addresses, the most widely useful first.
    pub(super) fn local(&self) -> Vec<Route> {
        let mut routes = Vec::new();
        for &Route { kind, socket } in &self.bound {
            if socket.ip().is_unspecified() {
                let ips = self.interfaces.iter().filter(|ip| ip.is_ipv4() == socket.is_ipv4());
                routes.extend(ips.map(|&ip| kind.at(SocketAddr::new(ip, socket.port()))));
            } else {
                routes.push(kind.at(socket));
            }
        }
        routes.sort_by_key(|route| {
            let ip = route.socket.ip();
            (ip.is_loopback(), self.interfaces.iter().position(|&it| it == ip))
        });
        routes
    }

    fn advertised(&self) -> IndexSet<Route> {
        let proven = self.proven.iter().flat_map(|&ip| self.at(ip));
        self.stated().copied().chain(proven).chain(self.local()).collect()
    }

    /// What the user or the router says leads here.
    fn stated(&self) -> impl Iterator<Item = &Route> {
        self.external.iter().chain(&self.mapped)
    }

    /// The sockets that a packet from `remote` could arrive at.
    fn facing(&self, remote: IpAddr) -> impl Iterator<Item = &Route> {
        let faces = move |ip: IpAddr| ip.is_ipv4() == remote.is_ipv4() && !ip.is_loopback();
        self.bound.iter().filter(move |route| faces(route.socket.ip()))
    }

    /// This peer's ports at an address that leads to them.
    fn at(&self, ip: IpAddr) -> impl Iterator<Item = Route> {
        self.facing(ip).map(move |it| it.kind.at(SocketAddr::new(ip, it.socket.port())))
    }
}

/// This machine's addresses. A contact has room for few, so those of containers and VPNs come after
/// those of the default routes and all public ones.
///
/// Those that mean nothing beyond their link count only for a LAN, which has no others if it has no
/// router, and only in IPv4, where they can be dialled without a scope.
fn interfaces(lan: bool) -> Vec<IpAddr> {
    static LATEST: Mutex<Option<(Instant, Vec<if_addrs::Interface>)>> = Mutex::new(None);
    let mut latest = LATEST.lock();
    latest.take_if(|(listed, _)| listed.elapsed() > FRESH);
    let (_, all) = latest.get_or_insert_with(|| {
        let all = if_addrs::get_if_addrs()
            .inspect_err(|error| tracing::debug!(%error, "cannot list the network interfaces"));
        let (mut all, primary) = (all.unwrap_or_default(), primary());
        all.sort_by_key(|one| {
            let (ip, is_other) = (one.ip(), !primary.contains(&one.ip()));
            (is_other && is_private(ip), is_other, ip.is_ipv6())
        });
        (Instant::now(), all)
    });
    let up = all.iter().filter(|one| one.is_oper_up());
    let usable = up.filter(|one| !one.is_link_local() || lan && one.ip().is_ipv4());
    let mut ips: Vec<_> = usable.map(if_addrs::Interface::ip).collect();
    if !ips.contains(&Ipv4Addr::LOCALHOST.into()) {
        ips.push(Ipv4Addr::LOCALHOST.into());
    }
    ips
}
