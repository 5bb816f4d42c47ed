//! How connections begin, stay alive and end.

use std::time::Duration;

use super::{
    Peer,
    connection::{EndId, Path, State},
    machine::{self, Machine},
    network::{Event, Network},
    transfer::{ACK_FRAME, HEADERS},
};
use crate::{
    Contact, DialError, Time, backoff,
    driver::{
        LinkEvent, NewConnection, Target,
        quic_model::{HANDSHAKE_BYTES, IDLE_TIMEOUT, KEEP_ALIVE, SEGMENT},
    },
};

/// The packets of each side's half of opening a connection.
pub(super) const HANDSHAKE_PACKETS: usize = 12;
/// The bytes of that for Noise through a relay.
const CIRCUIT_BYTES: usize = 2500;
/// The first packet of a handshake is padded to this.
const INITIAL: usize = 1228;
/// How long the first packet waits for an answer. The wait doubles each time.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// One pass this often over a peer's connections replaces a timer for each.
pub(super) const SWEEP: Duration = Duration::from_secs(5);

/// The one-way trips through a relay before a circuit's own handshake ends it as a direct one would,
/// and from then until a hole is punched.
const CIRCUIT_TRIPS: u32 = 5;
const PUNCH_TRIPS: u32 = 6;

/// A dial whose latest packet is arriving, or whose time is up.
pub(super) struct Dial {
    target: Target,
    listener: Option<Peer>,
    way: Way,
    life: u32,
    tries: u32,
    ends: Time,
}

#[derive(Clone, Copy)]
enum Way {
    Direct,
    Through(Peer),
    /// Both sides dial at once, as they have agreed on this relayed connection.
    Punch(EndId),
}

impl Network {
    pub(super) fn dial(&mut self, peer: Peer, target: Target) {
        let machine = &self.machines[peer.index()];
        let find = |contact: &Contact| self.holder(contact.id(), |it| machine::is_at(it, contact));
        let is_connected = |other| {
            machine.ends.iter().flatten().any(|end| self.connections[end.other()].peer == other)
        };
        let (listener, way) = match &target {
            Target::Bootstrap(index) => (machine.bootstrap.get(*index).copied(), Way::Direct),
            Target::Peer { peer, relay: None, .. } => (find(peer), Way::Direct),
            Target::Peer { peer, relay: Some(relay), .. } => {
                let relay = self.holder(*relay, is_connected);
                relay.map_or((None, Way::Direct), |relay| (find(peer), Way::Through(relay)))
            }
        };
        let trips = if matches!(way, Way::Direct) { 1 } else { CIRCUIT_TRIPS };
        let delay =
            listener.map_or(DIAL_TIMEOUT, |listener| trips * self.delay(peer, listener, way));
        self.start_dial(peer, (target, listener, way), delay.min(DIAL_TIMEOUT));
    }

    pub(super) fn on_dial(&mut self, peer: Peer, mut dial: Box<Dial>) -> Option<LinkEvent> {
        if dial.life != self.machines[peer.index()].life {
            return None;
        }
        let Some(listener) = dial.listener.filter(|_| self.now < dial.ends) else {
            let error = DialError::Unreachable("nobody answered".into());
            let punch = matches!(dial.way, Way::Punch(_));
            return (!punch).then_some(LinkEvent::DialFailed(dial.target, error));
        };
        if listener == peer {
            return Some(LinkEvent::DialFailed(dial.target, DialError::OwnAddress));
        }
        let open = self.paths.is_open(peer, listener) && self.paths.is_open(listener, peer);
        let passes = match (dial.way, &dial.target) {
            (Way::Through(relay), _) => self.can_relay(relay, [peer, listener]),
            (Way::Punch(end), _) if self.connections.state(end) != Some(State::Open) => {
                return None;
            }
            (Way::Punch(end), _) => open && self.reaches(end),
            (Way::Direct, Target::Peer { peer: contact, .. }) => {
                open && self.answers([peer, listener], Some(contact))
            }
            (Way::Direct, _) => open && self.answers([peer, listener], None),
        };
        if passes && self.machines[listener.index()].is_running() && !self.paths.loses() {
            self.shake_hands(peer, listener, *dial);
        } else {
            self.machines[peer.index()].count_out(1, INITIAL);
            let wait = backoff(FIRST_RETRY, dial.tries, dial.ends - self.now);
            dial.tries += 1;
            self.after(wait, peer, Event::Dial(dial));
        }
        None
    }

    fn start_dial(&mut self, peer: Peer, dial: (Target, Option<Peer>, Way), wait: Duration) {
        let ((target, listener, way), life) = (dial, self.machines[peer.index()].life);
        let ends = self.now + DIAL_TIMEOUT;
        let dial = Dial { target, listener, way, life, tries: 0, ends };
        self.after(wait, peer, Event::Dial(Box::new(dial)));
    }

    fn delay(&self, from: Peer, to: Peer, way: Way) -> Duration {
        match way {
            Way::Through(relay) => self.paths.delay(from, relay) + self.paths.delay(relay, to),
            Way::Direct | Way::Punch(_) => self.paths.delay(from, to),
        }
    }

    /// The first packet has arrived. The answer opens the dialler's end, and a third the other.
    fn shake_hands(&mut self, dialler: Peer, listener: Peer, Dial { target, way, .. }: Dial) {
        let (peers, delay) = ([dialler, listener], self.delay(dialler, listener, way));
        let path = if let Way::Through(relay) = way { Path::Through(relay) } else { Path::Direct };
        let first = self.connections.open(peers, path, delay, self.now);
        let bootstrap = if let Target::Bootstrap(index) = target { Some(index) } else { None };
        let bytes = if path == Path::Direct { HANDSHAKE_BYTES } else { CIRCUIT_BYTES };
        let mut time = self.now;
        for (end, peer, bootstrap) in [(first, dialler, bootstrap), (first.other(), listener, None)]
        {
            self.count_out(end, HANDSHAKE_PACKETS, bytes);
            let machine = &mut self.machines[peer.index()];
            machine.count_in(HANDSHAKE_PACKETS);
            self.connections[end].id = machine.attach(end);
            time = time + delay + self.retransmissions(end.other(), SEGMENT);
            self.connections[end.other()].stream_arrives = time;
            self.calendar.push(time, (peer, Event::Up(end, bootstrap)));
        }
        if path != Path::Direct && self.can_punch(peers) {
            let wait = (time - self.now) + PUNCH_TRIPS * delay;
            self.start_dial(dialler, (target, Some(listener), Way::Punch(first)), wait);
        }
    }

    pub(super) fn on_up(&mut self, end: EndId, bootstrap: Option<usize>) -> Option<LinkEvent> {
        self.connections.state(end).filter(|&state| state == State::Opening)?;
        self.connections[end].state = State::Open;
        let peer = self.identity(self.connections[end.other()].peer).0;
        let mut new = NewConnection::new(self.connections[end].id, peer, None);
        (new.dialled, new.bootstrap) = (end.is_dialler(), bootstrap);
        match self.connections.path(end) {
            Path::Through(relay) => new.relay = Some(self.identity(relay).0),
            _ => {
                (new.round_trip, new.datagram_size) =
                    (Some(2 * self.connections.delay(end)), SEGMENT)
            }
        }
        Some(LinkEvent::Up(new))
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
        self.break_circuits(peer);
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

    pub(super) fn ends_of(&self, peer: Peer) -> Vec<EndId> {
        self.machines[peer.index()].ends.iter().flatten().copied().collect()
    }

    fn release(&mut self, end: EndId) {
        let (peer, id) = (self.connections[end].peer, self.connections[end].id);
        self.machines[peer.index()].ends[id.0 as usize] = None;
        self.stalled.swap_remove(&end);
        self.connections.close(end);
    }
}
