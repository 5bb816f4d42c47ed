//! Leaves that fell silent. Rumour cannot bring one back, but it may only have been cut off, so
//! each is dialled now and then. That is how the sides of a partition find each other.

use std::time::Duration;

use bytes::Bytes;

use super::Standing;
use crate::{Contact, Id, Malformed, Overlay, Time};

const MAX_GRAVES: usize = 64;
/// For this long, others' word that the peer lives is ignored.
const FRESH: Duration = Duration::from_secs(15);
/// One grave is dialled at a time, less often as the last death recedes.
const SOONEST: Duration = Duration::from_secs(1);
const LATEST: Duration = Duration::from_secs(30);
/// The interval is this fraction of the time since. A peer that is offline is likelier to be the
/// one that was cut off, and its player waits: after 20 minutes it still tries every 5 s.
const FRACTION: u32 = 4;
const OFFLINE_FRACTION: u32 = 240;

struct Grave {
    contact: Contact,
    doubted_until: Time,
    tries: u32,
}

#[derive(Default)]
pub(crate) struct Graves {
    graves: Vec<Grave>,
    last_death: Time,
    last_visit: Time,
}

impl Graves {
    pub(crate) fn contacts(&self) -> impl Iterator<Item = &Contact> {
        self.graves.iter().map(|grave| &grave.contact)
    }

    pub(super) fn bury(&mut self, contact: Contact, now: Time) {
        self.add(Grave { contact, doubted_until: now + FRESH, tries: 0 }, now);
    }

    /// Keeps a peer from before a restart, or another's grave, of which nothing is known yet.
    pub(super) fn remember(&mut self, contact: Contact, now: Time) {
        self.add(Grave { contact, doubted_until: now, tries: 0 }, now);
    }

    /// Takes back that they are dead, and returns them all.
    pub(crate) fn lift_doubts(&mut self, now: Time) -> Vec<Contact> {
        self.graves.iter_mut().for_each(|grave| grave.doubted_until = now);
        self.contacts().cloned().collect()
    }

    pub(super) fn is_fresh(&self, contact: &Contact, now: Time) -> bool {
        self.graves.iter().any(|grave| now < grave.doubted_until && grave.contact == *contact)
    }

    pub(super) fn remove(&mut self, peer: Id) -> bool {
        self.graves.extract_if(.., |grave| grave.contact.id() == peer).count() > 0
    }

    fn add(&mut self, grave: Grave, now: Time) {
        self.remove(grave.contact.id());
        if self.graves.len() == MAX_GRAVES {
            // The older half stays: in a long partition, only those lead to the other side.
            self.graves.remove(MAX_GRAVES / 2);
        }
        self.graves.push(grave);
        self.last_death = now;
    }

    fn next_visit(&self, fraction: u32) -> Time {
        self.last_visit + ((self.last_visit - self.last_death) / fraction).clamp(SOONEST, LATEST)
    }
}

impl Overlay {
    /// The graves for a newcomer. In a small ring it may soon be the last who could know of them.
    pub(super) fn bequest(&self) -> Vec<Bytes> {
        let graves = self.ring.graves.contacts().filter(|_| !self.ring.leaves.is_full());
        graves.map(Contact::encode).collect()
    }

    pub(super) fn inherit_graves(&mut self, graves: &[Bytes]) -> Result<(), Malformed> {
        for grave in graves.iter().take(MAX_GRAVES) {
            let (contact, now) = (Contact::decode(grave)?, self.now());
            if self.ring.standing == Standing::Joining && self.contact_of(contact.id()).is_none() {
                self.ring.graves.remember(contact, now);
            }
        }
        Ok(())
    }

    pub(super) fn tend_graves(&mut self) {
        let fraction = if self.is_online() { FRACTION } else { OFFLINE_FRACTION };
        let (now, graves) = (self.now(), &mut self.ring.graves);
        let due = graves.next_visit(fraction) <= now;
        let Some(grave) = graves.graves.iter_mut().rev().min_by_key(|grave| grave.tries) else {
            return;
        };
        if due {
            grave.tries = grave.tries.saturating_add(1);
            self.links.try_address(&grave.contact);
            graves.last_visit = now;
        }
        self.ring.alarm.set(graves.next_visit(fraction));
    }
}
