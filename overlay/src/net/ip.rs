//! What an IP address is good for.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

/// Whether the Internet has no route to it.
pub(super) fn is_private(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => {
            let carrier_grade = matches!(ip.octets(), [100, 64..128, ..]);
            ip.is_private() || ip.is_loopback() || ip.is_link_local() || carrier_grade
        }
        IpAddr::V6(ip) => ip.is_unique_local() || ip.is_loopback() || ip.is_unicast_link_local(),
    }
}

/// The address of this machine that a packet to `remote` would leave from. To find it sends nothing.
pub(super) fn source_towards(remote: IpAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if remote.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((remote, 9)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// The addresses of the default routes.
pub(super) fn primary() -> Vec<IpAddr> {
    // They are reserved for documentation, so no other route leads there.
    let nowhere: [IpAddr; 2] =
        [Ipv4Addr::new(203, 0, 113, 1).into(), Ipv6Addr::new(0x3fff, 0, 0, 0, 0, 0, 0, 1).into()];
    nowhere.into_iter().filter_map(source_towards).collect()
}
