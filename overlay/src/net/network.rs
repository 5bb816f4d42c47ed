//! The swarm, its dials and its connections: the [`Transport`] that a node is flushed to.

use std::{
    net::IpAddr,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use libp2p::{
    Swarm, Transport as _,
    core::upgrade::Version,
    swarm::{self, SwarmEvent, dial_opts::DialOpts},
};
use parking_lot::Mutex;
use tracing::Instrument;

use super::{
    Address,
    behaviour::{Behaviour, Event, Opened},
    dial::{self, Dialled, Dialler},
    identity::node_id,
    lanes::Lanes,
    tasks::{Signal, Spawner},
};
use crate::{Application, ConnectionId, DialError, Lane, LinkEvent, Node, Target, Transport};

/// The most bytes read from one stream in one turn.
const READ: usize = 32 << 10;
/// The most swarm events handled in one turn.
const EVENTS: usize = 64;

pub(super) struct Network {
    pub(super) interfaces: Vec<IpAddr>,
    swarm: Swarm<Behaviour>,
    dialler: Dialler,
    bootstrap: Vec<Address>,
    dials: FuturesUnordered<BoxFuture<'static, (Target, Dialled)>>,
    /// Raised when the swarm or a dial has something to do, which in steady play is never.
    swarm_signal: Arc<Signal>,
    /// What the node has not been told yet.
    events: Vec<LinkEvent>,
    connections: Vec<Option<(swarm::ConnectionId, Lanes)>>,
    /// The connections that have something to do.
    ready: Arc<Mutex<Vec<usize>>>,
    driver: Waker,
    scratch: Box<[u8]>,
}

/// The waker of one connection.
struct Bell {
    index: usize,
    ready: Arc<Mutex<Vec<usize>>>,
    driver: Waker,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.ready.lock().push(self.index);
        self.driver.wake_by_ref();
    }
}

impl Network {
    pub(super) fn new(
        dialler: Dialler,
        spawner: Spawner,
        bootstrap: Vec<Address>,
        interfaces: Vec<IpAddr>,
        driver: Waker,
    ) -> Self {
        // The greeting travels with the request for the protocol, a round trip sooner.
        let config = swarm::Config::with_executor(spawner)
            .with_substream_upgrade_protocol_override(Version::V1Lazy);
        let behaviour = Behaviour::new(dialler.transports.clone());
        Self {
            interfaces,
            swarm: Swarm::new(dialler.transports.clone().boxed(), behaviour, dialler.me, config),
            dialler,
            bootstrap,
            dials: FuturesUnordered::new(),
            swarm_signal: Signal::raised(),
            events: Vec::new(),
            connections: Vec::new(),
            ready: Arc::default(),
            driver,
            scratch: vec![0; READ].into(),
        }
    }

    /// Advances dials and handshakes, which needs no lock on the node.
    pub(super) fn poll_swarm(&mut self) {
        if !self.swarm_signal.take(&self.driver) {
            return;
        }
        // The next turn must come, to ask the signal again.
        self.driver.wake_by_ref();
        let waker = Waker::from(self.swarm_signal.clone());
        let cx = &mut Context::from_waker(&waker);
        while let Poll::Ready(Some((target, dialled))) = self.dials.poll_next_unpin(cx) {
            self.on_dialled(target, dialled);
        }
        for _ in 0..EVENTS {
            let Poll::Ready(Some(event)) = self.swarm.poll_next_unpin(cx) else { return };
            self.on_swarm_event(event);
        }
        waker.wake();
    }

    /// Tells the node all that has happened.
    pub(super) fn report(&mut self, node: &mut Node<impl Application>) {
        self.events.drain(..).for_each(|event| node.on_link(event));
        let mut ready = std::mem::take(&mut *self.ready.lock());
        ready.sort_unstable();
        ready.dedup();
        for index in ready {
            let id = ConnectionId(index as u32);
            let Some((_, lanes)) = &mut self.connections[index] else { continue };
            if let Err(error) = lanes.poll(&mut self.scratch, |packet| node.on_packet(id, packet)) {
                tracing::debug!(connection = index, %error, "a connection ended");
                self.close(id);
                node.on_link(LinkEvent::Down(id));
            }
        }
    }

    fn on_dialled(&mut self, target: Target, dialled: Dialled) {
        let (route, secured) = match dialled {
            Ok(winner) => winner,
            Err(error) => return self.events.push(LinkEvent::DialFailed(target, error)),
        };
        let options = DialOpts::unknown_peer_id().address(route.multiaddr()).build();
        let quic = self.dialler.transports.hand_in(secured);
        self.swarm.behaviour_mut().expect(options.connection_id(), quic, target);
        // The behaviour hears of a failure too, and reports it.
        let _ = self.swarm.dial(options);
    }

    fn on_swarm_event(&mut self, event: SwarmEvent<Event>) {
        match event {
            SwarmEvent::Behaviour(Event::Opened(opened)) => self.on_opened(*opened),
            SwarmEvent::Behaviour(Event::Failed(target)) => {
                let error = DialError::Unreachable("it closed the connection".into());
                self.events.push(LinkEvent::DialFailed(target, error));
            }
            SwarmEvent::ListenerError { error, .. } => {
                tracing::warn!(%error, "cannot accept a connection");
            }
            _ => {}
        }
    }

    fn on_opened(&mut self, Opened { id, peer, stream, quic, target }: Opened) {
        let index = self.connections.iter().position(Option::is_none).unwrap_or_else(|| {
            self.connections.push(None);
            self.connections.len() - 1
        });
        let round_trip = quic.as_ref().map(quinn::Connection::rtt);
        let bell = Bell { index, ready: self.ready.clone(), driver: self.driver.clone() };
        let lanes = Lanes::new(stream, quic, Arc::new(bell).into());
        let (peer, datagram_size) = (node_id(peer), lanes.datagram_size());
        tracing::debug!(connection = index, %peer, ?round_trip, datagram_size, "connected");
        self.connections[index] = Some((id, lanes));
        let bootstrap = match target {
            Some(Target::Bootstrap(index)) => Some(index),
            _ => None,
        };
        let connection = ConnectionId(index as u32);
        self.events.push(LinkEvent::Up { connection, peer, bootstrap, round_trip, datagram_size });
    }

    fn lanes(&mut self, id: ConnectionId) -> Option<&mut Lanes> {
        Some(&mut self.connections.get_mut(id.0 as usize)?.as_mut()?.1)
    }
}

impl Transport for Network {
    fn dial(&mut self, target: Target) {
        let dialler = self.dialler.clone();
        let dial = match &target {
            Target::Peer(contact) => {
                dialler.peer(contact.clone(), dial::routes(contact, &self.interfaces)).boxed()
            }
            Target::Bootstrap(index) => dialler.bootstrap(self.bootstrap[*index].clone()).boxed(),
        };
        let span = tracing::debug_span!("dial", ?target);
        self.dials.push(dial.map(|dialled| (target, dialled)).instrument(span).boxed());
        self.swarm_signal.wake_by_ref();
    }

    fn close(&mut self, id: ConnectionId) {
        if let Some((id, _)) = self.connections.get_mut(id.0 as usize).and_then(Option::take) {
            self.swarm.close_connection(id);
        }
    }

    fn is_writable(&mut self, id: ConnectionId, lane: Lane) -> bool {
        self.lanes(id).is_some_and(|lanes| lanes.is_writable(lane))
    }

    fn send(&mut self, id: ConnectionId, lane: Lane, packet: Bytes) {
        if let Some(lanes) = self.lanes(id) {
            lanes.send(lane, packet);
        }
    }
}
