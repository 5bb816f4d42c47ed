//! Connections: their start, their end, and the frames that concern the link itself.

use bytes::Bytes;
use palmier_proto::overlay::{Frame, Part, Signal, frame::Body};

use super::{GROWTH, Links, MAX_LINKS, News, Outcome, Use, holds::is_of_contest};
use crate::{
    ConnectionId, Contact, DialError, Id, LinkEvent, MAX_DIRECT, Malformed, Request, Scope, Target,
    Time, clock::Reading,
};

/// The most bytes of split frames that wait for their last part, from all peers together.
const MAX_PARTIAL: usize = 4 * MAX_DIRECT;

/// The most connections to one peer. Dials from both sides, a relay and a hole punch make five.
const MAX_CONNECTIONS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// The other side has dialled, and has not been greeted yet.
    Called,
    /// Its greeting is awaited.
    Greeting,
    Refused,
    /// It is greeted, but another incarnation of its peer has the link, or is this very peer.
    Held,
    Open,
}

pub(super) struct Connection {
    pub(super) peer: Id,
    pub(super) stage: Stage,
    pub(super) since: Time,
    pub(super) bootstrap: Option<u16>,
    datagram_size: u16,
    pub(super) scope: Scope,
    /// The session that our greeting on it named.
    pub(super) session: u32,
}

impl Links {
    pub(crate) fn on_event(&mut self, event: LinkEvent) {
        match event {
            _ if self.silent => {}
            LinkEvent::Up {
                connection,
                peer,
                bootstrap,
                dialled,
                relay,
                scope,
                round_trip,
                datagram_size,
            } => {
                let state = Connection {
                    peer,
                    stage: if dialled { Stage::Greeting } else { Stage::Called },
                    since: self.now,
                    bootstrap: bootstrap.and_then(|index| index.try_into().ok()),
                    datagram_size: datagram_size.try_into().unwrap_or(u16::MAX),
                    scope,
                    session: 0,
                };
                if !self.on_up(connection, state) {
                    return;
                }
                relay.inspect(|&relay| self.circuits.add(connection, peer, relay));
                let reached = !dialled && relay.is_none() && peer != self.me.id();
                self.news.extend(reached.then_some(News::Dialled));
                let link = self.links.get_mut(&peer).zip(round_trip);
                link.into_iter().for_each(|(link, sample)| link.liveness.measure(sample));
                self.greet(connection);
            }
            LinkEvent::Down(connection) => self.on_down(connection),
            LinkEvent::DialFailed(Target::Bootstrap(index), error) => {
                self.news.push_back(News::Bootstrap(index, Outcome::Failed(error)));
            }
            LinkEvent::Judged { judge, reachable } => {
                self.news.push_back(News::Judged(judge, reachable));
            }
            LinkEvent::DialFailed(
                Target::Peer { peer, session, .. } | Target::Relayed { peer, session, .. },
                _,
            ) => self.on_dial_failed(peer.id(), session),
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
        size: usize,
    ) -> Result<Option<(Id, Frame)>, Malformed> {
        let Some(Some(connection)) = self.connections.get(id.0 as usize) else { return Ok(None) };
        let Connection { peer, datagram_size, since, scope, .. } = *connection;
        if self.silent {
            return Ok(None);
        } else if connection.stage == Stage::Held {
            self.on_held_frame(id, frame, size);
            return Ok(None);
        }
        // Whether a routed message is upkeep shows only once it is opened.
        let traffic = matches!(frame.body, Some(Body::Direct(_) | Body::Part(_) | Body::Routed(_)));
        self.counters.messages += 1;
        self.counters.upkeep_messages += u64::from(!traffic);
        if connection.stage != Stage::Open {
            match frame.body {
                Some(Body::Hello(hello)) if connection.stage != Stage::Refused => {
                    self.on_hello(id, hello)?
                }
                _ => self.blame_connection(id),
            }
            return Ok(None);
        }
        let Some(link) = self.links.get_mut(&peer) else { return Ok(None) };
        link.bytes_in += size as u64;
        self.heard = self.now;
        if !link.received.charge_received(self.now) {
            self.shun(peer);
            return Ok(None);
        }
        if link.liveness.hear(self.now, matches!(frame.body, Some(Body::Direct(_)))) {
            self.news.push_back(News::Revived);
        }
        if frame.clock != 0 {
            let asked = match frame.body {
                // It answers the greeting, which left as the connection came up.
                Some(Body::Pong(0)) => Some(since),
                Some(Body::Pong(stamp)) => Some(Time::from_micros(stamp)),
                _ => None,
            };
            let reading =
                Reading::new(peer, frame.clock, asked, self.now, link.liveness.quickest());
            self.news.extend(reading.map(News::Time));
        }
        match frame.body {
            Some(Body::Ping(stamp)) => self.pong(peer, stamp),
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
            Some(Body::Signal(signal)) if signal == Signal::Switch as i32 => {
                self.on_switch(id, false)
            }
            Some(Body::Signal(signal)) if signal == Signal::Switched as i32 => {
                self.on_switch(id, true)
            }
            Some(Body::Contact(contact)) => self.on_contact(peer, &contact)?,
            Some(Body::Vicinity(vicinity)) => self.on_vicinity(scope, &vicinity),
            Some(Body::Part(part)) => return Ok(self.on_part(peer, part)?.map(|all| (peer, all))),
            _ if is_of_contest(&frame) => self.on_contest(id, frame),
            _ => return Ok(Some((peer, frame))),
        }
        Ok(None)
    }

    /// Holds a frame that had no business on a connection against its sender.
    pub(crate) fn blame_connection(&mut self, id: ConnectionId) {
        let Some(Some(connection)) = self.connections.get(id.0 as usize) else { return };
        let peer = connection.peer;
        if self.links.get(&peer).is_some() {
            self.blame(peer);
        } else {
            self.close(id);
        }
    }

    pub(super) fn close(&mut self, id: ConnectionId) {
        self.forget(id);
        self.closes.push(id);
    }

    pub(super) fn close_where(&mut self, unwanted: impl Fn(&Connection) -> bool) {
        for index in 0..self.connections.len() {
            if self.connections[index].as_ref().is_some_and(&unwanted) {
                self.close(ConnectionId(index as u32));
            }
        }
    }

    /// Returns whether the connection is kept.
    fn on_up(&mut self, id: ConnectionId, mut state: Connection) -> bool {
        let (peer, banned) = (state.peer, self.is_banned(state.peer));
        let theirs = || self.connections.iter().flatten().filter(|it| it.peer == peer).count();
        let room = self.connected < MAX_LINKS
            && (self.open(peer).is_none() && !banned || theirs() < MAX_CONNECTIONS)
            && !self.shunned.contains_key(&peer);
        let session = match room {
            // A twin or this peer itself, and neither gets a link.
            true if peer == self.me.id() => Some(0),
            true => self.entry(peer).map(|link| link.session),
            false => None,
        };
        let Some(session) = session else {
            self.counters.refused_connections += u64::from(!room);
            self.closes.push(id);
            let error = DialError::Unreachable("this peer takes no connection to it".into());
            let failed = |index: u16| News::Bootstrap(index.into(), Outcome::Failed(error));
            self.news.extend(state.bootstrap.map(failed));
            return false;
        };
        state.session = session;
        self.budget.charge_handshake(self.now);
        let index = id.0 as usize;
        if self.connections.len() <= index {
            let length = (index + 1).next_multiple_of(GROWTH);
            self.connections.reserve_exact(length - self.connections.len());
            self.connections.resize_with(length, || None);
        }
        self.connected += usize::from(self.connections[index].replace(state).is_none());
        true
    }

    pub(super) fn on_down(&mut self, id: ConnectionId) {
        // The driver may reuse the number, so nothing that is pending may still name it.
        self.closes.retain(|&closed| closed != id);
        let spent = self.circuits.remove(id);
        let Some(connection) = self.forget(id).filter(|gone| gone.stage == Stage::Open && !spent)
        else {
            return;
        };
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
        self.requests
            .retain(|&(Request::Admit(on) | Request::Judge(on) | Request::Reserve(on))| on != id);
        self.circuits.remove(id);
        self.forget_hold(id);
        if let Some(index) = connection.bootstrap {
            let error = DialError::Unreachable(match connection.stage {
                Stage::Held => "two peers with one identity answer, and neither has stopped".into(),
                _ => "it did not greet like a Palmier peer".into(),
            });
            self.news.push_back(News::Bootstrap(index.into(), Outcome::Failed(error)));
        }
        Some(connection)
    }

    fn on_contact(&mut self, peer: Id, contact: &Bytes) -> Result<(), Malformed> {
        let contact = Some(Contact::decode(contact)?).filter(|contact| contact.id() == peer);
        let contact = contact.ok_or(Malformed("a contact does not describe its sender"))?;
        self.news.extend(contact.is_guest().then_some(News::Withdrawn(peer)));
        self.links.get_mut(&peer).into_iter().for_each(|link| link.contact = Some(contact.clone()));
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
