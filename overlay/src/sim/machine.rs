//! The computer that one peer runs on: its address, its counters and its table of connections.

use std::{
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::Sender,
    },
};

use bytes::Bytes;

use super::{Peer, connection::EndId, network::Event, skew::Skew};
use crate::{
    Contact, Time, Traffic,
    driver::{ConnectionId, Meter, Runtime},
};

/// The port that every simulated peer listens on.
const PORT: u16 = 4000;
/// The bytes of datagrams that a socket holds for a paused peer: the default of Linux.
const RECEIVE_BUFFER: usize = 208 * 1024;
/// What the kernel charges to that buffer for a datagram, beside its bytes.
const BUFFER_ENTRY: usize = 768;
/// The table of connections grows by this many at a time.
const GROWTH: usize = 16;

/// What one run of a peer shares with its handles.
pub(super) struct Process {
    peer: Peer,
    clock: Arc<AtomicU64>,
    skew: Option<Skew>,
    woken: Sender<Peer>,
    meter: Meter,
}

impl Process {
    pub(super) fn new(
        peer: Peer,
        clock: Arc<AtomicU64>,
        skew: Option<Skew>,
        woken: Sender<Peer>,
    ) -> Arc<Self> {
        Arc::new(Self { peer, clock, skew, woken, meter: Meter::default() })
    }

    /// The true time of a moment on its own clock.
    pub(super) fn when(&self, own: Time) -> Time {
        self.skew.as_ref().map_or(own, |skew| skew.when(own))
    }
}

impl Runtime for Process {
    fn now(&self) -> Time {
        let now = Time::from_micros(self.clock.load(Relaxed));
        self.skew.as_ref().map_or(now, |skew| skew.own(now))
    }

    fn traffic(&self) -> Traffic {
        self.meter.read()
    }

    fn wake(&self) {
        // A handle may outlive the simulator.
        self.woken.send(self.peer).ok();
    }
}

/// What happens to a peer while it is paused.
#[derive(Default)]
pub(super) struct Pause {
    pub(super) until: Time,
    pub(super) backlog: Vec<Event>,
    buffered: usize,
}

impl Pause {
    pub(super) fn defer(&mut self, event: Event) {
        if let Event::Datagram(_, packet) | Event::Multicast(packet) = &event {
            self.buffered += packet.len() + BUFFER_ENTRY;
            if self.buffered > RECEIVE_BUFFER {
                return;
            }
        }
        self.backlog.push(event);
    }
}

pub(super) struct Machine {
    /// Absent while the peer is dead.
    pub(super) process: Option<Arc<Process>>,
    /// Counts its deaths, so that what one run began does not reach the next.
    pub(super) life: u32,
    pub(super) pause: Option<Box<Pause>>,
    /// The earliest timer event in the calendar.
    pub(super) timer: Time,
    pub(super) bootstrap: Vec<Peer>,
    /// Indexed by [`ConnectionId`].
    pub(super) ends: Vec<Option<EndId>>,
}

impl Machine {
    pub(super) fn off(life: u32) -> Self {
        let (process, pause, bootstrap, ends) = Default::default();
        Self { process, life, pause, timer: Time::NEVER, bootstrap, ends }
    }

    /// Whether its transport answers packets.
    pub(super) fn is_running(&self) -> bool {
        self.process.is_some() && self.pause.is_none()
    }

    /// Gives a connection the lowest free number.
    pub(super) fn attach(&mut self, end: EndId) -> ConnectionId {
        let index = self.ends.iter().position(Option::is_none).unwrap_or_else(|| {
            if self.ends.len() == self.ends.capacity() {
                self.ends.reserve_exact(GROWTH);
            }
            self.ends.push(None);
            self.ends.len() - 1
        });
        self.ends[index] = Some(end);
        ConnectionId(index as u32)
    }

    pub(super) fn count_in(&self, packets: usize) {
        self.process.iter().for_each(|process| process.meter.count_in(packets));
    }

    pub(super) fn count_out(&self, packets: usize, bytes: usize) {
        self.process.iter().for_each(|process| process.meter.count_out(packets, bytes));
    }
}

/// A peer's address as a user would write it.
pub(super) fn address(peer: Peer) -> String {
    format!("{}:{PORT}", ip(peer))
}

/// A peer's QUIC and TCP multiaddrs, after so many changes of address.
pub(super) fn addresses(peer: Peer, moves: u16) -> [Bytes; 2] {
    let (ip, port) = (ip(peer).octets(), PORT.wrapping_add(moves).to_be_bytes());
    let quic = [&[0x04][..], &ip, &[0x91, 0x02], &port, &[0xcd, 0x03]].concat();
    let tcp = [&[0x04][..], &ip, &[0x06], &port].concat();
    [quic.into(), tcp.into()]
}

/// Whether a contact names a peer's IP address.
pub(super) fn is_at(peer: Peer, contact: &Contact) -> bool {
    contact.addresses().iter().any(|address| address.get(1..5) == Some(&ip(peer).octets()))
}

fn ip(peer: Peer) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 0, 0, 1).to_bits().wrapping_add(peer.0))
}
