//! Two running peers with one key, of which the later stops.
//!
//! A connection that is greeted by another incarnation than the linked one is *held*. Mostly the
//! peer has restarted, but it may have a twin. So the hold lasts while the linked one answers, and
//! the peer that holds it passes signed claims between the two. Twins that meet exchange them
//! directly. One stops only when the other has answered its claim with "I stay". That cannot be
//! forged or replayed, and a former self that has crashed cannot give it.

use std::time::Duration;

use palmier_proto::overlay::{Claim, Frame, Hello, Run};

use crate::{Alarm, Contact, Id, Time, basics::ConnectionId};

/// An answer that takes longer than this does not show that its author still runs.
const FRESH: Duration = Duration::from_secs(15);
/// How long the one that stops gives its goodbyes to leave the machine.
const GOODBYE_DELAY: Duration = Duration::from_millis(50);
/// How many twins are kept in mind.
const MAX_OUTLASTED: usize = 16;
/// The most bytes that a held connection takes in or is sent. Past that it gets the link.
const MAX_LOAD: usize = 64 * 1024;

#[derive(Debug, PartialEq)]
pub(super) enum Reply {
    /// Send this peer's own claim. With the twin's run in it, that says "I stay".
    Claim(Option<Run>),
    Stop,
}

pub(super) struct Twins {
    incarnation: u32,
    started: Time,
    /// The incarnations that have been told to stop.
    outlasted: Vec<u32>,
    /// When this peer stops.
    pub(super) stop: Alarm,
}

impl Twins {
    pub(super) fn new(incarnation: u32, now: Time) -> Self {
        Self { incarnation, started: now, outlasted: Vec::new(), stop: Alarm::default() }
    }

    /// This peer's claim, still to be signed.
    pub(super) fn claim(&self, now: Time, outlasts: Option<Run>) -> Claim {
        let age = (now - self.started).as_micros() as u64;
        Claim { incarnation: self.incarnation, age, outlasts, ..Claim::default() }
    }

    /// Takes a claim that is signed with this peer's key.
    pub(super) fn on_claim(&mut self, now: Time, rival: &Claim) -> Option<Reply> {
        let me = Some(self.claim(now, None)).filter(|me| me.incarnation != rival.incarnation)?;
        let is_fresh = |said: Run| {
            let delay = me.age.checked_sub(said.age).map(Duration::from_micros);
            said.incarnation == me.incarnation && delay.is_some_and(|delay| delay <= FRESH)
        };
        let told = self.outlasted.contains(&rival.incarnation);
        // Twins of almost one age may each have said that they stay.
        if rival.outlasts.is_some_and(is_fresh) && (!told || rival.incarnation < me.incarnation) {
            self.stop.set(now + GOODBYE_DELAY);
            Some(Reply::Stop)
        } else if told || me.age >= rival.age {
            self.outlasted.extend((!told).then_some(rival.incarnation));
            self.outlasted.drain(..self.outlasted.len().saturating_sub(MAX_OUTLASTED));
            Some(Reply::Claim(Some(Run { incarnation: rival.incarnation, age: rival.age })))
        } else {
            Some(Reply::Claim(None))
        }
    }
}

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
    pub(super) fn make_due(&mut self, peer: Id, now: Time) {
        self.0.iter_mut().filter(|it| it.contact.id() == peer).for_each(|hold| hold.due = now);
    }

    /// The one that is due first.
    pub(super) fn next(&self) -> Option<&Hold> {
        self.0.iter().min_by_key(|hold| hold.due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_later_twin_stops_only_on_a_fresh_answer() {
        let at = |seconds| Time::ZERO + Duration::from_secs(seconds);
        let (mut first, mut later) = (Twins::new(1, at(0)), Twins::new(2, at(5)));
        let Some(Reply::Claim(stay)) = first.on_claim(at(6), &later.claim(at(6), None)) else {
            panic!("the first does not answer");
        };
        let answer = first.claim(at(6), stay);
        assert_ne!(Twins::new(2, at(5)).on_claim(at(7) + FRESH, &answer), Some(Reply::Stop));
        assert_eq!(later.on_claim(at(7), &answer), Some(Reply::Stop));
    }
}
