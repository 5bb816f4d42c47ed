//! The swarm, put together.

use std::{io, net::TcpListener, num::NonZeroU64, sync::Arc};

use libp2p::{
    Swarm, Transport,
    core::upgrade::Version,
    relay::{Behaviour as Server, client},
    swarm::{self, ConnectionId, NetworkBehaviour},
};

use super::openings::Openings;
use crate::net::{
    Identity,
    dial::Dialler,
    meter::Meter,
    nat::{
        gate::Gate,
        pacing::{Budget, MAX_STREAMS},
        punch::Punches,
        relay::{self, Circuits},
    },
    quic::Quic,
    tasks::Spawner,
    tcp::Tcp,
    transport::{Transports, secure},
};

/// The most streams on a relayed connection, which carries no circuits itself.
const RELAYED_STREAMS: usize = 16;

#[derive(NetworkBehaviour)]
pub(super) struct Stack {
    /// It hands in its dials, so it must hear of them before `openings` asks for their paths.
    pub(super) punches: Punches,
    pub(super) openings: Openings,
    server: Gate<Server>,
    client: Gate<client::Behaviour>,
}

impl Stack {
    pub(super) fn swarm(
        identity: &Identity,
        (quic, tcp): (Quic, Vec<TcpListener>),
        relay_budget: Option<NonZeroU64>,
        spawner: Spawner,
        meter: Arc<Meter>,
    ) -> io::Result<(Swarm<Self>, Dialler)> {
        let (me, budget) = (identity.peer_id(), Budget::new(relay_budget.unwrap_or(relay::BUDGET)));
        let (circuits, client) = client::new(me);
        let circuits = secure(Circuits::new(circuits), identity, RELAYED_STREAMS)?;
        // Yamux counts the streams of both sides together.
        let tcp = secure(Tcp::new(tcp, meter)?, identity, 2 * MAX_STREAMS)?;
        let transports = Transports::new(me, quic, tcp, circuits, budget.clone());
        let dialler = Dialler { transports: transports.clone(), me };
        let stack = Self {
            punches: Punches::new(dialler.clone()),
            openings: Openings::new(transports.clone()),
            server: Gate::new(relay::server(me), budget.clone()),
            client: Gate::new(client, budget),
        };
        let config = swarm::Config::with_executor(spawner)
            // The greeting travels with the request for the protocol, a round trip sooner.
            .with_substream_upgrade_protocol_override(Version::V1Lazy)
            // A stream that had to wait would be buffered unread.
            .with_max_negotiating_inbound_streams(2 * MAX_STREAMS);
        Ok((Swarm::new(transports.boxed(), stack, me, config), dialler))
    }

    /// Lets the peer on a direct connection use this one's relay, and be its relay.
    pub(super) fn admit(&mut self, id: ConnectionId, peer: libp2p::PeerId) {
        self.server.admit(id, relay::blank(peer));
        self.client.admit(id, relay::blank(peer));
    }

    pub(super) fn dismiss(&mut self, id: ConnectionId) {
        self.server.dismiss(id);
        self.client.dismiss(id);
    }
}
