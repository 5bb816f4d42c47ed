//! A packet's way once links have a capacity: through its connection's window, the sender's uplink,
//! a relay's line if there is one, and the receiver's downlink.

use std::time::Duration;

use bytes::Bytes;

use super::{
    Peer,
    connection::{End, EndId, Path, State},
    flow::{Flow, Load, Segment},
    network::{Event, Network},
    transfer::{CIRCUIT_FRAME, HEADERS},
};
use crate::{Time, driver::Lane};

/// A packet leaves a downlink this much early, so that most need no second event.
const NEGLIGIBLE: Duration = Duration::from_millis(1);
/// A sender is told of a wait at the far end from this length on, since it slows its window.
const NOTICEABLE: Duration = Duration::from_millis(5);

/// What a packet has reached.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    Relay,
    /// Its turn at the relay.
    Turn,
    Downlink,
    Receiver,
}

impl Network {
    /// Adds something to what an end has to send, and sends what its window allows.
    pub(super) fn transmit(&mut self, end: EndId, add: impl FnOnce(&mut Flow)) {
        if self.connections.get(end).is_none_or(|end| end.state == State::Closed) {
            return;
        }
        add(self.connections[end].flow());
        loop {
            let (peer, flow) = (self.connections[end].peer, self.connections[end].flow());
            match flow.next(self.now) {
                Ok(load) => self.launch(end, load),
                Err(due) if due < flow.retry.time() => {
                    flow.retry.set(due);
                    return self.calendar.push(due, (peer, Event::Window(end)));
                }
                Err(_) => return,
            }
        }
    }

    /// Takes a packet from the end `from` one stage further. `peer` is where it is.
    pub(super) fn on_transit(&mut self, peer: Peer, from: EndId, stage: Stage, load: Load) {
        let Some(&End { peer: sender, remote, path, .. }) = self.connections.get(from) else {
            return;
        };
        let size = HEADERS + load.size() + if path == Path::Direct { 0 } else { CIRCUIT_FRAME };
        if let Stage::Relay = stage
            && let wait = self.machines[peer.index()].relay.wait(self.now, size)
            && !wait.is_zero()
        {
            self.report_wait(from, wait);
            return self.after(wait, peer, Event::Transit(from, Stage::Turn, load));
        }
        let passed = match stage {
            Stage::Relay | Stage::Turn => self.downlink(peer, sender, size).and_then(|wait| {
                let wait = wait + self.uplink(peer, remote, size)?;
                let lost = self.paths.loses(peer);
                self.report_wait(from, wait);
                (!lost).then(|| (wait + self.paths.delay(peer, remote), Stage::Downlink))
            }),
            Stage::Downlink => {
                let neighbour = if let Path::Through(relay) = path { relay } else { sender };
                let wait = self.downlink(peer, neighbour, size);
                self.report_wait(from, wait.unwrap_or_default());
                wait.map(|wait| (wait.saturating_sub(NEGLIGIBLE), Stage::Receiver))
            }
            Stage::Receiver => Some((Duration::ZERO, stage)),
        };
        match passed {
            Some((Duration::ZERO, Stage::Receiver)) => self.deliver(from.other(), load),
            Some((wait, stage)) => self.after(wait, remote, Event::Transit(from, stage, load)),
            None => {
                let segment = if let Load::Segment(segment) = load { Some(segment) } else { None };
                let (delay, failures) =
                    (self.connections[from].delay(), segment.as_ref().map_or(0, |it| it.failures));
                let wait = self.probe_timeout(from, failures).saturating_sub(delay);
                self.after(wait, sender, Event::Lost(from, self.now - delay, segment));
            }
        }
    }

    /// An end has noticed the loss of a packet that it sent at this time.
    pub(super) fn on_lost(&mut self, end: EndId, sent: Time, segment: Option<Box<Segment>>) {
        // The wait doubles only while nothing at all gets through.
        let (now, cut) = (self.now, self.connections.get(end).is_some() && !self.reaches(end));
        self.transmit(end, |flow| {
            flow.window.shrink(sent, now);
            if let Some(mut segment) = segment {
                segment.failures = if cut { segment.failures + 1 } else { 0 };
                flow.repeat(segment);
            }
        });
    }

    /// How long a packet for `to` spends on a peer's uplink, unless it is dropped there.
    pub(super) fn uplink(&mut self, peer: Peer, to: Peer, bytes: usize) -> Option<Duration> {
        self.send_due_acknowledgements(peer);
        self.uplink_at(self.now, peer, to, bytes)
    }

    /// The same for a packet of a moment ago.
    pub(super) fn uplink_at(
        &mut self,
        time: Time,
        peer: Peer,
        to: Peer,
        bytes: usize,
    ) -> Option<Duration> {
        match &mut self.machines[peer.index()].line {
            Some(line) if !self.paths.share_lan(peer, to) => line.up.pass(time, bytes),
            _ => Some(Duration::ZERO),
        }
    }

    fn downlink(&mut self, peer: Peer, from: Peer, bytes: usize) -> Option<Duration> {
        match &mut self.machines[peer.index()].line {
            Some(line) if !self.paths.share_lan(peer, from) => line.down.pass(self.now, bytes),
            _ => Some(Duration::ZERO),
        }
    }

    fn report_wait(&mut self, from: EndId, wait: Duration) {
        if wait >= NOTICEABLE {
            self.send(from.other(), Duration::ZERO, Event::Queued(from, wait));
        }
    }

    fn launch(&mut self, end: EndId, load: Load) {
        let End { peer, remote, path, stream_arrives, .. } = self.connections[end];
        let (now, delay) = (self.now, self.connections[end].delay());
        let (next, stage, leg) = match path {
            Path::Through(relay) => (relay, Stage::Relay, self.paths.delay(peer, relay)),
            Path::Direct | Path::Broken => (remote, Stage::Downlink, delay),
        };
        let bytes = self.charge(end, 1, load.size());
        let wait = self.uplink(peer, next, bytes);
        let lost = wait.is_none() || !self.reaches(end) || self.paths.loses(peer);
        let wait = wait.unwrap_or_default();
        self.connections[end].flow().window.send(now, bytes, wait + 2 * delay, lost);
        match load {
            Load::Datagram(_) if lost => {}
            Load::Datagram(packet) => {
                let copy = self.paths.duplicates(peer).then(|| packet.clone());
                for packet in copy.into_iter().chain([packet]) {
                    let late = self.paths.lateness(peer);
                    let event = Event::Transit(end, stage, Load::Datagram(packet));
                    self.after(wait + leg + late, next, event);
                }
            }
            Load::Segment(segment) if lost => {
                let wait = wait + self.probe_timeout(end, segment.failures);
                self.after(wait, peer, Event::Lost(end, now, Some(segment)));
            }
            // It must not overtake what was sent before links had a capacity.
            load => {
                let arrives = stream_arrives.max(now + wait + leg);
                self.calendar.push(arrives, (next, Event::Transit(end, stage, load)));
            }
        }
    }

    fn deliver(&mut self, end: EndId, load: Load) {
        let receiver = &mut self.connections[end];
        let (peer, closed) = (receiver.peer, receiver.state == State::Closed);
        let mut deliver = |event| self.due.push_back((peer, event));
        match load {
            Load::Datagram(packet) => deliver(Event::Packet(end, Lane::Datagram, packet)),
            // It only draws a reset.
            Load::Segment(_) if closed => deliver(Event::Packet(end, Lane::Datagram, Bytes::new())),
            Load::Segment(segment) => receiver.flow().read(*segment, deliver),
        }
    }
}
