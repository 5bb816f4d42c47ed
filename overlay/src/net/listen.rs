//! Binding the sockets, and telling others where they are.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket},
};

use socket2::{Domain, Socket, Type};

use super::{
    Address, Options, StartError,
    address::{Carrier, Route},
};

const FOUNDER_PORT: u16 = 4000;
/// How many ports are tried in search of one that is free for both UDP and TCP.
const ATTEMPTS: usize = 32;
const BACKLOG: i32 = 1024;
/// One UDP socket serves every connection, so it must hold a burst from all of them.
const UDP_BUFFER: usize = 2 << 20;

/// The sockets that a peer listens on.
#[derive(Default)]
pub(super) struct Sockets {
    pub(super) udp: Vec<UdpSocket>,
    pub(super) tcp: Vec<TcpListener>,
    /// Where they are bound, wildcards included.
    pub(super) routes: Vec<Route>,
}

impl Sockets {
    pub(super) fn bind(options: &Options) -> Result<Self, StartError> {
        let mut sockets = Self::default();
        if options.listen.is_empty() {
            let (ip, port) = default_address(options);
            sockets.add(&SocketAddr::new(ip.into(), port).into(), options.preferred_port)?;
            if ip.is_unspecified() {
                let socket = SocketAddr::new(Ipv6Addr::UNSPECIFIED.into(), sockets.port());
                if let Err(error) = sockets.add(&socket.into(), None) {
                    tracing::debug!(%error, "going without IPv6");
                }
            }
        }
        for (index, address) in options.listen.iter().enumerate() {
            if !options.listen[..index].contains(address) {
                sockets.add(address, options.preferred_port)?;
            }
        }
        Ok(sockets)
    }

    pub(super) fn port(&self) -> u16 {
        self.routes.first().map_or(0, |route| route.socket.port())
    }

    fn add(&mut self, address: &Address, preferred: Option<u16>) -> Result<(), StartError> {
        let failed = |cause| StartError::Listen { address: address.to_string(), cause };
        let socket = address.resolve().map_err(failed)?[0];
        let bind = |port| Self::bind_port(address, SocketAddr::new(socket.ip(), port));
        let chosen = socket.port() != 0;
        let mut bound = bind(if chosen { socket.port() } else { preferred.unwrap_or(0) });
        for _ in 0..ATTEMPTS {
            if bound.is_err() && !chosen {
                bound = bind(0);
            }
        }
        let bound = bound.map_err(failed)?;
        self.udp.extend(bound.udp);
        self.tcp.extend(bound.tcp);
        self.routes.extend(bound.routes);
        Ok(())
    }

    /// Binds all of the address's protocols to one port, or none.
    fn bind_port(address: &Address, mut socket: SocketAddr) -> io::Result<Self> {
        let mut bound = Self::default();
        for carrier in address.carriers() {
            socket = match carrier {
                Carrier::Quic => bound.udp.push_mut(bind_udp(socket)?).local_addr()?,
                Carrier::Tcp => bound.tcp.push_mut(bind_tcp(socket)?).local_addr()?,
            };
            bound.routes.push(carrier.at(socket));
        }
        Ok(bound)
    }
}

fn default_address(options: &Options) -> (Ipv4Addr, u16) {
    if options.bootstrap.is_empty() {
        (Ipv4Addr::UNSPECIFIED, if options.preferred_port.is_some() { 0 } else { FOUNDER_PORT })
    } else if options.bootstrap.iter().all(Address::is_loopback) {
        (Ipv4Addr::LOCALHOST, 0)
    } else {
        (Ipv4Addr::UNSPECIFIED, 0)
    }
}

pub(super) fn bind_udp(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = open(address, Type::DGRAM)?;
    if let Err(error) = socket.set_recv_buffer_size(UDP_BUFFER) {
        tracing::debug!(%error, "keeping the system's UDP buffer");
    }
    socket.bind(&address.into())?;
    Ok(socket.into())
}

fn bind_tcp(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = open(address, Type::STREAM)?;
    // On Unix this only lets a restart pass its closed connections. On Windows it shares the port.
    socket.set_reuse_address(cfg!(unix))?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

fn open(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// This machine's addresses, without those that mean nothing beyond their link.
pub(super) fn interfaces() -> Vec<IpAddr> {
    let all = if_addrs::get_if_addrs().unwrap_or_else(|error| {
        tracing::warn!(%error, "cannot list the network interfaces");
        Vec::new()
    });
    let usable = all.iter().filter(|one| one.is_oper_up() && !one.is_link_local());
    let mut ips: Vec<_> = usable.map(if_addrs::Interface::ip).collect();
    if !ips.contains(&Ipv4Addr::LOCALHOST.into()) {
        ips.push(Ipv4Addr::LOCALHOST.into());
    }
    ips
}

/// Where others can reach these sockets, the most widely useful first.
pub(super) fn advertised(bound: &[Route], interfaces: &[IpAddr]) -> Vec<Route> {
    let mut routes = Vec::new();
    for &Route { carrier, socket } in bound {
        if socket.ip().is_unspecified() {
            let ips = interfaces.iter().filter(|ip| ip.is_ipv4() == socket.is_ipv4());
            routes.extend(ips.map(|&ip| carrier.at(SocketAddr::new(ip, socket.port()))));
        } else {
            routes.push(carrier.at(socket));
        }
    }
    routes.sort_by_key(|route| {
        let ip = route.socket.ip();
        (ip.is_loopback(), ip.is_ipv6(), interfaces.iter().position(|&other| other == ip))
    });
    routes
}
