//! A greeting from another incarnation than the one that has the link.
//!
//! Mostly the peer has restarted, but it may have a [twin](crate::twins). So the new connection is
//! held for as long as the linked one answers, and claims are passed between the two.

use std::time::Duration;

use palmier_proto::overlay::{Claim, Frame, Hello, Signal, frame::Body};

use super::{Links, News, Outcome, connection::Stage};
use crate::{ConnectionId, Contact, DialError, Id, Parcel, Time};

/// The least time that the linked incarnation has to answer, for it may be busy.
const PATIENCE: Duration = Duration::from_millis(150);
/// The most bytes that a held connection takes in or is sent. Past that it gets the link.
const MAX_LOAD: usize = 64 * 1024;

pub(super) struct Hold {
    connection: ConnectionId,
    hello: Hello,
    contact: Contact,
    /// What has come on it since, with the sizes.
    frames: Vec<(Frame, usize)>,
    load: usize,
    /// When the linked incarnation was last asked, and when its answer is due.
    asked: Time,
    due: Time,
}

impl Links {
    /// Whether another incarnation of this peer has the link, and is not known to be silent.
    pub(super) fn is_contested(&self, contact: &Contact) -> bool {
        let linked = self.contact(contact.id()).filter(|_| self.is_healthy(contact.id()));
        linked.is_some_and(|linked| linked.incarnation() != contact.incarnation())
    }

    /// Dials a peer that speaks under another incarnation than the linked one.
    pub(crate) fn look_into(&mut self, contact: &Contact) {
        if self.is_contested(contact) && self.holds_of(contact.id()).is_empty() {
            self.dial(contact);
        }
    }

    pub(super) fn hold(&mut self, connection: ConnectionId, hello: &Hello, contact: Contact) {
        let (peer, now) = (contact.id(), self.now);
        // Without the ping, since a late pong would pass for a long round trip.
        let Hello { session, member, capacity, .. } = *hello;
        let hello = Hello { session, member, capacity, ..Hello::default() };
        if peer == self.me.id() && contact.incarnation() == self.me.incarnation() {
            return self.on_own_address(connection);
        }
        self.connections[connection.0 as usize].iter_mut().for_each(|it| it.stage = Stage::Held);
        let (frames, due) = (Vec::new(), Time::NEVER);
        self.holds.push(Hold { connection, hello, contact, frames, load: 0, asked: now, due });
        if peer == self.me.id() {
            self.news.push_back(News::Claim(connection, None));
        } else {
            self.ask_both(connection, peer);
        }
    }

    pub(super) fn forget_hold(&mut self, connection: ConnectionId) {
        self.holds.retain(|hold| hold.connection != connection);
    }

    /// Has the connections that wait for a peer's link looked at, now that it is gone.
    pub(super) fn hasten_holds(&mut self, peer: Id) {
        for hold in self.holds.iter_mut().filter(|hold| hold.contact.id() == peer) {
            hold.due = self.now;
            self.alarm.set(self.now);
        }
    }

    pub(super) fn tend_holds(&mut self) {
        while let Some(index) = self.holds.iter().position(|hold| hold.due <= self.now) {
            let Hold { connection, ref contact, asked, load, .. } = self.holds[index];
            let heard = self.open(contact.id()).is_some_and(|it| asked < it.liveness.last_heard);
            if heard && load <= MAX_LOAD && self.is_contested(contact) {
                self.ask_both(connection, contact.id());
            } else {
                let Hold { hello, contact, frames, .. } = self.holds.remove(index);
                self.admit(connection, &hello, contact);
                let held = |(frame, size)| News::Held(connection, Box::new(frame), size);
                self.news.extend(frames.into_iter().map(held));
            }
        }
        self.holds.iter().for_each(|hold| self.alarm.set(hold.due));
    }

    pub(super) fn on_held_frame(&mut self, id: ConnectionId, frame: Frame, size: usize) {
        let Some(hold) = self.holds.iter_mut().find(|hold| hold.connection == id) else { return };
        let twin = hold.contact.id() == self.me.id();
        match frame.body {
            Some(Body::Signal(signal)) if signal == Signal::Goodbye as i32 => self.close(id),
            Some(Body::Ping(_)) => {}
            _ if is_of_contest(&frame) => self.on_contest(id, frame),
            _ if twin => self.close(id),
            _ => {
                hold.load += size + size_of::<Frame>();
                hold.frames.push((frame, size));
                if hold.load > MAX_LOAD {
                    hold.due = self.now;
                    self.tend_holds();
                }
            }
        }
    }

    pub(super) fn on_contest(&mut self, id: ConnectionId, frame: Frame) {
        let Some(Some(connection)) = self.connections.get(id.0 as usize) else { return };
        let (peer, held) = (connection.peer, connection.stage == Stage::Held);
        match frame.body {
            Some(Body::Claim(claim)) if peer != self.me.id() => {
                let linked = self.open(peer).and_then(|link| link.connection);
                let rivals = if held { Vec::from_iter(linked) } else { self.holds_of(peer) };
                rivals.into_iter().for_each(|rival| self.pass_claim(rival, &claim));
            }
            Some(Body::Claim(claim) | Body::RivalClaim(claim)) => {
                self.news.push_back(News::Claim(id, Some(Box::new(claim))));
            }
            _ => self.news.push_back(News::Claim(id, None)),
        }
    }

    /// Sends a small frame that may be lost, on a connection that is open or held.
    pub(crate) fn send_on(&mut self, id: ConnectionId, body: Body) {
        let parcel = Parcel::frame(body);
        if let Some(hold) = self.holds.iter_mut().find(|hold| hold.connection == id) {
            hold.load += parcel.size();
            self.unqueued.extend((hold.load <= MAX_LOAD).then_some((id, parcel)));
        } else if let Some(Some(connection)) = self.connections.get(id.0 as usize) {
            self.send_probe(connection.peer, parcel);
        }
    }

    /// Has every connection closed from its other end, and from then on neither sends nor hears.
    pub(crate) fn fall_silent(&mut self) {
        let goodbye = Parcel::frame(Body::Signal(Signal::Goodbye.into()));
        for (index, connection) in (0..).zip(&self.connections) {
            let greeted = connection.as_ref().is_some_and(|it| it.stage != Stage::Called);
            self.unqueued.extend(greeted.then(|| (ConnectionId(index), goodbye.clone())));
        }
        self.silent = true;
    }

    fn pass_claim(&mut self, to: ConnectionId, claim: &Claim) {
        // A signature of any other length proves nothing, and could make the frame large.
        if claim.signature.len() == size_of::<crate::Signature>() {
            self.send_on(to, Body::RivalClaim(claim.clone()));
        }
    }

    fn ask_both(&mut self, held: ConnectionId, peer: Id) {
        let (now, due) = (self.now, self.now + self.timeout(peer).max(PATIENCE));
        for hold in self.holds.iter_mut().filter(|hold| hold.connection == held) {
            (hold.asked, hold.due) = (now, due);
        }
        self.alarm.set(due);
        let question = Body::Signal(Signal::Contested.into());
        self.send_on(held, question.clone());
        // On the stream and as a datagram, so that one lost packet costs nobody its link.
        self.send_frame(peer, question);
        self.ask_time(peer);
    }

    fn holds_of(&self, peer: Id) -> Vec<ConnectionId> {
        let holds = self.holds.iter().filter(|hold| hold.contact.id() == peer);
        holds.map(|hold| hold.connection).collect()
    }

    /// Both ends of the connection are this peer's. The one that has dialled closes it.
    fn on_own_address(&mut self, id: ConnectionId) {
        let bootstrap = self.connections[id.0 as usize].as_mut().and_then(|it| it.bootstrap.take());
        if let Some(index) = bootstrap {
            let outcome = Outcome::Failed(DialError::OwnAddress);
            self.news.push_back(News::Bootstrap(index.into(), outcome));
            self.close(id);
        }
    }
}

pub(super) fn is_of_contest(frame: &Frame) -> bool {
    match frame.body {
        Some(Body::Claim(_) | Body::RivalClaim(_)) => true,
        Some(Body::Signal(signal)) => signal == Signal::Contested as i32,
        _ => false,
    }
}
