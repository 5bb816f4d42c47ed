//! The state of every simulated QUIC connection, in one table.

use std::{
    num::NonZeroU32,
    ops::{Index, IndexMut},
    time::Duration,
};

use super::Peer;
use crate::{Time, driver::ConnectionId};

/// Names one end of a connection. Events may outlast it, hence the generation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct EndId {
    /// Twice the connection's index, plus one for the listener.
    index: u32,
    generation: NonZeroU32,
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
    /// Whether its stream waits for a path, in `Network::stalled`.
    pub(super) stalled: bool,
}

impl End {
    fn new(peer: Peer, now: Time) -> Self {
        Self {
            peer,
            id: ConnectionId(0),
            state: State::Opening,
            heard: now,
            ack_due: Time::NEVER,
            unacknowledged: 0,
            stream_arrives: now,
            unread: 0,
            blocked: false,
            stalled: false,
        }
    }
}

struct Connection {
    ends: [End; 2],
    path: Path,
    delay_micros: u32,
    generation: NonZeroU32,
}

#[derive(Default)]
pub(super) struct Connections {
    slots: Vec<Connection>,
    free: Vec<u32>,
}

impl Connections {
    /// Returns the dialler's end.
    pub(super) fn open(
        &mut self,
        peers: [Peer; 2],
        path: Path,
        delay: Duration,
        now: Time,
    ) -> EndId {
        let ends = peers.map(|peer| End::new(peer, now));
        let delay_micros = delay.as_micros().try_into().unwrap_or(u32::MAX);
        let slot = self.free.pop().unwrap_or(self.slots.len() as u32);
        let old = self.slots.get_mut(slot as usize);
        let generation = old.as_ref().map_or(NonZeroU32::MIN, |old| old.generation);
        let connection = Connection { ends, path, delay_micros, generation };
        match old {
            Some(old) => *old = connection,
            None => self.slots.push(connection),
        }
        EndId { index: 2 * slot, generation }
    }

    /// Closes one end, and forgets the connection once both are closed.
    pub(super) fn close(&mut self, end: EndId) {
        self[end].state = State::Closed;
        if self[end.other()].state == State::Closed {
            let generation = end.generation.checked_add(1).unwrap_or(NonZeroU32::MIN);
            self.slots[end.slot()].generation = generation;
            self.free.push(end.slot() as u32);
        }
    }

    /// The state of an end, unless the connection is forgotten.
    pub(super) fn state(&self, end: EndId) -> Option<State> {
        (self.slots[end.slot()].generation == end.generation).then(|| self[end].state)
    }

    pub(super) fn path(&self, end: EndId) -> Path {
        self.slots[end.slot()].path
    }

    pub(super) fn set_path(&mut self, end: EndId, path: Path) {
        self.slots[end.slot()].path = path;
    }

    pub(super) fn delay(&self, end: EndId) -> Duration {
        Duration::from_micros(self.slots[end.slot()].delay_micros.into())
    }
}

impl Index<EndId> for Connections {
    type Output = End;

    fn index(&self, end: EndId) -> &End {
        &self.slots[end.slot()].ends[end.index as usize % 2]
    }
}

impl IndexMut<EndId> for Connections {
    fn index_mut(&mut self, end: EndId) -> &mut End {
        &mut self.slots[end.slot()].ends[end.index as usize % 2]
    }
}
