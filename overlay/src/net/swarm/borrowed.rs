//! Somebody else's swarm, as the driver sees it. It is asked by actions and answers with events.

use std::{
    collections::VecDeque,
    net::IpAddr,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use futures::{
    FutureExt, StreamExt,
    channel::{mpsc, oneshot},
};
use libp2p::{
    Multiaddr, PeerId,
    swarm::{self, CloseConnection, ExternalAddresses, FromSwarm, ListenAddresses, ToSwarm},
};
use tokio::time::timeout;

use super::{Action, dials::Purpose};
use crate::{
    Application, ConnectionId, DialError, Lane, LinkEvent, Map, Node, Request, Target, Transport,
    net::{
        Address,
        address::Route,
        connections::{Connection, Connections, Opened},
        dial::ATTEMPT_TIMEOUT,
        driver::{Backend, Lent},
        handler::Report,
        nat::cases::Cases,
        options::MAX_EXTERNAL,
        transport::Path,
        whereabouts::Whereabouts,
    },
};

/// A peer to dial back, where, and who waits for the verdict.
type Case = (PeerId, Vec<Route>, oneshot::Sender<bool>);

pub(super) struct Borrowed {
    pub(super) me: PeerId,
    pub(super) bootstrap: Vec<Address>,
    pub(super) actions: VecDeque<Action>,
    /// The dials that this behaviour has asked for, until they have served their purpose.
    pub(super) dials: Map<swarm::ConnectionId, Purpose>,
    /// The other end of each of the swarm's connections whose stream is not open.
    remotes: Map<swarm::ConnectionId, Multiaddr>,
    pub(super) connections: Connections,
    cases: Cases,
    dial_backs: mpsc::UnboundedReceiver<Case>,
    listening: ListenAddresses,
    external: ExternalAddresses,
    pub(super) whereabouts: Whereabouts,
    /// Whether the whereabouts may have changed since the node was told.
    moved: bool,
    pub(super) driver: Waker,
}

impl Borrowed {
    pub(super) fn new(me: PeerId, bootstrap: Vec<Address>, Lent { meter, driver }: Lent) -> Self {
        let (cases, dial_backs) = mpsc::unbounded();
        let dial_back = move |peer, routes| {
            let (judge, verdict) = oneshot::channel();
            // If the behaviour is gone, so is the verdict.
            let _ = cases.unbounded_send((peer, routes, judge));
            timeout(ATTEMPT_TIMEOUT, verdict).map(|it| it.map_or(Some(false), Result::ok)).boxed()
        };
        Self {
            me,
            bootstrap,
            actions: VecDeque::new(),
            dials: Map::default(),
            remotes: Map::default(),
            connections: Connections::new(meter, driver.clone()),
            cases: Cases::new(Arc::new(dial_back), driver.clone()),
            dial_backs,
            listening: ListenAddresses::default(),
            external: ExternalAddresses::default(),
            whereabouts: Whereabouts::new(Vec::new(), Vec::new(), false),
            moved: false,
            driver,
        }
    }

    pub(super) fn is_for_core(&self, id: swarm::ConnectionId) -> bool {
        matches!(self.dials.get(&id), Some(Purpose::Core { .. }))
    }

    pub(super) fn on_swarm_event(&mut self, event: FromSwarm<'_>) {
        if self.listening.on_swarm_event(&event) | self.external.on_swarm_event(&event) {
            self.relocate();
        }
        match event {
            FromSwarm::ConnectionEstablished(new) => {
                self.remotes.insert(new.connection_id, new.endpoint.get_remote_address().clone());
                self.on_dialled(new.peer_id, new.connection_id);
            }
            FromSwarm::AddressChange(change) => {
                if let Some(connection) = self.connections.find(change.connection_id) {
                    connection.path = Path::Plain(change.new.get_remote_address().clone());
                }
            }
            FromSwarm::DialFailure(failure) => {
                self.on_dial_failed(failure.connection_id, failure.error);
            }
            FromSwarm::ConnectionClosed(closed) => {
                self.remotes.swap_remove(&closed.connection_id);
                self.connections.on_closed(closed.connection_id);
                if let Some(target) = self.take_target(closed.connection_id) {
                    let error = DialError::Unreachable("it closed the connection".into());
                    self.connections.note(LinkEvent::DialFailed(target, error));
                }
            }
            _ => {}
        }
    }

    pub(super) fn on_report(&mut self, peer: PeerId, id: swarm::ConnectionId, report: Report) {
        match report {
            Report::Opened(stream, opener) => {
                let Some(path) = self.remotes.swap_remove(&id).map(Path::Plain) else { return };
                let target = self.take_target(id);
                let dialled = target.is_some();
                let opened = Opened { id, peer, stream, opener, path, dialled, target };
                self.connections.add(opened, &self.whereabouts);
            }
            Report::Asked(stream) => {
                if let Some(connection) = self.connections.find(id) {
                    self.cases.serve(connection, Box::new(stream));
                }
            }
            Report::Failed => {
                if let Some(target) = self.take_target(id) {
                    let error = DialError::Unreachable("it is no Palmier peer".into());
                    self.connections.note(LinkEvent::DialFailed(target, error));
                }
                self.close_connection(peer, id);
            }
        }
    }

    /// Closes all that is ours, and drops the news that a stopped node will never take.
    pub(super) fn hang_up_all(&mut self) {
        self.connections.clear().into_iter().for_each(|connection| self.hang_up(connection));
    }

    pub(super) fn close_connection(&mut self, peer_id: PeerId, id: swarm::ConnectionId) {
        let connection = CloseConnection::One(id);
        self.actions.push_back(ToSwarm::CloseConnection { peer_id, connection });
    }

    fn hang_up(&mut self, connection: Connection) {
        self.close_connection(connection.peer, connection.id);
    }

    fn take_target(&mut self, id: swarm::ConnectionId) -> Option<Target> {
        match self.dials.swap_remove(&id)? {
            Purpose::Core { target, .. } => Some(target),
            Purpose::Back(_) => None,
        }
    }

    /// Takes those of the swarm's addresses that other peers can dial.
    fn relocate(&mut self) {
        let scoped = |ip| matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        let listening = self.listening.iter().filter_map(Route::from_multiaddr);
        let mut bound: Vec<_> = listening.filter(|route| !scoped(route.socket.ip())).collect();
        // The swarm keeps them in no order.
        bound.sort_unstable_by_key(|route| (route.carrier, route.socket));
        let external = self.external.iter().filter_map(Route::from_multiaddr).take(MAX_EXTERNAL);
        self.whereabouts.rebind(bound, external.collect());
        self.moved = true;
        self.driver.wake_by_ref();
    }
}

impl Backend for Borrowed {
    const RELAYS: bool = false;

    fn addresses(&self) -> Vec<Bytes> {
        self.whereabouts.addresses()
    }

    fn poll(&mut self) {
        let driver = self.driver.clone();
        let cx = &mut Context::from_waker(&driver);
        self.moved |= self.cases.poll(cx, &mut self.whereabouts, &mut self.connections);
        while let Poll::Ready(Some((peer, routes, judge))) = self.dial_backs.poll_next_unpin(cx) {
            self.dial_peer(peer, routes, Purpose::Back(judge));
        }
    }

    fn report(&mut self, node: &mut Node<impl Application>) {
        if std::mem::take(&mut self.moved) {
            self.whereabouts.tell(node);
        }
        self.connections.report(node).into_iter().for_each(|ended| self.hang_up(ended));
    }

    fn check_interfaces(&mut self) {
        self.moved |= self.whereabouts.refresh();
    }
}

impl Transport for Borrowed {
    fn dial(&mut self, target: Target) {
        self.dial_target(target);
    }

    fn request(&mut self, request: Request) {
        let (Request::Admit(id) | Request::Judge(id) | Request::Reserve(id)) = request;
        let Some(connection) = self.connections.get(id) else { return };
        match request {
            Request::Admit(_) => self.cases.admit(connection, &self.whereabouts),
            Request::Judge(_) => self.cases.ask(connection, &self.whereabouts),
            Request::Reserve(_) => {}
        }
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
}
