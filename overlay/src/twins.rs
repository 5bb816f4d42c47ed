//! Two running peers with one key, of which the later stops.
//!
//! They exchange signed claims, straight or through a peer that [both have dialled](crate::link).
//! One stops only when the other has answered its claim with "I stay". That cannot be forged or
//! replayed, and a former self that has crashed cannot give it.

use std::time::Duration;

use bytes::Bytes;
use palmier_proto::overlay::{Claim, Run, frame::Body};
use prost::Message;

use crate::{ConnectionId, Notice, Obstacle, Overlay, Time};

const PURPOSE: &str = "claim";
/// An answer that takes longer than this does not show that its author still runs.
const FRESH: Duration = Duration::from_secs(15);
/// How long the one that stops gives its goodbyes to leave the machine.
const FAREWELL: Duration = Duration::from_millis(50);
/// How many twins are kept in mind.
const MAX_OUTLASTED: usize = 16;

pub(crate) struct Twins {
    started: Time,
    /// The incarnations that have been told to stop.
    outlasted: Vec<u32>,
    pub(crate) stops: Time,
}

impl Twins {
    pub(crate) fn new(now: Time) -> Self {
        Self { started: now, outlasted: Vec::new(), stops: Time::NEVER }
    }
}

impl Overlay {
    /// Answers a claim to this peer's key, or the bare word that there is one.
    pub(crate) fn on_claim(&mut self, connection: ConnectionId, claim: Option<Claim>) {
        // Its successor waits for it to go.
        if self.leaving {
            return;
        }
        let Some(claim) = claim else { return self.claim(connection, None) };
        let text = Claim { signature: Bytes::new(), ..claim }.encode_to_vec();
        if self.verify(&self.key(), PURPOSE, &[&text], &claim.signature).is_err() {
            return self.links.blame_connection(connection);
        }
        let (me, rival) = (self.run(), Run { incarnation: claim.incarnation, age: claim.age });
        if rival.incarnation == me.incarnation {
            return;
        }
        let is_fresh = |said: Run| {
            let delay = me.age.checked_sub(said.age).map(Duration::from_micros);
            said.incarnation == me.incarnation && delay.is_some_and(|delay| delay <= FRESH)
        };
        let outlasted = &mut self.twins.outlasted;
        let told = outlasted.contains(&rival.incarnation);
        // Twins of almost one age may each have said that they stay.
        if claim.outlasts.is_some_and(is_fresh) && (!told || rival.incarnation < me.incarnation) {
            self.links.fall_silent();
            self.twins.stops = self.twins.stops.min(self.now() + FAREWELL);
        } else if told || me.age >= rival.age {
            outlasted.extend((!told).then_some(rival.incarnation));
            outlasted.drain(..outlasted.len().saturating_sub(MAX_OUTLASTED));
            self.claim(connection, Some(rival));
        } else {
            self.claim(connection, None);
        }
    }

    pub(crate) fn tend_twins(&mut self) {
        if self.twins.stops <= self.now() {
            self.twins.stops = Time::NEVER;
            self.notify(Notice::Refused(Obstacle::IdentityInUse));
        }
    }

    fn run(&self) -> Run {
        let age = (self.now() - self.twins.started).as_micros() as u64;
        Run { incarnation: self.contact().incarnation(), age }
    }

    fn claim(&mut self, connection: ConnectionId, outlasts: Option<Run>) {
        let Run { incarnation, age } = self.run();
        let mut claim = Claim { incarnation, age, outlasts, signature: Bytes::new() };
        claim.signature = self.sign(PURPOSE, &[&claim.encode_to_vec()]).to_vec().into();
        self.links.send_on(connection, Body::Claim(claim));
    }
}
