//! Packets on an open connection, at the price that QUIC asks for them.

use std::time::Duration;

use bytes::Bytes;

use super::{
    connection::{EndId, Path, State},
    network::{Event, Input, Network},
};
use crate::{
    Time, backoff,
    driver::{
        Lane,
        quic_model::{ACK_DELAY, ACK_EVERY, SEGMENT, SEND_WINDOW},
    },
};

/// IPv4 (20), UDP (8), QUIC's short header (6) and the authentication tag (16).
pub(super) const HEADERS: usize = 50;
/// What QUIC's frames add to their contents.
const DATAGRAM_FRAME: usize = 3;
const STREAM_FRAME: usize = 8;
pub(super) const ACK_FRAME: usize = 7;
/// What Noise and Yamux add to a packet on a relayed connection.
const CIRCUIT_FRAME: usize = 30;
/// The shortest timer.
const GRANULARITY: Duration = Duration::from_millis(1);
/// The wait before a retransmission doubles this many times at most.
const MAX_BACKOFF: u32 = 10;

impl Network {
    pub(super) fn has_room(&mut self, end: EndId) -> bool {
        let end = &mut self.connections[end];
        end.blocked = end.unread >= SEND_WINDOW;
        !end.blocked
    }

    pub(super) fn send_datagram(&mut self, end: EndId, packet: Bytes) {
        self.charge(end, 1, DATAGRAM_FRAME + packet.len());
        if !self.reaches(end) || self.paths.loses() {
            return;
        }
        if self.paths.duplicates() {
            self.launch_datagram(end, packet.clone());
        }
        self.launch_datagram(end, packet);
    }

    pub(super) fn send_stream(&mut self, end: EndId, packet: Bytes) {
        self.connections[end].unread += packet.len() as u32;
        if !self.connections[end].stalled && self.reaches(end) {
            return self.launch_stream(end, packet);
        }
        self.stalled.entry(end).or_default().push(packet);
        if !std::mem::replace(&mut self.connections[end].stalled, true) {
            self.retransmit(end, 0);
        }
    }

    /// Sends what is stalled if there is a path, and otherwise a probe that is lost.
    pub(super) fn retransmit(&mut self, end: EndId, failures: u32) {
        if self.connections.state(end) != Some(State::Open) {
            return;
        }
        if self.reaches(end) {
            self.connections[end].stalled = false;
            for packet in self.stalled.swap_remove(&end).unwrap_or_default() {
                self.launch_stream(end, packet);
            }
        } else {
            let first = self.stalled.get(&end).and_then(|packets| packets.first());
            self.charge(end, 1, STREAM_FRAME + first.map_or(0, Bytes::len).min(SEGMENT));
            let (wait, peer) = (self.probe_timeout(end, failures), self.connections[end].peer);
            self.after(wait, peer, Event::Retransmit(end, failures + 1));
        }
    }

    pub(super) fn receive(&mut self, end: EndId, lane: Lane, packet: Bytes) -> Option<Input> {
        let state = self.connections.state(end)?;
        let segments = packet.len().div_ceil(SEGMENT).max(1);
        self.machines[self.connections[end].peer.index()].count_in(segments);
        match state {
            State::Open => {}
            State::Opening => return None,
            State::Closed => {
                self.reset(end);
                return None;
            }
        }
        self.acknowledge(end, segments);
        if lane == Lane::Stream {
            let writer = &mut self.connections[end.other()];
            writer.unread -= packet.len() as u32;
            if writer.unread < SEND_WINDOW && std::mem::take(&mut writer.blocked) {
                let peer = writer.peer;
                self.after(self.connections.delay(end), peer, Event::Flush);
            }
        }
        Some(Input::Packet(self.connections[end].id, packet))
    }

    /// Whether a packet from this end would find the other peer alive.
    pub(super) fn reaches(&self, end: EndId) -> bool {
        let (from, to) = (&self.connections[end], &self.connections[end.other()]);
        let open = match self.connections.path(end) {
            Path::Direct => self.paths.is_open(from.peer, to.peer),
            Path::Through(relay) => {
                self.machines[relay.index()].is_running()
                    && self.paths.is_open(from.peer, relay)
                    && self.paths.is_open(relay, to.peer)
            }
            Path::Broken => false,
        };
        open && (to.state != State::Closed || self.machines[to.peer.index()].process.is_some())
    }

    /// Counts the acknowledgement that went out alone, if one did. Doing so late saves an event.
    pub(super) fn settle(&mut self, end: EndId) {
        if self.connections[end].ack_due <= self.now {
            self.connections[end].ack_due = Time::NEVER;
            self.count_acknowledgements(end, 1);
        }
    }

    /// Draws how much later a packet arrives because it is lost and sent again.
    pub(super) fn retransmissions(&mut self, end: EndId, size: usize) -> Duration {
        let (mut late, mut failures) = (Duration::ZERO, 0);
        // After a timeout QUIC sends two copies, and backs off again only if both are lost.
        while failures <= MAX_BACKOFF && self.paths.loses() && (failures == 0 || self.paths.loses())
        {
            self.charge(end, 1, size);
            late += self.probe_timeout(end, failures);
            failures += 1;
        }
        late
    }

    fn launch_datagram(&mut self, end: EndId, packet: Bytes) {
        let delay = self.connections.delay(end) + self.paths.lateness();
        self.after(delay, self.connections[end.other()].peer, Event::Datagram(end.other(), packet));
    }

    fn launch_stream(&mut self, end: EndId, packet: Bytes) {
        let segments = packet.len().div_ceil(SEGMENT).max(1);
        self.charge(end, segments, segments * STREAM_FRAME + packet.len());
        let size = STREAM_FRAME + packet.len() / segments;
        let legs = if self.connections.path(end) == Path::Direct { 1 } else { 2 };
        let late = (0..segments * legs).map(|_| self.retransmissions(end, size)).max();
        let arrives = self.now + self.connections.delay(end) + late.unwrap_or_default();
        // Nothing overtakes a packet that is being sent again.
        let arrives = arrives.max(self.connections[end].stream_arrives);
        self.connections[end].stream_arrives = arrives;
        let to = self.connections[end.other()].peer;
        self.calendar.push(arrives, (to, Event::Stream(end.other(), packet)));
    }

    /// QUIC's probe timeout, with an eighth of the round trip standing in for its variation. On a
    /// busy connection the next packet shows the loss sooner; the last gap stands in for the next.
    fn probe_timeout(&self, end: EndId, failures: u32) -> Duration {
        let gap = (self.now - self.connections[end].heard).clamp(GRANULARITY, ACK_DELAY);
        backoff(self.connections.delay(end) * 9 / 4 + gap, failures.min(MAX_BACKOFF), Duration::MAX)
    }

    /// Counts packets that leave an end. An acknowledgement that it owes rides along.
    fn charge(&mut self, end: EndId, packets: usize, payload: usize) {
        self.settle(end);
        let owed =
            std::mem::replace(&mut self.connections[end].ack_due, Time::NEVER) != Time::NEVER;
        let bytes = packets * HEADERS + payload + usize::from(owed) * ACK_FRAME;
        self.count_out(end, packets, bytes);
    }

    /// Counts packets at their sender, and at the relay that passes them on.
    pub(super) fn count_out(&self, end: EndId, packets: usize, mut bytes: usize) {
        if let Path::Through(relay) = self.connections.path(end) {
            bytes += packets * CIRCUIT_FRAME;
            self.machines[relay.index()].count_in(packets);
            self.machines[relay.index()].count_out(packets, bytes);
        }
        self.machines[self.connections[end].peer.index()].count_out(packets, bytes);
    }

    /// Acknowledges each full count of packets at once, and leaves the rest owed.
    fn acknowledge(&mut self, end: EndId, packets: usize) {
        self.settle(end);
        let (now, answered) = (self.now, self.reaches(end));
        let receiver = &mut self.connections[end];
        let earlier = if receiver.ack_due == Time::NEVER { 0 } else { receiver.unacknowledged };
        let owed = packets + usize::from(earlier);
        receiver.unacknowledged = (owed % ACK_EVERY) as u8;
        if receiver.unacknowledged == 0 {
            receiver.ack_due = Time::NEVER;
        } else if earlier == 0 || owed > ACK_EVERY {
            receiver.ack_due = now + ACK_DELAY;
        }
        receiver.heard = now;
        if owed >= ACK_EVERY {
            self.count_acknowledgements(end, owed / ACK_EVERY);
        }
        if answered {
            self.connections[end.other()].heard = now;
        }
    }

    pub(super) fn count_acknowledgements(&mut self, end: EndId, count: usize) {
        let (from, to) = (self.connections[end].peer, self.connections[end.other()].peer);
        self.machines[from.index()].count_out(count, count * (HEADERS + ACK_FRAME));
        if self.reaches(end) {
            let arrived = (0..count).filter(|_| !self.paths.loses()).count();
            self.machines[to.index()].count_in(arrived);
        }
    }
}
