//! A network in memory, on which everything takes one tick.

use palmier::{Bytes, Id};
use palmier_overlay::driver::{
    ConnectionId, DialError, Lane, LinkEvent, NewConnection, Target, Transport,
};
use palmier_proto::overlay::{Content, Frame, content, frame::Body};

pub(crate) enum Arrival {
    Link(LinkEvent),
    Packet(ConnectionId, Bytes),
    Multicast(Bytes),
}

#[derive(Default)]
pub(crate) struct Wires {
    pub(crate) ids: Vec<Id>,
    /// The peer that is being flushed.
    pub(crate) current: usize,
    /// The peer at each open end of a connection. The ends of one are numbered `2n` and `2n + 1`.
    pub(crate) ends: Vec<Option<usize>>,
    /// Each with its receiver, or with the sender of a multicast.
    pub(crate) queue: Vec<(usize, Arrival)>,
    /// A peer that can neither dial nor be dialled.
    pub(crate) cut: Option<usize>,
}

impl Wires {
    pub(crate) fn peer_at(&self, end: ConnectionId) -> Option<usize> {
        *self.ends.get(end.0 as usize)?
    }

    /// Breaks all the connections of a peer.
    pub(crate) fn unplug(&mut self, peer: usize) {
        for end in (0..self.ends.len() as u32).map(ConnectionId) {
            if self.peer_at(end) == Some(peer) {
                self.tell(end, Arrival::Link(LinkEvent::Down(end)));
                let there = ConnectionId(end.0 ^ 1);
                self.tell(there, Arrival::Link(LinkEvent::Down(there)));
            }
        }
    }

    fn tell(&mut self, end: ConnectionId, arrival: Arrival) {
        self.queue.extend(self.peer_at(end).map(|peer| (peer, arrival)));
    }
}

impl Transport for Wires {
    fn dial(&mut self, target: Target) {
        let me = self.current;
        let other = match &target {
            Target::Peer { peer, .. } => self.ids.iter().position(|&id| id == peer.id()),
            Target::Bootstrap(_) => Some(0),
        };
        let is_reached =
            |&it: &usize| it != me && self.cut.is_none_or(|cut| cut != me && cut != it);
        let Some(other) = other.filter(is_reached) else {
            let failure = LinkEvent::DialFailed(target, DialError::Unreachable("nobody".into()));
            return self.queue.push((me, Arrival::Link(failure)));
        };
        for (here, there, target) in [(me, other, Some(&target)), (other, me, None)] {
            let end = ConnectionId(self.ends.len() as u32);
            let mut new = NewConnection::new(end, self.ids[there], target);
            new.datagram_size = 1200;
            self.ends.push(Some(here));
            self.tell(end, Arrival::Link(LinkEvent::Up(new)));
        }
    }

    fn send(&mut self, connection: ConnectionId, _: Lane, packet: Bytes) {
        let there = ConnectionId(connection.0 ^ 1);
        self.tell(there, Arrival::Packet(there, packet));
    }

    fn close(&mut self, connection: ConnectionId) {
        let there = ConnectionId(connection.0 ^ 1);
        self.ends[connection.0 as usize] = None;
        self.tell(there, Arrival::Link(LinkEvent::Down(there)));
    }

    fn multicast(&mut self, packet: Bytes) {
        self.queue.push((self.current, Arrival::Multicast(packet)));
    }
}

/// A packet of one frame.
pub(crate) fn packet(frame: &[u8]) -> Bytes {
    let mut packet = Vec::new();
    prost::encoding::encode_varint(frame.len() as u64, &mut packet);
    packet.extend(frame);
    packet.into()
}

pub(crate) fn frames(mut packet: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = prost::decode_length_delimiter(&mut packet).ok()?;
        packet.split_off(..length)
    })
}

/// The protocol that a frame carries, unless it is the overlay's own.
pub(crate) fn protocol(frame: &[u8]) -> Option<u32> {
    let frame = Frame::decode(frame).ok()?;
    match frame.body? {
        Body::Direct(_) => Some(frame.protocol),
        Body::Routed(routed) => {
            let Content { protocol, body, .. } = Content::decode(routed.content).ok()?;
            matches!(body, Some(content::Body::Payload(_))).then_some(protocol)
        }
        _ => None,
    }
}
