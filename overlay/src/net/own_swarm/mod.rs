//! Our own swarm, on our own sockets, with a relay and hole punching.

mod openings;
mod reservations;

use std::{
    io,
    num::NonZeroU64,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{
    FutureExt, StreamExt,
    future::{self, BoxFuture},
    stream::FuturesUnordered,
};
use libp2p::{
    PeerId, Swarm, Transport,
    core::upgrade::Version,
    identity::Keypair,
    relay::{Behaviour as Server, Event as Relayed, client},
    swarm::{self, NetworkBehaviour, SwarmEvent, dial_opts::DialOpts},
};
use tracing::Instrument;

use self::{openings::Openings, reservations::Reservations};
use super::{
    dial::{self, Dialled, Dialler},
    driver::Backend,
    endpoint::{Abilities, Command, Endpoint},
    handler::Report,
    keys::node_id,
    listen::Sockets,
    nat::{
        gate::Gate,
        pacing::{Budget, MAX_STREAMS},
        punch::Punches,
        relay,
    },
    own_addresses::OwnAddresses,
    quic,
    tasks::Spawner,
    transport::{Path, Transports},
};
use crate::driver::Target;

/// The most swarm events handled in one turn.
const EVENTS: usize = 64;

#[derive(NetworkBehaviour)]
struct Stack {
    /// It hands in its dials, so it must hear of them before `openings` asks for their paths.
    punches: Punches,
    openings: Openings,
    server: Gate<Server>,
    client: Gate<client::Behaviour>,
}

pub(super) struct OwnSwarm {
    swarm: Swarm<Stack>,
    dialler: Dialler,
    dials: FuturesUnordered<BoxFuture<'static, (Target, Dialled)>>,
    reservations: Reservations,
}

impl OwnSwarm {
    pub(super) fn new(
        key: &Keypair,
        sockets: Sockets,
        lan: bool,
        relay_budget: Option<NonZeroU64>,
        spawner: Spawner,
    ) -> io::Result<(Self, Abilities)> {
        let addresses = OwnAddresses::new(sockets.routes.clone(), sockets.external.clone(), lan);
        let (me, budget) =
            (key.public().to_peer_id(), Budget::new(relay_budget.unwrap_or(relay::BUDGET)));
        let (circuits, client) = client::new(me);
        let transports = Transports::new(key, sockets, circuits, budget.clone(), spawner.clone())?;
        let dialler = Dialler { transports: transports.clone(), me };
        let stack = Stack {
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
        let (swarm, back) = (Swarm::new(transports.boxed(), stack, me, config), dialler.clone());
        let dial_back =
            move |peer, routes| back.clone().back(peer, routes).map(|it| Some(it.is_ok())).boxed();
        let abilities =
            Abilities { me, addresses, dial_back: Arc::new(dial_back), has_relay: true };
        let (dials, reservations) = Default::default();
        Ok((Self { swarm, dialler, dials, reservations }, abilities))
    }

    fn execute(&mut self, command: Command, endpoint: &Endpoint) {
        let Stack { server, client, .. } = self.swarm.behaviour_mut();
        match command {
            Command::Dial(target) => self.dial(target, endpoint),
            Command::Admit(id, peer) => {
                server.admit(id, relay::blank(peer));
                client.admit(id, relay::blank(peer));
            }
            Command::Reserve(relay) => {
                widen(endpoint, relay);
                self.reservations.reserve(relay, &mut self.swarm);
            }
            Command::Close(id, peer) => {
                server.dismiss(id);
                client.dismiss(id);
                self.swarm.close_connection(id);
                if !admitted(endpoint).any(|other| other == peer) {
                    self.reservations.forget(peer);
                }
            }
        }
    }

    fn dial(&mut self, target: Target, endpoint: &Endpoint) {
        let dialler = self.dialler.clone();
        let dial = match target.clone() {
            Target::Peer { peer, relay: Some(relay), .. } => {
                dialler.through(admitted(endpoint).find(|&it| node_id(it) == relay), peer).boxed()
            }
            Target::Peer { peer, scope, .. } => {
                let routes = dial::routes(&peer, scope, endpoint.addresses.interfaces());
                dialler.peer(peer, routes).boxed()
            }
            Target::Bootstrap(index) => {
                dialler.bootstrap(endpoint.bootstrap[index].clone()).boxed()
            }
        };
        let span = tracing::debug_span!("dial", ?target);
        self.dials.push(dial.map(|dialled| (target, dialled)).instrument(span).boxed());
    }

    fn on_dialled(&mut self, target: Target, dialled: Dialled, endpoint: &mut Endpoint) {
        let secured = match dialled {
            Ok(winner) => winner,
            Err(error) => return endpoint.on_dial_failed(target, error),
        };
        let options = DialOpts::unknown_peer_id().address(secured.path.multiaddr()).build();
        let id = options.connection_id();
        self.dialler.transports.hand_in(future::ok(secured).boxed());
        endpoint.targets.insert(id, target);
        self.swarm.dial(options).unwrap_or_else(|_| endpoint.on_closed(id));
    }

    fn on_event(&mut self, event: SwarmEvent<StackEvent>, endpoint: &mut Endpoint) {
        match event {
            SwarmEvent::Behaviour(StackEvent::Openings((id, peer, report))) => {
                let peer = self.dialler.transports.true_name(peer);
                if matches!(&report, Report::Opened(it) if !matches!(it.path, Path::Relayed(_))) {
                    self.swarm.behaviour_mut().punches.settle(peer);
                }
                endpoint.on_report(id, peer, report);
            }
            SwarmEvent::Behaviour(StackEvent::Server(
                Relayed::ReservationReqAccepted { src_peer_id, .. }
                | Relayed::CircuitReqAccepted { src_peer_id, .. },
            )) => widen(endpoint, src_peer_id),
            SwarmEvent::Behaviour(StackEvent::Server(Relayed::ReservationClosed { .. })) => {}
            SwarmEvent::Behaviour(StackEvent::Server(event)) => tracing::debug!(?event, "relaying"),
            SwarmEvent::Behaviour(StackEvent::Punches(event)) => {
                tracing::debug!(?event, "punching")
            }
            SwarmEvent::ConnectionClosed { connection_id, .. }
            | SwarmEvent::OutgoingConnectionError { connection_id, .. } => {
                endpoint.on_closed(connection_id);
            }
            SwarmEvent::ListenerClosed { listener_id, reason, .. } => {
                tracing::debug!(?reason, "a reservation has ended");
                self.reservations.on_ended(listener_id);
            }
            _ => {}
        }
    }
}

impl Backend for OwnSwarm {
    fn poll(&mut self, cx: &mut Context<'_>, endpoint: &mut Endpoint) {
        if endpoint.addresses.changed {
            self.swarm.behaviour_mut().punches.candidates = endpoint.addresses.candidates();
        }
        while let Some(command) = endpoint.commands.pop_front() {
            self.execute(command, endpoint);
        }
        while let Poll::Ready(Some((target, dialled))) = self.dials.poll_next_unpin(cx) {
            self.on_dialled(target, dialled, endpoint);
        }
        for _ in 0..EVENTS {
            self.reservations.poll(cx, &mut self.swarm);
            let Poll::Ready(Some(event)) = self.swarm.poll_next_unpin(cx) else { return };
            self.on_event(event, endpoint);
        }
        cx.waker().wake_by_ref();
    }
}

/// The peers that can relay for this one.
fn admitted(endpoint: &Endpoint) -> impl Iterator<Item = PeerId> {
    endpoint.connections.iter().filter(|it| it.admitted).map(|connection| connection.peer)
}

/// Makes room for circuits on the connections to a peer.
fn widen(endpoint: &Endpoint, peer: PeerId) {
    for connection in endpoint.connections.iter().filter(|it| it.peer == peer) {
        if let Path::Quic(connection) = &connection.path {
            quic::widen(connection);
        }
    }
}
