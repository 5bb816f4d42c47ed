//! libp2p's circuit relay, with limits that suit a game.

use std::{num::NonZeroU64, time::Duration};

use libp2p::{
    Multiaddr, PeerId,
    multiaddr::Protocol,
    relay,
    swarm::{FromSwarm, NetworkBehaviour, behaviour::ExternalAddrConfirmed},
};

use super::pacing::MAX_STREAMS;

/// The bytes a second over all circuits, unless the options name another number.
pub(in crate::net) const BUDGET: NonZeroU64 = NonZeroU64::new(8 << 20).unwrap();
/// As many as a member takes guests.
const MAX_RESERVATIONS: usize = 1024;
/// More than the 19,701 pairs of 199 guests.
const MAX_CIRCUITS: usize = 32_768;
const MAX_CIRCUITS_PER_PEER: usize = 512;
/// Reservations and circuits end with their connections. The expiry of a reservation is sent as a
/// date, so this also keeps a wrong clock from mattering.
const FOREVER: Duration = Duration::from_secs(50 * 365 * 24 * 3600);

const _: () = assert!(MAX_CIRCUITS_PER_PEER < MAX_STREAMS);

pub(in crate::net) fn server(me: PeerId) -> relay::Behaviour {
    let config = relay::Config {
        max_reservations: MAX_RESERVATIONS,
        reservation_duration: FOREVER,
        max_circuits: MAX_CIRCUITS,
        // It refuses a peer that already has more than this.
        max_circuits_per_peer: MAX_CIRCUITS_PER_PEER - 1,
        max_circuit_duration: FOREVER,
        max_circuit_bytes: 0,
        // Many players may share an address. What each asks for is charged to the budget.
        reservation_rate_limiters: Vec::new(),
        circuit_src_rate_limiters: Vec::new(),
        ..relay::Config::default()
    };
    let mut server = relay::Behaviour::new(me, config);
    // A reservation must name an address, though no peer of ours looks at it.
    let addr = &Protocol::P2p(me).into();
    server.on_swarm_event(FromSwarm::ExternalAddrConfirmed(ExternalAddrConfirmed { addr }));
    server
}

/// The address of the circuits through a relay. The connection that exists is what gets used, so
/// the host and port that libp2p asks for are left blank.
pub(in crate::net) fn through(relay: PeerId) -> Multiaddr {
    blank(relay).with(Protocol::P2pCircuit)
}

/// The address of a peer to which there is a connection.
pub(in crate::net) fn blank(peer: PeerId) -> Multiaddr {
    Multiaddr::from(Protocol::Memory(0)).with(Protocol::P2p(peer))
}

/// The relay that an address leads through, if any.
pub(in crate::net) fn named_in(address: &Multiaddr) -> Option<PeerId> {
    address.iter().zip(address.iter().skip(1)).find_map(|pair| match pair {
        (Protocol::P2p(relay), Protocol::P2pCircuit) => Some(relay),
        _ => None,
    })
}
