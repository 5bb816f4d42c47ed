//! Messages to the owner of a key, who answers.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Class, Id, Overlay, Routed, Time};
use palmier_proto::world::{Found, Lookup, message::Body};

use crate::{Error, Event, Outcome, Ticket, inbox::Inbox, wire};

const TIMEOUT: Duration = Duration::from_secs(25);
/// The most lookups that await their answer.
const MAX_OPEN: usize = 4096;

#[derive(Default)]
pub(crate) struct Lookups {
    /// When each times out. Tickets rise with time, so the first is the soonest.
    open: BTreeMap<Ticket, Time>,
}

impl Lookups {
    pub(crate) fn start(
        &mut self,
        overlay: &mut Overlay,
        ticket: Ticket,
        key: Id,
        data: Bytes,
    ) -> Result<(), Error> {
        let lookup = Body::Lookup(Lookup { number: number(overlay, ticket.0), data });
        if self.open.len() >= MAX_OPEN || !wire::route(overlay, key, lookup) {
            return Err(Error::Busy);
        }
        self.open.insert(ticket, overlay.now() + TIMEOUT);
        Ok(())
    }

    pub(crate) fn on_lookup(
        overlay: &mut Overlay,
        inbox: &mut Inbox,
        way: &Routed,
        lookup: Lookup,
    ) {
        // A message that the game will never see is not answered either.
        if !inbox.is_full() {
            let found = Found { number: lookup.number, hops: way.hops };
            wire::send(overlay, way.origin, Body::Found(found), Class::Reliable);
        }
        inbox.push(Event::Routed { key: way.key, from: way.origin, data: lookup.data });
    }

    pub(crate) fn on_found(
        &mut self,
        overlay: &Overlay,
        inbox: &mut Inbox,
        owner: Id,
        found: Found,
    ) {
        let ticket = Ticket(number(overlay, found.number));
        if self.open.remove(&ticket).is_some() {
            let result = Ok(Outcome::Routed { owner, hops: found.hops });
            inbox.push(Event::Done { ticket, result });
        }
    }

    pub(crate) fn is_busy(&self) -> bool {
        !self.open.is_empty()
    }

    pub(crate) fn deadline(&self) -> Time {
        self.open.first_key_value().map_or(Time::NEVER, |(_, timeout)| *timeout)
    }

    /// Fails the lookups that time out by `time`.
    pub(crate) fn expire(&mut self, inbox: &mut Inbox, time: Time, error: &Error) {
        while let Some(entry) = self.open.first_entry().filter(|entry| *entry.get() <= time) {
            inbox.push(Event::Done { ticket: entry.remove_entry().0, result: Err(error.clone()) });
        }
    }
}

/// Turns a ticket into a number that an earlier incarnation did not use, and back.
fn number(overlay: &Overlay, ticket: u64) -> u64 {
    ticket ^ u64::from(overlay.contact().incarnation())
}
