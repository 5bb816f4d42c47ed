//! Messages to the owner of a key, who answers.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Class, Id, Routed};
use palmier_proto::messages::{Found, Lookup, message::Body};

use crate::{
    Error, Event, Outcome, Ticket,
    context::Context,
    requests::{Due, Requests, Retry},
    wire::{MESSAGES, Wire},
};

/// The ring repeats each hop, so a lookup is sent once.
const RETRY: Retry = Retry::every(Duration::MAX, Duration::from_secs(25));
/// The most lookups that await their answer.
const MAX_OPEN: usize = 4096;
/// No route is longer, whatever an owner says.
const MAX_PATH: usize = 128;

/// Each with whether it is traced. Only the peers on its way know a lookup's number.
#[derive(Default)]
pub(crate) struct Lookups(pub(super) Requests<u64, (Ticket, bool)>);

impl Lookups {
    /// A lookup without data is a trace.
    pub(crate) fn start(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        key: Id,
        data: Option<Bytes>,
    ) -> Result<(), Error> {
        data.as_deref().map_or(Ok(()), Error::check_data)?;
        let (number, traced) = (cx.random(), data.is_none());
        let lookup = Body::Lookup(Lookup { number, data: data.unwrap_or_default() });
        let sent = match traced {
            _ if self.0.len() >= MAX_OPEN => false,
            true => cx.overlay.trace(key, MESSAGES, &lookup.message(), Class::Reliable).is_ok(),
            false => cx.route(key, lookup),
        };
        sent.then(|| self.0.start(cx.now(), number, (ticket, traced), RETRY)).ok_or(Error::Busy)
    }

    pub(super) fn on_lookup(cx: &mut Context, way: &Routed, lookup: Lookup) {
        if way.personal || cx.overlay.is_banned(way.origin) {
            return;
        }
        // A message that the game will never see is not answered either.
        if !cx.inbox.is_full() {
            let path = way.path.iter().flatten().map(|&peer| peer.into()).collect();
            cx.send(way.origin, Body::Found(Found { number: lookup.number, hops: way.hops, path }));
        }
        if way.path.is_none() {
            cx.inbox.push(Event::Routed { key: way.key, from: way.origin, data: lookup.data });
        }
    }

    pub(super) fn on_found(&mut self, cx: &mut Context, owner: Id, found: Found) {
        let Some((ticket, traced)) = self.0.remove(found.number) else { return };
        let path = found.path.into_iter().take(MAX_PATH).map(Id::from).chain([owner]);
        let outcome = match traced {
            true => Outcome::Traced { path: path.collect() },
            false => Outcome::Routed { owner, hops: found.hops },
        };
        cx.inbox.finish(ticket, Ok(outcome));
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context) {
        while let Some(Due::Expired(_, (ticket, _))) = self.0.next_due(cx.now()) {
            let reason = "the key's owner did not answer";
            cx.inbox.finish(ticket, Err(Error::Unavailable { reason }));
        }
    }
}
