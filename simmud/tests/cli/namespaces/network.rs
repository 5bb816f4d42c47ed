//! Switches, hosts and home routers. None of them has a way to the real network.

use std::{cell::Cell, ops::Deref};

use super::machine::Machine;

/// Lets in only answers. Without this on a router, an early packet of a hole punch would leave an
/// entry in its connection table that takes the very port that the punch needs.
const FIREWALL: &str = "table inet firewall {
    chain input {
        type filter hook input priority 0; policy drop;
        iif lo accept
        ct state established,related accept
        icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept
    }
}";

/// One network segment. Its hosts are numbered from 2, and 1 is their gateway.
pub(super) struct Switch {
    pub(super) machine: Machine,
    prefix: &'static str,
    hosts: Cell<u8>,
}

/// A machine whose `eth0` is plugged into a switch.
pub(super) struct Host {
    machine: Machine,
    pub(super) ip: String,
    number: u8,
}

/// How a router chooses the outer port.
#[derive(Clone, Copy)]
pub(super) enum Nat {
    /// It keeps the inner one, so holes can be punched.
    Preserving,
    /// It draws one for each destination, so they cannot.
    Random,
}

/// A LAN behind a router, whose `eth0` is the uplink.
pub(super) struct Home {
    pub(super) router: Host,
    pub(super) lan: Switch,
}

impl Switch {
    /// Its gateway swallows what is sent to private addresses, as the real one does.
    pub(super) fn internet() -> Self {
        Self::with_gateway("198.51.100")
    }

    /// miniupnpd maps no port from an address that is reserved for documentation.
    pub(super) fn internet_that_routers_believe() -> Self {
        Self::with_gateway("11.0.0")
    }

    fn with_gateway(prefix: &'static str) -> Self {
        let internet = Self::new(prefix);
        internet.machine.ip(&format!("address add {prefix}.1/24 dev switch"));
        internet
    }

    /// All LANs use the same addresses, as real ones do.
    pub(super) fn lan() -> Self {
        Self::new("192.168.1")
    }

    fn new(prefix: &'static str) -> Self {
        let machine = Machine::new();
        machine.ip("link add name switch up type bridge mcast_snooping 0");
        Self { machine, prefix, hosts: Cell::new(1) }
    }

    /// A host without a gateway.
    pub(super) fn isolated_host(&self) -> Host {
        self.hosts.update(|hosts| hosts + 1);
        let (machine, number) = (Machine::new(), self.hosts.get());
        let ip = self.plug(&machine, "eth0", number);
        Host { machine, ip, number }
    }

    pub(super) fn host(&self) -> Host {
        let host = self.isolated_host();
        host.ip(&format!("route add default via {}.1", self.prefix));
        host
    }

    pub(super) fn home(&self, nat: Nat) -> Home {
        let (router, lan) = (self.host(), Self::lan());
        lan.plug(&router, "lan", 1);
        router.forward_packets();
        router.raise_firewall();
        let flags = match nat {
            Nat::Preserving => "",
            Nat::Random => "fully-random",
        };
        router.nft(&format!(
            "table ip router {{
                chain incoming {{ type nat hook prerouting priority dstnat; }}
                chain passing {{ type filter hook forward priority 0; }}
                chain outgoing {{
                    type nat hook postrouting priority srcnat;
                    oifname eth0 masquerade {flags}
                }}
            }}"
        ));
        Home { router, lan }
    }

    /// Takes a host's address away, and gives it another.
    pub(super) fn renumber(&self, host: &mut Host) {
        let (old, new) = (&host.ip, format!("{}.{}", self.prefix, host.number + 100));
        host.ip(&format!(
            "address del {old}/24 dev eth0
             address add {new}/24 dev eth0
             route replace default via {}.1",
            self.prefix
        ));
        host.ip = new;
    }

    fn plug(&self, machine: &Machine, device: &str, number: u8) -> String {
        let (ip, pid) = (format!("{}.{number}", self.prefix), machine.pid());
        self.machine.ip(&format!(
            "link add name port{number} type veth peer name {device} netns {pid}
             link set port{number} master switch up"
        ));
        machine.ip(&format!("address add {ip}/24 dev {device}\nlink set {device} up"));
        ip
    }
}

impl Host {
    /// The option that joins through a founder on this host.
    pub(super) fn bootstrap(&self) -> String {
        format!("--bootstrap {}:4000", self.ip)
    }

    /// Returns the new address.
    pub(super) fn add_ipv6(&self) -> String {
        let ip = format!("2001:db8::{}", self.number);
        self.ip(&format!("address add {ip}/64 dev eth0 nodad"));
        ip
    }

    pub(super) fn raise_firewall(&self) {
        self.nft(FIREWALL);
    }

    pub(super) fn lower_firewall(&self) {
        self.nft("delete table inet firewall");
    }
}

impl Deref for Host {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

impl Home {
    pub(super) fn drop_udp(&self) {
        self.router.nft("add rule ip router passing meta l4proto udp drop");
    }
}
