//! Messages to the owner of a key, who answers.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Class, Id, Map, Overlay, Routed, Time};
use palmier_proto::world::{Found, Lookup, message::Body};
use rand::RngExt;

use crate::{Error, Event, Outcome, Ticket, inbox::Inbox, wire};

const TIMEOUT: Duration = Duration::from_secs(25);
/// The most lookups that await their answer.
const MAX_OPEN: usize = 4096;
/// No route is longer, whatever an owner says.
const MAX_PATH: usize = 128;

struct Open {
    ticket: Ticket,
    timeout: Time,
    traced: bool,
}

#[derive(Default)]
pub(crate) struct Lookups {
    /// The first to time out comes first. Only the peers on its way know a lookup's number.
    open: Map<u64, Open>,
}

impl Lookups {
    /// A lookup without data is a trace.
    pub(crate) fn start(
        &mut self,
        overlay: &mut Overlay,
        ticket: Ticket,
        key: Id,
        data: Option<Bytes>,
    ) -> Result<(), Error> {
        let (number, traced) = (overlay.random().random(), data.is_none());
        let lookup = Body::Lookup(Lookup { number, data: data.unwrap_or_default() });
        let send = if traced { wire::trace } else { wire::route };
        if self.open.len() >= MAX_OPEN || !send(overlay, key, lookup) {
            return Err(Error::Busy);
        }
        self.open.insert(number, Open { ticket, timeout: overlay.now() + TIMEOUT, traced });
        Ok(())
    }

    pub(crate) fn on_lookup(
        overlay: &mut Overlay,
        inbox: &mut Inbox,
        way: &Routed,
        lookup: Lookup,
    ) {
        if way.personal || overlay.is_banned(way.origin) {
            return;
        }
        // A message that the game will never see is not answered either.
        if !inbox.is_full() {
            let path = way.path.iter().flatten().map(|&peer| peer.into()).collect();
            let found = Found { number: lookup.number, hops: way.hops, path };
            wire::send(overlay, way.origin, Body::Found(found), Class::Reliable);
        }
        if way.path.is_none() {
            inbox.push(Event::Routed { key: way.key, from: way.origin, data: lookup.data });
        }
    }

    pub(crate) fn on_found(&mut self, inbox: &mut Inbox, owner: Id, found: Found) {
        if let Some(Open { ticket, traced, .. }) = self.open.shift_remove(&found.number) {
            let result = Ok(if traced {
                let before = found.path.into_iter().take(MAX_PATH).map(Id::from);
                Outcome::Traced { path: before.chain([owner]).collect() }
            } else {
                Outcome::Routed { owner, hops: found.hops }
            });
            inbox.push(Event::Done { ticket, result });
        }
    }

    pub(crate) fn is_busy(&self) -> bool {
        !self.open.is_empty()
    }

    pub(crate) fn deadline(&self) -> Time {
        self.open.first().map_or(Time::NEVER, |(_, open)| open.timeout)
    }

    /// Fails the lookups that time out by `time`.
    pub(crate) fn expire(&mut self, inbox: &mut Inbox, time: Time, error: &Error) {
        let due = self.open.values().take_while(|open| open.timeout <= time).count();
        for (_, Open { ticket, .. }) in self.open.drain(..due) {
            inbox.push(Event::Done { ticket, result: Err(error.clone()) });
        }
    }
}
