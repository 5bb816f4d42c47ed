//! Address blocks. Keys are free, but addresses in many blocks are not.

use std::{net::IpAddr, num::NonZeroU64};

/// A /24 of public IPv4 addresses, or a /48 of IPv6 ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Block(NonZeroU64);

impl Block {
    /// Stands for all peers whose address a relay hides.
    pub(crate) const HIDDEN: Self = Self(NonZeroU64::MAX);

    /// The block of an address, unless that is local, private or a carrier's.
    pub fn of(ip: IpAddr) -> Option<Self> {
        let bits = match ip.to_canonical() {
            ip if ip.is_loopback() => 0,
            IpAddr::V4(ip) => {
                let is_carriers = ip.to_bits() >> 22 == (100 << 2 | 1);
                let public = !(ip.is_private() || ip.is_link_local() || is_carriers);
                u64::from(public) * (1 << 48 | u64::from(ip.to_bits() >> 8))
            }
            IpAddr::V6(ip) if ip.is_unique_local() || ip.is_unicast_link_local() => 0,
            IpAddr::V6(ip) => (ip.to_bits() >> 80) as u64,
        };
        NonZeroU64::new(bits).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_public_addresses_share_a_block_and_private_ones_have_none() {
        let of = |text: &str| Block::of(text.parse().unwrap());
        for [one, near, far] in [
            ["203.0.113.1", "::ffff:203.0.113.254", "203.0.112.1"],
            ["2001:db8:1::1", "2001:db8:1:ff00::2", "2001:db8:2::1"],
        ] {
            assert!(of(one).is_some() && of(one) == of(near) && of(one) != of(far));
        }
        let private = ["127.0.0.1", "::1", "10.1.2.3", "192.168.0.2", "100.127.0.1", "fd00::1"];
        assert_eq!(private.map(of), [None; 6]);
    }
}
