//! Leaves that fell silent. Rumour cannot bring one back, but it may only have been cut off, so
//! each is dialled now and then. That is how the sides of a partition find each other.

use std::time::Duration;

use crate::{Contact, Id, Time};

pub(super) const MAX_LOST: usize = 64;
/// For this long, others' word that the peer lives is ignored.
const FRESH: Duration = Duration::from_secs(15);
/// One is dialled at a time, less often as the last loss recedes.
const SOONEST: Duration = Duration::from_secs(1);
const LATEST: Duration = Duration::from_secs(30);
/// The interval is this fraction of the time since. A peer that is offline is likelier to be the
/// one that was cut off, and its player waits: after 20 minutes it still tries every 5 s.
const FRACTION: u32 = 4;
const OFFLINE_FRACTION: u32 = 240;

struct Lost {
    contact: Contact,
    doubted_until: Time,
    tries: u32,
}

#[derive(Default)]
pub(super) struct LostPeers {
    peers: Vec<Lost>,
    last_loss: Time,
    last_dial: Time,
}

impl LostPeers {
    pub(super) fn contacts(&self) -> impl Iterator<Item = &Contact> {
        self.peers.iter().map(|lost| &lost.contact)
    }

    /// Adds a peer that has just fallen `silent`, or else one from before a restart or from
    /// another's list, of which nothing is known yet.
    pub(super) fn add(&mut self, contact: Contact, silent: bool, now: Time) {
        self.remove(contact.id());
        if self.peers.len() == MAX_LOST {
            // The older half stays: in a long partition, only those lead to the other side.
            self.peers.remove(MAX_LOST / 2);
        }
        let doubted_until = if silent { now + FRESH } else { now };
        self.peers.push(Lost { contact, doubted_until, tries: 0 });
        self.last_loss = now;
    }

    /// Stops ignoring others' word that they live, and returns them all.
    pub(super) fn lift_doubts(&mut self, now: Time) -> Vec<Contact> {
        self.peers.iter_mut().for_each(|lost| lost.doubted_until = now);
        self.contacts().cloned().collect()
    }

    /// Dials them as often as just after a loss.
    pub(super) fn hasten(&mut self, now: Time) {
        self.last_loss = now;
    }

    pub(super) fn is_fresh(&self, contact: &Contact, now: Time) -> bool {
        self.peers.iter().any(|lost| now < lost.doubted_until && lost.contact == *contact)
    }

    pub(super) fn remove(&mut self, peer: Id) -> bool {
        self.peers.extract_if(.., |lost| lost.contact.id() == peer).count() > 0
    }

    /// The peer to dial, if it is time for one.
    pub(super) fn pick(&mut self, now: Time, online: bool) -> Option<&Contact> {
        let due = self.next_dial(online) <= now;
        let lost = self.peers.iter_mut().rev().min_by_key(|lost| lost.tries).filter(|_| due)?;
        lost.tries = lost.tries.saturating_add(1);
        self.last_dial = now;
        Some(&lost.contact)
    }

    pub(super) fn next_dial(&self, online: bool) -> Time {
        if self.peers.is_empty() {
            return Time::NEVER;
        }
        let fraction = if online { FRACTION } else { OFFLINE_FRACTION };
        self.last_dial + ((self.last_dial - self.last_loss) / fraction).clamp(SOONEST, LATEST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ring::context::tests::{at, contact};

    #[test]
    fn they_are_dialled_in_turn_and_ever_less_often() {
        let mut lost = LostPeers::default();
        [1, 2].into_iter().for_each(|name| lost.add(contact(name), true, at(1)));
        let picks = [1, 1, 2, 600, 610].map(|second| lost.pick(at(second), true).cloned());
        assert_eq!(picks, [Some(2), None, Some(1), Some(2), None].map(|name| name.map(contact)));
    }
}
