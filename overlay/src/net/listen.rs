//! Binding the sockets that a peer listens on.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use socket2::{Domain, Socket, Type};

use super::{
    Address, Options, StartError,
    address::{Route, TransportKind},
};

const FOUNDER_PORT: u16 = 4000;
/// How many ports are tried in search of one that is free for both UDP and TCP.
const ATTEMPTS: usize = 32;
const BACKLOG: i32 = 1024;
/// One UDP socket serves every connection, so it must hold a burst from all of them.
pub(super) const UDP_BUFFER: usize = 2 << 20;

#[derive(Default)]
pub(super) struct Sockets {
    /// Each with its address, which may be a wildcard.
    pub(super) bound: Vec<(Route, Socket)>,
    /// Where the user says that they can be reached.
    pub(super) external: Vec<Route>,
}

impl Sockets {
    pub(super) fn bind(options: &Options, lan: bool) -> Result<Self, StartError> {
        let mut sockets = Self::default();
        if options.listen.is_empty() {
            let (ip, port) = default_address(options, lan);
            // On a LAN every peer is a founder, and several may share a machine.
            let (port, preferred) = match options.preferred_port {
                None if lan => (0, Some(port)),
                preferred => (port, preferred),
            };
            sockets.add(&SocketAddr::new(ip.into(), port).into(), preferred)?;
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
        for address in &options.external {
            let failed = |cause| StartError::External { address: address.to_string(), cause };
            sockets.external.extend(external(address).map_err(failed)?);
        }
        Ok(sockets)
    }

    pub(super) fn port(&self) -> u16 {
        self.bound.first().map_or(0, |(route, _)| route.socket.port())
    }

    fn add(&mut self, address: &Address, preferred: Option<u16>) -> Result<(), StartError> {
        let failed = |cause| StartError::Listen { address: address.to_string(), cause };
        let socket = address.resolve().map_err(failed)?[0];
        let bind = |port| bind_all(address, SocketAddr::new(socket.ip(), port));
        let mut bound =
            bind(if socket.port() == 0 { preferred.unwrap_or(0) } else { socket.port() });
        for _ in 0..ATTEMPTS {
            if bound.is_err() && socket.port() == 0 {
                bound = bind(0);
            }
        }
        self.bound.extend(bound.map_err(failed)?);
        Ok(())
    }
}

/// Binds all of the address's protocols to one port, or none.
fn bind_all(address: &Address, mut local: SocketAddr) -> io::Result<Vec<(Route, Socket)>> {
    let mut bound = Vec::new();
    for kind in address.kinds() {
        let socket = bind(kind.at(local))?;
        local = socket.local_addr()?.as_socket().unwrap_or(local);
        bound.push((kind.at(local), socket));
    }
    Ok(bound)
}

fn external(address: &Address) -> io::Result<Vec<Route>> {
    let socket = address.resolve()?[0];
    if address.is_wildcard() || socket.port() == 0 {
        return Err(io::Error::other("a wildcard or port 0 is only for listening"));
    }
    if socket.ip().is_multicast() {
        return Err(io::Error::other("a multicast address cannot be dialled"));
    }
    Ok(address.kinds().map(|kind| kind.at(socket)).collect())
}

fn default_address(options: &Options, lan: bool) -> (Ipv4Addr, u16) {
    if options.bootstrap.is_empty() {
        (Ipv4Addr::UNSPECIFIED, if options.preferred_port.is_some() { 0 } else { FOUNDER_PORT })
    } else if !lan && options.bootstrap.iter().all(Address::is_loopback) {
        (Ipv4Addr::LOCALHOST, 0)
    } else {
        (Ipv4Addr::UNSPECIFIED, 0)
    }
}

pub(super) fn bind(Route { kind, socket: address }: Route) -> io::Result<Socket> {
    let tcp = kind == TransportKind::Tcp;
    let domain = Domain::for_address(address);
    let socket = Socket::new(domain, if tcp { Type::STREAM } else { Type::DGRAM }, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_nonblocking(true)?;
    if tcp {
        // On Unix a restart can then pass its closed connections. Windows would share the port.
        socket.set_reuse_address(cfg!(unix))?;
    } else if let Err(error) = socket.set_recv_buffer_size(UDP_BUFFER) {
        tracing::debug!(%error, "keeping the system's UDP buffer");
    }
    socket.bind(&address.into())?;
    if tcp {
        socket.listen(BACKLOG)?;
    }
    Ok(socket)
}
