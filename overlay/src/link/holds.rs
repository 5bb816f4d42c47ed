//! Connections greeted by another incarnation than the one that has the link.
//!
//! Mostly the peer has restarted, but it may have a [twin](super::twins). So the new connection is
//! held for as long as the linked one answers, and claims are passed between the two.

use palmier_proto::overlay::{Frame, Hello};

use crate::{Contact, Id, Time, basics::ConnectionId};

/// The most bytes that a held connection takes in or is sent. Past that it gets the link.
const MAX_LOAD: usize = 64 * 1024;

pub(super) struct Hold {
    pub(super) connection: ConnectionId,
    pub(super) hello: Hello,
    pub(super) contact: Contact,
    /// What has come on it since, with the sizes.
    pub(super) frames: Vec<(Frame, usize)>,
    /// When the linked incarnation was last asked, and when its answer is due.
    pub(super) asked: Time,
    pub(super) due: Time,
    load: usize,
}

impl Hold {
    /// Counts bytes that have come or gone. Returns whether it is still within its limit.
    pub(super) fn charge(&mut self, bytes: usize) -> bool {
        self.load += bytes;
        self.load <= MAX_LOAD
    }

    /// Whether it can go on waiting, given when the linked incarnation was last heard.
    pub(super) fn can_wait(&self, heard: Time) -> bool {
        self.asked < heard && self.load <= MAX_LOAD
    }
}

#[derive(Default)]
pub(super) struct Holds(Vec<Hold>);

impl Holds {
    pub(super) fn add(&mut self, connection: ConnectionId, hello: &Hello, contact: Contact) {
        // Without the ping, since a late pong would pass for a long round trip.
        let Hello { session, member, capacity, .. } = *hello;
        let hello = Hello { session, member, capacity, ..Hello::default() };
        let (frames, asked, due) = (Vec::new(), Time::NEVER, Time::NEVER);
        self.0.push(Hold { connection, hello, contact, frames, asked, due, load: 0 });
    }

    pub(super) fn get_mut(&mut self, connection: ConnectionId) -> Option<&mut Hold> {
        self.0.iter_mut().find(|hold| hold.connection == connection)
    }

    pub(super) fn remove(&mut self, connection: ConnectionId) -> Option<Hold> {
        self.0.extract_if(.., |hold| hold.connection == connection).next()
    }

    /// The connections that wait for a peer's link.
    pub(super) fn of(&self, peer: Id) -> Vec<ConnectionId> {
        self.0.iter().filter(|it| it.contact.id() == peer).map(|hold| hold.connection).collect()
    }

    /// Makes them due, now that the link is gone.
    pub(super) fn hasten(&mut self, peer: Id, now: Time) {
        self.0.iter_mut().filter(|it| it.contact.id() == peer).for_each(|hold| hold.due = now);
    }

    /// The one that is due first.
    pub(super) fn next(&self) -> Option<&Hold> {
        self.0.iter().min_by_key(|hold| hold.due)
    }
}
