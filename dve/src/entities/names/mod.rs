//! Finding an entity by its name.
//!
//! Owners keep up `registrations` at the key of each name, where the `listings` are leased. The
//! `searches` fetch that list and ask the owners on it, so a stale listing never gives a wrong
//! answer, and neither motion nor a despawn costs the directory anything.

mod listings;
mod registrations;
mod searches;

use std::time::Duration;

use palmier_overlay::{Id, Malformed, Time};
use palmier_proto::names::{Message, Whereabouts, message::Body};

use self::{listings::Listings, registrations::Registrations, searches::Searches};
use super::own::Owned;
use crate::{
    Error, Outcome, Ticket,
    context::{Arrival, Context},
    keys::Reserved,
};

/// How often a name is registered, and how long that lasts.
const RENEWAL: Duration = Duration::from_secs(60);
const LEASE: Duration = Duration::from_secs(150);
/// The longest that the owner of a crowded name is put off.
const LONGEST_WAIT: Duration = Duration::from_secs(1800);
/// The most owners that are listed under one name.
const MAX_OWNERS: usize = 8;

#[derive(Default)]
pub(super) struct Names {
    pub(super) registrations: Registrations,
    pub(super) listings: Listings,
    pub(super) searches: Searches,
}

fn name_key(cx: &Context, name: &str) -> Id {
    Reserved::Name(name).key(cx.overlay)
}

impl Names {
    pub(super) fn find(
        &mut self,
        cx: &mut Context,
        owned: &Owned,
        ticket: Ticket,
        name: &str,
    ) -> Result<(), Error> {
        let own = owned.named(name).and_then(|it| Some((it, owned.coarse(cx, it)?)));
        let Some((entity, coarse)) = own else { return self.searches.start(cx, ticket, name) };
        let seen = Some(coarse.seen(entity, cx.clock()).into());
        cx.inbox.finish(ticket, Ok(Outcome::Found { seen }));
        Ok(())
    }

    pub(super) fn on_message(
        &mut self,
        cx: &mut Context,
        owned: &Owned,
        Arrival { from, key, keyed, payload }: Arrival,
    ) -> Result<(), Malformed> {
        let Message { number, body: Some(body) } = Message::decode(payload)? else { return Ok(()) };
        match body {
            Body::Register(_) | Body::Inquiry(_) if !keyed => {
                return Err(Malformed("a message for a key's owner is sent to a peer"));
            }
            Body::Register(_) => self.listings.on_register(cx, key, from),
            Body::Copy(owners) if cx.could_own(from, Id::required(owners.key)?) => {
                self.listings.on_copy(cx, from, owners)?
            }
            Body::Inquiry(_) => {
                cx.reach(from, (number, Body::Owners(self.listings.owners(cx, key))))
            }
            Body::Question(name) => {
                let entity = owned.named(&name).filter(|_| key == cx.overlay.id());
                let coarse = entity.and_then(|it| Some(owned.coarse(cx, it)?.encode(cx, it)));
                let answer = Whereabouts {
                    asked: Some(key.into()),
                    entity: entity.map_or(0, |entity| entity.0),
                    coarse: coarse.unwrap_or_default(),
                };
                cx.reach(from, (number, Body::Whereabouts(answer)));
            }
            _ if key != cx.overlay.id() => {}
            Body::Postponement(wait) if cx.could_own(from, Id::required(wait.key)?) => {
                self.registrations.postpone(cx, wait)?
            }
            Body::Owners(owners) => self.searches.on_owners(cx, from, number, owners)?,
            Body::Whereabouts(answer) => self.searches.on_whereabouts(cx, from, number, answer)?,
            Body::Copy(_) | Body::Postponement(_) => {}
        }
        Ok(())
    }

    pub(super) fn deadline(&self) -> Time {
        self.registrations.deadline().min(self.listings.alarm.time()).min(self.searches.deadline())
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context, owned: &Owned) {
        self.registrations.on_deadline(cx, owned);
        self.listings.on_deadline(cx);
        self.searches.on_deadline(cx);
    }
}
