//! Our own swarm, on our own sockets, with a relay and hole punching.

mod openings;

use std::{
    io,
    num::NonZeroU64,
    task::{Context, Poll},
};

use futures::{
    FutureExt, StreamExt,
    future::{self, BoxFuture},
    stream::FuturesUnordered,
};
use libp2p::{
    PeerId, Swarm, Transport,
    core::{transport::ListenerId, upgrade::Version},
    identity::Keypair,
    relay::{Behaviour as Server, Event as Relayed, client},
    swarm::{
        self, Executor, NetworkBehaviour, NotifyHandler, SwarmEvent, ToSwarm, dial_opts::DialOpts,
    },
};
use tracing::Instrument;

use self::openings::Openings;
use super::{
    command::Command,
    dial::{self, Dialled, Dialler},
    driver::Backend,
    endpoint::Endpoint,
    handler::Report,
    keys::node_id,
    listen::Sockets,
    nat::{
        gate::Gate,
        pacing::{Budget, MAX_STREAMS},
        punch::Punches,
        relay,
    },
    quic,
    tasks::Spawner,
    transport::{Path, Transports},
};
use crate::{Map, driver::Target};

/// The most swarm events handled in one turn.
const EVENTS: usize = 64;

#[derive(NetworkBehaviour)]
struct Stack {
    /// It passes its dials to the transport, so it must come before `openings` takes their paths.
    punches: Punches,
    openings: Openings,
    server: Gate<Server>,
    client: Gate<client::Behaviour>,
}

pub(super) struct OwnSwarm {
    swarm: Swarm<Stack>,
    dialler: Dialler,
    dials: FuturesUnordered<BoxFuture<'static, (Target, Dialled)>>,
    /// The relays that this peer listens at. One without a listener is asked at the next tick.
    reservations: Map<PeerId, Option<ListenerId>>,
    spawner: Spawner,
}

impl OwnSwarm {
    pub(super) fn new(
        key: &Keypair,
        sockets: Sockets,
        relay_budget: Option<NonZeroU64>,
        spawner: Spawner,
    ) -> io::Result<Self> {
        let me = key.public().to_peer_id();
        let budget = Budget::new(relay_budget.unwrap_or(relay::BUDGET));
        let (circuits, client) = client::new(me);
        let transports =
            Transports::new(key, sockets.bound, circuits, budget.clone(), spawner.clone())?;
        let dialler = Dialler { transports: transports.clone(), me };
        let stack = Stack {
            punches: Punches::new(dialler.clone()),
            openings: Openings::new(transports.clone()),
            server: Gate::new(relay::server(me), budget.clone()),
            client: Gate::new(client, budget),
        };
        let config = swarm::Config::with_executor(spawner.clone())
            // The greeting travels with the request for the protocol, a round trip sooner.
            .with_substream_upgrade_protocol_override(Version::V1Lazy)
            // A stream that had to wait would be buffered unread.
            .with_max_negotiating_inbound_streams(2 * MAX_STREAMS);
        // A swarm refuses connections from its own id, but twins must meet. So it gets another id.
        let swarm = Swarm::new(transports.boxed(), stack, PeerId::random(), config);
        Ok(Self {
            swarm,
            dialler,
            dials: FuturesUnordered::new(),
            reservations: Map::default(),
            spawner,
        })
    }

    fn listen_at_relays(&mut self) {
        for (&relay, listener) in self.reservations.iter_mut().filter(|(_, it)| it.is_none()) {
            *listener = self.swarm.listen_on(relay::through(relay)).ok();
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
        self.dialler.transports.set_next_dial(future::ok(secured).boxed());
        endpoint.targets.insert(id, target);
        self.swarm.dial(options).unwrap_or_else(|_| endpoint.on_closed(id));
    }

    fn on_event(&mut self, event: SwarmEvent<StackEvent>, endpoint: &mut Endpoint) {
        match event {
            SwarmEvent::Behaviour(StackEvent::Openings((id, peer, report))) => {
                if matches!(&report, Report::Opened(it) if !matches!(it.path, Path::Relayed(_))) {
                    self.swarm.behaviour_mut().punches.cancel(peer);
                }
                endpoint.on_report(id, peer, report);
            }
            SwarmEvent::Behaviour(StackEvent::Server(
                Relayed::ReservationReqAccepted { src_peer_id, .. }
                | Relayed::CircuitReqAccepted { src_peer_id, .. },
            )) => raise_limits(endpoint, src_peer_id),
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
                for listener in self.reservations.values_mut() {
                    listener.take_if(|it| *it == listener_id);
                }
            }
            _ => {}
        }
    }
}

impl Backend for OwnSwarm {
    const HAS_RELAY: bool = true;

    fn execute(&mut self, command: Command, endpoint: &mut Endpoint) {
        let Stack { openings, server, client, .. } = self.swarm.behaviour_mut();
        match command {
            Command::Dial(target) => self.dial(target, endpoint),
            Command::DialBack(peer, routes, result) => {
                self.spawner.exec(self.dialler.clone().back(peer, routes, result).boxed());
            }
            Command::OpenStream(id, peer_id, event) => {
                let handler = NotifyHandler::One(id);
                openings.actions.push_back(ToSwarm::NotifyHandler { peer_id, handler, event });
            }
            Command::Admit(id, peer) => {
                server.admit(id, relay::blank(peer));
                client.admit(id, relay::blank(peer));
            }
            Command::Reserve(relay) => {
                raise_limits(endpoint, relay);
                self.reservations.entry(relay).or_default();
                self.listen_at_relays();
            }
            Command::SpaceAccepts(spacing) => self.dialler.transports.space_accepts(spacing),
            Command::PaceRelay(rate) => self.dialler.transports.pace_relay(rate),
            Command::Close(id, peer) => {
                server.dismiss(id);
                client.dismiss(id);
                self.swarm.close_connection(id);
                if !admitted(endpoint).any(|other| other == peer) {
                    self.reservations.swap_remove(&peer);
                }
            }
        }
    }

    fn on_tick(&mut self) {
        self.listen_at_relays();
    }

    fn poll(&mut self, cx: &mut Context<'_>, endpoint: &mut Endpoint) {
        if endpoint.addresses.changed {
            self.swarm.behaviour_mut().punches.candidates = endpoint.addresses.candidates();
        }
        while let Poll::Ready(Some((target, dialled))) = self.dials.poll_next_unpin(cx) {
            self.on_dialled(target, dialled, endpoint);
        }
        for _ in 0..EVENTS {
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
fn raise_limits(endpoint: &Endpoint, peer: PeerId) {
    for connection in endpoint.connections.iter().filter(|it| it.peer == peer) {
        if let Path::Quic(connection) = &connection.path {
            quic::raise_limits(connection);
        }
    }
}
