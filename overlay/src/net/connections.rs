//! The connections whose stream is open, under the numbers by which the core knows them.

use std::{
    sync::Arc,
    task::{Wake, Waker},
};

use libp2p::{PeerId, Stream, swarm};
use parking_lot::Mutex;
use slab::Slab;

use super::{
    handler::Opened, keys::node_id, lanes::Lanes, own_addresses::OwnAddresses, transport::Path,
};
use crate::{
    Application, Map,
    driver::{ConnectionId, LinkEvent, NewConnection, Node, Scope, Target},
};

/// The most bytes read from one stream in one turn.
const READ: usize = 32 << 10;

/// The QUIC connections, where the program's side can read their losses.
pub(super) type QuicConnections = Mutex<Map<ConnectionId, quinn::Connection>>;

pub(super) struct Connection {
    pub(super) id: swarm::ConnectionId,
    pub(super) peer: PeerId,
    pub(super) path: Path,
    pub(super) dialled: bool,
    pub(super) lanes: Lanes,
    /// Whether it is direct, and its peer belongs to this world.
    pub(super) admitted: bool,
    /// A request for a dial back that has overtaken the peer's greeting.
    pub(super) early: Option<Box<Stream>>,
    /// Each such request in progress holds a clone.
    pub(super) requests: Arc<()>,
}

/// The waker of one connection.
struct ConnectionWaker {
    index: usize,
    ready: Arc<Mutex<Vec<usize>>>,
    driver: Waker,
}

impl Wake for ConnectionWaker {
    fn wake(self: Arc<Self>) {
        self.ready.lock().push(self.index);
        self.driver.wake_by_ref();
    }
}

pub(super) struct Connections {
    slots: Slab<Connection>,
    /// The connections that have something to do.
    ready: Arc<Mutex<Vec<usize>>>,
    /// What the node has not been told yet.
    events: Vec<LinkEvent>,
    driver: Waker,
    pub(super) quic: Arc<QuicConnections>,
    scratch: Box<[u8]>,
}

impl Connections {
    pub(super) fn new(driver: Waker) -> Self {
        let (slots, ready, events, quic) = Default::default();
        Self { slots, ready, events, driver, quic, scratch: vec![0; READ].into() }
    }

    /// `target` is what the core has dialled. A punch is the driver's own dial.
    pub(super) fn add(
        &mut self,
        (id, peer): (swarm::ConnectionId, PeerId),
        Opened { stream, path, dialled }: Opened,
        target: Option<&Target>,
        own: &OwnAddresses,
    ) {
        let index = self.slots.vacant_key();
        let mut new = NewConnection::new(ConnectionId(index as u32), node_id(peer), target);
        let quic = if let Path::Quic(connection) = &path { Some(connection) } else { None };
        self.quic.lock().extend(quic.map(|quic| (new.id, quic.clone())));
        let waker =
            ConnectionWaker { index, ready: self.ready.clone(), driver: self.driver.clone() };
        let lanes = Lanes::new(stream, quic.cloned(), Arc::new(waker).into());
        (new.dialled, new.datagram_size) = (dialled, lanes.datagram_size());
        new.round_trip = quic.map(quinn::Connection::rtt);
        new.relay = if let Path::Relayed(relay) = path { Some(node_id(relay)) } else { None };
        new.scope = path.remote().map_or(Scope::Global, |it| own.scope_of(it.socket.ip()));
        new.block = path.remote().and_then(|it| own.foreign_block(it.socket.ip()));
        tracing::debug!(?new, address = %path.multiaddr(), "connected");
        self.note(LinkEvent::Up(new));
        let (admitted, early, requests) = Default::default();
        let connection = Connection { id, peer, path, dialled, lanes, admitted, early, requests };
        self.slots.insert(connection);
    }

    /// The swarm must then close it.
    pub(super) fn remove(&mut self, id: ConnectionId) -> Option<Connection> {
        self.quic.lock().swap_remove(&id);
        self.slots.try_remove(id.0 as usize)
    }

    /// Keeps an event for the next report.
    pub(super) fn note(&mut self, event: LinkEvent) {
        self.events.push(event);
        self.driver.wake_by_ref();
    }

    /// Tells the node all that has happened. Returns the connections that the swarm must close.
    pub(super) fn report(&mut self, node: &mut Node<impl Application>) -> Vec<Connection> {
        self.events.drain(..).for_each(|event| node.on_link(event));
        let (mut ready, mut ended) = (std::mem::take(&mut *self.ready.lock()), Vec::new());
        ready.sort_unstable();
        ready.dedup();
        for index in ready {
            let id = ConnectionId(index as u32);
            let Some(Connection { lanes, .. }) = self.slots.get_mut(index) else { continue };
            if let Err(error) = lanes.poll(&mut self.scratch, |packet| node.on_packet(id, packet)) {
                tracing::debug!(connection = index, %error, "a connection ended");
                ended.extend(self.remove(id));
                node.on_link(LinkEvent::Down(id));
            }
        }
        ended
    }

    pub(super) fn get(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        self.slots.get_mut(id.0 as usize)
    }

    /// Looks one up by the swarm's name for it.
    pub(super) fn find(&mut self, id: swarm::ConnectionId) -> Option<&mut Connection> {
        self.slots.iter_mut().map(|(_, it)| it).find(|connection| connection.id == id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Connection> {
        self.slots.iter().map(|(_, connection)| connection)
    }

    /// Forgets all events, and returns all connections for the swarm to close.
    pub(super) fn clear(&mut self) -> Vec<Connection> {
        self.events.clear();
        self.quic.lock().clear();
        self.ready.lock().clear();
        self.slots.drain().collect()
    }
}
