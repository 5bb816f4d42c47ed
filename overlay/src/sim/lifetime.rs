//! How connections begin, stay alive and end.

use std::time::Duration;

use super::{
    Peer,
    connection::{EndId, State},
    machine::Machine,
    network::{Event, Network},
    transfer::{ACK_FRAME, HEADERS, SEGMENT},
};
use crate::{DialError, LinkEvent, Target, Time};

/// Each side's half of opening a connection, which takes 20 KB in all with rust-libp2p.
const HANDSHAKE_BYTES: usize = 10_000;
const HANDSHAKE_PACKETS: usize = 12;
/// The first packet of a handshake is padded to this.
const INITIAL: usize = 1228;
/// How long the first packet waits for an answer. The wait doubles each time.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// The dialler pings a connection that has been idle for this long.
const KEEP_ALIVE: Duration = Duration::from_secs(25);
/// A connection ends when nothing has been heard on it for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// One pass this often over a peer's connections replaces a timer for each.
pub(super) const SWEEP: Duration = Duration::from_secs(5);

/// A dial whose latest packet is arriving, or whose time is up.
pub(super) struct Dial {
    target: Target,
    listener: Option<Peer>,
    life: u32,
    retry: Duration,
    ends: Time,
}

impl Network {
    pub(super) fn dial(&mut self, peer: Peer, target: Target) {
        let machine = &self.machines[peer.index()];
        let listener = match &target {
            Target::Bootstrap(index) => machine.bootstrap.get(*index).copied(),
            Target::Peer(contact) => {
                self.identities.get_index_of(&contact.id()).map(|index| Peer(index as u32))
            }
        };
        let ends = self.now + DIAL_TIMEOUT;
        let dial = Dial { target, listener, life: machine.life, retry: FIRST_RETRY, ends };
        let delay = listener.map_or(DIAL_TIMEOUT, |listener| self.paths.delay(peer, listener));
        self.after(delay.min(DIAL_TIMEOUT), peer, Event::Dial(Box::new(dial)));
    }

    pub(super) fn on_dial(&mut self, peer: Peer, mut dial: Box<Dial>) -> Option<LinkEvent> {
        if dial.life != self.machines[peer.index()].life {
            return None;
        }
        let Some(listener) = dial.listener.filter(|_| self.now < dial.ends) else {
            let error = DialError::Unreachable("nobody answered".into());
            return Some(LinkEvent::DialFailed(dial.target, error));
        };
        if listener == peer {
            return Some(LinkEvent::DialFailed(dial.target, DialError::OwnAddress));
        }
        let open = self.paths.is_open(peer, listener) && self.paths.is_open(listener, peer);
        if open && self.machines[listener.index()].is_running() && !self.paths.loses() {
            self.shake_hands(peer, listener, &dial.target);
        } else {
            self.machines[peer.index()].count_out(1, INITIAL);
            let wait = dial.retry.min(dial.ends - self.now);
            dial.retry *= 2;
            self.after(wait, peer, Event::Dial(dial));
        }
        None
    }

    /// The first packet has arrived. The answer opens the dialler's end, and a third the other.
    fn shake_hands(&mut self, dialler: Peer, listener: Peer, target: &Target) {
        let delay = self.paths.delay(dialler, listener);
        let first = self.connections.open([dialler, listener], delay, self.now);
        let bootstrap = if let Target::Bootstrap(index) = target { Some(*index) } else { None };
        let mut time = self.now;
        for (end, peer, bootstrap) in [(first, dialler, bootstrap), (first.other(), listener, None)]
        {
            let machine = &mut self.machines[peer.index()];
            machine.count_out(HANDSHAKE_PACKETS, HANDSHAKE_BYTES);
            machine.count_in(HANDSHAKE_PACKETS);
            self.connections[end].id = machine.attach(end);
            time = time + delay + self.retransmissions(end.other(), SEGMENT);
            self.connections[end.other()].stream_arrives = time;
            self.calendar.push(time, (peer, Event::Up(end, bootstrap)));
        }
    }

    pub(super) fn on_up(&mut self, end: EndId, bootstrap: Option<usize>) -> Option<LinkEvent> {
        self.connections.state(end).filter(|&state| state == State::Opening)?;
        self.connections[end].state = State::Open;
        Some(LinkEvent::Up {
            connection: self.connections[end].id,
            peer: self.identity(self.connections[end.other()].peer).0,
            bootstrap,
            round_trip: Some(2 * self.connections.delay(end)),
            datagram_size: SEGMENT,
        })
    }

    pub(super) fn on_down(&mut self, end: EndId) -> Option<LinkEvent> {
        let state = self.connections.state(end).filter(|&state| state != State::Closed)?;
        let id = self.connections[end].id;
        self.release(end);
        (state == State::Open).then_some(LinkEvent::Down(id))
    }

    pub(super) fn close(&mut self, end: EndId) {
        self.reset(end);
        self.release(end);
    }

    /// Tells the other end that this one is gone, in one packet that is not sent again.
    pub(super) fn reset(&mut self, end: EndId) {
        self.machines[self.connections[end].peer.index()].count_out(1, HEADERS + ACK_FRAME);
        if self.reaches(end) && !self.paths.loses() {
            let to = self.connections[end.other()].peer;
            self.machines[to.index()].count_in(1);
            self.after(self.connections.delay(end), to, Event::Down(end.other()));
        }
    }

    /// Ends a peer's run without a packet to anyone.
    pub(super) fn switch_off(&mut self, peer: Peer) {
        for end in self.ends_of(peer) {
            self.release(end);
        }
        let machine = &mut self.machines[peer.index()];
        *machine = Machine::off(machine.life + 1);
    }

    pub(super) fn sweep(&mut self, peer: Peer) {
        for end in self.ends_of(peer) {
            self.settle(end);
            let silence = self.now - self.connections[end].heard;
            if self.connections[end].state == State::Opening {
                continue;
            } else if silence >= IDLE_TIMEOUT {
                self.after(Duration::ZERO, peer, Event::Down(end));
            } else if silence >= KEEP_ALIVE && end.is_dialler() {
                self.keep_alive(end);
            }
        }
        self.after(SWEEP, peer, Event::Sweep(self.machines[peer.index()].life));
    }

    fn keep_alive(&mut self, end: EndId) {
        let (from, to) = (self.connections[end].peer, self.connections[end.other()].peer);
        self.machines[from.index()].count_out(1, HEADERS + 1);
        if !self.reaches(end) || !self.machines[to.index()].is_running() || self.paths.loses() {
            return;
        }
        self.machines[to.index()].count_in(1);
        if self.connections[end.other()].state == State::Closed {
            return self.reset(end.other());
        }
        self.connections[end.other()].heard = self.now;
        self.count_acknowledgements(end.other(), 1);
        if self.reaches(end.other()) {
            // Dated when it was due, or the pace of the sweeps would stretch the interval.
            let heard = &mut self.connections[end].heard;
            *heard = *heard + KEEP_ALIVE;
        }
    }

    fn ends_of(&self, peer: Peer) -> Vec<EndId> {
        self.machines[peer.index()].ends.iter().flatten().copied().collect()
    }

    fn release(&mut self, end: EndId) {
        let (peer, id) = (self.connections[end].peer, self.connections[end].id);
        self.machines[peer.index()].ends[id.0 as usize] = None;
        self.stalled.swap_remove(&end);
        self.connections.close(end);
    }
}
