//! Our own swarm, on our own sockets, with all that it takes to pass NATs and to play on a LAN.

mod openings;
mod reservations;
mod stack;
mod surroundings;

use std::{
    io,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use bytes::Bytes;
use futures::{
    FutureExt, StreamExt,
    future::{self, BoxFuture},
    stream::FuturesUnordered,
};
use libp2p::{
    Swarm,
    swarm::{SwarmEvent, dial_opts::DialOpts},
};
use tracing::Instrument;

use self::{
    openings::Event,
    reservations::Reservations,
    stack::{Stack, StackEvent},
    surroundings::Surroundings,
};
use super::{
    Address, Identity, Options,
    connections::{Connection, Connections},
    dial::{self, Dialled, Dialler},
    driver::{Backend, Lent},
    listen::Sockets,
    nat::cases::Cases,
    quic::Quic,
    tasks::{Signal, Tasks},
    transport::Path,
    whereabouts::Whereabouts,
};
use crate::{
    Application, Config, ConnectionId, DialError, Lane, LinkEvent, Node, Request, Target, Transport,
};

/// The most swarm events handled in one turn.
const EVENTS: usize = 64;

pub(super) struct Network {
    whereabouts: Whereabouts,
    /// Whether the whereabouts may have changed since the node was told.
    moved: bool,
    surroundings: Surroundings,
    swarm: Swarm<Stack>,
    dialler: Dialler,
    /// The addresses that the user gave, and then those found on the LAN.
    bootstrap: Vec<Address>,
    dials: FuturesUnordered<BoxFuture<'static, (Target, Dialled)>>,
    cases: Cases,
    reservations: Reservations,
    /// Raised when the swarm, a dial or a case has something to do. In steady play none has.
    swarm_signal: Arc<Signal>,
    connections: Connections,
    driver: Waker,
    tasks: Tasks,
}

impl Network {
    pub(super) fn new(
        config: &Config,
        options: &Options,
        identity: &Identity,
        sockets: Sockets,
        Lent { meter, driver }: Lent,
    ) -> io::Result<Self> {
        let (tasks, spawner) = Tasks::new(meter.clone());
        let listeners = (Quic::new(identity, sockets.udp, spawner.clone())?, sockets.tcp);
        let (swarm, dialler) =
            Stack::swarm(identity, listeners, options.relay_budget, spawner, meter.clone())?;
        let (judge, swarm_signal) = (dialler.clone(), Signal::raised());
        let dial_back =
            move |peer, routes| judge.clone().back(peer, routes).map(|it| Some(it.is_ok())).boxed();
        let mut network = Self {
            whereabouts: Whereabouts::new(sockets.routes, sockets.external, config.lan),
            moved: false,
            surroundings: Surroundings::new(config, options, dialler.me, meter.clone()),
            swarm,
            dialler,
            bootstrap: options.bootstrap.clone(),
            dials: FuturesUnordered::new(),
            cases: Cases::new(Arc::new(dial_back), swarm_signal.clone().into()),
            reservations: Reservations::default(),
            swarm_signal,
            connections: Connections::new(meter, driver.clone()),
            driver,
            tasks,
        };
        network.settle_in();
        Ok(network)
    }

    fn poll_swarm(&mut self) {
        if !self.swarm_signal.take(&self.driver) {
            return;
        }
        // The next turn must come, to ask the signal again.
        self.driver.wake_by_ref();
        let waker = Waker::from(self.swarm_signal.clone());
        let cx = &mut Context::from_waker(&waker);
        self.poll_surroundings(cx);
        while let Poll::Ready(Some((target, dialled))) = self.dials.poll_next_unpin(cx) {
            self.on_dialled(target, dialled);
        }
        if self.cases.poll(cx, &mut self.whereabouts, &mut self.connections) {
            self.note_move();
        }
        self.poll_reservations(cx);
        for _ in 0..EVENTS {
            let Poll::Ready(Some(event)) = self.swarm.poll_next_unpin(cx) else { return };
            self.on_swarm_event(event);
        }
        waker.wake();
    }

    fn on_dialled(&mut self, target: Target, dialled: Dialled) {
        let secured = match dialled {
            Ok(winner) => winner,
            Err(error) => return self.connections.note(LinkEvent::DialFailed(target, error)),
        };
        let options = DialOpts::unknown_peer_id().address(secured.path.multiaddr()).build();
        self.dialler.transports.hand_in(future::ok(secured).boxed());
        self.swarm.behaviour_mut().openings.expect(options.connection_id(), target);
        // The behaviour hears of a failure too, and reports it.
        let _ = self.swarm.dial(options);
    }

    fn on_swarm_event(&mut self, event: SwarmEvent<StackEvent>) {
        match event {
            SwarmEvent::Behaviour(StackEvent::Openings(event)) => self.on_opening(event),
            SwarmEvent::Behaviour(StackEvent::Server(event)) => self.on_relayed(event),
            SwarmEvent::Behaviour(StackEvent::Punches(event)) => {
                tracing::debug!(?event, "punching")
            }
            SwarmEvent::ListenerClosed { listener_id, reason, .. } => {
                tracing::debug!(?reason, "a reservation has ended");
                self.on_reservation_ended(listener_id);
            }
            SwarmEvent::ListenerError { error, .. } => {
                tracing::warn!(%error, "cannot accept a connection");
            }
            _ => {}
        }
    }

    fn on_opening(&mut self, event: Event) {
        match event {
            Event::Opened(opened) => {
                if !matches!(opened.path, Path::Relayed(_)) {
                    self.swarm.behaviour_mut().punches.settle(opened.peer);
                }
                self.connections.add(*opened, &self.whereabouts);
            }
            Event::Asked(id, stream) => {
                if let Some(connection) = self.connections.find(id) {
                    self.cases.serve(connection, stream);
                }
            }
            Event::Failed(target) => {
                let error = DialError::Unreachable("it closed the connection".into());
                self.connections.note(LinkEvent::DialFailed(target, error));
            }
        }
    }

    fn admit(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get(id) else { return };
        self.cases.admit(connection, &self.whereabouts);
        if connection.docket.admitted {
            self.swarm.behaviour_mut().admit(connection.id, connection.peer);
        }
    }

    fn hang_up(&mut self, connection: Connection) {
        self.swarm.behaviour_mut().dismiss(connection.id);
        self.swarm.close_connection(connection.id);
        self.forget_reservation(connection.peer);
    }
}

impl Backend for Network {
    const RELAYS: bool = true;

    fn addresses(&self) -> Vec<Bytes> {
        self.whereabouts.addresses()
    }

    fn poll(&mut self) {
        self.tasks.poll(&mut Context::from_waker(&self.driver));
        self.poll_swarm();
    }

    fn report(&mut self, node: &mut Node<impl Application>) {
        // An address that a verdict has proved must be in the contact by then.
        if std::mem::take(&mut self.moved) {
            self.whereabouts.tell(node);
        }
        self.report_surroundings(node);
        self.connections.report(node).into_iter().for_each(|ended| self.hang_up(ended));
    }

    fn check_interfaces(&mut self) {
        self.check_surroundings();
    }
}

impl Transport for Network {
    fn dial(&mut self, target: Target) {
        let dialler = self.dialler.clone();
        let dial = match &target {
            Target::Peer { peer: contact, scope, .. } => {
                let routes = dial::routes(contact, *scope, self.whereabouts.interfaces());
                dialler.peer(contact.clone(), routes).boxed()
            }
            Target::Relayed { peer, relay, .. } => {
                dialler.through(self.relay(*relay), peer.clone()).boxed()
            }
            Target::Bootstrap(index) => dialler.bootstrap(self.bootstrap[*index].clone()).boxed(),
        };
        let span = tracing::debug_span!("dial", ?target);
        self.dials.push(dial.map(|dialled| (target, dialled)).instrument(span).boxed());
        self.swarm_signal.wake_by_ref();
    }

    fn request(&mut self, request: Request) {
        match request {
            Request::Admit(id) => self.admit(id),
            Request::Judge(id) => {
                if let Some(connection) = self.connections.get(id) {
                    self.cases.ask(connection, &self.whereabouts);
                }
            }
            Request::Reserve(id) => self.reserve(id),
        }
        self.swarm_signal.wake_by_ref();
    }

    fn close(&mut self, id: ConnectionId) {
        self.connections.remove(id).into_iter().for_each(|closed| self.hang_up(closed));
    }

    fn is_writable(&mut self, id: ConnectionId, lane: Lane) -> bool {
        self.connections.is_writable(id, lane)
    }

    fn send(&mut self, id: ConnectionId, lane: Lane, packet: Bytes) {
        self.connections.send(id, lane, packet);
    }

    fn multicast(&mut self, packet: Bytes) {
        self.surroundings.multicast(&packet);
    }
}
