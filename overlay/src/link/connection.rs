//! Connections: their greeting, their end, and the frames that concern the link itself.

use std::time::Duration;

use bytes::Bytes;
use palmier_proto::overlay::{Frame, Hello, Part, Signal, frame::Body, routed};
use prost::Message;

use super::{GROWTH, Links, MAX_LINKS, News, Outcome, Use};
use crate::{
    ConnectionId, Contact, DialError, Id, LinkEvent, MAX_DIRECT, Malformed, Mismatch, Parcel,
    Target, Time,
};

/// The most bytes of split frames that wait for their last part, from all peers together.
const MAX_PARTIAL: usize = 4 * MAX_DIRECT;

pub(super) struct Connection {
    pub(super) peer: Id,
    pub(super) greeted: bool,
    pub(super) since: Time,
    bootstrap: Option<u16>,
    datagram_size: u16,
    /// The session that our greeting on it named.
    session: u32,
}

impl Links {
    pub(crate) fn on_event(&mut self, event: LinkEvent) {
        match event {
            LinkEvent::Up { connection, peer, bootstrap, round_trip, datagram_size } => {
                let state = Connection {
                    peer,
                    greeted: false,
                    since: self.now,
                    bootstrap: bootstrap.and_then(|index| index.try_into().ok()),
                    datagram_size: datagram_size.try_into().unwrap_or(u16::MAX),
                    session: 0,
                };
                self.on_up(connection, state, round_trip);
            }
            LinkEvent::Down(connection) => self.on_down(connection),
            LinkEvent::DialFailed(Target::Bootstrap(index), error) => {
                self.news.push_back(News::Bootstrap(index, Outcome::Failed(error)));
            }
            LinkEvent::DialFailed(Target::Peer(contact), _) => {
                let peer = contact.id();
                if !self.connections.iter().flatten().any(|other| other.peer == peer) {
                    self.lose(peer, true);
                }
            }
        }
    }

    pub(crate) fn count_packet(&mut self) {
        self.counters.packets += 1;
        self.budget.charge_acknowledgement(self.now);
    }

    /// Handles a frame that concerns the link. Returns any other, with its sender.
    pub(crate) fn on_frame(
        &mut self,
        id: ConnectionId,
        frame: Frame,
    ) -> Result<Option<(Id, Frame)>, Malformed> {
        let Some(Some(connection)) = self.connections.get(id.0 as usize) else { return Ok(None) };
        let (peer, datagram_size) = (connection.peer, connection.datagram_size);
        let traffic = match &frame.body {
            Some(Body::Direct(_) | Body::Part(_)) => true,
            Some(Body::Routed(message)) => matches!(message.body, Some(routed::Body::Payload(_))),
            _ => false,
        };
        self.counters.messages += 1;
        self.counters.upkeep_messages += u64::from(!traffic);
        if !connection.greeted {
            if let Some(Body::Hello(hello)) = frame.body {
                self.on_hello(id, hello)?;
            }
            return Ok(None);
        }
        let Some(link) = self.links.get_mut(&peer) else { return Ok(None) };
        if link.liveness.hear(self.now, matches!(frame.body, Some(Body::Direct(_)))) {
            self.news.push_back(News::Revived);
        }
        match frame.body {
            Some(Body::Ping(stamp)) => self.send_probe(peer, Body::Pong(stamp)),
            Some(Body::Pong(stamp)) => {
                if stamp != 0 {
                    link.liveness.measure(self.now - Time::from_micros(stamp));
                }
                // The first pong answers our greeting, so no datagram can overtake that now.
                if link.connection == Some(id) {
                    link.datagram_size = datagram_size;
                }
            }
            Some(Body::Signal(signal)) if signal == Signal::Keep as i32 => self.on_keep(peer),
            Some(Body::Signal(signal)) if signal == Signal::Goodbye as i32 => self.lose(peer, true),
            Some(Body::Part(part)) => return Ok(self.on_part(peer, part)?.map(|all| (peer, all))),
            _ => return Ok(Some((peer, frame))),
        }
        Ok(None)
    }

    pub(super) fn close_where(&mut self, unwanted: impl Fn(&Connection) -> bool) {
        for index in 0..self.connections.len() {
            if self.connections[index].as_ref().is_some_and(&unwanted) {
                let id = ConnectionId(index as u32);
                self.forget(id);
                self.closes.push(id);
            }
        }
    }

    fn on_up(&mut self, id: ConnectionId, mut state: Connection, round_trip: Option<Duration>) {
        let room = self.connected < MAX_LINKS;
        let Some(link) = self.entry(state.peer).filter(|_| room) else {
            self.counters.refused_connections += u64::from(!room);
            self.closes.push(id);
            return;
        };
        state.session = link.session;
        round_trip.into_iter().for_each(|sample| link.liveness.measure(sample));
        let hello = Hello {
            contact: self.me.encode(),
            session: state.session,
            // Opening the stream would inflate a sample, so the transport's own is preferred.
            ping: if round_trip.is_some() { 0 } else { self.now.as_micros() },
            member: self.member,
            ..self.hello.clone()
        };
        self.unqueued.push((id, Parcel::frame(Body::Hello(hello))));
        self.budget.charge_handshake(self.now);
        let index = id.0 as usize;
        if self.connections.len() <= index {
            let length = (index + 1).next_multiple_of(GROWTH);
            self.connections.reserve_exact(length - self.connections.len());
            self.connections.resize_with(length, || None);
        }
        self.connected += usize::from(self.connections[index].replace(state).is_none());
    }

    fn on_down(&mut self, id: ConnectionId) {
        // The driver may reuse the number, so nothing that is pending may still name it.
        self.closes.retain(|&closed| closed != id);
        let Some(connection) = self.forget(id).filter(|gone| gone.greeted) else { return };
        let peer = connection.peer;
        if self.links.get(&peer).is_none_or(|link| link.usage != Use::Releasing) {
            return self.lose(peer, false);
        }
        // The close that we asked for. What has been queued since goes on a new link.
        let Some(old) = self.remove(peer) else { return };
        if let Some(contact) = old.contact.filter(|_| !old.queue.is_empty()) {
            self.connect(&contact);
            if let Some(link) = self.links.get_mut(&peer) {
                link.queue = old.queue;
            }
        }
    }

    fn forget(&mut self, id: ConnectionId) -> Option<Connection> {
        let connection = self.connections.get_mut(id.0 as usize)?.take()?;
        self.connected -= 1;
        self.unqueued.retain(|(other, _)| *other != id);
        if let Some(index) = connection.bootstrap {
            let error = DialError::Unreachable("it did not greet like a Palmier peer".into());
            self.news.push_back(News::Bootstrap(index.into(), Outcome::Failed(error)));
        }
        Some(connection)
    }

    fn on_hello(&mut self, id: ConnectionId, hello: Hello) -> Result<(), Malformed> {
        let index = id.0 as usize;
        let Some(connection) = &mut self.connections[index] else { return Ok(()) };
        let (peer, session) = (connection.peer, connection.session);
        let bootstrap = connection.bootstrap.take();
        let report = |outcome| bootstrap.map(|index| News::Bootstrap(index.into(), outcome));
        if let Some(mismatch) = Mismatch::between(&self.hello, &hello) {
            // It stays open until the sweep, so that our greeting tells the other side why.
            tracing::info!(%peer, %mismatch, "refused a peer");
            self.news.extend(report(Outcome::Mismatched(mismatch)));
            return Ok(());
        }
        let contact = match Contact::decode(&hello.contact) {
            Ok(contact) if contact.id() == peer => contact,
            _ => {
                connection.bootstrap = bootstrap;
                return Err(Malformed("a greeting does not describe its sender"));
            }
        };
        if self.open(peer).is_some_and(|link| link.their_session != hello.session) {
            self.lose(peer, false);
        }
        let now = self.now;
        let Some(link) = self.entry(peer) else { return Ok(()) };
        link.contact = Some(contact);
        link.liveness.hear(now, false);
        if link.connection.is_none() {
            (link.connection, link.last_sent) = (Some(id), now);
            (link.session, link.their_session) = (session, hello.session);
            self.news.push_back(News::Opened { peer, member: hello.member });
        }
        self.send_probe(peer, Body::Pong(hello.ping));
        self.news.extend(report(Outcome::Reached(peer)));
        self.connections[index].iter_mut().for_each(|connection| connection.greeted = true);
        Ok(())
    }

    fn on_part(&mut self, peer: Id, part: Part) -> Result<Option<Frame>, Malformed> {
        let all: usize = self.partial.values().map(Vec::len).sum();
        let parts = self.partial.entry(peer).or_default();
        if parts.len() + part.data.len() > MAX_DIRECT || all > MAX_PARTIAL {
            self.lose(peer, false);
            return Err(Malformed("a split frame is too large"));
        }
        parts.extend_from_slice(&part.data);
        if !part.last {
            return Ok(None);
        }
        let whole = Bytes::from(self.partial.swap_remove(&peer).unwrap_or_default());
        Ok(Some(Frame::decode_length_delimited(whole)?))
    }
}
