//! Things that outlive their owner. `docs/things.md` describes the protocols.
//!
//! An entity changes owners by one of the `handovers`, or by one of the `claims` of its observers.
//! Whoever owns a persistent entity writes its `deeds`. The `steward` lists what no game owns.

mod claims;
mod deeds;
mod handovers;
mod steward;

use palmier_overlay::{Id, Malformed, Standing, Time};
use palmier_proto::interest::errand::Body;

pub(crate) use self::deeds::is_deed;
#[cfg(feature = "net")]
pub(crate) use self::deeds::{address as deed_address, tag as deed_tag};
use self::{
    claims::{Aim, Claims},
    deeds::Deeds,
    handovers::Handovers,
    steward::Steward,
};
use super::{
    Context,
    entities::{Entities, Home},
    essence::{Essence, MAX_GENERATION},
    view::View,
};
use crate::{Entity, Error, Event, Outcome, Ticket, protocol::Rules};

#[derive(Default)]
pub(super) struct Custody {
    pub(super) handovers: Handovers,
    pub(super) deeds: Deeds,
    pub(super) steward: Steward,
    claims: Claims,
    /// Whether this peer is leaving, and takes nothing more.
    closed: bool,
}

/// What this peer owns and sees.
pub(super) struct Estate<'a, 'b> {
    pub(super) cx: &'a mut Context<'b>,
    pub(super) entities: &'a mut Entities,
    pub(super) view: &'a mut View,
}

impl Estate<'_, '_> {
    /// Gives the game an entity, and tells it so.
    fn adopt(&mut self, essence: Essence, rules: Rules, from: Option<Id>) -> Result<(), Error> {
        let entity = essence.entity;
        self.entities.install(self.cx, self.view, essence, rules)?;
        if let Some(seen) = self.view.report(self.cx, entity) {
            self.cx.inbox.push(Event::Adopted { seen: seen.into(), from });
        }
        Ok(())
    }

    /// Leaves an entity to a later generation.
    fn release(&mut self, entity: Entity) {
        self.entities.release(self.cx, self.view, entity, None);
    }

    /// Begins a generation of an entity that is later than a rival's, if that is known.
    fn renew(&mut self, entity: Entity, rival: u64) {
        let Self { cx, entities, view } = self;
        let Some((essence, rules)) = entities.essence(cx, entity).zip(entities.rules(entity))
        else {
            return;
        };
        let last = essence.generation.max(if rival < MAX_GENERATION { rival } else { 0 });
        _ = entities.install(
            cx,
            view,
            Essence { generation: cx.generation_after(last), ..essence },
            rules,
        );
    }

    fn end(&mut self, entity: Entity) {
        _ = self.entities.despawn(self.cx, self.view, entity);
    }
}

impl Custody {
    pub(super) fn awaits(&self, ticket: Ticket) -> bool {
        self.deeds.awaits(ticket) || self.claims.awaits(ticket) || self.handovers.awaits(ticket)
    }

    pub(super) fn is_busy(&self) -> bool {
        self.handovers.is_busy() || self.deeds.unsaved() > 0
    }

    pub(super) fn on_object(
        &mut self,
        estate: &mut Estate,
        ticket: Ticket,
        result: Result<Outcome, Error>,
    ) {
        if self.deeds.awaits(ticket) {
            if let Some(named) = self.deeds.on_object(estate, ticket, result) {
                self.handovers.on_named((estate, &mut self.deeds), named);
            }
        } else if self.handovers.awaits(ticket) {
            self.handovers.on_object(estate.cx, ticket, result);
        } else {
            self.claims.on_object((estate, &mut self.deeds), ticket, result);
        }
    }

    pub(super) fn on_errand(
        &mut self,
        estate: &mut Estate,
        from: Id,
        number: u64,
        body: Body,
    ) -> Result<(), Malformed> {
        let me = estate.cx.overlay.id();
        match body {
            Body::Offer(offer) => self.handovers.on_offer(estate, from, number, &offer),
            Body::Gift(gift) => {
                return self.handovers.on_gift(estate, from, number, Essence::from_wire(gift)?);
            }
            Body::OfferVerdict(verdict) => {
                self.handovers.on_offer_verdict((estate, &mut self.deeds), from, number, verdict)
            }
            Body::GiftVerdict(verdict) => {
                self.handovers.on_gift_verdict(estate, from, number, verdict)
            }
            Body::Reminder(_) => self.handovers.on_reminder(estate.cx, from, number),
            Body::Settled(_) => self.handovers.on_settled(estate.cx, from, number),
            Body::Doubt(doubt) => match Id::required(doubt.owner)? {
                owner if owner != me && doubt.observer == Some(from.into()) => {
                    estate.cx.send(owner, number, body)
                }
                owner if owner != me => {}
                _ if self.vouches_for(estate, Entity(doubt.entity)) => {
                    estate.cx.send(from, number, Body::Alive(doubt))
                }
                _ => {}
            },
            Body::Alive(doubt) => match Id::required(doubt.observer)? {
                observer if observer == me => {
                    self.claims.on_alive(estate.cx, Entity(doubt.entity), number)
                }
                observer if doubt.owner == Some(from.into()) => {
                    estate.cx.send(observer, number, body)
                }
                _ => {}
            },
            Body::Contested(entity) => self.deeds.on_contested(estate.cx, Entity(entity), number),
            _ => {}
        }
        Ok(())
    }

    /// Whether this peer tells those who doubt it that an entity still has an owner.
    fn vouches_for(&self, Estate { cx, entities, .. }: &Estate, entity: Entity) -> bool {
        match entities.home(entity) {
            Some(Home::Here) => true,
            // It may not be in its new hands yet.
            Some(Home::HandedTo(heir)) => cx.overlay.is_linked(heir),
            None => self.deeds.has(entity),
        }
    }

    pub(super) fn on_lost(&mut self, cx: &mut Context, peer: Id) {
        self.deeds.on_lost(cx);
        self.steward.on_lost(peer);
        for gift in self.handovers.persistent_gifts(peer) {
            self.claims.question(cx, gift.entity, peer, Aim::GiveUp(gift.generation));
        }
    }

    pub(super) fn bequeath(&mut self, estate: &mut Estate) {
        (self.claims, self.closed) = (Claims::default(), true);
        // A peer finishes its handovers before it resigns.
        let resigned = estate.cx.overlay.standing() == Standing::Leaving;
        self.deeds.bequeath(estate, |entity| resigned || !self.handovers.offers(entity));
    }

    pub(super) fn deadline(&self) -> Time {
        let owning = self.handovers.alarm.time().min(self.deeds.deadline());
        owning.min(self.claims.alarm.time()).min(self.steward.alarm.time())
    }

    pub(super) fn on_deadline(&mut self, estate: &mut Estate, orphans: Vec<Entity>) {
        for entity in orphans.into_iter().filter(|_| !self.closed) {
            // An owner that was taken for dead knows better than the deed, and saves that.
            if self.deeds.has(entity) {
                let listed = estate.view.foreign_generation(entity).unwrap_or(0);
                self.deeds.on_contested(estate.cx, entity, listed);
            } else {
                self.claims.consider(estate, entity);
            }
        }
        self.handovers.on_deadline(estate);
        self.deeds.on_deadline(estate);
        self.steward.on_deadline(estate.cx, &mut self.claims);
        self.claims.on_deadline(estate);
    }
}
