//! Two running peers with one key, of which the later stops.
//!
//! They exchange signed claims, straight or through a peer that [both have dialled](super::holds).
//! One stops only when the other has answered its claim with "I stay". That cannot be forged or
//! replayed, and a former self that has crashed cannot give it.

use std::time::Duration;

use palmier_proto::overlay::{Claim, Run};

use crate::{Alarm, Time};

/// An answer that takes longer than this does not show that its author still runs.
const FRESH: Duration = Duration::from_secs(15);
/// How long the one that stops gives its goodbyes to leave the machine.
const FAREWELL: Duration = Duration::from_millis(50);
/// How many twins are kept in mind.
const MAX_OUTLASTED: usize = 16;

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
            self.stop.set(now + FAREWELL);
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
