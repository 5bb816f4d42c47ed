//! Addresses as people write them, and the sockets that they stand for.

use std::{
    fmt, io,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    str::FromStr,
    sync::Arc,
};

use bytes::Bytes;
use libp2p::{Multiaddr, PeerId, multiaddr::Protocol};

use super::invitation::{Invitation, InvitationError};
use crate::driver::Scope;

/// The longest address, in bytes.
const MAX_ADDRESS: usize = 512;
/// The longest host name that DNS can carry.
const MAX_NAME: usize = 253;
const LONG_WORD: usize = 24;

/// Where a peer listens.
///
/// It is written as `host:port`, which means QUIC and TCP on that port, or as a multiaddr such as
/// `/ip4/192.0.2.7/udp/4000/quic-v1` or `/dns/example.org/tcp/4000`. A multiaddr may end in `/p2p/`
/// and a peer id, and then only that peer will do.
///
/// To bootstrap from, it may also be an [`Invitation`].
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Address {
    host: Host,
    port: u16,
    /// `None` is both.
    kind: Option<TransportKind>,
    peer: Option<PeerId>,
    /// The other fields then stand for its first peer.
    invitation: Option<Arc<Invitation>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Host {
    Ip(IpAddr),
    Name(String),
    Name4(String),
    Name6(String),
}

/// A transport protocol, the preferred one first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum TransportKind {
    Quic,
    Tcp,
}

/// One way to reach a peer: an IP address, a port and a transport.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Route {
    pub(super) kind: TransportKind,
    pub(super) socket: SocketAddr,
}

/// The text was not an [`Address`]. The message says how to write one.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not an address: {cause}")]
pub struct AddressError {
    text: String,
    cause: String,
}

impl Address {
    /// The port. To listen on 0 is to take any free one.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The same address with another port.
    #[must_use]
    pub fn with_port(&self, port: u16) -> Self {
        Self { port, ..self.clone() }
    }

    /// Whether only this machine can reach it.
    pub fn is_loopback(&self) -> bool {
        match &self.host {
            Host::Ip(ip) => ip.is_loopback(),
            Host::Name(name) | Host::Name4(name) | Host::Name6(name) => {
                name.trim_end_matches('.') == "localhost"
            }
        }
    }

    /// The invitation that it is, if it is one.
    pub fn invitation(&self) -> Option<&Invitation> {
        self.invitation.as_deref()
    }

    pub(super) fn peer(&self) -> Option<PeerId> {
        self.peer
    }

    pub(super) fn is_wildcard(&self) -> bool {
        matches!(self.host, Host::Ip(ip) if ip.is_unspecified())
    }

    pub(super) fn kinds(&self) -> impl Iterator<Item = TransportKind> + use<> {
        let only = self.kind;
        TransportKind::ALL.into_iter().filter(move |&kind| only.is_none_or(|only| only == kind))
    }

    /// One for each of its protocols, the preferred one first.
    pub(super) fn multiaddrs(&self) -> impl Iterator<Item = Multiaddr> {
        self.kinds().map(|kind| self.multiaddr(kind))
    }

    /// The socket, if no name has to be looked up for it.
    pub(super) fn socket(&self) -> Option<SocketAddr> {
        match self.host {
            Host::Ip(ip) => Some(SocketAddr::new(ip, self.port)),
            _ => None,
        }
    }

    /// The sockets, IPv4 first. For a name, this waits for the system's resolver.
    pub(super) fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        let (name, wanted): (_, fn(&SocketAddr) -> bool) = match &self.host {
            Host::Ip(_) => return Ok(self.socket().into_iter().collect()),
            Host::Name(name) => (name, |_| true),
            Host::Name4(name) => (name, SocketAddr::is_ipv4),
            Host::Name6(name) => (name, SocketAddr::is_ipv6),
        };
        let failed = |cause| io::Error::other(format!("cannot look up {name}: {cause}"));
        let found = (name.as_str(), self.port).to_socket_addrs();
        let mut sockets: Vec<_> =
            found.map_err(|e| failed(e.to_string()))?.filter(wanted).collect();
        sockets.sort();
        sockets.dedup();
        if sockets.is_empty() {
            return Err(failed("it has no address of that IP version".into()));
        }
        Ok(sockets)
    }

    fn multiaddr(&self, kind: TransportKind) -> Multiaddr {
        let host = match &self.host {
            Host::Ip(ip) => Protocol::from(*ip),
            Host::Name(name) => Protocol::Dns(name.into()),
            Host::Name4(name) => Protocol::Dns4(name.into()),
            Host::Name6(name) => Protocol::Dns6(name.into()),
        };
        let peer = self.peer.map(Protocol::P2p);
        peer.into_iter().fold(kind.multiaddr(host, self.port), Multiaddr::with)
    }

    fn from_host_and_port(text: &str) -> Result<Self, String> {
        if text.contains("://") {
            return Err("write host:port, without a scheme".into());
        }
        let split = text.rsplit_once(':').filter(|_| !text.ends_with(']'));
        let (host, port) = split.ok_or("it has no port; write host:port or a multiaddr")?;
        let host = if let Some(ip) = host.strip_prefix('[').and_then(|ip| ip.strip_suffix(']')) {
            let ip = ip.parse().map_err(|_| "the brackets do not hold an IPv6 address")?;
            Host::Ip(IpAddr::V6(ip).to_canonical())
        } else if host.contains(':') {
            return Err("an IPv6 address goes in brackets, as in [::1]:4000".into());
        } else if let Ok(ip) = host.parse() {
            Host::Ip(ip)
        } else {
            Host::Name(host_name(host)?)
        };
        let port = port.parse().map_err(|_| "the port must be a number from 0 to 65535")?;
        Ok(Self { host, port, kind: None, peer: None, invitation: None })
    }

    fn from_multiaddr(multiaddr: &Multiaddr) -> Result<Self, String> {
        let mut parts: Vec<_> = multiaddr.iter().collect();
        let peer = match parts.pop_if(|last| matches!(last, Protocol::P2p(_))) {
            Some(Protocol::P2p(peer)) => Some(peer),
            _ => None,
        };
        let host = match parts.first() {
            Some(&Protocol::Ip4(ip)) => Host::Ip(ip.into()),
            Some(&Protocol::Ip6(ip)) => Host::Ip(ip.to_canonical()),
            Some(Protocol::Dns(name)) => Host::Name(host_name(name)?),
            Some(Protocol::Dns4(name)) => Host::Name4(host_name(name)?),
            Some(Protocol::Dns6(name)) => Host::Name6(host_name(name)?),
            _ => return Err("a multiaddr must begin with /ip4, /ip6, /dns, /dns4 or /dns6".into()),
        };
        let (kind, port) = match parts[1..] {
            [Protocol::Udp(port), Protocol::QuicV1] => (TransportKind::Quic, port),
            [Protocol::Tcp(port)] => (TransportKind::Tcp, port),
            _ => return Err("the host must be followed by /udp/PORT/quic-v1 or /tcp/PORT".into()),
        };
        Ok(Self { host, port, kind: Some(kind), peer, invitation: None })
    }
}

fn host_name(name: &str) -> Result<String, &'static str> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    if name.is_empty() {
        Err("it has no host")
    } else if name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        Err("an IPv4 address is four numbers from 0 to 255")
    } else if name.len() > MAX_NAME || !name.bytes().all(allowed) {
        Err("a host name is up to 253 ASCII letters, digits, dots and hyphens")
    } else {
        Ok(name.to_ascii_lowercase())
    }
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let text = text.trim();
        let damage = match text.parse::<Invitation>() {
            Ok(invitation) => return Ok(invitation.into()),
            // A host may be named like its beginning.
            Err(error) => {
                (error != InvitationError::Other && long_word(text).is_some()).then_some(error)
            }
        };
        let address = if text.len() > MAX_ADDRESS {
            Err(format!("it is longer than {MAX_ADDRESS} bytes"))
        } else if text.starts_with('/') {
            let multiaddr = text.trim_end_matches('/').parse::<Multiaddr>();
            let multiaddr = multiaddr.map_err(|error| {
                format!("the multiaddr is malformed ({})", error.to_string().escape_debug())
            });
            multiaddr.and_then(|multiaddr| Self::from_multiaddr(&multiaddr))
        } else {
            Self::from_host_and_port(text)
        };
        address.map_err(|cause| {
            let cause = damage.map_or(cause, |it| it.to_string());
            AddressError {
                text: shown(text).chars().take(MAX_NAME).collect(),
                cause: shown(&cause),
            }
        })
    }
}

/// Where the first word begins that is long enough to be a part of an invitation.
fn long_word(text: &str) -> Option<usize> {
    text.as_bytes().windows(LONG_WORD).position(|word| word.iter().all(u8::is_ascii_alphanumeric))
}

/// What an error repeats of a text, which may hold a secret.
fn shown(text: &str) -> String {
    long_word(text).map_or(text.into(), |start| format!("{}...", &text[..start + LONG_WORD / 3]))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(invitation) = &self.invitation {
            return invitation.fmt(f);
        }
        match (self.kind, &self.host) {
            (Some(kind), _) => write!(f, "{}", self.multiaddr(kind)),
            (None, Host::Ip(ip)) => write!(f, "{}", SocketAddr::new(*ip, self.port)),
            (None, Host::Name(name) | Host::Name4(name) | Host::Name6(name)) => {
                write!(f, "{name}:{}", self.port)
            }
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(socket: SocketAddr) -> Self {
        let host = Host::Ip(socket.ip().to_canonical());
        Self { host, port: socket.port(), kind: None, peer: None, invitation: None }
    }
}

impl From<Invitation> for Address {
    fn from(invitation: Invitation) -> Self {
        let first = Self::from(invitation.peers[0]);
        Self { invitation: Some(Arc::new(invitation)), ..first }
    }
}

impl TransportKind {
    pub(super) const ALL: [Self; 2] = [Self::Quic, Self::Tcp];

    fn multiaddr(self, host: Protocol<'_>, port: u16) -> Multiaddr {
        let host = Multiaddr::from(host);
        match self {
            Self::Quic => host.with(Protocol::Udp(port)).with(Protocol::QuicV1),
            Self::Tcp => host.with(Protocol::Tcp(port)),
        }
    }

    pub(super) fn at(self, socket: SocketAddr) -> Route {
        Route { kind: self, socket }
    }
}

impl Route {
    /// Reads a multiaddr that names an IP address and can be dialled.
    pub(super) fn from_multiaddr(multiaddr: &Multiaddr) -> Option<Self> {
        let address = Address::from_multiaddr(multiaddr).ok()?;
        let (kind, socket) = (address.kind?, address.socket()?);
        let nobody = match socket.ip() {
            IpAddr::V4(ip) => ip.octets()[0] == 0 || ip.is_broadcast(),
            IpAddr::V6(ip) => ip.is_unspecified(),
        };
        let useless = nobody || socket.ip().is_multicast() || socket.port() == 0;
        (!useless).then_some(Self { kind, socket })
    }

    /// The same for an address of a contact.
    pub(super) fn decode(bytes: &Bytes) -> Option<Self> {
        Self::from_multiaddr(&Multiaddr::try_from(bytes.to_vec()).ok()?)
    }

    pub(super) fn scope(&self) -> Scope {
        Scope::of(self.socket.ip())
    }

    pub(super) fn multiaddr(self) -> Multiaddr {
        self.kind.multiaddr(self.socket.ip().into(), self.socket.port())
    }
}
