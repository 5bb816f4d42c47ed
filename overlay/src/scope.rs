//! How far an address means the same thing.

use std::net::IpAddr;

use crate::Contact;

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
    pub(crate) fn of(ip: IpAddr) -> Self {
        match ip.to_canonical() {
            ip if ip.is_loopback() => Self::Machine,
            IpAddr::V4(ip) if ip.is_link_local() => Self::Link,
            IpAddr::V6(ip) if ip.is_unicast_link_local() => Self::Link,
            _ => Self::Global,
        }
    }

    /// The widest among a contact's addresses.
    pub(crate) fn of_contact(contact: &Contact) -> Self {
        let ip = |multiaddr: &[u8]| match multiaddr.split_first()? {
            (0x04, rest) => rest.first_chunk::<4>().copied().map(IpAddr::from),
            (0x29, rest) => rest.first_chunk::<16>().copied().map(IpAddr::from),
            _ => None,
        };
        let addresses = contact.addresses();
        let scopes = addresses.iter().map(|address| ip(address).map_or(Self::Global, Self::of));
        scopes.max().unwrap_or_default()
    }
}
