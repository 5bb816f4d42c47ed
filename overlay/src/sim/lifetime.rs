//! How connections begin, stay alive and end.

use std::time::Duration;

use super::{
    Peer,
    connection::{End, EndId, Path, State},
    network::{Event, Network},
    transfer::{ACK_FRAME, HEADERS, STREAM_FRAME},
};
use crate::{
    Contact, DialError, Time, backoff,
    driver::{
        LinkEvent, NewConnection, Target,
        quic_model::{
            ACCEPT_BYTES, HANDSHAKE_BYTES, IDLE_TIMEOUT, INITIAL_BYTES, KEEP_ALIVE, SEGMENT,
        },
    },
};

/// The packets of each side's half of opening a connection.
pub(super) const HANDSHAKE_PACKETS: usize = 7;
/// The bytes of that for Noise through a relay.
const CIRCUIT_BYTES: usize = 2500;
/// How long the first packet waits for an answer. The wait doubles each time.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// One pass this often over a peer's connections replaces a timer for each.
pub(super) const SWEEP: Duration = Duration::from_secs(5);

/// The one-way trips through a relay that come before a circuit's handshake, and those from its end
/// until a hole is punched.
const CIRCUIT_TRIPS: u32 = 5;
const PUNCH_TRIPS: u32 = 6;

/// A dial whose latest packet is arriving, or whose time is up.
pub(super) struct Dial {
    target: Target,
    listener: Option<Peer>,
    path: Path,
    /// For a hole punch: the relayed connection on which both sides have agreed to dial at once.
    punch: Option<EndId>,
    run: u32,
    tries: u32,
    /// Whether the dialler's own uplink has dropped the first packet.
    dropped: bool,
    ends: Time,
}

impl Network {
    pub(super) fn dial(&mut self, peer: Peer, target: Target) {
        let machine = &self.machines[peer.index()];
        let is_connected =
            |other| machine.ends.iter().flatten().any(|&end| self.connections[end].remote == other);
        let find = |contact: &Contact| {
            self.find(contact.id(), |twin| self.machines[twin.index()].is_at(contact))
        };
        let (listener, path) = match &target {
            Target::Bootstrap(index) => (machine.bootstrap.get(*index).copied(), Path::Direct),
            Target::Peer { peer, relay: None, .. } => (find(peer), Path::Direct),
            Target::Peer { peer, relay: Some(relay), .. } => {
                let relay = self.find(*relay, is_connected);
                relay.map_or((None, Path::Broken), |relay| (find(peer), Path::Through(relay)))
            }
        };
        let trips = if path == Path::Direct { 1 } else { CIRCUIT_TRIPS };
        let wait = listener.map_or(DIAL_TIMEOUT, |to| trips * self.delay(peer, to, path));
        let ends = self.now + DIAL_TIMEOUT;
        let (run, first) = (machine.run, listener.filter(|_| path == Path::Direct));
        let queued = first.map_or(Some(Duration::ZERO), |to| self.send_initial(peer, to));
        let (wait, dropped) = (wait + queued.unwrap_or_default(), queued.is_none());
        let dial = Dial { target, listener, path, punch: None, run, tries: 0, dropped, ends };
        self.after(wait.min(DIAL_TIMEOUT), peer, Event::Dial(Box::new(dial)));
    }

    pub(super) fn on_dial(&mut self, peer: Peer, mut dial: Box<Dial>) -> Option<LinkEvent> {
        if dial.run != self.machines[peer.index()].run {
            return None;
        }
        let Some(listener) = dial.listener.filter(|_| self.now < dial.ends) else {
            let error = DialError::Unreachable("nobody answered".into());
            return dial.punch.is_none().then_some(LinkEvent::DialFailed(dial.target, error));
        };
        if listener == peer {
            return Some(LinkEvent::DialFailed(dial.target, DialError::OwnAddress));
        }
        let open = self.paths.is_open(peer, listener) && self.paths.is_open(listener, peer);
        let passes = match (dial.path, dial.punch, &dial.target) {
            (Path::Through(relay), ..) => self.can_relay(relay, [peer, listener]),
            (_, Some(circuit), _) if !self.connections.is_open(circuit) => return None,
            (_, Some(circuit), _) => open && self.reaches(circuit),
            (.., Target::Peer { peer: it, .. }) => open && self.answers([peer, listener], Some(it)),
            (.., Target::Bootstrap(_)) => open && self.answers([peer, listener], None),
        };
        // A later try is put on the uplink only now, which saves an event.
        if dial.path == Path::Direct && (dial.tries > 0 || dial.punch.is_some()) {
            dial.dropped = self.send_initial(peer, listener).is_none();
        }
        let heard = passes && !dial.dropped && self.machines[listener.index()].is_running();
        if heard && !self.paths.loses(peer) {
            self.handshake([peer, listener], *dial);
        } else {
            let wait = backoff(FIRST_RETRY, dial.tries, dial.ends - self.now);
            dial.tries += 1;
            self.after(wait, peer, Event::Dial(dial));
        }
        None
    }

    /// How long a dial's first packet spends on the uplink, unless it is dropped there.
    fn send_initial(&mut self, from: Peer, to: Peer) -> Option<Duration> {
        self.machines[from.index()].count_out(1, INITIAL_BYTES);
        self.uplink(from, to, INITIAL_BYTES)
    }

    fn delay(&self, from: Peer, to: Peer, path: Path) -> Duration {
        match path {
            Path::Through(relay) => self.paths.delay(from, relay) + self.paths.delay(relay, to),
            Path::Direct | Path::Broken => self.paths.delay(from, to),
        }
    }

    /// The first packet has arrived. The answer opens the dialler's end, and a third the other.
    fn handshake(&mut self, peers @ [dialler, listener]: [Peer; 2], dial: Dial) {
        let delay = self.delay(dialler, listener, dial.path);
        let first = self.connections.open(peers, dial.path, delay, self.now);
        let bootstrap = if let Target::Bootstrap(index) = dial.target { Some(index) } else { None };
        for end in [first, first.other()] {
            let machine = &mut self.machines[self.connections[end].peer.index()];
            machine.count_in(HANDSHAKE_PACKETS);
            self.connections[end].id = machine.attach(end);
        }
        if self.limited {
            self.after(dial.ends - self.now, dialler, Event::Expire(first));
            self.handshakes.insert(first, dial);
            let wait = self.machines[listener.index()].accepts.wait(self.now);
            return self.after(wait, listener, Event::Accept(first.other(), bootstrap));
        }
        let mut time = self.now;
        for (end, bootstrap) in [(first, bootstrap), (first.other(), None)] {
            self.count_out(end, HANDSHAKE_PACKETS, handshake_bytes(end, dial.path));
            time = time + delay + self.retransmissions(end.other(), SEGMENT);
            self.connections[end.other()].stream_arrives = time;
            self.calendar.push(time, (self.connections[end].peer, Event::Up(end, bootstrap)));
        }
        self.plan_punch(first, dial, time);
    }

    /// Sends an end's part of the handshake, which opens the other end.
    pub(super) fn send_handshake(&mut self, end: EndId, bootstrap: Option<usize>) {
        let Some(&End { peer, path, .. }) = self.connections.get(end) else { return };
        let bytes = handshake_bytes(end, path);
        let packets = bytes.div_ceil(SEGMENT);
        self.machines[peer.index()].count_out(HANDSHAKE_PACKETS - packets, 0);
        let payload = bytes - packets * (HEADERS + STREAM_FRAME);
        self.transmit(end, |flow| flow.write(payload, Event::Up(end.other(), bootstrap)));
    }

    /// Has the dialler of a relayed connection, which is open at both ends by then, punch a hole.
    fn plan_punch(&mut self, circuit: EndId, dial: Dial, open: Time) {
        let End { peer, remote, .. } = self.connections[circuit];
        if dial.path != Path::Direct && self.can_punch([peer, remote]) {
            let (ends, delay) = (self.now + DIAL_TIMEOUT, self.connections[circuit].delay());
            let punch = Dial { path: Path::Direct, punch: Some(circuit), tries: 0, ends, ..dial };
            self.calendar.push(open + PUNCH_TRIPS * delay, (peer, Event::Dial(Box::new(punch))));
        }
    }

    pub(super) fn on_expire(&mut self, peer: Peer, end: EndId) -> Option<LinkEvent> {
        let dial = self.handshakes.swap_remove(&end)?;
        self.on_down(end);
        let awaited = dial.punch.is_none() && dial.run == self.machines[peer.index()].run;
        let error = DialError::Unreachable("the handshake took too long".into());
        awaited.then_some(LinkEvent::DialFailed(dial.target, error))
    }

    pub(super) fn on_up(&mut self, id: EndId, bootstrap: Option<usize>) -> Option<LinkEvent> {
        self.connections.get(id).filter(|end| end.state == State::Opening)?;
        if let Some(dial) = self.handshakes.swap_remove(&id) {
            self.send_handshake(id, None);
            self.plan_punch(id, dial, self.now + self.connections[id].delay());
        }
        let end = &self.connections[id];
        let mut new = NewConnection::new(end.id, self.machines[end.remote.index()].id, None);
        (new.dialled, new.bootstrap) = (id.is_dialler(), bootstrap);
        let [own, theirs] = [end.peer, end.remote].map(|it| self.machines[it.index()].block);
        new.block = theirs.filter(|_| own != theirs && !self.paths.share_lan(end.peer, end.remote));
        match end.path {
            Path::Through(relay) => new.relay = Some(self.machines[relay.index()].id),
            _ => (new.round_trip, new.datagram_size) = (Some(2 * end.delay()), SEGMENT),
        }
        self.connections[id].state = State::Open;
        Some(LinkEvent::Up(new))
    }

    pub(super) fn on_down(&mut self, end: EndId) -> Option<LinkEvent> {
        let &End { state, id, .. } =
            self.connections.get(end).filter(|it| it.state != State::Closed)?;
        self.release(end);
        (state == State::Open).then_some(LinkEvent::Down(id))
    }

    pub(super) fn close(&mut self, end: EndId) {
        self.reset(end);
        self.release(end);
    }

    /// Tells the other end that this one is gone, in one packet that is not sent again.
    pub(super) fn reset(&mut self, end: EndId) {
        let End { peer, remote, .. } = self.connections[end];
        self.machines[peer.index()].count_out(1, HEADERS + ACK_FRAME);
        let Some(wait) = self.uplink(peer, remote, HEADERS + ACK_FRAME) else { return };
        if self.reaches(end) && !self.paths.loses(peer) {
            self.machines[remote.index()].count_in(1);
            self.send(end, wait, Event::Down(end.other()));
        }
    }

    /// Ends a peer's run without a packet to anyone.
    pub(super) fn switch_off(&mut self, peer: Peer) {
        self.break_circuits(peer);
        for end in self.ends_of(peer) {
            self.handshakes.swap_remove(&end);
            self.release(end);
        }
        let machine = &mut self.machines[peer.index()];
        machine.run += 1;
        (machine.process, machine.pause, machine.timer) = (None, None, Time::NEVER);
        machine.ends = Vec::new();
    }

    pub(super) fn sweep(&mut self, peer: Peer) {
        for end in self.ends_of(peer) {
            self.settle(end);
            let silence = self.now - self.connections[end].heard;
            if self.connections[end].state == State::Opening && !self.limited {
                continue;
            } else if silence >= IDLE_TIMEOUT {
                self.after(Duration::ZERO, peer, Event::Down(end));
            } else if silence >= KEEP_ALIVE && end.is_dialler() {
                self.keep_alive(end);
            }
        }
        self.after(SWEEP, peer, Event::Sweep(self.machines[peer.index()].run));
    }

    fn keep_alive(&mut self, end: EndId) {
        let End { peer: from, remote: to, .. } = self.connections[end];
        self.machines[from.index()].count_out(1, HEADERS + 1);
        if !self.reaches(end) || !self.machines[to.index()].is_running() || self.paths.loses(from) {
            return;
        }
        self.machines[to.index()].count_in(1);
        if self.connections[end.other()].state == State::Closed {
            return self.reset(end.other());
        }
        self.connections[end.other()].heard = self.now;
        self.count_acknowledgements(end.other(), 1, self.now);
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
        let End { peer, id, .. } = self.connections[end];
        self.machines[peer.index()].ends[id.0 as usize] = None;
        self.stalled.swap_remove(&end);
        self.connections.close(end);
    }
}

/// What an end sends to open its connection, after the first packet of the dial.
fn handshake_bytes(end: EndId, path: Path) -> usize {
    match path {
        Path::Direct if end.is_dialler() => HANDSHAKE_BYTES - INITIAL_BYTES,
        Path::Direct => ACCEPT_BYTES,
        Path::Through(_) | Path::Broken => CIRCUIT_BYTES,
    }
}
