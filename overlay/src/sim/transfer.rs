//! Packets on an open connection, at the price that QUIC asks for them.

use std::time::Duration;

use bytes::Bytes;

use super::{
    Peer,
    connection::{End, EndId, Path, State},
    network::{Event, Network},
};
use crate::{
    Time, backoff,
    driver::{
        ConnectionId, Lane,
        quic_model::{ACK_DELAY, ACK_EVERY, SEGMENT, SEND_WINDOW},
    },
};

/// IPv4 (20), UDP (8), QUIC's short header (6) and the authentication tag (16).
pub(super) const HEADERS: usize = 50;
/// What QUIC's frames add to their contents.
pub(super) const DATAGRAM_FRAME: usize = 3;
pub(super) const STREAM_FRAME: usize = 8;
pub(super) const ACK_FRAME: usize = 7;
/// What Noise and Yamux add to a packet on a relayed connection.
pub(super) const CIRCUIT_FRAME: usize = 30;
/// The shortest timer.
const GRANULARITY: Duration = Duration::from_millis(1);
/// The wait before a retransmission doubles this many times at most.
const MAX_BACKOFF: u32 = 10;

impl Network {
    pub(super) fn has_room(&mut self, end: EndId, lane: Lane) -> bool {
        let end = &mut self.connections[end];
        if lane == Lane::Datagram {
            return end.flow().takes_datagram();
        }
        end.blocked = end.unread >= SEND_WINDOW;
        !end.blocked
    }

    pub(super) fn send_datagram(&mut self, end: EndId, packet: Bytes) {
        if self.limited {
            return self.transmit(end, |flow| flow.push_datagram(packet));
        }
        let peer = self.connections[end].peer;
        self.charge(end, 1, DATAGRAM_FRAME + packet.len());
        if !self.reaches(end) || self.paths.loses(peer) {
            return;
        }
        if self.paths.duplicates(peer) {
            self.launch_datagram(end, packet.clone());
        }
        self.launch_datagram(end, packet);
    }

    pub(super) fn send_stream(&mut self, end: EndId, packet: Bytes) {
        self.connections[end].unread += packet.len() as u32;
        if let Some(waiting) = self.stalled.get_mut(&end) {
            waiting.push(packet);
        } else if self.limited || self.reaches(end) {
            self.launch_stream(end, packet);
        } else {
            self.stalled.insert(end, vec![packet]);
            self.retransmit(end, 0);
        }
    }

    /// Sends what is stalled if there is a path, and otherwise a probe that is lost.
    pub(super) fn retransmit(&mut self, end: EndId, failures: u32) {
        if !self.connections.is_open(end) {
            return;
        }
        if self.reaches(end) {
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

    /// Takes a packet of `size` bytes. Returns the connection, unless the node must not get it.
    pub(super) fn receive(&mut self, end: EndId, lane: Lane, size: usize) -> Option<ConnectionId> {
        let &End { peer, id, state, .. } = self.connections.get(end)?;
        let segments = size.div_ceil(SEGMENT).max(1);
        self.machines[peer.index()].count_in(segments);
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
            writer.unread -= size as u32;
            if writer.unread < SEND_WINDOW && std::mem::take(&mut writer.blocked) {
                self.send(end, Duration::ZERO, Event::Flush);
            }
        }
        Some(id)
    }

    /// Has something happen at the other end, one delay from now and `late` more.
    pub(super) fn send(&mut self, end: EndId, late: Duration, event: Event) {
        let end = &self.connections[end];
        self.after(end.delay() + late, end.remote, event);
    }

    /// Whether a packet from this end would find the other peer alive.
    pub(super) fn reaches(&self, end: EndId) -> bool {
        let (from, to) = (&self.connections[end], &self.connections[end.other()]);
        let open = match from.path {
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
            self.send_due_acknowledgements(self.connections[end].peer);
            self.acknowledge_alone(end);
        }
    }

    /// Puts those that have gone out alone on a peer's uplink, in their order.
    pub(super) fn send_due_acknowledgements(&mut self, peer: Peer) {
        while let Some(line) = &mut self.machines[peer.index()].line
            && let Some((_, end)) = line.acknowledgements.pop_front_if(|it| it.0 <= self.now)
        {
            if self.connections.is_open(end) {
                self.acknowledge_alone(end);
            }
        }
    }

    fn acknowledge_alone(&mut self, end: EndId) {
        let due = self.connections[end].ack_due;
        if due <= self.now {
            self.connections[end].ack_due = Time::NEVER;
            self.count_acknowledgements(end, 1, due);
        }
    }

    /// Draws how much later a packet arrives because it is lost and sent again.
    pub(super) fn retransmissions(&mut self, end: EndId, size: usize) -> Duration {
        let (mut late, mut failures) = (Duration::ZERO, 0);
        let peer = self.connections[end].peer;
        // After a timeout QUIC sends two copies, and backs off again only if both are lost.
        while failures <= MAX_BACKOFF
            && self.paths.loses(peer)
            && (failures == 0 || self.paths.loses(peer))
        {
            self.charge(end, 1, size);
            late += self.probe_timeout(end, failures);
            failures += 1;
        }
        late
    }

    fn launch_datagram(&mut self, end: EndId, packet: Bytes) {
        let late = self.paths.lateness(self.connections[end].peer);
        self.send(end, late, Event::Packet(end.other(), Lane::Datagram, packet));
    }

    fn launch_stream(&mut self, end: EndId, packet: Bytes) {
        if self.limited {
            let (size, event) = (packet.len(), Event::Packet(end.other(), Lane::Stream, packet));
            return self.transmit(end, |flow| flow.write(size, event));
        }
        let segments = packet.len().div_ceil(SEGMENT).max(1);
        self.charge(end, segments, segments * STREAM_FRAME + packet.len());
        let size = STREAM_FRAME + packet.len() / segments;
        let legs = if self.connections[end].path == Path::Direct { 1 } else { 2 };
        let late = (0..segments * legs).map(|_| self.retransmissions(end, size)).max();
        let sender = &mut self.connections[end];
        let arrives = self.now + sender.delay() + late.unwrap_or_default();
        // Nothing overtakes a packet that is being sent again.
        sender.stream_arrives = sender.stream_arrives.max(arrives);
        let event = Event::Packet(end.other(), Lane::Stream, packet);
        self.calendar.push(sender.stream_arrives, (sender.remote, event));
    }

    /// QUIC's probe timeout, with an eighth of the round trip standing in for its variation. On a
    /// busy connection the next packet shows the loss sooner; the last gap stands in for the next.
    pub(super) fn probe_timeout(&self, end: EndId, failures: u32) -> Duration {
        let gap = (self.now - self.connections[end].heard).clamp(GRANULARITY, ACK_DELAY);
        backoff(
            self.connections[end].delay() * 9 / 4 + gap,
            failures.min(MAX_BACKOFF),
            Duration::MAX,
        )
    }

    /// Counts packets that leave an end, and returns their bytes. An acknowledgement that it owes
    /// rides along.
    pub(super) fn charge(&mut self, end: EndId, packets: usize, payload: usize) -> usize {
        self.settle(end);
        let owed =
            std::mem::replace(&mut self.connections[end].ack_due, Time::NEVER) != Time::NEVER;
        let bytes = packets * HEADERS + payload + usize::from(owed) * ACK_FRAME;
        self.count_out(end, packets, bytes)
    }

    /// Counts packets at their sender, and at the relay that passes them on. Returns their bytes.
    pub(super) fn count_out(&self, end: EndId, packets: usize, mut bytes: usize) -> usize {
        if let Path::Through(relay) = self.connections[end].path {
            bytes += packets * CIRCUIT_FRAME;
            self.machines[relay.index()].count_in(packets);
            self.machines[relay.index()].count_out(packets, bytes);
        }
        self.machines[self.connections[end].peer.index()].count_out(packets, bytes);
        bytes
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
            if let Some(line) = &mut self.machines[receiver.peer.index()].line {
                line.acknowledgements.push_back((receiver.ack_due, end));
            }
        }
        receiver.heard = now;
        if owed >= ACK_EVERY {
            self.send_due_acknowledgements(self.connections[end].peer);
            self.count_acknowledgements(end, owed / ACK_EVERY, now);
        }
        if answered {
            self.connections[end.other()].heard = now;
        }
    }

    pub(super) fn count_acknowledgements(&mut self, end: EndId, count: usize, sent: Time) {
        let End { peer: from, remote: to, .. } = self.connections[end];
        self.machines[from.index()].count_out(count, count * (HEADERS + ACK_FRAME));
        self.uplink_at(sent, from, to, count * (HEADERS + ACK_FRAME));
        if self.reaches(end) {
            let arrived = (0..count).filter(|_| !self.paths.loses(from)).count();
            self.machines[to.index()].count_in(arrived);
        }
    }
}
