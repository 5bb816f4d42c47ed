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
use palmier_proto::interest::{Whereabouts, errand::Body};
use palmier_scribe::could_own;

use self::{listings::Listings, registrations::Registrations, searches::Searches};
use super::{Context, entities::Entities};
use crate::{Error, Event, Outcome, Ticket, reserved::Reserved};

/// How often a name is registered, and how long that lasts.
const RENEWAL: Duration = Duration::from_secs(60);
const LEASE: Duration = Duration::from_secs(150);
/// The longest that the owner of a crowded name is put off.
const LONGEST_WAIT: Duration = Duration::from_secs(1800);
/// The most owners that are listed under one name.
const MAX_OWNERS: usize = 8;

#[derive(Default)]
pub(super) struct Directory {
    pub(super) registrations: Registrations,
    pub(super) listings: Listings,
    pub(super) searches: Searches,
}

fn name_key(cx: &Context, name: &str) -> Id {
    Reserved::Name(name).key(cx.overlay)
}

impl Directory {
    pub(super) fn find(
        &mut self,
        cx: &mut Context,
        entities: &Entities,
        ticket: Ticket,
        name: &str,
    ) -> Result<(), Error> {
        let own = entities.named(name).and_then(|it| Some((it, entities.sighting(cx, it)?)));
        let Some((entity, sighting)) = own else { return self.searches.start(cx, ticket, name) };
        let seen = Some(sighting.seen(entity, cx.clock()).into());
        cx.inbox.push(Event::Done { ticket, result: Ok(Outcome::Found { seen }) });
        Ok(())
    }

    pub(super) fn on_errand(
        &mut self,
        cx: &mut Context,
        entities: &Entities,
        (from, key): (Id, Id),
        number: u64,
        body: Body,
    ) -> Result<(), Malformed> {
        match body {
            Body::Register(_) => self.listings.on_register(cx, key, from),
            Body::Copy(owners) if could_own(cx.overlay, from, Id::required(owners.key)?) => {
                self.listings.on_copy(cx, from, owners)?
            }
            Body::Inquiry(_) => cx.send(from, number, Body::Owners(self.listings.owners(cx, key))),
            Body::Question(name) => {
                let entity = entities.named(&name).filter(|_| key == cx.overlay.id());
                let sighting =
                    entity.and_then(|it| Some(entities.sighting(cx, it)?.encode(cx, it)));
                let answer = Whereabouts {
                    asked: Some(key.into()),
                    entity: entity.map_or(0, |entity| entity.0),
                    sighting: sighting.unwrap_or_default(),
                };
                cx.send(from, number, Body::Whereabouts(answer));
            }
            _ if key != cx.overlay.id() => {}
            Body::Postponement(wait) if could_own(cx.overlay, from, Id::required(wait.key)?) => {
                self.registrations.postpone(cx, wait)?
            }
            Body::Owners(owners) => self.searches.on_owners(cx, from, number, owners)?,
            Body::Whereabouts(answer) => self.searches.on_whereabouts(cx, from, number, answer)?,
            _ => {}
        }
        Ok(())
    }

    pub(super) fn deadline(&self) -> Time {
        self.registrations
            .deadline()
            .min(self.listings.alarm.time())
            .min(self.searches.alarm.time())
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context, entities: &Entities) {
        self.registrations.on_deadline(cx, entities);
        self.listings.on_deadline(cx);
        self.searches.on_deadline(cx);
    }
}
