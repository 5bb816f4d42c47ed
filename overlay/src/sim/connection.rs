//! The state of every simulated QUIC connection, in one table.

use std::{
    num::NonZeroU32,
    ops::{Index, IndexMut},
    time::Duration,
};

use slab::Slab;

use super::{Peer, flow::Flow};
use crate::{Time, driver::ConnectionId};

/// Names one end of a connection. Events may outlast it, hence the serial number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct EndId {
    /// Twice the connection's slot, plus one for the listener.
    index: u32,
    serial: NonZeroU32,
}

impl EndId {
    pub(super) fn other(self) -> Self {
        Self { index: self.index ^ 1, ..self }
    }

    pub(super) fn is_dialler(self) -> bool {
        self.index.is_multiple_of(2)
    }

    fn slot(self) -> usize {
        self.index as usize / 2
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// The node has not been told of it yet.
    Opening,
    Open,
    Closed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Path {
    Direct,
    Through(Peer),
    /// No packet arrives any more.
    Broken,
}

pub(super) struct End {
    pub(super) peer: Peer,
    /// The peer at the other end.
    pub(super) remote: Peer,
    pub(super) path: Path,
    /// In microseconds, which keeps the table small.
    delay: u32,
    pub(super) id: ConnectionId,
    pub(super) state: State,
    /// When it last received anything, an acknowledgement too.
    pub(super) heard: Time,
    /// When the acknowledgement that it owes goes out alone, or never if it owes none.
    pub(super) ack_due: Time,
    /// How many packets that acknowledgement is for.
    pub(super) unacknowledged: u8,
    /// When the last packet that it put on its stream arrives.
    pub(super) stream_arrives: Time,
    /// The bytes that it has put on its stream and the other end has not read.
    pub(super) unread: u32,
    /// Whether the node waits to hear that the stream is writable.
    pub(super) blocked: bool,
    flow: Option<Box<Flow>>,
}

impl End {
    fn new([peer, remote]: [Peer; 2], path: Path, delay: Duration, now: Time) -> Self {
        Self {
            peer,
            remote,
            path,
            delay: delay.as_micros().try_into().unwrap_or(u32::MAX),
            id: ConnectionId(0),
            state: State::Opening,
            heard: now,
            ack_due: Time::NEVER,
            unacknowledged: 0,
            stream_arrives: now,
            unread: 0,
            blocked: false,
            flow: None,
        }
    }

    /// Its window and buffers, which it needs only once links have a capacity.
    pub(super) fn flow(&mut self) -> &mut Flow {
        self.flow.get_or_insert_default()
    }

    /// How long a packet takes to the other end.
    pub(super) fn delay(&self) -> Duration {
        Duration::from_micros(self.delay.into())
    }
}

#[derive(Default)]
pub(super) struct Connections {
    slots: Slab<(NonZeroU32, [End; 2])>,
    opened: u32,
}

impl Connections {
    /// Returns the dialler's end.
    pub(super) fn open(
        &mut self,
        [a, b]: [Peer; 2],
        path: Path,
        delay: Duration,
        now: Time,
    ) -> EndId {
        let serial = NonZeroU32::MIN.saturating_add(self.opened);
        self.opened = self.opened.wrapping_add(1);
        let ends = [[a, b], [b, a]].map(|peers| End::new(peers, path, delay, now));
        EndId { index: 2 * self.slots.insert((serial, ends)) as u32, serial }
    }

    /// Closes one end, and forgets the connection once both are closed.
    pub(super) fn close(&mut self, end: EndId) {
        (self[end].state, self[end].flow) = (State::Closed, None);
        if self[end.other()].state == State::Closed {
            self.slots.remove(end.slot());
        }
    }

    /// An end, unless its connection is forgotten. Whatever handles an event must start with this.
    pub(super) fn get(&self, end: EndId) -> Option<&End> {
        let (serial, _) = self.slots.get(end.slot())?;
        (*serial == end.serial).then(|| &self[end])
    }

    pub(super) fn is_open(&self, end: EndId) -> bool {
        self.get(end).is_some_and(|end| end.state == State::Open)
    }

    /// Lets no packet arrive any more, in either direction.
    pub(super) fn sever(&mut self, end: EndId) {
        self[end].path = Path::Broken;
        self[end.other()].path = Path::Broken;
    }
}

impl Index<EndId> for Connections {
    type Output = End;

    fn index(&self, end: EndId) -> &End {
        &self.slots[end.slot()].1[end.index as usize % 2]
    }
}

impl IndexMut<EndId> for Connections {
    fn index_mut(&mut self, end: EndId) -> &mut End {
        &mut self.slots[end.slot()].1[end.index as usize % 2]
    }
}
