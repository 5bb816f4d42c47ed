//! The driver's connections, and what it is to do with them at the next flush.

use std::mem::take;

use palmier_proto::overlay::{Signal, frame::Body};

use crate::{
    Block, Id, Parcel, Time,
    basics::{ConnectionId, Lane, Scope, Transport},
};

/// The table grows by this many at a time.
const GROWTH: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// The other side has dialled, and has not been greeted yet.
    Accepted,
    /// Its greeting is awaited.
    Greeting,
    Refused,
    /// It is greeted, but another incarnation of its peer has the link, or is this very peer.
    Held,
    Open,
}

#[derive(Clone, Copy)]
pub(super) struct Connection {
    pub(super) peer: Id,
    pub(super) stage: Stage,
    pub(super) since: Time,
    /// The bootstrap address that was dialled for it, until the ring has heard what came of that.
    pub(super) bootstrap: Option<u16>,
    pub(super) datagram_size: u16,
    pub(super) scope: Scope,
    pub(super) block: Option<Block>,
    /// The session that our greeting on it named.
    pub(super) session: u32,
}

/// A call of the [`Transport`] method of that name.
pub(crate) enum Request {
    Send(Parcel),
    Close,
    Admit,
    DialBack,
    Reserve,
}

#[derive(Default)]
pub(super) struct Connections {
    slots: Vec<Option<Connection>>,
    count: usize,
    requests: Vec<(ConnectionId, Request)>,
    shut_down: bool,
}

impl Connections {
    pub(super) fn len(&self) -> usize {
        self.count
    }

    pub(super) fn get(&self, id: ConnectionId) -> Option<&Connection> {
        self.slots.get(id.0 as usize)?.as_ref()
    }

    pub(super) fn get_mut(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        self.slots.get_mut(id.0 as usize)?.as_mut()
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &Connection> {
        self.slots.iter().flatten()
    }

    pub(super) fn select(&self, wanted: impl Fn(&Connection) -> bool) -> Vec<ConnectionId> {
        let selected = (0..).zip(&self.slots).filter(|(_, it)| it.as_ref().is_some_and(&wanted));
        selected.map(|(index, _)| ConnectionId(index)).collect()
    }

    pub(super) fn insert(&mut self, id: ConnectionId, connection: Connection) {
        let index = id.0 as usize;
        if self.slots.len() <= index {
            let length = (index + 1).next_multiple_of(GROWTH);
            self.slots.reserve_exact(length - self.slots.len());
            self.slots.resize(length, None);
        }
        self.count += usize::from(self.slots[index].replace(connection).is_none());
    }

    /// The driver may use the number again, so nothing that is pending may still name it.
    pub(super) fn remove(&mut self, id: ConnectionId) -> Option<Connection> {
        self.requests.retain(|(other, _)| *other != id);
        self.slots.get_mut(id.0 as usize)?.take().inspect(|_| self.count -= 1)
    }

    pub(super) fn request(&mut self, id: ConnectionId, request: Request) {
        self.requests.push((id, request));
    }

    /// Sends a frame that waits in no link's queue.
    pub(super) fn send(&mut self, id: ConnectionId, body: Body) {
        self.request(id, Request::Send(Parcel::frame(body)));
    }

    pub(super) fn signal(&mut self, id: ConnectionId, signal: Signal) {
        self.send(id, Body::Signal(signal.into()));
    }

    pub(super) fn is_shut_down(&self) -> bool {
        self.shut_down
    }

    /// Has every connection closed from its other end, and from then on asks nothing more.
    pub(super) fn shut_down(&mut self) {
        for id in self.select(|connection| connection.stage != Stage::Accepted) {
            self.signal(id, Signal::Goodbye);
        }
        self.shut_down = true;
    }

    pub(super) fn has_output(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Tells `dialled_back` of each dial back whose answer the transport knows at once.
    pub(super) fn flush(
        &mut self,
        transport: &mut impl Transport,
        mut dialled_back: impl FnMut(Id, bool),
    ) {
        // These come in rare bursts, so their room is not kept.
        for (id, request) in take(&mut self.requests) {
            match request {
                Request::Send(parcel) => transport.send(id, Lane::Stream, parcel.0),
                _ if self.shut_down => {}
                Request::Close => transport.close(id),
                Request::Admit => transport.admit(id),
                Request::Reserve => transport.reserve(id),
                Request::DialBack => {
                    if let Some((by, reachable)) = self.get(id).zip(transport.dial_back(id)) {
                        dialled_back(by.peer, reachable);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_asked_for_a_connection_that_is_gone() {
        let (mut connections, id) = (Connections::default(), ConnectionId(40));
        connections.signal(id, Signal::Keep);
        connections.request(id, Request::Close);
        assert!(connections.has_output());
        connections.remove(id);
        assert!(!connections.has_output());
    }
}
