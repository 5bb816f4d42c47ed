//! How far an address means the same thing.

use std::net::IpAddr;

/// Where an address leads to one and the same machine, or how near a peer is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Loopback.
    Machine,
    /// Link-local.
    Link,
    /// Any other, private networks included.
    #[default]
    Global,
}

impl Scope {
    /// The scope of an IP address.
    pub fn of(ip: IpAddr) -> Self {
        match ip.to_canonical() {
            ip if ip.is_loopback() => Self::Machine,
            IpAddr::V4(ip) if ip.is_link_local() => Self::Link,
            IpAddr::V6(ip) if ip.is_unicast_link_local() => Self::Link,
            _ => Self::Global,
        }
    }

    /// The scope of a binary multiaddr. An address of any other form is global.
    pub(super) fn of_address(address: &[u8]) -> Self {
        let ip = match address {
            [0x04, rest @ ..] => rest.first_chunk::<4>().copied().map(IpAddr::from),
            [0x29, rest @ ..] => rest.first_chunk::<16>().copied().map(IpAddr::from),
            _ => None,
        };
        ip.map_or(Self::Global, Self::of)
    }
}
