//! The connections whose stream is open, under the numbers by which the core knows them.

use std::{
    sync::Arc,
    task::{Wake, Waker},
};

use bytes::Bytes;
use libp2p::{PeerId, Stream, swarm};
use parking_lot::Mutex;

use super::{
    handler::Opener, identity::node_id, lanes::Lanes, meter::Meter, nat::cases::Docket,
    transport::Path, whereabouts::Whereabouts,
};
use crate::{Application, ConnectionId, Lane, LinkEvent, Node, Scope, Target};

/// The most bytes read from one stream in one turn.
const READ: usize = 32 << 10;

/// A connection whose stream has just been opened.
#[derive(Debug)]
pub(super) struct Opened {
    pub(super) id: swarm::ConnectionId,
    pub(super) peer: PeerId,
    pub(super) stream: Stream,
    pub(super) opener: Opener,
    pub(super) path: Path,
    pub(super) dialled: bool,
    /// What the core dialled. A punch is the driver's own dial.
    pub(super) target: Option<Target>,
}

pub(super) struct Connection {
    pub(super) id: swarm::ConnectionId,
    pub(super) peer: PeerId,
    pub(super) path: Path,
    pub(super) dialled: bool,
    pub(super) opener: Opener,
    pub(super) docket: Docket,
    lanes: Lanes,
    /// The meter reads its round trip and losses while this lasts.
    _metered: Option<Arc<quinn::Connection>>,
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

pub(super) struct Connections {
    slots: Vec<Option<Connection>>,
    /// The connections that have something to do.
    ready: Arc<Mutex<Vec<usize>>>,
    /// What the node has not been told yet.
    events: Vec<LinkEvent>,
    driver: Waker,
    meter: Arc<Meter>,
    scratch: Box<[u8]>,
}

impl Connections {
    pub(super) fn new(meter: Arc<Meter>, driver: Waker) -> Self {
        let (slots, ready, events) = Default::default();
        Self { slots, ready, events, driver, meter, scratch: vec![0; READ].into() }
    }

    pub(super) fn add(&mut self, opened: Opened, here: &Whereabouts) {
        let Opened { id, peer, stream, opener, path, dialled, target } = opened;
        let index = self.slots.iter().position(Option::is_none).unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        let (quic, relay) = match &path {
            Path::Quic(connection) => (Some(Arc::new(connection.clone())), None),
            Path::Plain(_) => (None, None),
            Path::Relayed(relay) => (None, Some(node_id(*relay))),
        };
        let round_trip = quic.as_deref().map(quinn::Connection::rtt);
        quic.iter().for_each(|quic| self.meter.follow(index, quic));
        let bell = Bell { index, ready: self.ready.clone(), driver: self.driver.clone() };
        let lanes = Lanes::new(stream, quic.as_deref().cloned(), Arc::new(bell).into());
        let (address, datagram_size) = (path.multiaddr(), lanes.datagram_size());
        let scope = path.remote().map_or(Scope::Global, |it| here.scope_of(it.socket.ip()));
        let docket = Docket::default();
        self.slots[index] =
            Some(Connection { id, peer, path, dialled, opener, docket, lanes, _metered: quic });
        let (connection, peer) = (ConnectionId(index as u32), node_id(peer));
        tracing::debug!(connection = index, %peer, %address, dialled, ?round_trip, "connected");
        let bootstrap = match target {
            Some(Target::Bootstrap(index)) => Some(index),
            _ => None,
        };
        let up = LinkEvent::Up {
            connection,
            peer,
            bootstrap,
            dialled,
            relay,
            scope,
            round_trip,
            datagram_size,
        };
        self.note(up);
    }

    /// The swarm must then close it.
    pub(super) fn remove(&mut self, id: ConnectionId) -> Option<Connection> {
        self.slots.get_mut(id.0 as usize)?.take()
    }

    /// Keeps news for the next report.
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
            let Some(Connection { lanes, .. }) = &mut self.slots[index] else { continue };
            if let Err(error) = lanes.poll(&mut self.scratch, |packet| node.on_packet(id, packet)) {
                tracing::debug!(connection = index, %error, "a connection ended");
                ended.extend(self.remove(id));
                node.on_link(LinkEvent::Down(id));
            }
        }
        ended
    }

    pub(super) fn get(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        self.slots.get_mut(id.0 as usize)?.as_mut()
    }

    /// Looks one up by the swarm's name for it.
    pub(super) fn find(&mut self, id: swarm::ConnectionId) -> Option<&mut Connection> {
        self.slots.iter_mut().flatten().find(|connection| connection.id == id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Connection> {
        self.slots.iter().flatten()
    }

    /// The swarm has closed a connection, which its stream may never show.
    pub(super) fn on_closed(&mut self, id: swarm::ConnectionId) {
        if let Some(connection) = self.find(id) {
            connection.lanes.end();
        }
    }

    /// Forgets all news, and returns all connections for the swarm to close.
    pub(super) fn clear(&mut self) -> Vec<Connection> {
        self.events.clear();
        self.ready.lock().clear();
        self.slots.iter_mut().filter_map(Option::take).collect()
    }

    pub(super) fn is_writable(&mut self, id: ConnectionId, lane: Lane) -> bool {
        self.get(id).is_some_and(|connection| connection.lanes.is_writable(lane))
    }

    pub(super) fn send(&mut self, id: ConnectionId, lane: Lane, packet: Bytes) {
        if let Some(connection) = self.get(id) {
            connection.lanes.send(lane, packet);
        }
    }
}
