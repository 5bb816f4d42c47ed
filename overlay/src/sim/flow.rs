//! What one end holds once links have a capacity: what waits for its window, and what has come
//! out of order.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::{
    network::Event,
    transfer::{DATAGRAM_FRAME, HEADERS, STREAM_FRAME},
    window::Window,
};
use crate::{
    Alarm, Time,
    driver::quic_model::{DATAGRAM_SEND_BUFFER, SEGMENT},
};

/// What one IP packet carries.
pub(super) enum Load {
    Datagram(Bytes),
    Segment(Box<Segment>),
}

/// A piece of the stream, or of the handshake before it.
pub(super) struct Segment {
    number: u64,
    size: usize,
    /// How often it has been lost for want of a path.
    pub(super) failures: u32,
    /// What happens at the other end when all up to here has come.
    completes: Option<Event>,
}

impl Load {
    /// Its bytes without the packet's headers.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Datagram(packet) => DATAGRAM_FRAME + packet.len(),
            Self::Segment(segment) => STREAM_FRAME + segment.size,
        }
    }
}

#[derive(Default)]
pub(super) struct Flow {
    pub(super) window: Window,
    /// When an event will make it try the window again.
    pub(super) retry: Alarm,
    datagrams: VecDeque<Load>,
    datagram_bytes: usize,
    segments: VecDeque<Load>,
    written: u64,
    read: u64,
    early: BTreeMap<u64, Option<Event>>,
}

impl Flow {
    pub(super) fn takes_datagram(&self) -> bool {
        self.datagram_bytes + SEGMENT <= DATAGRAM_SEND_BUFFER
    }

    pub(super) fn push_datagram(&mut self, packet: Bytes) {
        self.datagram_bytes += packet.len();
        self.datagrams.push_back(Load::Datagram(packet));
    }

    /// Adds bytes to the stream. The event happens at the other end when they have all come.
    pub(super) fn write(&mut self, bytes: usize, event: Event) {
        let (count, mut event) = (bytes.div_ceil(SEGMENT).max(1), Some(event));
        for index in 0..count {
            let (number, size) = (self.written, (bytes - index * SEGMENT).min(SEGMENT));
            let completes = event.take_if(|_| index + 1 == count);
            let segment = Segment { number, size, failures: 0, completes };
            self.segments.push_back(Load::Segment(Box::new(segment)));
            self.written += 1;
        }
    }

    pub(super) fn repeat(&mut self, segment: Box<Segment>) {
        self.segments.push_front(Load::Segment(segment));
    }

    /// The next packet, if there is one, or else when the window may have room for it. Datagrams go
    /// first, as in quinn.
    pub(super) fn next(&mut self, now: Time) -> Result<Load, Time> {
        let lane = if self.datagrams.is_empty() { &mut self.segments } else { &mut self.datagrams };
        let size = HEADERS + lane.front().ok_or(Time::NEVER)?.size();
        self.window.closed_until(now, size).map_or(Ok(()), Err)?;
        let load = lane.pop_front().ok_or(Time::NEVER)?;
        if let Load::Datagram(packet) = &load {
            self.datagram_bytes -= packet.len();
        }
        Ok(load)
    }

    /// Takes a segment from the other end, and hands over what is then complete.
    pub(super) fn read(&mut self, segment: Segment, mut deliver: impl FnMut(Event)) {
        self.early.insert(segment.number, segment.completes);
        while let Some(completed) = self.early.remove(&self.read) {
            completed.into_iter().for_each(&mut deliver);
            self.read += 1;
        }
    }
}
