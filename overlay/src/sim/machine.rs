//! The computer that one peer runs on: its key, its address, its counters and its connections.

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::Sender,
    },
};

use bytes::Bytes;

use super::{
    Peer,
    connection::EndId,
    line::{Line, Relay},
    network::Event,
    skew::Skew,
};
use crate::{
    Block, Contact, Id, PublicKey, Time, Traffic,
    driver::{Accepts, ConnectionId, Lane, Meter, Runtime},
};

/// The port that every simulated peer listens on, until its address changes.
const PORT: u16 = 4000;
/// The bytes of datagrams that a socket holds for a paused peer: the default of Linux.
const RECEIVE_BUFFER: usize = 208 * 1024;
/// What the kernel charges to that buffer for a datagram, beside its bytes.
const BUFFER_ENTRY: usize = 768;
/// The table of connections grows by this many at a time.
const GROWTH: usize = 16;

/// What stands between a peer and the Internet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Nat {
    /// Nothing: anybody can dial it.
    #[default]
    None,
    /// A router that keeps its ports, so that two such peers can punch a hole.
    Punchable,
    /// A router that picks a new port for every connection. The peer can dial those without a
    /// router, and needs a relay to all others.
    Strict,
}

/// What one run of a peer shares with its handles.
pub(super) struct Process {
    pub(super) peer: Peer,
    /// The true time, in microseconds.
    pub(super) clock: Arc<AtomicU64>,
    pub(super) skew: Option<Skew>,
    pub(super) woken: Sender<Peer>,
    pub(super) meter: Meter,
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
        if let Event::Packet(_, Lane::Datagram, packet) | Event::Multicast(packet) = &event {
            self.buffered += packet.len() + BUFFER_ENTRY;
            if self.buffered > RECEIVE_BUFFER {
                return;
            }
        }
        self.backlog.push(event);
    }
}

pub(super) struct Machine {
    pub(super) id: Id,
    pub(super) key: PublicKey,
    ip: Ipv4Addr,
    pub(super) port: u16,
    pub(super) nat: Nat,
    /// The public block that its router is in.
    pub(super) block: Option<Block>,
    /// Absent if its link has no limit.
    pub(super) line: Option<Line>,
    /// Whether its LAN keeps multicast from it.
    pub(super) deaf: bool,
    /// Counts its stops, so that what one run began does not reach the next.
    pub(super) run: u32,
    /// Absent while the peer is stopped. The fields below belong to it too.
    pub(super) process: Option<Arc<Process>>,
    pub(super) pause: Option<Box<Pause>>,
    /// The earliest timer event in the calendar.
    pub(super) timer: Time,
    pub(super) bootstrap: Vec<Peer>,
    pub(super) accepts: Accepts,
    pub(super) relay: Relay,
    /// Indexed by [`ConnectionId`].
    pub(super) ends: Vec<Option<EndId>>,
}

impl Machine {
    pub(super) fn new(peer: Peer, key: PublicKey) -> Self {
        Self {
            id: key.id(),
            key,
            ip: ip(peer),
            port: PORT,
            nat: Nat::None,
            block: block(peer.0),
            line: None,
            deaf: false,
            run: 0,
            process: None,
            pause: None,
            timer: Time::NEVER,
            bootstrap: Vec::new(),
            accepts: Accepts::default(),
            relay: Relay::default(),
            ends: Vec::new(),
        }
    }

    /// Its QUIC and TCP multiaddrs.
    pub(super) fn addresses(&self) -> [Bytes; 2] {
        let (ip, port) = (self.ip.octets(), self.port.to_be_bytes());
        let quic = [&[0x04][..], &ip, &[0x91, 0x02], &port, &[0xcd, 0x03]].concat();
        let tcp = [&[0x04][..], &ip, &[0x06], &port].concat();
        [quic.into(), tcp.into()]
    }

    /// Whether a contact names its IP address.
    pub(super) fn is_at(&self, contact: &Contact) -> bool {
        contact.addresses().iter().any(|address| address.get(1..5) == Some(&self.ip.octets()))
    }

    /// Whether its address has changed since a contact was made.
    pub(super) fn has_moved_from(&self, contact: &Contact) -> bool {
        self.port != PORT && contact.addresses() != self.addresses()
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

/// The block with a number.
pub(super) fn block(number: u32) -> Option<Block> {
    Block::of(Ipv6Addr::from_bits((0x2001 << 32 | u128::from(number)) << 80).into())
}

fn ip(peer: Peer) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 0, 0, 1).to_bits().wrapping_add(peer.0))
}
